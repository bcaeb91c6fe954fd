"""Works out a load and its chunks. Nothing here writes, so `plan` and `check --connect` show the real thing."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pipelines.common import names
from pipelines.common.sql_lexer import Sql
from pipelines.config import parameters
from pipelines.config.changes import CursorChanges
from pipelines.config.config import Config
from pipelines.config.parameters import Window
from pipelines.config.transformers import AnyTransformerConfig, DropConfig
from pipelines.destinations.conditions import check_conditions
from pipelines.destinations.mapping import TableMapper
from pipelines.destinations.soft_delete import find_flag, with_flag
from pipelines.destinations.strategy import PublishStrategy, choose
from pipelines.engines.destination import Access
from pipelines.engines.registry import engine_for
from pipelines.engines.sql.wrapping import Wrapping
from pipelines.errors import SyncError, TransientError
from pipelines.ledger import Ledger
from pipelines.operations.sync.backfill.stepping import Stepping, full_load_values
from pipelines.operations.sync.checks import validate_checks
from pipelines.operations.sync.empty_window import is_empty_window
from pipelines.operations.sync.known_schema import KnownSchema
from pipelines.operations.sync.lookups import LookupTables
from pipelines.operations.sync.not_null import never_null, set_by_other_pipelines
from pipelines.operations.sync.nulled import columns_in_conditions
from pipelines.operations.sync.plan import FromSource, Plan, PlannedRows, TableLoad, serialized
from pipelines.operations.sync.protection import (
    refuse_clear_new_columns,
    refuse_protected_cursor,
    refuse_protected_key,
    refuse_stored_column,
)
from pipelines.operations.sync.relay import relayed_if_possible
from pipelines.operations.sync.schema_changes import SchemaComparison, SchemaFindings, record_findings
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.snapshots import snapshot_warnings
from pipelines.operations.sync.sources import query_to_store, source_for
from pipelines.operations.sync.spec import LoadSpec
from pipelines.runs.attempt import Attempt
from pipelines.sources.base import Part, Source, Split
from pipelines.transformers import Chain
from pipelines.values.types import Column


@dataclass(frozen=True)
class ChunkedPlan:
    plan: Plan
    # There is one for each load.
    splits: list[Split]

    @property
    def ranges(self) -> list[Part | None]:
        return [part for split in self.splits for part in split.ranges]


def chunked_plan(spec: LoadSpec, scope: Scope, loads: Sequence[tuple[TableLoad, Split]], **rest: Any) -> ChunkedPlan:
    """Numbers the chunks of the loads, one load after the other."""
    numbered, planned_rows = [], []
    first_chunk = 1
    for load, split in loads:
        chunks = len(split.ranges)
        numbered.append(replace(load, first_chunk=first_chunk, last_chunk=first_chunk + chunks - 1))
        if split.bounds:
            planned_rows.append(PlannedRows(first_chunk, chunks, split.spacing, spec.entry.chunking.rows))
        first_chunk += chunks
    return ChunkedPlan(Plan(scope, tuple(numbered), tuple(planned_rows), **rest), [split for _, split in loads])


class Planner:
    """One planner serves all the loads of a plan, so that each lookup table is read once."""

    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        on_open: Callable[[Source], None] = lambda _: None,
        on_schema_change: Callable[[SchemaFindings], None] = lambda _: None,
        *,
        for_a_dba: bool = False,
        for_a_run: bool = False,
    ) -> None:
        """With `for_a_dba`, somebody else alters the tables, so what keeps this login from it is no error."""
        self.config, self.ledger, self._for_a_dba, self._for_a_run = config, ledger, for_a_dba, for_a_run
        self.lookups = LookupTables(config)
        self._on_open, self._on_schema_change = on_open, on_schema_change

    @classmethod
    def of(cls, attempt: Attempt) -> "Planner":
        on_schema_change = partial(record_findings, attempt)
        return cls(attempt.config, attempt.ledger, attempt.reads_from, on_schema_change, for_a_run=True)

    def open(self, spec: LoadSpec, scope: Scope) -> closing[Source]:
        source = source_for(self.config, spec, scope)
        self._on_open(source)
        return closing(source)

    def chain(self, transformers: Sequence[AnyTransformerConfig], columns: Sequence[Column]) -> Chain:
        return Chain(transformers, columns, self.config.folder, self.lookups)

    def plan_rows(self, spec: LoadSpec, scope: Scope) -> ChunkedPlan:
        with self.open(spec, scope) as source:
            # A standby does not have the latest changes yet, so the next run must look for them again.
            scope = replace(scope, watermark=(scope.watermark or scope.planned_at) - source.replication_lag())
            load, chain = self.table_load(spec, scope, source, source.columns())
            is_a_part = spec.is_period or spec.request.beside_backfill
            if is_a_part and load.mapping.creates and source.engine.loosely_typed:
                load, chain = self.table_load(spec, scope, source, self._columns_of_every_period(spec, scope))
            split = split_source(spec, source, load.source_columns, chain)
            scope = replace(scope, warnings=(*scope.warnings, *source.warnings, *snapshot_warnings(spec, source)))
            if self._for_a_run and is_empty_window(spec, scope, load, source, split):
                load = replace(load, is_empty=True)
            return chunked_plan(spec, scope, [(load, split)])

    def _columns_of_every_period(self, spec: LoadSpec, scope: Scope) -> Sequence[Column]:
        """Where the values decide a column's type, one period of a backfill may have too few to design the table."""
        values = full_load_values(spec.pipeline, scope.planned_at, scope.zone)
        with self.open(replace(spec, query=Stepping.of(spec.pipeline).query), replace(scope, values=values)) as source:
            return source.columns()

    def table_load(
        self, spec: LoadSpec, scope: Scope, source: Source, columns: Sequence[Column]
    ) -> tuple[TableLoad, Chain]:
        """Maps the source's columns to the table's, and chooses how to publish."""
        if spec.request.recreates:
            scope = replace(scope, known_schema=KnownSchema())
        comparison = SchemaComparison(self.config, spec, scope, source, columns)
        try:
            return self._table_load(spec, scope, source, columns, comparison)
        except SyncError as error:
            comparison.explain(error)
            raise
        finally:
            if comparison.findings.is_news:
                self._on_schema_change(comparison.findings)

    def _table_load(
        self, spec: LoadSpec, scope: Scope, source: Source, columns: Sequence[Column], comparison: SchemaComparison
    ) -> tuple[TableLoad, Chain]:
        chain, engine = self.chain(spec.transformers, columns), self.ledger.engine
        if isinstance(spec.changes, CursorChanges):
            refuse_protected_cursor(spec.changes.column, chain.protected[0])
        drift = comparison.drift(chain)
        if scope.known_schema is not None and (shared := set_by_other_pipelines(self.config, self.ledger, spec)):
            drift = replace(drift, own_not_null=[*drift.own_not_null, *shared])
        with engine.transaction(Access.READ) as session:
            loose, lineage_column = source.engine.loosely_typed, spec.entry.lineage_column
            mapper = TableMapper(
                session,
                engine,
                spec.destination,
                chain.output,
                loose,
                lineage_column,
                drift,
                recreates=spec.request.recreates,
            )
            chain_of = partial(self.chain, spec.transformers)
            filled = set() if mapper.table else never_null(self.config, spec, scope, source, columns, chain_of)
            mapping = mapper.mapping(never_null=filled)
            refuse_protected_key(mapping, chain)
            refuse_clear_new_columns(spec, mapping, chain)
            mapping = replace(mapping, in_conditions=columns_in_conditions(spec, mapping, engine.syntax))
            flag = spec.flag_column if spec.changes and spec.pipeline.finds_deletes else None
            mapping = with_flag(session, mapping, flag)
            table = mapper.table or mapping.table_to_create()
            find_flag(session.dialect, table, mapping, None if spec.pre_scripts else flag)
            mapping = comparison.settle(session, table, mapping, for_a_dba=self._for_a_dba)
            choice = choose(session, table, mapping, spec.mode, spec.destination, in_group=bool(spec.request.group))
            # Until the publish, the table may lack columns, and pre-scripts may not have made what a condition uses.
            is_final = not (mapping.new_columns or spec.pre_scripts)
            check_conditions(engine, session, table, mapping, spec.mode, scope.values, compile_them=is_final)
            if not spec.is_check:
                validate_checks(engine, session, spec, mapping)
        unloaded = [one.name for one in table.columns if one.name not in mapping.inserted and not one.generated]
        replaces_rows = choice.method in (PublishStrategy.IN_PLACE, PublishStrategy.SWAP)
        load = TableLoad(
            FromSource(query_to_store(spec, source), scope.values),
            tuple(columns),
            serialized(spec.transformers),
            mapping,
            choice.method,
            "it is new" if mapping.creates else choice.reason,
            reset_columns=tuple(unloaded) if replaces_rows else (),
            schema=comparison.to_remember,
            schema_warnings=tuple(comparison.findings.warnings),
            key_checks=chain.key_checks,
        )
        return relayed_if_possible(load, chain, source.engine, engine), chain


