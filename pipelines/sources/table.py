"""Reads `source.table`, whose names may be typed in another letter case than the database has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pipelines.common import names
from pipelines.common.sql_lexer import Sql
from pipelines.config.table_query import TableQuery
from pipelines.engines.catalog import TableName
from pipelines.engines.deadline import timed_reader
from pipelines.engines.errors import if_possible
from pipelines.engines.source import SourceEngine
from pipelines.errors import SyncError, TransientError
from pipelines.sources.query import QuerySource
from pipelines.values.types import Column


class TableSource(QuerySource):
    """Tries the names as they are typed, and asks the catalog only if the server refuses those.

    `columns` settles the names. The plan stores the resulting query, so a chunk never looks them up.
    """

    def __init__(
        self,
        pipeline: str,
        engine: SourceEngine,
        table: TableQuery,
        values: Mapping[str, Any],
        zone: str,
        timeout: float,
        snapshot: str | None = None,
    ) -> None:
        self._table = table
        super().__init__(pipeline, engine, select(engine, table), values, zone, timeout, snapshot)

    @property
    def parts(self) -> tuple[str, ...]:
        return self._table.parts

    def columns(self) -> list[Column]:
        try:
            return super().columns()
        except TransientError:
            raise
        except SyncError as error:
            self.close()
            found = self._with_stored_columns(replace(self._table, parts=self._stored_name(error)))
            if found == self._table:
                raise
        self._table, self._query = found, Sql(select(self.engine, found), self.engine.syntax)
        self._request = replace(self._request, query=self._query)
        return super().columns()

    def _stored_name(self, error: SyncError) -> tuple[str, ...]:
        typed = self._table.parts
        listed = [(table.schema or "", table.name)[-len(typed) :] for table in self._tables_named(typed[-1])]
        if typed in listed or self._column_names(typed) is not None:
            return typed
        alike = {parts for parts in listed if _folded(parts) == _folded(typed)}
        # The catalog lists no synonym and no table of another database.
        candidates = alike or {tuple(map(str.upper, typed)), tuple(map(str.lower, typed))}
        readable = sorted(parts for parts in candidates if self._column_names(parts) is not None)
        if len(readable) > 1:
            choices = names.listing([".".join(parts) for parts in readable])
            raise SyncError(
                f'source.table "{".".join(typed)}" could mean {choices}. Write it in its exact letter case.'
            )
        if not readable:
            dots = " A name that holds a dot goes in brackets." if len(typed) > 1 else ""
            raise SyncError(
                f'source.table "{".".join(typed)}" cannot be read. {error} Check its name, its schema and the rights '
                f"of the login.{dots}"
            )
        return readable[0]

    def _tables_named(self, name: str) -> list[TableName]:
        """A driver or a login that cannot list tables must not hide why the table was refused."""
        with if_possible():
            return self.engine.tables_named(name)
        return []

    def _with_stored_columns(self, table: TableQuery) -> TableQuery:
        present = self._column_names(table.parts) if table.columns else None
        if present is None:
            return table
        place = f'table "{".".join(table.parts)}"'
        stored = [names.require(name, present, wanted_by="source.columns", place=place) for name in table.columns]
        return replace(table, columns=tuple(stored))

    def _column_names(self, parts: tuple[str, ...]) -> list[str] | None:
        """Gives None if the server refuses a query of the whole table."""
        query = Sql(select(self.engine, TableQuery(parts, (), ())), self.engine.syntax)
        with if_possible(), timed_reader(self.engine, replace(self._request, query=query)) as reader:
            return reader.column_names()
        return None


def select(engine: SourceEngine, table: TableQuery) -> str:
    return table.sql(engine.quote_strictly, engine.syntax)


def _folded(parts: tuple[str, ...]) -> list[str]:
    return [part.casefold() for part in parts]
