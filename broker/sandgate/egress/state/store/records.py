"""Audit records in the store."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from time import time
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from sandgate.egress.state.audit import NO_TASK
from sandgate.egress.state.errors import RequestError
from sandgate.egress.state.store import allowances
from sandgate.egress.state.store.policies import add_usage
from sandgate.egress.state.store.schema import advance, audit_chunks, audit_writers
from sandgate.egress.state.tasks import TaskRow

ALL, DENY = "all", "deny"
CLOCK = "audit"
RECORDS_PER_CHUNK = 500
CHUNKS_PER_PRUNE = 1000
CHUNKS_PER_BLOCK = 2048
ROW_BYTES = 150  # with its index entries
WRITER_ROW_SECONDS = 30 * 86_400
RECENT_SECONDS = 3600
RECENT_RECORDS = 200
RECENT_TARGETS = 10

chunks = audit_chunks.c
KEY = (chunks.task_id, chunks.view, chunks.position)
# With a range over the whole index key, PostgreSQL cannot be tempted to walk the primary key instead.
IN_VIEW = sa.select(chunks.position, chunks.lines).where(
    sa.tuple_(*KEY).between(
        sa.tuple_(sa.bindparam("id"), sa.bindparam("view"), sa.bindparam("start", type_=sa.BigInteger)),
        sa.tuple_(sa.bindparam("id"), sa.bindparam("view"), sa.literal(2**62, sa.BigInteger)),
    )
)
FORWARD = IN_VIEW.order_by(*KEY).limit(sa.bindparam("count"))
NEWEST = IN_VIEW.order_by(*(column.desc() for column in KEY)).limit(RECENT_RECORDS)


class Run(NamedTuple):
    task_id: str
    view: str
    lines: list[bytes]


class Flush(NamedTuple):
    writer_id: str
    number: int
    runs: list[Run]
    usage: list[tuple[str, str, int]]


class Cursor(NamedTuple):
    """The next record to read: a chunk, and how many of its records have been read."""

    view: str
    position: int = 0
    offset: int = 0

    def __str__(self) -> str:
        return f"{self.view}-{self.position}-{self.offset}"

    @classmethod
    def parse(cls, text: str | None, view: str) -> Cursor:
        if not text:
            return cls(view)
        if match := re.fullmatch(view + r"-([0-9]{1,18})-([0-9]{1,9})", text):
            return cls(view, int(match[1]), int(match[2]))
        raise RequestError("after: must be the `next` or `resume` of a page with the same `decision` filter")


class Page(NamedTuple):
    lines: list[bytes]
    end: Cursor
    more: bool


def append(connection: sa.Connection, flush: Flush, allowance: int) -> set[str]:
    """Store a flush, and return those of its task ids that have used up their daily `allowance` of bytes."""
    now = time()
    advance(connection, CLOCK, 0)
    debts = allowances.Debts(connection, {run.task_id for run in flush.runs}, now)
    left_out = debts.used_up() & {NO_TASK}  # there is nobody to revoke
    sizes: Counter[str] = Counter()
    rows: list[dict[str, Any]] = [
        {
            "task_id": run.task_id,
            "view": run.view,
            "written_at": now,
            "lines": pack(run.lines[start : start + RECORDS_PER_CHUNK]),
        }
        for run in flush.runs
        if run.task_id not in left_out
        for start in range(0, len(run.lines), RECORDS_PER_CHUNK)
    ]
    for row, position in zip(rows, advance(connection, CLOCK, len(rows)), strict=True):
        row["position"] = position
        sizes[row["task_id"]] += len(row["lines"])
    if rows and claim(connection, flush, now):
        connection.execute(audit_chunks.insert(), rows)
        debts.spend(sizes, allowance)
        if flush.usage:
            add_usage(connection, flush.usage)
    return debts.used_up()


def claim(connection: sa.Connection, flush: Flush, now: float) -> bool:
    """False if this flush is already stored."""
    mine = audit_writers.c.writer_id == flush.writer_id
    latest = connection.scalar(sa.select(audit_writers.c.flush).where(mine))
    if latest is not None and latest >= flush.number:
        return False
    statement = audit_writers.insert() if latest is None else audit_writers.update().where(mine)
    connection.execute(statement, {"writer_id": flush.writer_id, "flush": flush.number, "written_at": now})
    return True


def pack(lines: list[bytes]) -> bytes:
    return zlib.compress(b"".join(lines), level=1)


def unpack(packed: bytes) -> list[bytes]:
    return zlib.decompress(packed).splitlines()


def read_page(connection: sa.Connection, task_id: str, start: Cursor, limit: int) -> Page:
    lines: list[bytes] = []
    end = start
    for position, chunk in chunks_from(connection, task_id, start):
        skipped = start.offset if position == start.position else 0
        taken = chunk[skipped : skipped + limit - len(lines)]
        lines += taken
        end = Cursor(start.view, position, skipped + len(taken))
        if end.offset < len(chunk):
            return Page(lines, end, more=True)
    return Page(lines, end, more=False)


def chunks_from(connection: sa.Connection, task_id: str, start: Cursor) -> Iterator[tuple[int, list[bytes]]]:
    """A chunk holds one record or hundreds, so ask for a few, then for more."""
    position, count = start.position, 8
    while True:
        parameters = {"id": task_id, "view": start.view, "start": position, "count": count}
        rows = connection.execute(FORWARD, parameters).all()
        for position, packed in rows:
            yield position, unpack(packed)
        if len(rows) < count:
            return
        position, count = position + 1, min(count * 8, 512)


def recent_denials(connection: sa.Connection, tasks: Sequence[TaskRow]) -> list[list[dict[str, object]]]:
    """For each task, the targets most often refused among its latest denials."""
    summaries = []
    for task in tasks:
        since = max(task.created_at, time() - RECENT_SECONDS)
        rows = connection.execute(NEWEST, {"id": task.task_id, "view": DENY, "start": 0}).all()
        newest_first = (orjson.loads(line) for _, packed in rows for line in reversed(unpack(packed)))
        targets = Counter(
            (record["host"], record["port"])
            for record in islice(newest_first, RECENT_RECORDS)
            if datetime.fromisoformat(record["time"]).timestamp() >= since
        )
        summaries.append(
            [
                {"host": host, "port": port, "count": count}
                for (host, port), count in targets.most_common(RECENT_TARGETS)
            ]
        )
    return summaries


def blocks(connection: sa.Connection) -> range:
    """The blocks of positions that can hold a chunk."""
    ends = (sa.select(end(chunks.position)).scalar_subquery() for end in (sa.func.min, sa.func.max))
    first, last = connection.execute(sa.select(*ends)).one()
    return range(0) if first is None else range(first // CHUNKS_PER_BLOCK, last // CHUNKS_PER_BLOCK + 1)


def block_bytes(connection: sa.Connection, block: int) -> int:
    inside = chunks.position.between(block * CHUNKS_PER_BLOCK, (block + 1) * CHUNKS_PER_BLOCK - 1)
    return (
        connection.scalar(sa.select(sa.func.sum(sa.func.length(chunks.lines) + ROW_BYTES)).where(inside)) or 0
    )


def prune(connection: sa.Connection, before: float) -> bool:
    """Remove some chunks written before a time, and say whether more may remain."""
    advance(connection, CLOCK, 0)
    allowances.prune(connection)
    connection.execute(audit_writers.delete().where(audit_writers.c.written_at < time() - WRITER_ROW_SECONDS))
    old = sa.select(chunks.position).where(chunks.written_at < before).order_by(chunks.written_at)
    removed = connection.execute(
        audit_chunks.delete().where(chunks.position.in_(old.limit(CHUNKS_PER_PRUNE)))
    )
    return removed.rowcount == CHUNKS_PER_PRUNE
