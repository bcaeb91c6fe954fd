"""The plan job: settles the run's plan, and creates its staging tables and its chunk jobs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from pipelines.common.codec import encode
from pipelines.config.modes import CheckMode
from pipelines.config.transformers import LookupConfig
from pipelines.destinations import staging
from pipelines.errors import SnapshotLostError, SyncError, TransientError
from pipelines.ledger import Transaction
from pipelines.ledger.jobs import Job, JobStatus, chunk_jobs
from pipelines.ledger.runs import Run, staging_for
from pipelines.operations.sync.changes import method_for, scope_from_position
from pipelines.operations.sync.fingerprint import fingerprint_of
from pipelines.operations.sync.plan import FromRejects, Plan, find_shortfall
from pipelines.operations.sync.planner import ChunkedPlan, Planner
from pipelines.operations.sync.publish import run_scripts_outside
from pipelines.operations.sync.scope import Scope, as_catch_up, replay_scope
from pipelines.operations.sync.snapshots import snapshot_for_plan, support_for
from pipelines.operations.sync.sources import columns_for_replay, rejected_source
from pipelines.operations.sync.spec import LoadSpec
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import Begin, PlanResult
from pipelines.sources.inference import with_shared_formats
from pipelines.sources.query import query_step

MakePlan = Callable[[Planner, LoadSpec, Scope], ChunkedPlan]


class TablePlanning:
    """One table's part of a plan job. Call the methods in their order, for all of a group's tables at each step.

    The scope comes before the scripts, which may prepare what the query reads, and the snapshot comes after both. So a
    change that is made meanwhile is at worst read again by the next run.
    """

    def __init__(self, attempt: Attempt, asked: LoadSpec, make_plan: MakePlan) -> None:
        self.spec, self._scope = scope_from_position(attempt.config, attempt.ledger, asked)
        self._attempt, self._make_plan, self._planner = attempt, make_plan, Planner.of(attempt)

    @property
    def reads_in_own_snapshot(self) -> bool:
        return method_for(self._attempt.config, self.spec).reads_in_own_snapshot(self._scope)

    def before_snapshot(self) -> None:
        run_pre_scripts_outside(self._attempt, self.spec)
        if not self.spec.is_check:
            self._scope = method_for(self._attempt.config, self.spec).start(self._attempt, self._scope)
        if self._scope.needs_digest:
            # No other run needs this code.
            from pipelines.operations.sync.backfill.coverage import SourcePeriods

            with self._attempt.step("digest"):
                digest = SourcePeriods(self._attempt.config, self.spec, self._scope.planned_at).own_digest()
            self._scope = replace(self._scope, digest=digest)

    def plan(self, snapshot: str | None) -> Plan:
        def make_plan() -> ChunkedPlan:
            scope = replace(self._scope, snapshot=snapshot)
            self.spec, chunked = plan_or_catch_up(self._make_plan, self._planner, self.spec, scope)
            return chunked

        self._plan, self._chunks = plan_chunks(self._attempt, make_plan)
        return self._plan

    def create_staging(self, tx: Transaction) -> PlanResult:
        if self._plan.main.is_empty:
            return _already_loaded(self._attempt, self._plan, self._chunks)
        return create_staging(self._attempt, tx, self._planner, self._plan, self._chunks)


def plan_or_catch_up(
    make_plan: MakePlan, planner: Planner, spec: LoadSpec, scope: Scope
) -> tuple[LoadSpec, ChunkedPlan]:
    """Plans again as a catch-up if the plan finds values missing in older rows. Also gives the spec that it follows."""
    chunked = make_plan(planner, spec, scope)
    if (gap := chunked.plan.main.gap) and (catch_up := as_catch_up(spec, scope, gap)):
        spec, scope = catch_up
        chunked = make_plan(planner, spec, scope)
    scope = replace(chunked.plan.scope, warnings=(*chunked.plan.scope.warnings, *planner.lookups.warnings))
    return spec, replace(chunked, plan=replace(chunked.plan, scope=scope))


def own_snapshot(attempt: Attempt, spec: LoadSpec) -> str | None:
    """Takes the snapshot that a table asks for by itself."""
    return snapshot_for_plan(support_for(attempt.config, spec), spec.source.connection, attempt)


def run_pre_scripts_outside(attempt: Attempt, spec: LoadSpec) -> None:
    if spec.request.mode is not CheckMode.VERIFY:
        run_scripts_outside(attempt, spec, "preScripts", spec.pre_scripts)


def plan_chunks(attempt: Attempt, make_plan: Callable[[], ChunkedPlan]) -> tuple[Plan, list[Job]]:
    with attempt.step("plan"):
        chunked = make_plan()
    return chunked.plan, chunk_jobs(attempt.run.id, [asdict(part) if part else None for part in chunked.ranges])


def create_staging(
    attempt: Attempt, tx: Transaction, planner: Planner, plan: Plan, chunks: Sequence[Job]
) -> PlanResult:
    """Gives each load its staging table, and stores the lookup tables for the chunks."""
    schema = attempt.config.connection(attempt.ledger.connection).staging_schema
    name = staging.staging_name(tx.destination, attempt.run.id, plan.main.mapping, schema)
    for load in plan.loads:
        staging.create_staging(tx.destination, staging_for(name, load.name), load.mapping, load.strategy)
    planner.lookups.store(tx, attempt.run.id)
    return PlanResult(plan=encode(plan), chunks=chunks, staging=name)


def _already_loaded(attempt: Attempt, plan: Plan, chunks: Sequence[Job]) -> PlanResult:
    """Records the chunk that the plan job has found empty as done. Its time counts as that of the plan."""
    for step in (query_step(attempt.run.pipeline), "stage"):
        attempt.count_step(step, 0, time.perf_counter())
    moment, worker = plan.scope.planned_at, attempt.job.worker
    done = [replace(job, status=JobStatus.DONE, started_at=moment, ended_at=moment, worker=worker) for job in chunks]
    return PlanResult(plan=encode(plan), chunks=done)


def plan_replay(attempt: Attempt, begin: Begin, spec: LoadSpec) -> PlanResult:
    return replay_planning(attempt, spec)(begin())


def replay_planning(attempt: Attempt, spec: LoadSpec) -> Callable[[Transaction], PlanResult]:
    """Takes the open rejects that have the columns of the newest one. Any others wait for the next replay.

    It gives the step that creates the staging table, so that a group can plan every member before it writes.
    """
    config, planner = attempt.config, Planner.of(attempt)
    with attempt.ledger.reading() as tx:
        now = tx.ledger.now()
        rejects = tx.ledger.rejects.open(attempt.run.owner)
        plans = {run.id: Plan.of(run) for run in tx.ledger.runs.these({reject.run_id for reject in rejects})}
    if not rejects:
        raise SyncError("There are no rejected rows to replay.")
    newest = plans[rejects[0].run_id]
    shapes = {run_id: [column.name for column in plan.main.source_columns] for run_id, plan in plans.items()}
    ids = tuple(reject.id for reject in rejects if shapes[reject.run_id] == shapes[rejects[0].run_id])
    alike = [plan.main.source_columns for run_id, plan in plans.items() if shapes[run_id] == shapes[rejects[0].run_id]]
    source = rejected_source(
        config, attempt.ledger, spec, with_shared_formats([newest.main.source_columns, *alike]), ids
    )
    scope = replay_scope(config, attempt.ledger, spec, now, newest.scope.zone)
    load, _ = planner.table_load(spec, scope, source, columns_for_replay(config, spec, source))
    plan = Plan(scope, (replace(load, source=FromRejects(ids), relays=False),))
    return lambda tx: create_staging(attempt, tx, planner, plan, [Job(attempt.run.id, 1)])


def can_resume(spec: LoadSpec) -> bool:
    """A file or a lookup table may have been fixed since, and rows with a failed run's id would point at no load."""
    has_lookup = any(isinstance(transformer, LookupConfig) for transformer in spec.transformers)
    if spec.changes and spec.pipeline.finds_deletes:
        # What these methods find is kept with the run that found it.
        return False
    if spec.request.group:
        # The tables of a group must all come from one moment.
        return False
    return spec.reads_a_database and not (spec.is_check or spec.entry.lineage_column or has_lookup)


