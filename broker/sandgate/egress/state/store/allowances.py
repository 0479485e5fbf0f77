"""How much of the store each task id's records may take, so that none can fill it for the others.

A source may take its allowance at once, and as much again in each period. What it has taken is kept as the
time at which that will have been repaid, so a smaller allowance does not put a price on what is past.
"""

from collections.abc import Collection, Mapping
from time import time

import sqlalchemy as sa

from sandgate.egress.state.audit import NO_TASK
from sandgate.egress.state.store.schema import audit_allowances

DAY, HOUR = 86_400, 3600
NO_TASK_BYTES_AN_HOUR = 1 << 20

rows = audit_allowances.c
FIND = sa.select(rows.task_id, rows.repaid_at).where(rows.task_id.in_(sa.bindparam("ids", expanding=True)))
UPDATE = audit_allowances.update().where(rows.task_id == sa.bindparam("id"))


class Debts:
    """Of some sources. The caller holds the audit clock."""

    def __init__(self, connection: sa.Connection, sources: Collection[str], now: float) -> None:
        self._connection = connection
        self._now = now
        found = connection.execute(FIND, {"ids": list(sources)})
        self._repaid_at: dict[str, float] = {row.task_id: row.repaid_at for row in found}

    def used_up(self) -> set[str]:
        return {
            source
            for source, repaid_at in self._repaid_at.items()
            if repaid_at > self._now + (HOUR if source == NO_TASK else DAY)
        }

    def spend(self, sizes: Mapping[str, int], bytes_a_day: int) -> None:
        changed, new = [], []
        for source, size in sizes.items():
            rate = (
                min(NO_TASK_BYTES_AN_HOUR / HOUR, bytes_a_day / DAY)
                if source == NO_TASK
                else bytes_a_day / DAY
            )
            repaid_at = max(self._repaid_at.get(source, 0), self._now) + size / rate
            if source in self._repaid_at:
                changed.append({"id": source, "repaid_at": repaid_at})
            else:
                new.append({"task_id": source, "repaid_at": repaid_at})
            self._repaid_at[source] = repaid_at
        for statement, values in ((UPDATE, changed), (audit_allowances.insert(), new)):
            if values:
                self._connection.execute(statement, values)


def prune(connection: sa.Connection) -> None:
    connection.execute(audit_allowances.delete().where(rows.repaid_at < time()))
