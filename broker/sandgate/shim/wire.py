"""The format that shim and sidecar share.

The shim posts to /v1/stream, joined by NUL: the variables that may matter, an empty field, "1" if its
stdout and stderr are one file, its working directory, where /etc/localtime leads, and the arguments.
After ACCEPTED both send frames: a kind, a 4-byte length, a payload.
"""

import _socket
import _thread
import posix

from sandgate.shim import ACCEPTED as ACCEPTED
from sandgate.shim import EXIT as EXIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

CHUNK = 1 << 18
SIDECAR_FAILED = 125

# From the sidecar. PEEK and READ are answered by one STDIN. ASK names a method of files.Files, with its
# arguments, and is answered by one ANSWER: an errno, then the results.
STDOUT, STDERR = 1, 2
PEEK, TAKE, READ, ASK = range(EXIT + 1, 8)
# From the shim.
STDIN, ANSWER, SIGNAL = 8, 9, 10
# A file's content, either way.
DATA = 11


def header(kind: int, size: int) -> bytes:
    return (kind << 32 | size).to_bytes(5, "big")


def pack(*fields: object) -> bytes:
    return "\0".join(map(str, fields)).encode("utf-8", "surrogateescape")


def unpack(payload: bytes) -> "list[str]":
    return payload.decode("utf-8", "surrogateescape").split("\0")


def write_all(fd: int, data: "bytes | memoryview") -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[posix.write(fd, view) :]
        except BlockingIOError:
            import select

            select.select([], [fd], [])


class Link:
    """Any thread may send. One thread reads."""

    def __init__(self, socket: _socket.socket) -> None:
        self.socket = socket
        self._buffer = memoryview(b"")
        self._sending = _thread.allocate_lock()
        socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)

    def send(self, kind: int, payload: "bytes | memoryview" = b"") -> None:
        head = header(kind, len(payload))
        with self._sending:
            sent = self.socket.sendmsg([head, payload])
            if sent < 5 + len(payload):
                self.socket.sendall(head[sent:])
                self.socket.sendall(memoryview(payload)[max(sent - 5, 0) :])

    def send_from(self, fd: int, offset: int, size: int) -> None:
        """Sends part of a file as a DATA frame, without copying it."""
        end = offset + size
        with self._sending:
            self.socket.sendall(header(DATA, size), _socket.MSG_MORE)
            while offset < end:
                sent = posix.sendfile(self.socket.fileno(), fd, offset, end - offset)
                if not sent:
                    raise RuntimeError("a file shrank while it was being sent")
                offset += sent

    def read(self, size: int) -> bytes:
        return b"".join(map(bytes, self.chunks(size)))

    def next_frame(self) -> "tuple[int, int]":
        return divmod(int.from_bytes(self.read(5), "big"), 1 << 32)

    def chunks(self, size: int) -> "Iterator[memoryview]":
        """Whole chunks, each valid until the next: a file system takes aligned writes much faster."""
        if len(self._buffer) < min(size, CHUNK):
            self._buffer = memoryview(bytearray(min(size, CHUNK)))
        while size:
            view = chunk = self._buffer[:size]
            while view:
                count = self.socket.recv_into(view)
                if not count:
                    raise ConnectionError("the connection closed")
                view = view[count:]
            size -= len(chunk)
            yield chunk
