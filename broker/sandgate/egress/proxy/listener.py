"""Which door a request takes, and what is done to all connections: rechecks, sweeps and draining."""

import asyncio
import re
from collections.abc import Iterator
from functools import partial
from time import monotonic

from sandgate.contract.commands import REPORT_TARGET
from sandgate.contract.connector import LOOKUP_TARGET, PLACEHOLDER_OCTET
from sandgate.egress.http.messages import Request
from sandgate.egress.http.refusal import Refusal
from sandgate.egress.net.reactor import Socket, TurnTaker
from sandgate.egress.net.worker import in_background
from sandgate.egress.proxy.arrival import Arrival
from sandgate.egress.proxy.command import Command
from sandgate.egress.proxy.connection import Connection
from sandgate.egress.proxy.exchange import Exchange
from sandgate.egress.proxy.forward import Forward
from sandgate.egress.proxy.lookup import Lookup
from sandgate.egress.proxy.opened import Opened
from sandgate.egress.proxy.pinned import Pinned
from sandgate.egress.proxy.route_door import RouteDoor
from sandgate.egress.proxy.shared import SandboxAccount, Shared
from sandgate.egress.proxy.tunnel import Tunnel
from sandgate.egress.rules.targets import parse_url
from sandgate.egress.state import Task
from sandgate.egress.steps import Steps
from sandgate.splice import reset_on_close

MAX_WAITING_CONNECTIONS = 4096
_BY_TARGET: dict[bytes, type[Exchange]] = {b"/broker/arrival": Arrival, REPORT_TARGET: Command}
_PLACEHOLDER = re.compile(rb"%d(\.\d+){3}:\d+" % PLACEHOLDER_OCTET)


def _is_covered(shared: Shared, url: bytes) -> bool:
    try:
        return bool(shared.covering(parse_url(url)[0]))
    except Refusal:
        return False


def door_for(connection: Connection, request: Request) -> Exchange:
    target = request.target
    door: type[Exchange]
    if request.method == b"CONNECT":
        door = Pinned if _PLACEHOLDER.fullmatch(target) else Tunnel
    elif target and not target.startswith(b"/"):
        door = Opened if connection.shared.authority and _is_covered(connection.shared, target) else Forward
    elif target.startswith((b"/llm/", b"/mcp/")):
        door = RouteDoor
    elif target.startswith(LOOKUP_TARGET):
        door = Lookup
    else:
        door = _BY_TARGET.get(target, Exchange)
    return door(connection, request, connection.shared, monotonic())


class Listener:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self.accepting = TurnTaker(shared.reactor)
        self._sweeping = TurnTaker(shared.reactor)
        shared.tasks.watch(self._recheck)
        shared.state.vault.watch(self._key_changed)
        self._sweep_soon()

    def accepted(self, socket: Socket, address: str) -> None:
        """All sandboxes share the accepting turn, so each is served in its own."""
        account = self._shared.account_of(address)
        if len(account.jobs) < MAX_WAITING_CONNECTIONS:
            account.later(partial(Connection, self._shared, door_for, socket, address))
        else:
            reset_on_close(socket)
            socket.close()

    def connections(self) -> Iterator[Connection]:
        for account in list(self._shared.accounts.values()):
            yield from list(account.connections)

    def _recheck(self, task: Task) -> None:
        if task.unlisted == "observe":  # a host that was listed may have had an exception from the guard
            self._shared.pool.drop(task)
        account = self._shared.accounts.get(task)
        for connection in list(account.connections) if account else ():
            if connection.exchange:
                connection.exchange.recheck()

    def _key_changed(self, user: str, _name: str) -> None:
        for holder in list(self._shared.accounts):
            if isinstance(holder, Task) and holder.user == user:
                self._recheck(holder)

    def _sweep_soon(self) -> None:
        self._shared.reactor.loop.call_later(1, lambda: in_background(self._sweeping, self._sweep()))

    def _sweep(self) -> Steps[None]:
        try:
            self._shared.pool.sweep()
            self._shared.memory.trim()
            for account in list(self._shared.accounts.values()):
                for connection in list(account.connections):
                    connection.sweep(monotonic())
                    yield
                self._sweep_account(account)
        finally:
            self._sweep_soon()

    def _sweep_account(self, account: SandboxAccount) -> None:
        account.recent_requests = 0
        held_back, account.held_back = account.held_back, {}
        for advance in held_back:
            account.later(advance)
        if account.connections or account.channels or account.jobs:
            account.sweep()
        else:
            del self._shared.accounts[account.holder]
            account.close()

    async def drain(self, seconds: float, hurry: asyncio.Event) -> None:
        """Let open requests and tunnels end by themselves for a while, then end the rest."""
        self._shared.draining = True
        deadline = monotonic() + seconds
        while any(self.connections()) and monotonic() < deadline and not hurry.is_set():
            await asyncio.sleep(0.02)
        for connection in self.connections():
            connection.cancel("shutdown")
        self._shared.dialer.close()
