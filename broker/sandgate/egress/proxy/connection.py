"""One connection from a sandbox: its states, its requests in order, and flow control."""

from collections.abc import Callable
from typing import Literal, Protocol

from sandgate.egress.http.messages import Request, RequestReader
from sandgate.egress.http.refusal import Refusal
from sandgate.egress.net.reactor import Channel, Socket
from sandgate.egress.net.stream import Stream
from sandgate.egress.net.tls import TLS_BYTES
from sandgate.egress.proxy.shared import Shared
from sandgate.egress.rules.decision import Exceeded, past_limit
from sandgate.egress.state import Task

REQUESTS_WHILE_AUDIT_IS_BEHIND = 50  # a second, for each task

type State = Literal["idle", "serving", "ending", "serving last", "lingering", "relaying", "closed"]
type Event = Literal["request", "reply", "final reply", "input ends", "switch", "reopen"]

# Any state can also become "closed", which is for good.
NEXT: dict[State, dict[Event, State]] = {
    "idle": {"request": "serving", "input ends": "ending"},
    "serving": {
        "reply": "idle",
        "final reply": "lingering",
        "input ends": "serving last",
        "switch": "relaying",
    },
    # The client has finished sending. The requests that it sent before are still served.
    "ending": {"request": "serving last"},
    "serving last": {"reply": "ending", "final reply": "closed", "switch": "relaying"},
    # Input is discarded: closing with some unread sends a reset, which can destroy the reply on its way.
    "lingering": {"input ends": "closed"},
    # The request has the socket. An opened tunnel gives it back.
    "relaying": {"reopen": "idle"},
    "closed": {"input ends": "closed"},
}


class Served(Protocol):
    """The request that a connection is serving. It calls `finished` when it has ended."""

    request: Request

    def begin(self) -> None: ...
    def take_body(self) -> None: ...
    def client_finished_sending(self) -> None: ...
    def client_congested(self, congested: bool) -> None: ...
    def recheck(self) -> None: ...
    def sweep(self, now: float) -> None: ...
    def fail(self, refusal: Refusal) -> None: ...
    def cancel(self, reason: str) -> None: ...


