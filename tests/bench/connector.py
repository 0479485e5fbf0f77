"""Clients with no proxy setting, beside the same through CONNECT and on an open network.

python -m tests.bench.connector
"""

import os
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

from tests.standins.indexes import write_indexes
from tests.unit.connector.rig import Rig
from tests.unit.egress.running import eventually
from tests.unit.egress.wire import proxy_authorization
from tests.unit.podinit.namespaces import V4, Namespace, link

HOST = "api.example.com"
NODE = Path(__file__).parents[2] / ".tools/node/bin"
BULK_BYTES, PACKAGES = 1 << 30, 100
NGINX = """daemon off; master_process off; pid {0}/nginx.pid; events {{}}
http {{ access_log off; sendfile on; keepalive_requests 100000; server {{ listen 80; root {0}; }} }}"""


def in_turns(rounds, *actions):
    """The median seconds of each."""

    def seconds(action):
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return map(median, zip(*([seconds(action) for action in actions] for _ in range(rounds)), strict=True))


def row(work, ours, beside, result, target):
    print(f"| {work} | {ours} | {beside} | {result} | {target} |", flush=True)


def download(rig):
    curl = ("curl", "-sSfo", os.devnull, f"http://{HOST}/bulk")
    proxy = ("--proxytunnel", "--proxy", f"http://task:{rig.token}@{V4.endpoint(8080)}")
    ours, theirs = in_turns(9, lambda: rig.pod.run(*curl, env={}), lambda: rig.pod.run(*curl, *proxy, env={}))
    rates = (f"{BULK_BYTES / seconds / 1e9:.2f} GB/s" for seconds in (ours, theirs))
    row("One download, beside CONNECT", *rates, f"{theirs / ours:.2f}", 0.8)


def new_connection(rig):
    login = proxy_authorization("task", rig.token)

    def ask(connection):
        connection.sendall(b"HEAD /bulk HTTP/1.0\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")

    def direct(name):
        with socket.create_connection((name, 80)) as connection:
            ask(connection)

    def tunnelled():
        with socket.create_connection((V4.broker, 8080)) as connection:
            connection.sendall(f"CONNECT {HOST}:80 HTTP/1.1\r\n{login}\r\n".encode())
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
            ask(connection)

    # Each spelling is a query that the connector has not seen.
    spellings = (
        "".join(letter.upper() if number >> at & 1 else letter for at, letter in enumerate(HOST))
        for number in range(1 << len(HOST))
        if not number & (1 << 3 | 1 << 11)
    )
    actions = lambda: direct(next(spellings)), lambda: direct(HOST), tunnelled
    first, again, theirs = rig.pod.call(in_turns, 1000, *actions)
    for work, ours in (("A first look-up", first), ("A look-up within 5 s of the last", again)):
        times = (f"{seconds * 1000:.2f} ms" for seconds in (ours, theirs, ours - theirs))
        row(f"{work} and a connection, beside CONNECT", *times, "1 ms more")


def installs(rig, open_pod):
    names = [f"probe{number}" for number in range(PACKAGES)]
    pip = sys.executable, "-m", "pip", "install", "--target=.", "--disable-pip-version-check"
    commands = {
        "pip": (*pip, f"--trusted-host={HOST}", f"--index-url=http://{HOST}/pypi"),
        "npm": ("npm", "install", "--no-audit", "--no-update-notifier", f"--registry=http://{HOST}/npm"),
    }

    def install(pod, command):
        with tempfile.TemporaryDirectory() as home:
            Path(home, "package.json").write_text("{}")
            pod.run(*command, *names, cwd=home, env={"HOME": home, "PATH": f"{NODE}:/usr/bin"})

    for name, command in commands.items():
        ours, theirs = in_turns(5, *(lambda p=pod, c=command: install(p, c) for pod in (rig.pod, open_pod)))
        work = f"`{name} install` of {PACKAGES} packages, beside an open network"
        row(work, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}", 1.2)


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster, pod, open_pod = namespaces = Namespace(), Namespace(), Namespace()
        for namespace in namespaces:
            stack.enter_context(namespace.resources)
        link(pod, cluster)
        rig = Rig(pod, cluster, folder).join(HOST)
        open_pod.replace_file("/etc/hosts", folder / "hosts")
        open_pod.ip(f"link add eth0 type veth peer name open netns {cluster.thread_id}")
        cluster.ip("address add 198.51.100.1/24 dev open", "link set open up")
        open_pod.ip("address add 198.51.100.2/24 dev eth0", "link set eth0 up", "route add default dev eth0")

        write_indexes(folder, f"http://{HOST}", PACKAGES)
        (folder / "bulk").write_bytes(os.urandom(1 << 20) * (BULK_BYTES >> 20))
        (folder / "nginx.conf").write_text(NGINX.format(folder))
        cluster.start("nginx", "-e", "stderr", "-c", folder / "nginx.conf")
        eventually(lambda: not open_pod.run("curl", "-sI", HOST, env={}, check=False).returncode)

        print("| Work | No proxy setting | Beside it | Result | Target |\n|---|---|---|---|---|")
        download(rig)
        new_connection(rig)
        installs(rig, open_pod)
        private = psutil.Process(rig.connector.pid).memory_full_info().uss
        row("The connector's private memory", f"{private / 2**20:.1f} MiB", "", "", "10 MiB")


if __name__ == "__main__":
    main()
