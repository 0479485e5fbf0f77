import pytest

from sandgate.egress.rules.caps import HOLD_SECONDS, Ledger, Report


def report(replica="a", held=0, spent=0, used=0, cap=None, rate=None):
    return Report(replica, held, spent, used, cap, rate)


def waits(answers):
    return [0 if answer == "go" else int(dict(answer.headers)[b"Retry-After"]) for answer in answers]


@pytest.mark.parametrize("limit", [0, 3])
def test_requests_are_limited_over_a_sliding_minute(limit):
    ledger = Ledger()
    assert waits(ledger.answer(report(rate=limit), [None] * (limit + 1), 1000.0)) == [0] * limit + [60]
    assert waits(ledger.answer(report("b", rate=limit), [None], 1059.0)) == [1 if limit else 60]
    assert waits(ledger.answer(report(rate=limit), [None], 1060.0)) == [0 if limit else 60]


def test_one_replicas_running_requests_hold_back_anothers_until_they_end():
    ledger = Ledger()
    assert ledger.answer(report(used=10, cap=100), [50, 50, 50, None], 0) == ["go", "go", "wait", "go"]
    assert ledger.answer(report("b", used=10, cap=100), [1], 1) == ["wait"]
    ledger.answer(report(spent=89, used=99, cap=100), [], 2)
    assert ledger.answer(report("b", used=10, cap=100), [1], 3) == ["go"]
    [refusal] = ledger.answer(report("b", spent=1, used=11, cap=100), [1], 4)
    assert (refusal.reason, refusal.detail) == ("token cap reached", "100 used of max_total_tokens 100")


def test_the_holds_of_a_replica_that_has_gone_lapse():
    ledger = Ledger()
    ledger.answer(report(cap=100), [100], 0)
    assert ledger.answer(report("b", cap=100), [1], HOLD_SECONDS - 1) == ["wait"]
    assert ledger.answer(report("b", cap=100), [1], HOLD_SECONDS) == ["go"]
