"""Finds audit records: by an index where there is one, and then by their text."""

import heapq
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import islice
from math import inf
from time import time
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from sandgate.contract.answers import Denial
from sandgate.contract.policy import RequestError
from sandgate.egress.state.store.records import ALL, CLOCK, DENY, chunks, unpack
from sandgate.egress.state.store.schema import clocks
from sandgate.egress.state.tasks import TaskRow

BYTES_PER_PAGE = 64 << 20  # of records looked at, after which a page ends with what it has found
CHUNK_WEIGHT = 8 << 10  # fetching a chunk takes as long as searching this many bytes
CLOCK_SLACK_SECONDS = 10  # between replicas
RECENT_SECONDS = 3600
RECENT_RECORDS = 200
RECENT_TARGETS = 10
EVENT = b'"event":'  # in a value, its quotes would be escaped


@dataclass(frozen=True)
class Filter:
    task_ids: Sequence[str] = ()
    user: str | None = None
    decision: str | None = None
    host: str | None = None
    event: str | None = None  # "request" for the records that have none
    since: float = -inf
    until: float = inf

    @property
    def view(self) -> str:
        return DENY if self.decision == "deny" else ALL

    def needles(self) -> list[bytes]:
        event = None if self.event == "request" else self.event
        fields = {"user": self.user, "decision": self.decision, "host": self.host, "event": event}
        return [orjson.dumps({name: value})[1:-1] for name, value in fields.items() if value is not None]

    def passing(self, lines: list[bytes], first: int, needles: list[bytes]) -> Sequence[int]:
        """Their offsets."""
        offsets: Sequence[int] = range(first, len(lines))
        for needle in needles:
            offsets = [at for at in offsets if needle in lines[at]]
        if self.event == "request":
            offsets = [at for at in offsets if EVENT not in lines[at]]
        if self.since > -inf or self.until < inf:
            offsets = [at for at in offsets if self.since <= time_of(lines[at]) < self.until]
        return offsets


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


def time_of(line: bytes) -> float:
    """It is every record's first field."""
    return datetime.fromisoformat(line.split(b'"', 4)[3].decode()).timestamp()


def read_page(connection: sa.Connection, wanted: Filter, start: Cursor, limit: int) -> Page:
    found: list[bytes] = []
    end, needles, searched = start, wanted.needles(), 0
    for position, packed in _candidates(connection, wanted, start.position):
        if searched > BYTES_PER_PAGE:
            return Page(found, end, more=True)
        text = zlib.decompress(packed)
        searched += len(text) + CHUNK_WEIGHT
        if all(map(text.__contains__, needles)):
            lines, room = text.splitlines(), limit - len(found)
            offsets = wanted.passing(lines, start.offset if position == start.position else 0, needles)
            found += map(lines.__getitem__, offsets[:room])
            if len(offsets) > room:
                return Page(found, Cursor(start.view, position, offsets[room]), more=True)
        end = Cursor(start.view, position + 1)
    return Page(found, end, more=False)


def _candidates(connection: sa.Connection, wanted: Filter, start: int) -> Iterator[tuple[int, bytes]]:
    # One end for all the ranges, or a cursor could pass a chunk that arrives between two reads.
    end = connection.scalar(sa.select(clocks.c.value).where(clocks.c.name == CLOCK))
    if wanted.since > -inf:  # a chunk is written after its records' times
        start = max(start, _first_written(connection, wanted.since - CLOCK_SLACK_SECONDS) or (end or 0) + 1)
    ranges: list[tuple[str | None, str | None]] = [("task_id", each) for each in wanted.task_ids]
    ranges = ranges or [("owner" if wanted.user else None, wanted.user)]
    bounds = {"view": wanted.view, "start": start, "end": end}
    return heapq.merge(*(_in_range(connection, column, bounds | {"name": name}) for column, name in ranges))


def _first_written(connection: sa.Connection, since: float) -> int | None:
    """Positions follow the times of writing only to within the slack."""
    first = connection.scalar(sa.select(sa.func.min(chunks.written_at)).where(chunks.written_at >= since))
    if first is None:
        return None
    about_then = chunks.written_at.between(first, first + CLOCK_SLACK_SECONDS)
    return min(connection.scalars(sa.select(chunks.position).where(about_then)), default=None)


@cache
def _range(column: str | None, newest_first: bool = False) -> sa.Select[int, bytes]:
    """With a range over the whole index key, PostgreSQL cannot be tempted to walk the primary key instead."""
    key = [*([chunks[column]] if column else []), chunks.view, chunks.position]
    fixed = [sa.bindparam(name, type_=sa.Text) for name in ("name", "view")[not column :]]
    first, last = (sa.tuple_(*fixed, sa.bindparam(name, type_=sa.BigInteger)) for name in ("start", "end"))
    query = sa.select(chunks.position, chunks.lines).where(sa.tuple_(*key).between(first, last))
    return query.order_by(*(each.desc() if newest_first else each for each in key)).limit(
        sa.bindparam("count")
    )


def _in_range(
    connection: sa.Connection, column: str | None, bounds: dict[str, object]
) -> Iterator[tuple[int, bytes]]:
    """A chunk holds one record or hundreds, so ask for a few, then for more."""
    count = 8
    while True:
        rows = connection.execute(_range(column), bounds | {"count": count}).all()
        yield from ((position, packed) for position, packed in rows)
        if len(rows) < count:
            return
        bounds, count = bounds | {"start": rows[-1].position + 1}, min(count * 8, 512)


def recent_denials(connection: sa.Connection, tasks: Sequence[TaskRow]) -> list[list[Denial]]:
    """For each task, the targets most often refused among its latest denials."""
    summaries = []
    for task in tasks:
        since = max(task.created_at, time() - RECENT_SECONDS)
        bounds = {"name": task.task_id, "view": DENY, "start": 0, "end": 2**62, "count": RECENT_RECORDS}
        rows = connection.execute(_range("task_id", newest_first=True), bounds).all()
        newest_first = (line for _, packed in rows for line in reversed(unpack(packed)) if EVENT not in line)
        recent = (
            orjson.loads(line) for line in islice(newest_first, RECENT_RECORDS) if time_of(line) >= since
        )
        targets = Counter((record["host"], record["port"]) for record in recent).most_common(RECENT_TARGETS)
        summaries.append([Denial(host=host, port=port, count=count) for (host, port), count in targets])
    return summaries
