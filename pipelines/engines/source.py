"""What a database must offer to be a source, and the pieces of SQL that all engines share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

import pyarrow as pa

from pipelines.common.sql_lexer import Sql, Syntax
from pipelines.engines.activity import Activity
from pipelines.engines.catalog import SourceTable, TableName
from pipelines.errors import SyncError
from pipelines.values.types import Column, ColumnType

if TYPE_CHECKING:
    from pipelines.engines.source_log import SlotStatus, SourceLog

# A batch ends at this size even if it has fewer rows than asked for, so that large values keep memory flat.
BATCH_BYTES = 8 * 1024 * 1024


class Quoting:
    """Writes names and strings as standard SQL does."""

    name_quote = '"'

    def quote(self, name: str) -> str:
        return self.name_quote + name.replace(self.name_quote, 2 * self.name_quote) + self.name_quote

    def quote_all(self, names: Iterable[str], alias: str = "") -> str:
        return ", ".join(f"{alias}.{self.quote(name)}" if alias else self.quote(name) for name in names)

    def qualify(self, table: TableName) -> str:
        return f"{self.quote(table.schema)}.{self.quote(table.name)}" if table.schema else self.quote(table.name)

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"


_STANDARD = Quoting()
quote, quote_all, qualify, literal = _STANDARD.quote, _STANDARD.quote_all, _STANDARD.qualify, _STANDARD.literal


@dataclass(frozen=True)
class Statement:
    text: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class KeyRange:
    """The values from `low` up to but not including `high`. The range with no lower end also holds NULL."""

    column: str
    low: Any = None
    high: Any = None

    def condition(self, low: str, high: str, quote_name: Callable[[str], str] = quote) -> str:
        column = f"q.{quote_name(self.column)}"
        if self.low is None:
            return f"({column} < {high} OR {column} IS NULL)"
        return f"{column} >= {low}" if self.high is None else f"{column} >= {low} AND {column} < {high}"


@dataclass(frozen=True)
class KeyList:
    """The rows that have one of these keys. Its columns are named, and hold raw values, as the reader's batches do."""

    keys: pa.RecordBatch


KeyFilter = KeyRange | KeyList


def as_range(key_filter: KeyFilter | None) -> KeyRange | None:
    """Only the reader of an engine that has a log is ever given a KeyList."""
    assert not isinstance(key_filter, KeyList)
    return key_filter


class RowHash(NamedTuple):
    """SQL with which a source hashes its rows. In a template, {} stands for a hash."""

    # This is a whole number of 56 to 64 evenly spread bits, perhaps with a sign, over columns of the alias `q`.
    value: str
    # This sums many hashes exactly, or modulo 2 ** 64, in a form that `Reader.aggregate` fetches whole.
    total: str
    # This gives the remainder after a division by the second {}. It is never negative.
    remainder: str
    # This gives a value of an integer column, which is not negative, in a type that `remainder` takes.
    whole: str = "{}"
    # This ends the subquery that computes `value`, where the server would otherwise plan its sum badly.
    fence: str = ""


class Where(NamedTuple):
    """The rows of a key range that also meet a condition on the alias `q`. The condition has no parameters."""

    key_range: KeyRange | None = None
    condition: str = ""

    def clause(self, range_condition: str) -> str:
        conditions = " AND ".join(filter(None, [range_condition, self.condition]))
        return conditions and f"WHERE {conditions}"


class Aggregation(NamedTuple):
    """Stands for `SELECT numbers FROM opening (the query) q WHERE ... closing`, whose values are whole numbers."""

    numbers: Sequence[str]
    opening: str = ""
    closing: str = ""

    @property
    def before(self) -> str:
        return f"SELECT {', '.join(aliased(dict(enumerate(self.numbers)), 'n'))} FROM {self.opening}".rstrip()


def aliased(expressions: Mapping[Any, str], prefix: str = "") -> list[str]:
    return [f"{expression} AS {prefix}{name}" for name, expression in expressions.items()]


@dataclass(frozen=True)
class ReadRequest:
    """A query, with its parameters and the settings that it runs under."""

    query: Sql
    values: Mapping[str, Any] = field(default_factory=dict)
    zone: str = "UTC"
    # The limit in seconds, or 0 for none. TimedReader enforces it, so an engine need not.
    timeout: float = 0
    # This is a token from SourceEngine.shared_snapshot or SourceEngine.one_transaction.
    snapshot: str | None = None


class SnapshotKind(StrEnum):
    """Says how several queries can read a source as of one moment."""

    # Any connection in any process can read the snapshot.
    SHARED = "shared"
    # The snapshot is one transaction on one connection, so the queries run one after the other.
    ONE_READER = "one reader"
    NONE = "none"


class SnapshotSupport(NamedTuple):
    kind: SnapshotKind
    # This sentence says what the source offers, or why it offers nothing and how to change that.
    reason: str


