"""Loads that one task can put on the egress broker within its documented limits, and a site for them.

python3 loads.py site HOST PORT
python3 loads.py LOAD SCALE SECONDS SITE http://TASK:TOKEN@BROKER[,SOURCE_ADDRESS]...

The broker needs an LLM and an MCP route named "loads" that lead to the site. It runs in sandboxes too, so
it uses only the standard library.
"""

import asyncio
import base64
import collections
import contextlib
import functools
import gzip
import json
import re
import resource
import socket
import struct
import sys
from urllib.parse import urlsplit

MIB = 1 << 20
MOST_CONNECTIONS = 1000
BUFFER_BYTES = 1 << 16  # of our own sockets, so that the machine's memory is the broker's to use up
STATUS = re.compile(rb"HTTP/1\.[01] (\d{3}) ")
ITEMS = {"text": b'"' + b"word " * 200 + b'"', "messages": b'{"role":"user","content":"hi"}', "empty": b"{}"}


def small_socket():
    made = socket.socket()
    made.setblocking(False)
    for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
        made.setsockopt(socket.SOL_SOCKET, option, BUFFER_BYTES)
    return made


@functools.lru_cache(None)
def site_reply(kind, size):
    body = b'{"jsonrpc":"2.0","id":1,"result":{"text":"%b"}}' % (b"a" * size)
    lines = b"Content-Type: application/json\r\n"
    if kind == "event":
        body, lines = b"data: %b\n\n" % body, b"Content-Type: text/event-stream\r\n"
    elif kind == "gzip":
        body, lines = gzip.compress(body), lines + b"Content-Encoding: gzip\r\n"
    return b"HTTP/1.1 200 OK\r\n%bContent-Length: %d\r\n\r\n%b" % (lines, len(body), body)


async def send(writer, data):
    view = memoryview(data)
    for start in range(0, len(data), BUFFER_BYTES):
        writer.write(view[start : start + BUFFER_BYTES])
        await writer.drain()


async def answer(reader, writer):
    """X-Reply names the reply's kind and size."""
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            length = re.search(rb"content-length: (\d+)", head)
            left = 1 << 60 if b"chunked" in head else int(length[1]) if length else 0
            while left:
                left -= len(await reader.read(min(left, BUFFER_BYTES)) or await reader.readexactly(1))
            asked = re.search(rb"x-reply: (\w+) (\d+)", head)
            kind, size = (asked[1].decode(), int(asked[2])) if asked else ("plain", 1000)
            while kind == "endless":
                await send(writer, bytes(size))
                await asyncio.sleep(0)
            await send(writer, site_reply(kind, size))


async def serve_site(host, port):
    listener = small_socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((host, int(port)))
    await (await asyncio.start_server(answer, sock=listener, backlog=4096)).serve_forever()


