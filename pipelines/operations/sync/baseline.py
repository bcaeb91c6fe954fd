"""Adopts a table that something else has filled, so that it needs no full load."""

from dataclasses import asdict, replace
from datetime import datetime
from itertools import chain
from typing import Any

from pipelines.common.names import command
from pipelines.config.config import Config
from pipelines.config.parameters import in_zone
from pipelines.destinations.table_condition import condition_of, record_table
from pipelines.engines.catalog import TableName
from pipelines.errors import TableBusyError, UsageError
from pipelines.ledger import Transaction
from pipelines.ledger.activity import Change
from pipelines.ledger.pipeline_state import PipelineState, RunSummary
from pipelines.operations.sync.completeness import complete_basis
from pipelines.operations.sync.fingerprint import fingerprint_of
from pipelines.operations.sync.known_schema import KnownSchema
from pipelines.runs.owners import ledger_of, owners_of, record_tables_of, tables_of, with_members


def baseline(config: Config, name: str, at: datetime) -> datetime:
    """Takes the user's word that the table is complete up to this moment, under today's definition.

    For a group, it adopts the tables of all members or of none.
    """
    ledger = ledger_of(config, name)
    watermark = in_zone(at, config.timezone(config.entries[name].source_connection))
    with ledger.reading() as tx:
        tables = {pipeline: _tables_to_adopt(config, tx, pipeline) for pipeline in config.members_of(name) or [name]}
        if watermark > tx.ledger.now():
            raise UsageError(
                f"{name}: {watermark.isoformat()} is in the future, so changes until then would be missed."
            )
    ledger.migrate()
    with ledger.transaction() as tx:
        # This comes before any lock, since a group's publish takes these locks in another order.
        for table in chain.from_iterable(tables.values()):
            if holder := tx.ledger.runs.holder(str(table)):
                raise TableBusyError(f"{name}: run {holder.id} holds {table}, and would move the watermark again.")
        for owner in owners_of(config, tx.destination, with_members(config, [name])).values():
            state = tx.ledger.states.lock(owner.pipeline, owner.destination)
            tx.ledger.states.update(
                state,
                config_id=owner.config_id,
                watermark=watermark,
                full_load_at=tx.ledger.now(),
                backfill=state.backfill and state.backfill.superseded(),
                summary=vars(replace(RunSummary.of(tx.ledger.runs, state, owner), failing={})),
                **_record_tables(config, tx, state, tables.get(owner.pipeline, [])),
            )
        tx.ledger.activity.record(Change.BASELINE, name, f"complete up to {watermark.isoformat(' ')}")
    return watermark


def _tables_to_adopt(config: Config, tx: Transaction, pipeline: str) -> list[TableName]:
    named = record_tables_of(config, tx.destination, [pipeline]).get(pipeline)
    named = named or [tables_of(config, tx.destination, [pipeline])[pipeline]]
    tables = [table for table in named if tx.destination.exists(table)]
    if not tables:
        raise UsageError(f"{pipeline}: there is no table {named[0]} to adopt. Run `{command('sync', pipeline)}`.")
    return tables


def _record_tables(config: Config, tx: Transaction, state: PipelineState, tables: list[TableName]) -> dict[str, Any]:
    """Gives what the entry's state must say of its tables. A group has none of its own."""
    if not tables:
        return {}
    entry = config.entries[state.pipeline]
    records = [record_table(tx, condition_of(tx, table)) for table in tables]
    basis = complete_basis(entry, fingerprint_of(config, entry))
    generations = {record.name: record.generation for record in records}
    schema = asdict(KnownSchema.of(state.on(records[0].name).basis).with_every_row_read())
    return {"destination": records[0].name, "basis": replace(basis, generations=generations, schema=schema)}
