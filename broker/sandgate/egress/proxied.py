"""What forwarded requests and tunnels share: the decision, and the relay that either can become."""

from sandgate.egress.decisions import no_identity, not_listed
from sandgate.egress.exchange import Origin, Refusal
from sandgate.egress.hello import HelloCheck, HelloError
from sandgate.egress.job import Job
from sandgate.egress.reactor import Channel
from sandgate.egress.relay import Relay
from sandgate.egress.state import Task

OPEN_RECORD_SECONDS = 5


class Proxied(Job):
    __slots__ = ("_greeting_bytes", "_recorded_open", "_swept_bytes", "origin", "relay")
    origin: Origin

    def begin(self) -> None:
        """The task is named first, so that the refusal of a bad target is in its own audit."""
        self.relay: Relay | None = None
        self._recorded_open = False
        self._swept_bytes = 0
        self.task = self.client.identify(self.request.control.get(b"proxy-authorization"))
        self.decide(self.prepare())

    def prepare(self) -> Origin:
        """Read where the request wants to go. Raises Refusal."""
        raise NotImplementedError

    def proceed(self, task: Task) -> None:
        """The request is allowed."""
        raise NotImplementedError

    def decide(self, origin: Origin, refreshed: bool = False) -> None:
        """Raises Refusal. Nothing is resolved or dialled before `proceed`."""
        client = self.client
        self.origin = origin
        self.host, self.port = origin.host, origin.port
        task = self.task
        if task is None:
            client.gate.require_state()
            if refreshed:
                raise no_identity()
            return self.spawn(self._decide_after_refresh())
        client.admit(task)
        if not client.is_listed(task.hosts, origin):
            raise not_listed(task.id, origin)
        self.decision, self.reason = "allow", "listed"
        self.proceed(task)

    async def _decide_after_refresh(self) -> None:
        """Another replica may have issued the token a moment ago."""
        await self.client.gate.state.refresh()
        self.worker = None
        self.task = self.client.identify(self.request.control.get(b"proxy-authorization"))
        self.decide(self.origin, refreshed=True)
        self.client.advance()

    def is_allowed(self, task: Task) -> bool:
        credentials = self.request.control.get(b"proxy-authorization")
        identified = credentials is not None or task.client_address == self.client.address
        return task.live and identified and task.hosts.allows(self.host, self.port)

    def become_relay(
        self, upstream: Channel, check: HelloCheck | None, status: int, greeting: bytes, early: bytes = b""
    ) -> None:
        """Send `greeting` and the upstream's `early` bytes to the client, then copy both ways."""
        if not self.client.stream.open:
            upstream.close()
            return self.cancel("client left")
        client, unsent, pipelined = self.client.detach()
        self.status = status
        self.request.headers = []
        self._greeting_bytes = len(unsent) + len(greeting)
        self.relay = Relay(self.client.gate.pipes, client, upstream, check, self._relay_closed)
        self.relay.start(unsent + greeting + early, pipelined)

    def _relay_closed(self, refusal: HelloError | None) -> None:
        self._count_relayed()
        self.relay = None
        if refusal:
            self.decision, self.reason = "deny", str(refusal)
        self.finish()

    def _count_relayed(self) -> None:
        if self.relay:
            self.sent = self.relay.outward.moved
            self.received = max(self.relay.inward.moved - self._greeting_bytes, 0)

    def cancel(self, reason: str) -> None:
        if self.relay:
            self.reason = reason
            self.relay.close()
        else:
            super().cancel(reason)

    def fail(self, refusal: Refusal) -> None:
        if self.relay:
            self.cancel(refusal.reason)
        else:
            super().fail(refusal)

    def sweep(self, now: float) -> None:
        self._count_relayed()
        if self._swept_bytes != self.sent + self.received:
            self._swept_bytes = self.sent + self.received
            self.client.idle_seconds = 0
        # Without this, a long tunnel would be unseen until it ends, and unrecorded if the broker is killed.
        if not self._recorded_open and now - self.started > OPEN_RECORD_SECONDS and self.decision == "allow":
            self._recorded_open = True
            self.record({"open": True})
        super().sweep(now)
