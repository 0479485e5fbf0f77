"""Finds several byte strings in a chunk. With bulk output, this is where the sidecar's time goes."""

import ctypes
from collections.abc import Iterable, Iterator

_LARGE = 1 << 14
_NEEDLE_BYTES = 256  # beyond this, glibc changes to a slower algorithm

# Twice as fast as bytes.find, and other threads run meanwhile.
_memmem = ctypes.CDLL(None).memmem
_memmem.restype = ctypes.c_size_t
_memmem.argtypes = (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t)


class Searcher:
    def __init__(self) -> None:
        self._telltales: dict[bytes, list[int]] = {}

    def find_all(self, patterns: Iterable[bytes], data: bytes) -> Iterator[tuple[int, bytes]]:
        for pattern in patterns:
            if len(data) > _LARGE and not self._may_occur(pattern, data):
                continue
            start = data.find(pattern)
            while start >= 0:
                yield start, pattern
                start = data.find(pattern, start + len(pattern))

    def _may_occur(self, pattern: bytes, data: bytes) -> bool:
        """One byte is found far faster than a string, and most output lacks some byte of a secret."""
        if pattern not in self._telltales:
            self._telltales[pattern] = sorted(set(pattern[:32]), reverse=True)
        telltales = self._telltales[pattern]
        for index, byte in enumerate(telltales):
            if byte not in data:
                telltales.insert(0, telltales.pop(index))
                return False
        return bool(_memmem(data, len(data), pattern, min(len(pattern), _NEEDLE_BYTES)))
