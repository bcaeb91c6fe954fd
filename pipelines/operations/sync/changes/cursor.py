"""Finds changes by `cursor`: a run reads the rows from the greatest value that a column had last time."""

import time
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pipelines.common import names
from pipelines.common.codec import decode
from pipelines.config.changes import CursorChanges
from pipelines.config.modes import SyncMode
from pipelines.config.parameters import Window
from pipelines.engines.activity import Activity
from pipelines.engines.catalog import TableName
from pipelines.engines.destination import Finding
from pipelines.engines.source import Reader, Statement
from pipelines.errors import SyncError
from pipelines.ledger import Transaction, ledger_for
from pipelines.ledger.runs import Run
from pipelines.operations.sync.backfill.stepping import Stepping, full_load_values
from pipelines.operations.sync.changes.cursor_column import CursorColumn, CursorKind, Value
from pipelines.operations.sync.changes.cursor_gaps import gaps_below, into_gaps
from pipelines.operations.sync.changes.cursor_position import CursorPosition, advance, possible_writers
from pipelines.operations.sync.changes.cursor_query import CursorQueries, Described
from pipelines.operations.sync.changes.cursor_warnings import (
    gap_warning,
    hold_warnings,
    index_findings,
    late_commits,
    missing_zone,
)
from pipelines.operations.sync.changes.method import ChangeMethod, Position
from pipelines.operations.sync.fingerprint import differences
from pipelines.operations.sync.plan import TableLoad
from pipelines.operations.sync.planner import ChunkedPlan, Planner, plan_key_load
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.spec import LoadSpec, state_on
from pipelines.runs.attempt import Attempt
from pipelines.sources.base import Split

# A first load waits this long for open transactions, since the next run would otherwise read everything again.
_FIRST_WAIT_SECONDS, _POLL_SECONDS = 2.0, 0.15
# A driver may cut the fraction of a bound.
_ROUNDING = timedelta(seconds=1)


