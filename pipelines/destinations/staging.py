"""A run's staging table has the destination's types, so that publishing it converts nothing."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import pyarrow as pa

from pipelines.common import compute as pc
from pipelines.common import names
from pipelines.destinations.collisions import refuse_staged_collisions
from pipelines.destinations.ddl import create_or_extend
from pipelines.destinations.keys import LABEL, KeySet, describe_key, stage_keys
from pipelines.destinations.mapping import ColumnMapping, TableMapping
from pipelines.destinations.strategy import PublishStrategy
from pipelines.destinations.widening import widen
from pipelines.engines.catalog import Table, TableColumn, TableName
from pipelines.engines.destination import Engine, Session, work_table
from pipelines.errors import ContentError, SyncError
from pipelines.values.convert import as_text, convert
from pipelines.values.errors import refuse
from pipelines.values.rows import Rows
from pipelines.values.text_parser import LEADING_ZERO
from pipelines.values.types import NUMBERS, Kind

_SET_NEWEST_BY = "Set newestBy to say which one wins, or add columns to matchColumns."


def short_id(run_id: str) -> str:
    """Gives an id that is safe in a table's name, whatever id the caller gave the run."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:20]


def staging_name(session: Session, run_id: str, mapping: TableMapping, schema: str | None) -> TableName:
    name = TableName(schema or mapping.table.schema, f"tablesync_stage_{short_id(run_id)}")
    # The table's schema is resolved already, and the search for a name that does not exist reads the whole catalog.
    return session.resolve(name) if schema else name


def create_staging(session: Session, name: TableName, mapping: TableMapping, method: PublishStrategy) -> None:
    """The table is logged like any table: a server crash must not empty it while its chunks count as done."""
    if method is PublishStrategy.SWAP and not mapping.creates and (swapper := session.swapper(mapping.table)):
        swapper.create_shadow(name)
    else:
        session.staging.create(Table(name, mapping.columns, checks=mapping.checks))


def can_carry_over(old: TableMapping, new: TableMapping) -> bool:
    """Says whether rows staged for the old mapping are right for the new one, as after a column was widened."""
    if (old.table, old.names, old.key) != (new.table, new.names, new.key) or not set(new.checks) <= set(old.checks):
        return False
    return all(
        now.source == was.source
        and now.column.type.holds(was.column.type)
        and not now.column.type.adds_digits_to(was.column.type)
        and (now.column.nullable or not was.column.nullable)
        for was, now in zip(old.placements, new.placements, strict=True)
    )


def carry_over(session: Session, old: TableName, new: TableName, mapping: TableMapping) -> None:
    qualify, columns = session.dialect.qualify, session.dialect.quote_all(mapping.names)
    session.staging.discard_unrecorded_rows(old)
    session.execute(f"INSERT INTO {qualify(new)} ({columns}) SELECT {columns} FROM {qualify(old)}")
    session.staging.drop(old)


def shape_for_staging(rows: Rows, mapping: TableMapping, engine: Engine) -> None:
    """Leaves the destination's columns, encoded for its engine."""
    shaped = {}
    for mapped in mapping.placements:
        column, given = mapped.column, rows.columns[mapped.source]
        place = f"{engine.connection}.{mapping.table}.{column.name}"
        encoding = partial(_encoded, mapped=mapped, engine=engine)
        cause = f", and {mapped.outgrown}" if mapped.outgrown else ""
        shaped[mapped.source] = rows.converted(mapped.source, encoding, f"; {place} is {column.type}{cause}")
        if not column.nullable and given.null_count:
            for row in pc.indices_nonzero(given.is_null()).to_pylist():
                rows.reject(row, mapped.source, f'column "{mapped.source}" is NULL, but {place} is NOT NULL{cause}')
    rows.columns = shaped
    rows.rename({mapped.source: mapped.column.name for mapped in mapping.placements})


def _encoded(values: pa.Array, mapped: ColumnMapping, engine: Engine) -> pa.Array:
    target = mapped.column.type
    if mapped.outgrown and target.kind in NUMBERS and pa.types.is_string(values.type):
        # A number that has become text in the source is a code, such as the postcode 01234.
        refuse(pc.match_substring_regex(values, LEADING_ZERO), "would lose its leading zero or sign")
    return values if mapped.verbatim else engine.encode(convert(values, target), target)


