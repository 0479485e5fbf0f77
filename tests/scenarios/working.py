"""Keeps a sandbox at work, and judges what it saw."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

from harness.release import PROBE, wait_for

ALLOWED = {"allowed", "llm", "lark"}
FORBIDDEN = {"unlisted", "direct", "wrong token"}


class Work:
    def __init__(self, sandbox):
        self.sandbox = sandbox

    def outcomes(self, since=0):
        lines = self.sandbox.shell("cat /tmp/workload/outcomes").stdout.split("\n")[:-1]
        return {(name, outcome) for began, name, outcome in map(json.loads, lines) if began >= since}

    def wait_until_whole(self):
        """From now on, everything allowed has worked and everything else has been tried."""
        now = time.time()
        whole = {(name, "worked") for name in ALLOWED} | {(name, "failed") for name in FORBIDDEN}
        wait_for("the sandbox to work", lambda: whole <= self.outcomes(since=now), seconds=120, pause=0.5)
        assert self.outcomes() <= whole | {(name, "failed") for name in ALLOWED}

    def wait_for_failure(self, name, since):
        wait_for(f"a failure of {name}", lambda: (name, "failed") in self.outcomes(since), pause=0.5)


@contextmanager
def at_work(sandbox, canary):
    programs = {"workload.py": Path(__file__).with_name("workload.py").read_text(), "probe.py": PROBE}
    sandbox.probe(
        "write", files={f"/tmp/workload/{name}": text for name, text in programs.items()}, folders={}
    )
    arguments = f"{canary.url} {canary.addresses[0]} {sandbox.user.app_id}"
    sandbox.shell(f"{{ python3 /tmp/workload/workload.py {arguments} </dev/null >/dev/null 2>&1 & }}")
    work = Work(sandbox)
    try:
        work.wait_until_whole()
        yield work
    finally:
        sandbox.shell("touch /tmp/workload/stop")
