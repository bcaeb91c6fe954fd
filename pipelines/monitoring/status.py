"""Reads the status of each pipeline. That takes a few queries for a whole ledger, however many tables it has."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from pipelines.common.names import counted, listing
from pipelines.config.config import Config
from pipelines.config.modes import CHECK_MODES, CheckMode, SyncMode
from pipelines.destinations.table_condition import TableCondition, compare, probe_tables
from pipelines.engines.catalog import TableName
from pipelines.errors import LockTimeoutError, SyncError, TransientError
from pipelines.ledger import Ledger, Transaction, ledger_for
from pipelines.ledger.files import UNLOADED, WAS_SET_ASIDE
from pipelines.ledger.pipeline_state import FULL_LOAD, PipelineState, RunSummary
from pipelines.ledger.runs import Owner, Run, Stage, Status
from pipelines.ledger.table_records import TableRecord
from pipelines.monitoring.backfill import BackfillStatus
from pipelines.monitoring.logs import logs_in_use
from pipelines.monitoring.progress import Progress, progress_of
from pipelines.monitoring.reports import by_ledger
from pipelines.monitoring.table_status import TableStatus
from pipelines.operations.logs import reads_log
from pipelines.operations.sync.completeness import (
    Completeness,
    assess,
    assess_record_feed,
    is_in_future,
    why_periods_are_lost,
)
from pipelines.operations.sync.fingerprint import fingerprints_of
from pipelines.runs.dispatch import blackout_until
from pipelines.runs.hooks import FailedHooks, loads_of
from pipelines.runs.owners import owners_on, record_tables_of, tables_of, with_members
from pipelines.runs.request import Cause
from pipelines.runs.scheduler import is_plausible, plausible_slots

_LOCK_WAIT_SECONDS = 0.25


def whole_groups(config: Config, entries: Collection[str]) -> list[str]:
    """Adds the group of each member, and the members of each group."""
    return with_members(config, dict.fromkeys(config.group_of(name) or name for name in entries))


def statuses(config: Config, pipelines: list[str]) -> list[TableStatus]:
    """Reads the ledgers in parallel, so that the waits for those that do not answer do not add up."""
    ledgers = by_ledger(config, whole_groups(config, pipelines))
    with ThreadPoolExecutor(max(len(ledgers), 1)) as pool:
        # The context says whether the caller can wait for a database that hangs.
        reads = [pool.submit(copy_context().run, partial(_read_ledger, config, *ledger)) for ledger in ledgers.items()]
        found = {one.pipeline: one for read in reads for one in read.result()}
    for name in found.keys() & config.groups:
        found[name] = _group_status(found[name], [found[member] for member in config.members_of(name)])
    return [found[pipeline] for pipeline in pipelines]


def _status_of(config: Config, name: str) -> partial[TableStatus]:
    """Fills in what the config says of the entry. The caller adds what the ledger says."""
    entry, group, method = config.entries[name], config.group_of(name), _method_of(config, name)
    tags = tuple(entry.tags)
    return partial(TableStatus, name, group=group, method=method, tags=tags, owner=entry.owner, enabled=entry.enabled)


def _method_of(config: Config, name: str) -> str | None:
    changes = config.pipelines[name].changes if name in config.pipelines else None
    return changes.type if changes else None


def _group_status(group: TableStatus, members: list[TableStatus]) -> TableStatus:
    is_unloaded = any(member.completeness.is_unloaded for member in members)
    watermarks = [watermark for member in members if (watermark := member.pipeline_state.watermark)]
    incomplete = [member.pipeline for member in members if member.completeness.reason]
    missing = f"It has {counted(len(incomplete), 'incomplete table')}: {listing(incomplete)}." if incomplete else None
    return replace(
        group,
        members=tuple(members),
        method=", ".join(sorted({member.method for member in members if member.method})) or None,
        logs=tuple({log.slot.name: log for member in members for log in member.logs}.values()),
        loaded_together_at=group.pipeline_state.watermark,
        pipeline_state=replace(group.pipeline_state, watermark=min(watermarks, default=None)),
        open_rejects=sum(member.open_rejects for member in members),
        summary=replace(group.summary, failures_in_a_row=max(one.summary.failures_in_a_row for one in members)),
        completeness=Completeness(missing, is_unloaded=is_unloaded and not missing),
    )


def _read_ledger(config: Config, connection: str, pipelines: list[str]) -> list[TableStatus]:
    states = {name: PipelineState(name, name) for name in pipelines}
    try:
        ledger = ledger_for(config, connection)
        if not ledger.exists():
            return [
                _status_of(config, name)(state, _next_due(config, name, states, {})) for name, state in states.items()
            ]
        return _statuses(config, ledger, pipelines)
    except SyncError as error:
        return [_status_of(config, name)(state, error=str(error)) for name, state in states.items()]


def _statuses(config: Config, ledger: Ledger, entries: list[str]) -> list[TableStatus]:
    with ledger.reading() as tx:
        # These are read first, so that a run which ends in between is in its summary.
        running = tx.ledger.runs.running()
        tables = tables_of(config, tx.destination, entries)
        # The records are read before the states, so that a publish in between cannot look like a loss.
        filled = {name: [table] for name, table in tables.items()} | record_tables_of(config, tx.destination, entries)
        records = tx.ledger.tables.of({str(table) for listed in filled.values() for table in listed})
        owners = owners_on(config, tables, entries)
        states = _states(config, tx, owners)
        from_runs = _from_runs(config, tx, owners, states, running)
        now = tx.ledger.now()
    loaded = {table for name, listed in filled.items() if states[name].has_published for table in listed}
    conditions = _table_conditions(ledger, loaded, records, _tables_being_changed(running))
    fingerprints = fingerprints_of(config, entries)

    def completeness(name: str) -> Completeness:
        if name not in tables:
            own = [conditions[one] for one in filled.get(name, ()) if one in loaded]
            return assess_record_feed(states[name], own, fingerprints[name])
        entry, table = config.table_entries[name], tables[name]
        condition = conditions.get(table) or TableCondition(table, None, None)
        return assess(config, entry, fingerprints[name], states[name].on(str(table)), condition, now)

    def with_backfill(status: TableStatus) -> TableStatus:
        name, backfill = status.pipeline, status.pipeline_state.backfill
        if backfill is None or name not in config.pipelines:
            return status
        table = tables[name]
        if table in conditions and why_periods_are_lost(backfill, fingerprints[name], conditions[table]):
            backfill = backfill.emptied()
        periods = [run for run in running if run.cause == Cause.BACKFILL and Owner(name, str(table)).has(run)]
        status = replace(status, backfill=BackfillStatus(name, backfill, is_running=bool(periods)))
        if status.first_load is None:
            return status
        found = replace(status.completeness, missing=status.first_load.why_incomplete, is_unloaded=False)
        return replace(status, completeness=found)

    logs = logs_in_use(config, ledger) if any(reads_log(config, name) for name in entries) else {}
    return [
        with_backfill(status(completeness=completeness(name), logs=tuple(logs.get(name, ()))))
        for name, status in from_runs.items()
    ]


def _current_runs(tx: Transaction, owners: dict[str, Owner], running: list[Run]) -> dict[str, Progress]:
    """Gives the oldest running run of each entry. A member's may be its part in a run of its group."""

    def is_ours(run: Run) -> bool:
        return run.pipeline in owners and owners[run.pipeline].has(run)

    current: dict[str, Progress] = {}
    for run in running:
        if run.is_group or (is_ours(run) and run.pipeline not in current):
            progress = progress_of(tx, run)
            for part in (progress, *map(progress.of_member, progress.run.members)):
                if is_ours(part.run):
                    current.setdefault(part.run.pipeline, part)
    return current


