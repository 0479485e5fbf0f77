"""Server-sent events, kept as the bytes that the upstream wrote."""

import re

from sandgate.egress.http.refusal import BrokenReply
from sandgate.egress.steps import SLICE_BYTES, Bytes

type Text = bytes | bytearray

MAX_MESSAGE_BYTES = 32 << 20
LARGE_BYTES = 4 * SLICE_BYTES  # an event of more is never copied or searched in one step
_BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")  # every pair of line ends holds one of these
_COMMENTS = re.compile(rb"(?:(?::[^\r\n]*)?[\r\n])*")
_EVENT = re.compile(rb"(?:[^\r\n]++(?:\r\n|\r|\n)?+)*+[\r\n]*+")


class Gathered:
    """One message of a reply, held until it is whole."""

    __slots__ = ("data",)

    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, piece: bytes) -> None:
        self.data += piece
        if len(self.data) > MAX_MESSAGE_BYTES:
            raise BrokenReply(f"a message from the upstream is larger than {MAX_MESSAGE_BYTES >> 20} MiB")

    def take(self, ending: bytes = b"") -> Text:
        data, self.data = self.data, bytearray()
        data += ending
        return data if len(data) > LARGE_BYTES else bytes(data)


class EventBuffer:
    """Gives back each event as soon as its blank line has arrived, and a comment between events at once."""

    __slots__ = ("_unfinished",)

    def __init__(self) -> None:
        self._unfinished = Gathered()

    def held_bytes(self) -> int:
        return len(self._unfinished.data)

    def feed(self, piece: bytes) -> Text:
        """All the events that `piece`, of at most a slice, finishes."""
        if not self._unfinished.data and piece.endswith((b"\n\n", b"\n\r\n")):
            return piece
        before = bytes(self._unfinished.data[-1:])
        last = max(map((before + piece).rfind, _BLANK_LINES))
        end = 0 if last < 0 else last + 2 - len(before)
        finished = self._unfinished.take(piece[:end]) if end else b""
        self._unfinished.add(piece[end:])
        # This also frees the line feed that a client awaits after the carriage return that ended an event.
        if (b"\n" in piece or b"\r" in piece) and (comments := _COMMENTS.match(self._unfinished.data)):
            finished += comments[0]
            del self._unfinished.data[: comments.end()]
        return finished

    def finish(self) -> Text:
        return self._unfinished.take()


def split_events(finished: Text) -> list[Text]:
    if isinstance(finished, bytes):
        return [event for event in _EVENT.findall(finished) if event]
    # Only the first event can be large, and it ends in the last piece. A search may start inside any line.
    start = len(finished) - SLICE_BYTES - 4
    while finished[start] in b"\r\n":
        start -= 1
    end = start + len(_EVENT.findall(bytes(finished[start:]))[0])
    others = bytes(finished[end:])
    del finished[end:]
    return [finished, *split_events(others)]


def _name_and_value(line: bytes) -> tuple[bytes, bytes]:
    name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
    return name, value.removeprefix(b" ")


def fields_of(event: Text) -> dict[bytes, Bytes]:
    """An event's fields; the lines of `data` are joined, and of any other field the last counts."""
    if len(event) > LARGE_BYTES and (fields := _around_long_line(event)):
        return fields
    pairs = [_name_and_value(line) for line in bytes(event).splitlines() if line]
    fields = dict(pairs)
    if b"data" in fields:
        fields[b"data"] = b"\n".join(value for name, value in pairs if name == b"data")
    return fields


def _around_long_line(event: Text) -> dict[bytes, Bytes] | None:
    """The fields of an event that is nearly all one line of data, with that line left where it is."""
    start = max(event.rfind(b"\n", 0, SLICE_BYTES), event.rfind(b"\r", 0, SLICE_BYTES)) + 1
    end = min((at for mark in (b"\n", b"\r") if (at := event.find(mark, start)) >= 0), default=0)
    if not event.startswith(b"data:", start) or len(event) - end > SLICE_BYTES:
        return None
    others = fields_of(event[:start] + event[end:])
    start += len(b"data: " if event.startswith(b"data: ", start) else b"data:")
    return None if b"data" in others else others | {b"data": memoryview(event)[start:end]}


def event_from(fields: dict[bytes, Bytes]) -> list[Bytes]:
    parts: list[Bytes] = []
    for name, value in fields.items():
        whole = isinstance(value, memoryview) or b"\n" not in value
        for line in [value] if whole else bytes(value).split(b"\n"):
            parts += name + b": ", line, b"\n"
    parts.append(b"\n")
    return parts if sum(map(len, parts)) > LARGE_BYTES else [b"".join(parts)]
