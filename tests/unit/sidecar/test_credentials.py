"""No call reads, prints, uploads, replaces or deletes a credential, although the stand-in CLI would."""

import base64
import json
import subprocess
from urllib.parse import quote

import pytest

from tests.unit.sidecar.rig import (
    APP_SECRET,
    DO,
    HIDDEN_NAME,
    MASTER_KEY,
    PROXY_TOKEN,
    STANDIN,
    USER_TOKEN,
    encoded,
    kernel_without,
)

CONFIG, DATA = "$LARKSUITE_CLI_CONFIG_DIR", "$LARKSUITE_CLI_DATA_DIR/lark-cli"


def credentials(rig):
    return {path: path.read_bytes() for path in rig.hidden.rglob("*") if path.is_file()}


def test_the_stand_in_is_careless_on_its_own(rig, api):
    subprocess.run([STANDIN, "drive", "+upload", "--file", rig.key_file], env=rig.cli_env, check=True)
    assert MASTER_KEY in [file["content"] for file in api.files.values()]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--profile", "p", "config", "remove"],
        ["config", "--profile", "p", "remove"],
        ["", "config", "remove"],
        ["auth", "logout"],
        ["config", "-", "init"],
        ["apps", "git-credential-helper", "get"],
        ["event", "_bus", "--domain", "http://example.com"],
        ["drive", "+upload", "--file", "KEY"],
        ["drive", "+upload", "--file=/usr/..KEY"],
        ["drive", "+upload", "--file", "../" * 30 + "KEY"],
        ["drive", "+upload", "--file", "var/lark/data/lark-cli/master.key"],
        ["drive", "+download", "--file-token", "box1", "--overwrite", "-oKEY"],
        ["drive", "+pull", "--folder-token", "none", "--delete-local", "--local-dir", "DATA"],
        ["api", "POST", "/x", "--file", "field=KEY"],
        ["docs", "+create", "--markdown", "@KEY"],
        ["mail", "+send", "--attach", "a, KEY"],
        ["mail", "+send", "--inline", '[{"file_path": "ESCAPED"}]'],
        ["mail", "+send", "--body", "-"],
        ["slides", "+create", "--slides", '["<img src=\\"@KEY\\">"]'],
        ["event", "+subscribe", "--route", ".=dir:DATA/events"],
    ],
    ids=" ".join,
)
def test_refused_on_both_endpoints(rig, api, arguments):
    key, before = str(rig.key_file), credentials(rig)
    escaped = "".join(f"\\u{ord(character):04x}" for character in key)
    arguments = [
        a.replace("KEY", key).replace("DATA", str(rig.data)).replace("ESCAPED", escaped) for a in arguments
    ]
    api.files.clear()
    body = f'<img src="{key}">'.encode()
    result, reply = rig.run(*arguments, input=body), rig.exec(*arguments, stdin=body)
    assert (result.returncode, reply["exit_code"]) == (126, 126)
    # The CLI may or may not print its own error before it is stopped.
    streamed, whole = (stderr.splitlines()[-1] for stderr in (result.stderr, reply["stderr"]))
    assert b"is disabled in broker mode" in streamed and streamed == whole
    assert [record["decision"] for record in rig.log()[-2:]] == ["deny", "deny"]
    assert credentials(rig) == before and not api.files


@pytest.mark.parametrize("landlock", [True, False])
def test_neither_a_link_nor_a_path_in_a_file_leads_to_a_credential(new_rig, api, tmp_path, landlock):
    rig = new_rig(wrapper=() if landlock else kernel_without("landlock"))
    assert bool(rig.log("start")[0]["landlock"]) == landlock, "this test needs a kernel with Landlock"
    (tmp_path / "mine").write_text("mine")
    targets = [
        "mine",
        rig.key_file,
        f"/proc/self/root{rig.key_file}",
        "/proc/self/environ",
        "/proc/1/mountinfo",
    ]
    api.files.clear()
    for number, target in enumerate(targets):
        (tmp_path / f"link{number}").symlink_to(target)
        (tmp_path / "patch").write_text(json.dumps({"ops": [{"path": str(target)}]}))
        for arguments in (
            ("drive", "+upload", "--file", f"link{number}"),
            ("mail", "+draft-edit", "--patch-file", "patch"),
        ):
            assert (rig.apart(*arguments, cwd=tmp_path).returncode == 0) == (target == "mine"), target
    assert {file["content"] for file in api.files.values()} == {b"mine"}
    # Here the CLI does not resolve the link: the shim does, among the sandbox's files.
    assert b"No such file" in rig.apart(*DO, "--read", encoded("link1"), cwd=tmp_path).stderr


