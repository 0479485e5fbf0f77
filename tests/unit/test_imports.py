"""The import rules of `make lint` fail when they are broken."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("sidecar/__init__.py", "import sandgate.contract.hosts", "sandgate.contract.hosts -> idna"),
        ("podinit/__init__.py", "import yaml", "sandgate.podinit -> yaml"),
        ("contract/__init__.py", "import sandgate.provisioner", "sandgate.contract is not allowed"),
    ],
)
def test_a_forbidden_import_is_named(file, line, complaint, tmp_path):
    shutil.copytree(ROOT / "broker/sandgate", tmp_path / "sandgate")
    (tmp_path / "sandgate" / file).write_text(line + "\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 1 and complaint in result.stdout, result.stdout
