"""Writes a run's events, in the transaction that changes the rows. The database builds them, so no row comes here."""

import json
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from pipelines.audit.classifiers import Change, Classifier, typed
from pipelines.common import names
from pipelines.config.models import BUILT_IN, EventsConfig
from pipelines.config.modes import CheckMode
from pipelines.destinations.changes import ChangeSet, EventType, Image, Reason
from pipelines.engines.catalog import Table
from pipelines.errors import ConfigError
from pipelines.ledger import Transaction
from pipelines.ledger.events import EventSet, StoredEvent
from pipelines.ledger.runs import Run
from pipelines.ledger.schema import LONGEST_NAME

_PAGE = 2000
_FIELDS = "entity_key, old_values, new_values, note"


class EventWriter:
    def __init__(self, tx: Transaction, run: Run, folder: Path) -> None:
        self._tx, self._session, self._run, self._folder = tx, tx.destination, run, folder
        self._dialect = tx.destination.dialect
        self._file_name = tx.ledger.files.get(run.file_id).name if run.file_id else None
        self._now, self._turns = tx.ledger.now(), count(1)
        self.counts: Counter[str] = Counter()

    def record(
        self, config: EventsConfig, key: Sequence[str], identity: Sequence[str], table: Table, change: ChangeSet
    ) -> None:
        """Writes an event for each changed row, filed by `identity` unless the config says otherwise."""
        latest = change.new or change.old
        by = [names.find(name, table.by_name) or name for name in config.by or identity]
        if unknown := [name for name in by if name not in latest]:
            raise ConfigError(f'events.by names "{unknown[0]}", which is not a loaded column of {table.name}.')
        # A data fix is applied to staged rows, which no mask hides.
        if change.old and change.type is not EventType.FIXED:
            self._session.guards.require_unmasked(table.name, change.old)
        run, entity = self._run, (config.entity or table.name.name).casefold()
        like = EventSet(0, run.pipeline, run.id, self._file_name, self._now, 0, entity, str(table.name), list(key), "")
        reason = Reason.REPAIR if run.mode == CheckMode.REPAIR else change.reason
        like = replace(like, reason=reason and reason.value, file_id=run.file_id)
        new_key = self._key(table, latest, by)
        found = self._write(config, like, table, change, new_key)
        self.counts += found
        # A row that passes from one person to another is filed under both.
        if found and change.old and change.new and not set(by) <= set(key):
            old_key = self._key(table, change.old, by)
            moved = replace(change.rows, text=f"{change.rows.text} AND {old_key} <> {new_key}")
            self._write(config, like, table, replace(change, rows=moved), old_key)

    def _new_set(self, like: EventSet, event_type: str) -> EventSet:
        return replace(like, id=secrets.randbits(62), turn=next(self._turns), event_type=str(event_type))

    def _key(self, table: Table, values: Image, by: Sequence[str]) -> str:
        texts = [f"COALESCE({self._dialect.as_text(values[name], table.by_name[name].type)}, '')" for name in by]
        joined = self._dialect.concatenated([part for text in texts for part in ("','", text)][1:])
        return f"SUBSTRING({joined}, 1, {LONGEST_NAME})"

    def _json(self, table: Table, values: Image) -> str:
        dialect, columns = self._dialect, table.by_name
        parts: list[str] = []
        for name, value in values.items():
            label = f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:"
            parts += [dialect.literal(label), dialect.json_string(dialect.as_text(value, columns[name].type))]
        return dialect.concatenated([*parts, "'}'"]) if parts else "NULL"

    def _write(self, config: EventsConfig, like: EventSet, table: Table, change: ChangeSet, key: str) -> Counter[str]:
        event_set = self._new_set(like, change.type)
        into = f"{self._dialect.qualify(self._tx.ledger.events.table)} (set_id, number, {_FIELDS})"
        images = self._dialect.evaluated_first(
            f"SELECT {key} AS entity_key, {self._json(table, change.old)} AS old_values, "
            f"{self._json(table, change.new)} AS new_values, {change.note} AS note FROM {change.rows.text}"
        )
        fields = f"{event_set.id}, ROW_NUMBER() OVER (ORDER BY (SELECT NULL)), {_FIELDS}"
        insert = f"INSERT INTO {into} SELECT {fields} FROM ({images}) images"
        rows = self._session.execute(insert, change.rows.arguments)
        if not rows:
            return Counter()
        paths = [BUILT_IN] if change.type is EventType.FIXED else config.classifiers
        classifiers = [Classifier(path, self._folder) for path in paths if path != BUILT_IN]
        found = self._classify(classifiers, event_set, table, rows)
        if BUILT_IN not in paths:
            self._tx.ledger.events.discard(event_set.id)
            return found
        self._tx.ledger.events.add_set(event_set)
        return Counter({event_set.event_type: rows}) + found

    def _classify(self, classifiers: Sequence[Classifier], given: EventSet, table: Table, rows: int) -> Counter[str]:
        sets: dict[str, EventSet] = {}
        found: Counter[str] = Counter()
        columns = table.by_name
        for after in range(0, rows, _PAGE) if classifiers else ():
            made: list[StoredEvent] = []
            for row in self._tx.ledger.events.page(given.id, after, _PAGE):
                change = Change(table.name.name, given.event_type, typed(row.old, columns), typed(row.new, columns))
                for event in (event for classifier in classifiers for event in classifier.events(change)):
                    if event.type not in sets:
                        sets[event.type] = self._new_set(given, event.type)
                        self._tx.ledger.events.add_set(sets[event.type])
                    found[event.type] += 1
                    note = event.note and str(event.note)
                    made.append(replace(row, set_id=sets[event.type].id, number=found[event.type], note=note))
            if made:
                self._tx.ledger.events.add(made)
        return found
