"""A run of a group. Each member has a run of its own in the ledger, and the group's jobs do the work of all of them."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from pipelines.common import names
from pipelines.common.codec import decode
from pipelines.config.config import Config
from pipelines.config.modes import SyncMode
from pipelines.destinations.checks import outcome_of
from pipelines.destinations.merge import Counts
from pipelines.engines.destination import Access
from pipelines.engines.source import SnapshotKind
from pipelines.errors import ConfigError, SnapshotLostError
from pipelines.ledger import Transaction
from pipelines.ledger.jobs import PLAN, Job, JobStatus
from pipelines.ledger.nulled_values import NulledValues
from pipelines.ledger.runs import Run, Stage, group_destination
from pipelines.operations.group.checks import MemberLoad, run_group_checks, stored_group, validate_group_checks
from pipelines.operations.request import Request
from pipelines.operations.sync.changes.log_reading import reading_log
from pipelines.operations.sync.operation import Sync, chunks_need_processes
from pipelines.operations.sync.plan import Plan, queries_of
from pipelines.operations.sync.planning import replay_planning
from pipelines.operations.sync.publish import needs_finish
from pipelines.operations.sync.scope import trusted_time
from pipelines.operations.sync.snapshots import (
    one_transaction,
    refuse_without_snapshot,
    snapshot_for_plan,
    snapshot_support,
)
from pipelines.operations.sync.table_publish import publish_tables
from pipelines.operations.verify.findings import combined_findings
from pipelines.runs import state
from pipelines.runs.attempt import Attempt
from pipelines.runs.members import MemberAttempt
from pipelines.runs.operation import Begin, ChunkResult, JobResult, Operation, PlanResult, PublishResult
from pipelines.runs.owners import tables_of
from pipelines.runs.registry import operation_for
from pipelines.runs.request import Cause, RunSpec, connections_of

Result = TypeVar("Result")
# This is one chunk of one member: the id of the member's run, and the chunk's number in it.
Part = tuple[str, int]


@dataclass(frozen=True)
class GroupPlan:
    """Each member's own plan is in its run. A chunk job of the group has its parts in place of a key range."""

    snapshot: SnapshotKind
    # A verify reads these parts after all others, in a last job.
    last_parts: tuple[Part, ...]
    # Every member's plan says so.
    relays: bool = False
    # The one chunk job reads the source's log first, which also gives it its snapshot.
    reads_log: bool = False

    @staticmethod
    def of(run: Run) -> "GroupPlan":
        return decode(GroupPlan, run.plan)


class _Member:
    def __init__(self, group: Attempt, run: Run, chunk: Job | None = None) -> None:
        self.attempt = MemberAttempt(group, run, chunk)
        self.operation = _operation_of(run)


def _operation_of(member: Run | RunSpec) -> Sync:
    operation = operation_for(member)
    assert isinstance(operation, Sync)
    return operation


def _members_of(attempt: Attempt) -> list[_Member]:
    with attempt.ledger.reading() as tx:
        return [_Member(attempt, run) for run in tx.ledger.runs.members(attempt.run)]


def _for_each(members: Sequence[_Member], step: Callable[[_Member], Result]) -> dict[_Member, Result]:
    results = {}
    for member in members:
        member.attempt.check()
        with member.attempt.naming_errors():
            results[member] = step(member)
    return results


