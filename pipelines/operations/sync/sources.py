"""Builds the source that a load reads, and converts its batches where no row may be rejected."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

import pyarrow as pa

from pipelines.common import codec
from pipelines.config.config import Config
from pipelines.config.modes import SyncMode
from pipelines.config.sources import AnySourceConfig, FileSourceConfig, RestSourceConfig, SourceConfig
from pipelines.config.table_query import TableQuery
from pipelines.config.variables import expanded_address
from pipelines.engines.catalog import Table, TableName
from pipelines.engines.registry import engine_for
from pipelines.errors import ConfigError, SyncError
from pipelines.files.formats.base import position_of, without_position
from pipelines.ledger import Ledger, Transaction, ledger_for
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.spec import LoadSpec, state_on
from pipelines.sources.base import Source
from pipelines.sources.expected_columns import ExpectedColumns
from pipelines.sources.inference import ColumnInference, TextDecoder
from pipelines.sources.query import QuerySource, RejectedSource
from pipelines.sources.table import TableSource
from pipelines.values.convert import convert
from pipelines.values.rows import Rows
from pipelines.values.types import Column

# A read that no batchRows setting applies to takes batches of this size.
DEFAULT_BATCH_ROWS = 50_000
# These steps may keep a value that they are given out of the table.
_HIDING = ("python", "hash", "mask")


def source_for(config: Config, spec: LoadSpec, scope: Scope, *, last_read: bool = False) -> Source:
    """Whatever is fetched over HTTP is cached until the source is opened with `last_read`."""
    expect = cache(lambda: expected_columns(config, spec))
    query = _table_query_of(spec) or spec.query
    return build_source(config, spec.request.table, spec.source, query, scope, expect, last_read=last_read)


def _table_query_of(spec: LoadSpec) -> TableQuery | None:
    """Gives None if the spec's query is not one that source.table stands for."""
    by_mode = [spec.pipeline.table_query_in(mode) for mode in SyncMode] if spec.reads_a_database else []
    return next((table for table in by_mode if table and table.sql() == spec.query), None)


def query_to_store(spec: LoadSpec, source: Source) -> str:
    """Gives the query for the plan, in which a table's names are as the source has them."""
    return source.query if isinstance(source, TableSource) else spec.query


def build_source(
    config: Config,
    name: str,
    source: AnySourceConfig,
    query: str | TableQuery,
    scope: Scope,
    expect: Callable[[], ExpectedColumns],
    *,
    last_read: bool = False,
) -> Source:
    if isinstance(source, SourceConfig):
        engine = engine_for(config, source.connection)
        if isinstance(query, TableQuery):
            return TableSource(name, engine, query, scope.values, scope.zone, source.command_timeout, scope.snapshot)
        return QuerySource(name, engine, query, scope.values, scope.zone, source.command_timeout, scope.snapshot)
    key = name, scope.planned_at, codec.dumps(scope.values)
    if isinstance(source, RestSourceConfig):
        # httpx is slow to import.
        from pipelines.sources.rest.source import RestSource

        return RestSource(f"Rest:{name}", source, config.folder, scope.values, expect, key, keep=not last_read)
    # The file formats are imported only for a source that has files, so that a query's sync starts sooner.
    from pipelines.files import storage
    from pipelines.sources.file import FileSet, FileSource, StoredFiles

    files: FileSet
    if scope.file:
        files = StoredFiles(storage.area(config, scope.file.area) / scope.file.path, name=scope.file.name)
    elif re.match(r"(?i)https?://", url := expanded_address(source.path, "source.path", config.folder)):
        from pipelines.sources.download import file_at

        files = file_at(url, source.auth, config.folder, key, keep=not last_read)
    else:
        files = StoredFiles(storage.place(config, source.path, "source.path"), str(config.folder))
    return FileSource(f"File:{name}", files, source, expect)


def template_table(tx: Transaction, name: str | None) -> Table | None:
    table = tx.destination.inspect(tx.destination.resolve(TableName.parse(name))) if name else None
    if name and table is None:
        raise ConfigError(f'There is no template table "{name}".')
    return table


def expected_columns(config: Config, spec: LoadSpec) -> ExpectedColumns:
    assert isinstance(spec.source, FileSourceConfig | RestSourceConfig)
    ledger = ledger_for(config, spec.entry.destination_connection)
    has_ledger = ledger.exists()
    with ledger.reading() as tx:
        name = tx.destination.resolve(TableName.parse(spec.destination.table))
        table = None if spec.request.recreates else tx.destination.inspect(name)
        template = template_table(tx, spec.template)
        remembered = state_on(tx, spec, name).source_columns if has_ledger and table else None
    return ExpectedColumns(
        spec.source.columns,
        spec.transformers,
        table,
        template,
        remembered or {},
        spec.entry.lineage_column,
        tolerates_rejects=bool(spec.entry.max_rejected),
        ignores_new_columns=table is not None and spec.destination.on_new_column == "ignore",
        hides_values=spec.entry.keep_rejected == "keys" or any(step.type in _HIDING for step in spec.transformers),
    )


def rejected_source(
    config: Config, ledger: Ledger, spec: LoadSpec, columns: Sequence[Column], ids: Sequence[str]
) -> RejectedSource:
    source = spec.source
    decoder = engine_for(config, source.connection) if isinstance(source, SourceConfig) else TextDecoder()
    return RejectedSource(spec.request.table, decoder, ledger, columns, ids)


def columns_for_replay(config: Config, spec: LoadSpec, rejected: RejectedSource) -> list[Column]:
    """Text takes today's types and settings, since a replay follows a fix to those."""
    source, columns = spec.source, rejected.columns()
    if isinstance(source, SourceConfig):
        return columns
    return ColumnInference(source, expected_columns(config, spec)).retyped(columns)


def decoded_rows(
    source: Source,
    batch: pa.RecordBatch,
    columns: Collection[Column],
    hidden: Collection[str] = (),
    or_null: Collection[str] = (),
) -> Rows:
    """Parses these columns of a source's batch. No message shows a value of a `hidden` column."""
    rows = Rows.of(without_position(batch))
    rows.hidden = hidden
    rows.decode(columns, source.engine.decode, or_null)
    return rows


def converted_batch(batch: pa.RecordBatch, rows: Rows, columns: Sequence[Column], advice: str) -> pa.RecordBatch:
    """Gives the batch's decoded rows as these columns. Raises for the first row with a value that does not fit."""
    arrays = [
        rows.converted(one.origin or one.name, partial(convert, target=one.type), f" ({one.type})") for one in columns
    ]
    if rows.rejected:
        row = min(rows.rejected)
        raise SyncError(f"{position_of(batch, row)}{rows.rejected[row].reason}. {advice}.")
    return pa.record_batch(arrays, [column.name for column in columns])
