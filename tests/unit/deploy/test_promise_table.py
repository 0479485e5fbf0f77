import os
import subprocess
import sys
from pathlib import Path

import pytest

HARNESS = Path(__file__).parents[2] / "deployment"
BODIES = {"pass": "assert True", "fail": "assert 0, 'the cause'", "skip": "pytest.skip('it is off')"}


def verify(folder, seventh):
    """Runs checks that pass for the other promises, and `seventh` for promise 7."""
    checks = [(number, "pass") for number in (*range(1, 7), 8)] + [(7, outcome) for outcome in seventh]
    source = "import pytest\n" + "".join(
        f"@pytest.mark.promise({number})\n"
        f"def test_{index}({'' if outcome in BODIES else 'missing_fixture'}): {BODIES.get(outcome, 'pass')}\n"
        for index, (number, outcome) in enumerate(checks)
    )
    (folder / "test_checks.py").write_text(source)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "harness.promises", "--promises=table", "."],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(HARNESS), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
    )
    return done.returncode, (folder / "table").read_text().splitlines()


@pytest.mark.parametrize(
    ("seventh", "verdict", "succeeds"),
    [
        (["pass", "pass"], "passed (2 checks)", True),
        (["pass", "fail"], "FAILED", False),
        (["pass", "skip"], "partly checked", True),
        (["skip"], "not checked", True),
        (["error"], "not checked", False),
        (["pass", "error"], "partly checked", False),
        ([], "not checked", False),
    ],
)
def test_a_promise_passes_only_if_all_of_it_was_exercised(tmp_path, seventh, verdict, succeeds):
    exit_code, table = verify(tmp_path, seventh)
    assert table[1].endswith("passed (1 checks)")
    assert table[7].endswith(verdict)
    assert (exit_code == 0) == succeeds
