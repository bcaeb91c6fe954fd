"""Compares a load's source columns with those of the last publish, and says what follows for the table."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode, SyncMode
from pipelines.destinations.drift import Drift, describe
from pipelines.destinations.mapping import TableMapping
from pipelines.destinations.strategy import refresh_key
from pipelines.destinations.widening import refuse_obstacles
from pipelines.engines.catalog import Table, TableName
from pipelines.engines.destination import Session
from pipelines.errors import SyncError, TransientError
from pipelines.operations.sync import known_schema
from pipelines.operations.sync.completeness import mass_rewrites_rows, reload_advice
from pipelines.operations.sync.known_schema import UNKNOWN_TYPE, ChangeKind, KnownSchema, QuerySchema, SchemaChange
from pipelines.operations.sync.lacking_columns import lacking_notes
from pipelines.operations.sync.scope import Scope, reads_everything
from pipelines.operations.sync.spec import LoadSpec
from pipelines.runs.attempt import Attempt
from pipelines.runs.request import Cause
from pipelines.sources.base import Source
from pipelines.transformers import Chain
from pipelines.transformers.jde_items import usual_transformer
from pipelines.values.types import Column, Kind
from pipelines.values.widening import is_padded

# These parts of a fingerprint decide which columns the source gives.
_DEFINITION = ("query", "source settings", "parameters")
_MOST_CAUSES = 3


@dataclass(frozen=True)
class SchemaFindings:
    # Each is as a run's JSON has it.
    changes: list[dict[str, Any]] = field(default_factory=list)
    # These sentences say what follows for the table.
    notes: list[str] = field(default_factory=list)
    # Most notes hold until somebody acts, so a run gives them only when they are news.
    is_news: bool = False

    @property
    def warnings(self) -> list[str]:
        return [*(change["message"] for change in self.changes), *self.notes]


def record_findings(attempt: Attempt, findings: SchemaFindings) -> None:
    """It commits by itself, so that the run has them even if its plan fails."""
    with attempt.fenced() as tx:
        tx.ledger.runs.amend_outcome(attempt.run.id, schemaChanges=findings.changes, schemaNotes=findings.notes)


class SchemaComparison:
    """Call `drift` for the mapper, then `settle` with its mapping. A scope with no known schema compares nothing."""

    def __init__(self, config: Config, spec: LoadSpec, scope: Scope, source: Source, columns: Sequence[Column]) -> None:
        self._source, loose = source, source.engine.loosely_typed
        self._config, self._spec, self._known = config, spec, scope.known_schema or KnownSchema()
        # A replay's rows have the columns that the source had long ago.
        self._is_compared = scope.known_schema is not None and spec.request.cause is not Cause.REPLAY
        self._definition = "".join((scope.fingerprint or {}).get(part, "") for part in _DEFINITION)
        self._has_two_queries = self._is_compared and len(set(map(spec.pipeline.query_in, SyncMode))) > 1
        has_own_query = self._has_two_queries and spec.query != spec.pipeline.query_in(SyncMode.MASS)
        self._query = str(SyncMode.INCREMENTAL if has_own_query else SyncMode.MASS)
        self._earlier = self._known.queries.get(self._query) if self._is_compared else None
        self._inferred = {one.name for one in columns if one.type.spelling or (loose and not one.type.native)}
        self._columns = [Column(one.name, UNKNOWN_TYPE) if one.name in self._inferred else one for one in columns]
        self._differences = self._compare()
        self._is_edited = self._earlier is not None and self._earlier.definition != self._definition
        reported = self._earlier.reported if self._earlier else ()
        news = [] if self._is_edited else [one for one in self._differences if one.fact not in reported]
        self._changes = [replace(change, hint=" ".join(self._hints(change, news, columns))) for change in news]
        self.findings = SchemaFindings([change.report() for change in self._changes], is_news=bool(news))
        self.to_remember: KnownSchema | None = None

    def _compare(self) -> list[SchemaChange]:
        if self._earlier is None:
            return []
        earlier = {name: known_schema.parse(name, text) for name, text in self._earlier.columns.items()}
        if not self._spec.reads_a_database:
            # Records may leave a key out, and only the keys that the table has are filled in for them.
            given = {name.casefold() for name in (*self._earlier.loaded, *(one.name for one in self._columns))}
            self._columns += [column for name, column in earlier.items() if name.casefold() not in given]
            return list(known_schema.compare(earlier, self._columns))
        moved = known_schema.moved_columns(list(earlier), self._columns)
        return [*known_schema.compare(earlier, self._columns), *moved]

    def _hints(self, change: SchemaChange, among: Sequence[SchemaChange], columns: Sequence[Column]) -> Iterator[str]:
        if change.kind is not ChangeKind.ADDED:
            return
        dropped = [one for one in among if one.kind is ChangeKind.DROPPED]
        alike = [one.column for one in dropped if one.old == change.new] or [one.column for one in dropped]
        if alike:
            candidates = f"one of {names.listing(alike)}" if len(alike) > 1 else names.listing(alike)
            yield (
                f"It may be {candidates} renamed. If so, map the name back "
                "with columnRename, or keep only the new column in the table."
            )
        read = [name for step in self._spec.transformers for name in step.input_columns]
        if not names.find(change.column, set(read)) and (kind := usual_transformer(change.column, columns)):
            step = f'{{"type": "{kind}", "columns": ["{change.column}"]}}'
            yield (
                f"It looks like a JD Edwards {kind.removeprefix('jde').lower()}, and arrives as a number. To convert "
                f"it, add {step} to transformers, and drop the table's column if it has been added."
            )

    def explain(self, error: SyncError) -> None:
        """Adds the changes and the source's first warnings to the error of a plan, since they are its likely cause."""
        causes = [*(change.message for change in self._changes), *self._source.warnings[:_MOST_CAUSES]]
        if causes and not isinstance(error, TransientError):
            error.args = (" ".join([str(error), *causes]),)

    def drift(self, chain: Chain) -> Drift:
        self._chain, known = chain, self._known
        self._loaded = {name: known_schema.parse(name, text) for name, text in known.kept.items()}
        for query in sorted(known.queries.values(), key=lambda query: query is self._earlier):
            self._loaded |= query.loaded_columns
        departed = list(known.kept)
        if self._earlier and any(change.kind is ChangeKind.DROPPED for change in self._differences):
            # A column that the source still has was left out on purpose, as by a drop transformer.
            given = {column.name.casefold() for column in self._columns}
            departed += [name for name in self._earlier.loaded if name.casefold() not in given]
        self._inferred_output = self._outputs_from(self._inferred)
        is_read_only = self._spec.request.mode is CheckMode.VERIFY
        return Drift(self._loaded, departed, known.own_not_null, self._inferred_output, is_read_only)

    def _outputs_from(self, sources: Collection[str]) -> set[str]:
        output = self._chain.output if sources else ()
        return {column.name for column in output if not self._chain.kept([column.name])[0].isdisjoint(sources)}

    def settle(self, session: Session, table: Table, mapping: TableMapping, *, for_a_dba: bool) -> TableMapping:
        """Completes the mapping, and refuses what the publish could not do."""
        if not self._is_compared:
            lacking = self._lacking(session, table, mapping)
            self.findings = SchemaFindings([], [*_notes(table, mapping), *lacking], bool(mapping.widened or lacking))
            return mapping
        spec = self._spec
        replaces_rows = spec.mode.pre_purge and spec.destination.type == "bulkImport" and not spec.is_check
        if mapping.kept and replaces_rows and (lack := _why_not_by_key(session, table, mapping)):
            _refuse_losing_values(session, mapping, spec, lack)
            mapping = replace(mapping, kept=())
        self._refuse_doubling_rows(session, mapping)
        known = self._next_schema(table, mapping)
        # A repair adds no column, so a new one is still news to the load that will.
        if not (spec.is_check and any(change.kind is ChangeKind.ADDED for change in self._differences)):
            self.to_remember = known
        if spec.destination.type == "bulkMerge" and reads_everything(spec):
            stale = {*known.unfilled, *known.outdated} & set(mapping.synced)
            stale -= {*mapping.key, *(() if spec.mode.update_when else mapping.updated)}
            backfilled = [column.name for column in mapping.columns if column.name in stale and not column.identity]
            mapping = replace(mapping, backfilled=tuple(backfilled))
        if mapping.widened:
            mapping = replace(mapping, companions=self._companions(session))
        if mapping.widened and not for_a_dba:
            refuse_obstacles(session, mapping, spec.entry.history)
        lacking = self._lacking(session, table, mapping)
        notes = [*_notes(table, mapping), *lacking]
        if known.retyped and not spec.is_check:
            notes.append(
                f"The older rows of {mapping.table} may have outdated values in {names.listing(known.retyped)}. "
                + reload_advice(spec.request.table, spec.pipeline)
            )
        newly_kept = set(mapping.kept) - set(self._known.kept)
        is_news = bool(self._changes or mapping.widened or newly_kept or lacking or (self._is_edited and notes))
        self.findings = replace(self.findings, notes=notes, is_news=is_news)
        return mapping

    def _lacking(self, session: Session, table: Table, mapping: TableMapping) -> list[str]:
        spec = self._spec
        if spec.reads_a_database or spec.request.cause is Cause.REPLAY:
            return []
        # JSON records have the absent keys filled in with NULL, so those pass through the transformers.
        nulled = self._outputs_from(self._source.absent)
        absent = {one.column.name for one in mapping.placements if one.source in nulled}
        absent |= {found for name in self._source.absent if (found := names.find(name, table.by_name))} - set(
            mapping.names
        )
        is_first = self._is_compared and self._earlier is None
        return list(lacking_notes(session, spec, table, mapping, absent, is_first=is_first))

    def _refuse_doubling_rows(self, session: Session, mapping: TableMapping) -> None:
        """A key that has gained or lost blanks would not find its stored row."""
        spec = self._spec
        repadded = {change.column for change in self._changes if change.alters_padding}
        if not repadded or spec.request.mode is CheckMode.VERIFY or spec.appends:
            return
        if spec.mode.pre_purge and reads_everything(spec) and not spec.is_check:
            return
        untouched = {column.name for column in self._chain.output if column.origin in repadded}
        keys = [one.column for one in mapping.placements if one.source in untouched and one.column.name in mapping.key]
        ignores_blanks = session.dialect.capabilities.compares_text_loosely
        keys = [one for one in keys if not (is_padded(one.type) or (ignores_blanks and one.type.kind is Kind.TEXT))]
        any_row = f"SELECT 1 FROM {session.dialect.qualify(mapping.table)}"
        if keys and not (mapping.creates or spec.request.force) and session.first(any_row):
            raise SyncError(
                f"The source pads {names.listing([key.name for key in keys])} to another length than the keys in "
                f"{mapping.table} have, so rows would arrive a second time. Run a full load with prePurge, or empty "
                "the table. If the stored keys are right, run it once with --force."
            )

    def _companions(self, session: Session) -> tuple[TableName, ...]:
        group, mode = self._config.groups.get(self._spec.request.group or ""), self._spec.request.mode
        sync_mode = mode if isinstance(mode, SyncMode) else SyncMode.MASS
        members = [member.destination_in(sync_mode) for member in (group.members.values() if group else ())]
        tables = [TableName.parse(one.table) for one in members if one.on_type_change == "widen"]
        return tuple(session.resolve_all(tables).values())

    def _next_schema(self, table: Table, mapping: TableMapping) -> KnownSchema:
        known, queries = self._known, {self._query: self._query_schema(mapping)}
        if mapping.creates:
            not_null = [one.name for one in mapping.columns if not one.nullable and one.name not in mapping.key]
            return KnownSchema(queries, own_not_null=not_null)
        for mode, other in known.queries.items():
            if self._has_two_queries and mode != self._query:
                # What was reported of a column earlier is overtaken by its latest change.
                columns = tuple(f'Source column "{change.column}"' for change in self._changes)
                reported = [fact for fact in other.reported if not fact.startswith(columns)]
                queries[mode] = replace(other, reported=[*reported, *(change.fact for change in self._changes)])
        # A column that only this mode's query gives is not new when that query first runs.
        filled = set(self._loaded if self._earlier else mapping.synced)
        filled -= {*known.kept, *mapping.new_columns, *known.unfilled}
        outdated, retyped = self._altered(mapping)
        relaxed = {column.name for column in (*table.columns, *mapping.widened) if column.nullable}
        return KnownSchema(
            queries,
            kept={name: known_schema.serialize(self._loaded[name]) for name in mapping.kept},
            own_not_null=[name for name in known.own_not_null if name not in relaxed],
            unfilled=list(dict.fromkeys([*known.unfilled, *(name for name in mapping.synced if name not in filled)])),
            outdated=list(dict.fromkeys([*known.outdated, *outdated])),
            retyped=retyped,
        )

    def _altered(self, mapping: TableMapping) -> tuple[list[str], list[str]]:
        """Names the columns whose old values a change of type may have altered.

        A catch-up is to rewrite the first list, where the config allows it. The second waits for a full load.
        """
        spec, pipeline = self._spec, self._spec.pipeline
        sources = self._outputs_from([change.column for change in self._changes if change.alters_values])
        # A value that the pipeline never updates is not meant to follow the source.
        following = (*mapping.key, *mapping.updated) if spec.destination.type == "bulkMerge" else mapping.synced
        altered = [one.column.name for one in mapping.placements if one.source in sources]
        altered = [name for name in altered if name in following]
        if spec.appends:
            return [], altered if mass_rewrites_rows(pipeline) else []
        if spec.destination.on_type_change == "widen" or pipeline.on_definition_change == "reload":
            return altered, []
        return [], [] if reads_everything(spec) and not spec.mode.update_when else altered

    def _query_schema(self, mapping: TableMapping) -> QuerySchema:
        columns = {column.name: known_schema.serialize(column) for column in self._columns}
        output = {column.name: column for column in self._chain.output}
        loaded = {}
        for placed in mapping.placements:
            name = placed.column.name
            if name == mapping.lineage:
                continue
            given = self._loaded[name] if placed.outgrown else output[placed.source]
            text = known_schema.serialize(Column(name, UNKNOWN_TYPE) if given.name in self._inferred_output else given)
            loaded[name] = "" if text == columns.get(name) else text
        return QuerySchema(self._definition, columns, loaded)


