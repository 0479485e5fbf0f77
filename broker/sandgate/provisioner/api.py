"""DeerFlow's provisioner API, with a sandbox's approvals."""

import hmac
import logging
import re
import time
from collections.abc import Callable, Mapping

import orjson
from fastapi import Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sandgate.contract import answers
from sandgate.contract.openapi import Operation, openapi
from sandgate.contract.policy import RequestError, Verdict
from sandgate.provisioner.cluster import Cluster
from sandgate.provisioner.control_api import ControlApi
from sandgate.provisioner.creation import Creator
from sandgate.provisioner.errors import ApiError
from sandgate.provisioner.metrics import Metrics
from sandgate.provisioner.removal import Remover
from sandgate.provisioner.request import SANDBOX_ID, CreateRequest
from sandgate.provisioner.settings import LarkMode
from sandgate.provisioner.startup import Startup
from sandgate.provisioner.watcher import Watcher

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 128 << 10  # the policy has to fit in the pod's annotations


def build_api(
    api_key: str,
    lark_mode: LarkMode,
    cluster: Cluster,
    control: ControlApi | None,
    creator: Creator,
    startup: Startup,
    remover: Remover,
    watcher: Watcher,
    metrics: Metrics,
    jobs: Mapping[str, Callable[[], bool]],
) -> FastAPI:
    """`jobs` says of each background job whether it still runs."""

    async def require_key(request: Request) -> None:
        if not hmac.compare_digest(request.headers.get("X-API-Key", "").encode(), api_key.encode()):
            raise ApiError(401, "X-API-Key is missing or wrong")

    app = FastAPI(openapi_url=None)

    @app.exception_handler(ApiError)
    async def refuse(request: Request, error: ApiError) -> Response:
        if error.status != 404:  # the Gateway logs only the status, so the cause has to be here
            log.warning("%s %r: %d %r", request.method, request.url.path, error.status, str(error))
        return answer({"detail": str(error)}, error.status, error.headers)

    async def health() -> Response:
        """Fails if the sweep or the watch on pods has died."""
        for name, runs in jobs.items():
            if not runs():
                raise ApiError(503, f"the {name} has ended")
        return answer({"status": "ok"})

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json")
    async def document() -> Response:
        return answer(openapi("Sandgate's provisioner", operations, "detail"))

    async def capabilities() -> Response:
        """How sandboxes get lark-cli."""
        return answer(
            {"lark_cli_init_image": lark_mode != "disabled", "lark_cli_broker_image": lark_mode == "broker"}
        )

    async def create(request: Request) -> Response:
        """Make a sandbox, or find the one that the request describes."""
        began = time.monotonic()
        try:
            sandbox, made = await creator.create(CreateRequest.parse(await bounded_body(request)))
        except ApiError as error:
            refusal = "limited" if error.status == 429 else "refused"
            metrics.creates.labels(refusal if error.status < 500 else "failed").inc()
            raise
        outcome = "pending" if sandbox["status"] != "Running" else "created" if made else "existing"
        metrics.creates.labels(outcome).inc()
        if outcome == "created":
            metrics.create_seconds.observe(time.monotonic() - began)
        return answer(sandbox)

    async def prepare_spare(request: Request) -> Response:
        """Start one warm pod that could serve this create request. Verification uses it."""
        spare = await creator.prepare_spare(CreateRequest.parse(await bounded_body(request)))
        return answer({"pod": spare and spare.name})

    async def list_all() -> Response:
        """The sandboxes that are usable."""
        sandboxes = await watcher.usable_sandboxes()
        return answer({"sandboxes": sandboxes, "count": len(sandboxes)})

    async def show(sandbox_id: str) -> Response:
        """One sandbox, if it is usable."""
        sandbox = await cluster.sandbox(sandbox_id)
        service = await cluster.find("services", sandbox.companion_name) if sandbox else None
        if not (sandbox and service and (sandbox := await startup.confirmed(sandbox, service))):
            raise ApiError(404, f"there is no usable sandbox {sandbox_id!r}")
        return answer(sandbox.describe())

    async def presence(sandbox_id: str) -> Response:
        """Whether its pod exists, in any state."""
        sandbox = await cluster.sandbox(sandbox_id)
        return answer(
            {"sandbox_id": sandbox_id, "exists": bool(sandbox), "container_id": sandbox and sandbox.uid}
        )

    async def delete(sandbox_id: str) -> Response:
        """Remove a sandbox. Its user's files stay."""
        if sandbox := await cluster.sandbox(sandbox_id):
            await remover.remove(sandbox)
            log.info("deleted sandbox %s", sandbox_id)
        return answer(
            {"ok": True, "sandbox_id": sandbox_id, "existed": bool(sandbox and not sandbox.terminating)}
        )

    async def approvals(sandbox_id: str) -> Response:
        """A sandbox's open approvals, for a client that cannot reach the broker."""
        can_have_any = re.fullmatch(SANDBOX_ID, sandbox_id)
        return answer(await control.approvals(sandbox_id) if control and can_have_any else {"approvals": []})

    async def answer_approval(sandbox_id: str, approval_id: str, request: Request) -> Response:
        """Answer one of a sandbox's approvals."""
        if not (control and re.fullmatch(SANDBOX_ID, sandbox_id) and approval_id.isalnum()):
            raise ApiError(404, f"sandbox {sandbox_id!r} has no such approval")
        try:
            verdict = Verdict.parse(await bounded_body(request))
        except RequestError as error:
            raise ApiError(400, str(error)) from None
        return answer(await control.answer(sandbox_id, approval_id, verdict))

    one = "/api/sandboxes/{sandbox_id}"
    operations = [
        Operation("POST", "/api/sandboxes", create, answers.SandboxInfo, CreateRequest),
        Operation("GET", "/api/sandboxes", list_all, answers.Sandboxes),
        Operation("GET", one, show, answers.SandboxInfo),
        Operation("DELETE", one, delete, answers.Deletion),
        Operation("GET", f"{one}/presence", presence, answers.Presence),
        Operation("GET", f"{one}/approvals", approvals, answers.Approvals),
        Operation("POST", f"{one}/approvals/{{approval_id}}", answer_approval, answers.Approval, Verdict),
        Operation("POST", "/api/pool/spares", prepare_spare, answers.Spare, CreateRequest),
        Operation("GET", "/api/capabilities", capabilities, answers.Capabilities),
        Operation("GET", "/health", health, answers.Health, needs_key=False),
    ]
    for each in operations:
        checks = [Depends(require_key)] if each.needs_key else []
        app.add_api_route(each.path, each.handler, methods=[each.method], dependencies=checks)
    return app


async def bounded_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise ApiError(413, f"body: larger than {MAX_BODY_BYTES >> 10} KiB")
    return bytes(body)


def answer(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(body), status, headers, "application/json")
