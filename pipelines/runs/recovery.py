"""Finds the jobs whose worker has stalled or whose message may be lost, and has them done again."""

import time
from dataclasses import dataclass, field

from pipelines.config.config import Config
from pipelines.errors import TransientError
from pipelines.ledger import Ledger, Transaction
from pipelines.ledger.files import files_claim
from pipelines.ledger.heartbeats import KEEPER
from pipelines.ledger.jobs import Job, JobStatus, job_name
from pipelines.ledger.runs import Run, Stage, Status
from pipelines.runs.attempt import attempt_tag, fail_attempt, note_recovery, run_tag
from pipelines.runs.control import stop_run
from pipelines.runs.dispatch import JobMessage, advance
from pipelines.runs.owners import config_id, owner_of, owners_of

_HEARTBEAT_GRACE_SECONDS = 0.5


@dataclass
class Recovery:
    run: Run
    due: list[JobMessage] = field(default_factory=list)
    # These were sent more than a lease ago and not taken. Only the broker can tell whether they still wait there.
    overdue: list[JobMessage] = field(default_factory=list)


def sweep_interval(config: Config) -> float:
    return min(config.settings.lease_seconds / 4, 1.0)


def let_heartbeats_through(ledger: Ledger) -> None:
    """Where there is one writer at a time, a late heartbeat may only be waiting behind a long write."""
    if ledger.engine.dialect.capabilities.single_writer:
        with ledger.transaction():
            pass
        time.sleep(_HEARTBEAT_GRACE_SECONDS)


def recover(config: Config, ledger: Ledger, run: Run) -> Recovery:
    """Whoever looks after the run calls this again and again, which also tells the ledger that somebody does."""
    stalled = _stalled_jobs(ledger, run)
    if stalled:
        let_heartbeats_through(ledger)
        stalled = _stalled_jobs(ledger, run)
    # All their sessions end first, because any frozen attempt's open transaction may hold the run's row.
    for job in stalled:
        ledger.engine.end_sessions(attempt_tag(job))
    for job in stalled:
        with ledger.transaction() as tx:
            fail_attempt(config, tx, job, TransientError(f"Worker {job.worker} {_no_heartbeat(config)}."))
    with ledger.transaction() as tx:
        run = tx.ledger.runs.get(run.id) or run
        long_ago = tx.ledger.now() - config.settings.lease
        sent = [job for job in tx.ledger.jobs.under_way(run.id) if job.status == JobStatus.SENT]
        # This comes last, because where reads take locks, a publish that holds the run's row would wait for this one.
        tx.ledger.heartbeats.renew(run.id, KEEPER, 0, config.settings.lease)
    overdue = [JobMessage.for_job(run, job) for job in sent if job.sent_at and job.sent_at < long_ago]
    due = advance(config, ledger, run) if run.is_running else []
    if due:
        # The plan may have committed since the run was read, and whoever gets its chunks needs that plan.
        with ledger.reading() as tx:
            run = tx.ledger.runs.get(run.id) or run
    return Recovery(run, due, overdue)


def note_lost(ledger: Ledger, message: JobMessage) -> bool:
    """Gives False if the job has been taken in the meantime."""
    with ledger.transaction() as tx:
        run = tx.ledger.runs.lock(message.run_id)
        job = run and tx.ledger.jobs.find(run.id, message.number)
        if not (run and job and job.status == JobStatus.SENT and job.attempt < message.attempt):
            return False
        note_recovery(tx, run, f"No worker took the message for {job_name(job.number)}, so it was sent again.")
    return True


def _stalled_jobs(ledger: Ledger, run: Run) -> list[Job]:
    with ledger.reading() as tx:
        expired = {(heartbeat.number, heartbeat.attempt) for heartbeat in tx.ledger.heartbeats.expired(run.id)}
        jobs = tx.ledger.jobs.under_way(run.id) if expired else []
    return [job for job in jobs if job.status == JobStatus.RUNNING and (job.number, job.attempt) in expired]


