"""What a protocol provides: a `Route` for each that is configured, and a `Reader` for each request."""

from collections.abc import Iterable
from typing import Any, Protocol

from sandgate.egress.http.documents import Hold
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.credential import Credential
from sandgate.egress.rules.targets import RouteTarget
from sandgate.egress.state import Task
from sandgate.egress.steps import Bytes, Steps

MAX_NAME_CHARACTERS = 513  # of a model or tool; longer than any that a policy can list


class Filter(Protocol):
    """Reads or rewrites a reply's body. Of what it gives back, None is a point at which it may pause."""

    def feed(self, piece: bytes) -> Iterable[Bytes | None]: ...
    def finish(self) -> Iterable[Bytes | None]: ...
    def held_bytes(self) -> int: ...


class Route(Protocol):
    credential: Credential
    preset: str | None

    def objection(self, method: str, path: str) -> Refusal | None: ...

    def reader(self, task: Task, token: bytes, target: RouteTarget, headers: Headers) -> Reader:
        """For a request that is allowed so far. Header names are in lower case. Raises Refusal."""


class Reader:
    """One request to a route, from its head to its record. Any method may raise Refusal."""

    needs_body = True  # otherwise the body streams, and `read` gets None
    refused: Refusal | None = None  # set if what goes upstream only carries a refusal back
    path: bytes  # with its query, for the upstream; `read` sets it

    def __init__(
        self, credential: Credential, task: Task, token: bytes, target: RouteTarget, headers: Headers
    ) -> None:
        self.credential = credential
        self.key = credential.key()
        self.task = task
        self.token = token
        self.target = target
        self.headers = headers  # `read` may change them

    def read(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        """Checks the request, and returns the pieces of the body to send."""
        raise NotImplementedError

    def filter_reply(self, status: int, headers: Headers, is_stream: bool, hold: Hold) -> Filter | None:
        """May change `headers`."""
        raise NotImplementedError

    def is_allowed(self) -> bool:
        """Whether the task's changed policy still allows what was read."""
        raise NotImplementedError

    def end(self, unreached: bool) -> dict[str, Any]:
        """Called once, however the request ended. Returns the fields for its record."""
        raise NotImplementedError

    def for_audit(self, name: str) -> str:
        """Names of models and tools are the client's text: they could be a prompt, or its token."""
        return name.replace(self.token.decode(), "***")[:128]
