"""Decides which rows a run reads, whether it must catch up or reload, and whether it may delete what is there."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pipelines.common import names
from pipelines.config import parameters
from pipelines.config.config import Config
from pipelines.config.modes import SyncMode
from pipelines.config.parameters import Window
from pipelines.config.validation import uses_window
from pipelines.destinations.table_condition import TableCondition, condition_of
from pipelines.engines.catalog import TableName
from pipelines.errors import ConfigError, SyncError
from pipelines.ledger import Ledger
from pipelines.ledger.pipeline_state import PipelineState
from pipelines.ledger.runs import Owner
from pipelines.operations.request import CatchUp
from pipelines.operations.sync.backfill.stepping import Stepping, period_of, recent_start, window_of
from pipelines.operations.sync.completeness import (
    Completeness,
    assess,
    incremental_reads_everything,
    is_in_future,
    leaves_no_old_value,
    mass_rewrites_rows,
    protection_advice,
    reload_advice,
    reloads_on_change,
    why_periods_are_lost,
)
from pipelines.operations.sync.fingerprint import DATABASE, differences, fingerprint_of, mass_offset, protection_changes
from pipelines.operations.sync.known_schema import KnownSchema
from pipelines.operations.sync.spec import LoadSpec, pipeline_spec, state_on
from pipelines.runs.owners import config_id
from pipelines.runs.request import Cause

_IS_A_CATCH_UP = "This run is a catch-up, and reads everything that a full load would."


@dataclass(frozen=True)
class TakenFile:
    name: str
    area: str
    path: str


@dataclass(frozen=True)
class Scope:
    """The rows that a run covers. The plan settles this once, and a retry keeps it."""

    planned_at: datetime
    zone: str
    window: Window
    values: dict[str, Any]
    # The publish moves the watermark.
    moves_mark: bool
    # Every chunk reads the source as of this snapshot, which is named as its engine names it.
    snapshot: str | None = None
    # An ingest reads this file.
    file: TakenFile | None = None
    # The run sees every change that was made before this moment. None stands for planned_at.
    watermark: datetime | None = None
    fingerprint: dict[str, str] | None = None
    # These pipelines of other configs have rows in the table.
    outside_fillers: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # The table had no unrecorded loss before the run's scripts.
    was_intact: bool = False
    # It is None for a feed, whose columns are not compared.
    known_schema: KnownSchema | None = None
    # With source.changes, the run reads what has changed since this position. None means that it reads every row.
    position: dict[str, Any] | None = None
    # The method has settled this before anything was read. It may be the position that the publish stores.
    next_position: dict[str, Any] | None = None
    # The run is the first period of a first load, and notes where the source stands.
    sets_anchor: bool = False
    # The run is a period of a first load, which is compared with the source again at the end, by this digest.
    needs_digest: bool = False
    digest: str | None = None
    # The stored rows have clear values or another key's hashes, so not even that of a rejected row may stay.
    replaces_protection: bool = False


@dataclass(frozen=True)
class _Findings:
    """Holds what the ledger and the catalog say before a run reads anything."""

    now: datetime
    state: PipelineState
    table: TableCondition
    fingerprint: dict[str, str]
    completeness: Completeness
    outside_fillers: list[str]
    # The table holds no row of this pipeline, so an append cannot duplicate one.
    can_append: bool
    # The table's first load is left to a backfill, so an incremental load must not catch up.
    is_left_to_backfill: bool


def make_scope(config: Config, ledger: Ledger, asked: LoadSpec) -> tuple[LoadSpec, Scope]:
    """Gives the spec as the run must carry it out, which may be as a catch-up or a full load, and its scope."""
    found = _inspect(config, ledger, asked)
    zone = config.timezone(asked.source.connection)
    spec, warnings = _choose_load(asked, found, zone)
    _refuse_purge(spec, found)
    _refuse_mixed_protection(spec, found)
    request, source = spec.request, spec.source
    now = trusted_time(found.now)
    watermark = None if found.completeness.lost_every_row else unless_in_future(found.state.watermark, now)
    start = _window_start(spec, watermark, now, zone)
    window = Window(start, parameters.in_zone(request.max_date, zone) if request.max_date else None)
    # A full load that keeps old rows, and whose window starts after the watermark, leaves a gap for the next run.
    starts_after_watermark = watermark is not None and start is not None and start > watermark
    leaves_gap = starts_after_watermark and not spec.replaces_everything
    scope = Scope(
        found.now,
        zone,
        window,
        parameters.resolve(source.parameters, window, request.params, zone),
        moves_mark=not (request.is_narrowed or spec.is_check or leaves_gap),
        watermark=now,
        fingerprint=found.fingerprint,
        outside_fillers=tuple(found.outside_fillers),
        warnings=tuple(warnings),
        was_intact=found.table.new_loss is None,
        replaces_protection=bool(_changed_protection(found)),
        known_schema=None if spec.is_feed else _known_schema(found),
        position=None if request.catch_up or request.mode is SyncMode.MASS else _position(spec, found),
    )
    return spec, _for_period(config, spec, scope, found) if spec.is_period else scope


def _for_period(config: Config, spec: LoadSpec, scope: Scope, found: _Findings) -> Scope:
    # Each period has the config of the first, which must not go on writing rows after an edit.
    today = config.pipelines.get(spec.request.table)
    if today and (changed := differences(found.fingerprint, fingerprint_of(config, today))):
        raise SyncError(f"The pipeline's {' and '.join(changed)} changed during the backfill.")
    period, backfill = period_of(spec.request), found.state.backfill
    assert backfill is not None
    has_anchor = backfill.anchor and not why_periods_are_lost(backfill, found.fingerprint, found.table)
    return replace(
        scope,
        window=window_of(period, scope.zone),
        values=Stepping.of(spec.pipeline).values(period, found.now, scope.zone),
        sets_anchor=backfill.is_first_load and not has_anchor,
        needs_digest=backfill.is_first_load and spec.request.max_date is not None,
    )


def _position(spec: LoadSpec, found: _Findings) -> dict[str, Any] | None:
    position = found.state.basis.position if found.state.basis else None
    is_of_this_method = position and spec.changes and position["type"] == spec.changes.type
    return position if is_of_this_method and not spec.request.is_narrowed else None


def replay_scope(config: Config, ledger: Ledger, spec: LoadSpec, now: datetime, zone: str) -> Scope:
    """A replay reads no source, but its rows may need a column to be wider or to allow NULL."""
    scope = Scope(now, zone, Window(None, None), {}, moves_mark=False)
    if spec.is_feed and not fingerprint_of(config, spec.entry):
        return scope
    found = _inspect(config, ledger, spec)
    _refuse_mixed_protection(spec, found)
    if spec.is_feed:
        return scope
    return replace(scope, was_intact=found.table.new_loss is None, known_schema=_known_schema(found))


def _known_schema(found: _Findings) -> KnownSchema:
    known, table = KnownSchema.of(found.state.basis), found.table
    is_same_table = table.record and table.probe and table.record.identity.object_id == table.probe.identity.object_id
    # The constraints of a table that somebody else has put in its place are not ours to drop.
    return replace(known, own_not_null=[]) if table.new_loss and not is_same_table else known


def as_catch_up(spec: LoadSpec, scope: Scope, reason: str) -> tuple[LoadSpec, Scope] | None:
    """Turns a run whose plan has found values missing into a catch-up, or gives None if it must leave that to the next.

    Where the modes have different queries, a catch-up might never see the columns that this run has seen.
    """
    request, pipeline = spec.request, spec.pipeline
    if request.mode is not SyncMode.INCREMENTAL or request.is_narrowed or reads_everything(spec):
        return None
    if not spec.destination.match_columns or spec.query != pipeline.query_in(SyncMode.MASS):
        return None
    spec = pipeline_spec(replace(request, catch_up=CatchUp(reason, merges=True)), pipeline)
    window = Window(_catch_up_start(spec, scope.window.start, scope.watermark or scope.planned_at, scope.zone), None)
    values = parameters.resolve(spec.source.parameters, window, request.params, scope.zone)
    warnings = (f"{reason} {_IS_A_CATCH_UP}", *scope.warnings)
    return spec, replace(scope, window=window, values=values, warnings=warnings, position=None)


def trusted_time(ledger_time: datetime) -> datetime:
    """Gives the earlier of two clocks that disagree. Only a watermark that is too late can lose rows."""
    own_time = datetime.now(UTC)
    return own_time if is_in_future(ledger_time, own_time) else ledger_time


def unless_in_future(watermark: datetime | None, now: datetime) -> datetime | None:
    """A watermark in the future comes from a wrong clock, and counts as none."""
    return None if watermark is None or is_in_future(watermark, now) else watermark


def reads_everything(spec: LoadSpec) -> bool:
    """Says whether the run gives all the rows that the table should hold."""
    request = spec.request
    if request.is_narrowed:
        return False
    if request.catch_up or spec.replaces_everything:
        return True
    if spec.is_feed:
        return False
    pipeline = spec.pipeline
    if request.mode is SyncMode.INCREMENTAL:
        return incremental_reads_everything(pipeline)
    if spec.is_check:
        return True
    # A schedule may give a full load a narrower window of its own, to refresh recent rows only.
    usual = pipeline.sync_modes.mass.min_dt_offset
    is_narrower = spec.offset is not None and (usual is None or spec.offset > usual)
    return not (is_narrower and uses_window(pipeline, SyncMode.MASS))


def _inspect(config: Config, ledger: Ledger, spec: LoadSpec) -> _Findings:
    name = spec.request.table
    fingerprint = fingerprint_of(config, spec.entry)
    with ledger.reading_if_any() as (tx, has_ledger):
        tx.destination.limit_lock_waits(config.settings.lock_wait_seconds)
        now = tx.ledger.now()
        table = condition_of(tx, tx.destination.resolve(TableName.parse(spec.destination.table)), has_ledger=has_ledger)
        writers = tx.ledger.states.published_to(str(table.name)) if has_ledger else []
        # After its first publish, a pipeline's state is nearly always among those. The server may ignore letter case.
        state = next((one for one in writers if (one.key, one.destination) == (name, str(table.name))), None)
        state = state or (state_on(tx, spec, table.name) if has_ledger else PipelineState(name, name))
        is_left_to_backfill = False
        if state.backfill and state.backfill.is_first_load and not spec.request.group:
            # Once the backfill has stopped, a sync by hand takes over from it.
            causes = {run.cause for run in tx.ledger.runs.running(Owner(name, str(table.name)))}
            is_left_to_backfill = bool(spec.request.schedule) or Cause.BACKFILL in causes
    outsiders = [
        other.pipeline
        for other in writers
        if _has_rows_in(other, state, table) and _is_of_another_config(config, other, state, fingerprint)
    ]
    completeness = assess(config, spec.entry, fingerprint, state, table, now)
    only_sharers_wrote = bool(writers) and {other.pipeline for other in writers} <= set(config.other_writers(name))
    filled_by_sharers = only_sharers_wrote and not state.has_published
    can_append = table.is_empty or completeness.lost_every_row or filled_by_sharers
    return _Findings(now, state, table, fingerprint, completeness, outsiders, can_append, is_left_to_backfill)


def _choose_load(spec: LoadSpec, found: _Findings, zone: str) -> tuple[LoadSpec, list[str]]:
    """Turns an incremental run into a full load or a catch-up if the table needs one. Also gives the run's warnings."""
    if spec.is_check or spec.is_feed or spec.request.is_narrowed:
        return spec, []
    pipeline, completeness = spec.pipeline, found.completeness
    # A retry decides anew whether it must catch up.
    request = replace(spec.request, catch_up=None)
    spec = pipeline_spec(request, pipeline)
    if request.mode is SyncMode.MASS:
        return spec, _duplicate_warning(spec, found)
    if found.is_left_to_backfill and found.state.backfill:
        start = recent_start(pipeline, found.state.backfill.followed_until or found.now, spec.offset, zone)
        warning = f"Its first load is left to a backfill, so this run reads only from {start:%Y-%m-%d %H:%M %Z} on."
        return pipeline_spec(replace(request, min_date=start, beside_backfill=True), pipeline), [warning]
    reason = completeness.missing or _why_changes_are_unknown(spec, found)
    must_rewrite_rows = False
    warnings = []
    # A catch-up that also deletes leaves the table as a full load would.
    makes_up_for_change = bool(reason) and spec.finds_deletes and not spec.mode.update_when
    if completeness.change and not (spec.replaces_everything or makes_up_for_change):
        if not reloads_on_change(pipeline):
            warnings.append(f"{completeness.change} It stays incomplete. {reload_advice(request.table, pipeline)}")
        elif mass_rewrites_rows(pipeline):
            full_load = pipeline_spec(replace(request, mode=SyncMode.MASS), pipeline)
            return full_load, [f"{completeness.change} This run is a full load, as onDefinitionChange asks."]
        else:
            reason = completeness.change
            must_rewrite_rows = True
    would_duplicate = spec.appends and not found.can_append
    brings_missing_rows = incremental_reads_everything(pipeline) and not would_duplicate
    if not reason or (brings_missing_rows and not must_rewrite_rows):
        return spec, warnings + _duplicate_warning(spec, found)
    has_key = bool(spec.destination.match_columns)
    if not (has_key or found.can_append):
        stuck = "Without matchColumns a catch-up would duplicate rows, so the table stays incomplete."
        return spec, [*warnings, f"{reason} {stuck} {reload_advice(request.table, pipeline)}"]
    catch_up = CatchUp(reason, merges=has_key and not found.table.is_empty)
    warning = f"{reason} {_IS_A_CATCH_UP}"
    return pipeline_spec(replace(request, catch_up=catch_up), pipeline), [warning, *warnings]


