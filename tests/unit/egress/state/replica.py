"""A running State with a client for its control API."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from sandgate.egress.control.api import ControlApi
from sandgate.egress.llm.route import LlmRoute
from sandgate.egress.llm.settings import LlmSettings
from sandgate.egress.mcp.route import McpRoute
from sandgate.egress.mcp.settings import McpSettings
from sandgate.egress.rest.route import RestRoute
from sandgate.egress.rest.settings import RestSettings
from sandgate.egress.state import State

API_KEY = "test-api-key"


class Replica:
    def __init__(self, state, session, address):
        self.address = address
        self.state = state
        self.tasks = state.tasks
        self.session = session
        self.url = "http://{}:{}".format(*address)

    async def call(self, method, path, body=None, expect=200, **query):
        async with self.session.request(method, self.url + path, json=body, params=query) as response:
            assert response.status == expect, await response.text()
            return await response.json()

    async def policy(self, method, task_id, body=None, **options):
        return await self.call(method, f"/broker/tasks/{task_id}/policy", body, **options)

    async def register(self, task_id="a", **policy):
        return (await self.policy("POST", task_id, policy))["token"]

    async def task(self, task_id="a", **policy):
        return self.tasks.by_token(await self.register(task_id, **policy))

    async def renew(self, *tasks, **options):
        return (await self.call("POST", "/broker/renewals", {"tasks": tasks, **options}))["missing"]

    async def audit(self, task_id="a", **query):
        return await self.call("GET", f"/broker/tasks/{task_id}/audit", **query)

    async def metrics(self):
        async with self.session.get(self.url + "/metrics", headers={"X-API-Key": ""}) as response:
            return await response.text()

    def record(self, task, host="example.com", decision="allow", **extra):
        self.state.audit.record(task, "GET", host, 443, decision, "a reason", 200, 10, 20, 0.0015, extra)


@asynccontextmanager
async def running(database_url, api_key=API_KEY, control_address=("127.0.0.1", 0), **settings):
    state = State(database_url=database_url, **{"audit_fd": None, **settings})
    upstream, vault = "https://api.example.com", state.vault
    routes = [
        LlmRoute("openai", LlmSettings(upstream=upstream, per_user=True), vault, state.caps),
        McpRoute("docs", McpSettings(upstream=upstream), vault),
        RestRoute("code", RestSettings(hosts=["example.com"], per_user=True), vault),
    ]
    control = ControlApi(state, api_key, {(route.kind, route.name): route for route in routes})
    async with AsyncExitStack() as stack:
        await state.start()
        stack.push_async_callback(state.stop)
        port = await control.start(*control_address)
        stack.push_async_callback(control.stop)
        session = await stack.enter_async_context(
            aiohttp.ClientSession(headers={"X-API-Key": api_key.strip()})
        )
        yield Replica(state, session, (control_address[0], port))


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)
