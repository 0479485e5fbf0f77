"""An LLM route, with policy, masking and audit on, beside the LiteLLM proxy on the same stand-in API.

python -m tests.bench.routes [first_event|requests|streams]...

It runs in a network namespace that has only loopback, so it needs root.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import NamedTuple

import aiohttp
import psutil
import trustme

from tests.bench.proxy import UNITS, other_commits_python
from tests.bench.table import print_table
from tests.standins.llm_api import WORDS
from tests.unit.egress.running import eventually, running_broker
from tests.unit.ports import free_ports

LITELLM = Path(__file__).parents[2] / ".tools/litellm/bin/litellm"
# Each of these is otherwise fetched from the internet.
LITELLM_LOCAL = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
KEY = "sk-bench-0123456789abcdefghijklmnopqrstuvwxyz"
ROUNDS, SHORT_TURNS, STREAMS = 3, 20, 1000
PROMPTS = {"short prompt": (1, 60), "100 kB in 100 messages": (100, 1000)}


class Endpoint(NamedTuple):
    port: int
    path: str
    token: str
    pid: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}{self.path}"

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}

    def cpu_seconds(self):
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def mebibytes(self):
        return psutil.Process(self.pid).memory_info().rss / 2**20


def chat_body(messages=1, length=60, **more):
    text = ('Summarise the "notes" below, in a list.\n' * length)[:length]
    return json.dumps({"model": "small", "messages": [{"role": "user", "content": text}] * messages, **more})


def seconds_to_first_event(endpoint, body, count):
    with closing(HTTPConnection("127.0.0.1", endpoint.port, timeout=30)) as connection:
        for _ in range(count):
            started = time.perf_counter()
            connection.request("POST", endpoint.path, body, endpoint.headers)
            reply = connection.getresponse()
            first = reply.readline()
            yield time.perf_counter() - started
            assert WORDS[0].encode() in first, first
            assert b"[DONE]" in reply.read()


def request_rates(endpoint):
    """Per second, and per second of the endpoint's CPU time."""
    headers = [f"-H{name}: {value}" for name, value in endpoint.headers.items()]
    script = Path(__file__).with_suffix(".lua")
    command = ["wrk", "-t1", "-c32", "-d2s", "-s", script, *headers, endpoint.url, "--", chat_body()]
    cpu = endpoint.cpu_seconds()
    report = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s+(\S+)", report)[1]), int(
        re.search(r"(\d+) requests in", report)[1]
    ) / (endpoint.cpu_seconds() - cpu)


