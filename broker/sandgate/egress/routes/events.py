"""Server-sent events, kept as the bytes that the upstream wrote."""

import re

from sandgate.egress.routes.refusal import BrokenReply

MAX_MESSAGE_BYTES = 32 << 20
_BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")  # every pair of line ends holds one of these
_COMMENTS = re.compile(rb"(?:(?::[^\r\n]*)?[\r\n])*")
_EVENT = re.compile(rb"(?:[^\r\n]++(?:\r\n|\r|\n)?+)*+[\r\n]*+")


class Gathered(bytearray):
    """One message of a reply, held until it is whole."""

    def add(self, piece: bytes) -> None:
        self.extend(piece)
        if len(self) > MAX_MESSAGE_BYTES:
            raise BrokenReply(f"a message from the upstream is larger than {MAX_MESSAGE_BYTES >> 20} MiB")

    def take(self) -> bytes:
        data = bytes(self)
        self.clear()
        return data


class EventBuffer:
    """Gives back each event as soon as its blank line has arrived, and a comment between events at once."""

    __slots__ = ("_unfinished",)

    def __init__(self) -> None:
        self._unfinished = Gathered()

    def feed(self, piece: bytes) -> bytes:
        """All the events that `piece` finishes."""
        if not self._unfinished and piece.endswith((b"\n\n", b"\n\r\n")):
            return piece
        before = bytes(self._unfinished[-1:])
        last = max(map((before + piece).rfind, _BLANK_LINES))
        end = 0 if last < 0 else last + 2 - len(before)
        finished = self._unfinished.take() + piece[:end] if end else b""
        self._unfinished.add(piece[end:])
        # This also frees the line feed that a client awaits after the carriage return that ended an event.
        if (b"\n" in piece or b"\r" in piece) and (comments := _COMMENTS.match(self._unfinished)):
            finished += comments[0]
            del self._unfinished[: comments.end()]
        return finished

    def finish(self) -> bytes:
        return self._unfinished.take()


def split_events(finished: bytes) -> list[bytes]:
    return [event for event in _EVENT.findall(finished) if event]


def _name_and_value(line: bytes) -> tuple[bytes, bytes]:
    name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
    return name, value.removeprefix(b" ")


def fields_of(event: bytes) -> dict[bytes, bytes]:
    """An event's fields; the lines of `data` are joined, and of any other field the last counts."""
    pairs = [_name_and_value(line) for line in event.splitlines() if line]
    fields = dict(pairs)
    if b"data" in fields:
        fields[b"data"] = b"\n".join(value for name, value in pairs if name == b"data")
    return fields


def event_from(fields: dict[bytes, bytes]) -> bytes:
    lines = (b"%b: %b\n" % (name, line) for name, value in fields.items() for line in value.split(b"\n"))
    return b"".join(lines) + b"\n"
