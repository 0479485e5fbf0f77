"""Whose key a request gets, and the one place where it is added."""

import logging
from base64 import b64encode
from functools import lru_cache
from urllib.parse import quote_from_bytes, unquote_to_bytes

from sandgate.contract.key_text import KeyFileError, parse_key
from sandgate.egress.http.messages import header_lines
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.headers import TOKEN_HEADERS, request_headers
from sandgate.egress.keys.minter import Minter
from sandgate.egress.keys.settings import KeySettings
from sandgate.egress.keys.sources import NO_KEY, Key, KeyFile, NoKeyFile, RecentKeys
from sandgate.egress.net.tls import client_context
from sandgate.egress.state.vault import Vault

log = logging.getLogger(__name__)

REMEMBERED_USERS = 1024
SHARED = ""  # as the holder of a key that is no user's own


class Credential:
    """Raises ValueError if its key_file or ca_file cannot be used."""

    def __init__(
        self,
        label: str,
        settings: KeySettings,
        vault: Vault,
        username: str | None = None,
    ) -> None:
        self.label = label
        self.per_user = settings.per_user
        self.minter = Minter(label, settings, vault, self.secrets_in) if settings.token_url else None
        self.ca_file = str(settings.ca_file) if settings.ca_file else None
        self._settings = settings
        self._vault = vault
        self._username = username or settings.username
        self._path = str(settings.key_file or "")
        self._header = settings.header.lower().encode()
        self._line_start = b"%b: %b" % (self._header, settings.key_prefix.encode())
        self._parameter = (settings.query_parameter or "").encode()
        self._is_personal = self.per_user or "{user}" in self._path
        self._sources = lru_cache(maxsize=REMEMBERED_USERS)(self._new_sources)
        self._key_fault: str | None = None
        self.token_headers = tuple(dict.fromkeys((*TOKEN_HEADERS, self._header)))
        try:
            if self._path and not self._is_personal:
                self._sources(SHARED)[0].current()
            if self.ca_file:
                client_context(self.ca_file, None)
        except KeyFileError as fault:
            raise ValueError(f"{label}: key_file {self._path} {fault}") from None
        except OSError as error:
            raise ValueError(f"{label}: ca_file {self.ca_file}: {error.strerror}") from None

    def parse(self, content: bytes) -> str:
        """Raises KeyFileError."""
        return self.minter.parse(content) if self.minter else parse_key(content, self._settings.key_prefix)

    def secrets_in(self, key: str) -> list[str]:
        """Of `Basic abc`, the secret is `abc`."""
        login = [self._login(key.encode()).decode()] if self._username else []
        return [key, *login, *([] if "\n" in key else key.split()[-1:])]

    def holder(self, user: str | None) -> str:
        """Raises Refusal."""
        if self._is_personal and not user:
            raise Refusal(
                403, "no key", f"each user has their own key for {self.label}; the task has no user"
            )
        return user if self._is_personal and user else SHARED

    def key(self, user: str | None) -> Key:
        """Raises Refusal."""
        if not (self._path or self.per_user):
            return NO_KEY
        file, recent = self._sources(holder := self.holder(user))
        if self.per_user:
            if text := self._vault.get(holder, self.label):
                return recent.now(text)
            if self._vault.stale:
                raise Refusal(503, "unavailable", "the broker cannot reach the store of its users' keys")
            raise self._no_key(holder, f"with: sandgate credential set {holder} {self.label}")
        try:
            key = recent.now(file.current())
        except KeyFileError as fault:
            if self._is_personal and isinstance(fault, NoKeyFile):
                raise self._no_key(
                    holder, f"as the file {file.path} (in the chart, to its keySecret)"
                ) from None
            if str(fault) != self._key_fault:
                self._key_fault = str(fault)
                log.error("%s: key_file %s %s", self.label, file.path, fault)
            raise Refusal(503, "the route has no usable key", f"its key_file {fault}") from None
        self._key_fault = None
        return key

    def is_withdrawn(self, user: str | None, key: Key) -> bool:
        """Whether the user's stored key is no longer the one that a request started with."""
        return self.per_user and self._vault.get(user or SHARED, self.label) != key.value.decode()

    def with_key(self, headers: Headers, token: bytes, key: Key, verbatim: bool, as_password: bool) -> bytes:
        """The header lines for the upstream: the sandbox's own logins are out, and the key is in."""
        is_masked = bool(key.value) or not verbatim
        lines = header_lines(request_headers(headers, token, self._header, verbatim, is_masked))
        if is_masked:
            lines += b"accept-encoding: identity\r\n"
        if not key.value or self._parameter:
            return lines
        if as_password or self._settings.username:
            return b"%bauthorization: Basic %b\r\n" % (lines, self._login(key.value))
        return b"%b%b%b\r\n" % (lines, self._line_start, key.value)

    def with_key_in_query(self, target: bytes, key: Key) -> bytes:
        if not self._parameter:
            return target
        path, _, query = target.partition(b"?")
        name = self._parameter.lower()
        pairs = [
            pair
            for pair in query.split(b"&")
            if pair
            and not any(
                unquote_to_bytes(part.partition(b"=")[0]).lower() == name for part in pair.split(b";")
            )
        ]
        if key.value:
            pairs.insert(0, b"%b=%b" % (self._parameter, quote_from_bytes(key.value, safe="").encode()))
        return b"%b?%b" % (path, b"&".join(pairs))

    def _login(self, key: bytes) -> bytes:
        return b64encode(b"%b:%b" % ((self._username or "").encode(), key))

    def _new_sources(self, holder: str) -> tuple[KeyFile, RecentKeys]:
        return KeyFile(self._path.replace("{user}", holder), self.parse), RecentKeys(self.secrets_in)

    def _no_key(self, user: str, how: str) -> Refusal:
        return Refusal(403, "no key", f"{user} has no key for {self.label}. An operator can add one {how}")