class Connection:
    __slots__ = (
        "_door_for",
        "_reader",
        "_tls_bytes",
        "account",
        "address",
        "exchange",
        "idle_seconds",
        "known_as",
        "shared",
        "state",
        "stream",
    )

    def __init__(
        self, shared: Shared, door_for: Callable[[Connection, Request], Served], socket: Socket, address: str
    ) -> None:
        self.shared = shared
        self.address = address
        self.state: State = "idle"
        self.exchange: Served | None = None
        self.idle_seconds = 0
        self.known_as: tuple[object, Task | None] = None, None  # the last credentials, and their task
        self._door_for = door_for
        self._reader = RequestReader()
        self._tls_bytes = 0
        self.account = account = shared.account_of(address)
        self.stream = Stream(Channel(account, socket), self, start=False)
        exceeded = shared.exceeded_by_one_more(account)
        account.connections.add(self)
        if exceeded and shared.audit.behind and self._is_held_back():
            self.reset()
        elif exceeded:
            self._serve(Request(b"", b"", [], {}, fault=past_limit(exceeded)))
            self._close()
        else:
            self.stream.start_with_a_read()

    def count_against(self, task: Task) -> Exceeded | None:
        """Move to the task's account, and say what keeps it from starting a request."""
        if self.account.holder is task:
            return "memory limit" if self.account.past_share else None
        account = self.shared.account_of(task)
        if exceeded := self.shared.exceeded_by_one_more(account):
            return exceeded
        self.account.connections.discard(self)
        account.connections.add(self)
        self.account = account
        self.stream.channel.move_to(account)
        return None

    def data_received(self, data: bytes) -> None:
        if self.state != "idle":
            if self.state != "serving":
                return
            self.idle_seconds = 0  # a head that trickles in does not count as activity
        try:
            self._reader.feed(data)
        except Refusal as refusal:
            self._reject_input(refusal.with_traceback(None))
        self.advance()

    def _reject_input(self, refusal: Refusal) -> None:
        requests = self._reader.requests
        self._reader.close()
        if requests and not requests[-1].complete:
            requests.pop()
        elif self.exchange and not self.exchange.request.complete:
            return self.exchange.fail(refusal)
        requests.append(Request(b"", b"", [], {}, fault=refusal))

    def eof_received(self) -> None:
        self.state = NEXT[self.state]["input ends"]
        if self.state == "closed":
            self._close()
        elif self.exchange:
            self.exchange.client_finished_sending()
        else:
            self.advance()

    def connection_lost(self) -> None:
        self.state = "closed"
        self._reader.close()
        if self.exchange:
            self.exchange.cancel("client left")
        self.account.connections.discard(self)

    def congestion_changed(self, congested: bool) -> None:
        self.idle_seconds = 0
        if self.exchange:
            self.exchange.client_congested(congested)
        elif not congested:
            self.account.later(self.advance)

    def advance(self) -> None:
        """Start the next request if it can start, and read on only if all that was read has been taken."""
        reader, stream = self._reader, self.stream
        if reader.requests:
            may_start = "request" in NEXT[self.state] and not stream.congested
            if may_start and not (self.shared.audit.behind and self._is_held_back()):
                self._serve(reader.requests.pop(0))
        elif self.state == "ending":
            self._close()
        untaken: object = reader.requests or reader.rest
        if (exchange := self.exchange) and self.state != "relaying":
            exchange.take_body()
            untaken = untaken or exchange.request.body
        if (not untaken) is not stream.reading and self.state != "lingering":
            stream.set_reading(not untaken)

    def _is_held_back(self) -> bool:
        """A full audit buffer would stop every task, so those that are filling it wait."""
        account = self.account
        account.recent_requests += 1
        if account.recent_requests > REQUESTS_WHILE_AUDIT_IS_BEHIND:
            account.held_back[self.advance] = None
        return account.recent_requests > REQUESTS_WHILE_AUDIT_IS_BEHIND

    def _serve(self, request: Request) -> None:
        self.state = NEXT[self.state]["request"]
        self.idle_seconds = 0
        self.exchange = self._door_for(self, request)
        self.exchange.begin()  # which may end it, or hand over to another
        if self.state == "serving last" and self.exchange:
            self.exchange.client_finished_sending()

    def write(self, data: bytes) -> None:
        self.idle_seconds = 0
        self.stream.write(data)

    def finished(self, request: Request) -> None:
        self.exchange = None
        stream, waiting = self.stream, self._reader.requests
        if not stream.open:
            return self.connection_lost()
        if request.keep_alive:
            self.state = NEXT[self.state]["reply"]
            if waiting or self.state == "ending" or not stream.reading:
                self.account.later(self.advance)
            return
        self.state = NEXT[self.state]["final reply"]
        if self.state == "closed" or (request.complete and not waiting):
            return self._close()
        waiting.clear()
        self._reader.close()
        stream.write_eof()
        stream.set_reading(True)

    def _close(self) -> None:
        self.state = "closed"
        self.stream.close()

    def reset(self) -> None:
        self.state = "closed"
        self.stream.abort(reset=True)

    def detach(self) -> tuple[Channel, bytes, bytes]:
        """Give up the socket, the bytes not yet written to it, and those that followed the request."""
        self.state = NEXT[self.state]["switch"]
        channel, unsent = self.stream.detach()
        pipelined = self._reader.rest or b""
        self._reader.close()
        return channel, unsent, pipelined

    @property
    def has_early_bytes(self) -> bool:
        return bool(self._reader.rest)

    def reopen(self, channel: Channel, door_for: Callable[[Connection, Request], Served]) -> None:
        """Serve the requests inside a tunnel."""
        self.state = NEXT[self.state]["reopen"]
        self.exchange, self.idle_seconds, self._tls_bytes = None, 0, TLS_BYTES
        self._door_for, self._reader = door_for, RequestReader()
        self.stream = Stream(channel, self)

    def sweep(self, now: float) -> None:
        """Called once a second."""
        self.idle_seconds += 1
        limits = self.shared.limits
        if self.exchange:
            self.exchange.sweep(now)
        elif self.stream.unsent:
            if self.idle_seconds > limits.idle_seconds:
                self.reset()
        elif self.idle_seconds > (1 if self.shared.draining else limits.request_seconds):
            self._close()

    def cancel(self, reason: str) -> None:
        if self.exchange:
            self.exchange.cancel(reason)
        else:
            self.reset()

    def held_bytes(self) -> int:
        return self._tls_bytes + self._reader.held_bytes_with(
            self.exchange.request if self.exchange else None
        )

    def shed(self) -> None:
        self.cancel("memory limit")
