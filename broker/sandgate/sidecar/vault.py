"""Knows the secret values that must not leave the sidecar."""

import base64
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from sandgate.sidecar.masking import MIN_PATTERN
from sandgate.sidecar.profile import Profile
from sandgate.sidecar.settings import PROXY_VARIABLES, Settings

MASK = b"***"
_MAX_SECRET_BYTES = 1 << 16
_KEY_BYTES = 48
_SECRET_FIELD = re.compile(rb'(?:secret|token|password|key)"\s*:\s*"((?:[^"\\]|\\.)+)"', re.I)


def _file_secrets(content: bytes, whole: bool) -> Iterator[bytes]:
    yield from (fields := _SECRET_FIELD.findall(content))
    if not whole or fields:
        return
    if len(content) <= _KEY_BYTES:
        yield content.hex().encode()
        yield base64.b64encode(content).rstrip(b"=")
    yield from map(bytes.strip, content.splitlines()) if content.isascii() else [content]


def _setting_secrets(settings: Settings, root: str) -> Iterator[str]:
    for name in PROXY_VARIABLES:
        if login := re.match(r"(?:\w+://)?[^:]*:(.+)@", settings.cli_environment.get(name, "")):
            # Without a prefix such as "sg-": a known start would help to guess the rest (see masking).
            token = re.sub(r"\A[a-z]{1,4}[-_](?=.{24})", "", login[1])
            yield from (token, unquote(token))
    for folder in (settings.config_dir, settings.data_dir):
        above, name = os.path.split(os.path.dirname(folder))
        if (above == root and len(name) >= MIN_PATTERN) or re.fullmatch(r"[0-9a-f]{16,}", name):
            yield name
        elif os.path.dirname(folder) != root:
            yield folder


class Vault:
    def __init__(self, settings: Settings, profile: Profile) -> None:
        credentials = profile.credentials
        self._folders = [settings.config_dir, settings.data_dir]
        self._public = {os.path.join(settings.config_dir, name) for name in credentials["public"]}
        self._settings_file = os.path.join(settings.config_dir, credentials["settings"])
        self._fixed = [os.fsencode(secret) for secret in _setting_secrets(settings, credentials["root"])]
        self._state: tuple[object, list[bytes], dict[bytes, bytes]] = (None, [], {})

    def masks(self) -> dict[bytes, bytes]:
        """The same object until a credential file changes, as it does at a login or a refresh."""
        files = self._files()
        known, previous, masks = self._state
        if files != known:
            secrets = list(self._fixed)
            for path in files:
                try:
                    with open(path, "rb") as file:
                        secrets += _file_secrets(file.read(_MAX_SECRET_BYTES), path != self._settings_file)
                except FileNotFoundError, PermissionError:
                    continue  # then the CLI cannot read it either
            # A token that was just replaced may still be valid, and still be in a command's output.
            masks = {secret: MASK for secret in secrets + previous if len(secret) >= MIN_PATTERN}
            self._state = (files, secrets, masks)
        return masks

    def _files(self) -> dict[str, tuple[int, int, int]]:
        files, folders = {}, list(self._folders)
        while folders:
            try:
                entries = list(os.scandir(folders.pop()))
            except FileNotFoundError, PermissionError:
                continue
            for entry in entries:
                if entry.path in self._public:
                    continue
                try:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.is_file():
                        status = entry.stat()
                        files[entry.path] = (status.st_ino, status.st_size, status.st_ctime_ns)
                except FileNotFoundError:
                    continue
        return files