class Cursor(ChangeMethod):
    """Until the publish, `Scope.next_position` also holds the "query" and the "obstacle" that the survey has found."""

    @property
    def _changes(self) -> CursorChanges:
        assert isinstance(self.spec.changes, CursorChanges)
        return self.spec.changes

    @property
    def _scripts_come_first(self) -> bool:
        """They may prepare what the query reads."""
        return any(not script.transaction for script in self.spec.pre_scripts)

    def ignores_dates(self, scope: Scope) -> bool:
        request = self.spec.request
        if not (request.group and any(self._own_dates())) or self._scripts_come_first:
            return False
        if {"offset", "until"} & {one.source for one in self.spec.source.parameters.values()}:
            return False
        return not CursorQueries(self.config, self.spec, scope).describe().column.is_date

    def survey(self, scope: Scope) -> Scope:
        """Leaves it to `start` if scripts come first."""
        return scope if self.spec.request.is_narrowed or self._scripts_come_first else self._surveyed(scope)

    def start(self, attempt: Attempt, scope: Scope) -> Scope:
        if scope.sets_anchor:
            whole = replace(scope, values=full_load_values(self.spec.pipeline, scope.planned_at, scope.zone))
            return replace(self._surveyed(whole), values=scope.values)
        if self.spec.request.is_narrowed or scope.next_position:
            return scope
        scope = self._surveyed(scope)
        if scope.position and (reason := self.obstacle(scope)):
            return replace(scope, position=None, warnings=(f"{reason} This run reads every row.", *scope.warnings))
        return scope

    def _surveyed(self, scope: Scope) -> Scope:
        queries = CursorQueries(self.config, self.spec, scope)
        described = queries.describe()
        column, before = described.column, self._stored_position(scope)
        obstacle = before and _why_not_comparable(before, described)
        before = None if obstacle else before
        ceiling = _ceiling(described, before)
        with queries.reader(queries.greatest_up_to(described, ceiling)) as reader:
            greatest = queries.greatest(described, reader)
            is_text_date = queries.is_loosely_typed and isinstance(greatest, str)
            if is_text_date and before and _why_gone_back(column, before, greatest):
                greatest = queries.not_before(described, ceiling, before.greatest) or greatest
            if before and self._lookback_covers(column, before, greatest):
                before = before.back_to(greatest, greatest=greatest)
            if before and (obstacle := _why_gone_back(column, before, greatest)):
                before = None
            greatest = _unless_in_future(described, before, greatest)
            before, filling = into_gaps(queries, described, before) if before else (None, None)
            gaps = gaps_below(queries, described, before, greatest)
            position, activity = _advanced(described, reader, before, filling.low if filling else greatest)
        found = asdict(replace(position, greatest=greatest, gaps=gaps))
        found |= {"query": described.query, "obstacle": obstacle}
        warnings = hold_warnings(described, position, activity)
        if before and filling and scope.position:
            scope, warnings = replace(scope, position=asdict(before)), (gap_warning(column, filling), *warnings)
        return replace(scope, next_position=found, warnings=scope.warnings + warnings)

    def _lookback_covers(self, column: CursorColumn, before: CursorPosition, greatest: Any) -> bool:
        """Says whether a greatest value that has gone down needs no catch-up.

        A restore can give an old row a lower stamp, but not a lower key, and keys that are given out again are read.
        """
        key, lookback = self.spec.destination.match_columns, self._changes.lookback
        is_key = len(key) == 1 and names.find(key[0], [column.name, self._changes.column])
        if not (is_key and isinstance(lookback, int)) or greatest is None or before.greatest is None:
            return False
        return bool(before.greatest - lookback <= greatest < before.greatest)

    def _stored_position(self, scope: Scope) -> CursorPosition | None:
        """A full load reads everything, but it falls back on the old position if open transactions allow no newer."""
        stored, spec = scope.position, self.spec
        ledger = ledger_for(self.config, spec.entry.destination_connection)
        if spec.request.mode is SyncMode.MASS and ledger.exists():
            with ledger.reading() as tx:
                basis = state_on(tx, spec, tx.destination.resolve(TableName.parse(spec.destination.table))).basis
            stored = basis.position if basis and not differences(basis.fingerprint, scope.fingerprint or {}) else None
        return decode(CursorPosition, stored) if stored and stored["type"] == self._changes.type else None

    @staticmethod
    def describe_position(position: Position) -> str:
        stored = decode(CursorPosition, position)
        column = CursorColumn(stored.column, stored.kind, "UTC")
        value = "has no value yet" if stored.value is None else f"= {column.shown(stored.value)}"
        return f"{stored.column} {value}" + (" (held by an open transaction)" if stored.held_since else "")

    def obstacle(self, scope: Scope) -> str | None:
        return scope.next_position["obstacle"] if scope.next_position else None

    def plan_rows(self, planner: Planner, scope: Scope) -> ChunkedPlan:
        if self.spec.is_period:
            return planner.plan_rows(*self._in_period(scope))
        if self.spec.request.is_narrowed:
            return planner.plan_rows(*self._between_dates(scope))
        if scope.next_position is None:
            # `plan` runs no scripts, and so has had no survey.
            scope = self._surveyed(scope)
        assert scope.next_position is not None
        return planner.plan_rows(*self._from_position(scope, scope.next_position["query"]))

    def _from_position(self, scope: Scope, query: str) -> tuple[LoadSpec, Scope]:
        position = decode(CursorPosition, scope.position) if scope.position else None
        if position is None or position.value is None:
            return self.spec, scope
        column = CursorColumn(position.column, position.kind, scope.zone)
        low = column.lower_bound(position.value, self._changes.lookback)
        if low is None:
            return self.spec, scope
        queries = CursorQueries(self.config, self.spec, scope)
        return self._reading(scope, queries.between(query, column, low, None, with_nulls=True))

    def _own_dates(self) -> tuple[datetime | None, datetime | None]:
        """A date that one of the query's own parameters takes is left to that."""
        request, taken = self.spec.request, {one.source for one in self.spec.source.parameters.values()}
        return request.min_date if "offset" not in taken else None, request.max_date if "until" not in taken else None

    def _in_period(self, scope: Scope) -> tuple[LoadSpec, Scope]:
        if not Stepping.of(self.spec.pipeline).by_cursor:
            return self.spec, scope
        queries = CursorQueries(self.config, self.spec, scope)
        return self._reading(scope, queries.in_period(queries.describe(), scope.window))

    def _between_dates(self, scope: Scope) -> tuple[LoadSpec, Scope]:
        start, end = self._own_dates()
        if not (start or end):
            return self.spec, scope
        queries = CursorQueries(self.config, self.spec, scope)
        described = queries.describe()
        column = described.column
        described.require_date("--min-date" if start else "--max-date")
        low, high = (moment and column.bound_at(moment) for moment in (start, end))
        return self._reading(scope, queries.between(described.query, column, low, high, with_nulls=False))

    def _reading(self, scope: Scope, statement: Statement) -> tuple[LoadSpec, Scope]:
        return replace(self.spec, query=statement.text), replace(scope, values={**scope.values, **statement.arguments})

    def plan_pending_keys(self, planner: Planner, scope: Scope, name: str) -> tuple[TableLoad, Split] | None:
        """A position of another column says nothing about which rows are still to come."""
        queries, stored = CursorQueries(self.config, self.spec, scope), decode(CursorPosition, scope.position)
        described = queries.describe()
        if _why_not_comparable(stored, described):
            return None
        scope = replace(scope, position=asdict(into_gaps(queries, described, stored)[0]))
        spec, narrowed = self._from_position(scope, described.query)
        return plan_key_load(planner, spec, narrowed, Window(None, None), name=name)

    def position_after(self, tx: Transaction, run: Run, scope: Scope) -> Position | None:
        return asdict(decode(CursorPosition, scope.next_position)) if scope.next_position else None

    def review(self, planner: Planner, scope: Scope, load: TableLoad) -> list[Finding]:
        queries = CursorQueries(self.config, self.spec, scope)
        try:
            described = queries.describe()
            with queries.reader(Statement(described.query)) as reader:
                is_indexed, lag = reader.leads_index(described.column.name), reader.replication_lag()
                misses_nulls = not queries.indexes_nulls and described.column.name not in reader.never_null()
                activity = reader.activity()
            if queries.is_loosely_typed:
                # Only the values show whether they sort as a cursor must.
                with queries.reader(queries.greatest_up_to(described, _ceiling(described, None))) as reader:
                    queries.greatest(described, reader)
        except SyncError as error:
            return [Finding("error", str(error))]
        column, connection = described.column, str(self.spec.source.connection)
        has_zone = self.config.connection(connection).timezone or "timezone" in self.config.settings.model_fields_set
        findings = [late_commits(connection, column, self._changes, activity, is_standby=bool(lag))]
        if column.kind is CursorKind.TIMESTAMP and not has_zone:
            findings.append(missing_zone(connection, column))
        return [*findings, *index_findings(column, is_indexed=is_indexed, misses_nulls=misses_nulls)]


