import pytest

from tests.chart.helm import HelmError, containers, render, variables

POSTGRESQL = {"database": {"existingSecret": "database"}}


@pytest.mark.parametrize(
    ("egress", "cap"),
    [
        ({}, 4 << 30),
        ({"database": {"size": "1.5G"}}, 1_200_000_000),
        ({"database": {"size": "1000"}}, 800),
        ({"auditMaxBytes": 7_000_000_000}, 7_000_000_000),
        (POSTGRESQL, None),
    ],
)
def test_the_audits_cap_follows_the_volume(egress, cap):
    assert render({"egress": egress}).config("egress").get("audit_max_bytes") == cap


def test_the_broker_is_told_its_memory_limit():
    pod = render()["Deployment", "sandgate-egress"]["spec"]["template"]["spec"]
    source = variables(containers(pod)["egress"])["SANDGATE_MEMORY_BYTES"]
    assert source["resourceFieldRef"]["resource"] == "limits.memory"


def test_an_autoscaler_owns_the_number_of_replicas_and_needs_postgresql():
    scaled = {"replicas": 2, "autoscaling": {"maxReplicas": 5}}
    manifests = render({"egress": scaled | POSTGRESQL})
    spec = manifests["HorizontalPodAutoscaler", "sandgate-egress"]["spec"]
    assert (spec["minReplicas"], spec["maxReplicas"]) == (2, 5)
    assert "replicas" not in manifests["Deployment", spec["scaleTargetRef"]["name"]]["spec"]
    assert ("HorizontalPodAutoscaler", "sandgate-egress") not in render({"egress": POSTGRESQL})
    for egress, cause in (
        (scaled | {"replicas": 1}, "PostgreSQL"),
        (scaled | POSTGRESQL | {"replicas": 6}, "below"),
    ):
        with pytest.raises(HelmError, match=cause):
            render({"egress": egress})
