"""Writes the shim into the folder that the sandbox mounts."""

import argparse
import json
import os
import py_compile
import shlex
import sys
from pathlib import Path

DEFAULT_DEST = "/mnt/integrations/lark-cli/runtime"
MODULES = ("__init__", "quick_exit", "wire", "session", "stdin", "files")


def install(dest: Path) -> None:
    source, dest = Path(__file__).parent, dest.absolute()
    # The sandbox may run as any user.
    umask = os.umask(0o022)
    try:
        _write_module(dest / "lib/sandgate/__init__.py", "")
        for name in MODULES:
            _write_module(dest / f"lib/sandgate/shim/{name}.py", (source / f"{name}.py").read_text())
        script = dest / "bin/lark-cli-shim.py"
        _write(script, (source / "script.py").read_text(), 0o755)
        launcher = (source / "launcher.sh").read_text().replace("@SHIM@", shlex.quote(str(script)))
        _write(dest / "bin/lark-cli", launcher, 0o755)
        marker = {"version": os.environ.get("SANDGATE_LARK_CLI_VERSION") or "unknown", "kind": "shim"}
        _write(dest / ".deerflow-lark-cli-runtime.json", json.dumps(marker), 0o644)
    finally:
        os.umask(umask)


def _write(path: Path, text: str, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.write_bytes(os.fsencode(text))
    draft.chmod(mode)
    draft.replace(path)


def _write_module(path: Path, text: str) -> None:
    _write(path, text, 0o644)
    # The sandbox cannot write a cache of its own. A Python of another version ignores this one.
    cache = path.parent / "__pycache__" / f"{path.stem}.{sys.implementation.cache_tag}.pyc"
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(str(path), str(cache), doraise=True, invalidation_mode=mode)


def install_shim(arguments: "list[str]") -> int:
    parser = argparse.ArgumentParser(prog="sandgate install-shim", description=__doc__)
    default = os.environ.get("LARK_CLI_RUNTIME_DEST") or DEFAULT_DEST
    parser.add_argument("dest", nargs="?", type=Path, default=default, help="default: %(default)s")
    dest = parser.parse_args(arguments).dest
    try:
        install(dest)
    except OSError as error:
        print(f"sandgate: cannot install the shim in {dest}: {error}", file=sys.stderr)
        return 1
    return 0
