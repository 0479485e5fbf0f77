"""What other systems ask of the chart, by their documentation. None of them runs here."""

from tests.chart.helm import HOST_PATH, containers, production_values, render, variables


def pods(manifests):
    for (kind, _), each in manifests.items():
        if kind in ("Pod", "PodTemplate", "Deployment"):
            yield each.get("template") or each["spec"].get("template") or each


def test_argo_cd_renders_the_same_at_every_sync_and_never_prunes_the_audit():
    values = {"lookups": False, "apiKey": {"existingSecret": "shared"}}
    manifests = render(values)
    assert manifests == render(values)
    assert render() != render()
    claim = manifests["PersistentVolumeClaim", "sandgate-egress"]
    assert "Prune=false" in claim["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]


def test_every_pod_opts_out_of_istio_in_both_of_its_modes():
    found = [pod["metadata"]["labels"] for pod in pods(render())]
    assert len(found) == 6
    assert {(each["sidecar.istio.io/inject"], each["istio.io/dataplane-mode"]) for each in found} == {
        ("false", "none")
    }


def test_one_value_gives_the_broker_and_the_sidecar_a_private_authority():
    values = production_values()
    values["egress"]["caConfigMap"] = {"name": "company", "key": "roots.pem"}
    manifests = render(values)
    source = {"configMap": {"name": "company", "items": [{"key": "roots.pem", "path": "ca.crt"}]}}
    trusting = {
        pod["metadata"]["labels"]["app.kubernetes.io/component"]
        for pod in pods(manifests)
        for volume in pod["spec"].get("volumes", ())
        if source in volume.get("projected", {}).get("sources", ())
    }
    assert trusting == {"egress", "image-check", "sandbox"}
    assert manifests.config("egress")["ca_file"] == "/keys/ca.crt"
    sidecar = containers(manifests.pod_template["template"]["spec"])["sidecar"]
    assert variables(sidecar)["SSL_CERT_DIR"] in [each["mountPath"] for each in sidecar["volumeMounts"]]


def test_a_gateway_under_compose_is_root_and_outside_the_cluster():
    service = {"type": "NodePort", "nodePort": 30002}
    manifests = render({"storage": HOST_PATH | {"uid": 0, "gid": 0}, "provisioner": {"service": service}})
    assert manifests["Service", "sandgate-provisioner"]["spec"]["ports"][0]["nodePort"] == 30002
    context = containers(manifests.pod_template["template"]["spec"])["sidecar"]["securityContext"]
    assert (context["runAsUser"], context["runAsNonRoot"], context["capabilities"]) == (
        0,
        False,
        {"drop": ["ALL"]},
    )
