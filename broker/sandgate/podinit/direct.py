"""Direct mode: the real lark-cli goes into the sandbox."""

import json
import shutil
from pathlib import Path

from sandgate.podinit.endpoint import InitError


def install(binary: Path, version: str, dest: Path) -> None:
    if not binary.is_file():
        raise InitError(f"lark-cli is missing at {binary}")
    folder = dest / "bin"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    partial = folder / ".lark-cli.partial"
    shutil.copyfile(binary, partial)
    partial.chmod(0o755)
    partial.replace(folder / "lark-cli")
    manifest = dest / ".deerflow-lark-cli-runtime.json"
    manifest.write_text(json.dumps({"version": version}) + "\n")
    manifest.chmod(0o644)
