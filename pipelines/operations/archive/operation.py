"""An archive. Each chunk converts one file. A file that cannot be converted stays, and holds up no other."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pipelines.common import names
from pipelines.common.names import counted
from pipelines.common.requester import requested_by
from pipelines.config.lifecycle import ArchiveConfig, Area
from pipelines.errors import FencedError, StorageError, SyncError, TransientError, UsageError
from pipelines.files import storage
from pipelines.files.limits import MEBIBYTE
from pipelines.files.paths import temporary_file_errors
from pipelines.files.writer import partition_folder
from pipelines.ledger import Transaction
from pipelines.ledger.files import File, FileStatus, Move
from pipelines.ledger.jobs import chunk_jobs
from pipelines.ledger.runs import Run
from pipelines.operations.archive.conversion import convert_file, month_of
from pipelines.operations.file_steps import FileOperation, report, written
from pipelines.operations.register.maintenance import due_for_purge, mark_purged, purge_obstacle
from pipelines.operations.register.replacement import ArchiveComparison, stamps_of, to_be_trashed, trash
from pipelines.operations.request import stored_entry
from pipelines.operations.sync.sources import template_table
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import Begin, ChunkResult, PlanResult, PublishResult
from pipelines.runs.request import RunSpec

# Any further files wait for the next run.
_FILES_PER_RUN = 10_000
_MOST_PROBLEMS_SHOWN = 5


class Archive(FileOperation):
    def __init__(self, run: Run | RunSpec) -> None:
        super().__init__(run)
        self._archive = stored_entry(run, ArchiveConfig)

    def plan(self, attempt: Attempt, begin: Begin) -> PlanResult:
        archive, zone = self._archive, attempt.config.settings.timezone
        self.require_archive(attempt)
        self.tidy(attempt)
        with attempt.ledger.reading() as tx:
            template_table(tx, archive.template)
            ingested = tx.ledger.files.find(self.process, [FileStatus.INGESTED])
            loaded = [file for file in ingested if not file.details.get("lacks")]
            due = due_files(archive, loaded, tx.ledger.now(), zone, force=self.request.force)
        # Two exports of one month have one place in the archive, so the later one is compared with it in the next run.
        first_by_identity: dict[str, File] = {}
        for file in due[:_FILES_PER_RUN]:
            first_by_identity.setdefault(_identity(file), file)
        parts = [{"file": file.id} for file in first_by_identity.values()]
        return PlanResult(plan={}, chunks=chunk_jobs(attempt.run.id, parts))

    def load_chunk(self, attempt: Attempt, begin: Begin) -> ChunkResult:
        with attempt.ledger.reading() as tx:
            file = tx.ledger.files.get((attempt.job.key_range or {})["file"])
        try:
            with temporary_file_errors():
                details = convert_file(
                    attempt, self._archive, file, lambda month: self.draft_path(attempt.job, f"-{month}")
                )
        except (FencedError, StorageError, TransientError, UsageError):
            raise
        except SyncError as error:
            attempt.rows_read = 0
            details = {"trouble": str(error) if str(error).startswith(file.name) else f"{file.name}: {error}"}
        return written(attempt, details)

    def publish(self, attempt: Attempt, begin: Begin) -> PublishResult:
        archive, run = self._archive, attempt.run
        with attempt.ledger.reading() as tx:
            files = {file.id: file for file in tx.ledger.files.find(self.process)}
            results = {(job.key_range or {})["file"]: job.result or {} for job in tx.ledger.jobs.chunks(run.id)}
            now = tx.ledger.now()
        archived = {_identity(file): file for file in files.values() if file.details.get("archives")}
        for file_id, result in results.items():
            if "trouble" not in result:
                file = files[file_id]
                result |= self._compare_with_archive(attempt, file, archived.get(_identity(file)), result["parts"])
                attempt.check()
        trashed = [file for file in files.values() if file.status == FileStatus.ARCHIVED_AND_TRASHED]
        expired = [] if archive.purge_after_days is None else due_for_purge(trashed, archive.purge_after_days, now)
        obstacles = {file.id: purge_obstacle(attempt.config, file) for file in expired}

        tx = begin()
        purged = [tx.ledger.files.record_archive_run(file, run.id) for file in expired if not obstacles[file.id]]
        with requested_by(f"purgeAfterDays ({run.started_by})" if run.started_by else "purgeAfterDays"):
            for file in purged:
                mark_purged(tx, file)
        notes = [f"Purged from the trash: {counted(len(purged), 'file')}."] if purged else []
        problems, done = [], []
        for file_id, result in results.items():
            file = tx.ledger.files.record_archive_run(tx.ledger.files.get(file_id), run.id)
            if problem := result.get("trouble"):
                problems.append(problem)
                tx.ledger.files.change(file, reason=problem)
                continue
            notes += [trash(tx, self.process, run.id, old, result["loss"]) for old in result["trashed"]]
            earlier = archived.get(_identity(file))
            _record_moves(tx, archive, file, earlier and tx.ledger.files.get(earlier.id), result)
            done.append(file.name)
        problems += filter(None, obstacles.values())
        totals = f"Archived: {counted(len(done), 'file')}. Left: {len(problems):,}."
        return PublishResult(
            needs_finish=True,
            error=" ".join([*problems[:_MOST_PROBLEMS_SHOWN], totals]) if problems else None,
            after_fence=lambda tx, run: report(tx, run.id, files=done, notes=notes),
        )

    def _compare_with_archive(
        self, attempt: Attempt, file: File, earlier: File | None, parts: Sequence[dict[str, Any]]
    ) -> dict[str, Any]:
        """Compares the new Parquet with what it replaces: an earlier file's, and anything else in its place."""
        area = storage.area(attempt.config, Area.ARCHIVE)
        for part in parts:
            if (area / part["draft"]).stamp() is None:
                path = _path_of(self._archive, file, part["month"])
                raise SyncError(f"The draft of {path} is not in the archive. All workers must share the storage areas.")
        registered = [part["path"] for part in earlier.details["archives"]] if earlier else []
        old = stamps_of(area, [*registered, *(_path_of(self._archive, file, part["month"]) for part in parts)])
        # Parquet that was made of the same bytes holds nothing that this file lacks, whatever types it was given.
        if earlier and earlier.checksum == file.checksum:
            old = {path: stamp for path, stamp in old.items() if path not in registered}
        comparison = ArchiveComparison(file.details.get("key", ()))
        loss = comparison.loss([area / path for path in old], [area / part["draft"] for part in parts])
        if loss and not self.request.force:
            return {
                "trouble": f"{file.name} would replace {names.listing(list(old))}, and the archive would lose {loss}. "
                "Pass --force to replace it, and keep the old Parquet in the trash."
            }
        return {"loss": loss, "trashed": to_be_trashed(area, list(old)) if loss else []}


