"""Applies one file's staged records to one table, within the caller's transaction, and checks its references."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

from pipelines.audit.validity import Timeline, ensure_companion
from pipelines.common import names
from pipelines.common.names import counted
from pipelines.config.records import RecordConfig
from pipelines.destinations import collisions, merge
from pipelines.destinations.changes import (
    ChangeSet,
    EventType,
    Image,
    Observer,
    Reason,
    creations,
    image,
    removal,
    updates,
)
from pipelines.destinations.keys import KeySet, collect_keys, describe_key
from pipelines.destinations.purge import Purge
from pipelines.destinations.staging import StagingTable
from pipelines.engines.catalog import Table, TableName
from pipelines.engines.destination import Session
from pipelines.engines.source import Statement
from pipelines.errors import BadFileError, ConfigError

_EVERY_ROW = "1 = 1"
# In a small table a percentage says nothing, so this many absent rows are always allowed.
ALWAYS_PLAUSIBLE = 10


class FeedTable:
    def __init__(self, session: Session, record: RecordConfig, staged: StagingTable, observer: Observer) -> None:
        self.session, self.record, self.staged, self._observer = session, record, staged, observer
        self.dialect = session.dialect
        self.table = table = staged.ensure_table()
        self.counts: Counter[str] = Counter()
        self.identity = [self._own(name) for name in record.identity]
        self.timeline = None
        if versions := record.versions:
            start, end, stated = (name and self._own(name) for name in (versions.start, versions.end, versions.stated))
            open_end = versions.open_end.isoformat()
            self.timeline = Timeline(
                session, staged.new_work_table, table, self.identity, str(start), end, stated, open_end
            )
        # Each is a condition on `target` that selects entities which the file has touched.
        self._touched: list[str] = []
        staged.leave_one_per_key(
            table, staged.mapping.key, "Have the file corrected, or add fields to the record's key."
        )
        session.lock_out_writers(table)
        self._keep_given_ends()

    def _own(self, name: str) -> str:
        return names.require(name, self.table.by_name, wanted_by="The feed", place=str(self.table.name))

    def _keep_given_ends(self) -> None:
        """A table that was there before the feed has no deduced ends yet."""
        mapping, line = self.staged.mapping, self.timeline
        if line and line.end and line.stated in mapping.new_columns and not mapping.creates:
            end, rows = self.dialect.quote(line.end), self.dialect.qualify(self.table.name)
            self.session.guards.require_unmasked(self.table.name, [line.end])
            is_given = f"{end} < {line.moment(str(line.open_end))}"
            self.session.execute(f"UPDATE {rows} SET {self.dialect.quote(str(line.stated))} = {end} WHERE {is_given}")
            self._touched.append(_EVERY_ROW)

    def observe(self, change: ChangeSet) -> None:
        self._observer(self.table, replace(change, old=self._as_stated(change.old), new=self._as_stated(change.new)))

    def _as_stated(self, values: Image) -> Image:
        """An event shows the end as it was stated, since a deduced one is no change."""
        line = self.timeline
        if not (line and line.stated):
            return values
        return {
            name: values[line.stated] if name == line.end else value
            for name, value in values.items()
            if name != line.stated
        }

    def row(self, alias: str) -> dict[str, str]:
        return image(self.dialect, alias, self.staged.mapping.names)

    def _entities_in(self, table: TableName) -> str:
        same = " AND ".join(f"known.{name} = target.{name}" for name in map(self.dialect.quote, self.identity))
        return f"EXISTS (SELECT 1 FROM {self.dialect.qualify(table)} AS known WHERE {same})"

    def delete(self, where: str, reason: Reason, entities: str = _EVERY_ROW) -> None:
        self.observe(removal(self.dialect, EventType.DELETED, self.table, Statement(where), self.row("target"), reason))
        if deleted := Purge(self.session, self.table, Statement(where)).delete():
            self.counts["deleted"] += deleted
            self._touched.append(entities)

    def apply_deletes(self, deletes: StagingTable) -> None:
        """A row that the file also sends stays and is compared, which has the same result as deleting it first."""
        if not set(deletes.mapping.key) <= set(self.staged.mapping.key):
            raise ConfigError(f"The fields of a delete record must be in the key of {self.table.name}.")
        entities = self._entities_in(deletes.name) if set(self.identity) <= set(deletes.mapping.key) else _EVERY_ROW
        for hit in deletes.keys().hits("target") if deletes.rows else ():
            self.delete(f"{hit} AND {self.staged.keys().lacks('target')}", Reason.DELETE_RECORD, entities)

    def collision_notes(self) -> list[str]:
        """Call before `upsert`. A file of changes cannot tell an edited key from a second row's."""
        mapping = self.staged.mapping
        changes = collisions.key_changes(self.session, self.table, self.staged.name, mapping, mapping.key, limit=1)
        columns = collisions.loose_columns(mapping, mapping.key)
        return [collisions.describe_change(mapping.table, columns, change) for change in changes]

    def upsert(self) -> None:
        session, table, mapping, keys = self.session, self.table, self.staged.mapping, self.staged.keys()
        for change in [*creations(table, keys, self.row("source")), *self._updates(keys)]:
            self.observe(change)
        with session.guards.naming_violations(table, self.staged.name, mapping.key):
            updated = self.staged.columns(mapping.updated)
            self.counts["updated"] += merge.update_changed(session, table, keys, updated, _EVERY_ROW, None)
            self.counts["inserted"] += merge.insert_new(session, table, keys, mapping.inserted)
        session.maintenance.advance_generated_ids(table, mapping.inserted)
        if self.counts["updated"] or self.counts["inserted"]:
            self._touched.append(_EVERY_ROW if mapping.creates else self._entities_in(self.staged.name))

    def _updates(self, keys: KeySet) -> list[ChangeSet]:
        mapping, line = self.staged.mapping, self.timeline
        others = self.staged.columns([name for name in mapping.updated if not (line and name == line.stated)])
        conditions = {EventType.CHANGED: self.dialect.differs(others) if others else "1 = 0"}
        if line and line.end and line.stated:
            open_end = line.moment(str(line.open_end))
            stated = self.dialect.quote(line.stated)
            before, after = (f"COALESCE({alias}.{stated}, {open_end})" for alias in ("target", "source"))
            moves_end = f"{before} <> {after} AND {after} <> target.{self.dialect.quote(line.end)}"
            closes = f"{moves_end} AND {before} >= {open_end} AND {after} < {open_end}"
            changes = f"({conditions[EventType.CHANGED]} OR ({moves_end})) AND CASE WHEN {closes} THEN 1 ELSE 0 END = 0"
            conditions = {EventType.CHANGED: changes, EventType.CLOSED: closes}
        old, new = self.row("target"), self.row("source")
        return [
            change for kind, where in conditions.items() for change in updates(kind, self.table, keys, where, old, new)
        ]

    def deduce_ends(self) -> None:
        """Works out the end dates of the entities that were touched since the last call."""
        if self.timeline:
            for entities in [_EVERY_ROW] if _EVERY_ROW in self._touched else self._touched:
                self.timeline.deduce_ends(entities)
        self._touched = []

    def derive_current(self, name: TableName, day: str) -> None:
        line, session = self.timeline, self.session
        assert line is not None
        columns = [one for one in self.staged.mapping.columns if one.name not in (line.start, line.end, line.stated)]
        others = [one for one in columns if one.name not in self.identity]
        listed = [*self.identity, *(column.name for column in others)]
        session.guards.require_unmasked(self.table.name, listed)
        table = ensure_companion(session, Table(name, tuple(columns), (tuple(self.identity),)))
        # Two columns with different collations cannot be joined.
        key = [replace(one, collation=table.by_name[one.name].collation) for one in self.staged.columns(self.identity)]
        current = Statement(line.current_or_next(listed, day))
        keys = collect_keys(session, self.staged.new_work_table(), key, current, others)
        session.lock_out_writers(table)
        Purge(session, table, Statement(_EVERY_ROW), [keys]).delete()
        merge.update_changed(session, table, keys, others, _EVERY_ROW, None)
        merge.insert_new(session, table, keys, listed)


