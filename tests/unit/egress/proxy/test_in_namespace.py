import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("subject", ["names", "clients"])
def test_in_a_network_of_our_own(subject):
    scenarios = Path(__file__).with_name(f"{subject}_in_namespace.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", scenarios]
    enter = scenarios.with_name("enter-namespace")
    ran = subprocess.run(
        ["unshare", "-rmn", "sh", enter, *command], capture_output=True, text=True, timeout=600
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
