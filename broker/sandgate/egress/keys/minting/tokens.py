"""A credential's tokens. The vault holds each, with a lease that lets one replica at a time renew it."""

import asyncio
import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from time import time

import orjson

from sandgate.egress.keys.minting.issuer import Issuer, MintError
from sandgate.egress.state import StoreError, Vault
from sandgate.egress.state.vault import BROKER

log = logging.getLogger(__name__)

MINT_SECONDS = 15.0
LEASE_SECONDS = 30.0
RETRY_SECONDS = 10.0
POLL_SECONDS = 0.05
MAX_TOKEN_SECONDS = 3600.0  # so that a token that its provider has revoked is not kept for days
RENEW_AFTER, USE_UNTIL = 0.75, 0.95  # as parts of a token's life


@dataclass(frozen=True, slots=True)
class Record:
    token: str = ""
    earlier_token: str = ""  # it may still be valid, so replies are masked for it too
    expires_at: float = 0
    next_key: str | None = None
    renew_at: float = 0  # also the end of a lease, and of the pause after a failure
    lease: str | None = None
    failure: str | None = None

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str | None) -> Record:
        fields = orjson.loads(text) if text else {}
        # A later version, since rolled back, may have added fields.
        return Record(**{name: fields[name] for name in Record.__slots__ if name in fields})

    @property
    def is_due(self) -> bool:
        return time() >= self.renew_at

    def text(self) -> str:
        return orjson.dumps(self).decode()


class Tokens:
    def __init__(self, label: str, issuer: Issuer, vault: Vault) -> None:
        self._label = label
        self._issuer = issuer
        self._vault = vault
        self._renewals: dict[str, asyncio.Task[None]] = {}

    def entry_for(self, user: str, key: str) -> str:
        """Each key has its own, since replicas see a replaced file at different times."""
        return f"token/{self._label}/{self._vault.fingerprint(repr((user, key, self._issuer.terms)))}"

    def current(self, entry: str, key: str) -> Record | None:
        """With no wait, and None if `renewed` must be awaited first. Raises MintError."""
        record = self._stored(entry)
        if record.is_due:
            self._renewal(entry, key)
        if time() < record.expires_at:
            return record
        if record.failure and not record.is_due:
            raise MintError(record.failure)
        return None

    async def renewed(self, entry: str, key: str) -> None:
        """Any number of callers share one renewal, which goes on if they leave."""
        await asyncio.wait([self._renewal(entry, key)], timeout=LEASE_SECONDS + MINT_SECONDS)

    async def forget(self, entry: str) -> None:
        await self._vault.delete(BROKER, entry)

    async def settle(self) -> None:
        """Before the process ends: a refresh token that was rotated and not stored is lost for good."""
        if self._renewals:
            await asyncio.wait(self._renewals.values(), timeout=MINT_SECONDS)

    def _stored(self, entry: str) -> Record:
        return Record.parse(self._vault.get(BROKER, entry))

    def _renewal(self, entry: str, key: str) -> asyncio.Task[None]:
        if entry not in self._renewals:
            self._renewals[entry] = asyncio.create_task(self._renew(entry, key))
        return self._renewals[entry]

    async def _renew(self, entry: str, key: str) -> None:
        try:
            while True:
                text = self._vault.get(BROKER, entry)
                record = Record.parse(text)
                if record.is_due:
                    leased = replace(
                        record, lease=secrets.token_hex(8), renew_at=time() + LEASE_SECONDS, failure=None
                    )
                    if await self._vault.swap(BROKER, entry, text, leased.text()):
                        return await self._store(entry, leased, await self._mint(leased, key))
                elif not record.lease:
                    return
                await asyncio.sleep(POLL_SECONDS)
        except StoreError as error:
            log.error("%s: no token can be minted without the store: %s", self._label, error)
            await asyncio.sleep(1)
        finally:
            del self._renewals[entry]

    async def _mint(self, record: Record, key: str) -> Record:
        asked_at = time()
        try:
            async with asyncio.timeout(MINT_SECONDS):
                minted = await self._issuer.mint(record.next_key or key)
        except (MintError, TimeoutError) as error:
            failure = str(error) or f"the provider did not answer within {MINT_SECONDS:g} s"
            log.error("%s: no token was minted: %s", self._label, failure)
            return replace(record, lease=None, renew_at=time() + RETRY_SECONDS, failure=failure)
        seconds = min(minted.seconds, MAX_TOKEN_SECONDS)
        return Record(
            token=minted.token,
            earlier_token=record.token,
            expires_at=asked_at + seconds * USE_UNTIL,
            next_key=minted.next_key or record.next_key,
            renew_at=max(asked_at + seconds * RENEW_AFTER, time() + POLL_SECONDS * 10),
        )

    async def _store(self, entry: str, leased: Record, result: Record) -> None:
        """It outlasts a lost store, and its lease: `result` may hold the only refresh token that works."""
        expected: str | None = leased.text()
        while expected not in (None, result.text()):
            with suppress(StoreError):
                if await self._vault.swap(BROKER, entry, expected, result.text()):
                    return
                expected = self._vault.get(BROKER, entry)
                if result.failure or Record.parse(expected).token != leased.token:
                    return  # another replica has done better
            await asyncio.sleep(POLL_SECONDS * 10)