class Group(Operation):
    chunk_access = Access.LOAD

    def claims(self, config: Config, tx: Transaction) -> list[str]:
        assert isinstance(self.run, RunSpec)
        tables = [_operation_of(member).claims(config, tx)[0] for member in self.run.members]
        # A run that leaves members out is still the group's, and must have the destination of its other runs.
        taking_part = {member.pipeline for member in self.run.members}
        left_out = [name for name in config.members_of(self.run.pipeline) if name not in taking_part]
        tables += map(str, tables_of(config, tx.destination, left_out).values())
        [(table, fillers)] = Counter(tables).most_common(1)
        if fillers > 1:
            raise ConfigError(f"groups.{self.run.pipeline}: {fillers} members fill {table}. Keep one of them in it.")
        return [group_destination(tables), *tables]

    def plan(self, attempt: Attempt, begin: Begin) -> PlanResult:
        members = _members_of(attempt)
        if attempt.run.cause == Cause.REPLAY:
            return _plan_replay(attempt, begin, members)
        with attempt.step("plan"):
            tables = _for_each(members, lambda member: member.operation.table_planning(member.attempt))
            _for_each(members, lambda member: tables[member].before_snapshot())
            reads_log = any(table.reads_in_own_snapshot for table in tables.values())
            kind, snapshot = (SnapshotKind.ONE_READER, None) if reads_log else _snapshot(attempt, members)
            plans = _for_each(members, lambda member: tables[member].plan(snapshot))
            loads = {one.attempt.run.pipeline: MemberLoad(tables[one].spec, plans[one].main.mapping) for one in members}
            validate_group_checks(attempt.config, attempt.ledger, stored_group(attempt.run), loads)
            tx = begin()
            staged = _for_each(members, lambda member: tables[member].create_staging(tx))
        results = {one: one.operation.completed(one.attempt, staged[one], tables[one].spec) for one in members}
        return _planned(attempt, results, GroupPlan(kind, (), all(plan.relays for plan in plans.values()), reads_log))

    def load_chunk(self, attempt: Attempt, begin: Begin) -> ChunkResult:
        plan = GroupPlan.of(attempt.run)
        *earlier, last = attempt.job.parts
        loaded: list[tuple[_Member, ChunkResult]] = []
        with _reading(attempt, plan) as snapshot:
            for part in earlier:
                # A destination may commit while it stages rows, so two parts cannot share a transaction.
                if member := _member_to_load(attempt, part, snapshot):
                    with attempt.job_transaction(Access.LOAD) as begin_part:
                        loaded.append((member, _load_part(member, begin_part)))
                        tx = begin_part()
                        tx.ledger.runs.lock(attempt.run.id)
                        attempt.confirm(tx)
                        _record_part(tx, *loaded[-1])
            member = _member_to_load(attempt, last, snapshot)
            assert member is not None
            loaded.append((member, _load_part(member, begin)))

        def record_last_part(tx: Transaction, run: Run) -> None:
            _record_part(tx, *loaded[-1])
            if plan.last_parts and run.chunks - run.chunks_done == 1:
                state.add_jobs(tx, run, [_chunk_job(run, run.chunks, plan.last_parts)])

        counted = [(member, result) for member, result in loaded if result.adds_to_totals]
        attempt.members = []
        attempt.rows_read = sum(member.attempt.rows_read for member, _ in counted)
        return ChunkResult(
            rows_staged=sum(result.rows_staged for _, result in counted),
            rows_rejected=sum(result.rows_rejected for _, result in counted),
            after_fence=record_last_part,
        )

    def publish(self, attempt: Attempt, begin: Begin) -> PublishResult:
        members = _members_of(attempt)
        with attempt.step("publish", attempt.run.rows_staged):
            tables = [member.operation.table_publish(member.attempt) for member in members]
            results = publish_tables(begin, tables, left_out=_left_out(attempt.run))

        def record_members(tx: Transaction, run: Run) -> None:
            published = []
            for member, result in zip(members, results, strict=True):
                published.append(state.record_publish(tx, member.attempt.pass_fence(tx), result))
                result.after_fence(tx, published[-1])
            # A member may have rejected more rows while it was published.
            tx.ledger.runs.update(run.id, rows_rejected=sum(member.rows_rejected for member in published))
            _record_freshness(tx, run)

        changes = [result.changes for result in results if result.changes is not None]
        return PublishResult(
            changes=_total(changes) if changes else None,
            findings=combined_findings([result.findings for result in results if result.findings]),
            outcome=_bad_data(attempt, begin(), dict(zip(members, results, strict=True))),
            needs_finish=any(result.needs_finish for result in results),
            after_fence=record_members,
        )

    def finish(self, attempt: Attempt) -> JobResult:
        published = [member for member in _members_of(attempt) if member.attempt.run.stage == Stage.PUBLISHED]
        unfinished = [member for member in published if needs_finish(attempt.config, member.operation.spec)]
        results = _for_each(unfinished, lambda member: member.operation.finish(member.attempt))

        def record_members(tx: Transaction, _: Run) -> None:
            for member, result in results.items():
                result.after_fence(tx, member.attempt.pass_fence(tx))

        return JobResult(after_fence=record_members)

    def needs_process(self, run: Run, concurrency: int) -> bool:
        return chunks_need_processes(concurrency, relays=GroupPlan.of(run).relays)