async def mebibytes_with_open_streams(endpoint, kilobytes):
    body, headers = chat_body(kilobytes, 1000, stream=True), endpoint.headers | {"X-Pause": "60"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:

        async def open_stream():
            reply = await session.post(endpoint.url, data=body)
            assert WORDS[0].encode() in await reply.content.readline()
            return reply

        replies = await asyncio.gather(*(open_stream() for _ in range(STREAMS)))
        used = endpoint.mebibytes()
        await asyncio.sleep(2)
        settled = endpoint.mebibytes()
        assert len(psutil.Process(endpoint.pid).net_connections()) >= 2 * STREAMS
        for reply in replies:
            reply.close()
    return used, settled


class Bench:
    def __init__(self, stack):
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (self.folder / "key").write_text(KEY)
        self.direct = self.start_api()
        self.upstream = f"http://127.0.0.1:{self.direct.port}/v1"
        self.ours = self.start_broker("plain", upstream=self.upstream)
        python = other_commits_python()
        self.other_commit = python and self.start_broker("base", python, upstream=self.upstream)

    def start(self, port, command, **options):
        process = self.stack.enter_context(subprocess.Popen(command, **options))
        self.stack.callback(process.kill)

        def listening():
            assert process.poll() is None, f"{command[0]} ended"
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                return True

        eventually(listening, 60)
        return Endpoint(port, "/v1/chat/completions", KEY, process.pid)

    def start_api(self, *certificate):
        [port] = free_ports(1)
        return self.start(
            port, [sys.executable, "-m", "tests.standins.llm_api", str(port), KEY, *certificate]
        )

    def start_broker(self, name, python=sys.executable, **route):
        (self.folder / name).mkdir()
        routes = {"openai": {"preset": "openai", "key_file": self.folder / "key", **route}}
        broker = self.stack.enter_context(running_broker(self.folder / name, llm=routes, python=python))
        token = broker.allow("bench", llm=["openai"], llm_models=["small"], max_total_tokens=10**12)
        return Endpoint(broker.port, "/llm/openai/chat/completions", token, broker.process.pid)

    @cached_property
    def litellm(self):
        """One worker, as the broker has, with no database and no logging."""
        model = {"model": "openai/small", "api_base": self.upstream, "api_key": KEY}
        config = {
            "model_list": [{"model_name": "small", "litellm_params": model}],
            "general_settings": {"master_key": KEY},
            "litellm_settings": {"telemetry": False},
        }
        (self.folder / "litellm.yaml").write_text(json.dumps(config))
        env = {"HOME": str(self.folder), "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
        env |= {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LOCAL}
        [port] = free_ports(1)
        command = [LITELLM, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
        endpoint = self.start(port, command, env=env, cwd=self.folder, stdout=subprocess.DEVNULL)
        list(seconds_to_first_event(endpoint, chat_body(stream=True), 10))  # it imports on first use
        return endpoint

    @property
    def peers(self):
        named = {"LiteLLM": self.litellm, "the other commit": self.other_commit}
        return {name: peer for name, peer in named.items() if peer}

    def beside(self, figures, form):
        return "; ".join(
            f"{name} {form.format(each)}" for name, each in zip(self.peers, figures, strict=True)
        )

    def first_event(self):
        for label, size in PROMPTS.items():
            body = chat_body(*size, stream=True).encode()
            samples = {endpoint: [] for endpoint in (self.direct, self.ours, *self.peers.values())}
            for _ in range(SHORT_TURNS):
                for endpoint, seconds in samples.items():
                    seconds += seconds_to_first_event(endpoint, body, 5 if endpoint is self.litellm else 40)
            direct, *through = (median(seconds) * 1e3 for seconds in samples.values())
            ours, *peers = (each - direct for each in through)
            yield (
                f"Added to the first event, median ({label})",
                f"{ours:.2f} ms",
                f"{self.beside(peers, '{:.2f} ms')}; a direct call takes {direct:.2f} ms",
                f"{peers[0] / ours:.0f} ×",
                "at most 1 ms",
            )

    def requests(self):
        endpoints = (self.direct, self.ours, *self.peers.values())
        rounds = [[request_rates(endpoint) for endpoint in endpoints] for _ in range(ROUNDS)]
        for index, unit in enumerate(UNITS):
            direct, ours, *peers = (
                median(rates[index] for rates in each) for each in zip(*rounds, strict=True)
            )
            yield (
                f"Chat completions {unit}, 32 connections",
                f"{ours:,.0f}",
                f"{self.beside(peers, '{:,.0f}')}; direct {direct:,.0f}",
                f"{ours / peers[0]:.2f} ×",
                "10 ×",
            )

    def streams(self):
        authority, ca_file, certificate = trustme.CA(), self.folder / "ca.pem", self.folder / "api.pem"
        authority.cert_pem.write_to_path(ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
        upstream = f"https://127.0.0.1:{self.start_api(certificate).port}/v1"
        for kilobytes in (20, 60):
            broker = self.start_broker(f"tls-{kilobytes}", upstream=upstream, ca_file=ca_file)
            idle = broker.mebibytes()
            used, settled = asyncio.run(mebibytes_with_open_streams(broker, kilobytes))
            work = f"Memory with {STREAMS:,} streams opened at once ({kilobytes} kB prompts, TLS upstream)"
            ours = f"{used:.0f} MiB, and {settled:.0f} MiB 2 s later"
            yield work, ours, f"Sandgate with none: {idle:.0f} MiB", "", "under 200 MiB"


def main():
    if not os.environ.get("SANDGATE_BENCH_ISOLATED"):
        command = ["unshare", "--net", sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        os.execvpe("unshare", command, os.environ | {"SANDGATE_BENCH_ISOLATED": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
    print_table(
        ("Work", "Sandgate", "Peers", "Ratio", "Target"),
        Bench,
        (Bench.streams, Bench.first_event, Bench.requests),
    )


if __name__ == "__main__":
    main()
