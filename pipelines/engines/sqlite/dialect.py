"""SQLite's SQL, where it is not the standard form."""

from collections.abc import Sequence

from pipelines.engines.catalog import TableName
from pipelines.engines.dialect import Capabilities, Dialect
from pipelines.engines.source import Statement
from pipelines.engines.sqlite import types
from pipelines.values.types import Column, ColumnType, Kind

# An INTEGER PRIMARY KEY has no index of its own, since the table is stored in its order.
_INDEXES = """
SELECT l.name, l."unique", i.name FROM pragma_index_list(:table) l, pragma_index_info(l.name) i WHERE NOT l.partial
UNION ALL
SELECT '', 1, min(name) FROM pragma_table_info(:table) WHERE pk GROUP BY pk > 0 HAVING count(*) = 1
"""


class SqliteDialect(Dialect):
    capabilities = Capabilities(
        has_schemas=False,
        single_writer=True,
        ignores_case_of_names=True,
        limits_index_keys=False,
        scans_for_exists=True,
        # A new table goes to the end of the catalog, and VACUUM moves the ones that it keeps towards the start.
        renumbers_tables=True,
        # A reader locks no table, and each transaction parses the whole catalog.
        tables_per_probe=1000,
        why_no_swap="SQLite's readers keep the old rows until the commit",
    )
    syntax = types.SYNTAX
    row_id = "_rowid_"

    def exact(self, expression: str, column_type: ColumnType) -> list[str]:
        return [f"{expression} COLLATE BINARY"]

    def differs(self, columns: Sequence[Column]) -> str:
        left = [part for column in columns for part in self.exact(f"target.{self.quote(column.name)}", column.type)]
        return f"({', '.join(left)}) IS NOT ({self.quote_all((column.name for column in columns), 'source')})"

    def as_text(self, expression: str, column_type: ColumnType) -> str:
        """A cast would keep 15 digits of a float."""
        cases = rf"WHEN 'blob' THEN '\x' || lower(hex({expression})) WHEN 'real' THEN quote({expression})"
        return f"CASE typeof({expression}) {cases} ELSE CAST({expression} AS text) END"

    def start_of(self, text: str, characters: int) -> str:
        """`substr` and `length` both stop at a NUL, so a text that has one near its start is given whole."""
        return f"CASE WHEN length({text}) > {characters} THEN {super().start_of(text, characters)} ELSE {text} END"

    def json_string(self, text: str) -> str:
        return f"json_quote({text})"

    def constant(self, text: str, column_type: ColumnType) -> str:
        """A cast to DATE would make a number of it."""
        return self.literal(text)

    def day_before(self, expression: str) -> str:
        return f"date({expression}, '-1 day')"

    def sort_key(self, expression: str, column_type: ColumnType) -> str:
        return f"CAST({expression} AS NUMERIC)" if column_type.kind is Kind.DECIMAL else expression

    def find_collation(self, name: str) -> Statement:
        return Statement("SELECT name FROM pragma_collation_list WHERE name = :name COLLATE NOCASE", {"name": name})

    def list_indexes(self, table: TableName) -> Statement:
        return Statement(_INDEXES, {"table": table.name})

    def find_index_name(self, table: TableName, name: str) -> Statement:
        """The indexes of a file share their names with its tables and views."""
        return Statement("SELECT 1 FROM sqlite_master WHERE name = :name COLLATE NOCASE", {"name": name})

    def prepare_for_joins(self, staging: TableName, key: Sequence[str]) -> list[str]:
        """An index is enough. ANALYZE would create a statistics table, which changes the plans of users' queries."""
        return [f"CREATE INDEX {self.quote(f'{staging.name}_key')} ON {self.qualify(staging)} ({self.quote_all(key)})"]

    def align_keys(self, table: TableName, staging: TableName, key: Sequence[Column]) -> list[str]:
        """A decimal with no stated scale is text here, and 1.5 may have been loaded as 1.50."""
        decimals = [self.quote(column.name) for column in key if types.has_several_forms(column.type)]
        if not decimals:
            return []
        others = [self.quote(column.name) for column in key if not types.has_several_forms(column.type)]
        same = [f"target.{name} IS source.{name}" for name in others]
        for name in decimals:
            staged, stored = _without_zeros(f"source.{name}"), _without_zeros(f"target.{name}")
            # The range lets an index find the few values that begin alike.
            same.append(f"target.{name} >= {staged} AND target.{name} < {staged} || '1' AND {stored} = {staged}")
        assignments = ", ".join(f"{name} = target.{name}" for name in decimals)
        changed = " OR ".join(f"source.{name} <> target.{name}" for name in decimals)
        update = f"UPDATE {self.qualify(staging)} AS source SET {assignments} FROM {self.qualify(table)} AS target"
        return [f"{update} WHERE {' AND '.join(same)} AND ({changed})"]


def _without_zeros(digits: str) -> str:
    return f"CASE WHEN instr({digits}, '.') THEN rtrim(rtrim({digits}, '0'), '.') ELSE {digits} END"
