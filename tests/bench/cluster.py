"""Sandbox creation, listing and the playbooks, on the local cluster.

python -m tests.bench.cluster [--deerflow CHECKOUT] [ROW ...]
"""

import argparse
import os
import re
import secrets
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("deployment", "scenarios")]

from harness.canary import canary_pod, canary_users
from harness.release import Release
from local import NODE, PROJECT, Operator, run, service_api, site

from sandgate.provisioner.sandbox import ANSWERED
from tests.bench import starts

NAMESPACE = "bench"
RUNS = 21
# Every sandbox gets these routes, and none calls them.
ROUTES = {
    "llm": {"chat": {"preset": "openai", "upstream": "https://llm.example.com/v1"}},
    "mcp": {"docs": {"upstream": "https://mcp.example.com/mcp"}},
}
VALUES = {"provisioner": {"maxSandboxesPerUser": 0}, "egress": ROUTES}


def row(work, ours, beside="-", target="-"):
    print(f"| {work} | {ours} | {beside} | {target} |", flush=True)


def seconds(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def create(release, operator, deerflow):
    api = service_api(release, "provisioner", 8002)
    with ExitStack() as stack:
        canary = stack.enter_context(canary_pod(release))
        (user,) = stack.enter_context(canary_users(release, canary, 1))
        ours = starts.through_api(api, lambda name: user.request(sandbox_id=name))
        peers = {"a bare pod": starts.bare_pod(release)}
        if deerflow:
            peers["DeerFlow"] = stack.enter_context(starts.deerflow_provisioner(release, deerflow))

        def compare(work, rounds, peer_rounds, count=1, target="-"):
            median, worst = starts.median_and_worst(release, ours, rounds, count)
            beside = [
                f"{name} {starts.median_and_worst(release, peers[name], number, count)[0]:.2f} s"
                for name, number in peer_rounds.items()
                if name in peers
            ]
            row(work, f"{median:.2f} s (worst {worst:.2f} s)", "; ".join(beside) or "-", target)

        starts.at_once(release, ours, 1)  # may pull the images
        compare("Create to a usable sandbox", RUNS, {"a bare pod": 9, "DeerFlow": 5}, target="2.0 s")
        with starts.busy_kube_proxy(release):
            compare("The same, while other Services keep changing", RUNS, {})
        compare("Ten creates at once", 3, {"a bare pod": 3, "DeerFlow": 1}, count=10)


def playbooks(release, operator, _):
    row(
        "Redeploy with nothing changed",
        f"{seconds(lambda: operator.deploy(sandgate_values=VALUES)):.1f} s",
        target="15 s",
    )
    row("Verification", f"{seconds(lambda: operator.play('verify')):.1f} s", target="60 s")
    row("`helm test`", f"{seconds(lambda: operator.helm('test', release.name)):.1f} s")


def pod_lists(release):
    metrics = release.kubectl("get", "--raw=/metrics")
    return sum(
        map(
            int,
            re.findall(r'^apiserver_request_total\{.*resource="pods".*verb="LIST".*\} (\d+)', metrics, re.M),
        )
    )


def listing(release, operator, _):
    """The node holds 110 pods, so these ask for a node that does not exist, and are marked as usable."""
    unplaced = {"sandbox": {"nodeSelector": {"sandgate.dev/absent": "yes"}}}
    settings = {"maxSandboxesPerUser": 0, "startWaitSeconds": 1, "reapIntervalSeconds": 100}
    operator.deploy(sandgate_values={**VALUES, **unplaced, "provisioner": settings})
    time.sleep(5)
    api = service_api(release, "provisioner", 8002)
    made = 0
    for count in (20, 200):
        requests = [{"sandbox_id": secrets.token_hex(8), "thread_id": "bench"} for _ in range(count - made)]
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(lambda request: api.ok("POST", "/api/sandboxes", request), requests))
        release.kubectl("annotate", "pods", f"--selector={release.selector('sandbox')}", f"{ANSWERED}=true")
        made = api.ok("GET", "/api/sandboxes")["count"]
        assert made == count
        time.sleep(3)
        before = pod_lists(release)
        median = statistics.median(seconds(lambda: api.ok("GET", "/api/sandboxes")) for _ in range(RUNS))
        calls = (pod_lists(release) - before) / RUNS
        target = "100 ms; 2 calls" if count == 200 else "-"
        row(f"List {count} sandboxes", f"{median * 1000:.0f} ms; {calls:.1f} pod lists each", target=target)


ROWS = {"create": create, "playbooks": playbooks, "listing": listing}


def in_the_cluster(arguments):
    variables = site()
    release = Release(variables["sandgate_kubeconfig"], variables["sandgate_context"], NAMESPACE, "sandgate")
    operator = Operator(release)
    try:
        operator.deploy(sandgate_values=VALUES)
        print("| Work | Sandgate | Beside it | Target |\n|---|---|---|---|")
        for name in arguments.rows or ROWS:
            ROWS[name](release, operator, arguments.deerflow)
    finally:
        operator.play("uninstall")
        release.kubectl("delete", "namespace", NAMESPACE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument(
        "--deerflow", type=os.path.abspath, help="a DeerFlow checkout, to time its provisioner too"
    )
    parser.add_argument("--in-node", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.in_node:
        return in_the_cluster(arguments)
    was_running = (NODE / "pid").exists()
    try:
        run("ansible-playbook", "playbooks/local_up.yml", f"-esandgate_namespace={NAMESPACE}", cwd=PROJECT)
        # The node has no way out, and a first build downloads libraries.
        run("ansible-playbook", "playbooks/images.yml", f"-e@{NODE}/site.yml", cwd=PROJECT)
        inside = ["nsenter", "--net", "--target", (NODE / "pid").read_text()]
        subprocess.run([*inside, sys.executable, "-m", __spec__.name, "--in-node", *sys.argv[1:]], check=True)
    finally:
        if not was_running:
            run("ansible-playbook", "playbooks/local_down.yml", cwd=PROJECT)


if __name__ == "__main__":
    main()
