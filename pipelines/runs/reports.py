"""What the ledger says, in the shapes that commands and tasks give out."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pipelines.config.config import Config
from pipelines.config.schedule import EVERY_MODE, CheckMode, FileMode, SyncMode
from pipelines.errors import SyncError
from pipelines.ledger import Books, ledger_for
from pipelines.ledger.marks import Standing
from pipelines.ledger.rejects import Reject
from pipelines.ledger.runs import Run, Status
from pipelines.names import counted
from pipelines.runs.findings import findings_of, findings_report, headline
from pipelines.runs.opening import ledger_of, new_run_id
from pipelines.runs.request import Order, Request, moves_files
from pipelines.runs.scheduling import blackout_until
from pipelines.values.convert import as_text


def iso(moment: datetime | None) -> str | None:
    return None if moment is None else moment.astimezone(UTC).isoformat(timespec="microseconds")


def run_report(run: Run) -> dict[str, Any]:
    found = findings_of(run)
    return {
        "table": run.pipeline,
        "runId": run.id,
        "mode": str(run.mode),
        "status": str(run.status),
        "startedAt": iso(run.started_at),
        "endedAt": iso(run.ended_at),
        "chunks": run.chunks,
        "rowsRead": run.rows_read,
        "rowsInserted": run.rows_inserted,
        "rowsUpdated": run.rows_updated,
        "rowsDeleted": run.rows_deleted,
        "rowsRejected": run.rows_rejected,
        **(findings_report(found) if found else {}),
        **(_outcome_report(run) if moves_files(run) else {}),
        "events": (run.outcome or {}).get("events"),
        "error": run.error,
        "recoveries": [{"at": iso(at), "trouble": trouble} for at, trouble in run.recoveries or ()],
        "stage": str(run.stage),
        "chunksDone": run.chunks_done,
        "cause": str(run.cause),
        "schedule": run.schedule,
        "steps": [
            {"name": name, "rows": rows, "seconds": round(seconds, 6)} for name, rows, seconds in run.steps or ()
        ],
    }


def _outcome_report(run: Run) -> dict[str, Any]:
    outcome = run.outcome or {}
    listed = {key: outcome.get(key, []) for key in ("files", "notes")}
    return {"fileCount": outcome.get("count", 0), **listed, "fileId": run.file_id, "nextRunId": run.next_run}


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 2 * 86400 else f"{seconds / 86400:.0f} days"


def summary(run: Run) -> str:
    """One line on a run that succeeded."""
    found = findings_of(run)
    flags = run.mode in list(CheckMode) and Order.of(run).pipeline.sync_modes.deletes.flag_column
    counts = {"inserted": run.rows_inserted, "updated": run.rows_updated}
    counts |= {"flagged" if flags else "deleted": run.rows_deleted, "rejected": 0 if found else run.rows_rejected}
    changes = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "nothing changed"
    if events := (run.outcome or {}).get("events"):
        changes += ". Events: " + ", ".join(f"{count:,} {kind}" for kind, count in events.items())
    took = duration(((run.ended_at or run.started_at) - run.started_at).total_seconds())
    read = f"{counted(run.rows_read, 'row')} read in {counted(run.chunks, 'chunk')}"
    if found is None:
        work = _file_work(run, f"{read}; {changes}") if moves_files(run) else f"{read}; {changes}"
        return f"{run.pipeline}: {run.mode} {run.status} in {took}. {work}."
    mended = "" if found.remaining is None else f"; {changes}"
    return f"{run.pipeline}: {run.mode} found {headline(found)} in {took}. {read}{mended}."


def _file_work(run: Run, load: str) -> str:
    outcome = _outcome_report(run)
    if run.mode != FileMode.INGEST:
        amount = f"{counted(run.rows_read, 'row')} in {counted(outcome['fileCount'], 'file')}"
        return amount if outcome["fileCount"] else "There was nothing to write"
    if not run.file_id:
        return load if run.chunks else "No new file"
    return f"{outcome['files'][-1]}{f': {load}' if run.published_at else ' is ready for ingestion'}"


def unrecorded_run(request: Request, status: Status, reason: str) -> Run:
    """A destination that cannot be reached cannot record that itself."""
    now, error = datetime.now(UTC), f"{request.table}: {reason}"
    return Run(new_run_id(), request.table, "", request.mode, request.cause, now, {}, status, ended_at=now, error=error)


@dataclass(frozen=True)
class Progress:
    run: Run
    # With the rows of chunks that are still at work.
    rows_read: int
    # Why a job is being put off, if one is.
    note: str | None
    # Nobody has looked after the run for a whole lease.
    stalled: bool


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
            "failedFiles": self.failed_files,
            "running": self.current and run_report(self.current.run),
            "lastRun": self.last_run and run_report(self.last_run),
            "lastVerify": self.last_verify and run_report(self.last_verify),
            "lastDeletes": self.last_deletes and run_report(self.last_deletes),
            "error": self.error or (self.last_run and self.last_run.error),
        }


def _by_destination(config: Config, tables: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for table in tables:
        groups.setdefault(config.ledger_connection(table), []).append(table)
    return groups


def statuses(config: Config, tables: list[str]) -> list[TableStatus]:
    found = []
    for connection, group in _by_destination(config, tables).items():
        try:
            ledger = ledger_for(config, connection)
            if not ledger.exists():
                found += [TableStatus(table, Standing(table), _next_due(config, table, {})) for table in group]
                continue
            with ledger.reading() as books:
                found += [_status(config, books, table) for table in group]
        except SyncError as error:
            found += [TableStatus(table, Standing(table), error=str(error)) for table in group]
    return sorted(found, key=lambda status: tables.index(status.table))


def _status(config: Config, books: Books, table: str) -> TableStatus:
    standing, running = books.marks.get(table), books.runs.running(table)
    ended = books.runs.latest_of_each(table, EVERY_MODE, [Status.SUCCEEDED, Status.FAILED, Status.CANCELLED])
    loads = [run for run in ended if run.mode in (*SyncMode, *FileMode)]
    checks = [run for run in ended if run not in loads and run.status != Status.CANCELLED]
    return TableStatus(
        table,
        standing,
        None if standing.paused else _next_due(config, table, books.marks.slots(table), standing.mass_at),
        next(iter(loads), None),
        next((run for run in loads if run.status == Status.SUCCEEDED), None),
        progress_of(books, running[0]) if running else None,
        books.rejects.count_open(table),
        next((run for run in checks if run.mode != CheckMode.DELETES), None),
        next((run for run in checks if run.mode == CheckMode.DELETES), None),
        failed_files=books.files.count_failed(table) if table in config.feeds else 0,
    )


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


def history(config: Config, tables: list[str], limit: int) -> list[Run]:
    runs = []
    for connection, group in _by_destination(config, tables).items():
        ledger = ledger_for(config, connection)
        if ledger.exists():
            with ledger.reading() as books:
                runs += books.runs.recent(group, limit)
    return sorted(runs, key=lambda run: run.started_at, reverse=True)[:limit]


def open_rejects(config: Config, table: str, limit: int | None) -> list[tuple[Reject, dict[str, str | None]]]:
    """Each with its source row as text."""
    ledger = ledger_of(config, table)
    if not ledger.exists():
        return []
    with ledger.reading() as books:
        found = [(reject, books.rejects.rows([reject.id])) for reject in books.rejects.open(table, limit)]
    return [
        (reject, {name: _spelled(values) for name, values in zip(row.schema.names, row.columns, strict=True)})
        for reject, rows in found
        for row in rows
    ]


def _spelled(values: Any) -> str | None:
    value = values[0].as_py()
    return rf"\x{value.hex()}" if isinstance(value, bytes) else as_text(values)[0].as_py()
