"""The one rule that says whether a table holds everything that its pipeline gave up to the watermark.

Runs use it to choose a catch-up or a reload, and status uses it to show a table as incomplete.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pipelines.common.names import command
from pipelines.config.config import Config
from pipelines.config.models import DestinationConfig, Entry, LoadConfig, PipelineConfig, TableEntry
from pipelines.config.modes import SyncMode
from pipelines.config.validation import uses_window
from pipelines.destinations.table_condition import EMPTIED, TableCondition
from pipelines.ledger.backfill import Backfill
from pipelines.ledger.pipeline_state import PipelineState, WatermarkBasis
from pipelines.operations.sync.fingerprint import MASS_WINDOW, differences, mass_offset, protection_changes
from pipelines.runs.owners import config_id

# Clocks that agree this well are taken to be right.
CLOCK_TOLERANCE = timedelta(seconds=5)

_WHICH_DATE = "DATE is the time up to which the table has every change, as in 2026-01-31T18:00."


@dataclass(frozen=True)
class Completeness:
    # This sentence says why rows are missing. A catch-up brings them.
    missing: str | None = None
    # These parts of the definition have changed. Only a load that rewrites every row makes up for that.
    changed: tuple[str, ...] = ()
    # The pipeline has yet to publish anything, so nobody can have relied on its table.
    is_unloaded: bool = False
    # None of the rows that the pipeline has published is in the table any more.
    lost_every_row: bool = False

    @property
    def change(self) -> str | None:
        if not self.changed:
            return None
        return f"The pipeline's {' and '.join(self.changed)} changed after the table was loaded."

    @property
    def reason(self) -> str | None:
        """Says why the table is incomplete, if it is."""
        if self.is_unloaded:
            return None
        return " ".join(filter(None, [self.missing, self.change])) or None


def assess(
    config: Config,
    entry: TableEntry,
    fingerprint: dict[str, str],
    state: PipelineState,
    table: TableCondition,
    now: datetime,
) -> Completeness:
    """Says what the table lacks. `entry` is a pipeline, or a feed, which has no window."""
    pipeline = entry if isinstance(entry, PipelineConfig) else None
    if pipeline and needs_parameters(pipeline):
        # Whoever passes the parameters decides what the table should hold.
        return Completeness(is_unloaded=not state.has_published)
    if not state.has_published:
        return _never_loaded(config, state, table)
    if not pipeline and not _has_loaded_a_file(state, [table]):
        return Completeness(is_unloaded=True)
    basis = state.basis or _basis_of_format_3(entry, state, table)
    changed = [*basis.mixed, *differences(basis.fingerprint, fingerprint)]
    if pipeline and state.basis and _is_wider(mass_offset(pipeline), basis.reach):
        changed.append(MASS_WINDOW)
    found = Completeness(basis.gap, tuple(dict.fromkeys(changed)))
    if lost := _loss_since(basis, table):
        return lost if lost.lost_every_row else replace(found, missing=lost.missing)
    if pipeline and state.watermark and is_in_future(state.watermark, now):
        return replace(found, missing=f"The watermark, {state.watermark:%Y-%m-%d %H:%M} UTC, is in the future.")
    return found


def assess_record_feed(
    state: PipelineState, tables: Sequence[TableCondition], fingerprint: dict[str, str]
) -> Completeness:
    basis = state.basis or WatermarkBasis()
    losses = [_loss_since(basis, table) for table in tables if str(table.name) in basis.generations]
    is_loaded = _has_loaded_a_file(state, tables) if tables else state.has_published
    changed = tuple(differences(basis.fingerprint, fingerprint))
    return next(filter(None, losses), Completeness(changed=changed, is_unloaded=not is_loaded))


def _has_loaded_a_file(state: PipelineState, tables: Sequence[TableCondition]) -> bool:
    """An ingest that finds no file also moves a feed's watermark."""
    if state.basis:
        return any(str(table.name) in state.basis.generations for table in tables)
    return state.summary is None or state.summary.get("published_at") is not None


def _loss_since(basis: WatermarkBasis, table: TableCondition) -> Completeness | None:
    loss = table.last_loss
    if loss is None or basis.generations.get(str(table.name), 0) >= table.generation:
        return None
    return Completeness(f"{table.name} {loss.cause} after its last load.", lost_every_row=loss.is_total)


def why_periods_are_lost(backfill: Backfill, fingerprint: dict[str, str], table: TableCondition) -> str | None:
    """Says why the table does not hold what its backfills have loaded, if it does not."""
    if not backfill.loaded:
        return None
    if table.last_loss and table.generation > backfill.generation:
        return f"{table.name} {table.last_loss.cause}."
    changed = differences(backfill.fingerprint, fingerprint)
    return f"The pipeline's {' and '.join(changed)} changed." if changed else None


def is_in_future(moment: datetime, now: datetime) -> bool:
    return moment > now + CLOCK_TOLERANCE


def incremental_reads_everything(pipeline: PipelineConfig) -> bool:
    """Says whether every incremental run gives all the rows that the table should hold."""
    incremental = pipeline.sync_modes.incremental
    if pipeline.changes:
        return False
    if incremental.pre_purge and not incremental.purge_where:
        return True
    offsets = [incremental.min_dt_offset]
    offsets += [schedule.min_dt_offset for schedule in pipeline.schedules_in(SyncMode.INCREMENTAL).values()]
    has_window = uses_window(pipeline, SyncMode.INCREMENTAL) and any(offset is not None for offset in offsets)
    return not has_window and pipeline.query_in(SyncMode.INCREMENTAL) == pipeline.query_in(SyncMode.MASS)


