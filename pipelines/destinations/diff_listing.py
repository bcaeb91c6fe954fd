"""Reads the rows that a comparison found, with their values as text, a few at a time.

The database writes each row as JSON into a work table. So the tables are joined once, and memory stays flat.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from pipelines.destinations.diff import Difference, Selection
from pipelines.destinations.staging import StagingTable
from pipelines.engines.catalog import Table, TableColumn, TableName
from pipelines.engines.destination import Session
from pipelines.ledger.differences import DifferingRow, Values
from pipelines.values.types import Column, ColumnType, Kind

# These two hold for each kind of difference, so that a million missing rows do not hide one that is different.
MOST_ROWS = 100_000
MOST_CHARACTERS = 50_000_000
# A repair keeps the table's writers waiting while it records, so its two limits are smaller by this factor.
_LESS_UNDER_LOCK = 10
LONGEST_VALUE = 10_000
HIDDEN_KEY = "(hidden)"
_VALUES_PER_READ = 4_000
_TEXT = ColumnType(Kind.TEXT)


@dataclass(frozen=True)
class Privacy:
    """Says which values must stay out of the ledger."""

    key: Collection[str]
    # The columns that `hash` or `mask` fills. The table may still have clear values in them.
    protected: Collection[str] = ()
    keys_only: bool = False

    def hides(self, column: str, *, in_table: bool) -> bool:
        return (in_table and column in self.protected) or (self.keys_only and column not in self.key)


class Listing:
    def __init__(self, session: Session, staged: StagingTable, privacy: Privacy, *, under_lock: bool) -> None:
        self._session, self._dialect, self._staged, self._privacy = session, session.dialect, staged, privacy
        factor = _LESS_UNDER_LOCK if under_lock else 1
        self._most_rows, self._most_characters = MOST_ROWS // factor, MOST_CHARACTERS // factor
        self._work_table: TableName | None = None
        self._rows = self._characters = 0
        # A sentence for each limit that was reached.
        self.limits: list[str] = []

    def rows(self, kind: Difference, selections: Sequence[Selection]) -> Iterator[DifferingRow]:
        self._rows = self._characters = 0
        for selection in selections:
            for content in self._contents(selection):
                row = self._parse(kind, selection, content)
                if self._rows == self._most_rows:
                    self._reached(f"Only the first {self._most_rows:,} {kind} rows were recorded.")
                    return
                if self._characters > self._most_characters:
                    rest = "Later rows have only their keys" if row.key else "Later rows were not recorded"
                    most = f"{self._most_characters:,} characters"
                    self._reached(f"The values of the {kind} rows reached {most}. {rest}.")
                    if not row.key:
                        return
                    row = replace(row, source={}, table={})
                self._rows += 1
                self._characters += len(content)
                yield row

    def _reached(self, limit: str) -> None:
        if limit not in self.limits:
            self.limits.append(limit)

    def _contents(self, selection: Selection) -> Iterator[str]:
        session, work = self._session, self._emptied_work_table()
        # One more row than is wanted shows that the limit was reached.
        most = self._most_rows - self._rows + 1
        rows = f"{selection.rows.text} AND tablesync_place <= {most}"
        values = f"tablesync_place, {selection.copies} AS copies, {self._as_json(selection)} AS content"
        listed = self._dialect.evaluated_first(f"SELECT {values} FROM {rows}")
        numbered = f"SELECT ROW_NUMBER() OVER (ORDER BY tablesync_place) AS place, copies, content FROM ({listed}) one"
        copies = self._dialect.as_text("copies", _TEXT)
        content = self._dialect.concatenated(["content", copies, self._dialect.literal("]")])
        insert = f"INSERT INTO {work} SELECT place, {content} FROM ({numbered}) n WHERE place <= {most}"
        count = session.execute(insert, selection.rows.arguments)
        step = max(_VALUES_PER_READ // len(selection.fields), 1)
        for start in range(0, count, step):
            read = f"SELECT content FROM {work} WHERE place > {start} AND place <= {start + step} ORDER BY place"
            yield from session.texts(read)

    def _emptied_work_table(self) -> str:
        session = self._session
        if self._work_table:
            session.execute(f"DELETE FROM {self._dialect.qualify(self._work_table)}")
        else:
            self._work_table = self._staged.new_work_table()
            place = TableColumn("place", session.declare(Column("place", ColumnType(Kind.INTEGER))), nullable=False)
            content = TableColumn("content", session.declare(Column("content", _TEXT)))
            session.create_table(Table(self._work_table, (place, content), (("place",),)))
        return self._dialect.qualify(self._work_table)

    def _as_json(self, selection: Selection) -> str:
        """Opens a list with [field's number, source's value, table's value] for each field. `false` is no value."""
        literal, parts = self._dialect.literal, []
        for at, field in enumerate(selection.fields):
            source = self._value(field.column, field.source, in_table=False)
            table = self._value(field.column, field.table, in_table=True)
            both = self._dialect.concatenated([literal(f"[{at},"), source, literal(","), table, literal("],")])
            parts.append(f"CASE WHEN {field.differs} THEN {both} ELSE {literal('')} END" if field.differs else both)
        return self._dialect.concatenated([literal("["), *parts])

    def _value(self, column: TableColumn, expression: str | None, *, in_table: bool) -> str:
        dialect = self._dialect
        if expression is None or self._privacy.hides(column.name, in_table=in_table):
            # SQL Server would cut a concatenation of plain literals at 4,000 characters.
            return dialect.as_text(dialect.literal("false"), _TEXT)
        return dialect.json_string(dialect.start_of(dialect.as_text(expression, column.type), LONGEST_VALUE + 1))

    def _parse(self, kind: Difference, selection: Selection, content: str) -> DifferingRow:
        *fields, copies = json.loads(content)
        key: Values = {}
        sides: tuple[Values, Values] = {}, {}
        columns, is_cut = [], False
        for at, *values in fields:
            name = selection.fields[at].column.name
            is_cut = is_cut or any(value and len(value) > LONGEST_VALUE for value in values)
            if name in self._privacy.key:
                key[name] = next((value for value in values if value is not False), HIDDEN_KEY)
                continue
            if kind == "different":
                columns.append(name)
            for side, value in zip(sides, values, strict=True):
                if value is not False:
                    side[name] = value and value[:LONGEST_VALUE]
        notes = [f"{copies:,} copies of this row are {kind}."] if copies > 1 else []
        if is_cut:
            notes.append(f"A value is cut after {LONGEST_VALUE:,} characters.")
            self._reached(f"Values of more than {LONGEST_VALUE:,} characters were cut.")
        return DifferingRow(kind, key, selection.pending, columns, *sides, note=" ".join(notes) or None)
