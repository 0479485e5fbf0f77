"""One connection from a sandbox: its requests in order, flow control, and closing."""

from time import time
from typing import TYPE_CHECKING

from sandgate.contract.hosts import HostRules
from sandgate.egress.arrival import Arrival
from sandgate.egress.decisions import basic_credentials
from sandgate.egress.exchange import Origin, Refusal
from sandgate.egress.forward import Forward
from sandgate.egress.job import Job
from sandgate.egress.messages import Request, RequestReader
from sandgate.egress.reactor import Channel, Socket
from sandgate.egress.routed import Routed
from sandgate.egress.state import Task
from sandgate.egress.stream import Stream
from sandgate.egress.tunnel import Tunnel

if TYPE_CHECKING:
    from sandgate.egress.gate import Gate


def _job_class(request: Request) -> type[Job]:
    target = request.target
    if request.method == b"CONNECT":
        return Tunnel
    if target[:1] != b"/":
        return Forward
    if target.startswith((b"/llm/", b"/mcp/")):
        return Routed
    return Arrival if target == b"/broker/arrival" else Job


class Client:
    __slots__ = (
        "_accepting",
        "_advancing",
        "_credentials",
        "_credentials_task",
        "_listed_by",
        "_listed_origin",
        "_malformed",
        "_reader",
        "address",
        "congested",
        "eof",
        "gate",
        "holder",
        "idle_seconds",
        "job",
        "stream",
    )

    def __init__(self, gate: Gate, connection: Socket, address: str) -> None:
        self.holder: Task | str | None = None  # whose limit it counts against: a task's, or its address's
        self.job: Job | None = None
        self.idle_seconds = 0
        self.congested = self._advancing = self.eof = False
        self._accepting = True  # later requests will be served
        self._malformed: Refusal | None = None
        self._credentials: bytes | None = None
        self._credentials_task: Task | None = None
        self._listed_by: HostRules | None = None
        self._listed_origin: Origin | None = None
        self.gate = gate
        self.address = address
        self.stream = Stream(gate.reactor, connection, self)
        self._reader = RequestReader()
        try:
            gate.hold(self, address)
        except Refusal as refusal:
            self._refuse_connection(refusal)
            self._close()

    def identify(self, credentials: bytes | None) -> Task | None:
        """Wrong credentials never fall back to the address."""
        if credentials is None:
            return self.gate.tasks.by_address(self.address)
        task = self._credentials_task
        if task is None or credentials != self._credentials or not task.live or task.expires_at <= time():
            task = self._credentials_task = self.gate.tasks.by_credentials(*basic_credentials(credentials))
            self._credentials = credentials
        return task

    def admit(self, task: Task) -> None:
        """Raises Refusal if no request of the task may start here now."""
        self.gate.require_state()
        if task is not self.holder:
            self.gate.hold(self, task)

    def is_listed(self, rules: HostRules, origin: Origin) -> bool:
        """A changed policy has a new `rules` object, so the remembered answer cannot outlive it."""
        if rules is not self._listed_by or origin is not self._listed_origin:
            if not rules.allows(origin.host, origin.port):
                return False
            self._listed_by, self._listed_origin = rules, origin
        return True

    def data_received(self, data: bytes) -> None:
        if not self._accepting or self._malformed:
            return
        try:
            self._reader.feed(data)
        except Refusal as refusal:
            self._reject_input(refusal)
        if self.job:  # a head that trickles in does not count as activity
            self.idle_seconds = 0
        self.advance()

    def _reject_input(self, refusal: Refusal) -> None:
        requests = self._reader.requests
        self._malformed = refusal
        if requests and not requests[-1].complete:
            requests.pop()
        elif self.job and not self.job.request.complete:
            self.job.fail(refusal)

    def eof_received(self) -> None:
        self.eof = True
        if not self._accepting:
            self._close()
        elif self.job:
            self.job.client_finished_sending()
        else:
            self.advance()

    def connection_lost(self) -> None:
        self._accepting = False
        self._reader.close()
        if self.job:
            self.job.cancel("client left")
        else:
            self.gate.release(self)

    def congestion_changed(self, congested: bool) -> None:
        self.congested = congested
        self.idle_seconds = 0
        if self.job:
            self.job.client_congested(congested)
        if not congested:
            self.advance()

    def advance(self) -> None:
        """Start whatever can start, and read on only if all that was read has been taken."""
        if self._advancing or not self._accepting:
            return
        requests = self._reader.requests
        self._advancing = True
        while requests and self.job is None and self._accepting and not self.congested:
            request = requests.popleft()
            self.idle_seconds = 0
            job = self.job = _job_class(request)(self, request)
            try:
                job.begin()
            except Refusal as refusal:
                job.fail(refusal)
            if self.eof and self.job:
                job.client_finished_sending()
        self._advancing = False
        if not self._accepting:
            return
        untaken: object = requests or self._reader.rest
        if current := self.job:
            current.take_body()
            untaken = untaken or current.request.body
        elif not requests:
            if self._malformed:
                return self._refuse_connection(self._malformed)
            if self.eof:
                return self._close()
        if (not untaken) is not self.stream.reading:
            self.stream.set_reading(not untaken)

    def _refuse_connection(self, refusal: Refusal) -> None:
        self.job = Job(self, Request(b"", b"", [], {}))
        self.job.fail(refusal)

    def write(self, data: bytes) -> None:
        self.idle_seconds = 0
        self.stream.write(data)

    def job_finished(self, request: Request) -> None:
        self.job = None
        stream = self.stream
        if not stream.open:
            self._accepting = False
            self.gate.release(self)
        elif request.keep_alive:
            if self._reader.requests or self.eof or self._malformed or not stream.reading:
                self.advance()
        elif self.eof or (request.complete and not self._reader.requests and not self._malformed):
            self._close()
        else:
            # Closing with input unread sends a reset, which can destroy the reply on its way.
            self._accepting = False
            stream.write_eof()
            stream.set_reading(True)

    def _close(self) -> None:
        self._accepting = False
        self.stream.close()

    def reset(self) -> None:
        self._accepting = False
        self.stream.abort(reset=True)

    def detach(self) -> tuple[Channel, bytes, bytes]:
        """Give the job the socket, the bytes not yet written to it, and those that followed the request."""
        channel, unsent = self.stream.detach()
        pipelined = self._reader.rest or b""
        self._accepting = False
        self._reader.close()
        return channel, unsent, pipelined

    def sweep(self, now: float) -> None:
        """Called once a second."""
        self.idle_seconds += 1
        limits = self.gate.limits
        if self.job:
            self.job.sweep(now)
        elif self.stream.unsent:
            if self.idle_seconds > limits.idle_seconds:
                self.reset()
        elif self.idle_seconds > (1 if self.gate.draining else limits.request_seconds):
            self._close()

    def cancel(self, reason: str) -> None:
        if self.job:
            self.job.cancel(reason)
        else:
            self.reset()