def key_of(rows: Rows, row: int, mapping: TableMapping) -> dict[str, Any] | None:
    """Gives a shaped row's key, in values that the ledger can store and Session.write takes back."""
    if not mapping.key or row >= len(rows) or any(row in rows.nulled[name] for name in mapping.key):
        return None
    key = {}
    integers = {column.name for column in mapping.columns if column.type.kind is Kind.INTEGER}
    for name in mapping.key:
        value = rows.columns[name][row : row + 1]
        # A number that goes in as it was read is still text here.
        value = value.cast(pa.int64()) if name in integers else value
        needs_text = pa.types.is_temporal(value.type) or pa.types.is_decimal(value.type) or value.type == pa.float32()
        key[name] = (as_text(value) if needs_text else value)[0].as_py()
    return key


Keys = Mapping[str, Mapping[str, Any]]


def _describe_change(staged: TableColumn, now: TableColumn | None, *, is_new: bool) -> str | None:
    if now is None:
        return "is gone"
    if now.name != staged.name:
        return f'is now named "{now.name}"'
    if not (now.type.is_declared_as(staged.type) or now.type.holds(staged.type)) or now.type.adds_digits_to(
        staged.type
    ):
        return f"is now {now.type}, not {staged.type}"
    # A new column has the default collation, which some catalogs name.
    return "has another collation" if now.collation != staged.collation and not is_new else None


class StagingTable:
    def __init__(self, session: Session, name: TableName, mapping: TableMapping, rows: int) -> None:
        """`rows` is the count that the chunks recorded."""
        self._session, self.dialect, self.name, self.mapping = session, session.dialect, name, mapping
        self.quoted = self.dialect.qualify(name)
        self._work_tables = count()
        self._keys: dict[tuple[str, ...], KeySet] = {}
        self.deduplicated = False
        session.staging.discard_unrecorded_rows(name)
        self.rows = session.count(self.quoted)
        if self.rows != rows:
            raise SyncError(f"The chunks staged {rows:,} rows, but {name} holds {self.rows:,}. Sync again.")

    def ensure_table(self) -> Table:
        """Creates the table, or widens its columns and adds those that it lacks."""
        mapping, table = self.mapping, self._session.inspect(self.mapping.table)
        if table is not None and mapping.recreates:
            self._drop(table)
            table = None
        if table is not None and not (mapping.widened or mapping.new_columns):
            return self._refuse_changes(table)
        if table is not None:
            self.widen(table, mapping.widened)
        if mapping.creates == (table is None):
            create_or_extend(self._session, mapping.new_part(), table)
        return self.unchanged_table()

    def _drop(self, table: Table) -> None:
        # SQLite would drop it all the same, and delete the children's rows if the key cascades.
        if table.references:
            raise SyncError(
                f"{table.name} cannot be dropped, because a foreign key of {table.references[0].child} points at it. "
                "Drop that key, or alter the table yourself."
            )
        self._session.execute(f"DROP TABLE {self.dialect.qualify(table.name)}")

    def widen(self, table: Table, columns: Sequence[TableColumn]) -> None:
        """Takes the destination table or its history."""
        spare_name = TableName(self.name.schema, f"{self.name.name}_rows")
        widen(self._session, table, columns, spare_name, self.mapping.companions)

    def backfill(self) -> None:
        """Gives older rows their values in the columns that the merge leaves alone.

        updateWhen does not know that these are missing. A column that is never updated only gets a value for a NULL.
        """
        for column in self.columns(self.mapping.backfilled):
            name = self.dialect.quote(column.name)
            lacks_value = f"target.{name} IS NULL AND source.{name} IS NOT NULL"
            when = self.dialect.differs([column]) if column.name in self.mapping.updated else lacks_value
            self.keys().update(self.unchanged_table(), f"{name} = source.{name}", when)

    def unchanged_table(self) -> Table:
        table = self._session.inspect(self.mapping.table)
        if table is None:
            raise SyncError(f"{self.mapping.table} was dropped during the run.")
        # A catalog may list the columns that were just created in another letter case.
        table = table.with_names(self.mapping.new_columns)
        return self._refuse_changes(table)

    def _refuse_changes(self, table: Table) -> Table:
        """A column that has become narrower would round or cut staged values."""
        for column in self.mapping.columns:
            now = table.by_name.get(names.find(column.name, table.by_name) or "")
            if change := _describe_change(column, now, is_new=column.name in self.mapping.new_columns):
                raise SyncError(f'{table.name} changed during the run: column "{column.name}" {change}. Sync again.')
        return table

    def columns(self, chosen: Sequence[str]) -> list[TableColumn]:
        columns = {column.name: column for column in self.mapping.columns}
        return [columns[name] for name in chosen]

    def align_keys(self, table: Table, key: tuple[str, ...]) -> None:
        self._session.execute_all(self.dialect.align_keys(table.name, self.name, self.columns(key)))

    def has_duplicates(self, key: Sequence[str]) -> bool:
        return self._session.first(self.dialect.find_duplicates(self.name, key)) is not None

    def leave_one_per_key(self, table: Table, key: tuple[str, ...], advice: str = _SET_NEWEST_BY) -> None:
        """Keeps the newest row of each key, and refuses rows that differ and are equally new."""
        self.align_keys(table, key)
        if not self.has_duplicates(key):
            return
        refuse_staged_collisions(self._session, self.name, self.mapping, key)
        dialect, keys = self.dialect, self.dialect.quote_all(key)
        order = [dialect.sort_key(dialect.quote(one.name), one.type) for one in self.columns(self.mapping.newest_by)]
        window = f"(PARTITION BY {keys} ORDER BY {', '.join(map(dialect.greatest_first, order)) or keys})"
        self._refuse_ties(key, window, advice)
        numbered = f"SELECT {dialect.row_id} AS row_id, ROW_NUMBER() OVER {window} AS place FROM {self.quoted}"
        older = f"SELECT row_id FROM ({numbered}) n WHERE place > 1"
        if removed := self._session.execute(f"DELETE FROM {self.quoted} WHERE {dialect.row_id} IN ({older})"):
            self.rows -= removed
            self.deduplicated = True

    def _refuse_ties(self, key: Sequence[str], window: str, advice: str) -> None:
        dialect, keys, newest_by = self.dialect, self.dialect.quote_all(key), self.mapping.newest_by
        exact = [part for one in self.mapping.columns for part in dialect.exact(dialect.quote(one.name), one.type)]
        images = ", ".join(f"{part} AS tablesync_{at}" for at, part in enumerate(exact))
        ranked = f"SELECT *, RANK() OVER {window} AS tablesync_rank FROM {self.quoted}"
        winners = f"SELECT DISTINCT {keys}, {images} FROM ({ranked}) ranked WHERE tablesync_rank = 1"
        if tied := self._session.first(f"SELECT {keys} FROM ({winners}) winners GROUP BY {keys} HAVING COUNT(*) > 1"):
            if newest_by:
                advice = f"They tie in newestBy ({names.listing(newest_by)}). Add a column to it that tells them apart."
            raise ContentError(
                f"Differing rows have the key {describe_key(dict(zip(key, tied, strict=True)))}. {advice}"
            )

    def keys(self, key: tuple[str, ...] = ()) -> KeySet:
        key = key or self.mapping.key
        if key not in self._keys:
            self._keys[key] = KeySet(self._session, self.name, self.columns(key))
        return self._keys[key]

    def new_work_table(self) -> TableName:
        """Gives the name for a new work table, which is dropped with the staging table after the commit."""
        return work_table(self.name, next(self._work_tables))

    def key_table(self, keys: Keys) -> KeySet:
        return stage_keys(self._session, self.new_work_table(), self.keys(), keys)

    def among(self, keys: Keys, others: KeySet | None = None) -> set[str]:
        """Gives the labels of the keys that are staged, or else of those that are in `others`."""
        if not (keys and self.mapping.key):
            return set()
        labels = f"SELECT {LABEL} FROM {self.key_table(keys).quoted} AS asked"
        hits = (others or self.keys()).hits("asked")
        return {label for hit in hits for (label,) in self._session.rows(f"{labels} WHERE {hit}")}


