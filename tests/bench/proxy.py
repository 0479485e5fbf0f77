"""The egress proxy, with policy and audit on, beside Squid and tinyproxy.

python -m tests.bench.proxy [requests|bulk|tunnels|scale]...
"""

import re
import resource
import select
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from string import Template

import psutil

from tests.unit.egress.running import eventually, free_ports, running_broker
from tests.unit.egress.wire import client_hello, connect, proxy_authorization

PEERS = Path(__file__).with_name("proxy_peers")
ROUNDS = 9
BULK_BYTES = 1 << 30
TASKS, RULES, IDLE_TUNNELS = 10_000, 100, 5_000


@dataclass
class Proxy:
    port: int
    pid: int
    credentials: str = ""

    def cpu_seconds(self):
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def connect_request(self, authority):
        return f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{self.credentials}\r\n".encode()

    def header_options(self, option):
        return [option, self.credentials.strip()] if self.credentials else []


class Bench:
    def __init__(self, stack):
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o777)  # Squid drops root
        (self.folder / "hosts").write_text("127.0.0.1 localhost\n")
        (self.folder / "small").write_bytes(bytes(1024))
        (self.folder / "bulk").write_bytes(bytes(BULK_BYTES // 8))
        self.site_port, squid_port, tinyproxy_port = free_ports(3)
        self.site = f"localhost:{self.site_port}"
        self.start("nginx", self.site_port, "-e", "stderr", "-c")
        self.squid = self.start("squid", squid_port, "-N", "-f")
        self.tinyproxy = self.start("tinyproxy", tinyproxy_port, "-d", "-c")
        _, self.ours = self.start_broker("broker")

    def start(self, program, port, *options):
        config = self.folder / f"{program}.conf"
        template = Template((PEERS / config.name).read_text())
        config.write_text(template.substitute(folder=self.folder, port=port, site_port=self.site_port))
        process = self.stack.enter_context(subprocess.Popen([program, *options, config]))
        self.stack.callback(process.terminate)

        def listening():
            with suppress(ConnectionRefusedError), connect(port).socket:
                return True

        eventually(listening)
        return Proxy(port, process.pid)

    def start_broker(self, name):
        (self.folder / name).mkdir()
        broker = self.stack.enter_context(running_broker(self.folder / name))
        return broker, self.register(broker, "bench")

    def register(self, broker, task_id):
        rules = [f"{'*.' * (n % 2)}host-{n}.{task_id}.example.com" for n in range(RULES - 1)]
        token = broker.allow(task_id, *rules, self.site)
        return Proxy(broker.port, broker.process.pid, proxy_authorization(task_id, token))

    def in_turns(self, measure, *proxies):
        """Each proxy's results, interleaved so that a busy moment does not fall on one of them."""
        proxies = proxies or (self.ours, self.squid, self.tinyproxy)
        return list(zip(*([measure(proxy) for proxy in proxies] for _ in range(ROUNDS)), strict=True))

    def requests_per_second(self, proxy):
        command = ["wrk", "-t1", "-c32", "-d1s", "-s", PEERS / "absolute.lua", *proxy.header_options("-H")]
        command += [
            "-H",
            f"Host: {self.site}",
            f"http://127.0.0.1:{proxy.port}",
            "--",
            f"http://{self.site}/small",
        ]
        report = subprocess.check_output(command, text=True)
        assert "Non-2xx" not in report, report
        return float(re.search(r"Requests/sec:\s+(\S+)", report)[1])

    def bulk_rates(self, proxy):
        """Gigabytes per second, and per second of the proxy's CPU time."""
        command = ["curl", "-qsSf", "--noproxy", "", "-p", "-x", f"127.0.0.1:{proxy.port}"]
        command += [*proxy.header_options("--proxy-header"), "-w", "%{size_download} ", "-o", "/dev/null"]
        cpu, started = proxy.cpu_seconds(), time.perf_counter()
        sizes = subprocess.check_output([*command, f"http://{self.site}/bulk?[1-8]"], text=True)
        seconds = time.perf_counter() - started
        assert sum(map(int, sizes.split())) == BULK_BYTES
        return BULK_BYTES / 1e9 / seconds, BULK_BYTES / 1e9 / (proxy.cpu_seconds() - cpu)

    def tunnels_per_second(self, proxy, count=2000, at_once=16):
        """Each tunnel carries a real TLS hello, which the site answers with an error page and a close."""
        request, hello = proxy.connect_request(self.site), client_hello("localhost")
        opening, greeted = {}, {}
        left, started = count, time.perf_counter()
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
        return count / (time.perf_counter() - started)

    def requests(self):
        yield compared("1 KiB keep-alive requests/s", self.in_turns(self.requests_per_second), ",.0f", "2")

    def bulk(self):
        results = self.in_turns(self.bulk_rates)
        for index, (work, target) in enumerate((("Tunnel, GB/s", "1.5"), ("Tunnel, GB per CPU second", "2"))):
            yield compared(work, [[rates[index] for rates in each] for each in results], ".2f", target)

    def tunnels(self):
        yield compared("New tunnels/s", self.in_turns(self.tunnels_per_second), ",.0f", "1")

    def scale(self):
        broker, loaded = self.start_broker("loaded")
        with ThreadPoolExecutor(4) as threads:
            tasks = list(threads.map(lambda n: self.register(broker, f"task-{n}"), range(TASKS)))
        for task in tasks[:IDLE_TUNNELS]:
            tunnel = connect(broker.port).send(task.connect_request(self.site))
            self.stack.enter_context(tunnel.socket)
            assert tunnel.head().startswith("HTTP/1.1 200 ")
        full, empty = map(median, self.in_turns(self.requests_per_second, loaded, self.ours))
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


def compared(work, results, form, target):
    ours, squid, tinyproxy = map(median, results)
    peers = f"Squid {squid:{form}}; tinyproxy {tinyproxy:{form}}"
    return work, f"{ours:{form}}", peers, f"{ours / squid:.2f}", f"{target} × Squid"


def main(chosen):
    rows = {row.__name__: row for row in (Bench.requests, Bench.bulk, Bench.tunnels, Bench.scale)}
    if not set(chosen) <= set(rows):
        sys.exit(__doc__)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("| Work | Sandgate | Peers | Ratio | Target |\n|---|---|---|---|---|")
    with ExitStack() as stack:
        bench = Bench(stack)
        for name in chosen or rows:
            for cells in rows[name](bench):
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