def _why_changes_are_unknown(spec: LoadSpec, found: _Findings) -> str | None:
    if spec.changes and _position(spec, found) is None:
        return f"There is no position from which {spec.changes.type} could go on."
    if spec.deletes_anywhere and found.outside_fillers:
        return f"{found.table.name} has rows of {names.listing(found.outside_fillers)}."
    return None


def _duplicate_warning(spec: LoadSpec, found: _Findings) -> list[str]:
    if not (spec.appends and spec.reads_a_database and reads_everything(spec)) or found.can_append:
        return []
    return [
        f"{spec.request.mode} appends everything that it reads to the rows in {found.table.name}, so rows that were "
        'loaded before arrive again. Set "prePurge": true, or merge by matchColumns.'
    ]


def _window_start(spec: LoadSpec, watermark: datetime | None, now: datetime, zone: str) -> datetime | None:
    """Gives the lower bound of the run's window, or None if it has none."""
    request = spec.request
    if request.min_date:
        return parameters.in_zone(request.min_date, zone)
    counts_back_from = min(watermark, now) if watermark and request.mode is SyncMode.INCREMENTAL else now
    start = None if spec.offset is None else parameters.window_start(counts_back_from, spec.offset, zone)
    return _catch_up_start(spec, start, now, zone) if request.catch_up else start