def _why_not_comparable(before: CursorPosition, described: Described) -> str | None:
    column = described.column
    if before.column != column.name:
        return f'The cursor has changed from column "{before.column}" to "{column.name}".'
    if before.kind != column.kind:
        return f'The cursor "{column.name}" has changed from a {before.kind} to a {column.kind}.'
    if column.is_date and before.greatest is not None and _is_after(column, before.greatest, described.now + _ROUNDING):
        return f'The cursor "{column.name}" had reached {before.greatest}, but the clock or its zone has gone back.'
    return None


def _is_after(column: CursorColumn, value: Value, moment: datetime) -> bool:
    return column.moment(value).astimezone(UTC) > moment


def _ceiling(described: Described, before: CursorPosition | None) -> Any:
    """A value in the future must not hide the changes before it. The value from last time must always be found."""
    column, latest = described.column, described.now - described.lag
    if not column.is_date:
        return None
    if before is None or before.greatest is None:
        return column.bound_at(latest)
    known = column.moment(before.greatest) + _ROUNDING
    # Two times of one zone compare by the wall clock, which is wrong for an instant in the repeated hour.
    if column.has_offset(before.greatest):
        return column.bound_at(max(latest, column.moment(before.greatest).astimezone(UTC) + _ROUNDING))
    return max(column.bound_at(latest), column.bound_at(known))


def _unless_in_future(described: Described, before: CursorPosition | None, greatest: Value | None) -> Value | None:
    """The ceiling is a little above the value from last time, and so may be above the clock."""
    column = described.column
    if column.is_date and before and before.greatest is not None and greatest is not None:
        return before.greatest if _is_after(column, greatest, described.now - described.lag) else greatest
    return greatest


def _why_gone_back(column: CursorColumn, before: CursorPosition, greatest: Value | None) -> str | None:
    if before.greatest is None or (greatest is not None and column.order(greatest) >= column.order(before.greatest)):
        return None
    today = "has no value" if greatest is None else f"goes up to {column.shown(greatest)}"
    return (
        f'The cursor "{column.name}" had reached {column.shown(before.greatest)}, but now {today}. '
        "The newest rows were deleted, or the source was restored, or its numbers began again."
    )


def _advanced(
    described: Described, reader: Reader, before: CursorPosition | None, greatest: Value | None
) -> tuple[CursorPosition, Activity]:
    """Asks for the open transactions only if the position has somewhere to go."""
    column = described.column
    is_at_rest = greatest is None or (before is not None and before.value == greatest)
    activity = Activity(()) if is_at_rest else reader.activity()
    position = advance(column, before, greatest, activity, described.now)
    if position.value is None and position.candidates and not (before and before.candidates):
        activity = _after_short_transactions(column, reader, activity)
        position = advance(column, before, greatest, activity, described.now)
    return position, activity


def _after_short_transactions(column: CursorColumn, reader: Reader, activity: Activity) -> Activity:
    """Gives those of the open transactions that outlast a short wait."""
    deadline = time.monotonic() + _FIRST_WAIT_SECONDS
    waiting = possible_writers(column, activity)
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if (latest := reader.activity()).is_outdated:
            break
        still_open = {one.id for one in latest.transactions or ()}
        waiting = [one for one in waiting if one.id in still_open]
    return activity._replace(transactions=waiting)
