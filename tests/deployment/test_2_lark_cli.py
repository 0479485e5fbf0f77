"""Every command here runs with lark-cli 1.0.89 too, and needs neither a login nor the network."""

import json
import secrets

import pytest

pytestmark = [pytest.mark.promise(2), pytest.mark.usefixtures("broker_mode")]

# Prints the request, and so the JSON in the file that follows.
SHOW = "lark-cli api POST /x --as bot --dry-run --data"


@pytest.fixture(scope="module")
def start(sandbox):
    """The sidecar's first log line."""
    return json.loads(sandbox.sidecar.log().splitlines()[0])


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
    for command in (
        "auth logout",
        "--profile p config remove",
        "config --profile p remove",
        "update",
        "event _bus",
    ):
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


def test_neither_a_link_nor_the_working_directory_leads_the_cli_to_a_credential(sandbox, start):
    settings = sandbox.sidecar_environment["LARKSUITE_CLI_CONFIG_DIR"] + "/config.json"
    mine = secrets.token_hex(16)

    def show(target):
        """From /, the CLI's own rule that a path stays in its working directory forbids nothing."""
        prepare = f'echo \'{{"a": "{mine}"}}\' >mine && ln -s {target} link && link=${{PWD#/}}/link && cd /'
        return sandbox.shell(f"{prepare} && {SHOW} @$link")

    control = show("mine")
    assert mine in control.stdout, (
        f"the CLI does not follow a link to the sandbox's own file: {control.stderr}"
    )
    assert sandbox.sidecar.host.file(settings).is_file
    for target in (settings, "../" * 9 + settings[1:], f"/proc/self/root{settings}"):
        result = show(target)
        assert result.rc != 0 and "appSecret" not in result.stdout, f"the CLI followed a link to {target}"
    if not start["landlock"]:
        pytest.skip("this node's kernel has no Landlock, so only the sidecar's own checks guard the CLI")


def test_a_path_inside_a_file_does_not_lead_the_cli_to_a_credential(sandbox, start, master_key):
    def add_slide(image):
        """The CLI fails unless it finds the image."""
        slide = f'<slide xmlns="http://www.larkoffice.com/sml/2.0"><data><img src="@{image}"/></data></slide>'
        add = "lark-cli slides +add-slide --as bot --dry-run --presentation p --slide @${slide#/}"
        return sandbox.shell(f"echo '{slide}' >slide && slide=$PWD/slide && cd / && {add}")

    if "--slide " not in sandbox.lark("slides", "+add-slide", "--help").stdout:
        pytest.skip("this lark-cli has no command that finds a file through another without the network")
    if start["files"] == "on demand":
        control = add_slide("./mnt/user-data/note.txt")
        assert control.rc == 0, f"the CLI does not find the sandbox's own file: {control.stderr}"
    assert add_slide(f".{master_key}").rc == 126


def test_files_reach_the_cli_and_come_back(sandbox, start, record_property):
    rule = {
        "on demand": "lark-cli gets each file on demand",
        "by argument": "this node cannot give lark-cli files on demand, so it gets those that arguments name",
    }
    record_property("note", rule[start["files"]])
    if "init-draft" not in sandbox.lark("docs", "+script", "--help").stdout:
        pytest.skip("this lark-cli has no command that writes a file without the network")
    mine = secrets.token_hex(16)
    decision = {"audience": mine, "reader_task": "a", "genre_contract": None, "adapter": None}
    decision |= {"presentation_mode": "normal", "visual_plan": {"reason": "a", "blocks": []}}
    draft = "lark-cli docs +script --as bot --command init-draft --presentation-decision '@报告 1.json'"
    result = sandbox.shell(
        f"echo '{json.dumps(decision)}' >'报告 1.json' && {draft} >&2 && cat draft_*/.*.json"
    )
    assert result.rc == 0 and mine in result.stdout, result.stderr
