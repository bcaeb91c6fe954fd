"""A period's publish, which also records the period and submits the next run. No crash can come in between."""

from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from pipelines.common.codec import decode, encode
from pipelines.common.names import command, counted
from pipelines.config.changes import CursorChanges
from pipelines.config.modes import SyncMode
from pipelines.config.parameters import in_zone, window_start
from pipelines.destinations.table_condition import TableCondition, condition_of
from pipelines.errors import SyncError, TransientError
from pipelines.ledger import Transaction
from pipelines.ledger.backfill import Anchor, Backfill, Period
from pipelines.ledger.pipeline_state import PipelineState
from pipelines.ledger.runs import Run, Stage
from pipelines.operations.request import Request
from pipelines.operations.sync.backfill.coverage import Coverage, SourcePeriods
from pipelines.operations.sync.backfill.stepping import Stepping, period_of, request_for
from pipelines.operations.sync.changes.cursor_column import CursorColumn
from pipelines.operations.sync.changes.cursor_position import CursorPosition
from pipelines.operations.sync.completeness import why_periods_are_lost
from pipelines.operations.sync.known_schema import KnownSchema
from pipelines.operations.sync.publish import LoadPublish
from pipelines.operations.sync.scope import trusted_time
from pipelines.operations.sync.spec import state_on
from pipelines.runs.operation import PublishResult
from pipelines.runs.request import Parent, RunSpec
from pipelines.runs.submit import add_run, new_run_id