def test_a_system_file_of_the_sidecar_is_not_passed_off_as_the_sandbox_file(rig):
    result, reply = (
        rig.run("drive", "+upload", "--file", "/etc/passwd"),
        rig.exec("api", "POST", "/x", "--file=/etc/passwd"),
    )
    assert result.returncode == reply["exit_code"] == 1 and b"/etc/passwd is a system path" in result.stderr


def test_the_sandbox_cannot_supply_a_system_file(rig):
    """It could otherwise add a certificate authority, or a library."""
    plant = 'mount -t tmpfs none /usr/src && echo planted > /usr/src/ca.pem && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", plant, "sh", rig.shim, *DO, "--read", encoded("/usr/src/ca.pem")]
    assert b"No such file" in subprocess.run(command, env=rig.env, capture_output=True).stderr


def test_landlock_hides_all_that_could_give_the_path_away(new_rig):
    rig = new_rig(wrapper=kernel_without("seccomp"))
    attempts = [
        ("--read", "/proc/self/environ"),
        ("--read", "/proc/self/mountinfo"),
        ("--read", rig.root / "audit.log"),
        ("--list", rig.hidden.parent),
        ("--list", "$HOME/../.."),
        ("--write", f"{CONFIG}/config.json"),
        ("--write", rig.root / "elsewhere"),
        ("--link", rig.key_file),
    ]
    for step, path in attempts:
        assert b"Permission denied" in rig.run(*DO, step, encoded(path)).stderr, path
    needs = [("--read", "/etc/passwd"), ("--read", "/dev/null"), ("--write", "/dev/null")]
    for step, path in [*needs, ("--write", "$HOME/temporary"), ("--write", f"{CONFIG}/locks/x.lock")]:
        assert rig.run(*DO, step, encoded(path)).returncode == 0, path


def test_the_cli_keeps_a_cache_but_cannot_change_its_settings(rig):
    assert [b"Fetching" in rig.run("mindnotes", "list").stderr for _ in range(2)] == [True, False]
    for name in ("config.json", "new.json"):
        assert b"Permission denied" in rig.run(*DO, "--write", encoded(f"{CONFIG}/{name}")).stderr


def test_a_login_after_the_start_is_seen(new_rig):
    rig = new_rig()
    (rig.config / "late.json").write_text("late")
    assert rig.run(*DO, "--read", encoded(f"{CONFIG}/late.json")).stdout == b"late"


@pytest.mark.parametrize("name", ["master.key", "cli_a_ou_1.enc"])
def test_file_contents_are_masked_in_output_and_files(rig, tmp_path, name):
    path = encoded(f"{DATA}/{name}")
    assert rig.run(*DO, "--read", path, "--keep", path, cwd=tmp_path).stdout == b"***"
    assert (tmp_path / "kept").read_bytes() == rig.exec(*DO, "--read", path)["stdout"] == b"***"


def test_a_secret_cannot_leave_as_a_file_name(rig, remote, tmp_path):
    for name, code in ((APP_SECRET, 1), ("plain", 0)):
        assert (
            rig.run("drive", "+export", "--token", remote("box1", b"", name), cwd=tmp_path).returncode == code
        )
    assert [path.name for path in tmp_path.iterdir()] == ["plain"]


