"""The control API. It reads and writes the store, so every replica gives the same answers."""

import hmac
from collections.abc import AsyncIterator, Mapping
from time import time

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from sandgate.egress.control.answers import answer, failure, timestamp
from sandgate.egress.control.metrics import StateCollector
from sandgate.egress.control.stored_keys import StoredKeys
from sandgate.egress.keys.route import Route
from sandgate.egress.state import State
from sandgate.egress.state.audit import NO_TASK
from sandgate.egress.state.errors import RequestError, StartError, StoreError
from sandgate.egress.state.requests import HostChange, Policy, Renewals, checked_task_id
from sandgate.egress.state.store import policies, records
from sandgate.egress.state.tasks import TaskRow
from sandgate.egress.state.tokens import hash_token

MAX_BODY_BYTES = 4 << 20
DEFAULT_PAGE_RECORDS = 500
MAX_PAGE_RECORDS = 10_000
RENEWALS_PER_TRANSACTION = 200  # a revocation waits for at most one of these
OPEN_PATHS = ("/health", "/alive", "/metrics")


class ControlApi:
    """`metrics` is open to more collectors. Raises StartError."""

    def __init__(self, state: State, api_key: str, routes: Mapping[tuple[str, str], Route]) -> None:
        self._state = state
        self._api_key = api_key.strip()
        if not self._api_key:
            raise StartError("SANDGATE_API_KEY is not set: the control API never runs without a key")
        self._key_hash = hash_token(self._api_key)
        self._routes = routes
        self._keys = StoredKeys(state.vault, (route.credential for route in routes.values()))
        self.metrics = CollectorRegistry()
        self.metrics.register(StateCollector(state))
        ProcessCollector(registry=self.metrics)

    async def start(self, host: str, port: int) -> int:
        """Call it once the state has started. Returns the port, which may be given as 0."""
        self._database = self._state.database
        self._runner = web.AppRunner(self._application(), access_log=None, shutdown_timeout=2)
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port).start()
        except OSError as error:
            await self.stop()
            raise StartError(f"control_listen: cannot listen on {host}:{port}: {error.strerror}") from None
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    def _application(self) -> web.Application:
        application = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY_BYTES)
        policy = "/broker/tasks/{id}/policy"
        application.add_routes(
            [
                web.get("/health", self._health),
                web.get("/alive", self._alive),
                web.get("/metrics", self._metrics),
                web.get("/broker/tasks", self._list),
                web.post("/broker/renewals", self._renew),
                web.get("/broker/tasks/{id}/audit", self._audit),
                web.get(policy, self._show),
                web.post(policy, self._register),
                web.patch(policy, self._change_hosts),
                web.delete(policy, self._revoke),
                *self._keys.routes(),
            ]
        )
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        offered = hash_token(request.headers.get("X-API-Key", ""))
        if request.path not in OPEN_PATHS and not hmac.compare_digest(offered, self._key_hash):
            return failure(401, "X-API-Key is missing or wrong")
        try:
            return await handler(request)
        except RequestError as error:
            return failure(400, str(error))
        except StoreError as error:
            return failure(503, f"the store is unavailable: {error}")
        except web.HTTPClientError as error:
            return failure(error.status, error.text or error.reason)

    async def _health(self, request: web.Request) -> web.Response:
        trouble = self._state.trouble
        return failure(503, trouble) if trouble else answer({"status": "ok"})

    async def _alive(self, request: web.Request) -> web.Response:
        """Fails only for what a restart cures."""
        fault = self._state.fault
        return failure(503, fault) if fault else answer({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        body = generate_latest(self.metrics)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _register(self, request: web.Request) -> web.Response:
        task_id = task_id_of(request)
        policy = Policy.parse(await request.read())
        policy.check(self._routes)
        token, expires_at = await self._database.write.run(policies.register, task_id, policy, self._api_key)
        await self._state.refresh()
        return answer({"task_id": task_id, "token": token, "expires_at": timestamp(expires_at)})

    async def _show(self, request: web.Request) -> web.Response:
        task_id = task_id_of(request)
        return policy_answer(task_id, await self._database.read.run(policies.find_live, task_id))

    async def _change_hosts(self, request: web.Request) -> web.Response:
        task_id = task_id_of(request)
        change = HostChange.parse(await request.read())
        row = await self._database.write.run(policies.change_hosts, task_id, change)
        await self._state.refresh()
        return policy_answer(task_id, row)

    async def _revoke(self, request: web.Request) -> web.Response:
        task_id = task_id_of(request)
        revoked = await self._state.revoke(task_id, request.query.get("instance"))
        return answer({"task_id": task_id, "revoked": revoked})

    async def _renew(self, request: web.Request) -> web.Response:
        body = Renewals.parse(await request.read())
        missing: dict[str, bool] = {}
        for start in range(0, len(body.tasks), RENEWALS_PER_TRANSACTION):
            missing |= await self._database.write.run(
                policies.renew,
                body.tasks[start : start + RENEWALS_PER_TRANSACTION],
                body.ttl_seconds,
                body.address_ttl_seconds or body.ttl_seconds,
            )
        await self._state.refresh()
        return answer(
            {"missing": list(missing), "lapsed": [task for task, lapsed in missing.items() if lapsed]}
        )

    async def _list(self, request: web.Request) -> web.StreamResponse:
        """Sent page by page: all the policies at once can be tens of megabytes."""
        pages = self._task_pages(with_denials=request.query.get("denials") in ("1", "true"))
        first = await anext(pages, b"")
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        await response.write(b'{"tasks":[' + first)
        try:
            async for page in pages:
                await response.write(b"," + page)
        except StoreError as error:  # too late for a status: break the connection
            raise ConnectionAbortedError(str(error)) from None
        await response.write_eof(b"]}")
        return response

    async def _task_pages(self, *, with_denials: bool) -> AsyncIterator[bytes]:
        if with_denials:
            await self._state.audit_writer.settle(timeout=1)
        after = ""
        while rows := await self._database.read.run(policies.list_live, after):
            described = [describe(row) for row in rows]
            if with_denials:
                denials = await self._database.read.run(records.recent_denials, rows)
                for task, recent in zip(described, denials, strict=True):
                    task["recent_denials"] = recent
            yield b",".join(map(orjson.dumps, described))
            after = rows[-1].task_id

    async def _audit(self, request: web.Request) -> web.Response:
        task_id = NO_TASK if request.match_info["id"] == NO_TASK else task_id_of(request)
        view = request.query.get("decision", records.ALL)
        if view not in (records.ALL, records.DENY):
            raise RequestError("decision: the only filter is 'deny'")
        cursor = records.Cursor.parse(request.query.get("after"), view)
        limit = page_limit(request.query.get("limit", str(DEFAULT_PAGE_RECORDS)))
        await self._state.audit_writer.settle(timeout=1)
        page = await self._database.read.run(records.read_page, task_id, cursor, limit)
        return answer(
            {
                "records": [orjson.Fragment(line) for line in page.lines],
                "next": str(page.end) if page.more else None,
                "resume": str(page.end),
            }
        )


def task_id_of(request: web.Request) -> str:
    return checked_task_id(request.match_info["id"])


def page_limit(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text) > 0):
        raise RequestError("limit: must be a whole number above 0")
    return min(int(text), MAX_PAGE_RECORDS)


def describe(row: TaskRow) -> dict[str, object]:
    return {
        "task_id": row.task_id,
        **orjson.loads(row.policy),
        "instance": row.instance or None,
        "client_address": row.client_address if row.address_expires_at > time() else None,
        "tokens_used": row.tokens_used,
        "created_at": timestamp(row.created_at),
        "expires_at": timestamp(row.expires_at),
    }


def policy_answer(task_id: str, row: TaskRow | None) -> web.Response:
    return answer(describe(row)) if row else failure(404, f"task {task_id} has no live policy")
