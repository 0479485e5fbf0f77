"""Rewrites what an MCP server sends: its identifiers, its endpoint and its lists of tools."""

import json
from collections.abc import Callable, Iterator, Set
from typing import Any
from urllib.parse import urljoin, urlsplit

from sandgate.egress.http.documents import Hold, as_list, parse_document, rewrite, serialise
from sandgate.egress.http.events import EventBuffer, Gathered, Text, event_from, fields_of, split_events
from sandgate.egress.http.refusal import BrokenReply, Refusal
from sandgate.egress.mcp.requests import Message, json_rpc_error
from sandgate.egress.mcp.signed_ids import SignedIds
from sandgate.egress.steps import Bytes, Steps, contains

MAX_BATCH_REPLIES = 1000
_REFUSED = "sandgate-refused:"


def ping_carrying(refusal: Refusal, request_id: object, ids: SignedIds) -> Message:
    """A harmless request whose answer `Rewriter` turns into the refusal.

    HTTP+SSE answers on the session's stream, which another replica may hold. Only the server reaches both.
    """
    signed = ids.sign("refusal", serialise(json_rpc_error(refusal, request_id)))
    return {"jsonrpc": "2.0", "id": _REFUSED + signed.decode(), "method": "ping"}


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


def redirect_target(asked: str, location: bytes | None) -> bytes | None:
    """The path and query to ask again, if the origin is the same."""
    if not location:
        return None
    # A server behind a TLS proxy names itself with http://. The request stays on the route's own scheme.
    own_name = b"http://%b/" % urlsplit(asked).netloc.encode()
    try:
        return endpoint_target(
            asked, location[len(own_name) - 1 :] if location.startswith(own_name) else location
        )
    except BrokenReply:
        return None


class Rewriter:
    """`tools` is asked each time, because a stream outlives changes of policy."""

    def __init__(
        self, route: str, upstream: str, ids: SignedIds, tools: Callable[[], Set[str] | None], hold: Hold
    ) -> None:
        self._route = route
        self._upstream = upstream
        self._ids = ids
        self._tools = tools
        self._hold = hold

    def event(self, event: Text) -> Steps[list[Bytes]]:
        fields, changed = fields_of(event), dict[bytes, Bytes]()
        data = fields.get(b"data", b"")
        if fields.get(b"id"):
            # Servers replay by event id alone, whichever session asks.
            changed[b"id"] = self._ids.sign("event", bytes(fields[b"id"]))
        if fields.get(b"event") == b"endpoint":
            signed = self._ids.sign("endpoint", endpoint_target(self._upstream, bytes(data)))
            changed[b"data"] = b"/mcp/%b?session_id=%b" % (self._route.encode(), signed)
        elif (document := (yield from self.document(data))) is not data:
            changed[b"data"] = document
        return event_from(fields | changed) if changed else [event]

    def document(self, data: Bytes) -> Steps[Bytes]:
        tools = self._tools()
        may_list = tools is not None and (yield from contains(data, b'"tools"'))
        if not may_list and not (yield from contains(data, _REFUSED.encode())):
            return data
        try:
            document = yield from parse_document(data, self._hold, strict=False)
        except Refusal:
            raise BrokenReply("the server sent a message that is not JSON, or too large to check") from None
        messages, changed = [], False
        for message in as_list(document):
            messages.append((yield from self._message(message, tools)))
            changed |= messages[-1] is not message
            if len(messages) > MAX_BATCH_REPLIES:
                raise BrokenReply(f"the server sent a batch of more than {MAX_BATCH_REPLIES} messages")
            yield
        if not changed:
            return data
        return (yield from rewrite(messages if isinstance(document, list) else messages[0], data, self._hold))

    def _message(self, message: Any, tools: Set[str] | None) -> Steps[Any]:
        if not isinstance(message, dict):
            return message
        if isinstance(answered := message.get("id"), str) and answered.startswith(_REFUSED):
            refusal = self._ids.verify("refusal", answered.removeprefix(_REFUSED).encode(errors="replace"))
            return json.loads(refusal) if refusal else message
        # By the result's form: a list can arrive on a resumed stream, far from its request.
        result = message.get("result")
        if tools is None or not isinstance(result, dict) or not isinstance(result.get("tools"), list):
            return message
        kept = []
        for tool in result["tools"]:
            if isinstance(tool, dict) and isinstance(name := tool.get("name"), str) and name in tools:
                kept.append(tool)
            yield
        scope = {"cacheScope": "private"} if "cacheScope" in result else {}
        return message | {"result": result | {"tools": kept} | scope}


class EventRewriter:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._events = EventBuffer()

    def held_bytes(self) -> int:
        return self._events.held_bytes()

    def feed(self, piece: bytes) -> Iterator[Bytes | None]:
        for event in split_events(self._events.feed(piece)):
            yield from (yield from self._rewriter.event(event))

    def finish(self) -> tuple[()]:
        """An unfinished event is dropped, as a client must drop it."""
        return ()


class BodyRewriter:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._body = Gathered()

    def held_bytes(self) -> int:
        return len(self._body.data)

    def feed(self, piece: bytes) -> tuple[()]:
        self._body.add(piece)
        return ()

    def finish(self) -> Iterator[Bytes | None]:
        yield (yield from self._rewriter.document(self._body.take()))
