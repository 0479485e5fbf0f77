"""Sandbox creation, listing and the playbooks, on the local cluster.

python -m tests.bench.cluster [--deerflow CHECKOUT] [ROW ...]
"""

import argparse
import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("deployment", "scenarios")]

from harness.canary import canary_pod, canary_users
from harness.release import Api, Release, wait_for
from local import NODE, PROJECT, Operator, run, service_api, site

NAMESPACE = "bench"
RUNS = 21
# Every sandbox gets these routes, and none calls them.
ROUTES = {
    "llm": {"chat": {"preset": "openai", "upstream": "https://llm.example.com/v1"}},
    "mcp": {"docs": {"upstream": "https://mcp.example.com/mcp"}},
}
VALUES = {"provisioner": {"maxSandboxesPerUser": 0}, "egress": ROUTES}
http = httpx.Client(trust_env=False, timeout=0.1)


def row(work, ours, beside="-", target="-"):
    print(f"| {work} | {ours} | {beside} | {target} |", flush=True)


def seconds(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def answers(url):
    with suppress(httpx.HTTPError):
        return http.get(f"{url}/v1/sandbox").status_code == 200


def median_start(release, start, remove, runs):
    """From the request to the sandbox's first 200. The first run may pull an image, and is left out."""
    times = []
    for number in range(runs + 1):
        name = secrets.token_hex(8)
        # The kubelet looks at its containers once a second, so the runs are spread over that second.
        time.sleep(number / runs)
        began = time.monotonic()
        url = start(name)
        wait_for("the sandbox", lambda url=url: answers(url), pause=0.01)
        times.append(time.monotonic() - began)
        remove(name)
        wait_for("it to go", lambda name=name: name not in release.kubectl("get", "pods", "--output=name"))
    return statistics.median(times[1:]), max(times[1:])


def through_api(release, api, request, runs):
    return median_start(
        release,
        lambda name: api.ok("POST", "/api/sandboxes", request(name))["sandbox_url"],
        lambda name: api.ok("DELETE", f"/api/sandboxes/{name}"),
        runs,
    )


def bare_pod(release):
    spec = release.template["spec"]

    def start(name):
        container = {"name": "sandbox", "image": spec["containers"][0]["image"]}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {"containers": [container]},
        }
        release.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(pod))
        address = "jsonpath={.status.podIP}"
        return (
            f"http://{release.kubectl('wait', f'pod/{name}', f'--for={address}', f'--output={address}')}:8080"
        )

    return median_start(release, start, lambda name: release.kubectl("delete", "pod", name), 9)


@contextmanager
def deerflow_provisioner(release, checkout):
    """On NodePorts, its default, and with neither init container nor sidecar."""
    key = secrets.token_hex(16)
    settings = {
        "K8S_NAMESPACE": NAMESPACE,
        "KUBECONFIG_PATH": release.kubeconfig,
        "SANDBOX_IMAGE": release.template["spec"]["containers"][0]["image"],
        "USERDATA_PVC_NAME": "deer-flow-home",
        "DEER_FLOW_HOST_BASE_DIR": str(NODE / "volumes/deerflow"),
        "NODE_HOST": "10.200.0.1",
        "PROVISIONER_API_KEY": key,
    }
    for folder in (
        "skills_view/public",
        "users/default/skills_view/custom",
        "users/default/skills_view/legacy",
    ):
        (NODE / "volumes/deerflow" / folder).mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "uvicorn", "app:app", "--host=127.0.0.1", "--port=8002"]
    folder = Path(checkout, "docker/provisioner")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env={**os.environ, **settings}, **quiet) as process:
        try:
            wait_for(
                "DeerFlow's provisioner",
                lambda: run("curl", "-sf", "127.0.0.1:8002/health", check=False).stdout,
            )
            yield Api("http://127.0.0.1:8002", key)
        finally:
            process.terminate()


def create(release, operator, deerflow):
    api = service_api(release, "provisioner", 8002)
    with canary_pod(release) as canary, canary_users(release, canary, 1) as (user,):
        ours, worst = through_api(release, api, lambda name: user.request(sandbox_id=name), RUNS)
    beside = f"a bare pod {bare_pod(release)[0]:.2f} s"
    if deerflow:
        with deerflow_provisioner(release, deerflow) as peer:
            theirs, _ = through_api(release, peer, lambda name: {"sandbox_id": name, "thread_id": name}, 5)
        beside += f"; DeerFlow {theirs:.2f} s ({theirs / ours:.1f} × ours)"
    row(
        f"Create to a usable sandbox, median of {RUNS}",
        f"{ours:.2f} s (worst {worst:.2f} s)",
        beside,
        "2.0 s",
    )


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
    """The node holds 110 pods, so these ask for a node that does not exist and stay Pending."""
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
