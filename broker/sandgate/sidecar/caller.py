"""Who asked for a command: what every caller offers, and the shim's end of a call."""

import math
import os
import select
import signal
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from sandgate.shim import wire
from sandgate.sidecar.errors import Rejected, ShimSilent

STALL_SECONDS = 30
_PASSED_SIGNALS = (signal.SIGINT, signal.SIGHUP)

type Sink = Callable[[memoryview], object]


class Caller(ABC):
    arguments: list[str]
    cwd = ""  # in the sandbox, if known
    local_zone = ""  # where the sandbox's /etc/localtime leads
    merged_output = False
    stdin: bytes | None = None  # all of it, when it is known in advance
    accepted = False
    deadline = math.inf  # for answers about files

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.variables: dict[str, str] = {}

    @abstractmethod
    def accept(self) -> None: ...

    @abstractmethod
    def write(self, stream: int, data: bytes | memoryview) -> None: ...

    @abstractmethod
    def finish(self, exit_code: int) -> None: ...

    def cancellation(self) -> int:
        """The signal with which the caller wants the command to end, or 0."""
        return 0

    def hang_up(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class ShimCaller(Caller):
    def __init__(self, connection: socket.socket, body: bytes) -> None:
        super().__init__(connection)
        fields = wire.unpack(body)
        try:
            variables = fields[: fields.index("")]
            merged, self.cwd, self.local_zone, *self.arguments = fields[len(variables) + 1 :]
        except ValueError:
            raise Rejected(400, "invalid request") from None
        if len(self.cwd) > 4096 or self.cwd != os.path.normpath("/" + self.cwd.lstrip("/")):
            self.cwd = ""
        self.variables = dict(variable.partition("=")[::2] for variable in variables)
        self.merged_output = bool(merged)
        self.link = wire.Link(connection)
        self._replies: dict[int, SimpleQueue[bytes]] = {wire.STDIN: SimpleQueue(), wire.ANSWER: SimpleQueue()}
        self._sink: Sink | None = None
        self._signal = 0
        self._silent = False
        self._listening = threading.Lock()

    def accept(self) -> None:
        self.accepted = True
        self.connection.sendall(wire.ACCEPTED, socket.MSG_MORE)

    def write(self, stream: int, data: bytes | memoryview) -> None:
        # The command runs on until it is stopped properly: a broken pipe could end it in mid-refresh.
        with suppress(OSError):
            self.link.send(stream, data)

    def finish(self, exit_code: int) -> None:
        self.link.send(wire.EXIT, wire.pack(exit_code))

    def cancellation(self) -> int:
        if self.accepted:
            self._listen()
            return self._signal
        watch = select.poll()
        watch.register(self.connection, select.POLLRDHUP)
        return signal.SIGTERM if watch.poll(0) else 0

    def read_stdin(self, kind: int, payload: bytes = b"") -> bytes:
        return self._exchange(kind, payload, wire.STDIN)

    def ask(self, operation: str, *arguments: object, sink: Sink | None = None) -> list[str]:
        """Has the shim do a file operation, one at a time. Raises the OSError that the shim met."""
        self._sink = sink
        try:
            error, *results = wire.unpack(
                self._exchange(wire.ASK, wire.pack(operation, *arguments), wire.ANSWER)
            )
        finally:
            self._sink = None
        if error != "0":
            raise OSError(int(error), os.strerror(int(error)))
        return results

    def _exchange(self, kind: int, payload: bytes, reply: int) -> bytes:
        self._listen()
        with suppress(OSError):
            if not self._silent:
                self.link.send(kind, payload)
            while not self._silent:
                with suppress(Empty):
                    return self._replies[reply].get(timeout=0.05)
                self._silent |= reply == wire.ANSWER and time.monotonic() > self.deadline
        raise ShimSilent

    def _listen(self) -> None:
        """Only once it is needed: the shortest calls end sooner than a thread starts."""
        if self._listening.acquire(blocking=False):
            threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self) -> None:
        with suppress(OSError, ValueError):
            while self._take_frame(*self.link.next_frame()):
                pass
        self._silent, self._signal = True, self._signal or signal.SIGTERM

    def _take_frame(self, kind: int, size: int) -> bool:
        """False for a frame that our shim would not send."""
        if kind == wire.DATA:
            for chunk in self.link.chunks(size):
                if sink := self._sink:
                    sink(chunk)
        elif size > wire.CHUNK:
            return False
        elif kind == wire.SIGNAL:
            number = int(self.link.read(size))
            self._signal = number if number in _PASSED_SIGNALS else signal.SIGTERM
        elif kind in self._replies and self._replies[kind].empty():
            self._replies[kind].put(self.link.read(size))
        else:
            return False
        return True
