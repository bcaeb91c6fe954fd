"""Moves staged rows into their table, within the caller's transaction. Staging is dropped after the commit."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from pipelines.common import names
from pipelines.config.models import DestinationConfig, ModeConfig
from pipelines.destinations import merge
from pipelines.destinations.changes import ChangeSet, EventType, Observer, Reason, arrivals, image, removal
from pipelines.destinations.conditions import purge_scope, update_condition
from pipelines.destinations.indexes import build_indexes
from pipelines.destinations.keys import KeySet, collect_keys
from pipelines.destinations.mapping import updatable
from pipelines.destinations.merge import Counts
from pipelines.destinations.purge import Purge, apply_guards
from pipelines.destinations.soft_delete import DeletedFlag, find_flag
from pipelines.destinations.source_deletes import SourceDeletes
from pipelines.destinations.staging import Keys, StagingTable
from pipelines.destinations.strategy import PublishStrategy, choose
from pipelines.destinations.writer import TableWriter
from pipelines.engines.destination import Refresh, Session
from pipelines.engines.source import Statement

# After this many lock timeouts behind a reader, a slower method that needs no such wait is the better choice.
_MOST_WAITS_FOR_READERS = 2


class Publisher(TableWriter):
    """Call `prepare`, run the pre-scripts, call `begin`, let RelatedTables write, and call `finish`.

    Then run the post-scripts, and call `reload_if_written`.
    """

    def __init__(
        self,
        session: Session,
        staged: StagingTable,
        mode: ModeConfig,
        destination: DestinationConfig,
        parameters: Mapping[str, Any],
        flag_column: str | None = None,
        *,
        in_group: bool = False,
        deletes: SourceDeletes | None = None,
    ) -> None:
        super().__init__(session, staged)
        self._deletes = deletes
        # This sentence says why some deletes must wait for a run that reads every row.
        self.unsettled: str | None = None
        self._mapping, self._in_group = staged.mapping, in_group
        self._mode, self._destination, self._parameters, self._flag_column = mode, destination, parameters, flag_column
        self._swapper = session.swapper(staged.mapping.table)
        self._updatable: KeySet | None = None
        self._swapped = False

    def prepare(self, rejected: Keys, *, has_pre_scripts: bool = False) -> None:
        """Creates or widens the table, leaves one staged row per key, keeps writers out and applies the guards."""
        self._has_pre_scripts = has_pre_scripts
        self.table = table = self.staged.ensure_table()
        self._choose()
        appends = self._choice.method is PublishStrategy.APPEND
        key_is_unique = any(set(key) <= set(self._choice.key) for key in table.unique_keys)
        needs_one_per_key = bool(self._choice.key) and (key_is_unique or not appends)
        if needs_one_per_key and not self._indexes_prove_unique():
            self.staged.leave_one_per_key(table, self._choice.key)
        if self._deletes:
            self.unsettled = self._deletes.settle_keys(self._session, table, self.staged)
        if rejected and (self._mode.pre_purge or self._in_group or self._deletes):
            superseded = self.staged.among(rejected)
            super().keep_rejected({label: key for label, key in rejected.items() if label not in superseded})
        self.is_idle = self._merges and not (has_pre_scripts or self._mapping.backfilled or self._would_write())
        if not (appends or self.is_idle):
            self._session.lock_out_writers(table)
        elif appends and self._in_group:
            self._session.lock_for_insert(table)
        if self._mode.pre_purge:
            self._before = self._purge().count()
            self._apply_guards()

    def _would_write(self) -> bool:
        """A writer that comes after this look is as if it came after the commit, so an idle merge needs no lock."""
        if self.staged.rows:
            flag, columns = self._flag(), self.staged.columns(self._choice.updated)
            reasons = [f"{self._dialect.differs(columns)} AND {self._update_condition()}" if columns else "1 = 0"]
            reasons += [flag.is_set] if flag else []
            if merge.would_write(self._session, self.table, self.staged.keys(self.key), " OR ".join(reasons)):
                return True
        purge = self._left_the_source() or self.leaving()
        return bool(purge and purge.count())

    def _left_the_source(self) -> Purge | None:
        """Gives the rows that this merge is to delete or to flag."""
        if self._deletes is None:
            return None
        return self._deletes.rows(self._session, self.table, self.staged, self._flag(), [*self._spared, *self.held])

    def _apply_guards(self) -> None:
        kept = self._before - self._purge().sparing(self._spared).count() if self._spared else 0
        apply_guards(self.table, self._mode, self._before, self.staged.rows, kept)

    def update_only(self, keys: Keys) -> None:
        """Makes a merge update only the rows with these keys."""
        self._updatable = self.staged.key_table(keys)

    def begin(self, lock_waits: int = 0) -> None:
        """Looks at the table again, which is locked by now. `lock_waits` counts the attempts that gave up on a lock."""
        self._avoids_readers = lock_waits >= _MOST_WAITS_FOR_READERS
        if self.is_idle:
            return
        self.table = self.staged.unchanged_table()
        if self._has_pre_scripts or self._destination.type != "bulkMerge":
            self._choose()
        if self._has_pre_scripts and self._mode.pre_purge:
            self._before = self._purge().count()
        if self._deletes and (gone := self._left_the_source()):
            read = self.staged.rows + len(self._spared)
            self._deletes.guard(self._session, self.table, self.staged, self._flag(), gone.count(), read=read)

    def keep_rejected(self, keys: Keys) -> None:
        super().keep_rejected(keys)
        if self._mode.pre_purge:
            self._apply_guards()

    @property
    def keeps_rows(self) -> bool:
        return super().keeps_rows or not self._mode.pre_purge

    def kept_rows(self, alias: str) -> list[str]:
        if self._mode.pre_purge:
            return super().kept_rows(alias)
        if self._deletes and not self._flag():
            unread = self._deletes.keys
            untouched = [f"{self.staged.keys().lacks(alias)} AND {unread.lacks(alias)}"] if unread else []
            return [*untouched, *super().kept_rows(alias)]
        return [self.staged.keys(self.key).lacks(alias) if self._merges else "1 = 1"]

    def leaving(self) -> Purge | None:
        if self._deletes:
            return None if self._flag() else self._left_the_source()
        if not self._mode.pre_purge or self._replaces_at_once:
            return None
        staged = [self.staged.keys(self.key)] if self._merges else []
        return self._purge().sparing([*staged, *self._spared, *self.held])

    def tuned(self) -> AbstractContextManager[None]:
        only_finds_keys = self._choice.method is PublishStrategy.MERGE and not (
            self._mode.update_when or self._updatable
        )
        if not only_finds_keys:
            return nullcontext()
        return self._session.maintenance.looking_up(self.table, self.key, self.staged.rows)

    def update_and_insert(self) -> Counts | None:
        if not self._merges or self._mode.update_when or self._updatable or self._flag():
            return None
        return merge.update_and_insert(self._session, self.table, self.staged, self.key, self._choice.updated)

    def update(self) -> int:
        if not self._merges:
            return 0
        keys, columns = self.staged.keys(self.key), self.staged.columns(self._choice.updated)
        when, lineage = self._update_condition(), self._mapping.lineage
        return merge.update_changed(self._session, self.table, keys, columns, when, self._flag(), lineage)

    def insert(self) -> int:
        if self._merges:
            return merge.insert_new(self._session, self.table, self.staged.keys(self.key), self._mapping.inserted)
        if self._replaces_at_once:
            self._replace()
        else:
            if self._mode.pre_purge and self._mode.purge_where and self._choice.key:
                self._purge().refuse_survivors(self.staged.keys(self._choice.key))
            self._insert_all()
        # The statement's own count leaves out rows that a trigger routes elsewhere.
        return self.staged.rows

    def finish(self, counts: Counts) -> Counts:
        """Takes the counts of the three steps, and gives those of the publish."""
        table = self.table
        if not self.is_idle and (flag := self._flag()) and (gone := self._left_the_source()):
            counts = replace(counts, deleted=self._set_flags(flag, gone))
        build_indexes(self._session, table, self._mapping, self.staged.name)
        if counts.inserted or counts.updated:
            self._session.maintenance.advance_generated_ids(table, [*self._mapping.inserted, *self._choice.updated])
        if self._mode.pre_purge and not (self._swapped or self.is_idle):
            self._session.execute_all(self._dialect.analyze(table.name))
        return replace(counts, deleted=self._before) if self._replaces_at_once else counts

    def _set_flags(self, flag: DeletedFlag, gone: Purge) -> int:
        session, key, rows = self._session, self.staged.columns(self.key), gone.selection
        session.guards.require_unmasked(self.table.name, self.key)
        target = f"{self._dialect.qualify(self.table.name)} AS target"
        select = Statement(
            f"SELECT {self._dialect.quote_all(self.key)} FROM {target} WHERE {rows.text}", rows.arguments
        )
        return flag.set(collect_keys(session, self.staged.new_work_table(), key, select), session.now())

    def reload_if_written(self) -> bool:
        """Undoes and repeats the load if post-scripts wrote to the table. True means that they must run again.

        After a swap or a TRUNCATE, a reader with an old snapshot would see the new rows without the scripts' changes.
        """
        if not (self._swapper and self._swapper.undo_if_written()):
            return False
        self._swapped = False
        self.table = table = self.staged.unchanged_table()
        self._empty_and_insert()
        build_indexes(self._session, table, self._mapping, self.staged.name)
        self._session.maintenance.advance_generated_ids(table, self._mapping.inserted)
        self._session.execute_all(self._dialect.analyze(table.name))
        if self._mode.re_index:
            self.reindex()
        return True

    def announce(self, observer: Observer) -> None:
        """Tells the observer what is about to be done to each key."""
        table, mapping, dialect = self.table, self._mapping, self._dialect
        if self.is_idle:
            # The table is not locked, so it is not compared again. A history starts with the first change set.
            nothing = Statement(f"{self.staged.quoted} AS source WHERE 1 = 0")
            observer(table, ChangeSet(EventType.CREATED, nothing, new=image(dialect, "source", mapping.synced)))
            return
        if self._choice.method is PublishStrategy.APPEND:
            rows = Statement(f"{self.staged.quoted} AS source")
            observer(table, ChangeSet(EventType.CREATED, rows, new=image(dialect, "source", mapping.synced)))
            return
        updated = self._choice.updated if self._merges else updatable(mapping.synced, table.columns, mapping.key)
        for change in arrivals(table, self.staged, updated, self._update_condition(), self._flag()):
            observer(table, change)
        old = image(dialect, "target", mapping.synced)
        if self._mode.pre_purge:
            gone = self._purge().sparing([self.staged.keys(), *self._spared, *self.held]).selection
            observer(table, removal(dialect, EventType.DELETED, table, gone, old, Reason.NOT_RELOADED))
        if left := self._left_the_source():
            kind = EventType.IMPLICITLY_CLOSED if self._flag() else EventType.DELETED
            observer(table, removal(dialect, kind, table, left.selection, old, Reason.LEFT_SOURCE))

    def _flag(self) -> DeletedFlag | None:
        """A table that lacks the column has no flags to clear. The deletes run says that it is missing."""
        column = self._flag_column
        if column and not self._deletes:
            column = names.find(column, self.table.by_name)
        return find_flag(self._dialect, self.table, self._mapping, column)

    def reindex(self) -> int:
        # A swap has just built every index.
        if not self._swapped:
            self._session.maintenance.reindex(self._mapping.table)
        return self._session.maintenance.count_indexes(self._mapping.table)

    def _indexes_prove_unique(self) -> bool:
        """A swap needs the indexes anyway, so building them now saves the search for duplicate keys."""
        key = [self.table.by_name[name] for name in self._choice.key]
        strict = {column.name for column in key if not (column.nullable or column.may_match_loosely)}
        is_covered = any(set(unique) <= strict for unique in self.table.unique_keys)
        swaps = self._choice.method is PublishStrategy.SWAP
        return swaps and is_covered and self._swapper is not None and self._swapper.index_shadow(self.staged.name)

    def _choose(self) -> None:
        session, mapping = self._session, self._mapping
        self._choice = choose(session, self.table, mapping, self._mode, self._destination, in_group=self._in_group)
        self.key = self._choice.key if self._merges else ()

    @property
    def _merges(self) -> bool:
        return self._choice.method in (PublishStrategy.MERGE, PublishStrategy.MERGE_AND_DELETE)

    @property
    def _replaces_at_once(self) -> bool:
        """Says whether every row goes, so that a swap or a TRUNCATE may do for the deletes."""
        replaces = self._choice.method in (PublishStrategy.IN_PLACE, PublishStrategy.SWAP)
        return replaces and not (self._mode.purge_where or self._spared or self._in_group)

    def _update_condition(self) -> str:
        among = " OR ".join(["1 = 0", *self._updatable.hits("source")]) if self._updatable else "1 = 1"
        return f"{update_condition(self._dialect, self._mode, self.table, self._mapping)} AND ({among})"

    def _purge(self) -> Purge:
        scope = purge_scope(self._session, self._mode, self.table, self._mapping, self._parameters)
        return Purge(self._session, self.table, scope)

    def _insert_all(self) -> None:
        columns, staged = self._mapping.inserted, self.staged
        self._session.insert(self.table, columns, f"SELECT {self._dialect.quote_all(columns)} FROM {staged.quoted}")

    def _replace(self) -> None:
        staged, swapper, columns = self.staged, self._swapper, self._mapping.inserted
        refresh = Refresh(self.table, staged.name, columns, staged.rows, staged.deduplicated, self._avoids_readers)
        if swapper and self._choice.method is PublishStrategy.SWAP and swapper.swap(refresh):
            self._swapped = True
        elif not (swapper and swapper.truncate_and_copy(refresh)):
            self._empty_and_insert()

    def _empty_and_insert(self) -> None:
        with self._session.maintenance.emptied(self.table, will_reindex=self._mode.re_index):
            self._insert_all()
