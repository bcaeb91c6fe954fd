"""Stores the sums and the source keys of a range, and finds the keys that are gone. It holds one page at a time."""

import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.common.arrow import packed, unpacked
from pipelines.errors import SyncError
from pipelines.ledger import Transaction
from pipelines.operations.sync.changes.checksum_buckets import BUCKET, HASH, Difference, Sum, Sums, rows_in
from pipelines.operations.sync.changes.checksum_ranges import StoredRange
from pipelines.operations.sync.changes.keys import SourceKeys
from pipelines.runs.attempt import Attempt
from pipelines.transformers.protection import Hash

_SUMS = pa.schema([("bucket", pa.int64()), ("rows", pa.int64()), ("total", pa.uint64())])
_NONCE = b"nonce"
# It holds any sum of hashes, with or without a sign.
_WIDE = pa.decimal128(38, 0)

# A page has a table for each mix of Arrow types, since SQLite's columns can mix them. The bucket is the last column.
Keys = dict[pa.Schema, pa.Table]


def _content(tx: Transaction, page: str) -> bytes:
    content = tx.ledger.checksum_pages.find(page)
    if content is None:
        raise SyncError("A page of tablesync_checksum_pages was deleted during the run. Sync again, to read every row.")
    return content


def stored_sums(tx: Transaction, stored: StoredRange, cipher: Hash | None) -> Sums:
    page = unpacked(_content(tx, str(stored.pages[0])))
    buckets, rows, totals = page.to_pydict().values()
    if cipher:
        totals = _xor(totals, cipher, page.schema.metadata[_NONCE])
    return dict(zip(buckets, map(Sum, rows, totals), strict=True))


def _packed_sums(sums: Sums, cipher: Hash | None) -> bytes:
    """The source sums hashes of clear values. Unless they are encrypted, guesses could be tested against them."""
    ordered, schema = sorted(sums), _SUMS
    totals = [sums[bucket].total for bucket in ordered]
    if cipher:
        nonce = os.urandom(16)
        totals, schema = _xor(totals, cipher, nonce), _SUMS.with_metadata({_NONCE: nonce})
    return packed(pa.table([ordered, [sums[bucket].rows for bucket in ordered], totals], schema=schema))


def _xor(totals: Sequence[int], cipher: Hash, nonce: bytes) -> list[int]:
    pads = struct.iter_unpack("<Q", cipher.keystream(nonce, 8 * len(totals)))
    return [total ^ pad for total, (pad,) in zip(totals, pads, strict=True)]


def _by_types(tables: Iterable[pa.Table]) -> Keys:
    grouped = defaultdict(list)
    for table in filter(len, tables):
        grouped[table.schema].append(table)
    return {schema: pa.concat_tables(same) for schema, same in grouped.items()}


def _packed_keys(keys: Keys) -> bytes:
    """Sorted keys differ little from one to the next, which Parquet's delta encodings make use of."""
    # It is slow to import, and a run that finds no change does not need it.
    import pyarrow.parquet as pq

    files = []
    for schema, table in keys.items():
        encodings = {one.name: _encoding(one.type) for one in schema if one.name != BUCKET}
        sink, ordered = pa.BufferOutputStream(), table.sort_by([(name, "ascending") for name in encodings])
        pq.write_table(
            ordered,
            sink,
            compression="zstd",
            use_dictionary=[BUCKET],
            column_encoding=encodings,
            write_statistics=False,
        )
        files.append(sink.getvalue().to_pybytes())
    return packed(pa.table({"parquet": files}))


def _encoding(arrow_type: pa.DataType) -> str:
    if arrow_type in (pa.string(), pa.binary()):
        return "DELTA_BYTE_ARRAY"
    return "DELTA_BINARY_PACKED" if pa.types.is_integer(arrow_type) or pa.types.is_temporal(arrow_type) else "PLAIN"


def _stored_keys(tx: Transaction, page: str | None) -> list[pa.Table]:
    if page is None:
        return []
    import pyarrow.parquet as pq

    files = unpacked(_content(tx, page))["parquet"].to_pylist()
    return [pq.ParquetFile(pa.BufferReader(file)).read(use_threads=False) for file in files]


def _without(keys: Keys, others: Keys) -> list[pa.Table]:
    """A key with a NULL, or in another Arrow type, matches nothing. That is safe: a staged row is never deleted."""
    left = [
        table.join(others[schema], schema.names, join_type="left anti", use_threads=False)
        if schema in others
        else table
        for schema, table in keys.items()
    ]
    return list(filter(len, left))


def _named(tables: Iterable[pa.Table], keys: SourceKeys) -> Iterator[pa.RecordBatch]:
    for table in tables:
        yield from table.drop_columns(BUCKET).rename_columns([one.name for one in keys.columns]).to_batches()


def keys_in(attempt: Attempt, pages: Iterable[str], keys: SourceKeys) -> Iterator[pa.RecordBatch]:
    for page in pages:
        attempt.check()
        with attempt.ledger.reading() as tx:
            tables = _stored_keys(tx, page)
        yield from _named(tables, keys)


