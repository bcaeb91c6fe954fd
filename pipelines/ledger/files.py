"""The register of files. A move is committed here first, and carried out in storage afterwards."""

import hashlib
import json
import re
import uuid
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from pipelines.errors import FencedError
from pipelines.ledger.repository import LIKE_ESCAPE, Repository, RowUpdate, given, like_escaped, pages
from pipelines.ledger.runs import Run
from pipelines.ledger.schema import fetched, files, loads, moves, rejects, runs


class FileStatus(StrEnum):
    RECEIVED = "RECEIVED"
    VALIDATED = "VALIDATED"
    READY_FOR_INGESTION = "READY_FOR_INGESTION"
    INGESTED = "INGESTED"
    ARCHIVED_AND_TRASHED = "ARCHIVED_AND_TRASHED"
    ARCHIVED_AND_PURGED = "ARCHIVED_AND_PURGED"
    # It is in the archive itself, and has no original.
    ARCHIVED = "ARCHIVED"
    FAILED = "FAILED"
    # It failed, and a file that has been loaded since takes its place.
    SUPERSEDED = "SUPERSEDED"
    # Somebody gave it up.
    SKIPPED = "SKIPPED"
    DUPLICATE = "DUPLICATE"
    # It was in the archive, and holds rows that the archive has since lost to --force.
    REPLACED = "REPLACED"


UNLOADED = (FileStatus.RECEIVED, FileStatus.VALIDATED, FileStatus.READY_FOR_INGESTION)
LOADED = (FileStatus.INGESTED, FileStatus.ARCHIVED_AND_TRASHED, FileStatus.ARCHIVED_AND_PURGED)
SET_ASIDE = (FileStatus.FAILED, FileStatus.SUPERSEDED, FileStatus.SKIPPED, FileStatus.DUPLICATE, FileStatus.REPLACED)
TIME_OF = {
    FileStatus.RECEIVED: "received_at",
    FileStatus.VALIDATED: "validated_at",
    FileStatus.READY_FOR_INGESTION: "ready_at",
    FileStatus.INGESTED: "ingested_at",
    FileStatus.ARCHIVED_AND_TRASHED: "archived_at",
    FileStatus.ARCHIVED_AND_PURGED: "purged_at",
    FileStatus.ARCHIVED: "archived_at",
    **dict.fromkeys(SET_ASIDE, "set_aside_at"),
}
# This is in the error of a run that failed for no other cause than its file's content.
WAS_SET_ASIDE = "The file was set aside."
# The first half of a fetched file's digest is of its name alone.
_NAME_DIGITS = 32
# A file that fails again and again keeps this many of its latest runs.
_MOST_RUNS = 50
_CHANGE = RowUpdate(files, [given(files.c.id)], [given(files.c.status)])


def files_claim(process: str) -> str:
    """A run holds this while it moves the files of a process."""
    return f"the files of {process}"


def by_name(path: str) -> list[str | int]:
    """Gives a sort key that puts part2 before part10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path.casefold()))]


def new_file_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class File:
    id: str
    process: str
    # The name under which it arrived or was written.
    name: str
    # Both are None once it is gone. One that was lost before its load counts as in the failed area, but has no path.
    area: str | None
    path: str | None
    size: int
    checksum: str
    status: str
    received_at: datetime
    reason: str | None = None
    run_id: str | None = None
    row_count: int | None = None
    sequence_number: int | None = None
    validated_at: datetime | None = None
    ready_at: datetime | None = None
    ingested_at: datetime | None = None
    archived_at: datetime | None = None
    purged_at: datetime | None = None
    set_aside_at: datetime | None = None
    # It can hold the file's `stamp` and `mount` in the inbox, its FileConfig (`reading`), its path in the data area
    # (`home`), the Parquet made from it (`archives`), and an export's `month` and `key`. A file of records adds its
    # `envelope`, the record types that are not loaded yet (`lacks`), and whether it was `exported`. A file that
    # has failed says whether it was `retried`, up to which load it has been `compared` with later files, and the id
    # of the file that it was `superseded_by`. `archive_runs` has the ids of the archives' runs that took it up.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def turn(self) -> tuple[int, datetime, list[str | int]]:
        """Files that wait are loaded in this order."""
        return self.sequence_number or 0, self.received_at, by_name(self.name)

    @property
    def label(self) -> str:
        """Tells it from other files of its name."""
        return f"{self.name} (file {self.id})"

    @property
    def is_given_up(self) -> bool:
        is_purged_failure = self.status == FileStatus.FAILED and self.purged_at is not None
        return is_purged_failure or self.status in (FileStatus.SKIPPED, FileStatus.SUPERSEDED)

    @property
    def own_path(self) -> str:
        """Gives a path that no other file has, and keeps the name's extensions."""
        stem, dot, extensions = self.name.rpartition("/")[2].partition(".")
        return f"{self.process}/{stem[:150]}.{self.id}{dot}{extensions[-60:]}"


