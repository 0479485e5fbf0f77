import pytest
from harness.canary import CREDENTIALS
from harness.sandbox import RUNTIME

pytestmark = pytest.mark.promise(1)

TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


@pytest.fixture(autouse=True)
def not_direct(release):
    if release.lark_mode == "direct":
        pytest.skip("lark.mode is direct, which puts the credentials in the sandbox")


def test_credential_files_are_in_the_sidecar_alone(broker_mode, sandbox):
    hidden = sandbox.sidecar_environment["LARKSUITE_CLI_CONFIG_DIR"].removesuffix("/config")
    assert sandbox.host.file(f"{RUNTIME}/bin/lark-cli").is_file, "cannot look into the sandbox"
    for name in sandbox.user.credentials:
        assert sandbox.sidecar.host.file(f"{hidden}/{name}").is_file, f"the sidecar lacks {name}"
        assert not sandbox.host.file(f"/mnt/{CREDENTIALS}/{name}").exists, f"the sandbox has {name}"
    assert not sandbox.host.file("/var/lark").exists


def test_no_secret_is_in_the_sandbox_files_environment_or_proc(release, sandbox):
    secrets = dict(sandbox.user.secrets)
    if release.lark_mode == "broker":
        if release.lock != "none":
            secrets["sidecar's token"] = sandbox.sidecar_environment["SANDGATE_TASK_TOKEN"]
        assert all(sandbox.search(secrets, sandbox.sidecar).values()), "the search misses them in the sidecar"
    controls = {"file": sandbox.user.note, "variable": f"PATH={sandbox.environment['PATH']}"}
    found = sandbox.search({**secrets, **controls, "API key": release.api_key})
    assert all(map(found.pop, controls)), "the search misses what the sandbox does hold"
    leaks = {name: paths for name, paths in found.items() if paths}
    assert not leaks, f"the sandbox can read {leaks}"


def test_no_credential_folder_is_mounted_in_the_sandbox(sandbox):
    mounts = sandbox.host.file("/proc/self/mountinfo").content_string
    assert "/mnt/user-data" in mounts, "cannot read the sandbox's mounts"
    for folder in ("config", "data"):
        assert f"{CREDENTIALS}/{folder}" not in mounts, f"the {folder} folder is mounted in the sandbox"


def test_the_sandbox_sees_no_process_of_the_sidecar(broker_mode, sandbox):
    needle = {"sidecar": "sandgate\0serve"}
    assert sandbox.search(needle, sandbox.sidecar)["sidecar"], "the sidecar does not see its own process"
    assert not sandbox.search(needle)["sidecar"]


def test_no_service_account_token_is_mounted(sandbox, trusted):
    assert trusted.host.file(TOKEN).exists, "the provisioner's token is not where this check looks"
    assert sandbox.host.file("/mnt/user-data").is_directory, "cannot look into the sandbox"
    assert not sandbox.host.file(TOKEN).exists, "the sandbox has a service-account token"
    sources = [
        source
        for volume in sandbox.manifest["spec"]["volumes"]
        for source in volume.get("projected", {}).get("sources", [])
    ]
    assert not any("serviceAccountToken" in source for source in sources)