def _snapshot(attempt: Attempt, members: Sequence[_Member]) -> tuple[SnapshotKind, str | None]:
    source, _ = connections_of(attempt.run)
    support = snapshot_support(attempt.config, source if members[0].operation.spec.reads_a_database else None)
    _for_each(members, lambda member: refuse_without_snapshot(member.operation.spec, support))
    return support.kind, snapshot_for_plan(support, source, attempt)


def _plan_replay(attempt: Attempt, begin: Begin, members: Sequence[_Member]) -> PlanResult:
    with attempt.step("plan"):
        create_staging = _for_each(members, lambda member: replay_planning(member.attempt, member.operation.spec))
        results = _for_each(members, lambda member: create_staging[member](begin()))
    return _planned(attempt, results, GroupPlan(SnapshotKind.NONE, ()))


def _planned(attempt: Attempt, results: Mapping[_Member, PlanResult], plan: GroupPlan) -> PlanResult:
    def start_loading(tx: Transaction, run: Run) -> None:
        if warnings := _left_out_warning(run):
            tx.ledger.runs.amend_outcome(run.id, warnings=warnings)
        for member, result in results.items():
            result.after_fence(tx, state.start_loading(tx, member.attempt.pass_fence(tx), result))

    jobs, last_parts = _parts_by_job({one.attempt.run.id: result for one, result in results.items()}, plan.snapshot)
    chunks = [_chunk_job(attempt.run, number, parts) for number, parts in enumerate(jobs, 1)]
    # The plan job has read these itself, and found them empty.
    done = {(job.run_id, job.number) for one in results.values() for job in one.chunks if job.status == JobStatus.DONE}
    return PlanResult(
        plan=asdict(replace(plan, last_parts=last_parts)),
        chunks=[replace(job, status=JobStatus.DONE) if done.issuperset(job.parts) else job for job in chunks],
        later_chunks=1 if last_parts else 0,
        after_fence=start_loading,
    )


def _bad_data(attempt: Attempt, tx: Transaction, members: Mapping[_Member, PublishResult]) -> dict[str, Any]:
    """Gives the group's outcome: its members' nulled values, and its own checks, which may stop the publish."""
    run, group = attempt.run, stored_group(attempt.run)
    outcomes = {
        one.attempt.run.pipeline: {**(one.attempt.run.outcome or {}), **result.outcome}
        for one, result in members.items()
    }
    outcome = NulledValues.of_members({name: NulledValues.of(own) for name, own in outcomes.items()}).document() or {}
    if not group.checks or all(result.changes is None for result in members.values()):
        return outcome
    loads = {
        one.attempt.run.pipeline: MemberLoad(one.operation.spec, Plan.of(one.attempt.run).main.mapping)
        for one in members
    }
    with attempt.step("checks"):
        found = run_group_checks(attempt.config, attempt.ledger.engine, tx.destination, group, loads)
    return outcome | outcome_of(found, run.id, run.warnings)


