"""Trades a credential's lasting secret for the short-lived key that is sent."""

from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache

from sandgate.contract.masking import Mask
from sandgate.egress.http.refusal import UpstreamError
from sandgate.egress.keys.minting.calls import Caller
from sandgate.egress.keys.minting.issuer import MintError
from sandgate.egress.keys.minting.tokens import RETRY_SECONDS, Tokens
from sandgate.egress.keys.settings import KeySettings
from sandgate.egress.keys.sources import Key
from sandgate.egress.state import Vault

REMEMBERED_KEYS = 1024


class Minter:
    """`secrets_in` gives the texts that would betray a token. Raises ValueError."""

    def __init__(
        self, label: str, settings: KeySettings, vault: Vault, secrets_in: Callable[[str], Iterable[str]]
    ) -> None:
        self.caller = Caller(ca_files=(settings.ca_file,) if settings.ca_file else ())
        try:
            issuer = settings.issuer(self.caller)
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        self.parse = issuer.parse
        self.tokens = Tokens(label, issuer, vault)
        self._label = label
        self._secrets_in = secrets_in
        self._entry_for = lru_cache(REMEMBERED_KEYS)(self.tokens.entry_for)
        self._key_of = lru_cache(REMEMBERED_KEYS)(self._new_key)

    def key(self, holder: str, secret: Key) -> Key | Awaitable[Key]:
        """Its mask covers `secret` too. Raises Refusal."""
        return self._current(holder, secret) or self._renewed(holder, secret)

    async def forget(self, holder: str, secret: str) -> None:
        await self.tokens.forget(self._entry_for(holder, secret))

    def _current(self, holder: str, secret: Key) -> Key | None:
        text = secret.value.decode()
        try:
            record = self.tokens.current(self._entry_for(holder, text), text)
        except MintError as error:
            raise self._refusal(str(error)) from None
        if record is None:
            return None
        return self._key_of(secret.mask, record.token, record.earlier_token, record.next_key)

    async def _renewed(self, holder: str, secret: Key) -> Key:
        text = secret.value.decode()
        await self.tokens.renewed(self._entry_for(holder, text), text)
        if key := self._current(holder, secret):
            return key
        raise self._refusal("its renewal did not finish")

    def _new_key(self, masked: Mask, token: str, *others: str | None) -> Key:
        secrets = [secret for each in (token, *others) if each for secret in self._secrets_in(each)]
        return Key(token.encode(), Mask(secrets, masked.replacements))

    def _refusal(self, cause: str) -> UpstreamError:
        retry = [(b"Retry-After", b"%d" % RETRY_SECONDS)]
        return UpstreamError(502, "no token", f"the broker has no token for {self._label}: {cause}", retry)
