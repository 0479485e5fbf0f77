"""Gives a TLS connection a plain socket, so that a tunnel through it can be spliced, or carry TLS itself."""

import socket
import ssl

from sandgate.egress.reactor import Reactor, Socket
from sandgate.egress.stream import Stream


class _End:
    other: _End

    def __init__(self, reactor: Reactor, connection: Socket) -> None:
        self.stream = Stream(reactor, connection, self)

    def data_received(self, data: bytes) -> None:
        self.other.stream.write(data)

    def congestion_changed(self, congested: bool) -> None:
        self.other.stream.set_reading(not congested)

    def eof_received(self) -> None:
        self.stream.abort()

    def connection_lost(self) -> None:
        self.other.stream.close()


def as_plain_socket(reactor: Reactor, secured: ssl.SSLSocket) -> socket.socket:
    """The end of either side ends both."""
    theirs, ours = socket.socketpair()
    theirs.setblocking(False)
    ours.setblocking(False)
    plain, encrypted = _End(reactor, ours), _End(reactor, secured)
    plain.other, encrypted.other = encrypted, plain
    return theirs
