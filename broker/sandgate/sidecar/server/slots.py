"""A limit on running commands, with a bounded queue served in order."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sandgate.sidecar.errors import Rejected


class Slots:
    def __init__(self, running: int, waiting: int) -> None:
        self._free = running
        self._max_waiting = waiting
        self._queue: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, patience: float, give_up: Callable[[], bool]) -> Iterator[None]:
        self._acquire(time.monotonic() + patience, give_up)
        try:
            yield
        finally:
            with self._lock:
                if self._queue:
                    self._queue.popleft().set()
                else:
                    self._free += 1

    def _acquire(self, deadline: float, give_up: Callable[[], bool]) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            if len(self._queue) >= self._max_waiting:
                raise Rejected(503, "broker busy")
            turn = threading.Event()
            self._queue.append(turn)
        while not turn.wait(0.1):
            if give_up() or time.monotonic() > deadline:
                with self._lock:
                    if not turn.is_set():
                        self._queue.remove(turn)
                        raise Rejected(503, "broker busy")