def _current_hooks(tx: Transaction, owners: dict[str, Owner], running: list[Run]) -> dict[str, Progress]:
    current: dict[str, Progress] = {}
    for run in running:
        if run.pipeline in owners and owners[run.pipeline].has(run):
            current = dict.fromkeys([run.pipeline, *loads_of(run)], progress_of(tx, run)) | current
    return current


def _states(config: Config, tx: Transaction, owners: dict[str, Owner]) -> dict[str, PipelineState]:
    states = tx.ledger.states.for_status({name: owner.destination for name, owner in owners.items()})
    for name in states.keys() & config.groups:
        # A group that goes back to earlier members finds its state from then, and may have been resumed since.
        if not any(states[member].paused for member in config.members_of(name)):
            states[name] = replace(states[name], paused=False)
    return states


def _from_runs(
    config: Config, tx: Transaction, owners: dict[str, Owner], states: dict[str, PipelineState], running: list[Run]
) -> dict[str, partial[TableStatus]]:
    """Fills in what the ledger says of each entry. The caller adds what its table and its source's log say."""
    current = _current_runs(tx, owners, [run for run in running if not run.is_hook])
    current_hooks = _current_hooks(tx, owners, [run for run in running if run.is_hook])
    slots = tx.ledger.states.every_slot()
    rejects = tx.ledger.rejects.count_open()
    now = tx.ledger.now()
    summaries = _summaries(tx, states, owners)
    run_ids = {one for past in summaries.values() for one in past.run_ids}
    ended = {run.id: run for run in tx.ledger.runs.for_status(run_ids)}
    stopped = {run.parent_id for run in ended.values() if run.parent_id and run.error}
    ended |= {run.id: run for run in tx.ledger.runs.for_status(stopped - ended.keys())}
    group_runs = {run_id: ended[run_id] for run_id in stopped if run_id in ended}
    taken = {name: plausible_slots(slots[state.key], now) for name, state in states.items()}
    found = {}
    for name, state in states.items():
        group = config.group_of(name)
        owner, past = owners[name], summaries[name]
        latest = [ended[one] for one in past.latest.values() if one in ended and owner.has(ended[one])]
        # A run that a wrong clock dated in the future must not hide the runs that came after it.
        latest.sort(key=lambda run: (not is_in_future(run.started_at, now), run.started_at), reverse=True)
        loads = [run for run in latest if run.mode not in CHECK_MODES]
        checks = [run for run in latest if run.mode in CHECK_MODES and run.status != Status.CANCELLED]
        last_run = next(iter(loads), None)
        failing = [past.failing[kind] for kind in [FULL_LOAD, *config.entries[name].schedule] if kind in past.failing]
        failures = [(ended[run_id], count) for run_id, count in failing if run_id in ended]
        failures = [(run, count) for run, count in failures if not _is_made_good(run, state, loads, now)]
        found[name] = partial(
            _status_of(config, name),
            replace(state, paused=True) if group and states[group].paused else state,
            next_due=_next_due(config, name, states, taken),
            last_run=last_run,
            last_success=next((run for run in loads if run.status == Status.SUCCEEDED), None),
            current=current.get(name),
            open_rejects=rejects[name, owner.destination],
            last_verify=next((run for run in checks if run.mode != CheckMode.DELETES), None),
            last_deletes=next((run for run in checks if run.mode == CheckMode.DELETES), None),
            summary=past,
            earlier_failures=tuple((run, count) for run, count in failures if run is not last_run),
            group_runs=group_runs if group else {},
            current_hooks=current_hooks.get(name),
            failed_hooks=FailedHooks.of(past) if config.hooks_of(name) else None,
        )
        if name in config.feeds:
            found[name] = partial(replace, _with_files(tx, found[name]()))
    return found


