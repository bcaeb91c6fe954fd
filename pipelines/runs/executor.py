"""Carries out the job that a message names. Every job of every kind of run commits here."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pipelines.common import telemetry
from pipelines.common.hiding import LEFT_OUT, hiding_values
from pipelines.common.redaction import redact
from pipelines.config.config import Config
from pipelines.config.transformers import protects
from pipelines.engines.destination import Access
from pipelines.errors import FencedError, SyncError
from pipelines.ledger import Ledger, Transaction, ledger_for
from pipelines.ledger.jobs import FINISH, PUBLISH, Job, JobKind, JobStatus, job_name
from pipelines.ledger.runs import Run, Stage, Status
from pipelines.runs import state
from pipelines.runs.attempt import Attempt, claim, fail_attempt
from pipelines.runs.cleanup import discard_earlier_plan, drop_stale_staging, prune_history
from pipelines.runs.dispatch import JobMessage, TableLocks, blackout_until, issue_messages, starting
from pipelines.runs.fault_points import Point
from pipelines.runs.operation import Operation
from pipelines.runs.registry import operation_for
from pipelines.runs.request import Cause, connections_of, continues_series

log = logging.getLogger(__name__)


def _plan(operation: Operation, attempt: Attempt) -> None:
    attempt.reach(Point.LOCKED)
    if attempt.run.plan is not None:
        discard_earlier_plan(attempt)
    with attempt.job_transaction(Access.PUBLISH) as begin:
        result = operation.plan(attempt, begin)
        tx = begin()
        run = attempt.pass_fence(tx)
        if result.plan is None:
            state.skip_to_finish(tx, run)
            return
        run = state.start_loading(tx, run, result)
        result.after_fence(tx, run)
        # With nothing to load, the publish follows at once, and its claim needs no commit of its own.
        successor = _claim_publish(attempt, tx) if run.stage == Stage.PUBLISHING and run.chunks <= 1 else None
        attempt.stop_heartbeat(tx)
    attempt.reach(Point.PLANNED)
    attempt.successor = successor


def _claim_publish(attempt: Attempt, tx: Transaction) -> Attempt | None:
    # The run is read again, because the plan's `after_fence` may have changed its request.
    run, job = tx.ledger.runs.get(attempt.run.id), tx.ledger.jobs.get(attempt.run.id, PUBLISH)
    assert run is not None
    return _claim(attempt.config, attempt.ledger, tx, run, job, attempt.worker)


def _load_chunk(operation: Operation, attempt: Attempt) -> None:
    """A chunk's staged rows commit together with its record, so each chunk counts exactly once."""
    with attempt.job_transaction(operation.chunk_access) as begin:
        result = operation.load_chunk(attempt, begin)
        tx = begin()
        attempt.record_chunk(tx, result)
        attempt.stop_heartbeat(tx)
        attempt.reach(Point.BEFORE_CHUNK_COMMIT)
    attempt.reach(Point.AFTER_CHUNK_COMMIT)


def _publish(operation: Operation, attempt: Attempt) -> None:
    """The new rows, the watermark and the run's success commit together, or none of them does."""
    with attempt.job_transaction(Access.PUBLISH) as open_transaction:

        @cache
        def begin() -> Transaction:
            opened = open_transaction()
            attempt.confirm(opened)
            opened.destination.limit_lock_waits(attempt.config.settings.lock_wait_seconds)
            return opened

        result = operation.publish(attempt, begin)
        tx = begin()
        attempt.reach(Point.MID_PUBLISH)
        run = state.record_publish(tx, attempt.pass_fence(tx), result)
        result.after_fence(tx, run)
        if result.needs_finish:
            tx.ledger.jobs.add([Job(run.id, FINISH)])
            attempt.stop_heartbeat(tx)
        else:
            run = state.end_run(tx, run, Status.SUCCEEDED)
        attempt.reach(Point.BEFORE_PUBLISH_COMMIT)
    attempt.reach(Point.AFTER_PUBLISH_COMMIT)
    attempt.ended_run = None if run.is_running else run


def _finish(operation: Operation, attempt: Attempt) -> None:
    """This is a job of its own, so that a crash after the publish does not lose the work that follows it."""
    result = operation.finish(attempt)
    with attempt.transaction(Access.WRITE) as tx:
        run = attempt.pass_fence(tx)
        result.after_fence(tx, run)
        state.end_run(tx, run, Status.FAILED if run.error else Status.SUCCEEDED, run.error)


_JOBS: dict[JobKind, Callable[[Operation, Attempt], None]] = {
    JobKind.PLAN: _plan,
    JobKind.CHUNK: _load_chunk,
    JobKind.PUBLISH: _publish,
    JobKind.FINISH: _finish,
}


@dataclass
class JobOutcome:
    run: Run
    # These are to be sent next.
    messages: list[JobMessage] = field(default_factory=list)
    # This stays False for a message that came twice, too early or too late.
    worked: bool = False
    rows_read: int = 0
    error: SyncError | None = None