class SharedSnapshot(NamedTuple):
    token: str
    # Where the snapshot lasts only as long as a session, this keeps that session in use. It raises once it has ended.
    keep_alive: Callable[[], object] | None = None


class RelayBlock(NamedTuple):
    """Rows in their engine's own format, which a destination of the same engine loads without decoding."""

    data: bytes
    rows: int


class PathKind(StrEnum):
    """The ways from a source to a staging table, quickest first."""

    # The source's bytes are passed on, and never parsed.
    RELAY = "relay"
    # Whole columns become Arrow arrays.
    ARROW = "arrow"
    # Each value becomes a Python object first.
    ROW_BY_ROW = "row by row"


class ReadPath(NamedTuple):
    kind: PathKind
    # This clause says why. On the slow path, it names the column or the driver that causes it.
    reason: str


class EstimatedBounds(list[Any]):
    """Chunk bounds that Reader.every_nth found without counting the rows between them. Some row has each value."""


class Reader(ABC):
    """Reads one query on one open, read-only connection."""

    @abstractmethod
    def describe(self) -> list[Column]: ...

    def column_names(self) -> list[str]:
        """Gives the names even where `describe` refuses a column's type."""
        return [column.name for column in self.describe()]

    def never_null(self) -> set[str]:
        """Names the columns that a constraint of the source keeps free of NULL. `describe` gives only a good guess."""
        return set()

    @abstractmethod
    def can_wrap(self) -> bool:
        """Tells whether the query can be a subquery in a FROM clause, which chunking needs."""

    @abstractmethod
    def leads_index(self, column: str) -> bool: ...

    @abstractmethod
    def every_nth(self, column: str, step: int, limit: int) -> list[Any]:
        """Gives the column's first value and each `step`th after it, in order and in a form that KeyRange takes.

        A reader may take a later row than each `step`th, but an earlier one only in EstimatedBounds.
        """

    @abstractmethod
    def sql(self, key_filter: KeyFilter | None) -> Statement: ...

    @abstractmethod
    def batches(self, columns: Sequence[Column], key_filter: KeyFilter | None, rows: int) -> Iterator[pa.RecordBatch]:
        """Yields the raw values for SourceEngine.decode. It fails if the query's columns have changed."""

    def tentative_batches(
        self, columns: Sequence[Column], key_filter: KeyFilter | None, rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Yields what `batches` does, but faster. It may raise ReadAgainError at any point."""
        raise NotImplementedError

    def read_path(self) -> ReadPath:
        """Says how a chunk would read the query. It reads no row."""
        return ReadPath(PathKind.ROW_BY_ROW, "the driver has no other way")

    def checksum_read_path(self) -> ReadPath:
        """Says how `tentative_batches_with` would."""
        return self.read_path()

    def relayed(
        self, columns: Sequence[Column], chosen: Sequence[str], key_filter: KeyFilter | None, rows: int
    ) -> Generator[RelayBlock]:
        """Gives the chosen columns in the engine's own format, unless SourceEngine.relay_obstacle names one."""
        raise NotImplementedError

    def row_hash(self, columns: Sequence[str]) -> RowHash:
        """Any change to a value that `batches` gives must change the hash. Raises if a column cannot be hashed."""
        raise SyncError('This source cannot hash its rows. Use "cursor" for source.changes, or leave that out.')

    def check_unmasked(self, row_hash: RowHash) -> None:  # noqa: B027
        """Raises if the server would hide this hash from the login."""

    def column_sql(self, name: str) -> str:
        """Writes a column of the alias `q`."""
        return f"q.{quote(name)}"

    def aggregate(self, aggregation: Aggregation, where: Where) -> Sequence[Sequence[Any]]:
        """Gives each number in any form that `int` takes, or None. A reader with `row_hash` must have this."""
        raise NotImplementedError

    def batches_with(
        self, columns: Sequence[Column], numbers: Mapping[str, str], where: Where, rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Yields what `batches` does, and after it a named column of whole numbers for each SQL expression."""
        raise NotImplementedError

    def tentative_batches_with(
        self, columns: Sequence[Column], numbers: Mapping[str, str], where: Where, rows: int
    ) -> Iterator[pa.RecordBatch]:
        """It may raise ReadAgainError. Keys are stored as they arrive, so its raw values must be the same."""
        return self.batches_with(columns, numbers, where, rows)

    def replication_lag(self) -> timedelta:
        """Tells how far this source may be behind its primary. Call it before reading."""
        return timedelta()

    def clock(self) -> datetime | None:
        """Gives the server's time, or None if there is no server or no common way to ask it."""
        return None

    def activity(self) -> Activity:
        """Lists the transactions that are open at this moment, apart from our own readers."""
        return Activity(None)

    def is_rowversion(self, column: Column) -> bool:
        """Tells whether a binary column can be one that the server numbers with each change."""
        return False

    def outside_snapshot(self) -> list[str]:
        """Names what the query reads that no snapshot covers, such as a foreign table or a MyISAM table."""
        return []

    @abstractmethod
    def interrupt(self) -> None:
        """Stops the running query. Another thread calls it, perhaps many times, and also when nothing runs."""


class SourceEngine(ABC):
    """A database to read from. The constructor takes (connection, url, folder, lease_seconds) and opens nothing."""

    name: ClassVar[str]
    syntax: ClassVar[Syntax]
    # Each value has a type of its own, whatever its column declares, and arrives in Arrow with that type.
    loosely_typed: ClassVar[bool] = False
    # The engine's readers implement `relayed`.
    relays: ClassVar[bool] = False
    # Its `log` creates a slot, which keeps the log until somebody removes it.
    has_slots: ClassVar[bool] = False
    # This pattern matches whatever stands just before a file's path in the engine's URLs.
    before_path: ClassVar[str | None] = None
    # This condition finds the rows in which a date column, which is {0}, has no date.
    no_date: ClassVar[str] = "{0} IS NULL"
    # The registry sets this if the URL is read from files. It gives the engine with the latest login to this database.
    find_successor: Callable[[], "SourceEngine | None"] | None = None
    # An index on one column also holds the rows in which that is NULL.
    indexes_nulls: ClassVar[bool] = True

    connection: str
    # Its readers implement `tentative_batches`, and the connection's arrayFetch allows that.
    reads_tentatively = False

    @abstractmethod
    def reader(self, request: ReadRequest) -> AbstractContextManager[Reader]: ...

    @abstractmethod
    def decode(self, values: pa.Array, column_type: ColumnType) -> pa.Array: ...

    @abstractmethod
    def tables(self, schema: str | None) -> list[SourceTable]:
        """Lists the tables and views of a schema, or of the login's default schema, sorted by name."""

    @abstractmethod
    def tables_named(self, name: str) -> list[TableName]:
        """Lists the tables and views of every schema that have this name in any letter case."""

    def quote(self, name: str) -> str:
        return quote(name)

    def relay_obstacle(self, query: Sql, columns: Sequence[Column]) -> str | None:
        """Says why an engine that relays cannot do so for these columns of the query."""
        return None

    def quote_strictly(self, name: str) -> str:
        """Quotes a name so that the server fails if nothing has it."""
        return self.quote(name)

    def qualify(self, table: TableName) -> str:
        return ".".join(self.quote(part) for part in (table.schema, table.name) if part)

    def comparison(self, column: str, operator: str, name: str, value: Any) -> Statement:
        """Compares a column with a value by >=, <= or <, in a way that can use an index. The text has :name for it."""
        return Statement(f"{column} {operator} :{name}", {name: value})

    def table_in_sql(self, text: str) -> str:
        """Writes a table name from the config for a query. A plain name is left for the server to fold."""
        return text if re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)?", text) else self.qualify(TableName.parse(text))

    def close(self) -> None:  # noqa: B027
        """Closes the connections that are idle. The engine stays usable, and opens new ones when it needs them."""

    def current(self) -> Self:
        """Gives the engine to connect through, since a password may be rotated while a job holds this one."""
        return cast(Self, (self.find_successor and self.find_successor()) or self)

    def retire(self) -> None:
        """Closes the idle connections of an engine that was replaced. Those in use are closed when their work ends."""
        self.close()

    def snapshot_support(self) -> SnapshotSupport:
        """May ask the server, but holds no snapshot."""
        return SnapshotSupport(
            SnapshotKind.NONE,
            f"{self.connection} is {self.name}, where each query sees a moment of its own. "
            "For one moment, read a copy of the database, or read while nothing writes to it.",
        )

    def log(self, name: str) -> "SourceLog":
        """Opens nothing. `name` is that of whatever has to be created in the source, such as a replication slot."""
        raise SyncError(f'{self.connection} is {self.name}, whose log cannot be read. Use "checksum" or "cursor".')

    def slots(self) -> "list[SlotStatus]":
        """Lists every slot that some tablesync has created in this database, whichever config it came from."""
        return []

    def shared_snapshot(self) -> AbstractContextManager[SharedSnapshot]:
        """Names the database's present state, so that other connections can read it while the block lasts."""
        raise SyncError(f"{self.connection}: {self.name} has no snapshot that several connections can share.")

    def one_transaction(self, queries: Sequence[Sql]) -> AbstractContextManager[str]:
        """Gives a token. The readers that this process opens with it, one at a time, all read in one transaction.

        The transaction begins with the first reader. `queries` are those that the readers will run.
        """
        raise SyncError(f"{self.connection}: {self.name} cannot read several queries in one transaction.")
