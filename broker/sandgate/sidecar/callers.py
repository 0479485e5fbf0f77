"""The two kinds of caller: the shim, which streams, and /v1/exec, which gets one answer."""

import base64
import json
import os
import select
import socket
import threading
from abc import ABC, abstractmethod
from contextlib import suppress

from sandgate.shim import wire
from sandgate.sidecar.errors import Rejected
from sandgate.sidecar.http import STALL_SECONDS, response_head

MAX_BUFFERED_BYTES = 4 << 20
_MAX_FRAME_BYTES = wire.CHUNK


class Caller(ABC):
    arguments: list[str]
    cwd = ""  # in the sandbox, if known
    merged_output = False
    stdin: bytes | None = None  # all of it, when it is known in advance
    accepted = False

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    @abstractmethod
    def accept(self) -> None: ...

    @abstractmethod
    def write(self, stream: int, data: bytes | memoryview) -> None: ...

    @abstractmethod
    def finish(self, exit_code: int) -> None: ...

    def cancelled(self) -> bool:
        return False

    def raise_if_cancelled(self) -> None:
        if self.cancelled():
            raise ConnectionError("the call was cancelled")

    def hang_up(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class ExecCaller(Caller):
    def __init__(self, connection: socket.socket, body: bytes) -> None:
        super().__init__(connection)
        try:
            request = json.loads(body)
            self.arguments = request["args"]
            if not isinstance(self.arguments, list) or any(b"\0" in os.fsencode(a) for a in self.arguments):
                raise ValueError("args must be a list of strings")
            encoded = request.get("stdin_b64")
            self.stdin = base64.b64decode(
                "".join(str.split("" if encoded is None else encoded)), validate=True
            )
        except ValueError, TypeError, KeyError, RecursionError:
            raise Rejected(400, "invalid request") from None
        self._output = {wire.STDOUT: bytearray(), wire.STDERR: bytearray()}
        self._truncated = False

    def accept(self) -> None:
        """Nothing is sent before the end, so a failure can still become an HTTP error."""

    def write(self, stream: int, data: bytes | memoryview) -> None:
        room = MAX_BUFFERED_BYTES - len(self._output[stream])
        self._output[stream] += data[:room]
        self._truncated |= len(data) > room

    def finish(self, exit_code: int) -> None:
        parts = [
            b'{"exit_code": %d, "stdout_b64": "' % exit_code,
            base64.b64encode(self._output.pop(wire.STDOUT)),
            b'", "stderr_b64": "',
            base64.b64encode(self._output.pop(wire.STDERR)),
            b'", "truncated": %b}' % json.dumps(self._truncated).encode(),
        ]
        self.accepted = True
        self.connection.settimeout(STALL_SECONDS)
        for part in (response_head(200, sum(map(len, parts))), *parts):
            self.connection.sendall(part, 0 if part is parts[-1] else socket.MSG_MORE)


class ShimCaller(Caller):
    def __init__(self, connection: socket.socket, body: bytes) -> None:
        super().__init__(connection)
        fields = wire.unpack(body)
        if len(fields) < 2 or len(fields[1]) > 4096:
            raise Rejected(400, "invalid request")
        merged, self.cwd, *self.arguments = fields
        self.merged_output = bool(merged)
        self.link = wire.Link(connection)
        self._sending = threading.Lock()

    def accept(self) -> None:
        self.accepted = True
        self.connection.sendall(wire.ACCEPTED, socket.MSG_MORE)

    def send(self, kind: int, payload: bytes | memoryview = b"") -> None:
        with self._sending:
            self.link.send(kind, payload)

    def send_from(self, fd: int, offset: int, size: int) -> None:
        with self._sending:
            self.link.send_from(fd, offset, size)

    def receive(self) -> tuple[int, bytes]:
        kind, size = self.link.next_frame()
        if size > _MAX_FRAME_BYTES:
            raise ConnectionError("the frame is too large")
        return kind, self.link.read(size)

    def write(self, stream: int, data: bytes | memoryview) -> None:
        # The command runs on until it is stopped properly: a broken pipe could end it in mid-refresh.
        with suppress(OSError):
            self.send(stream, data)

    def finish(self, exit_code: int) -> None:
        self.send(wire.EXIT, wire.pack(exit_code))

    def cancelled(self) -> bool:
        watch = select.poll()
        watch.register(self.connection, select.POLLRDHUP)
        return bool(watch.poll(0))
