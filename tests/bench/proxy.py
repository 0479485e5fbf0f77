"""The egress proxy, with policy and audit on, beside Squid and tinyproxy.

python -m tests.bench.proxy [requests|route|bulk|tunnels|scale]...
"""

import os
import re
import select
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from string import Template

import psutil

from tests.bench.table import print_table
from tests.unit.egress.running import eventually, running_broker
from tests.unit.egress.wire import client_hello, connect, proxy_authorization
from tests.unit.ports import free_ports

PEERS = Path(__file__).with_name("proxy_peers")
ROUNDS = 9
UNITS = ("a second", "a CPU second")
BULK_BYTES = 1 << 30
TASKS, RULES, IDLE_TUNNELS = 10_000, 100, 5_000


@dataclass
class Proxy:
    port: int
    pid: int
    credentials: str = ""
    token: str = ""

    def cpu_seconds(self):
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def connect_request(self, authority):
        return f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{self.credentials}\r\n".encode()

    def header_options(self, option):
        return [option, self.credentials.strip()] if self.credentials else []


def start_peer(stack, folder, program, *options, sites=()):
    folder.chmod(0o777)  # Squid drops root
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    config, [port] = folder / f"{program}.conf", free_ports(1)
    template = Template((PEERS / config.name).read_text())
    config.write_text(template.substitute(folder=folder, port=port, site_port=" ".join(map(str, sites))))
    process = stack.enter_context(subprocess.Popen([program, *options, config]))
    stack.callback(process.terminate)

    def listening():
        with suppress(ConnectionRefusedError), connect(port).socket:
            return True

    eventually(listening)
    return Proxy(port, process.pid)


def other_commits_python():
    """SANDGATE_BENCH_BASE names a checkout in which `make tools-bench` has run, to run beside this one."""
    base = os.environ.get("SANDGATE_BENCH_BASE")
    return base and Path(base).resolve(strict=True) / ".tools/venv/bin/python"


