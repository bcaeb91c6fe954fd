"""A transaction on a SQLite destination."""

import math
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from pipelines.common.sql_lexer import Sql
from pipelines.engines.catalog import Table, TableIdentity, TableName
from pipelines.engines.destination import Guards, Maintenance, Session, Staging
from pipelines.engines.foreign_keys import MissingParentError
from pipelines.engines.source import Statement, qualify, quote, quote_all
from pipelines.engines.sqlite import catalog, types
from pipelines.engines.sqlite.checking import SqliteChecker
from pipelines.engines.sqlite.dialect import SqliteDialect
from pipelines.engines.sqlite.foreign_keys import SqliteForeignKeys
from pipelines.engines.sqlite.widening import SqliteWidener
from pipelines.errors import RefusedDataError, SyncError, UsageError
from pipelines.values.errors import show
from pipelines.values.types import Column, ColumnType, Kind

_SPOOL = TableName("temp", "tablesync_spool")
_CONVERTED_AT_ONCE = 5000
# SQLite asks whether a statement is out of time after this many of its steps, which is a few milliseconds.
_STEPS_BETWEEN_CHECKS = 100_000


def statements(script: str) -> Iterator[str]:
    """The driver's executescript would commit first. SQLite itself says which semicolons end a statement."""
    start = 0
    for token in Sql(script, types.SYNTAX).tokens:
        if token.key == ";" and sqlite3.complete_statement(script[start : token.end]):
            yield script[start : token.end]
            start = token.end
    yield Sql(script[start:], types.SYNTAX).text


