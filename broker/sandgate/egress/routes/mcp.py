"""Serves /mcp/<route>, for Streamable HTTP and for HTTP+SSE."""

from collections.abc import Set

from sandgate.egress.exchange import Exchange, Headers, Reply
from sandgate.egress.routes.budgets import Bodies
from sandgate.egress.routes.config import McpRoute
from sandgate.egress.routes.documents import serialise
from sandgate.egress.routes.headers import JSON_TYPE, as_json, is_event_stream
from sandgate.egress.routes.mcp_messages import Messages, allowed_tools
from sandgate.egress.routes.mcp_replies import BodyRewriter, EventRewriter, Rewriter, ping_carrying
from sandgate.egress.routes.refusal import Refusal
from sandgate.egress.routes.relay import relay
from sandgate.egress.routes.seals import Purpose, Seals
from sandgate.egress.routes.upstream import Call, Upstream
from sandgate.egress.state import Task

_SESSION = b"mcp-session-id"
_SEALED_HEADERS: dict[bytes, Purpose] = {_SESSION: "session", b"last-event-id": "event"}
_ENDPOINT_QUERY = "session_id="


class Mcp:
    def __init__(self, name: str, route: McpRoute, bodies: Bodies) -> None:
        self.name = name
        self.route = route
        self.upstream = Upstream(f"mcp.{name}", route)
        self.bodies = bodies
        self._tools = None if route.tools is None else frozenset(route.tools)

    def tools(self, task: Task) -> Set[str] | None:
        return allowed_tools(self._tools, task.mcp_tools.get(self.name))

    def allows(self, task: Task, exchange: Exchange) -> bool:
        allowed = self.tools(task)
        called = exchange.details.get("tools", ())
        return self.name in task.mcp and (allowed is None or all(tool in allowed for tool in called))

    async def serve(self, call: Call) -> None:
        if call.path not in ("", "/"):
            raise Refusal(404, "no such path", f"use /mcp/{self.name}")
        if call.exchange.method not in ("GET", "POST", "DELETE"):
            raise Refusal(405, "method not allowed", "", [(b"allow", b"GET, POST, DELETE")])
        await McpCall(self, call).run()


class _Answered(Exception):
    """The broker has answered in the server's place."""


class McpCall:
    def __init__(self, mcp: Mcp, call: Call) -> None:
        self._mcp = mcp
        self._call = call
        self._key = mcp.upstream.key()
        self._seals = Seals(call.task.nonce, mcp.name, self._key)

    async def run(self) -> None:
        mcp, call = self._mcp, self._call
        try:
            reply = await mcp.bodies.read(call, self._send)
        except _Answered:
            return
        headers = [
            (name, self._seals.seal("session", value) if name == _SESSION else value)
            for name, value in reply.headers
        ]
        rewriter = Rewriter(mcp.name, mcp.route.upstream, self._seals, lambda: mcp.tools(call.task))
        body_filter = EventRewriter(rewriter) if is_event_stream(headers) else BodyRewriter(rewriter)
        await relay(call.exchange, reply, headers, self._key.mask, body_filter)

    async def _send(self, body: bytes) -> Reply:
        call, upstream = self._call, self._mcp.upstream
        exchange = call.exchange
        messages = Messages(body) if exchange.method == "POST" else None
        if messages and messages.tools:
            exchange.details["tools"] = messages.tools
        headers, endpoint = self._opened_headers(), self._endpoint()
        target = (
            endpoint or ((upstream.path or "/") + (f"?{upstream.query}" if upstream.query else "")).encode()
        )
        if messages is None:
            return await upstream.send(call, self._key, target, headers, body)
        if endpoint is None and self._mcp.route.transport == "sse":
            raise Refusal(405, "the route speaks HTTP+SSE", "open it with GET", [(b"allow", b"GET")])
        try:
            messages.check_methods()
            messages.check_tools(self._mcp.tools(call.task))
            for name, value in headers:
                messages.check_mirror(name.replace(b"_", b"-"), value)
        except Refusal as refusal:
            return await self._refuse(refusal, messages, endpoint)
        return await upstream.send(call, self._key, target, as_json(headers), body)

    async def _refuse(self, refusal: Refusal, messages: Messages, endpoint: bytes | None) -> Reply:
        """Answers each request with the refusal, where the transport has the client look for it."""
        exchange, ids = self._call.exchange, messages.request_ids
        if not ids:
            refusal.status = 403 if refusal.status == 200 else refusal.status
            raise refusal
        try:
            if endpoint is None:
                errors = messages.shaped([refusal.as_json_rpc(request_id) for request_id in ids])
                exchange.respond(refusal.status, [JSON_TYPE], serialise(errors))
                raise _Answered
            pings = messages.shaped([ping_carrying(refusal, request_id, self._seals) for request_id in ids])
            return await self._mcp.upstream.send(
                self._call, self._key, endpoint, [JSON_TYPE], serialise(pings)
            )
        finally:
            exchange.decision, exchange.reason = "deny", refusal.reason

    def _opened_headers(self) -> Headers:
        opened = []
        for name, value in self._call.exchange.headers:
            purpose = _SEALED_HEADERS.get(name.replace(b"_", b"-"))
            opened.append((name, self._open(purpose, value) if purpose and value else value))
        return opened

    def _endpoint(self) -> bytes | None:
        """Where HTTP+SSE messages go. No other part of a client's query reaches the server."""
        for pair in self._call.query.split("&"):
            if pair.startswith(_ENDPOINT_QUERY) and self._call.exchange.method == "POST":
                return self._open("endpoint", pair.removeprefix(_ENDPOINT_QUERY).encode("latin-1"))
        return None

    def _open(self, purpose: Purpose, sealed: bytes) -> bytes:
        value = self._seals.open(purpose, sealed)
        if value is None:  # 404 tells a client to start a new session
            raise Refusal(404, f"this task has no such {'event' if purpose == 'event' else 'session'}")
        return value
