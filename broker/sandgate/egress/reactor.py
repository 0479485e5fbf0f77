"""Readiness of plain sockets, through one epoll set that the event loop watches.

The loop's own transports cannot hand a socket over to be spliced, and setting one up and taking it down
again costs more than all the rest of a short tunnel.
"""

import asyncio
import logging
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

log = logging.getLogger(__name__)

READ, WRITE = select.EPOLLIN, select.EPOLLOUT
# The socket type without the standard library's wrapper, which is slow to build and to close.
Socket = socket.SocketType
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def reset_on_close(connection: Socket) -> None:
    """Make closing discard what is unsent, and show the peer an error in place of an orderly end."""
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


def tune(connection: Socket) -> None:
    """Send small writes at once, and notice a peer that has vanished. Accepted sockets inherit this."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)


class Reactor:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.epoll = select.epoll()
        self.channels: dict[int, Channel] = {}
        self._deferred: list[Callable[[], None]] = []
        self._flush_due = False
        self.loop.add_reader(self.epoll.fileno(), self._dispatch)

    def defer(self, action: Callable[[], None]) -> None:
        """Act at the end of this round. Writes made together wake each peer once, not once for each."""
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_soon(self._run_deferred)
        self._deferred.append(action)

    def _run_deferred(self) -> None:
        actions, self._deferred = self._deferred, []
        self._flush_due = False
        for action in actions:
            try:
                action()
            except Exception:
                log.exception("a connection failed unexpectedly")

    def _dispatch(self) -> None:
        channels = self.channels
        self._flush_due = True
        # Looked up first, because a handler may close one socket and open another with the same number.
        for channel, events in [(channels[fd], events) for fd, events in self.epoll.poll(0, 256)]:
            try:
                if channel.wanted:
                    channel.on_ready(events)
            except Exception:
                log.exception("a connection failed unexpectedly")
                channel.want(0)  # the idle limit will remove it
        self._run_deferred()


def _ignore(_events: int) -> None:
    pass


class Channel:
    """A non-blocking socket. `on_ready` gets epoll's events; an error shows in the next read or write."""

    __slots__ = ("fd", "on_ready", "reactor", "socket", "wanted")

    def __init__(
        self, reactor: Reactor, connection: Socket, on_ready: Callable[[int], None] = _ignore
    ) -> None:
        self.reactor = reactor
        self.socket = connection
        self.fd = connection.fileno()
        self.on_ready = on_ready
        self.wanted = 0

    def want(self, events: int) -> None:
        if events == self.wanted:
            return
        reactor = self.reactor
        if not self.wanted:
            reactor.epoll.register(self.fd, events)
            reactor.channels[self.fd] = self
        elif events:
            reactor.epoll.modify(self.fd, events)
        else:  # epoll would go on reporting a hang-up
            reactor.epoll.unregister(self.fd)
            del reactor.channels[self.fd]
        self.wanted = events

    def release(self) -> Socket:
        self.want(0)
        self.on_ready = _ignore
        return self.socket

    def close(self, reset: bool = False) -> None:
        if reset:
            reset_on_close(self.socket)
        self.release().close()
