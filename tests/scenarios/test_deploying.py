"""The playbooks and the images."""

import base64
import hashlib
import io
import json
import os
import tarfile
from textwrap import indent

import pytest
from harness.release import wait_for
from harness.sandbox import Sandbox
from local import CHART, NODE, Operator, run, site, user_environment

SECRETS = ("api-key-that-no-output-may-show", "-no-output-may-show")


@pytest.fixture(scope="module")
def registry_flags(tmp_path_factory):
    certificates = tmp_path_factory.mktemp("certificates")
    (certificates / "ca.crt").write_bytes((NODE / "pki/ca.crt").read_bytes())
    return [f"--cert-dir={certificates}", f"--creds=sandgate:{site()['sandgate_registry_password']}"]


@pytest.fixture(scope="module")
def images(operator):
    return json.loads(operator.helm("get", "values", "sandgate", "--output=json").stdout)["images"]


def tags(repository, flags):
    done = run("skopeo", "list-tags", *flags, f"docker://{repository}", check=False)
    return [] if "name unknown" in done.stdout or "404" in done.stdout else json.loads(done.stdout)["Tags"]


@pytest.mark.parametrize("name", ["broker", "services"])
def test_each_image_is_one_index_of_both_architectures_by_digest(images, registry_flags, name):
    assert "@sha256:" in images[name]
    index = json.loads(run("skopeo", "inspect", "--raw", *registry_flags, f"docker://{images[name]}").stdout)
    assert sorted(entry["platform"]["architecture"] for entry in index["manifests"]) == ["amd64", "arm64"]


def test_the_tag_names_the_lark_cli_version(images, registry_flags):
    found = tags(images["broker"].split("@")[0], registry_flags)
    assert found
    assert {tag.rpartition("-")[0] for tag in found} == {"runtime", "lark-cli-0.0.0-stand-in"}


@pytest.mark.parametrize(
    ("name", "arguments"), [("broker", ["install-shim", "/out"]), ("services", ["egress", "--help"])]
)
def test_the_arm64_images_run_under_qemu(images, registry_flags, tmp_path, name, arguments):
    source = [flag.replace("--", "--src-", 1) for flag in registry_flags]
    run(
        "skopeo",
        "copy",
        "--override-arch=arm64",
        *source,
        f"docker://{images[name]}",
        f"dir:{tmp_path}/image",
    )
    root = tmp_path / "root"
    root.mkdir()
    for layer in json.loads((tmp_path / "image/manifest.json").read_text())["layers"]:
        run("tar", "-C", root, "-xf", tmp_path / "image" / layer["digest"].removeprefix("sha256:"))
    run("cp", "/usr/bin/qemu-aarch64-static", root)
    python = ["chroot", root, "/qemu-aarch64-static", "/usr/local/bin/python3", "-IS"]
    assert run(*python, "-c", "import os; print(os.uname().machine)").stdout == "aarch64\n"
    done = run(*python, "/usr/local/bin/sandgate", *arguments)
    if name == "broker":
        assert json.loads((root / "out/.deerflow-lark-cli-runtime.json").read_text())["kind"] == "shim"
        assert os.access(root / "out/bin/lark-cli", os.X_OK)
    else:
        assert "--config" in done.stdout


def test_a_mirrors_wrong_checksum_stops_the_play_before_any_push(operator, registry_flags, tmp_path):
    archive = tmp_path / "9.9.9-amd64.tar.gz"
    with tarfile.open(archive, "w:gz") as release:
        member = tarfile.TarInfo("lark-cli")
        member.size = 10
        release.addfile(member, io.BytesIO(b"#!/bin/sh\n"))
    registry = f"{site()['sandgate_registry']}-{os.getpid()}"
    mirror = {
        "sandgate_registry": registry,
        "sandgate_architectures": ["amd64"],
        "sandgate_lark_cli_version": "9.9.9",
        "sandgate_lark_cli_archives": {},
        "sandgate_lark_cli_url": f"file://{tmp_path}/{{version}}-{{arch}}.tar.gz",
    }
    refused = operator.play("images", check=False, **mirror, sandgate_lark_cli_sha256={"amd64": "0" * 64})
    assert refused.returncode
    assert "Wrong checksum" in refused.stdout
    assert not tags(f"{registry}/broker", registry_flags) + tags(f"{registry}/services", registry_flags)
    right = {"amd64": hashlib.sha256(archive.read_bytes()).hexdigest()}
    assert "changed=4" in operator.play("images", "--check", **mirror, sandgate_lark_cli_sha256=right).stdout


