import pytest

from plugins.module_utils import requirements
from plugins.module_utils.programs import Failure
from plugins.module_utils.registry import repository_of
from plugins.module_utils.target import Target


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