class PeriodPublish(LoadPublish):
    """A first load ends with a closing run, which reads from the anchor on and has no end date."""

    _coverage: Coverage | None = None

    @property
    def _period(self) -> Period:
        return period_of(self.spec.request)

    @property
    def _is_closing(self) -> bool:
        return self._period.end == date.max

    def before_transaction(self) -> None:
        """The last period of a first load asks the source what the periods lack, while nothing is locked."""
        super().before_transaction()
        with self.attempt.ledger.reading() as tx:
            state = state_on(tx, self.spec, self.plan.main.mapping.table)
            if not (state.backfill and state.backfill.is_first_load) or state.backfill.again or self._is_closing:
                return
            tx.destination.limit_lock_waits(self.attempt.config.settings.lock_wait_seconds)
            table = condition_of(tx, self.plan.main.mapping.table)
        backfill = self._with_period(self._still_loaded(state.backfill, table), state)
        if not backfill.pending:
            with self.attempt.step("coverage"):
                counts = SourcePeriods(self.attempt.config, self.spec, self.plan.scope.planned_at)
                self._coverage = counts.coverage(backfill)

    def conclude(self) -> PublishResult:
        result = super().conclude()
        if self._watermark.scripts_removed_every_row(self._counts):
            raise SyncError("A script removes the rows of the other periods. Move it to the scripts of syncModes.mass.")

        def record_period(tx: Transaction, run: Run) -> None:
            result.after_fence(tx, run)
            self._record_period(tx, run)

        return replace(result, after_fence=record_period)

    def _record_period(self, tx: Transaction, run: Run) -> None:
        state = tx.ledger.states.lock(run.pipeline, run.owner.destination)
        assert state.backfill is not None
        earlier = self._still_loaded(state.backfill, self._watermark.table)
        backfill = replace(
            earlier if self._is_closing else self._with_period(earlier, state),
            fingerprint=self.plan.scope.fingerprint or {},
            generation=state.basis.generations[run.destination] if state.basis else 0,
            rows_read=earlier.rows_read + run.rows_read,
            rows_changed=earlier.rows_changed + run.rows_inserted + run.rows_updated,
            stopped=None,
            error=None,
        )
        following = next(iter([*backfill.pending, *backfill.again]), None)
        notes = []
        if backfill.is_first_load and self._is_closing:
            notes.append(self._complete_table(tx, state, backfill))
        elif backfill.is_first_load and following is None:
            backfill, following = self._after_last_period(backfill, has_checked=bool(earlier.again))
            if backfill.again:
                notes.append(f"Reading {counted(len(backfill.again), 'period')} again, for rows that have changed.")
        if self._is_closing or not backfill.is_first_load:
            backfill = backfill.on_complete_table()
        backfill = replace(backfill, is_finished=following is None)
        tx.ledger.states.update(state, backfill=backfill)
        if following:
            self._submit(tx, run, following)
        tx.ledger.runs.amend_outcome(run.id, **self._outcome_of(backfill, notes))

    def _still_loaded(self, backfill: Backfill, table: TableCondition) -> Backfill:
        """A chain of runs only goes forward, so that a table which is emptied again and again cannot keep it going."""
        lost = why_periods_are_lost(backfill, self.plan.scope.fingerprint or {}, table)
        if not self.spec.request.follows:
            return backfill.emptied() if lost else backfill
        must_be_loaded_until = date.max if self._is_closing or backfill.again else self._period.start
        if not lost and any(period.start < must_be_loaded_until for period in backfill.pending):
            lost = "Another run has deleted rows of the periods that were loaded."
        if lost:
            raise SyncError(f"{lost} The backfill must load its earlier periods again.")
        return backfill

    def _with_period(self, backfill: Backfill, state: PipelineState) -> Backfill:
        if backfill.is_first_load and backfill.anchor is None:
            anchor = self._anchor(state)
            backfill = replace(backfill, anchor=anchor, followed_until=anchor.watermark)
        return backfill.with_loaded(self._period, self.plan.scope.digest)

    def _anchor(self, state: PipelineState) -> Anchor:
        pipeline, scope, changes = self.spec.pipeline, self.plan.scope, self.spec.changes
        watermark, stepping = scope.watermark or scope.planned_at, Stepping.of(pipeline)
        today, changes_from = in_zone(watermark, scope.zone).date(), None
        position = decode(CursorPosition, scope.next_position) if scope.next_position else None
        history_until = today
        if stepping.by_cursor and position and position.value is not None:
            assert isinstance(changes, CursorChanges)
            column = CursorColumn(position.column, position.kind, scope.zone)
            lookback = changes.lookback if isinstance(changes.lookback, timedelta) else timedelta()
            # A later value than the greatest is a change that was made since.
            history_until = min(today, column.moment(position.greatest).date() + timedelta(days=1))
            changes_from = date.fromordinal(max(column.moment(position.value).toordinal() - lookback.days - 1, 2))
        elif changes is None and stepping.query == pipeline.query_in(SyncMode.INCREMENTAL):
            offset = pipeline.sync_modes.incremental.min_dt_offset
            changes_from = None if offset is None else window_start(watermark, offset, scope.zone).date()
        schema = KnownSchema.of(state.basis)
        unfilled = (*schema.unfilled, *schema.outdated)
        return Anchor(watermark, encode(position), history_until, changes_from, unfilled)

    def _after_last_period(self, backfill: Backfill, *, has_checked: bool) -> tuple[Backfill, Period | None]:
        """Gives what follows in a first load: a period that has changed, the closing run, or nothing."""
        anchor, coverage = backfill.anchor, self._coverage
        assert anchor is not None
        if not has_checked:
            if coverage is None or coverage.loaded != backfill.loaded:
                raise TransientError("The backfill's periods changed while the source was being counted.")
            if coverage.lacks:
                return replace(backfill, lacks=coverage.lacks), None
            if coverage.changed:
                return replace(backfill, again=coverage.changed), coverage.changed[0]
        return backfill, Period(min(anchor.history_until, anchor.changes_from or date.max), date.max)

    def _complete_table(self, tx: Transaction, state: PipelineState, backfill: Backfill) -> str:
        """Does what the publish of a full load does, but with the anchor's position. Gives a note for the user."""
        anchor, scope, table = backfill.anchor, self.plan.scope, self.plan.main.mapping.table
        assert anchor is not None
        assert state.basis is not None
        schema = KnownSchema.of(state.basis)
        # The earlier periods have no values in a column that the source gained in between.
        schema = replace(
            schema,
            unfilled=[name for name in schema.unfilled if name not in anchor.unfilled],
            outdated=[name for name in schema.outdated if name not in anchor.unfilled],
        )
        basis = replace(state.basis, gap=schema.gap_in(table), position=anchor.position, schema=encode(schema))
        has_read_the_changes = anchor.changes_from is not None
        watermark = (scope.watermark or scope.planned_at) if has_read_the_changes else anchor.watermark
        # A backfill deletes nothing, so it does not make up for what a verify has found since an earlier full load.
        full_load_at = state.full_load_at or trusted_time(scope.planned_at)
        tx.ledger.states.update(state, watermark=watermark, full_load_at=full_load_at, basis=basis)
        if basis.gap or basis.mixed:
            return f"The table stays incomplete. `{command('status', state.pipeline)}` says why."
        return "It counts as the first load, and incremental loads go on from here."

    def _submit(self, tx: Transaction, run: Run, period: Period) -> None:
        connection = self.attempt.ledger.connection
        first = tuple(Parent(other.pipeline, connection, other.id) for other in _waiting_for_table(tx, run))
        request = replace(request_for(run.pipeline, period), follows=True, after=first)
        spec = RunSpec.of(run).with_request(request)
        following = add_run(self.attempt.config, tx, spec, new_run_id(), local=run.is_local, started_by=run.started_by)
        tx.ledger.runs.update(run.id, next_run=following.id)

    def _outcome_of(self, backfill: Backfill, notes: list[str]) -> dict[str, Any]:
        periods = len(backfill.periods)
        if backfill.lacks:
            notes = [f"The table stays incomplete. {backfill.lacks} {backfill.remedy(self.spec.request.table)}"]
        if backfill.is_finished:
            amount = f"{counted(periods, 'period')}, {counted(backfill.rows_read, 'row')} read"
            notes = [" ".join([f"The backfill has finished: {amount}.", *notes])]
        report = {
            "period": str(self._period),
            "periodsDone": backfill.periods_done,
            "periods": periods,
            "rowsChanged": backfill.rows_changed,
            "isLast": backfill.is_finished,
        }
        return {"backfill": report, "notes": notes}


def _waiting_for_table(tx: Transaction, run: Run) -> list[Run]:
    """Gives the runs that go before the next period: those that wait only for the table, and will be started."""
    running = tx.ledger.runs.running()
    elsewhere = {other.id for other in running if run.destination not in other.claims}
    return [
        other
        for other in running
        if other.stage == Stage.WAITING
        and other.id not in elsewhere
        and not any(parent.run_id in elsewhere for parent in Request.of(other).after)
        and not tx.ledger.heartbeats.all_expired(other.id)
    ]
