"""Arguments and frames that our shim would not send."""

import json
import stat
import time

import pytest

from sandgate.shim import wire
from tests.unit.sidecar.rig import DO, encoded, kernel_without, wait_for

READ = (*DO, "--read", encoded("a"))


def frames(link):
    while True:
        kind, size = link.next_frame()
        yield kind, link.read(size)


def play(link, **answers):
    """Answers each operation with the fields given for it, else with success. Returns the exit code."""
    for kind, payload in frames(link):
        if kind == wire.EXIT:
            return int(payload)
        if kind == wire.ASK:
            answer = answers.get(wire.unpack(payload)[0], [0])
            link.send(wire.ANSWER, wire.pack(*(answer(link) if callable(answer) else answer)))


def opened(size=0, kind=stat.S_IFREG):
    return [0, 3, kind | 0o600, 1, 1, size, 0]


@pytest.mark.parametrize(
    "answer",
    [[], ["x"], [0], [0, 3, 1, 2], opened(-1), opened(1 << 80), [-5], [1 << 70], opened(kind=1 << 40)],
    ids=str,
)
def test_a_malformed_answer_fails_that_call_alone(rig, answer):
    with rig.stream(*READ) as link:
        assert play(link, open=answer) != 0
    with rig.stream(*READ) as link:
        assert play(link, open=opened()) == 0


def test_more_content_than_was_announced_meets_the_limit(new_rig):
    def flood(link):
        link.send(wire.DATA, bytes(5000))
        return [0]

    with new_rig(env={"SANDGATE_MAX_FILE_BYTES": "1000"}).stream(*READ) as link:
        assert play(link, open=opened(10), read=flood) == 125


def test_a_listed_name_cannot_leave_the_private_folder(new_rig):
    def listing(link):
        link.send(wire.DATA, b"d../../../escaped\0d/escaped\0d..\0")
        return [0]

    rig = new_rig(wrapper=kernel_without("seccomp"))
    with rig.stream("im", "+list", "--dir=.") as link:
        assert play(link, stat=[0, *opened(kind=stat.S_IFDIR)[2:]], listdir=listing) == 0
    assert not list(rig.root.rglob("escaped"))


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


def test_a_file_sent_a_byte_at_a_time_loses_its_slot(new_rig):
    rig = new_rig(env={"DEERFLOW_LARK_BROKER_TIMEOUT": "2"})
    with rig.stream(*READ) as link:
        next(kind for kind, _ in frames(link) if kind == wire.ASK)
        link.send(wire.ANSWER, wire.pack(*opened(1000)))
        next(kind for kind, _ in frames(link) if kind == wire.ASK)
        link.socket.sendall(wire.header(wire.DATA, 1000))
        wait_for(lambda: rig.log() or time.sleep(0.2) or not link.socket.send(b"x"))
        assert play(link) == 124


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
