"""A request to an LLM or MCP route: the implementation of `exchange.Exchange`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from sandgate.egress.decisions import destination_of
from sandgate.egress.exchange import Headers, Origin, Refusal, UpstreamError
from sandgate.egress.job import UNDECIDED, Job
from sandgate.egress.messages import ResponseReader, chunk, header_lines, last_chunk, lower_names, without
from sandgate.egress.state import Task
from sandgate.egress.upstream import Pool, Upstream

MAX_UNREAD_BYTES = 1 << 16


class Signal:
    """Wakes one waiter. Lighter than asyncio.Event, which matters at a thousand streams."""

    _waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class UpstreamReply:
    status = 0
    headers: Headers

    def __init__(self, pool: Pool, upstream: Upstream) -> None:
        self._pool = pool
        self._upstream: Upstream | None = upstream
        self._unread = bytearray()
        self._error: UpstreamError | None = None
        self._changed = Signal()

    async def wait_for_head(self) -> None:
        while not self.status:
            if self._error:
                raise self._error
            await self._changed.wait()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._unread or self._upstream:
            if not self._unread:
                await self._changed.wait()
                continue
            data = bytes(self._unread)
            self._unread.clear()
            if self._upstream and len(data) > MAX_UNREAD_BYTES:
                self._upstream.stream.set_reading(True)
            yield data
        if self._error:
            raise self._error

    def upstream_progressed(self, reply: ResponseReader) -> None:
        upstream = self._upstream
        assert upstream
        reply.interim.clear()
        if reply.status == 101:
            return self.upstream_failed(UpstreamError(502, "bad reply", "the upstream switched protocols"))
        if reply.status and not self.status:
            self.status, self.headers = reply.status, lower_names(reply.headers)
        self._unread += b"".join(reply.body)
        reply.body.clear()
        if reply.complete:
            self._upstream = None
            self._pool.release(upstream)
        elif len(self._unread) > MAX_UNREAD_BYTES:
            upstream.stream.set_reading(False)
        self._changed.wake()

    def upstream_failed(self, error: UpstreamError) -> None:
        self._error = error
        self.close()
        self._changed.wake()

    def upstream_drained(self) -> None:
        pass

    def close(self) -> None:
        if self._upstream:
            self._upstream.close()
            self._upstream = None


class Routed(Job):
    _ended = False  # nothing more goes to the client
    _cancelled: str | None = None

    def begin(self) -> None:
        request = self.request
        self.method = request.method.decode()
        self.target = request.target
        headers = lower_names(request.headers)
        self.headers = [header for header in headers if header[0] != b"expect"]
        self._expects_continue = len(headers) != len(self.headers) and not request.http10
        self.authority = request.control.get(b"host", b"").strip().decode("latin-1")
        self.client_address = self.client.address
        self.details: dict[str, Any] = {}
        self._replies: list[UpstreamReply] = []
        self._client_ready = Signal()
        self.spawn(self.client.gate.routes.handle(self))

    def admit(self, task: Task, still_allowed: Callable[[Any], bool]) -> None:
        self.task = task
        self._still_allowed = still_allowed
        try:
            self.client.admit(task)
        except Refusal:
            self.request.keep_alive = False
            raise

    async def read_body(self, limit: int, make_room: Callable[[int], None]) -> bytes:
        request, body = self.request, bytearray()
        declared = int(request.control.get(b"content-length", 0))
        if self._expects_continue and not request.complete and declared <= limit:
            self.client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while True:
            body += b"".join(request.body)
            request.body.clear()
            self.sent = len(body)
            if max(declared, len(body)) > limit:
                raise Refusal(413, "body too large", f"the request body is larger than {limit} bytes")
            make_room(len(body))
            if request.complete:
                self.client.advance()
                return bytes(body)
            self.client.advance()
            await self._client_ready.wait()

    async def send(
        self, origin: Origin, method: str, target: bytes, headers: Headers, body: bytes
    ) -> UpstreamReply:
        self.host, self.port, self.decision = origin.host, origin.port, "allow"
        if self.reason == UNDECIDED:
            self.reason = "route"
        pool = self.client.gate.pool
        headers = without(headers, b"host", b"content-length")
        if body or method in ("POST", "PUT", "PATCH"):
            headers.append((b"content-length", b"%d" % len(body)))
        upstream = pool.take(None, origin) or await pool.open(None, origin)
        self.forwarded = True
        reply = UpstreamReply(pool, upstream)
        self._replies.append(reply)
        authority = destination_of(origin).authority
        upstream.send(reply, method.encode(), authority, target, b"%b\r\n%b" % (header_lines(headers), body))
        await reply.wait_for_head()
        return reply

    def respond(self, status: int, headers: Headers, body: bytes) -> None:
        if not self._ended:
            self._ended = True
            self.write_whole_reply(status, without(headers, b"content-length"), body)

    def start(self, status: int, headers: Headers) -> None:
        if not self._ended:
            self._ended = self.method == "HEAD" or status in (204, 304)
            self.client.write(self.reply_head(status, without(headers, b"content-length"), sized=self._ended))

    async def write(self, data: bytes) -> None:
        if not self._ended:
            self.received += len(data)
            self.client.write(chunk(data) if self.chunked else data)
            while self.client.congested:
                await self._client_ready.wait()

    def end(self) -> None:
        if not self._ended and self.chunked:
            self.client.write(last_chunk([]))
        self._ended = True

    def abort(self) -> None:
        self._ended = True
        self.cut_short()

    def take_body(self) -> None:
        self._client_ready.wake()

    def client_congested(self, congested: bool) -> None:
        self._client_ready.wake()

    def client_finished_sending(self) -> None:
        if not self._ended:
            self.cancel("client left")

    def is_allowed(self, task: Task) -> bool:
        return task.live and self._still_allowed(task)

    def sweep(self, now: float) -> None:
        """A stream may be silent for as long as it likes; a client that stalls may not."""
        stalled = not self.request.complete or self.client.congested
        if stalled and self.client.idle_seconds > self.client.gate.limits.idle_seconds:
            self.cancel("idle timeout")

    def cancel(self, reason: str) -> None:
        """The record waits for the handler to unwind, since it may yet count the tokens used so far."""
        if self.worker and not self._cancelled:
            self._cancelled = self.reason if self._ended else reason
            self._ended = True
            self.client.reset()
            self.worker.cancel()

    def fail(self, refusal: Refusal) -> None:
        if self.worker:
            self.cancel(refusal.reason)
        else:
            super().fail(refusal)

    def _worker_ended(self, worker: asyncio.Task[None]) -> None:
        super()._worker_ended(worker)
        if self.finished:
            return
        if self._ended:
            self.reason = self._cancelled or self.reason
            self.finish()
        else:
            self.fail(UpstreamError(500, "internal error", "the route left its reply unfinished"))

    def release(self) -> None:
        for reply in self._replies:
            reply.close()

    def record(self, extra: dict[str, Any] | None = None) -> None:
        super().record(self.details)