def _summaries(tx: Transaction, states: dict[str, PipelineState], owners: dict[str, Owner]) -> dict[str, RunSummary]:
    """A summary that is not stored takes queries of its own, which entries that have never run are spared."""
    not_stored = {name for name, state in states.items() if state.summary is None}
    never_run = not_stored - tx.ledger.runs.that_have_run(not_stored)
    return {
        name: RunSummary() if name in never_run else RunSummary.of(tx.ledger.runs, state, owners[name])
        for name, state in states.items()
    }


def _with_files(tx: Transaction, status: TableStatus) -> TableStatus:
    """A run that failed only by its file stops counting as a failure once that file is given up and no other waits."""
    files, feed, run = tx.ledger.files, status.pipeline, status.last_run
    if failed := files.count_failed(feed):
        status = replace(status, failed_files=failed, newest_failed_file=files.newest_failed(feed))
    if run is None or run.status == Status.SUCCEEDED:
        return status
    if waiting := files.find(feed, UNLOADED):
        return replace(status, waiting_files=tuple(sorted(waiting, key=lambda file: file.turn)))
    set_aside = files.these([run.file_id]) if run.file_id and WAS_SET_ASIDE in (run.error or "") else []
    if any(file.is_given_up for file in set_aside):
        return replace(status, summary=replace(status.summary, failures_in_a_row=0))
    return status


