"""Runs one command: relays its output, and stops it when it must end."""

import fcntl
import os
import resource
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sandgate.shim import wire
from sandgate.sidecar.callers import Caller
from sandgate.sidecar.cell import Cell
from sandgate.sidecar.feeding import Feeder
from sandgate.sidecar.http import STALL_SECONDS
from sandgate.sidecar.masking import Masker
from sandgate.sidecar.stopping import signal_group, stop_group
from sandgate.sidecar.vault import Vault

TIMED_OUT, CANCELLED, SHUT_DOWN = "timed out", "cancelled", "sidecar stopping"
_QUIET_SECONDS = 0.25
_BULK_BYTES = 1 << 15


class Run:
    def __init__(
        self, caller: Caller, cell: Cell, arguments: list[str], refresh_locks: str, stopping: threading.Event
    ) -> None:
        self._caller = caller
        self._refresh_locks = refresh_locks
        self._stopping = stopping
        self._over = threading.Event()
        self._stopped = threading.Lock()
        self._ended = False
        self.interruption = ""
        self.bytes_out = {wire.STDOUT: 0, wire.STDERR: 0}
        stdin, feed = os.pipe()
        pipes = [os.pipe() for _ in range(1 if caller.merged_output else 2)]
        self._streams = {reader: stream for stream, (reader, _) in enumerate(pipes, wire.STDOUT)}
        self.feeder = Feeder(caller, feed)
        try:
            self.process = cell.start(arguments, (stdin, pipes[0][1], pipes[-1][1]))
        except BaseException:
            self._close_pipes()
            raise
        finally:
            for fd in (stdin, *(writer for _, writer in pipes)):
                os.close(fd)

    def limit_file_size(self, size: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # the size is checked again on the way back
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (size, size))

    def relay(self, vault: Vault, paths: dict[bytes, bytes], tick: Callable[[], None]) -> int:
        """Returns the exit code, negative for a signal. `tick` is called a few times a second."""
        try:
            self._pump(vault, paths, tick)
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
        self._stop()
        self._close_pipes()

    def _close_pipes(self) -> None:
        self.feeder.close()
        for fd in self._streams:
            os.close(fd)

    def _stop(self) -> None:
        with self._stopped:
            if signal_group(self.process.pid, 0):
                stop_group(self.process.pid, self._refresh_locks)

    def supervise(self, timeout: float) -> None:
        """Needs its own thread, because the pump blocks for as long as the caller does not read."""
        deadline = time.monotonic() + timeout
        if not (self.feeder.asked_for or self._caller.stdin is not None) and self._over.wait(0.01):
            return
        self.feeder.start()
        while not (cause := self._cause_to_stop(deadline)):
            if self._over.wait(0.02):
                return
        if self.process.poll() is None:
            self.interruption = cause
            self._stop()
        if not self._over.wait(STALL_SECONDS):
            self._caller.hang_up()

    def _cause_to_stop(self, deadline: float) -> str:
        if self._stopping.is_set():
            return SHUT_DOWN
        if time.monotonic() > deadline:
            return TIMED_OUT
        return CANCELLED if self._caller.cancelled() else ""

    def _pump(self, vault: Vault, paths: dict[bytes, bytes], tick: Callable[[], None]) -> None:
        masks = vault.masks()
        maskers = {fd: Masker(masks | paths) for fd in self._streams}
        ready = select.poll()
        for fd in maskers:
            ready.register(fd, select.POLLIN)
        heard = dict.fromkeys(maskers, ticked := time.monotonic())
        widened = False
        while maskers:
            events = ready.poll(_QUIET_SECONDS * 1000)
            now = time.monotonic()
            due = now - ticked >= _QUIET_SECONDS
            for fd, _ in events:
                heard[fd] = now
                if not (chunk := os.read(fd, wire.CHUNK)):
                    ready.unregister(fd)
                    self._emit(fd, maskers.pop(fd).finish())
                    continue
                # The command may just have refreshed a token. Bulk output is checked by the clock.
                if (due or len(chunk) < _BULK_BYTES or not widened) and (
                    latest := vault.masks()
                ) is not masks:
                    masks = latest
                    for masker in maskers.values():
                        masker.learn(masks)
                if len(chunk) >= _BULK_BYTES and not widened:
                    widened = True
                    with suppress(OSError):
                        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, 1 << 20)
                self._emit(fd, maskers[fd].feed(chunk))
            if due:
                ticked = now
                tick()
                # A daemon that the command started may keep the pipes open.
                ended = self.process.poll() is not None and not ready.poll(0)
                for fd, masker in maskers.items():
                    if ended or now - heard[fd] >= _QUIET_SECONDS:
                        self._emit(fd, masker.finish() if ended else masker.pause())
                if ended:
                    return

    def _emit(self, fd: int, data: bytes | memoryview) -> None:
        if data:
            self.bytes_out[self._streams[fd]] += len(data)
            self._caller.write(self._streams[fd], data)
