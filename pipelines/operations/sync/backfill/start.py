"""Refuses a backfill that cannot be right, records one that can, and gives the request for its next period."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import islice

from pipelines.common.names import command, counted
from pipelines.common.sql_lexer import ANY_SYNTAX, Sql
from pipelines.config.config import Config
from pipelines.config.models import PipelineConfig
from pipelines.config.modes import SyncMode
from pipelines.destinations.table_condition import condition_of
from pipelines.engines.catalog import TableName
from pipelines.errors import TableBusyError, UsageError
from pipelines.ledger.backfill import Backfill, Period, periods_between
from pipelines.ledger.runs import Owner, Run
from pipelines.operations.request import Request
from pipelines.operations.sync.backfill.coverage import SourcePeriods
from pipelines.operations.sync.backfill.stepping import Stepping, full_load_start, request_for
from pipelines.operations.sync.completeness import assess, needs_parameters, why_periods_are_lost
from pipelines.operations.sync.fingerprint import address_of, fingerprint_of
from pipelines.operations.sync.spec import pipeline_spec
from pipelines.runs.owners import ledger_of
from pipelines.runs.recovery import fail_stalled_runs
from pipelines.runs.request import Cause

MOST_PERIODS = 2000
# JD Edwards counts from 1900, and the last period needs room for a whole step.
_FIRST_DAY, _LAST_DAY = date(1900, 1, 1), date(9000, 1, 1)


@dataclass(frozen=True)
class Start:
    backfill: Backfill
    # It is None if every period is loaded already.
    request: Request | None
    notes: list[str]


class BackfillRunningError(TableBusyError):
    def __init__(self, run: Run, backfill: Backfill) -> None:
        super().__init__(
            f"{run.pipeline}: its backfill of {backfill.start} to {backfill.end} is running, with "
            f"{backfill.periods_done:,} of {counted(len(backfill.periods), 'period')} loaded. Wait for it, or run "
            f"`{command('cancel', run.pipeline)}`."
        )
        self.run, self.backfill = run, backfill


def start_backfill(config: Config, name: str, asked: Backfill, *, local: bool, reload: bool = False) -> Start:
    """Of `asked`, only the dates and the step count."""
    _check_dates(asked)
    pipeline = _checked_pipeline(config, name)
    fingerprint, ledger = fingerprint_of(config, pipeline), ledger_of(config, name)
    ledger.migrate()
    with ledger.reading() as tx:
        table = tx.destination.resolve(TableName.parse(pipeline.destination.table))
    if local:
        fail_stalled_runs(config, ledger, str(table))
    with ledger.reading() as tx:
        # This comes before the lock, since a publish holds the table while it waits for that.
        tx.destination.limit_lock_waits(config.settings.lock_wait_seconds)
        condition = condition_of(tx, table)
    with ledger.transaction() as tx:
        state = tx.ledger.states.lock(name, str(table))
        running = [run for run in tx.ledger.runs.running(Owner(name, str(table))) if run.cause == Cause.BACKFILL]
        if running and state.backfill:
            raise BackfillRunningError(running[-1], state.backfill)
        if state.paused:
            raise UsageError(f"{name} is paused, and a pause holds a backfill. Run `{command('resume', name)}` first.")
        is_first_load = bool(assess(config, pipeline, fingerprint, state, condition, tx.ledger.now()).missing)
        if is_first_load:
            _refuse_scheduled_member(config, name)
        earlier, notes = state.backfill or asked, _purge_notes(config, pipeline, asked)
        if lost := why_periods_are_lost(earlier, fingerprint, condition):
            notes.append(f"{lost} The periods that were loaded before that are loaded again.")
        # Without an anchor, nothing says from where an incremental load could go on after those periods.
        if lost or (is_first_load and earlier.anchor is None):
            earlier = earlier.emptied()
        backfill = _continuing(earlier, asked, reload=reload)
        backfill = replace(backfill, is_first_load=True) if is_first_load else backfill.on_complete_table()
        pending = backfill.pending
        if is_first_load and not pending and not (earlier.is_finished and earlier.lacks):
            # The last period is what checks the coverage, and starts the run that completes the table.
            pending = backfill.periods[-1:]
        lacks = None if pending else backfill.lacks
        backfill = replace(backfill, is_finished=not pending, lacks=lacks, again=(), stopped=None, error=None)
        tx.ledger.states.update(state, backfill=backfill)
    return Start(backfill, request_for(name, pending[0]) if pending else None, notes)


def _continuing(earlier: Backfill, asked: Backfill, *, reload: bool) -> Backfill:
    if reload:
        earlier = earlier.without(Period(asked.start, asked.end))
    if reload or (earlier.start, earlier.end) != (asked.start, asked.end):
        earlier = replace(earlier, rows_read=0, rows_changed=0)
    return replace(earlier, start=asked.start, end=asked.end, step=asked.step)


def _check_dates(asked: Backfill) -> None:
    if asked.start >= asked.end:
        raise UsageError(f"--from {asked.start} is not before --to {asked.end}. --to is the first day left out.")
    if asked.start < _FIRST_DAY or asked.end > _LAST_DAY:
        raise UsageError(f"--from {asked.start} and --to {asked.end} must lie between {_FIRST_DAY} and {_LAST_DAY}.")
    if any(islice(periods_between(asked.start, asked.end, asked.step), MOST_PERIODS, None)):
        raise UsageError(
            f"{asked.start} to {asked.end} by {asked.step} is more than the limit of {MOST_PERIODS:,} periods. "
            "Choose a longer --step, or run several backfills one after the other."
        )


def _checked_pipeline(config: Config, name: str) -> PipelineConfig:
    pipeline = config.entries[name]
    if name in config.groups:
        members = ", ".join(config.members_of(name))
        raise UsageError(f"{name} is a group, and a backfill loads one table. Name one of its members: {members}.")
    if not isinstance(pipeline, PipelineConfig):
        raise UsageError(f"{name} is no pipeline, so it has no backfill. Run `tablesync {pipeline.command} {name}`.")
    if reason := _refusal(name, pipeline):
        raise UsageError(f"{name} cannot be backfilled: {reason}")
    # Only the source knows whether a cursor is a date. Without its URL, the first period's plan finds that out.
    if Stepping.of(pipeline).by_cursor and address_of(config, pipeline.source.connection):
        spec = pipeline_spec(Request(name, cause=Cause.BACKFILL), pipeline)
        try:
            SourcePeriods(config, spec, datetime.now(UTC)).check_cursor()
        except UsageError as error:
            raise UsageError(f"{name} cannot be backfilled: {error}") from None
    return pipeline


def _refusal(name: str, pipeline: PipelineConfig) -> str | None:
    if not pipeline.reads_a_database:
        return f"its source is a file or a service. Run `{command('sync', name)}`."
    if pipeline.changes and pipeline.finds_deletes:
        return f"{pipeline.changes.type} starts from one read of every row. Run `{command('sync', name)}`."
    stepping = Stepping.find(pipeline)
    if stepping is None:
        return (
            'it has no date to step over. Give it a cursor that is a date, or a query with an "offset" and an "until" '
            "parameter, as in `WHERE changed >= :since AND changed < :until`."
        )
    lows, highs = ({one.column for one in stepping.placeholders(source)} for source in ("offset", "until"))
    if not stepping.by_cursor and "" not in lows | highs and lows.isdisjoint(highs):
        return (
            f'its query starts by "{min(lows)}" and ends by "{min(highs)}", so a row could fall into no period. '
            "Compare both parameters with one column."
        )
    if needs_parameters(pipeline):
        return 'a runtime parameter has no default. Give it a "value".'
    if not pipeline.destination_in(SyncMode.INCREMENTAL).match_columns:
        return (
            "it has no key, so a row that two runs read would arrive twice. Set destination.matchColumns, or load it "
            f"in one run with `{command('sync', name, '--mode mass')}`."
        )
    table = TableName.parse(pipeline.destination.table).name.casefold()
    for script in pipeline.scripts_in(SyncMode.INCREMENTAL)[0]:
        sql = Sql(script.sql, ANY_SYNTAX)
        if sql.has("DELETE", "TRUNCATE", "DROP") and any(one.identifier.casefold() == table for one in sql.tokens):
            return (
                f"each period would run a pre-script that may remove rows from {pipeline.destination.table}. Move "
                "that script to syncModes.mass.preScripts."
            )
    return None


def _refuse_scheduled_member(config: Config, name: str) -> None:
    group = config.group_of(name)
    if group and config.groups[group].schedule:
        raise UsageError(
            f"{name} cannot be backfilled: it needs a first load, and the schedule of its group {group} would read "
            "all of it in one run. Take it out of the group until the backfill has finished."
        )


def _purge_notes(config: Config, pipeline: PipelineConfig, asked: Backfill) -> list[str]:
    start = full_load_start(pipeline, datetime.now(UTC), config.timezone(pipeline.source.connection))
    if start is None or start.date() <= asked.start:
        return []
    if Stepping.of(pipeline).by_cursor:
        return [f"Its query reads back to {start.date()} only. Widen syncModes.mass.minDtOffset for older rows."]
    if not pipeline.sync_modes.mass.pre_purge:
        return []
    return [f"A full load reads back to {start.date()} only, and purges the older rows. Widen its minDtOffset."]
