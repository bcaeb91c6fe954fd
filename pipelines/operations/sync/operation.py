"""A sync: a full or an incremental load of one table. This is the product's main job."""

from dataclasses import asdict, replace
from functools import cached_property

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode
from pipelines.destinations.table_condition import record_own_changes
from pipelines.engines.catalog import TableName
from pipelines.engines.destination import Access, Session
from pipelines.errors import ConfigError
from pipelines.ledger import Transaction
from pipelines.ledger.runs import Run
from pipelines.operations.sync import planning
from pipelines.operations.sync.changes import method_for
from pipelines.operations.sync.plan import Plan
from pipelines.operations.sync.planner import ChunkedPlan, Planner
from pipelines.operations.sync.publish import LoadPublish, run_scripts_outside
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.spec import LoadSpec
from pipelines.operations.sync.table_publish import TablePublish, publish_tables
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import Begin, ChunkResult, JobResult, Operation, PlanResult, PublishResult
from pipelines.runs.request import Cause

_RELAYS_PER_PROCESS = 4


class Sync(Operation):
    chunk_access = Access.LOAD

    @cached_property
    def spec(self) -> LoadSpec:
        return LoadSpec.of(self.run)

    def claims(self, config: Config, tx: Transaction) -> list[str]:
        return [str(destination_table(config, tx.destination, self.spec))]

    def make_plan(self, planner: Planner, spec: LoadSpec, scope: Scope) -> ChunkedPlan:
        return method_for(planner.config, spec).plan_rows(planner, scope)

    def plan(self, attempt: Attempt, begin: Begin) -> PlanResult:
        spec = self.spec
        if spec.request.cause is Cause.REPLAY:
            return planning.plan_replay(attempt, begin, spec)
        if spec.request.retry_of and (resumed := planning.resume(attempt, begin, spec)):
            return self.completed(attempt, resumed, spec)
        table = self.table_planning(attempt)
        table.before_snapshot()
        table.plan(None if table.reads_in_own_snapshot else planning.own_snapshot(attempt, spec))
        return self.completed(attempt, table.create_staging(begin()), table.spec)

    def table_planning(self, attempt: Attempt) -> planning.TablePlanning:
        return planning.TablePlanning(attempt, self.spec, self.make_plan)

    def completed(self, attempt: Attempt, result: PlanResult, chosen: LoadSpec) -> PlanResult:
        """Adds what the plan job must store besides the plan. `chosen` is the spec that the plan carries out."""
        return replace(result, after_fence=lambda tx, run: self._record_choice(tx, run, chosen))

    def _record_choice(self, tx: Transaction, run: Run, chosen: LoadSpec) -> None:
        """Stores that the run has become a catch-up or a full load, so that its chunks and its publish follow suit."""
        assert run.plan is not None
        warnings, request = run.plan["scope"]["warnings"], chosen.request
        if warnings or request != self.spec.request:
            tx.ledger.runs.update(run.id, mode=request.mode, request=run.request | {"request": asdict(request)})
            reason = request.catch_up.reason if request.catch_up else None
            tx.ledger.runs.amend_outcome(run.id, warnings=warnings, catchUp=reason)

    def load_chunk(self, attempt: Attempt, begin: Begin) -> ChunkResult:
        return method_for(attempt.config, self.spec).load_chunk(attempt, begin)

    def table_publish(self, attempt: Attempt) -> TablePublish:
        if self.spec.is_period:
            # No other run needs this code.
            from pipelines.operations.sync.backfill.publish import PeriodPublish

            return PeriodPublish(attempt, self.spec)
        return LoadPublish(attempt, self.spec)

    def publish(self, attempt: Attempt, begin: Begin) -> PublishResult:
        return publish_tables(begin, [self.table_publish(attempt)])[0]

    def finish(self, attempt: Attempt) -> JobResult:
        method_for(attempt.config, self.spec).finish(attempt)
        run_scripts_outside(attempt, self.spec, "postScripts", self.spec.post_scripts)
        return JobResult(after_fence=lambda tx, run: record_own_changes(tx, Plan.of(run).main.mapping.table))

    def is_worth_resuming(self, run: Run) -> bool:
        if run.checks:
            # The staged rows would fail the check again, whatever has been fixed in the source.
            return False
        return planning.can_resume(self.spec) and (run.chunks > 1 or run.rows_read > self.spec.entry.batch_rows)

    def needs_process(self, run: Run, concurrency: int) -> bool:
        return chunks_need_processes(concurrency, relays=Plan.of(run).relays)


def chunks_need_processes(concurrency: int, *, relays: bool) -> bool:
    """Relayed rows need so little of Python that a few chunks can share one process."""
    return not relays or concurrency > _RELAYS_PER_PROCESS


def sharers_in_catalog(config: Config, session: Session, pipeline: str, table: TableName) -> list[str]:
    """Names the config's other pipelines that fill this table."""
    return [
        other
        for other in config.other_writers(pipeline)
        if session.resolve(TableName.parse(config.table_entries[other].destination.table)) == table
    ]


def destination_table(config: Config, session: Session, spec: LoadSpec) -> TableName:
    """Gives the table as the catalog names it, since only the catalog can tell that two names mean one table."""
    table, request = session.resolve(TableName.parse(spec.destination.table)), spec.request
    may_delete_any_row = spec.replaces_everything or spec.deletes_anywhere
    if may_delete_any_row and (sharers := sharers_in_catalog(config, session, request.table, table)):
        mode = CheckMode.DELETES if spec.finds_deletes else request.mode
        key = f"feeds.{request.table}.load" if spec.is_feed else f"pipelines.{request.table}.syncModes.{mode}"
        raise ConfigError(f"{key}: needs purgeWhere, because {names.listing(sharers)} fills {table} too.")
    return table
