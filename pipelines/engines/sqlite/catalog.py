"""Reads a table from SQLite's pragmas, and from its CREATE statement for what they leave out."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from pipelines.common import names
from pipelines.common.sql_lexer import Sql, Token
from pipelines.engines.catalog import (
    CheckConstraint,
    ForeignKey,
    SourceIndex,
    SourceTable,
    Table,
    TableColumn,
    TableKind,
    TableName,
    source_tables,
)
from pipelines.engines.sqlite import types
from pipelines.errors import SyncError, UsageError

_REFERENCES = """
SELECT m.name, k.id, k."from", k."to" FROM sqlite_master m, pragma_foreign_key_list(m.name) k
WHERE m.type = 'table' AND m.sql LIKE '%REFERENCES%' AND k."table" = ? COLLATE NOCASE ORDER BY m.name, k.id, k.seq
"""
_UNIQUE_KEYS = """
SELECT l.name, i.name FROM pragma_index_list(?) l, pragma_index_info(l.name) i
WHERE l."unique" AND NOT l.partial ORDER BY l.name, i.seqno
"""
_GENERATED = (2, 3)
_TABLES = "SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND name <> 'sqlite_schema'"
# Read apart from the indexes, because an INTEGER PRIMARY KEY has none.
_PRIMARY_KEY = "SELECT name FROM pragma_table_xinfo(?) WHERE pk ORDER BY pk"
_INDEXES = 'SELECT name, "unique" FROM pragma_index_list(?) WHERE NOT partial ORDER BY name'
_INDEX_COLUMNS = "SELECT name FROM pragma_index_info(?) ORDER BY seqno"
_PARENTS = 'SELECT "table" FROM pragma_foreign_key_list(?) ORDER BY id DESC'


def find(connection: sqlite3.Connection, name: str) -> Any:
    """Gives the name, type and SQL of a table or view."""
    query = "SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE"
    return connection.execute(query, [name]).fetchone()


def stored_names(connection: sqlite3.Connection, names: list[str]) -> dict[str, str]:
    """Gives each name in the letter case of its table or view, if there is one."""
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
    # Like SQLite, bytes know the case of ASCII letters only.
    stored = {name.encode().lower(): name for (name,) in rows}
    return {name: stored.get(name.encode().lower(), name) for name in names}


def places(connection: sqlite3.Connection, tables: list[str]) -> list[Any]:
    """Gives the name, the row in the catalog and the first page of each table that exists."""
    query = "SELECT name, rowid, rootpage FROM sqlite_master WHERE type = 'table' AND name IN ({})"
    return connection.execute(query.format(", ".join("?" * len(tables))), tables).fetchall()


def _fields(connection: sqlite3.Connection, table: str) -> list[Any]:
    query = 'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?) WHERE hidden <> 1'
    return connection.execute(query, [table]).fetchall()


def _row_id(fields: list[Any]) -> str | None:
    """Finds the INTEGER PRIMARY KEY, which turns a NULL into a new number rather than refusing it."""
    key = [(name, declared) for name, declared, _, _, position, _ in fields if position]
    return str(key[0][0]) if len(key) == 1 and key[0][1].upper() == "INTEGER" else None


def never_null(connection: sqlite3.Connection, reads: set[tuple[str, str]]) -> set[str]:
    """Gives the case-folded names of the columns that are NOT NULL in every table they were read from."""
    not_null_in = defaultdict(list)
    for table in {table for table, _ in reads}:
        fields = _fields(connection, table)
        for name, _, not_null, *_ in fields:
            if (table, name) in reads:
                not_null_in[name.casefold()].append(not_null or name == _row_id(fields))
    return {name for name, tables in not_null_in.items() if all(tables)}


def inspect(connection: sqlite3.Connection, table: TableName) -> Table | None:
    found = find(connection, table.name)
    if found is None:
        return None
    if found[1] != "table":
        raise SyncError(f'"{table}" is a view, and a destination must be a table.')
    definition, fields = Sql(found[2], types.SYNTAX), _fields(connection, table.name)
    collations, row_id = dict(_collations(definition.tokens)), _row_id(fields)
    strict = definition.has("STRICT", top_level=True)
    columns = tuple(
        TableColumn(
            name,
            types.column_type("" if strict and declared.upper() == "ANY" else declared),
            nullable=not not_null and name != row_id,
            has_default=default is not None,
            identity=name == row_id,
            generated=hidden in _GENERATED,
            collation=collations.get(name.casefold()),
        )
        for name, declared, not_null, default, _, hidden in fields
    )
    primary = tuple(field[0] for field in sorted(fields, key=lambda field: field[4]) if field[4])
    indexes = groupby(connection.execute(_UNIQUE_KEYS, [table.name]).fetchall(), key=lambda row: row[0])
    unique = [primary, *(tuple(column for _, column in rows) for _, rows in indexes)]
    by_folded_name = {column.name.casefold(): column.name for column in columns}
    return Table(
        table,
        columns,
        tuple(key for key in dict.fromkeys(unique) if key and all(key)),
        tuple(_checks(definition, table.name, by_folded_name)),
        tuple(_references(connection, table.name, primary)),
        has_deferred_key=definition.has("DEFERRED"),
    )


def _collations(tokens: list[Token]) -> Iterator[tuple[str, str]]:
    column = ""
    for before, token in pairwise(tokens):
        if (before.key, before.depth) in (("(", 0), (",", 1)):
            column = token.identifier.casefold()
        elif before.key == "COLLATE" and before.depth == 1:
            yield column, token.text


def _checks(definition: Sql, table: str, by_folded_name: dict[str, str]) -> Iterator[CheckConstraint]:
    tokens = definition.tokens
    for start, token in enumerate(tokens):
        if token.key == "CHECK" and token.depth == 1:
            end = next(at for at in range(start + 2, len(tokens)) if tokens[at].depth == 1)
            words = {inner.identifier.casefold() for inner in tokens[start + 1 : end]}
            clause = definition.text[token.start : tokens[end].end]
            # A check that names its own table cannot be copied to another.
            if table.casefold() not in words - by_folded_name.keys():
                yield CheckConstraint(
                    None, clause, tuple(name for folded, name in by_folded_name.items() if folded in words)
                )


def _references(connection: sqlite3.Connection, table: str, primary: tuple[str, ...]) -> Iterator[ForeignKey]:
    for (child, _), group in groupby(connection.execute(_REFERENCES, [table]).fetchall(), key=lambda row: row[:2]):
        child_columns, parent_columns = zip(*(row[2:] for row in group), strict=True)
        yield ForeignKey(TableName(None, child), child_columns, parent_columns if all(parent_columns) else primary)


def tables_named(connection: sqlite3.Connection, name: str) -> list[TableName]:
    listed = connection.execute("SELECT schema, name FROM pragma_table_list")
    return [TableName(schema, table) for schema, table in listed if table.casefold() == name.casefold()]


def list_tables(connection: sqlite3.Connection, schema: str | None) -> list[SourceTable]:
    """Lists the file's tables for `discover`."""
    if (schema or "main").casefold() != "main":
        raise UsageError(f'SQLite has no schemas, so there is no "{schema}".')
    kinds = dict(connection.execute(_TABLES).fetchall())
    stored = [table for table, kind in kinds.items() if kind == "table"]
    # A foreign key names its parent as it was typed, and that parent may not exist.
    parents = [
        (table, TableName(None, found))
        for table in stored
        for parent in _listed(connection, _PARENTS, table)
        if (found := names.find(parent, kinds))
    ]
    indexes = [index for table in stored for index in _indexes(connection, table)]
    return source_tables({TableName(None, name): _kind(name, kind) for name, kind in kinds.items()}, indexes, parents)


def _kind(name: str, listed_as: str) -> TableKind:
    """A shadow table only stores a virtual table's data."""
    if listed_as == "shadow" or name.startswith("sqlite_"):
        return TableKind.SYSTEM
    return TableKind.VIEW if listed_as == "view" else TableKind.TABLE


def _indexes(connection: sqlite3.Connection, table: str) -> Iterator[SourceIndex]:
    if primary := _listed(connection, _PRIMARY_KEY, table):
        yield SourceIndex(table, primary, unique=True, primary=True)
    for name, unique in connection.execute(_INDEXES, [table]).fetchall():
        yield SourceIndex(table, _listed(connection, _INDEX_COLUMNS, name), bool(unique))


def _listed(connection: sqlite3.Connection, query: str, name: str) -> list[str]:
    return [value for (value,) in connection.execute(query, [name])]
