"""What every request has in common, from its head to its audit record."""

import asyncio
import logging
from collections.abc import Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any

from sandgate.egress.exchange import Headers, Refusal, UpstreamError
from sandgate.egress.messages import CHUNKED, CLOSE, Request, response_head
from sandgate.egress.state import Task

if TYPE_CHECKING:
    from sandgate.egress.client import Client

log = logging.getLogger(__name__)

UNDECIDED = "undecided"


class Job:
    """One request. Its client calls the event methods; it ends, exactly once, in `finish`."""

    __slots__ = (
        "chunked",
        "client",
        "decision",
        "finished",
        "forwarded",
        "host",
        "port",
        "reason",
        "received",
        "request",
        "sent",
        "started",
        "status",
        "task",
        "worker",
    )

    def __init__(self, client: Client, request: Request) -> None:
        self.client = client
        self.request = request
        self.started = monotonic()
        self.task: Task | None = None
        self.host = ""
        self.port = self.sent = self.received = 0
        self.decision = "deny"
        self.reason = UNDECIDED
        self.status: int | None = None
        self.chunked = False  # the reply to the client
        self.finished = False
        self.forwarded = False  # some of the request has gone upstream, so its record cannot say "deny"
        self.worker: asyncio.Task[None] | None = None

    def begin(self) -> None:
        """Raises Refusal."""
        raise Refusal(404, "not found", "this port is an HTTP proxy, and serves /llm/ROUTE and /mcp/ROUTE")

    def take_body(self) -> None:
        """More of the request has arrived. The client is not read while any is left in `request.body`."""

    def client_finished_sending(self) -> None:
        if not self.request.complete:
            self.cancel("client left")

    def client_congested(self, congested: bool) -> None:
        pass

    def is_allowed(self, task: Task) -> bool:
        """Asked when the task's policy changes."""
        return task.live

    def sweep(self, now: float) -> None:
        if self.client.idle_seconds > self.client.gate.limits.idle_seconds:
            self.fail(UpstreamError(504, "idle timeout", "nothing was sent or received for too long"))

    def release(self) -> None:
        """Let go of whatever is held upstream."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self.worker = self.client.gate.loop.create_task(work)
        self.worker.add_done_callback(self._worker_ended)

    def _worker_ended(self, worker: asyncio.Task[None]) -> None:
        if worker is self.worker:
            self.worker = None
        error = None if worker.cancelled() else worker.exception()
        if isinstance(error, Refusal):
            self.fail(error)
        elif error:
            log.error("a request failed unexpectedly", exc_info=error)
            self.fail(UpstreamError(500, "internal error", "the broker failed; its log has the cause"))

    def reply_head(self, status: int, headers: Headers, sized: bool, phrase: bytes = b"") -> bytes:
        """The head of the final reply. It settles the framing, and whether the connection is kept."""
        request = self.request
        self.status = status
        extra = b""
        if not sized:
            if request.http10:
                request.keep_alive = False
            else:
                self.chunked, extra = True, CHUNKED
        if not request.keep_alive or not request.complete or self.client.gate.draining:
            request.keep_alive = False
            extra += CLOSE
        elif request.http10:
            extra += b"Connection: keep-alive\r\n"
        return response_head(status, headers, extra, phrase)

    def write_whole_reply(self, status: int, headers: Headers, body: bytes) -> None:
        if status in (204, 304):
            body = b""
        else:
            headers = [*headers, (b"Content-Length", b"%d" % len(body))]
        if self.request.method == b"HEAD":
            body = b""
        self.received += len(body)
        self.client.write(self.reply_head(status, headers, sized=True) + body)

    def fail(self, refusal: Refusal) -> None:
        """Answer with the refusal or, if a reply has begun, leave it visibly cut short."""
        if self.finished:
            return
        self.reason = refusal.reason
        if not self.forwarded and not isinstance(refusal, UpstreamError):
            self.decision = "deny"
        if self.status is None:
            text = f"sandgate: {refusal.message}\n".encode()
            headers = [
                (b"Content-Type", b"text/plain; charset=utf-8"),
                (b"X-Sandgate-Reason", self.reason.encode()),
            ]
            if refusal.status == 407:
                headers.append((b"Proxy-Authenticate", b'Basic realm="sandgate"'))
            elif refusal.status == 429:
                self.request.keep_alive = False
            self.write_whole_reply(refusal.status, headers, text)
        else:
            self.cut_short()
        self.finish()

    def cut_short(self) -> None:
        self.request.keep_alive = False
        if self.request.http10:  # its reply may end with the connection, so only a reset shows the loss
            self.client.reset()

    def cancel(self, reason: str) -> None:
        """End at once, with nothing more delivered."""
        if not self.finished:
            self.reason = reason
            self.client.reset()
            self.finish()

    def finish(self) -> None:
        self.finished = True
        if self.worker:
            self.worker.cancel()
        self.release()
        self.record()
        self.client.job_finished(self.request)

    def record(self, extra: dict[str, Any] | None = None) -> None:
        if self.task is None:
            extra = {"client": self.client.address, **(extra or {})}
        self.client.gate.audit.record(
            self.task,
            self.request.method.decode(),
            self.host,
            self.port,
            self.decision,
            self.reason,
            self.status,
            self.sent,
            self.received,
            monotonic() - self.started,
            extra,
        )
