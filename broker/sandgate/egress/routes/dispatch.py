"""Finds a request's route and task, and answers refusals in the client's own terms."""

from collections.abc import Mapping

from sandgate.egress import exchange as seam
from sandgate.egress.exchange import Exchange
from sandgate.egress.routes.budgets import Bodies, TokenHolds
from sandgate.egress.routes.config import LlmRoute, McpRoute
from sandgate.egress.routes.documents import serialise
from sandgate.egress.routes.headers import JSON_TYPE, TOKEN_HEADERS, header, offered_tokens
from sandgate.egress.routes.llm import Llm
from sandgate.egress.routes.mcp import Mcp
from sandgate.egress.routes.refusal import Refusal, quoted
from sandgate.egress.routes.upstream import Call
from sandgate.egress.state import State, Task

MAX_AUDITED_NAME = 128


class Routes:
    """Raises ValueError if a route's key_file or ca_file cannot be used."""

    def __init__(self, llm: Mapping[str, LlmRoute], mcp: Mapping[str, McpRoute], state: State) -> None:
        bodies, holds = Bodies(), TokenHolds()
        self._state = state
        self._routes: dict[tuple[str, str], Llm | Mcp] = {
            **{("llm", name): Llm(name, route, bodies, holds) for name, route in llm.items()},
            **{("mcp", name): Mcp(name, route, bodies) for name, route in mcp.items()},
        }

    async def handle(self, exchange: Exchange) -> None:
        whole_path, _, query = exchange.target.decode("latin-1").partition("?")
        kind, _, below = whole_path[1:].partition("/")
        name = below.partition("/")[0]
        route = self._routes.get((kind, name))
        token = b""
        if route:
            exchange.host, exchange.port = route.upstream.origin.host, route.upstream.origin.port
            exchange.details["route"] = name
        try:
            task, token = await self._identify(exchange, route)
            exchange.admit(task, lambda changed: route is not None and route.allows(changed, exchange))
            if route is None:
                raise Refusal(404, "no such route", quoted(f"/{kind}/{name}"))
            if not route.allows(task, exchange):
                raise Refusal(
                    403, "route not allowed", f"an operator can add {name!r} to the task's {kind!r}"
                )
            await route.serve(Call(exchange, task, token, below[len(name) :], query))
        except seam.Refusal as cause:
            # Its frames hold the body, and some hold the refusal: a cycle that the collector is slow to free.
            cause.__traceback__ = None
            ours = cause if isinstance(cause, Refusal) else Refusal(cause.status, cause.reason, cause.message)
            _refuse(exchange, kind, route, ours)
        finally:
            _tidy_details(exchange, token)

    async def _identify(self, exchange: Exchange, route: Llm | Mcp | None) -> tuple[Task, bytes]:
        if reason := self._state.refusal:
            raise Refusal(503, reason)
        tokens = offered_tokens(exchange.headers, route.upstream.token_headers if route else TOKEN_HEADERS)
        found = self._find(tokens)
        if tokens and not found:  # another replica may have issued it a moment ago
            await self._state.refresh()
            found = self._find(tokens)
        if not found:
            advice = "send the task's token as the API key; it ends with the task"
            raise Refusal(401, "no valid task token", advice, [(b"www-authenticate", b"Bearer")])
        return found

    def _find(self, tokens: list[bytes]) -> tuple[Task, bytes] | None:
        for token in tokens:
            if task := self._state.tasks.by_token(token):
                return task, token
        return None


def _refuse(exchange: Exchange, kind: str, route: Llm | Mcp | None, refusal: Refusal) -> None:
    preset = route.route.preset if isinstance(route, Llm) else None
    if kind == "mcp":
        body = serialise(refusal.as_json_rpc())
    elif preset == "anthropic" or (preset is None and header(exchange.headers, b"anthropic-version")):
        body = refusal.as_anthropic()
    else:
        body = refusal.as_openai()
    exchange.reason = refusal.reason
    exchange.respond(refusal.status, [JSON_TYPE, *refusal.headers], body)


def _tidy_details(exchange: Exchange, token: bytes) -> None:
    """Names of models and tools are the client's text: they could be a prompt, or its token."""

    def tidy(name: str) -> str:
        return name.replace(token.decode(), "***")[:MAX_AUDITED_NAME]

    details = exchange.details
    if "model" in details:
        details["model"] = tidy(details["model"])
    if tools := [tidy(tool) for tool in details.pop("tools", ())]:
        details.update({"tool": tools[0]} if len(tools) == 1 else {"tools": tools})
