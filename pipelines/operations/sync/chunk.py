"""The chunk job: streams one range of a load's source into its staging table. The executor commits it."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import pyarrow as pa

from pipelines.common import names
from pipelines.common.codec import decode
from pipelines.config.config import Config
from pipelines.destinations.keys import describe_key, write_keys
from pipelines.destinations.staging import key_of, shape_for_staging
from pipelines.engines.catalog import TableName
from pipelines.engines.destination import Session
from pipelines.engines.source import KeyRange, RelayBlock
from pipelines.errors import ContentError, ReadAgainError, RefusedDataError, SyncError
from pipelines.files.formats.base import position_of, without_position
from pipelines.ledger import Ledger, Transaction
from pipelines.ledger.rejects import RejectedRow, staged_types
from pipelines.ledger.runs import Run
from pipelines.operations.sync.lookups import planned_chain
from pipelines.operations.sync.nulled import NulledCounter, null_refusals
from pipelines.operations.sync.plan import FromSource, Plan, TableLoad
from pipelines.operations.sync.protected_rejects import ProtectedResults, with_protected_results
from pipelines.operations.sync.relay import columns_to_decode
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.sources import rejected_source, source_for
from pipelines.operations.sync.spec import LoadSpec
from pipelines.runs.attempt import Attempt
from pipelines.runs.fault_points import Point
from pipelines.runs.operation import Begin, ChunkResult
from pipelines.sources.base import Decoder, Part, Piece, Source
from pipelines.values.convert import empty_array
from pipelines.values.rows import RowError, Rows
from pipelines.values.types import ColumnType

log = logging.getLogger(__name__)
_MOST_WARNINGS = 20

_CONVERT_STEP = "convert"


@dataclass(frozen=True)
class RejectRules:
    # A run fails once it has rejected more rows than this.
    limit: int
    # This ends the message with which it fails.
    advice: str
    # The ledger gets a rejected row's key, and none of its values.
    keys_only: bool = False
    # The publish may reject further rows, for lack of a parent.
    rejects_orphans: bool = False
    # It gets each batch of the source with its transformed rows, and may fail the run.
    check_rows: Callable[[pa.RecordBatch, Rows], None] = lambda batch, rows: None

    def refusal(self, row: RejectedRow) -> ContentError:
        key = f" Key: {describe_key(row.row_key)}." if row.row_key else ""
        return ContentError(f"{row.reason}.{key} {self.advice}.")


class BatchWriter:
    """Takes batches through the transformers into a staging table, and sets aside the rows that do not fit."""

    def __init__(
        self, attempt: Attempt, load: TableLoad, source: Decoder, session: Session, table: TableName, rules: RejectRules
    ) -> None:
        self._attempt, self._source, self._session, self._table, self._rules = attempt, source, session, table, rules
        self._mapping = mapping = load.mapping
        self._source_columns = load.source_columns
        self._chain = chain = planned_chain(attempt, load)
        self._lineage = next((one.source for one in mapping.placements if one.column.name == mapping.lineage), None)
        loaded = [column.source for column in mapping.placements if column.source != self._lineage]
        output = {column.name for column in chain.output}
        if missing := [name for name in loaded if name not in output]:
            raise SyncError(f'The transformers no longer give column "{missing[0]}". Sync again.')
        self._decoded = columns_to_decode(load, chain)
        self._protected = ProtectedResults(chain, loaded)
        self._needed = chain.needed(loaded, self._protected.outputs)
        # Rejected rows and messages are stored in the destination, so they hold only values that the table gets.
        kept = chain.storable(loaded)
        self._stored = kept[0]
        inputs = [*(set(transformer.input) for transformer in chain.transformers), output]
        self._hidden = [given if rules.keys_only else given - shown for given, shown in zip(inputs, kept, strict=True)]
        self._null_refusals = null_refusals(chain, mapping, attempt.ledger.connection)
        self._nulling_when_decoded = chain.nulling_when_decoded
        self.rows_staged = 0
        self.nulled = NulledCounter(mapping, partial(self._transformed, counting=False), by_row=rules.rejects_orphans)
        self.rejected: list[RejectedRow] = []

    def relay(self, blocks: Iterator[RelayBlock]) -> bool:
        """Gives False, and stages nothing, if the destination refused a row. Only `add` can tell which one."""
        rows, waited = 0, 0.0
        started = time.perf_counter()

        def counted() -> Iterator[RelayBlock]:
            nonlocal rows, waited
            asked = time.perf_counter()
            for block in blocks:
                rows += block.rows
                waited += time.perf_counter() - asked
                yield block
                asked = time.perf_counter()

        staged = self._session.staging.relay(self._table, self._mapping.columns, counted())
        if staged is None:
            return False
        if staged != rows:
            raise SyncError(f"The source sent {rows:,} rows, but the staging table took {staged:,}. Sync again.")
        self.rows_staged = rows
        *bypassed, stage = self.step_names
        for name in bypassed:
            self._attempt.count_step(name, rows, time.perf_counter())
        self._attempt.count_step(stage, rows, started + waited)
        return True

    @property
    def step_names(self) -> list[str]:
        return [*map(self._step_name, range(len(self._chain.transformers))), _CONVERT_STEP, "stage"]

    def _step_name(self, index: int) -> str:
        return f"transformers.{index} ({self._chain.transformers[index].name})"

    def add(self, batch: pa.RecordBatch, *, counting: bool = True) -> None:
        if types := staged_types(batch):
            self._add_staged_form(batch, types)
            return
        rows = self._transformed(batch, counting)
        if rows.rejected and not rows.aligned:
            if len(batch) > 1:
                self._add_halves(batch)
            else:
                self._reject(batch, rows, *next(iter(rows.rejected.items())))
            return
        self._rules.check_rows(batch, rows)
        try:
            self._write(rows)
        except RefusedDataError as error:
            if len(batch) > 1:
                self._add_halves(batch)
                return
            place = f"{self._attempt.ledger.connection}.{self._mapping.table}"
            subject = f'column "{error.column}"' if error.column else "the row"
            rows.nulled[error.column or ""].add(0)
            detail = "" if self._rules.keys_only else f": {error}"
            rows.rejected = {0: RowError(error.column, f"{place} refused {subject}{detail}")}
        for row, problem in sorted(rows.rejected.items()):
            self._reject(batch[row : row + 1], rows, row, problem)
        self.nulled.add(batch, rows)

    def _add_staged_form(self, batch: pa.RecordBatch, types: dict[str, ColumnType]) -> None:
        """Replays rows that had no parent. They have been through the transformers."""
        mapping, arrays = self._mapping, []
        for column in mapping.columns:
            was = types.get(column.name)
            if column.name == mapping.lineage:
                arrays.append(pa.repeat(self._attempt.run.id, len(batch)))
            elif was and (column.type.is_declared_as(was) or column.type.holds(was)):
                arrays.append(batch[column.name])
            else:
                raise SyncError(
                    f'The rejected rows cannot be replayed: column "{column.name}" is new or has changed since. '
                    "Read them from the source again, with a full load (mass) or a repair."
                )
        rows = pa.record_batch(arrays, mapping.names)
        for at in range(len(rows)):
            try:
                self._session.write(self._table, mapping.columns, rows[at : at + 1])
                self.rows_staged += 1
            except RefusedDataError as error:
                key = {name: rows[name][at].as_py() for name in mapping.key} or None
                reason = f"{self._attempt.ledger.connection}.{mapping.table} refused the row: {error}"
                self.rejected.append(RejectedRow.of(batch[at : at + 1], error.column, reason, key))

    def _add_halves(self, batch: pa.RecordBatch) -> None:
        """Finds the source rows at fault where a step cannot name them."""
        self._attempt.check()
        half = len(batch) // 2
        self.add(batch[:half], counting=False)
        self.add(batch[half:], counting=False)

    def _transformed(self, batch: pa.RecordBatch, counting: bool) -> Rows:
        rows, started = Rows.of(without_position(batch)), time.perf_counter()
        rows.hidden = self._hidden[0]
        rows.null_refusals = self._null_refusals[0]
        decoded = [column for column in self._decoded if column.name in rows.columns]
        rows.decode(decoded, self._source.decode, self._nulling_when_decoded)
        if any(column.name not in rows.columns for column in self._source_columns):
            self._fill_unstored(rows)
        decoding_seconds = time.perf_counter() - started
        for index, transformer in enumerate(self._chain.transformers):
            started = time.perf_counter()
            transformer.apply(rows)
            self._protected.after_step(index, batch, rows)
            rows.hidden = self._hidden[index + 1]
            rows.null_refusals = self._null_refusals[index + 1]
            self._attempt.count_step(self._step_name(index), len(rows) if counting else 0, started)
        started = time.perf_counter()
        if self._lineage:
            rows.columns[self._lineage] = pa.repeat(self._attempt.run.id, len(rows))
        shape_for_staging(rows, self._mapping, self._attempt.ledger.engine)
        self._attempt.count_step(_CONVERT_STEP, len(rows) if counting else 0, started - decoding_seconds)
        return rows

    def _fill_unstored(self, rows: Rows) -> None:
        """A replayed row lacks the columns that were not kept. NULL stands in where that changes nothing."""
        lacking = [column for column in self._source_columns if column.name not in rows.columns]
        if (needed := [column.name for column in lacking if column.name in self._needed]) or not rows.columns:
            cause = f"{names.listing(needed)}, which the pipeline did not load when they were rejected"
            if self._chain.protected[0].intersection(needed):
                cause = f"the clear values of {names.listing(needed)}, which a lookup or a function reads"
            if not rows.columns:
                cause = 'their values, because keepRejected was "keys"'
            raise SyncError(
                f"The rejected rows cannot be replayed: the ledger does not have {cause}. "
                "Read them from the source again, with a full load (mass) or a repair, or send a feed's rows again."
            )
        count = len(rows)
        for column in lacking:
            rows.columns[column.name] = pa.nulls(count, empty_array(column.type).type)
        rows.columns = {column.name: rows.columns[column.name] for column in self._source_columns}

    def _write(self, rows: Rows) -> None:
        started, good = time.perf_counter(), rows.batch()
        if rows.rejected:
            good = good.filter(pa.array([row not in rows.rejected for row in range(len(good))]))
        if len(good):
            self._session.write(self._table, self._mapping.columns, good)
        self.rows_staged += len(good)
        self._attempt.count_step("stage", len(good), started)

    def _reject(self, source_row: pa.RecordBatch, rows: Rows, row: int, problem: RowError) -> None:
        reason = position_of(source_row, 0) + problem.reason
        stored = without_position(source_row)
        stored = stored.select([name for name in stored.schema.names if name in self._stored])
        stored = with_protected_results(stored, rows, row if rows.aligned else 0)
        key = key_of(rows, row, self._mapping)
        self.rejected.append(RejectedRow.of(stored, problem.column, reason, key, keys_only=self._rules.keys_only))
        if len(self.rejected) > self._rules.limit:
            raise self._rules.refusal(self.rejected[-1])

    def stage_rejected_keys(self) -> None:
        """A load of keys calls this, because a row that does not fit has still not left the source."""
        keys = [[row.row_key[name] for name in self._mapping.names] for row in self.rejected if row.row_key]
        self.rows_staged += write_keys(self._session, self._table, self._mapping.columns, keys)
        self.rejected.clear()


def load_chunk(attempt: Attempt, begin: Begin, spec: LoadSpec, rules: RejectRules | None = None) -> ChunkResult:
    plan = Plan.of(attempt.run)
    load = plan.load_of(attempt.job.number)
    source = source_of_load(attempt.config, attempt.ledger, spec, plan.scope, load, last_read=True)
    # A list of keys is never stored with a job.
    parts = decode(list[KeyRange | Piece], [attempt.job.key_range]) if attempt.job.key_range else [None]
    result = stage(attempt, begin, load, source, parts[0], spec.entry.batch_rows, rules or reject_rules(spec, load))
    # A verify reads some keys for a second time, and its totals count rows.
    return replace(result, adds_to_totals=load is plan.main)


def source_of_load(
    config: Config, ledger: Ledger, spec: LoadSpec, scope: Scope, load: TableLoad, *, last_read: bool = False
) -> Source:
    if not isinstance(load.source, FromSource):
        return rejected_source(config, ledger, spec, load.source_columns, load.replayed)
    spec = replace(spec, query=load.source.query, transformers=load.transformer_configs)
    return source_for(config, spec, replace(scope, values=load.source.values), last_read=last_read)


def reject_rules(spec: LoadSpec, load: TableLoad) -> RejectRules:
    # A replay cannot reject more rows than it reads, and those were already set aside.
    limit = len(load.replayed) or spec.entry.max_rejected
    advice = "Fix the value or the column, or set maxRejected to keep such rows aside"
    if limit:
        advice = f"That is more than maxRejected ({limit:,})"
    return RejectRules(limit, advice, spec.entry.keep_rejected == "keys", spec.destination.on_orphan == "reject")


def stage(
    attempt: Attempt,
    begin: Begin,
    load: TableLoad,
    source: Source,
    part: Part | None,
    batch_rows: int,
    rules: RejectRules,
) -> ChunkResult:
    """Every chunk that writes to a staging table goes through here, whatever its kind of run."""
    staging = attempt.run.staging_of(load.name)
    with closing(source):
        tx = begin()
        attempt.reads_from(source)
        table = tx.destination.staging.begin_load(staging)
        new_writer = partial(BatchWriter, attempt, load, source.engine, tx.destination, table, rules)
        writer = new_writer()
        if source.reads_tentatively:
            tx.destination.staging.set_savepoint()
            try:
                _add_all(attempt, source, source.tentative_batches(load.source_columns, part, batch_rows), writer)
            except ReadAgainError as error:
                log.warning("%s: %s", attempt.run.pipeline, error)
                tx.destination.staging.undo_batches()
                source.close()
                for step in [source.name, *writer.step_names]:
                    attempt.read_again(step)
                writer = new_writer()
                _add_all(attempt, source, source.batches(load.source_columns, part, batch_rows), writer)
        elif not (load.relays and _relay(attempt, load, source, part, batch_rows, writer)):
            _add_all(attempt, source, source.batches(load.source_columns, part, batch_rows), writer)
        attempt.interrupt = lambda: None
    if load.keys_only:
        writer.stage_rejected_keys()
    attempt.reach(Point.CHUNK_WRITTEN)
    with attempt.step("stage"):
        tx.destination.staging.end_load(staging)
    tx.ledger.rejects.add(attempt.run.pipeline, attempt.run.id, writer.rejected)

    def add_to_run(tx: Transaction, run: Run) -> None:
        if (excess := run.rows_rejected - rules.limit) > 0:
            raise rules.refusal(writer.rejected[-excess])
        _add_row_warnings(tx, run, source)

    return ChunkResult(
        rows_staged=writer.rows_staged,
        rows_rejected=len(writer.rejected),
        details=None if load.keys_only else writer.nulled.document(),
        after_fence=add_to_run,
    )


def _add_row_warnings(tx: Transaction, run: Run, source: Source) -> None:
    """The plan has given those of the rows that it read, and a run with many warnings needs no more."""
    known = (run.outcome or {}).get("warnings", [])
    new = [f"{file}: {text}" for file, text in source.row_warnings if not any(one.endswith(text) for one in known)]
    if new := new[: max(_MOST_WARNINGS - len(known), 0)]:
        tx.ledger.runs.amend_outcome(run.id, warnings=[*known, *new])


def _add_all(attempt: Attempt, source: Source, batches: Generator[pa.RecordBatch], writer: BatchWriter) -> None:
    with closing(batches):
        for batch in attempt.counting(source.name, batches, len):
            writer.add(batch)
    if source.rows_left_out:
        attempt.count_step("leave out", source.rows_left_out, time.perf_counter())
        log.info("%s: rows left out, as they are not data: %d", attempt.run.pipeline, source.rows_left_out)


def _relay(
    attempt: Attempt, load: TableLoad, source: Source, part: Part | None, batch_rows: int, writer: BatchWriter
) -> bool:
    """Passes the source's bytes on without parsing them. False means that a row was refused, and must be found."""
    with closing(source.relayed(load.source_columns, load.relayed_columns, part, batch_rows)) as blocks:
        if writer.relay(attempt.counting(source.name, blocks, attrgetter("rows"))):
            return True
    source.close()
    attempt.read_again(source.name)
    return False