def split_source(spec: LoadSpec, source: Source, columns: Sequence[Column], chain: Chain) -> Split:
    """`chunking.column` may name a column as the query does, or as the transformers have renamed it."""
    origins = {column.name: column.origin for column in chain.output if column.origin}
    keys = [names.find(name, origins) for name in spec.destination.match_columns]
    column = spec.entry.chunking.column
    if column is not None:
        queried = [one.name for one in columns]
        if not names.find(column, queried) and (renamed := names.find(column, origins)):
            column = origins[renamed]
        else:
            column = names.require(column, queried, wanted_by="chunking", place="the query")
        remedy = "Choose another column, or leave the setting out"
        refuse_stored_column(column, chain.protected[0], "chunking.column", "the chunks' bounds", remedy)
    return source.split(column, [origins[key] for key in keys if key], spec.entry.chunking.rows)


def plan_key_load(
    planner: Planner, spec: LoadSpec, scope: Scope, window: Window, *, name: str = "", in_chunks: bool = False
) -> tuple[TableLoad, Split]:
    """Plans a load that stages only the keys of a query's rows."""
    values = scope.values | parameters.resolve(spec.source.parameters, window, spec.request.params, scope.zone)
    scope = replace(scope, values=values)
    with planner.open(spec, scope) as source:
        columns = source.columns()
        chain = planner.chain(spec.transformers, columns)
        split = split_source(spec, source, columns, chain) if in_chunks else Split("it is read last")
    spec = replace(spec, query=query_to_store(spec, source))
    spec, columns = _narrowed_to_key(planner, spec, scope, columns, chain, split)
    chain = planner.chain(spec.transformers, columns)
    key = _key_columns(spec, chain)
    destination = spec.destination.model_copy(
        update={"newest_by": [], "insert_columns": None, "update_columns": None, "exclude_from_update": []}
    )
    with planner.ledger.reading() as tx:
        mapper = TableMapper(tx.destination, planner.ledger.engine, destination, key, source.engine.loosely_typed)
        mapping = mapper.mapping(fills=False)
    load = TableLoad(
        FromSource(spec.query, values),
        tuple(columns),
        serialized(spec.transformers),
        mapping,
        PublishStrategy.COMPARE,
        name=name,
        keys_only=True,
        key_checks=chain.key_checks,
    )
    return relayed_if_possible(load, chain, source.engine, planner.ledger.engine), split


