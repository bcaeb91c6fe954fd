"""Finds which of a source's tables a config reads already."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pipelines.common import names
from pipelines.common.sql_lexer import ANY_SYNTAX, Sql
from pipelines.config.models import PipelineConfig
from pipelines.config.modes import SyncMode
from pipelines.engines.catalog import SourceTable, TableName
from pipelines.engines.source import SourceEngine
from pipelines.errors import UsageError

_AFTER_FROM = {"SELECT", "WHERE", "GROUP", "HAVING", "ORDER", "WINDOW"}


class Read(NamedTuple):
    """A table's name, as a pipeline has it."""

    pipeline: str
    table: TableName
    # False if it is a guess: the name stands in a query, or has a database in front.
    is_certain: bool


def reads_of(name: str, pipeline: PipelineConfig) -> Iterator[Read]:
    for mode in SyncMode:
        query = pipeline.table_query_in(mode)
        for parts in [query.parts] if query else _tables_in(Sql(pipeline.query_in(mode), ANY_SYNTAX)):
            schema, table = ("", *parts)[-2:]
            yield Read(name, TableName(schema or None, table), query is not None and len(parts) < 3)


def _tables_in(sql: Sql) -> Iterator[tuple[str, ...]]:
    """Gives the names that follow FROM, JOIN, or a comma between tables."""
    in_from: dict[int, bool] = {}
    for index, token in enumerate(sql.tokens):
        if token.key == "FROM" or token.key in _AFTER_FROM:
            in_from[token.depth] = token.key == "FROM"
        elif token.key == ")":
            in_from.pop(token.depth + 1, None)
        if token.key in ("FROM", "JOIN") or (token.key == "," and in_from.get(token.depth)):
            last = index + 1
            while sql.key_at(last + 1) == ".":
                last += 2
            if parts := tuple(filter(None, (part.identifier for part in sql.tokens[index + 1 : last + 1]))):
                yield parts


class Catalog:
    """Lists each schema of the source once."""

    def __init__(self, engine: SourceEngine) -> None:
        self._engine = engine
        self._schemas: dict[str, dict[str, SourceTable]] = {}

    def tables(self, schema: str | None) -> dict[str, SourceTable]:
        folded = (schema or "").casefold()
        if folded not in self._schemas:
            found = {}
            # The schema may be gone. In a query it may also be an alias, as in EXTRACT(year FROM o.day).
            with suppress(UsageError):
                found = {table.name.name: table for table in self._engine.tables(schema)}
            # The login's schema may be listed under its own name too, and each table must have one name here.
            alike = (
                known
                for other, known in self._schemas.items()
                if not (folded and other) and known.keys() == found.keys() and _may_be_one_schema(known, found)
            )
            self._schemas[folded] = next(alike, found)
        return self._schemas[folded]

    def find(self, table: TableName) -> SourceTable | None:
        tables = self.tables(table.schema)
        found = names.find(table.name, tables)
        return tables[found] if found else None

    def name_of(self, table: TableName) -> TableName:
        """A foreign key may name its parent's schema in another way than the listing does."""
        found = self.find(table)
        return found.name if found else table


def _may_be_one_schema(*listings: dict[str, SourceTable]) -> bool:
    return len({table.name.schema.casefold() for one in listings for table in one.values() if table.name.schema}) < 2


class Coverage:
    """A disabled pipeline counts like any other, since somebody chose not to run it."""

    def __init__(self, reads: list[Read], catalog: Catalog) -> None:
        self.copied: dict[TableName, list[str]] = defaultdict(list)
        self.queried: dict[TableName, list[str]] = defaultdict(list)
        self.gone: list[Read] = []
        for read in reads:
            if table := catalog.find(read.table):
                (self.copied if read.is_certain else self.queried)[table.name].append(read.pipeline)
            elif read.is_certain:
                self.gone.append(read)

    def readers(self, table: TableName) -> list[str]:
        return self.copied.get(table) or self.queried.get(table, [])
