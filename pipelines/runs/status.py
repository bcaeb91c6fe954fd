"""How each table stands. It takes a few queries for a whole ledger, however many tables it has."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pipelines.config.config import Config
from pipelines.config.schedule import CheckMode, FileMode, SyncMode
from pipelines.errors import SyncError
from pipelines.ledger import Books, ledger_for
from pipelines.ledger.marks import Standing
from pipelines.ledger.runs import Run, Stage, Status
from pipelines.ledger.summaries import Summary
from pipelines.names import counted
from pipelines.runs.findings import findings_of
from pipelines.runs.reports import by_destination, iso, run_report
from pipelines.runs.scheduling import blackout_until


@dataclass(frozen=True)
class Progress:
    run: Run
    # With the rows of chunks that are still at work.
    rows_read: int
    # Why a job is being put off, if one is.
    note: str | None
    # Nobody has looked after the run for a whole lease.
    stalled: bool


def describe(progress: Progress) -> str:
    run = progress.run
    if progress.stalled:
        return f"{run.stage}, but no worker is looking after it"
    if run.stage == Stage.LOADING:
        doing = (
            "reading"
            if run.mode in list(CheckMode)
            else "loading"
            if run.mode in (*SyncMode, FileMode.INGEST)
            else "writing"
        )
        return f"{doing}, {run.chunks_done:,} of {counted(run.chunks, 'chunk')}, {counted(progress.rows_read, 'row')}"
    doing = "comparing" if run.mode in list(CheckMode) else "publishing"
    return f"{doing} {counted(run.rows_staged, 'row')}" if run.stage == Stage.PUBLISHING else str(run.stage)


def progress_of(books: Books, run: Run) -> Progress:
    if not run.is_running:
        return Progress(run, run.rows_read, note=None, stalled=False)
    heartbeats = books.heartbeats.of(run.id)
    rows = run.rows_read + sum(heartbeat.rows_read for heartbeat in heartbeats)
    note = None
    if postponed := books.jobs.postponed(run.id):
        note = f"{postponed.error} Trying again." if postponed.error else "Waiting for a blackout to end."
    # A run with no heartbeat at all has ended since it was read.
    return Progress(run, rows, note, 0 < len(heartbeats) == len(books.heartbeats.expired(run.id)))


@dataclass(frozen=True)
class TableStatus:
    table: str
    standing: Standing
    next_due: datetime | None = None
    last_run: Run | None = None
    last_success: Run | None = None
    current: Progress | None = None
    open_rejects: int = 0
    # Each is the last that ended. A repair counts as a verify.
    last_verify: Run | None = None
    last_deletes: Run | None = None
    # Why the ledger could not be read.
    error: str | None = None
    # Those of a feed that are set aside and wait for somebody.
    failed_files: int = 0
    summary: Summary = field(default_factory=Summary)

    @property
    def state(self) -> str:
        if self.error:
            return "unreachable"
        if self.current:
            return "stalled" if self.current.stalled else "running"
        if self.standing.paused:
            return "paused"
        if self.doubts and not (self.last_run and self.last_run.status != Status.SUCCEEDED):
            return "check failed" if self.doubts[0].error else "differs"
        if self.failed_files and self.last_run and self.last_run.status == Status.SUCCEEDED:
            return "files failed"
        return str(self.last_run.status) if self.last_run else "adopted" if self.standing.mark else "never run"

    @property
    def doubts(self) -> list[Run]:
        """The checks that failed or found damage, with no mass since."""
        mass_at = self.standing.mass_at
        return [
            run
            for run in (self.last_verify, self.last_deletes)
            if run and not (mass_at and mass_at > run.started_at)
            if run.status == Status.FAILED or ((found := findings_of(run)) and found.unexplained)
        ]

    def report(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "state": self.state,
            "paused": self.standing.paused,
            "mark": iso(self.standing.mark),
            "lastSuccessAt": iso(self.last_success.ended_at) if self.last_success else None,
            "nextDue": iso(self.next_due),
            "openRejects": self.open_rejects,
            "failuresInARow": self.summary.failures_in_a_row,
            "failedFiles": self.failed_files,
            "running": self.current and run_report(self.current.run),
            "lastRun": self.last_run and run_report(self.last_run),
            "lastVerify": self.last_verify and run_report(self.last_verify),
            "lastDeletes": self.last_deletes and run_report(self.last_deletes),
            "error": self.error or (self.last_run and self.last_run.error),
        }


def statuses(config: Config, tables: list[str]) -> list[TableStatus]:
    """The ledgers are read side by side, so that those which do not answer are waited for once."""
    groups = by_destination(config, tables)
    with ThreadPoolExecutor(max(len(groups), 1)) as pool:
        found = {
            status.table: status
            for group in pool.map(lambda pair: _of_ledger(config, *pair), groups.items())
            for status in group
        }
    return [found[table] for table in tables]


def _of_ledger(config: Config, connection: str, tables: list[str]) -> list[TableStatus]:
    try:
        ledger = ledger_for(config, connection)
        if not ledger.exists():
            return [TableStatus(table, Standing(table), _next_due(config, table, {})) for table in tables]
        with ledger.reading() as books:
            return _statuses(config, books, tables)
    except SyncError as error:
        return [TableStatus(table, Standing(table), error=str(error)) for table in tables]


def _statuses(config: Config, books: Books, tables: list[str]) -> list[TableStatus]:
    # First, so that a run which ends in between is in its summary.
    running = {run.pipeline: run for run in reversed(books.runs.running())}
    standings, slots, rejects = books.marks.of(tables), books.marks.every_slot(), books.rejects.count_open()
    summaries = {table: Summary.of(books.runs, standing) for table, standing in standings.items()}
    ended = {
        run.id: run
        for run in books.runs.briefs([one for summary in summaries.values() for one in summary.latest.values()])
    }
    found = []
    for table, standing in standings.items():
        latest = [ended[one] for one in summaries[table].latest.values() if one in ended]
        latest.sort(key=lambda run: run.started_at, reverse=True)
        loads = [run for run in latest if run.mode not in list(CheckMode)]
        checks = [run for run in latest if run.mode in list(CheckMode) and run.status != Status.CANCELLED]
        status = TableStatus(
            table,
            standing,
            None if standing.paused else _next_due(config, table, slots[table], standing.mass_at),
            next(iter(loads), None),
            next((run for run in loads if run.status == Status.SUCCEEDED), None),
            progress_of(books, running[table]) if table in running else None,
            rejects[table],
            next((run for run in checks if run.mode != CheckMode.DELETES), None),
            next((run for run in checks if run.mode == CheckMode.DELETES), None),
            failed_files=books.files.count_failed(table) if table in config.feeds else 0,
            summary=summaries[table],
        )
        found.append(status)
    return found


def _next_due(
    config: Config, table: str, taken: dict[str, datetime], mass_at: datetime | None = None
) -> datetime | None:
    """In the past if a slot has not been taken, as when beat is down."""
    pipeline, zone, now = config.entries[table], config.settings.timezone, datetime.now(UTC)
    slots = []
    for name, schedule in pipeline.schedule.items():
        last = max(filter(None, [taken.get(name), mass_at if schedule.mode == "mass" else None]), default=None)
        slots.append(schedule.next_slot(last, zone) if last else now)
    due = min(slots, default=None)
    return due and (blackout_until(config, pipeline.source_connection, max(due, now)) or due)
