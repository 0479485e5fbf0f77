"""Brings the schema up to date. Replicas that start together take turns."""

from pathlib import Path

import sqlalchemy as sa

from sandgate.egress.state.store.schema import REVISION

MIGRATION_LOCK = int.from_bytes(b"sandgate")
SCRIPTS = Path(__file__).with_name("migrations")


def upgrade(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":  # on SQLite the write transaction is the lock
        connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
    # Migrations only ever add, so a newer schema is fine: that is what a rollback meets.
    if stored_revision(connection) >= REVISION:
        return
    # Alembic takes 11 MiB, and most starts have no use for it.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
    command.upgrade(settings, REVISION)


def stored_revision(connection: sa.Connection) -> str:
    if not sa.inspect(connection).has_table("alembic_version"):
        return ""
    return connection.scalar(sa.text("SELECT version_num FROM alembic_version")) or ""
