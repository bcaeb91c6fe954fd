"""Writes batches as one Parquet file per month, and proves each by reading it back from where it is stored."""

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.config.sources import FileConfig
from pipelines.errors import BadFileError
from pipelines.files.opening import naming, table_file
from pipelines.files.places import Place
from pipelines.files.table_file import without_position
from pipelines.files.writing import Summing, parquet_writer
from pipelines.values.types import Column

# Each is an open file.
MOST_MONTHS = 600


class Fingerprint:
    """Of every value, in order, however the rows are cut into batches."""

    def __init__(self, columns: int) -> None:
        self.rows = 0
        self._digests = [(hashlib.sha256(), hashlib.sha256()) for _ in range(columns)]

    def add(self, batch: pa.RecordBatch) -> None:
        self.rows += len(batch)
        for values, (lengths, content) in zip(batch.columns, self._digests, strict=True):
            data = values if pa.types.is_binary(values.type) else values.cast(pa.string()).cast(pa.binary())
            sizes, packed = (
                pc.binary_length(data).fill_null(-1),
                pc.binary_join_element_wise(data.fill_null(b""), b"", b""),
            )
            lengths.update(memoryview(sizes.buffers()[1])[sizes.offset * 4 : (sizes.offset + len(sizes)) * 4])
            content.update(memoryview(packed.buffers()[2] or b"")[: packed.total_values_length])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self._sums() == other._sums()

    def _sums(self) -> list[bytes]:
        return [digest.digest() for pair in self._digests for digest in pair]


class _Partition:
    def __init__(self, columns: Sequence[Column], resources: ExitStack) -> None:
        self.spool = resources.enter_context(TemporaryFile())  # noqa: SIM115
        self.summing = Summing(self.spool)
        self.writer = resources.enter_context(parquet_writer(self.summing, columns))
        self.fingerprint = Fingerprint(len(columns))


class Partitions(ExitStack):
    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self._columns = columns
        self._by_month: dict[str, _Partition] = {}

    @property
    def months(self) -> list[str]:
        return sorted(self._by_month)

    def add(self, batch: pa.RecordBatch, months: pa.Array) -> None:
        for month in months.unique().to_pylist():
            if month not in self._by_month:
                if len(self._by_month) == MOST_MONTHS:
                    raise BadFileError(f"Its rows have more than {MOST_MONTHS} months, which is the limit.")
                self._by_month[month] = _Partition(self._columns, self)
            rows = batch.filter(pc.equal(months, month))
            self._by_month[month].writer.write_batch(rows)
            self._by_month[month].fingerprint.add(rows)

    def store(self, month: str, place: Place) -> dict[str, Any]:
        partition = self._by_month[month]
        partition.writer.close()
        partition.spool.seek(0)
        with place.writing() as stream:
            shutil.copyfileobj(partition.spool, stream)
        found = Fingerprint(len(self._columns))
        with place.reading() as stream, naming(str(place)):
            for batch in table_file(stream, "", FileConfig(format="parquet"), ()).batches():
                found.add(without_position(batch))
        if found != partition.fingerprint:
            raise BadFileError(f"Its Parquet for {month} does not read back as it was written.")
        return {"month": month, "rows": found.rows, **vars(partition.summing.written)}