class Absence:
    """Deletes or closes the rows that a full file lacks. Create it before the upserts, to count the earlier rows."""

    def __init__(self, feed_table: FeedTable, day: str | None) -> None:
        self._target, self._session, self._day = feed_table, feed_table.session, str(day)
        self._dialect = feed_table.dialect
        self._rows = f"{self._dialect.qualify(feed_table.table.name)} AS target"
        self._line = feed_table.timeline if feed_table.record.absent == "close" else None
        is_open = self._line.not_ended(self._day) if self._line else "1 = 1"
        self._gone = f"{is_open} AND {feed_table.staged.keys().lacks('target')}"
        self._before = self._session.count(f"{self._rows} WHERE {is_open}")

    def apply(self, *, force: bool) -> None:
        """Call it after the upserts and their deduced ends, so that a version which the file supersedes is not open."""
        gone = self._session.count(f"{self._rows} WHERE {self._gone}") if self._before else 0
        most = self._target.record.max_absent
        if gone > max(ALWAYS_PLAUSIBLE, most * self._before) and not force:
            raise BadFileError(
                f"It lacks {gone:,} of the {counted(self._before, 'open row')} of {self._target.table.name}, and "
                f"maxAbsent is {most:g}. If that is right, run `files retry` and then `ingest --force`."
            )
        if self._before and self._line:
            self._close(self._line)
        elif gone:
            self._target.delete(self._gone, Reason.ABSENT)
            self._target.deduce_ends()

    def _close(self, line: Timeline) -> None:
        target, quote = self._target, self._dialect.quote
        start, today = quote(line.start), line.moment(self._day)
        # A version that starts on the file's day has no day before it to end on.
        target.delete(f"{self._gone} AND target.{start} >= {today}", Reason.ABSENT)
        # The file may have an earlier version that is in force, and so take a later one back.
        same = " AND ".join(f"sent.{quote(name)} = target.{quote(name)}" for name in line.identity)
        sent = f"SELECT 1 FROM {target.staged.quoted} AS sent WHERE {same}"
        in_force = f"sent.{start} < target.{start} AND COALESCE(sent.{quote(str(line.stated))}, {today}) >= {today}"
        later = f"sent.{start} > target.{start} AND sent.{start} <= {today}"
        absent = target.staged.keys().lacks("target")
        target.delete(
            f"{absent} AND EXISTS ({sent} AND {in_force}) AND NOT EXISTS ({sent} AND {later})", Reason.WITHDRAWN
        )
        target.deduce_ends()

        last_day = str(date.fromisoformat(self._day) - timedelta(1))
        old, key = target.row("target"), target.staged.mapping.key
        gone = f"{self._rows} WHERE {self._gone}"
        closed = old | {str(line.stated): line.moment(last_day)}
        target.observe(ChangeSet(EventType.IMPLICITLY_CLOSED, Statement(gone), old, closed, reason=Reason.ABSENT))
        gone_keys = Statement(f"SELECT {self._dialect.quote_all(key)} FROM {gone}")
        target.counts["updated"] += line.end_at(last_day, gone_keys, key)


