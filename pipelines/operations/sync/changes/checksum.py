"""Finds changes by `checksum`: the source sums the hashes of its rows, and only buckets whose sums differ are read."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from tempfile import SpooledTemporaryFile

import pyarrow as pa

from pipelines.common import names
from pipelines.common.codec import decode
from pipelines.engines.destination import Finding
from pipelines.engines.registry import engine_for
from pipelines.engines.transactions import is_transaction
from pipelines.errors import SyncError
from pipelines.ledger import Transaction
from pipelines.ledger.checksum_pages import pages_of
from pipelines.ledger.runs import Run
from pipelines.operations.sync import chunk
from pipelines.operations.sync.changes.checksum_buckets import Difference, Hasher
from pipelines.operations.sync.changes.checksum_pages import RangeUpdate, keys_in, replaced_keys, stored_sums
from pipelines.operations.sync.changes.checksum_ranges import Ranges, StoredRange
from pipelines.operations.sync.changes.keys import SourceKeys, keys_of_load, source_key
from pipelines.operations.sync.changes.merged_keys import conversion_can_merge, has_several_forms, refuse_merged_keys
from pipelines.operations.sync.changes.method import ChangeMethod, Position
from pipelines.operations.sync.plan import Plan, TableLoad
from pipelines.operations.sync.planner import ChunkedPlan, Planner, chunked_plan
from pipelines.operations.sync.protection import refuse_stored_column
from pipelines.operations.sync.relay import without_relay
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.snapshots import snapshot_warnings
from pipelines.runs.attempt import Attempt
from pipelines.runs.cleanup import unused_checksums
from pipelines.runs.operation import Begin, ChunkResult
from pipelines.sources.base import Part, Source, Split
from pipelines.sources.query import QuerySource
from pipelines.transformers import Chain
from pipelines.values.types import Column

_HASH_STEP = "hash"
# A chunk's details have its range's new state under this name, unless the range has not changed.
_RANGE = "checksumRange"
_SPILL_IN_MEMORY = 8 * 1024 * 1024


class Checksum(ChangeMethod):
    """A position is a `Ranges`. Each chunk of a run has one range, and `scope.next_position` lists them."""

    def review(self, planner: Planner, scope: Scope, load: TableLoad) -> list[Finding]:
        chain = planner.chain(load.transformer_configs, load.source_columns)
        try:
            key = _key_to_store(load, chain)
            with closing(self._source(planner, scope, load)) as source:
                Hasher(source.reader, load.source_columns, key).try_out()
        except SyncError as error:
            return [Finding("error", str(error))]
        findings = [Finding("ok", "the source can hash the rows for checksum.")]
        if (column := self.spec.entry.chunking.column) and self._chunk_column(key, chain) is None:
            ignored = f'checksum ignores chunking.column "{column}", because it is not among the matchColumns.'
            findings.append(Finding("warning", ignored))
        return findings

    @staticmethod
    def describe_position(position: Position) -> str:
        ranges = position["ranges"]
        rows = names.counted(sum(one["rows"] for one in ranges), "row")
        return f"{rows} in {names.counted(len(ranges), 'range')}" if ranges else "outdated"

    def obstacle(self, scope: Scope) -> str | None:
        if Ranges.of(scope.position).ranges:
            return None
        return "A repair, a deletes run or a narrowed load has changed rows that the stored checksums do not know."

    def position_after_other_write(self, position: Position) -> Position | None:
        """If the source went back to what the sums describe, no run would see that the table differs."""
        return Ranges("", None, ()).position

    def _source(self, context: Planner | Attempt, scope: Scope, load: TableLoad) -> QuerySource:
        source = chunk.source_of_load(self.config, context.ledger, self.spec, scope, load)
        assert isinstance(source, QuerySource)
        return source

    def _chunk_column(self, key: Sequence[Column], chain: Chain) -> str | None:
        """By any other column than the key's, a row could move between two ranges and be taken for deleted."""
        wanted = self.spec.entry.chunking.column
        own = {column.name: column.name for column in key}
        own = {one.name: one.origin for one in chain.output if one.origin in own} | own
        found = wanted and names.find(wanted, own)
        return own[found] if found else None

    def plan_rows(self, planner: Planner, scope: Scope) -> ChunkedPlan:
        spec, chunk_rows = self.spec, self.spec.entry.chunking.rows
        if not scope.moves_mark:
            return super().plan_rows(planner, scope)
        with planner.open(spec, scope) as source:
            assert isinstance(source, QuerySource)
            scope = replace(scope, watermark=(scope.watermark or scope.planned_at) - source.replication_lag())
            load, chain = planner.table_load(spec, scope, source, source.columns())
            load = without_relay(load, "checksum reads a hash with each row")
            scope = replace(scope, warnings=scope.warnings + snapshot_warnings(spec, source))
            key = _key_to_store(load, chain)
            hasher = partial(Hasher, source.reader, load.source_columns, key)
            signature = _signature(load, key, hasher())

            def new_split(column: str | None) -> Split:
                return source.split(column or self._chunk_column(key, chain), [one.name for one in key], chunk_rows)

            if scope.position and (reason := self._why_unusable(planner, scope, signature)):
                scope = replace(scope, position=None, warnings=(f"{reason} This run reads every row.", *scope.warnings))
            if scope.position is None:
                hasher().try_out()
                split = new_split(None)
                scope = replace(scope, next_position=Ranges.unread(signature, split).position)
                return chunked_plan(spec, scope, [(load, split)])
            ranges = Ranges.of(scope.position).without_empty_ranges()
            ranges = ranges.with_large_ranges_split(chunk_rows, new_split, lambda part: hasher(part).count())
        chunked = chunked_plan(spec, replace(scope, next_position=ranges.position), [(load, ranges.split)])
        # A chunk that reads few rows is the rule here, and no sign of an emptied source.
        return replace(chunked, plan=replace(chunked.plan, planned_rows=()))

    def _why_unusable(self, planner: Planner, scope: Scope, signature: str) -> str | None:
        stored = Ranges.of(scope.position)
        if stored.signature != signature:
            return "The source's columns, its key or its hash have changed since the checksums were stored."
        if is_transaction(scope.snapshot) and len(stored.ranges) > 1 and not self.spec.request.group:
            return "The checksums were stored for several chunks, and this source's snapshot allows only one."
        with planner.ledger.reading() as tx:
            is_whole = tx.ledger.checksum_pages.has_all(pages_of(scope.position))
        return None if is_whole else "Some of the stored checksums are missing from the ledger."

    def load_chunk(self, attempt: Attempt, begin: Begin) -> ChunkResult:
        plan = Plan.of(attempt.run)
        if plan.scope.next_position is None:
            return super().load_chunk(attempt, begin)
        load = plan.main
        stored, key_range = list(Ranges.of(plan.scope.next_position).with_key_ranges())[attempt.job.number - 1]
        with (
            closing(self._source(attempt, plan.scope, load)) as source,
            SpooledTemporaryFile(_SPILL_IN_MEMORY) as spill,
        ):
            attempt.reads_from(source)
            keys = SourceKeys(attempt, load, source.engine)
            hasher = Hasher(source.reader, load.source_columns, keys.columns, key_range)
            difference = _compare(attempt, hasher, stored, keys)
            if difference is None:
                return ChunkResult(rows_staged=0)
            update = RangeUpdate(attempt, stored, difference, keys, spill)
            rows = _ChangedRows(source, hasher, difference, update)
            rules = replace(chunk.reject_rules(self.spec, load), check_rows=keys.check_unchanged)
            result = chunk.stage(attempt, begin, load, rows, key_range, self.spec.entry.batch_rows, rules)
            with attempt.step("store checksums", attempt.rows_read):
                updated = update.store(begin())
        return replace(result, details={**(result.details or {}), _RANGE: asdict(updated)})

    def before_publish(self, attempt: Attempt, plan: Plan) -> None:
        """Two keys that are one row of the table may lie in different buckets, or ranges, and be read apart."""
        if plan.scope.next_position is None or not attempt.run.rows_read:
            return
        engine = engine_for(self.config, self.spec.source.connection)
        keys = SourceKeys(attempt, plan.main, engine)
        forms_vary = any(has_several_forms(one, loosely_typed=engine.loosely_typed) for one in keys.columns)
        if not (forms_vary or conversion_can_merge(keys)):
            return
        with attempt.ledger.reading() as tx:
            pages = [page for one in _ranges_after(tx, attempt.run, plan.scope) for page in one.key_pages if page]
        if not pages_of(plan.scope.next_position).issuperset(pages):
            with attempt.step("compare keys"):
                refuse_merged_keys(keys, partial(keys_in, attempt, pages, keys))

    def position_after(self, tx: Transaction, run: Run, scope: Scope) -> Position | None:
        planned, ranges = Ranges.of(scope.next_position), _ranges_after(tx, run, scope)
        if scope.position:
            rows = sum(one.rows for one in ranges)
            differing = sum(old != new for old, new in zip(planned.ranges, ranges, strict=True))
            found = {"rowsHashed": rows, "ranges": len(ranges), "rangesDiffering": differing}
            tx.ledger.runs.amend_outcome(run.id, checksum=found)
        else:
            # Without workers, nothing else would free them.
            tx.ledger.checksum_pages.remove(unused_checksums(self.config, tx))
        return replace(planned, ranges=tuple(ranges)).position

    def plan_pending_keys(self, planner: Planner, scope: Scope, name: str) -> tuple[TableLoad, Split] | None:
        with planner.open(self.spec, scope) as source:
            assert isinstance(source, QuerySource)
            load, chain = planner.table_load(self.spec, scope, source, source.columns())
            key = _key_to_store(load, chain)
            signature = _signature(load, key, Hasher(source.reader, load.source_columns, key))
        # If the next run reads every row, nothing tells a change in the source from damage to the table.
        if self._why_unusable(planner, scope, signature):
            return None
        return keys_of_load(load, name), Split("it is read last")

    def load_pending_keys(self, attempt: Attempt, begin: Begin, rules: chunk.RejectRules) -> ChunkResult:
        plan = Plan.of(attempt.run)
        with closing(self._source(attempt, plan.scope, plan.main)) as source:
            attempt.reads_from(source)
            keys = SourceKeys(attempt, plan.main, source.engine)
            pending = self._pending_keys(attempt, plan, source, keys)
            return keys.stage(begin(), plan.load_of(attempt.job.number), pending)

    def _pending_keys(
        self, attempt: Attempt, plan: Plan, source: QuerySource, keys: SourceKeys
    ) -> Iterator[pa.RecordBatch]:
        for stored, key_range in Ranges.of(plan.scope.position).with_key_ranges():
            attempt.check()
            hasher = Hasher(source.reader, plan.main.source_columns, keys.columns, key_range)
            if difference := _compare(attempt, hasher, stored, keys):
                yield from hasher.read(difference, self.spec.entry.batch_rows)
                for number in range(len(stored.key_pages)):
                    with attempt.ledger.reading() as tx:
                        batches = replaced_keys(tx, stored, difference, keys, number)
                    yield from batches


