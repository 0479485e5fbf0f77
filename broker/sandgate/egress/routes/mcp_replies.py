"""Rewrites what an MCP server sends: its identifiers, its endpoint and its lists of tools."""

import json
from collections.abc import Callable, Set
from typing import Any
from urllib.parse import urljoin, urlsplit

from sandgate.egress.routes.documents import as_list, serialise
from sandgate.egress.routes.events import EventBuffer, Gathered, event_from, fields_of, split_events
from sandgate.egress.routes.mcp_messages import Message, without_other_tools
from sandgate.egress.routes.refusal import BrokenReply, Refusal
from sandgate.egress.routes.seals import Seals

_REFUSED = "sandgate-refused:"


def ping_carrying(refusal: Refusal, request_id: object, seals: Seals) -> Message:
    """A harmless request whose answer `Rewriter` turns into the refusal.

    HTTP+SSE answers on the session's stream, which another replica may hold. Only the server reaches both.
    """
    sealed = seals.seal("refusal", serialise(refusal.as_json_rpc(request_id)))
    return {"jsonrpc": "2.0", "id": _REFUSED + sealed.decode(), "method": "ping"}


def endpoint_target(upstream: str, announced: bytes) -> bytes:
    """The path and query to post to. The key goes to no origin but the route's."""
    try:
        base, endpoint = urlsplit(upstream), urlsplit(urljoin(upstream, announced.decode("ascii").strip()))
        default_port = 443 if base.scheme == "https" else 80
        origins = {(url.scheme, url.hostname, url.port or default_port) for url in (base, endpoint)}
    except ValueError:
        raise BrokenReply("the server's endpoint is not a URL") from None
    if len(origins) > 1:
        raise BrokenReply("the server's endpoint is on another origin")
    target = (endpoint.path or "/") + (f"?{endpoint.query}" if endpoint.query else "")
    if not target.isprintable() or " " in target:
        raise BrokenReply("the server's endpoint is not a URL")
    return target.encode()


class Rewriter:
    """`tools` is asked each time, because a stream outlives changes of policy."""

    def __init__(self, route: str, upstream: str, seals: Seals, tools: Callable[[], Set[str] | None]) -> None:
        self._route = route
        self._upstream = upstream
        self._seals = seals
        self._tools = tools

    def event(self, event: bytes) -> bytes:
        fields = fields_of(event)
        rewritten = dict(fields)
        if fields.get(b"id"):
            # Servers replay by event id alone, whichever session asks.
            rewritten[b"id"] = self._seals.seal("event", fields[b"id"])
        if fields.get(b"event") == b"endpoint":
            sealed = self._seals.seal("endpoint", endpoint_target(self._upstream, fields.get(b"data", b"")))
            rewritten[b"data"] = b"/mcp/%b?session_id=%b" % (self._route.encode(), sealed)
        elif b"data" in fields:
            rewritten[b"data"] = self.document(fields[b"data"])
        return event if rewritten == fields else event_from(rewritten)

    def document(self, data: bytes) -> bytes:
        tools = self._tools()
        if _REFUSED.encode() not in data and (tools is None or b'"tools"' not in data):
            return data
        try:
            document = json.loads(data)
        except ValueError, RecursionError:
            raise BrokenReply("the server sent a message that is not JSON") from None
        messages = as_list(document)
        rewritten = [self._message(message, tools) for message in messages]
        if rewritten == messages:
            return data
        return serialise(rewritten if isinstance(document, list) else rewritten[0])

    def _message(self, message: Any, tools: Set[str] | None) -> Any:
        answered = message.get("id") if isinstance(message, dict) else None
        if isinstance(answered, str) and answered.startswith(_REFUSED):
            refusal = self._seals.open("refusal", answered.removeprefix(_REFUSED).encode(errors="replace"))
            return json.loads(refusal) if refusal else message
        return message if tools is None else without_other_tools(message, tools)


class EventRewriter:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._events = EventBuffer()

    def feed(self, piece: bytes) -> bytes:
        return b"".join(map(self._rewriter.event, split_events(self._events.feed(piece))))

    def finish(self) -> bytes:
        """An unfinished event is dropped, as a client must drop it."""
        return b""


class BodyRewriter:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._body = Gathered()

    def feed(self, piece: bytes) -> bytes:
        self._body.add(piece)
        return b""

    def finish(self) -> bytes:
        return self._rewriter.document(self._body.take())
