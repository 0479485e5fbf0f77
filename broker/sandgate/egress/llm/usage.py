"""Reads token counts out of an LLM's reply as it passes."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from sandgate.egress.http.events import LARGE_BYTES, EventBuffer, Text, fields_of, split_events
from sandgate.egress.http.refusal import Headers
from sandgate.egress.steps import Bytes

BYTES_PER_TOKEN = 3  # English takes about 4, so an estimate errs high
MEDIA_BYTES_PER_TEXT_BYTE = 32  # sound and pictures take far more bytes for a token
UNSEEN_TOKENS_PER_SECOND = 100  # a model may think, or write a reply that is not streamed, out of sight

_HOLDERS = ("usage", "usageMetadata", "amazon-bedrock-invocationMetrics")
_USAGE = re.compile(rb'"(usage(?:Metadata)?|amazon-bedrock-invocationMetrics)"\s*:\s*(?=\{)')
_WRITTEN_TEXT = re.compile(
    rb'"(?:content|reasoning_content|text|delta|thinking|partial_json|arguments|input)"'
    rb': ?"((?:[^"\\]++|\\.)*+)'
)
_INPUT, _OUTPUT, _TOTAL = range(3)
# The counts in one row add up. A reply may give the same tokens in several forms, and the highest counts.
_FORMS: tuple[tuple[int, *tuple[str, ...]], ...] = (
    (_INPUT, "prompt_tokens"),
    (_INPUT, "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
    (_INPUT, "promptTokenCount", "toolUsePromptTokenCount"),
    (_INPUT, "inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"),
    (_INPUT, "inputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount"),
    (_OUTPUT, "completion_tokens"),
    (_OUTPUT, "output_tokens"),
    (_OUTPUT, "candidatesTokenCount", "thoughtsTokenCount"),
    (_OUTPUT, "outputTokens"),
    (_OUTPUT, "outputTokenCount"),
    (_TOTAL, "total_tokens"),
    (_TOTAL, "totalTokenCount"),
    (_TOTAL, "totalTokens"),
)
_FORM_OF = {name: (side, form) for form, (side, *names) in enumerate(_FORMS) for name in names}
_COUNT_IN_HEADER = {
    b"x-amzn-bedrock-input-token-count": "inputTokenCount",
    b"x-amzn-bedrock-output-token-count": "outputTokenCount",
    b"x-amzn-bedrock-cache-read-input-token-count": "cacheReadInputTokenCount",
    b"x-amzn-bedrock-cache-write-input-token-count": "cacheWriteInputTokenCount",
}


class Tokens(NamedTuple):
    input: int
    output: int
    estimated: bool


def _count(usage: dict[str, Any], name: str) -> int:
    """Anthropic lists compaction and advisers among `iterations`, and leaves them out of the totals."""
    total = count if isinstance(count := usage.get(name), int) else 0
    if "iterations" in usage and isinstance(steps := usage["iterations"], list):
        return max(total, sum(_count(step, name) for step in steps if isinstance(step, dict)))
    return total


class Usage:
    """Counts in the forms of OpenAI, Anthropic, Gemini and Bedrock. Streams give running totals."""

    __slots__ = ("_counts", "_final_at_end", "final", "streamed_bytes", "written_bytes")

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self.final = self._final_at_end = False
        self.written_bytes = self.streamed_bytes = 0

    def read(self, message: Any) -> None:
        if isinstance(message, list) and message:  # Gemini's stream, when it is not events
            message = message[-1]
        if not isinstance(message, dict):
            return
        for holder in (message, message.get("response"), message.get("message")):
            if not isinstance(holder, dict):
                continue
            for key in _HOLDERS:
                if key in holder and isinstance(usage := holder[key], dict):
                    self._raise_counts(usage)
                    self._final_at_end = any(self._counts.values()) and message.get("type") != "message_start"
                    self.final = self._final_at_end and key != "usageMetadata"  # which every event has

    def _raise_counts(self, usage: dict[str, Any]) -> None:
        counts = self._counts
        if "iterations" in usage:
            usage = {name: count for name in _FORM_OF if (count := _count(usage, name))}
        for name, count in usage.items():
            if name in _FORM_OF and isinstance(count, int) and count >= counts.get(name, 0):
                counts[name] = count

    def read_json(self, text: Bytes) -> Any:
        """The message, if it has counts."""
        if not _USAGE.search(text):
            return None
        try:
            self.read(message := orjson.loads(text))
        except orjson.JSONDecodeError:
            return None
        return message

    def read_end(self, end: Text) -> None:
        """Of a message too large to parse, the end is where the counts are."""
        if found := list(_USAGE.finditer(end)):
            with suppress(ValueError, RecursionError):
                counts = json.JSONDecoder().raw_decode(end[found[-1].end() :].decode())[0]
                self.read({found[-1][1].decode(): counts})

    def read_headers(self, headers: Headers) -> None:
        """Bedrock's InvokeModel counts there, whatever form the model's own reply has."""
        counts = {
            _COUNT_IN_HEADER[name]: int(value)
            for name, value in headers
            if name in _COUNT_IN_HEADER and value.isdigit() and len(value) < 12
        }
        if counts:
            self.read({"usage": {"outputTokenCount": 0} | counts})

    def count_text(self, events: Text) -> None:
        if written := sum(map(len, _WRITTEN_TEXT.findall(events))):
            self.wrote(written)

    def wrote(self, size: int) -> None:
        """Whatever was counted before is no longer all."""
        self.written_bytes += size
        self.final = self._final_at_end = False

    def ended(self) -> None:
        self.final = self._final_at_end

    def reported(self) -> Tokens:
        sums, sides = [0] * len(_FORMS), [0, 0, 0]
        for name, count in self._counts.items():
            side, form = _FORM_OF[name]
            sums[form] += count
            if sums[form] > sides[side]:
                sides[side] = sums[form]
        read, written, total = sides
        # Some providers count reasoning only in the total.
        return Tokens(read, max(written, total - read), False)

    def covers_both_sides(self) -> bool:
        """Otherwise the other side may be there under a name that is not known."""
        sides = {_FORM_OF[name][0] for name in self._counts}
        return _TOTAL in sides or len(sides) > 1

    def estimate(self, request_bytes: int, seconds: float, output_limit: int | None) -> Tokens:
        """For a reply without final counts, which the provider bills all the same."""
        reported = self.reported()
        # In a stream of an unknown form, any byte may be the model's.
        written = self.written_bytes or (0 if reported.output else self.streamed_bytes)
        seen = 0 if output_limit == 0 else -(-written // BYTES_PER_TOKEN)  # 0: embeddings
        unseen = int(seconds * UNSEEN_TOKENS_PER_SECOND)
        return Tokens(
            reported.input or request_bytes // BYTES_PER_TOKEN or 1,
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
        self._usage.streamed_bytes += len(piece)
        return self._read(self._events.feed(piece))

    def finish(self) -> Iterable[Text]:
        rest = self._read(self._events.finish())
        self._usage.ended()
        return rest

    def _read(self, events: Text) -> list[Text]:
        if len(events) <= LARGE_BYTES:
            self._usage.count_text(events)
            if not _USAGE.search(events):
                return [events]
            return [b"".join(event for event in split_events(bytes(events)) if not self._take_usage(event))]
        large, *others = split_events(events)
        self._usage.count_text(end := large[-LARGE_BYTES:])
        self._usage.read_end(end)
        return [large, *self._read(b"".join(others))]

    def _take_usage(self, event: Text) -> bool:
        """Reads an event's counts, and says whether the event is to be dropped."""
        if not _USAGE.search(event):
            return False
        message = self._usage.read_json(fields_of(event).get(b"data", b""))
        return self._hide_usage and isinstance(message, dict) and message.get("choices") == []


class MediaMeter:
    """Passes on sound or a picture, which has no counts."""

    __slots__ = ("_usage",)

    def __init__(self, usage: Usage) -> None:
        self._usage = usage

    def held_bytes(self) -> int:
        return 0

    def feed(self, piece: bytes) -> Iterable[bytes]:
        self._usage.written_bytes += -(-len(piece) // MEDIA_BYTES_PER_TEXT_BYTE)
        return (piece,)

    def finish(self) -> Iterable[bytes]:
        return ()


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
        self._usage.ended()
        return ()
