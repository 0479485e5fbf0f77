"""CONNECT."""

from sandgate.egress.http.refusal import Refusal
from sandgate.egress.proxy.outbound import Outbound
from sandgate.egress.rules.targets import Target, parse_connect
from sandgate.egress.rules.tls_hello import HelloCheck
from sandgate.egress.state import Task
from sandgate.egress.steps import Steps

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Tunnel(Outbound):
    __slots__ = ()

    def read_target(self) -> Target:
        if self.request.has_body:
            raise Refusal(400, "bad request", "CONNECT cannot have a body")
        return self.aim_at(parse_connect(self.request.target))

    def proceed(self, task: Task) -> None:
        self.work(self._open(task))

    def _open(self, task: Task) -> Steps[None]:
        upstream = yield from self.dial(task, tunnel=True)
        self.become_relay(upstream, HelloCheck(self.host), 200, ESTABLISHED)