def resume(attempt: Attempt, begin: Begin, spec: LoadSpec) -> PlanResult | None:
    """Goes on from a failed run's finished chunks, if their rows are still there and still what the config asks for."""
    with attempt.ledger.reading() as tx:
        failed = tx.ledger.runs.get(str(spec.request.retry_of))
    # A run that lost its snapshot and then failed to plan has a staging table, but no chunks.
    if failed is None or failed.staging is None or not failed.chunks or not can_resume(spec):
        return None
    planner = Planner.of(attempt)
    plan = _plan_to_resume(planner, spec, failed)
    if plan is None:
        return None
    with attempt.ledger.reading() as tx:
        old_chunks = tx.ledger.jobs.chunks(failed.id)
        is_outdated = tx.ledger.runs.published_since(failed.destination, plan.scope.planned_at)
        if is_outdated or not tx.destination.exists(failed.staging) or find_shortfall(plan.planned_rows, old_chunks):
            return None
    run_id = attempt.run.id
    chunks = [
        replace(job, run_id=run_id)
        if job.status == JobStatus.DONE
        else Job(run_id, job.number, key_range=job.key_range)
        for job in old_chunks
    ]
    tx = begin()
    # With the failed run locked, the sweeper cannot drop its staging table under us.
    if tx.ledger.runs.lock_ended(failed.id).staging is None:
        raise TransientError(f"The staging table of run {failed.id} was just dropped, so the retry reads every row.")
    tx.ledger.rejects.hand_over(failed.id, run_id)
    tx.ledger.runs.update(failed.id, staging_schema=None, staging_table=None)
    result = create_staging(attempt, tx, planner, plan, chunks)
    assert result.staging is not None
    staging.carry_over(tx.destination, failed.staging, result.staging, plan.main.mapping)
    return result


