"""POST /broker/arrival: a new pod announces itself, so that it never inherits its address's last policy."""

from sandgate.egress.exchange import Refusal
from sandgate.egress.job import Job
from sandgate.egress.state import StoreError


class Arrival(Job):
    def begin(self) -> None:
        if self.request.method != b"POST":
            raise Refusal(405, "bad request", "/broker/arrival takes POST")
        self.host = "broker"
        self.spawn(self._announce())

    async def _announce(self) -> None:
        client, state = self.client, self.client.gate.state
        client.gate.require_state()
        offered = next(
            (value for name, value in self.request.headers if name.lower() == b"authorization"), b""
        )
        scheme, _, token = offered.strip().partition(b" ")
        if state.tasks.by_token(token) is None:
            await state.refresh()
        self.task = state.tasks.by_token(token) if scheme.lower() == b"bearer" else None
        if self.task is None:
            raise Refusal(401, "no identity", "Authorization must be Bearer and a live task's token")
        client.admit(self.task)
        try:
            await state.arrival(self.task, client.address)
        except StoreError:
            raise Refusal(503, "unavailable", "the broker cannot reach its policy store") from None
        self.decision, self.reason, self.worker = "allow", "arrival", None
        self.write_whole_reply(204, [], b"")
        self.finish()
