"""Runs work in steps, in the turns of whoever it is for. It starts, and stops, at once."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from sandgate.egress.net.reactor import Channel, TurnTaker
from sandgate.egress.steps import Steps


class Worker:
    __slots__ = ("_failed", "_taker", "steps")

    def __init__(self, taker: TurnTaker, steps: Steps[None], failed: Callable[[Exception], None]) -> None:
        self._taker = taker
        self._failed = failed
        self.steps: Steps[None] | None = steps  # None once it has ended

    def resume(self, value: object = None, error: Exception | None = None) -> None:
        while steps := self.steps:
            try:
                wait = steps.throw(error) if error else steps.send(value)
            except StopIteration:
                return self._end()
            except Exception as raised:
                failed = self._failed
                self._end()
                return failed(raised)
            if isinstance(wait, asyncio.Future):
                return wait.add_done_callback(lambda _: self._taker.later(self.resume))
            if wait and self.steps:
                return wait(self.resume)  # type: ignore[no-any-return]
            if monotonic() > self._taker.reactor.turn_ends:
                # Before the task's other work, so that it has one half-read body in memory and not many.
                return self._taker.next(self.resume)
            value = error = None

    def cancel(self) -> None:
        steps = self.steps
        self._end()
        if steps and not steps.gi_running:  # type: ignore[attr-defined]
            steps.close()

    def _end(self) -> None:
        self.steps = None
        self._failed = _raise  # a cycle would keep a request's body until the garbage collector runs


def _raise(error: Exception) -> None:
    raise error


def in_background(taker: TurnTaker, steps: Steps[None]) -> None:
    """For work of the broker's own, whose failure is only logged."""
    taker.later(Worker(taker, steps, _raise).resume)


def awaited[T](awaitable: Awaitable[T]) -> Steps[T]:
    future = asyncio.ensure_future(awaitable)
    try:
        yield future
        return future.result()
    finally:
        future.cancel()


def ready_to(channel: Channel, events: int) -> Steps[None]:
    def wait(resume: Callable[[int], None]) -> None:
        channel.on_ready = resume
        channel.want(events)

    yield wait
    channel.want(0)
