"""Records who paused, cancelled, purged or otherwise changed something. Who started a run is in the run."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

import sqlalchemy as sa

from pipelines.common.requester import requester
from pipelines.ledger.repository import Repository
from pipelines.ledger.schema import activity

KEPT_FOR = timedelta(days=730)


class Change(StrEnum):
    """Each has the name of its command."""

    PAUSE = "pause"
    RESUME = "resume"
    CANCEL = "cancel"
    BASELINE = "baseline"
    PURGE = "files purge"
    SKIP = "files skip"
    SUPERSEDE = "files supersede"
    RESTORE = "files restore"
    REQUEUE = "files retry"
    REGISTER = "files register"
    REMOVE_SLOT = "slots remove"


@dataclass(frozen=True)
class Activity:
    id: str
    happened_at: datetime
    requested_by: str
    action: str
    # For a file, this is its process.
    pipeline: str
    # Viewers see this, so it never quotes a row.
    detail: str | None = None
    run_id: str | None = None
    file_id: str | None = None


class ActivityLog(Repository):
    def record(
        self,
        action: Change,
        pipeline: str,
        detail: str | None = None,
        *,
        run_id: str | None = None,
        file_id: str | None = None,
    ) -> Activity:
        """Call it in the transaction that makes the change. It prunes too, so that no sync has to."""
        entry = Activity(uuid.uuid4().hex, self._session.now(), requester(), action, pipeline, detail, run_id, file_id)
        is_old = activity.c.happened_at < entry.happened_at - KEPT_FOR
        self._sql.execute(sa.delete(activity).where(activity.c.pipeline == pipeline, is_old))
        self._sql.execute(sa.insert(activity).values(vars(entry)))
        return entry

    def count(self, pipelines: Collection[str] | None) -> int:
        return self._sql.execute(sa.select(sa.func.count()).select_from(activity).where(*_of(pipelines))).scalar_one()

    def newest(self, pipelines: Collection[str] | None, limit: int) -> list[Activity]:
        query = sa.select(activity).where(*_of(pipelines)).order_by(activity.c.happened_at.desc(), activity.c.id.desc())
        return [Activity(**row) for row in self._sql.execute(query.limit(limit)).mappings()]

    def of_file(self, process: str, file_id: str) -> list[Activity]:
        query = sa.select(activity).where(activity.c.pipeline == process, activity.c.file_id == file_id)
        return [Activity(**row) for row in self._sql.execute(query).mappings()]


def _of(pipelines: Collection[str] | None) -> list[sa.ColumnElement[bool]]:
    return [] if pipelines is None else [activity.c.pipeline.in_(pipelines)]
