"""Before a merge, asks the source whether ab100 is a second row beside the stored AB100, or that row's new key."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from pipelines.common.names import command
from pipelines.config import verify_settings
from pipelines.config.modes import CheckMode
from pipelines.config.parameters import Window
from pipelines.destinations import collisions
from pipelines.destinations.collisions import KeyChange, Variant
from pipelines.destinations.staging import shape_for_staging
from pipelines.destinations.strategy import PublishStrategy, choose
from pipelines.engines.destination import Access
from pipelines.operations.sync.chunk import source_of_load
from pipelines.operations.sync.plan import Plan, TableLoad
from pipelines.operations.sync.planner import Planner, plan_key_load
from pipelines.operations.sync.relay import columns_to_decode
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.sources import decoded_rows
from pipelines.operations.sync.spec import LoadSpec, pipeline_spec
from pipelines.runs.attempt import Attempt

# The changed keys are held in memory while the source's keys are read.
_MOST_CHANGES = 100_000


def check_key_collisions(attempt: Attempt, spec: LoadSpec, plan: Plan) -> list[str]:
    """Raises if the source has both keys. Gives a warning where it cannot tell.

    Call it before the publish transaction, so that the table is not locked while the source is read.
    """
    key, changes = _key_changes(attempt, spec, plan.main)
    if not changes:
        return []
    columns = collisions.loose_columns(plan.main.mapping, key)
    doubtful = _ask_source(attempt, spec, plan, key, changes) if spec.reads_a_database else changes
    warnings = [collisions.describe_change(plan.main.mapping.table, columns, change) for change in doubtful[:1]]
    if len(changes) == _MOST_CHANGES:
        warnings.append(
            f"Only the first {_MOST_CHANGES:,} keys that differ from their stored form were looked up in the source. "
            f"Run `{command('verify', attempt.run.pipeline)}` to check the rest."
        )
    return warnings


def _key_changes(attempt: Attempt, spec: LoadSpec, load: TableLoad) -> tuple[Sequence[str], list[KeyChange]]:
    if not attempt.run.rows_staged:
        return (), []
    mapping, staging = load.mapping, attempt.run.staging_of(load.name)
    merges = load.strategy in (PublishStrategy.MERGE, PublishStrategy.MERGE_AND_DELETE)
    # A full refresh has staged every key, and removes the stored rows that are not among them.
    if not merges or mapping.creates or spec.replaces_everything:
        return (), []
    # With no matchColumns, a refresh by key takes a unique key of the table.
    loose = collisions.loose_columns(mapping, mapping.key or mapping.names)
    if not loose:
        return (), []
    with attempt.transaction(Access.READ) as tx:
        session = tx.destination
        session.limit_lock_waits(attempt.config.settings.lock_wait_seconds)
        table = session.inspect(mapping.table)
        # The publish reports a table that was dropped or altered during the run.
        if table is None:
            return (), []
        key = choose(session, table, mapping, spec.mode, spec.destination).key
        collations = {column.name: column.collation for column in table.columns}
        if any(collations.get(one.name, "") != one.collation for one in mapping.columns if one.name in key):
            return (), []
        with session.maintenance.looking_up(table, key, attempt.run.rows_staged):
            return key, collisions.key_changes(session, table, staging, mapping, key, _MOST_CHANGES)


def _ask_source(
    attempt: Attempt, spec: LoadSpec, plan: Plan, key: Sequence[str], changes: list[KeyChange]
) -> list[KeyChange]:
    """Gives the changes that the source's keys do not explain."""
    spec = pipeline_spec(replace(spec.request, mode=CheckMode.VERIFY), spec.pipeline)
    if not spec.destination.match_columns:
        return changes
    # The run's snapshot ended with its last chunk. The question is which keys the source has, at whatever moment.
    planner, scope = Planner.of(attempt), replace(plan.scope, snapshot=None)
    every_key = replace(spec, query=verify_settings.every_key_query(spec.pipeline))
    load, _ = plan_key_load(planner, every_key, scope, Window(None, None))
    if set(load.mapping.key) != set(key):
        return changes
    columns = collisions.loose_columns(plan.main.mapping, key)
    loose = [column.name for column in columns]
    # This maps each variant in question to the source's keys that have it, by the values of their other columns.
    found: dict[Variant, dict[str, dict[str, Any]]] = {variant: {} for change in changes for variant in change}
    for row in _source_keys(attempt, planner, spec, scope, load):
        keys = found.get(collisions.variant(columns, [row[name] for name in loose]))
        if keys is not None:
            keys[repr([row[name] for name in key if name not in loose])] = row
    for stored, staged in dict.fromkeys(changes):
        if shared := found[stored].keys() & found[staged].keys():
            rest = min(shared)
            raise collisions.collision_error(plan.main.mapping.table, found[stored][rest], found[staged][rest])
    # A query that lets rows age out may hide the stored key, and so may one that does not even return the staged key.
    if verify_settings.hidden_window(spec.pipeline):
        return changes
    return [change for change in changes if not found[change.staged]]


def _source_keys(
    attempt: Attempt, planner: Planner, spec: LoadSpec, scope: Scope, load: TableLoad
) -> Iterator[dict[str, Any]]:
    """Gives the source's keys in the form in which they would be staged."""
    chain = planner.chain(load.transformer_configs, load.source_columns)
    decoded = columns_to_decode(load, chain)
    with closing(source_of_load(attempt.config, attempt.ledger, spec, scope, load)) as source:
        attempt.reads_from(source)
        for batch in source.batches(load.source_columns, None, spec.entry.batch_rows):
            attempt.check()
            rows = decoded_rows(source, batch, decoded)
            for transformer in chain.transformers:
                transformer.apply(rows)
            shape_for_staging(rows, load.mapping, attempt.ledger.engine)
            yield from rows.batch().to_pylist()