def _key_to_store(load: TableLoad, chain: Chain) -> list[Column]:
    key = source_key(load, chain)
    remedy = 'Match on another column, or use "log", or a cursor with a deletes run'
    for column in key:
        refuse_stored_column(column.name, chain.protected[0], "source.changes", "each key for checksum", remedy)
    return key


def _ranges_after(tx: Transaction, run: Run, scope: Scope) -> list[StoredRange]:
    planned = Ranges.of(scope.next_position).ranges
    updates = [(job.result or {}).get(_RANGE) for job in tx.ledger.jobs.chunks(run.id)]
    return [decode(StoredRange, new) if new else old for old, new in zip(planned, updates, strict=True)]


def _signature(load: TableLoad, key: Sequence[Column], hasher: Hasher) -> str:
    """Another type of key would sort, and be stored, in another way."""
    columns, key_types = [one.name for one in load.source_columns], [(one.name, str(one.type)) for one in key]
    parts = (columns, key_types, sorted(load.mapping.key), hasher.row.value, hasher.key.value, hasher.key.remainder)
    return hashlib.sha256(repr(parts + load.key_checks).encode()).hexdigest()[:16]


def _compare(attempt: Attempt, hasher: Hasher, stored: StoredRange, keys: SourceKeys) -> Difference | None:
    with attempt.step(_HASH_STEP) as step:
        if stored.buckets is None:
            return Difference(hasher.new_buckets())
        with attempt.ledger.reading() as tx:
            sums = stored_sums(tx, stored, keys.hash)
        difference = hasher.compare(stored.buckets, sums)
        step.rows = hasher.rows_hashed
    return difference


