"""The ingest of a file of records. Its plan has one table load for each record type."""

from contextlib import closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from pipelines.common import names
from pipelines.common.hiding import is_hiding
from pipelines.config.config import Config
from pipelines.config.lifecycle import Area, ExportConfig
from pipelines.config.models import DestinationConfig
from pipelines.config.parameters import Window
from pipelines.config.records import RecordFeedConfig
from pipelines.config.transformers import protects
from pipelines.destinations.mapping import TableMapper
from pipelines.destinations.strategy import PublishStrategy
from pipelines.destinations.table_condition import condition_of
from pipelines.engines.catalog import TableName
from pipelines.engines.destination import Access
from pipelines.errors import ConfigError, as_config_error
from pipelines.files import storage
from pipelines.files.writer import write_file
from pipelines.ledger import Transaction
from pipelines.ledger.files import File
from pipelines.ledger.jobs import chunk_jobs
from pipelines.ledger.runs import Run
from pipelines.operations.export.selection import Selection, file_columns, typed_batches
from pipelines.operations.file_steps import report
from pipelines.operations.ingest.base import Ingest
from pipelines.operations.ingest.records.envelope import Envelope, check_sequence, read_envelope, sequence_of
from pipelines.operations.ingest.records.fixes import read_fixes
from pipelines.operations.ingest.records.publish import FilePublisher, lacking_types
from pipelines.operations.ingest.records.reading import RecordFile, RecordSource, record_file
from pipelines.operations.ingest.records.recovery import RecordRecovery
from pipelines.operations.request import Step, stored_entry
from pipelines.operations.sync.chunk import RejectRules, stage
from pipelines.operations.sync.completeness import protection_advice
from pipelines.operations.sync.fingerprint import differences, fingerprint_of
from pipelines.operations.sync.plan import FromRecords, Plan, TableLoad, serialized
from pipelines.operations.sync.planner import Planner
from pipelines.operations.sync.planning import create_staging
from pipelines.operations.sync.protection import refuse_protected_key
from pipelines.operations.sync.scope import Scope
from pipelines.operations.sync.sources import DEFAULT_BATCH_ROWS
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import Begin, ChunkResult, PlanResult, PublishResult
from pipelines.runs.request import RunSpec

_LINES_WORTH_A_PROCESS = 500_000
_ALL_OR_NOTHING = "A file of records is applied whole or not at all"


