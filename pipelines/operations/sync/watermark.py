"""Moves a pipeline's watermark within the publish transaction, and stores what it depends on."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

from pipelines.common.codec import encode
from pipelines.common.sql_lexer import Sql
from pipelines.config.modes import SyncMode
from pipelines.config.validation import uses_window
from pipelines.destinations.merge import Counts
from pipelines.destinations.table_condition import (
    DROPPED,
    TRUNCATED,
    TableCondition,
    condition_of,
    probe_tables,
    record_table,
    was_dropped_by_script,
)
from pipelines.ledger import Transaction
from pipelines.ledger.backfill import Period
from pipelines.ledger.pipeline_state import PipelineState, WatermarkBasis
from pipelines.ledger.table_records import Loss
from pipelines.operations.sync.changes import method_for
from pipelines.operations.sync.changes.method import Position
from pipelines.operations.sync.completeness import (
    Completeness,
    assess,
    complete_basis,
    mass_rewrites_rows,
    reloads_on_change,
    why_periods_are_lost,
)
from pipelines.operations.sync.fingerprint import MASS_WINDOW, fingerprint_of
from pipelines.operations.sync.known_schema import COLUMN_TYPES, KnownSchema
from pipelines.operations.sync.plan import Plan
from pipelines.operations.sync.scope import reads_everything, trusted_time, unless_in_future
from pipelines.operations.sync.spec import LoadSpec
from pipelines.runs.attempt import Attempt
from pipelines.sources.expected_columns import columns_to_remember


class Watermark:
    """Create it once writers are locked out and before any row changes. Call an `after_` method once all have."""

    def __init__(self, attempt: Attempt, tx: Transaction, spec: LoadSpec, plan: Plan) -> None:
        self._attempt, self._tx, self._plan, self._spec = attempt, tx, plan, spec
        self._table = condition_of(tx, plan.main.mapping.table)
        if plan.main.mapping.creates and self._table.is_empty and not was_dropped_by_script(self._table.record):
            self._table = replace(self._table, new_loss=DROPPED)
        if plan.scope.was_intact and any(not script.transaction for script in self._spec.pre_scripts):
            # Those scripts have run since the plan looked at the table, and what they removed was meant to go.
            self._table = replace(self._table, new_loss=None)
        if plan.scope.was_intact and plan.main.mapping.widened and self._table.new_loss == TRUNCATED:
            # The widening has just given the table new files.
            self._table = replace(self._table, new_loss=None)
        self._read_up_to = plan.scope.watermark or plan.scope.planned_at
        self._fingerprint = plan.scope.fingerprint or {}
        if plan.scope.fingerprint is None:
            self._fingerprint = fingerprint_of(attempt.config, self._spec.entry)

    @property
    def table(self) -> TableCondition:
        """Gives the table as it was before this publish."""
        return self._table

    def scripts_removed_every_row(self, counts: Counts) -> bool:
        """Says whether the rows that the last publish left are gone by this run's scripts, or by that one's."""
        table = self._table
        if not table.is_empty:
            return self._script_emptied_table(counts)
        had_rows = bool(table.record and table.record.first_rows) or was_dropped_by_script(table.record)
        return had_rows and table.new_loss is None

    def after_load(self, counts: Counts, staged_rows: int, held: Sequence[str], *, is_untouched: bool = False) -> None:
        """`held` describes the rows that stay although they may have left the source.

        `is_untouched` says that nothing in this transaction can have changed the table since it was first looked at.
        """
        spec, plan = self._spec, self._plan
        state, before = self._lock_state()
        generations = self._record_table(counts, staged_rows, is_untouched)
        had_no_rows = self._table.is_empty or before.lost_every_row
        is_full_load = spec.request.mode is SyncMode.MASS and not spec.request.is_narrowed
        watermark = None if before.lost_every_row else state.watermark
        full_load_at = None if before.lost_every_row else state.full_load_at
        if is_full_load or self._stands_for_a_full_load(had_no_rows, is_first=full_load_at is None):
            full_load_at = trusted_time(plan.scope.planned_at)
        if plan.scope.moves_mark:
            # A standby may be behind the old watermark. Only a run that has read every row from it goes back so far.
            earliest = None if reads_everything(spec) else self._trusted(watermark)
            watermark = max(earliest, self._read_up_to) if earliest else self._read_up_to
        basis = self._basis_after_load(state, before, had_no_rows, counts)
        if plan.main.schema and plan.main.schema.retyped and not had_no_rows:
            basis = replace(basis, mixed=list(dict.fromkeys([*basis.mixed, COLUMN_TYPES])))
        if held and spec.changes and spec.pipeline.finds_deletes:
            # The position moves past these deletes, so only a run that reads every row would find them again.
            basis = replace(basis, gap=basis.gap or held[0])
        if plan.scope.moves_mark and spec.changes:
            position = method_for(self._attempt.config, spec).position_after(self._tx, self._attempt.run, plan.scope)
        else:
            position = None if before.lost_every_row else self._position_kept(state, counts)
        basis = replace(basis, position=position)
        self._tx.ledger.states.update(
            state,
            destination=self._attempt.run.destination,
            config_id=None if self._shares_its_state() else self._attempt.run.config_id,
            source_columns=None if spec.reads_a_database else columns_to_remember(plan.main.source_columns),
            watermark=watermark,
            full_load_at=full_load_at,
            basis=replace(basis, generations=generations, schema=self._schema_after(state, is_complete=not basis.gap)),
        )
        if state.backfill and not spec.is_period:
            purged = spec.mode.pre_purge and (spec.replaces_everything or is_full_load or spec.request.is_narrowed)
            self._update_backfill(state, max(generations.values()), is_complete=not basis.gap, removed_rows=purged)

    def _update_backfill(self, state: PipelineState, generation: int, *, is_complete: bool, removed_rows: bool) -> None:
        """Keeps the record of the loaded periods true after a run of another kind."""
        assert state.backfill is not None
        backfill, spec, start = state.backfill, self._spec, self._plan.scope.window.start
        is_lost = why_periods_are_lost(backfill, self._fingerprint, self._table)
        if is_lost or (removed_rows and spec.request.is_narrowed):
            backfill = backfill.emptied()
        elif removed_rows and start and uses_window(spec.pipeline, SyncMode.MASS):
            backfill = backfill.without(Period(date.min, start.date() + timedelta(days=1)))
        if spec.request.beside_backfill:
            backfill = replace(backfill, followed_until=self._read_up_to)
        backfill = replace(backfill.superseded() if is_complete else backfill, generation=generation)
        if backfill != state.backfill:
            self._tx.ledger.states.update(state, backfill=backfill)

    def after_check(self, counts: Counts, *, matches_source: bool) -> None:
        """A repair that leaves no difference has made the table complete. A deletes run proves nothing."""
        # Rows that were only flagged as deleted are still in the table.
        added = counts.inserted if self._spec.flag_column else counts.inserted - counts.deleted
        if self._plan.scope.outside_fillers and self._spec.deletes_anywhere:
            self._record_forced_deletes(added)
            return
        record = record_table(self._tx, self._table, added=added)
        is_complete = matches_source and reads_everything(self._spec)
        if (is_complete or counts.deleted) and (state := self._lock_state()[0]).backfill:
            self._update_backfill(state, record.generation, is_complete=is_complete, removed_rows=bool(counts.deleted))
        if not is_complete:
            if self._spec.changes and (state := self._lock_state()[0]).basis:
                basis = replace(state.basis, position=self._position_kept(state, counts))
                self._tx.ledger.states.update(state, basis=basis)
            return
        state, _ = self._lock_state()
        basis = complete_basis(self._spec.pipeline, self._fingerprint)
        basis = replace(basis, position=self._position_kept(state, counts))
        schema = self._schema_after(state, is_complete=True)
        # The repair leaves the changes since the watermark to the next incremental, so a sound watermark stays.
        self._tx.ledger.states.update(
            state,
            config_id=self._attempt.run.config_id,
            watermark=self._trusted(state.watermark) or self._read_up_to,
            basis=replace(basis, generations={record.name: record.generation}, schema=schema),
        )

    def _position_kept(self, state: PipelineState, counts: Counts) -> Position | None:
        """Gives what is left of the stored position after a run that does not move it."""
        position = state.basis.position if state.basis and self._spec.changes else None
        if position is None or counts == Counts():
            return position
        return method_for(self._attempt.config, self._spec).position_after_other_write(position)

    def _record_forced_deletes(self, added: int) -> None:
        """The other pipelines must learn that their rows are gone. This one has lost nothing."""
        state, before = self._lock_state()
        loss = Loss(f"had other pipelines' rows deleted by {self._attempt.run.pipeline}", is_total=True)
        record = record_table(self._tx, replace(self._table, new_loss=loss), added=added)
        basis = state.basis or complete_basis(self._spec.pipeline, self._fingerprint)
        self._tx.ledger.states.update(
            state,
            config_id=self._attempt.run.config_id,
            basis=replace(basis, gap=before.missing, generations={record.name: record.generation}, position=None),
        )

    def _shares_its_state(self) -> bool:
        """Says whether the table keeps the rows of another config's pipeline of this name. Then neither may purge."""
        return self._attempt.run.pipeline in self._plan.scope.outside_fillers and not self._spec.replaces_everything

    def _trusted(self, watermark: datetime | None) -> datetime | None:
        return unless_in_future(watermark, trusted_time(self._plan.scope.planned_at))

    def _lock_state(self) -> tuple[PipelineState, Completeness]:
        config, run, tx = self._attempt.config, self._attempt.run, self._tx
        state = tx.ledger.states.lock(run.pipeline, run.owner.destination).on(run.destination)
        return state, assess(config, self._spec.entry, self._fingerprint, state, self._table, tx.ledger.now())

    def _record_table(self, counts: Counts, staged_rows: int, is_untouched: bool) -> dict[str, int]:
        table = self._table
        total = None
        if self._spec.replaces_everything:
            # Any other pipeline that had rows in the table must learn that they are gone.
            table = replace(table, new_loss=Loss(f"was refreshed by {self._attempt.run.pipeline}", is_total=True))
            has_other_rows = self._attempt.run.rows_rejected or self._spec.post_scripts
            total = None if has_other_rows else staged_rows
        elif self._spec.deletes_anywhere and self._plan.scope.outside_fillers:
            loss = Loss(f"had other pipelines' rows deleted by {self._attempt.run.pipeline}", is_total=True)
            table = replace(table, new_loss=loss)
        elif table.is_empty and not self._spec.post_scripts:
            total = counts.inserted
        # Rows that were only flagged as deleted are still in the table.
        removed = 0 if self._spec.finds_deletes and self._spec.flag_column else counts.deleted
        record = record_table(self._tx, table, added=counts.inserted - removed, total=total, is_untouched=is_untouched)
        return {record.name: record.generation}

    def _stands_for_a_full_load(self, had_no_rows: bool, *, is_first: bool) -> bool:
        """After such a run a full load could only do the same again, so the schedule need not start one."""
        spec = self._spec
        if spec.request.catch_up:
            return had_no_rows or (is_first and not spec.pipeline.sync_modes.mass.pre_purge)
        # A schedule never starts with a full load that appends to a filled table, yet its checks wait for a full load.
        return is_first and not spec.is_feed and spec.pipeline.appends_in(SyncMode.MASS) and reads_everything(spec)

    def _basis_after_load(
        self, state: PipelineState, before: Completeness, had_no_rows: bool, counts: Counts
    ) -> WatermarkBasis:
        current = complete_basis(self._spec.entry, self._fingerprint)
        gap = self._gap_after_load(before)
        if had_no_rows or self._spec.replaces_everything:
            return replace(current, gap=gap)
        if not before.changed:
            # A narrower window for full loads is no change. Widening it again is one only beyond what the table holds.
            return replace(current, gap=gap, reach=(state.basis or current).reach)
        if self._rewrites_every_row() or self._script_emptied_table(counts):
            return replace(current, gap=gap)
        assert state.basis is not None
        # Going back to the old definition would not undo the rows that this run wrote, or skipped, under the new one.
        return replace(state.basis, gap=gap, mixed=[part for part in before.changed if part != MASS_WINDOW])

    def _rewrites_every_row(self) -> bool:
        spec = self._spec
        if spec.request.catch_up:
            may_rewrite = reloads_on_change(spec.pipeline) or spec.finds_deletes
            return may_rewrite and spec.request.catch_up.merges and not spec.mode.update_when
        return spec.request.mode is SyncMode.MASS and reads_everything(spec) and mass_rewrites_rows(spec.pipeline)

    def _script_emptied_table(self, counts: Counts) -> bool:
        """A pre-script that empties the table leaves only the rows of this run."""
        if not self._spec.pre_scripts:
            return False
        session = self._tx.destination
        every_row = f"SELECT 1 AS one FROM {session.dialect.qualify(self._table.name)}"
        first_rows = session.dialect.limited(every_row, counts.inserted + 1)
        table = probe_tables(session, [self._table.name]).get(self._table.name)
        if table is None or table.first_rows is None:
            return table is None
        return session.count(f"({first_rows}) AS first_rows") <= counts.inserted

    def _gap_after_load(self, before: Completeness) -> str | None:
        spec, mapping = self._spec, self._plan.main.mapping
        if spec.is_feed:
            # A feed's table holds what its files brought, so only a loss leaves a gap.
            return None if spec.replaces_everything or before.is_unloaded else before.missing
        if reads_everything(spec):
            return None
        if spec.replaces_everything:
            return f"{mapping.table} was replaced by a load that dates or parameters had narrowed."
        if spec.request.is_narrowed and spec.mode.pre_purge and not self._purge_is_narrowed():
            replaced = f"The pipeline's rows in {mapping.table} were replaced"
            return f"{replaced} by a load that dates or parameters had narrowed."
        schema = self._plan.main.schema or KnownSchema(unfilled=[] if mapping.creates else list(mapping.new_columns))
        return before.missing or (None if self._table.is_empty else schema.gap_in(mapping.table))

    def _purge_is_narrowed(self) -> bool:
        """Says whether purgeWhere follows the run's dates or parameters, and so spares the rows outside them."""
        given = {one.placeholder for one in self._spec.source.parameters.values() if one.source != "static"}
        condition = Sql(str(self._spec.mode.purge_where), self._attempt.ledger.engine.syntax)
        return any(spot.name in given for spot in condition.placeholders)

    def _schema_after(self, state: PipelineState, *, is_complete: bool) -> dict[str, Any]:
        schema = self._plan.main.schema
        # With no record at all, a file or a service has the columns that were expected of it, and not its own.
        if schema is None or not (self._spec.reads_a_database or self._attempt.run.rows_read):
            schema = KnownSchema.of(state.basis)
        return dict(encode(schema.with_every_row_read() if is_complete else schema))
