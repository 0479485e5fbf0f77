"""From the last release on, Helm upgrades and rolls back while a sandbox works."""

import json

import pytest
from harness.canary import CREDENTIAL
from harness.release import wait_for
from local import CHART, site
from working import at_work


@pytest.fixture(scope="module")
def work(sandbox, canary, egress):
    egress.ok("PATCH", f"/broker/tasks/{sandbox.id}/policy", {"add_egress_hosts": ["added.example.com"]})
    with at_work(sandbox, canary) as running:
        yield running


@pytest.fixture(autouse=True)
def nothing_is_lost(release, sandbox, provisioner, egress, audit, work):
    first_record = audit(sandbox.id)[0]
    yield
    work.wait_until_whole()
    assert ("lark", "failed") not in work.outcomes()
    pod = release.get("pod", sandbox.pod)
    assert pod["metadata"]["uid"] == sandbox.manifest["metadata"]["uid"]
    assert [status["restartCount"] for status in pod["status"]["containerStatuses"]] == [0, 0]
    assert release.secret("sandgate-api-key", "api-key") == release.api_key
    assert provisioner.ok("GET", f"/api/sandboxes/{sandbox.id}")["status"] == "Running"
    assert "added.example.com" in egress.ok("GET", f"/broker/tasks/{sandbox.id}/policy")["allow_egress_hosts"]
    assert audit(sandbox.id)[0] == first_record


def service_pods(release):
    return {
        pod["metadata"]["uid"] for component in ("provisioner", "egress") for pod in release.pods(component)
    }


def python_of(release):
    return release.containers("egress")[0].host.check_output("python3 -V").rpartition(".")[0]


def test_the_last_release_upgrades_whole_and_rolls_back(
    operator, release, work, default_sandbox, new_sandbox, egress, users
):
    def kept():
        secrets = release.get("secrets", "--field-selector=type!=helm.sh/release.v1")["items"]
        return {secret["metadata"]["name"]: secret["data"] for secret in secrets}

    before, old_python, old_revision = kept(), python_of(release), operator.revision()
    operator.deploy()
    assert old_python != python_of(release) == "Python 3.14"
    upgraded = kept()
    assert upgraded.items() >= before.items()
    assert upgraded.keys() - before.keys() == {
        "sandgate-authority",
        "sandgate-storage-key",
        "sandgate-canary-tls",
    }
    stored_key = {"value": "a-key-from-before-the-rollback"}
    egress.ok("PUT", f"/broker/users/{users[0].id}/credentials/{CREDENTIAL}", stored_key)
    work.wait_until_whole()
    assert default_sandbox.complete()["status"] == 200
    assert new_sandbox().lark("--version").rc == 0

    operator.helm("rollback", "sandgate", old_revision, "--wait")
    assert python_of(release) == old_python
    work.wait_until_whole()
    operator.deploy()
    assert kept().items() >= upgraded.items()
    work.wait_until_whole()
    # The canary is from before it had a TLS port, so a request with a key that opens ends at the dial.
    latest = new_sandbox()
    assert "cannot reach" in latest.call_api("/open/a")["text"]
    egress.ok("DELETE", f"/broker/users/{users[0].id}/credentials/{CREDENTIAL}")
    assert latest.call_api("/open/a")["status"] == 403


def test_a_removed_host_stops_for_a_sandbox_of_the_last_release(operator, egress, default_sandbox):
    def hosts():
        return set(egress.ok("GET", policy)["allow_egress_hosts"])

    policy = f"/broker/tasks/{default_sandbox.id}/policy"
    egress.ok("PATCH", policy, {"add_egress_hosts": ["added.example.com"]})
    assert "removed.example.com" in hosts()
    values = json.dumps({"egress": {"allowHosts": ["kept.example.com"]}})
    operator.helm("upgrade", "sandgate", CHART, "--reuse-values", "-f-", "--wait", input=values)
    wait_for("the removal", lambda: hosts() == {"kept.example.com", "added.example.com"})
    assert default_sandbox.fetch("http://removed.example.com/")["status"] == 403


def test_an_upgrade_applies_to_new_sandboxes(operator, release, new_sandbox, work):
    before = service_pods(release)
    changes = "sandbox.env.EDITION=second,egress.auditRetentionDays=60,provisioner.maxSandboxes=400"
    operator.helm("upgrade", "sandgate", CHART, "--reuse-values", f"--set={changes}", "--wait")
    wait_for("both services to be replaced", lambda: not before & service_pods(release))
    work.wait_until_whole()
    assert new_sandbox().environment["EDITION"] == "second"


def test_a_rollback_brings_the_old_template_back(operator, new_sandbox, work):
    operator.helm("rollback", "sandgate", "--wait")
    work.wait_until_whole()
    assert "EDITION" not in new_sandbox().environment


@pytest.mark.parametrize("image", ["broker", "services"])
def test_a_bad_image_rolls_back_by_itself(operator, release, new_sandbox, image):
    before = service_pods(release)
    values = {"images": {image: f"{site()['sandgate_registry']}/{image}:absent"}}
    done = operator.deploy(check=False, sandgate_values=values, sandgate_route_keys={}, sandgate_timeout=8)
    assert done.returncode
    assert "rolled back" in done.stdout
    assert f"{image}:absent" in done.stdout
    assert service_pods(release) == before
    assert new_sandbox().lark("--version").rc == 0
