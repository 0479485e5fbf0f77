"""What each task uses of the process's memory, and how much it may.

Bodies are charged as they arrive. Sockets are weighed from time to time, since the kernel fills their
buffers without telling us. Any channel opened in an account is therefore counted, whatever it is for.
"""

import ctypes
import socket
from contextlib import suppress
from time import monotonic

from sandgate.egress.net.reactor import (
    TURN_SECONDS,
    Channel,
    Reactor,
    TurnTaker,
    kernel_bytes,
)
from sandgate.egress.net.worker import in_background
from sandgate.egress.steps import Steps
from sandgate.splice import TCP_NOTSENT_LOWAT, UNSENT_BYTES

OWN_BYTES = 128 << 20  # the interpreter, the policies and the audit buffer
LIGHT_BYTES = 1 << 20  # any task may hold this much
SOCKET_BYTES = 12 << 10  # an empty one, with our objects for it
FEW_SOCKETS = 8
TIGHT_RECEIVE_BYTES = 1 << 16  # the kernel doubles it
TIGHT_UNSENT_BYTES = 1 << 14
WEIGH_AFTER_WORK_SECONDS = 0.02
BYTES_PER_WORK_SECOND = 1.5e9  # about the most that we can move into buffers
WEIGH_AFTER_SECONDS = 0.1
WEIGH_SECONDS_PER_SOCKET = 50e-6  # the least gap, which keeps weighing to a few percent of a task's time
TRIM_AFTER_BYTES = 8 << 20
_SO_BUF_LOCK = 72


class Memory:
    """The budget of all tasks: 45% of what the process's limit leaves, as allocators waste the rest."""

    def __init__(self, limit: int) -> None:
        self.budget = max(limit - OWN_BYTES, limit // 4) * 45 // 100
        self.used = self.peak = 0
        self.heavy: set[Account] = set()

    @property
    def is_spent(self) -> bool:
        return self.used > self.budget

    @property
    def share(self) -> int:
        """Half of what is free, so a third of the budget for a task alone; and always an equal part."""
        return max((self.budget - self.used) // 2, self.budget // (len(self.heavy) + 3), LIGHT_BYTES)

    def trim(self) -> None:
        """Left alone, glibc keeps what a burst took for as long as anything later lies above it."""
        if self.peak - self.used > TRIM_AFTER_BYTES:
            self.peak = self.used
            ctypes.CDLL(None).malloc_trim(0)


class Account(TurnTaker):
    """One task's turn and memory. Near its share it is slowed; past it, it may start nothing new."""

    __slots__ = ("_safe_work", "_weighed", "_weighed_at", "_weighing", "_worked", "held", "memory")

    def __init__(self, reactor: Reactor, memory: Memory) -> None:
        super().__init__(reactor)
        self.memory = memory
        self.held = self._weighed = 0
        self._weighed_at = monotonic()
        self._worked = 0.0
        self._safe_work = WEIGH_AFTER_WORK_SECONDS  # too little to take it to where it is slowed
        self._weighing = False

    @property
    def past_share(self) -> bool:
        return self.held > LIGHT_BYTES and self.held > self.memory.share

    def charge(self, size: int) -> None:
        """A negative size gives back."""
        memory = self.memory
        self.held += size
        memory.used += size
        memory.peak = max(memory.peak, memory.used)
        if self.held <= LIGHT_BYTES:
            memory.heavy.discard(self)
            return
        memory.heavy.add(self)
        if size > 0 and memory.is_spent:
            for account in memory.heavy:
                if account.past_share:
                    account.weigh()

    def turn_ended(self, now: float, seconds: float) -> None:
        self._worked += seconds
        since = now - self._weighed_at
        due = self._worked > self._safe_work or since > WEIGH_AFTER_SECONDS
        if due and since > len(self.channels) * WEIGH_SECONDS_PER_SOCKET:
            self.weigh()

    def sweep(self) -> None:
        """Buffers go on filling, and emptying, after the last turn."""
        if self.held > LIGHT_BYTES or len(self.channels) > FEW_SOCKETS or self._worked > TURN_SECONDS:
            self.weigh()

    def weigh(self) -> None:
        if not self._weighing:
            self._weighing = True
            in_background(self, self._weigh())

    def _weigh(self) -> Steps[None]:
        try:
            share = self.memory.share
            self.tight = self.held > (share // 4 if self.tight else share // 2)
            weights = {}
            for channel in list(self.channels.values()):
                if channel.fd >= 0:
                    weights[channel] = _weight(channel)
                    if channel.tight is not self.tight:
                        set_tight(channel, self.tight)
                if not len(weights) % 32:
                    yield
            self._set_weighed(sum(weights.values()))
            room = self.memory.share // 2 - self.held
            self._safe_work = max(room / BYTES_PER_WORK_SECOND, WEIGH_AFTER_WORK_SECONDS)
            if self.memory.is_spent:
                yield from self._shed(weights)
        finally:
            self._weighing = False
            self._worked, self._weighed_at = 0.0, monotonic()

    def _shed(self, weights: dict[Channel, int]) -> Steps[None]:
        """Tasks that came first can hold more than is now their share, and only closing takes it back."""
        for channel in sorted(weights, key=weights.__getitem__, reverse=True):
            if not self.past_share:
                return
            if channel.owner:
                channel.owner.shed()
            if channel.fd < 0:
                self._set_weighed(self._weighed - weights[channel])
            yield

    def _set_weighed(self, size: int) -> None:
        more, self._weighed = size - self._weighed, size
        self.charge(more)

    def close(self) -> None:
        self._set_weighed(0)
        super().close()


def _weight(channel: Channel) -> int:
    owned = channel.owner.held_bytes() if channel.owner else 0
    return SOCKET_BYTES + sum(kernel_bytes(channel.socket)) + owned


def set_tight(channel: Channel, tight: bool) -> None:
    channel.tight, set_option = tight, channel.socket.setsockopt
    with suppress(OSError):  # before Linux 5.14 a buffer's size stays fixed; a local socket has no TCP
        if tight:
            set_option(socket.SOL_SOCKET, socket.SO_RCVBUF, TIGHT_RECEIVE_BYTES)
        set_option(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, TIGHT_UNSENT_BYTES if tight else UNSENT_BYTES)
        if not tight:
            set_option(socket.SOL_SOCKET, _SO_BUF_LOCK, 0)
