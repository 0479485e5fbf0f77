"""A route's key, read from its file."""

import os
import re
from collections import deque
from pathlib import Path
from typing import NamedTuple

from sandgate.egress.routes.masking import Mask

MAX_KEY_BYTES = 16_384
REMEMBERED_KEYS = 3  # an upstream can echo a key that was valid a moment ago


class KeyFileError(ValueError):
    """The message names the fault and never quotes the file."""


class Key(NamedTuple):
    value: bytes
    mask: Mask


NO_KEY = Key(b"", Mask(()))


def parse_key(content: bytes, prefix: str) -> str:
    if len(content) > MAX_KEY_BYTES:
        raise KeyFileError(f"is larger than {MAX_KEY_BYTES} bytes")
    key = content.decode("utf-8-sig", errors="replace").strip()
    if not key:
        raise KeyFileError("is empty")
    if not (key.isascii() and key.isprintable()):
        raise KeyFileError("must hold one line of ASCII text, saved as UTF-8")
    if key[0] in "\"'" or re.match(r"(export +)?[A-Z_]*(KEY|TOKEN) *[=:] *[^=]", key):
        raise KeyFileError("must hold the key alone, with no quotes or variable name")
    return key.removeprefix(prefix) if prefix.endswith(" ") else key


class KeyFile:
    """Read for every request: that takes microseconds, and a rotation counts at once however it is made."""

    def __init__(self, path: Path, prefix: str) -> None:
        self._path = str(path)
        self._prefix = prefix
        self._content: bytes | None = None
        self._recent: deque[str] = deque(maxlen=REMEMBERED_KEYS)
        self._key = NO_KEY

    def current(self) -> Key:
        content = self._read()
        if content != self._content:
            key = parse_key(content, self._prefix)
            self._recent.append(key)
            # Of `Basic abc`, the secret is `abc`.
            secrets = [recent.split()[-1] for recent in self._recent]
            self._key = Key(key.encode(), Mask([*secrets, *self._recent]))
            self._content = content
        return self._key

    def _read(self) -> bytes:
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.read(descriptor, MAX_KEY_BYTES + 1)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise KeyFileError(f"cannot be read: {error.strerror}") from None
