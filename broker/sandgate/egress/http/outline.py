"""Checks a large JSON document a run of members at a time, and keeps only where each run lies.

Parsed whole, a document can take 25 times its size and hold the process for seconds. The libraries that
parse in pieces build the whole tree all the same, or let repeated keys through.
"""

import codecs
import json
import re
from collections.abc import Iterator, Set
from itertools import chain
from typing import Any, NamedTuple

from sandgate.egress.http.refusal import Refusal
from sandgate.egress.steps import SLICE_BYTES, Bytes, Steps

RUN_BYTES = 1 << 13
MAX_KEYS = 1 << 16  # in all the objects that are too large for a run
MAX_LARGE_PARTS = 1 << 15  # the arrays and objects that are too large, or too deep, for a run
MAX_DEPTH = 200
KEPT_CHARACTERS = 2048
_RUN_DEPTH = 24
_COMMA, _COLON, _QUOTE = b',:"'

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NESTED = rb'[\[{](?:[^"\[\]{}]++|%b|' % _STRING * _RUN_DEPTH + rb"(?!)" + rb")*+[\]}]" * _RUN_DEPTH
# Whole members, each up to its comma or the closing bracket. It only finds the end: the decoder checks them.
_RUN = re.compile(rb'(?:(?:[^"\[\]{},]++|%b|%b)++(?:,|(?=[\]}])))*+' % (_STRING, _NESTED), re.DOTALL)
_SCALAR = re.compile(rb"[-+.\w]*")
_SPACE = re.compile(rb"[ \t\r\n]*")


class _Run(NamedTuple):
    outliner: Outliner
    start: int
    end: int
    brackets: str

    def parse(self) -> Any:
        return self.outliner.parse(self.start, self.end, self.brackets)


class LongString(str):
    """The start of a string. `punctuated` says whether any part of it has a dot or a colon."""

    source: memoryview
    punctuated: bool


class LargeArray(list[Any]):
    """Only `runs` and iterating give its items."""

    source: memoryview

    def runs(self) -> Iterator[list[Any]]:
        for part in super().__iter__():
            yield part.parse() if type(part) is _Run else [part]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.runs())


class LargeObject(dict[str, Any]):
    """Only `[]` and `get` give its values."""

    source: memoryview | None = None

    def __init__(self) -> None:
        self.unfolded: dict[str, str] = {}

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        return value.parse()[key] if type(value) is _Run else value

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default

    def __or__(self, changes: Any) -> Any:
        changed = LargeObject()
        changed.update(super().__or__(changes))
        return changed

    def other_cases(self, keys: Set[str]) -> list[str]:
        return [self.unfolded[key] for key in self.unfolded.keys() & keys]


def source_of(value: object) -> memoryview | None:
    return value.source if isinstance(value, LongString | LargeArray | LargeObject) else None


