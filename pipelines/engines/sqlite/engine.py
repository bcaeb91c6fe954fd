"""Opens a SQLite file, as a source and as a destination."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from pipelines.common.sql_lexer import Sql
from pipelines.engines.catalog import SourceTable, TableName
from pipelines.engines.destination import LEFT_OPEN, Access, Engine, Session
from pipelines.engines.source import Reader, ReadRequest, SnapshotKind, SnapshotSupport
from pipelines.engines.sqlite import types
from pipelines.engines.sqlite.catalog import list_tables, tables_named
from pipelines.engines.sqlite.reader import SqliteReader, translating
from pipelines.engines.sqlite.session import SqliteSession, StatementTimer, statements
from pipelines.engines.transactions import Transactions
from pipelines.errors import ConfigError, SyncError
from pipelines.values.types import TEMPORAL, ColumnType, Kind

# A write waits behind every other table's publish. A chunk waits longest, since it has the most to lose.
_WAIT_SECONDS = 60
_CHUNK_WAIT_MS = 600_000


class SqliteEngine(Engine):
    name = types.NAME
    syntax = types.SYNTAX
    before_path = r"^sqlite(\+\w+)?:///(file:)?+"
    loosely_typed = True
    # Empty text and numbers sort before every date.
    no_date = "{0} IS NULL OR {0} < '0001-'"
    comparison = staticmethod(types.comparison)
    dialect = SqliteSession.dialect
    encode = staticmethod(types.encode)

    def __init__(self, connection: str, url: sa.URL, folder: Path, lease_seconds: float) -> None:
        if url.database in (None, "", ":memory:"):
            raise ConfigError(
                f'Connection "{connection}" needs a file: sqlite:///relative.db or sqlite:////absolute.db.'
            )
        self.connection = connection
        self._path = folder / Path(str(url.database).removeprefix("file:")).expanduser()
        self._readers, self._pool = (
            sa.create_engine("sqlite://", creator=opener, poolclass=sa.NullPool, hide_parameters=True)
            for opener in (self._open_to_read, self._open_to_write)
        )
        self._transactions = Transactions(connection, self._begin_reading)

    def _open(self, mode: str) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode={mode}"
        return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=_WAIT_SECONDS, check_same_thread=False)

    def _open_to_read(self) -> sqlite3.Connection:
        """A destination that was never written to reads as empty, and looking at it creates no file."""
        return self._open("rw" if self._path.exists() else "memory")

    def _open_to_write(self) -> sqlite3.Connection:
        if not self._path.parent.is_dir():
            raise SyncError(f"{self.connection}: the folder {self._path.parent} does not exist.")
        connection = self._open("rwc")
        try:
            _use_write_ahead_log(connection)
            connection.execute("PRAGMA foreign_keys = ON")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _require_file(self) -> None:
        if not self._path.is_file():
            raise SyncError(f"{self.connection}: there is no database file at {self._path}.")

    def database_identity(self) -> object | None:
        if not self._path.is_file():
            return None
        found = self._path.stat()
        return found.st_dev, found.st_ino

    def tables_named(self, name: str) -> list[TableName]:
        self._require_file()
        with translating(self.connection), closing(self._open("ro")) as connection:
            return tables_named(connection, name)

    def quote_strictly(self, name: str) -> str:
        """SQLite takes a name in double quotes for a text if no column has it."""
        return "`" + name.replace("`", "``") + "`"

    def tables(self, schema: str | None) -> list[SourceTable]:
        self._require_file()
        with translating(self.connection), closing(self._open("ro")) as connection:
            return list_tables(connection, schema)

    def _source_connection(self) -> closing[sqlite3.Connection]:
        self._require_file()
        with translating(self.connection):
            return closing(self._open("ro"))

    @contextmanager
    def reader(self, reading: ReadRequest) -> Iterator[Reader]:
        token = reading.snapshot
        with self._transactions.borrow(token) if token else self._source_connection() as connection:
            yield SqliteReader(self.connection, connection, reading.query, reading.values, in_transaction=bool(token))

    def snapshot_support(self) -> SnapshotSupport:
        with self._source_connection() as connection, translating(self.connection):
            [(journal,)] = connection.execute("PRAGMA journal_mode")
        reason = f"One reader reads {self.connection} in one transaction, because SQLite cannot share a snapshot."
        if journal != "wal":
            reason += " Its writers wait until that ends. To let them go on, run PRAGMA journal_mode = WAL on the file."
        return SnapshotSupport(SnapshotKind.ONE_READER, reason)

    def one_transaction(self, queries: Sequence[Sql]) -> AbstractContextManager[str]:
        return self._transactions.hold(queries)

    @contextmanager
    def _begin_reading(self, _: Sequence[Sql]) -> Iterator[sqlite3.Connection]:
        with self._source_connection() as connection:
            with translating(self.connection):
                connection.execute("BEGIN")
                # The first read takes the snapshot.
                connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
            yield connection

    @contextmanager
    def transaction(self, access: Access, tag: str = "") -> Iterator[Session]:
        pool = self._readers if access is Access.READ else self._pool
        with translating(self.connection), pool.begin() as connection:
            session = SqliteSession(connection)
            if access is Access.LOAD:
                session.execute(f"PRAGMA busy_timeout = {_CHUNK_WAIT_MS}")
            session.execute("BEGIN" if access in (Access.READ, Access.LOAD) else "BEGIN IMMEDIATE")
            yield session

    def translating(self) -> AbstractContextManager[None]:
        return translating(self.connection)

    def run_outside_transaction(self, script: str, tag: str, seconds: float = 0) -> None:
        with translating(self.connection), closing(self._open_to_write()) as connection:
            timer = StatementTimer(connection, seconds)
            for statement in statements(script):
                with timer.running():
                    connection.execute(statement).fetchall()
            if connection.in_transaction:
                raise SyncError(LEFT_OPEN)

    def end_sessions(self, tag_prefix: str) -> None:
        """SQLite cannot end another process's transaction. Chunks hold the write lock only briefly for that reason."""

    def decode(self, values: pa.Array, column_type: ColumnType) -> pa.Array:
        return values

    def takes_verbatim(self, column_type: ColumnType) -> bool:
        unlimited_text = column_type.kind is Kind.TEXT and column_type.size is None
        return unlimited_text or column_type.kind in TEMPORAL | {Kind.ANY, Kind.BINARY}

    def adapt(self, target: ColumnType, source: ColumnType) -> ColumnType:
        """A timestamp is text here, so any timestamp column can keep an offset."""
        zoned = (source.kind, target.kind) == (Kind.INSTANT, Kind.TIMESTAMP)
        return replace(target, kind=Kind.INSTANT) if zoned else target


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """In this mode readers and the writer do not block each other. The switch itself ignores the busy timeout."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
        else:
            return