class RecordIngest(Ingest):
    feed: RecordFeedConfig

    def __init__(self, run: Run | RunSpec) -> None:
        super().__init__(run)
        self.feed = stored_entry(run, RecordFeedConfig)

    def claims(self, config: Config, tx: Transaction) -> list[str]:
        tables = [str(tx.destination.resolve(TableName.parse(table))) for table in self.feed.tables]
        return [*super().claims(config, tx), *tables]

    def prepare(self, attempt: Attempt) -> None:
        read_fixes(self.feed, attempt.config.folder)
        # A run that was killed after its publish still owes this, and the next file would change the tables.
        if Step.EXPORT in self.request.steps:
            export_latest(attempt, self.feed, again=self.request.steps == (Step.EXPORT,))

    def recovery(self, attempt: Attempt) -> RecordRecovery:
        return RecordRecovery(attempt, self.feed)

    def sequence_of(self, attempt: Attempt, file: File) -> int | None:
        return sequence_of(self.feed, record_file(attempt.config, self.feed, file))

    def partly_loaded(self, tx: Transaction) -> list[File]:
        return [file for file in tx.ledger.files.partly_loaded(self.run.pipeline) if self._wanted_types(file)]

    def validate(self, attempt: Attempt, planner: Planner, file: File) -> dict[str, Any]:
        """The sequence number is checked at the load, when the files before it are in."""
        with attempt.step("validate") as step:
            envelope = read_envelope(self.feed, record_file(attempt.config, self.feed, file))
            step.rows = envelope.lines
        return {"sequence_number": envelope.sequence, "details": file.details | {"envelope": asdict(envelope)}}

    def plan_file(self, attempt: Attempt, begin: Begin, planner: Planner, file: File) -> PlanResult:
        config, feed, envelope = attempt.config, self.feed, Envelope(**file.details["envelope"])
        with attempt.ledger.reading() as tx:
            previous = tx.ledger.files.last_ingested(self.run.pipeline)
        is_forced_start = self.request.force and previous is None
        if not (file.details.get("lacks") or is_forced_start):
            check_sequence(feed, envelope, previous)
        wanted = self._wanted_types(file)
        # A delete also needs the load that fills its table, though that may stay empty.
        needed = dict.fromkeys([*(feed.upsert_of(str(feed.records[name].table)) for name in wanted), *wanted])
        loads = tuple(self._table_load(planner, record_file(config, feed, file), name) for name in needed)
        self._record_warnings(attempt, planner)
        scope = Scope(datetime.now(UTC), config.settings.timezone, Window(None, None), {}, moves_mark=True)
        scope = replace(scope, fingerprint=self._fingerprint(attempt))
        plan = Plan(scope, loads, lines=envelope.lines, wanted=tuple(wanted))
        chunks = chunk_jobs(attempt.run.id, [{"type": name} for name in wanted if envelope.counts.get(name)])
        return create_staging(attempt, begin(), planner, plan, chunks)

    def load_chunk(self, attempt: Attempt, begin: Begin) -> ChunkResult:
        record_type = (attempt.job.key_range or {})["type"]
        [load] = [load for load in Plan.of(attempt.run).loads if load.source == FromRecords(record_type)]
        with attempt.ledger.reading() as tx:
            file = record_file(attempt.config, self.feed, tx.ledger.files.get(str(attempt.run.file_id)))
        source = RecordSource(file, record_type, self.feed.records[record_type])
        return stage(attempt, begin, load, source, None, DEFAULT_BATCH_ROWS, _no_rejects())

    def publish(self, attempt: Attempt, begin: Begin) -> PublishResult:
        tx = begin()
        with attempt.step("publish", attempt.run.rows_staged):
            return FilePublisher(attempt, tx, self.feed).publish(force=self.request.force)

    def after_publish(self, attempt: Attempt) -> None:
        if Step.EXPORT in self.request.steps:
            export_latest(attempt, self.feed)

    def needs_process(self, run: Run, concurrency: int) -> bool:
        return Plan.of(run).lines > _LINES_WORTH_A_PROCESS

    def _fingerprint(self, attempt: Attempt) -> dict[str, str]:
        """Refuses to put hashes beside clear values, or beside those of another key."""
        fingerprint, name = fingerprint_of(attempt.config, self.feed), self.run.pipeline
        if not fingerprint:
            return {}
        protected = [one for one in self.feed.records.values() if protects(serialized(one.transformers))]
        with attempt.ledger.reading() as tx:
            basis = tx.ledger.states.get(name, None).basis
            changed = differences(basis.fingerprint, fingerprint) if basis else []
            for record in protected if changed else ():
                table = condition_of(tx, tx.destination.resolve(TableName.parse(str(record.table))))
                if not table.is_empty:
                    change = f"The {' and '.join(changed)} changed after {table.name} was loaded."
                    raise ConfigError(f"{change} {protection_advice(name, self.feed)}")
        return fingerprint

    def _wanted_types(self, file: File) -> list[str]:
        only = self.request.only
        return [name for name in lacking_types(self.feed, file) if not only or name in only]

    def _table_load(self, planner: Planner, file: RecordFile, record_type: str) -> TableLoad:
        record, engine = self.feed.records[record_type], planner.ledger.engine
        columns = RecordSource(file, record_type, record).columns()
        with as_config_error(f"records.{record_type}: "):
            # This may read a lookup's source, so no transaction is open yet.
            chain = planner.chain(record.transformers, columns)
            output = chain.output
            destination = DestinationConfig.model_construct(
                table=str(record.table),
                connection=self.feed.connection,
                type="bulkMerge",
                match_columns=[column.name for column in output] if record.action == "delete" else record.whole_key,
                exclude_from_update=[record.versions.end] if record.versions and record.versions.end else [],
                on_new_column="add",
            )
            with engine.transaction(Access.READ) as session:
                mapper = TableMapper(session, engine, destination, output, loose=False)
                mapping = mapper.mapping(fills=record.action == "upsert")
            refuse_protected_key(mapping, chain)
        return TableLoad(
            FromRecords(record_type),
            tuple(columns),
            serialized(record.transformers),
            mapping,
            PublishStrategy.MERGE,
            name=str(list(self.feed.records).index(record_type)),
            key_checks=chain.key_checks,
        )


def export_latest(attempt: Attempt, feed: RecordFeedConfig, *, again: bool = False) -> None:
    """Writes the tables to the outbox, once for each file. The run holds them, so they are as that file left them."""
    with attempt.ledger.reading() as tx:
        file = tx.ledger.files.last_ingested(attempt.run.pipeline) if feed.export else None
        if file is None or (file.details.get("exported") and not again):
            return
        # With --only, a table of the feed may not be there yet.
        lacking = [
            name for name in feed.tables if not tx.destination.exists(tx.destination.resolve(TableName.parse(name)))
        ]
    envelope = file.details["envelope"]
    records = [feed.records[name] for name in feed.upserts.values()]
    keys = {str(one.table): one.whole_key for one in records}
    keys |= {one.versions.current: one.identity for one in records if one.versions and one.versions.current}
    written = []
    for output in (output for output in feed.export if not names.find(output.table, lacking)):
        config = ExportConfig.model_construct(connection=feed.connection, **dict(output))
        selection = Selection(attempt.config, attempt.run.pipeline, config, attempt.reads_from)
        day = (envelope["date"] or f"{file.received_at:%Y%m%d}").replace("-", "")
        name = output.file_name.replace("{date}", day).replace("{sequence}", str(envelope["sequence"] or 0))
        columns = file_columns(config, selection)
        key = keys.get(names.find(output.table, keys) or "", [])
        with closing(selection.rows(None, undated=False, order_by=key)) as source:
            batches = typed_batches(attempt, config, source, columns)
            write_file(storage.area(attempt.config, Area.OUTBOX) / name, output, columns, batches)
        written.append(f"Wrote {name} to the outbox.")
    with attempt.fenced() as tx:
        tx.ledger.files.change(file, details=file.details | {"exported": True})
        report(tx, attempt.run.id, notes=written)


def _no_rejects() -> RejectRules:
    """In a record whose fields have shifted, any field may hold a protected value."""
    return RejectRules(0, _ALL_OR_NOTHING, keys_only=is_hiding())
