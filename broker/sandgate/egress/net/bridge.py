"""Copies bytes both ways through the process, for sockets that cannot be spliced."""

import socket
from collections.abc import Callable

from sandgate.egress.net.reactor import Channel
from sandgate.egress.net.stream import Stream


class _End:
    """`moved` counts what it has received."""

    other: _End

    def __init__(self, bridge: Bridge, channel: Channel, rewrite: Callable[[bytes], bytes] = bytes) -> None:
        self.moved = 0
        self.shed = bridge.shed
        self._bridge = bridge
        self._rewrite = rewrite
        self.stream = Stream(channel, self)

    def data_received(self, data: bytes) -> None:
        self.moved += len(data)
        try:
            self.other.stream.write(self._rewrite(data))
        except ValueError:
            self._bridge.close()

    def congestion_changed(self, congested: bool) -> None:
        self.other.stream.set_reading(not congested)

    def eof_received(self) -> None:
        self.stream.abort()

    def connection_lost(self) -> None:
        if self.other.stream.open:
            self.other.stream.close()
        else:
            self._bridge.close()

    def held_bytes(self) -> int:
        return 0


class Bridge:
    """Like a Relay, but the end of either side ends both. `rewrite` may raise ValueError, which does too."""

    def __init__(
        self,
        client: Channel,
        upstream: Channel,
        rewrite: Callable[[bytes], bytes] = bytes,
        on_close: Callable[[None], None] | None = None,
        shed: Callable[[], None] | None = None,
    ) -> None:
        self.shed = shed or self.close
        self._on_close = on_close
        self.outward, self.inward = _End(self, client), _End(self, upstream, rewrite)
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
