import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.unit.sidecar.rig import DO, STANDIN, USER_TOKEN, wait_for

REFRESH = ("base", "+standin-refresh", "--then-sleep", "60", "--delay")


def group_is_gone(group):
    def member(process):
        try:
            return os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE
        except ProcessLookupError, psutil.NoSuchProcess:
            return False

    return not any(map(member, psutil.process_iter()))


def interruptible():
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def test_a_signal_frees_the_subscription_lock_and_leaves_the_exit_code_to_the_cli(rig):
    for number in (signal.SIGINT, signal.SIGTERM):
        with rig.start("event", "+subscribe", preexec_fn=interruptible) as shim:
            assert shim.stdout.readline()
            assert b"lock already held" in rig.run("event", "+subscribe").stderr
            shim.send_signal(number)
            assert shim.communicate()[1] == b"connected\nunsubscribed\n"
        assert shim.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_cli_gets_the_signal_that_the_shim_got(rig, number):
    with rig.start(*DO, "--pid", "", "--sleep", "60", preexec_fn=interruptible) as shim:
        shim.stdout.readline()
        shim.send_signal(number)
        assert shim.wait(30) == rig.log()[-1]["exit_code"] == -number


def test_a_command_that_runs_out_of_memory_fails_alone(new_rig):
    rig = new_rig(env={"SANDGATE_MAX_MEMORY_BYTES": str(200 << 20)})
    with rig.start("base", "+standin-cat", stdin=subprocess.PIPE, bufsize=0) as neighbour:
        neighbour.stdin.write(b"before\n")
        neighbour.stdout.readline()
        assert rig.run(*DO, "--hold", "60", "--sleep", "0.2").returncode == 0
        result = rig.run(*DO, "--hold", "200", "--sleep", "30")
        assert result.returncode == 125 and b"out of memory: commands may use 128 MiB" in result.stderr
        assert rig.log()[-1]["error"] == "out of memory"
        assert neighbour.communicate(b"after\n")[0] == b"after\n" and neighbour.returncode == 0


def test_a_daemon_serves_later_calls_and_is_reaped(new_rig):
    rig = new_rig(config={"standin_bus_seconds": 5})
    first, second = (json.loads(rig.run("event", "consume").stdout) for _ in range(2))
    assert first == second and not (rig.config / "events").exists()
    wait_for(lambda: not psutil.pid_exists(first["bus"]))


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
