import asyncio
import time
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import pytest
import sqlalchemy as sa

from sandgate.egress.state import StartError, StoreError
from sandgate.egress.state.store import migrations, policies, schema
from sandgate.egress.state.store.database import Database, parse_url
from tests.unit.egress.state.replica import eventually, running


async def test_the_migrations_build_the_schema_that_the_code_uses(broker):
    def shape(table):
        columns = {(c.name, c.type.python_type, c.nullable, c.primary_key) for c in table.columns}
        return columns, {(index.name, *index.columns.keys()) for index in table.indexes}

    built = sa.MetaData()
    await broker.state.database.write.run(built.reflect)
    for name, table in schema.metadata.tables.items():
        assert shape(built.tables[name]) == shape(table)


async def test_replicas_can_migrate_at_once(database_url):
    with ExitStack() as stack:
        replicas = [stack.enter_context(closing(Database(parse_url(database_url)))) for _ in range(6)]
        await asyncio.gather(*(replica.migrate() for replica in replicas))
        for replica in replicas:
            assert await replica.read.run(policies.changes, 0) == (0, [])


async def test_an_upgrade_is_all_or_nothing_and_can_be_rolled_back(broker, database_url, monkeypatch):
    def add_column(connection):
        connection.exec_driver_sql("ALTER TABLE tasks ADD COLUMN note TEXT")

    token = await broker.register()
    released = migrations.STEPS
    monkeypatch.setattr(migrations, "STEPS", [*released, add_column, add_column])
    with pytest.raises(StartError, match="note"):
        async with running(database_url):
            pass
    for steps in ([*released, add_column], [*released, add_column], released):
        monkeypatch.setattr(migrations, "STEPS", steps)
        async with running(database_url) as replica:
            assert await replica.register() == await broker.register() == token


async def test_a_store_restored_from_a_backup_wins_over_the_cache(broker):
    def restore(connection):
        connection.execute(schema.tasks.delete())
        connection.execute(schema.clocks.update().values(value=0))

    task = await broker.task()
    await broker.state.database.write.run(restore)
    await eventually(lambda: not task.live)
    assert (await broker.task()).live


async def test_long_ended_tasks_are_removed(broker, monkeypatch):
    await broker.register("ended", ttl_seconds=1)
    await broker.register("live", ttl_seconds=86_400)
    later = policies.time() + 7200
    monkeypatch.setattr(policies, "time", lambda: later)
    await broker.state.database.write.run(policies.prune)
    _, rows = await broker.state.database.read.run(policies.changes, 0)
    assert [row.task_id for row in rows] == ["live"]


async def test_a_database_crash_closes_access_and_loses_no_record(postgres):
    async with running(postgres.new_database(), store_grace_seconds=2) as broker:
        token = await broker.register()
        task = broker.tasks.by_token(token)
        postgres.crash()
        try:
            broker.record(task)
            assert "unavailable" in (await broker.policy("DELETE", "a", expect=503))["error"]
            with pytest.raises(StoreError):
                await broker.state.arrival(task, "192.0.2.7")
            await eventually(lambda: not task.live)
            assert broker.tasks.by_token(token) is None
            assert "policy store" in (await broker.call("GET", "/health", expect=503))["error"]
            assert "sandgate_egress_store_up 0.0" in await broker.metrics()
        finally:
            postgres.start()
        await eventually(lambda: broker.state.refusal is None and not broker.state.audit.buffered_records)
        assert broker.tasks.by_token(token).live
        assert len((await broker.audit())["records"]) == 1


@asynccontextmanager
async def relay(port):
    """A path to the database that passes nothing while its event is clear."""
    passing = asyncio.Event()
    passing.set()

    async def copy(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                await passing.wait()
                writer.write(data)

    async def serve(client_reader, client_writer):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(client_reader, writer), copy(reader, client_writer))

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        yield server.sockets[0].getsockname()[1], passing


async def test_a_replica_that_is_cut_off_stops_and_then_learns_what_it_missed(postgres):
    url = postgres.new_database()
    async with (
        running(url) as broker,
        relay(postgres.port) as (port, passing),
        running(url.replace(f":{postgres.port}/", f":{port}/"), store_grace_seconds=3) as cut_off,
    ):
        kept = await cut_off.register("kept", client_address="192.0.2.7")
        revoked = await cut_off.register("revoked")
        assert cut_off.tasks.by_address("192.0.2.7")
        passing.clear()
        try:
            await broker.policy("DELETE", "revoked")
            await eventually(lambda: cut_off.tasks.by_address("192.0.2.7") is None)
            assert cut_off.tasks.by_token(kept)
            await eventually(lambda: cut_off.state.refusal)
            assert len(cut_off.tasks) == 0
        finally:
            passing.set()
        await eventually(lambda: not cut_off.state.refusal)
        assert cut_off.tasks.by_token(kept)
        assert cut_off.tasks.by_token(revoked) is None


@pytest.mark.parametrize("password", ["a@unseen", "a@unseen/b", "a@unseen?b", "a@unseen=b", "@unseen@"])
def test_a_bare_at_sign_in_a_password_is_named_and_not_quoted(password):
    with pytest.raises(StartError, match="%40") as refusal:
        parse_url(f"postgresql://user:{password}@db.example.com/name")
    assert "unseen" not in str(refusal.value)


def test_at_signs_that_are_not_ambiguous_are_kept():
    url = parse_url("postgresql://user@server:a%40b@db.example.com/name?application_name=c@d")
    assert (url.username, url.password, url.host) == ("user@server", "a@b", "db.example.com")


async def test_a_process_that_is_held_up_does_not_take_its_store_for_lost(sqlite_url):
    async with running(sqlite_url, store_grace_seconds=2) as broker:
        task = await broker.task()
        time.sleep(2.5)
        await asyncio.sleep(0.5)
        assert task.live and broker.state.refusal is None
