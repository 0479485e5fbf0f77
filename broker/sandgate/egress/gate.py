"""What all client connections share, and what is done to all of them: limits, rechecks, sweeps, draining."""

import asyncio
from collections.abc import Iterator
from time import monotonic

from sandgate.egress.client import Client
from sandgate.egress.config import Config
from sandgate.egress.decisions import too_many_connections
from sandgate.egress.dialer import Dialer
from sandgate.egress.exchange import Refusal
from sandgate.egress.reactor import Reactor
from sandgate.egress.relay import Pipes
from sandgate.egress.routes import Routes
from sandgate.egress.state import State, Task
from sandgate.egress.upstream import Pool


class Gate:
    def __init__(self, config: Config, state: State, routes: Routes) -> None:
        self.loop = asyncio.get_running_loop()
        self.limits = config.limits
        self.state = state
        self.tasks = state.tasks
        self.audit = state.audit
        self.routes = routes
        self.reactor = Reactor()
        self.dialer = Dialer(config, self.reactor)
        self.pool = Pool(self.reactor, self.dialer)
        self.pipes = Pipes()
        self.draining = False
        self._held: dict[Task | str, set[Client]] = {}
        self.tasks.watch(self._recheck)
        self._sweep()

    def require_state(self) -> None:
        if cause := self.state.refusal:
            raise Refusal(503, "unavailable", cause)

    def hold(self, client: Client, holder: Task | str) -> None:
        """Count a connection against a task or, until it names one, against its address. Raises Refusal."""
        if len(self._held.get(holder, ())) >= self.limits.connections_per_task:
            raise too_many_connections(self.limits.connections_per_task)
        self.release(client)
        self._held.setdefault(holder, set()).add(client)
        client.holder = holder

    def release(self, client: Client) -> None:
        holder, client.holder = client.holder, None
        if holder is not None:
            self._held[holder].remove(client)
            if not self._held[holder]:
                del self._held[holder]

    def clients(self) -> Iterator[Client]:
        for clients in list(self._held.values()):
            yield from list(clients)

    def _recheck(self, task: Task) -> None:
        for client in list(self._held.get(task, ())):
            job = client.job
            if job and job.task is task and not job.is_allowed(task):
                job.cancel("policy changed" if task.live else "policy ended")

    def _sweep(self) -> None:
        self.loop.call_later(1, self._sweep)
        now = monotonic()
        for client in self.clients():
            client.sweep(now)
        self.pool.sweep()

    async def drain(self, seconds: float, hurry: asyncio.Event) -> None:
        """Let open requests and tunnels end by themselves for a while, then end the rest."""
        self.draining = True
        deadline = monotonic() + seconds
        while self._held and monotonic() < deadline and not hurry.is_set():
            await asyncio.sleep(0.02)
        for client in self.clients():
            client.cancel("shutdown")
        deadline = monotonic() + 1  # routes write their records once they have unwound
        while self._held and monotonic() < deadline:
            await asyncio.sleep(0.005)
        self.dialer.close()
