"""Holds a task's LLM requests to its caps. Replicas that share a store ask it; a lone one asks itself."""

import asyncio
import secrets
from contextlib import suppress
from time import monotonic, time

from sandgate.egress.http.refusal import RETRY_SOON, Refusal
from sandgate.egress.rules.caps import HOLD_SECONDS, Answer, Ledger, Report
from sandgate.egress.state.errors import StoreError
from sandgate.egress.state.store import ledgers
from sandgate.egress.state.store.database import Lane
from sandgate.egress.state.tasks import Task

WAIT_SECONDS = 60.0
ASK_AGAIN_SECONDS = 0.2


class Ticket:
    """One request's claim. It may go once `answer` is "go"; until it has one, wait for `answered`."""

    __slots__ = ("answer", "answered", "expires", "returned", "tokens")
    answered: asyncio.Future[None]
    expires: float

    def __init__(self, tokens: int | None) -> None:
        self.tokens = tokens
        self.answer: Answer = "wait"
        self.returned = False


class TaskCaps:
    """Requests that wait together are asked about together, so a task has one question open at a time."""

    def __init__(self, task: Task, lane: Lane | None) -> None:
        self._task = task
        self._lane = lane
        self._replica = secrets.token_hex(8)
        self._ledger = Ledger()
        self._held = self._spent = 0
        self._waiting: list[Ticket] = []
        self._changed = asyncio.Event()
        self._asking: asyncio.Task[None] | None = None

    def take(self, tokens: int | None) -> Ticket:
        ticket = Ticket(tokens)
        if not self._lane and not self._waiting:
            self._apply(ticket, *self._ledger.answer(self._report(), [tokens], time()))
        if ticket.answer == "wait":
            ticket.answered = asyncio.get_running_loop().create_future()
            ticket.expires = monotonic() + WAIT_SECONDS
            self._waiting.append(ticket)
            self._ask_soon()
        return ticket

    def give_back(self, ticket: Ticket, spent: int) -> None:
        ticket.returned = True
        self._spent += spent
        if ticket.answer == "go" and ticket.tokens is not None:
            self._held -= ticket.tokens
            if self._lane or self._waiting:
                self._ask_soon()

    def _report(self) -> Report:
        task = self._task
        caps = task.max_total_tokens, task.requests_per_minute
        return Report(self._replica, self._held, self._spent, task.tokens_used, *caps)

    def _apply(self, ticket: Ticket, answer: Answer) -> None:
        ticket.answer = answer
        if answer == "go":
            self._held += ticket.tokens or 0

    def _ask_soon(self) -> None:
        self._changed.set()
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._keep_asking())

    async def _keep_asking(self) -> None:
        while self._changed.is_set() or self._waiting or (self._lane and self._held):
            with suppress(TimeoutError):
                async with asyncio.timeout(ASK_AGAIN_SECONDS if self._waiting else HOLD_SECONDS / 3):
                    await self._changed.wait()
            self._changed.clear()
            tickets = [ticket for ticket in self._waiting if not ticket.returned]
            for ticket, answer in zip(tickets, await self._ask(tickets), strict=True):
                self._deliver(ticket, answer)
            self._waiting = [each for each in self._waiting if each.answer == "wait" and not each.returned]

    async def _ask(self, tickets: list[Ticket]) -> list[Answer]:
        wanted = [ticket.tokens for ticket in tickets]
        if not self._lane:
            return self._ledger.answer(self._report(), wanted, time())
        try:
            return await self._lane.run(ledgers.answer, self._task.nonce, self._report(), wanted)
        except StoreError:
            return [Refusal(503, "unavailable", "the broker cannot count the task's caps") for _ in tickets]

    def _deliver(self, ticket: Ticket, answer: Answer) -> None:
        if ticket.returned:
            return self._changed.set()  # the ledger may hold tokens for it
        if answer == "wait" and monotonic() > ticket.expires:
            answer = Refusal(429, "running requests could use up max_total_tokens", "", RETRY_SOON)
        self._apply(ticket, answer)
        if answer != "wait" and not ticket.answered.done():
            ticket.answered.set_result(None)


class Caps:
    def __init__(self) -> None:
        self.lane: Lane | None = None  # set if the store is shared
        self._by_task: dict[Task, TaskCaps] = {}

    def of(self, task: Task) -> TaskCaps:
        if task not in self._by_task:
            self._by_task[task] = TaskCaps(task, self.lane)
        return self._by_task[task]

    def forget_ended(self, task: Task) -> None:
        if not task.live:
            self._by_task.pop(task, None)
