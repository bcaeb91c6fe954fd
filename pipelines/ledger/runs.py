"""Runs, and their claims on tables."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache
from itertools import product
from typing import Any

import sqlalchemy as sa

from pipelines.config.schedule import FileMode, SyncMode
from pipelines.engines.catalog import TableName
from pipelines.ledger.book import Book, pages
from pipelines.ledger.tables import claims, jobs, rejects, runs


class Status(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"


class Stage(StrEnum):
    """How far a run is, or how far it came."""

    WAITING = "waiting"
    PLANNING = "planning"
    LOADING = "loading"
    PUBLISHING = "publishing"
    PUBLISHED = "published"


@dataclass(frozen=True)
class Run:
    id: str
    pipeline: str
    destination: str
    mode: str
    cause: str
    started_at: datetime
    request: dict[str, Any]
    status: str = Status.RUNNING
    stage: str = Stage.WAITING
    schedule: str | None = None
    is_local: bool = False
    plan: dict[str, Any] | None = None
    staging_schema: str | None = None
    staging_table: str | None = None
    published_at: datetime | None = None
    ended_at: datetime | None = None
    chunks: int = 0
    chunks_done: int = 0
    rows_read: int = 0
    rows_staged: int = 0
    rows_rejected: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    # Each is [name, rows, seconds].
    steps: list[list[Any]] | None = None
    error: str | None = None
    # What a verify or a repair found.
    findings: dict[str, Any] | None = None
    # The trouble that the run met and tried to get over. Each is [when, what].
    recoveries: list[Any] | None = None
    # The file that an ingest has taken, and the run that takes the next one.
    file_id: str | None = None
    next_run: str | None = None
    # The `files` that it wrote or took and their `count`, `notes`, its `events` by type, and its `retries`.
    outcome: dict[str, Any] | None = None

    @property
    def claims(self) -> list[str]:
        """In one order for every run, so that two never wait for each other."""
        return sorted({self.destination, *self.request.get("claims", ())})

    @property
    def is_running(self) -> bool:
        return self.status == Status.RUNNING

    @property
    def end(self) -> datetime:
        """Now, while it runs."""
        return self.ended_at or datetime.now(UTC)

    @property
    def seconds(self) -> float:
        return (self.end - self.started_at).total_seconds()

    @property
    def staging(self) -> TableName | None:
        return TableName(self.staging_schema, self.staging_table) if self.staging_table else None

    def key_staging(self, name: str) -> TableName:
        """Where a check keeps a set of the source's keys, and a feed the records of one type."""
        return TableName(self.staging_schema, f"{self.staging_table}_{name}")

    @property
    def stagings(self) -> list[TableName]:
        others = [*(self.plan or {}).get("key_reads", ()), *(self.plan or {}).get("parts", ())]
        return [self.staging, *(self.key_staging(other["name"]) for other in others)] if self.staging else []


