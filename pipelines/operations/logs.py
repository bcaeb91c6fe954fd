"""Says which slots a config has in its sources, which of them its pipelines still use, and removes them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from pipelines.common.names import command
from pipelines.config.changes import LogChanges
from pipelines.config.config import Config
from pipelines.engines.registry import engine_for
from pipelines.engines.source_log import LogPosition
from pipelines.errors import TableBusyError
from pipelines.ledger import Ledger, Transaction
from pipelines.ledger.activity import Change
from pipelines.ledger.pipeline_state import PipelineState, RunSummary
from pipelines.ledger.runs import Run
from pipelines.ledger.source_slots import SlotRecord, SlotUse
from pipelines.operations.sync.changes.log_names import slot_name
from pipelines.runs.owners import config_id, ledger_of, tables_of

# A copy of this config in another folder counts as another config for so long after it last showed that it has a slot.
_COPY_IS_LIVE = timedelta(hours=1)


@dataclass(frozen=True)
class Slot:
    """A slot that a ledger knows, as one config sees it."""

    record: SlotRecord
    ledger: str
    # These pipelines of the config use it.
    users: tuple[str, ...] = ()
    # This has the position of each user that has one.
    positions: Mapping[str, LogPosition] = field(default_factory=dict)
    # The earliest of the positions was reached at this time.
    read_at: datetime | None = None
    is_of_another_config: bool = False

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def connection(self) -> str:
        return self.record.connection

    @property
    def owner(self) -> str:
        return self.record.use.owner

    @property
    def is_left_behind(self) -> bool:
        return self.record.use.creates_slot and not (self.users or self.is_of_another_config)


def reads_log(config: Config, name: str) -> bool:
    return name in config.pipelines and isinstance(config.pipelines[name].changes, LogChanges)


def record_slot(config: Config, pipeline: str) -> None:
    """Call it before the slot is created, so that even the slot of a run that never publishes is known."""
    users = [name for name in config.members_of(config.group_of(pipeline) or "") if reads_log(config, name)]
    with ledger_of(config, pipeline).transaction() as tx:
        tables = {name: str(table) for name, table in tables_of(config, tx.destination, users or [pipeline]).items()}
        connection = config.pipelines[pipeline].source_connection
        use = _use_by(config, tables, engine_for(config, connection).has_slots)
        tx.ledger.source_slots.record_use(slot_name(config, pipeline), connection, use)


def _use_by(config: Config, tables: dict[str, str], creates_slot: bool) -> SlotUse:
    first = next(iter(tables))
    return SlotUse(config.group_of(first) or first, tables, config_id(config), _entries(config), creates_slot)


def _entries(config: Config) -> list[str]:
    named = (f"{name}\0{entry.destination.table}" for name, entry in config.table_entries.items())
    return [hashlib.sha256(text.encode()).hexdigest()[:10] for text in named]


def _states(config: Config, tx: Transaction, names: Sequence[str]) -> tuple[dict[str, str], dict[str, PipelineState]]:
    tables = {name: str(table) for name, table in tables_of(config, tx.destination, names).items()}
    return tables, tx.ledger.states.of(tables)


def _position_of(state: PipelineState) -> LogPosition:
    position = state.basis and state.basis.position
    return position if position and position["type"] == "log" else {}


def slots_in(config: Config, ledger: Ledger) -> list[Slot]:
    """Reads only the ledger, which must exist. The record of a slot that is in use says who uses it at present."""
    pipelines = [name for name, one in config.pipelines.items() if one.destination_connection == ledger.connection]
    readers = [name for name in pipelines if reads_log(config, name)]
    with ledger.reading() as tx:
        records = tx.ledger.source_slots.all()
        if not records:
            return []
        tables, states = _states(config, tx, readers)
        wanted = {name: slot_name(config, name) for name in readers}
        found = []
        for record in records:
            users = [
                one
                for one in readers
                if record.name == wanted[one] or _goes_on(config, record, states[one], tables[one])
            ]
            if not users:
                was_ours = _was_ours(config, tx, pipelines, record)
                found.append(Slot(record, ledger.connection, is_of_another_config=not was_ours))
                continue
            placed = {one: states[one] for one in users if _position_of(states[one]).get("slot") == record.name}
            use = _use_by(config, {one: tables[one] for one in users}, record.use.creates_slot)
            positions = {one: _position_of(state)["at"] for one, state in placed.items()}
            read_at = min((state.watermark for state in placed.values() if state.watermark), default=None)
            found.append(Slot(replace(record, use=use), ledger.connection, tuple(users), positions, read_at))
    return found


def _goes_on(config: Config, record: SlotRecord, state: PipelineState, table: str) -> bool:
    """The workers may reach the destination by another address than this process, and so give the slot another name."""
    name, position = state.pipeline, _position_of(state)
    owner, connection = config.group_of(name) or name, config.pipelines[name].source_connection
    if (owner, connection) != (record.use.owner, record.connection):
        return False
    return (
        position["slot"] == record.name
        if position
        else record.use.tables.get(name) == table and not state.has_published
    )


def _was_ours(config: Config, tx: Transaction, pipelines: Sequence[str], record: SlotRecord) -> bool:
    """A path alone cannot say so. A config may move, and configs on different machines may have the same path."""
    shares_entries = not set(record.use.entries).isdisjoint(_entries(config))
    if record.use.config_id != config_id(config):
        return shares_entries and record.used_at < tx.ledger.now() - _COPY_IS_LIVE
    if shares_entries:
        return True
    tables, states = _states(config, tx, pipelines)
    if not set(tables.values()).isdisjoint(record.use.tables.values()):
        return True
    # If an entry had run by then, and the slot's config did not have it, they are two configs.
    started = [RunSummary(**state.summary).first_started_at for state in states.values() if state.summary]
    return not any(moment and moment < record.used_at for moment in started)


def refuse_if_in_a_run(ledger: Ledger, slot: Slot) -> None:
    with ledger.reading() as tx:
        running = tx.ledger.runs.running()
        for run in running:
            parts = tx.ledger.runs.members(run) if run.is_group else [run]
            if any(_is_using(part, slot) for part in parts):
                raise TableBusyError(
                    f"The {run.mode} run {run.id[:8]} of {run.pipeline} is using {slot.name}, so it was not removed. "
                    f"Run `{command('pause', run.pipeline)}`, and wait for that run or cancel it."
                )


def _is_using(run: Run, slot: Slot) -> bool:
    scope = (run.plan or {}).get("scope") or {}
    if position := scope.get("next_position") or scope.get("position"):
        return bool(position.get("slot") == slot.name)
    changes = run.request.get("pipeline", {}).get("source", {}).get("changes") or {}
    return changes.get("type") == "log" and run.pipeline in slot.record.use.tables


def forget(ledger: Ledger, slot: Slot) -> None:
    """Takes away the positions too, so that a slot which was removed on purpose raises no alert of a lost one."""
    with ledger.transaction() as tx:
        for pipeline, table in slot.record.use.tables.items():
            if _position_of(tx.ledger.states.get(pipeline, table)).get("slot") == slot.name:
                state = tx.ledger.states.lock(pipeline, table)
                tx.ledger.states.update(state, basis=state.basis and replace(state.basis, position=None))
        tx.ledger.source_slots.forget(slot.name, slot.connection)
        tx.ledger.activity.record(Change.REMOVE_SLOT, slot.owner, f"{slot.name} in {slot.connection}")
