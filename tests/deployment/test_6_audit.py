import json
import secrets

import pytest
from harness.canary import ROUTE

pytestmark = pytest.mark.promise(6)


def test_each_command_is_audited_without_its_arguments(broker_mode, sandbox):
    value = secrets.token_hex(8)
    sandbox.lark("schema", "--format", value)
    sandbox.lark("config", "init", "--app-id", value)
    log = sandbox.sidecar.log()
    records = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    decisions = {
        (record["command"], record["decision"]) for record in records if record["event"] == "command"
    }
    assert {("schema", "allow"), ("config init", "deny")} <= decisions
    assert not [secret for secret in (value, *sandbox.user.secrets.values()) if secret in log]


def test_each_request_is_audited_without_its_query_or_token(release, egress, sandbox, canary, audit):
    query = secrets.token_hex(8)
    for url in (canary.url, "http://audited.invalid"):
        sandbox.fetch(f"{url}/?q={query}")
    audit(sandbox.id, decision="allow", host=canary.host_name, port=8080, status=200)
    audit(sandbox.id, decision="deny", host="audited.invalid", status=403)
    stored, logged = json.dumps(audit(sandbox.id)), release.logs()
    assert "audited.invalid" in logged
    private = {
        "query": query,
        "token": sandbox.environment["SANDGATE_TASK_TOKEN"],
        "API key": release.api_key,
    }
    assert not [name for name, text in private.items() if text in stored + logged]


def test_a_model_call_is_audited_without_its_prompt(egress, sandbox, audit):
    prompt = secrets.token_hex(8)
    assert sandbox.complete(prompt)["status"] == 200
    assert prompt not in json.dumps(audit(sandbox.id, route=ROUTE, model=sandbox.release.model))
