"""The queries of a cursor: for its column, for its greatest value, and for the rows between two values."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal

from pipelines.common.sql_lexer import Sql
from pipelines.config.changes import CursorChanges
from pipelines.config.config import Config
from pipelines.config.parameters import Window
from pipelines.config.sources import SourceConfig
from pipelines.engines.deadline import timed_reader
from pipelines.engines.registry import engine_for
from pipelines.engines.source import Reader, ReadRequest, Statement
from pipelines.engines.sql.wrapping import Wrapping
from pipelines.errors import SyncError, TransientError, UsageError
from pipelines.operations.sync.changes.cursor_column import CursorColumn, CursorKind, Value, find_column
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.sources import query_to_store, source_for
from pipelines.operations.sync.spec import LoadSpec
from pipelines.values.types import Kind

# NaN and infinity sort above this.
_LARGEST_NUMBER = 10**38 - 1
# In JD Edwards, 0 stands for no date.
_NO_JDE_DATE = "{0} IS NULL OR {0} = 0"


@dataclass(frozen=True)
class Described:
    # A table's names are as the source has them.
    query: str
    column: CursorColumn
    # For a date, these are the source's clock and how far a standby may be behind it.
    now: datetime
    lag: timedelta = timedelta()

    def require_date(self, wanted_by: str) -> None:
        name, kind = self.column.name, self.column.kind
        if not self.column.is_date:
            raise UsageError(f'{wanted_by} needs a cursor that is a date, but column "{name}" is a {kind}.')


class CursorQueries:
    def __init__(self, config: Config, spec: LoadSpec, scope: Scope) -> None:
        assert isinstance(spec.source, SourceConfig)
        assert isinstance(spec.changes, CursorChanges)
        self._config, self._spec, self._scope, self._changes = config, spec, replace(scope, snapshot=None), spec.changes
        self._engine, self._timeout = engine_for(config, spec.source.connection), spec.source.command_timeout
        self.is_loosely_typed, self.indexes_nulls = self._engine.loosely_typed, self._engine.indexes_nulls

    @contextmanager
    def reader(self, statement: Statement) -> Iterator[Reader]:
        query, values = Sql(statement.text, self._engine.syntax), {**self._scope.values, **statement.arguments}
        with timed_reader(self._engine, ReadRequest(query, values, self._scope.zone, self._timeout)) as reader:
            yield reader

    def _wrapping(self, query: str) -> Wrapping:
        wrapping = Wrapping.of(Sql(query, self._engine.syntax))
        if wrapping is None:
            raise SyncError(
                "source.changes: a cursor adds its condition around the query, so that must be a SELECT that can be a "
                "subquery. Read a table or a view, or give this query a date parameter and a minDtOffset."
            )
        return wrapping

    def describe(self) -> Described:
        with closing(source_for(self._config, self._spec, self._scope)) as source:
            typed = query_to_store(self._spec, source)
            try:
                return self._described(typed)
            except TransientError:
                raise
            except SyncError:
                # This finds a table that is typed in another letter case, or reports what is wrong with the query.
                source.columns()
                stored = query_to_store(self._spec, source)
                if stored == typed:
                    raise
        return self._described(stored)

    def _described(self, query: str) -> Described:
        """Selects no rows, because SQLite reads all of them to tell a date column's type."""
        scope, loose = self._scope, self.is_loosely_typed
        with self.reader(Statement(self._wrapping(query).select("*", "WHERE 1 = 0"))) as reader:
            column = find_column(self._changes, self._spec.transformers, reader, scope.zone, is_loosely_typed=loose)
            own_time = scope.watermark or scope.planned_at
            if not column.is_date:
                return Described(query, column, own_time)
            return Described(query, column, reader.clock() or own_time, reader.replication_lag())

    def _column(self, column: CursorColumn) -> str:
        return f"q.{self._engine.quote(column.name)}"

    def greatest_up_to(self, described: Described, ceiling: Any, floor: Any = None) -> Statement:
        name, within = self._column(described.column), self._within(described.column, floor, ceiling)
        condition = f"WHERE {within.text}" if within.text else ""
        text = self._wrapping(described.query).select(f"MAX({name}) AS tablesync_greatest", condition)
        return Statement(text, within.arguments)

    def not_before(self, described: Described, ceiling: Any, known: Value) -> Value | None:
        """Finds a date from `known` on. As text, one with another offset may sort before an earlier date."""
        with self.reader(self.greatest_up_to(described, ceiling, described.column.moment(known))) as reader:
            return described.column.value_of(self._one_value(reader))

    def nearest(self, described: Described, operator: Literal["<", ">"], bound: Any) -> Any:
        """Gives the number that is next below or above the bound, which an index finds at once."""
        name, function = self._column(described.column), "MAX" if operator == "<" else "MIN"
        selected, condition = f"{function}({name}) AS tablesync_nearest", f"WHERE {name} {operator} :tablesync_bound"
        text = self._wrapping(described.query).select(selected, condition)
        with self.reader(Statement(text, {"tablesync_bound": bound})) as reader:
            return described.column.value_of(self._one_value(reader))

    def greatest(self, described: Described, reader: Reader) -> Value | None:
        """Takes a reader of `greatest_up_to`."""
        column, raw = described.column, self._one_value(reader)
        if raw is None and column.is_date and self.is_loosely_typed:
            # Text that is no date may sort above every date.
            with self.reader(self.greatest_up_to(described, None)) as unbounded:
                self._check_stored_form(column, self._one_value(unbounded))
        elif self.is_loosely_typed:
            self._check_stored_form(column, raw)
        value = column.value_of(raw)
        if value is None and raw is not None and column.kind is CursorKind.NUMBER:
            with self.reader(self.greatest_up_to(described, _LARGEST_NUMBER)) as finite:
                return column.value_of(self._one_value(finite))
        return value

    def _one_value(self, reader: Reader) -> Any:
        [column] = reader.describe()
        [batch] = [batch for batch in reader.batches([column], None, 1) if len(batch)]
        values = batch.column(0)
        # As text, a float would be compared as a decimal that it does not equal.
        return (self._engine.decode(values, column.type) if column.type.kind is Kind.FLOAT else values)[0].as_py()

    def _check_stored_form(self, column: CursorColumn, raw: Any) -> None:
        """Where each value has a type of its own, text sorts after every number, and by its characters."""
        if column.is_date and column.kind is not CursorKind.JDE_DATE:
            wanted, fits = "an ISO 8601 date such as 2026-03-31 14:30:00", raw == "" or column.value_of(raw) is not None
        else:
            wanted, fits = "stored as a number", not isinstance(raw, str | bytes)
        if raw is not None and not fits:
            raise SyncError(
                f'source.changes: column "{column.name}" holds {raw!r}, which is not {wanted}, and so does not sort '
                "as a cursor must. Fix the value, convert the column in the query, or choose another."
            )

    def _within(self, column: CursorColumn, low: Any, high: Any, up_to: str = "<=") -> Statement:
        """None is no end. The column stands bare, so that the source can use its index."""
        ends = [(">=", "tablesync_from", low), (up_to, "tablesync_to", high)]
        parts = [self._engine.comparison(self._column(column), *end) for end in ends if end[2] is not None]
        arguments = {key: value for part in parts for key, value in part.arguments.items()}
        return Statement(" AND ".join(part.text for part in parts), arguments)

    def in_period(self, described: Described, window: Window) -> Statement:
        """A backfill's period leaves out its end. The one that has no end also takes the rows without a date."""
        described.require_date("A backfill")
        column = described.column
        low, high = (moment and column.bound_at(moment) for moment in (window.start, window.end))
        return self.between(described.query, column, low, high, with_nulls=high is None, up_to="<")

    def between(
        self, query: str, column: CursorColumn, low: Any, high: Any, *, with_nulls: bool, up_to: str = "<="
    ) -> Statement:
        within = self._within(column, low, high, up_to)
        condition = within.text
        if with_nulls:
            no_value = self._engine.no_date if column.is_date else "{0} IS NULL"
            template = _NO_JDE_DATE if column.kind is CursorKind.JDE_DATE else no_value
            condition += f" OR {template.format(self._column(column))}"
        return Statement(self._wrapping(query).select("*", f"WHERE {condition}"), within.arguments)
