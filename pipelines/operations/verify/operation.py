"""A check of a table against its source: a verify, a repair or a deletes run. It stages rows as a sync does."""

from dataclasses import replace
from datetime import timedelta

from pipelines.common import names
from pipelines.common.names import command
from pipelines.config import parameters, verify_settings
from pipelines.config.modes import CheckMode, SyncMode
from pipelines.config.parameters import Window
from pipelines.config.validation import uses_window
from pipelines.destinations.conditions import check_conditions
from pipelines.destinations.mapping import TableMapping
from pipelines.destinations.soft_delete import find_flag
from pipelines.destinations.strategy import PublishStrategy
from pipelines.engines.catalog import Table, TableName
from pipelines.errors import SyncError
from pipelines.ledger import Ledger, Transaction
from pipelines.ledger.jobs import Job
from pipelines.ledger.runs import Run
from pipelines.operations.sync import chunk
from pipelines.operations.sync.changes import method_for
from pipelines.operations.sync.checks import validate_checks
from pipelines.operations.sync.operation import Sync, sharers_in_catalog
from pipelines.operations.sync.plan import Plan
from pipelines.operations.sync.planner import ChunkedPlan, Planner, chunked_plan, plan_key_load
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.spec import LoadSpec
from pipelines.operations.sync.table_publish import TablePublish
from pipelines.operations.verify.publish import EVERY, RECENT, VerifyPublish, reject_limit
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import Begin, ChunkResult, PlanResult
from pipelines.runs.state import add_jobs

_PURPOSES = {
    CheckMode.VERIFY: "it changes nothing",
    CheckMode.REPAIR: "the rows that differ are fixed",
    CheckMode.DELETES: "keys only; the rows that left the source are deleted or flagged",
}


class Verify(Sync):
    """The keys that changed lately are read after everything else, so that they cover every change in the meantime."""

    def make_plan(self, planner: Planner, spec: LoadSpec, scope: Scope) -> ChunkedPlan:
        return _plan_check(planner, spec, scope)

    def completed(self, attempt: Attempt, result: PlanResult, chosen: LoadSpec) -> PlanResult:
        result = super().completed(attempt, result, chosen)
        if _ends_with_recent_keys(replace(attempt.run, plan=result.plan)):
            return replace(result, chunks=result.chunks[:-1], later_chunks=1)
        return result

    def load_chunk(self, attempt: Attempt, begin: Begin) -> ChunkResult:
        load, limit = Plan.of(attempt.run).load_of(attempt.job.number), reject_limit(self.spec)
        advice = f"More than {limit:,} rows do not fit, so fix that first"
        rules = replace(chunk.reject_rules(self.spec, load), limit=limit, advice=advice)
        if load.name == RECENT:
            result = method_for(attempt.config, self.spec).load_pending_keys(attempt, begin, rules)
        else:
            result = chunk.load_chunk(attempt, begin, self.spec, rules)

        def add_last_chunk(tx: Transaction, run: Run) -> None:
            result.after_fence(tx, run)
            chunks_left = run.chunks - run.chunks_done
            if chunks_left == 1 and _ends_with_recent_keys(run):
                add_jobs(tx, run, [Job(run.id, run.chunks)])

        return replace(result, after_fence=add_last_chunk)

    def table_publish(self, attempt: Attempt) -> TablePublish:
        return VerifyPublish(attempt, self.spec)


def _ends_with_recent_keys(run: Run) -> bool:
    return Plan.of(run).loads[-1].name == RECENT


