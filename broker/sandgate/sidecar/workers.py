"""Threads that are kept between jobs: starting one is a tenth of the sidecar's time for a short call."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

_MAX_IDLE = 4


class Workers:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = 0
        self._lock = threading.Lock()

    def run(self, job: Callable[[], None]) -> None:
        """Starts the job at once, on a new thread if none is idle."""
        with self._lock:
            if self._idle:
                self._idle -= 1
                self._jobs.put(job)
                return
        threading.Thread(target=self._work, args=([job],), daemon=True).start()

    def _work(self, first: list[Callable[[], None]]) -> None:
        first.pop()()  # so that the thread does not keep the job's data alive
        while self._rest():
            self._jobs.get()()

    def _rest(self) -> bool:
        with self._lock:
            if self._idle >= _MAX_IDLE:
                return False
            self._idle += 1
            return True
