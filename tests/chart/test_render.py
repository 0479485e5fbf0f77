import json
import re
import shutil
import subprocess
from itertools import takewhile

import pytest
import yaml

from sandgate.egress.config import Config
from tests.chart.helm import (
    CHART,
    HELMS,
    HOST_PATH,
    HelmError,
    Manifests,
    containers,
    helm,
    production_values,
    render,
    variables,
)
from tests.chart.hook import check_egress

SCHEMA = json.loads((CHART / "values.schema.json").read_text())
LOCKING = ["NET_ADMIN", "SETGID", "SETUID"]


@pytest.fixture(scope="module")
def defaults():
    return render()


@pytest.fixture(scope="module")
def production():
    return render(production_values())


def pod_spec(manifests):
    return manifests.pod_template["template"]["spec"]


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize("values", sorted((CHART / "ci").iterdir()), ids=lambda path: path.name)
def test_lint(version, values):
    assert helm("version", "--short", version=version).startswith(f"v{version}.")
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, "-f", values, version=version)


def test_both_helms_render_the_same_but_for_the_generated_key(production):
    other = render(production_values(), version=3)
    assert other.keys() == production.keys()
    differing = {key for key in production if production[key] != other[key]}
    assert differing == {("Secret", "sandgate-api-key")}


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"egres": {}}, "egres"),
        ({"egress": {"alowHosts": []}}, "alowHosts"),
        ({"egress": {"llm": {"a": {"preset": "openai", "key": "sk-1"}}}}, "'key'"),
        ({"egress": {"allowHosts": ["https://example.com/x"]}}, "allowHosts"),
        ({"egress": {"allowHosts": ["*.com"]}}, "allowHosts"),
        ({"egress": {"allowHosts": ["*.co.uk"]}}, "allowHosts.*anyone can own"),
        ({"egress": {"allowHosts": ["docs.example.com:http"]}}, "allowHosts.*a port is"),
        ({"lark": {"hosts": ["a.example.com, b.example.com"]}}, "lark.hosts"),
        ({"lark": {"denyCommands": ["mail *"]}}, "denyCommands"),
        ({"lark": {"allowCommands": ["lark-cli apps"]}}, "allowCommands"),
        ({"lookups": False}, "apiKey.existingSecret"),
        ({"provisioner": {"service": {"nodePort": 30002}}}, "NodePort"),
        ({"egress": {"replicas": 2}}, "needs PostgreSQL"),
        ({"egress": {"enabled": False, "allowHosts": ["example.com"]}}, "need egress.enabled"),
        ({"egress": {"upstreamProxy": "http://u:p@proxy.example.com"}}, "upstreamProxySecret"),
        ({"egress": {"addressLeaseSeconds": 10}}, "addressLeaseSeconds"),
        ({"egress": {"llm": {"sandgate-canary": {}}}}, "reserved"),
        ({"egress": {"llm": {"a": {"preset": "openai"}}}}, "egress.llm.a"),
        ({"egress": {"credentials": {"sandgate-canary": {}}}}, "reserved"),
        ({"egress": {"credentials": {"a": {"hosts": ["*.com"]}}}}, "egress.credentials.a.hosts"),
        ({"egress": {"credentials": {"a": {"preset": "githib"}}}}, "preset"),
        ({"egress": {"credentials": {"a": {"key_file": "/keys/storage-key"}}}}, "key_file"),
        ({"egress": {"credentials": {"a": {"per_user": "yes"}}}}, "per_user"),
        ({"egress": {"credentials": {"a": {"per_user": True, "perUser": False}}}}, "only one of perUser"),
        (
            {"egress": {"credentials": {"a": {"keySecret": {"name": "a", "key": "../{user}"}}}}},
            "cannot be a key",
        ),
        ({"egress": {"enabled": False, "credentials": {"a": {"preset": "github"}}}}, "need egress.enabled"),
        ({"images": {"broker": ""}}, "images.broker"),
        ({"lark": {"mode": "sidecar"}}, "mode"),
        ({"provisioner": {"replicas": "2"}}, "replicas"),
        ({"storage": {"claim": ""}}, "exactly one"),
        ({"storage": {"hostPath": "/srv"}}, "exactly one"),
        ({"storage": {"claim": "a", "skillsClaim": "a"}}, "skillsClaim"),
    ],
)
def test_wrong_values_fail_and_are_named(values, named, version):
    with pytest.raises(HelmError, match=named):
        render(values, version=version)


