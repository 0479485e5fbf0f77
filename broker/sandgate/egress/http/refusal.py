"""Why the broker will not, or cannot, serve a request."""

from collections.abc import Sequence

type Headers = list[tuple[bytes, bytes]]

RETRY_SOON = ((b"Retry-After", b"1"),)
JSON_RPC_PARSE_ERROR = -32700
JSON_RPC_INVALID_REQUEST = -32600


class Refusal(Exception):
    """`reason` goes to the audit and quotes nothing from the request; `detail` is for the client alone."""

    body: bytes | None = None  # where a route's reader has worded the answer itself

    def __init__(
        self,
        status: int,
        reason: str,
        detail: str = "",
        headers: Sequence[tuple[bytes, bytes]] = (),
        rpc_code: int = JSON_RPC_INVALID_REQUEST,
    ) -> None:
        super().__init__(f"Sandgate: {reason}: {detail}" if detail else f"Sandgate: {reason}")
        self.status = status
        self.reason = reason
        self.detail = detail
        self.headers = headers
        self.rpc_code = rpc_code


class UpstreamError(Refusal):
    """The request was allowed, but the upstream could not be reached or verified, or broke off its reply."""


class BrokenReply(Refusal):
    """The upstream's reply cannot be passed on safely."""

    def __init__(self, reason: str) -> None:
        super().__init__(502, reason)


def quoted(value: object) -> str:
    """A client's value, short enough for a message."""
    return repr(value[:200]) if isinstance(value, str) else "a value that is not a string"