def _left_out(run: Run) -> list[str]:
    return [name for name in run.request["group"]["pipelines"] if name not in run.request["members"]]


def _left_out_warning(run: Run) -> list[str]:
    left_out = _left_out(run)
    if not left_out or run.cause == Cause.REPLAY:
        return []
    why = f"`tablesync sync {shlex.quote(left_out[0])} --mode {run.mode}` says why."
    return [f"{run.mode} leaves out {names.listing(left_out)}. {why}"]


def _parts_by_job(planned: dict[str, PlanResult], snapshot: SnapshotKind) -> tuple[list[list[Part]], tuple[Part, ...]]:
    """Gives the parts of each chunk job, and those that must be read after all of them."""
    first = [(run_id, chunk.number) for run_id, result in planned.items() for chunk in result.chunks]
    last = [
        (run_id, len(result.chunks) + later)
        for run_id, result in planned.items()
        for later in range(1, result.later_chunks + 1)
    ]
    if snapshot is SnapshotKind.ONE_READER:
        return [first + last], ()
    return [[part] for part in first], tuple(last)


def _chunk_job(run: Run, number: int, parts: Sequence[Part]) -> Job:
    return Job(run.id, number, key_range={"parts": [list(part) for part in parts]})


@contextmanager
def _reading(attempt: Attempt, plan: GroupPlan) -> Iterator[str | None]:
    """Opens the one snapshot in which a job reads all of its parts, where the plan job has taken none."""
    if plan.snapshot is not SnapshotKind.ONE_READER:
        yield None
        return
    with attempt.ledger.reading() as tx:
        members = tx.ledger.runs.members(attempt.run)
    if plan.reads_log:
        with reading_log(attempt, members) as changes:
            yield changes.snapshot
    else:
        with one_transaction(attempt.config, connections_of(attempt.run)[0], queries_of(members)) as snapshot:
            yield snapshot


def _member_to_load(attempt: Attempt, part: Part, snapshot: str | None) -> _Member | None:
    """Gives None for a part that an earlier attempt at this job has loaded."""
    run_id, number = part
    with attempt.ledger.reading() as tx:
        attempt.confirm(tx)
        [run], chunk = tx.ledger.runs.these([run_id]), tx.ledger.jobs.get(run_id, number)
    if chunk.status == JobStatus.DONE and snapshot:
        raise SnapshotLostError("The transaction in which the group was being read ended before its last table.")
    if snapshot:
        assert run.plan is not None
        run = replace(run, plan=run.plan | {"scope": run.plan["scope"] | {"snapshot": snapshot}})
    return None if chunk.status == JobStatus.DONE else _Member(attempt, run, chunk)


def _load_part(member: _Member, begin: Begin) -> ChunkResult:
    with member.attempt.naming_errors():
        return member.operation.load_chunk(member.attempt, begin)


def _record_part(tx: Transaction, member: _Member, result: ChunkResult) -> None:
    with member.attempt.naming_errors():
        member.attempt.record_chunk(tx, result)


def _total(changes: Sequence[Counts]) -> Counts:
    return Counts(
        inserted=sum(counts.inserted for counts in changes),
        updated=sum(counts.updated for counts in changes),
        deleted=sum(counts.deleted for counts in changes),
    )


def _record_freshness(tx: Transaction, run: Run) -> None:
    """The members have their own watermarks. The group's only tells its schedule and `status` when it was loaded."""
    request = Request.of(run)
    if not isinstance(request.mode, SyncMode) or request.is_narrowed:
        return
    group = tx.ledger.states.lock(run.pipeline, run.destination)
    loaded_at = trusted_time(tx.ledger.jobs.get(run.id, PLAN).started_at or run.started_at)
    full_load_at = loaded_at if request.mode is SyncMode.MASS else group.full_load_at
    tx.ledger.states.update(group, config_id=run.config_id, watermark=loaded_at, full_load_at=full_load_at)
