"""Arguments and frames that our shim would not send, with Landlock and on a kernel without it."""

import json
import os
import socket
import sys
import time
from contextlib import contextmanager

import pytest

from sandgate.shim import wire
from tests.unit.lark.rig import HIDDEN_NAME, MASTER_KEY, PROXY_TOKEN, STANDIN, Rig, wait_for

WITHOUT_LANDLOCK = [sys.executable, STANDIN.with_name("lark_old_kernel.py")]
DO = ("base", "+standin-do")
ENVIRON = "/proc/self/environ"
ESCAPED = "".join(f"\\u{ord(character):04x}" for character in ENVIRON)
PATCH = json.dumps({"ops": [{"path": ENVIRON}]})


@pytest.fixture(scope="module")
def unconfined(tmp_path_factory, api):
    env = {"HTTPS_PROXY": f"http://task:{PROXY_TOKEN}@127.0.0.1:9"}
    root, config = tmp_path_factory.mktemp("rig"), {"standin_api": api.url}
    with Rig(root, config=config, env=env, wrapper=WITHOUT_LANDLOCK) as rig:
        yield rig


@contextmanager
def stream(rig, *arguments):
    body = wire.pack("", "/", *arguments)
    with socket.create_connection(("127.0.0.1", rig.port), 30) as connection:
        connection.sendall(b"POST /v1/stream HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        link = wire.Link(connection)
        assert link.read(len(wire.ACCEPTED)) == wire.ACCEPTED
        yield link


def answer(link, *fetches):
    """Answers each FETCH with the next {name: text}. Returns the exit code and the output."""
    output, fetches = b"", iter(fetches)
    while True:
        kind, size = link.next_frame()
        payload = link.read(size)
        if kind == wire.EXIT:
            return int(payload), output
        if kind == wire.FETCH:
            for name, text in next(fetches, {}).items():
                link.send(wire.FILE, wire.pack(name, len(text), 0o600, 0))
                if text:
                    link.send(wire.DATA, text.encode())
                link.send(wire.DATA)
            link.send(wire.END)
        elif kind <= wire.STDERR:
            output += payload


def test_without_landlock_the_log_says_so_and_files_still_pass(unconfined, api, tmp_path):
    assert unconfined.log("start")[0]["landlock"] == 0
    (tmp_path / "a").write_text("mine")
    sent = json.loads(unconfined.run("drive", "+upload", "--file", tmp_path / "a").stdout)["data"]
    unconfined.run("drive", "+download", "--file-token", sent["file_token"], "--output", tmp_path / "b")
    assert (tmp_path / "b").read_text() == "mine"


def test_without_landlock_refusals_and_masks_still_hold(unconfined, api):
    api.files.clear()
    assert unconfined.run("auth", "logout").returncode == 126
    assert unconfined.run("drive", "+upload", "--file", unconfined.key_file).returncode == 126
    assert unconfined.exec("drive", "+upload", "--file", ENVIRON)["exit_code"] == 1
    assert not api.files and unconfined.key_file.read_bytes() == MASTER_KEY
    # What is lost: a path in an encoding that the sidecar does not know is opened.
    shown = unconfined.run(*DO, "--read", os.fsencode(ENVIRON).hex()).stdout
    assert b"task:***@" in shown and b"/***/data" in shown
    assert PROXY_TOKEN.encode() not in shown and HIDDEN_NAME.encode() not in shown


@pytest.mark.parametrize(
    "arguments",
    [
        ["drive", "+upload", "--new", "/" + "./" * 3000 + ENVIRON],
        ["drive", "+upload", "--new", "@" + " " * 5000 + ENVIRON],
        ["drive", "+upload", "--new", "@/a:b/.." + ENVIRON],
        ["drive", "+upload", "--name", "--text", f"--new={ENVIRON}"],
        ["api", "POST", "/x", "--file", f"--text={ENVIRON}"],
        ["docs", "+create", "--content", f'<img src="file://{ENVIRON}"/>'],
        ["api", "POST", "/x", "--data", f'{{"file": "\\u2003{ENVIRON}"}}'],
        ["im", "+messages-send", "--text", f"@{ENVIRON}"],
        ["docs", "+create", "--markdown", f"![picture]({ENVIRON})"],
        ["docs", "+create", "--content", f'<img path="@{ENVIRON}"/>'],
        ["mail", "+send", "--new", f'[{{"file_path": "{ESCAPED}"}}]'],
    ],
    ids=lambda arguments: " ".join(arguments)[:60],
)
def test_a_disguised_path_into_proc_is_refused(unconfined, arguments):
    assert unconfined.run(*arguments).returncode == 126


@pytest.mark.parametrize("path", [ENVIRON, ESCAPED])
def test_a_document_cannot_name_proc_in_a_place_that_is_not_rewritten(unconfined, api, tmp_path, path):
    (tmp_path / "patch").write_text(f'{{"ops": [{{"value": "<img alt=\'<\' src=\'{path}\'>"}}]}}')
    api.files.clear()
    result = unconfined.run("mail", "+draft-edit", "--patch-file", "patch", cwd=tmp_path)
    assert result.returncode == 126 and not api.files


@pytest.mark.parametrize(
    ("arguments", "fetches"),
    [
        (["--patch-file", "p", "--attach", "a"], [{"p": '{"ops": []}'}, {"p": PATCH}]),
        (["--patch-file", "p", "--attach", "a"], [{}, {"p": PATCH}]),
        (["--attach", "./--p", "--patch-file", "--p"], [{"--p": PATCH}]),
        (["--attach", "./x:/p", "--patch-file=x://p"], [{"x:/p": PATCH}]),
    ],
    ids=["replaced", "sent late", "named like a flag", "named like a URL"],
)
def test_a_patch_file_cannot_get_past_the_check(unconfined, api, arguments, fetches):
    api.files.clear()
    with stream(unconfined, "mail", "+draft-edit", *arguments) as link:
        assert answer(link, *fetches)[0] == 126
    assert not api.files


@pytest.mark.parametrize(
    "arguments",
    [
        ["im", "+messages-send", "--text", "/proc/cpuinfo"],
        ["im", "+messages-send", "--text=error: /var/lark/config is missing"],
        ["im", "+messages-send", "--text", "--file=/tmp/report.pdf"],
        ["im", "+messages-send", "--text", "-o/tmp/report.pdf"],
        ["im", "+messages-send", "--markdown", "Check:\n/proc/meminfo, /dev/fd/1"],
        ["im", "+messages-send", "--text", "x", "--content", '{"text": "/proc/cpuinfo"}'],
        ["mail", "+send", "--subject", "/var/lark", "--body", '<p class="a">/proc/cpuinfo</p>'],
    ],
    ids=" ".join,
)
def test_text_that_only_looks_like_a_path_passes_unchanged(rig, arguments):
    result = rig.run(*arguments, "--standin-echo")
    assert result.returncode == 0 and bytes.fromhex(result.stdout.decode()) == wire.pack(*arguments)


def test_a_value_of_two_dashes_does_not_hide_the_flags_after_it(rig, tmp_path):
    (tmp_path / "a").write_text("mine")
    result = rig.run("mail", "+send", "--subject", "--", "--attach", tmp_path / "a")
    assert json.loads(result.stdout)["data"]["attachments"][0]["size"] == 4


def test_a_mail_that_starts_with_a_mention_keeps_its_images(rig, tmp_path):
    (tmp_path / "a.png").write_text("png")
    result = rig.run("mail", "+send", "--body", '@@team <img src="./a.png">', cwd=tmp_path)
    assert json.loads(result.stdout)["data"]["attachments"][0]["size"] == 3


def test_deep_names_count_as_the_folders_they_make(rig):
    names = {f"{number}/{'d/' * 98}f": "" for number in range(520)}
    with stream(rig, "drive", "+push", "--local-dir", ".") as link:
        exit_code, output = answer(link, names)
    assert exit_code == 125 and b"more than 50000 files" in output


def test_a_file_sent_a_byte_at_a_time_loses_its_slot(new_rig):
    rig = new_rig(env={"DEERFLOW_LARK_BROKER_TIMEOUT": "1"})
    with stream(rig, "drive", "+upload", "--file", "a") as link:
        link.read(link.next_frame()[1])
        link.send(wire.FILE, wire.pack("a", 1000, 0o600, 0))
        link.socket.sendall(wire.header(wire.DATA, 1000))
        wait_for(lambda: rig.log() or time.sleep(0.2) or not link.socket.send(b"x"), 10)
        assert answer(link)[0] == 124


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("doctor --offline --profile alice", "doctor"),
        ("auth status --verify --profile alice", "auth status"),
        ("im --dry-run --text confidential +messages-send", "im"),
        ("--verbose --profile alice", ""),
        ("--as bot drive --profile alice files list", "drive files list"),
    ],
)
def test_a_value_after_a_switch_is_not_audited_as_a_word(rig, line, command):
    rig.run(*line.split())
    assert rig.log()[-1]["command"] == command


def test_a_call_with_too_many_arguments_is_audited(rig):
    assert rig.request("POST", "/v1/exec", json.dumps({"args": ["im"] * 10_001}))[0] == 413
    assert rig.log("request")[-1]["reason"] == "too many arguments"