def test_a_second_run_adds_no_revision_and_shows_no_secret(operator, release):
    before = operator.revision()
    output = operator.deploy("-vvv", "--diff", sandgate_verify=True).stdout
    assert "changed=0" in output
    assert "Build and push" in output
    assert operator.revision() == before
    assert release.api_key == SECRETS[0]
    hidden = [*SECRETS, site()["sandgate_registry_password"], release.secret("sandgate-canary", "key")]
    assert not [secret for secret in hidden if secret in output]


def test_check_mode_shows_the_change_and_makes_none(operator, release):
    before = operator.revision()
    output = operator.deploy(
        "--check", "--diff", "-vvv", sandgate_sandbox_image="example.com/sandbox:2"
    ).stdout
    assert [line for line in output.splitlines() if line.startswith("+") and "example.com/sandbox:2" in line]
    assert operator.revision() == before
    assert release.get("secret", "sandgate-canary")["data"]["key"] not in output


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"sandgate_context": ""}, "the current one is never assumed"),
        ({"sandgate_namespce": "x"}, "did you mean sandgate_namespace?"),
        ({"sandgate_values": None}, "remove the line: sandgate_values"),
        ({"sandgate_storage_claim": "absent"}, "no PersistentVolumeClaim 'absent'"),
        ({"sandgate_route_keys": {}, "sandgate_values": {"egress": {"alowHosts": []}}}, "alowHosts"),
    ],
)
def test_bad_site_variables_are_named(operator, variables, cause):
    done = operator.deploy(check=False, **variables)
    assert done.returncode
    assert cause in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("OPENAI_API_KEY=pasted-key", "must hold the key alone"),
        ("", "is empty"),
        (1e5, "was not read as text"),
    ],
)
def test_a_doubtful_key_is_named_and_replaces_nothing(operator, release, key, cause):
    before = release.get("secrets", "--selector=sandgate.dev/site-keys-of")["items"]
    done = operator.deploy("-vvv", check=False, sandgate_api_key="another", sandgate_route_keys={"chat": key})
    assert done.returncode
    assert f"sandgate_route_keys.chat {cause}" in done.stdout
    assert "pasted-key" not in done.stdout
    assert "Build and push" not in done.stdout
    assert before and release.get("secrets", "--selector=sandgate.dev/site-keys-of")["items"] == before


def test_a_restricted_namespace_is_named_with_the_options(operator, release):
    release.kubectl("label", "namespace", release.namespace, "pod-security.kubernetes.io/enforce=restricted")
    try:
        refused = operator.deploy("--tags=preflight", check=False)
        assert refused.returncode
        for word in ("restricted", "NET_ADMIN", "egress.lock", "sandbox.hardened"):
            assert word in refused.stdout
        options = {"egress": {"lock": "networkPolicy"}, "sandbox": {"hardened": True}}
        operator.deploy("--tags=preflight", sandgate_values=options, sandgate_route_keys={})
    finally:
        release.kubectl("label", "namespace", release.namespace, "pod-security.kubernetes.io/enforce-")


def test_a_user_without_cluster_rights_is_told_which_value_to_set(operator, release, tmp_path):
    release.kubectl("create", "role", "all", "--verb=*", "--resource=*.*")
    release.kubectl("create", "rolebinding", "all", "--role=all", "--user=namespaced")
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(
        (NODE / "kubeconfig").read_text().replace("  user:\n", "  user:\n    as: namespaced\n")
    )
    user = {"sandgate_kubeconfig": str(kubeconfig), "sandgate_route_keys": {}}
    refused = operator.deploy("--tags=preflight", check=False, **user, sandgate_values={})
    assert refused.returncode
    assert "admissionPolicy.enabled" in refused.stdout
    operator.deploy("--check", **user, sandgate_values={"admissionPolicy": {"enabled": False}})


