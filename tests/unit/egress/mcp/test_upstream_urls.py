"""Servers that redirect, or want their key in the query. The stand-in API's scripts play them."""

from urllib.parse import quote

import pytest
from aiohttp import web

from tests.unit.egress.running import running_broker

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"padding": "x" * 200_000}}


@pytest.fixture(scope="module")
def broker(tmp_path_factory, running_api, certificates, key_file):
    route = {
        "upstream": f"https://127.0.0.1:{running_api.port}/mcp?profile=a",
        "key_file": key_file,
        "ca_file": certificates / "ca.pem",
    }
    routes = {"header": route, "query": route | {"query_parameter": "api_key"}}
    with running_broker(tmp_path_factory.mktemp("broker"), mcp=routes) as broker:
        yield broker


@pytest.fixture
def task_defaults(api):
    return {"mcp": ["header", "query"]}


def redirecting(location, status=307):
    async def script(request):
        if request.path == "/mcp":
            return web.Response(status=status, headers={"Location": location.format(request.url.port)})
        return web.json_response({"jsonrpc": "2.0", "id": 1, "result": {}})

    return script


@pytest.mark.parametrize("location", ["/mcp/", "https://127.0.0.1:{}/mcp/", "http://127.0.0.1:{}/mcp/"])
def test_a_redirect_within_the_origin_is_followed(location, task, api):
    api.script = redirecting(location)
    assert task.http.post("/mcp/header", json=PING).json()["result"] == {}
    first, second = api.received
    assert (second.target, second.body) == ("/mcp/", first.body)
    assert second.headers["Authorization"] == f"Bearer {api.key}"
    assert task.http.delete("/mcp/header").status_code == 200
    assert [record["status"] for record in task.audit(2)] == [200, 200]


@pytest.mark.parametrize(
    ("location", "status", "requests"),
    [("https://localhost:{}/mcp/", 307, 1), ("/mcp/", 302, 1), ("/mcp", 307, 4)],
    ids=["another origin", "another method", "a circle"],
)
def test_any_other_redirect_is_not(location, status, requests, task, api):
    api.script = redirecting(location, status)
    reply = task.http.post("/mcp/header", json=PING)
    assert (reply.status_code, reply.headers.get("location"), len(api.received)) == (status, None, requests)


def test_a_key_goes_in_the_query_through_a_redirect_and_is_masked(task, api):
    async def echo(request):
        if request.path == "/mcp":
            raise web.HTTPTemporaryRedirect(f"/mcp/?{request.rel_url.raw_query_string}")
        return web.json_response({"url": request.raw_path, "key": request.query["api_key"]})

    api.script, escaped = echo, quote(api.key, safe="")
    reply = task.http.post("/mcp/query?api_key=mine", json=PING)
    assert api.received[1].target == f"/mcp/?api_key={escaped}&profile=a"
    assert "Authorization" not in api.received[1].headers
    assert reply.json() == {"url": f"/mcp/?api_key={'*' * len(escaped)}&profile=a", "key": "*" * len(api.key)}
    assert "0123456789" not in str(task.audit()) + task.broker.stderr.read_text()
