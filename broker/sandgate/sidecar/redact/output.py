"""Masks one call's output, while the secrets may change and the output may pause."""

import os
from collections.abc import Mapping
from functools import lru_cache

from sandgate.contract.masking import Mask
from sandgate.sidecar.redact.known_secrets import MIN_SECRET_BYTES, KnownSecrets


class CallMask:
    """The secrets, and the private paths of one call with the paths to show for them."""

    def __init__(self, secrets: KnownSecrets, paths: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._paths = {os.fsencode(private): os.fsencode(shown) for private, shown in paths.items()}
        self._known: tuple[object, Mask] = (None, Mask())

    def current(self) -> Mask:
        """The command may just have refreshed a token."""
        if (replacements := self._secrets.replacements()) is not self._known[0]:
            self._known = (replacements, Mask(replacements=replacements | self._paths))
        return self._known[1]

    def text(self, text: str) -> str:
        mask = self._known[1] if self._known[0] else self.current()
        return os.fsdecode(mask.apply(os.fsencode(text)))


@lru_cache(maxsize=8)
def _multiline(mask: Mask) -> list[bytes]:
    return [pattern for pattern in mask.replacements if b"\n" in pattern or b"\r" in pattern]


class MaskedOutput:
    """As contract.masking.MaskedStream, for secrets that may hold a line end and output that may go quiet.

    Bytes are held back for what they are only once MIN_SECRET_BYTES of them start a secret. With fewer,
    a caller could learn a secret byte by byte, from which of its own guesses are echoed late.
    """

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._passed = b""  # the last few bytes, with which a secret may have begun
        self._held = b""

    def feed(self, piece: bytes) -> bytes | memoryview:
        data, start = self._masked(piece)
        cut = self.mask.undecided_from(data)
        return self._release(data, start, min(cut, self._begun_secret(data, _multiline(self.mask))))

    def pause(self) -> bytes | memoryview:
        """Passes on the end of an unfinished line, such as a prompt."""
        data, start = self._masked(b"")
        return self._release(data, start, self._begun_secret(data, list(self.mask.replacements)))

    def finish(self) -> bytes | memoryview:
        data, start = self._masked(b"")
        return self._release(data, start, len(data))

    def _masked(self, piece: bytes) -> tuple[bytes, int]:
        data = self.mask.apply(b"".join((self._passed, self._held, piece)))
        start = len(self._passed)
        while not data.startswith(self._passed[:start]):
            start -= 1
        return data, start

    def _release(self, data: bytes, start: int, end: int) -> memoryview:
        end = max(start, end)
        self._passed, self._held = data[max(end - MIN_SECRET_BYTES + 1, 0) : end], data[end:]
        return memoryview(data)[start:end]

    @staticmethod
    def _begun_secret(data: bytes, patterns: list[bytes]) -> int:
        """Where a pattern starts that the next piece might complete."""
        earliest = len(data)
        for pattern in patterns:
            start = data.find(pattern[:MIN_SECRET_BYTES], max(len(data) - len(pattern) + 1, 0))
            while 0 <= start < earliest:
                if pattern.startswith(data[start:]):
                    earliest = start
                start = data.find(pattern[:MIN_SECRET_BYTES], start + 1)
        return earliest
