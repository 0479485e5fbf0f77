import asyncio

import psutil

from sandgate.egress.net import connecting
from sandgate.egress.net.reactor import Reactor, TurnTaker
from sandgate.egress.net.worker import in_background
from tests.unit.egress.wire import Site


async def test_addresses_that_never_answer_hold_few_sockets_and_the_last_is_reached(monkeypatch, site):
    monkeypatch.setattr(connecting, "NEXT_ADDRESS_SECONDS", 0.001)
    silent = {f"127.0.1.{n}": Site(f"127.0.1.{n}", site.port) for n in range(1, 30)}
    for each in silent.values():
        each.stop_answering()
    outcome, waiting = asyncio.get_running_loop().create_future(), []

    def connect(taker):
        outcome.set_result((yield from connecting.connect(taker, [*silent, "127.0.0.1"], site.port)))

    in_background(taker := TurnTaker(Reactor()), connect(taker))
    while not outcome.done():
        sockets = psutil.Process().net_connections("tcp4")
        waiting.append(sum(each.status == psutil.CONN_SYN_SENT for each in sockets))
        await asyncio.wait([outcome], timeout=0.001)
    assert outcome.result().socket.getpeername()[0] == "127.0.0.1"
    assert max(waiting) == connecting.MAX_ATTEMPTS
    outcome.result().close()
