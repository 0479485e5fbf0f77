"""The one path of a request that is passed on. Both bodies stream."""

from dataclasses import dataclass, field
from typing import Any

from sandgate.egress.http.messages import (
    CHUNKED,
    UPGRADE,
    ResponseReader,
    chunk,
    header_lines,
    last_chunk,
    response_head,
)
from sandgate.egress.http.refusal import Refusal, UpstreamError
from sandgate.egress.net.reactor import Channel
from sandgate.egress.proxy.outbound import Outbound
from sandgate.egress.proxy.upstream import Upstream
from sandgate.egress.rules.targets import Target, parse_url
from sandgate.egress.state import Task
from sandgate.egress.steps import Bytes, Steps

_SAFE_METHODS = (b"GET", b"HEAD", b"OPTIONS")


@dataclass(slots=True, eq=False)
class Forward(Outbound):
    """As it stands, for an absolute URL. `Keyed` adds a reader, a key and masking to the same path."""

    upstream: Upstream | None = None
    request_sent: bool = False
    offered_upgrade: bool = False
    _reused: bool = False
    _path: bytes = field(init=False)
    _head: tuple[Task | None, bytes, bytes] = field(init=False)

    def read_target(self) -> Target:
        origin, self._path = parse_url(self.request.target)
        return self.aim_at(origin)

    def proceed(self, task: Task) -> None:
        request = self.request
        if request.method == b"TRACE" and self.shared.dialer.proxy_authorization:
            raise Refusal(405, "bad request", "TRACE could echo the broker's login at its upstream proxy")
        lines = header_lines(request.headers)
        if request.chunked:
            lines += CHUNKED
        elif request.websocket and not self.origin.tls:
            lines += UPGRADE
            self.offered_upgrade = True
        else:
            self.request_sent = request.complete and not request.body
        self.send(task, self._path, lines)

    def send(self, pool_owner: Task | None, path: bytes, lines: bytes) -> None:
        """Send the head; `take_body` sends the rest. Without `pool_owner`, the operator named the origin."""
        self._head = pool_owner, path, lines
        upstream = self.shared.pool.take(pool_owner, self.origin, self.connection.account)
        if upstream is None:
            self.work(self._connect())
        else:
            self._reused = self.forwarded = True
            self.upstream = upstream
            upstream.send(self, self.request.method, path, lines)

    def _connect(self) -> Steps[None]:
        owner, path, lines = self._head
        origin, shared = self.origin, self.shared
        shared.pool.make_room(owner)
        channel = yield from self.dial(owner, tunnel=origin.tls)
        self._reused, self.forwarded = False, True
        self.upstream = Upstream(channel, owner, origin, shared.dialer.proxy_lines(origin))
        self.upstream.send(self, self.request.method, path, lines)
        self.connection.advance()

    def take_body(self) -> None:
        upstream = self.upstream
        while not self.request_sent and upstream and not upstream.stream.congested and (data := self.body()):
            upstream.stream.write(data)

    def body(self) -> Bytes:
        """The next of the request's body, framed for the upstream. Sets `request_sent` with the last."""
        request = self.request
        data = b"".join(request.body)
        request.body.clear()
        self.sent += len(data)
        self.request_sent = request.complete
        if request.chunked:
            return chunk(data) + last_chunk(request.trailers) if request.complete else chunk(data)
        return data

    def client_congested(self, congested: bool) -> None:
        if self.upstream:
            self.upstream.stream.set_reading(not congested)

    def upstream_drained(self) -> None:
        self.connection.account.later(self.connection.advance)

    def upstream_progressed(self, reply: ResponseReader) -> None:
        if reply.interim:
            self.pass_interim(b"".join(reply.interim))
            reply.interim.clear()
        if not reply.status:
            return
        if reply.status == 101:
            return self._switch_protocols(reply)
        data = b"".join(reply.body)
        reply.body.clear()
        if reply.complete and self.request_sent and (upstream := self.upstream):
            self.upstream = None
            self.shared.pool.release(upstream)
        self.pass_reply(reply, data)

    def pass_interim(self, heads: bytes) -> None:
        if not self.request.http10:
            self.connection.write(heads)

    def pass_reply(self, reply: ResponseReader, data: bytes) -> None:
        self.received += len(data)
        head = b""
        if not self.status:
            head = self.reply_head(reply.status, header_lines(reply.headers), reply.sized, reply.phrase)
        if self.chunked:
            data = chunk(data) + last_chunk(reply.trailers) if reply.complete else chunk(data)
        self.connection.write(head + data)
        if reply.complete:
            self.finish()

    def _switch_protocols(self, reply: ResponseReader) -> None:
        upstream = self.upstream
        if upstream is None or not self.offered_upgrade:
            return self.fail(UpstreamError(502, "bad reply", "the upstream switched protocols unasked"))
        self.upstream = None
        del self._head
        self.pass_websocket(upstream.detach(), reply)

    def pass_websocket(self, upstream: Channel, reply: ResponseReader) -> None:
        head = response_head(101, header_lines(reply.headers) + UPGRADE, reply.phrase)
        self.become_relay(upstream, None, 101, head, reply.rest)

    def upstream_failed(self, error: UpstreamError) -> None:
        upstream, self.upstream = self.upstream, None
        stale = self._reused and upstream is not None and not upstream.answered
        if stale and self.request.method in _SAFE_METHODS and not self.request.has_body:
            self.work(self._connect())
        else:
            self.fail(error)

    def sweep(self, now: float) -> None:
        connection = self.connection
        # Until we write to it, a client that has left looks the same as one that has only half-closed.
        silent = connection.idle_seconds > self.shared.limits.request_seconds
        if silent and connection.state == "serving last" and not connection.stream.congested:
            self.cancel("client left")
        else:
            super().sweep(now)

    def release(self) -> dict[str, Any] | None:
        if self.upstream:
            self.upstream.close()
        return None
