import os
import signal
import subprocess

import psutil
import pytest

from tests.unit.lark.rig import STANDIN, USER_TOKEN, wait_for

DO = ("base", "+standin-do")
REFRESH = ("base", "+standin-refresh", "--then-sleep", "60", "--delay")


def group_is_gone(group):
    def member(process):
        try:
            return os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE
        except ProcessLookupError, psutil.NoSuchProcess:
            return False

    return not any(map(member, psutil.process_iter()))


def interruptible():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_frees_the_subscription_lock(rig):
    for _ in range(2):
        with rig.start("event", "+subscribe", preexec_fn=interruptible) as shim:
            assert shim.stdout.readline()
            assert b"lock already held" in rig.run("event", "+subscribe").stderr
            shim.send_signal(signal.SIGINT)
            assert shim.communicate()[1] == b"connected\nunsubscribed\n"
        assert shim.returncode == -signal.SIGINT


@pytest.mark.parametrize("stubborn", [[], ["--stubborn"]])
def test_a_dead_shim_ends_the_whole_group(rig, stubborn):
    with rig.start(*DO, *stubborn, "--fork", "60", "--pid", "", "--sleep", "60") as shim:
        group = int(shim.stdout.readline())
        assert not group_is_gone(group)
        shim.kill()
    wait_for(lambda: group_is_gone(group))


def test_a_child_left_behind_does_not_hold_the_call(rig):
    result = rig.run(*DO, "--fork", "100", "--pid", "")
    assert result.returncode == 0
    wait_for(lambda: group_is_gone(int(result.stdout)))


def test_half_of_stdin_is_never_taken_for_all_of_it(rig):
    calls = len(rig.log())
    with rig.start("base", "+standin-cat", stdin=subprocess.PIPE, bufsize=0) as shim:
        shim.stdin.write(b"half\n")
        shim.stdout.readline()
        shim.kill()
        shim.wait()
    assert wait_for(lambda: rig.log()[calls:])[-1]["exit_code"] == -signal.SIGTERM


@pytest.mark.parametrize("cause", ["dead shim", "timeout", "pod stop"])
def test_a_token_refresh_is_allowed_to_finish(new_rig, api, cause):
    rig = new_rig(env={"DEERFLOW_LARK_BROKER_TIMEOUT": "2" if cause == "timeout" else "120"})
    api.spent_tokens.clear()
    with rig.start(*REFRESH, "2.5" if cause == "timeout" else "1") as shim:
        wait_for(lambda: api.spent_tokens)
        if cause != "timeout":
            shim.kill() if cause == "dead shim" else rig.process.terminate()
        assert shim.wait(30) == {"dead shim": -signal.SIGKILL, "timeout": 124, "pod stop": 125}[cause]
    assert wait_for(rig.log)[0]["duration_ms"] < 50_000
    assert rig.token_file.read_bytes() not in (USER_TOKEN, b"")
    if cause == "pod stop":
        assert rig.process.wait(30) == 0
        assert not list(rig.work.iterdir())


def test_without_the_sidecar_that_signal_loses_the_login(new_rig, api):
    rig = new_rig()
    api.spent_tokens.clear()
    with subprocess.Popen([STANDIN, *REFRESH, "1"], env=rig.cli_env, stdout=subprocess.DEVNULL) as cli:
        wait_for(lambda: api.spent_tokens)
        cli.terminate()
    assert rig.token_file.read_bytes() in api.spent_tokens
