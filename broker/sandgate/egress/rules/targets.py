"""What a request asks for, read from its target."""

import binascii
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from sandgate.contract.hosts import HostError, join_authority, split_authority
from sandgate.egress.http.refusal import Refusal

_URL = re.compile(rb"(https?://[^/?#]*)([^#]*)", re.IGNORECASE)


class Origin(NamedTuple):
    """Where a request goes. `host` is normalised."""

    host: str
    port: int
    tls: bool
    authority: bytes  # for the Host header
    ca_file: str | None

    def __str__(self) -> str:
        return join_authority(self.host, self.port)


def origin_of(host: str, port: int | None, tls: bool, ca_file: str | None = None) -> Origin:
    usual = 443 if tls else 80
    authority = join_authority(host, None if port == usual else port)
    return Origin(host, port or usual, tls, authority.encode(), ca_file)


class RouteRules(Protocol):
    kind: str
    name: str
    allows_plain_http: bool

    def below_base(self, path: str) -> str | None: ...
    def objection(self, target: RouteTarget) -> Refusal | None: ...


class RouteTarget(NamedTuple):
    """A request of a route. `route` is None if none has that name, and `origin` unless the host is opened."""

    kind: str
    name: str
    route: RouteRules | None
    method: str
    path: str
    query: str
    origin: Origin | None = None
    upgrade: bool = False


class Covered(NamedTuple):
    """A tunnel or a request to a host that some routes cover, whoever has been granted them."""

    origin: Origin
    routes: Sequence[RouteRules]
    method: str
    path: str
    query: str
    upgrade: bool
    is_inside: bool = False  # an opened tunnel, so it can no longer pass unread


class Name(NamedTuple):
    """A look-up, and the routes that cover the host on some port."""

    host: str
    routes: Sequence[RouteRules]


class Announcement:
    """A request that names no host, such as a new pod's arrival. Any live task may make it."""


type Target = Origin | Covered | RouteTarget | Name | Announcement


def parse_route(method: bytes, target: bytes, routes: Mapping[tuple[str, str], RouteRules]) -> RouteTarget:
    whole_path, _, query = target.decode("latin-1").partition("?")
    kind, _, below = whole_path[1:].partition("/")
    name = below.partition("/")[0]
    return RouteTarget(kind, name, routes.get((kind, name)), method.decode(), below[len(name) :], query)


def parse_url(target: bytes) -> tuple[Origin, bytes]:
    """The origin of an absolute-form target, and the target to send there. Raises Refusal."""
    match = _URL.match(target)
    if match is None:
        raise Refusal(
            400, "bad request", "the proxy forwards http:// and https:// URLs; use CONNECT otherwise"
        )
    site, path = match.groups()
    return _parse_site(site), path if path[:1] == b"/" else b"/" + path


@lru_cache(maxsize=1024)
def _parse_site(site: bytes) -> Origin:
    scheme, _, authority = site.partition(b"://")
    return origin_of(*_parse_authority(authority), tls=len(scheme) == len(b"https"))


@lru_cache(maxsize=1024)
def parse_connect(target: bytes) -> Origin:
    host, port = _parse_authority(target)
    if port is None:
        raise Refusal(400, "bad request", "CONNECT needs host:port")
    return origin_of(host, port, tls=False)


@lru_cache(maxsize=256)
def addressed_to(tunnel: Origin, host_header: bytes | None) -> Origin:
    """The tunnel's origin in the client's spelling, which a signature or a server may depend on."""
    if host_header is None:
        return tunnel
    host, port = _parse_authority(spelling := host_header.strip())
    if host != tunnel.host or port not in (None, tunnel.port) or not spelling.isascii():
        raise Refusal(421, "wrong host", f"this tunnel leads to {tunnel}, and Host names another")
    return tunnel._replace(authority=spelling) if port else tunnel


def _parse_authority(authority: bytes) -> tuple[str, int | None]:
    if b"@" in authority:
        raise Refusal(400, "bad request", "send the URL's user and password in an Authorization header")
    try:
        return split_authority(authority.decode(errors="replace"))
    except HostError as error:
        raise Refusal(400, "bad request", f"the request's host: {error}") from None


def basic_credentials(header: bytes) -> tuple[str, bytes]:
    """The task id and token in a Proxy-Authorization header; empty if it holds none."""
    scheme, _, encoded = header.strip().partition(b" ")
    try:
        pair = binascii.a2b_base64(encoded) if scheme.lower() == b"basic" else b""
    except binascii.Error:
        pair = b""
    task_id, _, token = pair.partition(b":")
    return task_id.decode(errors="replace"), token
