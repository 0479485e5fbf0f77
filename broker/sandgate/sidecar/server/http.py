"""The little HTTP that the sidecar speaks: one request per connection. No I/O here."""

import json
import re
from http import HTTPStatus
from typing import NamedTuple

from sandgate.sidecar.errors import Rejected

MAX_HEAD_BYTES = 16 << 10
MAX_BODY_BYTES = 1 << 20
_REQUEST_LINE = re.compile(r"([A-Z]+) (\S+) HTTP/1\.[01]")
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "[::1]")


class Head(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    size: int
    body_size: int


def parse_head(data: bytes | bytearray) -> Head | None:
    """None until the head is complete."""
    end = data.find(b"\r\n\r\n", 0, MAX_HEAD_BYTES)
    if end < 0:
        if len(data) >= MAX_HEAD_BYTES or not data[:1].isupper():
            raise Rejected(400, "invalid request")
        return None
    first, *lines = data[:end].decode("latin-1").split("\r\n")
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = line.lower().partition(":")
        if not colon or name != name.strip() or (name in headers and name in ("host", "content-length")):
            raise Rejected(400, "invalid request")
        headers[name] = value.strip()
    request, length = _REQUEST_LINE.fullmatch(first), headers.get("content-length", "0")
    if not request or not re.fullmatch(r"[0-9]{1,30}", length) or "transfer-encoding" in headers:
        raise Rejected(400, "invalid request")
    if int(length) > MAX_BODY_BYTES:
        raise Rejected(413, "request too large")
    return Head(request[1], request[2].partition("?")[0].rstrip("/"), headers, end + 4, int(length))


def browser_refusal(headers: dict[str, str], own_hosts: tuple[str, ...]) -> str | None:
    """A web page's request has an Origin, or after DNS rebinding the page's own Host."""
    if "origin" in headers:
        return "requests with an Origin header are refused"
    host = re.sub(r":[0-9]*\Z", "", headers.get("host", "localhost"))
    return None if host in _LOCAL_HOSTS or host.strip("[]") in own_hosts else "foreign Host header"


def response_head(status: int, size: int) -> bytes:
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {size}\r\nConnection: close\r\n\r\n"
    ).encode()


def response(status: int, **fields: object) -> bytes:
    body = json.dumps(fields).encode()
    return response_head(status, len(body)) + body
