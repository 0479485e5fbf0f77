import json
import os
import random
import signal
import subprocess

import pytest

from tests.unit.lark.rig import wait_for

DO = ("base", "+standin-do")
DOWNLOAD = ("drive", "+download", "--overwrite", "--file-token")
WITHOUT_OVERRIDES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []


def test_saved_path_names_the_sandbox_file(rig, remote, tmp_path):
    result = rig.run(*DOWNLOAD, remote("box1", b"pdf"), "--output", "out/报告 1.pdf", cwd=tmp_path)
    assert json.loads(result.stdout)["data"]["saved_path"] == f"{tmp_path}/out/报告 1.pdf"
    assert (tmp_path / "out/报告 1.pdf").read_bytes() == b"pdf"


def test_absolute_paths_work_with_a_cli_that_confines_paths(new_rig, remote, tmp_path):
    rig = new_rig(config={"standin_confine_paths": True})
    assert rig.run(*DOWNLOAD, remote("box1", b"pdf"), "--output", tmp_path / "a", cwd="/").returncode == 0
    assert json.loads(rig.run("drive", "+upload", "--file", tmp_path / "a").stdout)["data"]["size"] == 3


def test_large_files_pass_in_constant_memory(new_rig, api, tmp_path):
    rig, content = new_rig(), random.Random(7).randbytes(1_000_003) * 60
    (tmp_path / "in").write_bytes(content)
    token = json.loads(rig.run("drive", "+upload", "--file", "in", cwd=tmp_path).stdout)["data"]["file_token"]
    rig.run(*DOWNLOAD, token, "--output", "out", cwd=tmp_path)
    del api.files[token]
    assert (tmp_path / "out").read_bytes() == content
    assert rig.memory_mib("VmHWM") < 40
    wait_for(lambda: not list(rig.work.glob("*/*/work/*")))


def test_a_failed_command_changes_no_file(rig, tmp_path):
    (tmp_path / "kept").write_text("whole")
    result = rig.run(*DO, "--output", "kept", "--output", "new", "--exit", "1", cwd=tmp_path)
    assert result.returncode == 1 and b"discarded" in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "whole"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_command_changes_no_file(rig, tmp_path, number):
    (tmp_path / "kept").write_text("whole")
    with rig.start(*DO, "--output", "kept", "--pid", "", "--sleep", "60", cwd=tmp_path) as shim:
        shim.stdout.readline()
        shim.send_signal(number)
        assert shim.wait(30) == -number
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "whole"}


def test_a_file_that_the_cli_was_not_shown_is_not_replaced(rig, tmp_path):
    write = (*DO, "--write", b"surprise".hex())
    (tmp_path / "surprise").write_text("mine")
    result = rig.run(*write, cwd=tmp_path)
    assert result.returncode == 125 and b"already exists" in result.stderr
    assert (tmp_path / "surprise").read_text() == "mine"
    assert rig.run(*write, "--overwrite", cwd=tmp_path).returncode == 0
    assert (tmp_path / "surprise").read_text() == "written"


def test_a_stream_delivers_files_while_it_runs(rig, tmp_path):
    with rig.start("event", "+subscribe", "--output-dir", "events", cwd=tmp_path) as shim:
        wait_for((tmp_path / "events/1.json").exists)
        shim.terminate()
        shim.communicate()
    numbers = sorted(json.loads(path.read_text())["number"] for path in (tmp_path / "events").iterdir())
    assert numbers == list(range(len(numbers)))


def test_the_size_limit_holds_both_ways(new_rig, remote, tmp_path):
    rig = new_rig(env={"SANDGATE_MAX_FILE_BYTES": "1000"})
    for size in (1000, 1001, 900_000):
        (tmp_path / "in").write_bytes(bytes(size))
        up = rig.run("drive", "+upload", "--file", "in", cwd=tmp_path)
        down = rig.run(*DOWNLOAD, remote("box1", bytes(size)), "--output", "out", cwd=tmp_path)
        for result in (up, down):
            assert (result.returncode == 0) == (size == 1000)
            assert (b"over the limit of 1000 bytes" in result.stderr) == (size > 1000)
        assert (tmp_path / "out").stat().st_size == 1000


