"""The format that shim and sidecar share.

The shim posts to /v1/stream, joined by NUL: "1" if its stdout and stderr are one file, its working
directory, and the arguments. After ACCEPTED both send frames: a kind, a 4-byte length, a payload.
The shim sends only what it is asked for, so closing its half of the socket, which cancels the call,
is never stuck behind unread data.
"""

import _socket
import posix

from sandgate.shim import ACCEPTED as ACCEPTED
from sandgate.shim import EXIT as EXIT

CHUNK = 1 << 18
BROKER_FAILED = 125

# From the sidecar. PEEK and READ are answered by one STDIN, FETCH by entries and END.
STDOUT, STDERR = 1, 2
PEEK, TAKE, READ, FETCH, REMOVE, COMMIT = range(EXIT + 1, 10)
# From the shim.
STDIN, END = 10, 11
# Entries, both ways: name, size, mode, mtime. FILE is followed by DATA frames, the last one empty.
# A NAME only says that a file exists. From the sidecar, a last field says whether FILE may replace one.
FOLDER, NAME, FILE, DATA = range(12, 16)
# What a FETCH asks for.
INPUT, OUTPUT, TREE = "input", "output", "tree"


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
    def __init__(self, socket: _socket.socket) -> None:
        self.socket = socket
        self._buffer = memoryview(b"")
        socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)

    def send(self, kind: int, payload: "bytes | memoryview" = b"") -> None:
        head = header(kind, len(payload))
        sent = self.socket.sendmsg([head, payload])
        if sent < 5 + len(payload):
            self.socket.sendall(head[sent:])
            self.socket.sendall(memoryview(payload)[max(sent - 5, 0) :])

    def send_from(self, fd: int, offset: int, size: int) -> None:
        """Sends part of a file as a DATA frame, without copying it."""
        self.socket.sendall(header(DATA, size), _socket.MSG_MORE)
        end = offset + size
        while offset < end:
            sent = posix.sendfile(self.socket.fileno(), fd, offset, end - offset)
            if not sent:
                raise OSError("a file shrank while it was being sent")
            offset += sent

    def read(self, size: int) -> bytes:
        buffer = bytearray(size)
        self._fill(memoryview(buffer))
        return bytes(buffer)

    def next_frame(self) -> "tuple[int, int]":
        return divmod(int.from_bytes(self.read(5), "big"), 1 << 32)

    def copy(self, size: int, fd: int) -> None:
        """Writes whole chunks: a file system takes aligned writes much faster."""
        if len(self._buffer) < min(size, CHUNK):
            self._buffer = memoryview(bytearray(min(size, CHUNK)))
        while size:
            chunk = self._buffer[:size]
            self._fill(chunk)
            write_all(fd, chunk)
            size -= len(chunk)

    def _fill(self, view: memoryview) -> None:
        while view:
            count = self.socket.recv_into(view)
            if not count:
                raise ConnectionError("the connection closed")
            view = view[count:]
