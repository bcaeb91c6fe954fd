"""Stops runs from outside, and pauses a pipeline's schedule."""

from pipelines.config.config import Config
from pipelines.ledger import Ledger, Transaction
from pipelines.ledger.activity import Change
from pipelines.ledger.runs import Run, Status
from pipelines.runs.attempt import run_tag
from pipelines.runs.cleanup import drop_stale_staging
from pipelines.runs.owners import ledger_of, owner_of, owners_of, with_members
from pipelines.runs.request import Cause
from pipelines.runs.state import end_run


def stop_run(config: Config, ledger: Ledger, run_id: str, status: Status, reason: str) -> Run | None:
    """Gives None if the run had already ended. A backfill that has gone on to a later period is stopped there."""
    # This comes first, because a frozen attempt may hold the run's row.
    ledger.engine.end_sessions(run_tag(run_id))
    with ledger.transaction() as tx:
        run = tx.ledger.runs.lock(run_id)
        if run and status == Status.CANCELLED:
            _record_cancel(tx, run)
        ended = end_run(tx, run, status, reason) if run else None
        stored = ended or tx.ledger.runs.get(run_id)
        has_gone_on = stored and stored.cause == Cause.BACKFILL and stored.next_run
        later = tx.ledger.runs.running(stored.owner) if stored and has_gone_on else []
    drop_stale_staging(config, ledger)
    for period in later:
        if period.cause == Cause.BACKFILL:
            ended = stop_run(config, ledger, period.id, status, reason) or ended
    return ended


def _record_cancel(tx: Transaction, run: Run) -> None:
    entry = tx.ledger.activity.record(Change.CANCEL, run.pipeline, f"{run.mode} run", run_id=run.id)
    for one in [run, *tx.ledger.runs.members(run)]:
        tx.ledger.runs.update(one.id, cancelled_by=entry.requested_by)


def cancel(config: Config, pipeline: str) -> list[Run]:
    """Also stops a run of the pipeline's group, since its tables are published together or not at all."""
    ledger = ledger_of(config, pipeline)
    if not ledger.exists():
        return []
    with ledger.reading() as tx:
        owner = owner_of(config, tx.destination, pipeline)
        running = [run for run in tx.ledger.runs.running() if owner.has_had(run) or run.includes(owner)]
    # The newest goes first, so that a waiting run does not start when the one before it ends.
    loads = [run for run in reversed(running) if not run.is_hook]
    # Hooks end oldest first, so that what stays owed is for the newest load.
    hooks = [run for run in running if run.is_hook]
    stopped = [stop_run(config, ledger, run.id, Status.CANCELLED, "Cancelled by hand.") for run in loads + hooks]
    return [run for run in stopped if run]


def give_up_backfill(config: Config, pipeline: str) -> bool:
    """Makes a failed backfill a cancelled one, which health does not report. Says whether there was one."""
    ledger = ledger_of(config, pipeline)
    if pipeline not in config.pipelines or not ledger.exists():
        return False
    with ledger.transaction() as tx:
        owner = owner_of(config, tx.destination, pipeline)
        state = tx.ledger.states.lock(owner.pipeline, owner.destination)
        if state.backfill is None or state.backfill.stopped != Status.FAILED:
            return False
        tx.ledger.states.update(state, backfill=state.backfill.stopping(Status.CANCELLED, None))
        tx.ledger.activity.record(Change.CANCEL, pipeline, "failed backfill")
    return True


def set_paused(config: Config, pipeline: str, paused: bool) -> None:
    """A group and its members are paused and resumed together."""
    ledger = ledger_of(config, pipeline)
    ledger.migrate()
    with ledger.reading() as tx:
        owners = owners_of(config, tx.destination, with_members(config, [config.group_of(pipeline) or pipeline]))
    for owner in owners.values():
        # Each has a transaction of its own, because a publish locks these rows in another order.
        with ledger.transaction() as tx:
            state = tx.ledger.states.lock(owner.pipeline, owner.destination)
            entry = tx.ledger.activity.record(Change.PAUSE if paused else Change.RESUME, owner.pipeline)
            by, at = (entry.requested_by, entry.happened_at) if paused else (None, None)
            tx.ledger.states.update(state, paused=paused, paused_by=by, paused_at=at)
