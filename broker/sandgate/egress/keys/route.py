"""What a protocol provides: a `Route` for each that is configured, and a `Reader` for each request."""

from collections.abc import Iterable
from typing import Any, Protocol
from urllib.parse import urlsplit

from sandgate.contract.hosts import HostRules, normalise_host
from sandgate.egress.http.documents import Hold
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.credential import Credential
from sandgate.egress.keys.settings import CredentialSettings, RouteSettings
from sandgate.egress.rules.targets import Origin, RouteTarget, origin_of
from sandgate.egress.state import Task
from sandgate.egress.state.vault import Vault
from sandgate.egress.steps import Bytes, Steps

MAX_NAME_CHARACTERS = 513  # of a model or tool; longer than any that a policy can list
UNKNOWN_TOKEN = b"\0no token\0"  # for a sandbox that is known by its address


def no_websocket() -> Refusal:
    """Its messages would pass unread. On this status Codex falls back to HTTP at once."""
    return Refusal(426, "a route takes no WebSocket", "send plain HTTP requests")


class Filter(Protocol):
    """Reads or rewrites a reply's body. Of what it gives back, None is a point at which it may pause."""

    def feed(self, piece: bytes) -> Iterable[Bytes | None]: ...
    def finish(self) -> Iterable[Bytes | None]: ...
    def held_bytes(self) -> int: ...


class Overwriter(Protocol):
    """Changes a request's body as it streams, and keeps its length. May raise Refusal."""

    def feed(self, piece: bytes) -> bytes: ...
    def finish(self) -> bytes: ...


class Route:
    """Hosts, rules, a key and a reader. A base URL and an opened tunnel are two doors to it."""

    kind: str
    name: str
    credential: Credential
    preset: str | None = None
    allows_plain_http: bool

    def covers(self, host: str, port: int | None) -> bool:
        raise NotImplementedError

    def below_base(self, path: str) -> str | None:
        """A path on the real host, as the rules name it. None if it is not the route's."""
        return path

    def objection(self, target: RouteTarget) -> Refusal | None:
        """Why no task may make this request."""
        raise NotImplementedError

    def reader(self, task: Task, token: bytes, target: RouteTarget, headers: Headers) -> Reader:
        """For a request that is allowed so far. Header names are in lower case. Raises Refusal."""
        raise NotImplementedError

    def explain(self, refusal: Refusal, headers: Headers) -> tuple[Headers, bytes] | None:
        """The refusal as the protocol's clients print it; None for plain text."""
        return None


class HostsRoute(Route):
    """A credential: the sandbox picks among its hosts, so they pass the address guard."""

    kind = "credential"

    def __init__(
        self, name: str, settings: CredentialSettings, vault: Vault, username: str | None = None
    ) -> None:
        self.name = name
        self.credential = Credential(name, settings, vault, username)
        self.preset = settings.preset
        self.allows_plain_http = settings.allow_plain_http
        self._hosts = HostRules(settings.hosts)

    def covers(self, host: str, port: int | None) -> bool:
        return self._hosts.allows(host, port)


class UrlRoute(Route):
    """A route with one upstream, which the operator named."""

    def __init__(self, name: str, settings: RouteSettings, vault: Vault) -> None:
        url = urlsplit(settings.upstream)
        self.name = name
        self.credential = Credential(f"{self.kind}.{name}", settings, vault)
        host, tls = normalise_host(url.hostname or ""), url.scheme == "https"
        self.origin: Origin = origin_of(host, url.port, tls, self.credential.ca_file)
        self.allows_plain_http = not tls
        self.base_path, self.base_query = url.path, url.query

    def covers(self, host: str, port: int | None) -> bool:
        return host == self.origin.host and port in (None, self.origin.port)

    def below_base(self, path: str) -> str | None:
        base = self.base_path.rstrip("/")
        return path[len(base) :] if f"{path}/".startswith(f"{base}/") else None


class Reader:
    """One request to a route, from its head to its record. Any method may raise Refusal."""

    verbatim = False  # the body goes as it was sent, at any size, and redirects and WebSockets come back
    needs_body = True  # otherwise, or once it `has_enough`, the body streams and `read` gets None
    as_password = False  # the key goes in a Basic login
    overwriter: Overwriter | None = None  # for a body that streams
    refused: Refusal | None = None  # set if what goes upstream only carries a refusal back
    may_repeat = False  # the body is kept until `repeat` has seen the reply's head
    broker_host: bytes | None = None  # as the client wrote it, if it came by a base URL
    path: bytes  # with its query, for the upstream; set by the end of `read`

    def __init__(
        self, credential: Credential, task: Task, token: bytes, target: RouteTarget, headers: Headers
    ) -> None:
        self.credential = credential
        self.key = self.secret = credential.key(task.user)  # they differ once a key is minted
        self.task, self.user = task, task.user
        self.token = token
        self.target = target
        self.headers = headers  # `read` may change them

    def has_enough(self, start: bytearray) -> bool:
        """Whether the start of the body is all that `read` needs to have seen."""
        return False

    def read(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        """Checks the request, and returns the pieces of the body to send."""
        yield from ()
        return [body] if body else []

    def head(self) -> bytes:
        """The header lines for the upstream, but for Host and the body's framing."""
        return self.credential.with_key(self.headers, self.token, self.key, self.verbatim, self.as_password)

    def repeat(self, status: int, headers: Headers) -> list[Bytes] | None:
        """A body to send to `path` in place of passing this reply on. Lets go of the kept one otherwise."""
        return None

    def masks(self, status: int) -> bool:
        """Otherwise the reply passes as it came, ranges and compression included."""
        return bool(self.key.value) or not self.verbatim

    def filter_reply(self, status: int, headers: Headers, is_stream: bool, hold: Hold) -> Filter | None:
        """May change `headers`."""
        return None

    def is_allowed(self) -> bool:
        """Whether the task's changed policy still allows what was read."""
        return True

    def end(self, unreached: bool) -> dict[str, Any]:
        """Called once, however the request ended. Returns the fields for its record."""
        return {}

    def for_audit(self, name: str) -> str:
        """Names of models and tools are the client's text: they could be a prompt, or its token."""
        return name.replace(self.token.decode(), "***")[:128]