def test_kubernetes_before_1_30_is_refused():
    with pytest.raises(HelmError, match="kubeVersion"):
        helm("template", CHART, "--kube-version", "1.29.0", values={})


def test_schema_is_closed_and_describes_exactly_the_values():
    def check(schema, values):
        assert schema["description"].endswith(".")
        if "properties" in schema:
            assert schema["additionalProperties"] is False
            assert values is None or schema["properties"].keys() == values.keys()
            for key, child in schema["properties"].items():
                check(child, values and values[key])
        elif isinstance(entry := schema.get("additionalProperties"), dict) and "properties" in entry:
            check(entry, None)

    check(SCHEMA, yaml.safe_load((CHART / "values.yaml").read_text()) | {"global": {}})


def test_each_comment_in_the_values_is_the_schemas_description():
    text = (CHART / "values.yaml").read_text()
    lines = text.splitlines()

    def check(schema, node):
        for key, value in node.value:
            above = (line.strip() for line in reversed(lines[: key.start_mark.line]))
            comment = [line.removeprefix("# ") for line in takewhile(lambda line: line[:1] == "#", above)]
            child = schema["properties"][key.value]
            assert " ".join(reversed(comment)) == child["description"]
            if "properties" in child and key.value != "resources":  # Kubernetes' own keys
                check(child, value)

    check(SCHEMA, yaml.compose(text))


def test_names_follow_the_release():
    assert ("Deployment", "blue-sandgate-provisioner") in render(release="blue")
    assert ("PodTemplate", "sandgate-2-sandbox") in render(release="sandgate-2")
    with pytest.raises(HelmError, match="release name"):
        render(release="x" * 50)


def test_defaults_open_no_node_port(defaults):
    assert {each["spec"]["type"] for (kind, _), each in defaults.items() if kind == "Service"} == {
        "ClusterIP"
    }
    assert defaults.config("provisioner")["service_type"] == "ClusterIP"


