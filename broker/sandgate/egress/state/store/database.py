"""Connections, and the threads that keep their waits off the event loop. Dialect differences end here."""

import asyncio
import errno
import os
import re
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from threading import Lock

import sqlalchemy as sa

from sandgate.egress.state.errors import DiskFull, StartError, StoreError
from sandgate.egress.state.store.migrations import upgrade

TIMEOUT_SECONDS = 8.0
CONNECTIONS = 6
RESERVE_BYTES = 4 << 20
URL_FORMS = "sqlite:///relative.db, sqlite:////absolute.db or postgresql://user:password@host/name"
SECOND_AT_SIGN = re.compile(r"[^/]*//[^:/]*:[^@]*@([^?]*|[^=]*)@")  # after a password, and not in an option

# A dead peer must become an error soon, on both sides: a replica that vanishes may be holding a clock.
POSTGRESQL_DEFAULTS = {
    "application_name": "sandgate-egress",
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
}
SQLITE_SESSION = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-512"
POSTGRESQL_SESSION = "SET statement_timeout = '5s'; SET idle_in_transaction_session_timeout = '5s'"


class Lane:
    """Threads for one kind of work, so that slow work of another kind cannot delay it."""

    def __init__(
        self,
        name: str,
        threads: int,
        engine: sa.Engine,
        begin: str | None,
        turn: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self.executor = ThreadPoolExecutor(threads, f"store-{name}")
        self._engine = engine
        self._begin = begin
        self._turn = turn

    async def run[T](
        self, work: Callable[..., T], *arguments: object, timeout: float | None = TIMEOUT_SECONDS
    ) -> T:
        """Call `work(connection, *arguments)` in a transaction. Raises StoreError."""
        try:
            async with asyncio.timeout(timeout):
                with suppress(DiskFull):  # that frees the reserve, so a second try may succeed
                    return await asyncio.wrap_future(self.executor.submit(self._transact, work, arguments))
                return await asyncio.wrap_future(self.executor.submit(self._transact, work, arguments))
        except TimeoutError:
            raise StoreError(f"no answer within {timeout:g} s") from None

    def _transact[T](self, work: Callable[..., T], arguments: tuple[object, ...]) -> T:
        try:
            with self._turn(), self._engine.begin() as connection:
                if self._begin:
                    connection.exec_driver_sql(self._begin)
                return work(connection, *arguments)
        except sa.exc.SQLAlchemyError as error:
            # The driver's own text, since SQLAlchemy's adds the statement and its parameters.
            text = str(getattr(error, "orig", error)).partition("\n")[0]
            raise (DiskFull if _is_disk_full(error) else StoreError)(text) from None


def _is_disk_full(error: Exception) -> bool:
    cause = getattr(error, "orig", None)
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
    return code in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "53100")


class Database:
    """Beside a SQLite file lies a reserve of space. A full disk frees it for policies, not for records."""

    def __init__(self, url: sa.URL) -> None:
        self.shared = url.get_backend_name() == "postgresql"
        self.engine = postgresql_engine(url) if self.shared else sqlite_engine(url)
        self.disk_full = False
        self._reserve = None if self.shared else f"{url.database}-reserve"
        self._reserved = False
        # SQLite makes a second writer sleep and retry; a lock hands over at once.
        self._lock = nullcontext() if self.shared else Lock()
        begin = None if self.shared else "BEGIN IMMEDIATE"
        reading = self.engine.execution_options(isolation_level="AUTOCOMMIT") if self.shared else self.engine
        self.follow = Lane("follow", 1, reading, None, nullcontext)
        self.read = Lane("read", 2, reading, None, nullcontext)
        self.write = Lane("write", 1, self.engine, begin, self._writing)
        self.caps = Lane("caps", 1, self.engine, begin, self._writing)
        self.audit = Lane("audit", 1, self.engine, begin, self._writing_records)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sa.exc.SQLAlchemyError as error:
                if _is_disk_full(error):
                    self._free_reserve()
                raise

    @contextmanager
    def _writing_records(self) -> Iterator[None]:
        with self._writing():
            if self._reserve and not self._reserved:
                self._make_reserve(self._reserve)
            yield
            self.disk_full = False

    def _make_reserve(self, path: str) -> None:
        try:
            with open(path, "ab") as reserve:
                # With less, records would soon take the room that is left for a revocation.
                if shutil.disk_usage(path).free + reserve.tell() < 2 * RESERVE_BYTES:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                os.posix_fallocate(reserve.fileno(), 0, RESERVE_BYTES)
        except OSError as error:
            self._free_reserve()
            raise DiskFull(f"{path}: {error.strerror}") from None
        self._reserved = True

    def _free_reserve(self) -> None:
        self.disk_full, self._reserved = True, False
        if self._reserve:
            with suppress(OSError):
                os.unlink(self._reserve)

    def volume_bytes(self) -> int | None:
        return shutil.disk_usage(os.path.dirname(self._reserve) or ".").total if self._reserve else None

    async def migrate(self) -> None:
        await self.write.run(upgrade, timeout=None)

    def close(self) -> None:
        for lane in (self.follow, self.read, self.write, self.caps, self.audit):
            lane.executor.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()


def parse_url(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url.strip())
    except sa.exc.ArgumentError, ValueError:
        raise StartError(f"database: not a URL; use {URL_FORMS}") from None
    if parsed.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        # The rest of the password would be read as the host, which errors quote.
        if SECOND_AT_SIGN.match(url):
            raise StartError("database: the URL has more than one @; write it as %40 in a password or name")
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.drivername == "sqlite" and not parsed.host and parsed.database not in (None, "", ":memory:"):
        return parsed
    raise StartError(f"database: use {URL_FORMS}")


def postgresql_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url.set(query={**POSTGRESQL_DEFAULTS, **url.query}),
        pool_size=CONNECTIONS,
        isolation_level="READ COMMITTED",
        pool_pre_ping=True,
    )

    @sa.event.listens_for(engine, "connect")
    def limit_session(connection: sa.engine.interfaces.DBAPIConnection, _: object) -> None:
        with closing(connection.cursor()) as cursor:
            cursor.execute(POSTGRESQL_SESSION)
        connection.commit()

    return engine


def sqlite_engine(url: sa.URL) -> sa.Engine:
    path = url.database or ""
    try:
        if not os.path.exists(path):
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o660))
    except OSError as error:
        raise StartError(f"database: cannot create {path}: {error.strerror}") from None

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=5, isolation_level=None, check_same_thread=False)
        connection.executescript(SQLITE_SESSION)
        return connection

    return sa.create_engine(url, creator=connect, pool_size=CONNECTIONS)
