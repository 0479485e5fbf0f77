"""The broker's own refusals, in the shapes that the clients' libraries can show."""

import json
from collections.abc import Iterable

from sandgate.egress import exchange

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
JSON_RPC_PARSE_ERROR = -32700
JSON_RPC_INVALID_REQUEST = -32600
JSON_RPC_METHOD_NOT_FOUND = -32601
JSON_RPC_INVALID_PARAMS = -32602  # what MCP answers for an unknown tool
MCP_HEADER_MISMATCH = -32020


class Refusal(exchange.Refusal):
    """`reason` goes to the audit and quotes nothing from the request; `detail` is for the client alone."""

    def __init__(
        self,
        status: int,
        reason: str,
        detail: str = "",
        headers: Iterable[tuple[bytes, bytes]] = (),
        rpc_code: int = JSON_RPC_INVALID_REQUEST,
    ) -> None:
        super().__init__(status, reason, f"Sandgate: {reason}" + (f": {detail}" if detail else ""))
        self.headers = list(headers)
        self.rpc_code = rpc_code

    def _error_type(self) -> str:
        return _ERROR_TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")

    def as_openai(self) -> bytes:
        error = {"message": str(self), "type": self._error_type(), "param": None, "code": "sandgate_refused"}
        return json.dumps({"error": error}).encode()

    def as_anthropic(self) -> bytes:
        error = {"type": self._error_type(), "message": str(self)}
        return json.dumps({"type": "error", "error": error}).encode()

    def as_json_rpc(self, request_id: object = None) -> dict[str, object]:
        return json_rpc_error(request_id, self.rpc_code, str(self))


def json_rpc_error(request_id: object, code: int, message: str) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def quoted(value: object) -> str:
    """A client's value, short enough for a message."""
    return repr(value[:200]) if isinstance(value, str) else "a value that is not a string"


class BrokenReply(Refusal):
    """The upstream's reply cannot be passed on safely."""

    def __init__(self, reason: str) -> None:
        super().__init__(502, reason)
