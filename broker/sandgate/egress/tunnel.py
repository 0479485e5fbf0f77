"""CONNECT."""

from sandgate.egress.decisions import parse_connect
from sandgate.egress.exchange import Refusal
from sandgate.egress.proxied import Proxied
from sandgate.egress.state import Task

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Tunnel(Proxied):
    def begin(self) -> None:
        if self.request.has_body:
            raise Refusal(400, "bad request", "CONNECT cannot have a body")
        self.decide(parse_connect(self.request.target))

    def proceed(self, task: Task) -> None:
        self.spawn(self._open(task))

    async def _open(self, task: Task) -> None:
        upstream = await self.client.gate.dialer.dial(self.origin, task)
        await self.become_relay(upstream, 200, ESTABLISHED, b"")