class Runs(Book):
    def _where(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Run]:
        query = sa.select(runs).where(*conditions).order_by(runs.c.started_at.desc()).limit(limit)
        return [Run(**row) for row in self._sql.execute(query).mappings()]

    def _among(self, column: sa.ColumnElement[str], values: Collection[str], limit: int | None = None) -> list[Run]:
        found = [run for page in pages(values) for run in self._where(column.in_(page), limit=limit)]
        return sorted(found, key=lambda run: run.started_at, reverse=True)[:limit]

    def add(self, run: Run) -> bool:
        return self._insert_if_absent(runs, **vars(run))

    def get(self, run_id: str) -> Run | None:
        return next(iter(self._where(runs.c.id == run_id)), None)

    def these(self, ids: Collection[str]) -> list[Run]:
        return self._among(runs.c.id, ids)

    def briefs(self, ids: Collection[str]) -> list[Run]:
        """Without their requests and plans, which are most of a run's size."""
        light = [column for column in runs.c if column.name not in ("request", "plan")]
        queries = [sa.select(*light).where(runs.c.id.in_(page)) for page in pages(ids)]
        return [Run(request={}, **row) for query in queries for row in self._sql.execute(query).mappings()]

    def running(self, pipeline: str | None = None) -> list[Run]:
        """Oldest first."""
        return self._where(runs.c.status == Status.RUNNING, *_of(pipeline))[::-1]

    def recent(self, pipelines: Collection[str], limit: int) -> list[Run]:
        return self._among(runs.c.pipeline, pipelines, limit)

    def latest(self, pipeline: str, *statuses: Status) -> Run | None:
        """Of the runs that load. A verify says nothing of how fresh a table is."""
        return next(iter(self.latest_of_each(pipeline, [*SyncMode, *FileMode], statuses)), None)

    def latest_of_each(self, pipeline: str, modes: Iterable[str], statuses: Sequence[Status]) -> list[Run]:
        """Newest first. One indexed look-up per mode and status stays quick however long the history is."""
        newest = _newest_of(tuple(product(modes, statuses)))
        rows = self._sql.execute(newest, {"pipeline": pipeline}).mappings()
        return sorted((Run(**row) for row in rows), key=lambda run: run.started_at, reverse=True)

    def ended_with_staging(self) -> list[Run]:
        return self._where(runs.c.staging_table > "", runs.c.status != Status.RUNNING)

    def published_since(self, destination: str, moment: datetime) -> bool:
        return bool(self._where(runs.c.destination == destination, runs.c.published_at > moment, limit=1))

    def start_of_nth_newest(self, pipeline: str, number: int) -> datetime | None:
        newest = sa.select(runs.c.started_at).where(*_of(pipeline)).order_by(runs.c.started_at.desc())
        return self._sql.execute(newest.offset(number - 1).limit(1)).scalar()

    def spent(self, pipeline: str, started_before: datetime, ended_before: datetime, limit: int) -> list[str]:
        """The oldest of the runs that no staging table and no rejected row belongs to."""
        old = (runs.c.started_at < started_before, runs.c.ended_at < ended_before, runs.c.staging_table.is_(None))
        unused = ~sa.exists().where(rejects.c.run_id == runs.c.id)
        query = sa.select(runs.c.id).where(*_of(pipeline), *old, unused).order_by(runs.c.started_at).limit(limit)
        return list(self._sql.execute(query).scalars())

    def remove(self, ids: Collection[str]) -> None:
        for page in pages(ids):
            self._sql.execute(sa.delete(runs).where(runs.c.id.in_(page)))
            self._sql.execute(sa.delete(jobs).where(jobs.c.run_id.in_(page)))

    def update(self, run_id: str, **values: Any) -> Run:
        row = self._changed(runs, [runs.c.id == run_id], values)
        assert row is not None
        return Run(**row)

    def amend_outcome(self, run_id: str, **parts: Any) -> None:
        [run] = self.these([run_id])
        self.update(run_id, outcome={**(run.outcome or {}), **parts})

    def lock(self, run_id: str) -> Run | None:
        """The run, if it is still running. Others who lock it wait for this transaction."""
        row = self._changed(runs, [runs.c.id == run_id], {"status": Status.RUNNING}, [runs.c.status == Status.RUNNING])
        return None if row is None else Run(**row)

    def lock_ended(self, run_id: str) -> Run:
        """Like `lock`, for those who would take over or drop an ended run's staging table."""
        return self.update(run_id, id=run_id)

    def holder(self, destination: str) -> Run | None:
        held = sa.select(claims.c.run_id).where(claims.c.destination == destination).scalar_subquery()
        return next(iter(self._where(runs.c.id == held)), None)

    def claim(self, run: Run) -> bool:
        """All of its claims, or none."""
        taken = all(self._insert_if_absent(claims, destination=name, run_id=run.id) for name in run.claims)
        if not taken:
            self.release(run.id)
        return taken

    def rival(self, run: Run) -> Run | None:
        """A run that holds something which this one claims."""
        return next(filter(None, map(self.holder, run.claims)), None)

    def release(self, run_id: str) -> None:
        self._sql.execute(sa.delete(claims).where(claims.c.run_id == run_id))


@cache
def _newest_of(kinds: tuple[tuple[str, Status], ...]) -> sa.Executable:
    past = runs.alias("past")
    newest = sa.select(past.c.id).where(past.c.pipeline == sa.bindparam("pipeline"))
    newest = newest.order_by(past.c.started_at.desc()).limit(1)
    ids = [newest.where(past.c.mode == mode, past.c.status == status).scalar_subquery() for mode, status in kinds]
    return sa.select(runs).where(runs.c.id.in_(ids))


def _of(pipeline: str | None) -> list[sa.ColumnElement[bool]]:
    return [] if pipeline is None else [runs.c.pipeline == pipeline]
