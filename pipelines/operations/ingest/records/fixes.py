"""Reads and applies data fixes, which are values from a local file that override those of named records."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
from defusedxml import DefusedXmlException, ElementTree

from pipelines.common import names
from pipelines.config.files import FileConfig, ValuesConfig
from pipelines.config.records import RecordFeedConfig
from pipelines.config.transformers import protected_outputs
from pipelines.destinations.changes import ChangeSet, EventType, image
from pipelines.destinations.keys import LABEL
from pipelines.engines.catalog import Table, TableColumn, TableName
from pipelines.engines.destination import Engine
from pipelines.engines.source import Statement
from pipelines.errors import ConfigError, as_config_error
from pipelines.files.formats.base import POSITION
from pipelines.files.formats.registry import file_errors, table_file
from pipelines.files.limits import MEBIBYTE
from pipelines.operations.ingest.records.applying import FeedTable
from pipelines.values import text_parser
from pipelines.values.errors import ConversionError, show
from pipelines.values.types import Column, ColumnType, Kind, TextFormat

MOST_BYTES = 16 * MEBIBYTE
_PARTS = ("table", "key", "field", "value", "reason")
_REASON = "tablesync_reason"
_HASH = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class Fix:
    # This names the file and the line that it is written on.
    place: str
    record_type: str
    key: dict[str, str]
    field: str
    value: str | None
    reason: str | None


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str | None]]]:
    if path.stat().st_size > MOST_BYTES:
        raise ConfigError(f"{path.name} is larger than {MOST_BYTES >> 20} MiB, which is the limit.")
    if path.suffix.casefold() == ".xml":
        for number, element in enumerate(ElementTree.parse(path).getroot(), 1):
            given = {**element.attrib, **{child.tag: child.text for child in element}}
            parts = {name.rpartition("}")[2].casefold(): value or None for name, value in given.items()}
            yield f"{path.name}, fix {number}", parts
        return
    with path.open("rb") as stream, file_errors(path.name):
        for batch in table_file(stream, path.name, FileConfig(keepRows=["all"]), _PARTS).batches():
            for row in batch.to_pylist():
                yield f"{path.name}, line {row.pop(POSITION)}", {name: value or None for name, value in row.items()}


def read_fixes(feed: RecordFeedConfig, folder: Path) -> list[Fix]:
    try:
        with as_config_error():
            return [_fix(feed, place, row) for place, row in _rows(folder / feed.fixes)] if feed.fixes else []
    except (OSError, LookupError, ElementTree.ParseError, DefusedXmlException) as error:
        raise ConfigError(f"Cannot read {feed.fixes}: {getattr(error, 'strerror', None) or error}.") from None


def _fix(feed: RecordFeedConfig, place: str, row: dict[str, str | None]) -> Fix:
    table, key, field = ((row.get(part) or "").strip() for part in _PARTS[:3])
    if not (table and key and field and "value" in row) or row.keys() - set(_PARTS):
        raise ConfigError(f"{place}: a fix has a table, a key, a field, a value and, if you like, a reason.")
    found = names.find(table, feed.upserts)
    if found is None:
        raise ConfigError(f'{place}: no record fills the table "{table}". {names.suggest(table, feed.upserts)}')
    record = feed.records[feed.upserts[found]]
    pairs = re.findall(r"\s*([^=&]+?)\s*=\s*([^&]*?)\s*(?:&|$)", key) or [(record.whole_key[0], key)]
    named = {
        names.require(name, record.whole_key, wanted_by=place, place=f"the key of {found}"): text
        for name, text in pairs
    }
    if names.find(field, record.whole_key):
        raise ConfigError(f'{place}: "{field}" is a part of the key, which a fix cannot change.')
    protected = protected_outputs(record.transformers)
    for name, text in [*named.items(), (field, row["value"])]:
        if name.casefold() in protected and text is not None and not _HASH.fullmatch(text):
            raise ConfigError(f'{place}: "{name}" is protected, and a fix goes in as it is written. Write its hash.')
    if (versions := record.versions) and versions.end and field.casefold() == versions.end.casefold():
        field = str(versions.stated)
    return Fix(place, feed.upserts[found], dict(sorted(named.items())), field, row["value"], row.get("reason"))


class FixApplier:
    """Applies data fixes to the staged rows of one table, before they are compared with it."""

    def __init__(self, target: FeedTable, engine: Engine, config: ValuesConfig) -> None:
        self._target, self._session, self._engine, self._mapping = target, target.session, engine, target.staged.mapping
        self._config = config

    def apply(self, fixes: Sequence[Fix], *, to_stored_rows: bool) -> list[Fix]:
        """Gives the fixes that match no row. A fix that names more of the key overrides one that names less."""
        groups = defaultdict(list)
        for fix in sorted(fixes, key=lambda fix: len(fix.key)):
            groups[tuple(fix.key), fix.field.casefold()].append(fix)
        return [fix for group in groups.values() for fix in self._apply_alike(group, to_stored_rows)]

    def _column(self, fix: Fix, name: str) -> TableColumn:
        found = names.find(name, self._mapping.names)
        if found is None:
            raise ConfigError(f'{fix.place}: there is no field "{name}". {names.suggest(name, self._mapping.names)}')
        return replace(self._target.staged.columns([found])[0], nullable=True)

    def _encoded(self, fix: Fix, text: str | None, column: Column) -> pa.Array:
        mark, date_format = self._config.decimal_mark_of(column.name), self._config.date_format_of(column.name)
        written_as = replace(column.type, spelling=TextFormat(column.type.kind, mark or ".", not mark, date_format))
        try:
            return self._engine.encode(text_parser.read(pa.array([text], pa.string()), written_as), column.type)
        except ConversionError as error:
            raise ConfigError(f"{fix.place}: {show(text)} for {column.name} {error.reason}.") from None

    def _work_table_of(self, fixes: Sequence[Fix], columns: Sequence[TableColumn]) -> TableName:
        session, helper = self._session, self._target.staged.new_work_table()
        values = [
            [self._encoded(fix, text, one) for text, one in zip([*fix.key.values(), fix.value], columns, strict=True)]
            for fix in fixes
        ]
        keys: dict[str, Fix] = {}
        for fix, row in zip(fixes, values, strict=True):
            if (first := keys.setdefault(repr([one.to_pylist() for one in row[:-1]]), fix)) is not fix:
                raise ConfigError(f"{fix.place} fixes the same field of the same record as {first.place}.")
        arrays = [pa.concat_arrays(one) for one in zip(*values, strict=True)]
        arrays.append(pa.array(fix.place for fix in fixes))
        arrays.append(pa.array(": ".join(filter(None, [fix.place, fix.reason])) for fix in fixes))
        labels = [TableColumn(name, session.declare(Column(name, ColumnType(Kind.TEXT)))) for name in (LABEL, _REASON)]
        every = (*columns, *labels)
        session.create_table(Table(helper, every))
        session.write(helper, every, pa.record_batch(arrays, [column.name for column in every]))
        return helper

    def _apply_alike(self, fixes: Sequence[Fix], to_stored_rows: bool) -> list[Fix]:
        target, session, dialect, mapping = self._target, self._session, self._session.dialect, self._mapping
        quote, every = dialect.quote, dialect.quote_all(mapping.names)
        *key, field = columns = [self._column(fixes[0], name) for name in (*fixes[0].key, fixes[0].field)]
        helper = self._work_table_of(fixes, columns)
        stored, staged, listed = (dialect.qualify(name) for name in (target.table.name, target.staged.name, helper))
        matches = " AND ".join(f"target.{quote(one.name)} = source.{quote(one.name)}" for one in key)
        pairs = f"AS target JOIN {listed} AS source ON {matches} WHERE {dialect.differs([field])}"
        if to_stored_rows:
            session.guards.require_unmasked(target.table.name, mapping.names)
            select = f"SELECT {dialect.quote_all(mapping.names, 'target')} FROM {stored} {pairs}"
            session.execute(f"INSERT INTO {staged} ({every}) {select} AND {target.staged.keys().lacks('target')}")
        old = target.row("target")
        new = old | image(dialect, "source", [field.name])
        target.observe(ChangeSet(EventType.FIXED, Statement(f"{staged} {pairs}"), old, new, f"source.{_REASON}"))
        assignment = f"{quote(field.name)} = source.{quote(field.name)}"
        session.update(Table(target.staged.name, mapping.columns), assignment, helper, matches)
        nowhere = " AND ".join(
            f"NOT EXISTS (SELECT 1 FROM {rows} AS target WHERE {matches})" for rows in (staged, stored)
        )
        idle = {label for (label,) in session.rows(f"SELECT {LABEL} FROM {listed} AS source WHERE {nowhere}")}
        return [fix for fix in fixes if fix.place in idle]
