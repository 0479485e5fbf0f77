"""Copies bytes both ways through the process, for sockets that cannot be spliced."""

import socket
from collections.abc import Callable, Iterator
from typing import Protocol

from sandgate.egress.net.reactor import Channel
from sandgate.egress.net.stream import Stream
from sandgate.egress.net.tls import TLS_BYTES
from sandgate.egress.net.worker import Worker
from sandgate.egress.steps import Steps


class Rewriter(Protocol):
    def feed(self, data: bytes) -> Iterator[bytes]:
        """Other tasks may have a turn after each piece. An error ends the bridge."""

    def held_bytes(self) -> int: ...


class _End:
    """`moved` counts what it has received."""

    other: _End

    def __init__(self, bridge: Bridge, channel: Channel, rewriter: Rewriter | None = None) -> None:
        self.moved = 0
        self.shed = bridge.shed
        self._bridge = bridge
        self._rewriter = rewriter
        self._rewriting = False
        self.stream = Stream(channel, self)

    def data_received(self, data: bytes) -> None:
        self.moved += len(data)
        if self._rewriter is None:
            return self.other.stream.write(data)
        self._rewriting = True
        steps = self._pass_on(self._rewriter.feed(data))
        Worker(self.stream.channel.taker, steps, lambda _: self._bridge.close()).resume()
        self.read_if_room()

    def _pass_on(self, pieces: Iterator[bytes]) -> Steps[None]:
        for piece in pieces:
            self.other.stream.write(piece)
            yield
        self._rewriting = False
        if self.stream.open:
            self.read_if_room()
        else:
            self.connection_lost()

    def read_if_room(self) -> None:
        self.stream.set_reading(not (self._rewriting or self.other.stream.congested))

    def congestion_changed(self, congested: bool) -> None:
        self.other.read_if_room()

    def eof_received(self) -> None:
        self.stream.abort()

    def connection_lost(self) -> None:
        if not self.other.stream.open:
            self._bridge.close()
        elif not self._rewriting:
            self.other.stream.close()

    def held_bytes(self) -> int:
        return TLS_BYTES + (self._rewriter.held_bytes() if self._rewriter else 0)


class Bridge:
    """Like a Relay, but the end of either side ends both. `rewriter` is for what the upstream sends."""

    def __init__(
        self,
        client: Channel,
        upstream: Channel,
        rewriter: Rewriter | None = None,
        on_close: Callable[[None], None] | None = None,
        shed: Callable[[], None] | None = None,
    ) -> None:
        self.shed = shed or self.close
        self._on_close = on_close
        self.outward, self.inward = _End(self, client), _End(self, upstream, rewriter)
        self.outward.other, self.inward.other = self.inward, self.outward

    def start(self, greeting: bytes, early: bytes, to_upstream: bytes) -> None:
        self.inward.moved += len(greeting)
        self.outward.stream.write(greeting)
        self.outward.data_received(to_upstream)
        self.inward.data_received(early)

    def close(self) -> None:
        self.outward.stream.abort(reset=True)
        self.inward.stream.abort(reset=True)
        on_close, self._on_close = self._on_close, None
        if on_close:
            on_close(None)


def as_plain_channel(secured: Channel) -> Channel:
    """So that a tunnel through a TLS connection can be spliced, or carry TLS itself."""
    theirs, ours = socket.socketpair()
    theirs.setblocking(False)
    ours.setblocking(False)
    Bridge(Channel(secured.taker, ours), secured)
    return Channel(secured.taker, theirs)
