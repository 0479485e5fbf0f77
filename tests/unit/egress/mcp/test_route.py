"""The official MCP client and server, with a real broker process between them."""

import asyncio
import json
import tracemalloc
from contextlib import ExitStack, asynccontextmanager, suppress

import httpx2
import psutil
import pytest
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from sandgate.egress.mcp.requests import parse_messages
from tests.unit.egress.mcp.mcp_server import Events, serving, tools
from tests.unit.egress.pieces import done, unmetered
from tests.unit.egress.running import eventually, running_broker

ACCEPT = {"Accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
WITH_SESSIONS = [("stream", "legacy"), ("sse", "legacy")]
EVERY_WAY = [*WITH_SESSIONS, ("json", "legacy"), ("stream", "auto"), ("sse-undeclared", "legacy")]


@pytest.fixture(scope="module")
def servers(certificates, key_file):
    applications = {
        "stream": tools().streamable_http_app(event_store=Events(), retry_interval=20),
        "json": tools().streamable_http_app(json_response=True),
        "sse": tools().sse_app(),
    }
    key, certificate = key_file.read_text().strip(), certificates / "server.pem"
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(serving(app, key, certificate)) for name, app in applications.items()
        }


@pytest.fixture(scope="module")
def mcp_routes(servers, certificates, key_file):
    def route(server, path, **more):
        files = {"key_file": key_file, "ca_file": certificates / "ca.pem"}
        return {"upstream": servers[server].origin + path, **files, **more}

    return {
        "stream": route("stream", "/mcp"),
        "json": route("json", "/mcp"),
        "narrow": route("json", "/mcp", tools=["add", "greet"]),
        "sse": route("sse", "/sse", transport="sse"),
        "sse-undeclared": route("sse", "/sse"),
    }


@pytest.fixture(scope="module")
def broker(tmp_path_factory, mcp_routes):
    with running_broker(tmp_path_factory.mktemp("broker"), mcp=mcp_routes) as broker:
        yield broker


