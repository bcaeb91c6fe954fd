"""Asks the destination's ledger which tables a copy may replace, and which names its pipelines may have."""

from collections.abc import Iterator
from typing import NamedTuple

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.config.models import PipelineConfig
from pipelines.config.sources import FileSourceConfig
from pipelines.destinations.table_condition import TableCondition, condition_of
from pipelines.discovery.copy.request import QUERY_VARIABLE
from pipelines.ledger import Transaction, ledger_for
from pipelines.ledger.pipeline_state import PipelineState
from pipelines.operations.sync.fingerprint import DATABASE, differences, fingerprint_of
from pipelines.runs.owners import config_id, owners_on, tables_of

# These parts of a fingerprint say where the rows come from.
_ORIGIN = {DATABASE, "source table", "source settings"}


class Ownership(NamedTuple):
    tables: list[str]
    existing: list[str]
    # There is a sentence for each table that only --force may replace.
    obstacles: list[str]
    # An entry of one of these names would take over the state of another config's entry, or of another source's copy.
    taken_names: list[str]


def ownership_of(config: Config) -> Ownership:
    found = Ownership([], [], [], [])
    with ledger_for(config, config.settings.default_destination).reading_if_any() as (tx, has_ledger):
        tx.destination.limit_lock_waits(config.settings.lock_wait_seconds)
        tables = tables_of(config, tx.destination, config.pipelines)
        for name, table in tables.items():
            found.tables.append(str(table))
            condition = condition_of(tx, table, has_ledger=has_ledger)
            if condition.probe:
                found.existing.append(str(table))
            writers = list(_writers(tx, condition)) if has_ledger else []
            if obstacle := _obstacle(config, name, tx, condition, writers):
                found.obstacles.append(f'Table "{table}" {obstacle}.')
        if has_ledger:
            owners = owners_on(config, tables, config.synced)
            states = tx.ledger.states.of({name: owner.destination for name, owner in owners.items()})
            found.taken_names.extend(name for name, state in states.items() if _is_taken(config, name, state))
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
    if any(_has_other_source(config, name, state) for state in writers):
        return "was copied from another source"
    if _has_hidden_query(config.pipelines[name]):
        return "may have been copied from another source, since the query of a URL is not recorded"
    return None


def _has_other_source(config: Config, name: str, state: PipelineState) -> bool:
    # A feed has no fingerprint, and neither has a state of an old format.
    if not (state.basis and state.basis.fingerprint):
        return state.has_published
    changed = differences(state.basis.fingerprint, fingerprint_of(config, config.pipelines[name]))
    return not _ORIGIN.isdisjoint(changed)


def _has_hidden_query(pipeline: PipelineConfig) -> bool:
    return isinstance(pipeline.source, FileSourceConfig) and pipeline.source.path.endswith(f"${{{QUERY_VARIABLE}}}")


def _may_be_another_table(tx: Transaction, table: TableCondition) -> bool:
    if not (table.new_loss and table.record and table.probe):
        return False
    # Where a new table can get the identity of a dropped one, a loss of rows is the only sign.
    return table.record.identity != table.probe.identity or tx.destination.dialect.capabilities.renumbers_tables


def _is_taken(config: Config, name: str, state: PipelineState) -> bool:
    """States of one name are told apart by their tables. But some have none yet, and a pause is inherited.

    Under another source's state, the columns that only that source had would count as dropped and keep their values.
    """
    if state.destination is None:
        return state.paused or state.has_published or state.summary is not None
    inherits_pause = state.paused and not state.has_published
    return inherits_pause or (name in config.pipelines and _has_other_source(config, name, state))
