"""What a client's JSON-RPC messages ask of an MCP server, and which tools it may see and call."""

from base64 import b64encode
from collections.abc import Set
from typing import Any

from sandgate.egress.routes.documents import as_list, parse_document, refuse_other_case
from sandgate.egress.routes.refusal import (
    JSON_RPC_INVALID_PARAMS,
    JSON_RPC_METHOD_NOT_FOUND,
    MCP_HEADER_MISMATCH,
    Refusal,
    quoted,
)

MAX_BATCH = 100
Message = dict[str, Any]


class Messages:
    """The body of one POST: a message or a batch. Little is kept: parsed, it can be 20 times as large."""

    def __init__(self, body: bytes) -> None:
        document = parse_document(body)
        self.is_batch = isinstance(document, list)
        messages: list[Message] = as_list(document)
        if not messages or not all(isinstance(message, dict) for message in messages):
            raise Refusal(400, "the body is not a JSON-RPC message or a batch of them")
        if len(messages) > MAX_BATCH:
            raise Refusal(413, f"a batch holds at most {MAX_BATCH} messages")
        self.tools = [tool for message in messages if (tool := _called_tool(message)) is not None]
        self.request_ids = [message["id"] for message in messages if "id" in message and "method" in message]
        if any(isinstance(request_id, list | dict) for request_id in self.request_ids):
            raise Refusal(400, "a request's id is not a string or a number")
        self._methods: list[str] = [message.get("method", "") for message in messages]

    def shaped(self, answers: list[Message]) -> object:
        return answers if self.is_batch else answers[0]

    def check_mirror(self, name: bytes, value: bytes) -> None:
        """A gateway may act on the Mcp-Method and Mcp-Name headers, so they must agree with the body."""
        if name == b"mcp-method":
            stated = self._methods
        elif name == b"mcp-name":
            stated = self.tools
        else:
            return
        for text in stated:
            plain = text.encode(errors="replace")
            if value not in (plain, b"=?base64?%b?=" % b64encode(plain)):
                reason = f"the {name.decode()} header does not match the body"
                raise Refusal(400, reason, rpc_code=MCP_HEADER_MISMATCH)

    def check_methods(self) -> None:
        """A server lists background work by credential, and every task on the route has the same one."""
        if any(method.strip().lower() == "tasks/list" for method in self._methods):
            raise Refusal(200, "tasks/list would show other tasks' work", rpc_code=JSON_RPC_METHOD_NOT_FOUND)

    def check_tools(self, allowed: Set[str] | None) -> None:
        for tool in self.tools:
            if allowed is not None and tool not in allowed:
                detail = quoted(tool) + ("; no part of the batch was sent" if self.is_batch else "")
                raise Refusal(200, "tool not allowed", detail, rpc_code=JSON_RPC_INVALID_PARAMS)


def _called_tool(message: Message) -> str | None:
    refuse_other_case(message, {"method", "params", "id"})
    method = message.get("method", "")
    if not (isinstance(method, str) and method.isascii() and method.isprintable()):
        raise Refusal(400, "the method is not a string of plain ASCII")
    if method.strip().lower() != "tools/call":
        return None
    params = message.get("params")
    if not isinstance(params, dict) or not isinstance(params.get("name"), str):
        raise Refusal(400, "the call names no tool", rpc_code=JSON_RPC_INVALID_PARAMS)
    refuse_other_case(params, {"name"})
    return str(params["name"])


def allowed_tools(by_route: Set[str] | None, by_policy: Set[str] | None) -> Set[str] | None:
    """None allows any tool. A policy can narrow the route's list but not widen it."""
    if by_route is None or by_policy is None:
        return by_policy if by_route is None else by_route
    return by_route & by_policy


def without_other_tools(message: Any, allowed: Set[str]) -> Any:
    """Goes by the result's form: a list can arrive on a resumed stream, far from its request."""
    result = message.get("result") if isinstance(message, dict) else None
    if not isinstance(result, dict) or not isinstance(result.get("tools"), list):
        return message
    kept = [tool for tool in result["tools"] if isinstance(tool, dict) and str(tool.get("name")) in allowed]
    scope = {"cacheScope": "private"} if "cacheScope" in result else {}
    return message | {"result": result | {"tools": kept} | scope}
