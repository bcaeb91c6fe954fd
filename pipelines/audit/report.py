"""Finds the stored events of one person or thing, and reports each by itself."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.destinations.changes import EventType
from pipelines.errors import SyncError, UsageError
from pipelines.ledger import Transaction, ledger_for
from pipelines.ledger.events import EventSet, StoredEvent, Values
from pipelines.ledger.schema import LONGEST_NAME
from pipelines.values.errors import show

T = TypeVar("T")


def _shown(value: str | None) -> str:
    """Quotes the value only where it could be misread."""
    if value is None:
        return "empty"
    return value if value and show(value) == repr(" ".join(value.split())) else show(value)


@dataclass(frozen=True)
class ReportedEvent:
    of: EventSet
    event: StoredEvent

    @property
    def key(self) -> Values:
        values = self.event.new or self.event.old or {}
        return {name: values.get(name) for name in self.of.key_columns}

    @property
    def order(self) -> tuple[datetime, int, list[str]]:
        return self.of.happened_at, self.of.turn, [value or "" for value in self.key.values()]

    @property
    def changes(self) -> dict[str, tuple[str | None, str | None]]:
        old, new = self.event.old, self.event.new
        if not (old and new):
            return {}
        return {name: (old.get(name), value) for name, value in new.items() if old.get(name) != value}

    @property
    def sentence(self) -> str:
        old, new, kind, key = self.event.old, self.event.new, self.of.event_type, self.key
        subject = f"{self.of.table_name.rpartition('.')[2]} {' / '.join(map(_shown, key.values()))}"
        if old and new:
            facts = [f"{name} from {_shown(was)} to {_shown(now)}" for name, (was, now) in self.changes.items()]
        else:
            row = new or old or {}
            facts = [f"{name} {_shown(value)}" for name, value in row.items() if name not in key and value is not None]
        head = f"{subject} was {kind}" if kind in list(EventType) else f"{subject}, {kind}"
        note = f" {self.event.note.rstrip('.')}." if self.event.note else ""
        return f"{head}{': ' if facts else ''}{', '.join(facts)}.{note}"

    def report(self) -> dict[str, Any]:
        of = self.of
        return {
            "at": of.happened_at.isoformat(timespec="microseconds"),
            "entity": of.entity,
            "entityKey": self.event.entity_key,
            "type": of.event_type,
            "table": of.table_name,
            "key": self.key,
            "old": self.event.old,
            "new": self.event.new,
            "changes": {name: {"old": before, "new": after} for name, (before, after) in self.changes.items()},
            "note": self.event.note,
            "text": self.sentence,
            "file": of.file_name,
            "pipeline": of.pipeline,
            "runId": of.run_id,
        }


def _loosely(key: str) -> list[str]:
    """Gives the parts of a key without their letter case, the blanks around them and a number's leading zeros."""
    return [re.sub(r"^0+(?=\d+$)", "", part.strip().lower()) for part in key.split(",")]


class AuditTrail:
    """The events of all destinations. One that cannot be read is left out from then on, and `errors` says why."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.errors: dict[str, SyncError] = {}

    @property
    def gaps(self) -> list[str]:
        return [f"Any events in {self.config.label(name)} are left out. {error}" for name, error in self.errors.items()]

    def read(self, query: Callable[[Transaction], Iterable[T]]) -> list[T]:
        found: list[T] = []
        for connection in self.config.destinations:
            try:
                if connection not in self.errors and (ledger := ledger_for(self.config, connection)).exists():
                    with ledger.reading() as tx:
                        found += query(tx)
            except SyncError as error:
                self.errors[connection] = error
        return found

    def entities(self) -> list[str]:
        """Lists first the entity that the most tables share, since that is what people look for."""
        tables: Counter[str] = Counter()
        for entity, count in self.read(lambda tx: tx.ledger.events.entities().items()):
            tables[entity] += count
        return sorted(tables, key=lambda entity: (-tables[entity], entity))

    def similar_keys(self, key: str) -> list[tuple[str, str]]:
        """Gives the entities and keys that a person might type as this key. It reads every key of the audit trail."""
        wanted = _loosely(key[:LONGEST_NAME])
        # Engines differ in the case of other letters, and in the characters that LIKE takes as special.
        pattern = re.sub(r"[^a-z0-9]+", "%", f",{','.join(wanted)},")
        found = self.read(lambda tx: (one for one in tx.ledger.events.keys_like(pattern) if _loosely(one[1]) == wanted))
        return sorted(set(found))

    def events(self, entity: str, key: str, limit: int | None = None) -> list[ReportedEvent]:
        """Gives the newest `limit` events that are filed under exactly this key, oldest first."""
        stored = self.read(lambda tx: tx.ledger.events.history(entity, key, limit))
        if not stored and (known := self.entities()) and not self.errors and entity.casefold() not in known:
            raise UsageError(f'No event is filed under "{entity}". {names.suggest(entity, known)}')
        # Two connections may reach the same ledger.
        once = {event: ReportedEvent(of, event) for of, event in stored}
        found = sorted(once.values(), key=lambda one: one.order)
        return found[-limit:] if limit else found


def events_of(config: Config, entity: str, key: str, limit: int | None = None) -> list[ReportedEvent]:
    """Fails unless every destination can be read."""
    trail = AuditTrail(config)
    found = trail.events(entity, key, limit)
    if trail.errors:
        raise next(iter(trail.errors.values()))
    return found
