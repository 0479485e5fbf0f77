"""HTTP connections to upstreams, and the pool that keeps them between requests."""

import asyncio
import os
import socket
import ssl
from functools import lru_cache
from typing import Protocol, cast

from sandgate.egress.dialer import Dialer, unreachable
from sandgate.egress.exchange import Origin, UpstreamError
from sandgate.egress.messages import ResponseReader
from sandgate.egress.reactor import Channel, Reactor
from sandgate.egress.state import Task

# Common servers close after 5 idle seconds, and a request sent at that moment cannot always be repeated.
IDLE_SWEEPS = 4
MAX_IDLE_PER_KEY = 256

# Tasks never share a forwarding connection: some servers authenticate the connection, not the request.
PoolKey = tuple[Task | None, Origin]


class Listener(Protocol):
    def upstream_progressed(self, reply: ResponseReader) -> None: ...
    def upstream_failed(self, error: UpstreamError) -> None: ...
    def upstream_drained(self) -> None: ...


class Upstream(asyncio.Protocol):
    """One connection, serving one request at a time for its `listener`."""

    __slots__ = (
        "_reactor",
        "_unsent",
        "answered",
        "congested",
        "idle_since",
        "key",
        "listener",
        "proxy_lines",
        "reply",
        "transport",
    )
    transport: asyncio.Transport
    idle_since: int

    def __init__(self, reactor: Reactor, key: PoolKey, proxy_lines: bytes | None) -> None:
        self._reactor = reactor
        self._unsent = b""
        self.key = key
        self.proxy_lines = proxy_lines  # not None when requests go to the corporate proxy in absolute form
        self.reply = ResponseReader()
        self.listener: Listener | None = None
        self.congested = False
        self.answered = False

    def send(self, listener: Listener, method: bytes, authority: bytes, target: bytes, rest: bytes) -> None:
        """Begin a request. `rest` is what follows the Host line."""
        self.listener = listener
        self.answered = False
        self.reply.expect(method == b"HEAD")
        if self.proxy_lines is not None:
            target, rest = b"http://" + authority + target, self.proxy_lines + rest
        self.write(b"%b %b HTTP/1.1\r\nHost: %b\r\n%b" % (method, target, authority, rest))

    def write(self, data: bytes) -> None:
        if not self._unsent:
            self._reactor.defer(self._flush)
        self._unsent += data

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        if not self.transport.is_closing():
            self.transport.write(data)

    def detach(self) -> Channel:
        """Take the socket out of the event loop's transport."""
        connection = socket.socket(fileno=os.dup(self.transport.get_extra_info("socket").fileno()))
        self.close()
        return Channel(self._reactor, connection)

    def close(self) -> None:
        self.listener = None
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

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
            return self._fail(listener, unreachable(self.key[1], "the upstream proxy answered 407"))
        listener.upstream_progressed(reply)

    def eof_received(self) -> None:
        if listener := self.listener:
            self.reply.feed_eof()
            if self.reply.complete:
                listener.upstream_progressed(self.reply)
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.reply.close()
        if listener := self.listener:
            message = f"{self.key[1].host} closed the connection before its reply was complete"
            self._fail(listener, UpstreamError(502, "upstream closed", message))

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        if self.listener:
            self.listener.upstream_drained()

    def _fail(self, listener: Listener, error: UpstreamError) -> None:
        self.close()
        listener.upstream_failed(error)


@lru_cache(maxsize=64)
def _tls_context(ca_file: str | None, _modified: float) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


class Pool:
    def __init__(self, reactor: Reactor, dialer: Dialer) -> None:
        self._reactor = reactor
        self._dialer = dialer
        self._idle: dict[PoolKey, list[Upstream]] = {}
        self._sweeps = 0

    def take(self, key: PoolKey) -> Upstream | None:
        idle = self._idle.get(key)
        while idle:
            upstream = idle.pop()
            if not upstream.transport.is_closing():
                return upstream
        return None

    async def open(self, key: PoolKey) -> Upstream:
        """Raises Refusal."""
        (task, origin), dialer = key, self._dialer
        absolute_form = dialer.uses_proxy(origin) and not origin.tls
        upstream = Upstream(self._reactor, key, dialer.proxy_authorization if absolute_form else None)
        try:
            ca_file = origin.ca_file
            tls = _tls_context(ca_file, os.path.getmtime(ca_file) if ca_file else 0) if origin.tls else None
            await asyncio.get_running_loop().create_connection(
                lambda: upstream,
                sock=await dialer.dial(origin, task, tunnel=origin.tls),
                ssl=tls,
                server_hostname=origin.host if tls else None,
                ssl_handshake_timeout=dialer.timeout if tls else None,
            )
        except ssl.SSLCertVerificationError as error:
            raise unreachable(
                origin, f"its TLS certificate is not trusted ({error.verify_message})"
            ) from None
        except OSError as error:
            raise unreachable(origin, f"TLS failed ({error.strerror or type(error).__name__})") from None
        if upstream.transport.is_closing():
            raise unreachable(origin, "it closed the connection at once")
        return upstream

    def release(self, upstream: Upstream) -> None:
        """Take back a connection whose request and reply are both complete."""
        idle = self._idle.setdefault(upstream.key, [])
        if upstream.reply.keep_alive and not upstream.congested and len(idle) < MAX_IDLE_PER_KEY:
            upstream.listener = None
            upstream.idle_since = self._sweeps
            idle.append(upstream)
        else:
            upstream.close()

    def sweep(self) -> None:
        self._sweeps += 1
        for key, idle in list(self._idle.items()):
            while idle and self._sweeps - idle[0].idle_since >= IDLE_SWEEPS:
                idle.pop(0).close()
            if not idle:
                del self._idle[key]