def _is_replaced(table: pa.Table, difference: Difference) -> pa.Array:
    return pc.is_in(table[BUCKET], pa.array(difference.replaced, pa.int64()))


def replaced_keys(
    tx: Transaction, stored: StoredRange, difference: Difference, keys: SourceKeys, number: int
) -> list[pa.RecordBatch]:
    """Gives the keys of one page that the next run will read again or find gone."""
    tables = _stored_keys(tx, stored.key_pages[number])
    if difference.replaced is not None:
        tables = [table.filter(_is_replaced(table, difference)) for table in tables]
    return list(_named(filter(len, tables), keys))


class RangeUpdate:
    """Takes note of the rows that a chunk reads, and then stores the range's new state under the chunk's run."""

    def __init__(
        self, attempt: Attempt, stored: StoredRange, difference: Difference, keys: SourceKeys, spill: IO[bytes]
    ) -> None:
        self._attempt, self._stored, self._difference, self._keys = attempt, stored, difference, keys
        self._sums = dict(difference.kept)
        # The keys arrive in any order, so they wait in this file. Each page has a list of (offset, size).
        self._spill = spill
        self._spilled: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._key_pages = list(stored.key_pages)
        if difference.replaced is None:
            self._key_pages = [None] * difference.buckets.key_pages

    def forget_rows(self) -> None:
        self._sums = dict(self._difference.kept)
        self._spilled.clear()

    def note(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Gives the batch without the two columns that follow the query's own."""
        own = batch.num_columns - 2
        buckets, hashes = batch.column(own).cast(pa.int64()), batch.column(own + 1).cast(_WIDE)
        by_bucket = pa.table({BUCKET: buckets, HASH: hashes}).group_by(BUCKET, use_threads=False)
        sums = by_bucket.aggregate([([], "count_all"), (HASH, "sum")]).to_pydict()
        for bucket, rows, total in zip(sums[BUCKET], sums["count_all"], sums[f"{HASH}_sum"], strict=True):
            self._sums[bucket] = self._sums.get(bucket, Sum()).plus(Sum(rows, int(total)))
        key = {f"key{at}": batch[column.name] for at, column in enumerate(self._keys.columns)}
        self._spill_keys(pa.table({**key, BUCKET: buckets}), sums[BUCKET])
        return batch.select(range(own))

    def _spill_keys(self, keys: pa.Table, buckets: Sequence[int]) -> None:
        page_of_bucket = pa.array(map(self._difference.buckets.page_of, buckets), pa.int64())
        pages = page_of_bucket.take(pc.index_in(keys[BUCKET], pa.array(buckets, pa.int64())))
        keys, start = keys.take(pc.sort_indices(pages)), 0
        for page, rows in sorted((one["values"], one["counts"]) for one in pc.value_counts(pages).to_pylist()):
            content = packed(keys[start : start + rows])
            self._spilled[page].append((self._spill.seek(0, os.SEEK_END), len(content)))
            self._spill.write(content)
            start += rows

    def _read_keys(self, number: int) -> Keys:
        tables = []
        for offset, size in self._spilled.get(number, ()):
            self._spill.seek(offset)
            tables.append(unpacked(self._spill.read(size)))
        return _by_types(tables)

    def store(self, tx: Transaction) -> StoredRange:
        self._keys.record_removed(tx, _named(self._replace_pages(tx), self._keys))
        sums = _packed_sums(self._sums, self._keys.hash)
        pages = (tx.ledger.checksum_pages.add(self._attempt.run.id, sums), *self._key_pages)
        return replace(self._stored, rows=rows_in(self._sums), buckets=self._difference.buckets, pages=pages)

    def _replace_pages(self, tx: Transaction) -> Iterator[pa.Table]:
        """Yields the keys that may be gone."""
        difference, numbers = self._difference, set(self._spilled)
        if difference.replaced is None:
            for page in self._stored.key_pages:
                yield from _stored_keys(tx, page)
        else:
            numbers.update(map(difference.buckets.page_of, difference.replaced))
        for number in sorted(numbers):
            self._attempt.check()
            stored, read = _stored_keys(tx, self._key_pages[number]), self._read_keys(number)
            before = _by_types(table.filter(_is_replaced(table, difference)) for table in stored)
            gone = _without(before, read)
            yield from before.values() if self._keys.may_leave_rows_out else gone
            # Mere updates leave a page of keys as it is.
            if gone or _without(read, before):
                kept = [table.filter(pc.invert(_is_replaced(table, difference))) for table in stored]
                self._key_pages[number] = self._add_keys(tx, _by_types([*kept, *read.values()]))

    def _add_keys(self, tx: Transaction, keys: Keys) -> str | None:
        return tx.ledger.checksum_pages.add(self._attempt.run.id, _packed_keys(keys)) if keys else None