def _path_of(archive: ArchiveConfig, file: File, month: str) -> str:
    stem = file.name.rpartition("/")[2].partition(".")[0][:150]
    return f"{archive.folder or archive.process}/{partition_folder(month)}/{stem}.{_identity(file)}.parquet"


def _identity(file: File) -> str:
    return str(file.details.get("identity", file.id))


def _record_moves(
    tx: Transaction, archive: ArchiveConfig, file: File, earlier: File | None, result: dict[str, Any]
) -> None:
    """The Parquet is put in place before the original goes to the trash."""
    parts = []
    for part in result["parts"]:
        path = _path_of(archive, file, part["month"])
        tx.ledger.files.add_move(archive.process, Move(Area.ARCHIVE, part["draft"], Area.ARCHIVE, path))
        parts.append({"path": path, **{key: part[key] for key in ("rows", "size", "checksum")}})
    if earlier:
        for path in {part["path"] for part in earlier.details["archives"]} - {part["path"] for part in parts}:
            tx.ledger.files.add_move(archive.process, Move(Area.ARCHIVE, path))
        tx.ledger.files.change(
            earlier,
            details=earlier.details | {"archives": []},
            reason=f"File {file.id} has taken its place in the archive.",
        )
    details = file.details | {"archives": parts, "home": file.path}
    changes: dict[str, Any] = {"details": details, "reason": None, "row_count": sum(part["rows"] for part in parts)}
    tx.ledger.files.relocate(file, FileStatus.ARCHIVED_AND_TRASHED, Area.TRASH, stamp=result["stamp"], **changes)


def due_files(archive: ArchiveConfig, ingested: Sequence[File], now: datetime, zone: str, *, force: bool) -> list[File]:
    """Gives the files that the archive takes, oldest first."""
    files = sorted(ingested, key=lambda file: (month_of(file, zone), file.ingested_at or file.received_at, file.name))
    days, months, megabytes = archive.older_than_days, archive.keep_months, archive.keep_megabytes
    if force or (days, months, megabytes) == (None, None, None):
        return files
    today = now.astimezone(ZoneInfo(zone))
    year, number = divmod(today.year * 12 + today.month - (months or 0), 12)
    first_kept_month = f"{year:04}-{number + 1:02}"
    remaining = sum(file.size for file in files)
    due = []
    for file in files:
        is_old = days is not None and now - (file.ingested_at or file.received_at) >= timedelta(days=days)
        is_of_old_month = months is not None and month_of(file, zone) < first_kept_month
        is_over_size = megabytes is not None and remaining > megabytes * MEBIBYTE
        if is_old or is_of_old_month or is_over_size:
            due.append(file)
            remaining -= file.size
    return due
