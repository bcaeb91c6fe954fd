"""A run's plan without the run, for `plan` and `check --connect`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from pipelines.audit.scd2 import history_table
from pipelines.common import names
from pipelines.common.hiding import hiding_values
from pipelines.config.changes import ChecksumChanges
from pipelines.config.config import Config
from pipelines.config.groups import GroupConfig
from pipelines.config.lifecycle import TableFeedConfig
from pipelines.config.modes import SyncMode
from pipelines.config.transformers import protects
from pipelines.destinations.ddl import table_statements
from pipelines.destinations.widening import refuse_obstacles, widening_statements
from pipelines.engines.catalog import Table, TableName
from pipelines.engines.destination import Access, Finding, Session
from pipelines.engines.registry import destination_for
from pipelines.engines.source import PathKind, ReadPath, SnapshotSupport, Statement
from pipelines.engines.source_log import LoggedTable
from pipelines.errors import SyncError
from pipelines.ledger.migrations import VERSION_TABLE, locate
from pipelines.operations.group.checks import MemberLoad, validate_group_checks
from pipelines.operations.request import Request
from pipelines.operations.sync.changes import method_for, scope_from_position
from pipelines.operations.sync.changes.log import Log
from pipelines.operations.sync.checks import validate_feed_checks
from pipelines.operations.sync.chunk import source_of_load
from pipelines.operations.sync.operation import Sync, destination_table
from pipelines.operations.sync.plan import FromSource, TableLoad, serialized
from pipelines.operations.sync.planner import Planner
from pipelines.operations.sync.planning import plan_or_catch_up
from pipelines.operations.sync.scope import Scope, make_scope
from pipelines.operations.sync.snapshots import snapshot_for_plan, snapshot_support, support_for
from pipelines.operations.sync.spec import LoadSpec, feed_spec, pipeline_spec
from pipelines.runs.owners import ledger_of
from pipelines.runs.registry import operation_for
from pipelines.runs.request import RunSpec
from pipelines.sources.base import Split
from pipelines.sources.query import QuerySource


@dataclass(frozen=True)
class Preview:
    # This is the request as the run would carry it out, which may be as a catch-up or a full load.
    request: Request
    scope: Scope
    load: TableLoad
    split: Split
    # These two are None where the source is not a database.
    first_chunk: Statement | None
    path: ReadPath | None
    # It is None unless the table is to be read as of one moment.
    snapshot: SnapshotSupport | None = None
    # It is None without source.changes.
    changes: "ChangesPreview | None" = None


@dataclass(frozen=True)
class ChangesPreview:
    method: str
    # It is None if the run reads every row.
    position: str | None
    # The run would create this in the source.
    creates: str | None


def preview(config: Config, run: RunSpec) -> Preview:
    with hiding_values(protects(run.request)):
        return _preview(config, run)


def _preview(config: Config, run: RunSpec) -> Preview:
    ledger, operation = ledger_of(config, run.pipeline), operation_for(run)
    assert isinstance(operation, Sync)
    spec, scope = scope_from_position(config, ledger, operation.spec)
    support = support_for(config, spec)
    scope = replace(scope, snapshot=snapshot_for_plan(support, spec.source.connection))
    spec, chunked = plan_or_catch_up(operation.make_plan, Planner(config, ledger), spec, scope)
    load = chunked.plan.main
    assert isinstance(load.source, FromSource)
    scope = replace(chunked.plan.scope, values=load.source.values)
    by_checksum = isinstance(spec.changes, ChecksumChanges) and scope.next_position is not None
    with closing(source_of_load(config, ledger, spec, scope, load)) as source:
        first_chunk, path = None, None
        if isinstance(source, QuerySource):
            first_chunk, path = source.sql(chunked.ranges[0]), _read_path(load, source, by_checksum=by_checksum)
    changes = _changes(config, spec, scope)
    return Preview(spec.request, scope, load, chunked.splits[0], first_chunk, path, support, changes)


def _read_path(load: TableLoad, source: QuerySource, *, by_checksum: bool) -> ReadPath:
    if load.relays:
        return ReadPath(PathKind.RELAY, "every column is declared alike on both sides, so no value is parsed")
    path = source.reader.checksum_read_path() if by_checksum else source.reader.read_path()
    return (
        path._replace(reason=f"{path.reason}; no relay, because {load.relay_obstacle}") if load.relay_obstacle else path
    )


def _changes(config: Config, spec: LoadSpec, scope: Scope) -> ChangesPreview | None:
    if spec.changes is None or spec.is_check:
        return None
    method = method_for(config, spec)
    position = method.describe_position(scope.position) if scope.position else None
    return ChangesPreview(spec.changes.type, position, method.would_create(scope))


def group_snapshot(config: Config, name: str) -> SnapshotSupport:
    group = config.groups[name]
    return snapshot_support(config, group.source_connection if group.reads_a_database else None)


def ddl_for(config: Config, run: RunSpec, warn: Callable[[str], None]) -> list[str]:
    """Gives the statements with which the run would create or change its tables, for every member of a group."""
    statements = [statement for member in run.members or [run] for statement in _load_ddl(config, member, warn)]
    # Several members may need the same schema.
    schemas = dict.fromkeys(statement for statement in statements if statement.startswith("CREATE SCHEMA"))
    return [*schemas, *(statement for statement in statements if statement not in schemas)]


def _load_ddl(config: Config, run: RunSpec, warn: Callable[[str], None]) -> list[str]:
    ledger = ledger_of(config, run.pipeline)
    spec, scope = make_scope(config, ledger, LoadSpec.of(run))
    planner = Planner(config, ledger, for_a_dba=True)
    with hiding_values(protects(run.request)), planner.open(spec, scope) as source:
        mapping = planner.table_load(spec, scope, source, source.columns())[0].mapping
    history = spec.entry.history if mapping.key else None
    with ledger.engine.transaction(Access.READ) as session:
        try:
            refuse_obstacles(session, mapping, history)
        except SyncError as error:
            warn(f"{run.pipeline}: a run could not execute these statements. {error}")
        stored = session.inspect(mapping.table)
        statements = widening_statements(session, mapping, history)
        statements += _creating(session, mapping.new_part(), stored)
        # This is the table as the run would leave it.
        columns = (stored.by_name if stored else {}) | {column.name: column for column in mapping.columns}
        table = Table(mapping.table, tuple(columns.values()))
        statements += [session.dialect.create_index(table, index) for index in mapping.indexes]
        if history:
            wanted = history_table(session, history, table, mapping.key, mapping.synced)
            statements += _creating(session, wanted, session.inspect(wanted.name))
    return statements


def _creating(session: Session, wanted: Table, stored: Table | None) -> list[str]:
    schema = wanted.name.schema
    first = [session.dialect.create_schema(schema)] if schema and not session.has_schema(schema) else []
    return [*first, *table_statements(session, wanted, stored)]


def reset_warning(load: TableLoad) -> list[str]:
    if not load.reset_columns:
        return []
    return [
        f"A refresh replaces the rows of {load.mapping.table}, which resets the columns that the pipeline does not "
        f'load: {names.listing(load.reset_columns)}. To keep their values, give this mode the type "bulkMerge".'
    ]


def review_destination(config: Config, connection: str) -> list[Finding]:
    settings = config.connection(connection)
    tables = [
        one.destination.table for one in config.table_entries.values() if one.destination_connection == connection
    ]
    try:
        with destination_for(config, connection).transaction(Access.READ) as session:
            resolved = dict.fromkeys(session.resolve(TableName.parse(table)) for table in tables)
            ledger = TableName(locate(session, settings.ledger_schema)[0], VERSION_TABLE)
            return list(session.guards.review(resolved, ledger, settings.staging_schema))
    except SyncError as error:
        return [Finding("error", str(error).removeprefix(f"{connection}: "))]


def try_load(config: Config, name: str, mode: SyncMode) -> TableLoad:
    """Describes the query and maps its columns, with NULL for the parameters that somebody has yet to pass."""
    return _tried(config, name, mode)[-1]


def review_changes(config: Config, names: Iterable[str] | None = None) -> Iterator[tuple[list[str], list[Finding]]]:
    """Gives what the sources lack for source.changes, for each pipeline, or for all those that share a slot."""
    sharing: dict[str, dict[str, LoggedTable]] = {}
    logs: dict[str, Log] = {}
    for name in [name for name in (config.pipelines if names is None else names) if config.pipelines[name].changes]:
        try:
            planner, spec, scope, load = _tried(config, name, SyncMode.INCREMENTAL)
            method, group = method_for(config, spec), config.group_of(name)
            if group and isinstance(method, Log):
                table = method.table_in_log(planner, scope)
                sharing.setdefault(group, {})[name], logs[group] = table, method
            else:
                yield [name], method.review(planner, scope, load)
        except SyncError as error:
            yield [name], [Finding("error", str(error))]
    for group, tables in sharing.items():
        try:
            yield list(tables), logs[group].review_tables(list(tables.values()))
        except SyncError as error:
            yield list(tables), [Finding("error", str(error))]


def _tried(config: Config, name: str, mode: SyncMode) -> tuple[Planner, LoadSpec, Scope, TableLoad]:
    pipeline, ledger = config.pipelines[name], ledger_of(config, name)
    declared = pipeline.source.parameters
    known = {key: given for key, given in declared.items() if given.source != "runtime" or given.value is not None}
    source_config = pipeline.source.model_copy(update={"parameters": known})
    spec = pipeline_spec(Request(name, mode), pipeline.model_copy(update={"source": source_config}))
    with ledger.reading() as tx:
        destination_table(config, tx.destination, spec)
    # The spec stays as it is, because today's catch-up would hide a fault in the query that every later run uses.
    _, scope = make_scope(config, ledger, spec)
    # This raises if the table asks for a snapshot, and the source has none.
    support_for(config, spec)
    scope = replace(scope, values={given.placeholder: None for given in declared.values()} | scope.values)
    planner = Planner(config, ledger)
    with hiding_values(protects(serialized(spec.transformers))), planner.open(spec, scope) as source:
        load, _ = planner.table_load(spec, scope, source, source.columns())
    warnings = *load.schema_warnings, *source.warnings, *planner.lookups.warnings
    return planner, spec, scope, replace(load, schema_warnings=warnings)


def try_checks(config: Config, name: str) -> None:
    """Validates the `checks` of a group or of a table feed. Those of a pipeline are part of `try_load`."""
    entry = config.entries[name]
    if isinstance(entry, TableFeedConfig) and entry.checks:
        ledger = ledger_of(config, name)
        with ledger.reading() as tx:
            validate_feed_checks(ledger.engine, tx.destination, feed_spec(Request(name), entry))
    elif isinstance(entry, GroupConfig) and entry.checks:
        loads = {}
        for member, pipeline in entry.members.items():
            spec = pipeline_spec(Request(member, SyncMode.MASS), pipeline)
            loads[member] = MemberLoad(spec, try_load(config, member, SyncMode.MASS).mapping)
        validate_group_checks(config, ledger_of(config, name), entry, loads)