def _plan_to_resume(planner: Planner, spec: LoadSpec, failed: Run) -> Plan | None:
    """Gives the failed run's plan for the table as it is today, or None if its staged rows would be wrong for that."""
    if _staged_by(LoadSpec.of(failed)) != _staged_by(spec) or failed.rows_rejected > spec.entry.max_rejected:
        return None
    plan = Plan.of(failed)
    if plan.scope.fingerprint not in (None, fingerprint_of(planner.config, spec.pipeline)):
        return None
    if failed.chunks_done == failed.chunks:
        plan = replace(plan, scope=replace(plan.scope, snapshot=None))
    try:
        with planner.open(spec, plan.scope) as source:
            load, _ = planner.table_load(spec, plan.scope, source, source.columns())
    except SnapshotLostError:
        return None
    old = plan.main
    # A column of another type sorts differently, so the old ranges would miss rows or read them twice.
    types = {column.name: column.type for column in load.source_columns}
    if [column.name for column in old.source_columns] != list(types):
        return None
    if not all(types[column.name].holds(column.type) for column in old.source_columns):
        return None
    if not staging.can_carry_over(old.mapping, load.mapping):
        return None
    # The old query has the condition of a cursor.
    return replace(plan, loads=(replace(load, source=old.source, last_chunk=old.last_chunk),))


def _staged_by(spec: LoadSpec) -> object:
    source = spec.source
    return (
        spec.query,
        source.connection,
        source.parameters,
        spec.changes,
        spec.transformers,
        spec.entry.chunking.snapshot,
    )
