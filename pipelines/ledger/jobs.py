"""Stores the jobs of a run, which a worker takes one at a time: its plan, each chunk, its publish and its finish."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Any

import sqlalchemy as sa

from pipelines.ledger.repository import Repository, RowUpdate, given
from pipelines.ledger.schema import jobs

# The ledger stores a job by its number. Chunks are numbered from 1.
PLAN, PUBLISH, FINISH = 0, -1, -2
# For so few jobs, a batch costs more to set up than it saves.
_MOST_ADDED_SINGLY = 2


class JobKind(StrEnum):
    PLAN = "plan"
    CHUNK = "chunk"
    PUBLISH = "publish"
    FINISH = "finish"

    @classmethod
    def of(cls, number: int) -> "JobKind":
        return {PLAN: cls.PLAN, PUBLISH: cls.PUBLISH, FINISH: cls.FINISH}.get(number, cls.CHUNK)

    @property
    def reads_source(self) -> bool:
        return self in (JobKind.PLAN, JobKind.CHUNK)


def job_name(number: int) -> str:
    return {PLAN: "the plan", PUBLISH: "the publish", FINISH: "the last steps"}.get(number, f"chunk {number}")


class JobStatus(StrEnum):
    PENDING = "pending"
    # Its message is on its way to a worker, as far as the ledger knows.
    SENT = "sent"
    RUNNING = "running"
    DONE = "done"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Job:
    run_id: str
    number: int
    status: str = JobStatus.PENDING
    key_range: dict[str, Any] | None = None
    attempt: int = 0
    failures: int = 0
    due_at: datetime | None = None
    sent_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    worker: str | None = None
    rows_read: int = 0
    rows_staged: int = 0
    rows_rejected: int = 0
    error: str | None = None
    # A chunk that writes files tells the publish here what it wrote.
    result: dict[str, Any] | None = None

    @property
    def kind(self) -> JobKind:
        return JobKind.of(self.number)

    @property
    def parts(self) -> list[tuple[str, int]]:
        """Gives what a job of a group's run loads: for each chunk, the id of its member's run and its number there."""
        return [(run_id, number) for run_id, number in (self.key_range or {}).get("parts", ())]

    @property
    def earlier_lock_waits(self) -> int:
        """Counts the earlier attempts that only gave up waiting for a lock."""
        return self.attempt - 1 - self.failures


def chunk_jobs(run_id: str, key_ranges: Sequence[dict[str, Any] | None]) -> list[Job]:
    return [Job(run_id, number, key_range=key_range) for number, key_range in enumerate(key_ranges, 1)]


_ADD = sa.insert(jobs)
_OF_RUN = sa.select(jobs).where(given(jobs.c.run_id)).order_by(jobs.c.number)
_ONE = _OF_RUN.where(given(jobs.c.number))
_CHUNKS = _OF_RUN.where(jobs.c.number > PLAN)
_UNDER_WAY = _OF_RUN.where(sa.or_(jobs.c.status == JobStatus.SENT, jobs.c.status == JobStatus.RUNNING))
_PENDING = _OF_RUN.where(jobs.c.status == JobStatus.PENDING)
_POSTPONED = _PENDING.where(jobs.c.due_at.is_not(None)).limit(1)
_UPDATE = RowUpdate(jobs, [given(jobs.c.run_id), given(jobs.c.number)], [given(jobs.c.status), given(jobs.c.attempt)])
_UPDATE_UNFINISHED = sa.update(jobs).where(given(jobs.c.run_id), jobs.c.status != JobStatus.DONE)


@cache
def _first_due(limit: int) -> sa.Executable:
    return _PENDING.where(sa.or_(jobs.c.due_at.is_(None), jobs.c.due_at <= sa.bindparam("now"))).limit(limit)


class Jobs(Repository):
    def _fetch(self, query: sa.Executable, run_id: str, **values: Any) -> list[Job]:
        return [Job(**row) for row in self._session.fetch(query, {"of_run_id": run_id, **values})]

    def add(self, new: Sequence[Job]) -> None:
        if len(new) > _MOST_ADDED_SINGLY:
            self._sql.execute(_ADD, [vars(job) for job in new])
            return
        for job in new:
            self._session.change(_ADD, vars(job))

    def get(self, run_id: str, number: int) -> Job:
        return self._fetch(_ONE, run_id, of_number=number)[0]

    def find(self, run_id: str, number: int) -> Job | None:
        """A run that was planned again may have fewer chunks than a late message or attempt knows of."""
        return next(iter(self._fetch(_ONE, run_id, of_number=number)), None)

    def remove_after_plan(self, run_id: str) -> None:
        self._sql.execute(sa.delete(jobs).where(jobs.c.run_id == run_id, jobs.c.number != PLAN))

    def of(self, run_id: str, limit: int | None) -> list[Job]:
        return [Job(**row) for row in self._sql.execute(_OF_RUN.limit(limit), {"of_run_id": run_id}).mappings()]

    def chunks(self, run_id: str) -> list[Job]:
        return self._fetch(_CHUNKS, run_id)

    def under_way(self, run_id: str) -> list[Job]:
        return self._fetch(_UNDER_WAY, run_id)

    def due(self, run_id: str, now: datetime, limit: int) -> list[Job]:
        return self._fetch(_first_due(limit), run_id, now=now)

    def postponed(self, run_id: str) -> Job | None:
        return next(iter(self._fetch(_POSTPONED, run_id)), None)

    def update(self, job: Job, **values: Any) -> Job | None:
        """Changes the job only if its status and attempt are still those that the caller saw. This is the fence."""
        seen = {"of_run_id": job.run_id, "of_number": job.number, "of_status": job.status, "of_attempt": job.attempt}
        row = self._update_row(_UPDATE, **seen, **values)
        return None if row is None else Job(**row)

    def stop_unfinished(self, run_id: str) -> None:
        self._session.change(_UPDATE_UNFINISHED, {"of_run_id": run_id, "status": JobStatus.STOPPED})
