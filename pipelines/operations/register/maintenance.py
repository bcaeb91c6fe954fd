"""Makes the moves that the register has recorded, and registers, restores, purges, requeues and gives up files."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from pipelines.common.names import counted
from pipelines.config.config import Config
from pipelines.config.lifecycle import Area
from pipelines.errors import SyncError, TableBusyError, UsageError
from pipelines.files import storage
from pipelines.ledger import Ledger, Transaction, ledger_for
from pipelines.ledger.activity import Change
from pipelines.ledger.files import LOADED, SET_ASIDE, UNLOADED, File, FileStatus, Move, files_claim, new_file_id
from pipelines.operations.register.listing import Filter, find_files, holdings, is_hidden
from pipelines.runs.fault_points import FilePoint

# Files are written to this folder of an area before they are published.
DRAFTS = ".tablesync"
# Each command takes the files with these statuses, unless they are gone.
STATUSES_FOR: dict[str, Sequence[str]] = {
    "retry": [FileStatus.FAILED],
    "supersede": [FileStatus.FAILED],
    "skip": [FileStatus.FAILED, *UNLOADED],
    "restore": [FileStatus.ARCHIVED_AND_TRASHED],
    "purge": [FileStatus.ARCHIVED_AND_TRASHED, *SET_ASIDE],
}


def commands_for(file: File) -> list[str]:
    return [command for command, statuses in STATUSES_FOR.items() if file.area and file.status in statuses]


def carry_out(config: Config, ledger: Ledger, process: str, at: Callable[[FilePoint], None] = lambda _: None) -> None:
    """Makes the pending moves. Each can be repeated, so a crash in between does no harm."""
    while True:
        with ledger.reading() as tx:
            owed = tx.ledger.files.pending_moves(process, 1)
        if not owed:
            return
        [(move_id, move)] = owed.items()
        at(FilePoint.BEFORE_MOVE)
        _move(config, move)
        at(FilePoint.AFTER_MOVE)
        with ledger.transaction() as tx:
            tx.ledger.files.finish_move(move_id)


def _move(config: Config, move: Move) -> None:
    area = storage.area(config, move.area)
    source, stamp = area / move.path, area.stamp_of_registered(move.path)
    if stamp is None or move.stamp not in (None, str(stamp)):
        return
    if move.to_area and move.to_path:
        source.move_to(storage.area(config, move.to_area) / move.to_path)
    else:
        source.remove()


def _ledger_of_process(config: Config, process: str) -> Ledger:
    return ledger_for(config, config.register_connection(process))


@contextmanager
def _between_runs(config: Config, process: str) -> Iterator[Transaction]:
    ledger = _ledger_of_process(config, process)
    ledger.migrate()
    with ledger.transaction() as tx:
        if holder := tx.ledger.runs.holder(files_claim(process)):
            raise TableBusyError(f"Run {holder.id} ({holder.pipeline}, {holder.mode}) holds {files_claim(process)}.")
        yield tx
    carry_out(config, ledger, process)


def _record(tx: Transaction, action: Change, file: File, detail: str = "") -> None:
    tx.ledger.activity.record(action, file.process, f"{file.name}{detail}", file_id=file.id)


def register(config: Config, process: str, area: Area, patterns: Sequence[str]) -> list[File]:
    """Files that are registered already are left as they are. A folder stands for all that it holds."""
    root = storage.area(config, area)
    stored = {path: stamp for path, stamp in root.files().items() if not is_hidden(path)}
    known = {(held, path) for file in find_files(config, Filter()) for held, path, _ in holdings(file)}
    paths: dict[str, None] = {}
    for pattern in patterns:
        matched = [
            path for path in stored if f"{path}/".startswith(f"{pattern.rstrip('/')}/") or fnmatchcase(path, pattern)
        ]
        if not matched:
            raise UsageError(f'No file in {root} matches "{pattern}". Give its path within that area.')
        paths |= dict.fromkeys(path for path in matched if (area, path) not in known)
    checksums = {path: (root / path).checksum() for path in paths}
    status = FileStatus.ARCHIVED if area is Area.ARCHIVE else FileStatus.INGESTED
    with _between_runs(config, process) as tx:
        if checksums:
            tx.ledger.activity.record(Change.REGISTER, process, f"{counted(len(checksums), 'file')} in {area}")
        return [
            tx.ledger.files.add(
                File(new_file_id(), process, path, area, path, stored[path].size, checksum, status, tx.ledger.now())
            )
            for path, checksum in checksums.items()
        ]


def restore(config: Config, file: File) -> File:
    """Moves the file back from the trash. Its Parquet stays, and is replaced when the file is archived again."""
    home = file.details["home"]
    carry_out(config, _ledger_of_process(config, file.process), file.process)
    if (storage.area(config, Area.DATA) / home).stamp():
        raise SyncError(f"{file.name} cannot be restored: another file is at {home} in the data area.")
    trashed = storage.area(config, Area.TRASH) / str(file.path)
    if trashed.stamp() is None or trashed.checksum() != file.checksum:
        raise SyncError(f"{file.name} cannot be restored: {trashed} is missing or changed.")
    with _between_runs(config, file.process) as tx:
        _record(tx, Change.RESTORE, file)
        return tx.ledger.files.relocate(
            file, FileStatus.INGESTED, Area.DATA, home, ingested_at=file.ingested_at, archived_at=None
        )


def due_for_purge(trashed: Sequence[File], days: float, now: datetime) -> list[File]:
    return [file for file in trashed if now - (file.archived_at or file.set_aside_at or now) >= timedelta(days=days)]


def purge_obstacle(config: Config, file: File) -> str | None:
    for part in file.details.get("archives", ()):
        copy = storage.area(config, Area.ARCHIVE) / part["path"]
        if copy.stamp() is None or copy.checksum() != part["checksum"]:
            return f"{file.name} stays in the trash, because its archive {copy} is missing or changed. Restore it."
    return None


def mark_purged(tx: Transaction, file: File) -> File:
    """A file that was set aside keeps its status and its reason."""
    _record(tx, Change.PURGE, file)
    if file.status in SET_ASIDE:
        return tx.ledger.files.relocate(file, None, None, purged_at=tx.ledger.now())
    return tx.ledger.files.relocate(file, FileStatus.ARCHIVED_AND_PURGED, None)


def purge(config: Config, file: File) -> File:
    carry_out(config, _ledger_of_process(config, file.process), file.process)
    if obstacle := purge_obstacle(config, file):
        raise SyncError(obstacle)
    with _between_runs(config, file.process) as tx:
        return mark_purged(tx, file)


def requeue(config: Config, file: File) -> File:
    """Reads the file's size and checksum again, since it may have been fixed in place."""
    if file.path is None:
        raise SyncError(f"{file.reason} Have it sent again, or run `tablesync files skip {file.id}`.")
    carry_out(config, _ledger_of_process(config, file.process), file.process)
    area = storage.area(config, str(file.area))
    place, stamp = area / str(file.path), area.stamp_of_registered(str(file.path))
    checksum = stamp and place.checksum()
    with _between_runs(config, file.process) as tx:
        _record(tx, Change.REQUEUE, file)
        if stamp is None:
            return tx.ledger.files.change(file, area=None, path=None)
        return tx.ledger.files.requeue(file, size=stamp.size, checksum=checksum)


