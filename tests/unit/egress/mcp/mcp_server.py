"""A server built on the official `mcp` package, over TLS, that demands a key and remembers its requests."""

import threading
from contextlib import contextmanager

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

from tests.unit.egress.running import eventually


class Name(BaseModel):
    name: str


class Events(EventStore):
    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id, send_callback):
        wanted = self.events[int(last_event_id) - 1][0]
        for number, (stream_id, message) in enumerate(self.events, 1):
            if number > int(last_event_id) and stream_id == wanted and message:
                await send_callback(EventMessage(message, str(number)))
        return wanted


def tools():
    server = MCPServer("example", log_level="CRITICAL")

    @server.tool()
    async def add(a: int, b: int, ctx: Context) -> int:
        await ctx.report_progress(1, 2)
        return a + b

    @server.tool()
    def erase() -> str:
        return "erased"

    @server.tool()
    def echo_key(ctx: Context) -> str:
        return ctx.headers["authorization"]

    @server.tool()
    async def greet(ctx: Context) -> str:
        return f"hello {(await ctx.elicit('Who?', Name)).data.name}"

    @server.tool()
    async def announce(ctx: Context) -> None:
        await ctx.session.send_tool_list_changed()

    @server.tool()
    async def hang_up(ctx: Context) -> str:
        await ctx.close_sse_stream()
        await anyio.sleep(0.05)
        return "resumed"

    return server


class Guard:
    def __init__(self, application, key):
        self.application = application
        self.key = key
        self.received = []

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.application(scope, receive, send)
        self.received.append((scope["query_string"], scope["headers"]))
        if dict(scope["headers"]).get(b"authorization") != f"Bearer {self.key}".encode():
            return await PlainTextResponse("no key", 401)(scope, receive, send)

        async def remembering():
            message = await receive()
            self.received.append(message.get("body"))
            return message

        return await self.application(scope, remembering, send)


@contextmanager
def serving(application, key, certificate):
    guard = Guard(application, key)
    config = uvicorn.Config(
        guard, port=0, ssl_certfile=certificate, log_level="critical", timeout_graceful_shutdown=0, ws="none"
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    eventually(lambda: server.started)
    guard.origin = f"https://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    try:
        yield guard
    finally:
        server.should_exit = True
        thread.join(30)
