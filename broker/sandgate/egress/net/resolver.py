"""Name look-ups, shared and briefly cached, such that one task's slow names delay no other task."""

import asyncio
import socket
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from weakref import WeakValueDictionary

from sandgate.contract.hosts import is_address

CACHE_SECONDS = 10
THREADS = 256  # started only as they are needed
THREADS_PER_TASK = 4


def _look_up(host: str) -> tuple[str, ...]:
    # As bytes, the name skips the socket module's own, older IDNA.
    found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    addresses = dict.fromkeys(str(entry[4][0]) for entry in found)
    # The families take turns, so that a broken one costs one attempt's delay.
    families = [[each for each in addresses if (":" in each) is ipv6] for ipv6 in (False, True)]
    return tuple(each for pair in zip_longest(*families) for each in pair if each)


class Resolver:
    def __init__(self) -> None:
        # The loop's own getaddrinfo runs two look-ups at a time.
        self._threads = ThreadPoolExecutor(THREADS, "resolver")
        self._lookups: dict[str, asyncio.Future[tuple[str, ...]]] = {}
        self._shares: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def known(self, host: str) -> tuple[str, ...] | None:
        """The addresses, if no look-up is needed."""
        lookup = self._lookups.get(host)
        if lookup and lookup.done() and not lookup.exception():
            return lookup.result()
        return (host,) if is_address(host) else None

    async def resolve(self, host: str, asker: Hashable) -> tuple[str, ...]:
        """Raises socket.gaierror."""
        if addresses := self.known(host):
            return addresses
        if host not in self._lookups:
            share = self._shares.setdefault(asker, asyncio.Semaphore(THREADS_PER_TASK))
            await share.acquire()
            if host in self._lookups:
                share.release()
            else:
                self._start(host, share)
        return await asyncio.shield(self._lookups[host])

    def _start(self, host: str, share: asyncio.Semaphore) -> None:
        loop = asyncio.get_running_loop()

        # A thread cannot be cancelled, so the share is held until it ends, whoever still waits.
        def ended(lookup: asyncio.Future[tuple[str, ...]]) -> None:
            share.release()
            failed = lookup.cancelled() or lookup.exception()
            loop.call_later(0 if failed else CACHE_SECONDS, self._lookups.pop, host)

        self._lookups[host] = loop.run_in_executor(self._threads, _look_up, host)
        self._lookups[host].add_done_callback(ended)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