@pytest.fixture
def task_defaults(mcp_routes, servers, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for server in servers.values():
        server.received.clear()
    return {"mcp": list(mcp_routes)}


@pytest.fixture
def upstream_saw(servers):
    return lambda: repr([server.received for server in servers.values()])


@asynccontextmanager
async def connected(task, route, mode="legacy", **options):
    url = f"{task.broker.url}/mcp/{route}"
    async with httpx2.AsyncClient(headers=task.headers, timeout=30) as http:
        sse = route.startswith("sse")
        transport = (
            sse_client(url, task.headers, 30) if sse else streamable_http_client(url, http_client=http)
        )
        async with Client(transport, mode=mode, read_timeout_seconds=30, cache=None, **options) as client:
            yield client


async def listed(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def text_of(call):
    return (await call).content[0].text


def rpc(method, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def post(task, target, message, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return task.http.post(target, json=message, headers=ACCEPT | headers)


def open_session(task, route):
    return post(task, f"/mcp/{route}", rpc("initialize", **HELLO)).headers["mcp-session-id"]


def next_field(lines, name):
    return next(line for line in lines if line.startswith(f"{name}: ")).removeprefix(f"{name}: ")


@pytest.mark.parametrize(("route", "mode"), EVERY_WAY)
async def test_tools_work_with_the_key_added_and_masked(route, mode, task, servers, upstream_saw):
    async with connected(task, route, mode) as client:
        assert client.protocol_version.startswith("2026") == (mode == "auto")
        assert {"add", "erase"} <= set(await listed(client))
        assert await text_of(client.call_tool("add", {"a": 20, "b": 22})) == "42"
        assert await text_of(client.call_tool("echo_key")) == "Bearer " + "*" * len(servers["sse"].key)
    assert task.token not in upstream_saw()
    eventually(lambda: {"add", "echo_key"} <= {record.get("tool") for record in task.audit()})


@pytest.mark.parametrize(("route", "mode"), EVERY_WAY)
async def test_other_tools_are_hidden_and_refused(route, mode, new_task, upstream_saw):
    task = new_task(mcp_tools={route: ["add"]})
    async with connected(task, route, mode) as client:
        assert await listed(client) == ["add"]
        with pytest.raises(MCPError, match="tool not allowed: 'erase'"):
            await client.call_tool("erase")
        assert await text_of(client.call_tool("add", {"a": 1, "b": 2})) == "3"
    assert "erase" not in upstream_saw()
    [record] = eventually(lambda: [record for record in task.audit() if record.get("tool") == "erase"])
    assert (record["decision"], record["reason"], record["route"]) == ("deny", "tool not allowed", route)


async def test_a_policy_narrows_a_routes_list_but_cannot_widen_it(new_task):
    async with connected(new_task(), "narrow") as client:
        assert await listed(client) == ["add", "greet"]
    async with connected(new_task(mcp_tools={"narrow": ["add", "erase"]}), "narrow") as client:
        assert await listed(client) == ["add"]


async def test_an_open_session_follows_a_new_policy(task):
    async with connected(task, "sse") as client:
        assert "erase" in await listed(client)
        task.broker.allow(task.id, mcp=["sse"], mcp_tools={"sse": []})
        assert await listed(client) == []


@pytest.mark.parametrize(("route", "mode"), WITH_SESSIONS)
async def test_the_server_can_ask_and_notify(route, mode, task):
    progress, notified = [], asyncio.Event()

    async def answer(_context, _params):
        return ElicitResult(action="accept", content={"name": "sandbox"})

    async def on_progress(done, total, _message):
        progress.append((done, total))

    async def on_message(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            notified.set()

    async with connected(
        task, route, mode, elicitation_callback=answer, message_handler=on_message
    ) as client:
        await client.call_tool("add", {"a": 1, "b": 2}, progress_callback=on_progress)
        assert await text_of(client.call_tool("greet")) == "hello sandbox"
        for _ in range(20):  # the client opens its stream for notifications in the background
            await client.call_tool("announce")
            with suppress(TimeoutError):
                await asyncio.wait_for(notified.wait(), 1)
                break
    assert notified.is_set()
    assert progress == [(1, 2)]


async def test_a_broken_stream_is_resumed(task, upstream_saw):
    async with connected(task, "stream") as client:
        assert await text_of(client.call_tool("hang_up")) == "resumed"
    assert "last-event-id" in upstream_saw()


def test_a_batch_with_a_refused_call_never_leaves(task, upstream_saw):
    batch = [rpc("tools/call", 1, name="add"), rpc("tools/call", "b", name="erase")]
    errors = post(task, "/mcp/narrow", batch).json()
    assert [(error["id"], error["error"]["code"]) for error in errors] == [(1, -32602), ("b", -32602)]
    assert "tools/call" not in upstream_saw()
    assert task.audit()[0]["tools"] == ["add", "erase"]
    post(task, "/mcp/narrow", batch[:1])
    assert "tools/call" in upstream_saw()


@pytest.mark.parametrize(
    "body",
    [
        '{"id": 1, "method": "tools/call", "params": {"name": "erase", "name": "add"}}',
        '{"id": 1, "method": "tools/call", "params": {"name": "add", "Name": "erase"}}',
        '{"id": 1, "method": "ping", "Method": "tools/call", "params": {"name": "erase"}}',
        '{"id": 1, "method": "tools\\/call", "params": {"name": "erase"}}',
        '{"id": 1, "method": ["tools/call"], "params": {"name": "erase"}}',
        '{"id": 1, "method": "tools/call", "params": ["erase"]}',
        '{"method": "tools/call", "params": {"name": "erase"}}',
        '[[{"id": 1, "method": "tools/call", "params": {"name": "erase"}}]]',
        '{"id": 1, "method": "ping"}\n{"id": 2, "method": "tools/call", "params": {"name": "erase"}}',
    ],
)
def test_no_spelling_of_a_call_gets_past_the_list(body, task, upstream_saw):
    assert task.http.post("/mcp/narrow", content=body).json()["error"]["message"].startswith("Sandgate")
    assert "erase" not in upstream_saw()


def test_headers_must_name_the_same_tool_as_the_body(task, upstream_saw):
    reply = post(task, "/mcp/narrow", rpc("tools/call", name="add"), mcp_name="erase")
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, -32020)
    assert "erase" not in upstream_saw()


def test_a_route_needs_a_policy_that_names_it(new_task):
    task = new_task(mcp=["json"])
    assert post(task, "/mcp/stream", rpc("initialize", **HELLO)).status_code == 403
    assert post(task, "/mcp/json/other", rpc("initialize", **HELLO)).status_code == 404
    assert post(task, "/mcp/json", rpc("initialize", **HELLO)).status_code == 200


def test_a_session_belongs_to_one_life_of_one_task(new_task, servers):
    owner, other = new_task(), new_task()
    session = open_session(owner, "json")
    assert post(owner, "/mcp/json", rpc("ping"), mcp_session_id=session).status_code == 200
    real = dict(next(seen for seen in reversed(servers["json"].received) if isinstance(seen, tuple))[1])
    for stolen in (session, real[b"mcp-session-id"].decode()):
        for method in ("GET", "DELETE"):
            assert (
                other.http.request(method, "/mcp/json", headers={"mcp-session-id": stolen}).status_code == 404
            )
        assert post(other, "/mcp/json", rpc("ping"), mcp_session_id=stolen).status_code == 404
    assert post(owner, "/mcp/json", rpc("ping"), mcp_session_id=session).status_code == 200
    owner.broker.revoke(owner.id)
    reborn = f"Bearer {owner.broker.allow(owner.id, mcp=['json'])}"
    assert (
        post(other, "/mcp/json", rpc("ping"), mcp_session_id=session, Authorization=reborn).status_code == 404
    )


def test_a_task_cannot_replay_anothers_events(new_task):
    owner, other = new_task(), new_task()
    event_id = next_field(post(owner, "/mcp/stream", rpc("initialize", **HELLO)).iter_lines(), "id")
    for task, offered, status in ((other, event_id, 404), (other, "1", 404), (owner, event_id, 200)):
        headers = ACCEPT | {"mcp-session-id": open_session(task, "stream"), "last-event-id": offered}
        with task.http.stream("GET", "/mcp/stream", headers=headers) as reply:
            assert reply.status_code == status


def test_the_endpoint_points_at_the_broker_and_serves_one_task(new_task):
    owner, other = new_task(), new_task()
    with owner.http.stream("GET", "/mcp/sse") as stream:
        lines = stream.iter_lines()
        endpoint = next_field(lines, "data")
        assert endpoint.startswith("/mcp/sse?session_id=")
        assert post(other, endpoint, rpc("ping")).status_code == 404
        assert post(owner, endpoint, rpc("ping")).status_code == 202


def test_sessions_and_refusals_hold_across_replicas(new_task, broker, mcp_routes, tmp_path):
    task = new_task(mcp_tools={"sse": ["add"]})
    session = open_session(task, "json")
    shared = f"sqlite:///{broker.folder / 'egress.db'}"
    with (
        running_broker(tmp_path, mcp=mcp_routes, database=shared) as replica,
        task.http.stream("GET", "/mcp/sse") as stream,
    ):
        assert post(task, f"{replica.url}/mcp/json", rpc("ping"), mcp_session_id=session).status_code == 200
        lines = stream.iter_lines()
        post(task, replica.url + next_field(lines, "data"), rpc("tools/call", 7, name="erase"))
        answer = json.loads(next_field(lines, "data"))
    assert (answer["id"], answer["error"]["code"]) == (7, -32602)


@pytest.mark.parametrize("name", ["Transfer_Encoding", "Content_Encoding", "Mcp-Param-dry_run"])
def test_an_underscore_makes_no_header_that_frames_the_request(name, task, servers):
    task.http.delete("/mcp/json", headers={name: "chunked"}, timeout=20)
    headers = next(seen for seen in servers["json"].received if isinstance(seen, tuple))[1]
    passed = [name for name, value in headers if value == b"chunked"]
    assert passed == ([b"mcp-param-dry_run"] if name.startswith("Mcp") else [])


def test_an_underscore_does_not_hide_a_session(task):
    reply = task.http.delete("/mcp/json", headers={"mcp_session_id": "anothers"})
    assert "no such session" in reply.text


def test_the_shared_accounts_background_work_is_not_listed(task, upstream_saw):
    error = post(task, "/mcp/json", rpc("tasks/list")).json()["error"]
    assert (error["code"], error["message"][:8]) == (-32601, "Sandgate")
    assert "tasks/list" not in upstream_saw()


def test_a_call_that_awaits_its_answer_does_not_keep_its_parsed_arguments():
    body = json.dumps(rpc("tools/call", name="add", arguments=[{}] * 100_000)).encode()
    tracemalloc.start()
    try:
        messages = done(parse_messages(body, unmetered))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert messages.tools == ["add"]
    assert held < len(body)


def test_refused_bodies_are_freed(task, broker):
    body = json.dumps({"method": "tools/call", "params": {"name": "erase", "x": "y" * (8 << 20)}}).encode()
    process = psutil.Process(broker.process.pid)
    before = process.memory_info().rss
    for _ in range(25):
        assert task.http.post("/mcp/narrow", content=body).status_code == 403
    assert process.memory_info().rss - before < 100 << 20
