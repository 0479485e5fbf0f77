"""Builds and pushes a multi-architecture image, unless the registry has one from the same inputs."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.bytecode import PYTHON_VERSION, compile_folder, compile_standard_library
from ..module_utils.programs import Failure, run
from ..module_utils.registry import Registry, push_failure

DOCUMENTATION = """
module: image
short_description: Build and push a multi-architecture image
description:
  - The tag ends in a fingerprint of the inputs. If the registry has that tag, nothing is built.
  - Python files are compiled into the image, whose root file system is read-only when it runs.
options:
  registry:
    description: The registry and its login.
    type: dict
    required: true
    suboptions:
      name: {description: The host and the path that images go under., type: str, required: true}
      username: {description: The login's user., type: str, default: ""}
      password: {description: The login's password., type: str, default: ""}
      ca_file: {description: A private CA's certificate., type: path, default: ""}
  name: {description: The image's name under the registry's path., type: str, required: true}
  tag_prefix: {description: What the tag starts with., type: str, default: ""}
  alias: {description: A second tag to push., type: str}
  containerfile: {description: A Containerfile with no RUN., type: path, required: true}
  base: {description: The image passed as the BASE argument, pinned to its digest., type: str}
  arguments: {description: Further build arguments., type: dict, default: {}}
  files:
    description: The build context, as name to file or folder. C({arch}) stands for the architecture.
    type: dict
    default: {}
  requirements: {description: Pinned Python packages to put in the context as C(libraries)., type: path}
  bytecode:
    description: Compile the context's Python files. The base's Python must be of the controller's version.
    type: bool
    default: false
  standard_library:
    description: Put the bytecode of the base's standard library in the context as C(bytecode).
    type: bool
    default: false
  architectures: {description: What to build for., type: list, elements: str, required: true}
  storage_conf: {description: A containers-storage.conf for buildah., type: path, default: ""}
"""

WHEEL_PLATFORMS = {"amd64": "x86_64-manylinux_2_28", "arm64": "aarch64-manylinux_2_28"}
Params = dict[str, Any]


def context_files(params: Params, architecture: str) -> Iterator[tuple[Path, Path]]:
    """Each file of the build context: its name there, and its source."""
    for name, pattern in sorted(params["files"].items()):
        source = Path(pattern.replace("{arch}", architecture))
        if not source.is_dir():
            yield Path(name), source
        for file in sorted(source.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                yield name / file.relative_to(source), file


def fingerprint(params: Params, base: str | None) -> str:
    def digest(path: str | Path) -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    inputs = [
        base,
        params["arguments"],
        [params["bytecode"] and PYTHON_VERSION, params["standard_library"] and PYTHON_VERSION],
        [digest(params[name]) for name in ("containerfile", "requirements") if params[name]],
        {
            architecture: {str(name): digest(file) for name, file in context_files(params, architecture)}
            for architecture in params["architectures"]
        },
    ]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def stage(params: Params, architecture: str, context: Path) -> None:
    context.mkdir()
    for name, source in context_files(params, architecture):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, context / name)
        # Packaging drops the executable bit, so a program is known by how it starts.
        with source.open("rb") as file:
            (context / name).chmod(0o755 if file.read(4).startswith((b"#!", b"\x7fELF")) else 0o644)
    if params["requirements"]:
        run(
            *("uv", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", "--link-mode=copy"),
            *("--python", sys.executable, "--python-version", PYTHON_VERSION),
            *("--python-platform", WHEEL_PLATFORMS[architecture]),
            *("--target", str(context / "libraries"), "--requirement", params["requirements"]),
        )
    if params["bytecode"]:
        compile_folder(context)


def publish(params: Params, registry: Registry, base: str | None, tags: list[str], scratch: Path) -> None:
    def buildah(*arguments: str) -> str:
        storage = {"CONTAINERS_STORAGE_CONF": params["storage_conf"]} if params["storage_conf"] else {}
        return run("buildah", *arguments, env=storage).strip()

    def build(architecture: str, containerfile: str | Path, *options: str) -> list[str]:
        """The id of the image."""
        return buildah(
            *("build", "--quiet", "--isolation=chroot", "--timestamp=0", "--pull-always", *registry.flags),
            *(f"--platform=linux/{architecture}", f"--file={containerfile}", *options),
            *(f"--build-arg={name}={value}" for name, value in arguments.items()),
            str(scratch / architecture),
        ).split()[-1:]

    def add_standard_library(architecture: str) -> None:
        archive, only_base = scratch / "base.tar", scratch / "Containerfile"
        only_base.write_text("ARG BASE\nFROM $BASE\n")
        build(architecture, only_base, f"--output=type=tar,dest={archive}")
        compile_standard_library(archive, scratch / architecture / "bytecode", str(base))

    arguments = {**params["arguments"], **({"BASE": base} if base else {})}
    index = f"localhost/sandgate-{uuid.uuid4().hex}"
    architectures = params["architectures"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: stage(params, name, scratch / name), architectures))
    buildah("manifest", "create", index)
    built = []
    try:
        for architecture in architectures:
            if params["standard_library"]:
                add_standard_library(architecture)
            built += build(architecture, params["containerfile"], f"--manifest={index}")
        for tag in tags:
            buildah("manifest", "push", "--quiet", "--all", *registry.flags, index, f"docker://{tag}")
    finally:
        buildah("manifest", "rm", index)
        # Only tidying: it fails for an image that something else in the operator's storage uses.
        with suppress(Failure):
            buildah("rmi", *built)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "registry": {
                "type": "dict",
                "required": True,
                "options": {
                    "name": {"required": True},
                    "username": {"default": ""},
                    "password": {"default": "", "no_log": True},
                    "ca_file": {"type": "path", "default": ""},
                },
            },
            "name": {"required": True},
            "tag_prefix": {"default": ""},
            "alias": {},
            "containerfile": {"type": "path", "required": True},
            "base": {},
            "arguments": {"type": "dict", "default": {}},
            "files": {"type": "dict", "default": {}},
            "requirements": {"type": "path"},
            "bytecode": {"type": "bool", "default": False},
            "standard_library": {"type": "bool", "default": False},
            "architectures": {"type": "list", "elements": "str", "required": True},
            "storage_conf": {"type": "path", "default": ""},
        },
        supports_check_mode=True,
    )
    params = module.params
    # The files must be readable by the image's user, whatever the operator's umask.
    os.umask(0o022)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            registry = Registry(Path(scratch), **params["registry"])
            unbuilt_base = module.check_mode and params["base"] and not registry.find(params["base"])
            base = params["base"] if unbuilt_base else params["base"] and registry.pin(params["base"])
            repository = f"{registry.name}/{params['name']}"
            tag = f"{repository}:{params['tag_prefix']}{fingerprint(params, base)}"
            found = registry.find(tag)
            if found or module.check_mode:
                module.exit_json(changed=not found, tag=tag, reference=found or tag)
            aliases = [f"{repository}:{params['alias']}"] if params["alias"] else []
            try:
                publish(params, registry, base, [*aliases, tag], Path(scratch))
            except Failure as failure:
                raise push_failure(failure, repository) from None
            module.exit_json(changed=True, tag=tag, reference=registry.pin(tag))
    except (Failure, OSError) as error:
        module.fail_json(str(error))


if __name__ == "__main__":
    main()
