import io

import pytest

from sandgate.egress.state import StartError
from tests.unit.egress.state.replica import eventually, running


@pytest.fixture
def database_url(sqlite_url):
    """These requests end before they reach the store."""
    return sqlite_url


@pytest.mark.parametrize("key", ["", "wrong", "clé"])
async def test_only_health_and_metrics_are_open(broker, key):
    broker.session.headers["X-API-Key"] = key
    for method in ("GET", "POST", "PATCH", "DELETE"):
        await broker.policy(method, "a", {}, expect=401)
    for path in ("/broker/tasks", "/broker/tasks/a/audit", "/broker/renewals", "/other"):
        await broker.call("GET", path, expect=401)
    assert await broker.call("GET", "/health") == {"status": "ok"}


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"allow_egress_hosts": ["*"]}, "'*'"),
        ({"allow_egress_hosts": ["*.com"]}, "*.com"),
        ({"allow_egress_hosts": ["https://example.com/x"]}, "https://example.com/x"),
        ({"allow_egress_hosts": "example.com"}, "allow_egress_hosts"),
        ({"allow_egress_hosts": ["example.com"] * 10_001}, "10000"),
        ({"max_tokens": 5}, "max_tokens"),
        ({"ttl_seconds": 0}, "ttl_seconds"),
        ({"ttl_seconds": True}, "ttl_seconds"),
        ({"ttl_seconds": 1e30}, "ttl_seconds"),
        ({"llm": ["nope"]}, "'nope' (configured: openai)"),
        ({"mcp_tools": {"doc": []}}, "mcp_tools"),
        ({"client_address": "192.0.2.300"}, "client_address"),
        ({"instance": "a\0b"}, "instance"),
        ([], "body"),
    ],
)
async def test_a_bad_policy_is_named_and_changes_nothing(broker, body, named):
    task = await broker.task(allow_egress_hosts=["example.com"])
    assert named in (await broker.policy("POST", "a", body, expect=400))["error"]
    assert task.hosts.allows("example.com", 443)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (b" " * (5 << 20), 413),
        (b"\xef\xbb\xbf{}\r\n", 200),
    ],
    ids=["cut", "binary", "nested", "huge", "bom"],
)
async def test_raw_bodies(broker, body, status):
    async with broker.session.post(f"{broker.url}/broker/tasks/a/policy", data=io.BytesIO(body)) as response:
        assert (response.status, "error" in await response.json()) == (status, status != 200)


async def test_other_bad_requests_are_named(broker):
    for task_id in ("a:b", "a%00", "-", "x" * 254):
        assert "task id" in (await broker.policy("POST", task_id, {}, expect=400))["error"]
    for name, value in (("limit", "0"), ("limit", "x"), ("after", "deny-1-1"), ("decision", "maybe")):
        assert (await broker.audit(expect=400, **{name: value}))["error"].startswith(name)
    assert (
        "*.com" in (await broker.policy("PATCH", "a", {"add_egress_hosts": ["*.com"]}, expect=400))["error"]
    )
    for renewal, named in (({"task_id": "a", "address": "x"}, "address"), ({"task_id": "a\0"}, "task_id")):
        assert named in (await broker.call("POST", "/broker/renewals", {"tasks": [renewal]}, 400))["error"]
    assert "error" in await broker.call("GET", "/other", expect=404)


async def test_metrics_count_decisions(broker):
    task = await broker.task()
    for decision in ("allow", "allow", "deny"):
        broker.record(task, decision=decision)
    text = await broker.metrics()
    assert {
        'sandgate_egress_requests_total{decision="allow"} 2.0',
        'sandgate_egress_requests_total{decision="deny"} 1.0',
        "sandgate_egress_store_up 1.0",
        "sandgate_egress_tasks 1.0",
    } <= set(text.splitlines())


async def test_what_prevents_a_start_is_named(broker, sqlite_url, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, and not to be overwritten" * 10)
    for url, settings, cause in (
        (sqlite_url, {"api_key": " \n"}, "SANDGATE_API_KEY"),
        (sqlite_url, {"control_address": broker.address}, "control_listen"),
        ("mysql://user:hunter2@127.0.0.1/x", {}, "postgresql://"),
        ("egress.db", {}, "sqlite:///"),
        (f"sqlite:///{tmp_path}/absent/egress.db", {}, "absent"),
        (f"sqlite:///{tmp_path}/notes.txt", {}, "not a database"),
        (f"postgresql://user:hunter2@/x?host={tmp_path}", {}, "connection"),
    ):
        with pytest.raises(StartError, match=cause) as raised:
            async with running(url, **settings):
                pass
        assert "hunter2" not in str(raised.value)


async def test_a_dead_background_job_fails_health_and_closes_access(broker, monkeypatch):
    task = await broker.task()
    await broker.call("GET", "/alive")
    monkeypatch.setattr(broker.tasks, "expire", lambda: 1 / 0)
    await eventually(lambda: not task.live)
    for path in ("/health", "/alive"):
        assert "expire_regularly has ended" in (await broker.call("GET", path, expect=503))["error"]
