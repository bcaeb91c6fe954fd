"""Collects what the config, a template and the destination say about a file's columns before the file is read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.common import names
from pipelines.config import transformers as configs
from pipelines.config.base import column_type
from pipelines.config.transformers import AnyTransformerConfig
from pipelines.engines.catalog import Table, TableColumn
from pipelines.files.formats.column_names import with_look_alikes
from pipelines.values.types import DATES, NUMBERS, Column, ColumnType, Kind

_TEXT = ColumnType(Kind.TEXT)


@dataclass(frozen=True)
class WantedColumn:
    type: ColumnType
    # A transformer takes the column as text, so its values are only normalised.
    as_text: bool = False
    # The config or the template gives the type, so its size is enforced here. The destination checks its own.
    declared: bool = False
    required: bool = False


@dataclass(frozen=True)
class ExpectedColumns:
    declared: Mapping[str, str] = field(default_factory=dict)
    transformers: Sequence[AnyTransformerConfig] = ()
    table: Table | None = None
    template: Table | None = None
    # These are the source's columns at the last load, each with whether its type in the table was inferred.
    remembered: Mapping[str, bool] = field(default_factory=dict)
    lineage_column: str | None = None
    # A lookup reads only these columns, which the header should have.
    expected: Sequence[str] = ()
    # These declared columns must have a value.
    required: Sequence[str] = ()
    # The source has each of these in more than one letter case, so they match only as they are written.
    exact: Collection[str] = ()
    # A bad value may cost only its row, while the others are published.
    tolerates_rejects: bool = False
    # The table exists, and a column that it lacks is not loaded.
    ignores_new_columns: bool = False
    # No warning may quote a value, because warnings are stored in the destination.
    hides_values: bool = False

    @property
    def template_names(self) -> list[str]:
        columns = self.template.by_name if self.template else ()
        return [name for name in columns if name.casefold() != (self.lineage_column or "").casefold()]

    @property
    def names(self) -> list[str]:
        """Lists the names that the file's header is expected to have."""
        if self.template:
            found = [*self.declared, *self.template_names]
        else:
            read = [name for step in self.transformers for name in step.input_columns]
            created = {name.casefold() for step in self.transformers for name in step.new_columns}
            created.add((self.lineage_column or "").casefold())
            found = [*self.declared, *self.expected, *(self.table.by_name if self.table else ()), *read]
            found = [name for name in found if name.casefold() not in created or name in self.declared]
        table = self.template or self.table
        in_table = table.by_name if table else {}
        # Names that differ only in letter case are one column, unless the table has both.
        by_key = {name if name in in_table else name.casefold(): name for name in found}
        return [name for key, name in by_key.items() if key == name or not names.find(name, in_table)]

    @property
    def protected(self) -> list[str]:
        return configs.protected_inputs(self.transformers)

    @property
    def learned(self) -> set[str]:
        """Lists the columns that got their names from the source itself, and that the config does not name."""
        read = [name for step in self.transformers for name in step.input_columns]
        inferred = {name for name, is_inferred in self.remembered.items() if is_inferred}
        return inferred - {*self.declared, *self.template_names, *read}

    def wanted(self, name: str) -> WantedColumn | None:
        """Gives None if the type must be inferred."""
        if found := self.find(name, self.declared):
            is_required = bool(self.find(name, self.required))
            return WantedColumn(column_type(self.declared[found]), declared=True, required=is_required)
        if column := self._column(self.template, name):
            return WantedColumn(column.type, declared=True, required=not column.nullable)
        return self._downstream(name)

    def rejects_text_in(self, name: str) -> bool:
        """Tells whether a row with a word in this column is kept aside as a rejected row."""
        wanted = self.wanted(name) if self.tolerates_rejects else None
        return wanted is not None and not wanted.as_text and wanted.type.kind in (*NUMBERS, *DATES)

    def is_loaded(self, name: str) -> bool:
        if self.expected:
            return bool(self.find(name, self.expected))
        return not self.ignores_new_columns or self.wanted(name) is not None

    def holds_numbers(self, name: str) -> bool:
        wanted = self.wanted(name)
        return wanted is not None and wanted.type.kind in NUMBERS

    def _downstream(self, name: str) -> WantedColumn | None:
        as_text = False
        for step in self.transformers:
            found = self.find(name, step.input_columns)
            if found and isinstance(step, configs.ColumnRenameConfig):
                name = step.mappings[found]
            elif found and isinstance(step, configs.CastConfig):
                return WantedColumn(column_type(step.to), as_text=True)
            elif found and isinstance(step, configs.TrimConfig):
                as_text = True
            elif found and not isinstance(step, configs.LookupConfig):
                return WantedColumn(_TEXT)
        column = self._column(self.table, name)
        if column is None or column.type.kind is Kind.ANY:
            return WantedColumn(_TEXT) if as_text else None
        return WantedColumn(column.type, as_text)

    def target(self, name: str) -> TableColumn | None:
        """Finds the destination's column for this name, after any renaming."""
        for step in self.transformers:
            if isinstance(step, configs.ColumnRenameConfig) and (found := self.find(name, step.mappings)):
                name = step.mappings[found]
        return self._column(self.table, name)

    def absent(self, given: Collection[str]) -> list[str]:
        """Lists the usual columns that are not among these. JSON records, which may leave keys out, get them added."""
        # A step that names one of two such columns would take the other, if the first were left out.
        apart = [one for usual in (self.remembered, self.declared) for one in with_look_alikes(usual, str.casefold)]
        read = {name for step in self.transformers for name in step.input_columns}
        created = {name for step in self.transformers for name in step.new_columns} - read
        earlier = [name for name in self.remembered if name not in created]
        earlier = [name for name in earlier if self.target(name) or (name in read and name in apart) or not given]
        usual = [*self.declared, *(self.template_names or earlier)]
        if not usual and not given:
            usual = self.names
        folded = {name.casefold() for name in given}
        lacking = [name for name in dict.fromkeys(usual) if name not in given]
        return [name for name in lacking if name in apart or name.casefold() not in folded]

    def find(self, name: str, among: Collection[str]) -> str | None:
        if name in self.exact:
            return name if name in among else None
        return names.find(name, among)

    def _column(self, table: Table | None, name: str) -> TableColumn | None:
        found = table and self.find(name, table.by_name)
        return table.by_name[found] if table and found else None


def columns_to_remember(columns: Sequence[Column]) -> dict[str, bool]:
    return {column.name: bool(column.type.spelling and column.type.spelling.inferred) for column in columns}