def _is_made_good(failure: Run, state: PipelineState, loads: list[Run], now: datetime) -> bool:
    """Says whether a catch-up has stood for a full load since. A mass of recent rows also moves `full_load_at`."""
    if any(run.mode == SyncMode.MASS and run.published_at and run.published_at > failure.end for run in loads):
        return False
    return state.full_load_at is not None and failure.end < state.full_load_at <= now


def _next_due(
    config: Config, pipeline: str, states: Mapping[str, PipelineState], taken: Mapping[str, dict[str, datetime]]
) -> datetime | None:
    """Gives the time of the next load. It is in the past if a slot has not been taken, as while beat is down."""
    entry, own, now = config.entries[pipeline], config.own_schedules(pipeline), datetime.now(UTC)
    slots = []
    for name, schedule in entry.schedule.items():
        # The slots of a schedule that a member has from its group are the group's.
        taker = pipeline if name in own else str(config.group_of(pipeline))
        if entry.enabled and not states[taker].paused and schedule.mode not in CHECK_MODES:
            last, full_load_at = taken.get(taker, {}).get(name), states[taker].full_load_at
            if schedule.mode == SyncMode.MASS and full_load_at and is_plausible(full_load_at, now):
                last = max(last or full_load_at, full_load_at)
            slots.append(schedule.next_slot(last, config.settings.timezone) if last else now)
    if not slots:
        return None
    return blackout_until(config, entry.source_connection, max(min(slots), now)) or min(slots)


def _table_conditions(
    ledger: Ledger, tables: Collection[TableName], records: dict[str, TableRecord], busy: Collection[str]
) -> dict[TableName, TableCondition]:
    """Compares the tables with `records`, which were read with the states. Busy tables count as unchanged."""
    found = {table: TableCondition(table, records.get(str(table)), None) for table in tables}
    idle = [table for table in found if str(table) not in busy]
    seen: list[TableCondition] = []
    at_once = ledger.engine.dialect.capabilities.tables_per_probe
    for start in range(0, len(idle), at_once):
        seen += _inspect(ledger, idle[start : start + at_once], records)
    if lost := [str(one.name) for one in seen if one.new_loss]:
        # A run that has published in the meantime may have replaced the table itself.
        with ledger.reading() as tx:
            changing = _tables_being_changed(tx.ledger.runs.running())
            newest = tx.ledger.tables.of(lost)
        changing |= {name for name in lost if newest.get(name) != records.get(name)}
        seen = [one for one in seen if str(one.name) not in changing]
    return found | {one.name: one for one in seen}


def _tables_being_changed(running: Sequence[Run]) -> set[str]:
    return {claim for run in running if run.stage in (Stage.PUBLISHING, Stage.PUBLISHED) for claim in run.claims}


def _inspect(ledger: Ledger, tables: Sequence[TableName], records: dict[str, TableRecord]) -> list[TableCondition]:
    try:
        with ledger.reading() as tx:
            tx.destination.limit_lock_waits(_LOCK_WAIT_SECONDS)
            probes = probe_tables(tx.destination, tables)
            return [compare(tx.destination, table, records.get(str(table)), probes.get(table)) for table in tables]
    except SyncError as error:
        if isinstance(error, TransientError) and not isinstance(error, LockTimeoutError):
            raise
    # One table that is locked, or was dropped just now, must not hide the condition of the others.
    half = len(tables) // 2
    if not half:
        return []
    return _inspect(ledger, tables[:half], records) + _inspect(ledger, tables[half:], records)
