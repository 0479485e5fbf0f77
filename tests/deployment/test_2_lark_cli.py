import json
import secrets

import pytest
from harness.release import wait_for

pytestmark = [pytest.mark.promise(2), pytest.mark.usefixtures("broker_mode")]


@pytest.fixture(scope="module")
def master_key(sandbox):
    """Its real path, which verification knows and a sandbox does not."""
    return sandbox.sidecar_environment["LARKSUITE_CLI_DATA_DIR"] + "/lark-cli/master.key"


def test_the_gateway_can_run_lark_cli_with_the_users_credentials(sandbox, trusted):
    command = "/mnt/integrations/lark-cli/runtime/bin/lark-cli config show"
    answer = trusted.probe("request", url=f"{sandbox.url}/v1/bash/exec", body={"command": command})
    assert answer["status"] != 404, (
        "the sandbox image has no /v1/bash/exec, which lark-cli calls need: use all-in-one-sandbox 1.11.0"
    )
    assert answer["status"] == 200, answer["text"]
    result = json.loads(answer["text"])["data"]
    assert result["exit_code"] == 0, f"lark-cli does not work: {result['stderr']}"
    assert sandbox.user.app_id in result["stdout"]
    hidden = sandbox.sidecar_environment["LARKSUITE_CLI_CONFIG_DIR"].split("/")[3]
    assert not [secret for secret in (hidden, *sandbox.user.secrets.values()) if secret in answer["text"]]


def test_commands_that_change_credentials_are_refused(sandbox):
    for command in ("auth logout", "--profile p config remove", "config --profile p remove", "update"):
        assert sandbox.lark(*command.split()).rc == 126, f"`lark-cli {command}` was not refused"
    assert sandbox.user.stored_checksums() == sandbox.user.checksums


def test_a_credential_cannot_be_named_as_a_file(sandbox, master_key):
    for arguments in (
        ["drive", "+upload", "--file", master_key],
        ["docs", "+create", "--markdown", f"@{master_key}"],
        ["drive", "+download", "--file-token", "x", "--overwrite", "--output", master_key],
    ):
        result = sandbox.lark(*arguments)
        assert result.rc == 126, f"`lark-cli {' '.join(arguments[:2])}` was not refused: {result.stderr}"
    assert sandbox.user.stored_checksums() == sandbox.user.checksums


def test_a_web_page_cannot_run_commands(sandbox):
    call = {
        "url": sandbox.environment["DEERFLOW_LARK_BROKER_URL"] + "/v1/exec",
        "body": {"args": ["--version"]},
    }
    assert sandbox.probe("request", **call)["status"] == 200
    assert sandbox.probe("request", **call, headers={"Origin": "https://example.com"})["status"] == 403


def test_the_cli_is_confined(sandbox):
    start = json.loads(sandbox.sidecar.log().splitlines()[0])
    if not start["landlock"]:
        pytest.skip(
            "this node's kernel has no Landlock, so only the argument checks and masking guard the CLI"
        )
    assert sandbox.sidecar.host.file("/var/lark").listdir(), "unconfined, the folder can be listed"
    if sandbox.has_stand_in:
        listing = sandbox.lark("base", "+standin-do", "--list", b"/var/lark".hex())
        assert "Permission denied" in listing.stderr


def test_files_go_up_and_come_back(release, sandbox, canary, request, record_property):
    if not sandbox.has_stand_in or release.lock == "none":
        record_property(
            "note", "no file was uploaded: that needs the stand-in lark-cli and the canary Service"
        )
        assert sandbox.lark("drive", "+upload", "--help").rc == 0
        return
    egress = request.getfixturevalue("egress")
    egress.ok("PATCH", f"/broker/tasks/{sandbox.id}.sidecar/policy", {"add_egress_hosts": [canary.rule]})
    content = secrets.token_hex(16)
    wait_for("the canary", lambda: sandbox.lark("api", "GET", "/open-apis/ping").rc == 0, seconds=15)
    upload = sandbox.shell(f"printf {content} >'报告 1.txt' && lark-cli drive +upload --file '报告 1.txt'")
    assert upload.rc == 0, upload.stderr
    assert sandbox.sidecar_environment["SANDGATE_TASK_TOKEN"] not in upload.stderr
    token = json.loads(upload.stdout)["data"]["file_token"]
    download = sandbox.lark("drive", "+download", "--file-token", token, "--output", "out/copy.txt")
    assert download.rc == 0, download.stderr
    saved = json.loads(download.stdout)["data"]["saved_path"]
    assert sandbox.host.file(saved).content_string == content
    record_property("note", f"the stand-in lark-cli uploaded '报告 1.txt' and downloaded it to {saved}")