@pytest.mark.parametrize("path", ["huge", "/dev/zero"])
def test_an_enormous_input_is_refused(new_rig, tmp_path, path):
    rig = new_rig(env={"SANDGATE_MAX_FILE_BYTES": "5000000"})
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(3 << 30)
    result = rig.run("drive", "+upload", "--file", path, cwd=tmp_path)
    assert result.returncode == 125 and b"over the limit" in result.stderr


def small_disk(folder):
    """Runs a command with a 1 MiB file system on `folder`, in a mount namespace of its own."""
    return ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', str(folder)]


def test_a_full_sandbox_disk_is_named_and_damages_nothing(rig, remote, tmp_path):
    download = f"lark-cli {' '.join(DOWNLOAD)} {remote('box1', bytes(2 << 20))} --output kept"
    script = f"cd {tmp_path}; echo whole > kept; {download} > /dev/null; echo $?; ls -A; cat kept"
    result = subprocess.run([*small_disk(tmp_path), "sh", "-c", script], env=rig.env, capture_output=True)
    assert result.stdout == b"125\nkept\nwhole\n" and b"No space left" in result.stderr


def test_a_full_sidecar_disk_is_named(new_rig, tmp_path):
    (tmp_path / "disk").mkdir()
    rig = new_rig(env={"SANDGATE_WORK_DIR": f"{tmp_path}/disk"}, wrapper=small_disk(tmp_path / "disk"))
    for size, code in ((20 << 20, 125), (1000, 0)):
        (tmp_path / "in").write_bytes(bytes(size))
        result = rig.run("drive", "+upload", "--file", "in", cwd=tmp_path)
        assert (result.returncode, b"No space left" in result.stderr) == (code, bool(code))


def test_the_shim_reads_with_the_sandbox_rights(rig, tmp_path):
    (tmp_path / "private").write_text("x")
    command = [*WITHOUT_OVERRIDES, rig.shim, "drive", "+upload", "--file", tmp_path / "private"]
    for mode, code in ((0o600, 0), (0, 125)):
        (tmp_path / "private").chmod(mode)
        result = subprocess.run(command, env=rig.env, capture_output=True)
        assert (result.returncode, b"Permission denied" in result.stderr) == (code, bool(code))


def test_links_in_a_tree_are_neither_sent_nor_deleted(rig, tmp_path):
    (tmp_path / "plain").write_text("x")
    (tmp_path / "link").symlink_to(rig.key_file)
    result = rig.run(
        "drive", "+pull", "--local-dir", ".", "--folder-token", "none", "--delete-local", cwd=tmp_path
    )
    assert json.loads(result.stdout)["data"]["deleted"] == ["plain"]
    assert rig.log()[-1]["files_in"] == ["plain"] and os.listdir(tmp_path) == ["link"]


@pytest.mark.parametrize(
    "text", ['\ufeff{\r\n\t"ops": [{"path" :\r\n"FILE"}]}', '{"ops":[{"p\\u0061th":"FILE"}]}']
)
def test_patch_files_as_editors_save_them(rig, tmp_path, text):
    (tmp_path / "图.png").write_text("x")
    content = text.replace("FILE", json.dumps(f"{tmp_path}/图.png")[1:-1].replace("/", "\\/")).encode()
    (tmp_path / "patch").write_bytes(content)
    assert "图.png" in rig.run("mail", "+draft-edit", "--patch-file", "patch", cwd=tmp_path).stdout.decode()
    assert (tmp_path / "patch").read_bytes() == content


@pytest.mark.parametrize(
    ("text", "cause"), [("x" * 9, b"over the limit"), ('"', b"quotation marks")], ids=["size", "strings"]
)
def test_an_enormous_patch_file_is_refused(rig, tmp_path, text, cause):
    (tmp_path / "patch").write_text(text * 1_000_000)
    result = rig.run("mail", "+draft-edit", "--patch-file", "patch", cwd=tmp_path)
    assert result.returncode == 125 and cause in result.stderr
