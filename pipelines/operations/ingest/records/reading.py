"""Reads the lines of a file of records, and splits each into its type and its fields."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.common.names import counted
from pipelines.config.config import Config
from pipelines.config.records import RecordConfig, RecordFeedConfig, RecordFileConfig
from pipelines.errors import BadFileError
from pipelines.files import storage
from pipelines.files.formats.base import BYTE_ORDER_MARK, POSITION, UsualMark, as_utf8, decoded, with_nulls
from pipelines.files.formats.registry import file_errors, text_content
from pipelines.files.formats.text.dialect import CsvDialect, TextBlock, count_lines
from pipelines.files.paths import StoragePath
from pipelines.ledger.files import File
from pipelines.sources.base import Part, Source, Split
from pipelines.sources.expected_columns import ExpectedColumns
from pipelines.sources.inference import ColumnInference, TextDecoder
from pipelines.values.text_parser import trimmed
from pipelines.values.types import Column, ColumnType, Kind

_BLANKS = " \t\x1a"


def _has_text(fields: pa.Array) -> pa.Array:
    return pc.not_equal(pc.ascii_trim(pc.binary_join(fields, ""), _BLANKS), "")


@dataclass(frozen=True)
class Lines:
    """Holds the lines of a block that are not empty."""

    numbers: pa.Array
    # They are in capitals.
    types: pa.Array
    # Each line is a list, with the type first. An empty field is empty text.
    fields: pa.Array

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, mask: pa.Array) -> "Lines":
        return Lines(self.numbers.filter(mask), self.types.filter(mask), self.fields.filter(mask))

    def require_fields(self, count: int) -> None:
        """Further fields that are empty do no harm."""
        lengths = pc.list_value_length(self.fields)
        wrong = pc.less(lengths, count + 1)
        if pc.greater(lengths, count + 1).true_count:
            wrong = pc.or_(wrong, _has_text(pc.list_slice(self.fields, count + 1)))
        if (row := pc.index(wrong, True).as_py()) >= 0:
            line, found = self.numbers[row].as_py(), counted(lengths[row].as_py() - 1, "field")
            raise BadFileError(f"Line {line:,} has {found} after {self.types[row]}, which takes {count}.")


class RecordFile:
    def __init__(self, place: StoragePath, name: str, config: RecordFileConfig) -> None:
        self.name, self.config, self._place = name, config, place
        self._dialect = CsvDialect(config.separator, config.quoted)

    @contextmanager
    def reading(self) -> Iterator[Iterator[Lines]]:
        with self._place.reading() as stream, file_errors(self.name, self.config.encoding):
            text = as_utf8(text_content(stream, self.name, self.config.encoding).stream, self.config.encoding)
            start = text.read(len(BYTE_ORDER_MARK)).removeprefix(BYTE_ORDER_MARK)
            if b"\0" in start:
                raise UnicodeError
            yield filter(len, map(self._lines, self._dialect.blocks(text, 1, start)))

    def _lines(self, block: TextBlock) -> Lines:
        fields, numbers = self._split_singly(block) if self.config.quoted and b'"' in block.data else self._split(block)
        lines = Lines(numbers, pc.utf8_upper(pc.ascii_trim(pc.list_element(fields, 0), _BLANKS)), fields)
        return lines.where(_has_text(fields)) if pc.equal(lines.types, "").true_count else lines

    def _split(self, block: TextBlock) -> tuple[pa.Array, pa.Array]:
        lines = block.split_lines(self.config.encoding)
        return pc.split_pattern(lines, self.config.separator), pa.arange(block.line, block.line + len(lines))

    def _split_singly(self, block: TextBlock) -> tuple[pa.Array, pa.Array]:
        rows, numbers, line, start = [], [], block.line, 0
        for fields, end in self._dialect.records(block.data):
            rows.append([decoded(field or b"", line, self.config.encoding) for field in fields])
            numbers.append(line)
            line, start = line + count_lines(block.data[start:end]), end
        return pa.array(rows, pa.list_(pa.string())), pa.array(numbers, pa.int64())


def record_file(config: Config, feed: RecordFeedConfig, file: File) -> RecordFile:
    return RecordFile(storage.area(config, str(file.area)) / str(file.path), file.name, feed.file)


class _RecordsSource(Source):
    def __init__(self, name: str, file: RecordFile) -> None:
        self.name, self.engine, self._file = name, TextDecoder(), file

    def split(self, column: str | None, candidates: Sequence[str], rows: int) -> Split:
        return Split("a record type is one chunk")

    def _batch(self, values: dict[str, pa.Array], lines: Lines) -> pa.RecordBatch:
        batch = pa.record_batch({**values, POSITION: lines.numbers})
        return batch.replace_schema_metadata({POSITION: f"{self._file.name}, line"})

    def interrupt(self) -> None:
        """Each block is read quickly."""

    def close(self) -> None:
        """Each read closes the file."""


class RecordSource(_RecordsSource):
    """Reads the records of one type. A version's end comes twice: as it was stated, and as it is deduced so far."""

    def __init__(self, file: RecordFile, record_type: str, record: RecordConfig) -> None:
        super().__init__(f"File:{record_type}", file)
        self._type, self._record = record_type.upper(), record

    def columns(self) -> list[Column]:
        record, types, config = self._record, dict(self._record.fields), self._file.config
        if record.versions and record.versions.stated:
            types[record.versions.stated] = "date"
            if isinstance(config.date_format, dict):
                as_its_end = {record.versions.stated: config.date_format_of(str(record.versions.end))}
                config = config.model_copy(update={"date_format": config.date_format | as_its_end})
        key = record.whole_key if record.action == "upsert" else list(types)
        survey = ColumnInference(config, ExpectedColumns(types, required=key))
        survey.usual_marks.add(UsualMark.with_separator(self._file.config.separator))
        return survey.columns(list(types))

    def batches(self, columns: Sequence[Column], part: Part | None, rows: int) -> Generator[pa.RecordBatch]:
        given, versions = self._file.config.null_values, self._record.versions
        nulls = [""] if given is None else given
        with self._file.reading() as blocks:
            for lines in filter(len, (block.where(pc.equal(block.types, self._type)) for block in blocks)):
                values = {
                    name: with_nulls(pc.list_element(lines.fields, at), nulls)
                    for at, name in enumerate(self._record.fields, 1)
                }
                if versions and versions.end and versions.stated:
                    values[versions.stated] = trimmed(values[versions.end])
                    values[versions.end] = values[versions.stated].fill_null(versions.open_end.isoformat())
                yield self._batch(values, lines)


class WholeFileSource(_RecordsSource):
    """Reads every line as text, for an archive."""

    def columns(self) -> list[Column]:
        with self._file.reading() as blocks:
            width = max((pc.max(pc.list_value_length(lines.fields)).as_py() for lines in blocks), default=1)
        texts = ["record_type", *(f"field_{at}" for at in range(1, width))]
        return [Column("line", ColumnType(Kind.INTEGER, 64)), *(Column(name, ColumnType(Kind.TEXT)) for name in texts)]

    def batches(self, columns: Sequence[Column], part: Part | None, rows: int) -> Generator[pa.RecordBatch]:
        with self._file.reading() as blocks:
            for lines in blocks:
                padded = pc.list_slice(lines.fields, 0, len(columns) - 1, return_fixed_size_list=True)
                values = {column.name: pc.list_element(padded, at) for at, column in enumerate(columns[1:])}
                yield self._batch({"line": lines.numbers, **values}, lines)
