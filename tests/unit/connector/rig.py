"""A locked pod with its connector, and a real egress broker, in two private network namespaces."""

import socket
import sys
from contextlib import suppress

import dns.message

from tests.unit.egress.running import Broker, eventually
from tests.unit.podinit.namespaces import NO_CAPABILITIES, V4, init_pod

HOSTS = ("db.example.com", "api.example.com", "a.cdn.example.com", "b.cdn.example.com", "other.example.com")


class Rig:
    """Every name leads the broker to V4.canary, in the cluster's namespace."""

    def __init__(self, pod, cluster, folder, **config):
        self.pod, self.cluster = pod, cluster
        (folder / "hosts").write_text(f"{V4.canary} {' '.join(HOSTS)}\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.53\n")
        cluster.replace_file("/etc/hosts", folder / "hosts")
        for namespace in (cluster, pod):
            namespace.replace_file("/etc/resolv.conf", folder / "resolv.conf")
        pod.ip(f"route add default via {V4.broker}")
        listen = {"listen": V4.endpoint(8080), "allow_networks": [V4.canary], "drain_seconds": 0}
        self.broker = Broker(folder, **listen | config)
        cluster.call(self.broker.start)
        cluster.resources.callback(self.broker.stop)

    def allow(self, *hosts, task="task", **policy):
        return self.cluster.call(self.broker.allow, task, *hosts, **policy)

    def audit(self, at_least=1):
        """After the pod's arrival."""
        return self.cluster.call(self.broker.audit, "task", at_least + 1)[1:]

    def join(self, *hosts, **policy):
        self.token = self.allow(*hosts, **policy)
        done = init_pod(self.pod, "nftables", options=["--redirect"], SANDGATE_TASK_TOKEN=self.token)
        assert (done.returncode, done.stderr) == (0, "")
        self.start_connector()
        return self

    def start_connector(self):
        environment = {
            "PATH": "/usr/bin:/bin",
            "SANDGATE_EGRESS_ADDRESS": V4.endpoint(8080),
            "SANDGATE_TASK_ID": "task",
            "SANDGATE_TASK_TOKEN": self.token,
        }
        command = (*NO_CAPABILITIES, sys.executable, "-m", "sandgate", "connector")
        self.connector = self.pod.start(*command, env=environment)
        eventually(self._healthy)

    def _healthy(self):
        with suppress(ConnectionRefusedError), self.cluster.connect(V4.pod, 8791) as probe:
            probe.sendall(b"GET /v1/health HTTP/1.1\r\n\r\n")
            return probe.recv(100).startswith(b"HTTP/1.1 200")

    def send(self, datagram):
        with self.pod.open_socket("127.0.0.53", socket.SOCK_DGRAM) as asker:
            asker.connect(("127.0.0.53", 53))
            asker.send(datagram)
            return asker.recv(512)

    def ask(self, name, kind="A", **options):
        query = dns.message.make_query(name, kind, **options)
        answer = dns.message.from_wire(self.send(query.to_wire()))
        assert query.is_response(answer)
        return answer

    def address(self, name):
        return self.ask(name).answer[0][0].address
