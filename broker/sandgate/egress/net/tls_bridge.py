"""Gives a TLS connection a plain socket, so that a tunnel through it can be spliced, or carry TLS itself."""

import socket

from sandgate.egress.net.reactor import Channel
from sandgate.egress.net.stream import Stream


class _End:
    other: _End

    def __init__(self, channel: Channel) -> None:
        self.stream = Stream(channel, self)

    def data_received(self, data: bytes) -> None:
        self.other.stream.write(data)

    def congestion_changed(self, congested: bool) -> None:
        self.other.stream.set_reading(not congested)

    def eof_received(self) -> None:
        self.stream.abort()

    def connection_lost(self) -> None:
        self.other.stream.close()

    def held_bytes(self) -> int:
        return 0

    def shed(self) -> None:
        self.stream.abort()


def as_plain_channel(secured: Channel) -> Channel:
    """The end of either side ends both."""
    theirs, ours = socket.socketpair()
    theirs.setblocking(False)
    ours.setblocking(False)
    plain, encrypted = _End(Channel(secured.taker, ours)), _End(secured)
    plain.other, encrypted.other = encrypted, plain
    return Channel(secured.taker, theirs)
