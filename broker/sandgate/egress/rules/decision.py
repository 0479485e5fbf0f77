"""Whether a task may make a request. Forwarded requests, tunnels and routes all ask here."""

from collections.abc import Collection
from typing import Literal, NamedTuple, Protocol

from sandgate.contract.hosts import rule_for
from sandgate.egress.http.refusal import RETRY_SOON, Refusal, quoted
from sandgate.egress.rules.targets import Origin, RouteTarget, Target

MAX_ROUTE_TARGET = 8192

type Verdict = Literal["allow", "deny"]
type Exceeded = Literal["connection limit", "memory limit"]


class Asker(Protocol):
    """What a decision needs to know of a live task."""

    id: str
    llm: tuple[str, ...]
    mcp: tuple[str, ...]

    def lists(self, origin: Origin) -> bool: ...


class Decision(NamedTuple):
    """What to do next is to answer with `refusal` or, without one, to go ahead."""

    verdict: Verdict
    reason: str
    refusal: Refusal | None = None


_LISTED = Decision("allow", "listed")
_ROUTE_ALLOWED = Decision("allow", "route allowed")
_ARRIVAL = Decision("allow", "arrival")


def decide(
    task: Asker | None, target: Target, unavailable: str | None = None, exceeded: Exceeded | None = None
) -> Decision:
    """`unavailable` is why the broker can serve nobody now, and `exceeded` a limit that the task is past."""
    if unavailable:
        return _deny(Refusal(503, "unavailable", unavailable))
    if task is None:
        return _deny(_no_identity(target))
    if exceeded:
        return _deny(past_limit(exceeded))
    if isinstance(target, Origin):
        return _LISTED if task.lists(target) else _deny(_not_listed(task, target))
    if isinstance(target, RouteTarget):
        refusal = _route_refusal(task.llm if target.kind == "llm" else task.mcp, target)
        return _deny(refusal) if refusal else _ROUTE_ALLOWED
    return _ARRIVAL


def past_limit(limit: Exceeded) -> Refusal:
    detail = (
        "too many connections are open. Close some, or an operator can raise the broker's"
        " limits.connections_per_task"
        if limit == "connection limit"
        else "the task's unfinished requests and unread replies fill its share of the broker's memory."
        " Finish some, then try again"
    )
    return Refusal(429, limit, detail, RETRY_SOON)


def _deny(refusal: Refusal) -> Decision:
    return Decision("deny", refusal.reason, refusal)


def _no_identity(target: Target) -> Refusal:
    if isinstance(target, Origin):
        advice = (
            "no live task has these credentials or this address. Use http://TASK:TOKEN@BROKER as the proxy;"
            " a token stops working when its task's policy expires or is revoked"
        )
        return Refusal(407, "no identity", advice, [(b"Proxy-Authenticate", b'Basic realm="sandgate"')])
    if isinstance(target, RouteTarget):
        advice = "send the task's token as the API key; it ends with the task"
        return Refusal(401, "no valid task token", advice, [(b"WWW-Authenticate", b"Bearer")])
    return Refusal(401, "no identity", "Authorization must be Bearer and a live task's token")


def _not_listed(task: Asker, origin: Origin) -> Refusal:
    return Refusal(
        403,
        "not listed",
        f"{origin} is not on the allowlist of task {task.id}. An operator can allow it with: sandgate policy"
        f" allow {task.id} {rule_for(origin.host, origin.port)} (or in the policy's allow_egress_hosts)",
    )


def _route_refusal(granted: Collection[str], target: RouteTarget) -> Refusal | None:
    kind, name, route, method, path, query = target
    if route is None:
        return Refusal(404, "no such route", quoted(f"/{kind}/{name}"))
    if name not in granted:
        return Refusal(403, "route not allowed", f"an operator can add {name!r} to the task's {kind!r}")
    if len(path) + len(query) > MAX_ROUTE_TARGET:
        return Refusal(414, "the URL is too long", f"a path and query may have {MAX_ROUTE_TARGET:,} bytes")
    return route.objection(method, path)
