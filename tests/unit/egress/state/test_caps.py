"""Caps over replicas that share PostgreSQL."""

import asyncio

import pytest

from tests.unit.egress.state.replica import eventually, running


@pytest.fixture
def database_url(postgres):
    return postgres.new_database()


async def caps_on(replicas, **policy):
    return [replica.state.caps.of(await replica.task(**policy)) for replica in replicas]


async def test_requests_sent_to_two_replicas_at_once_share_one_rate(broker, peer):
    both = await caps_on((broker, peer), requests_per_minute=7)
    tickets = [caps.take(None) for caps in both * 10]
    await asyncio.gather(*(ticket.answered for ticket in tickets))
    assert sorted(getattr(ticket.answer, "status", 200) for ticket in tickets) == [200] * 7 + [429] * 13


async def test_a_request_waits_for_one_on_another_replica_and_then_meets_the_cap(broker, peer):
    here, there = await caps_on((broker, peer), max_total_tokens=100)
    first = here.take(4096)
    await first.answered
    second, third = there.take(4096), there.take(4096)
    assert not (await asyncio.wait([second.answered], timeout=0.5))[0]
    here.give_back(first, 60)
    await second.answered
    assert (first.answer, second.answer, third.answer) == ("go", "go", "wait")
    there.give_back(second, 60)
    await third.answered
    assert third.answer.detail == "120 used of max_total_tokens 100"


async def test_a_request_that_leaves_while_it_is_asked_about_holds_nothing(broker, peer):
    here, there = await caps_on((broker, peer), max_total_tokens=100)
    left = here.take(4096)
    await asyncio.sleep(0.001)
    here.give_back(left, 0)
    await asyncio.sleep(0.2)
    ticket = there.take(1)
    await asyncio.wait_for(ticket.answered, 20)
    assert ticket.answer == "go"


async def test_without_the_store_a_capped_request_is_refused(postgres, database_url):
    async with running(database_url) as broker:
        [caps] = await caps_on([broker], requests_per_minute=7)
        postgres.crash()
        try:
            ticket = caps.take(None)
            await eventually(lambda: ticket.answer != "wait")
        finally:
            postgres.start()
        assert ticket.answer.status == 503
