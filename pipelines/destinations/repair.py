"""Finds and repairs the differences between a table and its source's staged rows, within the caller's transaction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipelines.common import names
from pipelines.config.models import ModeConfig
from pipelines.destinations import merge
from pipelines.destinations.changes import ChangeSet, EventType, Observer, Reason, arrivals, image, removal, updates
from pipelines.destinations.collisions import loose_columns, refuse_staged_collisions
from pipelines.destinations.conditions import purge_scope, update_condition
from pipelines.destinations.diff import Comparison, Differences, FoundKeys, Selections, compare_whole_rows
from pipelines.destinations.merge import Counts
from pipelines.destinations.purge import Purge, guard_deletes
from pipelines.destinations.soft_delete import find_flag
from pipelines.destinations.staging import Keys, StagingTable
from pipelines.destinations.writer import TableWriter
from pipelines.engines.destination import Session
from pipelines.engines.source import Statement
from pipelines.errors import SyncError


@dataclass(frozen=True)
class RepairOptions:
    mode: ModeConfig
    parameters: Mapping[str, Any]
    flag_column: str | None = None
    ignored: Sequence[str] = ()
    # Whether a row that the source did not send is known to have left it.
    count_extras: bool = True
    force: bool = False
    # A deletes run stages only keys.
    has_rows: bool = True
    only_compares: bool = False
    observer: Observer | None = None


class Reconciliation(TableWriter):
    """To fix the table, call `compare` if whole rows are staged, `begin`, let RelatedTables write, and `finish`."""

    def __init__(
        self,
        session: Session,
        staged: StagingTable,
        options: RepairOptions,
        *,
        every: StagingTable | None = None,
        recent: StagingTable | None = None,
        rejected: Keys | None = None,
    ) -> None:
        """`every` has the keys outside the window too, and `recent` those that the next incremental reads."""
        super().__init__(session, staged)
        self._options, self.key = options, staged.mapping.key
        self.has_rows, self.is_idle = options.has_rows, options.only_compares
        self.may_write = not options.only_compares
        self._extra: FoundKeys | None = None
        self._mapping = mapping = staged.mapping
        self.table = table = staged.unchanged_table()
        self._flag = find_flag(session.dialect, table, mapping, options.flag_column)
        self._scope = purge_scope(session, options.mode, table, mapping, options.parameters)
        self._source_is_empty = not (staged.rows or rejected or (every and every.rows))
        # Masked keys would be copied from the table, and would then select the wrong rows to delete.
        session.guards.require_unmasked(table.name, mapping.key)
        if not mapping.key:
            return
        for keys in filter(None, [staged, every, recent]):
            keys.align_keys(table, mapping.key)
        # The source may have a key in the window, and one that collides with it outside.
        if every and loose_columns(every.mapping, every.mapping.key) and every.has_duplicates(every.mapping.key):
            refuse_staged_collisions(session, every.name, every.mapping, every.mapping.key)
        self._listed = [one.keys() for one in (staged, every) if one]
        self.keep_rejected(rejected or {})
        self._recent = recent.keys() if recent else None
        self._comparison = Comparison(session, table, staged, self._scope, self._flag)

    def size(self) -> int:
        return Purge(self._session, self.table, Statement("1 = 1")).count()

    def compare(self) -> tuple[Differences, Selections]:
        """The selections hold only until the table is changed or compared again."""
        mapping = self._mapping
        synced = mapping.updated if mapping.key else mapping.synced
        compared = self.staged.columns([name for name in synced if not names.find(name, self._options.ignored)])
        looked_at = {*mapping.key, *(column.name for column in compared)}
        self._session.guards.require_unmasked(mapping.table, looked_at)
        if mapping.key:
            self._extra, self._duplicates = self._absent(), self._comparison.duplicates()
            found, rows = self._comparison.differences(compared, self._extra, self._duplicates, self._recent)
        elif compared:
            count_extras = self._options.count_extras
            found, rows = compare_whole_rows(
                self._session, self.staged, compared, self._scope, count_extras=count_extras
            )
        else:
            raise SyncError("ignoreColumns leaves no column to compare.")
        return replace(found, not_compared=tuple(name for name in self.table.by_name if name not in looked_at)), rows

    def begin(self) -> None:
        """Applies the guard, announces every change, and makes those that need no order among tables."""
        session, table, mapping, keys = self._session, self.table, self._mapping, self.staged.keys()
        gone, scope = self._gone(), self._comparison.scope
        if gone.count and not self._options.force:
            self._guard(gone.count)
        if self.has_rows:
            self._refuse_losing_kept_values()
            self.staged.backfill()
            self._announce(arrivals(table, self.staged, mapping.updated, self._update_condition(), self._flag))
        kind = EventType.IMPLICITLY_CLOSED if self._flag else EventType.DELETED
        for hit in gone.keys.hits("target"):
            rows = Purge(session, table, Statement(f"{scope.text} AND {hit}", scope.arguments), self.held).selection
            self._announce([removal(self._dialect, kind, table, rows, self._whole_row(), Reason.LEFT_SOURCE)])
        if self._flag and not self.has_rows:
            row = self._whole_row()
            self._announce(updates(EventType.CHANGED, table, keys, self._flag.is_set, row, row))
        # Every copy of a duplicate key goes, and the source's row takes their place.
        doubled = self._duplicates.keys.hits("target") if self.has_rows and self._duplicates.count else []
        self._removed = sum(Purge(session, table, Statement(hit)).delete() for hit in doubled)
        if self._flag:
            self._removed += self._flag.set(gone.keys, session.now())

    @property
    def keeps_rows(self) -> bool:
        return super().keeps_rows or not (self.may_write and self.has_rows) or self._flag is not None

    def kept_rows(self, alias: str) -> list[str]:
        if not self.may_write or (self._flag and not self.has_rows):
            return ["1 = 1"]
        if self._flag:
            return [self.staged.keys().lacks(alias)]
        listed = [] if self.has_rows else [hit for keys in self._listed for hit in keys.hits(alias)]
        return [*listed, *super().kept_rows(alias)]

    def leaving(self) -> Purge | None:
        if self._flag or not self.key or not self._gone().count:
            return None
        scope, hits = self._comparison.scope, self._gone().keys.hits("target")
        if len(hits) > 1:
            # No planner makes a join of several conditions under OR.
            return Purge(self._session, self.table, scope, [*self._listed, *self._spared, *self.held])
        return Purge(self._session, self.table, Statement(f"{scope.text} AND {hits[0]}", scope.arguments), self.held)

    def update(self) -> int:
        keys, mapping = self.staged.keys(), self._mapping
        if not self.has_rows:
            return self._flag.clear(keys) if self._flag else 0
        columns, when = self.staged.columns(mapping.updated), self._update_condition()
        return merge.update_changed(self._session, self.table, keys, columns, when, self._flag, mapping.lineage)

    def insert(self) -> int:
        if not self.has_rows:
            return 0
        return merge.insert_new(self._session, self.table, self.staged.keys(), self._mapping.inserted)

    def finish(self, counts: Counts) -> Counts:
        """Takes the counts of the three steps, and gives those of the publish."""
        if self.has_rows:
            self._session.maintenance.advance_generated_ids(self.table, self._mapping.inserted)
        return replace(counts, deleted=counts.deleted + self._removed)

    def _update_condition(self) -> str:
        return update_condition(self._dialect, self._options.mode, self.table, self._mapping)

    def _refuse_losing_kept_values(self) -> None:
        """The source's row has no value for a column that has left the source."""
        kept, table = self._mapping.kept, self.table.name
        if not (kept and self._duplicates.count) or self._options.force:
            return
        has_value = " OR ".join(f"target.{self._dialect.quote(name)} IS NOT NULL" for name in kept)
        rows = f"SELECT 1 FROM {self._dialect.qualify(table)} AS target WHERE ({has_value})"
        if any(self._session.first(f"{rows} AND {hit}") for hit in self._duplicates.keys.hits("target")):
            raise SyncError(
                f"Replacing the duplicate rows of {table} would lose their values in {names.listing(kept)}, which the "
                "source does not have any more. Delete the extra copies yourself, or pass --force."
            )

    def _announce(self, changes: Iterable[ChangeSet]) -> None:
        if observer := self._options.observer:
            for change in changes:
                observer(self.table, change)

    def _whole_row(self) -> dict[str, str]:
        flag = self._flag.column.name if self._flag else None
        return image(self._dialect, "target", [name for name in self.table.by_name if name != flag])

    def _absent(self) -> FoundKeys:
        if not self._options.count_extras:
            return self._comparison.nothing()
        return self._comparison.absent_from([*self._listed, *self._spared])

    def _gone(self) -> FoundKeys:
        self._extra = self._extra or self._absent()
        return self._extra

    def _guard(self, gone: int) -> None:
        rows = Purge(self._session, self.table, self._comparison.scope).count()
        guard_deletes(self.table, self._options.mode, gone, rows, source_is_empty=self._source_is_empty)
