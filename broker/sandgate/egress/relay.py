"""Copies bytes both ways between two sockets, inside the kernel."""

import asyncio
import fcntl
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from sandgate.egress.hello import MAX_HELLO_BYTES, HelloCheck, HelloError

PIPE_BYTES = 1 << 20
MAX_SPARE_PIPES = 8
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def reset_on_close(connection: socket.socket) -> None:
    """Make closing discard what is unsent, and show the peer an error in place of an orderly end."""
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


def detach(transport: asyncio.Transport) -> socket.socket:
    """Take the connection from a transport that has nothing left to write."""
    owned = transport.get_extra_info("socket")
    connection = socket.socket(owned.family, socket.SOCK_STREAM, socket.IPPROTO_TCP, os.dup(owned.fileno()))
    transport.abort()
    return connection


class Pipes:
    """A flow borrows a pipe only while bytes are in it, so an idle tunnel costs two sockets and no more."""

    def __init__(self) -> None:
        self._spare: list[tuple[int, int]] = []

    def take(self) -> tuple[int, int]:
        if self._spare:
            return self._spare.pop()
        pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with suppress(PermissionError):  # past the user's quota of pipe memory, a small pipe still works
            fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        return pipe

    def give_back(self, pipe: tuple[int, int], empty: bool) -> None:
        if empty and len(self._spare) < MAX_SPARE_PIPES:
            self._spare.append(pipe)
        else:
            os.close(pipe[0])
            os.close(pipe[1])


class Flow:
    """One direction. It waits either to read its source or to write what it holds, never both."""

    __slots__ = (
        "_blocked",
        "_check",
        "_first",
        "_pipe",
        "_piped",
        "_relay",
        "_sink",
        "_source",
        "ended",
        "moved",
    )

    def __init__(
        self, relay: "Relay", source: socket.socket, sink: socket.socket, check: HelloCheck | None = None
    ) -> None:
        self.moved = 0
        self.ended = False
        self._relay = relay
        self._source = source
        self._sink = sink
        self._check = check
        self._first = b""
        self._pipe: tuple[int, int] | None = None
        self._piped = 0
        self._blocked = False

    def start(self, first: bytes) -> None:
        self._relay.loop.add_reader(self._source.fileno(), self._step)
        if first:
            self._step(first)

    def stop(self) -> None:
        if self._blocked:
            self._relay.loop.remove_writer(self._sink.fileno())
        elif not self.ended:
            self._relay.loop.remove_reader(self._source.fileno())
        if self._pipe:
            self._relay.pipes.give_back(self._pipe, empty=not self._piped)
        del self._relay

    def _step(self, first: bytes = b"") -> None:
        relay = self._relay
        try:
            if not self._blocked and not self._read(first):
                return self._end()
            blocked = not self._write()
        except HelloError as error:
            return relay.close(str(error))
        except OSError:
            return relay.close("reset")
        if blocked != self._blocked:
            self._blocked = blocked
            if blocked:
                relay.loop.remove_reader(self._source.fileno())
                relay.loop.add_writer(self._sink.fileno(), self._step)
            else:
                relay.loop.remove_writer(self._sink.fileno())
                relay.loop.add_reader(self._source.fileno(), self._step)

    def _read(self, first: bytes) -> bool:
        """False at the end of the source."""
        try:
            if self._check:
                data = first or self._source.recv(MAX_HELLO_BYTES)
                if data and self._check.feed(data):
                    self._first, self._check = bytes(self._check.held), None
                return bool(data)
            if first:
                self._first = first
                return True
            self._pipe = self._relay.pipes.take()
            self._piped = os.splice(self._source.fileno(), self._pipe[1], PIPE_BYTES)
            return self._piped > 0
        except BlockingIOError:
            return True

    def _write(self) -> bool:
        """False while the sink has no room for the rest."""
        try:
            while self._first:
                count = self._sink.send(self._first)
                self._first = self._first[count:]
                self.moved += count
            if self._pipe:
                while self._piped:
                    count = os.splice(self._pipe[0], self._sink.fileno(), self._piped)
                    self._piped -= count
                    self.moved += count
                self._return_pipe()
        except BlockingIOError:
            return False
        return True

    def _return_pipe(self) -> None:
        if self._pipe:
            self._relay.pipes.give_back(self._pipe, empty=True)
            self._pipe = None

    def _end(self) -> None:
        relay = self._relay
        self._return_pipe()
        relay.loop.remove_reader(self._source.fileno())
        self.ended = True
        if relay.outward.ended and relay.inward.ended:
            relay.close(None)
        else:
            self._sink.shutdown(socket.SHUT_WR)


class Relay:
    """Owns both sockets. `on_close` gets None after an orderly end, and otherwise an audit reason."""

    __slots__ = ("_on_close", "_sockets", "inward", "loop", "outward", "pipes")

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        pipes: Pipes,
        client: socket.socket,
        upstream: socket.socket,
        check: HelloCheck,
        on_close: Callable[[str | None], None],
    ) -> None:
        self.loop = loop
        self.pipes = pipes
        self.outward = Flow(self, client, upstream, check)
        self.inward = Flow(self, upstream, client)
        self._sockets = (client, upstream)
        self._on_close: Callable[[str | None], None] | None = on_close

    def start(self, to_client: bytes, to_upstream: bytes) -> None:
        self.inward.start(to_client)
        if self._on_close:
            self.outward.start(to_upstream)

    def close(self, reason: str | None) -> None:
        on_close, self._on_close = self._on_close, None
        if on_close is None:
            return
        self.outward.stop()
        self.inward.stop()
        for connection in self._sockets:
            if reason:
                reset_on_close(connection)
            connection.close()
        on_close(reason)
