"""Asks the source whether the loaded periods hold every row that a full load would read."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property

from pipelines.common.names import counted, find
from pipelines.common.sql_lexer import Sql
from pipelines.config.config import Config
from pipelines.config.modes import SyncMode
from pipelines.config.parameters import Window
from pipelines.engines.deadline import timed_reader
from pipelines.engines.errors import if_possible
from pipelines.engines.registry import engine_for
from pipelines.engines.source import Aggregation, Reader, ReadRequest, RowHash, Statement, Where
from pipelines.engines.sql.wrapping import Wrapping
from pipelines.ledger.backfill import NO_PERIOD_SELECTS, Backfill, LoadedPeriod, Period, outside
from pipelines.operations.sync.backfill.stepping import (
    Stepping,
    full_load_start,
    full_load_values,
    period_of,
    window_of,
)
from pipelines.operations.sync.changes.cursor_query import CursorQueries, Described
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.sources import DEFAULT_BATCH_ROWS, query_to_store, source_for
from pipelines.operations.sync.spec import LoadSpec
from pipelines.values.types import Column

# Old systems write 0, 0001-01-01, 1753-01-01 or 1900-01-01 for no date.
_NO_DATE = Period(date.min, date(1900, 1, 2))
_NO_ROWS = "0"


@dataclass(frozen=True)
class Coverage:
    # It was found for these periods.
    loaded: tuple[LoadedPeriod, ...]
    # This sentence says which rows lie outside them.
    lacks: str | None = None
    # These have changed in the source since they were read.
    changed: tuple[Period, ...] = ()


class SourcePeriods:
    def __init__(self, config: Config, spec: LoadSpec, now: datetime) -> None:
        self._config, self._spec, self._now = config, spec, now
        self._stepping, self._engine = Stepping.of(spec.pipeline), engine_for(config, spec.source.connection)
        zone = config.timezone(spec.source.connection)
        self._scope = Scope(now, zone, Window(None, None), full_load_values(spec.pipeline, now, zone), moves_mark=False)

    def check_cursor(self) -> None:
        """Leaves it to the plan if a script comes first, which may create what the query reads."""
        if all(script.transaction for script in self._spec.pre_scripts):
            self._described.require_date("a backfill")

    def coverage(self, backfill: Backfill) -> Coverage:
        assert backfill.anchor is not None
        start = None if self._stepping.by_cursor else full_load_start(self._spec.pipeline, self._now, self._scope.zone)
        history = Period(start.date() if start else _NO_DATE.end, backfill.anchor.history_until)
        for gap in outside(history, backfill.covered):
            # A query may give the rows on a boundary, or those without a date, for any period.
            edge = gap.end if gap.start == history.start else gap.start
            if (rows := self._count_in(gap)) and (rows := rows - self._count_in(Period(edge, edge))) > 0:
                shown = Period(date.min, gap.end) if gap.start == _NO_DATE.end else gap
                return Coverage(backfill.loaded, f"The source has {counted(rows, 'row')} in {shown}.")
        if lacks := self._beyond_any_period():
            return Coverage(backfill.loaded, lacks)
        digests = dict(backfill.loaded)
        if start is None:
            digests.setdefault(_NO_DATE, _NO_ROWS)
        # A row whose date has moved from a period that was still to come into one that was loaded is in neither.
        changed = tuple(period for period, digest in digests.items() if self._digest(period) != digest)
        return Coverage(backfill.loaded, changed=changed)

    def own_digest(self) -> str:
        return self._digest(period_of(self._spec.request))

    @cached_property
    def _described(self) -> Described:
        return CursorQueries(self._config, self._spec, self._scope).describe()

    @cached_property
    def _query(self) -> str:
        return self._as_stored(self._spec)

    def _as_stored(self, spec: LoadSpec) -> str:
        with closing(source_for(self._config, spec, self._scope)) as source:
            source.columns()
            return query_to_store(spec, source)

    def _statement(self, period: Period) -> Statement:
        zone = self._scope.zone
        values = self._stepping.values(period, self._now, zone)
        if not self._stepping.by_cursor:
            return Statement(self._query, values)
        queries = CursorQueries(self._config, self._spec, self._scope)
        statement = queries.in_period(self._described, window_of(period, zone))
        return Statement(statement.text, {**values, **statement.arguments})

    def _beyond_any_period(self) -> str | None:
        """Where only the incremental load's query has the dates, that of the full load also gives rows without one."""
        if self._stepping.mode is SyncMode.MASS:
            return None
        full_load = self._as_stored(replace(self._spec, query=self._spec.pipeline.query_in(SyncMode.MASS)))
        if left_out := self._rows_left_out(full_load):
            rows = self._count(Statement(left_out, self._scope.values))
            return f"A full load reads {counted(rows, 'row')} {NO_PERIOD_SELECTS}" if rows else None
        if self._digest_of_keys(full_load) == self._digest_of_keys(self._query):
            return None
        return f"The two queries give different keys, so a full load may read rows {NO_PERIOD_SELECTS}"

    def _digest_of_keys(self, query: str) -> str:
        """Takes whole rows where only a transformer makes the key."""
        with self._reader(Statement(query, self._scope.values)) as reader:
            columns = reader.describe()
            return _digest_by_reading(reader, columns, self._key_among(columns))

    def _key_among(self, columns: Sequence[Column]) -> list[str] | None:
        names = [column.name for column in columns]
        key = [find(name, names) for name in self._spec.destination.match_columns]
        return list(map(str, key)) if all(key) else None

    def _rows_left_out(self, full_load: str) -> str | None:
        """Gives a query for the full load's keys that the periods' query lacks, if one statement can hold both.

        Two counts would hide such rows behind others that only the periods give, or that are inserted in between.
        """
        whole, periods = (Wrapping.of(Sql(query, self._engine.syntax)) for query in (full_load, self._query))
        if not (whole and periods) or periods.common_tables:
            return None
        whole_key, periods_key = self._key_in(full_load), self._key_in(self._query)
        if not (whole_key and periods_key):
            return None
        same_key = " AND ".join(f"p.{one} = q.{other}" for one, other in zip(periods_key, whole_key, strict=True))
        return whole.select("1 AS one", f"WHERE NOT EXISTS (SELECT 1 FROM ({periods.body}) p WHERE {same_key})")

    def _key_in(self, query: str) -> list[str] | None:
        """Gives None if the query cannot be a subquery, or if only a transformer makes the key."""
        with self._reader(Statement(query, self._scope.values)) as reader:
            key = self._key_among(reader.describe())
            return list(map(self._engine.quote, key)) if key and reader.can_wrap() else None

    def _reader(self, statement: Statement) -> AbstractContextManager[Reader]:
        query, timeout = Sql(statement.text, self._engine.syntax), getattr(self._spec.source, "command_timeout", 0)
        return timed_reader(self._engine, ReadRequest(query, statement.arguments, self._scope.zone, timeout))

    def _count_in(self, period: Period) -> int:
        return self._count(self._statement(period))

    def _count(self, statement: Statement) -> int:
        with self._reader(statement) as reader:
            return _count_rows(reader)

    def _digest(self, period: Period) -> str:
        """Gives the number of the period's rows and the sum of their hashes."""
        with self._reader(self._statement(period)) as reader:
            # Describing a procedure may run it, so that is done once.
            columns = reader.describe()
            row = _hash_in_source(reader, columns)
            if row is None:
                return _digest_by_reading(reader, columns)
            # With a group, a period without rows gives no row, where a plain sum would be NULL.
            sums = Aggregation(
                ["COUNT(*)", row.total.format("h.v")],
                f"(SELECT 0 AS b, {row.value} AS v FROM",
                f"{row.fence}) h GROUP BY h.b",
            )
            found = reader.aggregate(sums, Where())
            return ":".join(str(int(number)) for number in found[0]) if found else _NO_ROWS


def _hash_in_source(reader: Reader, columns: Sequence[Column]) -> RowHash | None:
    if not reader.can_wrap():
        return None
    with if_possible():
        row = reader.row_hash([column.name for column in columns])
        reader.check_unmasked(row)
        return row
    return None


def _digest_by_reading(reader: Reader, columns: Sequence[Column], only: list[str] | None = None) -> str:
    """A count alone would miss a row that takes the place of another."""
    rows = total = 0
    for batch in reader.batches(columns, None, DEFAULT_BATCH_ROWS):
        rows += len(batch)
        hashed = batch.select(only) if only else batch
        for values in zip(*(column.to_pylist() for column in hashed.columns), strict=True):
            total += int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest())
    return f"{rows}:{total}" if rows else _NO_ROWS


def _count_rows(reader: Reader) -> int:
    """A procedure's rows can only be counted by reading them."""
    columns = reader.describe()
    if reader.can_wrap():
        return int(reader.aggregate(Aggregation(["COUNT(*)"]), Where())[0][0])
    return sum(map(len, reader.batches(columns, None, DEFAULT_BATCH_ROWS)))
