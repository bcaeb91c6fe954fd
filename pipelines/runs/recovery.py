"""Finds the jobs whose worker has gone silent or whose message may be lost, and has them done again."""

import time
from dataclasses import dataclass, field

from pipelines.config.config import Config
from pipelines.errors import TransientError
from pipelines.ledger import Ledger
from pipelines.ledger.heartbeats import KEEPER
from pipelines.ledger.jobs import Job, JobStatus
from pipelines.ledger.runs import Run
from pipelines.runs.ending import attempt_tag, fail_attempt
from pipelines.runs.starting import advance
from pipelines.runs.tickets import Ticket

_HEARTBEAT_GRACE_SECONDS = 0.5


@dataclass
class Recovery:
    run: Run
    due: list[Ticket] = field(default_factory=list)
    # Sent more than a lease ago and not taken. Only the broker can tell whether they still wait there.
    overdue: list[Ticket] = field(default_factory=list)


def sweep_interval(config: Config) -> float:
    return min(config.settings.lease_seconds / 4, 1.0)


def let_heartbeats_through(ledger: Ledger) -> None:
    """Where there is one writer at a time, a late heartbeat may only be waiting behind a long write."""
    if ledger.engine.single_writer:
        with ledger.transaction():
            pass
        time.sleep(_HEARTBEAT_GRACE_SECONDS)


def recover(config: Config, ledger: Ledger, run: Run) -> Recovery:
    """Called again and again by whoever looks after the run."""
    silent = _silent_jobs(ledger, run)
    if silent:
        let_heartbeats_through(ledger)
        silent = _silent_jobs(ledger, run)
    for job in silent:
        # A frozen worker's open transaction would block its successor.
        ledger.engine.end_sessions(attempt_tag(job))
        with ledger.transaction() as books:
            fail_attempt(config, books, job, TransientError(f"Worker {job.worker} stopped without a word."))
    with ledger.reading() as books:
        run = books.runs.get(run.id) or run
        long_ago = books.session.now() - config.settings.lease
        sent = [job for job in books.jobs.under_way(run.id) if job.status == JobStatus.SENT]
    overdue = [Ticket.for_job(run, job) for job in sent if job.sent_at and job.sent_at < long_ago]
    return Recovery(run, advance(config, ledger, run) if run.is_running else [], overdue)


def _silent_jobs(ledger: Ledger, run: Run) -> list[Job]:
    with ledger.reading() as books:
        expired = {(heartbeat.number, heartbeat.attempt) for heartbeat in books.heartbeats.expired(run.id)}
        running = [job for job in books.jobs.under_way(run.id) if job.status == JobStatus.RUNNING] if expired else []
    return [job for job in running if (job.number, job.attempt) in expired]


def keep(config: Config, ledger: Ledger, runs: list[Run]) -> None:
    """Tells the ledger that somebody is looking after these runs."""
    for run in runs:
        with ledger.transaction() as books:
            books.heartbeats.renew(run.id, KEEPER, 0, config.settings.lease)


def runs_for_workers(ledger: Ledger) -> list[Run]:
    """The running runs, but for those that a live local process looks after. A dead one's become the workers'."""
    with ledger.reading() as books:
        running = books.runs.running()
        orphans = [run for run in running if run.is_local and books.heartbeats.all_silent(run.id)]
    adopted = []
    for run in orphans:
        let_heartbeats_through(ledger)
        with ledger.transaction() as books:
            if books.heartbeats.all_silent(run.id) and books.runs.lock(run.id):
                adopted.append(books.runs.update(run.id, is_local=False))
    return [run for run in running if not run.is_local] + adopted
