"""What a task's unfinished requests may hold: memory for their bodies, and a share of its token cap."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from sandgate.egress.exchange import Reply
from sandgate.egress.routes.headers import content_codings, header
from sandgate.egress.routes.refusal import Refusal
from sandgate.egress.routes.upstream import Call
from sandgate.egress.state import Task

MAX_BODY_BYTES = 32 << 20
TASK_BODY_BYTES = 64 << 20
ALL_BODY_BYTES = 192 << 20
SMALL_BODY_BYTES = 1 << 20  # always finds room in ALL_BODY_BYTES, so that a few tasks cannot stop the rest
TURN_SECONDS = 60.0

_RETRY_SOON = [(b"retry-after", b"1")]


def _add(totals: Counter[Task], task: Task, amount: int) -> None:
    totals[task] += amount
    if not totals[task]:
        del totals[task]


class Bodies:
    """A body is checked before any of it is sent, so it is held whole until the upstream answers."""

    def __init__(self) -> None:
        self._by_task: Counter[Task] = Counter()
        self._total = 0

    async def read(self, call: Call, send: Callable[[bytes], Awaitable[Reply]]) -> Reply:
        """Reads the body and hands it to `send`. Nothing keeps it while the reply streams."""
        exchange, task = call.exchange, call.task
        if content_codings(exchange.headers):
            raise Refusal(415, "a compressed request cannot be checked", "send it without Content-Encoding")
        limit = 0 if exchange.method in ("GET", "HEAD", "DELETE") else MAX_BODY_BYTES
        declared = int(header(exchange.headers, b"content-length") or 0)
        if declared > limit:
            raise Refusal(413, "the body is too large", f"a {exchange.method} may have {limit:,} bytes")
        held = 0

        def make_room(size: int) -> None:
            nonlocal held
            if (more := size - held) > 0:
                crowded = size > SMALL_BODY_BYTES and self._total + more > ALL_BODY_BYTES
                if crowded or self._by_task[task] + more > TASK_BODY_BYTES:
                    raise Refusal(429, "too many large requests at once", "", _RETRY_SOON)
                self._hold(task, more)
                held = size

        make_room(declared)
        try:
            body = await exchange.read_body(limit, make_room)
            sending = send(body)
            del body  # `send` may replace it, and a burst of requests would then hold two copies each
            return await sending
        finally:
            self._hold(task, -held)

    def _hold(self, task: Task, size: int) -> None:
        _add(self._by_task, task, size)
        self._total += size


class TokenHolds:
    """Tokens that running requests may yet use. Without them, many requests at once would all pass a cap."""

    def __init__(self) -> None:
        self._by_task: Counter[Task] = Counter()
        self._released: dict[Task, asyncio.Event] = {}

    async def take(self, task: Task, tokens: int) -> None:
        """Waits while the task's running requests could use up its cap."""
        try:
            async with asyncio.timeout(TURN_SECONDS):
                while self._could_run_out(task):
                    await self._released.setdefault(task, asyncio.Event()).wait()
        except TimeoutError:
            raise Refusal(429, "running requests could use up max_total_tokens", "", _RETRY_SOON) from None
        if task.out_of_tokens:
            used = f"{task.tokens_used} used of max_total_tokens {task.max_total_tokens}"
            raise Refusal(429, "token cap reached", used, [(b"x-should-retry", b"false")])
        _add(self._by_task, task, tokens)

    def release(self, task: Task, tokens: int) -> None:
        _add(self._by_task, task, -tokens)
        if released := self._released.pop(task, None):
            released.set()

    def _could_run_out(self, task: Task) -> bool:
        cap = task.max_total_tokens
        return cap is not None and task.tokens_used < cap <= task.tokens_used + self._by_task[task]
