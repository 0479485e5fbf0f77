"""Finds the command to stop before the container runs out of memory, when Kubernetes would kill them all."""

import os

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_SIDECAR_BYTES = 32 << 20


class MemoryWatch:
    def __init__(self, container_bytes: int) -> None:
        # The rest is for what commands take between two looks.
        self.budget = max(container_bytes * 4 // 5 - _SIDECAR_BYTES, container_bytes // 2)
        self._used: dict[int, int] = {}

    def must_stop(self, pid: int) -> bool:
        try:
            with open(f"/proc/{pid}/statm") as statm:
                _, resident, from_files, *_ = map(int, statm.read().split())
        except OSError:
            return False
        self._used[pid] = own = (resident - from_files) * _PAGE_BYTES
        used = self._used.copy().values()
        return sum(used) > self.budget and own == max(used)

    def forget(self, pid: int) -> None:
        self._used.pop(pid, None)
