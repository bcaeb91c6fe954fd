"""The state machine of a run. Every change of a run's stage or status is one of these functions.

    waiting -> planning -> loading -> publishing -> published
                    \\___________________/
                    (no chunk is left to load)

A run that has lost its snapshot goes back from loading to planning. A run has the status `running` until `end_run`
gives it another, which it can do at any stage. The members of a group start, start again and end with the group's run.
Call each function with the run locked. A member is locked through its group's run.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pipelines.ledger import Transaction
from pipelines.ledger.heartbeats import KEEPER
from pipelines.ledger.jobs import FINISH, PLAN, PUBLISH, Job, JobStatus
from pipelines.ledger.nulled_values import with_nulled
from pipelines.ledger.pipeline_state import RunSummary
from pipelines.ledger.run_states import RunStates
from pipelines.ledger.runs import Run, Stage, Status
from pipelines.runs.hooks import WANTED, owe_hooks, record_hooks
from pipelines.runs.operation import ChunkResult, PlanResult, PublishResult
from pipelines.runs.request import Cause

# A run keeps these parts of its outcome when it starts again. The others were counted from rows that it reads anew.
_KEPT_AT_RESTART = ("retries", "warnings", "catchUp")


class IllegalTransitionError(Exception):
    """This is a fault in the program, and never a user's."""


def _change(tx: Transaction, run: Run, allowed_from: Collection[Stage], **values: Any) -> Run:
    changed = RunStates(tx.ledger.session).change(run.id, allowed_from, **values)
    if changed is None:
        wanted = values.get("status") or values.get("stage")
        raise IllegalTransitionError(f"Run {run.id} is {run.status} at stage {run.stage}, so it cannot become {wanted}")
    return changed


def start_planning(tx: Transaction, run: Run) -> Run:
    """The run has claimed its table."""
    for member in tx.ledger.runs.members(run):
        start_planning(tx, member)
    return _change(tx, run, [Stage.WAITING], stage=Stage.PLANNING)


def start_loading(tx: Transaction, run: Run, planned: PlanResult) -> Run:
    """Stores the plan and adds its chunks. If none is left to load, the publish comes next."""
    done = [job for job in planned.chunks if job.status == JobStatus.DONE]
    chunks = len(planned.chunks) + planned.later_chunks
    is_loaded = len(done) == chunks
    add_jobs(tx, run, [*planned.chunks, Job(run.id, PUBLISH)] if is_loaded else planned.chunks)
    return _change(
        tx,
        run,
        [Stage.PLANNING],
        stage=Stage.PUBLISHING if is_loaded else Stage.LOADING,
        plan=planned.plan,
        staging_schema=planned.staging and planned.staging.schema,
        staging_table=planned.staging and planned.staging.name,
        chunks=chunks,
        chunks_done=len(done),
        rows_read=sum(job.rows_read for job in done),
        rows_staged=sum(job.rows_staged for job in done),
        rows_rejected=sum(job.rows_rejected for job in done),
        outcome=with_nulled(run.outcome, [job.result for job in done]),
    )


def add_jobs(tx: Transaction, run: Run, jobs: Sequence[Job]) -> None:
    """After a restart, attempts go on counting, so that a late one from before it can never pass the fence."""
    earlier = (run.outcome or {}).get("attemptsBeforeRestart")
    tx.ledger.jobs.add([replace(job, attempt=earlier) for job in jobs] if earlier else jobs)


def plan_again(tx: Transaction, run: Run) -> Run:
    """Forgets every chunk, and brings the plan job back. That job drops the old plan's staging tables."""
    outcome = {key: value for key, value in (run.outcome or {}).items() if key in _KEPT_AT_RESTART}
    if not run.parent_id:
        outcome["attemptsBeforeRestart"] = max(job.attempt for job in tx.ledger.jobs.chunks(run.id))
        plan = tx.ledger.jobs.get(run.id, PLAN)
        tx.ledger.jobs.update(plan, status=JobStatus.PENDING, failures=plan.failures + 1, ended_at=None)
        _stop_job_heartbeats(tx, run)
    tx.ledger.jobs.remove_after_plan(run.id)
    for member in tx.ledger.runs.members(run):
        plan_again(tx, member)
    counts = dict.fromkeys(["chunks", "chunks_done", "rows_read", "rows_staged", "rows_rejected"], 0)
    return _change(tx, run, [Stage.LOADING, Stage.PUBLISHING], stage=Stage.PLANNING, outcome=outcome, **counts)


