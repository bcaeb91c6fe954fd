"""Searches the runs of one pipeline, for people."""

from typing import Any

import sqlalchemy as sa

from pipelines.ledger.repository import Repository
from pipelines.ledger.runs import Owner, ever_of
from pipelines.ledger.schema import runs


def _conditions(owner: Owner, mode: str | None, status: str | None) -> list[sa.ColumnElement[bool]]:
    wanted = ((runs.c.mode, mode), (runs.c.status, status))
    return [*ever_of(*owner), *(column == value for column, value in wanted if value)]


def _newest_first(owner: Owner, mode: str | None, status: str | None) -> sa.Select[Any]:
    query = sa.select(runs.c.id).where(*_conditions(owner, mode, status))
    return query.order_by(runs.c.started_at.desc(), runs.c.id)


class RunHistory(Repository):
    """A mode or a status that is None matches every run."""

    def count(self, owner: Owner, mode: str | None, status: str | None) -> int:
        query = sa.select(sa.func.count()).select_from(runs).where(*_conditions(owner, mode, status))
        return int(self._sql.scalar(query) or 0)

    def ids(self, owner: Owner, mode: str | None, status: str | None, offset: int, limit: int) -> list[str]:
        return list(self._sql.scalars(_newest_first(owner, mode, status).offset(offset).limit(limit)))

    def findings(self, owner: Owner, mode: str | None, status: str | None) -> dict[str, dict[str, Any] | None]:
        """Gives what each run found by its id, newest first."""
        query = _newest_first(owner, mode, status).add_columns(runs.c.findings)
        return {row.id: row.findings for row in self._sql.execute(query)}

    def ids_starting(self, owner: Owner, start: str) -> list[str]:
        query = _newest_first(owner, None, None).where(runs.c.id.startswith(start, autoescape=True))
        return list(self._sql.scalars(query.limit(2)))
