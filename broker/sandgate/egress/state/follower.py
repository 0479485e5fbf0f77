"""Keeps the tasks and the vault equal to the store, and empties them when that can no longer be shown."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic

import sqlalchemy as sa

from sandgate.egress.state.errors import StoreError
from sandgate.egress.state.store import entries, policies
from sandgate.egress.state.store.database import Database
from sandgate.egress.state.tasks import TaskRow, TaskTable
from sandgate.egress.state.vault import Vault

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
REFRESH_TIMEOUT_SECONDS = 2.0
MIN_POLL_GAP_SECONDS = 0.002  # bounds the load that a flood of wrong tokens puts on the store


def changes(connection: sa.Connection, after: int) -> tuple[int, list[TaskRow], list[entries.Entry]]:
    latest, rows = policies.changes(connection, after)
    return latest, rows, entries.changes(connection, after) if latest > after else []


class Follower:
    def __init__(self, tasks: TaskTable, vault: Vault, database: Database, grace_seconds: float) -> None:
        self.trusted = False
        self.store_up = False
        self._tasks = tasks
        self._vault = vault
        self._database = database
        self._grace_seconds = grace_seconds
        self._revision = 0
        self._silent_seconds = 0.0
        self._wanted = asyncio.Event()
        self._next_poll = asyncio.Event()

    async def refresh(self) -> None:
        """Wait for a poll that starts after this call. Callers at the same moment share one."""
        self._wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(REFRESH_TIMEOUT_SECONDS):
                await self._next_poll.wait()

    async def poll_regularly(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._wanted.wait()
            self._wanted.clear()
            this_poll, self._next_poll = self._next_poll, asyncio.Event()
            pause = MIN_POLL_GAP_SECONDS
            try:
                await self.catch_up()
            except StoreError as error:
                if self.store_up:
                    log.error("policies cannot be read: %s", error)
                self.store_up = False
                pause = POLL_SECONDS
            this_poll.set()
            await asyncio.sleep(pause)

    async def expire_regularly(self) -> None:
        """Silence is counted in our own ticks: while this process is held up, it is not the store's."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._tasks.expire()
            self._silent_seconds += POLL_SECONDS
            if self.trusted and self._silent_seconds > self._grace_seconds:
                log.error("no answer from the store for %g s: refusing all requests", self._grace_seconds)
                self.store_up = False
                self._start_over()

    async def catch_up(self) -> None:
        while True:
            asked_at, after = monotonic(), self._revision
            latest, rows, stored = await self._database.follow.run(changes, after)
            if after != self._revision:  # the table was emptied meanwhile
                continue
            if latest < after:
                log.warning("the store has gone back in time: loading every policy again")
                self._start_over()
                continue
            # What lies past the end of a full page is read again with the next.
            ends = [page[-1].revision for page in (rows, stored) if len(page) == policies.CHANGES_PER_PAGE]
            self._revision = min([latest, *ends])
            for entry in stored:
                self._vault.apply(entry)
            for row in rows:
                self._tasks.apply(row)
            if not ends:
                break
        self._tasks.confirmed_at = self._vault.confirmed_at = asked_at
        self._silent_seconds = 0.0
        self.trusted = self.store_up = True

    def _start_over(self) -> None:
        self.trusted = False
        self._revision = 0
        self._tasks.clear()
        self._vault.clear()
