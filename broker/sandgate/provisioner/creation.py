"""Makes a sandbox. Replicas and duplicate requests race freely: creating the Pod decides who wins."""

import asyncio
import logging
import random
import time
from contextlib import suppress

from sandgate.contract.answers import SandboxInfo
from sandgate.provisioner.cluster import Cluster
from sandgate.provisioner.concurrency import all_settled
from sandgate.provisioner.control_api import ControlApi
from sandgate.provisioner.decisions import conflict, limit_refusal, request_refusal
from sandgate.provisioner.errors import ApiError
from sandgate.provisioner.manifests import build_pod, build_secret, build_service, gate_lifting, sandbox_url
from sandgate.provisioner.metrics import Metrics
from sandgate.provisioner.mounts import MountPlan, plan_mounts
from sandgate.provisioner.node_agents import AttachError
from sandgate.provisioner.pool import Pool
from sandgate.provisioner.removal import Remover
from sandgate.provisioner.request import CreateRequest
from sandgate.provisioner.sandbox import ANSWERED, POLICIES, THREAD, URL, USER, WARM_URL, Manifest, Sandbox
from sandgate.provisioner.settings import Settings
from sandgate.provisioner.startup import StartError, Startup, deleted_meanwhile
from sandgate.provisioner.watcher import Watcher

log = logging.getLogger(__name__)

TAKE_OVER_SECONDS = 4  # after which the maker of a gated pod is presumed dead
GIVE_UP_SECONDS = 25  # the Gateway waits 30 s


class Contested(ApiError):
    """Two pods were given one id. Whoever sees that gives its own up, so at most one goes on."""


