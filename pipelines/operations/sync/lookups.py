"""Loads the reference data of lookups. A plan reads it once and keeps it in the ledger, where the chunks find it."""

import hashlib
from contextlib import closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa

from pipelines.common import codec, names
from pipelines.common.arrow import packed, unpacked
from pipelines.common.hiding import is_hiding
from pipelines.config import parameters
from pipelines.config.config import Config
from pipelines.config.parameters import Window
from pipelines.config.sources import SourceConfig
from pipelines.config.table_query import TableQuery
from pipelines.config.transformers import LookupConfig
from pipelines.engines.registry import engine_for
from pipelines.errors import ConfigError, SyncError, as_config_error
from pipelines.files.limits import MEBIBYTE
from pipelines.ledger import Transaction
from pipelines.operations.sync.plan import TableLoad
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.sources import DEFAULT_BATCH_ROWS, build_source, converted_batch, decoded_rows
from pipelines.runs.attempt import Attempt
from pipelines.sources.base import Source
from pipelines.sources.expected_columns import ExpectedColumns
from pipelines.transformers import Chain
from pipelines.transformers.lookup import LookupTable
from pipelines.values.convert import empty_array
from pipelines.values.rows import RowChecksum
from pipelines.values.types import Column, ColumnType, Kind

MOST_BYTES = 64 * MEBIBYTE


def _digest(lookup: LookupConfig) -> str:
    # A run that an earlier release planned has stored its lookups under a digest without these keys.
    is_query = isinstance(lookup.source, SourceConfig) and lookup.source.table is None
    left_out = {"source": {"table", "columns", "where"}} if is_query else None
    return hashlib.sha256(codec.dumps(lookup.model_dump(exclude=left_out)).encode()).hexdigest()


class LookupTables:
    """Holds the lookup tables that were loaded while planning."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._read: dict[str, LookupTable] = {}
        self._from_destination: set[str] = set()
        self.warnings: list[str] = []

    def __call__(self, lookup: LookupConfig) -> LookupTable:
        digest = _digest(lookup)
        if digest not in self._read:
            with as_config_error("lookup: "), closing(self._source(lookup)) as source:
                self._read[digest] = _read_whole(lookup, source)
                self.warnings += [f"lookup: {warning}" for warning in source.warnings]
            if self._config.destinations == [lookup.source.connection if lookup.source else lookup.connection]:
                self._from_destination.add(digest)
        return self._read[digest]

    def _source(self, lookup: LookupConfig) -> Source:
        source = lookup.source
        if source is None:
            table = engine_for(self._config, str(lookup.connection)).table_in_sql(str(lookup.table))
            source = SourceConfig(connection=str(lookup.connection), query=f"SELECT * FROM {table}")
        zone = self._config.timezone(source.connection)
        values = parameters.resolve(source.parameters, Window(None, None), {}, zone)
        scope = Scope(datetime.now(UTC), zone, Window(None, None), values, moves_mark=False)
        query: str | TableQuery
        if isinstance(source, SourceConfig):
            query, declared = source.table_query() or str(source.query), {}
        else:
            query, declared = "", source.columns
        # The pipeline may drop what it looks up, so no warning shows a value.
        expectation = ExpectedColumns(declared, expected=[*lookup.on.values(), *lookup.take], hides_values=True)
        return build_source(self._config, "lookup", source, query, scope, lambda: expectation)

    def store(self, tx: Transaction, run_id: str) -> None:
        """If reference data holds values that the pipeline drops, the ledger gets its checksum and no row."""
        for digest, reference in self._read.items():
            facts = {"types": codec.dumps({name: asdict(one) for name, one in reference.types.items()})}
            rows = reference.rows
            if reference.is_private and digest not in self._from_destination:
                facts["checksum"] = _checksum(reference)
                rows = rows.schema.empty_table()
            tx.ledger.lookups.keep(run_id, digest, packed(rows.replace_schema_metadata(facts)))


def planned_chain(attempt: Attempt, load: TableLoad) -> Chain:
    """Gives a job the transformers as the plan had them: with its reference data, and with its secret keys."""
    chain = Chain(load.transformer_configs, load.source_columns, attempt.config.folder, partial(stored_lookup, attempt))
    if chain.key_checks != load.key_checks:
        raise ConfigError(
            f"The key of hash on {attempt.job.worker or 'this machine'} is not the one with which the run was planned. "
            "Give every worker the same key, and sync again."
        )
    return chain


def stored_lookup(attempt: Attempt, lookup: LookupConfig) -> LookupTable:
    """Gives a chunk the table that the plan read. Where only its checksum was stored, it is read again and checked."""
    with attempt.ledger.reading() as tx:
        attempt.confirm(tx)
        rows = unpacked(tx.ledger.lookups.get(attempt.run.id, _digest(lookup)))
    facts = rows.schema.metadata
    if b"checksum" not in facts:
        return LookupTable(codec.decode(dict[str, ColumnType], codec.loads(facts[b"types"])), rows)
    table = LookupTables(attempt.config)(lookup)
    if _checksum(table) != facts[b"checksum"].decode():
        raise SyncError(f"lookup: {lookup.table or 'its source'} changed during the run. Sync again.")
    return table


def _checksum(reference: LookupTable) -> str:
    """The checksum does not depend on the order of the rows."""
    rows = reference.rows.sort_by([(name, "ascending") for name in reference.rows.column_names])
    checksum = RowChecksum(rows.num_columns)
    for batch in rows.to_batches():
        checksum.add(batch)
    return checksum.hexdigest()


def _read_whole(lookup: LookupConfig, source: Source) -> LookupTable:
    columns = {column.name: column for column in source.columns()}
    wanted = {
        name: columns[names.require(name, columns, wanted_by="it", place="the reference data")]
        for name in [*lookup.on.values(), *lookup.take]
    }
    types = {
        name: ColumnType(Kind.TEXT) if one.type.kind is Kind.ANY else replace(one.type, spelling=None)
        for name, one in wanted.items()
    }
    typed = [Column(name, types[name], origin=one.name) for name, one in wanted.items()]
    batches = [pa.record_batch({name: empty_array(one) for name, one in types.items()})]
    size = 0
    for batch in source.batches(list(columns.values()), None, DEFAULT_BATCH_ROWS):
        rows = decoded_rows(source, batch, set(wanted.values()), hidden=columns if is_hiding() else ())
        batches.append(converted_batch(batch, rows, typed, "Fix that value in the reference data"))
        size += batches[-1].nbytes
        if size > MOST_BYTES:
            raise SyncError(f"The reference data is above the limit of {MOST_BYTES >> 20} MiB. Join it in a query.")
    return LookupTable(types, pa.Table.from_batches(batches))
