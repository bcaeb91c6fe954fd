"""The queries on the audit trail."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pipelines.engines.catalog import TableName
from pipelines.ledger.repository import Repository, pages
from pipelines.ledger.schema import LONGEST_NAME, event_sets, events, files

Values = dict[str, str | None]
# Beyond this many rows, it is quicker to read all events of a table than to match each against every row.
_MOST_PATTERNS = 100
_JOINED = event_sets.join(events, events.c.set_id == event_sets.c.id)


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


def _has_value(column: str, value: str | None) -> sa.ColumnElement[bool]:
    """It may match too much, since engines differ in how they escape JSON, and in what LIKE takes as special."""
    name, text = (re.sub(r"[^A-Za-z0-9]+", "%", part or "") for part in (column, value))
    pattern = f'%"{name}":null%' if value is None else f'%"{name}":"{text}"%'
    return sa.func.coalesce(events.c.new_values, events.c.old_values).like(pattern)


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

    def history(self, entity: str, key: str, limit: int | None) -> list[tuple[EventSet, StoredEvent]]:
        """Gives the newest events of one key, newest first."""
        key = key[:LONGEST_NAME]
        of_key = (events.c.entity_key == key, event_sets.c.entity == entity.casefold())
        joined = sa.select(event_sets, events).select_from(_JOINED).where(*of_key)
        order = (event_sets.c.happened_at.desc(), event_sets.c.turn.desc(), events.c.number.desc())
        width = len(event_sets.c)
        rows = self._sql.execute(joined.order_by(*order).limit(limit))
        # SQL Server takes keys that differ in the blanks at their end as equal.
        return [(EventSet(*row[:width]), StoredEvent(*row[width:])) for row in rows if row.entity_key == key]

    def of_rows(self, like: EventSet, rows: Collection[Values]) -> Iterator[tuple[EventSet, StoredEvent]]:
        """Gives at least the events that have the values of one of these rows, in the set's table and under any key."""
        conditions = [event_sets.c.entity == like.entity, event_sets.c.table_name == like.table_name]
        if len(rows) <= _MOST_PATTERNS:
            conditions.append(sa.or_(*(sa.and_(*(_has_value(*pair) for pair in row.items())) for row in rows)))
        width = len(event_sets.c)
        found = self._sql.execute(sa.select(event_sets, events).select_from(_JOINED).where(*conditions))
        return ((EventSet(*row[:width]), StoredEvent(*row[width:])) for row in found)

    def entities(self) -> dict[str, int]:
        """Counts the tables whose events are filed under each entity."""
        tables = sa.func.count(event_sets.c.table_name.distinct())
        rows = self._sql.execute(sa.select(event_sets.c.entity, tables).group_by(event_sets.c.entity))
        return {row[0]: row[1] for row in rows}

    def keys_like(self, pattern: str) -> Iterator[tuple[str, str]]:
        """Gives each entity and key whose key, in lower case, matches the pattern of LIKE."""
        keys = sa.select(event_sets.c.entity, events.c.entity_key).select_from(_JOINED).distinct()
        matching = keys.where(sa.func.lower(events.c.entity_key).like(pattern))
        return ((row.entity, row.entity_key) for row in self._sql.execute(matching))

    def registered_files(
        self, sets: Sequence[EventSet], files_of_runs: Mapping[str, str | None]
    ) -> dict[str, tuple[str, dict[str, Any]]]:
        """Maps the run of each set to the id and the details of its file, if that is in the register.

        A set that does not name its file is matched through its run, or else by the run that the register names.
        """
        ids = {of.run_id: of.file_id or files_of_runs.get(of.run_id) for of in sets if of.file_name}
        conditions = [files.c.id.in_(page) for page in pages([one for one in ids.values() if one])]
        conditions += [files.c.run_id.in_(page) for page in pages([run for run, one in ids.items() if not one])]
        listed = sa.select(files.c.id, files.c.run_id, files.c.details)
        rows = [row for condition in conditions for row in self._sql.execute(listed.where(condition))]
        by_id, by_run = {row.id: row for row in rows}, {row.run_id: row for row in rows}
        found = {run: by_id.get(one) if one else by_run.get(run) for run, one in ids.items()}
        return {run: (row.id, row.details) for run, row in found.items() if row}
