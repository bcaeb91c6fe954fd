"""How a destination writes SQL, and what it can do. Nothing here needs a connection."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from pipelines.common.sql_lexer import Syntax
from pipelines.engines.catalog import Collation, Table, TableColumn, TableIndex, TableName
from pipelines.engines.source import Quoting, Statement
from pipelines.values.types import Column, ColumnType, Kind


@dataclass(frozen=True)
class Capabilities:
    has_schemas: bool = True
    # A long write holds up every other one, heartbeats included.
    single_writer: bool = False
    # Maintenance may lower a table's id. A new table still gets a higher id than the one it replaces.
    renumbers_tables: bool = False
    # The status looks at this many tables in one transaction, which holds a lock on each.
    tables_per_probe: int = 200
    # The reason that `plan` gives for refreshing in place. None if the engine's sessions have a Swapper.
    why_no_swap: str | None = None
    # Text columns with no collation of their own take some different texts as equal.
    compares_text_loosely: bool = False
    # Two columns of a table cannot have names that differ in letter case alone.
    ignores_case_of_names: bool = False
    # An index refuses some types, or values beyond some length.
    limits_index_keys: bool = True
    # The planner makes no join of EXISTS, and tests every row of the outer table.
    scans_for_exists: bool = False
    # A name in the config may have this many bytes. None: no limit.
    longest_name: int | None = None


class Dialect(Quoting, ABC):
    """Gives SQL as text, in the standard form unless an engine overrides it. A list of statements may be empty."""

    capabilities: ClassVar[Capabilities]
    syntax: ClassVar[Syntax]
    # The column that tells two equal rows of a staging table apart.
    row_id: ClassVar[str]
    concatenation = "||"
    count_rows = "COUNT(*)"
    add_column_clause = "ADD COLUMN"

    def constant(self, text: str, column_type: ColumnType) -> str:
        return f"CAST({self.literal(text)} AS {column_type.native})"

    @abstractmethod
    def exact(self, expression: str, column_type: ColumnType) -> list[str]:
        """Gives expressions that are all equal only if two values are the same, whatever the type and collation."""

    @abstractmethod
    def differs(self, columns: Sequence[Column]) -> str:
        """Gives the condition that `target` and `source` are not the same in these columns."""

    def same_row(self, one: str, other: str) -> str:
        """Gives the condition that two aliases, of a table and of its partition, stand on the same stored row."""
        return f"{one}.{self.row_id} = {other}.{self.row_id}"

    def readable(self, expression: str, column_type: ColumnType) -> str:
        """Gives a form for showing the value, which the driver can always read and MIN accepts."""
        return expression

    def as_text(self, expression: str, column_type: ColumnType) -> str:
        """Gives the value as people would write it, with every digit."""
        return f"CAST({expression} AS text)"

    def start_of(self, text: str, characters: int) -> str:
        return f"substr({text}, 1, {characters})"

    @abstractmethod
    def json_string(self, text: str) -> str:
        """Turns a text expression into a JSON string, or into JSON's null."""

    def concatenated(self, parts: Sequence[str]) -> str:
        """Joins the parts in halves, because engines limit how deep an expression may be."""
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        return f"({self.concatenated(parts[:half])} {self.concatenation} {self.concatenated(parts[half:])})"

    @abstractmethod
    def day_before(self, expression: str) -> str: ...

    def sort_key(self, expression: str, column_type: ColumnType) -> str:
        return expression

    def greatest_first(self, expression: str) -> str:
        return f"{expression} DESC NULLS LAST"

    def limited(self, select: str, rows: int) -> str:
        return f"{select} LIMIT {rows}"

    def evaluated_first(self, select: str) -> str:
        """Gives a subquery whose expressions are computed before an outer step passes its rows on."""
        return select

    def find_duplicates(self, staging: TableName, key: Sequence[str]) -> str:
        """Gives a query that returns a row if a key occurs twice. Two NULLs count as duplicates."""
        return f"SELECT 1 FROM {self.qualify(staging)} GROUP BY {self.quote_all(key)} HAVING COUNT(*) > 1"

    def definition(self, column: TableColumn) -> str:
        collation = f" COLLATE {column.collation}" if column.collation else ""
        return f"{self.quote(column.name)} {column.type.native}{collation}{'' if column.nullable else ' NOT NULL'}"

    def create_table(self, table: Table, nullable_key: str) -> str:
        """Makes the first unique key the primary key, or a `nullable_key` constraint if a column of it can be NULL."""
        parts = [self.definition(column) for column in table.columns]
        for check in table.checks:
            parts.append(f"CONSTRAINT {self.quote(check.name)} {check.clause}" if check.name else check.clause)
        for key in table.unique_keys[:1]:
            nullable = any(table.by_name[name].nullable for name in key)
            parts.append(f"{nullable_key if nullable else 'PRIMARY KEY'} ({self.quote_all(key)})")
        lines = ",\n    ".join(parts)
        return f"CREATE TABLE {self.qualify(table.name)} (\n    {lines}\n)"

    def create_schema(self, schema: str) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}"

    def create_index(self, table: Table, index: TableIndex) -> str:
        head = f"CREATE {'UNIQUE ' if index.unique else ''}INDEX {self.quote(index.name)}"
        return f"{head} ON {self.qualify(table.name)} ({self.quote_all(index.columns)})"

    def indexable(self, columns: Sequence[TableColumn]) -> list[TableColumn]:
        """Gives new columns the types that let them form one index's key, or raises ValueError with the reason."""
        return list(columns)

    def collated(self, column: TableColumn, collation: Collation) -> TableColumn:
        return replace(column, collation=collation.name) if column.type.kind is Kind.TEXT else column

    @abstractmethod
    def find_collation(self, name: str) -> Statement:
        """Gives a query for the fields of `Collation`, which has no row if the server lacks the collation."""

    @abstractmethod
    def list_indexes(self, table: TableName) -> Statement:
        """Gives a query for the name, uniqueness and key columns of each index over all rows, one column to a row."""

    @abstractmethod
    def find_index_name(self, table: TableName, name: str) -> Statement:
        """Gives a query that has a row if a new index of the table cannot have this name."""

    def script(self, statements: Sequence[str]) -> str:
        """Writes statements for the engine's own command-line client."""
        return "".join(f"{statement};\n" for statement in statements)

    def add_column(self, table: TableName, column: TableColumn) -> str:
        return f"ALTER TABLE {self.qualify(table)} {self.add_column_clause} {self.definition(column)}"

    def analyze(self, table: TableName) -> list[str]:
        """Gives the statements that update statistics. SQL Server does so by itself, and SQLite needs none."""
        return []

    def prepare_for_joins(self, staging: TableName, key: Sequence[str]) -> list[str]:
        return []

    def align_keys(self, table: TableName, staging: TableName, key: Sequence[Column]) -> list[str]:
        """Gives the statements that format staged keys as the table does, where one value can have two forms."""
        return []