def require_parents(
    session: Session, child: Table, rows: TableName, shown: Sequence[str], parent: TableName, key: str
) -> None:
    """Refuses a row with no parent. `rows` is the child or its staging table, and `shown` ends with the reference."""
    columns = [
        child.by_name[names.require(name, child.by_name, wanted_by="references", place=str(child.name))]
        for name in shown
    ]
    dialect = session.dialect
    quote, qualify = dialect.quote, dialect.qualify
    referring = f"child.{quote(columns[-1].name)}"
    lacking = f"{referring} IS NOT NULL"
    if table := session.inspect(parent):
        own = table.by_name[names.require(key, table.by_name, wanted_by="references", place=str(parent))]
        # Two columns with different collations cannot be compared until one of them is named.
        conflict = own.collation and columns[-1].collation not in (None, own.collation)
        same = f"parent.{quote(own.name)} = {referring}" + (f" COLLATE {own.collation}" if conflict else "")
        lacking += f" AND NOT EXISTS (SELECT 1 FROM {qualify(parent)} AS parent WHERE {same})"
    # It counts first, because a planner that expects an early hit would search the parent once for each row.
    if session.count(f"{qualify(rows)} AS child WHERE {lacking}"):
        values = ", ".join(dialect.readable(f"child.{quote(column.name)}", column.type) for column in columns)
        orphan = session.first(f"SELECT {values} FROM {qualify(rows)} AS child WHERE {lacking}") or ()
        row = describe_key({column.name: value for column, value in zip(columns, orphan, strict=True)})
        raise BadFileError(f"In the row {row} of {child.name}, {columns[-1].name} is not a key of {parent}.")
