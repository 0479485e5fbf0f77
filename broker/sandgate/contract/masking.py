"""Hides secrets in bytes that go to a sandbox, whole or in pieces."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from sandgate.contract.bulk_search import BulkSearch
from sandgate.contract.secrets import spellings

_BULK_BYTES = 1 << 15


class Mask:
    """Overwrites every spelling of `secrets` with as many asterisks, so that a declared length stays true.

    `replacements` are exact byte strings, each with what is to stand in its place.
    """

    def __init__(
        self, secrets: Iterable[str] = (), replacements: Mapping[bytes, bytes] | None = None
    ) -> None:
        self.replacements = {each: b"*" * len(each) for secret in secrets for each in spellings(secret)}
        self.replacements.update(replacements or {})
        self.longest = max(map(len, self.replacements), default=1)

    def apply(self, data: bytes) -> bytes:
        suspects = self._search.suspects(data) if len(data) > _BULK_BYTES else self.replacements
        found = [pattern for pattern in suspects if pattern in data]
        return b"".join(self._pieces(data, found)) if found else data

    def undecided_from(self, data: bytes) -> int:
        """Where a secret could start that the end of `data` cuts short.

        What the bytes look like must not count: a client that had a guess echoed would learn, from how
        much is held back, whether the key starts with it. No key holds a line end, so events never wait.
        """
        earliest = max(0, len(data) - self.longest + 1)
        return max(earliest, data.rfind(b"\n", earliest) + 1, data.rfind(b"\r", earliest) + 1)

    def _pieces(self, data: bytes, patterns: list[bytes]) -> Iterator[bytes]:
        matches = []
        for pattern in patterns:
            start = data.find(pattern)
            while start >= 0:
                matches.append((start, -len(pattern), pattern))
                start = data.find(pattern, start + len(pattern))
        position = 0
        for start, _, pattern in sorted(matches):
            if (end := start + len(pattern)) > position:
                # Of a match that overlaps the one before, only the rest is left to replace.
                yield data[position:start] + self.replacements[pattern][max(position - start, 0) :]
                position = end
        yield data[position:]

    @cached_property
    def _search(self) -> BulkSearch:
        return BulkSearch(self.replacements)


class MaskedStream:
    """Masks a body that arrives in pieces."""

    __slots__ = ("_held", "_mask")

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held = b""

    def feed(self, piece: bytes, last: bool = False) -> bytes:
        data = self._mask.apply(self._held + piece)
        cut = len(data) if last else self._mask.undecided_from(data)
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        return self._held
