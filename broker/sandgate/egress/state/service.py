"""The one object that the rest of the broker starts, stops and passes around."""

import asyncio
import logging
import time
from collections.abc import Collection

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector

from sandgate.egress.state.audit import MAX_BUFFERED_BYTES, Audit
from sandgate.egress.state.audit_writer import TASK_BYTES_A_DAY, AuditWriter
from sandgate.egress.state.control import ControlApi
from sandgate.egress.state.errors import StartError, StoreError
from sandgate.egress.state.follower import Follower
from sandgate.egress.state.metrics import StateCollector
from sandgate.egress.state.policy import canonical_address
from sandgate.egress.state.store import policies, records
from sandgate.egress.state.store.database import Database, parse_url
from sandgate.egress.state.tasks import ADDRESS_FRESHNESS_SECONDS, Task, TaskTable

log = logging.getLogger(__name__)

STORE_GRACE_SECONDS = 10.0
PRUNE_SECONDS = 60.0
STOP_SECONDS = 5.0


class State:
    """`tasks`, `audit` and `metrics` (a Prometheus registry, open to more collectors) exist from the start.

    `control_address` holds the bound port once started, so port 0 works. Audit lines also go to the file
    descriptor `audit_fd`, unless it is None. A `database_url` of the wrong form raises StartError.
    """

    def __init__(
        self,
        *,
        database_url: str,
        api_key: str,
        control_address: tuple[str, int],
        audit_retention_days: float = 30,
        llm_routes: Collection[str] = (),
        mcp_routes: Collection[str] = (),
        audit_fd: int | None = 1,
        audit_buffer_bytes: int = MAX_BUFFERED_BYTES,
        audit_task_bytes: int = TASK_BYTES_A_DAY,
        store_grace_seconds: float = STORE_GRACE_SECONDS,
    ) -> None:
        self.control_address = control_address
        self.api_key = api_key.strip()
        self.llm_routes = llm_routes
        self.mcp_routes = mcp_routes
        self.fault: str | None = None
        self.tasks = TaskTable()
        self.audit = Audit(audit_buffer_bytes)
        self.metrics = CollectorRegistry()
        self._database_url = parse_url(database_url)
        self._retention_seconds = audit_retention_days * 86_400
        self._audit_fd = audit_fd
        self._audit_task_bytes = audit_task_bytes
        self._store_grace_seconds = store_grace_seconds

    @property
    def refusal(self) -> str | None:
        """Why no new request may start (answer 503), or None. Check it before looking up the task."""
        if self.fault:
            return self.fault
        if not self._follower.trusted:
            return "the broker cannot reach its policy store"
        if self.audit.full:
            return "the broker cannot write its audit records"
        return None

    async def refresh(self) -> None:
        """Catch up with other replicas. Cheap to call on every failed look-up; it never raises."""
        await self._follower.refresh()

    async def arrival(self, task: Task, address: str) -> None:
        """A new pod of `task` has this peer address: drop any other task's hold on it. Raises StoreError."""
        address = canonical_address(address)
        # Any sandbox can call this at will, so it must not queue writes ahead of a revocation.
        asked_at = time.monotonic()
        await self.refresh()
        if self.tasks.confirmed_at < asked_at:
            raise StoreError("the policies cannot be read")
        if self.tasks.holder_of(address) in (None, task):
            return
        if await self.database.write.run(policies.release_address, address, task.id):
            await self.refresh()
            if self.database.shared:  # by then, no replica honours the hold, whether it has heard or not
                await asyncio.sleep(ADDRESS_FRESHNESS_SECONDS)

    async def start(self) -> None:
        """Migrate the store, load the policies and serve the control API. Raises StartError."""
        if not self.api_key:
            raise StartError("SANDGATE_API_KEY is not set: the control API never runs without a key")
        self.database = Database(self._database_url)
        self._follower = Follower(self.tasks, self.database, self._store_grace_seconds)
        try:
            await self.database.migrate()
            await self._follower.catch_up()
        except StoreError as error:
            self.database.close()
            raise StartError(f"database: {error}") from None
        self.audit_writer = AuditWriter(self.audit, self.database, self._audit_fd, self._audit_task_bytes)
        self.metrics.register(StateCollector(self.tasks, self.audit, self._follower))
        ProcessCollector(registry=self.metrics)
        self._jobs = [
            asyncio.create_task(job(), name=job.__name__)
            for job in (
                self._follower.poll_regularly,
                self._follower.expire_regularly,
                self.audit_writer.flush_regularly,
                self.audit_writer.write_store,
                self._prune_regularly,
            )
        ]
        for job in self._jobs:
            job.add_done_callback(self._note_end)
        await self._serve_control()

    async def stop(self) -> None:
        await self._control.cleanup()
        await self.audit_writer.close(STOP_SECONDS)
        for job in self._jobs:
            job.cancel()
        await asyncio.wait(self._jobs)
        self.database.close()

    def _note_end(self, job: asyncio.Task[None]) -> None:
        """Without any one of them, revocations or records would go missing, so access closes."""
        if not job.cancelled():
            self.fault = f"the broker's background job {job.get_name()} has ended"
            log.critical(self.fault, exc_info=job.exception())
            self.tasks.clear()

    async def _serve_control(self) -> None:
        self._control = web.AppRunner(ControlApi(self).application(), access_log=None, shutdown_timeout=2)
        await self._control.setup()
        host, port = self.control_address
        try:
            await web.TCPSite(self._control, host, port).start()
        except OSError as error:
            await self.stop()
            raise StartError(f"control_listen: cannot listen on {host}:{port}: {error.strerror}") from None
        self.control_address = (host, self._control.addresses[0][1])

    async def _prune_regularly(self) -> None:
        while True:
            self.audit_writer.forget_idle_tasks()
            try:
                await self.database.write.run(policies.prune)
                while await self.database.audit.run(records.prune, time.time() - self._retention_seconds):
                    await asyncio.sleep(0.02)
            except StoreError as error:
                log.warning("old records were not removed: %s", error)
            await asyncio.sleep(min(PRUNE_SECONDS, max(self._retention_seconds, 1)))
