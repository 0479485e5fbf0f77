"""A request to a host that a credential or a route covers, in an opened tunnel or by its absolute URL."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from sandgate.egress.http.messages import Request, lower_names
from sandgate.egress.http.refusal import Refusal
from sandgate.egress.keys.route import UNKNOWN_TOKEN, UrlRoute
from sandgate.egress.proxy.connection import Connection
from sandgate.egress.proxy.forward import Forward
from sandgate.egress.proxy.keyed import Keyed
from sandgate.egress.rules.targets import Origin, Target, addressed_to, basic_credentials, parse_url
from sandgate.egress.state import Task

MAX_AUDITED_PATH = 512


@dataclass(slots=True)
class Inside:
    """The door of every request in one opened tunnel. `login` is the tunnel's Proxy-Authorization."""

    origin: Origin
    login: bytes | None
    token: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.token = (self.login and basic_credentials(self.login)[1]) or UNKNOWN_TOKEN

    def __call__(self, connection: Connection, request: Request) -> Opened:
        if self.login is None:
            request.control.pop(b"proxy-authorization", None)
        else:
            request.control[b"proxy-authorization"] = self.login
        return Opened(connection, request, connection.shared, monotonic(), inside=self)


@dataclass(slots=True, eq=False)
class Opened(Keyed):
    inside: Inside | None = None
    _whole_path: str = ""
    _token: bytes = UNKNOWN_TOKEN

    def read_target(self) -> Target:
        request, inside = self.request, self.inside
        self.headers = lower_names(request.headers)
        if inside is None:
            origin, target = parse_url(request.target)
            self._token = Inside(origin, request.control.get(b"proxy-authorization")).token
        else:
            self._token, target = inside.token, request.target
            self.aim_at(inside.origin)
            if request.fault:
                raise request.fault
            if not target.startswith(b"/"):
                raise Refusal(400, "bad request", "in a tunnel, a request's target is a path")
            origin = addressed_to(inside.origin, request.control.get(b"host"))
        self._whole_path, _, query = target.decode("latin-1").partition("?")
        return self.shared.covered(self.aim_at(origin), request, self._whole_path, query, bool(inside))

    def proceed(self, task: Task) -> None:
        chosen = self.chosen
        if chosen is None:  # the task has the host on its allowlist alone
            forward = self.connection.exchange = Forward(
                self.connection, self.request, self.shared, self.started
            )
            return forward.begin()
        route = self.shared.routes[chosen.kind, chosen.name]
        if isinstance(route, UrlRoute):
            self.aim_at(route.origin)
        else:
            self.guarded_for = task
            if route.credential.ca_file:
                self.origin = Origin(*self.origin[:4], route.credential.ca_file)
        self.read_with(route.reader(task, self._token, chosen, self.headers), dict(self.headers))

    def fail(self, refusal: Refusal) -> None:
        if self.chosen is None:  # a new tunnel might not be opened, or might be another task's
            self.request.keep_alive = False
        else:
            self.route = self.shared.routes[self.chosen.kind, self.chosen.name]
        super().fail(refusal)

    def release(self) -> dict[str, Any] | None:
        fields, chosen = super().release() or {}, self.chosen
        if chosen:
            fields["path"] = self._whole_path.replace(self._token.decode("latin-1"), "***")[:MAX_AUDITED_PATH]
            fields["credential" if chosen.kind == "credential" else "route"] = chosen.name
        return fields
