import json
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.unit.sidecar.rig import DO, encoded, wait_for

DOWNLOAD = ("drive", "+download", "--overwrite", "--file-token")
WITHOUT_OVERRIDES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []


def test_saved_path_names_the_sandbox_file(rig, remote, tmp_path):
    result = rig.run(*DOWNLOAD, remote("box1", b"pdf"), "--output", "out/报告 1.pdf", cwd=tmp_path)
    assert json.loads(result.stdout)["data"]["saved_path"] == f"{tmp_path}/out/报告 1.pdf"
    assert (tmp_path / "out/报告 1.pdf").read_bytes() == b"pdf"


def test_a_cli_that_confines_paths_judges_the_sandbox_paths(new_rig, tmp_path):
    rig = new_rig(config={"standin_confine_paths": True})
    (tmp_path / "here").mkdir()
    for name, target in (("inside", "file"), ("outside", "../file")):
        (tmp_path / "here" / name).symlink_to(target)
        (tmp_path / "here" / target).write_text(name)
        result = rig.run("drive", "+upload", "--file", name, cwd=tmp_path / "here")
        assert (b"within the current directory" in result.stderr) == (name == "outside") == result.returncode


def test_a_working_directory_among_the_system_folders_is_still_the_sandbox_own(rig, remote):
    for cwd, folder in (("/usr/src", "."), ("/", "usr/src")):
        download = f"lark-cli {' '.join(DOWNLOAD)} {remote('box1', b'mine')} --output {folder}/a"
        script = (
            f"cd {cwd}; {download} --jq .data.saved_path; lark-cli drive +upload --file {folder}/a -q size"
        )
        result = subprocess.run(
            [*small_disk("/usr/src"), "sh", "-c", script], env=rig.env, capture_output=True
        )
        assert result.stdout == b"/usr/src/a\n4\n", result.stderr


def test_only_what_the_cli_touches_is_looked_at(rig, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).write_text(name)
    os.utime(tmp_path, (0, 0))
    assert rig.run("drive", "+upload", "--file", "a", "--name", "b", cwd=tmp_path).returncode == 0
    assert rig.log()[-1]["files_in"] == ["a"] and tmp_path.stat().st_atime == 0, "the folder was listed"
    assert rig.run(*DO, "--list", encoded("."), cwd=tmp_path).returncode == 0 < tmp_path.stat().st_atime


def test_a_long_listing_is_whole(rig, tmp_path):
    names = {f"{number:0200}" for number in range(3000)}
    for name in names:
        (tmp_path / name).touch()
    assert set(json.loads(rig.run(*DO, "--list", encoded(tmp_path)).stdout.replace(b"'", b'"'))) == names


def test_a_call_that_a_signal_interrupts_is_done_once(new_rig, tmp_path):
    """Go interrupts its threads all the time, and the kernel then makes the call again."""
    cli = Path(shutil.which("python3", path="/usr/bin"))
    program = """import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for number in range(200):
    os.close(os.open("draft", os.O_CREAT | os.O_EXCL | os.O_WRONLY))
    os.rename("draft", f"{number}.txt")
signal.setitimer(signal.ITIMER_REAL, 0)"""
    (tmp_path / "im").write_text(program)
    result = new_rig(cli=cli).run("im", cwd=tmp_path)
    assert (result.returncode, result.stderr, len(list(tmp_path.glob("*.txt")))) == (0, b"", 200)


def test_large_files_pass_in_constant_memory(new_rig, api, tmp_path):
    rig, content = new_rig(), random.Random(7).randbytes(1_000_003) * 60
    (tmp_path / "in").write_bytes(content)
    token = json.loads(rig.run("drive", "+upload", "--file", "in", cwd=tmp_path).stdout)["data"]["file_token"]
    rig.run(*DOWNLOAD, token, "--output", "out", cwd=tmp_path)
    del api.files[token]
    assert (tmp_path / "out").read_bytes() == content
    assert rig.memory_mib("VmHWM") < 40
    wait_for(lambda: not list(rig.work.glob("*/*/[0-9]*")))


def test_what_a_failed_command_wrote_stays(rig, tmp_path):
    (tmp_path / "kept").write_text("whole")
    assert rig.run(*DO, "--output", "new", "--exit", "1", cwd=tmp_path).returncode == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "whole", "new": "half"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_file_is_there_before_later_output_and_stays_after_an_interruption(rig, tmp_path, number):
    with rig.start(*DO, "--output", "new", "--pid", "", "--sleep", "60", cwd=tmp_path) as shim:
        shim.stdout.readline()
        assert (tmp_path / "new").read_text() == "half"
        shim.send_signal(number)
        assert shim.wait(30) == -number
    assert (tmp_path / "new").read_text() == "half"


def test_a_stream_delivers_a_file_that_it_keeps_open(new_rig, shell_cli, tmp_path):
    script = "exec 3>>log 4>state; for n in 1 2; do echo $n >&3; echo $n >&4; read _; done"
    (tmp_path / "log").write_text("0\n")
    with new_rig(cli=shell_cli).start("mail", "+watch", script, cwd=tmp_path, stdin=subprocess.PIPE) as shim:
        wait_for(lambda: (tmp_path / "log").read_text() == "0\n1\n")
        wait_for(lambda: (tmp_path / "state").read_text() == "1\n")
        shim.communicate(b"\n\n")
    assert [(tmp_path / name).read_text() for name in ("log", "state")] == ["0\n1\n2\n", "1\n2\n"]


def test_the_audit_names_the_file_and_not_its_draft(rig, remote, tmp_path):
    rig.run(*DOWNLOAD, remote("box1", b"pdf"), "--output", "out/a.pdf", cwd=tmp_path)
    expected = {"files_out": ["out/a.pdf"], "files_out_count": 1, "files_out_bytes": 3}
    assert rig.log()[-1].items() >= expected.items()


def test_a_stream_delivers_files_while_it_runs(rig, tmp_path):
    with rig.start("event", "+subscribe", "--output-dir", "events", cwd=tmp_path) as shim:
        wait_for((tmp_path / "events/2.json").exists)
        shim.terminate()
        shim.communicate()
    names = {path.name for path in (tmp_path / "events").iterdir()}
    assert shim.returncode == 0 and names == {f"{number}.json" for number in range(len(names))}
    assert json.loads((tmp_path / "events/1.json").read_text())["number"] == 1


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
    for mode, code in ((0o600, 0), (0, 1)):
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
    assert rig.log()[-1]["files_in"] == [] and os.listdir(tmp_path) == ["link"]


@pytest.mark.parametrize(
    "text", ['\ufeff{\r\n\t"ops": [{"path" :\r\n"FILE"}]}', '{"ops":[{"p\\u0061th":"FILE"}]}']
)
def test_patch_files_as_editors_save_them(rig, tmp_path, text):
    (tmp_path / "图.png").write_text("x")
    content = text.replace("FILE", json.dumps(f"{tmp_path}/图.png")[1:-1].replace("/", "\\/")).encode()
    (tmp_path / "patch").write_bytes(content)
    assert "图.png" in rig.run("mail", "+draft-edit", "--patch-file", "patch", cwd=tmp_path).stdout.decode()
    assert (tmp_path / "patch").read_bytes() == content
