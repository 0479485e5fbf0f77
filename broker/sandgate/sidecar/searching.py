"""Finds several byte strings in a chunk. With bulk output, this is where the sidecar's time goes."""

import ctypes
import os
from collections.abc import Iterable, Iterator

_LARGE = 1 << 14
_NEEDLE_BYTES = 256  # beyond this, glibc changes to a slower algorithm
_MAX_FALSE_HITS = 4
# Elsewhere, glibc's wmemchr is a plain loop.
_HAS_FAST_WMEMCHR = os.uname().machine == "x86_64"

_libc = ctypes.CDLL(None)
# Twice as fast as bytes.find, and other threads run meanwhile.
_memmem = _libc.memmem
_memmem.restype = ctypes.c_size_t
_memmem.argtypes = (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t)
_wmemchr = _libc.wmemchr
_wmemchr.restype = ctypes.c_size_t
_wmemchr.argtypes = (ctypes.c_size_t, ctypes.c_uint32, ctypes.c_size_t)


def _ruled_out_by_words(pattern: bytes, data: bytes) -> bool:
    """Wherever a pattern lies, one of its first four 4-byte words is aligned, and those are found fastest."""
    base = ctypes.cast(data, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
    end = base + len(data)
    for shift in range(4):
        word, address = int.from_bytes(pattern[shift : shift + 4], "little"), base
        for _ in range(_MAX_FALSE_HITS):
            if not (hit := _wmemchr(address, word, (end - address) // 4)):
                break
            if data.startswith(pattern, hit - base - shift):
                return False
            address = hit + 4
        else:
            return False
    return True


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
        if _HAS_FAST_WMEMCHR and len(pattern) >= 7 and _ruled_out_by_words(pattern, data):
            return False
        return bool(_memmem(data, len(data), pattern, min(len(pattern), _NEEDLE_BYTES)))
