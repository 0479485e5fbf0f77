import pytest

pytestmark = pytest.mark.promise(7)


def test_the_provisioner_needs_its_key(provisioner):
    assert provisioner.call("GET", "/api/sandboxes")[0] == 200
    assert provisioner.call("GET", "/api/sandboxes", with_key=False)[0] == 401


def test_the_control_api_needs_its_key(egress, sandbox):
    path = f"/broker/tasks/{sandbox.id}/policy"
    assert egress.call("GET", path)[0] == 200
    assert egress.call("GET", path, with_key=False)[0] == 401


def test_a_bad_request_names_its_cause_and_leaves_nothing(release, provisioner, sandbox):
    def objects(sandbox_id):
        return release.get("pods,services", f"--selector=sandgate.dev/sandbox-id={sandbox_id}")["items"]

    exposing = sandbox.user.mount("integrations", "/mnt/acp-workspace", True)
    request = sandbox.user.request(extra_mounts=[exposing])
    status, answer = provisioner.call("POST", "/api/sandboxes", request)
    assert status == 400
    assert "extra_mounts" in str(answer)
    assert objects(sandbox.id)
    assert not objects(request["sandbox_id"])


def test_lark_cli_fails_and_says_so_when_its_port_is_closed(broker_mode, sandbox):
    working = sandbox.lark("--version")
    assert working.rc == 0, f"the sidecar is not serving: {working.stderr}"
    result = sandbox.shell("DEERFLOW_LARK_BROKER_URL=http://127.0.0.1:1 lark-cli --version")
    assert result.rc != 0
    assert "broker unreachable" in result.stderr


def test_a_wrong_token_opens_nothing(egress, sandbox, canary):
    assert sandbox.complete()["status"] == 200
    assert sandbox.complete(token="wrong")["status"] == 401
    proxy = f"http://{sandbox.id}:wrong@{sandbox.environment['PROXY_SERVER']}"
    assert sandbox.probe("request", url=canary.url, proxy=proxy)["status"] == 407