@dataclass(frozen=True)
class Move:
    area: str
    path: str
    # With no target, the file is deleted.
    to_area: str | None = None
    to_path: str | None = None
    # A file with another stamp is left alone, because it is a different file of the same name.
    stamp: str | None = None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _starts_with(start: str) -> sa.ColumnElement[bool]:
    """A range can use the index, where LIKE may not."""
    return fetched.c.digest.between(start + "0" * _NAME_DIGITS, start + "f" * _NAME_DIGITS)


def _has_part(column: sa.ColumnElement[str], word: str) -> sa.ColumnElement[bool]:
    """* and ? are wildcards. LOWER may know only ASCII, so the word's other letters are lowered one by one."""
    for letter in sorted(set(word)):
        if not letter.isascii() and len(letter.upper()) == 1:
            column = sa.func.replace(column, letter.upper(), letter)
    pattern = like_escaped(word).replace("*", "%").replace("?", "_")
    return sa.func.lower(column).like(f"%{pattern}%", escape=LIKE_ESCAPE)


def _matching(text: str, run_id: str | None) -> list[sa.ColumnElement[bool]]:
    """Each word must be a part of the name or the path, or the start of the id or the checksum."""
    conditions = []
    for word in text.lower().split():
        found = [_has_part(files.c.name, word), _has_part(files.c.area + "/" + files.c.path, word)]
        # A shorter word, such as a day's number, would match checksums by chance.
        if re.fullmatch("[0-9a-f]{8,}", word):
            found += [files.c.id.startswith(word), files.c.checksum.startswith(word)]
        conditions.append(sa.or_(*found))
    return [*conditions, _of_run(run_id)] if run_id else conditions


def _of_run(run_id: str) -> sa.ColumnElement[bool]:
    """A file's `run_id` is only that of its last ingest or its export."""
    return sa.or_(
        files.c.run_id == run_id,
        files.c.id.in_(sa.select(runs.c.file_id).where(runs.c.id == run_id)),
        files.c.id.in_(sa.select(loads.c.file_id).where(loads.c.run_id == run_id)),
        # Of all that the details hold, only `archive_runs` has ids of runs.
        sa.type_coerce(files.c.details, sa.Text).contains(json.dumps(run_id), autoescape=True),
    )


def _still_failed(process: str) -> list[sa.ColumnElement[bool]]:
    return [files.c.process == process, files.c.status == FileStatus.FAILED, files.c.area.is_not(None)]