class Sender:
    """One task. Each load is a method that uses one connection until it closes."""

    def __init__(self, proxy, site, statuses):
        url, _, self.source = proxy.partition(",")
        self.broker, self.site, self.statuses = urlsplit(url), site, statuses
        login = base64.b64encode(f"{self.broker.username}:{self.broker.password}".encode()).decode()
        self.lines = f"Host: {site}\r\nProxy-Authorization: Basic {login}\r\n"

    def head(self, start, *lines):
        key = [f"x-api-key: {self.broker.password}"] * start.startswith("POST /")
        return "\r\n".join([f"{start} HTTP/1.1", self.lines[:-2], *key, *lines, "\r\n"]).encode()

    async def keep_up(self, load, *arguments):
        while True:
            with small_socket() as connection, contextlib.suppress(OSError, EOFError):
                connection.bind((self.source, 0))
                await asyncio.get_running_loop().sock_connect(
                    connection, (self.broker.hostname, self.broker.port)
                )
                reader, writer = await asyncio.open_connection(sock=connection.dup())
                try:
                    self.statuses["connections"] += 1
                    await load(self, reader, writer, *arguments)
                finally:
                    writer.transport.abort()
            await asyncio.sleep(1)

    async def replies(self, reader, count=1):
        while count > 0:
            if not (data := await reader.read(BUFFER_BYTES)):
                raise EOFError
            found = STATUS.findall(data)
            self.statuses.update(status.decode() for status in found)
            count -= len(found)

    async def requests(self, reader, writer):
        while True:
            writer.write(self.head(f"GET http://{self.site}/"))
            await self.replies(reader)

    async def pipelines(self, reader, writer):
        while True:
            writer.write(self.head("GET http://127.0.0.1:1/") * 100)
            await self.replies(reader, 100)

    async def churn(self, _reader, _writer):
        while True:
            with small_socket() as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.bind((self.source, 0))
                await asyncio.get_running_loop().sock_connect(
                    connection, (self.broker.hostname, self.broker.port)
                )
            self.statuses["connections"] += 1
            await asyncio.sleep(0)

    async def tunnel(self, reader, writer, pause):
        writer.write(self.head(f"CONNECT {self.site}"))
        await self.replies(reader)
        writer.write(b"GET / HTTP/1.1\r\nX-Reply: endless 1000000\r\n\r\n")
        while await reader.read(1000 if pause else MIB):
            await asyncio.sleep(pause)

    async def tiny_chunks(self, reader, writer):
        writer.write(self.head(f"PUT http://{self.site}/", "Transfer-Encoding: chunked"))
        while True:
            await send(writer, b"1\r\na\r\n" * 10_000)
            await asyncio.sleep(0)

    async def prompts(self, reader, writer, item, size):
        body = prompt(item, size)
        while True:
            writer.write(self.head("POST /llm/loads/chat/completions", f"Content-Length: {len(body)}"))
            await send(writer, body)
            await self.replies(reader)

    async def unfinished(self, reader, writer, size):
        writer.write(self.head("POST /llm/loads/chat/completions", f"Content-Length: {32 * MIB}"))
        await send(writer, prompt("text", size))
        await self.replies(reader)

    async def unread(self, reader, writer, kind, size):
        call = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
        writer.write(
            self.head("POST /mcp/loads", f"X-Reply: {kind} {size}", f"Content-Length: {len(call)}") + call
        )
        await self.replies(reader)
        await asyncio.Event().wait()


@functools.lru_cache(None)
def prompt(item, size):
    return b'{"model":"small","messages":[%b]}' % b",".join([ITEMS[item]] * (size // (len(ITEMS[item]) + 1)))


# name: connections, method, its arguments
LOADS = {
    "requests": (64, Sender.requests),
    "many-requests": (1000, Sender.requests),
    "connection-churn": (8, Sender.churn),
    "bulk-tunnels": (200, Sender.tunnel, 0),
    "pipelines": (1000, Sender.pipelines),
    "tiny-chunks": (500, Sender.tiny_chunks),
    "text-prompts": (60, Sender.prompts, "text", 10**6),
    "message-prompts": (60, Sender.prompts, "messages", 10**6),
    "empty-objects": (60, Sender.prompts, "empty", 10**6),
    "small-empty-objects": (1000, Sender.prompts, "empty", 64_000),
    "announced-bodies": (6, Sender.unfinished, 2000),
    "unfinished-bodies": (60, Sender.unfinished, 30 * MIB),
    "unread-inflated": (16, Sender.unread, "gzip", 30 * MIB),
    "unread-replies": (500, Sender.unread, "plain", MIB),
    "unread-events": (64, Sender.unread, "event", 5 * MIB),
    "slow-tunnels": (1000, Sender.tunnel, 1),
}


async def run(name, scale, seconds, site, *proxies):
    """Prints a line once it has made as many connections as it wants, and the statuses at the end."""
    count, *load = LOADS[name]
    count, statuses = min(round(count * float(scale)), MOST_CONNECTIONS), collections.Counter()
    senders = [Sender(proxy, site, statuses) for proxy in proxies]
    work = asyncio.gather(*(sender.keep_up(*load) for sender in senders for _ in range(count)))
    while statuses["connections"] < count * len(senders) and not work.done():
        await asyncio.sleep(0.01)
    print("started", flush=True)
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(work, float(seconds))
    print(json.dumps(statuses), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(serve_site(*sys.argv[2:]) if sys.argv[1] == "site" else run(*sys.argv[1:]))