def count_chunk(tx: Transaction, run: Run, rows_read: int, chunk: ChunkResult) -> Run:
    """Because the run is locked, exactly one chunk sees that it is the last, and that one adds the publish."""
    values: dict[str, Any] = {"chunks_done": run.chunks_done + 1}
    if chunk.adds_to_totals:
        values["rows_read"] = run.rows_read + rows_read
        values["rows_staged"] = run.rows_staged + chunk.rows_staged
        values["rows_rejected"] = run.rows_rejected + chunk.rows_rejected
        values["outcome"] = with_nulled(run.outcome, [run.outcome, chunk.details])
    if values["chunks_done"] == run.chunks:
        values["stage"] = Stage.PUBLISHING
        tx.ledger.jobs.add([Job(run.id, PUBLISH)])
    return _change(tx, run, [Stage.LOADING], **values)


def record_publish(tx: Transaction, run: Run, result: PublishResult) -> Run:
    """A run that has only compared keeps its stage, since it published nothing."""
    values: dict[str, Any] = {"findings": result.findings, "error": result.error}
    if result.rows_rejected:
        values["rows_staged"] = run.rows_staged - result.rows_rejected
        values["rows_rejected"] = run.rows_rejected + result.rows_rejected
    if result.outcome:
        values["outcome"] = {**(run.outcome or {}), **result.outcome}
    if result.changes is not None or result.needs_finish:
        values["stage"] = Stage.PUBLISHED
    if result.changes is not None:
        values["published_at"] = tx.ledger.now()
        values["rows_inserted"] = result.changes.inserted
        values["rows_updated"] = result.changes.updated
        values["rows_deleted"] = result.changes.deleted
    return _change(tx, run, [Stage.PUBLISHING], **values)


def skip_to_finish(tx: Transaction, run: Run, error: str | None = None) -> None:
    """Stops the run's other jobs, and leaves only its finish job. With an `error`, the run fails after that."""
    tx.ledger.jobs.stop_unfinished(run.id)
    _stop_job_heartbeats(tx, run)
    tx.ledger.jobs.add([Job(run.id, FINISH)])
    if error:
        tx.ledger.runs.update(run.id, error=error)


def _stop_job_heartbeats(tx: Transaction, run: Run) -> None:
    for heartbeat in tx.ledger.heartbeats.of(run.id):
        if heartbeat.number != KEEPER:
            tx.ledger.heartbeats.stop(run.id, heartbeat.number)


def end_run(tx: Transaction, run: Run, status: Status, error: str | None = None) -> Run:
    """Stopping the run's jobs fences off every attempt that is still at work."""
    _end_members(tx, run, status, error)
    if run.published_at and status is not Status.SUCCEEDED:
        # The table has changed, and nothing can undo that, so the run must not say otherwise.
        status = Status.SUCCEEDED
        error = f"{error} The rows were published before that."
    elif status is Status.FAILED and run.stage != Stage.PUBLISHED and not run.is_hook:
        error = f"{error} Nothing was published."
    tx.ledger.jobs.stop_unfinished(run.id)
    if not run.parent_id:
        tx.ledger.heartbeats.stop(run.id)
        tx.ledger.runs.release(run.id)
    tx.ledger.lookups.discard(run.id)
    if run.published_at and not run.parent_id:
        _fire_hooks(tx, run)
    values = {"status": status, "error": error and f"{run.pipeline}: {error}"}
    if run.is_hook:
        ended = _change(tx, run, list(Stage), ended_at=tx.ledger.now(), **values)
        record_hooks(tx, ended)
        return ended
    state = tx.ledger.states.lock(run.pipeline, run.owner.destination)
    summary = RunSummary.of(tx.ledger.runs, state, run.owner)
    ended = _change(tx, run, list(Stage), ended_at=tx.ledger.now(), **values)
    tx.ledger.states.update(state, summary=vars(summary.after(ended)))
    if run.cause == Cause.BACKFILL and state.backfill and status is not Status.SUCCEEDED:
        tx.ledger.states.update(state, backfill=state.backfill.stopping(status, error))
    return tx.ledger.runs.with_members([ended])[0]


def _fire_hooks(tx: Transaction, run: Run) -> None:
    """A backfill fires them once, with its last run and for the changes of all its periods."""
    wanted = run.request.get(WANTED)
    if run.request["request"].get("beside_backfill"):
        # The table still lacks its history.
        return
    if run.cause != Cause.BACKFILL:
        owe_hooks(tx, run, wanted)
    elif wanted and (backfill := tx.ledger.states.get(run.pipeline, run.destination).backfill):
        [stored] = tx.ledger.runs.briefs([run.id])
        owe_hooks(tx, run, None if stored.next_run else wanted, changed=backfill.rows_changed > 0)


def _end_members(tx: Transaction, run: Run, status: Status, error: str | None) -> None:
    members = tx.ledger.runs.members(run)
    if status is Status.SKIPPED:
        # Nothing happened to their tables, and a busy group would fill their histories with skips.
        tx.ledger.runs.remove([member.id for member in members])
        return
    for member in members:
        own_error = error and error.removeprefix(f"{member.pipeline}: ")
        if error and own_error == error:
            own_error = f'Its group "{run.pipeline}" stopped: {error}'
        end_run(tx, member, status, own_error)
