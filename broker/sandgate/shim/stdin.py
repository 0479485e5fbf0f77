"""Lends stdin to the command.

The first bytes are only peeked at, and are taken once the command has read them. So a command that
ignores its stdin leaves it to the next reader, as in a `while read` loop.
"""

import _socket
import _thread
import posix
import select
import stat

from sandgate.shim import wire

PEEK_BYTES = 4096


def _peek_pipe() -> bytes:
    import ctypes

    reader, writer = posix.pipe()
    size = ctypes.CDLL(None).tee(0, writer, ctypes.c_size_t(PEEK_BYTES), 0)
    if size < 0:
        raise OSError("cannot peek at the pipe")
    return posix.read(reader, size) if size else b""


def _peek() -> "bytes | None":
    """The first bytes of stdin, or None for a kind of file that cannot show them."""
    mode = posix.fstat(0).st_mode
    if stat.S_ISREG(mode):
        return posix.pread(0, PEEK_BYTES, posix.lseek(0, 0, 1))
    if not stat.S_ISFIFO(mode) and not stat.S_ISSOCK(mode):
        return None
    waiting = select.poll()
    waiting.register(0, select.POLLIN)
    if not waiting.poll()[0][1] & select.POLLIN:
        return b""
    if stat.S_ISSOCK(mode):
        return _socket.socket(fileno=posix.dup(0)).recv(PEEK_BYTES, _socket.MSG_PEEK)
    try:
        return _peek_pipe()
    except (ImportError, OSError):
        return None


def _read() -> bytes:
    select.select([0], [], [])
    return posix.read(0, wire.CHUNK)


class Stdin:
    def __init__(self, link: wire.Link) -> None:
        self.link = link
        self.peeked = False

    def handle(self, kind: int, number: int) -> None:
        """`number` is the bytes to TAKE, or for PEEK whether an argument asks for stdin."""
        if kind != wire.TAKE:
            # In a thread, because output must flow while stdin is silent.
            _thread.start_new_thread(self._answer, (kind == wire.PEEK, bool(number)))
        elif self.peeked and number and select.select([0], [], [], 0)[0]:
            posix.read(0, number)

    def _answer(self, first: bool, asked_for: bool) -> None:
        try:
            data = _peek() if first else None
            self.peeked = data is not None
            if data is None:
                if first and not asked_for and (posix.isatty(0) or stat.S_ISFIFO(posix.fstat(0).st_mode)):
                    return
                data = _read()
        except OSError as error:
            if asked_for or not first:
                # An early end of input would pass for the whole of it.
                posix.write(2, wire.pack(f"lark-cli: cannot read stdin: {error.strerror}\n"))
                posix._exit(wire.SIDECAR_FAILED)
            data = b""
        try:
            self.link.send(wire.STDIN, data)
        except OSError:
            return  # The main thread reports a lost connection.