class StatementTimer:
    """Stops a statement that runs for too long. SQLite has no such setting."""

    def __init__(self, connection: sqlite3.Connection, seconds: float) -> None:
        self._connection, self._seconds = connection, seconds
        self._deadline = math.inf
        connection.set_progress_handler(self._is_overdue if seconds else None, _STEPS_BETWEEN_CHECKS)

    def _is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds one statement, and the reading of its rows."""
        self._deadline = time.monotonic() + self._seconds
        try:
            yield
        finally:
            self._deadline = math.inf


class SqliteSession(Session):
    dialect = SqliteDialect()
    driver: sqlite3.Connection

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self.staging, self.guards, self.maintenance = SqliteStaging(self), SqliteGuards(self), SqliteMaintenance(self)
        self.foreign_keys = SqliteForeignKeys(self)
        self._timer = StatementTimer(self.driver, 0)

    def now(self) -> datetime:
        return datetime.now(UTC)

    def cursor(self, text: str, arguments: Mapping[str, Any] | None = None) -> Any:
        return self.driver.execute(text, arguments or {})

    def execute(self, text: str, arguments: Mapping[str, Any] | None = None) -> int:
        with self._timer.running():
            return super().execute(text, arguments)

    def rows(self, text: str, arguments: Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
        with self._timer.running():
            return super().rows(text, arguments)

    def texts(self, select: str) -> list[str]:
        """SQLite stores any bytes as text, as when a file in a code page was imported by hand."""
        self.driver.text_factory = lambda stored: stored.decode(errors="replace")
        try:
            return super().texts(select)
        finally:
            self.driver.text_factory = str

    def _set_statement_limit(self, seconds: float) -> None:
        self._timer = StatementTimer(self.driver, seconds)

    def bind(self, sql: Sql, values: Mapping[str, Any], table: Table) -> Statement:
        days = {column.name.casefold() for column in table.columns if column.type.kind is Kind.DATE}
        return types.bind(sql, values, days)

    def run_script(self, script: str) -> None:
        for statement in statements(script):
            if Sql(statement, types.SYNTAX).statement_starts[:1] == ["END"]:
                raise SyncError('A script would end the publish transaction. Give it "transaction": false.')
            self.rows(statement)

    def resolve(self, table: TableName) -> TableName:
        if (table.schema or "main").casefold() != "main":
            raise UsageError(f'SQLite has no schemas, so "{table}" cannot be a table there.')
        found = catalog.find(self.driver, table.name)
        return TableName(None, found[0] if found else table.name)

    def resolve_all(self, tables: Collection[TableName]) -> dict[TableName, TableName]:
        """The catalog has no index, so to look up one name reads all of it."""
        if len(tables) == 1 or any(table.schema for table in tables):
            return super().resolve_all(tables)
        stored = catalog.stored_names(self.driver, [table.name for table in tables])
        return {table: TableName(None, stored[table.name]) for table in tables}

    def exists(self, table: TableName) -> bool:
        return catalog.find(self.driver, table.name) is not None

    def inspect(self, table: TableName) -> Table | None:
        return catalog.inspect(self.driver, table)

    def identities(self, tables: Collection[TableName]) -> dict[TableName, TableIdentity]:
        named = {table.name: table for table in tables}
        rows = catalog.places(self.driver, list(named))
        return {named[name]: TableIdentity(place, f"{place}:{page}") for name, place, page in rows}

    def declare(self, column: Column, *, in_key: bool = False) -> ColumnType:
        return types.column_type(types.native_type(column.type))

    def write(self, table: TableName, columns: Sequence[Column], batch: pa.RecordBatch) -> None:
        names = self.dialect.quote_all(column.name for column in columns)
        insert = f"INSERT INTO {self.dialect.qualify(table)} ({names}) VALUES ({', '.join('?' * len(columns))})"
        self.execute("SAVEPOINT batch")
        try:
            for start in range(0, len(batch), _CONVERTED_AT_ONCE):
                arrays = batch.slice(start, _CONVERTED_AT_ONCE).columns
                values = [
                    types.python_values(array, column.type) for array, column in zip(arrays, columns, strict=True)
                ]
                self.driver.executemany(insert, zip(*values, strict=True))
        except (sqlite3.IntegrityError, sqlite3.DataError) as error:
            self.execute("ROLLBACK TO batch")
            self.execute("RELEASE batch")
            raise RefusedDataError(str(error)) from None
        self.execute("RELEASE batch")

    def checker(self) -> SqliteChecker:
        return SqliteChecker(self)

    def limit_lock_waits(self, seconds: float) -> None:
        """The transaction began with the only lock there is, and readers never wait for it."""

    def lock_out_writers(self, table: Table) -> None:
        """The transaction began with the write lock."""

    def widener(self) -> SqliteWidener:
        return SqliteWidener(self)

    def lock_for_migration(self) -> None:
        """The transaction began with the write lock."""

    def _strictly(self, verb: str, table: Table) -> str:
        # ON CONFLICT IGNORE or REPLACE in the table would drop rows unseen. OR ABORT also overrides the
        # statements of triggers, so it is used only then.
        lenient = Sql(catalog.find(self.driver, table.name.name)[2], types.SYNTAX).has("CONFLICT")
        return f"{verb} OR ABORT" if lenient else verb

    def insert(self, table: Table, columns: Sequence[str], select: str) -> int:
        into = f"{self.dialect.qualify(table.name)} ({self.dialect.quote_all(columns)})"
        return self.execute(f"{self._strictly('INSERT', table)} INTO {into} {select}")

    def update(self, table: Table, assignments: str, staging: TableName, where: str) -> int:
        head = f"{self._strictly('UPDATE', table)} {self.dialect.qualify(table.name)} AS target"
        return self.execute(f"{head} SET {assignments} FROM {self.dialect.qualify(staging)} AS source WHERE {where}")

    def delete(self, table: Table, where: Statement) -> int:
        if table.refers_to_itself:
            # ON DELETE RESTRICT is otherwise checked row by row.
            self.foreign_keys.defer()
        return super().delete(table, where)


class SqliteStaging(Staging):
    def begin_load(self, staging: TableName) -> TableName:
        """There is one writer at a time, so a chunk gathers its rows in a temporary table while its source is read."""
        found = catalog.find(self._driver, staging.name)
        if found is None:
            raise SyncError(f"The staging table {staging} is gone.")
        self._session.execute(f"CREATE TABLE {self._session.dialect.qualify(_SPOOL)} {found[2][found[2].index('(') :]}")
        # Leave the snapshot of the main file, which would keep its log from being reused.
        self._session.execute("COMMIT")
        self._session.execute("BEGIN")
        return _SPOOL

    def end_load(self, staging: TableName) -> None:
        self._session.execute("COMMIT")
        self._session.execute("BEGIN IMMEDIATE")
        dialect = self._session.dialect
        self._session.execute(f"INSERT INTO main.{dialect.quote(staging.name)} SELECT * FROM {dialect.qualify(_SPOOL)}")


class SqliteMaintenance(Maintenance):
    @contextmanager
    def emptied(self, table: Table, *, will_reindex: bool) -> Iterator[None]:
        # Without a WHERE, SQLite frees the pages and visits no row.
        self._session.execute(f"DELETE FROM {self._session.dialect.qualify(table.name)}")
        yield

    def reindex(self, table: TableName) -> None:
        self._session.execute(f"REINDEX main.{self._session.dialect.quote(table.name)}")

    def count_indexes(self, table: TableName) -> int:
        return self._session.count("pragma_index_list(:table)", {"table": table.name})


class SqliteGuards(Guards):
    @contextmanager
    def naming_violations(self, table: Table, staging: TableName, key: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            message = f"{str(error).rstrip('.')}."
            violations = _Violations(self._session, table, staging, key)
            if "FOREIGN KEY" in message:
                violations.raise_missing_parent()
            error.args = (f"{message} {next(violations.duplicates(message), '')}".strip(),)
            raise


class _Violations:
    """Finds the staged values behind a broken unique or foreign key, which SQLite's own messages leave out."""

    def __init__(self, session: Session, table: Table, staging: TableName, key: Sequence[str]) -> None:
        self._session, self._table, self._key = session, table, key
        self._staging_name, self._staging = staging, qualify(staging)
        names = session.rows("SELECT name FROM pragma_table_info(:table)", {"table": staging.name})
        self._staged = {name for (name,) in names}

    def duplicates(self, message: str) -> Iterator[str]:
        table = qualify(self._table.name)
        for unique in self._table.unique_keys:
            listed = ", ".join(f"{self._table.name}.{name}" for name in unique)
            if not message.endswith(f"UNIQUE constraint failed: {listed}.") or not self._staged.issuperset(unique):
                continue
            if values := self._first(unique, f"1 GROUP BY {quote_all(unique)} HAVING COUNT(*) > 1"):
                yield f"Several loaded rows have {values}."
            another = f"({quote_all(self._key, 'other')}) IS NOT ({quote_all(self._key, 'source')})" if self._key else 1
            if values := self._first(unique, f"EXISTS ({_matching(table, unique, unique)} AND {another})"):
                yield f"Another row already has {values}."

    def raise_missing_parent(self) -> None:
        foreign_keys = self._session.foreign_keys
        for key in foreign_keys.of([self._table.name]):
            has_own_parents = key.parent == key.child and self._staged.issuperset(key.parent_columns)
            if self._staged.issuperset(key.child_columns) and (
                orphan := foreign_keys.find_orphan(key, self._staging, self._staging_name if has_own_parents else None)
            ):
                raise MissingParentError(orphan, key.child.name, key.parent.name) from None

    def _first(self, columns: Sequence[str], condition: str) -> str:
        present = " AND ".join(f"source.{quote(name)} IS NOT NULL" for name in columns)
        select = f"SELECT {quote_all(columns, 'source')} FROM {self._staging} AS source WHERE {present} AND {condition}"
        values = self._session.first(select)
        return ", ".join(f"{name}={show(value)}" for name, value in zip(columns, values, strict=True)) if values else ""


def _matching(table: str, stored: Sequence[str], staged: Sequence[str]) -> str:
    return f"SELECT 1 FROM {table} AS other WHERE ({quote_all(stored, 'other')}) = ({quote_all(staged, 'source')})"
