"""Keeps warm pods started, and hands each to one request. Every replica does all of it."""

import asyncio
import hashlib
import json
import logging
import random
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

from sandgate.contract.answers import WARM_INSTANCE
from sandgate.provisioner import sandbox as keys
from sandgate.provisioner.cluster import Cluster
from sandgate.provisioner.concurrency import all_settled
from sandgate.provisioner.control_api import ControlApi
from sandgate.provisioner.errors import ApiError
from sandgate.provisioner.grants import compact, lark_task
from sandgate.provisioner.manifests import GATE, build_secret, build_service, request_annotations, sandbox_url
from sandgate.provisioner.metrics import Metrics
from sandgate.provisioner.mounts import MountPlan
from sandgate.provisioner.node_agents import AttachError, NodeAgents
from sandgate.provisioner.request import CreateRequest
from sandgate.provisioner.sandbox import Sandbox
from sandgate.provisioner.settings import Settings
from sandgate.provisioner.startup import Startup
from sandgate.provisioner.warm import Shape, build_warm_pod
from sandgate.provisioner.watcher import Watcher

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0
STARTING_AT_ONCE, MAX_SPARES = 3, 8
STUCK_SECONDS = 60  # after which a pod that is not ready holds up no other
QUIET_SECONDS, YIELD_SECONDS = 1, 10  # refilling waits for that long a pause in creates, but only so long
HALF_MADE_SECONDS = 30
START_SECONDS = SPARE_SECONDS = 900
PAUSE_AFTER_FAILURE_SECONDS = 10
REPLICA_LAG_SECONDS = 0.5  # by then no broker replica takes a revoked token for its old task's


