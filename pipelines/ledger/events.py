"""The queries on the audit trail."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from pipelines.engines.catalog import TableName
from pipelines.ledger.repository import Repository
from pipelines.ledger.schema import LONGEST_NAME, event_sets, events

Values = dict[str, str | None]


@dataclass(frozen=True)
class EventSet:
    """What the events of one type, table and run have in common."""

    id: int
    pipeline: str
    run_id: str
    file_name: str | None
    happened_at: datetime
    turn: int
    # It is stored in lower case.
    entity: str
    table_name: str
    key_columns: list[str]
    event_type: str
    # Both are None in a set that a ledger of format 5 or earlier stored.
    reason: str | None = None
    file_id: str | None = None


@dataclass(frozen=True)
class StoredEvent:
    set_id: int
    number: int
    entity_key: str | None
    old_values: str | None
    new_values: str | None
    note: str | None = None

    @property
    def old(self) -> Values | None:
        return json.loads(self.old_values) if self.old_values else None

    @property
    def new(self) -> Values | None:
        return json.loads(self.new_values) if self.new_values else None


class Events(Repository):
    @property
    def table(self) -> TableName:
        """Names the table of events, for statements that fill it straight from a user's table."""
        return TableName(self._sql.get_execution_options()["schema_translate_map"][None], events.name)

    def add_set(self, event_set: EventSet) -> None:
        self._sql.execute(sa.insert(event_sets).values(vars(event_set)))

    def add(self, new: Sequence[StoredEvent]) -> None:
        self._sql.execute(sa.insert(events), [vars(event) for event in new])

    def page(self, set_id: int, after: int, size: int) -> list[StoredEvent]:
        within = (events.c.set_id == set_id, events.c.number > after, events.c.number <= after + size)
        rows = self._sql.execute(sa.select(events).where(*within).order_by(events.c.number))
        return [StoredEvent(**row) for row in rows.mappings()]

    def discard(self, set_id: int) -> None:
        self._sql.execute(sa.delete(events).where(events.c.set_id == set_id))

    def history(self, entity: str, key: str, limit: int) -> list[tuple[EventSet, StoredEvent]]:
        """Gives the newest events of one key, newest first."""
        of_key = (events.c.entity_key == key[:LONGEST_NAME], event_sets.c.entity == entity.casefold())
        joined = sa.select(event_sets, events).join(events, events.c.set_id == event_sets.c.id).where(*of_key)
        order = (event_sets.c.happened_at.desc(), event_sets.c.turn.desc(), events.c.number.desc())
        width = len(event_sets.c)
        rows = self._sql.execute(joined.order_by(*order).limit(limit))
        return [(EventSet(*row[:width]), StoredEvent(*row[width:])) for row in rows]

    def entities(self) -> list[str]:
        return list(self._sql.execute(sa.select(event_sets.c.entity).distinct()).scalars())