def _why_not_by_key(session: Session, table: Table, mapping: TableMapping) -> str | None:
    """Says why a refresh cannot merge, and what would let it. A merge would leave a doubled key doubled."""
    key = refresh_key(table, mapping)
    if not key:
        return "has no key to keep them by. Set matchColumns to keep them."
    is_unique = any(set(unique) <= set(key) for unique in table.unique_keys)
    if not is_unique and session.first(session.dialect.find_duplicates(table.name, key)):
        return f"has several rows with the same {names.listing(key)}. Leave one of each to keep them."
    return None


def _refuse_losing_values(session: Session, mapping: TableMapping, spec: LoadSpec, lack: str) -> None:
    dialect, request = session.dialect, spec.request
    has_value = " OR ".join(f"{dialect.quote(name)} IS NOT NULL" for name in mapping.kept)
    if not request.force and session.first(f"SELECT 1 FROM {dialect.qualify(mapping.table)} WHERE {has_value}"):
        raise SyncError(
            f"A refresh would lose the values in {names.listing(mapping.kept)} of {mapping.table}, which the source "
            f"does not have any more, and the table {lack} To let them go, drop the column, or run "
            f"`tablesync sync {shlex.quote(request.table)} --mode {request.mode} --force` once."
        )


def _notes(table: Table, mapping: TableMapping) -> Iterator[str]:
    for column in mapping.widened:
        stored = table.by_name[column.name]
        change = f"from {describe(stored, column)} to {describe(column, stored)}"
        yield f"The publish widens {mapping.table}.{column.name} {change}."
    for placed in mapping.placements:
        if placed.outgrown:
            stays = f"{mapping.table}.{placed.column.name} is {placed.column.type}"
            nullability = "" if placed.column.nullable else " NOT NULL"
            yield f"{stays}{nullability}, and refuses a value that does not fit: {placed.outgrown}."
    for name in mapping.kept:
        yield f"{mapping.table}.{name} is not loaded any more. It keeps its values until you drop it."
