"""What a proxy request asks for, who asks, and the words of each refusal. No I/O."""

import binascii
import re
from functools import lru_cache
from typing import NamedTuple

from sandgate.contract.hosts import HostError, join_authority, rule_for, split_authority
from sandgate.egress.exchange import Origin, Refusal

_URL = re.compile(rb"(https?://[^/?#]*)([^#]*)", re.IGNORECASE)


class Destination(NamedTuple):
    origin: Origin
    authority: bytes  # for the Host header


def destination_of(origin: Origin) -> Destination:
    default_port = 443 if origin.tls else 80
    return Destination(
        origin, join_authority(origin.host, None if origin.port == default_port else origin.port).encode()
    )


def parse_url(target: bytes) -> tuple[Destination, bytes]:
    """The destination of an absolute-form target, and the target to send there. Raises Refusal."""
    match = _URL.match(target)
    if match is None:
        raise Refusal(
            400, "bad request", "the proxy forwards http:// and https:// URLs; use CONNECT otherwise"
        )
    site, path = match.groups()
    return _parse_site(site), path if path[:1] == b"/" else b"/" + path


@lru_cache(maxsize=1024)
def _parse_site(site: bytes) -> Destination:
    scheme, _, authority = site.partition(b"://")
    tls = len(scheme) == len(b"https")
    host, port = _parse_authority(authority)
    return destination_of(Origin(host, port or (443 if tls else 80), tls))


@lru_cache(maxsize=1024)
def parse_connect(target: bytes) -> Origin:
    host, port = _parse_authority(target)
    if port is None:
        raise Refusal(400, "bad request", "CONNECT needs host:port")
    return Origin(host, port, tls=False)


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


def no_identity() -> Refusal:
    return Refusal(
        407,
        "no identity",
        "no live task has these credentials or this address. Use http://TASK:TOKEN@BROKER as the proxy;"
        " a token stops working when its task's policy expires or is revoked",
    )


def not_listed(task_id: str, origin: Origin) -> Refusal:
    return Refusal(
        403,
        "not listed",
        f"{join_authority(origin.host, origin.port)} is not on the allowlist of task {task_id}. An operator"
        f" can allow it with: sandgate policy allow {task_id} {rule_for(origin.host, origin.port)}"
        " (or in the policy's allow_egress_hosts)",
    )


def address_refused(reason: str, origin: Origin) -> Refusal:
    explanation = (
        "leads to a port of the broker itself. If it is another service on the control API's port,"
        " an operator can list its name in the broker's allow_private_hosts"
        if reason == "broker address"
        else "has no public address. An operator can list its range in the broker's allow_networks, or its"
        " name in allow_private_hosts"
    )
    return Refusal(403, reason, f"{join_authority(origin.host, origin.port)} {explanation}")


def too_many_connections(limit: int) -> Refusal:
    return Refusal(
        429,
        "connection limit",
        f"{limit} connections are already open. Close some, or an operator can raise the broker's"
        " limits.connections_per_task",
    )