class _ChangedRows(Source):
    """Gives `chunk.stage` the rows that differ. `update` takes note of each batch on its way."""

    def __init__(self, source: QuerySource, hasher: Hasher, difference: Difference, update: RangeUpdate) -> None:
        self.name, self.engine, self.reads_tentatively = source.name, source.engine, source.reads_tentatively
        self._source, self._hasher, self._difference, self._update = source, hasher, difference, update

    def columns(self) -> list[Column]:
        return self._source.columns()

    def split(self, column: str | None, candidates: Sequence[str], rows: int) -> Split:
        return Split("they are the rows of one range")

    def batches(self, columns: Sequence[Column], part: Part | None, rows: int) -> Generator[pa.RecordBatch]:
        # Where a tentative read came first, it has failed and its reader is closed.
        hasher = self._hasher.through(self._source.reader) if self.reads_tentatively else self._hasher
        return self._noted(hasher.read(self._difference, rows))

    def tentative_batches(self, columns: Sequence[Column], part: Part | None, rows: int) -> Generator[pa.RecordBatch]:
        return self._noted(self._hasher.read(self._difference, rows, tentative=True))

    def _noted(self, batches: Generator[pa.RecordBatch]) -> Generator[pa.RecordBatch]:
        self._update.forget_rows()
        with closing(batches):
            yield from map(self._update.note, filter(len, batches))

    def interrupt(self) -> None:
        self._source.interrupt()

    def close(self) -> None:
        self._source.close()
