"""Follows the sandbox pods, to hurry along starts and revocations. The reaper covers what it misses."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sandgate.contract.answers import SandboxInfo
from sandgate.provisioner.cluster import Cluster
from sandgate.provisioner.errors import ApiError
from sandgate.provisioner.removal import Remover
from sandgate.provisioner.sandbox import USER, Sandbox

log = logging.getLogger(__name__)


class Followed:
    """The latest that is known of one pod; None once it is gone."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.uid = sandbox.uid
        self.latest: Sandbox | None = sandbox


class Seen(NamedTuple):
    """A pod as the watch last showed it."""

    version: str
    id: str
    live_user: str | None
    listing: SandboxInfo | None  # if it is usable

    @classmethod
    def of(cls, sandbox: Sandbox) -> Seen:
        user = None if sandbox.ended else sandbox.annotations.get(USER, "")
        return cls(sandbox.version, sandbox.id, user, sandbox.describe() if sandbox.usable else None)


class Watcher:
    def __init__(self, cluster: Cluster, remover: Remover) -> None:
        self._cluster = cluster
        self._remover = remover
        self._followed: set[Followed] = set()
        self.seen: dict[str, Seen] = {}  # by uid; it can be a step behind
        self._cleanups: dict[str, asyncio.Task[None]] = {}

    def start(self) -> threading.Thread:
        thread = threading.Thread(target=self._watch, args=(asyncio.get_running_loop(),), daemon=True)
        thread.start()
        return thread

    @property
    def followers(self) -> int:
        return len(self._followed)

    @contextmanager
    def following(self, sandbox: Sandbox) -> Iterator[Followed]:
        followed = Followed(sandbox)
        self._followed.add(followed)
        try:
            yield followed
        finally:
            self._followed.remove(followed)

    async def usable_sandboxes(self) -> list[SandboxInfo]:
        """As of now: what the watch has shown counts only if the cluster confirms each pod's version."""
        versions = await self._cluster.versions()
        pods = [each for uid, version in versions if (each := self.seen.get(uid)) and each.version == version]
        if len(pods) < len(versions):
            pods = list(map(Seen.of, await self._cluster.sandboxes()))
        return [each.listing for each in pods if each.listing]

    def clean_up_soon(self, sandbox: Sandbox) -> None:
        if sandbox.uid not in self._cleanups:
            self._cleanups[sandbox.uid] = asyncio.create_task(self._clean_up(sandbox))

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        while not loop.is_closed():
            loop.call_soon_threadsafe(self.seen.clear)  # each watch starts with every pod
            try:
                for change, sandbox in self._cluster.watch():
                    loop.call_soon_threadsafe(self._notice, sandbox, change == "DELETED")
            except ApiError as error:
                log.warning("the watch on sandbox pods broke: %s", error)
                time.sleep(2)

    def _notice(self, sandbox: Sandbox, gone: bool) -> None:
        for followed in self._followed:
            if followed.uid == sandbox.uid:
                followed.latest = None if gone else sandbox
        if gone:
            self.seen.pop(sandbox.uid, None)
        else:
            self.seen[sandbox.uid] = Seen.of(sandbox)
        if gone or sandbox.ended:
            self.clean_up_soon(sandbox)

    async def _clean_up(self, sandbox: Sandbox) -> None:
        try:
            await self._remover.clean_up_after(sandbox)
            # A pod's end comes as several events; one clean-up serves them all.
            await asyncio.sleep(5)
        except ApiError as error:
            log.warning("cleaning up after sandbox %s failed: %s", sandbox.id, error)
        finally:
            del self._cleanups[sandbox.uid]
