"""DeerFlow's provisioner API."""

import hmac
import logging
import time
from collections.abc import Callable, Mapping

import orjson
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sandgate.provisioner.cluster import Cluster
from sandgate.provisioner.creation import Creator
from sandgate.provisioner.errors import ApiError
from sandgate.provisioner.metrics import Metrics
from sandgate.provisioner.removal import Remover
from sandgate.provisioner.request import CreateRequest
from sandgate.provisioner.settings import LarkMode
from sandgate.provisioner.startup import Startup

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 128 << 10  # the policy has to fit in the pod's annotations


def build_api(
    api_key: str,
    lark_mode: LarkMode,
    cluster: Cluster,
    creator: Creator,
    startup: Startup,
    remover: Remover,
    metrics: Metrics,
    jobs: Mapping[str, Callable[[], bool]],
) -> FastAPI:
    """`jobs` says of each background job whether it still runs."""

    async def require_key(request: Request) -> None:
        if not hmac.compare_digest(request.headers.get("X-API-Key", "").encode(), api_key.encode()):
            raise ApiError(401, "X-API-Key is missing or wrong")

    app = FastAPI(openapi_url=None)
    api = APIRouter(prefix="/api", dependencies=[Depends(require_key)])

    @app.exception_handler(ApiError)
    async def refuse(request: Request, error: ApiError) -> Response:
        if error.status != 404:  # the Gateway logs only the status, so the cause has to be here
            log.warning("%s %r: %d %r", request.method, request.url.path, error.status, str(error))
        return answer({"detail": str(error)}, error.status, error.headers)

    @app.get("/health")
    async def health() -> Response:
        for name, runs in jobs.items():
            if not runs():
                raise ApiError(503, f"the {name} has ended")
        return answer({"status": "ok"})

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @api.get("/capabilities")
    async def capabilities() -> Response:
        return answer(
            {"lark_cli_init_image": lark_mode != "disabled", "lark_cli_broker_image": lark_mode == "broker"}
        )

    @api.post("/sandboxes")
    async def create(request: Request) -> Response:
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

    @api.get("/sandboxes")
    async def list_all() -> Response:
        sandboxes = [sandbox.describe() for sandbox in await cluster.sandboxes() if sandbox.usable]
        return answer({"sandboxes": sandboxes, "count": len(sandboxes)})

    @api.get("/sandboxes/{sandbox_id}")
    async def show(sandbox_id: str) -> Response:
        sandbox = await cluster.sandbox(sandbox_id)
        service = await cluster.find("services", sandbox.companion_name) if sandbox else None
        if not (sandbox and service and (sandbox := await startup.confirmed(sandbox, service))):
            raise ApiError(404, f"there is no usable sandbox {sandbox_id!r}")
        return answer(sandbox.describe())

    @api.get("/sandboxes/{sandbox_id}/presence")
    async def presence(sandbox_id: str) -> Response:
        sandbox = await cluster.sandbox(sandbox_id)
        return answer(
            {"sandbox_id": sandbox_id, "exists": bool(sandbox), "container_id": sandbox and sandbox.uid}
        )

    @api.delete("/sandboxes/{sandbox_id}")
    async def delete(sandbox_id: str) -> Response:
        if sandbox := await cluster.sandbox(sandbox_id):
            await remover.remove(sandbox)
            log.info("deleted sandbox %s", sandbox_id)
        return answer({"ok": True, "sandbox_id": sandbox_id})

    app.include_router(api)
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
