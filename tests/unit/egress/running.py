"""A real `sandgate egress` process on free loopback ports."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from tests.unit.ports import free_ports

API_KEY = "test-api-key-0123456789abcdef"
IMAGE_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": "2097152", "MALLOC_TRIM_THRESHOLD_": "8388608"}


def eventually(probe, seconds=20):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.03)
    return value


class Broker:
    """`config` is laid over a config that has free ports, SQLite in `folder` and loopback allowed."""

    def __init__(self, folder, *, env=None, python=sys.executable, **config):
        self.folder = Path(folder)
        self.port, self.control_port, self.canary_port = free_ports(3)
        self.url = f"http://127.0.0.1:{self.port}"
        self.control_url = f"http://127.0.0.1:{self.control_port}"
        self.control = httpx.Client(
            base_url=self.control_url, headers={"X-API-Key": API_KEY}, trust_env=False, timeout=30
        )
        self.stdout, self.stderr = self.folder / "egress.out", self.folder / "egress.err"
        self.config_file = self.folder / "egress.yaml"
        defaults = {
            "listen": f"127.0.0.1:{self.port}",
            "control_listen": f"127.0.0.1:{self.control_port}",
            "canary_listen": f"127.0.0.1:{self.canary_port}",
            "database": f"sqlite:///{self.folder / 'egress.db'}",
            "allow_networks": ["127.0.0.0/8"],
        }
        self.config_file.write_text(yaml.safe_dump(json.loads(json.dumps(defaults | config, default=str))))
        self.env = os.environ | IMAGE_ENVIRONMENT | {"SANDGATE_API_KEY": API_KEY} | (env or {})
        self.command = [python, "-m", "sandgate", "egress", "--config"]

    def start(self):
        with self.stdout.open("ab") as stdout, self.stderr.open("ab") as stderr:
            self.process = subprocess.Popen(
                [*self.command, self.config_file], env=self.env, stdout=stdout, stderr=stderr
            )
        eventually(self._healthy, 60)

    def _healthy(self):
        assert self.process.poll() is None, self.stderr.read_text()
        with suppress(httpx.TransportError):
            return self.control.get("/health").status_code == 200

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def allow(self, task_id, *hosts, **policy):
        """Post a policy and return the task's token."""
        reply = self.control.post(
            f"/broker/tasks/{task_id}/policy", json={"allow_egress_hosts": list(hosts), **policy}
        )
        assert reply.is_success, reply.text
        return reply.json()["token"]

    def revoke(self, task_id):
        self.control.delete(f"/broker/tasks/{task_id}/policy").raise_for_status()

    def audit(self, task_id, at_least=1):
        """The task's records, once there are `at_least` of them."""

        def enough():
            page = self.control.get(f"/broker/tasks/{task_id}/audit", params={"limit": 1000}).json()
            return len(page["records"]) >= at_least and page

        return eventually(enough)["records"]

    def proxy_url(self, task_id, token):
        return f"http://{task_id}:{token}@127.0.0.1:{self.port}"


@contextmanager
def running_broker(folder, wrapper=(), **options):
    broker = Broker(folder, **{"drain_seconds": 1} | options)
    broker.command[:0] = wrapper
    try:
        broker.start()
        yield broker
    finally:
        broker.stop()
        broker.control.close()


def metric(broker, name):
    lines = broker.control.get("/metrics").text.splitlines()
    return float(dict(line.rsplit(" ", 1) for line in lines)[f"sandgate_egress_{name}"])
