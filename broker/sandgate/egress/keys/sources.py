"""Where a key comes from: a file, or the vault."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

from sandgate.contract.key_text import MAX_KEY_BYTES, KeyFileError
from sandgate.contract.masking import Mask

FRESH_SECONDS = 0.001
REMEMBERED_KEYS = 3  # an upstream can echo a key that was valid a moment ago


class Key(NamedTuple):
    value: bytes
    mask: Mask


NO_KEY = Key(b"", Mask(()))


class NoKeyFile(KeyFileError):
    """The file does not exist."""


class RecentKeys:
    """One holder's keys. `secrets_in` gives the texts that would betray one."""

    def __init__(self, secrets_in: Callable[[str], Iterable[str]]) -> None:
        self._secrets_in = secrets_in
        self._recent: deque[str] = deque(maxlen=REMEMBERED_KEYS)
        self._key = NO_KEY

    def now(self, text: str) -> Key:
        if not self._recent or text != self._recent[-1]:
            self._recent.append(text)
            secrets = [secret for recent in self._recent for secret in self._secrets_in(recent)]
            self._key = Key(text.encode(), Mask(secrets))
        return self._key


class KeyFile:
    """Read again after a millisecond, so that a rotation counts at once however it is made."""

    def __init__(self, path: str, parse: Callable[[bytes], str]) -> None:
        self.path = path
        self._parse = parse
        self._content: bytes | None = None
        self._text = ""
        self._stale_at = 0.0

    def current(self) -> str:
        """Raises KeyFileError."""
        if (now := monotonic()) >= self._stale_at:
            content = self._read()
            if content != self._content:
                self._text, self._content = self._parse(content), content
            self._stale_at = now + FRESH_SECONDS
        return self._text

    def _read(self) -> bytes:
        try:
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.read(descriptor, MAX_KEY_BYTES + 1)
            finally:
                os.close(descriptor)
        except OSError as error:
            fault = NoKeyFile if isinstance(error, FileNotFoundError) else KeyFileError
            raise fault(f"cannot be read: {error.strerror}") from None