class Pool:
    def __init__(
        self,
        settings: Settings,
        node_host: str,
        cluster: Cluster,
        control: ControlApi | None,
        startup: Startup,
        watcher: Watcher,
        agents: NodeAgents,
        metrics: Metrics,
    ) -> None:
        self.agents = agents
        self._settings = settings
        self._node_host = node_host
        self._cluster = cluster
        self._control = control
        self._startup = startup
        self._watcher = watcher
        self._metrics = metrics
        sizes = settings.pool.sizes if settings.pool else {}
        shapes = {Shape.usual(profile, settings).label(settings): profile for profile in sizes}
        self._wanted = {
            label: (Shape.usual(profile, settings), sizes[profile]) for label, profile in shapes.items()
        }
        self._ready: dict[str, list[Sandbox]] = {}  # by shape
        self._last_request = self._short_since = self._paused_until = 0.0

    def shape_of(self, request: CreateRequest, plan: MountPlan) -> Shape:
        return Shape.of(request, plan, request.profile_in(self._settings), self._settings)

    async def claim(self, request: CreateRequest, plan: MountPlan) -> Sandbox | None:
        """A pod that is now this request's alone, and as yet has neither folders nor policies."""
        if self._is_at_a_limit(request.user_id):  # a cold create is refused at no cost to the pool
            return None
        self._last_request = time.monotonic()
        ready = self._ready.get(self.shape_of(request, plan).label(self._settings), []) if self._ready else []
        while usable := [pod for pod in ready if pod.pod["spec"]["nodeName"] in self.agents.addresses]:
            spares = [pod for pod in usable if keys.SPARE in pod.annotations]
            # At random, so that replicas seldom try the same.
            ready.remove(warm := random.choice(spares or usable))
            now = {keys.CLAIMED_AT: f"{datetime.now(UTC):%FT%TZ}"}
            if claimed := await self._cluster.claim(
                warm, request.sandbox_id, request_annotations(request, self._settings) | now
            ):
                return claimed
        return None

    def _is_at_a_limit(self, user: str) -> bool:
        users = [each.live_user for each in self._watcher.seen.values() if each.live_user is not None]
        in_all, for_each = self._settings.max_sandboxes, self._settings.max_sandboxes_per_user
        return 0 < in_all <= len(users) or 0 < for_each <= users.count(user)

    async def prepare_spare(self, shape: Shape) -> Sandbox | None:
        """Starts one pod of any shape. It is removed if nobody claims it."""
        if self._settings.pool is None:
            raise ApiError(409, "the pool is off: pool.size is 0")
        if sum(keys.SPARE in pod.annotations for pod in await self._cluster.warm_pods()) >= MAX_SPARES:
            raise ApiError(429, f"{MAX_SPARES} spare pods are waiting already")
        return await self._start(shape, {keys.SPARE: "true"})

    async def run(self) -> None:
        while True:
            try:
                if not await self._look():
                    return
            except ApiError as error:
                log.warning("the pool is not up to date: %s", error)
            except Exception:
                log.exception("keeping the pool failed")
            await asyncio.sleep(LOOK_SECONDS * random.uniform(0.5, 1))

    async def _look(self) -> bool:
        """False once the pool is off, and no pod is left from when it was on."""
        settings = self._settings
        pods = [pod for pod in await self._cluster.warm_pods() if not pod.terminating]
        if not (settings.pool or pods):
            return False
        self.agents.addresses = await self._cluster.node_agents()
        ready = defaultdict(list)
        for pod in pods:
            if keys.WARM_URL in pod.annotations and not pod.ended:
                ready[shape_label(pod)].append(pod)
        self._ready = dict(ready)
        for label, (shape, _) in self._wanted.items():
            self._metrics.pool_pods.labels(shape.profile).set(len(ready[label]))
        # A replica that an upgrade is replacing would remove its successor's pods.
        template = await self._cluster.get("podtemplates", settings.pod_template)
        if template["metadata"].get("annotations", {}).get(keys.SETTINGS_EDITION) == settings.edition:
            kept = await self._trim(pods)
            await all_settled(*(self._ripen(pod) for pod in kept if keys.WARM_URL not in pod.annotations))
            await self._refill(kept)
        return True

    async def _trim(self, pods: list[Sandbox]) -> list[Sandbox]:
        """Replicas agree on the order, so each removes the same pods where together they made too many."""
        room = {label: size for label, (_, size) in self._wanted.items()}
        kept = []
        for pod in sorted(
            pods, key=lambda pod: (keys.WARM_URL not in pod.annotations, pod.created_at, pod.name)
        ):
            label, is_spare = shape_label(pod), keys.SPARE in pod.annotations
            if failure := start_failure(pod, time.time()):
                log.warning("the warm pod %s is replaced: %s", pod.name, failure)
                self._paused_until = time.monotonic() + PAUSE_AFTER_FAILURE_SECONDS
            elif self._settings.pool and (
                pod.age(time.time()) < SPARE_SECONDS if is_spare else room.get(label)
            ):
                kept.append(pod)
                room[label] = room.get(label, 0) - (not is_spare)
                continue
            await self._cluster.delete_warm_pod(pod)
        return kept

    async def _refill(self, kept: list[Sandbox]) -> None:
        now, held = time.monotonic(), [shape_label(pod) for pod in kept if keys.SPARE not in pod.annotations]
        missing = [
            shape for label, (shape, size) in self._wanted.items() for _ in range(size - held.count(label))
        ]
        if not missing:
            self._short_since = now
        is_busy = self._watcher.followers > 0 or now < self._last_request + QUIET_SECONDS
        if now < self._paused_until or (is_busy and now < self._short_since + YIELD_SECONDS):
            return
        starting = sum(
            keys.WARM_URL not in pod.annotations and pod.age(time.time()) < STUCK_SECONDS for pod in kept
        )
        count = min(len(missing), max((1 if is_busy else STARTING_AT_ONCE) - starting, 0))
        try:
            await all_settled(*(self._start(shape, {}) for shape in random.sample(missing, count)))
        except ApiError:
            self._paused_until = now + PAUSE_AFTER_FAILURE_SECONDS
            raise

    async def _start(self, shape: Shape, annotations: dict[str, str]) -> Sandbox | None:
        settings, cluster = self._settings, self._cluster
        assert settings.egress
        template, egress_service = await all_settled(
            cluster.get("podtemplates", settings.template_of(shape.profile)),
            cluster.get("services", settings.egress.service),
        )
        if template["metadata"].get("annotations", {}).get(keys.SETTINGS_EDITION) != settings.edition:
            raise ApiError(503, "an upgrade is changing the pool; try again shortly")
        manifest = build_warm_pod(template, shape, settings, egress_service)
        manifest["metadata"]["annotations"] |= annotations
        if not (made := await cluster.create("pods", manifest)):
            return None
        pod = Sandbox(made)
        try:
            return await self._let_run(pod)
        except ApiError:
            with suppress(ApiError):  # or it would hold a place until it counts as half made
                await cluster.delete_pod(pod)
            raise

    async def _let_run(self, pod: Sandbox) -> Sandbox | None:
        settings, cluster = self._settings, self._cluster
        assert self._control
        tasks = list({pod.id, lark_task(pod.id, settings.lark_mode) or pod.id})
        tokens = await self._control.register_warm(tasks, START_SECONDS)
        service = build_service(pod, settings.service_type)
        service["spec"]["selector"] = {keys.WARM_ID: pod.id}
        await all_settled(
            cluster.create("services", service), cluster.create("secrets", build_secret(pod, tokens))
        )
        hashes = {task: hashlib.sha256(token.encode()).hexdigest() for task, token in tokens.items()}
        return await cluster.patch(
            pod,
            {
                "metadata": {"annotations": {keys.WARM_TOKENS: compact(hashes)}, "managedFields": [{}]},
                "spec": {"schedulingGates": [{"name": GATE, "$patch": "delete"}]},
            },
        )

    async def _ripen(self, pod: Sandbox) -> None:
        """Marks a pod as ready once all of it works, and its token no longer does."""
        assert self._control
        if len(pod.running_containers) < len(pod.pod["spec"]["containers"]):
            return
        service = await self._cluster.find("services", pod.companion_name)
        if not (service and await self._startup.serves(pod, service)):
            return
        try:
            await self.agents.attach(pod, None)
        except AttachError as error:
            return log.warning("the warm pod %s cannot be used yet: %s", pod.name, error)
        await all_settled(
            *(
                self._control.revoke(task, WARM_INSTANCE)
                for task in json.loads(pod.annotations[keys.WARM_TOKENS])
            )
        )
        await asyncio.sleep(REPLICA_LAG_SECONDS)
        await self._cluster.annotate(pod, {keys.WARM_URL: sandbox_url(service, self._node_host)})


def shape_label(pod: Sandbox) -> str:
    return str(pod.pod["metadata"]["labels"][keys.SHAPE_LABEL])


def start_failure(pod: Sandbox, now: float) -> str | None:
    if keys.WARM_URL in pod.annotations:
        return "a container has ended" if pod.ended else None
    if pod.age(now) > (START_SECONDS if keys.WARM_TOKENS in pod.annotations else HALF_MADE_SECONDS):
        return "it has not started in time"
    return pod.start_failure() or ("a container has ended" if pod.ended else None)
