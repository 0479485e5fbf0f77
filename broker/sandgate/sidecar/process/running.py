"""Runs one command: passes its output on, and stops it when it must end."""

import fcntl
import os
import resource
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sandgate.shim import wire
from sandgate.sidecar.caller import STALL_SECONDS, Caller
from sandgate.sidecar.errors import Refused
from sandgate.sidecar.process.launcher import Files, Process
from sandgate.sidecar.process.memory import MemoryWatch
from sandgate.sidecar.process.stdin import StdinPipe
from sandgate.sidecar.process.stopping import signal_group, stop_group
from sandgate.sidecar.redact.output import CallMask, MaskedOutput

TIMED_OUT, CANCELLED, SHUT_DOWN = "timed out", "cancelled", "sidecar stopping"
OUT_OF_MEMORY, REFUSED = "out of memory", "refused"
_QUIET_SECONDS = 0.25
_LAST_FILES_SECONDS = 2
_BULK_BYTES = 1 << 15


class Run:
    def __init__(
        self, caller: Caller, files: Files, start: Callable[[list[int]], Process], refresh_locks: str
    ) -> None:
        self._caller = caller
        self._files = files
        self._refresh_locks = refresh_locks
        self._over = threading.Event()
        self._stopped = threading.Lock()
        self._ended = False
        self.interruption = ""
        self.bytes_out = {wire.STDOUT: 0, wire.STDERR: 0}
        stdin, feed = os.pipe()
        pipes = [os.pipe() for _ in range(1 if caller.merged_output else 2)]
        self._streams = {reader: stream for stream, (reader, _) in enumerate(pipes, wire.STDOUT)}
        self.stdin = StdinPipe(caller, feed, files.check_input)
        try:
            self.process = start([stdin, pipes[0][1], pipes[-1][1]])
        except BaseException:
            self._close_pipes()
            raise
        finally:
            for fd in (stdin, *(writer for _, writer in pipes)):
                os.close(fd)

    def limit_file_size(self, size: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # the size is checked again on the way back
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (size, size))

    def wait(self, mask: CallMask, streaming: bool) -> int:
        """Returns the exit code, negative for a signal."""
        try:
            self._pump(mask, streaming)
            return self.process.wait()
        finally:
            self._end()

    def close(self) -> None:
        self._over.set()
        self._end()

    def _end(self) -> None:
        if self._ended:
            return
        self._ended = True
        if self.process.returncode is None:
            threading.Thread(target=self.process.wait, daemon=True).start()
        self._stop(signal.SIGTERM)
        self._close_pipes()

    def _close_pipes(self) -> None:
        self.stdin.close()
        for fd in self._streams:
            os.close(fd)

    def _stop(self, number: int) -> None:
        with self._stopped:
            if signal_group(self.process.pid, 0):
                stop_group(self.process.pid, self._refresh_locks, number)

    def supervise(self, deadline: float, stopping: threading.Event, memory: MemoryWatch) -> None:
        """Needs its own thread, because the pump blocks for as long as the caller does not read."""
        if not (self.stdin.asked_for or self._caller.stdin is not None) and self._over.wait(0.01):
            return
        self.stdin.start()
        try:
            while not (cause := self._cause_to_stop(deadline, stopping, memory)):
                if self._over.wait(0.02):
                    return
            if self.process.poll() is None:
                self.interruption = cause
                self._stop(
                    signal.SIGKILL
                    if cause == OUT_OF_MEMORY
                    else self._caller.cancellation() or signal.SIGTERM
                )
        finally:
            memory.forget(self.process.pid)
        self._caller.deadline = time.monotonic() + _LAST_FILES_SECONDS
        if not self._over.wait(STALL_SECONDS):
            self._caller.hang_up()

    def _cause_to_stop(self, deadline: float, stopping: threading.Event, memory: MemoryWatch) -> str:
        if stopping.is_set():
            return SHUT_DOWN
        if time.monotonic() > deadline:
            return TIMED_OUT
        if memory.must_stop(self.process.pid):
            return OUT_OF_MEMORY
        if isinstance(self._files.failure, Refused):
            return REFUSED
        return CANCELLED if self._caller.cancellation() else ""

    def _pump(self, mask: CallMask, streaming: bool) -> None:
        outputs = {fd: MaskedOutput(mask.current()) for fd in self._streams}
        ready = select.poll()
        for fd in outputs:
            ready.register(fd, select.POLLIN)
        heard = dict.fromkeys(outputs, ticked := time.monotonic())
        widened = False
        while outputs:
            events = ready.poll(_QUIET_SECONDS * 1000)
            now = time.monotonic()
            due = now - ticked >= _QUIET_SECONDS
            for fd, _ in events:
                heard[fd] = now
                if not (chunk := os.read(fd, wire.CHUNK)):
                    ready.unregister(fd)
                    self._emit(fd, outputs.pop(fd).finish())
                    continue
                # In bulk output, new secrets are looked for by the clock.
                if due or len(chunk) < _BULK_BYTES or not widened:
                    outputs[fd].mask = mask.current()
                if len(chunk) >= _BULK_BYTES and not widened:
                    widened = True
                    with suppress(OSError):
                        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, 1 << 20)
                self._emit(fd, outputs[fd].feed(chunk))
            if due:
                ticked = now
                self._files.tick() if streaming else self._files.before_output()
                # A daemon that the command started may keep the pipes open.
                ended = self.process.poll() is not None and not ready.poll(0)
                for fd, output in outputs.items():
                    if ended or now - heard[fd] >= _QUIET_SECONDS:
                        self._emit(fd, output.finish() if ended else output.pause())
                if ended:
                    return

    def _emit(self, fd: int, data: bytes | memoryview) -> None:
        if data:
            self._files.before_output()
            self.bytes_out[self._streams[fd]] += len(data)
            self._caller.write(self._streams[fd], data)
