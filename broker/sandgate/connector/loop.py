"""A minimal event loop. Importing asyncio would double the connector's memory."""

import select
import socket
from collections.abc import Callable

from sandgate.splice import reset_on_close, tune

FEW_CHANNELS = 32
RECEIVE_BYTES = 1 << 18  # left to itself, the kernel would hold megabytes for each stalled download
QUIET_SECONDS = 25  # the redirect of a half-closed connection is forgotten after a silent minute


def prepare(connection: socket.SocketType) -> None:
    tune(connection, QUIET_SECONDS)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BYTES)


class Loop:
    def __init__(self) -> None:
        self.epoll = select.epoll()
        self.channels: dict[int, Channel] = {}

    def run(self, when_idle: Callable[[], None]) -> None:
        while True:
            if not (ready := self.epoll.poll(1)):
                when_idle()
                ready = self.epoll.poll()
            # Looked up first, because a handler may close one socket and open another with the same number.
            for channel, events in [(self.channels[fd], events) for fd, events in ready]:
                if channel.wanted:
                    channel.on_ready(events)


class Channel:
    __slots__ = ("_loop", "fd", "on_ready", "owner", "socket", "wanted")

    def __init__(self, loop: Loop, connection: socket.SocketType, on_ready: Callable[[int], None]) -> None:
        connection.setblocking(False)
        self._loop = loop
        self.socket = connection
        self.fd = connection.fileno()
        self.on_ready = on_ready
        self.owner: object = None
        self.wanted = 0
        loop.channels[self.fd] = self

    @property
    def short_of_memory(self) -> bool:
        return len(self._loop.channels) > FEW_CHANNELS

    def want(self, events: int) -> None:
        if self.wanted and not events:  # epoll would go on reporting a hang-up
            self._loop.epoll.unregister(self.fd)
        elif events != self.wanted:
            (self._loop.epoll.modify if self.wanted else self._loop.epoll.register)(self.fd, events)
        self.wanted = events

    def close(self, reset: bool = False) -> None:
        if reset:
            reset_on_close(self.socket)
        del self._loop.channels[self.fd], self.on_ready
        self.wanted, self.owner = 0, None
        self.socket.close()
