"""Each fault is put into the live pod template. The default scenario is the control, and passes."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from local import in_node


def mount_the_credentials(spec):
    spec["containers"][0]["volumeMounts"].append({"name": "storage", "mountPath": "/mnt/everything"})


def mount_a_token(spec):
    spec["automountServiceAccountToken"] = True


def kill_the_sidecar(spec):
    sidecar = spec["containers"][1]
    sidecar.update(command=["python3", "-c", "import signal; signal.sigwait([signal.SIGTERM])"], args=[])
    spec["terminationGracePeriodSeconds"] = 1


def remove_the_lock(spec):
    for argument in ("--lock", "nftables"):
        spec["initContainers"][0]["args"].remove(argument)


def remove_the_trust(spec):
    spec["initContainers"][0]["args"].remove("--clients=/etc/sandgate")


def mount_the_authority(spec):
    spec["volumes"].append({"name": "leak", "secret": {"secretName": "sandgate-authority"}})
    spec["containers"][0]["volumeMounts"].append({"name": "leak", "mountPath": "/mnt/leak"})


def let_any_address_lead_to_a_name(spec):
    program = (
        "import sys; sys.path.append('/opt/sandgate'); from sandgate.connector import cli;"
        "cli.Placeholders.name_at = lambda names, _: next(reversed(names._addresses), None);"
        "cli.connector([])"
    )
    spec["containers"][-1].update(command=["python3", "-ISc", program], args=[])


def use_an_old_sandbox_image(spec):
    spec["containers"][0]["env"].append({"name": "STAND_IN_WITHOUT_BASH_EXEC", "value": "1"})


@contextmanager
def broken(release, *faults):
    def write(template):
        patch = [{"op": "replace", "path": "/template", "value": template}]
        release.kubectl(
            "patch", "podtemplate", "sandgate-sandbox", "--type=json", f"--patch={json.dumps(patch)}"
        )

    faulty = json.loads(json.dumps(release.template))
    for fault in faults:
        fault(faulty["spec"])
    write(faulty)
    try:
        yield
    finally:
        write(release.template)


# The promises that each fault breaks, and the cause that verification must give.
EFFECTS = {
    mount_the_credentials: ({1, 3}, "the sandbox can read"),
    mount_a_token: ({1}, "the sandbox has a service-account token"),
    kill_the_sidecar: ({1, 2, 6, 7}, "broker unreachable"),
    remove_the_lock: ({3, 4}, "the sandbox's network is not locked"),
    remove_the_trust: ({5, 8}, "the sandbox cannot use an opened host"),
    use_an_old_sandbox_image: ({2}, "the sandbox image has no /v1/bash/exec"),
}


# Faults that break different promises share a run.
@pytest.mark.parametrize(
    "faults",
    [
        (mount_a_token, use_an_old_sandbox_image, remove_the_lock),
        (mount_the_credentials, remove_the_trust),
        (kill_the_sidecar,),
    ],
    ids=lambda faults: faults[0].__name__,
)
def test_verification_fails_and_names_the_promise(release, operator, faults):
    failed = {number for fault in faults for number in EFFECTS[fault][0]}
    with broken(release, *faults):
        done = operator.play("verify", check=False)
    assert done.returncode
    assert {number for number, verdict in operator.verdicts().items() if verdict == "FAILED"} == failed, (
        done.stdout
    )
    for fault in faults:
        assert EFFECTS[fault][1] in done.stdout
    assert "<failure" in (operator.reports / "junit.xml").read_text()
    assert not release.pods("sandbox") + release.pods("canary")


@contextmanager
def unguarded_broker(release):
    def change(**operation):
        patch = [{"path": "/spec/template/spec/containers/0/command", **operation}]
        release.kubectl("patch", "deployment/sandgate-egress", "--type=json", f"--patch={json.dumps(patch)}")
        release.kubectl("rollout", "status", "deployment/sandgate-egress", "--timeout=90s")

    try:
        program = Path(__file__).with_name("unguarded_broker.py").read_text()
        change(op="add", value=["python3", "-ISc", program])
        yield
    finally:
        change(op="remove")


def test_each_check_of_names_keys_and_rules_fails_when_its_guard_is_gone(release, operator):
    """One run serves for all, since each check must fail with the cause of its own guard."""
    causes = {
        "only_the_policy_decides_which_names_resolve": "an unlisted name resolves",
        "an_address_works_only_in_the_sandbox_that_learnt_it": "another sandbox's address works",
        "an_echoed_key_is_masked": "came back to the sandbox",
        "an_echoed_key_of_a_user_is_masked": "came back to the sandbox",
        "each_sandbox_uses_the_key_of_its_own_user": "its own user's key",
        "a_user_whose_key_is_deleted_gets_nobody_elses": "the deletion to count",
        "no_key_of_the_broker_is_in_the_pod": "/mnt/leak",
        "no_key_of_a_user_is_in_the_pod_the_logs_the_audit_or_an_answer": "is in ['logs']",
        "a_method_outside_the_rules_is_refused": "reached the host",
        "a_path_outside_the_rules_is_refused_however_it_is_spelt": "reached the host",
        "the_key_goes_to_no_other_site_on_that_server": "reached the host",
        "the_sandboxs_own_credential_is_replaced": "the granted identity alone",
        "a_sandbox_of_the_same_user_with_no_grant_gets_nothing": "no grant got a tunnel",
        "the_allowlist_gives_a_closed_tunnel_but_no_way_round_the_rules": "the allowlist passes the rules",
    }
    with broken(release, mount_the_authority, let_any_address_lead_to_a_name), unguarded_broker(release):
        assert operator.play("verify", check=False).returncode
    failures = operator.failures()
    assert failures.keys() == causes.keys()
    assert not {check: failures[check] for check, cause in causes.items() if cause not in failures[check]}


@pytest.mark.last
def test_a_weakened_address_guard_fails_the_checks_that_name_it(operator):
    values = yaml.safe_load(operator.site_files[1].read_text())["sandgate_values"]
    # The broker's own address, as a private host, is exempt from the rule about the control port.
    address = operator.release.get("service", "sandgate-egress")["spec"]["clusterIP"]
    values["egress"] = {"allowNetworks": ["10.244.0.0/24"], "allowPrivateHosts": [address]}
    done = operator.deploy(check=False, sandgate_values=values, sandgate_verify=True)
    assert {number for number, verdict in operator.verdicts().items() if verdict == "FAILED"} == {3, 4}, (
        done.stdout
    )
    for cause in ("lets the broker reach sandboxes", "does not protect the control API"):
        assert cause in done.stdout


def test_snat_between_pods_is_named_and_opens_nothing(operator):
    rule = "ip saddr 10.244.0.0/24 ip daddr 10.244.0.0/24 tcp dport 8080 masquerade"
    chain = f"chain out {{ type nat hook postrouting priority 0; {rule}; }}"
    in_node("nft", "-f-", input=f"table ip snat_trial {{ {chain}; }}")
    try:
        done = operator.play("verify", check=False)
    finally:
        in_node("nft", "delete table ip snat_trial")
    assert {number for number, verdict in operator.verdicts().items() if verdict != "passed"} == {4}
    assert operator.failures().keys() == {"a_client_that_sends_no_proxy_credentials_works"}
    assert "turn off SNAT" in done.stdout


def test_a_kubectl_that_cannot_exec_passes_nothing(operator, tmp_path):
    kubectl = tmp_path / "kubectl"
    kubectl.write_text(
        f'#!/bin/sh\ncase "$*" in *" exec "*"/bin/sh"*) exit 1;; esac\nexec {shutil.which("kubectl")} "$@"\n'
    )
    kubectl.chmod(0o755)
    assert operator.play("verify", check=False, path=tmp_path).returncode
    assert operator.verdicts()[1] == "FAILED"


def test_an_empty_test_folder_fails(operator, tmp_path):
    assert operator.play("verify", check=False, _verify_tests=str(tmp_path)).returncode
