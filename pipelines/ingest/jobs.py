"""The first and the last job of an ingest. In between, its file is loaded like any source."""

from dataclasses import replace

from pipelines.config.lifecycle import Area, TableFeedConfig
from pipelines.engines.destination import Access
from pipelines.errors import BadFileError
from pipelines.files import storage
from pipelines.ingest.inbox import Inbox, by_name
from pipelines.ingest.validation import validate
from pipelines.ledger import Books
from pipelines.ledger.files import UNLOADED, File, FileStatus
from pipelines.runs import file_runs, planning
from pipelines.runs.attempt import Attempt
from pipelines.runs.opening import add_run, new_run_id
from pipelines.runs.points import FilePoint
from pipelines.runs.request import Cause, FileOrder, Step
from pipelines.runs.scope import Scope, TakenFile, make_scope
from pipelines.runs.scripts import run_outside
from pipelines.runs.sourcing import expectation_for


def plan(attempt: Attempt) -> None:
    request, feed = attempt.request, FileOrder.of(attempt.run).entry
    assert isinstance(feed, TableFeedConfig)
    if request.cause is Cause.REPLAY:
        planning.plan_run(attempt)
        return
    # Before a file is taken, so that none is blamed for a missing template.
    expectation_for(attempt.config, attempt.order)
    file_runs.make_moves(attempt)
    if Step.VALIDATE in request.steps and not request.follows:
        appends = attempt.order.destination.type == "bulkImport" and not feed.load.pre_purge
        Inbox(attempt, feed, in_order=not appends).receive()
    file = _take(attempt)
    if file and file.status != FileStatus.READY_FOR_INGESTION:
        file = _make_ready(attempt, file)
    if file and Step.LOAD in request.steps:
        _require_intact(attempt, file)
        planning.begin(attempt, *planning.plan_afresh(attempt, _scope(attempt, file)))
    else:
        with attempt.transaction(Access.WRITE) as books:
            file_runs.hand_to_finish(attempt, books)


def _scope(attempt: Attempt, file: File) -> Scope:
    taken = TakenFile(file.name, str(file.area), str(file.path))
    return replace(make_scope(attempt.config, attempt.ledger, attempt.order), file=taken)


def _waiting(attempt: Attempt, books: Books) -> list[File]:
    """Those that the run's steps can take further, in their turn."""
    steps = attempt.request.steps
    statuses = [FileStatus.RECEIVED, FileStatus.VALIDATED] * (Step.VALIDATE in steps)
    statuses += [FileStatus.READY_FOR_INGESTION] * (Step.LOAD in steps)
    files = books.files.find(attempt.run.pipeline, statuses) if statuses else []
    return sorted(files, key=lambda file: (file.received_at, by_name(file.name)))


def _take(attempt: Attempt) -> File | None:
    """The file that an earlier attempt took, else the next one that is there and is new."""
    with attempt.ledger.reading() as books:
        taken = attempt.run.file_id and books.files.get(attempt.run.file_id)
        waiting = [taken] if taken and taken.status in UNLOADED else _waiting(attempt, books)
    for file in waiting:
        stamp = (storage.area(attempt.config, str(file.area)) / str(file.path)).stamp()
        with attempt.fenced() as books:
            if file.area == Area.INBOX and str(stamp) != file.details["stamp"]:
                reason = "It was changed or removed in the inbox before its turn."
                books.files.change(file, FileStatus.FAILED, area=None, path=None, reason=reason)
            elif file.status == FileStatus.RECEIVED and (first := books.files.first_alike(file)):
                reason = f"It has the content of {first.name}, so it was not loaded again."
                books.files.relocate(file, FileStatus.DUPLICATE, Area.TRASH, reason=reason, run_id=attempt.run.id)
            else:
                books.runs.update(attempt.run.id, file_id=file.id)
                if file.id != attempt.run.file_id:
                    file_runs.report(books, attempt.run.id, files=[file.name])
                return books.files.change(file, run_id=attempt.run.id)
            books.runs.update(attempt.run.id, file_id=None)
            file_runs.report(books, attempt.run.id, notes=[f"{file.name}: {reason}"])
    return None


def _make_ready(attempt: Attempt, file: File) -> File:
    if file.status == FileStatus.RECEIVED:
        validate(attempt, _scope(attempt, file), values_too=Step.LOAD not in attempt.request.steps)
        with attempt.fenced() as books:
            file = books.files.change(file, FileStatus.VALIDATED)
        attempt.reach(FilePoint.VALIDATED)
    with attempt.fenced() as books:
        file = books.files.relocate(file, FileStatus.READY_FOR_INGESTION, Area.DATA)
    attempt.reach(FilePoint.READY)
    file_runs.make_moves(attempt)
    return file


def _require_intact(attempt: Attempt, file: File) -> None:
    stamp = (storage.area(attempt.config, Area.DATA) / str(file.path)).stamp()
    if stamp is None or stamp.size != file.size:
        raise BadFileError("It was changed or removed after it was received.")


def finish(attempt: Attempt) -> None:
    """Opens the run for the next file in the transaction that ends this one, so no crash comes in between."""
    file_runs.make_moves(attempt)
    if attempt.run.published_at:
        run_outside(attempt, "postScripts", attempt.order.pipeline.post_scripts)
    with attempt.transaction(Access.WRITE) as books:
        run = file_runs.conclude(attempt, books)
        if run.file_id and _waiting(attempt, books):
            order = FileOrder.of(run)
            order = replace(order, request=replace(order.request, follows=True, waits=True, after=(), retry_of=None))
            following = add_run(attempt.config, books, order, new_run_id(), local=run.is_local)
            books.runs.update(run.id, next_run=following.id)