def _catch_up_start(spec: LoadSpec, start: datetime | None, now: datetime, zone: str) -> datetime | None:
    """`start` is where the run's window would begin if it were no catch-up."""
    offset = mass_offset(spec.pipeline)
    if offset is None:
        return None
    full_load_start = parameters.window_start(now, offset, zone)
    # The watermark may be older than the full load's window, and the changes since then must still be read.
    return min(full_load_start, start) if start else full_load_start


def _has_rows_in(other: PipelineState, own: PipelineState, table: TableCondition) -> bool:
    if table.is_empty:
        return False
    generation = other.basis.generations.get(str(table.name), 0) if other.basis else 0
    if generation != table.generation and table.last_loss and table.last_loss.is_total:
        return False
    # An older ledger did not record that a full load removed the rows of others.
    was_purged = other.basis is None and other.watermark and own.full_load_at and other.watermark < own.full_load_at
    return not was_purged


def _is_of_another_config(
    config: Config, other: PipelineState, own: PipelineState, fingerprint: dict[str, str]
) -> bool:
    if other.pipeline in config.other_writers(own.pipeline):
        return False
    changed = differences(other.basis.fingerprint, fingerprint) if other.basis else []
    if other.key == own.key:
        # Two configs that use one name for one table share their state, as two plants with the same layout might.
        has_other_source = DATABASE in changed or (other.basis is not None and DATABASE in other.basis.mixed)
        return has_other_source and other.config_id != config_id(config)
    if other.basis is None or not other.basis.fingerprint:
        return True
    # A pipeline that was renamed may have been edited since its first load under the new name.
    definitions = [fingerprint, own.basis.fingerprint] if own.basis and own.basis.fingerprint else [fingerprint]
    return all(differences(other.basis.fingerprint, definition) for definition in definitions)


