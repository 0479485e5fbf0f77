"""The seam between the proxy listener and the LLM and MCP routes.

The process builds one `sandgate.egress.routes.Routes(llm, mcp, state)` inside the running loop, from the
config's `dict[str, LlmRoute]` and `dict[str, McpRoute]` and the `State`. A ValueError from it
(a missing key file, say) stops the start and is shown to the operator.

Each origin-form request under /llm/ or /mcp/ runs `await routes.handle(exchange)` in an asyncio task of
its own, as soon as its head is read. That task is cancelled when the client leaves, or when the task's
policy ends or stops allowing the exchange. However `handle` ends, the listener then closes the upstream
replies that were not read to their end, resets the client if the reply is unfinished (or answers 500 if
none was begun), and writes one audit record from the exchange's fields.
"""

from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple, Protocol

from sandgate.contract.hosts import join_authority

Headers = list[tuple[bytes, bytes]]


class Refusal(Exception):
    """A request that the broker will not or cannot serve: an HTTP status, an audit reason, a sentence."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.message = message


class UpstreamError(Refusal):
    """The upstream could not be reached or verified, or broke off its reply. The status is 502 or 504."""


class Origin(NamedTuple):
    """Where a request goes. `host` is normalised."""

    host: str
    port: int
    tls: bool
    ca_file: str | None = None


def unreachable(origin: Origin, cause: str, status: int = 502) -> UpstreamError:
    where = join_authority(origin.host, origin.port)
    return UpstreamError(status, "upstream unreachable", f"cannot reach {where}: {cause}")


class Reply(Protocol):
    """An upstream's final response. Header names are lower case; hop-by-hop headers are gone."""

    status: int
    headers: Headers

    def __aiter__(self) -> AsyncIterator[bytes]:
        """The body as it arrives, unchunked but not decompressed. Raises UpstreamError if it is cut short."""


class Exchange(Protocol):
    """One request to a route. Header names are lower case; hop-by-hop headers, Host and Expect are gone."""

    method: str
    target: bytes  # path and query, as sent
    headers: Headers
    authority: str  # the Host header: the broker, as the client names it
    client_address: str

    # For the audit record; the listener adds the time, task, method, status, bytes and duration.
    host: str  # set by `send`; set it earlier for a refusal
    port: int
    decision: str  # "deny" until `send` is called
    reason: str
    details: dict[str, Any]  # route, model, token counts, tools

    def admit(self, task: Any, still_allowed: Callable[[Any], bool]) -> None:
        """Name the task that the token belongs to, before any other check, so that refusals are its own.

        Raises Refusal: 429 past the task's connection limit, 503 while audit records cannot be written.
        `still_allowed` is called with the task whenever its policy changes; False cancels the exchange.
        """

    async def read_body(self, limit: int, make_room: Callable[[int], None]) -> bytes:
        """The whole request body, after answering `Expect`. Raises Refusal (413) past `limit` bytes.

        `make_room` is called with the size so far as the body arrives, and may raise Refusal.
        """

    async def send(self, origin: Origin, method: str, target: bytes, headers: Headers, body: bytes) -> Reply:
        """Send a request on a pooled connection and wait, with no time limit, for the reply's head.

        Host and Content-Length are set here, replacing any in `headers`. Redirects are not followed.
        The operator named the origin, so the address guard does not apply.
        Raises UpstreamError.
        """

    def respond(self, status: int, headers: Headers, body: bytes) -> None:
        """Send a whole reply. Content-Length is set here, replacing any in `headers`."""

    def start(self, status: int, headers: Headers) -> None:
        """Begin a streamed reply; any Content-Length in `headers` is dropped."""

    async def write(self, data: bytes, /) -> None:
        """Send part of a streamed reply at once, and wait while the client is not keeping up."""

    def end(self) -> None:
        """Complete a streamed reply."""

    def abort(self) -> None:
        """Close the client's connection with the reply unfinished, so that it sees an error."""