def requeue_failed(config: Config, feed: str) -> list[File]:
    failed = find_files(config, Filter(process=feed, statuses=[FileStatus.FAILED]))
    return [again for file in failed if file.path and (again := requeue(config, file)).area]


def require_correction(file: File, correction: File) -> None:
    if correction.process != file.process:
        raise SyncError(f"{correction.name} is a file of {correction.process}, but {file.name} is of {file.process}.")
    if correction.status not in LOADED:
        raise SyncError(f"{correction.label} is {correction.status}, and not loaded. Ingest the correction first.")


def supersede(config: Config, file: File, correction: File) -> File:
    require_correction(file, correction)
    with _between_runs(config, file.process) as tx:
        _record(tx, Change.SUPERSEDE, file, f" by {correction.name}")
        return tx.ledger.files.supersede(file, correction, "was named as its correction")


def skip(config: Config, file: File) -> File:
    """Gives up a file that has failed or waits."""
    if file.ingested_at and file.status != FileStatus.FAILED:
        raise SyncError(
            f"{file.name} is partly loaded. Run `tablesync ingest {shlex.quote(file.process)}` to load the rest."
        )
    reason = f"It was given up with `files skip`. {file.reason or ''}".strip()
    with _between_runs(config, file.process) as tx:
        _record(tx, Change.SKIP, file)
        return tx.ledger.files.relocate(file, FileStatus.SKIPPED, Area.TRASH, reason=reason)
