import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from operator import length_hint
from typing import Any

import pyarrow as pa

from pipelines.engines.base import BATCH_BYTES, KeyRange, Reader, Statement, quote
from pipelines.engines.sqlite import inspection, types
from pipelines.engines.sqlite.batches import to_batches
from pipelines.engines.sqlite.failures import translating
from pipelines.errors import SyncError
from pipelines.sqltext import Sql
from pipelines.values.types import TEMPORAL, Column, ColumnType, Kind

_STEPS_BETWEEN_CLOCK_CHECKS = 100_000
_FETCHED_AT_ONCE = 64
# What a Python object and its slot cost, beyond the length of a text.
_BYTES_PER_VALUE = 16
_STORED = {"integer": Kind.INTEGER, "real": Kind.FLOAT, "text": Kind.TEXT, "blob": Kind.BINARY}
_NOTHING_STORED = ""


class SqliteReader(Reader):
    def __init__(
        self, label: str, connection: sqlite3.Connection, query: Sql, values: Mapping[str, Any], timeout: float
    ) -> None:
        self._label, self._connection, self._query, self._values = label, connection, query, values
        self._timeout, self._deadline = timeout, float("inf")
        self._statement = types.bind(query, values)
        connection.set_progress_handler(lambda: time.monotonic() > self._deadline, _STEPS_BETWEEN_CLOCK_CHECKS)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._deadline = time.monotonic() + (self._timeout or float("inf"))
        with translating(self._label):
            try:
                yield
            except sqlite3.OperationalError:
                if time.monotonic() <= self._deadline:
                    raise
                raise SyncError(
                    f"{self._label}: the query ran past its commandTimeout of {self._timeout:g} s."
                ) from None

    def _over_query(self, before: str, after: str = "", **arguments: Any) -> list[Any]:
        with self._running():
            text = f"{before} ({self._statement.text}) q {after}"
            return self._connection.execute(text, {**self._statement.arguments, **arguments}).fetchall()

    def can_wrap(self) -> bool:
        return self._query.is_select

    def describe(self) -> list[Column]:
        if not self.can_wrap():
            with self._running():
                description = self._connection.execute(self._statement.text, self._statement.arguments).description
            return [Column(name, types.column_type(""), origin=name) for name, *_ in description or ()]
        declared = self._declared
        unsure = [column for column in declared if column.type.kind in TEMPORAL | {Kind.ANY}]
        surveys = self._over_query(f"SELECT {', '.join(map(_survey, unsure))} FROM")[0] if unsure else ()
        stored = {column.name: survey for column, survey in zip(unsure, surveys, strict=True) if survey}
        return [
            replace(column, type=_as_stored(column.type, stored.get(column.name, _NOTHING_STORED)))
            for column in declared
        ]

    @cached_property
    def _declared(self) -> list[Column]:
        """The driver gives no types, but a view has them, and an authorizer hears which columns it reads."""
        reads: set[tuple[str, str]] = set()
        views: set[str] = set()

        def listen(action: int, table: str | None, column: str | None, schema: str | None, view: str | None) -> int:
            if action == sqlite3.SQLITE_READ and table and column:
                reads.add((table, column))
            views.update([view] if view else [])
            return sqlite3.SQLITE_OK

        with self._running():
            self._connection.set_authorizer(listen)
            self._connection.execute(f"EXPLAIN {self._statement.text}", self._statement.arguments).close()
            self._connection.set_authorizer(None)
            self._connection.execute(
                f"CREATE TEMP VIEW described AS {self._query.fill(self._values, lambda _: 'NULL')}"
            )
            fields = self._connection.execute(
                "SELECT name, type FROM pragma_table_info('described', 'temp')"
            ).fetchall()
            self._connection.execute("DROP VIEW temp.described")
            never_null = set() if views or self._query.may_add_nulls else inspection.never_null(self._connection, reads)
        # A view renames the second of two equal names to "name:1".
        names = [name.rpartition(":")[0] if name.endswith(":1") else name for name, _ in fields]
        return [
            Column(name, types.column_type(declared), not (declared and self._aliased(name) in never_null), name)
            for name, (_, declared) in zip(names, fields, strict=True)
        ]

    def _aliased(self, name: str) -> str:
        """The column that `column AS name` reads, else the name itself."""
        tokens = self._query.tokens
        for column, keyword, alias in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if keyword.key == "AS" and alias.identifier == name:
                return column.identifier.casefold()
        return name.casefold()

    def leads_index(self, column: str) -> bool:
        between = KeyRange(column, 0, 0).condition(":tablesync_low", ":tablesync_high")
        plan = self._over_query(
            "EXPLAIN QUERY PLAN SELECT 1 FROM", f"WHERE {between}", tablesync_low=0, tablesync_high=0
        )
        wanted = [f"({name}>? and {name}<?)" for name in (self._aliased(column), "rowid")]
        return any(search in step.casefold() and "AUTOMATIC" not in step for *_, step in plan for search in wanted)

    def every_nth(self, column: str, step: int, most: int) -> list[Any]:
        value = f"q.{quote(column)}"
        picked = self._over_query(
            f"SELECT v FROM (SELECT {value} AS v, row_number() OVER (ORDER BY {value}) AS n FROM",
            f"WHERE {value} IS NOT NULL) WHERE (n - 1) % {step} = 0 ORDER BY n LIMIT {most}",
        )
        return [bound for (bound,) in picked]

    def sql(self, key_range: KeyRange | None) -> Statement:
        if key_range is None:
            return self._statement
        within = key_range.condition(":tablesync_low", ":tablesync_high")
        return Statement(
            f"SELECT * FROM ({self._statement.text}) q WHERE {within}",
            {**self._statement.arguments, "tablesync_low": key_range.low, "tablesync_high": key_range.high},
        )

    def batches(self, columns: Sequence[Column], key_range: KeyRange | None, rows: int) -> Iterator[pa.RecordBatch]:
        if self.can_wrap() and [now.name for now in self._declared] != [planned.name for planned in columns]:
            raise SyncError(f"{self._label}: the query's columns changed after the run was planned. Sync again.")
        statement = self.sql(key_range)
        with self._running():
            cursor = self._connection.execute(statement.text, statement.arguments)
            while records := _fetch(cursor, rows):
                yield from to_batches(records, columns)

    def interrupt(self) -> None:
        with suppress(sqlite3.ProgrammingError):
            self._connection.interrupt()


