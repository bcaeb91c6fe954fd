"""Asks the destination's ledger which tables a copy may replace, and which names its pipelines may have."""

from collections.abc import Iterator
from typing import NamedTuple

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.destinations.table_condition import TableCondition, condition_of
from pipelines.ledger import Transaction, ledger_for
from pipelines.ledger.pipeline_state import PipelineState
from pipelines.operations.sync.fingerprint import DATABASE, differences, fingerprint_of
from pipelines.runs.owners import config_id, owners_on, tables_of

# These parts of a fingerprint say where the rows come from.
_ORIGIN = {DATABASE, "source table", "source settings"}


class Ownership(NamedTuple):
    tables: list[str]
    # There is a sentence for each table that only --force may replace.
    obstacles: list[str]
    # An entry of one of these names would take over the state of another config's entry.
    taken_names: list[str]


def ownership_of(config: Config) -> Ownership:
    found = Ownership([], [], [])
    with ledger_for(config, config.settings.default_destination).reading_if_any() as (tx, has_ledger):
        tx.destination.limit_lock_waits(config.settings.lock_wait_seconds)
        tables = tables_of(config, tx.destination, config.pipelines)
        for name, table in tables.items():
            found.tables.append(str(table))
            condition = condition_of(tx, table, has_ledger=has_ledger)
            writers = list(_writers(tx, condition)) if has_ledger else []
            if obstacle := _obstacle(config, name, tx, condition, writers):
                found.obstacles.append(f'Table "{table}" {obstacle}.')
        if has_ledger:
            owners, states = owners_on(config, tables, config.synced), tx.ledger.states.of(dict.fromkeys(config.synced))
            found.taken_names.extend(name for name in owners if _is_taken(states[name], owners[name].destination))
    return found


def _writers(tx: Transaction, table: TableCondition) -> Iterator[PipelineState]:
    """Leaves out a pipeline whose rows another has since replaced."""
    record = table.record
    for state in tx.ledger.states.published_to(str(table.name)):
        generation = state.basis.generations.get(str(table.name), 0) if state.basis else 0
        if not (record and record.last_loss and record.last_loss.is_total and generation < record.generation):
            yield state


def _obstacle(
    config: Config, name: str, tx: Transaction, table: TableCondition, writers: list[PipelineState]
) -> str | None:
    if table.probe is None:
        return None
    if configured := [state.pipeline for state in writers if state.config_id != config_id(config)]:
        return f"belongs to a config, whose pipeline {names.listing(configured)} keeps it in step"
    if table.is_empty:
        return None
    if not writers or _may_be_another_table(tx, table):
        return "has rows that no copy put there"
    fingerprint = fingerprint_of(config, config.pipelines[name])
    if any(not one.basis or _ORIGIN.intersection(differences(one.basis.fingerprint, fingerprint)) for one in writers):
        return "was copied from another source"
    return None


def _may_be_another_table(tx: Transaction, table: TableCondition) -> bool:
    if not (table.new_loss and table.record and table.probe):
        return False
    # Where a new table can get the identity of a dropped one, a loss of rows is the only sign.
    return table.record.identity != table.probe.identity or tx.destination.dialect.capabilities.renumbers_tables


def _is_taken(state: PipelineState, table: str | None) -> bool:
    """States of one name are told apart by their tables. But some have none yet, and a pause is inherited."""
    has_no_table = state.destination is None and (state.has_published or state.summary is not None)
    return state.destination != table and (state.paused or has_no_table)