def _changed_protection(found: _Findings) -> list[str]:
    """Looks at the state itself, because `assess` does not judge a pipeline that needs parameters."""
    # A table that somebody has only just replaced may be a copy of the old one.
    has_only_others_rows = found.completeness.lost_every_row and found.table.new_loss is None
    if not found.state.has_published or found.table.is_empty or has_only_others_rows:
        return []
    stored = found.state.basis.fingerprint if found.state.basis else {}
    return protection_changes(differences(stored, found.fingerprint))


def _refuse_mixed_protection(spec: LoadSpec, found: _Findings) -> None:
    """Under another key no stored row would match, so a merge would double the rows and a deletes run remove them."""
    changed = _changed_protection(found)
    if changed and (spec.is_check or not leaves_no_old_value(spec.mode, spec.destination)):
        raise ConfigError(
            f"The {' and '.join(changed)} changed after {found.table.name} was loaded, and this run would leave old "
            f"values beside the new ones. {protection_advice(spec.request.table, spec.entry)}"
        )


def _refuse_purge(spec: LoadSpec, found: _Findings) -> None:
    """Keeps a run from deleting rows that a pipeline of another config has put into the same table."""
    request, table, fillers = spec.request, found.table, found.outside_fillers
    if fillers and (spec.replaces_everything or spec.deletes_anywhere) and not request.force:
        doing = "This file" if spec.is_feed else request.mode
        command = f"ingest {request.table}" if spec.is_feed else f"sync {request.table} --mode {request.mode}"
        raise SyncError(
            f"{doing} would delete the rows that {names.listing(fillers)} of another config has put into "
            f"{table.name}. Set purgeWhere to keep them. If that pipeline was renamed or removed, run "
            f"`tablesync {command} --force` once."
        )
