"""Finds the secret values that must not leave the sidecar."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from sandgate.contract.secrets import spellings
from sandgate.sidecar.profile import Profile
from sandgate.sidecar.settings import PROXY_VARIABLES, Settings

MASK = b"***"
MIN_SECRET_BYTES = 8
_MAX_FILE_BYTES = 1 << 16
_KEY_BYTES = 48
_SECRET_FIELD = re.compile(
    rb'(?:secret|password|(?:"|access|refresh|auth)_?token|(?:api|private|secret)_?key)"\s*:\s*"((?:[^"\\]|\\.)+)"',
    re.IGNORECASE,
)


def _file_secrets(content: bytes, in_data_folder: bool) -> Iterator[bytes]:
    """The data folder holds keys and tokens. The config folder is mostly settings and state."""
    yield from (fields := _SECRET_FIELD.findall(content))
    if in_data_folder and not fields:
        if len(content) <= _KEY_BYTES:
            yield content.hex().encode()
        yield from map(bytes.strip, content.splitlines()) if content.isascii() else [content]


def _setting_secrets(settings: Settings) -> Iterator[str]:
    for name in PROXY_VARIABLES:
        if login := re.match(r"(?:\w+://)?[^:]*:(.+)@", settings.cli_environment.get(name, "")):
            # Without a prefix such as "sg-": a known start would help to guess the rest (see output.py).
            token = re.sub(r"\A[a-z]{1,4}[-_](?=.{24})", "", login[1])
            yield from (token, unquote(token))
    yield from settings.hidden_names


class KnownSecrets:
    def __init__(self, settings: Settings, profile: Profile) -> None:
        self._folders = [settings.config_dir, settings.data_dir]
        skipped = (*profile.credentials["scratch"], profile.credentials["locks"])
        self._skipped = {os.path.join(settings.config_dir, name) for name in skipped}
        self._data_prefix = settings.data_dir + "/"
        self._fixed = [os.fsencode(secret) for secret in _setting_secrets(settings)]
        self._state: tuple[object, list[bytes], dict[bytes, bytes]] = (None, [], {})

    def replacements(self) -> dict[bytes, bytes]:
        """The same object until a credential file changes, as it does at a login or a refresh."""
        files = self._files()
        known, previous, replacements = self._state
        if files != known:
            secrets = list(self._fixed)
            for path in files:
                try:
                    with open(path, "rb") as file:
                        secrets += _file_secrets(
                            file.read(_MAX_FILE_BYTES), path.startswith(self._data_prefix)
                        )
                except FileNotFoundError, PermissionError:
                    continue  # then the CLI cannot read it either
            # A token that was just replaced may still be valid, and still be in a command's output.
            replacements = {
                spelling: MASK
                for secret in secrets + previous
                if len(secret) >= MIN_SECRET_BYTES
                for spelling in spellings(secret.decode(errors="surrogateescape"))
            }
            self._state = (files, secrets, replacements)
        return replacements

    def _files(self) -> dict[str, tuple[int, int, int]]:
        files, folders = {}, list(self._folders)
        while folders:
            try:
                entries = list(os.scandir(folders.pop()))
            except FileNotFoundError, PermissionError:
                continue
            for entry in entries:
                if entry.path in self._skipped:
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
