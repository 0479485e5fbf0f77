"""What a client's JSON-RPC messages ask of an MCP server, and which tools it may see and call."""

from base64 import b64encode
from collections.abc import Set
from typing import Any

from sandgate.egress.http.documents import Hold, as_list, parse_document, refuse_other_case
from sandgate.egress.http.refusal import Refusal, quoted
from sandgate.egress.keys.route import MAX_NAME_CHARACTERS
from sandgate.egress.steps import Bytes, Steps

MAX_BATCH = 100
MAX_ID_CHARACTERS = 1024
JSON_RPC_METHOD_NOT_FOUND = -32601
JSON_RPC_INVALID_PARAMS = -32602  # what MCP answers for an unknown tool
MCP_HEADER_MISMATCH = -32020

type Message = dict[str, Any]


def json_rpc_error(refusal: Refusal, request_id: object = None) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": refusal.rpc_code, "message": str(refusal)}}


def parse_messages(body: Bytes, hold: Hold) -> Steps[Messages]:
    document = yield from parse_document(body, hold)
    messages = Messages(isinstance(document, list))
    for message in as_list(document) or [None]:
        messages.add(message)
        yield
    return messages


class Messages:
    """What the checks need of one POST's message, or batch of them."""

    def __init__(self, is_batch: bool) -> None:
        self.is_batch = is_batch
        self.tools: list[str] = []
        self.request_ids: list[object] = []
        self._methods: list[str] = []

    def add(self, message: object) -> None:
        if not isinstance(message, dict):
            raise Refusal(400, "the body is not a JSON-RPC message or a batch of them")
        if len(self._methods) == MAX_BATCH:
            raise Refusal(413, f"a batch holds at most {MAX_BATCH} messages")
        if (tool := _called_tool(message)) is not None:
            self.tools.append(tool)
        self._methods.append(message.get("method", ""))
        if "id" in message and "method" in message:
            request_id = message["id"]
            if isinstance(request_id, list | dict) or len(str(request_id)) > MAX_ID_CHARACTERS:
                raise Refusal(400, "a request's id is not a short string or a number")
            self.request_ids.append(request_id)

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
    if not (isinstance(method, str) and len(method) < 256 and method.isascii() and method.isprintable()):
        raise Refusal(400, "the method is not a short string of plain ASCII")
    if method.strip().lower() != "tools/call":
        return None
    params = message.get("params")
    if not isinstance(params, dict) or not isinstance(params.get("name"), str):
        raise Refusal(400, "the call names no tool", rpc_code=JSON_RPC_INVALID_PARAMS)
    refuse_other_case(params, {"name"})
    return str(params["name"][:MAX_NAME_CHARACTERS])


def allowed_tools(by_route: Set[str] | None, by_policy: Set[str] | None) -> Set[str] | None:
    """None allows any tool. A policy can narrow the route's list but not widen it."""
    if by_route is None or by_policy is None:
        return by_policy if by_route is None else by_route
    return by_route & by_policy
