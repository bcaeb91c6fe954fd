"""Connects to PostgreSQL, as a source and as a destination."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import psycopg
import pyarrow as pa
import sqlalchemy as sa
from psycopg.pq import Escaping, TransactionStatus

from pipelines.common.sql_lexer import Sql
from pipelines.engines.catalog import SourceTable, TableName
from pipelines.engines.destination import Access, Engine, Session, driver_connection
from pipelines.engines.postgresql import exported, prepared, scripts, snapshots, types
from pipelines.engines.postgresql.catalog import list_tables, tables_named
from pipelines.engines.postgresql.errors import translating
from pipelines.engines.postgresql.reader import PostgresReader
from pipelines.engines.postgresql.session import PostgresSession
from pipelines.engines.source import Reader, ReadRequest, SharedSnapshot, SnapshotSupport
from pipelines.engines.source_log import SlotStatus, SourceLog
from pipelines.values.types import Column, ColumnType, Kind

T = TypeVar("T")

# psycopg warns when it cannot end a COPY or roll back on a lost connection. The run already reports why it stopped.
logging.getLogger("psycopg").setLevel(logging.ERROR)

# Keepalives notice a dead server or a cut link within about a minute.
_CONNECT_DEFAULTS = {
    "application_name": "tablesync",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
# The holder of a snapshot reports every second, unless it waits for the ledger.
_HOLDER_IDLE_LEASES, _LEAST_HOLDER_IDLE_SECONDS = 4, 60
# These are set per transaction, so that a pooler in transaction mode does no harm.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL application_name = {name}; SET LOCAL DateStyle = 'ISO';
SET LOCAL extra_float_digits = 3; SET LOCAL lock_timeout = {lease};
SET LOCAL idle_in_transaction_session_timeout = {idle}; SELECT clock_timestamp(), pg_backend_pid()
"""
_END_SESSIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE starts_with(application_name, %(prefix)s) AND pid <> pg_backend_pid() AND pg_has_role(usesysid, 'USAGE')
"""


class PostgresEngine(Engine):
    name = types.NAME
    dialect = PostgresSession.dialect
    syntax = dialect.syntax
    relays = True
    has_slots = True
    decode = staticmethod(types.decode)

    def __init__(self, connection: str, url: sa.URL, folder: Path, lease_seconds: float) -> None:
        self.connection = connection
        self._lease_ms = str(round(lease_seconds * 1000))
        self._holder_idle_seconds = max(_HOLDER_IDLE_LEASES * lease_seconds, _LEAST_HOLDER_IDLE_SECONDS)
        options = {key: value for key, value in _CONNECT_DEFAULTS.items() if key not in url.query}
        self._pool = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={**options, "client_encoding": "utf8", "prepare_threshold": None},
            isolation_level="READ COMMITTED",
            pool_size=2,
            max_overflow=-1,
            # The connection that was used last has the statements prepared.
            pool_use_lifo=True,
            pool_reset_on_return=None,
            use_native_hstore=False,
            hide_parameters=True,
        )

    def _take_connection(self, first: Callable[[sa.Connection], T]) -> tuple[sa.Connection, T]:
        """`first` also tests a pooled connection. If that was cut while it was idle, a new one takes its place."""
        while True:
            connection = self.current()._pool.connect()
            driver, was_used = driver_connection(connection), connection.info.get("used")
            connection.info["used"] = True
            try:
                return connection, first(connection)
            except BaseException as error:
                was_cut = isinstance(error, psycopg.Error) and driver.broken
                connection.invalidate()
                connection.close()
                if not (was_used and was_cut):
                    raise

    @contextmanager
    def _opened(self, first: Callable[[sa.Connection], T]) -> Iterator[tuple[sa.Connection, T]]:
        with translating(self.connection):
            connection, answer = self._take_connection(first)
        driver = driver_connection(connection)
        try:
            yield connection, answer
        finally:
            # We roll back here, because the pool would raise or log a traceback over a cut connection.
            if driver.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):
                    driver.rollback()
            if driver.pgconn.transaction_status != TransactionStatus.IDLE:
                connection.invalidate()
            connection.close()

    @contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        with self._opened(lambda connection: prepared.in_one_trip(driver_connection(connection), ";")) as opened:
            yield opened[0]

    @contextmanager
    def reader(self, request: ReadRequest) -> Iterator[Reader]:
        with self._connected() as connection:
            yield PostgresReader(self.connection, driver_connection(connection), request)

    def relay_obstacle(self, query: Sql, columns: Sequence[Column]) -> str | None:
        # The binary form of an array or a composite names types by numbers that differ between databases.
        if column := next((column for column in columns if column.type.kind is Kind.OTHER), None):
            return f'column "{column.name}" is {column.type}, which travels as text'
        return None if query.is_select else "the query is not a SELECT"

    def tables_named(self, name: str) -> list[TableName]:
        with self._connected() as connection, translating(self.connection):
            return tables_named(driver_connection(connection), name)

    def snapshot_support(self) -> SnapshotSupport:
        with self._connected() as connection, translating(self.connection):
            return exported.support(self.connection, driver_connection(connection))

    @contextmanager
    def shared_snapshot(self) -> Iterator[SharedSnapshot]:
        with self._connected() as connection, translating(self.connection):
            driver = driver_connection(connection)
            # A pooler or a firewall may have an idle limit of its own.
            yield SharedSnapshot(exported.export(driver, self._holder_idle_seconds), lambda: driver.execute("SELECT 1"))

    @contextmanager
    def _driver(self) -> Iterator[types.Connection]:
        with self._connected() as connection:
            yield driver_connection(connection)

    def log(self, name: str) -> SourceLog:
        # Most pipelines read no log, and start sooner without its modules.
        from pipelines.engines.postgresql.log import PostgresLog

        return PostgresLog(self.connection, name, self._driver, self._holder_idle_seconds)

    def slots(self) -> list[SlotStatus]:
        from pipelines.engines.postgresql.log import slots

        with self._driver() as driver, translating(self.connection):
            return slots(driver)

    def tables(self, schema: str | None) -> list[SourceTable]:
        with self._connected() as connection, translating(self.connection):
            return list_tables(driver_connection(connection), schema)

    def database_identity(self) -> object:
        """A restored backup has the server's system identifier too, but not the microsecond at which it started."""
        with self.transaction(Access.READ) as session:
            return session.rows("SELECT extract(epoch FROM pg_postmaster_start_time()), current_database()")

    def _begin(self, access: Access, tag: str, connection: sa.Connection) -> PostgresSession:
        connection.begin()
        session = PostgresSession(connection)
        # A process that freezes within a ledger write must not keep its row locks. Longer work has a tag instead.
        idle = self._lease_ms if access is Access.WRITE else "0"
        name = f"tablesync {tag}{snapshots.CHUNK_SUFFIX if access is Access.LOAD else ''}".strip()
        quoted = Escaping(session.driver.pgconn).escape_literal(name.encode()).decode()
        begin, asked_at = _BEGIN.format(name=quoted, lease=self._lease_ms, idle=idle), time.monotonic()
        [(moment, pid)] = prepared.in_one_trip(session.driver, begin)
        session.note_time(moment, asked_at)
        prepared.note_session(session.driver, pid)
        return session

    @contextmanager
    def transaction(self, access: Access, tag: str = "") -> Iterator[Session]:
        with self._opened(partial(self._begin, access, tag)) as (connection, session), translating(self.connection):
            try:
                yield session
                if session.ran_script:
                    session.execute(scripts.COMMIT_AND_STAY)
                else:
                    connection.commit()
            finally:
                if session.ran_script:
                    connection.invalidate()

    def translating(self) -> AbstractContextManager[None]:
        return translating(self.connection)

    def run_outside_transaction(self, script: str, tag: str, seconds: float = 0) -> None:
        with self._connected() as connection, translating(self.connection):
            try:
                scripts.run_alone(driver_connection(connection), Sql(script, self.syntax), f"tablesync {tag}", seconds)
            finally:
                connection.invalidate()

    def end_sessions(self, tag_prefix: str) -> None:
        with self.transaction(Access.READ) as session, suppress(psycopg.errors.InsufficientPrivilege):
            session.rows(_END_SESSIONS, {"prefix": f"tablesync {tag_prefix}"})

    def encode(self, values: pa.Array, column_type: ColumnType) -> pa.Array:
        return types.encode(values)

    def takes_verbatim(self, column_type: ColumnType) -> bool:
        return True
