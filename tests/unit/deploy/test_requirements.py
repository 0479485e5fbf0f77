import pytest

from plugins.module_utils import requirements
from plugins.module_utils.programs import Failure
from plugins.module_utils.registry import push_failure, repository_of
from plugins.module_utils.target import Target, helm_json, manifest_objects
from plugins.modules import secrets


@pytest.mark.parametrize(
    ("version", "too_old"),
    [("v1.29.9", True), ("v1.9.0", True), ("v1.30.0", False), ("v1.34.3-eks-1a2b", False), ("v2.0.0", False)],
)
def test_the_cluster_version(version, too_old):
    assert bool(requirements.version_problem(version)) == too_old


def test_rights_follow_the_rendered_kinds():
    policy = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy"}
    rights = requirements.rights_needed([policy, {"apiVersion": "v1", "kind": "Service"}], verify=False)
    assert ("create", "admissionregistration.k8s.io", "validatingadmissionpolicies", True) in rights
    assert ("patch", "", "services", False) in rights
    assert "pods/exec" not in [right.resource for right in rights]
    assert "pods/exec" in [right.resource for right in requirements.rights_needed([], verify=True)]


@pytest.mark.parametrize(
    ("wanted", "has_default", "problem"),
    [(None, True, None), (None, False, "no default"), ("fast", False, None), ("slow", True, "'slow'")],
)
def test_the_storage_class(wanted, has_default, problem):
    claim = {"kind": "PersistentVolumeClaim", "spec": {"storageClassName": wanted}}
    annotations = {requirements.DEFAULT_CLASS: str(has_default).lower()}
    found = requirements.storage_class_problem(
        [claim], [{"metadata": {"name": "fast", "annotations": annotations}}]
    )
    assert problem in found if problem else found is None


@pytest.mark.parametrize("suffix", ["", ":1.0", "@sha256:ab", ":1.0@sha256:ab"])
def test_a_port_is_not_a_tag(suffix):
    assert (
        repository_of(f"registry.example.com:5000/team/image{suffix}")
        == "registry.example.com:5000/team/image"
    )


def test_the_context_is_always_named():
    assert "--context=prod" in Target("", "prod", "ns", "release").flags("--context")
    with pytest.raises(Failure, match="never assumed"):
        Target("", " ", "ns", "release")


@pytest.mark.parametrize(
    "preamble", ["", "Pulled: registry.example.com/charts/sandgate:1\nDigest: sha256:ab\n"]
)
def test_helms_lines_about_an_oci_chart_are_passed_over(preamble):
    assert helm_json(preamble + '{"name": "a: b"}\n') == {"name": "a: b"}
    assert manifest_objects(preamble + "---\n# Source: a\nkind: Pod\n---\n") == [{"kind": "Pod"}]


@pytest.mark.parametrize(
    ("refusal", "is_reported"),
    [
        ('admission webhook "validate.kyverno.svc-fail" denied the request: no NET_ADMIN', True),
        ("is forbidden: failed quota: all: must specify limits.cpu", True),
        ("is forbidden: exceeded quota: all, requested: pods=1", False),
        ('namespaces "agents" not found', False),
        ("no signature for registry.example.com/broker:unbuilt", False),
    ],
)
def test_any_lasting_refusal_of_the_trial_pod_is_reported(refusal, is_reported):
    assert (refusal in (requirements.admission_problem("agents", refusal) or "")) == is_reported


def test_an_injected_container_is_named():
    sent = {"spec": {"containers": [{"name": "sandbox"}]}}
    assert requirements.injection_problem(sent, sent) is None
    injected = {"spec": sent["spec"] | {"initContainers": [{"name": "mesh-proxy"}]}}
    assert "mesh-proxy" in requirements.injection_problem(sent, injected)


def test_ecr_gets_no_pull_secret_that_would_expire_and_its_missing_repository_is_named():
    ecr = "123456789012.dkr.ecr.eu-west-1.example.com/sandgate"
    login = {"release": "r", "name": "pull", "data": {"password": "p"}, "variable": None, "username": "AWS"}
    assert secrets.manifest(**login, registry="registry.example.com")["data"]
    with pytest.raises(Failure, match="12 hours"):
        secrets.manifest(**login, registry=ecr)
    missing = Failure(
        "name unknown: The repository with name 'sandgate/broker' does not exist in the registry"
    )
    assert "--repository-name sandgate/broker" in str(push_failure(missing, f"{ecr}/broker"))
    assert push_failure(other := Failure("connection refused"), ecr) is other
