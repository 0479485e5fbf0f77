"""On a kernel that has neither files on demand nor Landlock, as under gVisor."""

import json
import os

import pytest

from tests.unit.sidecar.rig import DO, MASTER_KEY, Rig, encoded, kernel_without, wait_for

ENVIRON = "/proc/self/environ"
ESCAPED = "".join(f"\\u{ord(character):04x}" for character in ENVIRON)


@pytest.fixture(scope="module")
def rig(tmp_path_factory, api):
    root, config = tmp_path_factory.mktemp("rig"), {"standin_api": api.url}
    with Rig(root, config=config, wrapper=kernel_without("landlock,seccomp")) as rig:
        yield rig


def test_the_log_says_which_rule_is_in_force(rig, new_rig):
    assert [each.log("start")[0]["files"] for each in (rig, new_rig())] == ["by argument", "on demand"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["drive", "+upload", "--file", "报告 1.txt"],
        ["drive", "+upload", "--file=../here/报告 1.txt"],
        ["api", "POST", "/x", "--file", "field=报告 1.txt"],
        ["docs", "+create", "--markdown", "@报告 1.txt"],
        ["mail", "+send", "--attach", "报告 1.txt, 报告 1.txt"],
        ["drive", "+push", "--local-dir", ".", "--folder-token", "up"],
    ],
    ids=" ".join,
)
def test_a_file_that_an_argument_names_is_sent(rig, tmp_path, arguments):
    (tmp_path / "here").mkdir()
    (tmp_path / "here/报告 1.txt").write_text("mine")
    result = rig.run(*arguments, cwd=tmp_path / "here")
    assert result.returncode == 0, result.stderr
    assert (rig.log()[-1]["files_in"], rig.log()[-1]["files_in_bytes"]) == (["报告 1.txt"], 4)


def test_neither_a_command_word_nor_a_filter_is_taken_for_a_folder(rig, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a").write_text("a")
    for arguments, sent in ((["--jq", "."], []), (["--title", "docs"], ["docs/a"])):
        rig.run("docs", "+create", *arguments, cwd=tmp_path)
        assert rig.log()[-1]["files_in"] == sent


def test_new_changed_and_deleted_files_come_back(rig, remote, tmp_path):
    remote("boxA", b"newer", "old", "pulled")
    remote("boxB", b"deep", "sub/new", "pulled")
    for name in ("old", "gone"):
        (tmp_path / name).write_text("a longer text")
    result = rig.run(
        "drive", "+pull", "--local-dir", ".", "--folder-token", "pulled", "--delete-local", cwd=tmp_path
    )
    assert json.loads(result.stdout)["data"]["pulled"][1]["saved_path"] == f"{tmp_path}/sub/new"
    files = {
        str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*") if path.is_file()
    }
    assert files == {"old": "newer", "sub/new": "deep"}


def test_a_file_that_the_cli_was_not_shown_is_not_replaced(rig, tmp_path):
    write = (*DO, "--write", encoded("surprise"), "--write", encoded("other"))
    (tmp_path / "surprise").write_text("mine")
    result = rig.run(*write, cwd=tmp_path)
    assert result.returncode == 125 and b"cannot write surprise: File exists" in result.stderr
    assert [(tmp_path / name).read_text() for name in ("surprise", "other")] == ["mine", "written"]
    assert rig.run(*write, "--overwrite", cwd=tmp_path).returncode == 0
    assert (tmp_path / "surprise").read_text() == "written"


def test_a_stream_delivers_files_while_it_runs(rig, tmp_path):
    with rig.start("event", "+subscribe", "--output-dir", "events", cwd=tmp_path) as shim:
        wait_for((tmp_path / "events/1.json").exists)
        shim.terminate()
        assert shim.wait(30) == 0


def test_a_link_leads_only_where_the_sandbox_can_go(rig, api, tmp_path):
    (tmp_path / "link").symlink_to(rig.key_file)
    api.files.clear()
    assert b"No such file" in rig.apart("drive", "+upload", "--file", "link", cwd=tmp_path).stderr
    assert not api.files and rig.key_file.read_bytes() == MASTER_KEY


@pytest.mark.parametrize(
    "arguments",
    [
        ["drive", "+upload", "--file", "KEY"],
        ["drive", "+upload", "--new", "/proc/" + "./" * 3000 + "self/environ"],
        ["drive", "+upload", "--new", "@/a:b/.." + ENVIRON],
        ["drive", "+upload", "--new", "/dev/fd/../environ"],
        ["drive", "+push", "--local-dir", "../" * 30],
        ["docs", "+create", "--content", f'<img src="file://{ENVIRON}"/>'],
        ["docs", "+create", "--content", '<img src="&#47;proc&#47;1&#47;mountinfo"/>'],
        ["mail", "+send", "--new", f'[{{"file_path": "{ESCAPED}"}}]'],
    ],
    ids=lambda arguments: " ".join(arguments)[:60],
)
def test_an_argument_cannot_lead_to_a_credential_or_into_proc(rig, arguments):
    assert rig.run(*(each.replace("KEY", str(rig.key_file)) for each in arguments)).returncode == 126


@pytest.mark.parametrize("path", ["KEY", ENVIRON, ESCAPED])
def test_nor_can_a_path_in_a_file_or_on_stdin(rig, api, tmp_path, path):
    image = f"<img src='{path}'>".replace("KEY", os.fspath(rig.key_file))
    (tmp_path / "patch").write_text(f'{{"ops": [{{"value": "{image}"}}]}}')
    api.files.clear()
    assert rig.run("mail", "+draft-edit", "--patch-file", "patch", cwd=tmp_path).returncode == 126
    assert rig.run("mail", "+send", "--body", "-", input=image.encode()).returncode == 126
    assert not api.files


def test_other_talk_of_proc_passes(rig):
    assert b"/proc/stat" in rig.run("im", "+messages-send", "--text", "/proc/stat").stdout
