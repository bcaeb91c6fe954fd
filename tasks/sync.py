"""The Celery tasks. Each hands a job's message to the executor, and sends the messages that come back."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from celery import Task, shared_task
from celery.exceptions import Ignore

from pipelines.common.redaction import redact
from pipelines.common.requester import requested_by
from pipelines.config.config import Config
from pipelines.config.loader import WatchedConfig
from pipelines.config.modes import parse_mode
from pipelines.config.parameters import parse_moment
from pipelines.errors import SyncError, TransientError, UsageError
from pipelines.ledger import ledger_for
from pipelines.ledger.runs import Run
from pipelines.operations.request import Request, spec_for
from pipelines.operations.schedule import submit_due
from pipelines.runs.dispatch import JobMessage, advance, first_message, plan_message, wake_waiting_runs
from pipelines.runs.executor import JobOutcome, execute_job
from pipelines.runs.owners import ledger_of
from pipelines.runs.scheduler import is_slot_taken
from pipelines.runs.submit import submit_run
from tasks import results
from tasks.locks import ConcurrencyPermit, RedisLocks
from tasks.messages import LOAD_CHUNK, PUBLISH_RUN, SYNC_TABLE, mark_handled, send

watched_config = WatchedConfig()


@shared_task(name=SYNC_TABLE, bind=True, throws=(SyncError,))
def sync_table(
    task: Task,
    table: str,
    mode: str = "incremental",
    min_date: str | datetime | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    max_date: str | datetime | None = None,
    force: bool = False,
    schedule: str | None = None,
    slot: str | None = None,
    run_id: str | None = None,
    source: str | None = None,
    destination: str | None = None,
) -> dict[str, Any]:
    """Syncs a table, or runs a feed, an export or an archive. Its result is the run's, and comes when the run ends.

    Beat passes `schedule` and `slot`. The last three arguments name a run that is already in a ledger.
    """
    config = watched_config.current()
    if run_id and destination:
        with ledger_for(config, destination).reading() as tx:
            run = tx.ledger.runs.get(run_id)
        if run is None:
            raise SyncError(f"{table}: run {run_id} is not in the ledger that this worker knows as {destination}.")
    elif schedule and slot:
        run = _scheduled_run(config, config.entry(table), schedule, slot, task.request.id)
        if run is None:
            return {"status": "not due", "table": table, "schedule": schedule}
    else:
        name = config.entry(table)
        # A feed, an export and an archive have one mode each.
        request = _request(name, mode if name in config.synced else "incremental", min_date, max_date, params, force)
        # Celery gives the sender as PROCESS@HOST.
        sender = (task.request.origin or "").rpartition("@")[2]
        with requested_by(f"task from {sender}" if sender else "task"):
            run = submit_run(config, spec_for(config, request), task.request.id)
    if run.is_running:
        run = _plan(task, config, run)
    if not run.is_running:
        results.log_ending(run)
        return results.task_result(run)
    results.track_result(run)
    # This leaves the task as started, until whoever ends the run gives it its result.
    raise Ignore


@shared_task(name=LOAD_CHUNK, bind=True, throws=(SyncError,), ignore_result=True)
def load_chunk(task: Task, table: str, chunk: int, attempt: int, run_id: str, source: str, destination: str) -> Any:
    outcome = _job(task, JobMessage(table, source, destination, run_id, chunk, attempt))
    if outcome is None or not outcome.worked:
        status = "waits for maxConcurrency" if outcome is None else "not needed"
        return {"table": table, "chunk": chunk, "status": status}
    members = results.tables_of_chunk(watched_config.current(), outcome.run, chunk)
    return {"rows": outcome.rows_read, **members, "chunk": chunk, "chunks": outcome.run.chunks, "table": table}


@shared_task(name=PUBLISH_RUN, bind=True, throws=(SyncError,), ignore_result=True)
def publish(task: Task, table: str, job: int, attempt: int, run_id: str, source: str, destination: str) -> Any:
    outcome = _job(task, JobMessage(table, source, destination, run_id, job, attempt))
    if outcome is None:
        return {"table": table, "status": "waits for maxConcurrency"}
    return {"status": str(outcome.run.status), "rows": outcome.run.rows_staged, "table": table}


def _plan(task: Task, config: Config, run: Run) -> Run:
    first = first_message(run)
    message = first or plan_message(config, run)
    if message and (outcome := _execute(task, config, message, run)):
        return outcome.run
    if first:
        # The message is parked. This marks its job as sent, so that the sweeper sends no second one.
        plan_message(config, run)
    return run


def _request(table: str, mode: str, min_date: Any, max_date: Any, params: Any, force: Any) -> Request:
    """The arguments may come from anybody's JSON."""
    if not isinstance(params, Mapping | None) or not isinstance(force, bool):
        raise UsageError("params should be an object of names and values, and force true or false.")
    try:
        chosen = parse_mode(mode)
    except ValueError as error:
        raise UsageError(f"mode: {error}") from None
    start = parse_moment(min_date, "min_date") if min_date else None
    end = parse_moment(max_date, "max_date") if max_date else None
    return Request(table, chosen, start, end, dict(params or {}), force=force)


def _scheduled_run(config: Config, pipeline: str, schedule: str, slot: str, run_id: str) -> Run | None:
    """Beat sends the slot again until it is marked as handled."""
    due_at = datetime.fromisoformat(slot)
    taken: dict[str, datetime] = {}
    try:
        submitted = submit_due(config, pipeline, run_id, due_at, taken.update)
    except SyncError as error:
        if not isinstance(error, TransientError):
            mark_handled(pipeline, schedule, slot)
        raise
    for run in submitted:
        if run.id != run_id and run.is_running:
            send(advance(config, ledger_of(config, run.pipeline), run))
    if taken.get(schedule) == due_at or is_slot_taken(config, pipeline, schedule, due_at):
        mark_handled(pipeline, schedule, slot)
    if own := [run for run in submitted if run.id == run_id]:
        return own[0]
    with ledger_of(config, pipeline).reading() as tx:
        return tx.ledger.runs.get(run_id)


def _job(task: Task, message: JobMessage) -> JobOutcome | None:
    outcome = _execute(task, watched_config.current(), message)
    if outcome and outcome.error:
        raise results.RunFailedError(outcome.run.error or f"{message.table}: {outcome.error} It will be tried again.")
    return outcome


def _execute(task: Task, config: Config, message: JobMessage, run: Run | None = None) -> JobOutcome | None:
    permit = ConcurrencyPermit(config, message)
    if not permit.acquire():
        return None
    try:
        outcome = execute_job(config, message, RedisLocks(config, permit.renew), task.request.hostname, run)
    finally:
        permit.release()
    send(outcome.messages)
    if outcome.error and outcome.run.is_running:
        results.log.warning("%s: %s It will be tried again.", message.table, redact(str(outcome.error)))
    if not outcome.run.is_running:
        results.close(config, outcome.run, task.request.hostname)
        # The config may have lost the pipeline since its run began.
        own = [message.table] if message.table in config.entries else []
        for name in [*own, *config.dependents.get(message.table, ())]:
            # A problem with another destination is not this task's. The sweeper reports it.
            with suppress(SyncError):
                send(wake_waiting_runs(config, name))
    return outcome
