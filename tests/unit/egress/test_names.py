import subprocess
import sys
from pathlib import Path


def test_look_ups_against_a_name_server_of_our_own():
    scenarios = Path(__file__).with_name("names_in_namespace.py")
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", scenarios]
    enter = scenarios.with_name("enter-namespace")
    ran = subprocess.run(
        ["unshare", "-rmn", "sh", enter, *pytest], capture_output=True, text=True, timeout=120
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
