"""The config of a feed whose files hold many types of record."""

import graphlib
import re
from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pipelines.common import names
from pipelines.config.base import Model, Names, ObjectName, Text, TypeName, column_type, lookup
from pipelines.config.files import Encoding, Separator, ValuesConfig
from pipelines.config.lifecycle import Feed, FileName, TableFeedConfig, WritingConfig
from pipelines.config.models import Events
from pipelines.config.transformers import TransformerConfig, protected_inputs
from pipelines.values.types import Kind

_NAME_PARTS = {"kind": r"[^\W\d_]+", "date": r"\d{4}-?\d\d-?\d\d", "sequence": r"\d{1,18}"}


class RecordFileConfig(ValuesConfig):
    separator: Separator = ","
    quoted: bool = True
    encoding: Encoding = "utf-8"


class EnvelopeConfig(Model):
    """The header or the trailer: a file's first or last line."""

    type: Text
    fields: Names = []
    """The fields after the type. sequence, kind and date are read; lines and records are counts that are checked."""


class VersionsConfig(Model):
    start: Text = Field(alias="from")
    """The field with the first day of a version."""
    end: Text | None = Field(None, alias="to")
    """The field with its last day. Where that is empty, it is deduced from the next version."""
    open_end: date = date(9999, 12, 31)
    current: ObjectName | None = None
    """A table to keep with one row per key: the version in force on the file's date, else the next to come."""

    @property
    def stated(self) -> str | None:
        """Names the column that keeps the end as it was sent, and is NULL where it is deduced."""
        return self.end and f"{self.end}_stated"


class RecordConfig(Model):
    action: Literal["upsert", "delete", "ignore"] = "upsert"
    table: ObjectName | None = None
    fields: dict[Text, TypeName] = {}
    """The fields after the record type, in order, each with its type. For a delete, they are key columns."""
    key: Names = []
    """The columns that identify a row. With versions, the start of a version is added to them."""
    versions: VersionsConfig | None = None
    references: dict[Text, ObjectName] = {}
    """Maps a column to the table of this feed in which its value must be a key."""
    absent: Literal["leave", "close", "delete"] = "leave"
    """What becomes of rows that a full file no longer holds."""
    max_absent: float = Field(0.5, ge=0, le=1)
    """The largest fraction of the open rows that one file may close or delete that way."""
    events: Events = None
    transformers: list[TransformerConfig] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.action != "ignore" and not (self.table and self.fields):
            raise ValueError('needs "table" and "fields"')
        if self.action != "upsert" and self.model_fields_set - {"action", "table", "fields", "transformers"}:
            raise ValueError("keys, versions, references, absent and events belong to the table's upsert record")
        if self.action == "upsert" and not self.identity:
            raise ValueError('needs "key"')
        if self.absent == "close" and not (self.versions and self.versions.end):
            raise ValueError('"absent": "close" needs "versions" with "to"')
        for name in filter(None, [self.versions.start, self.versions.end] if self.versions else ()):
            if name not in self.fields or column_type(self.fields[name]).kind is not Kind.DATE:
                raise ValueError(f'versions: "{name}" should be one of the fields, of the type date')
        return self

    @property
    def identity(self) -> list[str]:
        """Lists the key columns that all versions of one thing share."""
        return [name for name in self.key if not (self.versions and name.casefold() == self.versions.start.casefold())]

    def unprotected(self, other: "RecordConfig") -> list[str]:
        """Lists its fields that it leaves in the clear, and that the other record protects."""
        own, others = ({name.casefold() for name in protected_inputs(one.transformers)} for one in (self, other))
        return [name for name in self.fields if name.casefold() in others - own]

    @property
    def whole_key(self) -> list[str]:
        return [*self.identity, *([self.versions.start] if self.versions else [])]


class OutputConfig(WritingConfig):
    table: ObjectName
    file_name: FileName
    """The file's name in the outbox. {date} and {sequence} stand for those of the file."""


