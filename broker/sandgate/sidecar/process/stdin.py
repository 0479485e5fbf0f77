"""Feeds the command's stdin. The shim's half of this is in shim/stdin.py."""

import fcntl
import os
import select
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import suppress

from sandgate.shim import wire
from sandgate.sidecar.caller import Caller, ShimCaller
from sandgate.sidecar.errors import Refused, ShimSilent


class StdinPipe:
    def __init__(self, caller: Caller, pipe: int, check: Callable[[bytes], None]) -> None:
        self._check = check
        self._caller = caller
        self._pipe = pipe
        self._over = threading.Event()
        self._lock = threading.Lock()
        self._lent = 0
        self._started = False
        self.bytes_fed = 0
        self.asked_for = any(argument == "-" or argument.endswith("=-") for argument in caller.arguments)

    def start(self) -> None:
        with self._lock:
            if not self._started:
                self._started = True
                threading.Thread(target=self._feed, daemon=True).start()

    def close(self) -> None:
        with self._lock:
            if not self._started:
                self._started = True
                os.close(self._pipe)
        self._settle()
        self._over.set()

    def _feed(self) -> None:
        os.set_blocking(self._pipe, False)
        try:
            if self._caller.stdin is not None:
                self._write(self._caller.stdin)
            elif isinstance(self._caller, ShimCaller):
                self._borrow(self._caller)
        except OSError, ShimSilent, Refused:
            # If the shim is gone, closing the pipe would pass half the input off as all of it.
            self._over.wait()
        finally:
            self._settle()
            os.close(self._pipe)

    def _borrow(self, caller: ShimCaller) -> None:
        if not (first := caller.read_stdin(wire.PEEK, wire.pack(int(self.asked_for)))[: select.PIPE_BUF]):
            return
        self._check(first)
        with self._lock:
            self._lent = os.write(self._pipe, first)
        delay = 0.0005
        while self._unread():
            if self._over.wait(delay):
                return
            delay = min(delay * 2, 0.1)
        self._settle()
        while not self._over.is_set():
            if not (data := caller.read_stdin(wire.READ)):
                return
            self._write(data)

    def _unread(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._pipe, termios.FIONREAD, bytes(4)), sys.byteorder)

    def _settle(self) -> None:
        """Tells the shim how much of what it peeked at was really read."""
        with self._lock, suppress(OSError):
            if self._lent and isinstance(self._caller, ShimCaller):
                taken, self._lent = self._lent - self._unread(), 0
                self.bytes_fed += taken
                self._caller.link.send(wire.TAKE, wire.pack(taken))

    def _write(self, data: bytes) -> None:
        self._check(data)
        view, room = memoryview(data), select.poll()
        room.register(self._pipe, select.POLLOUT)
        while view and not self._over.is_set():
            if room.poll(100):
                written = os.write(self._pipe, view)
                self.bytes_fed += written
                view = view[written:]
