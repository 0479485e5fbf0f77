"""Times sandbox starts, from the request to the first 200: Sandgate's, DeerFlow's and a bare pod's."""

import json
import os
import secrets
import statistics
import subprocess
import sys
import threading
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from harness.release import Api, wait_for
from local import NODE, run

# `start` takes a name and gives the sandbox's URL.
Starter = namedtuple("Starter", "start remove")
http = httpx.Client(trust_env=False, timeout=0.1)


def answers(url):
    with suppress(httpx.HTTPError):
        return http.get(f"{url}/v1/sandbox").status_code == 200


def to_first_command(api, request):
    began = time.monotonic()
    url = api.ok("POST", "/api/sandboxes", request)["sandbox_url"]
    answer = http.post(f"{url}/v1/bash/exec", json={"command": "test -f /mnt/user-data/note.txt"}, timeout=30)
    assert answer.json()["data"]["exit_code"] == 0
    return time.monotonic() - began


def at_once(release, starter, count):
    """The seconds that each start takes."""

    def timed(name):
        began = time.monotonic()
        url = starter.start(name)
        wait_for("the sandbox", lambda: answers(url), pause=0.01 * count)
        return time.monotonic() - began

    def all_gone():
        pods = release.kubectl("get", "pods", "--output=name")
        return not any(name in pods for name in names)

    names = [secrets.token_hex(8) for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        times = list(pool.map(timed, names))
        list(pool.map(starter.remove, names))
    wait_for("them to go", all_gone)
    return times


def median_and_worst(release, starter, rounds, count=1):
    times = []
    for number in range(rounds):
        # The kubelet looks at its containers once a second, so the rounds are spread over that second.
        time.sleep((number + 1) / rounds)
        times += at_once(release, starter, count)
    return statistics.median(times), max(times)


def through_api(api, request):
    return Starter(
        lambda name: api.ok("POST", "/api/sandboxes", request(name))["sandbox_url"],
        lambda name: api.ok("DELETE", f"/api/sandboxes/{name}"),
    )


def bare_pod(release):
    container = {"name": "sandbox", "image": release.template["spec"]["containers"][0]["image"]}

    def start(name):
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

    return Starter(start, lambda name: release.kubectl("delete", "pod", name))


@contextmanager
def busy_kube_proxy(release):
    """Changes another Service all the time, so that kube-proxy is always waiting out its second."""
    over = threading.Event()

    def keep_changing():
        for port in range(1000, 2000):
            change = [{"op": "replace", "path": "/spec/ports/0/port", "value": port}]
            release.kubectl("patch", "service", "busy", "--type=json", f"--patch={json.dumps(change)}")
            if over.wait(0.6):
                return

    release.kubectl("create", "service", "clusterip", "busy", "--tcp=80")
    with ThreadPoolExecutor() as pool:
        changing = pool.submit(keep_changing)
        try:
            yield
        finally:
            over.set()
    changing.result()
    release.kubectl("delete", "service", "busy")


@contextmanager
def deerflow_provisioner(release, checkout):
    """On NodePorts, its default, and with neither init container nor sidecar."""
    key = secrets.token_hex(16)
    settings = {
        "K8S_NAMESPACE": release.namespace,
        "KUBECONFIG_PATH": release.kubeconfig,
        "SANDBOX_IMAGE": release.template["spec"]["containers"][0]["image"],
        "USERDATA_PVC_NAME": "deer-flow-home",
        "DEER_FLOW_HOST_BASE_DIR": str(NODE / "volumes/deerflow"),
        "NODE_HOST": "10.200.0.1",
        "PROVISIONER_API_KEY": key,
    }
    # A user of its own, since its folders are made as root.
    for folder in ("skills_view/public", "users/peer/skills_view/custom", "users/peer/skills_view/legacy"):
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
            api = Api("http://127.0.0.1:8002", key)
            yield through_api(api, lambda name: {"sandbox_id": name, "thread_id": name, "user_id": "peer"})
        finally:
            process.terminate()
