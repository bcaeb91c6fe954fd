"""What every ingest does: each run takes one file through the steps that were asked for."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipelines.config.lifecycle import Area, Feed
from pipelines.engines.destination import Access
from pipelines.errors import BadFileError, ContentError, StorageError, SyncError
from pipelines.files import storage
from pipelines.ledger import Transaction
from pipelines.ledger.files import UNLOADED, WAS_SET_ASIDE, File, FileStatus
from pipelines.ledger.jobs import Job, JobKind
from pipelines.ledger.runs import Run
from pipelines.operations.file_steps import FileOperation, move_watermark, report, warn
from pipelines.operations.ingest.inbox import Fetch, Inbox
from pipelines.operations.ingest.recovery import Recovery
from pipelines.operations.request import Step
from pipelines.operations.sync.planner import Planner
from pipelines.runs.attempt import Attempt
from pipelines.runs.fault_points import FilePoint
from pipelines.runs.operation import Begin, JobResult, PlanResult
from pipelines.runs.request import RunSpec
from pipelines.runs.state import skip_to_finish
from pipelines.runs.submit import add_run, new_run_id


class Ingest(FileOperation):
    chunk_access = Access.LOAD
    feed: Feed
    # No file may overtake one that is still being written.
    in_order = True

    @abstractmethod
    def prepare(self, attempt: Attempt) -> None:
        """This comes before a file is taken, so that none is blamed for what fails here."""

    @abstractmethod
    def validate(self, attempt: Attempt, planner: Planner, file: File) -> dict[str, Any]:
        """Gives changes for the file's entry in the register."""

    @abstractmethod
    def plan_file(self, attempt: Attempt, begin: Begin, planner: Planner, file: File) -> PlanResult: ...

    @abstractmethod
    def after_publish(self, attempt: Attempt) -> None: ...

    @abstractmethod
    def recovery(self, attempt: Attempt) -> Recovery: ...

    def sequence_of(self, attempt: Attempt, file: File) -> int | None:
        return None

    def partly_loaded(self, tx: Transaction) -> list[File]:
        """Gives the ingested files of which this run can load more."""
        return []

    def plan(self, attempt: Attempt, begin: Begin) -> PlanResult:
        self.prepare(attempt)
        self.make_moves(attempt)
        if not self.request.follows:
            self._settle(attempt)
            self._receive(attempt)
        planner, file = Planner.of(attempt), self._take_file(attempt)
        if file and file.status != FileStatus.READY_FOR_INGESTION:
            file = self._make_ready(attempt, planner, file)
        if file is None or file.status == FileStatus.FAILED or Step.LOAD not in self.request.steps:
            return PlanResult(plan=None)
        self._require_in_place(attempt, file)
        if not (self.request.force or self.recovery(attempt).admit(file)):
            return PlanResult(plan=None)
        return self.plan_file(attempt, begin, planner, file)

    def _record_warnings(self, attempt: Attempt, planner: Planner, of_file: Sequence[str] = ()) -> None:
        if warnings := [*of_file, *planner.lookups.warnings]:
            with attempt.fenced() as tx:
                warn(tx, attempt.run.id, *warnings)

    def finish(self, attempt: Attempt) -> JobResult:
        """Submits the run for the next file in the transaction that ends this one, so no crash can come in between."""
        self.make_moves(attempt)
        if attempt.run.file_id:
            self._settle(attempt)
        self.after_publish(attempt)

        def go_on(tx: Transaction, run: Run) -> None:
            move_watermark(tx, run)
            if run.file_id and self._waiting_files(tx):
                request = replace(self.request, follows=True, waits=True, after=(), retry_of=None)
                spec = RunSpec.of(run).with_request(request)
                following = add_run(
                    attempt.config, tx, spec, new_run_id(), local=run.is_local, started_by=run.started_by
                )
                tx.ledger.runs.update(run.id, next_run=following.id)

        return JobResult(after_fence=go_on)

    def on_failure(self, tx: Transaction, run: Run, job: Job, error: SyncError) -> bool:
        """Sets a bad file aside. The finish job then moves it, fails the run and turns to the next file.

        Any other failure leaves the file where it is, so that the next ingest starts with it.
        """
        if not run.file_id or job.kind is JobKind.FINISH or not isinstance(error, ContentError):
            return False
        file, reason = tx.ledger.files.get(run.file_id), str(error)
        if not (reason.startswith(file.name) or f" {file.name}, " in reason):
            reason = f"{file.name}: {reason}"
        tx.ledger.files.relocate(file, FileStatus.FAILED, Area.FAILED, reason=reason, run_id=run.id)
        skip_to_finish(tx, run, f"{reason} {WAS_SET_ASIDE}")
        return True

    def make_moves(self, attempt: Attempt) -> None:
        """A move out of the inbox may have been owed for long enough that the sender has overwritten the file."""
        with attempt.ledger.reading() as tx:
            owed = tx.ledger.files.pending_moves(self.process).values()
        if not owed:
            return
        super().make_moves(attempt)
        taken = [str(move.to_path) for move in owed if (move.area, move.to_area) == (Area.INBOX, Area.DATA)]
        data = storage.area(attempt.config, Area.DATA)
        if lost := [path for path in taken if data.stamp_of_registered(path) is None]:
            with attempt.fenced() as tx:
                for file in tx.ledger.files.find(self.process, UNLOADED):
                    if file.path in lost:
                        report(tx, attempt.run.id, notes=[str(tx.ledger.files.record_lost(file).reason)])

    def _settle(self, attempt: Attempt) -> None:
        self.recovery(attempt).settle()
        self.make_moves(attempt)

    def _require_in_place(self, attempt: Attempt, file: File) -> None:
        place = storage.area(attempt.config, Area.DATA) / str(file.path)
        if (stamp := place.stamp()) is None:
            raise StorageError(f"{file.name} is not at {place}. All workers must see the same storage areas.")
        if stamp.size != file.size:
            raise BadFileError("It was changed after it was received.")

    def _receive(self, attempt: Attempt) -> None:
        steps, fetch = self.request.steps, Fetch(attempt, self.feed)
        if Step.FETCH in steps and self.feed.fetch:
            fetch.run(self.feed.fetch)
        if Step.VALIDATE in steps or Step.LOAD in steps:
            inbox = Inbox(attempt, self.feed, in_order=self.in_order)
            inbox.receive(fetch.fetched, lambda file: self.sequence_of(attempt, file))

    def _waiting_files(self, tx: Transaction) -> list[File]:
        """Gives the files that the run's steps can take further, in their turn."""
        steps, files = self.request.steps, tx.ledger.files.find(self.run.pipeline, UNLOADED)
        if Step.LOAD in steps:
            files += self.partly_loaded(tx)
        else:
            files = [file for file in files if Step.VALIDATE in steps and file.status != FileStatus.READY_FOR_INGESTION]
        return sorted(files, key=lambda file: file.turn)

    def _take_file(self, attempt: Attempt) -> File | None:
        """Takes the file that an earlier attempt took, or else the next one that is still there and is new."""
        run = attempt.run
        with attempt.ledger.reading() as tx:
            taken = tx.ledger.files.get(run.file_id) if run.file_id else None
            waiting = [taken] if taken and taken.status in UNLOADED else self._waiting_files(tx)
        for file in waiting:
            stamp = storage.area(attempt.config, str(file.area)).stamp_of_registered(str(file.path))
            with attempt.fenced() as tx:
                if file.area == Area.INBOX and str(stamp) != file.details["stamp"]:
                    reason = "It was changed or removed in the inbox before its turn."
                    tx.ledger.files.change(file, FileStatus.FAILED, area=None, path=None, reason=reason)
                elif file.status == FileStatus.RECEIVED and (first := self.recovery(attempt).original_of(tx, file)):
                    reason = f"It has the content of {first.name}, so it was not loaded again."
                    tx.ledger.files.relocate(file, FileStatus.DUPLICATE, Area.TRASH, reason=reason, run_id=run.id)
                else:
                    tx.ledger.runs.update(run.id, file_id=file.id)
                    if file.id != run.file_id:
                        report(tx, run.id, files=[file.name])
                    status = FileStatus.READY_FOR_INGESTION if file.status == FileStatus.INGESTED else None
                    details = file.details | {"retried": True} if file.area == Area.FAILED else file.details
                    return tx.ledger.files.change(file, status, run_id=run.id, details=details)
                tx.ledger.runs.update(run.id, file_id=None)
                report(tx, run.id, notes=[f"{file.name}: {reason}"])
        return None

    def _make_ready(self, attempt: Attempt, planner: Planner, file: File) -> File:
        """Nothing is loaded without being validated."""
        if file.status == FileStatus.RECEIVED:
            changes = self.validate(attempt, planner, file)
            with attempt.fenced() as tx:
                file = tx.ledger.files.change(file, FileStatus.VALIDATED, **changes)
            attempt.reach(FilePoint.VALIDATED)
        with attempt.fenced() as tx:
            file = tx.ledger.files.relocate(file, FileStatus.READY_FOR_INGESTION, Area.DATA)
        attempt.reach(FilePoint.READY)
        self.make_moves(attempt)
        with attempt.ledger.reading() as tx:
            return tx.ledger.files.get(file.id)
