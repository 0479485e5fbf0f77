"""GET /broker/dns: a sandbox's connector asks whether its task may look a name up."""

from dataclasses import dataclass, field
from typing import Any

from sandgate.contract.connector import HOST_HEADER, LOOKUP_TARGET
from sandgate.contract.hosts import MAX_NAME_LENGTH, HostError, is_address, normalise_host
from sandgate.egress.http.dns import Query
from sandgate.egress.http.refusal import Refusal
from sandgate.egress.proxy.exchange import Exchange
from sandgate.egress.rules.decision import NOT_LISTED
from sandgate.egress.rules.targets import Name, Target
from sandgate.egress.state import Task

MESSAGE_TYPE = b"Content-Type: application/dns-message\r\n"


@dataclass(slots=True, eq=False)
class Lookup(Exchange):
    """Only a refusal has a record: nothing leaves until a connection is made, and that has its own."""

    _query: Query = field(init=False)
    _unrecorded: bool = False

    def read_target(self) -> Target:
        if self.request.method != b"GET":
            raise Refusal(405, "bad request", "/broker/dns takes GET")
        self.request.method = b"DNS"
        self._query = Query(self.request.target.removeprefix(LOOKUP_TARGET))
        self.host = self._query.name.lower()[:MAX_NAME_LENGTH]
        try:
            host = normalise_host(self._query.name)
        except HostError:
            raise Refusal(403, NOT_LISTED) from None
        if is_address(host):
            raise Refusal(403, NOT_LISTED)
        return Name(host, self.shared.routes_covering(host, None))

    def proceed(self, task: Task) -> None:
        named = b"%b: %b\r\n" % (HOST_HEADER, self.host.encode()) if self._query.wants_address else b""
        self.write_whole_reply(200, MESSAGE_TYPE + named, self._query.answer(exists=True))
        self._unrecorded = True
        self.finish()

    def fail(self, refusal: Refusal) -> None:
        if refusal.reason != NOT_LISTED:
            return super().fail(refusal)
        self.write_whole_reply(200, MESSAGE_TYPE, self._query.answer(exists=False))
        self.reason, self.status = NOT_LISTED, refusal.status
        # Clients ask for the name of each peer unbidden, and no rule could allow that.
        self._unrecorded = self._query.is_reverse
        self.finish()

    def record(self, extra: dict[str, Any] | None) -> None:
        if not self._unrecorded:
            super().record(extra)
