"""A request for an absolute URL: passed on, with both bodies streaming."""

from sandgate.egress.decisions import parse_url
from sandgate.egress.exchange import Origin, Refusal, UpstreamError
from sandgate.egress.messages import (
    CHUNKED,
    UPGRADE,
    ResponseReader,
    chunk,
    header_lines,
    last_chunk,
    response_head,
)
from sandgate.egress.proxied import Proxied
from sandgate.egress.state import Task
from sandgate.egress.upstream import Upstream

_SAFE_METHODS = (b"GET", b"HEAD", b"OPTIONS")


class Forward(Proxied):
    __slots__ = ("_authority", "_path", "_request_sent", "_reused", "upstream")

    def prepare(self) -> Origin:
        self.upstream: Upstream | None = None
        self._reused = self._request_sent = False
        (origin, self._authority), self._path = parse_url(self.request.target)
        return origin

    def proceed(self, task: Task) -> None:
        gate = self.client.gate
        if gate.dialer.proxy_authorization and self.request.method == b"TRACE":
            raise Refusal(405, "bad request", "TRACE could echo the broker's login at its upstream proxy")
        upstream = gate.pool.take(task, self.origin)
        if upstream is None:
            self.spawn(self._connect())
        else:
            self._reused = True
            self._send(upstream)

    async def _connect(self) -> None:
        upstream = await self.client.gate.pool.open(self.task, self.origin)
        self.worker = None
        self._send(upstream)
        self.client.advance()

    def _send(self, upstream: Upstream) -> None:
        request = self.request
        self.upstream = upstream
        self.forwarded = True
        ending = b"\r\n"
        if request.chunked:
            ending = CHUNKED + ending
        elif request.websocket and not self.origin.tls:
            ending = UPGRADE + ending
        else:
            self._request_sent = request.complete and not request.body
        upstream.send(
            self, request.method, self._authority, self._path, header_lines(request.headers) + ending
        )

    def take_body(self) -> None:
        request, upstream = self.request, self.upstream
        if self._request_sent or upstream is None or upstream.congested:
            return
        data = b"".join(request.body)
        request.body.clear()
        self.sent += len(data)
        if request.chunked:
            data = chunk(data) + last_chunk(request.trailers) if request.complete else chunk(data)
        self._request_sent = request.complete
        upstream.stream.write(data)

    def client_congested(self, congested: bool) -> None:
        if self.upstream:
            self.upstream.stream.set_reading(not congested)

    def upstream_drained(self) -> None:
        self.client.advance()

    def upstream_progressed(self, reply: ResponseReader) -> None:
        client = self.client
        if reply.interim:
            if not self.request.http10:
                client.write(b"".join(reply.interim))
            reply.interim.clear()
        if not reply.status:
            return
        if reply.status == 101:
            return self._switch_protocols(reply)
        data = b"".join(reply.body)
        reply.body.clear()
        self.received += len(data)
        head = b"" if self.status else self.reply_head(reply.status, reply.headers, reply.sized, reply.phrase)
        if self.chunked:
            data = chunk(data) + last_chunk(reply.trailers) if reply.complete else chunk(data)
        if not reply.complete:
            return client.write(head + data)
        upstream = self.upstream
        if upstream and self._request_sent:
            self.upstream = None
            client.gate.pool.release(upstream)
        client.write(head + data)
        self.finish()

    def _switch_protocols(self, reply: ResponseReader) -> None:
        upstream = self.upstream
        if upstream is None or not self.request.websocket or self.origin.tls:
            return self.fail(UpstreamError(502, "bad reply", "the upstream switched protocols unasked"))
        self.upstream = None
        head = response_head(101, reply.headers, UPGRADE, reply.phrase)
        self.become_relay(upstream.detach(), None, 101, head, reply.rest)

    def upstream_failed(self, error: UpstreamError) -> None:
        upstream, self.upstream = self.upstream, None
        request = self.request
        stale = self._reused and upstream is not None and not upstream.answered
        if stale and request.method in _SAFE_METHODS and not request.has_body:
            self._reused = False
            self.spawn(self._connect())
        else:
            self.fail(error)

    def sweep(self, now: float) -> None:
        client = self.client
        # Until we write to it, a client that has left looks the same as one that has only half-closed.
        gone = (
            client.eof and not client.congested and client.idle_seconds > client.gate.limits.request_seconds
        )
        if gone and not self.relay:
            self.cancel("client left")
        else:
            super().sweep(now)

    def release(self) -> None:
        if self.upstream:
            self.upstream.close()
