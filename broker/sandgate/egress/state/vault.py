"""Secrets that the broker stores: sealed in the database, and open in the memory of each replica."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import monotonic

import sqlalchemy as sa

from sandgate.egress.state.errors import StoreError
from sandgate.egress.state.sealing import Sealer, create_storage_key, read_storage_key
from sandgate.egress.state.store import entries
from sandgate.egress.state.store.database import Database
from sandgate.egress.state.store.entries import Entry

log = logging.getLogger(__name__)

BROKER = ""  # the owner of the broker's own entries; no user has this name
# A replica uses a user's key only on a view of the store this fresh, and a change waits as long.
FRESHNESS_SECONDS = 2.0


class Vault:
    """Writes raise StoreError, and may have happened all the same. A bad key file raises StartError."""

    def __init__(self, key_file: Path | None) -> None:
        self.confirmed_at = float("-inf")  # when memory last equalled the store, on the monotonic clock
        self._key_file = key_file
        self._sealer: Sealer | None = None
        self._shared = False
        self._values: dict[tuple[str, str], str] = {}
        self._watchers: list[Callable[[str, str], None]] = []
        if key_file and key_file.exists():
            read_storage_key(key_file)

    def start(self, database: Database, refresh: Callable[[], Awaitable[None]]) -> None:
        self._database, self._refresh, self._shared = database, refresh, database.shared
        if self._key_file:
            if not self._key_file.exists():
                create_storage_key(self._key_file)
            self._sealer = Sealer(read_storage_key(self._key_file))

    @property
    def stale(self) -> bool:
        """Another replica may have changed a user's key, so `get` withholds them all."""
        return self._shared and monotonic() - self.confirmed_at > FRESHNESS_SECONDS

    def get(self, user: str, name: str) -> str | None:
        return None if user != BROKER and self.stale else self._values.get((user, name))

    def fingerprint(self, secret: str) -> str:
        """For the name of an entry: names are not sealed, and a plain hash would let a secret be guessed."""
        return self._started().fingerprint(secret)

    def watch(self, callback: Callable[[str, str], None]) -> None:
        """Call back with the user and name of an entry that is loaded, changed, deleted or lost."""
        self._watchers.append(callback)

    async def put(self, user: str, name: str, value: str) -> None:
        await self._write(user, name, value, lambda _: True)

    async def delete(self, user: str, name: str) -> bool:
        """Says whether there was an entry."""
        return await self._write(user, name, None, lambda sealed: sealed is not None)

    async def swap(self, user: str, name: str, expected: str | None, value: str) -> bool:
        """Store `value` only if the store holds `expected`. Either way, `get` is then up to date."""
        sealer = self._started()
        return await self._write(
            user, name, value, lambda sealed: sealer.open(user, name, sealed) == expected
        )

    async def of_users(self, user: str | None = None) -> list[Entry]:
        """The entries that open, of one user or of all. The broker's own are never among them."""
        if (sealer := self._sealer) is None:
            return []

        def readable(connection: sa.Connection) -> list[Entry]:
            found = entries.of_users(connection, user)
            return [each for each in found if sealer.open(each.owner, each.name, each.sealed) is not None]

        return await self._database.read.run(readable)

    def apply(self, entry: Entry) -> None:
        if self._sealer is None:
            return
        value = self._sealer.open(entry.owner, entry.name, entry.sealed)
        if value is None and entry.sealed is not None:
            log.error(
                "the stored entry %r of %s counts as absent: it was not sealed under the key in %s",
                entry.name,
                f"user {entry.owner!r}" if entry.owner else "the broker",
                self._key_file,
            )
        self._set((entry.owner, entry.name), value)

    def clear(self) -> None:
        self.confirmed_at = float("-inf")
        for place in list(self._values):
            self._set(place, None)

    def _set(self, place: tuple[str, str], value: str | None) -> None:
        if self._values.get(place) == value:
            return
        if value is None:
            del self._values[place]
        else:
            self._values[place] = value
        for callback in self._watchers:
            try:
                callback(*place)
            except Exception:  # one bad watcher must not hold up other changes
                log.exception("a watcher of the vault failed")

    def _started(self) -> Sealer:
        if self._sealer is None:
            raise StoreError("the broker has no storage_key_file")
        return self._sealer

    async def _write(
        self, user: str, name: str, value: str | None, replaces: Callable[[bytes | None], bool]
    ) -> bool:
        sealer = self._started()
        sealed = None if value is None else sealer.seal(user, name, value)
        written = await self._database.write.run(entries.write, user, name, sealed, replaces)
        written_at = monotonic()
        await self._refresh()
        if self.confirmed_at < written_at:
            raise StoreError("the change cannot be read back")
        if self._shared and user != BROKER:  # by then, a replica has heard of it or withholds the key
            await asyncio.sleep(written_at + FRESHNESS_SECONDS - monotonic())
        return written
