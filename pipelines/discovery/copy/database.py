"""Proposes a database's tables as `discover` does, under the names and with the key that `copy` was given."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from pipelines.common import names
from pipelines.discovery.copy.ends import Ends
from pipelines.discovery.copy.request import CopyRequest, refuse_shared_names
from pipelines.discovery.proposal import Discovery, DiscoveryRequest
from pipelines.discovery.selection import Copy
from pipelines.discovery.survey import TableSurvey
from pipelines.engines.catalog import SourceTable, TableName
from pipelines.errors import UsageError
from pipelines.transformers.jde_items import with_table_prefix

_JDE_TABLE = re.compile(r"(?i)F\d{2}[0-9A-Z]{1,7}")


class DatabaseCopy(Discovery):
    def __init__(self, ends: Ends, request: CopyRequest, notify: Callable[[str], None]) -> None:
        wanted = DiscoveryRequest(
            ends.source,
            ends.destination,
            request.schemas,
            request.to_schema,
            request.tables,
            request.excluded,
            views=request.views,
        )
        super().__init__(ends.known, wanted, notify)
        self._request = request
        # These are the tables and columns that were asked for and cannot be read.
        self.unreadable: list[str] = []
        self.jde_tables: list[str] = []

    def _advise(self, text: str) -> None:
        """The saved config's comments say it."""

    def _named(self, tables: Sequence[TableName], to_schema: str | None, keep_schemas: bool) -> dict[TableName, Copy]:
        self._request.require_one_table(list(map(str, tables)))
        if named := self._request.named_table():
            return {tables[0]: Copy(named.name, named)}
        copies = super()._named(tables, to_schema, keep_schemas)
        refuse_shared_names({str(table): replace(copy.table, name=table.name) for table, copy in copies.items()})
        return copies

    def _renaming_notes(self, copies: dict[TableName, Copy]) -> list[str]:
        return [] if self._request.to_table else super()._renaming_notes(copies)

    def _surveyed(self, table: SourceTable) -> TableSurvey | None:
        key = tuple(self._request.key)
        survey = super()._surveyed(replace(table, unique_keys=(key, *table.unique_keys)) if key else table)
        if survey is None:
            self.unreadable.append(str(table.name))
            return None
        self.unreadable += [f"{table.name}.{column}" for column in survey.unreadable]
        if _JDE_TABLE.fullmatch(table.name.name) and with_table_prefix(survey.columns):
            self.jde_tables.append(table.name.name)
        return self._with_key(survey) if key else survey

    def _with_key(self, survey: TableSurvey) -> TableSurvey:
        columns, table = [column.name for column in survey.columns], survey.table.name
        key = tuple(names.require(name, columns, wanted_by="--key", place=str(table)) for name in self._request.key)
        if survey.key != key:
            survey = self._surveyor.survey(replace(survey.table, unique_keys=(key,)))
        if survey.key != key:
            raise UsageError(f"--key: some rows of {table} have NULL in {names.listing(key)}. Choose another key.")
        return survey
