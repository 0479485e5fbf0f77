"""Fifty creates at once, each sent twice, while deletes race the last ten."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from harness.release import wait_for

KEPT, RACED = 40, 10


def holdings(release, egress):
    """For each kind of thing, the UIDs of the pods that have one."""
    pods = release.pods("sandbox")
    tasks = egress.ok("GET", "/broker/tasks")["tasks"]
    found = {"pods": [pod["metadata"]["uid"] for pod in pods]}
    for kind in ("services", "secrets"):
        items = release.get(kind, "--selector=sandgate.dev/sandbox-id")["items"]
        found[kind] = [item["metadata"]["ownerReferences"][0]["uid"] for item in items]
    found["policies"] = [task["instance"] for task in tasks if not task["task_id"].endswith(".sidecar")]
    found["sidecar policies"] = [task["instance"] for task in tasks if task["task_id"].endswith(".sidecar")]
    return {kind: sorted(uids) for kind, uids in found.items()}


def settled(release, egress):
    found = holdings(release, egress)
    return all(uids == found["pods"] for uids in found.values()) and found


def test_a_burst_leaves_exactly_the_right_objects(release, provisioner, egress, users):
    requests = [users[number % 2].request() for number in range(KEPT + RACED)]
    kept = {request["sandbox_id"] for request in requests[:KEPT]}
    delays = random.Random(1)

    def delete(sandbox_id, delay=0):
        time.sleep(delay)
        provisioner.ok("DELETE", f"/api/sandboxes/{sandbox_id}")

    def listed():
        return {entry["sandbox_id"]: entry for entry in provisioner.ok("GET", "/api/sandboxes")["sandboxes"]}

    with ThreadPoolExecutor(max_workers=150) as pool:
        creates = [
            (request, pool.submit(provisioner.call, "POST", "/api/sandboxes", request))
            for request in requests * 2
        ]
        deletes = [
            pool.submit(delete, request["sandbox_id"], delays.uniform(0, 3))
            for request in requests[KEPT:] * 2
        ]
    for deletion in deletes:
        deletion.result()
    for request, creation in creates:
        status, answer = creation.result()
        assert status == 200 or (status == 409 and request["sandbox_id"] not in kept), answer

    wait_for("all to run", lambda: len(listed()) == len(release.pods("sandbox")), 300, 2)
    found = wait_for("one of everything for each pod", lambda: settled(release, egress), 90, 2)
    survivors = listed()
    assert kept <= survivors.keys() <= {request["sandbox_id"] for request in requests}
    assert found["pods"] == sorted(entry["container_id"] for entry in survivors.values())
    for request, creation in creates:
        if request["sandbox_id"] in kept:
            assert creation.result()[1]["container_id"] == survivors[request["sandbox_id"]]["container_id"]

    with ThreadPoolExecutor(max_workers=50) as pool:
        list(pool.map(delete, survivors))
    wait_for("nothing to be left", lambda: not any(holdings(release, egress).values()), 90, 2)
