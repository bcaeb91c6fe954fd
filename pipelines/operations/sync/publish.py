"""The publish job of a load: changes the table, runs the scripts and moves the watermark, in one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pipelines.audit.events import EventWriter
from pipelines.audit.scd2 import History
from pipelines.config.config import Config
from pipelines.config.files import FileConfig
from pipelines.config.models import ModeConfig, ScriptConfig
from pipelines.destinations.changes import ChangeSet
from pipelines.destinations.mapping import TableMapping
from pipelines.destinations.merge import Counts
from pipelines.destinations.publisher import Publisher
from pipelines.destinations.source_deletes import SourceDeletes
from pipelines.destinations.staging import Keys, NothingStaged, StagingTable
from pipelines.engines.catalog import Table
from pipelines.engines.destination import Access, Session
from pipelines.engines.dialect import Dialect
from pipelines.errors import SyncError, of_own_sql
from pipelines.ledger import Transaction
from pipelines.ledger.rejects import Reject
from pipelines.ledger.runs import Run
from pipelines.operations.sync.changes import method_for
from pipelines.operations.sync.changes.keys import removed_keys
from pipelines.operations.sync.key_collisions import check_key_collisions
from pipelines.operations.sync.plan import Plan, TableLoad, find_shortfall
from pipelines.operations.sync.spec import LoadSpec
from pipelines.operations.sync.table_publish import TablePublish, naming_time_limit
from pipelines.operations.sync.watermark import Watermark
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import PublishResult


class LoadPublish(TablePublish):
    writer: Publisher

    @property
    def most_rejected(self) -> int:
        # A replay cannot reject more rows than it reads, and those were already set aside.
        return len(self.plan.main.replayed) or self.spec.entry.max_rejected

    @property
    def _finds_deletes(self) -> bool:
        """Speaks of the pipeline, whatever this run is."""
        return self.spec.changes is not None and self.spec.pipeline.finds_deletes

    def before_transaction(self) -> None:
        method_for(self.attempt.config, self.spec).before_publish(self.attempt, self.plan)
        self._warnings = check_key_collisions(self.attempt, self.spec, self.plan)

    def prepare(self, tx: Transaction, *, has_pre_scripts: bool) -> None:
        attempt, run, spec, plan = self.attempt, self.attempt.run, self.spec, self.plan
        self._tx, session, load = tx, tx.destination, plan.main
        with attempt.step("check", run.rows_staged):
            refuse_shortfall(tx, run, spec, plan)
            self._staged = staged = _staged_rows(session, run, load)
            mode, flag_column = spec.mode, spec.flag_column
            if load.replayed or spec.is_period:
                mode = keeping_newer_rows(session.dialect, mode, load.mapping)
            if load.replayed:
                # A replayed row was read long ago, and may have left the source unless deletes close rejects.
                flag_column = flag_column if self._finds_deletes else None
            self.writer = Publisher(
                session,
                staged,
                mode,
                spec.destination,
                plan.scope.values,
                flag_column,
                in_group=bool(spec.request.group),
                deletes=(deletes := self._source_deletes(tx, staged)),
            )
            rejected = tx.ledger.rejects.of_run(run.id) if run.rows_rejected else []
            to_keep = {} if plan.scope.replaces_protection else keys_of(rejected)
            self.writer.prepare(to_keep, has_pre_scripts=has_pre_scripts)
            self._watermark = Watermark(attempt, tx, spec, plan)
            self._open_rejects = open_rejects = tx.ledger.rejects.open(run.owner)
            self._obsolete_rejects = _obsolete_rejects(open_rejects, spec, load, staged, rejected)
            if self._finds_deletes and plan.scope.moves_mark:
                self._obsolete_rejects += self._rejects_of_deleted_rows(deletes)
            if load.replayed and load.mapping.key and not all(reject.row_key for reject in open_rejects):
                # No load can close a reject whose key did not fit. A row that has its key now is newer, and must stay.
                self.writer.update_only(keys_of(open_rejects))

    def _source_deletes(self, tx: Transaction, staged: StagingTable) -> SourceDeletes | None:
        run, spec, scope = self.attempt.run, self.spec, self.plan.scope
        # A table that this run creates has no row to delete.
        if not spec.finds_deletes or self.plan.main.mapping.creates:
            return None
        deletes = SourceDeletes(spec.deletes_mode, scope.values, None, spec.request.force)
        if method_for(self.attempt.config, spec).has_read_every_row(tx, run, scope):
            return deletes
        keys = removed_keys(tx, run.id, staged)
        return replace(deletes, keys=keys) if keys else None

    def _rejects_of_deleted_rows(self, deletes: SourceDeletes | None) -> list[str]:
        """A replay would bring such a row back. One that the source still has was read, and so rejected, again."""
        if deletes and deletes.keys:
            return sorted(self._staged.among(keys_of(self._open_rejects), deletes.keys))
        has_read_every_row = deletes or self.plan.scope.position is None
        return [reject.id for reject in self._open_rejects if has_read_every_row]

    def _unsettled_deletes(self) -> list[str]:
        """Says why the table may have rows that have left the source, and that no later change will name."""
        replayed = set(self.plan.main.replayed)
        reasons = [self.writer.unsettled] if self.writer.unsettled else []
        if self._finds_deletes and any(one.id in replayed and not one.row_key for one in self._open_rejects):
            reasons.append("A replayed row was rejected for its key, and may have left the source since.")
        return reasons

    def run_pre_scripts(self) -> None:
        run_scripts_inside(self.attempt, self._tx.destination, "preScripts", self.spec.pre_scripts)

    def after_pre_scripts(self) -> None:
        with self.attempt.step("check"):
            self.writer.begin(self.attempt.job.earlier_lock_waits)

    def before_writes(self) -> None:
        self._staged.backfill()
        change_log = ChangeLog(self.attempt, self._tx, self.spec, self._staged)
        if change_log.is_kept:
            with self.attempt.step("audit"):
                self.writer.announce(change_log.observe)
                change_log.conclude()
        self._outcome = change_log.outcome()

    def after_writes(self, counts: Counts) -> None:
        with self.attempt.step("publish", counts.inserted + counts.updated):
            self._counts = self.writer.finish(counts)
        if self.spec.mode.re_index:
            with self.attempt.step("reIndex"):
                self._outcome["indexesRebuilt"] = self.writer.reindex()

    def run_post_scripts(self) -> None:
        run_scripts_inside(self.attempt, self._tx.destination, "postScripts", self.spec.post_scripts)
        if self.writer.reload_if_written():
            run_scripts_inside(self.attempt, self._tx.destination, "postScripts", self.spec.post_scripts)

    @property
    def _is_untouched(self) -> bool:
        """In a group, another member's writes and scripts may reach the table."""
        spec = self.spec
        has_more_to_do = spec.post_scripts or spec.mode.re_index or self.plan.main.mapping.indexes
        return self.writer.is_idle and not (has_more_to_do or spec.request.group)

    def conclude(self) -> PublishResult:
        run, spec, tx, counts, outcome = self.attempt.run, self.spec, self._tx, self._counts, self._outcome
        if self.orphans:
            # A row without a key is known again only by its values.
            self._obsolete_rejects += repeated_among(self._open_rejects, tx.ledger.rejects.of_run(run.id))
        if run.rows_rejected or self._obsolete_rejects:
            tx.ledger.rejects.publish(run.id, self._obsolete_rejects)
        if run.file_id:
            reading = spec.source.model_dump(include=set(FileConfig.model_fields), by_alias=True)
            tx.ledger.files.record_ingested(run, run.rows_read, reading=reading)
        unsettled = self._unsettled_deletes()
        if self._warnings or unsettled:
            outcome["warnings"] = [*run.warnings, *self._warnings, *unsettled]

        def move_watermark(tx: Transaction, published: Run) -> None:
            record_lineage(tx, published, spec)
            held = [*self.held_warnings, *unsettled]
            self._watermark.after_load(counts, self._staged.rows + self.held, held, is_untouched=self._is_untouched)

        return PublishResult(
            changes=counts,
            outcome=outcome,
            needs_finish=needs_finish(self.attempt.config, spec),
            after_fence=move_watermark,
        )


