"""The vault's rows. They are numbered from the task clock, so one poll follows policies and keys alike."""

from collections.abc import Callable
from time import time
from typing import NamedTuple

import sqlalchemy as sa

from sandgate.egress.state.store.policies import CHANGES_PER_PAGE, CLOCK
from sandgate.egress.state.store.schema import advance, vault


class Entry(NamedTuple):
    owner: str
    name: str
    revision: int
    sealed: bytes | None  # None once deleted: the row stays, so that replicas learn of it
    updated_at: float


CHANGES = (
    vault.select()
    .where(vault.c.revision > sa.bindparam("after"))
    .order_by(vault.c.revision)
    .limit(CHANGES_PER_PAGE)
)


def changes(connection: sa.Connection, after: int) -> list[Entry]:
    return [Entry(*row) for row in connection.execute(CHANGES, {"after": after})]


def of_users(connection: sa.Connection, user: str | None) -> list[Entry]:
    query = vault.select().where(vault.c.owner != "", vault.c.sealed.is_not(None))
    if user is not None:
        query = query.where(vault.c.owner == user)
    return [Entry(*row) for row in connection.execute(query.order_by(vault.c.owner, vault.c.name))]


def write(
    connection: sa.Connection,
    owner: str,
    name: str,
    sealed: bytes | None,
    replaces: Callable[[bytes | None], bool],
) -> bool:
    """Store `sealed` if `replaces` accepts what is there, and say whether it did."""
    (revision,) = advance(connection, CLOCK)
    this = sa.and_(vault.c.owner == owner, vault.c.name == name)
    if not replaces(connection.scalar(sa.select(vault.c.sealed).where(this))):
        return False
    row = Entry(owner, name, revision, sealed, time())._asdict()
    if not connection.execute(vault.update().where(this), row).rowcount:
        connection.execute(vault.insert(), row)
    return True