def test_sandbox_container_has_five_capabilities_and_no_token(defaults):
    spec = pod_spec(defaults)
    assert (spec["automountServiceAccountToken"], spec["enableServiceLinks"]) == (False, False)
    assert "fsGroup" not in spec["securityContext"]
    sandbox = containers(spec)["sandbox"]
    assert sandbox["securityContext"] == {
        "allowPrivilegeEscalation": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "capabilities": {"drop": ["ALL"], "add": ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"]},
    }
    assert next(each for each in sandbox["volumeMounts"] if each["name"] == "lark-cli-runtime")["readOnly"]


def test_every_other_container_is_unprivileged(defaults):
    specs = [each["spec"]["template"]["spec"] for (kind, _), each in defaults.items() if kind == "Deployment"]
    for container in (containers(pod_spec(defaults))["sidecar"], *(spec["containers"][0] for spec in specs)):
        context = container["securityContext"]
        assert context["runAsNonRoot"] and context["readOnlyRootFilesystem"]
        assert context["capabilities"] == {"drop": ["ALL"]}
        assert container["resources"]["limits"]["memory"] and container["livenessProbe"]


@pytest.mark.parametrize(
    ("values", "arguments", "added", "names"),
    [
        ({}, "--stage shim --lock nftables", LOCKING, "init sandbox sidecar connector"),
        ({"connector": {"enabled": False}}, "--stage shim --lock nftables", LOCKING, "init sandbox sidecar"),
        (
            {"egress": {"lock": "networkPolicy"}},
            "--stage shim --lock network-policy",
            None,
            "init sandbox sidecar",
        ),
        ({"egress": {"enabled": False}}, "--stage shim", None, "init sandbox sidecar"),
        ({"lark": {"mode": "direct"}}, "--stage cli --lock nftables", LOCKING, "init sandbox connector"),
        ({"lark": {"mode": "disabled"}}, "--lock nftables", LOCKING, "init sandbox connector"),
    ],
)
def test_init_step_follows_the_modes(values, arguments, added, names):
    found = containers(pod_spec(render(values)))
    owner = ["--owner", "1000", "1000"] if added else []
    assert list(found) == names.split()
    clients = ["--clients=/etc/sandgate"] if "--lock" in arguments else []
    clients += ["--redirect"] if "connector" in names else []
    assert found["init"]["args"] == ["init-pod", *arguments.split(), *clients, "--storage=/storage", *owner]
    assert found["init"]["securityContext"]["capabilities"].get("add") == added


def test_sandbox_network_policy_admits_gateway_and_provisioner_and_leads_only_to_the_proxy(defaults):
    def edges(rules, side):
        return {
            (peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"], port["port"])
            for rule in rules
            for peer in rule[side]
            for port in rule["ports"]
            if "namespaceSelector" not in peer
        }

    sandbox = defaults["NetworkPolicy", "sandgate-sandbox"]["spec"]
    assert sandbox["policyTypes"] == ["Ingress", "Egress"]
    assert edges(sandbox["ingress"], "from") == {
        ("gateway", "http"),
        ("provisioner", "http"),
        ("provisioner", 8789),
        ("provisioner", 8791),
    }
    assert edges(sandbox["egress"], "to") == {("egress", 8080)}
    broker = edges(defaults["NetworkPolicy", "sandgate-egress"]["spec"]["ingress"], "from")
    assert {port for source, port in broker if source == "sandbox"} == {8080, 8082}


def test_egress_broker_accepts_its_rendered_config(production):
    config = Config.model_validate(production.config("egress"))
    assert set(config.llm) == {"openai", "claude", "sandgate-canary"}
    assert config.allow_private_hosts == ("sandgate-canary.agents.svc",)
    assert config.mcp["docs"].tools == ("search",)


def test_keys_are_mounted_whole_and_in_the_egress_broker_alone(production):
    spec = production["Deployment", "sandgate-egress"]["spec"]["template"]["spec"]
    sources = next(each for each in spec["volumes"] if each["name"] == "keys")["projected"]["sources"]
    mounted = {item["path"] for source in sources for body in source.values() for item in body["items"]}
    assert mounted == set(re.findall(r'"/keys/([^"]+)"', json.dumps(production.config("egress"))))
    assert not any("subPath" in mount for mount in spec["containers"][0]["volumeMounts"])
    assert {key for key, each in production.items() if "llm-keys" in json.dumps(each)} == {
        ("Deployment", "sandgate-egress"),
        ("Pod", "sandgate-image-check"),
    }
    checks = production["Pod", "sandgate-image-check"]["spec"]["containers"]
    assert [each["args"][0] for each in checks if "/keys" in str(each.get("volumeMounts"))] == ["egress"]


def test_the_check_before_an_upgrade_needs_every_secret_that_the_operator_gives_the_broker():
    def needs(spec, container):
        sources = [
            each for volume in spec["volumes"] for each in volume.get("projected", {}).get("sources", ())
        ]
        wanted = [*sources, *variables(containers(spec)[container]).values()]
        return {json.dumps(each) for each in wanted if not {"downwardAPI", "resourceFieldRef"} & {*each}}

    values = production_values() | {"apiKey": {"existingSecret": "shared"}}
    values["egress"] |= {"caConfigMap": {"name": "own"}, "upstreamProxy": "", "upstreamProxySecret": "proxy"}
    for manifests, generated in ((render(values), {"canary"}), (render(), {"canary", "api-key"})):
        broker = needs(manifests["Deployment", "sandgate-egress"]["spec"]["template"]["spec"], "egress")
        # The upgrade itself may be about to make these.
        given = {each for each in broker if not any(f'"sandgate-{name}"' in each for name in generated)}
        assert needs(manifests["Pod", "sandgate-image-check"]["spec"], "egress") == given


def test_default_policy_leaves_out_the_canary_and_opt_in_routes(production):
    assert production.config("provisioner")["egress"]["default_policy"] == {
        "allow_egress_hosts": ["packages.example.com", "*.docs.example.com"],
        "credentials": ["code"],
        "llm": ["openai"],
        "mcp": ["docs"],
        "max_total_tokens": 5_000_000,
    }


def test_sqlite_claim_is_kept_and_postgres_needs_none(defaults, production):
    claim = defaults["PersistentVolumeClaim", "sandgate-egress"]
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert ("PersistentVolumeClaim", "sandgate-egress") not in production


def test_egress_off_leaves_no_trace():
    manifests = render({"egress": {"enabled": False}, "storage": HOST_PATH})
    assert not [name for _, name in manifests if name.endswith(("-egress", "-canary"))]
    assert "HTTPS_PROXY" not in variables(containers(pod_spec(manifests))["sandbox"])
    assert "dnsPolicy" not in pod_spec(manifests)


def test_operators_text_stays_text_and_cannot_move_a_selector():
    text = 'a: "b"\n- {{ c }} #'
    manifests = render(
        {
            "sandbox": {"env": {"NOTE": text}, "podLabels": {"app.kubernetes.io/component": "gateway"}},
            "lark": {"allowCommands": ["apps"], "denyCommands": ["mail +send", "im: x"]},
        }
    )
    found = containers(pod_spec(manifests))
    assert variables(found["sandbox"])["NOTE"] == text
    assert variables(found["sidecar"])["DEERFLOW_LARK_BROKER_DENY_SUBCOMMANDS"] == "mail +send, im: x"
    assert variables(found["sidecar"])["SANDGATE_ALLOW_COMMANDS"] == "apps"
    assert (
        manifests.pod_template["template"]["metadata"]["labels"]["app.kubernetes.io/component"] == "sandbox"
    )


def test_existing_api_key_secret_is_used_and_none_generated():
    manifests = render({"apiKey": {"existingSecret": "shared", "existingSecretKey": "PROVISIONER_API_KEY"}})
    assert ("Secret", "sandgate-api-key") not in manifests
    for component in ("provisioner", "egress"):
        (container,) = manifests["Deployment", f"sandgate-{component}"]["spec"]["template"]["spec"][
            "containers"
        ]
        assert variables(container)["SANDGATE_API_KEY"] == {
            "secretKeyRef": {"name": "shared", "key": "PROVISIONER_API_KEY"}
        }


@pytest.mark.parametrize(("network", "exit_code"), [("10.1.0.0/16", 0), ("10.1.0.0/99", 2)])
def test_the_check_before_an_upgrade_judges_the_new_egress_config(network, exit_code, tmp_path):
    manifests = render({"egress": {"allowNetworks": [network]}})
    hook = manifests["Pod", "sandgate-image-check"]
    config = hook["metadata"]["annotations"]["sandgate.dev/egress-config"]
    assert yaml.safe_load(config) == manifests.config("egress")
    done = check_egress(manifests, tmp_path)
    assert done.returncode == exit_code, done.stderr


def test_the_last_releases_values_render_with_none_of_todays_defaults(tmp_path):
    """As `helm upgrade --reuse-values` has it."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    released = subprocess.check_output(["git", "show", "50d87bd:charts/sandgate/values.yaml"], cwd=CHART)
    (chart / "values.yaml").write_bytes(released)
    for values in ({}, production_values()):
        rendered = helm("template", "sandgate", chart, "--kube-version", "1.30.0", values=values)
        assert Manifests.parse(rendered).keys() >= {("Deployment", "sandgate-egress")}
        assert "<nil>" not in rendered and "<no value>" not in rendered
        Config.model_validate(Manifests.parse(rendered).config("egress"))
