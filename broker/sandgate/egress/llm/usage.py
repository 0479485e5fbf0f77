"""Reads token counts out of an LLM's reply as it passes."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from sandgate.egress.http.events import LARGE_BYTES, EventBuffer, Text, fields_of, split_events

BYTES_PER_TOKEN = 3  # English takes about 4, so an estimate errs high
UNSEEN_TOKENS_PER_SECOND = 100  # a model may think, or write a reply that is not streamed, out of sight

_USAGE = re.compile(rb'"usage"\s*:\s*(?=\{)')
_WRITTEN_TEXT = re.compile(
    rb'"(?:content|reasoning_content|text|delta|thinking|partial_json|arguments)": ?"((?:[^"\\]++|\\.)*+)'
)
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_COUNTS = frozenset({*_INPUT_COUNTS, "prompt_tokens", "output_tokens", "completion_tokens", "total_tokens"})


class Tokens(NamedTuple):
    input: int
    output: int
    estimated: bool


def _count(usage: dict[str, Any], name: str) -> int:
    """Anthropic lists compaction and advisers among `iterations`, and leaves them out of the totals."""
    total = count if isinstance(count := usage.get(name), int) else 0
    if isinstance(steps := usage.get("iterations"), list):
        return max(total, sum(_count(step, name) for step in steps if isinstance(step, dict)))
    return total


class Usage:
    """Counts in the forms of Chat Completions, Responses and Messages. Streams give running totals."""

    __slots__ = ("_counts", "final", "written_bytes")

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self.final = False
        self.written_bytes = 0

    def read(self, message: Any) -> None:
        if not isinstance(message, dict):
            return
        for holder in (message, message.get("response"), message.get("message")):
            if isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
                for name in _COUNTS if "iterations" in usage else _COUNTS.intersection(usage):
                    self._counts[name] = max(self._counts.get(name, 0), _count(usage, name))
                self.final = any(self._counts.values()) and message.get("type") != "message_start"

    def read_end(self, end: Text) -> None:
        """Of a message too large to parse, the end is where the counts are."""
        if starts := [found.end() for found in _USAGE.finditer(end)]:
            with suppress(ValueError, RecursionError):
                self.read({"usage": json.JSONDecoder().raw_decode(end[starts[-1] :].decode())[0]})

    def reported(self) -> Tokens:
        count = self._counts.get
        read = count("prompt_tokens") or sum(count(name, 0) for name in _INPUT_COUNTS)
        written = count("completion_tokens") or count("output_tokens", 0)
        # Some providers count reasoning only in the total.
        return Tokens(read, max(written, count("total_tokens", 0) - read), estimated=False)

    def estimate(self, request_bytes: int, seconds: float, output_limit: int | None) -> Tokens:
        """For a reply that ended without final counts, which the provider bills all the same."""
        reported = self.reported()
        seen = 0 if output_limit == 0 else -(-self.written_bytes // BYTES_PER_TOKEN)  # 0: embeddings
        unseen = int(seconds * UNSEEN_TOKENS_PER_SECOND)
        return Tokens(
            reported.input or request_bytes // BYTES_PER_TOKEN,
            max(reported.output, seen, unseen if output_limit is None else min(unseen, output_limit)),
            estimated=True,
        )


class EventMeter:
    """Passes a stream on. `hide_usage` drops the closing chunk that only the broker asked for."""

    __slots__ = ("_events", "_hide_usage", "_usage")

    def __init__(self, usage: Usage, hide_usage: bool) -> None:
        self._usage = usage
        self._hide_usage = hide_usage
        self._events = EventBuffer()

    def held_bytes(self) -> int:
        return self._events.held_bytes()

    def feed(self, piece: bytes) -> Iterable[Text]:
        return self._read(self._events.feed(piece))

    def finish(self) -> Iterable[Text]:
        return self._read(self._events.finish())

    def _read(self, events: Text) -> list[Text]:
        if len(events) <= LARGE_BYTES:
            self._count_text(events)
            if not _USAGE.search(events):
                return [events]
            return [b"".join(event for event in split_events(bytes(events)) if not self._take_usage(event))]
        large, *others = split_events(events)
        self._count_text(end := large[-LARGE_BYTES:])
        self._usage.read_end(end)
        return [large, *self._read(b"".join(others))]

    def _count_text(self, events: Text) -> None:
        if written := sum(map(len, _WRITTEN_TEXT.findall(events))):
            self._usage.written_bytes += written
            self._usage.final = False

    def _take_usage(self, event: Text) -> bool:
        """Reads an event's counts, and says whether the event is to be dropped."""
        if not _USAGE.search(event):
            return False
        try:
            message = orjson.loads(fields_of(event).get(b"data", b""))
        except orjson.JSONDecodeError:
            return False
        self._usage.read(message)
        return self._hide_usage and isinstance(message, dict) and message.get("choices") == []


class BodyMeter:
    """Passes on a reply that is one document. Of a large one it keeps the end."""

    __slots__ = ("_tail", "_usage")

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._tail = bytearray()

    def held_bytes(self) -> int:
        return len(self._tail)

    def feed(self, piece: bytes) -> Iterable[bytes]:
        self._usage.written_bytes += len(piece)
        self._tail += piece
        del self._tail[:-LARGE_BYTES]
        return (piece,)

    def finish(self) -> Iterable[bytes]:
        try:
            self._usage.read(orjson.loads(self._tail))
        except orjson.JSONDecodeError:
            self._usage.read_end(self._tail)
        return ()
