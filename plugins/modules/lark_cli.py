"""Fetches lark-cli's release archives, checks them and unpacks the program."""

import hashlib
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.urls import open_url

from ..module_utils.programs import Failure

DOCUMENTATION = """
module: lark_cli
short_description: Fetch lark-cli and check its SHA-256
description:
  - Unpacks the program for each architecture into a cache, under the archive's checksum.
  - The cache is not part of the deployment, so check mode fills it too and no change is reported.
options:
  version: {description: The release., type: str, required: true}
  url: {description: "The archives' URL, with C({version}) and C({arch}).", type: str, required: true}
  archives: {description: Local archives by architecture, used in place of the URL., type: dict, default: {}}
  sha256: {description: The archives' checksums by architecture., type: dict, required: true}
  architectures: {description: What to fetch., type: list, elements: str, required: true}
  cache: {description: Where to unpack., type: path, required: true}
"""


def unpack(archive: Path, checksum: str, origin: str, program: Path) -> None:
    with archive.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    if actual != checksum:
        raise Failure(f"Wrong checksum: {origin} has SHA-256 {actual}, not {checksum}")
    with tarfile.open(archive) as release:
        members = [member for member in release if member.isfile() and Path(member.name).name == "lark-cli"]
        source = release.extractfile(members[0]) if len(members) == 1 else None
        if source is None:
            raise Failure(f"{origin} must hold exactly one file named lark-cli")
        program.parent.mkdir(parents=True, exist_ok=True)
        with program.with_suffix(".part").open("wb") as target:
            shutil.copyfileobj(source, target)
    program.with_suffix(".part").replace(program)


def download(url: str, checksum: str, origin: str, program: Path) -> None:
    with tempfile.NamedTemporaryFile() as archive:
        try:
            shutil.copyfileobj(open_url(url, timeout=60), archive)
        except OSError as error:
            raise Failure(f"Cannot download {origin}: {error}") from None
        archive.flush()
        unpack(Path(archive.name), checksum, origin, program)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "version": {"required": True},
            "url": {"required": True, "no_log": True},
            "archives": {"type": "dict", "default": {}},
            "sha256": {"type": "dict", "required": True},
            "architectures": {"type": "list", "elements": "str", "required": True},
            "cache": {"type": "path", "required": True},
        },
        supports_check_mode=True,
    )
    params = module.params
    version = params["version"]
    checksums = {
        name: str(params["sha256"].get(name, "")).strip().lower() for name in params["architectures"]
    }
    folder = Path(params["cache"]) / hashlib.sha256(repr((version, checksums)).encode()).hexdigest()[:16]
    try:
        for architecture, checksum in checksums.items():
            if not re.fullmatch(r"[0-9a-f]{64}", checksum):
                raise Failure(
                    f"Set sandgate_lark_cli_sha256.{architecture} to the 64 hex digits that "
                    f"checksums.txt of lark-cli's release v{version} gives for linux-{architecture}"
                )
            program = folder / architecture / "lark-cli"
            if archive := params["archives"].get(architecture):
                unpack(Path(archive).expanduser(), checksum, archive, program)
            elif not program.exists():
                url = params["url"].replace("{version}", version).replace("{arch}", architecture)
                # A mirror's URL may hold a login.
                download(url, checksum, re.sub(r"(?<=//)[^/]*@|\?.*", "", url), program)
    except (Failure, OSError, tarfile.TarError) as error:
        module.fail_json(str(error))
    module.exit_json(changed=False, program=str(folder / "{arch}/lark-cli"))


if __name__ == "__main__":
    main()