def test_a_vaulted_route_key_rotates_with_no_restart(operator, release, provisioner, users, canary, tmp_path):
    def provider_saw(key):
        assert sandbox.complete()["status"] == 200
        return hashlib.sha256(key.encode()).hexdigest() in canary.seen()["keys"]

    sandbox = Sandbox(release, provisioner, users[0], users[0].request())
    assert provider_saw("route-key-{{ that }}-no-output-may-show")
    (broker,) = release.pods("egress")
    (tmp_path / "password").write_text("vault password")
    vault = f"--vault-password-file={tmp_path}/password"
    encrypt = [
        "ansible-vault",
        "encrypt_string",
        vault,
        "rotated-key",
        "--name=chat",
        f"--output={tmp_path}/key",
    ]
    run(*encrypt, env=user_environment())
    (tmp_path / "keys.yml").write_text(
        "sandgate_route_keys:\n" + indent((tmp_path / "key").read_text(), "  ")
    )
    vaulted = Operator(release, *operator.site_files, tmp_path / "keys.yml")
    assert "rotated-key" not in vaulted.deploy("-vvv", "--diff", vault).stdout
    # Any change to a pod makes the kubelet refresh its Secrets now, and not within a minute.
    release.kubectl("annotate", "pod", broker["metadata"]["name"], "refresh=now")
    wait_for("the new key", lambda: provider_saw("rotated-key"), seconds=120)
    assert release.pods("egress")[0]["status"]["containerStatuses"] == broker["status"]["containerStatuses"]


def test_a_deleted_object_is_put_back(operator, release):
    release.kubectl("delete", "networkpolicy", "sandgate-sandbox")
    operator.deploy()
    assert release.get("networkpolicy", "sandgate-sandbox")["spec"]["ingress"]


@pytest.mark.parametrize("rule", ["*.co.uk", "*.ltd.uk"], ids=["by a pattern", "by the hook"])
def test_a_bad_host_rule_changes_nothing_with_the_playbook_or_helm_alone(operator, release, rule):
    def objects():
        found = release.get("deployments,configmaps,podtemplates")["items"]
        return [each.get("spec") or each.get("data") or each["template"] for each in found]

    before, values = objects(), {"egress": {"allowHosts": [rule]}}
    by_playbook = operator.deploy(check=False, sandgate_values=values, sandgate_route_keys={})
    by_helm = operator.helm(
        "upgrade", "sandgate", CHART, "--reuse-values", "-f-", input=json.dumps(values), check=False
    )
    for done in (by_playbook, by_helm):
        assert done.returncode
        assert "anyone can own" in " ".join(done.stdout.split()), done.stdout
    assert objects() == before


def test_any_admission_controllers_refusal_is_named(operator, release):
    release.kubectl("create", "quota", "strict", "--hard=limits.cpu=100")
    unlimited = {"sandbox": {"resources": {"limits": {"cpu": None}}}}
    try:
        wait_for("the quota", lambda: release.get("quota", "strict")["status"])
        refused = operator.deploy(
            "--tags=preflight", check=False, sandgate_values=unlimited, sandgate_route_keys={}
        )
        assert refused.returncode
        assert "must specify limits.cpu" in " ".join(refused.stdout.split())
        operator.deploy("--tags=preflight")
    finally:
        release.kubectl("delete", "quota", "strict")


def test_a_rollback_finds_the_key_of_a_route_that_was_removed(operator, release):
    operator.deploy()
    revision = operator.revision()
    other = {"preset": "openai", "upstream": "https://llm.example.com/v1"}
    operator.deploy(
        sandgate_route_keys={"other": "other-key"}, sandgate_values={"egress": {"llm": {"other": other}}}
    )
    operator.helm("rollback", "sandgate", revision, "--wait", "--timeout=120s")
    (broker,) = release.containers("egress")
    assert broker.host.file("/keys/llm/chat/key").content_string.startswith("route-key")


def test_the_push_login_never_enters_the_cluster(operator, release, tmp_path):
    def logins():
        found = release.get("secrets", "--field-selector=type=kubernetes.io/dockerconfigjson")["items"]
        configs = [json.loads(base64.b64decode(each["data"][".dockerconfigjson"])) for each in found]
        return [
            base64.b64decode(login["auth"]).split(b":")[0]
            for each in configs
            for login in each["auths"].values()
        ]

    assert logins() == [b"puller"]
    unset = {name: value for name, value in site().items() if not name.startswith("sandgate_pull_")}
    (tmp_path / "site.yml").write_text(json.dumps(unset))
    without = Operator(release, *operator.site_files[1:])
    without.site_files[0] = tmp_path / "site.yml"
    # The node has the images by now.
    without.deploy()
    assert logins() == []
