"""A forwarded request with three more steps: its protocol's reader, a key, and the masking of its reply."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sandgate.contract.masking import Mask, MaskedStream
from sandgate.egress.http.messages import ResponseReader, chunk, last_chunk
from sandgate.egress.http.refusal import Refusal, UpstreamError
from sandgate.egress.keys.headers import content_codings
from sandgate.egress.keys.replies import MaskedReply
from sandgate.egress.keys.route import Reader
from sandgate.egress.proxy.forward import Forward
from sandgate.egress.rules.decision import past_limit
from sandgate.egress.steps import SLICE_BYTES, Bytes, Steps, slices

MAX_BODY_BYTES = 32 << 20
UNCHARGED_BYTES = 4096  # a socket's own weight covers this much
ROOM_POLL_SECONDS = 0.05
_NO_BODY_METHODS = (b"GET", b"HEAD", b"DELETE")


@dataclass(slots=True, eq=False)
class Keyed(Forward):
    """A door calls `read_with` once the request is allowed."""

    reader: Reader | None = None
    _gathered: bytearray | None = None  # a body that is held until it is whole
    _outgoing: Iterator[Bytes] | None = None  # that body, once it is read
    _token_mask: MaskedStream | None = None  # for a body that streams
    _reply: MaskedReply | None = None
    _drained: Callable[[], None] | None = None
    _unreached: bool = False
    _body_bytes: int = 0
    _parsed_bytes: int = 0
    _reply_bytes: int = 0
    _charged: int = 0
    _unsent: int = field(init=False)
    _whole: bytes = field(init=False)  # of a reply that goes whole, so far
    _reply_status: int = field(init=False)

    def read_with(self, reader: Reader, fields: dict[bytes, bytes]) -> None:
        """`fields` are the request's headers by lower-case name. Raises Refusal."""
        request = self.request
        self.reader = reader
        self.verdict = "deny"  # until the reader has passed it
        request.websocket = False
        if b"content-encoding" in fields and content_codings(reader.headers):
            raise Refusal(415, "a compressed request cannot be checked", "send it without Content-Encoding")
        if request.complete and not request.body:
            self.work(self._read(b""))
            return
        self._check_size(request.length)
        if b"expect" in fields and not request.complete and not request.http10:
            self.connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if reader.needs_body or request.chunked:  # providers want a length
            self._gathered = bytearray()
        else:
            self._token_mask = MaskedStream(Mask(replacements={reader.token: b"*" * len(reader.token)}))
            self.work(self._read(None))

    def _check_size(self, size: int) -> None:
        limit = 0 if self.request.method in _NO_BODY_METHODS else MAX_BODY_BYTES
        if size > limit:
            detail = f"a {self.request.method.decode()} may have {limit:,} bytes"
            raise Refusal(413, "the body is too large", detail)

    def take_body(self) -> None:
        body, request = self._gathered, self.request
        if body is None:
            return None if self.request_sent else super().take_body()
        body += b"".join(request.body)
        request.body.clear()
        self.sent = self._body_bytes = len(body)
        try:
            self._check_size(len(body))
            self._hold(0)
        except Refusal as refusal:
            return self.fail(refusal)
        if request.complete:
            self._gathered = None
            self.work(self._read(body))

    def _read(self, body: bytes | bytearray | None) -> Steps[None]:
        reader, request = self.reader, self.request
        assert reader
        # An agent that prints its environment puts its token in the next prompt.
        token, stars = reader.token, b"*" * len(reader.token)
        if isinstance(body, bytearray):
            for start in range(0, len(body), SLICE_BYTES):
                if token in (piece := body[start : (end := start + SLICE_BYTES + len(token))]):
                    body[start:end] = piece.replace(token, stars)
                if start:
                    yield
        pieces = yield from reader.read(body, self._hold)
        lines = reader.credential.with_key(reader.headers, token, reader.key)
        length = request.length if body is None else sum(map(len, pieces))
        if length or request.method in (b"POST", b"PUT", b"PATCH"):
            lines += b"content-length: %d\r\n" % length
        if pieces:
            self._body_bytes, self._parsed_bytes = max(self._body_bytes, length), 0
            self._charge()
            self._unsent = length
            short = length <= SLICE_BYTES
            self._outgoing = iter(pieces) if short else (part for each in pieces for part in slices(each))
        self.request_sent = not length
        self.verdict = "allow"
        self.send(None, reader.path.replace(token, stars), lines)
        if length:
            super().take_body()
            if body is None:
                self.connection.account.later(self.connection.advance)

    def body(self) -> Bytes:
        if self._token_mask:
            data = self._token_mask.feed(bytes(super().body()))
            return data + self._token_mask.finish() if self.request_sent else data
        assert self._outgoing
        piece = next(self._outgoing)
        self._unsent -= len(piece)
        if not self._unsent:
            self.request_sent, self._outgoing, self._body_bytes = True, None, 0
            self._charge()
        return piece

    def _hold(self, more: int) -> None:
        """Charge for what the request holds, and for `more` that reading it is about to take."""
        self._parsed_bytes += more
        self._charge()
        if self._charged > SLICE_BYTES and self.connection.account.past_share and not self.forwarded:
            raise past_limit("memory limit")

    def _charge(self) -> None:
        total = self._body_bytes + self._parsed_bytes + self._reply_bytes
        if (self._charged or total > UNCHARGED_BYTES) and not self.finished:
            self.connection.account.charge(total - self._charged)
            self._charged = total

    def pass_interim(self, heads: bytes) -> None:
        pass

    def pass_reply(self, reply: ResponseReader, data: bytes) -> None:
        masked = self._reply
        if masked is None:
            assert self.reader
            try:
                masked = self._reply = MaskedReply(self.reader, reply.status, reply.headers, self._hold)
            except Refusal as refusal:
                return self.fail(refusal)
            self._whole = b""
            self._reply_status = reply.status
            if not masked.whole:
                bodiless = self.request.method == b"HEAD" or reply.status in (204, 304)
                self.connection.write(self.reply_head(reply.status, masked.lines, bodiless))
        if masked.whole:
            data = self._whole = self._whole + data
            if not reply.complete:
                self._reply_bytes = len(data)
                return self._charge()
            if masked.filter is None:
                return self._end_reply(masked, data)
        if self.work(self._pass_on(masked, data, reply.complete)).steps and self.upstream:
            self.upstream.stream.set_reading(False)

    def _pass_on(self, masked: MaskedReply, data: bytes, last: bool) -> Steps[None]:
        """The upstream is not read while this waits."""
        connection, pieces = self.connection, []
        for piece in masked.feed(data, last):
            if not piece:
                yield from self._make_room(masked)
            elif masked.whole:
                pieces.append(piece)
            else:
                self.received += len(piece)
                connection.write(chunk(piece) if self.chunked else piece)
                yield self._when_drained if connection.stream.congested else None
        if last:
            return self._end_reply(masked, b"".join(pieces))
        self._parsed_bytes = self._reply_bytes = 0
        yield from self._make_room(masked)
        if self.upstream and not self.upstream.stream.reading:
            self.upstream.stream.set_reading(True)

    def _make_room(self, masked: MaskedReply) -> Steps[None]:
        """Past its share, a task gathers one large message at a time. A refusal now could repeat a call."""
        account = self.connection.account
        held = masked.filter.held_bytes() if masked.filter else 0
        self._reply_bytes = max(self._reply_bytes, held)
        self._charge()
        if self._reply_bytes > SLICE_BYTES:
            while held > SLICE_BYTES and account.past_share and account.gatherer not in (None, self):
                yield lambda resume: account.reactor.loop.call_later(ROOM_POLL_SECONDS, account.later, resume)
            if account.gatherer is None and account.past_share:
                account.gatherer = self
        elif account.gatherer is self:
            account.gatherer = None
        yield

    def _when_drained(self, resume: Callable[[], None]) -> None:
        self._drained = resume

    def client_congested(self, congested: bool) -> None:
        if self._drained and not congested:
            resume, self._drained = self._drained, None
            self.connection.account.later(resume)

    def _end_reply(self, masked: MaskedReply, whole: bytes) -> None:
        if masked.whole:
            self.write_whole_reply(self._reply_status, masked.lines, masked.mask.apply(whole))
        elif self.chunked:
            self.connection.write(last_chunk([]))
        self.finish()

    def fail(self, refusal: Refusal) -> None:
        self._unreached = isinstance(refusal, UpstreamError) and self._reply is None
        super().fail(refusal)

    def release(self) -> dict[str, Any] | None:
        super().release()
        account, reader = self.connection.account, self.reader
        if self._charged:
            account.charge(-self._charged)
        if account.gatherer is self:
            account.gatherer = None
        self._gathered = self._outgoing = self._reply = self._drained = None
        if reader and reader.refused:
            self.verdict, self.reason = "deny", reader.refused.reason
        return reader.end(self._unreached or not self.forwarded) if reader else None
