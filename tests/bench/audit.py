"""The cost of an audit record, of an audit page among five million, and of keeping replicas in step.

python -m tests.bench.audit [ROW ...]
"""

import argparse
import asyncio
import logging
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from functools import cache, partial

import uvloop

from sandgate.egress.state.store import records
from tests.unit.egress.state.postgres import Postgres
from tests.unit.egress.state.replica import running

STORED_RECORDS = 5_000_000


def row(work, ours, unit, floor=None, floor_name="", target="-"):
    beside = f"{floor:.1f} {unit} ({floor_name}) | {ours / floor:.2f}" if floor else "- | -"
    print(f"| {work} | {ours:.1f} {unit} | {beside} | {target} |", flush=True)


async def median_ms(request, runs=40):
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        await request()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def logging_cost(stream, count=30_000):
    logger = logging.Logger("peer")
    logger.addHandler(logging.StreamHandler(stream))
    started = time.process_time()
    for number in range(count):
        logger.warning("%s %s %s %d", "task", "GET", "example.com", number)
    return (time.process_time() - started) / count * 1e6


async def record(store, url):
    """CPU time of all of the broker's threads, at 25,000 records a second."""
    with tempfile.TemporaryFile("w") as stream:
        async with running(url, audit_fd=stream.fileno()) as broker:
            tasks = [await broker.task(f"task-{number}") for number in range(200)]
            audit = broker.state.audit
            for busy in (1, 200):
                started = time.process_time()
                for _ in range(30):
                    for number in range(2500):
                        task = tasks[number % busy]
                        audit.record(
                            task, "GET", "example.com", 443, "allow", "listed", 200, 0, number, number / 1e6
                        )
                    await asyncio.sleep(0.1)
                await broker.state.audit_writer.settle(30)
                cost = (time.process_time() - started) / 75_000 * 1e6
                row(
                    f"CPU a record, over {busy} of 200 tasks, {store}",
                    cost,
                    "µs",
                    logging_cost(stream),
                    "a `logging` line",
                )


def fill(connection, line):
    """Busy tasks with large chunks; between them, a quiet task whose every record is a row of its own."""

    @cache
    def packed(user, allowed, denied):
        own = line.replace(b'"somebody"', f'"{user}"'.encode())
        return records.pack([own] * allowed + [own.replace(b'"allow"', b'"deny"')] * denied)

    chunks = []
    for number in range(STORED_RECORDS // 50):
        task, user = f"busy-{number % 25}", f"user-{number % 25 // 3}"
        chunks += [
            (task, user, records.ALL, packed(user, 49, 1)),
            (task, user, records.DENY, packed(user, 0, 1)),
        ]
        if number % 100 == 0:
            chunks += [("quiet", "quiet", records.ALL, packed("quiet", 1, 0))]
    positions = records.advance(connection, records.CLOCK, len(chunks))
    connection.execute(
        records.audit_chunks.insert(),
        [
            {
                "position": position,
                "task_id": task_id,
                "owner": user,
                "view": view,
                "written_at": time.time(),
                "lines": lines,
            }
            for position, (task_id, user, view, lines) in zip(positions, chunks, strict=True)
        ],
    )


async def page(store, url):
    async with running(url) as broker:
        broker.record(await broker.task(user="somebody"))
        line = broker.state.audit.batch.lines[-1]
        await broker.state.database.write.run(fill, line, timeout=None)
        if store == "PostgreSQL":  # as autovacuum would have by now
            await broker.state.database.write.run(lambda connection: connection.exec_driver_sql("ANALYZE"))
        # A broker measures records as they come; these came all at once.
        await broker.state.space.measure(broker.state.database)
        floor = await median_ms(lambda: broker.call("GET", "/health"))
        for name, query in (
            ("a busy task's first page", {"task": "busy-7"}),
            ("a quiet task", {"task": "quiet"}),
            ("a busy user's first page", {"user": "user-2"}),
            ("a late page", {"user": "user-2", "after": "all-190000-0"}),
            ("their denials", {"user": "user-2", "decision": "deny"}),
            ("a quiet user", {"user": "quiet"}),
        ):
            read = partial(broker.call, "GET", "/broker/audit", **query)
            assert len((await read())["records"]) == 500
            took = await median_ms(read)
            row(f"500 of 5 million records: {name}, {store}", took, "ms", floor, "/health", "20 ms")
        for number in range(200):
            await broker.register(f"busy-{number}")
        took = await median_ms(lambda: broker.call("GET", "/broker/tasks", denials="1"), runs=5)
        row(f"200 tasks with their recent denials, {store}", took, "ms")


async def revocation(store, url):
    async with running(url) as broker, running(url) as peer:
        ended = asyncio.Event()
        peer.tasks.watch(lambda task: ended.set())
        delays = []
        for number in range(10):
            await peer.register(f"task-{number}")
            ended.clear()
            started = time.perf_counter()
            await broker.policy("DELETE", f"task-{number}")
            await ended.wait()
            delays.append(time.perf_counter() - started)
        row(
            f"A revocation reaches another replica, worst of 10, {store}",
            max(delays) * 1e3,
            "ms",
            target="1,000 ms",
        )


@contextmanager
def sqlite():
    with tempfile.TemporaryDirectory() as folder:
        yield lambda: f"sqlite:///{folder}/{os.urandom(4).hex()}.db"


def main():
    rows = {work.__name__: work for work in (record, page, revocation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(rows))
    chosen = parser.parse_args().rows or rows
    if unknown := set(chosen) - set(rows):
        parser.error(f"no row is named {unknown.pop()}")
    print("| Work | Sandgate | Peer or floor | Ratio | Target |\n|---|---|---|---|---|")
    with sqlite() as new_sqlite, Postgres() as postgres:
        for name in chosen:
            uvloop.run(rows[name]("SQLite", new_sqlite()))
            uvloop.run(rows[name]("PostgreSQL", postgres.new_database()))


if __name__ == "__main__":
    main()
