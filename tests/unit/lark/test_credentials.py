"""No call reads, prints, uploads, replaces or deletes a credential, although the stand-in CLI would."""

import json
import os
import subprocess

import pytest

from tests.unit.lark.rig import APP_SECRET, HIDDEN_NAME, MASTER_KEY, PROXY_TOKEN, STANDIN, USER_TOKEN

DO = ("base", "+standin-do")


def encoded(path):
    return os.fsencode(path).hex()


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
        ["config", "show", "--jq", ".data.path | @base64"],
        ["drive", "+upload", "--file", "KEY"],
        ["drive", "+upload", "--file=/usr/..KEY"],
        ["drive", "+upload", "--file", "../" * 30 + "KEY"],
        ["drive", "+upload", "--file", "var/lark/data/lark-cli/master.key"],
        ["drive", "+upload", "--file", "/proc/self/rootKEY"],
        ["drive", "+upload", "--flag-of-the-future", "/proc/self/environ"],
        ["drive", "+upload", "--flag-of-the-future", "/nowhere/../dev/fd/3"],
        ["drive", "+download", "--file-token", "box1", "--overwrite", "-oKEY"],
        ["drive", "+pull", "--folder-token", "none", "--delete-local", "--local-dir", "DATA"],
        ["api", "POST", "/x", "--file", "field=KEY"],
        ["docs", "+create", "--markdown", "@KEY"],
        ["mail", "+send", "--attach", "a, KEY"],
        ["mail", "+send", "--inline", '[{"file_path": "ESCAPED"}]'],
        ["mail", "+send", "--body", "-"],
        ["slides", "+create", "--slides", '["<img src=\\"@KEY\\">"]'],
        ["event", "+subscribe", "--route", ".=dir:DATA"],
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
    assert b"is disabled in broker mode" in result.stderr and result.stderr == reply["stderr"]
    assert [record["decision"] for record in rig.log()[-2:]] == ["deny", "deny"]
    assert credentials(rig) == before and not api.files


def test_a_sent_file_cannot_name_a_credential(rig, tmp_path):
    (tmp_path / "patch").write_text(json.dumps({"ops": [{"path": str(rig.key_file)}]}))
    assert rig.run("mail", "+draft-edit", "--patch-file", "patch", cwd=tmp_path).returncode == 126


def test_exec_cannot_upload_the_sidecar_files(rig):
    reply = rig.exec("drive", "+upload", "--file", "/etc/passwd")
    assert b"No such file or directory: '/etc/passwd'" in reply["stderr"]


def test_landlock_hides_all_that_could_give_the_path_away(rig):
    assert rig.log("start")[0]["landlock"] >= 1, "this test needs a kernel with Landlock"
    attempts = [
        ("--read", "/proc/self/environ"),
        ("--read", "/proc/self/mountinfo"),
        ("--read", rig.root / "audit.log"),
        ("--list", rig.hidden.parent),
        ("--list", "../.."),
        ("--write", rig.config / "config.json"),
        ("--write", rig.root / "elsewhere"),
        ("--link", rig.key_file),
    ]
    for step, path in attempts:
        assert b"Permission denied" in rig.run(*DO, step, encoded(path)).stderr, path
    needs = [("--read", "/etc/passwd"), ("--read", "/dev/null"), ("--write", "/dev/null")]
    for step, path in [*needs, ("--write", "../home/temporary"), ("--write", rig.config / "locks/x.lock")]:
        assert rig.run(*DO, step, encoded(path)).returncode == 0, path


@pytest.mark.parametrize("name", ["key_file", "token_file"])
def test_file_contents_are_masked_in_output_and_files(rig, tmp_path, name):
    path = encoded(getattr(rig, name))
    assert rig.run(*DO, "--read", path, "--keep", path, cwd=tmp_path).stdout == b"***"
    assert (tmp_path / "kept").read_bytes() == rig.exec(*DO, "--read", path)["stdout"] == b"***"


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


def test_a_token_is_masked_from_the_moment_it_is_refreshed(new_rig, api):
    api.spent_tokens.clear()
    assert new_rig().run("base", "+standin-refresh").stdout == b"refreshing\nsaving\n***\n"


def test_the_sidecar_alone_sets_the_environment(new_rig, api):
    rig = new_rig(env={"HTTP_PROXY": api.url.replace("//", f"//task:{PROXY_TOKEN}@"), "UNRELATED": "1"})
    environment = json.loads(rig.run(*DO, "--env", "", env={"FROM_SANDBOX": "1"}).stdout)
    assert (
        environment["LARKSUITE_CLI_NO_UPDATE_NOTIFIER"]
        == environment["LARKSUITE_CLI_NO_SKILLS_NOTIFIER"]
        == "1"
    )
    assert not {"UNRELATED", "FROM_SANDBOX"} & set(environment)
    result = rig.run("api", "GET", "/x")
    assert result.returncode == 0 and b"HTTP_PROXY=http://task:***@127.0.0.1" in result.stderr


def test_one_audit_line_with_no_argument_values(new_rig, tmp_path):
    rig = new_rig()
    (tmp_path / "a.txt").write_text("12345")
    result = rig.run("im", "+messages-send", "--text", "confidential", "--file", "a.txt", cwd=tmp_path)
    [record] = rig.log()
    expected = {"command": "im +messages-send", "decision": "allow", "reason": "allow list", "exit_code": 0}
    expected |= {"files_in": ["a.txt"], "files_in_bytes": 5, "stdout_bytes": len(result.stdout)}
    assert record.items() >= expected.items() and record["duration_ms"] > 0
    assert "confidential" not in json.dumps(record)
