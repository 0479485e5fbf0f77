import psutil

from sandgate.egress.net.accounts import Account, Memory
from sandgate.egress.net.reactor import Reactor


async def test_what_a_burst_took_goes_back_to_the_system():
    def resident():
        return psutil.Process().memory_info().rss

    memory = Memory(1 << 30)
    account = Account(Reactor(), memory)
    bodies = [b"x" * (60_000 + number) for number in range(1000)]
    account.charge(60_000_000)
    del bodies[1::2]  # the rest keep the heap from shrinking at its end
    before = resident()
    memory.trim()
    assert resident() > before - 10_000_000, "nothing was given back to the account yet"
    account.charge(-30_000_000)
    memory.trim()
    assert resident() < before - 20_000_000
