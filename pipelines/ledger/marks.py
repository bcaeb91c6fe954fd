"""Where each pipeline stands: its mark, its last mass, whether it is paused, and the schedule slots it has taken."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pipelines.ledger.book import Book, pages
from pipelines.ledger.tables import pipelines, slots


@dataclass(frozen=True)
class Standing:
    pipeline: str
    destination: str | None = None
    mark: datetime | None = None
    mass_at: datetime | None = None
    paused: bool = False
    # Those of a file or a service at its last load, each with whether its type was inferred.
    source_columns: dict[str, bool] | None = None
    # A ledger.summaries.Summary.
    summary: dict[str, Any] | None = None

    def on(self, destination: str) -> "Standing":
        """What was loaded into another table says nothing about this one."""
        return self if destination == self.destination else replace(self, mark=None, mass_at=None, source_columns=None)


class Marks(Book):
    def get(self, pipeline: str) -> Standing:
        row = self._sql.execute(sa.select(pipelines).where(pipelines.c.pipeline == pipeline)).mappings().first()
        return Standing(pipeline) if row is None else Standing(**row)

    def of(self, names: Collection[str]) -> dict[str, Standing]:
        queries = [sa.select(pipelines).where(pipelines.c.pipeline.in_(page)) for page in pages(names)]
        found = {row["pipeline"]: Standing(**row) for query in queries for row in self._sql.execute(query).mappings()}
        return {name: found.get(name) or Standing(name) for name in names}

    def every_slot(self) -> defaultdict[str, dict[str, datetime]]:
        found: defaultdict[str, dict[str, datetime]] = defaultdict(dict)
        for row in self._sql.execute(sa.select(slots)):
            found[row.pipeline][row.schedule] = row.slot
        return found

    def set(self, pipeline: str, **values: Any) -> None:
        change = sa.update(pipelines).where(pipelines.c.pipeline == pipeline).values(values or {"pipeline": pipeline})
        if not self._sql.execute(change).rowcount:
            self._insert_if_absent(pipelines, pipeline=pipeline)
            self._sql.execute(change)

    def lock(self, pipeline: str) -> Standing:
        self.set(pipeline)
        return self.get(pipeline)

    def slots(self, pipeline: str) -> dict[str, datetime]:
        rows = self._sql.execute(sa.select(slots.c.schedule, slots.c.slot).where(slots.c.pipeline == pipeline))
        return {row.schedule: row.slot for row in rows}

    def take_slot(self, pipeline: str, schedule: str, slot: datetime) -> None:
        """Under the pipeline's lock, which is what makes a slot count once."""
        taken = sa.update(slots).where(slots.c.pipeline == pipeline, slots.c.schedule == schedule).values(slot=slot)
        if not self._sql.execute(taken).rowcount:
            self._sql.execute(sa.insert(slots).values(pipeline=pipeline, schedule=schedule, slot=slot))