def _key_columns(spec: LoadSpec, chain: Chain) -> list[Column]:
    output = {column.name: column for column in chain.output}
    return [
        output[names.require(name, output, wanted_by="matchColumns", place="the pipeline's output")]
        for name in spec.destination.match_columns
    ]


def _narrowed_to_key(
    planner: Planner, spec: LoadSpec, scope: Scope, columns: list[Column], chain: Chain, split: Split
) -> tuple[LoadSpec, list[Column]]:
    """Has the source send only what the key is made of. Where it cannot, the other columns are dropped on arrival."""
    narrowing = chain.narrowed([column.name for column in _key_columns(spec, chain)])
    if narrowing is None:
        return spec, columns
    transformers, needed = narrowing
    wanted = [column for column in columns if column.name in needed | {split.column}]
    if spec.reads_a_database and len(wanted) < len(columns):
        spec, columns = _selecting(planner, spec, scope, wanted) or (spec, columns)
    if unneeded := [column.name for column in columns if column.name not in needed]:
        transformers = [DropConfig(type="drop", columns=unneeded), *transformers]
    return replace(spec, transformers=transformers), columns


def _selecting(
    planner: Planner, spec: LoadSpec, scope: Scope, wanted: list[Column]
) -> tuple[LoadSpec, list[Column]] | None:
    """Gives None if the server refuses the narrower query, or would send its values in another form."""
    engine = engine_for(planner.config, spec.source.connection)
    wrapping = Wrapping.of(Sql(spec.query, engine.syntax))
    if wrapping is None:
        return None
    spec = replace(spec, query=wrapping.select(", ".join(f"q.{engine.quote(column.name)}" for column in wanted)))
    with closing(source_for(planner.config, spec, scope)) as source:
        try:
            columns = source.columns()
        except TransientError:
            raise
        except SyncError:
            return None
    is_alike = [(one.name, one.type) for one in columns] == [(one.name, one.type) for one in wanted]
    return (spec, columns) if is_alike else None