def _staged_rows(session: Session, run: Run, load: TableLoad) -> StagingTable:
    if load.is_empty:
        return NothingStaged(session, load.mapping)
    return StagingTable(session, run.staging_of(load.name), load.mapping, run.rows_staged)


def needs_finish(config: Config, spec: LoadSpec) -> bool:
    has_scripts = any(not script.transaction for script in spec.post_scripts)
    return spec.is_feed or has_scripts or method_for(config, spec).needs_finish


def record_lineage(tx: Transaction, run: Run, spec: LoadSpec) -> None:
    if spec.entry.lineage_column:
        tx.ledger.files.record_load(run)


def refuse_shortfall(tx: Transaction, run: Run, spec: LoadSpec, plan: Plan) -> None:
    if not plan.planned_rows or spec.request.force:
        return
    if shortfall := find_shortfall(plan.planned_rows, tx.ledger.jobs.chunks(run.id)):
        raise SyncError(shortfall)


def keeping_newer_rows(dialect: Dialect, mode: ModeConfig, mapping: TableMapping) -> ModeConfig:
    """Gives the mode with an updateWhen that spares a stored row which newestBy shows to be newer."""
    if not mapping.newest_by:
        return mode
    types = {column.name: column.type for column in mapping.columns}
    is_newer = "1 = 0"
    for name in reversed(mapping.newest_by):
        quoted = dialect.quote(name)
        target, source = (dialect.sort_key(f"{alias}.{quoted}", types[name]) for alias in ("target", "source"))
        is_newer = f"{target} > {source} OR ({target} = {source} AND ({is_newer}))"
    condition = f"CASE WHEN {is_newer} THEN 0 ELSE 1 END = 1"
    if mode.update_when:
        condition += f" AND ({mode.update_when.rstrip().rstrip(';')}\n)"
    return mode.model_copy(update={"update_when": condition})