def _plan_check(planner: Planner, spec: LoadSpec, scope: Scope) -> ChunkedPlan:
    """Plans up to three loads: the source's rows, every key that it has, and the keys that changed lately."""
    pipeline, name, mode = spec.pipeline, spec.request.table, CheckMode(spec.request.mode)
    with planner.ledger.reading() as tx:
        table_name = tx.destination.resolve(TableName.parse(spec.destination.table))
        table = tx.destination.inspect(table_name)
        sharers = sharers_in_catalog(planner.config, tx.destination, name, table_name)
    # Such a deletes run comes this far only by force, which says that the other configs' rows are meant to go.
    if not spec.deletes_anywhere:
        sharers += scope.outside_fillers
    if table is None:
        raise SyncError(f"There is no table {table_name} to compare with. Run `{command('sync', name)}` first.")

    loads = []
    reads_rows = mode is not CheckMode.DELETES
    if reads_rows:
        rows = planner.plan_rows(spec, scope)
        scope = rows.plan.scope
        loads.append((rows.plan.main, rows.splits[0]))
    every_key = replace(spec, query=verify_settings.every_key_query(pipeline))
    rows_have_every_key = reads_rows and every_key.query == spec.query and not _is_windowed(spec, scope)
    if spec.destination.match_columns and not rows_have_every_key:
        loads.append(plan_key_load(planner, every_key, scope, Window(None, None), name=EVERY, in_chunks=True))
    if spec.destination.match_columns and reads_rows and (window := _recent_window(planner.ledger, spec, scope, table)):
        recent_keys = replace(spec, query=pipeline.query_in(SyncMode.INCREMENTAL))
        loads.append(plan_key_load(planner, recent_keys, scope, window, name=RECENT))
    elif reads_rows and scope.position:
        loads += filter(None, [method_for(planner.config, spec).plan_pending_keys(planner, scope, RECENT)])

    main, split = loads[0]
    loads[0] = replace(main, strategy=PublishStrategy.COMPARE, strategy_reason=_PURPOSES[mode]), split
    _check_settings(planner.ledger, spec, scope, table, main.mapping)
    return chunked_plan(spec, scope, loads, extras_in_doubt=_why_extras_are_in_doubt(spec, scope, sharers))


def _recent_window(ledger: Ledger, spec: LoadSpec, scope: Scope, table: Table) -> Window | None:
    """Gives the window that the next incremental will read, if it has one."""
    if spec.changes or not (ledger.exists() and uses_window(spec.pipeline, SyncMode.INCREMENTAL)):
        return None
    with ledger.reading() as tx:
        watermark = tx.ledger.states.get(spec.request.table, str(table.name)).watermark
    offset = spec.pipeline.sync_modes.incremental.min_dt_offset or timedelta()
    return Window(parameters.window_start(watermark, offset, scope.zone), None) if watermark else None


def _is_windowed(spec: LoadSpec, scope: Scope) -> bool:
    return bool(scope.window.end or (scope.window.start and uses_window(spec.pipeline, SyncMode.MASS)))


def _check_settings(ledger: Ledger, spec: LoadSpec, scope: Scope, table: Table, mapping: TableMapping) -> None:
    """Finds a misnamed column or a wrong condition before any row is read."""
    find_flag(ledger.engine.dialect, table, mapping, spec.flag_column)
    if spec.request.mode is not CheckMode.DELETES:
        known = dict.fromkeys([*table.by_name, *(column.source for column in mapping.placements)])
        for name in spec.pipeline.sync_modes.verify.ignore_columns:
            names.require(name, known, wanted_by="ignoreColumns", place=str(table.name))
    with ledger.reading() as tx:
        check_conditions(ledger.engine, tx.destination, table, mapping, spec.mode, scope.values, compile_them=True)
        if spec.request.mode is not CheckMode.VERIFY:
            validate_checks(ledger.engine, tx.destination, spec, mapping)


def _why_extras_are_in_doubt(spec: LoadSpec, scope: Scope, sharers: list[str]) -> str | None:
    if sharers and not spec.mode.purge_where:
        return f"{names.listing(sharers)} fills the table too, and no purgeWhere says whose rows they are"
    if not spec.destination.match_columns and _is_windowed(spec, scope):
        return "without matchColumns they cannot be told from rows outside the window"
    return verify_settings.hidden_window(spec.pipeline)