class NothingStaged(StagingTable):
    """Stands for the staging table of a merge that has read no row. No such table exists, so nothing is asked of it."""

    def __init__(self, session: Session, mapping: TableMapping) -> None:
        self._session, self.dialect, self.mapping = session, session.dialect, mapping
        self.name = TableName(mapping.table.schema, "tablesync_stage_none")
        # A query may still name the staged rows, as `quoted AS alias`.
        columns, table = self.dialect.quote_all(mapping.names), self.dialect.qualify(mapping.table)
        self.quoted = f"(SELECT {columns} FROM {table} WHERE 1 = 0)"
        self.rows, self.deduplicated = 0, False

    def leave_one_per_key(self, table: Table, key: tuple[str, ...], advice: str = _SET_NEWEST_BY) -> None:
        return

    def keys(self, key: tuple[str, ...] = ()) -> KeySet:
        return _NoKeys(self._session, self, self.columns(key or self.mapping.key))

    def among(self, keys: Keys, others: KeySet | None = None) -> set[str]:
        assert others is None
        return set()

    def new_work_table(self) -> TableName:
        raise AssertionError("A run without a staging table would never drop its work tables.")


class _NoKeys(KeySet):
    """With no pattern, it gives no statement to run."""

    def __init__(self, session: Session, staged: NothingStaged, columns: Sequence[TableColumn]) -> None:
        self._session, self.dialect, self.table, self.quoted = session, session.dialect, staged.name, staged.quoted
        self.columns, self.key, self.patterns = columns, tuple(column.name for column in columns), []
