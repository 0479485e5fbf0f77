"""A route's upstream: the one place where a key is added to a request."""

import logging
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from sandgate.contract.hosts import normalise_host
from sandgate.egress.exchange import Exchange, Headers, Origin, Reply
from sandgate.egress.routes.config import Route
from sandgate.egress.routes.headers import TOKEN_HEADERS, request_headers
from sandgate.egress.routes.key_text import KeyFileError
from sandgate.egress.routes.keys import NO_KEY, Key, KeyFile
from sandgate.egress.routes.refusal import Refusal
from sandgate.egress.state import Task

log = logging.getLogger(__name__)


class Call(NamedTuple):
    """A request from a task that may use the route. `path` is what follows the route's name."""

    exchange: Exchange
    task: Task
    token: bytes
    path: str
    query: str


class Upstream:
    def __init__(self, label: str, route: Route) -> None:
        url = urlsplit(route.upstream)
        tls = url.scheme == "https"
        ca_file = str(route.ca_file) if route.ca_file else None
        self.origin = Origin(
            normalise_host(url.hostname or ""), url.port or (443 if tls else 80), tls, ca_file
        )
        self.path = url.path
        self.query = url.query
        self._label = label
        self._header = route.header.lower().encode()
        self._prefix = route.key_prefix.encode()
        self._route = route
        self._key_file = KeyFile(route.key_file, route.key_prefix) if route.key_file else None
        self._key_fault: str | None = None
        self.token_headers = (*TOKEN_HEADERS, self._header)
        self._check_files()

    def key(self) -> Key:
        try:
            key = self._key_file.current() if self._key_file else NO_KEY
        except KeyFileError as fault:
            if str(fault) != self._key_fault:
                self._key_fault = str(fault)
                log.error("%s: key_file %s %s", self._label, self._route.key_file, fault)
            raise Refusal(503, "the route has no usable key", f"its key_file {fault}") from None
        self._key_fault = None
        return key

    async def send(self, call: Call, key: Key, target: bytes, headers: Headers, body: bytes) -> Reply:
        outgoing = request_headers(headers, call.token, self._header)
        outgoing.append((b"accept-encoding", b"identity"))
        if key.value:
            outgoing.append((self._header, self._prefix + key.value))
        # An agent that prints its environment puts its token in the next prompt.
        hidden = b"*" * len(call.token)
        target, body = target.replace(call.token, hidden), body.replace(call.token, hidden)
        call.exchange.reason = "route allowed"
        return await call.exchange.send(self.origin, call.exchange.method, target, outgoing, body)

    def _check_files(self) -> None:
        try:
            if self._key_file:
                self._key_file.current()
            if self._route.ca_file:
                ssl.create_default_context(cafile=self._route.ca_file)
        except KeyFileError as fault:
            raise ValueError(f"{self._label}: key_file {self._route.key_file} {fault}") from None
        except OSError as error:
            raise ValueError(f"{self._label}: ca_file {self._route.ca_file}: {error.strerror}") from None
