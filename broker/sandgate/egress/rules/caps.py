"""Whether a task's LLM request fits its `requests_per_minute` and `max_total_tokens`."""

from dataclasses import dataclass, field
from math import ceil
from typing import Literal, NamedTuple

from sandgate.egress.http.refusal import Refusal

HOLD_SECONDS = 30  # a replica that stops reporting has lost its requests

type Answer = Literal["go", "wait"] | Refusal


class Report(NamedTuple):
    """One replica's view of a task."""

    replica: str
    held: int  # tokens that its running requests may yet use
    spent: int  # by its finished requests
    tokens_used: int  # by all, as far as it has heard
    max_total_tokens: int | None
    requests_per_minute: int | None


@dataclass(slots=True)
class Ledger:
    """One task's use, over all replicas."""

    spent_before: int | None = None
    replicas: dict[str, tuple[int, int, float]] = field(default_factory=dict)  # held, spent, when reported
    requests: list[tuple[float, int]] = field(default_factory=list)  # for each second: its last, how many

    def answer(self, report: Report, wanted: list[int | None], now: float) -> list[Answer]:
        """`wanted` has, for each request, the tokens that it may use; None if it can use none."""
        replica, own, spent, used, cap, rate = report
        if self.spent_before is None:
            self.spent_before = used - spent
        others, spent_by_all = 0, self.spent_before + spent
        for name, (held, their_spent, reported) in self.replicas.items():
            if name != replica:
                spent_by_all += their_spent
                others += held if now < reported + HOLD_SECONDS else 0
        used = max(used, spent_by_all)
        answers: list[Answer] = []
        for tokens in wanted:
            if cap is None or tokens is None or used + others + own < cap:
                answers.append("go" if rate is None else self._count_request(rate, now))
                if answers[-1] == "go":
                    own += tokens or 0
            elif used < cap:
                answers.append("wait")
            else:
                detail = f"{used} used of max_total_tokens {cap}"
                answers.append(Refusal(429, "token cap reached", detail, [(b"x-should-retry", b"false")]))
        self.replicas[replica] = own, spent, now
        return answers

    def _count_request(self, rate: int, now: float) -> Answer:
        requests = self.requests
        while requests and requests[0][0] <= now - 60:
            del requests[0]
        if sum(count for _, count in requests) >= rate:
            wait = b"%d" % ceil(requests[0][0] + 60 - now if requests else 60)
            detail = f"requests_per_minute is {rate}"
            return Refusal(429, "request rate cap reached", detail, [(b"Retry-After", wait)])
        same_second = requests and int(requests[-1][0]) == int(now)
        requests.append((now, requests.pop()[1] + 1 if same_second else 1))
        return "go"
