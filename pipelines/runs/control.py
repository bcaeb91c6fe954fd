"""What an operator does to a table's runs and schedule."""

from dataclasses import replace
from datetime import datetime

from pipelines.config.config import Config
from pipelines.config.parameters import in_zone
from pipelines.config.schedule import SyncMode
from pipelines.engines.catalog import TableName
from pipelines.errors import TableBusyError, UsageError
from pipelines.ledger import Books
from pipelines.ledger.files import files_claim
from pipelines.ledger.runs import Run, Status
from pipelines.register.upkeep import requeue_failed
from pipelines.runs.ending import stop_run
from pipelines.runs.opening import abandon_silent_runs, ledger_of
from pipelines.runs.request import Cause, Request


def _destination(config: Config, books: Books, table: str) -> TableName:
    return books.session.resolve(TableName.parse(config.pipelines[table].destination.table))


def cancel(config: Config, table: str) -> list[Run]:
    ledger = ledger_of(config, table)
    if not ledger.exists():
        return []
    with ledger.reading() as books:
        running = books.runs.running(table)
    # Newest first, so that a waiting run does not start when the one before it ends.
    stopped = [stop_run(config, ledger, run.id, Status.CANCELLED, "Cancelled by hand.") for run in reversed(running)]
    return [run for run in stopped if run]


def set_paused(config: Config, table: str, paused: bool) -> None:
    ledger = ledger_of(config, table)
    ledger.migrate()
    with ledger.transaction() as books:
        books.marks.set(table, paused=paused)


def baseline(config: Config, table: str, at: datetime) -> datetime:
    ledger = ledger_of(config, table)
    mark = in_zone(at, config.timezone(config.pipelines[table].source.connection))
    with ledger.reading() as books:
        destination = _destination(config, books, table)
        if not books.session.exists(destination):
            raise UsageError(f"{table}: there is no table {destination} to adopt. Run a mass sync instead.")
        if mark > books.session.now():
            raise UsageError(f"{table}: {mark.isoformat()} is in the future, so changes until then would be missed.")
    ledger.migrate()
    with ledger.transaction() as books:
        if holder := books.runs.holder(str(destination)):
            raise TableBusyError(f"{table}: run {holder.id} holds {destination}, and would move the mark again.")
        books.marks.set(table, destination=str(destination), mark=mark, mass_at=books.session.now())
    return mark


def retry_request(config: Config, table: str, *, local: bool) -> Request:
    ledger = ledger_of(config, table)
    last = None
    if ledger.exists():
        if local:
            with ledger.reading() as books:
                claim = (
                    str(_destination(config, books, table))
                    if table in config.pipelines
                    else files_claim(config.process(table))
                )
            abandon_silent_runs(config, ledger, claim)
        with ledger.reading() as books:
            last = books.runs.latest(table, *(status for status in Status if status is not Status.SKIPPED))
    if last and last.is_running:
        raise TableBusyError(f"{table}: run {last.id} is still running.")
    # A feed's last run may have taken a good file after a bad one.
    if last and table in config.feeds and requeue_failed(config, table):
        return Request(table, cause=Cause.RETRY)
    if last is None or last.status == Status.SUCCEEDED:
        raise UsageError(f"{table} has no failed run to retry{': its last run succeeded' if last else ''}.")
    request = replace(Request.of(last), waits=False, after=(), follows=False)
    return request if request.cause is Cause.REPLAY else replace(request, cause=Cause.RETRY, retry_of=last.id)


def replay_request(table: str) -> Request:
    return Request(table, SyncMode.INCREMENTAL, cause=Cause.REPLAY)
