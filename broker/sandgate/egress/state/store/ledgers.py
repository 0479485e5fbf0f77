"""The ledgers of tasks that have caps, where replicas share them."""

from time import time

import orjson
import sqlalchemy as sa

from sandgate.egress.rules.caps import Answer, Ledger, Report
from sandgate.egress.state.store.schema import ledgers, tasks

# Creates the row or, by a change that is none, locks it.
LOCK = sa.text(
    "INSERT INTO ledgers (nonce, document) VALUES (:nonce, '{}')"
    " ON CONFLICT (nonce) DO UPDATE SET document = ledgers.document RETURNING document"
)
SAVE = ledgers.update().where(ledgers.c.nonce == sa.bindparam("of"))


def answer(connection: sa.Connection, nonce: str, report: Report, wanted: list[int | None]) -> list[Answer]:
    document = connection.execute(LOCK, {"nonce": nonce}).scalar_one()
    ledger = Ledger(**orjson.loads(document))
    answers = ledger.answer(report, wanted, time())
    connection.execute(SAVE, {"of": nonce, "document": orjson.dumps(ledger).decode()})
    return answers


def prune(connection: sa.Connection) -> None:
    connection.execute(ledgers.delete().where(ledgers.c.nonce.not_in(sa.select(tasks.c.nonce))))