class Bench:
    def __init__(self, stack):
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (self.folder / "small").write_bytes(bytes(1024))
        (self.folder / "models").write_bytes(bytes(1024))
        (self.folder / "bulk").write_bytes(bytes(BULK_BYTES // 8))
        (self.folder / "key").write_text("sk-bench-0123456789abcdefghijklmnopqrstuvwxyz")
        site_port = start_peer(stack, self.folder, "nginx", "-e", "stderr", "-c").port
        self.site = f"localhost:{site_port}"
        self.ours = self.start_broker("broker")[1]
        self.peers = {
            "Squid": start_peer(stack, self.folder, "squid", "-N", "-f", sites=[site_port]),
            "tinyproxy": start_peer(stack, self.folder, "tinyproxy", "-d", "-c", sites=[site_port]),
        }
        if python := other_commits_python():
            self.peers["the other commit"] = self.start_broker("base", python=python)[1]

    def start_broker(self, name, **options):
        (self.folder / name).mkdir()
        routes = {"site": {"upstream": f"http://{self.site}", "key_file": self.folder / "key"}}
        broker = self.stack.enter_context(running_broker(self.folder / name, llm=routes, **options))
        return broker, self.register(broker, "bench")

    def register(self, broker, task_id):
        rules = [f"{'*.' * (n % 2)}host-{n}.{task_id}.example.com" for n in range(RULES - 1)]
        token = broker.allow(task_id, *rules, self.site, llm=["site"])
        return Proxy(broker.port, broker.process.pid, proxy_authorization(task_id, token), token)

    def in_turns(self, measure, *proxies):
        """Each proxy's results, interleaved so that a busy moment does not fall on one of them."""
        proxies = proxies or (self.ours, *self.peers.values())
        return list(zip(*([measure(proxy) for proxy in proxies] for _ in range(ROUNDS)), strict=True))

    def request_rates(self, proxy, route=False):
        """Requests per second, and per second of the proxy's CPU time."""
        command = ["wrk", "-t1", "-c32", "-d1s", "-s", PEERS / "absolute.lua", "-H", f"Host: {self.site}"]
        command += ["-H", f"Authorization: Bearer {proxy.token}"] if route else proxy.header_options("-H")
        target = "/llm/site/models" if route else f"http://{self.site}/small"
        cpu = proxy.cpu_seconds()
        report = subprocess.check_output(
            [*command, f"http://127.0.0.1:{proxy.port}", "--", target], text=True
        )
        assert "Non-2xx" not in report, report
        count = int(re.search(r"(\d+) requests in", report)[1])
        return float(re.search(r"Requests/sec:\s+(\S+)", report)[1]), count / (proxy.cpu_seconds() - cpu)

    def bulk_rates(self, proxy):
        """Gigabytes per second, and per second of the proxy's CPU time."""
        command = ["curl", "-qsSf", "--noproxy", "", "-p", "-x", f"127.0.0.1:{proxy.port}"]
        command += [*proxy.header_options("--proxy-header"), "-w", "%{size_download} ", "-o", "/dev/null"]
        cpu, started = proxy.cpu_seconds(), time.perf_counter()
        sizes = subprocess.check_output([*command, f"http://{self.site}/bulk?[1-8]"], text=True)
        seconds = time.perf_counter() - started
        assert sum(map(int, sizes.split())) == BULK_BYTES
        return BULK_BYTES / 1e9 / seconds, BULK_BYTES / 1e9 / (proxy.cpu_seconds() - cpu)

    def tunnel_rates(self, proxy, count=2000, at_once=16):
        """Each tunnel carries a real TLS hello, which the site answers with an error page and a close."""
        request, hello = proxy.connect_request(self.site), client_hello("localhost")
        opening, greeted = {}, {}
        left, cpu, started = count, proxy.cpu_seconds(), time.perf_counter()
        with select.epoll() as ready:
            while left or opening or greeted:
                while left and len(opening) + len(greeted) < at_once:
                    left -= 1
                    connection = socket.socket()
                    connection.connect(("127.0.0.1", proxy.port))
                    connection.send(request)
                    opening[connection.fileno()] = connection
                    ready.register(connection, select.EPOLLIN)
                events = ready.poll(10)
                assert events, "a tunnel stalled"
                for fd, _ in events:
                    if fd in greeted:
                        with greeted.pop(fd) as connection:
                            assert connection.recv(4096).startswith(b"HTTP/1.1 400 ")
                    elif (head := opening[fd].recv(4096, socket.MSG_PEEK)).endswith(b"\r\n\r\n") or not head:
                        assert b" 200 " in opening[fd].recv(4096)
                        greeted[fd] = opening.pop(fd)
                        greeted[fd].send(hello)
        return count / (time.perf_counter() - started), count / (proxy.cpu_seconds() - cpu)

    def compared(self, work, measure, form, *targets):
        results = self.in_turns(measure)
        for index, (unit, target) in enumerate(zip(UNITS, targets, strict=True)):
            ours, *peers = (median(rates[index] for rates in each) for each in results)
            beside = "; ".join(f"{name} {rate:{form}}" for name, rate in zip(self.peers, peers, strict=True))
            yield f"{work} {unit}", f"{ours:{form}}", beside, f"{ours / peers[0]:.2f}", target

    def requests(self):
        return self.compared("1 KiB keep-alive requests", self.request_rates, ",.0f", "2 × Squid", "")

    def route(self):
        results = self.in_turns(lambda route: self.request_rates(self.ours, route), True, False)
        for index, unit in enumerate(UNITS):
            keyed, plain = (median(rates[index] for rates in each) for each in results)
            work = f"1 KiB GETs on a route {unit}"
            yield work, f"{keyed:,.0f}", f"forwarded {plain:,.0f}", f"{keyed / plain:.2f}", "0.8 × forwarded"

    def bulk(self):
        return self.compared("One tunnel, GB", self.bulk_rates, ".2f", "1.5 × Squid", "2 × Squid")

    def tunnels(self):
        return self.compared("New tunnels", self.tunnel_rates, ",.0f", "1 × Squid", "")

    def scale(self):
        broker, loaded = self.start_broker("loaded")
        with ThreadPoolExecutor(4) as threads:
            tasks = list(threads.map(lambda n: self.register(broker, f"task-{n}"), range(TASKS)))
        for task in tasks[:IDLE_TUNNELS]:
            tunnel = connect(broker.port).send(task.connect_request(self.site))
            self.stack.enter_context(tunnel.socket)
            assert tunnel.head().startswith("HTTP/1.1 200 ")
        full, empty = map(
            median, self.in_turns(lambda proxy: self.request_rates(proxy)[0], loaded, self.ours)
        )
        mebibytes = psutil.Process(loaded.pid).memory_info().rss / 2**20
        work = f"{IDLE_TUNNELS:,} idle tunnels and {TASKS:,} tasks of {RULES} rules"
        yield f"Memory with {work}", f"{mebibytes:.0f} MiB", "", "", "under 150 MiB"
        yield (
            "Requests/s with those",
            f"{full:,.0f}",
            f"one task {empty:,.0f}",
            f"{full / empty:.2f}",
            "about 1",
        )


if __name__ == "__main__":
    print_table(
        ("Work", "Sandgate", "Peers", "Ratio", "Target"),
        Bench,
        (Bench.requests, Bench.route, Bench.bulk, Bench.tunnels, Bench.scale),
    )
