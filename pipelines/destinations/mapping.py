"""Decides, before any row moves, which column goes where and whether it can."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pipelines.common import names
from pipelines.config.models import DestinationConfig
from pipelines.destinations.drift import ColumnDrift, Drift
from pipelines.destinations.new_table import TableDesign
from pipelines.engines.catalog import CheckConstraint, Table, TableColumn, TableIndex, TableName
from pipelines.engines.destination import Engine, Session
from pipelines.errors import ContentError, SyncError
from pipelines.values.types import DATES, Column, ColumnType, Kind, can_convert

_RUN_ID = ColumnType(Kind.TEXT, 200)


@dataclass(frozen=True)
class ColumnMapping:
    source: str
    column: TableColumn
    # The query's column, if its values go in exactly as they were read.
    verbatim: str | None = None
    # This clause says how the source has changed, if the column cannot hold every value since.
    outgrown: str | None = None


@dataclass(frozen=True)
class TableMapping:
    """Says how a pipeline's columns go into its table. The column names are the destination's."""

    table: TableName
    placements: tuple[ColumnMapping, ...]
    key: tuple[str, ...]
    newest_by: tuple[str, ...]
    inserted: tuple[str, ...]
    updated: tuple[str, ...]
    # The columns that the table lacks: all of them if it must be created.
    new_columns: tuple[str, ...]
    creates: bool
    checks: tuple[CheckConstraint, ...]
    # The column for the run's id. It is written with each row that is inserted or updated, and never compared.
    lineage: str | None = None
    # Whether source keys that only the table takes as equal may become one row.
    merges_collisions: bool = False
    # They are built after the first load of a table that is created.
    indexes: tuple[TableIndex, ...] = ()
    # The publish first gives these columns a wider type, or lets them be NULL. The placements already have it.
    widened: tuple[TableColumn, ...] = ()
    # The same publish may widen these tables of the group too.
    companions: tuple[TableName, ...] = ()
    # These columns of the table have left the source. Rows keep their values there, also through a refresh.
    kept: tuple[str, ...] = ()
    # Older rows lack their values in these columns, and the merge would not write them.
    backfilled: tuple[str, ...] = ()
    # The updateWhen or purgeWhere of some mode names these columns.
    in_conditions: tuple[str, ...] = ()
    # A table that is created also gets these, although no row is loaded into them.
    unloaded_columns: tuple[TableColumn, ...] = ()
    # The publish drops a table of this name before it creates the new one.
    recreates: bool = False

    @property
    def columns(self) -> tuple[TableColumn, ...]:
        return tuple(one.column for one in self.placements)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def synced(self) -> tuple[str, ...]:
        """Lists the inserted columns whose values are the source's."""
        return tuple(name for name in self.inserted if name != self.lineage)

    def table_to_create(self) -> Table:
        return Table(self.table, (*self.columns, *self.unloaded_columns), (self.key,) if self.key else ())

    def new_part(self) -> Table:
        """Gives the whole table if it must be created, and otherwise the columns to add."""
        added = tuple(column for column in self.columns if column.name in self.new_columns)
        return self.table_to_create() if self.creates else Table(self.table, added)


def updatable(wanted: Sequence[str], columns: Sequence[TableColumn], key: Sequence[str]) -> tuple[str, ...]:
    """Leaves out identities, and key columns unless they can match a value that is written differently."""
    fixed = {
        column.name for column in columns if column.identity or (column.name in key and not column.may_match_loosely)
    }
    return tuple(name for name in wanted if name not in fixed)


