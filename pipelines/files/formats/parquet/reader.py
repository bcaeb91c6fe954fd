"""Reads Parquet files, whose columns have types of their own."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, starmap, zip_longest
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet

from pipelines.common import names
from pipelines.common.hiding import quotable
from pipelines.engines.source import BATCH_BYTES
from pipelines.errors import BadFileError
from pipelines.files import limits
from pipelines.files.formats.base import POSITION, FileSpan, TableFile
from pipelines.files.formats.column_names import for_empty_name, matches
from pipelines.files.formats.json import serialise
from pipelines.files.formats.parquet.values import (
    Leaf,
    checkable,
    is_nested,
    leaf_count,
    leaves_of,
    nested_values,
    plain_values,
)
from pipelines.files.formats.parquet.variant import with_variants_unpacked
from pipelines.values.convert import type_of
from pipelines.values.types import ColumnType, Kind

_MAX_BATCH_ROWS = 50_000
# Arrow reads a VARIANT as the struct that holds it, and only the text of the schema tells the two apart.
_VARIANT = re.compile(r" \(Variant\(\d+\)\) \{")


@contextmanager
def _true_causes() -> Iterator[None]:
    """Arrow reports these as it reports a damaged file."""
    try:
        yield
    except pa.ArrowInvalid as error:
        if "must be annotated" not in str(error):
            raise
        raise BadFileError(f"Its writer has broken a rule of Parquet: {error} Have it written again.") from None
    except OSError as error:
        if error.errno or not re.search("(?i)(en|de)crypt", str(error)):
            raise
        raise BadFileError("It is encrypted. Have it written without Parquet's encryption.") from None


def _open(stream: IO[bytes], old_timestamps: str) -> pyarrow.parquet.ParquetFile:
    with _true_causes():
        return pyarrow.parquet.ParquetFile(
            stream,
            coerce_int96_timestamp_unit=old_timestamps,
            buffer_size=limits.MEBIBYTE,
            pre_buffer=False,
            page_checksum_verification=True,
        )


class ParquetFile(TableFile):
    position_name = "row"

    def __init__(self, stream: IO[bytes], known: Collection[str]) -> None:
        # Old writers' timestamps would be read as nanoseconds, which wrap around outside the years 1677 to 2262.
        self._stream, self._file = stream, _open(stream, "us")
        schema = self._file.schema_arrow
        limits.check_columns(len(schema))
        own_names = [name or for_empty_name(known) for name in schema.names]
        if repeated := [name for name, count in Counter(own_names).items() if count > 1]:
            raise BadFileError(f"It has more than one column named {names.listing(sorted(repeated))}.")
        self._groups = [self._file.metadata.row_group(at) for at in range(self._file.num_row_groups)]
        if any(group.total_byte_size > limits.RECORD_BYTES * max(group.num_rows, 1) for group in self._groups):
            raise BadFileError(f"Its rows are larger than {limits.RECORD_BYTES >> 20} MiB, which is the limit.")
        stored = iter(self._file.schema)
        leaves = {field.name: [*islice(stored, leaf_count(field.type))] for field in schema}
        self._annotations = {name: [leaf.converted_type for leaf in within] for name, within in leaves.items()}
        self._old_timestamps = [name for name in leaves if any(one.physical_type == "INT96" for one in leaves[name])]
        self._has_variants = bool(_VARIANT.search(str(self._file.schema)))
        self._index = _range_index(schema, self._file.metadata.num_rows)
        types = dict(zip(own_names, map(self._column_type, schema), strict=True))
        types |= dict.fromkeys(self._index, ColumnType(Kind.INTEGER, 64))
        self.types = {name: types[own] for own, name in matches(types, known).items()}
        self.names = [*self.types]
        self.warnings = [
            f'"{field.name}" holds periods of pandas, which load as numbers counted from 1970. Write dates instead.'
            for field in schema
            if (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period"
        ]

    def spans(self, rows: int) -> list[FileSpan]:
        spans, position = [FileSpan(0, 0, 1)], 1
        for at, group in enumerate(self._groups):
            if position - spans[-1].first_position >= rows:
                spans.append(FileSpan(at, at, position))
            spans[-1] = replace(spans[-1], end=at + 1)
            position += group.num_rows
        return spans if len(spans) > 1 else []

    def batches(self, span: FileSpan | None = None) -> Iterator[pa.RecordBatch]:
        span = span or FileSpan(0, len(self._groups), 1)
        position = span.first_position
        for at in range(span.start, span.end):
            group = self._groups[at]
            rows = max(1, min(_MAX_BATCH_ROWS, BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)))
            with _true_causes():
                for batch, finer in self._group_batches(at, rows):
                    columns = [self._values(name, batch[name], finer.get(name)) for name in batch.schema.names]
                    first, last = position - 1, position - 1 + len(batch)
                    columns += [pa.array(index[first:last], pa.int64()) for index in self._index.values()]
                    columns.append(pa.array(range(position, position + len(batch)), pa.int64()))
                    position += len(batch)
                    yield pa.record_batch(columns, [*self.names, POSITION])

    def _group_batches(self, group: int, rows: int) -> Iterator[tuple[pa.RecordBatch, dict[str, pa.Array]]]:
        """Reads old timestamps a second time, to find any nanoseconds that the first read has cut off."""
        batches = self._file.iter_batches(rows, [group], use_threads=False)
        if not self._old_timestamps:
            yield from ((batch, {}) for batch in batches)
            return
        finer = _open(self._stream, "ns").iter_batches(rows, [group], self._old_timestamps, use_threads=False)
        for batch, fine in zip(batches, finer, strict=True):
            yield batch, {name: fine[name] for name in self._old_timestamps}

    def _values(self, name: str, values: pa.Array, finer: pa.Array | None = None) -> pa.Array:
        leaves = starmap(Leaf, zip_longest(self._annotations[name], () if finer is None else leaves_of(finer)))
        if not is_nested(values.type):
            return checkable(plain_values(values, next(leaves)))
        try:
            found = nested_values(values, leaves)
            if self._has_variants:
                found = [*map(with_variants_unpacked, found)]
            texts = [None if one is None else serialise(one) for one in found]
        except UnicodeError:
            raise BadFileError(f'Column "{name}" holds text that is not UTF-8, as Parquet demands.') from None
        except ValueError as error:
            raise BadFileError(f'Column "{name}" holds a value that is not valid: {quotable(str(error))}.') from None
        return pa.array(texts, pa.string())

    def _column_type(self, field: pa.Field) -> ColumnType:
        if is_nested(field.type):
            return ColumnType(Kind.JSON)
        if field.type == pa.uuid():
            return ColumnType(Kind.UUID)
        found = type_of(self._values(field.name, pa.nulls(0, field.type)).type)
        if found is None:
            raise BadFileError(f'Column "{field.name}" is {field.type}, which no table column can hold.')
        return ColumnType(Kind.TEXT) if found.kind is Kind.ANY else found


def _range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas keeps an index of evenly spaced numbers in the metadata alone. One with a name was a column."""
    try:
        described: list[Any] = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        ranges = {one["name"]: range(one["start"], one["stop"], one["step"]) for one in described if type(one) is dict}
    except (LookupError, TypeError, ValueError):
        return {}
    # A program that copies some of the rows may leave the metadata as it was.
    return {str(name): one for name, one in ranges.items() if name and name not in schema.names and len(one) == rows}
