"""Credentials in the chart, and the broker's own Secrets."""

import json
import re

import pytest

from sandgate.egress.aws.settings import AwsSettings
from sandgate.egress.llm.settings import LlmSettings
from sandgate.egress.mcp.settings import McpSettings
from sandgate.egress.rest.presets import PRESETS
from sandgate.egress.rest.settings import RestSettings
from tests.chart.helm import CHART, HELMS, containers, production_values, render
from tests.chart.hook import check_egress

HOSTS = {"hosts": ["api.example.com"]}
KEY = {"keySecret": {"name": "keys", "key": "a"}}
TOKEN_URL = "https://login.example.com/token"


def with_credential(settings, **options):
    return render({"egress": {"credentials": {"a": settings}}}, **options)


@pytest.mark.parametrize("version", HELMS)
def test_settings_reach_the_broker_in_its_own_spelling(version):
    app = {"appId": 12345678901, "installationId": "7"}
    oauth2 = {"tokenUrl": TOKEN_URL, "clientSecret": {"name": "client", "key": "secret"}}
    given = {"pushBranches": ["Agent/**"], "githubApp": app, "oauth2": oauth2, "grantByDefault": False, **KEY}
    settings = with_credential(given, version=version).config("egress")["credentials"]["a"]
    assert settings == {
        "push_branches": ["Agent/**"],
        "github_app": {"app_id": 12345678901, "installation_id": "7"},
        "oauth2": {"token_url": TOKEN_URL, "client_secret_file": "/keys/credentials/a/client-secret"},
        "key_file": "/keys/credentials/a/key",
    }
    assert isinstance(settings["github_app"]["app_id"], int)


def test_the_schema_has_each_of_the_brokers_settings_and_presets():
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]["egress"]["properties"]
    kinds = {"credentials": [RestSettings, AwsSettings], "llm": [LlmSettings], "mcp": [McpSettings]}
    for kind, models in kinds.items():
        values = schema[kind]["additionalProperties"]["properties"].keys()
        settings = {name for model in models for name in model.model_fields} - {"key_file", "ca_file"}
        own = {"keySecret", "caConfigMap", "grantByDefault"}
        assert {re.sub("([A-Z])", r"_\1", name).lower() for name in values - own} == settings
    presets = schema["credentials"]["additionalProperties"]["properties"]["preset"]["enum"]
    assert set(presets) == {*PRESETS, "aws"}


def test_the_brokers_spelling_is_accepted_too():
    configs = [with_credential({name: True, **HOSTS}).config("egress") for name in ("perUser", "per_user")]
    assert configs[0] == configs[1]


def test_a_secret_with_a_key_for_each_user_is_mounted_whole_and_once(tmp_path):
    def each_user(key):
        return {"keySecret": {"name": "by-user", "key": key}}

    egress = {
        "credentials": {"a": HOSTS | each_user("a.{user}")},
        "llm": {
            "chat": {"preset": "openai", **each_user("chat.{user}")},
            "own": {"preset": "openai", "perUser": True},
        },
    }
    manifests = render({"egress": egress})
    assert manifests.config("egress")["llm"]["chat"]["key_file"] == "/user-keys/by-user/chat.{user}"
    spec = manifests["Deployment", "sandgate-egress"]["spec"]["template"]["spec"]
    (mount,) = [each for each in spec["containers"][0]["volumeMounts"] if "user-keys" in each["mountPath"]]
    (volume,) = [each for each in spec["volumes"] if each["name"] == mount["name"]]
    assert (mount["mountPath"], volume["projected"]["sources"]) == (
        "/user-keys/by-user",
        [{"secret": {"name": "by-user"}}],
    )
    assert check_egress(manifests, tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("settings", "accepted"),
    [
        (HOSTS | KEY, True),
        ({"preset": "github", "access": "write", "repositories": ["example/app"], "perUser": True}, True),
        ({"preset": "github", "access": "write", "perUser": True}, False),
        ({"preset": "gitea"}, False),
        (HOSTS | {"allow": ["GET /a and /b"]}, False),
        (HOSTS | KEY | {"perUser": True}, False),
    ],
)
def test_the_check_before_an_upgrade_applies_the_brokers_rules(settings, accepted, tmp_path):
    done = check_egress(with_credential(settings), tmp_path)
    assert (done.returncode == 0) == accepted, done.stderr
    assert accepted or "credentials.a" in done.stderr


@pytest.mark.parametrize("secret", ["sandgate-authority", "sandgate-storage-key"])
def test_only_the_broker_mounts_its_secrets_and_the_release_holds_neither(secret):
    manifests = render(production_values())
    mounting = {key for key, each in manifests.items() if f'"name": "{secret}"' in json.dumps(each)}
    assert mounting == {("Deployment", "sandgate-egress"), ("Pod", "sandgate-image-check")}


def test_secrets_are_made_before_the_check_by_a_hook_that_can_only_create():
    def weight(kind, name="sandgate-make-secrets"):
        return int(manifests[kind, name]["metadata"]["annotations"].get("helm.sh/hook-weight", 0))

    manifests = render()
    assert weight("Role") < weight("RoleBinding") < weight("Pod") < weight("Pod", "sandgate-image-check")
    (rule,) = manifests["Role", "sandgate-make-secrets"]["rules"]
    assert (rule["resources"], rule["verbs"]) == (["secrets"], ["create"])


def test_the_operators_own_secrets_are_mounted_and_not_made():
    own = {
        "authority": {"existingSecret": "from-cert-manager"},
        "storageKey": {"existingSecret": "from-vault"},
    }
    manifests = render({"egress": own})
    broker = json.dumps(manifests["Deployment", "sandgate-egress"])
    assert "from-cert-manager" in broker and "from-vault" in broker and "sandgate-authority" not in broker
    arguments = containers(manifests["Pod", "sandgate-make-secrets"]["spec"])["make-secrets"]["args"]
    assert not {"--authority", "--storage-key"} & set(arguments)
