"""TLS to an upstream, directly on the socket.

The event loop's TLS transport drops what it has buffered when the peer closes while reading is paused,
and keeps buffers as large as the largest body for each connection.
"""

import asyncio
import os
import socket
import ssl
from functools import lru_cache

from sandgate.egress.exchange import Origin, unreachable
from sandgate.egress.reactor import READ, WRITE, Channel, Reactor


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


async def secure(
    reactor: Reactor, connection: socket.socket, origin: Origin, ca_file: str | None, seconds: float
) -> ssl.SSLSocket:
    """Take over a connection, and verify that the origin is at its other end. Raises UpstreamError."""
    try:
        with connection:  # wrapping moves the descriptor out of it
            secured = client_context(origin.ca_file, ca_file).wrap_socket(
                connection,
                server_hostname=origin.host,
                do_handshake_on_connect=False,
                suppress_ragged_eofs=False,
            )
        async with asyncio.timeout(seconds):
            await _shake_hands(reactor, secured)
    except ssl.SSLCertVerificationError as error:
        raise unreachable(origin, f"its TLS certificate is not trusted ({error.verify_message})") from None
    except TimeoutError:
        raise unreachable(origin, f"no TLS handshake within {seconds:g} s", 504) from None
    except OSError as error:
        raise unreachable(origin, f"TLS failed ({error.strerror or type(error).__name__})") from None
    return secured


async def _shake_hands(reactor: Reactor, connection: ssl.SSLSocket) -> None:
    """Closes the connection on failure."""
    ready = asyncio.Event()
    channel = Channel(reactor, connection, lambda _events: ready.set())
    try:
        while events := _handshake_waits_to(connection):
            ready.clear()
            channel.want(events)
            await ready.wait()
    except BaseException:
        channel.close()
        raise
    channel.release()


def _handshake_waits_to(connection: ssl.SSLSocket) -> int:
    try:
        connection.do_handshake()
    except ssl.SSLWantReadError:
        return READ
    except ssl.SSLWantWriteError:
        return WRITE
    return 0
