"""TLS, directly on the socket.

The event loop's TLS transport drops what it has buffered when the peer closes while reading is paused,
and keeps buffers as large as the largest body for each connection.
"""

import os
import socket
import ssl
from functools import lru_cache

from sandgate.egress.net.reactor import READ, WRITE, Channel
from sandgate.egress.net.worker import ready_to
from sandgate.egress.steps import Steps

TLS_BYTES = 40 << 10  # what OpenSSL keeps for a connection


def client_context(only: str | None, beside_system: str | None) -> ssl.SSLContext:
    """Trusts the authorities in `only` or, without it, the system's and more. Raises OSError."""
    ca_file = only or beside_system
    return _context(ca_file, not only, os.path.getmtime(ca_file) if ca_file else 0)


@lru_cache(maxsize=64)
def _context(ca_file: str | None, with_system: bool, _modified: float) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    if ca_file and with_system:
        context.load_default_certs()
    # Older private authorities lack extensions that only the strict profile demands. curl takes them too.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.options |= ssl.OP_NO_RENEGOTIATION  # so that a write never has to wait for a read
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF  # or a reply that is cut short could look whole
    return context


def secure(plain: Channel, context: ssl.SSLContext, host: str | None) -> Steps[Channel]:
    """Take over a channel, and verify that `host` is at its other end; with none, be the server.

    Raises OSError, having closed it.
    """
    with socket.socket(fileno=plain.release().detach()) as connection:  # wrapping moves the descriptor out
        connection.setblocking(False)
        secured = context.wrap_socket(
            connection,
            not host,
            do_handshake_on_connect=False,
            suppress_ragged_eofs=not host,
            server_hostname=host,
        )
    channel = Channel(plain.taker, secured)
    try:
        while True:
            try:
                secured.do_handshake()
                return channel
            except ssl.SSLWantReadError:
                events = READ
            except ssl.SSLWantWriteError:
                events = WRITE
            yield from ready_to(channel, events)
    except BaseException:
        channel.close()
        raise
