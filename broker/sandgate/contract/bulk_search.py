"""Tells which of many patterns may be in a large block. With bulk data, this is where masking's time goes.

A search for each pattern would take a pass each, so cheaper tests come first, one for each kind of data.
"""

import ctypes
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache

_HEAD = 32  # of a pattern, only this much counts here
_WORD = 4
_FEW_PATTERNS = 12
_RUN = b"\1" * (_HEAD // _WORD)
_BYTES_PER_RUN = 16384  # where runs are denser or longer, the data is text
_TEXT = _RUN * 4

_memmem = ctypes.CDLL(None).memmem
_memmem.restype = ctypes.c_size_t
_memmem.argtypes = (ctypes.c_void_p, ctypes.c_size_t) * 2


def _find(data: bytes, wanted: bytes, start: int = 0) -> int:
    """At least twice as fast as bytes.find, and other threads run meanwhile."""
    base = ctypes.cast(data, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
    found: int = _memmem(base + start, len(data) - start, wanted, len(wanted))
    return found - base if found else -1


@lru_cache(maxsize=256)
def _commonest_bytes(heads: frozenset[bytes]) -> bytes:
    counts = Counter(byte for head in heads for byte in set(head))
    return bytes(byte for byte, _ in counts.most_common())


class BulkSearch:
    def __init__(self, patterns: Iterable[bytes]) -> None:
        self._patterns: dict[bytes, list[bytes]] = {}  # by head
        for pattern in patterns:
            self._patterns.setdefault(pattern[:_HEAD], []).append(pattern)
        self._texts = {head for head in self._patterns if len(head) == _HEAD and head.isascii()}

    def suspects(self, data: bytes) -> list[bytes]:
        heads = self._with_no_byte_missing(data)
        if len(heads & self._texts) > _FEW_PATTERNS:
            found = self._in_runs_of_letters(data)
            heads -= self._texts.difference(self._with_a_sampled_word(data) if found is None else found)
        return [pattern for head in heads if _find(data, head) >= 0 for pattern in self._patterns[head]]

    def _with_no_byte_missing(self, data: bytes) -> frozenset[bytes]:
        """For plain text, which lacks some byte of most secrets. A byte is found far faster than a string."""
        heads, present = frozenset(self._patterns), bytearray()
        while True:
            for byte in _commonest_bytes(heads).translate(None, present):
                if byte not in data:
                    heads = frozenset(head for head in heads if byte not in head)
                    break
                present.append(byte)
            else:
                return heads

    def _in_runs_of_letters(self, data: bytes) -> Collection[bytes] | None:
        """For binary data, in which every fourth byte is seldom a letter eight times in a row."""
        letters = bytes(bytearray(data)[::_WORD].translate(self._letters))  # a third faster than on bytes
        starts, index = list[int](), -1
        while (index := _find(letters, _RUN, index + 1)) >= 0:
            if len(starts) > len(data) // _BYTES_PER_RUN * _WORD or letters.startswith(_TEXT, index):
                return None
            starts += range(max(index * _WORD - _WORD + 1, 0), index * _WORD + 1)
        return {data[start : start + _HEAD] for start in starts}

    def _with_a_sampled_word(self, data: bytes) -> Iterable[bytes]:
        """For any data: wherever a head lies, it covers one of every seventh word."""
        words = memoryview(data)[: len(data) - len(data) % _WORD].cast("I")[:: _HEAD // _WORD - 1]
        return (head for word in self._words.keys() & words for head in self._words[word])

    @cached_property
    def _letters(self) -> bytes:
        letters = set(b"".join(self._texts))
        return bytes(byte in letters for byte in range(256))

    @cached_property
    def _words(self) -> dict[int, list[bytes]]:
        words: dict[int, list[bytes]] = {}
        for head in self._texts:
            for start in range(_HEAD - _WORD):
                words.setdefault(memoryview(head[start : start + _WORD]).cast("I")[0], []).append(head)
        return words
