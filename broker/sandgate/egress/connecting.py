"""Connects to the first of several addresses that answers (RFC 8305), without the cost of a task."""

import asyncio
import errno
import socket
from collections.abc import Callable, Sequence
from functools import partial

from sandgate.egress.reactor import WRITE, Channel, Reactor, Socket, tune

NEXT_ADDRESS_SECONDS = 0.25
MAX_ATTEMPTS = 4  # at once: a name can have hundreds of addresses that never answer
_NONBLOCKING_STREAM = socket.SOCK_STREAM | socket.SOCK_NONBLOCK


def family_of(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Connecting:
    """`done` gets the connected channel or the last error number, perhaps before `start` returns."""

    __slots__ = ("_attempts", "_done", "_error", "_port", "_reactor", "_timer", "_untried")

    def __init__(
        self, reactor: Reactor, addresses: Sequence[str], port: int, done: Callable[[Channel | int], None]
    ) -> None:
        self._reactor = reactor
        self._untried = list(addresses)
        self._port = port
        self._done = done
        self._attempts: dict[str, Channel] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._error = 0

    def start(self) -> None:
        """Try the next address."""
        if self._timer:
            self._timer.cancel()
        if len(self._attempts) >= MAX_ATTEMPTS:
            self._attempts.pop(next(iter(self._attempts))).close()
        while self._untried:
            if self._attempt(self._untried.pop(0)):
                if self._untried:
                    self._timer = self._reactor.loop.call_later(NEXT_ADDRESS_SECONDS, self.start)
                return
        if not self._attempts:
            self._done(self._error)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._attempts:
            self._attempts.popitem()[1].close()

    def _attempt(self, address: str) -> bool:
        try:
            connection = Socket(family_of(address), _NONBLOCKING_STREAM)
        except OSError as error:
            self._error = error.errno or errno.EIO
            return False
        tune(connection)
        self._error = connection.connect_ex((address, self._port))
        if self._error not in (0, errno.EINPROGRESS):
            connection.close()
            return False
        channel = self._attempts[address] = Channel(
            self._reactor, connection, partial(self._settled, address)
        )
        channel.want(WRITE)
        return True

    def _settled(self, address: str, events: int) -> None:
        channel = self._attempts.pop(address)
        self._error = 0 if events == WRITE else channel.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if self._error:
            channel.close()
            self.start()
        else:
            self.cancel()
            self._done(channel)
