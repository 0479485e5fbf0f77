"""A route's key, read from its file."""

import os
from collections import deque
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from sandgate.contract.key_text import MAX_KEY_BYTES, KeyFileError, parse_key
from sandgate.contract.masking import Mask

FRESH_SECONDS = 0.001
REMEMBERED_KEYS = 3  # an upstream can echo a key that was valid a moment ago


class Key(NamedTuple):
    value: bytes
    mask: Mask


NO_KEY = Key(b"", Mask(()))


class KeyFile:
    """Read again after a millisecond, so that a rotation counts at once however it is made."""

    def __init__(self, path: Path, prefix: str) -> None:
        self._path = str(path)
        self._prefix = prefix
        self._content: bytes | None = None
        self._recent: deque[str] = deque(maxlen=REMEMBERED_KEYS)
        self._key = NO_KEY
        self._stale_at = 0.0

    def current(self) -> Key:
        if (now := monotonic()) < self._stale_at:
            return self._key
        content = self._read()
        if content != self._content:
            key = parse_key(content, self._prefix)
            self._recent.append(key)
            # Of `Basic abc`, the secret is `abc`.
            secrets = [recent.split()[-1] for recent in self._recent]
            self._key = Key(key.encode(), Mask([*secrets, *self._recent]))
            self._content = content
        self._stale_at = now + FRESH_SECONDS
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
