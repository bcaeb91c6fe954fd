"""Applies a file to all of its tables in one transaction, with its events and its entry in the register."""

from collections import Counter
from functools import partial

from pipelines.audit.events import EventWriter
from pipelines.common import names
from pipelines.config.models import EventsConfig
from pipelines.config.records import RecordFeedConfig
from pipelines.destinations.changes import ChangeSet, EventType
from pipelines.destinations.merge import Counts
from pipelines.destinations.staging import StagingTable
from pipelines.destinations.table_condition import condition_of, record_table
from pipelines.engines.catalog import Table, TableName
from pipelines.errors import BadFileError
from pipelines.ledger import Transaction
from pipelines.ledger.files import File
from pipelines.ledger.pipeline_state import WatermarkBasis
from pipelines.ledger.runs import Run
from pipelines.operations.file_steps import report
from pipelines.operations.ingest.records.applying import Absence, FeedTable, require_parents
from pipelines.operations.ingest.records.envelope import Envelope
from pipelines.operations.ingest.records.fixes import FixApplier, read_fixes
from pipelines.operations.sync.plan import FromRecords, Plan
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import PublishResult


def lacking_types(feed: RecordFeedConfig, file: File) -> list[str]:
    """Names the record types that have yet to be loaded from the file."""
    loadable = [name for name, record in feed.records.items() if record.action != "ignore"]
    return [name for name in loadable if name in (file.details.get("lacks") or loadable)]


class FilePublisher:
    def __init__(self, attempt: Attempt, tx: Transaction, feed: RecordFeedConfig) -> None:
        run, session, plan = attempt.run, tx.destination, Plan.of(attempt.run)
        self._attempt, self._tx, self._session, self._feed = attempt, tx, session, feed
        self._file = tx.ledger.files.get(str(run.file_id))
        self._envelope = Envelope(**self._file.details["envelope"])
        self._wanted = plan.wanted
        self._events = EventWriter(tx, run, attempt.config.folder)
        self._notes: list[str] = []
        chunks = {(job.key_range or {})["type"]: job for job in tx.ledger.jobs.chunks(run.id)}
        if any(job.rows_read != self._envelope.counts[name] for name, job in chunks.items()):
            raise BadFileError("It changed after it was validated.")
        rows = Counter({name: job.rows_staged for name, job in chunks.items()})
        self._staged = {}
        for load in plan.loads:
            assert isinstance(load.source, FromRecords)
            name = load.source.record_type
            self._staged[name] = StagingTable(session, run.staging_of(load.name), load.mapping, rows[name])
        # The tables that others refer to come first.
        filled = {name: self._staged[name] for name in feed.in_order if name in self._staged}
        self._conditions = {one.mapping.table: condition_of(tx, one.mapping.table) for one in filled.values()}
        self._tables = {
            name: FeedTable(session, feed.records[name], staged, partial(self._observe, name))
            for name, staged in filled.items()
        }

    def _observe(self, record_type: str, table: Table, change: ChangeSet) -> None:
        record, own = self._feed.records[record_type], self._tables[record_type]
        is_on = record.events if "events" in record.model_fields_set else self._feed.events
        if is_on or change.type is EventType.FIXED:
            self._events.record(record.events or EventsConfig(), own.staged.mapping.key, own.identity, table, change)

    def publish(self, *, force: bool) -> PublishResult:
        self._apply(force)
        counts = sum((table.counts for table in self._tables.values()), Counter[str]())
        outcome = {"events": dict(self._events.counts)}
        return PublishResult(changes=Counts(**counts), outcome=outcome, needs_finish=True, after_fence=self._record)

    def _apply(self, force: bool) -> None:
        feed, envelope, tables = self._feed, self._envelope, self._tables
        deletes = {name: feed.upsert_of(str(feed.records[name].table)) for name in self._wanted if name not in tables}
        for name in sorted(deletes, key=lambda name: -feed.in_order.index(deletes[name])):
            tables[deletes[name]].apply_deletes(self._staged[name])
        sent = {name: table for name, table in tables.items() if name in self._wanted}
        absences = {
            name: Absence(table, envelope.date)
            for name, table in sent.items()
            if envelope.is_full and table.record.absent != "leave"
        }
        fixes = read_fixes(feed, self._attempt.config.folder)
        for name, table in sent.items():
            applier = FixApplier(table, self._attempt.ledger.engine, feed.file)
            idle = applier.apply([fix for fix in fixes if fix.record_type == name], to_stored_rows=name not in absences)
            self._notes += [f"The fix in {fix.place} matches nothing in {table.table.name}." for fix in idle]
            if name not in absences:
                self._notes += table.collision_notes()
            table.upsert()
        for table in tables.values():
            table.deduce_ends()
        for absence in reversed(absences.values()):
            absence.apply(force=force)
        self._check_references()
        for table in tables.values():
            if table.record.versions and table.record.versions.current:
                table.derive_current(self._resolved(table.record.versions.current), str(envelope.date))

    def _resolved(self, table: str) -> TableName:
        return self._session.resolve(TableName.parse(table))

    def _check_references(self) -> None:
        """Checks the file's rows, or the whole table once its parent has lost some."""
        feed, session = self._feed, self._session
        for name in feed.in_order:
            record = feed.records[name]
            for column, parent_table in record.references.items():
                parent_type = feed.upsert_of(parent_table)
                parent_shrank = parent_type in self._tables and self._tables[parent_type].counts["deleted"] > 0
                needs_check = parent_shrank or name in self._tables
                if needs_check and (child := session.inspect(self._resolved(str(record.table)))):
                    parent = feed.records[parent_type]
                    rows = child.name if parent_shrank else self._staged[name].name
                    shown = [*record.whole_key, column]
                    require_parents(session, child, rows, shown, self._resolved(str(parent.table)), parent.identity[0])

    def _record(self, tx: Transaction, run: Run) -> None:
        self._record_tables()
        lacks = [name for name in lacking_types(self._feed, self._file) if name not in self._wanted]
        reason = f"Not loaded yet: {names.listing(lacks)}. An ingest without --only brings them." if lacks else None
        tx.ledger.files.record_ingested(run, self._envelope.lines, reason, lacks=lacks, exported=False)
        report(tx, run.id, notes=self._notes)

    def _record_tables(self) -> None:
        """A table that has lost its rows stays incomplete until a full file has filled it again."""
        state = self._tx.ledger.states.lock(self._attempt.run.pipeline)
        generations = dict(state.basis.generations) if state.basis else {}
        for name, table in self._tables.items():
            before = self._conditions[table.staged.mapping.table]
            record = record_table(self._tx, before, added=table.counts["inserted"] - table.counts["deleted"])
            if record.name not in generations or (self._envelope.is_full and name in self._wanted):
                generations[record.name] = record.generation
        fingerprint = Plan.of(self._attempt.run).scope.fingerprint or {}
        self._tx.ledger.states.update(state, basis=WatermarkBasis(fingerprint, generations=generations))
