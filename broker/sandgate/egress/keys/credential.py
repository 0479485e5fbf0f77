"""A route's upstream and its key: the one place where a key is added to a request."""

import logging
from urllib.parse import urlsplit

from sandgate.contract.hosts import normalise_host
from sandgate.contract.key_text import KeyFileError
from sandgate.egress.http.messages import header_lines
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.headers import TOKEN_HEADERS, request_headers
from sandgate.egress.keys.key_file import NO_KEY, Key, KeyFile
from sandgate.egress.keys.settings import RouteSettings
from sandgate.egress.net.tls import client_context
from sandgate.egress.rules.targets import origin_of

log = logging.getLogger(__name__)


class Credential:
    """Raises ValueError if its key_file or ca_file cannot be used."""

    def __init__(self, label: str, settings: RouteSettings) -> None:
        url = urlsplit(settings.upstream)
        ca_file = str(settings.ca_file) if settings.ca_file else None
        self.origin = origin_of(normalise_host(url.hostname or ""), url.port, url.scheme == "https", ca_file)
        self.path = url.path
        self.query = url.query
        self._where = f"{label}: key_file {settings.key_file}"
        self._header = settings.header.lower().encode()
        self._line_start = b"%b: %b" % (self._header, settings.key_prefix.encode())
        self._key_file = KeyFile(settings.key_file, settings.key_prefix) if settings.key_file else None
        self._key_fault: str | None = None
        self.token_headers = tuple(dict.fromkeys((*TOKEN_HEADERS, self._header)))
        try:
            if self._key_file:
                self._key_file.current()
            if ca_file:
                client_context(ca_file, None)
        except KeyFileError as fault:
            raise ValueError(f"{self._where} {fault}") from None
        except OSError as error:
            raise ValueError(f"{label}: ca_file {ca_file}: {error.strerror}") from None

    def key(self) -> Key:
        try:
            key = self._key_file.current() if self._key_file else NO_KEY
        except KeyFileError as fault:
            if str(fault) != self._key_fault:
                self._key_fault = str(fault)
                log.error("%s %s", self._where, fault)
            raise Refusal(503, "the route has no usable key", f"its key_file {fault}") from None
        self._key_fault = None
        return key

    def with_key(self, headers: Headers, token: bytes, key: Key) -> bytes:
        """The header lines for the upstream: the sandbox's token is out, and the key is in."""
        lines = header_lines(request_headers(headers, token, self._header)) + b"accept-encoding: identity\r\n"
        return b"%b%b%b\r\n" % (lines, self._line_start, key.value) if key.value else lines
