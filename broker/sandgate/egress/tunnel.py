"""CONNECT."""

from sandgate.egress.connecting import Connecting
from sandgate.egress.decisions import parse_connect
from sandgate.egress.dialer import failed
from sandgate.egress.exchange import Origin, Refusal
from sandgate.egress.hello import HelloCheck
from sandgate.egress.proxied import Proxied
from sandgate.egress.reactor import Channel
from sandgate.egress.state import Task

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Tunnel(Proxied):
    __slots__ = ("_connecting",)

    def prepare(self) -> Origin:
        self._connecting: Connecting | None = None
        if self.request.has_body:
            raise Refusal(400, "bad request", "CONNECT cannot have a body")
        return parse_connect(self.request.target)

    def proceed(self, task: Task) -> None:
        gate = self.client.gate
        addresses = gate.dialer.known_addresses(self.origin)
        if addresses is None:
            return self.spawn(self._dial(task))
        self._connecting = Connecting(gate.reactor, addresses, self.port, self._connected)
        self._connecting.start()

    async def _dial(self, task: Task) -> None:
        gate = self.client.gate
        connection = await gate.dialer.dial(self.origin, task)
        self.worker = None
        self._connected(Channel(gate.reactor, connection))

    def _connected(self, outcome: Channel | int) -> None:
        self._connecting = None
        if isinstance(outcome, int):
            self.fail(failed(self.origin, outcome))
        else:
            self.become_relay(outcome, HelloCheck(self.host), 200, ESTABLISHED)

    def sweep(self, now: float) -> None:
        dialer = self.client.gate.dialer
        if self._connecting and now - self.started > dialer.timeout:
            self.fail(dialer.timed_out(self.origin))
        else:
            super().sweep(now)

    def release(self) -> None:
        if self._connecting:
            self._connecting.cancel()