def mass_rewrites_rows(pipeline: PipelineConfig) -> bool:
    """An append leaves the old rows as they are, and so may a merge with updateWhen."""
    mass = pipeline.sync_modes.mass
    return not pipeline.appends_in(SyncMode.MASS) and (mass.pre_purge or not mass.update_when)


def reloads_on_change(pipeline: PipelineConfig) -> bool:
    """Says whether the next run after a change can and must rewrite every row, as a full load or as a catch-up."""
    if pipeline.on_definition_change != "reload":
        return False
    has_key = bool(pipeline.destination_in(SyncMode.INCREMENTAL).match_columns)
    return mass_rewrites_rows(pipeline) or (has_key and not pipeline.sync_modes.incremental.update_when)


def reload_advice(name: str, pipeline: PipelineConfig) -> str:
    reload = f"Run `{command('sync', name, '--mode mass')}`"
    if not mass_rewrites_rows(pipeline):
        reload = f"Empty the table and run `{command('sync', name)}`"
    return f"{reload}, or `{command('baseline', name, '--at DATE')}` if its rows are right. {_WHICH_DATE}"


def leaves_no_old_value(mode: LoadConfig, destination: DestinationConfig) -> bool:
    """A merge keeps the rows that it does not read, and the values that it does not update."""
    updates_all = not (mode.update_when or destination.exclude_from_update or destination.update_columns is not None)
    return mode.pre_purge and not mode.purge_where and (destination.type == "bulkImport" or updates_all)


def protection_advice(name: str, entry: Entry) -> str:
    if not isinstance(entry, PipelineConfig):
        return "Undo that change, or empty the feed's tables and load its files again."
    if leaves_no_old_value(entry.sync_modes.mass, entry.destination_in(SyncMode.MASS)):
        return f"Undo that change, or run `{command('sync', name, '--mode mass')}`."
    return f"Undo that change, or empty the table and run `{command('sync', name)}`."


def load_that_completes(entry: Entry, found: Completeness) -> SyncMode | None:
    """Gives None if no load alone makes the table complete."""
    if not isinstance(entry, PipelineConfig):
        return None
    if protection_changes(found.changed):
        is_enough = leaves_no_old_value(entry.sync_modes.mass, entry.destination_in(SyncMode.MASS))
        return SyncMode.MASS if is_enough else None
    can_merge = bool(entry.destination_in(SyncMode.INCREMENTAL).match_columns)
    can_catch_up = can_merge or found.lost_every_row or not found.missing
    if can_catch_up and (not found.changed or reloads_on_change(entry)):
        return SyncMode.INCREMENTAL
    return SyncMode.MASS if mass_rewrites_rows(entry) else None


def advice(name: str, entry: Entry, found: Completeness) -> str:
    """Gives the command that makes an incomplete table complete."""
    if protection_changes(found.changed):
        return protection_advice(name, entry)
    if not isinstance(entry, PipelineConfig):
        return f"Restore its rows, then run `{command('baseline', name, '--at DATE')}`. {_WHICH_DATE}"
    if load_that_completes(entry, found) is SyncMode.INCREMENTAL:
        return f"The next sync loads it again. To do that now, run `{command('sync', name)}`."
    return reload_advice(name, entry)


def never_fully_loaded(table: TableCondition) -> str:
    return f"{table.name} has never had a full load."


def complete_basis(entry: Entry, fingerprint: dict[str, str]) -> WatermarkBasis:
    """Gives the basis of a table that is complete under this definition."""
    offset = mass_offset(entry) if isinstance(entry, PipelineConfig) else None
    return WatermarkBasis(fingerprint, None if offset is None else -offset.total_seconds())


def needs_parameters(pipeline: PipelineConfig) -> bool:
    return any(one.source == "runtime" and one.value is None for one in pipeline.source.parameters.values())


def _never_loaded(config: Config, state: PipelineState, table: TableCondition) -> Completeness:
    earlier = state.namesake
    if earlier and earlier.has_published and earlier.config_id == config_id(config):
        return Completeness(f"The destination was changed from {earlier.destination} to {table.name}.")
    return Completeness(never_fully_loaded(table), is_unloaded=True)


def _basis_of_format_3(entry: TableEntry, state: PipelineState, table: TableCondition) -> WatermarkBasis:
    """An older ledger did not record what a watermark depends on, so it is trusted unless it shows otherwise."""
    is_partial = isinstance(entry, PipelineConfig) and not (state.full_load_at or incremental_reads_everything(entry))
    totals = (state.summary or {}).get("totals", {})
    may_be_empty = entry.post_scripts or totals.get("rows_inserted", 0) <= totals.get("rows_deleted", 0)
    generation = table.generation if table.last_loss == EMPTIED and may_be_empty else 0
    return WatermarkBasis(
        generations={str(table.name): generation}, gap=never_fully_loaded(table) if is_partial else None
    )


def _is_wider(offset: timedelta | None, reach: float | None) -> bool:
    return reach is not None and (offset is None or -offset.total_seconds() > reach)
