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
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("deployment", "scenarios")]

from harness.canary import canary_pod, canary_users
from harness.release import Release, wait_for
from local import NODE, PROJECT, Operator, run, service_api, site

from sandgate.provisioner.sandbox import ANSWERED, WARM_URL
from tests.bench import starts

NAMESPACE = "bench"
RUNS, POOL_SIZE = 21, 10
SMALL = {"resources": {"requests": {"cpu": "10m"}}}  # so that two cores hold the pool and its claims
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


def pool(release, operator, _):
    """To the first command's success, beside cold creates of the same release."""

    def full():
        warm = release.get("pods", "--selector=sandgate.dev/warm-shape")["items"]
        return sum(WARM_URL in pod["metadata"]["annotations"] for pod in warm) == POOL_SIZE == len(warm)

    def timed(count, **fields):
        wait_for("a full pool", full, seconds=300, pause=1)
        time.sleep(2)
        requests = [user.request(**fields) for _ in range(count)]
        with ThreadPoolExecutor(count) as threads:
            times = list(threads.map(lambda request: starts.to_first_command(api, request), requests))
        for request in requests:
            api.ok("DELETE", f"/api/sandboxes/{request['sandbox_id']}")
        return times

    operator.deploy(sandgate_values={**VALUES, "pool": {"size": POOL_SIZE}, "sandbox": SMALL})
    api = service_api(release, "provisioner", 8002)
    with canary_pod(release) as canary, canary_users(release, canary, 1) as (user,):
        cold = statistics.median(timed(1, max_shell_sessions=9)[0] for _ in range(5))
        times = [timed(1)[0] for _ in range(11)]
        median, p90 = statistics.median(times), statistics.quantiles(times, n=10)[-1]
        ours = f"{median * 1e3:.0f} ms (p90 {p90 * 1e3:.0f} ms)"
        row("One create from the pool", ours, f"cold {cold:.2f} s: {cold / median:.1f} ×", "30 ×")
        slowest = statistics.median(max(timed(POOL_SIZE)) for _ in range(3))
        row("Ten at once from the pool, the slowest", f"{slowest:.2f} s", target="0.5 s")


def commands(release, sandbox_count, target):
    """The slowest of the operator's commands, each at its median."""
    sandgate = ["sandgate", "--kubeconfig", release.kubeconfig, "--namespace", release.namespace]
    with tempfile.NamedTemporaryFile() as file:
        lines = [
            *("status", "approvals", "usage", "audit timed", "policy show timed", "policy suggest timed"),
            *("policy explain timed /llm/chat/models", "credential list", "exec timed -- true"),
            *(f"cp {file.name} timed:file", f"cp timed:file {file.name}", "delete absent", "create timed"),
        ]
        times = {
            line: statistics.median(
                seconds(lambda line=line: run(*sandgate, *line.split())) for _ in range(5)
            )
            for line in lines
        }
    each = ", ".join(f"{line.split(' timed')[0].split(' /')[0]} {took:.2f}" for line, took in times.items())
    floor = statistics.median(seconds(lambda: release.kubectl("get", "pods")) for _ in range(5))
    work = f"The slowest command, with {sandbox_count} sandboxes"
    row(work, f"{max(times.values()):.2f} s ({each})", f"`kubectl get pods` {floor:.2f} s", target)


def playbooks(release, operator, _):
    operator.deploy(sandgate_values=VALUES)  # an earlier row may have changed them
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
    operator.deploy(sandgate_values=VALUES)
    service_api(release, "provisioner", 8002).ok("POST", "/api/sandboxes", {"sandbox_id": "timed"})
    commands(release, 1, "0.5 s")
    operator.deploy(sandgate_values={**VALUES, **unplaced, "provisioner": settings})
    time.sleep(5)
    api = service_api(release, "provisioner", 8002)
    made = 1
    for count in (20, 200):
        requests = [{"sandbox_id": secrets.token_hex(8), "thread_id": "bench"} for _ in range(count - made)]
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(lambda request: api.ok("POST", "/api/sandboxes", request), requests))
        release.kubectl(
            "annotate", "pods", "--overwrite", f"--selector={release.selector('sandbox')}", f"{ANSWERED}=true"
        )
        made = api.ok("GET", "/api/sandboxes")["count"]
        assert made == count
        time.sleep(3)
        before = pod_lists(release)
        median = statistics.median(seconds(lambda: api.ok("GET", "/api/sandboxes")) for _ in range(RUNS))
        calls = (pod_lists(release) - before) / RUNS
        target = "100 ms; 2 calls" if count == 200 else "-"
        row(f"List {count} sandboxes", f"{median * 1000:.0f} ms; {calls:.1f} pod lists each", target=target)
    commands(release, made, "1 s")


ROWS = {"create": create, "pool": pool, "playbooks": playbooks, "listing": listing}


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