class Outliner:
    """Raises ValueError for what is not JSON."""

    def __init__(self, body: Bytes, decoder: json.JSONDecoder) -> None:
        self._body = memoryview(body)
        self._decoder = decoder
        self._keys = self._large_parts = 0
        self._latest: tuple[int, Any] = (-1, None)

    def document(self) -> Steps[Any]:
        start = len(codecs.BOM_UTF8) if bytes(self._body[:3]) == codecs.BOM_UTF8 else 0
        try:
            value, end = yield from self._value(start, 0)
        except IndexError:
            raise ValueError("it ends too soon") from None
        if end != len(self._body):
            raise ValueError(f"there is more after its end, at byte {end}")
        return value

    def parse(self, start: int, end: int, brackets: str) -> Any:
        if self._latest[0] != start:
            text = brackets[:1] + str(self._body[start:end], "utf-8") + brackets[1:]
            try:
                self._latest = start, self._decoder.decode(text)
            except json.JSONDecodeError as error:
                raise ValueError(f"{error.msg}, after byte {start}") from None
        return self._latest[1]

    def _end_of(self, pattern: re.Pattern[bytes], at: int) -> int:
        match = pattern.match(self._body, at, at + RUN_BYTES)
        return match.end() if match else at

    def _past_space(self, at: int) -> Steps[int]:
        while (end := self._end_of(_SPACE, at)) == at + RUN_BYTES:
            at = end
            yield
        return end

    def _value(self, at: int, depth: int) -> Steps[tuple[Any, int]]:
        """The value, and where whatever follows it starts."""
        if depth > MAX_DEPTH:
            raise RecursionError
        at = yield from self._past_space(at)
        value: Any
        if self._body[at] == _QUOTE:
            value, end = yield from self._string(at)
        elif self._body[at] in b"[{":
            value, end = yield from self._container(at, depth)
        else:
            end = self._end_of(_SCALAR, at)
            value = self.parse(at, end, "")
        return value, (yield from self._past_space(end))

    def _string(self, start: int) -> Steps[tuple[str, int]]:
        at, size, first, punctuated = start + 1, 256, None, False
        while True:
            is_last = at + size >= len(self._body)
            text, _ = codecs.utf_8_decode(self._body[at : at + size], "strict", is_last)
            escape = text.rfind("\\", -6) + 1
            if escape and not is_last and (escape - len(text[:escape].rstrip("\\"))) % 2:
                text = text[: escape - 1]  # the escape may go on in the next slice
            piece, end = self._decoder.raw_decode(f'"{text}"')
            ended = end <= len(text) + 1
            if not ended and is_last:
                raise ValueError("a string has no end")
            if not ended and size < SLICE_BYTES:
                size *= 16
                continue
            at += len(text[: end - 1].encode())
            if ended and first is None and len(piece) <= KEPT_CHARACTERS:
                return piece, at
            first = first or LongString(piece[:KEPT_CHARACTERS])
            punctuated = punctuated or "." in piece or ":" in piece
            if ended:
                first.source, first.punctuated = self._body[start:at], punctuated
                return first, at
            yield

    def _container(self, start: int, depth: int) -> Steps[tuple[Any, int]]:
        self._large_parts += 1
        if self._large_parts > MAX_LARGE_PARTS:
            raise Refusal(413, f"the body has more than {MAX_LARGE_PARTS:,} large or deeply nested parts")
        body = self._body
        brackets = "{}" if body[start] == ord("{") else "[]"
        container = LargeObject() if brackets == "{}" else LargeArray()
        at = yield from self._past_space(start + 1)
        more = body[at] != ord(brackets[1])
        while more:
            yield
            at = yield from self._past_space(at)
            if (end := self._end_of(_RUN, at)) > at:
                more = body[end - 1] == _COMMA
                self._add_run(container, _Run(self, at, end - more, brackets))
                at = end
            else:
                at = yield from self._add_large_member(container, at, depth + 1)
                more = body[at] == _COMMA
                at += more
        if body[at] != ord(brackets[1]):
            raise ValueError(f"expected a comma or {brackets[1]} at byte {at}")
        container.source = body[start : at + 1]
        return container, at + 1

    def _add_run(self, container: LargeObject | LargeArray, run: _Run) -> None:
        members = run.parse()
        if isinstance(container, LargeArray):
            return container.append(run)
        for key, value in members.items():
            small = len(value) < 64 if isinstance(value, str) else not isinstance(value, list | dict)
            self._add_member(container, key, value if small else run)

    def _add_large_member(self, container: LargeObject | LargeArray, at: int, depth: int) -> Steps[int]:
        value, at = yield from self._value(at, depth)
        if isinstance(container, LargeArray):
            container.append(value)
            return at
        if type(key := value) is not str or self._body[at] != _COLON:
            raise ValueError(f"expected a short key and a colon before byte {at}")
        value, at = yield from self._value(at + 1, depth)
        self._add_member(container, key, value)
        return at

    def _add_member(self, container: LargeObject, key: str, value: object) -> None:
        if key in container:
            raise ValueError("an object has the same key twice")
        self._keys += 1 + len(key) // 64
        if self._keys > MAX_KEYS:
            raise Refusal(413, f"the body's large objects have more than {MAX_KEYS:,} keys")
        container[key] = value
        if (folded := key.casefold()) != key:
            container.unfolded[folded] = key
