"""Turns the keys of a source's rows into those of the table, so that a publish can delete the rows that are gone."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from pipelines.common import names
from pipelines.common.arrow import packed, unpacked
from pipelines.config.transformers import AnyTransformerConfig, PythonConfig
from pipelines.destinations.keys import KeySet, describe_key, stage_key_batches, write_possible
from pipelines.destinations.staging import StagingTable, key_of, shape_for_staging
from pipelines.destinations.strategy import PublishStrategy
from pipelines.errors import SyncError
from pipelines.ledger import Transaction
from pipelines.operations.sync.lookups import planned_chain
from pipelines.operations.sync.plan import TableLoad
from pipelines.operations.sync.relay import columns_to_decode
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import ChunkResult
from pipelines.sources.base import Decoder
from pipelines.transformers import Chain
from pipelines.values.rows import Rows
from pipelines.values.types import Column, Kind

_KEYS_PER_PAGE = 50_000


def source_key(load: TableLoad, chain: Chain) -> list[Column]:
    """Gives the source's columns from which the table's key is made, or raises if it is made of anything else."""
    steps, needed = _key_steps(load, chain)
    if load.mapping.newest_by and any(step.type != "columnRename" and step.type != "drop" for step in steps):
        raise SyncError(
            "With newestBy, rows whose keys differ in the source may be one row of the table, and source.changes "
            "would read them apart. Convert the matchColumns in the query, and not with a transformer."
        )
    key = [column for column in load.source_columns if column.name in needed]
    if load.mapping.merges_collisions and any(column.type.kind is Kind.TEXT for column in key):
        raise SyncError(
            'With onKeyCollision "merge", several keys of the source are one row of the table, and source.changes '
            'would delete that row when one of them goes. Make those keys equal in a query, and use "fail".'
        )
    return key


def _key_steps(load: TableLoad, chain: Chain) -> tuple[list[AnyTransformerConfig], set[str]]:
    wanted = [one.source for one in load.mapping.placements if one.column.name in load.mapping.key]
    kept = chain.kept(wanted)
    for transformer, outputs in zip(chain.transformers, kept[1:], strict=True):
        if transformer.decides_rows and (made := sorted(outputs - transformer.input.keys())):
            raise SyncError(
                f"{transformer.name} makes the match column {names.listing(made)}, so the key of a deleted row could "
                "not be worked out. Select that column in the source's query, or match on the source's own key."
            )
    steps = [one.narrowed(outputs) for one, outputs in zip(chain.transformers, kept[1:], strict=True)]
    return [step for step in steps if step], kept[0]


def keys_of_load(load: TableLoad, name: str = "") -> TableLoad:
    """Gives a load whose staging table has only the key of this one. `SourceKeys.stage` fills it."""
    by_name = {one.column.name: one for one in load.mapping.placements}
    mapping = replace(load.mapping, placements=tuple(by_name[column] for column in load.mapping.key), checks=())
    return replace(load, mapping=mapping, strategy=PublishStrategy.COMPARE, name=name, keys_only=True, relays=False)


class SourceKeys:
    """Takes batches with the raw values of `columns`, as the source gave them."""

    def __init__(self, attempt: Attempt, load: TableLoad, decoder: Decoder) -> None:
        self._attempt, self._decoder, folder = attempt, decoder, attempt.config.folder
        chain = planned_chain(attempt, load)
        self.columns = source_key(load, chain)
        # Its key encrypts the sums that checksum stores.
        self.hash = chain.hashes[0] if chain.hashes else None
        self._functions = [step.function for step in load.transformer_configs if isinstance(step, PythonConfig)]
        # A function may leave a row out, so a row that the source still has may be gone from the table.
        self.may_leave_rows_out = bool(self._functions)
        self.chain = Chain(_key_steps(load, chain)[0], self.columns, folder)
        self.mapping = keys_of_load(load).mapping
        key_load = replace(load, source_columns=tuple(self.columns), mapping=self.mapping)
        # A column that goes in as it came is in the form of the whole load only if it is decoded as it is there.
        decoded = {one.name for one in [*columns_to_decode(load, chain), *columns_to_decode(key_load, self.chain)]}
        self._decoded = [column for column in self.columns if column.name in decoded]

    def shaped(self, batch: pa.RecordBatch) -> Rows:
        rows = Rows.of(batch.select([column.name for column in self.columns]))
        rows.decode(self._decoded, self._decoder.decode)
        for transformer in self.chain.transformers:
            transformer.apply(rows)
        shape_for_staging(rows, self.mapping, self._attempt.ledger.engine)
        return rows

    def _as_staged(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Leaves out a key that does not fit, since no row of the table can have it."""
        rows = self.shaped(batch)
        keys = rows.batch()
        return keys.filter(pa.array([row not in rows.rejected for row in range(len(keys))])) if rows.rejected else keys

    def check_unchanged(self, batch: pa.RecordBatch, rows: Rows) -> None:
        """Takes a source's batch and its transformed rows. Only the source's key is known of a row that is gone."""
        if not self._functions:
            return
        given = {repr(key) for key in self._as_staged(batch).to_pylist()}
        for row, key in enumerate(rows.batch().select(self.mapping.names).to_pylist()):
            if row not in rows.rejected and repr(key) not in given:
                shown = describe_key(key_of(rows, row, self.mapping) or key)
                raise SyncError(
                    f"{names.listing(self._functions)} gives the key {shown}, which no row of the source has. "
                    "With source.changes, a function must leave the matchColumns as they are."
                )

    def stage(self, tx: Transaction, load: TableLoad, batches: Iterable[pa.RecordBatch]) -> ChunkResult:
        session, staging = tx.destination, self._attempt.run.staging_of(load.name)
        table = session.staging.begin_load(staging)
        staged = sum(write_possible(session, table, self.mapping.columns, self._as_staged(one)) for one in batches)
        session.staging.end_load(staging)
        return ChunkResult(rows_staged=staged, adds_to_totals=False)

    def record_removed(self, tx: Transaction, batches: Iterable[pa.RecordBatch]) -> None:
        """Call it once, after `chunk.stage`. The publish deletes these keys, except those that some chunk has read."""
        attempt = self._attempt
        pages = (batch[at : at + _KEYS_PER_PAGE] for batch in batches for at in range(0, len(batch), _KEYS_PER_PAGE))
        for number, page in enumerate(pages):
            attempt.check()
            if len(keys := self._as_staged(page)):
                tx.ledger.removed_keys.add(attempt.run.id, attempt.job.number, number, packed(keys))


def removed_keys(tx: Transaction, run_id: str, staged: StagingTable) -> KeySet | None:
    """Moves the keys that the run's chunks have recorded into a work table. Gives None if there are none."""
    batches = (batch for page in tx.ledger.removed_keys.pages(run_id) for batch in unpacked(page).to_batches())
    keys = stage_key_batches(tx.destination, staged.new_work_table(), staged.columns(staged.mapping.key), batches)
    if keys:
        tx.ledger.removed_keys.discard(run_id)
    return keys