class TableMapper:
    def __init__(
        self,
        session: Session,
        engine: Engine,
        config: DestinationConfig,
        columns: Sequence[Column],
        loose: bool,
        lineage: str | None = None,
        drift: Drift | None = None,
        *,
        recreates: bool = False,
    ) -> None:
        """`loose` says that the source's declared types do not bind its values."""
        self._session, self._engine, self._config, self._loose = session, engine, config, loose
        self._given = {column.name: column for column in columns}
        self._name = session.resolve(TableName.parse(config.table))
        self._recreates = recreates
        self.table = None if recreates else session.inspect(self._name)
        self._existing = self.table.by_name if self.table else {}
        self._label = f"{engine.connection}.{self._name}"
        self._lineage = lineage
        self._problems: list[str] = []
        # These are in the config, and other columns in the source would not cure them.
        self._mistakes: list[str] = []
        table, widens = self.table or Table(self._name, ()), config.on_type_change == "widen"
        unique = [index.columns for index in config.indexes if index.unique]
        self._drift = ColumnDrift(session, table, drift or Drift(), widens=widens, unique_indexes=unique)
        self.design = TableDesign(session, config, self._name, columns)
        self._never_null: Collection[str] = ()

    def mapping(self, *, fills: bool = True, never_null: Collection[str] = ()) -> TableMapping:
        """`fills` says that whole rows will be inserted, and not just keys compared.

        A table that is created has NOT NULL on the columns in `never_null`.
        """
        config, self._never_null = self._config, never_null
        key = self._chosen("matchColumns", config.match_columns)
        newest_by = self._chosen("newestBy", config.newest_by)
        inserted = self._chosen("insertColumns", config.insert_columns)
        updated = self._chosen("updateColumns", config.update_columns) if config.type == "bulkMerge" else []
        excluded = self._excluded()
        updated = [name for name in updated if name not in excluded]
        needed = {*key, *newest_by, *inserted, *updated}
        mapped = {
            name: one
            for name, column in self._given.items()
            if (one := self._map_column(column, needed=name in needed, in_key=name in key))
        }
        if self._lineage:
            mapped[self._lineage] = self._map_lineage(self._lineage)
            inserted.append(self._lineage)
        self._check_mapped(mapped, [*key, *newest_by])
        kept = self._drift.kept({one.column.name for one in mapped.values()})
        if fills:
            self._check_filled({mapped[name].column.name for name in inserted if name in mapped}, kept)
        if self._mistakes:
            raise SyncError(" ".join([*self._mistakes, *self._problems]))
        if self._problems:
            raise ContentError(" ".join(self._problems))

        def in_table(chosen: Sequence[str]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(mapped[name].column.name for name in chosen if name in mapped))

        staged = in_table(list(mapped))
        columns = [one.column for one in mapped.values()]
        return TableMapping(
            table=self._name,
            placements=tuple(mapped.values()),
            key=in_table(key),
            newest_by=in_table(newest_by),
            inserted=in_table(inserted),
            updated=updatable(in_table(updated), columns, in_table(key)),
            new_columns=tuple(name for name in staged if name not in self._existing),
            creates=self.table is None,
            checks=tuple(check for check in (self.table.checks if self.table else ()) if {*check.columns} <= {*staged}),
            lineage=mapped[self._lineage].column.name if self._lineage else None,
            widened=tuple(self._drift.widened),
            kept=tuple(column.name for column in kept),
            merges_collisions=config.on_key_collision == "merge",
            indexes=self.design.indexes(staged, in_table(key)) if fills and self.table is None else (),
            recreates=self._recreates,
        )

    def _chosen(self, option: str, wanted: Sequence[str] | None) -> list[str]:
        if wanted is None:
            return list(self._given)
        return [names.require(name, self._given, wanted_by=option, place="the pipeline's output") for name in wanted]

    def _excluded(self) -> set[str]:
        """A name may be of a column that only the table has. An unknown one may be a typo that overwrites data."""
        known = {**self._existing, **self._given}
        for name in self._config.exclude_from_update if self.table and self._config.type == "bulkMerge" else ():
            near = names.suggest(name, self._given)
            if not any(name.casefold() == other.casefold() for other in known) and near.startswith("Did"):
                self._mistakes.append(f'excludeFromUpdate names "{name}", which is not a column. {near}')
        return {found for name in self._config.exclude_from_update if (found := names.find(name, self._given))}

    def _map_column(self, column: Column, *, needed: bool, in_key: bool) -> ColumnMapping | None:
        found = names.find(column.name, self._existing)
        if found is not None and self._existing[found].generated:
            return None
        outgrown = None
        if found is not None:
            target, outgrown = self._drift.follow(column, self._existing[found], in_key=in_key)
        elif not needed or (self.table and self._config.on_new_column == "ignore"):
            return None
        else:
            target = self._new_column(column, in_key)
        if column.origin and column.type.is_declared_as(target.type) and self._engine.takes_verbatim(target.type):
            return ColumnMapping(column.name, target, column.origin, outgrown)
        target = replace(target, type=self._engine.adapt(target.type, column.type))
        self._check_types(column, target)
        return ColumnMapping(column.name, target, outgrown=outgrown)

    def _map_lineage(self, name: str) -> ColumnMapping:
        """A table that lacks the lineage column gains it, whatever onNewColumn says."""
        column, found = Column(name, _RUN_ID), names.find(name, self._existing)
        if names.find(name, self._given):
            self._problems.append(f'lineageColumn is "{name}", but the rows bring a column of that name.')
        elif found and self._existing[found].type.kind not in (Kind.TEXT, Kind.UUID):
            self._mistakes.append(f"{self._label}.{found} is {self._existing[found].type}, but a run's id is text.")
        return ColumnMapping(name, self._existing[found] if found else TableColumn(name, self._session.declare(column)))

    def _new_column(self, column: Column, in_key: bool) -> TableColumn:
        if self.table and self._config.on_new_column == "fail":
            self._problems.append(
                f'Column "{column.name}" is not in {self._label}. Add or drop it, or set onNewColumn to add or ignore.'
            )
        elif column.type.kind is Kind.ANY and not column.type.engine:
            self._problems.append(
                f'Column "{column.name}" has no type to create it with. Give its array a type, or add a cast.'
            )
        never_null = column.name in self._never_null or (in_key and not column.nullable)
        return self.design.column(column, nullable=self.table is not None or not never_null)

    def _check_types(self, column: Column, target: TableColumn) -> None:
        dates = {column.type.kind, target.type.kind} <= DATES
        if can_convert(column.type, target.type) or (dates and self._loose and column.origin):
            return
        self._problems.append(
            f'Column "{column.name}" is {column.type}, but {self._label}.{target.name} is {target.type}. '
            + ('Add a cast with a "timezone".' if dates else "Change the column, or add a cast.")
        )

    def _check_mapped(self, mapped: dict[str, ColumnMapping], compared: Sequence[str]) -> None:
        self._problems += [
            f'Column "{name}" is in matchColumns or newestBy, but {self._label} has no such column to write to.'
            for name in compared
            if name not in mapped
        ]
        ignores_case = self._session.dialect.capabilities.ignores_case_of_names
        sources: dict[str, list[str]] = {}
        for one in mapped.values():
            sources.setdefault(one.column.name.lower() if ignores_case else one.column.name, []).append(one.source)
        self._problems += [
            f'Two columns would go into "{mapped[alike[0]].column.name}" of {self._label}: {names.listing(alike)} '
            "differ only in letter case. Give one another name with columnRename, or drop it."
            for alike in sources.values()
            if len(alike) > 1
        ]

    def _check_filled(self, filled: set[str], kept: Sequence[TableColumn]) -> None:
        if not filled:
            self._problems.append(f"None of the pipeline's columns is in {self._label}.")
        departed, relaxed = {column.name: column for column in kept}, self._drift.left_out(filled)
        for name, column in (self._existing | departed).items():
            needs_value = not (column.nullable or column.has_default or column.identity or column.generated)
            if needs_value and name not in filled and name not in relaxed:
                self._problems.append(
                    f"{self._label}.{name} is NOT NULL with no default, and the pipeline does not fill it."
                    + (' Let it be NULL, or set "onTypeChange": "widen".' if name in departed else "")
                )
