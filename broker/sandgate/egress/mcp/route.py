"""Serves /mcp/<route>, for Streamable HTTP and for HTTP+SSE."""

from collections.abc import Sequence, Set
from functools import partial
from typing import Any
from urllib.parse import urljoin

from sandgate.egress.http.documents import Hold, serialise
from sandgate.egress.http.messages import lower_names
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.headers import JSON_TYPE, as_json, header
from sandgate.egress.keys.route import Filter, Reader, UrlRoute, no_websocket
from sandgate.egress.mcp.replies import BodyRewriter, EventRewriter, Rewriter, ping_carrying, redirect_target
from sandgate.egress.mcp.requests import Messages, allowed_tools, json_rpc_error, parse_messages
from sandgate.egress.mcp.settings import McpSettings
from sandgate.egress.mcp.signed_ids import Purpose, SignedIds
from sandgate.egress.rules.targets import RouteTarget
from sandgate.egress.state import Task
from sandgate.egress.state.vault import Vault
from sandgate.egress.steps import Bytes, Steps

MAX_REDIRECTS = 3
_SESSION = b"mcp-session-id"
_SIGNED_HEADERS: dict[bytes, Purpose] = {_SESSION: "session", b"last-event-id": "event"}
_ENDPOINT_QUERY = "session_id="


def rpc_refusal(refusal: Refusal) -> tuple[Headers, bytes]:
    return [JSON_TYPE], refusal.body or serialise(json_rpc_error(refusal))


class McpRoute(UrlRoute):
    kind = "mcp"

    def __init__(self, name: str, settings: McpSettings, vault: Vault) -> None:
        super().__init__(name, settings, vault)
        self.settings = settings
        self.path = ((self.base_path or "/") + (f"?{self.base_query}" if self.base_query else "")).encode()
        self._tools = None if settings.tools is None else frozenset(settings.tools)

    def tools(self, task: Task) -> Set[str] | None:
        return allowed_tools(self._tools, task.mcp_tools.get(self.name))

    def below_base(self, path: str) -> str | None:
        """An HTTP+SSE client is told to post to the route's own path, whichever door it came by."""
        return "" if path == f"/mcp/{self.name}" else super().below_base(path)

    def explain(self, refusal: Refusal, headers: Headers) -> tuple[Headers, bytes]:
        return rpc_refusal(refusal)

    def objection(self, target: RouteTarget) -> Refusal | None:
        if target.upgrade:
            return no_websocket()
        if target.path not in ("", "/"):
            return Refusal(404, "no such path", f"use /mcp/{self.name}")
        if target.method not in ("GET", "POST", "DELETE"):
            return Refusal(405, "method not allowed", "", [(b"allow", b"GET, POST, DELETE")])
        return None

    def reader(self, task: Task, token: bytes, target: RouteTarget, headers: Headers) -> Reader:
        return McpReader(self, task, token, target, headers)


class McpReader(Reader):
    may_repeat = True
    _called: Sequence[str] = ()
    _redirects = 0

    def __init__(
        self, route: McpRoute, task: Task, token: bytes, target: RouteTarget, headers: Headers
    ) -> None:
        super().__init__(route.credential, task, token, target, headers)
        self._route = route
        self._ids = SignedIds(task.nonce, route.name, self.key)
        self._url = route.settings.upstream
        self._pieces: list[Bytes] = []

    def read(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        self._pieces = yield from self._checked(body, hold)
        return self._pieces

    def repeat(self, status: int, headers: Headers) -> list[Bytes] | None:
        """Follows a redirect that keeps the method and the origin, as from /mcp to /mcp/."""
        keeps_method = status in (307, 308) or (status in (301, 302, 303) and self.target.method == "GET")
        if keeps_method and self._redirects < MAX_REDIRECTS:
            asked = urljoin(self._url, self.path.decode("latin-1").partition("?")[0])
            if target := redirect_target(asked, header(lower_names(headers), b"location")):
                self.path, self._url = target, urljoin(asked, target.decode())
                self._redirects += 1
                return self._pieces
        self.may_repeat, self._pieces = False, []
        return None

    def _checked(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        messages = (yield from parse_messages(body or b"", hold)) if self.target.method == "POST" else None
        self._called = messages.tools if messages else ()
        self.headers, endpoint = self._verified_headers(), self._endpoint()
        self.path = endpoint or self._route.path
        if messages is None:
            return []
        if endpoint is None and self._route.settings.transport == "sse":
            raise Refusal(405, "the route speaks HTTP+SSE", "open it with GET", [(b"allow", b"GET")])
        try:
            messages.check_methods()
            messages.check_tools(self._route.tools(self.task))
            for name, value in self.headers:
                messages.check_mirror(name.replace(b"_", b"-"), value)
                yield
        except Refusal as refusal:
            return [self._refuse(refusal.with_traceback(None), messages, endpoint)]
        self.headers = as_json(self.headers)
        return [body or b""]

    def _refuse(self, refusal: Refusal, messages: Messages, endpoint: bytes | None) -> bytes:
        """Answers each request with the refusal, where the transport has the client look for it."""
        if not (ids := messages.request_ids):
            refusal.status = 403 if refusal.status == 200 else refusal.status
            raise refusal
        if endpoint is None:
            refusal.body = serialise(messages.shaped([json_rpc_error(refusal, each) for each in ids]))
            raise refusal
        self.refused, self.headers = refusal, [JSON_TYPE]
        return serialise(messages.shaped([ping_carrying(refusal, each, self._ids) for each in ids]))

    def filter_reply(self, status: int, headers: Headers, is_stream: bool, hold: Hold) -> Filter:
        route = self._route
        for index, (name, value) in enumerate(headers):
            if name == _SESSION:
                headers[index] = name, self._ids.sign("session", value)
        tools = partial(route.tools, self.task)
        rewriter = Rewriter(route.name, self._url, self._ids, tools, hold)
        return EventRewriter(rewriter) if is_stream else BodyRewriter(rewriter)

    def is_allowed(self) -> bool:
        allowed = self._route.tools(self.task)
        return allowed is None or all(tool in allowed for tool in self._called)

    def end(self, unreached: bool) -> dict[str, Any]:
        self._pieces = []
        tools = [self.for_audit(tool) for tool in self._called]
        return {"tools": tools} if len(tools) > 1 else {"tool": tools[0]} if tools else {}

    def _verified_headers(self) -> Headers:
        verified = []
        for name, value in self.headers:
            purpose = _SIGNED_HEADERS.get(name.replace(b"_", b"-"))
            verified.append((name, self._verify(purpose, value) if purpose and value else value))
        return verified

    def _endpoint(self) -> bytes | None:
        """Where HTTP+SSE messages go. No other part of a client's query reaches the server."""
        for pair in self.target.query.split("&"):
            if pair.startswith(_ENDPOINT_QUERY) and self.target.method == "POST":
                return self._verify("endpoint", pair.removeprefix(_ENDPOINT_QUERY).encode("latin-1"))
        return None

    def _verify(self, purpose: Purpose, signed: bytes) -> bytes:
        value = self._ids.verify(purpose, signed)
        if value is None:  # 404 tells a client to start a new session
            raise Refusal(404, f"this task has no such {'event' if purpose == 'event' else 'session'}")
        return value
