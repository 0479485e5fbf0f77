import json
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def storage():
    """Not under pytest's own folder, which another user cannot enter."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def init(storage, folders):
    command = [sys.executable, "-m", "sandgate", "init-pod", f"--storage={storage}", "--owner", "1234", "567"]
    return subprocess.run(
        command, env={"SANDGATE_FOLDERS": json.dumps(folders)}, capture_output=True, text=True
    )


def facts(path):
    found = path.stat()
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


def test_missing_folders_belong_to_the_owner_and_others_stay_as_they_are(storage):
    os.chown(storage, 1234, 567)
    (storage / "kept").mkdir(0o750)
    assert init(storage, {"users/ann/data": 0o777, "users/ann/keys": 0o700, "kept": 0o777}).returncode == 0
    assert [facts(storage / name) for name in ("users", "users/ann/data", "users/ann/keys", "kept")] == [
        (1234, 567, 0o755),
        (1234, 567, 0o777),
        (1234, 567, 0o700),
        (0, 0, 0o750),
    ]


def test_only_a_workspace_that_cannot_be_made_stops_the_pod(storage):
    assert init(storage, {"skills": 0o755}).returncode == 0
    refused = init(storage, {"data": 0o777})
    assert refused.returncode == 1
    assert "storage.uid" in refused.stderr
