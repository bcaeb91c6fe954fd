"""What a database must offer to be a destination and to hold a ledger.

An `Engine` opens transactions, and each transaction is a `Session`. SQL text comes from the engine's `Dialect`.
A session has four parts, of which an engine overrides what it needs: `Staging`, `Guards`, `Maintenance` and
`ForeignKeys`. `Swapper` is an optional part that makes a refresh quicker.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from pipelines.common.sql_lexer import Sql
from pipelines.engines.catalog import Table, TableIdentity, TableName
from pipelines.engines.checking import Checker
from pipelines.engines.dialect import Dialect
from pipelines.engines.foreign_keys import ForeignKeys
from pipelines.engines.source import RelayBlock, SourceEngine, Statement
from pipelines.values.types import Column, ColumnType

if TYPE_CHECKING:
    from pipelines.engines.widening import Widener

LEFT_OPEN = "The script began a transaction and did not commit it, so that work was undone. End it with COMMIT."


def work_table(staging: TableName, number: int) -> TableName:
    """Names a table in which a publish collects keys. They are numbered from 0, and dropped with the staging table."""
    return TableName(staging.schema, f"{staging.name}_keys{number}")


def driver_connection(connection: sa.Connection) -> Any:
    return connection.connection.driver_connection


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    message: str


class Refresh(NamedTuple):
    """Staged rows that are to replace all rows of a table."""

    table: Table
    staging: TableName
    columns: Sequence[str]
    rows: int
    # This transaction has deleted duplicates from the staging table.
    deduplicated: bool
    # If a reader holds the table, the Swapper declines and does not raise LockTimeoutError.
    avoids_readers: bool


class Merge(NamedTuple):
    """Staged rows, one for each key, that are to update or join a table. Its SQL calls them `source` and `target`."""

    table: Table
    staging: TableName
    rows: int
    key: Sequence[str]
    joins: str
    differs: str
    assignments: str
    inserted: Sequence[str]


class Access(Enum):
    READ = auto()
    # A short write to the ledger.
    WRITE = auto()
    # A chunk: Session.begin_load, batches, Session.end_load, then the chunk's record.
    LOAD = auto()
    PUBLISH = auto()


class Swapper(ABC):
    """Replaces all rows of one table more quickly than DELETE and INSERT. A method that returns False did nothing."""

    @abstractmethod
    def obstacle(self) -> str | None:
        """Says why a shadow table cannot take the table's place, or gives None if it can."""

    @abstractmethod
    def create_shadow(self, shadow: TableName) -> None:
        """Creates a staging table that can later take the table's place."""

    @abstractmethod
    def index_shadow(self, shadow: TableName) -> bool:
        """Builds the table's indexes on the shadow table ahead of the swap, unless its rows violate one."""

    @abstractmethod
    def swap(self, refresh: Refresh) -> bool:
        """Puts the staging table in the table's place, if that is safe."""

    @abstractmethod
    def truncate_and_copy(self, refresh: Refresh) -> bool:
        """Refills the table itself, if that is safe."""

    @abstractmethod
    def undo_if_written(self) -> bool:
        """Undoes `swap` or `truncate_and_copy`, and all that followed, if a script has written to the table since."""


