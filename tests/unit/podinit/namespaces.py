"""Two private network namespaces joined by a veth pair. Nothing sent in them can reach any other host."""

import ctypes
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

import pytest

CLONE_NEWNET = 0x40000000


class Namespace:
    """A thread that has left for a new network namespace. Its sockets and children are born there."""

    def __init__(self):
        self.resources = ExitStack()
        self._thread = self.resources.enter_context(ThreadPoolExecutor(1))
        self.thread_id = self.call(self._unshare)
        self.ip("link set lo up")

    @staticmethod
    def _unshare():
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "these tests need root, to make network namespaces")
        return threading.get_native_id()

    def call(self, function, *arguments, **keywords):
        return self._thread.submit(function, *arguments, **keywords).result()

    def run(self, *command, check=True, **keywords):
        keywords = {"capture_output": True, "text": True, "timeout": 60, **keywords}
        return self.call(subprocess.run, command, check=check, **keywords)

    def replace_file(self, path, replacement):
        """For this thread and its children alone."""
        self.call(os.unshare, os.CLONE_NEWNS)
        self.run("mount", "--make-rprivate", "/")
        self.run("mount", "--bind", replacement, path)

    def start(self, *command, **keywords):
        process = self.resources.enter_context(self.call(subprocess.Popen, command, **keywords))
        self.resources.callback(process.kill)
        return process

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands))

    def nft(self, *arguments):
        return self.run("nft", *arguments, env={"PATH": os.environ["PATH"] + ":/usr/sbin"}).stdout

    def open_socket(self, host, kind=socket.SOCK_STREAM, protocol=0):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        made = self.resources.enter_context(self.call(socket.socket, family, kind, protocol))
        made.settimeout(10)
        return made

    def listen(self, host, port, kind=socket.SOCK_STREAM):
        listener = self.open_socket(host, kind)
        listener.bind((host, port))
        if kind == socket.SOCK_STREAM:
            listener.listen(1024)
        return listener

    def connect(self, host, port):
        connection = self.open_socket(host)
        connection.connect((host, port))
        return connection


class StandinBroker:
    """Answers arrivals with the given statuses, repeating the last."""

    def __init__(self, namespace, host, statuses=(204,), body=b""):
        self.requests = []
        self._statuses, self._body = list(statuses), body
        self._listener = namespace.listen(host, 8080)
        self._listener.settimeout(None)
        namespace.resources.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    if request := connection.recv(4096):
                        self.requests.append(request)
                        status = self._statuses.pop(0) if len(self._statuses) > 1 else self._statuses[0]
                        connection.sendall(b"HTTP/1.1 %d Status\r\nA: b\r\n\r\n%b" % (status, self._body))


class Family(NamedTuple):
    pod: str
    broker: str
    canary: str
    loopback: str

    def endpoint(self, port):
        return f"[{self.broker}]:{port}" if ":" in self.broker else f"{self.broker}:{port}"


V4 = Family("192.0.2.2", "192.0.2.1", "192.0.2.9", "127.0.0.1")
V6 = Family("2001:db8::2", "2001:db8::1", "2001:db8::9", "::1")
ONLY_NET_ADMIN = ("setpriv", "--bounding-set=-all,+net_admin")
NO_CAPABILITIES = ("setpriv", "--bounding-set=-all")


def link(pod, cluster):
    pod.ip(f"link add eth0 type veth peer name eth0 netns {cluster.thread_id}")
    for side, v4, v6 in ((pod, V4[:1], V6[:1]), (cluster, V4[1:3], V6[1:3])):
        side.ip(
            *(f"address add {address}/24 dev eth0" for address in v4),
            *(f"address add {address}/64 dev eth0 nodad" for address in v6),
            "link set eth0 up",
        )


@pytest.fixture
def cluster():
    namespace = Namespace()
    with namespace.resources:
        yield namespace


@pytest.fixture
def pod(cluster):
    namespace = Namespace()
    with namespace.resources:
        link(namespace, cluster)
        yield namespace


def init_pod(pod, lock, family=V4, wait=20, prefix=None, options=(), **environment):
    environment = {
        "PATH": "/usr/bin:/bin",
        "SANDGATE_EGRESS_ADDRESS": family.endpoint(8080),
        "SANDGATE_CANARY_ADDRESS": family.endpoint(8082),
        "SANDGATE_TASK_TOKEN": "sg-token",
        **environment,
    }
    prefix = prefix or (ONLY_NET_ADMIN if lock == "nftables" else NO_CAPABILITIES)
    command = (sys.executable, "-m", "sandgate", "init-pod", "--lock", lock, "--wait", str(wait))
    return pod.run(*prefix, *command, *options, env=environment, check=False)