class FileRegister(Repository):
    def _where(self, *conditions: sa.ColumnElement[bool], limit: int | None = None, offset: int = 0) -> list[File]:
        order = (files.c.received_at.desc(), files.c.name.desc(), files.c.id)
        query = sa.select(files).where(*conditions).order_by(*order).limit(limit).offset(offset or None)
        return [File(**row) for row in self._sql.execute(query).mappings()]

    def add(self, file: File) -> File:
        values: dict[str, Any] = vars(file) | {TIME_OF[FileStatus(file.status)]: file.received_at}
        self._sql.execute(sa.insert(files).values(values))
        return File(**values)

    def get(self, file_id: str) -> File:
        return self._where(files.c.id == file_id)[0]

    def these(self, ids: Collection[str]) -> list[File]:
        return [file for page in pages(ids) for file in self._where(files.c.id.in_(page))]

    def find(
        self,
        process: str | None = None,
        statuses: Collection[str] = (),
        *,
        text: str = "",
        run_id: str | None = None,
        since: datetime | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[File]:
        """Gives the newest files first."""
        conditions = _matching(text, run_id)
        if process is not None:
            conditions.append(files.c.process == process)
        if statuses:
            conditions.append(files.c.status.in_(statuses))
        if since:
            conditions.append(files.c.received_at >= since)
        return self._where(*conditions, limit=limit, offset=offset)

    def counts(self, text: str = "", run_id: str | None = None) -> Counter[tuple[str, str]]:
        """Counts by process and status."""
        groups = files.c.process, files.c.status
        query = sa.select(*groups, sa.func.count()).where(*_matching(text, run_id)).group_by(*groups)
        return Counter({(process, status): count for process, status, count in self._sql.execute(query)})

    def least_id(self) -> str | None:
        """Ids are random, so two connections that give the same one reach the same register."""
        return self._sql.execute(sa.select(sa.func.min(files.c.id))).scalar()

    def run_ids(self, file: File) -> set[str]:
        """Gives the runs that took the file up, some of which may have been pruned."""
        ours = sa.select(runs.c.id).where(runs.c.pipeline == file.process, runs.c.file_id == file.id)
        ingests = self._sql.execute(ours.order_by(runs.c.started_at.desc()).limit(_MOST_RUNS)).scalars()
        return {*ingests, *file.details.get("archive_runs", ()), *filter(None, [file.run_id])}

    def open_rejects(self, run_ids: Collection[str]) -> Counter[str]:
        counting = sa.select(rejects.c.run_id, sa.func.count()).where(rejects.c.is_open, rejects.c.run_id.in_(run_ids))
        return Counter(dict(self._sql.execute(counting.group_by(rejects.c.run_id)).all()))

    def same_content(self, file: File) -> list[File]:
        """Gives the other files of the process with this content that are loaded or about to be, newest first."""
        taken = files.c.status.not_in([FileStatus.RECEIVED, *SET_ASIDE])
        same_content = (files.c.process == file.process, files.c.checksum == file.checksum)
        return self._where(*same_content, files.c.id != file.id, taken)

    def named(self, process: str, name: str, statuses: Collection[str] = (), *, limit: int = 1) -> list[File]:
        """Gives the newest files of this name."""
        conditions = [files.c.process == process, sa.func.lower(files.c.name) == sa.func.lower(name)]
        return self._where(*conditions, *([files.c.status.in_(statuses)] if statuses else []), limit=limit)

    def loaded_last(self, process: str) -> File | None:
        query = sa.select(files).where(files.c.process == process, files.c.status.in_(LOADED))
        row = self._sql.execute(query.order_by(files.c.ingested_at.desc()).limit(1)).mappings().first()
        return File(**row) if row else None

    def last_ingested(self, process: str) -> File | None:
        """Gives the file with the greatest sequence number, or the latest of them if several have it."""
        ingested = (files.c.process == process, files.c.ingested_at.is_not(None), files.c.run_id.is_not(None))
        order = (sa.func.coalesce(files.c.sequence_number, -1).desc(), files.c.ingested_at.desc())
        row = self._sql.execute(sa.select(files).where(*ingested).order_by(*order).limit(1)).mappings().first()
        return File(**row) if row else None

    def partly_loaded(self, process: str) -> list[File]:
        ingested = (files.c.process == process, files.c.status == FileStatus.INGESTED)
        return [file for file in self._where(*ingested, files.c.reason.is_not(None)) if file.details.get("lacks")]

    def has_fetched(self, process: str, name: str, stamp: str | None) -> bool:
        """Says whether the file was fetched last with this stamp."""
        start, digest = _digest(name)[:_NAME_DIGITS], _digest(f"{name}\0{stamp}")
        # Release 219aaf3 kept the whole digest of every stamp. That counts until the name is fetched again.
        either = sa.or_(_starts_with(start), fetched.c.digest == digest)
        known = set(
            self._sql.execute(sa.select(fetched.c.digest).where(fetched.c.process == process, either)).scalars()
        )
        return start + digest[_NAME_DIGITS:] in known or known == {digest}

    def knows_stamp(self, process: str, name: str) -> bool:
        ours = (fetched.c.process == process, _starts_with(_digest(name)[:_NAME_DIGITS]))
        return self._sql.execute(sa.select(fetched.c.digest).where(*ours)).first() is not None

    def record_fetched(self, process: str, name: str, stamp: str | None) -> None:
        """Forgets the name's earlier stamp, since a file may go back to a content that it has had."""
        start, digest = _digest(name)[:_NAME_DIGITS], _digest(f"{name}\0{stamp}")
        self._sql.execute(sa.delete(fetched).where(fetched.c.process == process, _starts_with(start)))
        self._insert_if_absent(fetched, process=process, digest=start + digest[_NAME_DIGITS:])

    def count_failed(self, process: str) -> int:
        """Counts the failed files that nothing has superseded, and that have not been retried, skipped or purged."""
        return self._sql.execute(sa.select(sa.func.count()).where(*_still_failed(process))).scalar_one()

    def newest_failed(self, process: str) -> File | None:
        return next(iter(self._where(*_still_failed(process), limit=1)), None)

    def change(self, file: File, status: FileStatus | None = None, **values: Any) -> File:
        """Changes the file only if it still has the status that the caller saw, so no step can happen twice."""
        if status:
            values = {"status": status, TIME_OF[status]: self._session.now(), **values}
        row = self._update_row(_CHANGE, of_id=file.id, of_status=file.status, **values)
        if row is None:
            raise FencedError(f"{file.name} is no longer {file.status}.")
        return File(**row)

    def relocate(
        self,
        file: File,
        status: FileStatus | None,
        area: str | None,
        path: str | None = None,
        stamp: str | None = None,
        **values: Any,
    ) -> File:
        """Records a move, by default to the file's own path. With no area, the file is to be deleted."""
        if file.area and not file.path:
            area = None
        path = area and (path or file.own_path)
        if file.area and file.path and (file.area, file.path) != (area, path):
            stamp = file.details["stamp"] if file.area == "inbox" else stamp
            self.add_move(file.process, Move(file.area, file.path, area, path, stamp))
        return self.change(file, status, area=area, path=path, **values)

    def record_lost(self, file: File) -> File:
        reason = f"{file.name} was overwritten or removed in the inbox while it waited, so its rows were not loaded."
        return self.change(file, FileStatus.FAILED, area="failed", path=None, reason=reason)

    def supersede(self, file: File, successor: File, why: str) -> File:
        """`why` goes on from the successor's name, as in "is a later full file"."""
        reason = f"{successor.label} {why}. {file.reason or ''}".strip()
        details = file.details | {"superseded_by": successor.id}
        return self.relocate(file, FileStatus.SUPERSEDED, "trash", reason=reason, details=details)

    def requeue(self, file: File, **values: Any) -> File:
        """The file keeps its turn."""
        cleared = dict.fromkeys(["reason", "run_id", "validated_at", "ready_at", "set_aside_at"])
        details = file.details | {"compared": None}
        return self.change(
            file, FileStatus.RECEIVED, received_at=file.received_at, details=details, **cleared, **values
        )

    def record_ingested(self, run: Run, rows: int, reason: str | None = None, **details: Any) -> None:
        """Call it in the transaction that publishes the file's rows, which is what makes a file count once."""
        file = replace(self.get(str(run.file_id)), status=FileStatus.READY_FOR_INGESTION)
        details = file.details | details
        self.change(file, FileStatus.INGESTED, run_id=run.id, row_count=rows, reason=reason, details=details)

    def record_archive_run(self, file: File, run_id: str) -> File:
        ids = [*file.details.get("archive_runs", ()), run_id][-_MOST_RUNS:]
        return self.change(file, details=file.details | {"archive_runs": ids})

    def remove(self, file: File) -> None:
        self._sql.execute(sa.delete(files).where(files.c.id == file.id))

    def add_move(self, process: str, move: Move) -> None:
        last = self._sql.execute(sa.select(sa.func.max(moves.c.turn)).where(moves.c.process == process)).scalar() or 0
        self._sql.execute(sa.insert(moves).values(id=uuid.uuid4().hex, process=process, turn=last + 1, move=vars(move)))

    def pending_moves(self, process: str | None = None, limit: int | None = None) -> dict[str, Move]:
        """Gives the moves by their ids, in the order in which they must be made."""
        ours = [] if process is None else [moves.c.process == process]
        rows = self._sql.execute(sa.select(moves.c.id, moves.c.move).where(*ours).order_by(moves.c.turn).limit(limit))
        return {row.id: Move(**row.move) for row in rows}

    def finish_move(self, move_id: str) -> None:
        self._sql.execute(sa.delete(moves).where(moves.c.id == move_id))

    def record_load(self, run: Run) -> None:
        load = {"run_id": run.id, "pipeline": run.pipeline, "started_at": run.started_at, "file_id": run.file_id}
        self._sql.execute(sa.insert(loads).values(load))