class LedgerSession(ABC):
    """The part of a transaction that the ledger needs. The ledger's own statements go through `sql`."""

    def __init__(self, connection: sa.Connection) -> None:
        self.sql = connection

    @abstractmethod
    def now(self) -> datetime: ...

    def fetch(self, statement: sa.Executable, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Runs a statement that was built once, with a `bindparam` for each value and none for a list."""
        return [dict(row) for row in self.sql.execute(statement, values).mappings()]

    def change(self, statement: sa.Executable, values: Mapping[str, Any]) -> int:
        """Does as `fetch` does, and counts the changed rows. A value that is named as a column is written to it."""
        return self.sql.execute(statement, values).rowcount

    def insert_all(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Each row has a value for every column."""
        self.sql.execute(sa.insert(table), rows)

    def insert_if_absent(self, table: sa.Table, values: Mapping[str, Any]) -> bool:
        try:
            with self.tolerating_duplicate_key():
                self.sql.execute(sa.insert(table), values)
        except sa.exc.IntegrityError:
            return False
        return True

    def tolerating_duplicate_key(self) -> AbstractContextManager[object]:
        """Keeps the transaction usable if the one INSERT within it meets a key that is taken."""
        return self.sql.begin_nested()

    @abstractmethod
    def resolve(self, table: TableName) -> TableName:
        """Gives the name as the catalog has it, or as it will once the table is created."""

    @abstractmethod
    def exists(self, table: TableName) -> bool: ...

    def has_schema(self, schema: str) -> bool:
        return True

    def schemas_with(self, table: str) -> list[str]:
        """Gives the schemas in which this login can see a table of that name."""
        return []

    def may_read(self, table: TableName) -> bool:
        """An engine that shows a login tables on which it has no right overrides this."""
        return self.exists(table)

    def may_keep_tables_in(self, schema: str) -> bool:
        """Tells whether this login can create and use tables in the schema, and create the schema if it is missing."""
        return False

    def ensure_schema(self, schema: str | None) -> None:  # noqa: B027
        """Creates the schema if it is missing. An engine that has schemas overrides this."""

    @abstractmethod
    def lock_for_migration(self) -> None: ...


class Session(LedgerSession):
    """One transaction on a destination, so that rows and ledger commit together."""

    dialect: ClassVar[Dialect]
    maintenance: "Maintenance"
    foreign_keys: ForeignKeys
    # The constraint for a key that can hold NULL.
    nullable_key = "UNIQUE"

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self.driver = driver_connection(connection)
        self.staging, self.guards = Staging(self), Guards(self)
        self.statement_seconds: float = 0

    # Running statements.

    @abstractmethod
    def cursor(self, text: str, arguments: Mapping[str, Any] | None = None) -> Any:
        """Runs a statement as written, and gives the driver's cursor."""

    def execute(self, text: str, arguments: Mapping[str, Any] | None = None) -> int:
        return int(self.cursor(text, arguments).rowcount)

    def execute_all(self, statements: Iterable[str]) -> None:
        for statement in statements:
            self.execute(statement)

    def rows(self, text: str, arguments: Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
        return list(self.cursor(text, arguments).fetchall())

    def texts(self, select: str) -> list[str]:
        """Reads one column of text for people to see. Bytes that are no characters come as U+FFFD."""
        return [text for (text,) in self.rows(select)]

    def unless_refused(self) -> AbstractContextManager[None]:
        """Undoes the block and goes on, if it meets text that the database's encoding cannot hold."""
        return nullcontext()

    def first(self, select: str, arguments: Mapping[str, Any] | None = None) -> tuple[Any, ...] | None:
        return next(iter(self.rows(self.dialect.limited(select, 1), arguments)), None)

    def count(self, rows: str, arguments: Mapping[str, Any] | None = None) -> int:
        return int(self.rows(f"SELECT {self.dialect.count_rows} FROM {rows}", arguments)[0][0])

    @abstractmethod
    def bind(self, sql: Sql, values: Mapping[str, Any], table: Table) -> Statement:
        """Binds a condition on the table. A window must select the same rows here as in a query of this engine."""

    @abstractmethod
    def run_script(self, script: str) -> None: ...

    @abstractmethod
    def limit_lock_waits(self, seconds: float) -> None: ...

    @abstractmethod
    def checker(self) -> Checker: ...

    def limit_statements(self, seconds: float) -> None:
        """Makes the engine stop each later statement of this transaction after this long. 0 lifts the limit."""
        if seconds != self.statement_seconds:
            self._set_statement_limit(seconds)
            self.statement_seconds = seconds

    @abstractmethod
    def _set_statement_limit(self, seconds: float) -> None: ...

    # Reading the catalog.

    def resolve_all(self, tables: Collection[TableName]) -> dict[TableName, TableName]:
        return {table: self.resolve(table) for table in tables}

    @abstractmethod
    def inspect(self, table: TableName) -> Table | None: ...

    @abstractmethod
    def identities(self, tables: Collection[TableName]) -> dict[TableName, TableIdentity]:
        """Takes resolved names, and leaves out the tables that do not exist. It reads the catalog alone."""

    @abstractmethod
    def declare(self, column: Column, *, in_key: bool = False) -> ColumnType:
        """Gives the type that a new column needs to hold this one's values."""

    # Writing.

    def create_table(self, table: Table) -> None:
        self.ensure_schema(table.name.schema)
        self.execute(self.dialect.create_table(table, self.nullable_key))

    @abstractmethod
    def write(self, table: TableName, columns: Sequence[Column], batch: pa.RecordBatch) -> None:
        """Writes all of the encoded batch, or raises RefusedDataError and leaves the transaction usable."""

    @abstractmethod
    def lock_out_writers(self, table: Table) -> None:
        """Keeps others from changing the table, or adding a child to one of its rows, until the commit."""

    def lock_for_insert(self, table: Table) -> None:
        """Takes the lock that `insert` would take."""
        self.lock_out_writers(table)

    @abstractmethod
    def insert(self, table: Table, columns: Sequence[str], select: str) -> int:
        """Keeps the given identity values, and drops no row."""

    @abstractmethod
    def update(self, table: Table, assignments: str, staging: TableName, where: str) -> int:
        """Updates the table, as `target`, from the staging table, as `source`. It drops no row."""

    def merge(self, merge: Merge) -> tuple[int, int] | None:
        """Counts the rows that one statement has inserted and updated. None leaves it to `update` and `insert`."""
        return None

    def delete(self, table: Table, where: Statement) -> int:
        """Deletes from the table, as `target`. A row may go together with the rows of the table that refer to it."""
        target = f"{self.dialect.qualify(table.name)} AS target"
        return self.execute(f"DELETE FROM {target} WHERE {where.text}", where.arguments)

    @abstractmethod
    def widener(self) -> "Widener": ...

    def swapper(self, table: TableName) -> Swapper | None:
        return None


class SessionPart:
    """A method with no body is a step that only some engines need."""

    def __init__(self, session: Session) -> None:
        self._session, self._driver = session, session.driver


class Staging(SessionPart):
    """Creates, fills and drops staging tables. By default a chunk's batches commit together with its record."""

    def create(self, table: Table) -> None:
        self._session.create_table(table)

    def drop(self, staging: TableName) -> None:
        """Never call this within a publish: where DDL commits, it would publish a stale worker's rows unfenced."""
        self._session.execute(f"DROP TABLE IF EXISTS {self._session.dialect.qualify(staging)}")
        number = 0
        while self._session.exists(work_table(staging, number)):
            self._session.execute(f"DROP TABLE {self._session.dialect.qualify(work_table(staging, number))}")
            number += 1

    def begin_load(self, staging: TableName) -> TableName:
        """Gives the table to write a chunk's batches to."""
        return staging

    def relay(self, table: TableName, columns: Sequence[Column], blocks: Iterator[RelayBlock]) -> int | None:
        """Writes and counts, undecoded, all that Reader.relayed gives. It gives None if it wrote nothing."""
        return None

    def set_savepoint(self) -> None:
        """Call it after `begin_load`, if the chunk's batches may have to be taken back."""
        self._session.execute("SAVEPOINT tablesync_chunk")

    def undo_batches(self) -> None:
        """Takes back the batches that were written since `set_savepoint`."""
        self._session.execute("ROLLBACK TO SAVEPOINT tablesync_chunk")

    def end_load(self, staging: TableName) -> None:
        """Makes the batches written since `begin_load` count as staged when this transaction commits."""

    def discard_unrecorded_rows(self, staging: TableName) -> None:
        """Leaves only the rows of recorded chunks, on an engine whose batches commit before their chunk does."""


class Guards(SessionPart):
    """Refuses or explains what only this engine can get wrong."""

    def require_unmasked(self, table: TableName, columns: Collection[str]) -> None:
        """Raises if this login would read masks for the stored values. Call it before they are copied or shown."""

    def require_all_rows(self, table: TableName, *, to_change: bool) -> None:
        """Raises if row security can keep the login from reading some rows, or with `to_change` from changing them."""

    def review(self, tables: Collection[TableName], ledger: TableName, staging_schema: str | None) -> Iterator[Finding]:
        """Tells what a DBA should know before these tables are loaded, such as missing rights."""
        return iter(())

    def naming_violations(self, table: Table, staging: TableName, key: Sequence[str]) -> AbstractContextManager[None]:
        """Adds the values that violated a constraint to the error, where the engine does not. `key` is a merge's."""
        return nullcontext()


class Maintenance(SessionPart, ABC):
    """Does the work around a publish's writes: emptying the table, tuning the planner, sequences and indexes."""

    @contextmanager
    def emptied(self, table: Table, *, will_reindex: bool) -> Iterator[None]:
        """Removes every row, for a block that inserts the new ones."""
        self._session.delete(table, Statement("1 = 1"))
        yield

    def looking_up(self, table: Table, key: Sequence[str], rows: int) -> AbstractContextManager[None]:
        """Tunes the planner for statements that only find each of `rows` staged keys in the table and write its row."""
        return nullcontext()

    def advance_generated_ids(self, table: Table, columns: Sequence[str]) -> None:
        """Moves sequences past the ids that were loaded, on an engine that does not do so by itself."""

    @abstractmethod
    def reindex(self, table: TableName) -> None: ...

    @abstractmethod
    def count_indexes(self, table: TableName) -> int:
        """Counts the indexes that `reindex` rebuilds."""


class Engine(SourceEngine):
    """A database that can also be a destination and hold a ledger."""

    dialect: ClassVar[Dialect]
    # The connections that write.
    _pool: sa.Engine

    def close(self) -> None:
        self._pool.dispose()

    def database_identity(self) -> object | None:
        """Gives a value that is equal for any two URLs of one database, or None if the engine cannot tell."""
        return None

    def retire(self) -> None:
        sa.event.listen(self._pool, "checkin", lambda _, record: record.invalidate())
        super().retire()

    @abstractmethod
    def transaction(self, access: Access, tag: str = "") -> AbstractContextManager[Session]:
        """Commits unless the block raises. Driver errors leave it as SyncErrors. `tag` is for end_sessions."""

    @abstractmethod
    def translating(self) -> AbstractContextManager[None]:
        """Turns the driver's errors into SyncErrors, for a caller that must catch one within a transaction."""

    @abstractmethod
    def run_outside_transaction(self, script: str, tag: str, seconds: float = 0) -> None:
        """`seconds` limits each statement, as Session.limit_statements does."""

    @abstractmethod
    def end_sessions(self, tag_prefix: str) -> None:
        """Ends the transactions of a frozen or cancelled attempt, whose locks would block its successor."""

    @abstractmethod
    def encode(self, values: pa.Array, column_type: ColumnType, /) -> pa.Array:
        """Puts converted values in the form that Session.write takes, or raises ConversionError."""

    @abstractmethod
    def takes_verbatim(self, column_type: ColumnType, /) -> bool:
        """Says whether values from a column declared the same way can be written as they were read."""

    def adapt(self, target: ColumnType, source: ColumnType) -> ColumnType:
        """Gives the type that a destination column has in effect for values of this source type."""
        return target

    def table_in_sql(self, text: str) -> str:
        name = TableName.parse(text)
        with self.transaction(Access.READ) as session:
            return self.qualify(session.resolve(name))

    def ddl_dialect(self) -> sa.Dialect:
        return self._pool.dialect
