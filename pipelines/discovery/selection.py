"""Chooses the tables to copy, says which are left out, and names the copies."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from pipelines.common import names
from pipelines.engines.catalog import SourceTable, TableKind, TableName
from pipelines.engines.source import quote
from pipelines.errors import UsageError

MAX_TABLES = 1000
# This is the lowest limit of any destination.
LONGEST_NAME_BYTES = 63
RENAMING = f"a destination may ignore letter case, or end names at {LONGEST_NAME_BYTES} bytes"
OWN_PREFIX = "tablesync_"
# The tables of these schemas go to the destination's default schema, which may have the other name.
_DEFAULT_SCHEMAS = ("public", "dbo")
_OWN = "tablesync's own tables are left out: {}."
_LEFT_OUT = {
    TableKind.VIEW: "Views are left out: {}. Pass --views, or name one with --table.",
    TableKind.PARTITION: "Partitions are left out, since their rows come with their table: {}.",
    TableKind.SYSTEM: "System and temporary tables are left out: {}.",
}


class ChosenTables(NamedTuple):
    tables: list[SourceTable]
    # There is one for each reason why tables were left out that the user did not exclude.
    notes: list[str]


def select_tables(
    catalog: Sequence[SourceTable],
    wanted: Sequence[str],
    unwanted: Sequence[str],
    *,
    views: bool = False,
    covered: set[TableName] | None = None,
) -> ChosenTables:
    """`covered` has the tables that a config has already. With it, no table need be left."""
    picked = _matching(catalog, wanted, "--table") if wanted else {table.name for table in catalog}
    picked -= _matching(catalog, unwanted, "--exclude") | (covered or set())
    named = _matching(catalog, [pattern for pattern in wanted if not re.search("[*?]", pattern)], "--table")
    tables, left_out = [], defaultdict(list)
    for table in (table for table in catalog if table.name in picked):
        is_asked_for = table.name in named or (views and table.kind is TableKind.VIEW)
        if table.name.name.casefold().startswith(OWN_PREFIX):
            left_out[_OWN].append(str(table.name))
        elif table.kind is TableKind.TABLE or (is_asked_for and table.kind is not TableKind.SYSTEM):
            tables.append(table)
        else:
            left_out[_LEFT_OUT[table.kind]].append(str(table.name))
    notes = [reason.format(names.listing(those)) for reason, those in left_out.items()]
    if not tables and covered is None:
        raise UsageError(" ".join(["There are no tables to copy.", *notes]) if notes else "--exclude leaves no tables.")
    if len(tables) > MAX_TABLES:
        raise UsageError(f"That is {len(tables):,} tables, and the limit is {MAX_TABLES:,}. Pick some with --table.")
    return ChosenTables(tables, notes)


def _matching(catalog: Sequence[SourceTable], patterns: Sequence[str], option: str) -> set[TableName]:
    """A pattern with a dot may also match schema.table."""
    matched: set[TableName] = set()
    for pattern in patterns:
        found = [
            table.name
            for table in catalog
            if names.matches_wildcards(pattern, table.name.name)
            or ("." in pattern and names.matches_wildcards(pattern, str(table.name)))
        ]
        if not found:
            known = dict.fromkeys(str(table.name) if "." in pattern else table.name.name for table in catalog)
            raise UsageError(f'{option} "{pattern}" matches no table. {names.suggest(pattern, known)}')
        matched.update(found)
    return matched


class Copy(NamedTuple):
    pipeline: str
    table: TableName
    # This is the reason if the copy has another name than its source.
    renamed_because: str = RENAMING


def name_copies(tables: Sequence[TableName], to_schema: str | None, *, keep_schemas: bool) -> dict[TableName, Copy]:
    """Tables of one name in two schemas get the schema's name in front, wherever they would otherwise clash."""
    homes = dict.fromkeys(tables, to_schema)
    if keep_schemas:
        homes = {table: None if str(table.schema).casefold() in _DEFAULT_SCHEMAS else table.schema for table in tables}
    by_home = defaultdict(list)
    for table, home in homes.items():
        by_home[(home or "").casefold()].append(table)
    copies = {table: name for those in by_home.values() for table, name in _distinct_names(those).items()}
    pipelines = _distinct_names(tables)
    return {table: Copy(pipelines[table], TableName(homes[table], copies[table])) for table in tables}


def _distinct_names(tables: Sequence[TableName]) -> dict[TableName, str]:
    schemas = Counter(name for name, _ in {(table.name.casefold(), table.schema) for table in tables})
    wished = [f"{table.schema}_{table.name}" if schemas[table.name.casefold()] > 1 else table.name for table in tables]
    return dict(zip(tables, unique_names(wished), strict=True))


def renaming_notes(copies: dict[TableName, Copy]) -> Iterator[str]:
    for table, copy in copies.items():
        if copy.table.name == f"{table.schema}_{table.name}":
            yield f'Table "{table}" is copied as "{copy.table.name}", because another schema has that name too.'
        elif copy.table.name != table.name:
            yield f'Table "{table.name}" is copied as "{copy.table.name}", because {copy.renamed_because}.'


def unique_names(originals: Sequence[str]) -> list[str]:
    """Adds a number to each name that is too long, or that equals an earlier one in any letter case."""
    first: dict[str, int] = {}
    for position, name in enumerate(originals):
        if len(name.encode()) <= LONGEST_NAME_BYTES:
            first.setdefault(name.casefold(), position)
    given = []
    for position, name in enumerate(originals):
        candidates = (numbered(name, number) for number in count(2))
        is_free = first.get(name.casefold()) == position
        given.append(name if is_free else next(new for new in candidates if new.casefold() not in first))
        first[given[-1].casefold()] = position
    return given


def numbered(name: str, number: int) -> str:
    suffix = f"_{number}"
    return name.encode()[: LONGEST_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def in_config(table: TableName) -> str:
    """Formats a name for `source.table` or `destination.table`."""
    parts = [table.schema, table.name] if table.schema else [table.name]
    return ".".join(map(quote, parts) if re.search(r'[."`\[\]]', "".join(parts)) else parts)
