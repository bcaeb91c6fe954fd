"""Decides when a waiting run may start, and which of a run's jobs may be sent to the workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from pipelines.config.config import Config
from pipelines.config.schedule import blackout_end
from pipelines.ledger import Ledger, Transaction, ledger_for
from pipelines.ledger.jobs import PLAN, Job, JobKind, JobStatus
from pipelines.ledger.runs import Owner, Run, Stage, Status
from pipelines.runs.owners import ledger_of, owner_of
from pipelines.runs.request import Cause, RunRequest, connections_of, continues_series, is_in_series
from pipelines.runs.state import end_run, start_planning


@dataclass(frozen=True)
class JobMessage:
    """It only names a job. Everything else is in the ledger, so a lost or repeated message does no harm."""

    # The name of the pipeline.
    table: str
    source: str
    destination: str
    run_id: str
    number: int
    # The attempt that the message asks for. It tells a new message from a second delivery of an old one.
    attempt: int

    @classmethod
    def for_job(cls, run: Run, job: Job) -> "JobMessage":
        return cls(run.pipeline, *connections_of(run), run.id, job.number, job.attempt + 1)

    @property
    def kind(self) -> JobKind:
        return JobKind.of(self.number)

    @property
    def connections(self) -> set[str]:
        return {self.source, self.destination} if self.kind.reads_source else {self.destination}


class TableLocks(Protocol):
    """A cheap first check that a table is free. The claim in the ledger decides, so these methods never raise."""

    def acquire(self, run: Run) -> str:
        """Gives the id of the run that holds the lock after this call."""

    def renew(self, run: Run) -> None:
        """Gives the lock to the run that has the claim, whoever held it."""

    def release(self, run: Run) -> None: ...


def held_by(holder: Run) -> str:
    held = "the tables of that group" if holder.is_group else holder.destination
    return f"Run {holder.id} ({holder.pipeline}, {holder.mode}) holds {held}."


def parent_failed(parent: Run) -> str:
    return f"It depends on {parent.pipeline}, whose run ended as {parent.status}."


def blackout_until(config: Config, source: str, now: datetime) -> datetime | None:
    blackout = config.connection(source).blackout
    return blackout_end(blackout, now, config.timezone(source)) if blackout else None


def is_paused_series(tx: Transaction, run: Run) -> bool:
    is_next = run.stage == Stage.WAITING and continues_series(run)
    return is_next and tx.ledger.states.get(run.pipeline, run.destination).paused


def waits_for(request: RunRequest, holder: Run) -> bool:
    """A run that was skipped whenever a series held its table would hardly ever start."""
    return request.waits or is_in_series(holder)


def issue_messages(config: Config, tx: Transaction, run: Run) -> list[JobMessage]:
    """Marks the run's due jobs as sent, and gives their messages. Call it with the run locked.

    Only as many chunks go out as could run at once, and each finished one sends the next. So a long full load never
    fills the queue, and other tables take turns with it.
    """
    room = min(config.connection(name).max_concurrency for name in connections_of(run))
    room -= len(tx.ledger.jobs.under_way(run.id))
    now = tx.ledger.now()
    due = tx.ledger.jobs.due(run.id, now, room) if room > 0 else []
    sent = [tx.ledger.jobs.update(job, status=JobStatus.SENT, sent_at=now, due_at=None) for job in due]
    return [JobMessage.for_job(run, job) for job in sent if job]


def advance(config: Config, ledger: Ledger, run: Run) -> list[JobMessage]:
    """Gives the messages that are due for a run which no finishing job is about to move on."""
    with ledger.reading() as tx:
        now = tx.ledger.now()
        if not tx.ledger.jobs.due(run.id, now, 1) or is_paused_series(tx, run):
            return []
        holder = tx.ledger.runs.rival(run) if run.stage == Stage.WAITING else None
    if run.stage == Stage.WAITING:
        request = RunRequest.of(run)
        if (holder and waits_for(request, holder)) or any(parent.is_running for parent in _parents(config, request)):
            return []
    with ledger.transaction() as tx:
        locked = tx.ledger.runs.lock(run.id)
        is_next = locked and locked.stage == Stage.WAITING and continues_series(locked)
        if is_next and (until := blackout_until(config, connections_of(run)[0], now)):
            # It waits before it claims the table, which stays free for a sync by hand.
            tx.ledger.jobs.update(tx.ledger.jobs.get(run.id, PLAN), status=JobStatus.PENDING, due_at=until)
            return []
        return issue_messages(config, tx, locked) if locked else []


def first_message(run: Run) -> JobMessage | None:
    """Gives the plan's message for a new run that waits for nothing, without a look at the ledger or a change to it."""
    request = RunRequest.of(run)
    is_free = run.stage == Stage.WAITING and not request.waits and not request.after
    return JobMessage.for_job(run, Job(run.id, PLAN)) if is_free else None


