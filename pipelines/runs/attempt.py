"""One attempt at one job: its claim, its heartbeat, the fence that decides whether its work counts, and its failure."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from pipelines.common.names import counted
from pipelines.config.config import Config
from pipelines.destinations.staging import short_id
from pipelines.engines.destination import Access
from pipelines.errors import (
    CheckFailedError,
    FencedError,
    LockTimeoutError,
    SnapshotLostError,
    SyncError,
    TransientError,
)
from pipelines.ledger import Ledger, Transaction
from pipelines.ledger.jobs import PLAN, Job, JobKind, JobStatus, job_name
from pipelines.ledger.runs import Run, Status
from pipelines.runs.fault_points import FilePoint, Point, reach
from pipelines.runs.operation import Begin, ChunkResult
from pipelines.runs.registry import operation_for
from pipelines.runs.state import count_chunk, end_run, plan_again
from pipelines.sources.base import Source

# This is also how fresh the row counts on a progress bar are, and how soon a cancel is noticed.
_LONGEST_HEARTBEAT_SECONDS = 1.0
# With this backoff, a publish outlasts a reader that holds the table for about a quarter of an hour.
_MOST_LOCK_WAITS = 30
_LONGEST_BACKOFF_SECONDS = 30
_MOST_RECOVERIES_KEPT = 20

Batch = TypeVar("Batch")

log = logging.getLogger(__name__)


def run_tag(run_id: str) -> str:
    """Every database session of a run has a tag that starts with this, so that another process can end it."""
    return f"{short_id(run_id)}:"


def attempt_tag(job: Job) -> str:
    return f"{run_tag(job.run_id)}{job.number}:{job.attempt}:"


def claim(config: Config, tx: Transaction, job: Job, worker: str | None) -> Job | None:
    """Starts the job's next attempt, unless one is running or the job is over. Call it with the run locked."""
    if job.status not in (JobStatus.PENDING, JobStatus.SENT):
        return None
    name = f"{worker or socket.gethostname()}:{os.getpid()}"
    claimed = tx.ledger.jobs.update(
        job, status=JobStatus.RUNNING, attempt=job.attempt + 1, worker=name, due_at=None, started_at=tx.ledger.now()
    )
    if claimed:
        tx.ledger.heartbeats.start(job.run_id, job.number, claimed.attempt, config.settings.lease)
    return claimed


@dataclass
class StepCount:
    rows: int


