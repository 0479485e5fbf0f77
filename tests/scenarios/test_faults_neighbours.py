"""Promise 9: the worst loads, from a real sandbox, against the broker under its container's memory limit."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.sandbox import Sandbox
from local import PROJECT

LOADS = PROJECT / "tests/standins/loads.py"
SITE = "10.200.0.1:18099"  # on the node; the scenario's values lead the routes here


@pytest.fixture(scope="module")
def site():
    with subprocess.Popen(
        [sys.executable, LOADS, "site", *SITE.split(":")], stderr=subprocess.DEVNULL
    ) as process:
        yield
        process.kill()


@pytest.fixture(scope="module")
def loud(release, provisioner, users, site):
    request = users[0].request(
        broker_policy={"allow_egress_hosts": [SITE], "llm": ["loads"], "mcp": ["loads"]}
    )
    try:
        yield Sandbox(release, provisioner, users[0], request)
    finally:
        provisioner.ok("DELETE", f"/api/sandboxes/{request['sandbox_id']}")


def restarts(release):
    pods = release.pods("egress")
    assert all(pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "1Gi" for pod in pods)
    return {pod["metadata"]["uid"]: pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods}


# Doubled where the limits allow it, since two replicas share the load.
@pytest.mark.parametrize(
    ("load", "scale", "status"),
    [
        ("pipelines", 1, "403"),
        ("small-empty-objects", 1, "200 429"),
        ("unread-inflated", 2, "200"),
        ("unfinished-bodies", 2, None),
        ("slow-tunnels", 1, "200"),
    ],
)
def test_a_neighbour_is_served_and_no_broker_restarts(release, loud, neighbour, canary, load, scale, status):
    before, statuses = restarts(release), []
    script = f'python3 - {load} {scale} 8 {SITE} "$HTTP_PROXY"'
    command = "exec", "--stdin", loud.pod, "--container=sandbox", "--", "sh", "-c", script
    with ThreadPoolExecutor() as threads:
        running = threads.submit(release.kubectl, *command, stdin=LOADS.read_text())
        while not running.done():
            statuses.append(neighbour.fetch(canary.url)["status"])
    got = json.loads(running.result().splitlines()[-1])
    assert status is None or got.keys() & status.split(), f"the load missed: {got}"
    assert not {"401", "407", "503"} & got.keys()
    assert set(statuses) == {200}
    assert restarts(release) == before
