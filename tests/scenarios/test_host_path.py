"""A hardened sandbox on a host path, then each mode that is not the default, deployed with Helm 3."""

import json
from functools import partial

import pytest
from harness.canary import canary_pod, canary_users
from harness.release import Api, wait_for
from local import HELM_3, NODE


@pytest.fixture
def deploy(operator):
    return partial(operator.deploy, path=HELM_3)


@pytest.fixture
def users(release):
    """For one test only, since verification starts a canary pod of its own."""
    with canary_pod(release) as canary, canary_users(release, canary, 1) as made:
        yield made


def test_a_hardened_sandbox_has_no_root_no_capabilities_and_a_read_only_root(new_sandbox):
    sandbox = new_sandbox()
    assert sandbox.host.check_output("id -u") == "1000"
    assert "CapBnd:\t0000000000000000" in sandbox.host.file("/proc/self/status").content_string
    assert "NoNewPrivs:\t1" in sandbox.host.file("/proc/self/status").content_string
    assert "Read-only file system" in sandbox.shell("touch new && touch /new").stderr


def test_the_api_server_refuses_a_pod_that_exposes_credentials(release, new_sandbox):
    pod = new_sandbox().manifest
    pod["metadata"] = {"name": "trial", "labels": pod["metadata"]["labels"]}
    create = partial(release.kubectl, "create", "--dry-run=server", "--filename=-")
    create(stdin=json.dumps(pod))
    pod["spec"]["containers"][0]["volumeMounts"].append({"name": "storage", "mountPath": "/all"})
    with pytest.raises(RuntimeError, match="only the sidecar may mount"):
        create(stdin=json.dumps(pod))


def test_helm_3_finds_nothing_to_change(deploy):
    assert "changed=0" in deploy().stdout


def test_a_gateway_under_compose(operator, deploy, release):
    """It runs as root, and outside the cluster: every promise holds, and it comes in by node ports."""
    (home := NODE / "volumes/compose").mkdir(exist_ok=True)
    values = {
        "storage": {"uid": 0, "gid": 0},
        "provisioner": {"service": {"type": "NodePort", "nodePort": 30002}},
        "sandbox": {"service": {"type": "NodePort"}},
    }
    deploy(sandgate_values=values, sandgate_storage_host_path=str(home), sandgate_verify=True)
    assert set(operator.verdicts().values()) == {"passed"}
    gateway = Api("http://10.200.0.1:30002", release.api_key)
    url = gateway.ok("POST", "/api/sandboxes", {"sandbox_id": "compose", "thread_id": "t"})["sandbox_url"]
    assert url.startswith("http://10.200.0.1:3")
    Api(url, "").ok("POST", "/v1/bash/exec", {"command": "echo made >/mnt/user-data/file"})
    assert (home / "users/default/threads/t/user-data/file").read_text() == "made\n"
    gateway.ok("DELETE", "/api/sandboxes/compose")


def test_a_network_policy_that_nothing_enforces_stops_the_sandbox(deploy, release, provisioner, users):
    deploy(sandgate_values={"egress": {"lock": "networkPolicy"}})
    status, answer = provisioner.call("POST", "/api/sandboxes", users[0].request())
    assert status == 500
    assert "NetworkPolicy is not enforced" in answer["detail"]
    assert not release.pods("sandbox")


def test_direct_mode_without_egress_on_a_node_port(deploy, provisioner, users, new_sandbox):
    values = {
        "lark": {"mode": "direct"},
        "egress": {"enabled": False},
        "sandbox": {"service": {"type": "NodePort"}},
    }
    deploy(sandgate_values=values)
    wait_for(
        "the old replica to leave",
        lambda: not provisioner.ok("GET", "/api/capabilities")["lark_cli_broker_image"],
    )
    sandbox = new_sandbox()
    assert sandbox.url.startswith("http://10.200.0.1:3")
    assert sandbox.host.file("/mnt/integrations/lark-cli/data/lark-cli/master.key").exists
    assert sandbox.lark("--version").rc == 0
    assert provisioner.call("POST", "/api/sandboxes", users[0].request(provision_lark_cli_broker=True))[
        0
    ] in (409, 503)


def test_that_deployment_is_never_shown_as_safe(operator):
    operator.play("verify")
    assert "passed" not in operator.verdicts().values()


def test_helm_uninstall_alone_takes_the_sandboxes_with_it(operator, release, provisioner):
    assert provisioner.ok("POST", "/api/sandboxes", {"sandbox_id": "left-running"})["status"] == "Running"
    operator.helm("uninstall", "sandgate")
    wait_for("the sandbox to go", lambda: not release.pods("sandbox"))
