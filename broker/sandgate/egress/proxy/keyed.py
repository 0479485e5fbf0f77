"""A forwarded request with three more steps: its protocol's reader, a key, and the masking of its reply."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sandgate.contract.masking import Mask, MaskedStream
from sandgate.egress.http.compression import inflate_request
from sandgate.egress.http.messages import (
    CHUNKED,
    UPGRADE,
    ResponseReader,
    chunk,
    header_lines,
    last_chunk,
    response_head,
    without,
)
from sandgate.egress.http.refusal import Headers, Refusal, UpstreamError
from sandgate.egress.http.websocket import MaskedFrames
from sandgate.egress.keys.headers import NOT_RETURNED, content_codings
from sandgate.egress.keys.replies import MaskedReply
from sandgate.egress.keys.route import Reader, Route
from sandgate.egress.keys.sources import Key
from sandgate.egress.net.reactor import Channel
from sandgate.egress.net.worker import awaited
from sandgate.egress.proxy.forward import Forward
from sandgate.egress.rules.decision import past_limit
from sandgate.egress.state import Task
from sandgate.egress.steps import SLICE_BYTES, Bytes, Steps, slices

MAX_BODY_BYTES = 32 << 20
UNCHARGED_BYTES = 4096  # a socket's own weight covers this much
ROOM_POLL_SECONDS = 0.05
_NO_BODY_METHODS = (b"GET", b"HEAD", b"DELETE")


@dataclass(slots=True, eq=False)
class Keyed(Forward):
    """A door calls `read_with` once the request is allowed."""

    route: Route | None = None
    headers: Headers = field(init=False)  # the request's, with names in lower case
    guarded_for: Task | None = None  # unless the operator named the upstream
    reader: Reader | None = None
    _gathered: bytearray | None = None  # a body that is held until it is whole
    _codings: list[bytes] | None = None  # of that body
    _outgoing: Iterator[Bytes] | None = None  # that body, once it is read
    _postponed: Refusal | None = None  # until the body has ended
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
        codings = content_codings(reader.headers) if b"content-encoding" in fields else None
        if codings and not reader.verbatim:
            self._codings = codings
        elif codings and reader.needs_body:
            raise Refusal(415, "a compressed request cannot be checked", "send it without Content-Encoding")
        if request.complete and not request.body:
            self.work(self._read(b""))
            return
        if not reader.verbatim or request.method in (b"GET", b"HEAD"):
            self._check_size(request.length + (request.chunked and reader.verbatim))
        if b"expect" in fields and not request.complete and not request.http10:
            self.connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        # Providers want a length.
        if reader.needs_body or self._codings or (request.chunked and not reader.verbatim):
            self._gathered = bytearray()
            return
        if not reader.verbatim:
            reader.overwriter = MaskedStream(Mask(replacements={reader.token: b"*" * len(reader.token)}))
        self.work(self._read(None))

    def _check_size(self, size: int) -> None:
        limit = 0 if self.request.method in _NO_BODY_METHODS else MAX_BODY_BYTES
        if size > limit:
            detail = f"a {self.request.method.decode()} may have {limit:,} bytes"
            raise Refusal(413, "the body is too large", detail)

    def take_body(self) -> None:
        try:
            if self._postponed:
                self.request.body.clear()
                if self.request.complete:
                    self.fail(self._postponed)
            elif self._gathered is not None:
                self._gather(self._gathered)
            elif not self.request_sent:
                super().take_body()
        except Refusal as refusal:
            self.fail(refusal)

    def _gather(self, body: bytearray) -> None:
        request = self.request
        assert self.reader
        body += b"".join(request.body)
        request.body.clear()
        if self.reader.has_enough(body):
            request.body.append(bytes(body))
            self._gathered, self.sent = None, 0
            self.work(self._read(None))
            return
        self.sent = self._body_bytes = len(body)
        self._check_size(len(body))
        self._hold(0)
        if request.complete:
            self._gathered = None
            self.work(self._read(body))

    def _read(self, body: bytes | bytearray | None) -> Steps[None]:
        reader = self.reader
        assert reader
        if self._codings and body:
            body = yield from inflate_request(body, self._codings, MAX_BODY_BYTES, self._hold)
            self._body_bytes, self._parsed_bytes = len(body), 0
        # An agent that prints its environment puts its token in the next prompt.
        token, stars = reader.token, b"*" * len(reader.token)
        if isinstance(body, bytearray) and not reader.verbatim:
            for start in range(0, len(body), SLICE_BYTES):
                if token in (piece := body[start : (end := start + SLICE_BYTES + len(token))]):
                    body[start:end] = piece.replace(token, stars)
                if start:
                    yield
        pieces = yield from reader.read(body, self._hold)
        credential = reader.credential
        if credential.minter:
            minted = credential.minter.key(credential.holder(reader.task.user), reader.secret)
            reader.key = minted if isinstance(minted, Key) else (yield from awaited(minted))
        reader.path = reader.path.replace(token, stars)
        self._send_read(reader, pieces, streams=body is None)

    def _send_read(self, reader: Reader, pieces: list[Bytes], streams: bool) -> None:
        request = self.request
        reader.path = reader.credential.with_key_in_query(reader.path, reader.key)
        lines = reader.head()
        length = request.length if streams else sum(map(len, pieces))
        is_chunked = streams and request.chunked
        if is_chunked:
            lines += CHUNKED
        elif length or request.method in (b"POST", b"PUT", b"PATCH"):
            lines += b"content-length: %d\r\n" % length
        elif request.websocket and reader.verbatim:
            lines += UPGRADE
            self.offered_upgrade = True
        if pieces:
            self._body_bytes, self._parsed_bytes = max(self._body_bytes, length), 0
            self._charge()
            self._unsent = length
            short = length <= SLICE_BYTES
            self._outgoing = iter(pieces) if short else (part for each in pieces for part in slices(each))
        self.request_sent = not (length or is_chunked or self.offered_upgrade)
        self.verdict = "allow"
        self.send(self.guarded_for, reader.path, lines)
        if length or is_chunked:
            super().take_body()
            if streams:
                self.connection.account.later(self.connection.advance)

    def body(self) -> Bytes:
        if self._outgoing is None:
            return b"" if self.offered_upgrade else self._streamed_body()
        piece = next(self._outgoing)
        self._unsent -= len(piece)
        if not self._unsent:
            self.request_sent, self._outgoing = True, None
            if not (self.reader and self.reader.may_repeat):
                self._body_bytes = 0
                self._charge()
        return piece

    def _streamed_body(self) -> bytes:
        """Trailers are dropped: they could hold a login."""
        request = self.request
        data = b"".join(request.body)
        request.body.clear()
        self.sent += len(data)
        self.request_sent = request.complete
        if self.reader and (overwriter := self.reader.overwriter):
            data = overwriter.feed(data) + (overwriter.finish() if request.complete else b"")
        if request.chunked:
            return chunk(data) + last_chunk([]) if request.complete else chunk(data)
        return data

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
        masked, reader = self._reply, self.reader
        assert reader
        if reader.may_repeat:
            if (pieces := reader.repeat(reply.status, reply.headers)) is not None:
                self.work(self._repeat(reader, pieces))
                return None
            if self.request_sent:
                self._body_bytes = 0
                self._charge()
        if not reader.masks(reply.status):
            return super().pass_reply(reply, data)
        head = b""
        if masked is None:
            try:
                masked = self._reply = MaskedReply(reader, reply.status, reply.headers, self._hold)
            except Refusal as refusal:
                return self.fail(refusal)
            self._whole = b""
            self._reply_status = reply.status
            if masked.length:
                head = self.reply_head(
                    reply.status, b"%bcontent-length: %b\r\n" % (masked.lines, masked.length), True
                )
            elif not masked.whole:
                bodiless = self.request.method == b"HEAD" or reply.status in (204, 304)
                head = self.reply_head(reply.status, masked.lines, bodiless)
        if masked.only_masked:
            data = masked.stream.feed(data, reply.complete)
            self.received += len(data)
            if self.chunked:
                data = chunk(data) + last_chunk([]) if reply.complete else chunk(data)
            self.connection.write(head + data)
            return self.finish() if reply.complete else None
        if head:
            self.connection.write(head)
        if masked.whole:
            data = self._whole = self._whole + data
            if not reply.complete:
                self._reply_bytes = len(data)
                return self._charge()
        if self.work(self._pass_on(masked, data, reply.complete)).steps and self.upstream:
            self.upstream.stream.set_reading(False)

    def _repeat(self, reader: Reader, pieces: list[Bytes]) -> Steps[None]:
        if self.upstream:
            self.upstream.close()
        self.upstream, self._outgoing, self.request_sent = None, None, True
        yield self.connection.account.later  # the first reply's connection is still in its callback
        self._send_read(reader, pieces, streams=False)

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
        """Past its share, a task gathers one large message at a time, and none once the budget is spent.

        A refusal now could repeat a call.
        """
        account = self.connection.account
        held = masked.filter.held_bytes() if masked.filter else 0
        self._reply_bytes = max(self._reply_bytes, held)
        self._charge()
        if self._reply_bytes > SLICE_BYTES:
            while (
                held > SLICE_BYTES
                and account.past_share
                and (account.gatherer not in (None, self) or account.memory.is_spent)
            ):
                yield lambda resume: account.reactor.loop.call_later(ROOM_POLL_SECONDS, account.later, resume)
            if account.gatherer is None and account.past_share:
                account.gatherer = self
        elif account.gatherer is self:
            account.gatherer = None
        yield

    def _when_drained(self, resume: Callable[[], None]) -> None:
        self._drained = resume

    def pass_websocket(self, upstream: Channel, reply: ResponseReader) -> None:
        assert self.reader
        mask = self.reader.key.mask
        head = response_head(101, mask.apply(header_lines(without(reply.headers, *NOT_RETURNED))) + UPGRADE)
        rewriter = MaskedFrames(mask) if self.reader.masks(101) else None
        self.become_relay(upstream, None, 101, head, reply.rest, rewriter)

    def client_congested(self, congested: bool) -> None:
        if self._reply is None or self._reply.only_masked:
            super().client_congested(congested)
        elif self._drained and not congested:
            resume, self._drained = self._drained, None
            self.connection.account.later(resume)

    def _end_reply(self, masked: MaskedReply, whole: bytes) -> None:
        if masked.whole:
            self.write_whole_reply(self._reply_status, masked.lines, masked.mask.apply(whole))
        elif self.chunked:
            self.connection.write(last_chunk([]))
        self.finish()

    def is_allowed(self, task: Task) -> bool:
        return super().is_allowed(task) and self.reader_agrees(task)

    def reader_agrees(self, task: Task) -> bool:
        reader = self.reader
        if reader is None:
            return True
        is_same_user = reader.user == task.user
        return (
            is_same_user
            and reader.is_allowed()
            and not reader.credential.is_withdrawn(task.user, reader.secret)
        )

    def explain(self, refusal: Refusal) -> tuple[Headers, bytes]:
        return (self.route and self.route.explain(refusal, self.headers)) or super().explain(refusal)

    def client_finished_sending(self) -> None:
        self.cancel("client left")

    def sweep(self, now: float) -> None:
        """A stream may be silent for as long as it likes; a client that stalls may not."""
        if self.relay:
            return super().sweep(now)
        self.time_dialling(now)
        stalled = not self.request.complete or self.connection.stream.congested
        if stalled and self.connection.idle_seconds > self.shared.limits.idle_seconds:
            self.cancel("idle timeout")

    def fail(self, refusal: Refusal) -> None:
        if refusal.status == 200 and not self.request.complete:
            # git reads a refusal in its own protocol only once it has sent everything.
            self._postponed = refusal.with_traceback(None)
            return self.connection.account.later(self.connection.advance)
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