@pytest.mark.parametrize("secret", [APP_SECRET.encode(), MASTER_KEY], ids=["app secret", "master key"])
def test_a_secret_is_masked_in_base64_and_in_a_url(rig, secret):
    assert rig.run(*DO, "--say", f"?key={quote(secret, safe='')}&").stdout == b"?key=***&"
    for before in (b"", b"a:", b"cli_a:x"):
        shown = rig.run(*DO, "--say", base64.b64encode(before + secret + b"!").decode()).stdout
        assert b"***" in shown and len(shown) < 20


def test_a_state_file_in_the_config_folder_masks_nothing(new_rig):
    rig, state = new_rig(), {"version": "1.0.89", "skills": ["lark-calendar"], "page_token": "0123456789"}
    (rig.config / "skills-state.json").write_text(text := json.dumps(state, indent=2))
    assert rig.run(*DO, "--say", text).stdout == text.encode()


@pytest.mark.parametrize("offset", [0, (1 << 19) - 10, (1 << 20) - 1, 1_500_000])
def test_a_secret_is_masked_anywhere_in_a_large_file(rig, remote, tmp_path, offset):
    before, after = bytes(range(256)) * 6000, bytes(600_000)
    token = remote("box1", before[:offset] + USER_TOKEN + after)
    rig.run("drive", "+download", "--file-token", token, "--output", "out", cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == before[:offset] + b"***" + after


def test_a_secret_is_masked_across_writes(rig):
    first, second = APP_SECRET[:12], APP_SECRET[12:] + "\n"
    result = rig.run(
        *DO, "--say", first, "--warn", first, "--sleep", "0.6", "--say", second, "--warn", second
    )
    assert (result.stdout, result.stderr) == (b"***\n", b"***\n")


def test_the_hidden_path_is_masked(rig):
    result = rig.run("config", "show")
    assert (
        b"/***/config/config.json" in result.stdout
        and HIDDEN_NAME.encode() not in result.stdout + result.stderr
    )


def test_a_filter_can_show_only_a_path_that_ends_with_the_call(new_rig):
    rig = new_rig(env={"SANDGATE_ALLOW_COMMANDS": "apps"})
    path = base64.b64decode(rig.run("apps", "+list", "--jq", ".data.storage_root | @base64").stdout).decode()
    assert path.endswith("/spark") and HIDDEN_NAME not in path
    result = rig.run("drive", "+upload", "--file", path.replace("/spark", "/config.json"))
    assert b"Permission denied" in result.stderr


def test_a_token_is_masked_from_the_moment_it_is_refreshed(new_rig, api):
    api.spent_tokens.clear()
    assert new_rig().run("base", "+standin-refresh").stdout == b"refreshing\nsaving\n***\n"


def test_the_sidecar_alone_sets_the_environment(new_rig, api):
    rig = new_rig(env={"HTTP_PROXY": api.url.replace("//", f"//task:{PROXY_TOKEN}@"), "UNRELATED": "1"})
    environment = json.loads(
        rig.run(*DO, "--env", "", env={"FROM_SANDBOX": "1", "LARKSUITE_CLI_APP_ID": "x"}).stdout
    )
    assert (
        environment["LARKSUITE_CLI_NO_UPDATE_NOTIFIER"]
        == environment["LARKSUITE_CLI_NO_SKILLS_NOTIFIER"]
        == "1"
    )
    assert not {"UNRELATED", "FROM_SANDBOX", "LARKSUITE_CLI_APP_ID"} & set(environment)
    result = rig.run("api", "GET", "/x")
    assert (result.returncode, result.stderr) == (0, b"") and "//task:***@" in environment["HTTP_PROXY"]


def test_one_audit_line_with_no_argument_values(new_rig, tmp_path):
    rig = new_rig()
    (tmp_path / "a.txt").write_text("12345")
    result = rig.run("im", "+messages-send", "--text", "confidential", "--file", "a.txt", cwd=tmp_path)
    [record] = rig.log()
    expected = {"command": "im +messages-send", "decision": "allow", "reason": "allow list", "exit_code": 0}
    expected |= {"files_in": ["a.txt"], "files_in_bytes": 5, "stdout_bytes": len(result.stdout)}
    assert record.items() >= expected.items() and record["duration_ms"] > 0
    assert "confidential" not in json.dumps(record)