def runs_for_workers(config: Config, ledger: Ledger) -> list[Run]:
    """Gives the running runs of this config, except those that a live local process looks after.

    Another config may share the ledger, use the same names, and mean other databases and tables by them.
    """
    with ledger.reading() as tx:
        running = tx.ledger.runs.running()
        names = {run.pipeline for run in running if run.pipeline in config.entries}
        in_this_ledger = [name for name in names if config.ledger_connection(name) == ledger.connection]
        owners = owners_of(config, tx.destination, in_this_ledger)
        known = [run for run in running if run.pipeline in owners and owners[run.pipeline].has(run)]
        ours = [run for run in known if not run.is_local]
        orphans = [run for run in running if run not in ours and tx.ledger.heartbeats.all_expired(run.id)]
    for run in orphans:
        if run in known:
            ours += _adopted(config, ledger, run)
            continue
        if (_was_ours(config, run) or _is_wanted(config, ledger, run)) and _is_still_stalled(ledger, run):
            # After a pipeline was renamed, nobody else would ever end its run, or free the table for its successor.
            stop_run(config, ledger, run.id, Status.FAILED, "It stalled, and the workers' config no longer has it.")
    return ours


def _was_ours(config: Config, run: Run) -> bool:
    """Says whether a run may be this config's, from before its entry was renamed, removed or given another table.

    Another config may have the same id, so a load under an unknown name stays until its table is wanted. No entry ever
    wants the claims of hooks, and ending their run loses nothing, since they stay owed.
    """
    return run.config_id == config_id(config) and (run.pipeline in config.entries or run.is_hook)


def _is_wanted(config: Config, ledger: Ledger, run: Run) -> bool:
    """Says whether the run claims something that an entry of this config needs."""
    files = {files_claim(config.process(name)) for name in config.entries}
    return any(claim in files or config.writers_of(ledger.connection, claim) for claim in run.claims)


def _is_still_stalled(ledger: Ledger, run: Run) -> bool:
    let_heartbeats_through(ledger)
    with ledger.reading() as tx:
        return tx.ledger.heartbeats.all_expired(run.id)


def _adopted(config: Config, ledger: Ledger, run: Run) -> list[Run]:
    if not _is_still_stalled(ledger, run):
        return []
    ledger.engine.end_sessions(run_tag(run.id))
    with ledger.transaction() as tx:
        locked = tx.ledger.runs.lock(run.id)
        if locked and locked.is_local:
            note_recovery(tx, locked, f"Its local process {_no_heartbeat(config)}, so the workers took over.")
        return [tx.ledger.runs.update(run.id, is_local=False)] if locked else []


def fail_stalled_runs(config: Config, ledger: Ledger, *claims: str) -> None:
    """Ends the runs whose process has died, where no sweeper would: those with these claims, and orphaned hooks."""

    def stalled() -> list[Run]:
        with ledger.reading() as tx:
            running = tx.ledger.runs.running()
            runs = [run for run in running if not set(claims).isdisjoint(run.claims) or _is_orphaned(config, tx, run)]
            # A run that waits for a worker holds nothing.
            runs = [run for run in runs if run.is_local or run.stage != Stage.WAITING]
            return [run for run in runs if tx.ledger.heartbeats.all_expired(run.id)]

    if stalled():
        let_heartbeats_through(ledger)
        for run in stalled():
            sequel = (
                "and the config no longer has it" if set(claims).isdisjoint(run.claims) else "so a new run took over"
            )
            stop_run(config, ledger, run.id, Status.FAILED, f"Its process {_no_heartbeat(config)}, {sequel}.")


def _is_orphaned(config: Config, tx: Transaction, run: Run) -> bool:
    """Says whether these are hooks that no later load of this config will take over."""
    if not (run.is_hook and _was_ours(config, run)):
        return False
    return run.pipeline not in config.entries or not owner_of(config, tx.destination, run.pipeline).has(run)


def _no_heartbeat(config: Config) -> str:
    return f"sent no heartbeat for {config.settings.lease_seconds:g} s"
