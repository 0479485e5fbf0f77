"""The provisioner and its sandboxes, on the default values."""

from harness.canary import User
from harness.release import Api
from harness.sandbox import Sandbox


def test_helm_test_passes(operator):
    assert "Succeeded" in operator.helm("test", "sandgate").stdout


def test_a_pod_deleted_alone_is_a_404_and_is_rebuilt_with_a_new_token(release, provisioner, users, canary):
    request = users[0].request(broker_policy={"allow_egress_hosts": [canary.rule]})
    path = f"/api/sandboxes/{request['sandbox_id']}"
    first = Sandbox(release, provisioner, users[0], request)
    old_proxy = first.environment["HTTP_PROXY"]
    release.kubectl("delete", "pod", first.pod, "--wait=false")
    assert provisioner.call("GET", path)[0] == 404
    second = Sandbox(release, provisioner, users[0], request)
    assert second.manifest["metadata"]["uid"] != first.manifest["metadata"]["uid"]
    assert second.fetch(canary.url)["status"] == 200
    assert second.probe("request", url=canary.url, proxy=old_proxy)["status"] == 407
    provisioner.ok("DELETE", path)


def test_an_operator_sees_a_denial_and_allows_the_host(release, provisioner, users, canary, audit):
    def sandgate(*arguments):
        return release.kubectl("exec", "deployment/sandgate-provisioner", "--", "sandgate", *arguments)

    sandbox = Sandbox(release, provisioner, users[0], users[0].request())
    assert sandbox.fetch(canary.url)["status"] == 403
    audit(sandbox.id, decision="deny")
    assert canary.host_name in sandgate("audit", sandbox.id, "--denied", "--json")
    assert users[0].id in sandgate("status", "--json")
    sandgate("policy", "allow", sandbox.id, canary.rule)
    assert sandbox.fetch(canary.url)["status"] == 200
    provisioner.ok("DELETE", f"/api/sandboxes/{sandbox.id}")


def test_the_images_run_python_3_14_with_a_compiled_standard_library(new_sandbox, trusted):
    script = "import json, os, sys; print(sys.version_info[:2], os.path.exists(json.__spec__.cached))"
    for container in (new_sandbox().sidecar, trusted):
        assert container.host.check_output("python3 -I -c %s", script) == "(3, 14) True"


def test_the_images_user_has_sudo(new_sandbox):
    answer = Api(new_sandbox().url, "").ok("POST", "/v1/bash/exec", {"command": "id -u; sudo id -u"})
    assert answer["data"]["stdout"].split() == ["1000", "0"], answer


def test_folders_that_do_not_exist_are_made_as_the_gateway_would(release, provisioner, canary):
    user = User(release, canary)
    sandbox = Sandbox(release, provisioner, user, user.request())
    try:
        answer = Api(sandbox.url, "").ok("POST", "/v1/bash/exec", {"command": "touch /mnt/user-data/a"})
        assert answer["data"]["exit_code"] == 0, answer
        assert set(canary.host.check_output("find %s -printf '%%U '", str(user.folder)).split()) == {"1000"}
    finally:
        provisioner.ok("DELETE", f"/api/sandboxes/{sandbox.id}")


def test_a_node_with_sandboxes_drains_without_force(release, provisioner, new_sandbox):
    sandbox = new_sandbox()
    only_it = f"--pod-selector=sandgate.dev/sandbox-id={sandbox.id}"
    try:
        release.kubectl("drain", "sandgate-local", "--delete-emptydir-data", only_it)
    finally:
        release.kubectl("uncordon", "sandgate-local")
    assert not provisioner.ok("GET", f"/api/sandboxes/{sandbox.id}/presence")["exists"]


def test_uninstalling_removes_the_sandboxes_and_keeps_the_data(operator, release, provisioner, users):
    assert provisioner.ok("POST", "/api/sandboxes", users[0].request())["status"] == "Running"
    operator.play("uninstall")
    assert not release.pods("sandbox") + release.get("deployments")["items"]
    assert sorted(release.kubectl("get", "pvc", "--output=name").split()) == [
        "persistentvolumeclaim/deer-flow-home",
        "persistentvolumeclaim/sandgate-egress",
    ]
    assert release.get("secret", "sandgate-storage-key")
    assert users[0].stored_checksums() == users[0].checksums
    assert "changed=0" in operator.play("uninstall").stdout