def keys_of(rejects: Sequence[Reject]) -> Keys:
    return {reject.id: reject.row_key for reject in rejects if reject.row_key}


def repeated_among(rejects: Sequence[Reject], others: Sequence[Reject]) -> set[str]:
    """Gives the ids of the rejects whose row or whose key is also among the others."""
    digests = {other.digest for other in others}
    keys = {repr(other.row_key) for other in others if other.row_key}
    return {reject.id for reject in rejects if reject.digest in digests or repr(reject.row_key) in keys}


def _obsolete_rejects(
    open_rejects: Sequence[Reject], spec: LoadSpec, load: TableLoad, staged: StagingTable, rejected: Sequence[Reject]
) -> list[str]:
    """An open reject is obsolete once a run has loaded its key, or has rejected its row again."""
    if spec.replaces_everything:
        return [reject.id for reject in open_rejects]
    if load.replayed:
        return list(load.replayed)
    return sorted(staged.among(keys_of(open_rejects)) | repeated_among(open_rejects, rejected))


class ChangeLog:
    """Writes the events and the history of a publish, where the config asks for them."""

    def __init__(self, attempt: Attempt, tx: Transaction, spec: LoadSpec, staged: StagingTable) -> None:
        self._key = staged.mapping.key
        self._events = spec.entry.events if self._key else None
        self._writer = EventWriter(tx, attempt.run, attempt.config.folder) if self._events else None
        self._history = None
        if spec.entry.history and self._key:
            self._history = History(
                tx.destination,
                spec.entry.history,
                self._key,
                staged.new_work_table,
                widens=not spec.is_check,
                staged=staged,
                follows_types=spec.destination.on_type_change == "widen",
            )

    @property
    def is_kept(self) -> bool:
        return bool(self._events or self._history)

    def observe(self, table: Table, change: ChangeSet) -> None:
        if self._events and self._writer:
            self._writer.record(self._events, self._key, self._key, table, change)
        if self._history:
            self._history.observe(table, change)

    def conclude(self) -> None:
        if self._history:
            self._history.conclude()

    def outcome(self) -> dict[str, Any]:
        return {"events": dict(self._writer.counts)} if self._writer else {}


def run_scripts_inside(attempt: Attempt, session: Session, key: str, scripts: Sequence[ScriptConfig]) -> None:
    """Runs those of the user's scripts that belong in the publish transaction."""
    for index, script in enumerate(scripts):
        if script.transaction:
            with _script_step(attempt, f"{key}.{index}", session.statement_seconds):
                session.run_script(script.sql)


def run_scripts_outside(attempt: Attempt, spec: LoadSpec, key: str, scripts: Sequence[ScriptConfig]) -> None:
    seconds = spec.destination.command_timeout
    for index, script in enumerate(scripts):
        if not script.transaction:
            with _script_step(attempt, f"{key}.{index}", seconds):
                # No fence can undo this script, so the attempt asks the ledger right before it.
                with attempt.transaction(Access.READ) as tx:
                    attempt.confirm(tx)
                attempt.ledger.engine.run_outside_transaction(script.sql, attempt.tag, seconds)


@contextmanager
def _script_step(attempt: Attempt, name: str, seconds: float) -> Iterator[None]:
    try:
        with attempt.step(name), naming_time_limit(attempt, seconds):
            yield
    except SyncError as error:
        raise of_own_sql(name, error) from None