class Creator:
    def __init__(
        self,
        settings: Settings,
        node_host: str,
        cluster: Cluster,
        control: ControlApi | None,
        remover: Remover,
        startup: Startup,
        watcher: Watcher,
        pool: Pool,
        metrics: Metrics,
    ) -> None:
        self._settings = settings
        self._node_host = node_host
        self._cluster = cluster
        self._control = control
        self._remover = remover
        self._startup = startup
        self._watcher = watcher
        self._pool = pool
        self._metrics = metrics

    async def create(self, request: CreateRequest) -> tuple[SandboxInfo, bool]:
        """The answer, and whether this request made the sandbox."""
        began = time.monotonic()
        if refusal := request_refusal(request, self._settings):
            raise refusal
        sandbox, service, made = await self._obtain(request, plan_mounts(request, self._settings.storage))
        if made and self._settings.pool:
            self._metrics.pool_requests.labels("hit" if sandbox.pooled else "miss").inc()
        if service is None:
            self._metrics.claim_seconds.observe(time.monotonic() - began)
            return sandbox.describe(), made
        try:
            return await self._startup.wait(sandbox, service, began + self._settings.start_wait_seconds), made
        except ApiError as error:
            if isinstance(error, StartError) or (made and error.status >= 500):
                await self._abandon(sandbox)
            raise

    async def prepare_spare(self, request: CreateRequest) -> Sandbox | None:
        if refusal := request_refusal(request, self._settings):
            raise refusal
        return await self._pool.prepare_spare(
            self._pool.shape_of(request, plan_mounts(request, self._settings.storage))
        )

    async def _obtain(self, request: CreateRequest, plan: MountPlan) -> tuple[Sandbox, Manifest | None, bool]:
        """With the Service at which to wait for it; a pod that this request has claimed needs no waiting."""
        give_up, may_claim = time.monotonic() + GIVE_UP_SECONDS, True
        # A new pod's id is checked afterwards anyway, so the first try need not wait for a look.
        must_look = any(each.id == request.sandbox_id for each in self._watcher.seen.values())
        while time.monotonic() < give_up:
            existing = await self._cluster.sandbox(request.sandbox_id) if must_look else None
            must_look = True
            try:
                if existing is None:
                    if may_claim and (claimed := await self._pool.claim(request, plan)):
                        may_claim = False  # what went wrong with one would use up the rest
                        if equipped := await self._equip(claimed, plan):
                            return equipped, None, True
                        continue
                    if pod := await self._cluster.create("pods", await self._assemble(request, plan)):
                        return *await self._finish(Sandbox(pod)), True
                elif not existing.ended and (reason := conflict(request, existing)):
                    raise ApiError(409, reason)
                elif existing.gated and not existing.ended:
                    if existing.age(time.time()) > TAKE_OVER_SECONDS * (3 if existing.pooled else 1):
                        if not existing.pooled:
                            return *await self._finish(existing), False
                        await self._remover.make_room(existing)  # nobody knows what it has been given
                elif existing.viable and (
                    service := await self._cluster.find("services", existing.companion_name)
                ):
                    return existing, service, False
                else:
                    await self._remover.make_room(existing)
            except Contested:
                await asyncio.sleep(random.uniform(0, 0.2))
            await asyncio.sleep(0.05 if existing is None or existing.gated else 0.01)
        raise ApiError(503, f"the pod name {self._settings.pod_name(request.sandbox_id)} is still taken")

    async def _equip(self, claimed: Sandbox, plan: MountPlan) -> Sandbox | None:
        """Gives a claimed pod its folders and policies, or removes it. None if a cold one may do better."""
        try:
            await all_settled(self._check_limits(claimed), self._pool.agents.attach(claimed, plan))
            await all_settled(self._register(claimed), self._record(claimed))
            ready = {URL: claimed.annotations[WARM_URL], ANSWERED: "true", POLICIES: None}
            sandbox = await self._cluster.annotate(claimed, ready)
            if not sandbox or sandbox.terminating:
                await self._remove_displaced_successor(claimed)
                raise deleted_meanwhile(claimed)
            if sandbox.ended:
                raise AttachError(sandbox.pod["spec"]["nodeName"], "a container has ended")
        except ApiError as error:
            with suppress(ApiError):  # the watch ends its tasks, and else the reaper does
                await self._cluster.delete_pod(claimed)
            # A 400 can come from a broker that an upgrade has yet to replace.
            if not (isinstance(error, AttachError) or error.status == 400):
                raise
            log.warning("sandbox %s starts cold: %s", claimed.id, error)
            return None
        log.info("created sandbox %s from the pool", sandbox.id)
        return sandbox

    async def _assemble(self, request: CreateRequest, plan: MountPlan) -> Manifest:
        """Reads the template each time, so that an upgrade applies to the very next sandbox."""
        egress, profile = self._settings.egress, request.profile_in(self._settings)
        template, egress_service = await all_settled(
            self._cluster.get("podtemplates", self._settings.template_of(profile)),
            self._cluster.get("services", egress.service) if egress else asyncio.sleep(0),
        )
        return build_pod(template, request, plan, self._settings, egress_service)

    async def _finish(self, gated: Sandbox) -> tuple[Sandbox, Manifest]:
        """Gives a gated pod what it needs and lets it run, or leaves nothing behind."""
        try:
            await self._check_limits(gated)
            service, tokens = await all_settled(self._ensure_service(gated), self._register(gated))
            if service and tokens:
                await all_settled(
                    self._cluster.create("secrets", build_secret(gated, tokens)), self._record(gated)
                )
            sandbox = service and await self._cluster.patch(
                gated, gate_lifting(sandbox_url(service, self._node_host))
            )
            if not sandbox or sandbox.terminating:
                await self._remove_displaced_successor(gated)
                raise deleted_meanwhile(gated)
        except ApiError:
            await self._abandon(gated)
            raise
        log.info("created sandbox %s", sandbox.id)
        return sandbox, service

    async def _check_limits(self, gated: Sandbox) -> None:
        listed = await self._cluster.unfinished_sandboxes(since=gated)
        if not any(sandbox.uid == gated.uid for sandbox in listed):
            raise deleted_meanwhile(gated)
        if any(each.id == gated.id and each.uid != gated.uid and not each.terminating for each in listed):
            raise Contested(503, f"sandbox {gated.id} is being made twice")
        if reason := limit_refusal(gated, listed, self._settings):
            raise ApiError(429, reason)

    async def _ensure_service(self, gated: Sandbox) -> Manifest | None:
        """None if it has been deleted again, along with its pod."""
        created = await self._cluster.create("services", build_service(gated, self._settings.service_type))
        return created or await self._cluster.find("services", gated.companion_name)

    async def _register(self, gated: Sandbox) -> dict[str, str]:
        if POLICIES not in gated.annotations:
            return {}
        if self._control is None:
            raise ApiError(503, "an upgrade is changing egress.enabled; try again shortly")
        return await self._control.register(gated)

    async def _record(self, gated: Sandbox) -> None:
        assert self._control
        user, thread = gated.annotations[USER], gated.annotations[THREAD]
        details = {"profile": gated.profile, "thread": thread, "image": gated.container["image"]}
        await self._control.note("create", gated.id, gated.uid, user, **details)

    async def _remove_displaced_successor(self, late: Sandbox) -> None:
        """A registration that arrives after its pod was replaced kills the new pod's token for good."""
        successor = await self._cluster.sandbox(late.id)
        if self._control and successor and successor.viable and await self._control.renew([successor]):
            log.warning("removing sandbox %s, whose policy a late duplicate request displaced", late.id)
            await self._remover.remove(successor)

    async def _abandon(self, sandbox: Sandbox) -> None:
        """Unless a duplicate request has meanwhile handed it to the Gateway."""
        try:
            current = await self._cluster.refreshed(sandbox)
            if not (current and current.answered and current.viable):
                await self._remover.remove(sandbox)
        except ApiError as error:
            log.warning("sandbox %s is left to the reaper: %s", sandbox.id, error)
