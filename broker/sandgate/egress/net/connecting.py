"""Connects to the first of several addresses that answers (RFC 8305)."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable, Sequence
from functools import partial

from sandgate.egress.net.accounts import set_tight
from sandgate.egress.net.reactor import WRITE, Channel, Socket, TurnTaker
from sandgate.egress.steps import Steps
from sandgate.splice import tune

NEXT_ADDRESS_SECONDS = 0.25
MAX_ATTEMPTS = 4  # at once: a name can have hundreds of addresses that never answer
_NONBLOCKING_STREAM = socket.SOCK_STREAM | socket.SOCK_NONBLOCK


def family_of(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def connect(taker: TurnTaker, addresses: Sequence[str], port: int) -> Steps[Channel]:
    """Raises OSError."""
    race = _Race(taker, addresses, port)
    try:
        outcome: Channel | int = yield race.start
    finally:
        race.cancel()
    if isinstance(outcome, int):
        raise OSError(outcome, os.strerror(outcome))
    return outcome


class _Race:
    __slots__ = ("_attempts", "_done", "_error", "_port", "_taker", "_timer", "_untried")

    def __init__(self, taker: TurnTaker, addresses: Sequence[str], port: int) -> None:
        self._taker = taker
        self._untried = list(addresses)
        self._port = port
        self._attempts: dict[str, Channel] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._error = 0

    def start(self, done: Callable[[Channel | int], None]) -> None:
        """`done` gets the connected channel or the last error number, perhaps at once."""
        self._done = done
        self._try_next()

    def _try_next(self) -> None:
        if self._timer:
            self._timer.cancel()
        if len(self._attempts) >= MAX_ATTEMPTS:
            self._attempts.pop(next(iter(self._attempts))).close()
        while self._untried:
            if self._attempt(self._untried.pop(0)):
                if self._untried:
                    self._timer = self._taker.reactor.loop.call_later(NEXT_ADDRESS_SECONDS, self._try_next)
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
        channel = self._attempts[address] = Channel(self._taker, connection, partial(self._settled, address))
        if self._taker.tight:
            set_tight(channel, True)
        channel.want(WRITE)
        return True

    def _settled(self, address: str, events: int) -> None:
        channel = self._attempts.pop(address)
        self._error = 0 if events == WRITE else channel.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if self._error:
            channel.close()
            self._try_next()
        else:
            self._done(channel)
