"""HTTP connections to upstreams, and the pool that keeps them between requests."""

from collections import defaultdict
from typing import Protocol

from sandgate.egress.dialer import Dialer
from sandgate.egress.exchange import Origin, UpstreamError, unreachable
from sandgate.egress.messages import ResponseReader
from sandgate.egress.reactor import Channel, Reactor, Socket
from sandgate.egress.state import Task
from sandgate.egress.stream import Stream

# Common servers close after 5 idle seconds, and a request sent at that moment cannot always be repeated.
IDLE_SWEEPS = 4
MAX_IDLE = 256  # for each task, and for each origin of the routes


class Listener(Protocol):
    def upstream_progressed(self, reply: ResponseReader) -> None: ...
    def upstream_failed(self, error: UpstreamError) -> None: ...
    def upstream_drained(self) -> None: ...


class Upstream:
    """One connection, serving one request at a time for its `listener`."""

    __slots__ = (
        "answered",
        "congested",
        "idle_since",
        "listener",
        "origin",
        "proxy_lines",
        "reply",
        "stream",
        "task",
    )
    idle_since: int

    def __init__(
        self,
        reactor: Reactor,
        connection: Socket,
        task: Task | None,
        origin: Origin,
        proxy_lines: bytes | None,
    ) -> None:
        self.task = task
        self.origin = origin
        self.proxy_lines = proxy_lines  # not None when requests go to the corporate proxy in absolute form
        self.reply = ResponseReader()
        self.listener: Listener | None = None
        self.congested = False
        self.answered = False
        self.stream = Stream(reactor, connection, self)

    def send(self, listener: Listener, method: bytes, authority: bytes, target: bytes, rest: bytes) -> None:
        """Begin a request. `rest` is what follows the Host line."""
        self.listener = listener
        self.answered = False
        self.reply.expect(method == b"HEAD")
        if self.proxy_lines is not None:
            target, rest = b"http://" + authority + target, self.proxy_lines + rest
        self.stream.write(b"%b %b HTTP/1.1\r\nHost: %b\r\n%b" % (method, target, authority, rest))

    def detach(self) -> Channel:
        self.listener = None
        self.reply.close()
        return self.stream.detach()[0]

    def close(self) -> None:
        """In mid-request this is a reset, so that the kernel does not go on delivering an upload."""
        self.listener = None
        self.stream.abort(reset=not self.reply.complete)

    def data_received(self, data: bytes) -> None:
        listener, reply = self.listener, self.reply
        if listener is None:
            return self.close()
        self.answered = True
        try:
            reply.feed(data)
        except UpstreamError as error:
            return self._fail(listener, error)
        if self.proxy_lines is not None and reply.status == 407:
            return self._fail(listener, unreachable(self.origin, "the upstream proxy answered 407"))
        listener.upstream_progressed(reply)

    def eof_received(self) -> None:
        if listener := self.listener:
            self.reply.feed_eof()
            if self.reply.complete:
                listener.upstream_progressed(self.reply)
        self.stream.abort()

    def connection_lost(self) -> None:
        self.reply.close()
        if listener := self.listener:
            message = f"{self.origin.host} closed the connection before its reply was complete"
            self._fail(listener, UpstreamError(502, "upstream closed", message))

    def congestion_changed(self, congested: bool) -> None:
        self.congested = congested
        if self.listener and not congested:
            self.listener.upstream_drained()

    def _fail(self, listener: Listener, error: UpstreamError) -> None:
        self.close()
        listener.upstream_failed(error)


class Pool:
    """Tasks never share a forwarding connection: some servers authenticate the connection, not the request.

    The routes' connections have no task.
    """

    def __init__(self, reactor: Reactor, dialer: Dialer) -> None:
        self._reactor = reactor
        self._dialer = dialer
        self._idle: defaultdict[Task | None, defaultdict[Origin, list[Upstream]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._sweeps = 0

    def take(self, task: Task | None, origin: Origin) -> Upstream | None:
        idle = self._idle[task].get(origin)
        while idle:
            upstream = idle.pop()
            if upstream.stream.open:
                return upstream
        return None

    async def open(self, task: Task | None, origin: Origin) -> Upstream:
        """Raises Refusal."""
        dialer = self._dialer
        if task:
            self._make_room(self._idle[task])
        connection = await dialer.dial(origin, task, tunnel=origin.tls)
        if origin.tls:
            connection = await dialer.secure(connection, origin)
        absolute_form = dialer.uses_proxy(origin) and not origin.tls
        proxy_lines = dialer.proxy_authorization if absolute_form else None
        return Upstream(self._reactor, connection, task, origin, proxy_lines)

    @staticmethod
    def _make_room(by_origin: dict[Origin, list[Upstream]]) -> None:
        """A wildcard rule gives a task any number of origins, and it must not use up our descriptors."""
        excess = sum(map(len, by_origin.values())) - MAX_IDLE
        while excess > 0:
            for upstream in by_origin.pop(next(iter(by_origin))):
                upstream.close()
                excess -= 1

    def release(self, upstream: Upstream) -> None:
        """Take back a connection whose request and reply are both complete."""
        stream = upstream.stream
        if upstream.reply.keep_alive and not stream.unsent:
            idle = self._idle[upstream.task][upstream.origin]
            if len(idle) < MAX_IDLE:
                if not stream.reading:
                    stream.set_reading(True)
                upstream.listener = None
                upstream.idle_since = self._sweeps
                return idle.append(upstream)
        upstream.close()

    def sweep(self) -> None:
        self._sweeps += 1
        for task, by_origin in list(self._idle.items()):
            for origin, idle in list(by_origin.items()):
                while idle and self._sweeps - idle[0].idle_since >= IDLE_SWEEPS:
                    idle.pop(0).close()
                if not idle:
                    del by_origin[origin]
            if not by_origin:
                del self._idle[task]
