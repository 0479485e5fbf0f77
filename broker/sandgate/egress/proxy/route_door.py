"""/llm/ROUTE and /mcp/ROUTE: the door to a route for clients that are given a base URL."""

import re
from dataclasses import dataclass, field
from time import time
from typing import Any

from sandgate.egress.http.messages import lower_names
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.headers import TOKEN_HEADERS
from sandgate.egress.keys.route import UrlRoute
from sandgate.egress.llm.errors import provider_error
from sandgate.egress.mcp.route import rpc_refusal
from sandgate.egress.proxy.keyed import Keyed
from sandgate.egress.rules.decision import decide
from sandgate.egress.rules.targets import RouteTarget, Target, parse_route
from sandgate.egress.state import Task

_KEY_IN_QUERY = re.compile(r"(?:\A|&)key=([^&]+)")  # as Google's clients send it


@dataclass(slots=True, eq=False)
class RouteDoor(Keyed):
    target: RouteTarget = field(init=False)
    _fields: dict[bytes, bytes] = field(init=False)
    _token: bytes = field(init=False)

    def begin(self) -> None:
        request, routes = self.request, self.shared.routes
        self.target = target = parse_route(request.method, request.target, routes)
        if request.websocket:
            self.target = target._replace(upgrade=True)
        self.route = route = routes.get((target.kind, target.name))
        self.headers = lower_names(request.headers)
        self._fields = dict(self.headers)
        if isinstance(route, UrlRoute):
            self.aim_at(route.origin)
        super().begin()

    def identify(self) -> Task | None:
        """A client may fill one place with its token and another with a placeholder."""
        known, task = self.connection.known_as
        for name in self.route.credential.token_headers if self.route else TOKEN_HEADERS:
            if name in self._fields:
                token = self._token = self._fields[name].strip().rpartition(b" ")[2]
                if task and known == (token,) and task.live and task.expires_at > time():
                    return task
                if found := self.shared.tasks.by_token(token):
                    self.connection.known_as = (token,), found
                    return found
        if self.target.kind == "llm" and (in_query := _KEY_IN_QUERY.search(self.target.query)):
            self._token = in_query[1].encode("latin-1")
            return self.shared.tasks.by_token(self._token)
        return None

    def read_target(self) -> Target:
        return self.target

    def proceed(self, task: Task) -> None:
        assert self.route
        reader = self.route.reader(task, self._token, self.target, self.headers)
        reader.broker_host = self.request.control.get(b"host")
        self.read_with(reader, self._fields)

    def is_allowed(self, task: Task) -> bool:
        """It came by its token, whatever its address."""
        return not decide(task, self.target).refusal and self.reader_agrees(task)

    def explain(self, refusal: Refusal) -> tuple[Headers, bytes]:
        if self.route:
            return super().explain(refusal)
        if self.target.kind == "mcp":
            return rpc_refusal(refusal)
        return provider_error(refusal, self.headers, None)

    def release(self) -> dict[str, Any] | None:
        fields = super().release()
        return {"route": self.target.name, **(fields or {})} if self.route else None