class Attempt:
    def __init__(self, config: Config, ledger: Ledger, run: Run, job: Job, worker: str | None = None) -> None:
        self.config, self.ledger, self.run, self.job = config, ledger, run, job
        self.worker = worker
        self.tag = attempt_tag(job)
        self.rows_read = 0
        # The heartbeat's thread calls this to stop whatever a replaced attempt is waiting for.
        self.interrupt: Callable[[], None] = lambda: None
        # It calls this each time that it has renewed the lease.
        self.on_renewal: Callable[[], None] = lambda: None
        # A group's attempt works through these views of it, one for each table.
        self.members: list[Attempt] = []
        # This is the run as the attempt left it, once it has committed the run's end.
        self.ended_run: Run | None = None
        # This is the attempt at the run's next job, once this one has committed its claim.
        self.successor: Attempt | None = None
        self._steps: dict[str, tuple[int, float]] = {}
        self._is_replaced = False

    def transaction(self, access: Access) -> AbstractContextManager[Transaction]:
        return self.ledger.transaction(access, self.tag)

    @contextmanager
    def job_transaction(self, access: Access) -> Iterator[Begin]:
        """The transaction opens when it is first asked for, and commits when the block ends."""
        with ExitStack() as stack:
            yield cache(lambda: stack.enter_context(self.transaction(access)))

    @contextmanager
    def fenced(self) -> Iterator[Transaction]:
        """Gives a transaction for a step that commits by itself, and only while this attempt is the current one."""
        with self.transaction(Access.WRITE) as tx:
            tx.ledger.runs.lock(self.run.id)
            self.confirm(tx)
            yield tx

    def reach(self, point: Point | FilePoint) -> None:
        reach(point, self.run.pipeline, self.job.number)

    def reads_from(self, source: Source) -> None:
        self.interrupt = source.interrupt

    def check(self) -> None:
        """Stops an attempt that is known to be replaced. That only saves work: safety rests on `pass_fence`."""
        if self._is_replaced:
            raise FencedError("Another attempt has taken over.")

    def confirm(self, tx: Transaction) -> None:
        """Does what `check` does, but asks the ledger. It takes no lock, so a cancel need not wait for what follows."""
        job = tx.ledger.jobs.find(self.run.id, self.job.number)
        if job is None or job.status != JobStatus.RUNNING or job.attempt != self.job.attempt:
            self._is_replaced = True
        self.check()

    @contextmanager
    def step(self, name: str, rows: int = 0) -> Iterator[StepCount]:
        """Times the block for the run's report. The block may set the number of rows."""
        started, count = time.perf_counter(), StepCount(rows)
        yield count
        self.count_step(name, count.rows, started)

    def counting(self, step: str, batches: Iterable[Batch], rows_in: Callable[[Batch], int]) -> Iterator[Batch]:
        """Counts and times what a source sends, and stops between two batches if the attempt was replaced."""
        started = time.perf_counter()
        for batch in batches:
            self.count_step(step, rows_in(batch), started)
            self.check()
            yield batch
            self.rows_read += rows_in(batch)
            self.reach(Point.MID_CHUNK)
            started = time.perf_counter()
        self.count_step(step, 0, started)

    def count_step(self, name: str, rows: int, started: float) -> None:
        rows_before, seconds_before = self._steps.get(name, (0, 0.0))
        self._steps[name] = (rows_before + rows, seconds_before + time.perf_counter() - started)

    def read_again(self, step: str) -> None:
        """Forgets the rows that were read. The time that they took still counts."""
        self.rows_read = 0
        _, seconds = self._steps.get(step, (0, 0.0))
        self._steps[step] = (0, seconds)

    def pass_fence(self, tx: Transaction, **job_values: Any) -> Run:
        """Locks the run and records the job as done, in the transaction that holds the job's work.

        If the run has ended or a later attempt has the job, it raises, and so the work is rolled back.
        """
        run = tx.ledger.runs.lock(self.run.id)
        done = run and tx.ledger.jobs.update(self.job, status=JobStatus.DONE, ended_at=tx.ledger.now(), **job_values)
        if not (run and done):
            raise FencedError("Another attempt has taken over.")
        return self._record_steps(tx, run)

    def stop_heartbeat(self, tx: Transaction) -> None:
        """Call it last before the commit. It locks the heartbeat, and a large group's records outlast a lease."""
        tx.ledger.heartbeats.stop(self.run.id, self.job.number)

    def record_chunk(self, tx: Transaction, result: ChunkResult) -> None:
        """Passes the fence, and adds the chunk to its run."""
        run = self.pass_fence(
            tx,
            rows_read=self.rows_read,
            rows_staged=result.rows_staged,
            rows_rejected=result.rows_rejected,
            result=result.details,
        )
        result.after_fence(tx, count_chunk(tx, run, self.rows_read, result))

    def _record_steps(self, tx: Transaction, run: Run) -> Run:
        steps = {name: (rows, seconds) for name, rows, seconds in run.steps or ()}
        for name, (rows, seconds) in self._steps.items():
            rows_before, seconds_before = steps.get(name, (0, 0.0))
            steps[name] = (rows_before + rows, seconds_before + seconds)
        return tx.ledger.runs.update(run.id, steps=[[name, *totals] for name, totals in steps.items()])

    @contextmanager
    def sending_heartbeats(self, on_heartbeat: Callable[[], None]) -> Iterator[None]:
        stopped = threading.Event()
        thread = threading.Thread(target=self._beat, args=(stopped, on_heartbeat), name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _beat(self, stopped: threading.Event, on_heartbeat: Callable[[], None]) -> None:
        job, lease = self.job, self.config.settings.lease
        while not stopped.wait(min(lease.total_seconds() / 4, _LONGEST_HEARTBEAT_SECONDS)):
            attempts = [self, *self.members]
            rows_read = sum(attempt.rows_read for attempt in attempts)
            try:
                with self.ledger.transaction() as tx:
                    is_current = tx.ledger.heartbeats.renew(job.run_id, job.number, job.attempt, lease, rows_read)
            except SyncError as error:
                log.warning("%s: a heartbeat failed: %s", self.run.pipeline, error)
                continue
            if is_current:
                self.on_renewal()
                on_heartbeat()
            else:
                self._is_replaced = True
                for attempt in attempts:
                    attempt.interrupt()


def fail_attempt(config: Config, tx: Transaction, job: Job, error: SyncError) -> None:
    """Puts the job back for a later attempt, or fails its run. An attempt that is not current changes nothing."""
    run = tx.ledger.runs.lock(job.run_id)
    # A wait for a lock is nobody's fault, so it has a higher limit of its own.
    failures = job.failures if isinstance(error, LockTimeoutError) else job.failures + 1
    lock_waits = job.attempt - failures
    backoff = timedelta(seconds=min(2 ** min(job.attempt - 1, 10), _LONGEST_BACKOFF_SECONDS))
    change = {"status": JobStatus.PENDING, "failures": failures, "due_at": tx.ledger.now() + backoff}
    if run is None or tx.ledger.jobs.update(job, **change, error=str(error)) is None:
        return
    tx.ledger.heartbeats.stop(run.id, job.number)
    name = "its hooks" if run.is_hook else job_name(job.number)
    if isinstance(error, CheckFailedError):
        tx.ledger.runs.amend_outcome(error.run_id, checks=error.results)
        run = tx.ledger.runs.get(run.id) or run
    if not isinstance(error, TransientError):
        if not operation_for(run).on_failure(tx, run, job, error):
            end_run(tx, run, Status.FAILED, str(error))
        return
    note_recovery(tx, run, f"Attempt {job.attempt} at {name}: {error}")
    if isinstance(error, SnapshotLostError) and job.kind is JobKind.CHUNK:
        _read_again(config, tx, run, error)
    elif failures >= config.settings.max_attempts or lock_waits >= _MOST_LOCK_WAITS:
        end_run(tx, run, Status.FAILED, f"{error} Gave up on {name} after {counted(job.attempt, 'attempt')}.")
    else:
        log.warning("%s: %s will be tried again in %d s: %s", run.pipeline, name, backoff.seconds, error)


def _read_again(config: Config, tx: Transaction, run: Run, error: SnapshotLostError) -> None:
    """No chunk of a lost snapshot may be kept, since the others would come from another moment."""
    plans = tx.ledger.jobs.get(run.id, PLAN).failures + 1
    if plans >= config.settings.max_attempts:
        end_run(tx, run, Status.FAILED, f"{error} Gave up after {counted(plans, 'snapshot')}.")
        return
    log.warning("%s: the run takes a new snapshot and reads everything again: %s", run.pipeline, error)
    plan_again(tx, tx.ledger.runs.these([run.id])[0])


def note_recovery(tx: Transaction, run: Run, problem: str) -> None:
    """Records a problem that the run is trying to get over. Call it with the run locked."""
    recoveries = [*(run.recoveries or ()), [tx.ledger.now(), problem]]
    tx.ledger.runs.update(run.id, recoveries=recoveries[-_MOST_RECOVERIES_KEPT:])
    tx.ledger.runs.amend_outcome(run.id, retries=(run.outcome or {}).get("retries", 0) + 1)
