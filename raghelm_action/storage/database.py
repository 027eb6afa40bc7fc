"""The database handle: read connections and serialized write transactions."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, func, inspect, select
from sqlalchemy.exc import DBAPIError

from raghelm_action.contracts.errors import UnavailableError
from raghelm_action.storage.location import Location
from raghelm_action.storage.schema import list_revisions, read_revision, upgrade_schema

_LOCK_TIMEOUT_SECONDS = 120
_WRITER_LOCK_ID = int.from_bytes(b"raghelm")
# The drivers run in autocommit mode: a read needs no transaction, and SQLite's implicit one would exclude
# schema changes.
_BEGIN_WRITE_STATEMENTS = {
    "sqlite": ["BEGIN IMMEDIATE"],
    "postgresql": [
        "BEGIN ISOLATION LEVEL READ COMMITTED",
        f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT_SECONDS}s'",
        # A runner that dies without closing its socket must not keep the lock.
        f"SET LOCAL idle_in_transaction_session_timeout = '{_LOCK_TIMEOUT_SECONDS}s'",
        f"SELECT pg_advisory_xact_lock({_WRITER_LOCK_ID})",
    ],
}


class Database:
    """Thread-safe. A database error is raised as an UnavailableError with the password masked."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._engine = (
            _create_sqlite_engine(location) if location.path else _create_postgresql_engine(location)
        )
        self._thread_local = threading.local()
        weakref.finalize(self, self._engine.dispose)

    @classmethod
    def open(cls, location: Location) -> Database:
        """Open and migrate the store at `location`, and create it if it does not exist."""
        if location.path:
            location.path.parent.mkdir(parents=True, exist_ok=True)
        database = cls(location)
        database._migrate_schema(database._read_revision())
        return database

    @classmethod
    def open_existing(cls, location: Location) -> Database | None:
        """Open and migrate the store at `location`, or return None if it does not exist."""
        try:
            if location.path:
                # Unlike `exists`, `stat` distinguishes an inaccessible store from a missing one.
                location.path.stat()
        except FileNotFoundError, NotADirectoryError:
            return None
        database = cls(location)
        if (revision := database._read_revision()) is None:
            return None
        database._migrate_schema(revision)
        return database

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yield a connection on which each statement sees all data committed before it.

        Nested reads in one thread share the connection, since a pool checkout costs a round trip.
        """
        if shared_connection := getattr(self._thread_local, "connection", None):
            with self._translate_errors():
                yield shared_connection
            return
        with self._translate_errors(), self._engine.connect() as self._thread_local.connection:
            try:
                yield self._thread_local.connection
            finally:
                self._thread_local.connection = None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Yield a connection in a transaction that excludes every other writer, in any process.

        The data that it reads therefore cannot change before it commits.
        """
        with self._translate_errors(), self._engine.connect() as connection, connection.begin():
            for statement in _BEGIN_WRITE_STATEMENTS[connection.dialect.name]:
                connection.exec_driver_sql(statement)
            # A later release may have migrated the store since it was opened.
            read_revision(connection, self.location.name)
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _read_revision(self) -> str | None:
        with self.read() as connection:
            return read_revision(connection, self.location.name)

    def _migrate_schema(self, revision: str | None) -> None:
        if revision == list_revisions()[-1]:
            return
        with self.write() as connection:
            is_new = read_revision(connection, self.location.name) is None
            if is_new and self.location.path and inspect(connection).get_table_names():
                message, hint = "this is another program's database", "Give the store a file of its own."
                raise UnavailableError(message, hint, where=self.location.name)
            upgrade_schema(connection)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            hint = (
                "Check that the path is a raghelm store, its permissions and the free space."
                if self.location.path
                else "Check the URL, that the server is up, and that the role may create and write tables."
            )
            cause = self.location.mask_passwords(str(error.orig)).partition("\n")[0]
            store_name = self.location.name
            raise UnavailableError("the store cannot be used", hint, where=store_name, detail=cause) from None


@dataclass(frozen=True)
class StoreClock:
    """The store's clock, which orders runs regardless of the clocks of their runners."""

    now: datetime
    # How far this clock is ahead of the one that timestamped the record, if that is known.
    offset: timedelta = timedelta()

    @classmethod
    def read(cls, connection: Connection, *, uses_local_clock: bool = False) -> StoreClock:
        if connection.dialect.name == "sqlite":
            return cls(datetime.now(UTC))
        now = connection.execute(select(func.clock_timestamp())).scalar_one()
        return cls(now, now - datetime.now(UTC)) if uses_local_clock else cls(now)

    def to_store_time(self, created_at: datetime) -> datetime:
        """Convert `created_at` to this clock, capped at `now` so that a future date cannot outrank later
        runs.
        """
        return min(created_at + self.offset, self.now)


def _create_sqlite_engine(location: Location) -> Engine:
    options = {"timeout": _LOCK_TIMEOUT_SECONDS, "isolation_level": None}
    engine = create_engine(location.url, connect_args=options, hide_parameters=True, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: object) -> None:
        # Keep the default journal mode: unlike WAL, it works on shared and read-only volumes.
        connection.execute("PRAGMA foreign_keys = ON")
        # Readers are blocked once a transaction spills the cache. The negative value is in KiB.
        connection.execute("PRAGMA cache_spill = -262144")

    return engine


def _create_postgresql_engine(location: Location) -> Engine:
    return create_engine(
        location.url,
        # A pooler in transaction mode loses prepared statements.
        connect_args={"autocommit": True, "prepare_threshold": None},
        pool_pre_ping=True,
        hide_parameters=True,
        max_overflow=-1,
    )
