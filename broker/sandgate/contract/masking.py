"""Hides secrets in bytes that go to a sandbox, whole or in pieces."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from sandgate.contract.secrets import spellings

_WORD = 8
_BULK_BYTES = 1 << 14
_MAX_STRIDE = 64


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
        suspects = self._suspects(data) if len(data) > _BULK_BYTES else self.replacements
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

    def _suspects(self, data: bytes) -> Iterable[bytes]:
        """One pass for any number of patterns: wherever a long one lies, it covers a sampled word."""
        stride, owners, short = self._samples
        words = memoryview(data)[: len(data) - len(data) % _WORD].cast("Q")[:: stride // _WORD]
        return short.union(*(owners[word] for word in owners.keys() & words))

    @cached_property
    def _samples(self) -> tuple[int, dict[int, list[bytes]], set[bytes]]:
        """The distance between samples, the patterns that hold each word, and those too short to sample."""
        short = {pattern for pattern in self.replacements if len(pattern) < 3 * _WORD - 1}
        long = self.replacements.keys() - short
        stride = min([_MAX_STRIDE, *((len(pattern) + 1 - _WORD) // _WORD * _WORD for pattern in long)])
        owners: dict[int, list[bytes]] = {}
        for pattern in long:
            # From its end, as keys of one kind start alike.
            for start in range(len(pattern) + 1 - _WORD - stride, len(pattern) + 1 - _WORD):
                word = memoryview(pattern[start : start + _WORD]).cast("Q")[0]
                owners.setdefault(word, []).append(pattern)
        return stride, owners, short


class MaskedStream:
    """Masks a body that arrives in pieces."""

    __slots__ = ("_held", "_mask")

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        data = self._mask.apply(self._held + piece)
        cut = self._mask.undecided_from(data)
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        return self._held