def plan_message(config: Config, run: Run) -> JobMessage | None:
    """Gives the message for the run's plan job, if that job can be taken now."""
    _, destination = connections_of(run)
    ledger = ledger_for(config, destination)
    with ledger.reading() as tx:
        job = tx.ledger.jobs.get(run.id, PLAN)
    if job.status == JobStatus.PENDING:
        return next(iter(advance(config, ledger, run)), None)
    return JobMessage.for_job(run, job) if job.status == JobStatus.SENT else None


def wake_waiting_runs(config: Config, pipeline: str) -> list[JobMessage]:
    """Gives the messages of the pipeline's waiting runs that can start now, to spare them the wait for a sweep."""
    ledger = ledger_of(config, pipeline)
    with ledger.reading() as tx:
        named = tx.ledger.runs.running(Owner(pipeline))
        waiting = [run for run in named if run.stage == Stage.WAITING and not run.is_local]
        if waiting:
            waiting = list(filter(owner_of(config, tx.destination, pipeline).has, waiting))
    return [message for run in waiting for message in advance(config, ledger, run)]


@contextmanager
def starting(
    config: Config, ledger: Ledger, run: Run, locks: TableLocks | None
) -> Iterator[tuple[Transaction, Run | None]]:
    """Claims the table for a waiting run, and gives that transaction with the locked run.

    It gives None for a run that has ended, was skipped or must go on waiting.
    """
    request = RunRequest.of(run)
    parents = _parents(config, request)
    failed_parent = _failed_parent(run, parents)
    may_start = not failed_parent and not any(parent.is_running for parent in parents)
    lock_holder = locks.acquire(run) if locks and may_start else run.id
    with ledger.transaction() as tx:
        locked = tx.ledger.runs.lock(run.id)
        # Another delivery of the message may have ended or started the run.
        started = locked
        if locked and locked.stage == Stage.WAITING:
            has_table, holder = _claim(tx, locked, lock_holder) if may_start else (False, None)
            started = start_planning(tx, locked) if has_table else None
            if failed_parent:
                end_run(tx, locked, Status.SKIPPED, parent_failed(failed_parent))
            elif holder and not waits_for(request, holder):
                end_run(tx, locked, Status.SKIPPED, held_by(holder))
            elif not started:
                tx.ledger.jobs.update(tx.ledger.jobs.get(run.id, PLAN), status=JobStatus.PENDING)
        yield tx, started
    if locks and not started:
        locks.release(run)
    elif locks and lock_holder != run.id:
        locks.renew(run)


def _parents(config: Config, request: RunRequest) -> list[Run]:
    parents = []
    for connection in {parent.connection for parent in request.after}:
        ids = [parent.run_id for parent in request.after if parent.connection == connection]
        with ledger_for(config, connection).reading() as tx:
            parents += tx.ledger.runs.these(ids)
    return parents


def _failed_parent(run: Run, parents: list[Run]) -> Run | None:
    if is_in_series(run):
        # It only lets other runs go first.
        return None
    harmless = [Status.RUNNING, Status.SUCCEEDED]
    if run.cause == Cause.SCHEDULE:
        # Skipping this run would use up its slot, so only a real failure may cause that. The list has every ancestor.
        harmless.append(Status.SKIPPED)
    # The pipeline's own runs are in the list only to set the order.
    return next((one for one in parents if one.status not in harmless and one.pipeline != run.pipeline), None)


def _claim(tx: Transaction, run: Run, lock_holder: str) -> tuple[bool, Run | None]:
    """Says whether it has claimed the table, or else who has it. A lock that outlives its run counts for nothing."""
    rival = tx.ledger.runs.get(lock_holder) if lock_holder != run.id else None
    if rival and rival.is_running:
        return False, rival
    # It tries twice, because the holder may end between the failed claim and the look at who it is.
    for _ in range(2):
        if tx.ledger.runs.claim(run):
            return True, None
        if holder := tx.ledger.runs.rival(run):
            return False, holder
    return False, None
