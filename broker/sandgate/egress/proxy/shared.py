"""What all connections share, and the account that each counts against."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from sandgate.egress.config import Config
from sandgate.egress.http.messages import Request
from sandgate.egress.keys.authority import Authority
from sandgate.egress.keys.route import Route
from sandgate.egress.net.accounts import Account, Memory
from sandgate.egress.net.reactor import Reactor
from sandgate.egress.proxy.dialer import Dialer
from sandgate.egress.proxy.upstream import Pool
from sandgate.egress.rules.decision import Exceeded
from sandgate.egress.rules.targets import Covered, Origin
from sandgate.egress.state import State, Task
from sandgate.splice import Pipes

type Routes = Mapping[tuple[str, str], Route]  # by kind and name


class SandboxAccount(Account):
    """A task's account or, for connections that have not yet named a task, their address's."""

    __slots__ = ("connections", "gatherer", "held_back", "holder", "recent_requests")

    def __init__(self, reactor: Reactor, memory: Memory, holder: Task | str) -> None:
        super().__init__(reactor, memory)
        self.holder = holder
        self.connections: set[Any] = set()
        self.gatherer: object = None  # the one request that may go on gathering a reply past the share
        self.recent_requests = 0  # since the last sweep, while the audit is behind
        self.held_back: dict[Callable[[], None], None] = {}  # until the next sweep


class Shared:
    def __init__(self, config: Config, state: State, routes: Routes, authority: Authority | None) -> None:
        self.limits = config.limits
        self.state = state
        self.tasks = state.tasks
        self.audit = state.audit
        self.routes = routes
        self.authority = authority
        self.covering = lru_cache(maxsize=1024)(self._covering)
        self.reactor = Reactor()
        self.memory = Memory(config.memory_bytes)
        self.dialer = Dialer(config)
        self.pool = Pool()
        self.pipes = Pipes()
        self.draining = False
        self.accounts: dict[Task | str, SandboxAccount] = {}

    def _covering(self, origin: Origin) -> list[Route]:
        return self.routes_covering(origin.host, origin.port)

    def routes_covering(self, host: str, port: int | None) -> list[Route]:
        routes = self.routes.values() if self.authority else ()
        return [route for route in routes if route.covers(host, port)]

    def covered(
        self, origin: Origin, request: Request, path: str = "", query: str = "", is_inside: bool = False
    ) -> Covered:
        method = request.method.decode()
        return Covered(origin, self.covering(origin), method, path, query, request.websocket, is_inside)

    def account_of(self, holder: Task | str) -> SandboxAccount:
        account = self.accounts.get(holder)
        if account is None:
            account = self.accounts[holder] = SandboxAccount(self.reactor, self.memory, holder)
        return account

    def exceeded_by_one_more(self, account: SandboxAccount) -> Exceeded | None:
        if len(account.connections) >= self.limits.connections_per_task:
            return "connection limit"
        return "memory limit" if account.past_share else None