def _fetch(cursor: sqlite3.Cursor, most: int) -> list[Any]:
    records: list[Any] = []
    size = 0
    while size < BATCH_BYTES and len(records) < most:
        fetched = cursor.fetchmany(min(_FETCHED_AT_ONCE, most - len(records)))
        if not fetched:
            break
        records += fetched
        size += sum(map(length_hint, chain.from_iterable(fetched))) + len(fetched) * len(fetched[0]) * _BYTES_PER_VALUE
    return records


def _survey(column: Column) -> str:
    """What the whole result holds in a column, so that no type is guessed from early rows."""
    value = f"q.{quote(column.name)}"
    zoned = f"typeof({value}) = 'text' AND substr({value}, 12) GLOB '*[Z+-]*'"
    inexact = f"typeof({value}) = 'integer' AND {value} NOT BETWEEN -9007199254740992 AND 9007199254740992"
    return (
        f"group_concat(DISTINCT CASE WHEN {zoned} AND {int(column.type.kind is Kind.TIMESTAMP)} THEN 'zoned' "
        f"WHEN {inexact} THEN 'huge' ELSE nullif(typeof({value}), 'null') END)"
    )


def _as_stored(declared: ColumnType, survey: str) -> ColumnType:
    found = set(survey.split(",")) - {_NOTHING_STORED}
    if "zoned" in found and "text" not in found:
        return replace(declared, kind=Kind.INSTANT)
    if not found or (declared.kind in TEMPORAL and "text" in found):
        return declared
    if found <= {"integer", "huge"}:
        return replace(declared, kind=Kind.INTEGER, size=64)
    if found <= {"integer", "huge", "real"}:
        return replace(declared, kind=Kind.DECIMAL) if "huge" in found else replace(declared, kind=Kind.FLOAT, size=64)
    return replace(declared, kind=_STORED[found.pop()] if len(found) == 1 else Kind.ANY)
