"""Reads how far a run has come, and describes that in a few words."""

from dataclasses import dataclass

from pipelines.common.names import command, counted
from pipelines.config.modes import CheckMode, FileMode, SyncMode
from pipelines.ledger import Transaction
from pipelines.ledger.backfill import Backfill
from pipelines.ledger.runs import Run, Stage
from pipelines.operations.request import Request
from pipelines.operations.sync.backfill.stepping import period_of
from pipelines.runs.dispatch import is_paused_series
from pipelines.runs.request import Cause


@dataclass(frozen=True)
class Progress:
    run: Run
    # This includes the rows of chunks that are still running.
    rows_read: int
    # Why a job is postponed, if one is.
    note: str | None
    # The run has had no heartbeat for a whole lease.
    stalled: bool
    # For a member, this is the progress of its group's run.
    group: "Progress | None" = None
    # The run loads a period of this.
    backfill: Backfill | None = None

    @property
    def chunks(self) -> int:
        """A group counts its members' chunks, because one of its jobs may load all of them."""
        return sum(run.chunks for run in self.run.table_runs)

    @property
    def chunks_done(self) -> int:
        return sum(run.chunks_done for run in self.run.table_runs)

    def of_member(self, member: Run) -> "Progress":
        return Progress(member, member.rows_read, self.note, self.stalled, group=self)


def describe(progress: Progress) -> str:
    if progress.run.cause == Cause.BACKFILL:
        return f"{period_of(Request.of(progress.run))}: {_describe_stage(progress)}"
    return _describe_stage(progress)


def _describe_stage(progress: Progress) -> str:
    run = progress.run
    is_check = run.mode in list(CheckMode)
    if progress.group:
        return f"in the run of {progress.group.run.pipeline}, which is {describe(progress.group)}"
    if run.is_hook:
        doing = "waiting to start" if run.stage == Stage.WAITING else "running"
        return (
            "onSuccess has stalled: no process is sending heartbeats" if progress.stalled else f"onSuccess is {doing}"
        )
    if progress.stalled:
        return f"stalled while {run.stage}: no process is sending heartbeats"
    if run.stage == Stage.PUBLISHING:
        return f"{'comparing' if is_check else 'publishing'} {counted(run.rows_staged, 'row')}"
    if run.stage != Stage.LOADING:
        return str(run.stage)
    done = f"{progress.chunks_done:,} of {counted(progress.chunks, 'chunk')}"
    if run.members:
        loaded = sum(member.chunks_done == member.chunks for member in run.members)
        done = f"{loaded:,} of {counted(len(run.members), 'table')}, {done}"
    amount = f"{done}, {counted(progress.rows_read, 'row')}"
    if hashed := sum(rows for table in run.table_runs for name, rows, _ in table.steps or () if name == "hash"):
        amount = f"{done}, {counted(hashed, 'row')} hashed, {progress.rows_read:,} read"
    if is_check:
        return f"reading, {amount}"
    return f"loading, {amount}" if run.mode in (*SyncMode, FileMode.INGEST) else f"writing, {amount}"


def progress_of(tx: Transaction, run: Run) -> Progress:
    if not run.is_running:
        return Progress(run, run.rows_read, note=None, stalled=False)
    if run.parent_id and (group := tx.ledger.runs.get(run.parent_id)):
        return progress_of(tx, group).of_member(run)
    [run] = tx.ledger.runs.with_members([run])
    heartbeats = tx.ledger.heartbeats.of(run.id)
    rows = run.rows_read + sum(heartbeat.rows_read for heartbeat in heartbeats)
    note = None
    if postponed := tx.ledger.jobs.postponed(run.id):
        note = f"{postponed.error} Trying again." if postponed.error else "Waiting for a blackout to end."
    if is_paused_series(tx, run):
        note = f"Its backfill is paused. `{command('resume', run.pipeline)}` lets it go on."
    # A run with no heartbeat at all has ended since it was read.
    stalled = bool(heartbeats) and len(tx.ledger.heartbeats.expired(run.id)) == len(heartbeats)
    backfill = tx.ledger.states.get(run.pipeline, run.destination).backfill if run.cause == Cause.BACKFILL else None
    return Progress(run, rows, note, stalled, backfill=backfill)
