"""T-SQL, where it is not the standard form."""

from collections.abc import Sequence
from dataclasses import replace

from pipelines.engines.catalog import Collation, Table, TableColumn, TableIndex, TableName
from pipelines.engines.dialect import Capabilities, Dialect
from pipelines.engines.mssql import types
from pipelines.engines.source import Statement
from pipelines.errors import SyncError
from pipelines.values.types import DATES, Column, ColumnType, Kind

_COLLATION = """
SELECT name, CAST(COLLATIONPROPERTY(name, 'CodePage') AS int) FROM sys.fn_helpcollations()
WHERE LOWER(name COLLATE Latin1_General_BIN2) = LOWER(@name COLLATE Latin1_General_BIN2)
"""
# A unique index that only leaves out NULL is what `create_index` makes.
_INDEXES = """
SELECT i.name, i.is_unique, c.name FROM sys.indexes AS i
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id AND k.key_ordinal > 0
JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id
WHERE i.object_id = OBJECT_ID(@table) AND i.is_disabled = 0 AND i.is_hypothetical = 0
  AND (i.has_filter = 0 OR (i.is_unique = 1 AND i.filter_definition LIKE '%IS NOT NULL)'))
ORDER BY i.index_id, k.key_ordinal
"""
_INDEX_NAME = "SELECT 1 FROM sys.indexes WHERE object_id = OBJECT_ID(@table) AND name = @name"


class MssqlDialect(Dialect):
    capabilities = Capabilities(
        why_no_swap="on SQL Server the table itself stays, with all that hangs on it",
        compares_text_loosely=True,
        ignores_case_of_names=True,
        longest_name=128,
    )
    syntax = types.SYNTAX
    row_id = "tablesync_row"
    concatenation = "+"
    count_rows = "COUNT_BIG(*)"
    add_column_clause = "ADD"

    def exact(self, expression: str, column_type: ColumnType) -> list[str]:
        # Even under a binary collation, = ignores blanks at the end of text and zeros at the end of bytes.
        if column_type.kind in (Kind.TEXT, Kind.JSON):
            short = column_type.size is not None and column_type.size <= types.LONGEST_NVARCHAR
            text = f"CAST({expression} AS nvarchar({types.LONGEST_NVARCHAR if short else 'max'}))"
            return [f"{text} COLLATE Latin1_General_BIN2", f"DATALENGTH({text})"]
        if column_type.kind is Kind.BINARY:
            return [f"CAST({expression} AS varbinary(max))", f"DATALENGTH({expression})"]
        return [expression]

    def differs(self, columns: Sequence[Column]) -> str:
        target, source = (
            ", ".join(
                part for column in columns for part in self.exact(f"{alias}.{self.quote(column.name)}", column.type)
            )
            for alias in ("target", "source")
        )
        return f"EXISTS (SELECT {target} EXCEPT SELECT {source})"

    def readable(self, expression: str, column_type: ColumnType) -> str:
        if column_type.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT):
            return expression
        if column_type.kind is Kind.BINARY:
            return f"CAST({expression} AS varbinary(max))"
        return f"CONVERT(nvarchar(max), {expression}{', 121' if column_type.kind in DATES else ''})"

    def as_text(self, expression: str, column_type: ColumnType) -> str:
        if column_type.kind is Kind.BINARY:
            return f"CONVERT(nvarchar(max), CAST({expression} AS varbinary(max)), 1)"
        # Without a style, a float keeps 6 digits and money 2 decimal places.
        styles = {Kind.FLOAT: ", 3", Kind.DECIMAL: ", 2", **dict.fromkeys(DATES, ", 121")}
        # Text keeps its column's collation, and two collations cannot be concatenated.
        return f"CONVERT(nvarchar(max), {expression}{styles.get(column_type.kind, '')}) COLLATE DATABASE_DEFAULT"

    def start_of(self, text: str, characters: int) -> str:
        # Only an _SC collation never cuts between the two halves of a character such as an emoji.
        return f"SUBSTRING(({text}) COLLATE Latin1_General_100_CI_AS_SC, 1, {characters}) COLLATE DATABASE_DEFAULT"

    def json_string(self, text: str) -> str:
        return f"""COALESCE(N'"' + STRING_ESCAPE({text}, 'json') + N'"', N'null')"""

    def literal(self, text: str) -> str:
        return f"N{super().literal(text)}"

    def constant(self, text: str, column_type: ColumnType) -> str:
        if column_type.native in ("datetime", "smalldatetime"):
            # Unlike these two, datetime2 reads year-month-day under every DATEFORMAT.
            return f"CAST(CAST({self.literal(text)} AS datetime2) AS {column_type.native})"
        return super().constant(text, column_type)

    def day_before(self, expression: str) -> str:
        return f"DATEADD(day, -1, {expression})"

    def greatest_first(self, expression: str) -> str:
        """NULL is the least value here."""
        return f"{expression} DESC"

    def limited(self, select: str, rows: int) -> str:
        return select.replace("SELECT", f"SELECT TOP {rows}", 1)

    def definition(self, column: TableColumn) -> str:
        return super().definition(column) + (" IDENTITY" if column.name == self.row_id else "")

    def create_schema(self, schema: str) -> str:
        return f"CREATE SCHEMA {self.quote(schema)}"

    def create_index(self, table: Table, index: TableIndex) -> str:
        """A unique index takes two NULLs as duplicates here, unless its filter leaves them out."""
        nullable = [name for name in index.columns if index.unique and table.by_name[name].nullable]
        condition = " AND ".join(f"{self.quote(name)} IS NOT NULL" for name in nullable)
        return super().create_index(table, index) + (f" WHERE {condition}" if condition else "")

    def indexable(self, columns: Sequence[TableColumn]) -> list[TableColumn]:
        fitted = types.within_index_key({column.name: column.type for column in columns})
        return [replace(column, type=fitted[column.name]) for column in columns]

    def collated(self, column: TableColumn, collation: Collation) -> TableColumn:
        if column.type.restriction == "xml":
            return column
        if types.has_code_page(column.type):
            if not collation.code_page:
                raise SyncError(
                    f'The collation {collation.name} is for Unicode alone, but column "{column.name}" is '
                    f"{column.type}. Choose another collation, or cast the column to text."
                )
            column = replace(column, type=types.in_code_page(column.type, collation.code_page))
        return super().collated(column, collation)

    def find_collation(self, name: str) -> Statement:
        return Statement(_COLLATION, {"name": name})

    def list_indexes(self, table: TableName) -> Statement:
        return Statement(_INDEXES, {"table": self.qualify(table)})

    def find_index_name(self, table: TableName, name: str) -> Statement:
        return Statement(_INDEX_NAME, {"table": self.qualify(table), "name": name})

    def script(self, statements: Sequence[str]) -> str:
        """CREATE SCHEMA needs a batch of its own, and sqlcmd takes double quotes for strings unless it is told."""
        batches = ["SET QUOTED_IDENTIFIER ON", *statements] if statements else []
        return "".join(f"{batch};\nGO\n" for batch in batches)
