"""/llm/ROUTE and /mcp/ROUTE: the door to a route for clients that are given a base URL."""

from dataclasses import dataclass, field
from time import time
from typing import Any

from sandgate.egress.http.documents import serialise
from sandgate.egress.http.messages import lower_names
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.headers import JSON_TYPE, TOKEN_HEADERS
from sandgate.egress.keys.route import Route
from sandgate.egress.llm.route import provider_error
from sandgate.egress.mcp.requests import json_rpc_error
from sandgate.egress.proxy.keyed import Keyed
from sandgate.egress.rules.decision import decide
from sandgate.egress.rules.targets import RouteTarget, Target, parse_route
from sandgate.egress.state import Task


@dataclass(slots=True, eq=False)
class RouteDoor(Keyed):
    target: RouteTarget = field(init=False)
    _route: Route | None = field(init=False)
    _headers: Headers = field(init=False)
    _fields: dict[bytes, bytes] = field(init=False)
    _token: bytes = field(init=False)

    def begin(self) -> None:
        request, routes = self.request, self.shared.routes
        self.target = target = parse_route(request.method, request.target, routes)
        self._route = route = routes.get((target.kind, target.name))
        self._headers = lower_names(request.headers)
        self._fields = dict(self._headers)
        if route:
            self.aim_at(route.credential.origin)
        super().begin()

    def identify(self) -> Task | None:
        """A client may fill one place with its token and another with a placeholder."""
        known, task = self.connection.known_as
        for name in self._route.credential.token_headers if self._route else TOKEN_HEADERS:
            if name in self._fields:
                token = self._token = self._fields[name].strip().rpartition(b" ")[2]
                if task and known == (token,) and task.live and task.expires_at > time():
                    return task
                if found := self.shared.tasks.by_token(token):
                    self.connection.known_as = (token,), found
                    return found
        return None

    def read_target(self) -> Target:
        return self.target

    def proceed(self, task: Task) -> None:
        assert self._route
        self.read_with(self._route.reader(task, self._token, self.target, self._headers), self._fields)

    def is_allowed(self, task: Task) -> bool:
        return not decide(task, self.target).refusal and (self.reader is None or self.reader.is_allowed())

    def explain(self, refusal: Refusal) -> tuple[Headers, bytes]:
        if self.target.kind == "mcp":
            return [JSON_TYPE], refusal.body or serialise(json_rpc_error(refusal))
        return [JSON_TYPE], provider_error(
            refusal, self._headers, self._route.preset if self._route else None
        )

    def client_finished_sending(self) -> None:
        self.cancel("client left")

    def sweep(self, now: float) -> None:
        """A stream may be silent for as long as it likes; a client that stalls may not."""
        self.time_dialling(now)
        stalled = not self.request.complete or self.connection.stream.congested
        if stalled and self.connection.idle_seconds > self.shared.limits.idle_seconds:
            self.cancel("idle timeout")

    def release(self) -> dict[str, Any] | None:
        fields = super().release()
        return {"route": self.target.name, **(fields or {})} if self._route else None
