"""Ends a call whose whole answer comes at once, so that the rest of the shim need not be compiled.

It only peeks, so any other answer is left untouched for the session.
"""

import _socket
import posix

from sandgate.shim import ACCEPTED, EXIT


def _frame(link: _socket.socket, start: int) -> "tuple[int, bytes]":
    link.setsockopt(_socket.SOL_SOCKET, _socket.SO_RCVLOWAT, start + 5)
    reply = link.recv(4096, _socket.MSG_PEEK)
    end = start + 5 + int.from_bytes(reply[start + 1 : start + 5], "big")
    if end > len(reply) or not reply.startswith(ACCEPTED) or reply[start] > EXIT:
        raise ValueError
    return reply[start], reply[start + 5 : end]


def exit_if_answered(link: _socket.socket) -> None:
    link.settimeout(0.003)
    try:
        stream, output = kind, code = _frame(link, len(ACCEPTED))
        if stream != EXIT:
            kind, code = _frame(link, len(ACCEPTED) + 5 + len(output))
        if kind == EXIT and code.isdigit() and link.fileno() > 2:
            if stream != EXIT and (rest := output[posix.write(stream, output) :]):
                from sandgate.shim.wire import write_all

                write_all(stream, rest)
            posix._exit(int(code))
    except (OSError, ValueError):
        pass  # the session meets the same trouble, and reports it
    link.setsockopt(_socket.SOL_SOCKET, _socket.SO_RCVLOWAT, 1)
    link.settimeout(None)
