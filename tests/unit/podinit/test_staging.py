import json
import subprocess
import sys

import pytest

from sandgate.podinit.cli import init_pod, install_cli

MANIFEST = ".deerflow-lark-cli-runtime.json"


@pytest.fixture
def dest(tmp_path, monkeypatch):
    binary = tmp_path / "standin-cli"
    binary.symlink_to("/bin/echo")
    monkeypatch.setenv("DEERFLOW_LARK_BROKER_CLI", str(binary))
    monkeypatch.setenv("SANDGATE_LARK_CLI_VERSION", "v1.2.3")
    monkeypatch.setenv("LARK_CLI_RUNTIME_DEST", str(tmp_path / "runtime"))
    return tmp_path / "runtime"


def test_the_real_cli_is_staged_and_runs_also_after_a_second_time(dest):
    assert (init_pod(["--stage", "cli"]), install_cli([str(dest)])) == (0, 0)
    assert subprocess.check_output([dest / "bin/lark-cli", "hello"]) == b"hello\n"
    assert json.loads((dest / MANIFEST).read_text()) == {"version": "v1.2.3"}


def test_the_shim_is_staged(dest):
    assert init_pod(["--stage", "shim"]) == 0
    assert json.loads((dest / MANIFEST).read_text())["kind"] == "shim"


def test_a_missing_binary_is_named(dest, capsys):
    (dest.parent / "standin-cli").unlink()
    assert install_cli([]) == 1
    assert "lark-cli is missing at" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["shim", "cli"])
def test_an_unwritable_destination_is_named(dest, capsys, kind):
    dest.write_text("a file")
    assert init_pod(["--stage", kind]) == 1
    assert f"cannot write lark-cli into {dest}" in capsys.readouterr().err


def test_it_needs_no_library(dest, pytestconfig):
    command = [sys.executable, "-S", "-m", "sandgate", "init-pod", "--stage", "cli"]
    subprocess.run(command, cwd=pytestconfig.rootpath / "broker", check=True)
    assert (dest / "bin/lark-cli").is_file()
