"""Replaces secrets and private paths in a stream of bytes."""

import json
import os
from collections.abc import Mapping

from sandgate.sidecar.searching import Searcher

# Bytes are held back for what they are only once this many match the start of a pattern. With fewer, a
# caller could learn a secret byte by byte, from which of its own guesses are echoed late.
MIN_PATTERN = 8


class Masker:
    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements: dict[bytes, bytes] = {}
        self._searcher = Searcher()
        self._tail = b""
        self._released = 0  # leading bytes of the tail that were passed on already
        self.learn(replacements)

    def learn(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements.update(replacements)

    def feed(self, chunk: bytes) -> bytes | memoryview:
        """Passes on all but the last few bytes of an unfinished line."""
        data = self._tail + chunk
        last = max(len(data) - MIN_PATTERN + 1, 0)
        return self._release(data, max(last, data.rfind(b"\n", last) + 1), self._unfinished_match(data))

    def is_clean(self, data: bytes) -> bool:
        return not any(self._searcher.find_all(self._replacements, data))

    def longest_pattern(self) -> int:
        return max(map(len, self._replacements), default=0)

    def pause(self) -> bytes | memoryview:
        """Passes on those too, when the stream has gone quiet."""
        return self._release(self._tail, len(self._tail), self._unfinished_match(self._tail))

    def finish(self) -> bytes | memoryview:
        return self._release(self._tail, len(self._tail), len(self._tail))

    def _release(self, data: bytes, end: int, unfinished: int) -> bytes | memoryview:
        end = min(end, unfinished)
        parts, position, matched = [], self._released, 0
        found = self._searcher.find_all(self._replacements, data)
        for start, pattern in sorted(found, key=lambda match: (match[0], -len(match[1]))):
            if start >= end:
                break
            if start >= matched:
                parts += [data[position:start], self._replacement(pattern, data[start - 1 : start])]
            matched = position = max(position, start + len(pattern))
        end = max(end, position)
        keep = min(unfinished, max(end - MIN_PATTERN + 1, matched))
        self._tail, self._released = data[keep:], end - keep
        return b"".join([*parts, data[position:end]]) if parts else memoryview(data)[position:end]

    def _replacement(self, pattern: bytes, before: bytes) -> bytes:
        text = self._replacements[pattern]
        if before == b'"':  # a sandbox path in a JSON string
            return os.fsencode(json.dumps(os.fsdecode(text), ensure_ascii=False)[1:-1])
        return text

    def _unfinished_match(self, data: bytes) -> int:
        """Where a pattern starts that the next chunk might complete."""
        earliest = len(data)
        if earliest < MIN_PATTERN:
            return earliest
        for pattern in self._replacements:
            start = data.find(pattern[:MIN_PATTERN], max(len(data) - len(pattern) + 1, 0))
            while 0 <= start < earliest:
                if pattern.startswith(data[start:]):
                    earliest = start
                start = data.find(pattern[:MIN_PATTERN], start + 1)
        return earliest


def mask_text(text: str, replacements: Mapping[bytes, bytes]) -> str:
    masker = Masker(replacements)
    return os.fsdecode(bytes(masker.feed(os.fsencode(text))) + masker.finish())