class RecordFeedConfig(Feed):
    """Loads files of many record types. Each file is applied to all of its tables in one transaction."""

    connection: Text | None = None
    """Default: settings.defaultDestination."""
    file: RecordFileConfig = Field(default_factory=RecordFileConfig)
    file_name: Text | None = None
    """Where a file's name has its {kind}, {date} and {sequence}, such as HR_{kind}_{date}_{sequence}.DAT."""
    full: Text = "F"
    changes: Text = "C"
    header: EnvelopeConfig | None = None
    trailer: EnvelopeConfig | None = None
    records: dict[Text, RecordConfig] = Field(min_length=1, max_length=200)
    events: bool = True
    fixes: Text | None = None
    """A CSV or XML file of values that override those of the feed."""
    export: list[OutputConfig] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        types = [name.casefold() for name in [*self.records, *(one.type for one in (self.header, self.trailer) if one)]]
        tables = [name.casefold() for name in self.tables]
        if len(set(types)) < len(types) or len(set(tables)) < len(tables):
            raise ValueError("each record type needs a name of its own, and each table one upsert record")
        for name, record in self.records.items():
            wanted = [*record.references.values(), *([record.table] if record.action == "delete" else [])]
            if unknown := [table for table in wanted if not names.find(str(table), self.upserts)]:
                raise ValueError(f'records.{name}: no upsert record fills the table "{unknown[0]}"')
            if any(len(self.records[self.upsert_of(table)].identity) > 1 for table in record.references.values()):
                raise ValueError(f"records.{name}: a reference needs a table whose key is one column")
            if record.action == "delete" and (
                clear := record.unprotected(self.records[self.upsert_of(str(record.table))])
            ):
                raise ValueError(f'records.{name}: needs the same hash of "{clear[0]}" as the table\'s upsert record')
        records = self.records.values()
        fields = [*(name for record in records for name in record.fields), "date"]
        if lacking := [(key, name) for key, name in self.file.formatted_columns if not names.find(name, set(fields))]:
            raise ValueError('file.{}: no record has the field "{}"'.format(*lacking[0]))
        needs_date = any(one.absent == "close" or (one.versions and one.versions.current) for one in records)
        needs_kind = any(one.absent != "leave" for one in records)
        for part, needed in (("date", needs_date), ("kind", needs_kind)):
            if needed and not self.states(part):
                raise ValueError(
                    f'needs the {part} of each file: {{{part}}} in "fileName", or "{part}" in header.fields'
                )
        # Each of these raises ValueError for a mistake in the config.
        _ = self.name_pattern, self.in_order
        return self

    @property
    def destination_connection(self) -> str:
        return str(self.connection)

    def states(self, part: str) -> bool:
        return f"{{{part}}}" in (self.file_name or "") or bool(self.header and names.find(part, self.header.fields))

    @property
    def name_pattern(self) -> re.Pattern[str]:
        pieces = re.split(r"\{(\w*)\}", self.file_name or "*")
        parts = pieces[1::2]
        if not set(parts) <= set(_NAME_PARTS) or len(set(parts)) < len(parts):
            raise ValueError("fileName takes {kind}, {date} and {sequence}, once each")
        pieces[0::2] = [re.escape(text).replace(r"\*", ".*?") for text in pieces[0::2]]
        pieces[1::2] = [f"(?P<{part}>{_NAME_PARTS[part]})" for part in parts]
        return re.compile("".join(pieces) + r"(\.(gz|bz2|xz|zst|zip))?", re.IGNORECASE)

    @property
    def upserts(self) -> dict[str, str]:
        """Maps each table to the record type that fills it."""
        return {str(record.table): name for name, record in self.records.items() if record.action == "upsert"}

    def upsert_of(self, table: str) -> str:
        return self.upserts[str(names.find(table, self.upserts))]

    @property
    def tables(self) -> list[str]:
        filled = [record for record in self.records.values() if record.action == "upsert"]
        current = [record.versions.current for record in filled if record.versions and record.versions.current]
        return [*(str(record.table) for record in filled), *current]

    @property
    def in_order(self) -> list[str]:
        """Lists the upsert records, with reference data first."""
        needs = {}
        for name in self.upserts.values():
            needs[name] = {self.upsert_of(table) for table in self.records[name].references.values()} - {name}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f"references go in a circle: {' -> '.join(error.args[1])}") from None


FeedConfig = TableFeedConfig | RecordFeedConfig


def feed_model(data: Any) -> type[TableFeedConfig] | type[RecordFeedConfig]:
    return TableFeedConfig if lookup(data, ("records",)) is None else RecordFeedConfig