def execute_job(
    config: Config,
    message: JobMessage,
    locks: TableLocks | None = None,
    worker: str | None = None,
    run: Run | None = None,
) -> JobOutcome:
    """Raises only if the ledger cannot be reached. The job's lease then runs out, and it is sent again.

    A caller that has just read the message's `run` passes it.
    """
    ledger = ledger_for(config, message.destination)
    run = run or _stored_run(ledger, message)
    outcome, ended_run = JobOutcome(run), None
    attempt = _first_attempt(config, ledger, run, message, locks, worker) if run.is_running else None
    while attempt:
        outcome.error = _run_traced(attempt, locks)
        outcome.worked = True
        outcome.rows_read += attempt.rows_read
        ended_run = attempt.ended_run
        attempt, outcome.messages = _what_follows(attempt, outcome.error)
    outcome.run = ended_run or _stored_run(ledger, message)
    if outcome.worked and not outcome.run.is_running:
        if outcome.run.staging or outcome.run.is_group:
            drop_stale_staging(config, ledger)
        prune_history(config, ledger, run.owner, *(member.owner for member in outcome.run.members))
    return outcome


def _stored_run(ledger: Ledger, message: JobMessage) -> Run:
    with ledger.reading() as tx:
        run = tx.ledger.runs.get(message.run_id)
    if run is None:
        raise SyncError(f"{message.table}: run {message.run_id} is not in the ledger of {message.destination}.")
    return run


def _first_attempt(
    config: Config, ledger: Ledger, run: Run, message: JobMessage, locks: TableLocks | None, worker: str | None
) -> Attempt | None:
    """A waiting run claims its table and its plan job in one transaction."""
    opening = starting(config, ledger, run, locks) if run.stage == Stage.WAITING else _locking(ledger, run)
    with opening as (tx, locked):
        job = locked and tx.ledger.jobs.find(run.id, message.number)
        if not (locked and job) or job.attempt >= message.attempt:
            return None
        return _claim(config, ledger, tx, locked, job, worker)


@contextmanager
def _locking(ledger: Ledger, run: Run) -> Iterator[tuple[Transaction, Run | None]]:
    with ledger.transaction() as tx:
        yield tx, tx.ledger.runs.lock(run.id)


def _claim(config: Config, ledger: Ledger, tx: Transaction, run: Run, job: Job, worker: str | None) -> Attempt | None:
    if job.status not in (JobStatus.PENDING, JobStatus.SENT):
        return None
    obeys_blackout = (run.cause == Cause.SCHEDULE or continues_series(run)) and job.kind.reads_source
    if obeys_blackout and (until := blackout_until(config, connections_of(run)[0], tx.ledger.now())):
        tx.ledger.jobs.update(job, status=JobStatus.PENDING, due_at=until)
        return None
    claimed = claim(config, tx, job, worker)
    return Attempt(config, ledger, run, claimed, worker) if claimed else None


def _what_follows(attempt: Attempt, error: SyncError | None) -> tuple[Attempt | None, list[JobMessage]]:
    """Gives the attempt that this process makes next, if any, and the messages to send."""
    if attempt.ended_run or attempt.successor:
        return attempt.successor, []
    config, ledger = attempt.config, attempt.ledger
    with ledger.transaction() as tx:
        if error:
            fail_attempt(config, tx, attempt.job, error)
        run = tx.ledger.runs.lock(attempt.run.id)
        if run is None:
            return None, []
        if run.chunks > 1:
            return None, issue_messages(config, tx, run)
        # A run of one chunk is finished here, so that it does not wait behind other tables' chunks. That includes a
        # job that a sweeper has just sent.
        jobs = tx.ledger.jobs.due(run.id, tx.ledger.now(), 1) or tx.ledger.jobs.under_way(run.id)
        return (_claim(config, ledger, tx, run, jobs[0], attempt.worker) if jobs else None), []


def _run_traced(attempt: Attempt, locks: TableLocks | None) -> SyncError | None:
    run, job = attempt.run, attempt.job
    chunk = job.number if job.kind is JobKind.CHUNK else None
    facts: dict[str, Any] = {"table": run.pipeline, "chunk": chunk, "attempt": job.attempt}
    with (
        telemetry.log_context(**facts, run=run.id, traceId=telemetry.trace_id(run.id)),
        telemetry.span(str(job.kind), run.id, **facts, worker=job.worker) as attributes,
    ):
        error = _run(attempt, locks)
        message = error and redact(str(error))
        attributes |= {"rows": attempt.rows_read, "error": message}
        ending = f"failed: {message.rstrip('.')}" if message else "ended"
        log.info("%s: %s %s.", run.pipeline, job_name(job.number), ending)
    return error


def _run(attempt: Attempt, locks: TableLocks | None) -> SyncError | None:
    run, job, name = attempt.run, attempt.job, job_name(attempt.job.number)
    hides = _protects_columns(attempt.config, run)
    try:
        with hiding_values(hides), attempt.sending_heartbeats(lambda: locks.renew(run) if locks else None):
            _JOBS[job.kind](operation_for(run), attempt)
    except FencedError:
        log.info("%s: attempt %d at %s was overtaken.", run.pipeline, job.attempt, name)
    except SyncError as error:
        return error
    except Exception as error:
        trace = "".join(traceback.format_tb(error.__traceback__)) if hides else traceback.format_exc()
        log.error("%s: %s failed.\n%s", run.pipeline, name, redact(trace))
        return SyncError(redact(f"Unexpected {type(error).__name__} in {name}: {LEFT_OUT if hides else error}."))
    return None


def _protects_columns(config: Config, run: Run) -> bool:
    """A group's request only names its members, and that of an archive the feed whose files it reads."""
    named = map(config.entries.get, [run.request.get("process", ""), *run.request.get("members", ())])
    return protects([run.request, *(entry.model_dump(include={"transformers", "records"}) for entry in named if entry)])
