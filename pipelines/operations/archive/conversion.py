"""Converts one ingested file to a Parquet file for each month, and proves each by reading it back."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.common import names
from pipelines.config.files import FileConfig
from pipelines.config.lifecycle import ArchiveConfig, Area, TableFeedConfig
from pipelines.config.records import FeedConfig, RecordFeedConfig
from pipelines.errors import BadFileError
from pipelines.files import storage
from pipelines.files.formats.base import without_position
from pipelines.files.formats.registry import file_errors, table_file
from pipelines.files.paths import StoragePath
from pipelines.files.writer import ChecksumStream, parquet_type, parquet_writer
from pipelines.ledger.files import File
from pipelines.operations.ingest.records.reading import WholeFileSource, record_file
from pipelines.operations.request import Request
from pipelines.operations.sync.sources import (
    DEFAULT_BATCH_ROWS,
    converted_batch,
    decoded_rows,
    expected_columns,
    template_table,
)
from pipelines.operations.sync.spec import feed_spec
from pipelines.runs.attempt import Attempt
from pipelines.sources.base import Source
from pipelines.sources.expected_columns import ExpectedColumns
from pipelines.sources.file import FileSource, StoredFiles
from pipelines.values.convert import months_of
from pipelines.values.rows import RowChecksum
from pipelines.values.types import DATES, Column

# Each month keeps a file open.
MOST_MONTHS = 600


def month_of(file: File, zone: str) -> str:
    """Gives the month of an export's rows, or else the month in which the file was ingested."""
    month = file.details.get("month")
    return f"{(file.ingested_at or file.received_at).astimezone(ZoneInfo(zone)):%Y-%m}" if month is None else str(month)


def as_it_was_read(stored: dict[str, Any]) -> FileConfig:
    """The archive has the rows that were loaded or rejected. Without the key keepRows, those were all of them."""
    kept = ["all", "totals", "notes", "headers"]
    return FileConfig.model_validate(
        {**stored, "keepRows": kept if "all" in stored.get("keepRows", kept) else kept[1:]}
    )


def _source(attempt: Attempt, archive: ArchiveConfig, file: File) -> Source:
    """A column of no known type is text, since inference could give two files different types."""
    config, feed = attempt.config, attempt.config.feeds.get(archive.process)
    if isinstance(feed, RecordFeedConfig):
        return WholeFileSource(f"File:{archive.process}", record_file(config, feed, file))
    reading, expected = archive.file, ExpectedColumns()
    if isinstance(feed, TableFeedConfig):
        reading, expected = feed.file, expected_columns(config, feed_spec(Request(archive.process), feed))
    if "reading" in file.details:
        reading = as_it_was_read(file.details["reading"])
    with attempt.ledger.reading() as tx:
        template = template_table(tx, archive.template) or expected.template
    if reading.header_row == 0 and not reading.layout:
        # Without a header, the order of `columns` is that of the file.
        types = {name: archive.file.columns.get(name, text) for name, text in reading.columns.items()}
    else:
        types = {name: text for name, text in reading.columns.items() if not names.find(name, archive.file.columns)}
        types |= archive.file.columns
    expected = replace(expected, declared=types, template=template, remembered={})
    reading = reading.model_copy(update={"columns": types})
    files = StoredFiles(storage.area(config, Area.DATA) / str(file.path), name=file.name)
    return FileSource(f"File:{archive.process}", files, reading, lambda: expected, inferring=False)


def convert_file(
    attempt: Attempt, archive: ArchiveConfig, file: File, draft_of: Callable[[str], str]
) -> dict[str, Any]:
    """Writes a draft for each month of the file. `draft_of` gives the path for a month."""
    config, zone = attempt.config, attempt.config.settings.timezone
    original = storage.area(config, Area.DATA) / str(file.path)
    stamp = storage.area(config, Area.DATA).stamp_of_registered(str(file.path))
    if stamp is None or original.checksum() != file.checksum:
        raise BadFileError(f"{original} is missing, or has changed since it was registered.")
    source = _source(attempt, archive, file)
    attempt.reads_from(source)
    given = source.columns()
    columns = [Column(column.name, parquet_type(column.type)) for column in given]
    given_names = [column.name for column in given]
    dated = archive.date_column and names.require(archive.date_column, given_names, wanted_by="dateColumn", place="it")
    if any(column.name == dated and column.type.kind not in DATES for column in columns):
        raise BadFileError(
            f'Its column "{dated}" is not known to be a date. Give it a type in the archive\'s file.columns.'
        )
    # A file's reason is stored in the feed's destination, which must not see what the feed leaves out.
    hides_values = _may_hide_values(config.feeds.get(archive.process))
    advice = "To archive it as it is, make that column text in the archive's file.columns"
    with Partitions(columns) as partitions:
        for batch in attempt.counting(source.name, source.batches(given, None, DEFAULT_BATCH_ROWS), len):
            rows = decoded_rows(source, batch, given, hidden=set(batch.schema.names) if hides_values else ())
            typed = converted_batch(batch, rows, columns, advice)
            months = months_of(typed[dated], zone) if dated else pa.repeat(month_of(file, zone), len(typed))
            partitions.add(typed, months)
        if file.row_count not in (None, attempt.rows_read):
            raise BadFileError(
                f"It was registered with {file.row_count:,} rows, but now reads as {attempt.rows_read:,}."
            )
        drafts = {month: draft_of(month) for month in sorted(partitions.by_month)}
        area = storage.area(config, Area.ARCHIVE)
        parts = [{"draft": draft, **partitions.store(month, area / draft)} for month, draft in drafts.items()]
    return {"stamp": str(stamp), "parts": parts}


def _may_hide_values(feed: FeedConfig | None) -> bool:
    if not isinstance(feed, TableFeedConfig):
        return False
    drops = any(step.type in ("drop", "python", "hash", "mask") for step in feed.transformers)
    return drops or feed.keep_rejected == "keys" or feed.destination.on_new_column == "ignore"


class _Partition:
    def __init__(self, columns: Sequence[Column], resources: ExitStack) -> None:
        self.spool = resources.enter_context(TemporaryFile())  # noqa: SIM115
        self.summing = ChecksumStream(self.spool)
        self.writer = resources.enter_context(parquet_writer(self.summing, columns))
        self.checksum = RowChecksum(len(columns))


class Partitions(ExitStack):
    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self._columns = columns
        self.by_month: dict[str, _Partition] = {}

    def add(self, batch: pa.RecordBatch, months: pa.Array) -> None:
        for month in months.unique().to_pylist():
            if month not in self.by_month:
                if len(self.by_month) == MOST_MONTHS:
                    raise BadFileError(f"Its rows have more than {MOST_MONTHS} months, which is the limit.")
                self.by_month[month] = _Partition(self._columns, self)
            rows = batch.filter(pc.equal(months, month))
            self.by_month[month].writer.write_batch(rows)
            self.by_month[month].checksum.add(rows)

    def store(self, month: str, place: StoragePath) -> dict[str, Any]:
        partition = self.by_month[month]
        partition.writer.close()
        partition.spool.seek(0)
        with place.writing() as stream:
            shutil.copyfileobj(partition.spool, stream)
        found = RowChecksum(len(self._columns))
        with place.reading() as stream, file_errors(str(place)):
            for batch in table_file(stream, "", FileConfig(format="parquet"), ()).batches():
                found.add(without_position(batch))
        if found.hexdigest() != partition.checksum.hexdigest():
            raise BadFileError(f"Its Parquet for {month} does not read back as it was written.")
        return {"month": month, "rows": found.rows, **vars(partition.summing.written)}
