"""Turns due schedule slots into runs. Beat only says when to look; the ledger decides what is due."""

from datetime import datetime, timedelta

from pipelines.config.config import Config
from pipelines.config.models import PipelineConfig
from pipelines.config.schedule import SyncMode, blackout_end
from pipelines.ledger import Books
from pipelines.ledger.marks import Standing
from pipelines.ledger.runs import Run, Stage, Status
from pipelines.runs.ending import end_run
from pipelines.runs.opening import add_run, after_parents, destination_name, ledger_of, new_run_id
from pipelines.runs.request import Cause, Order, Request


def blackout_until(config: Config, source: str, now: datetime) -> datetime | None:
    return blackout_end(config.connection(source).blackout, now, config.timezone(source))


def open_due(config: Config, table: str, run_id: str, slot: datetime) -> list[Run]:
    """Opens the runs that are due for a table and its ancestors, parents first.

    Whichever of their messages comes first opens them all, so the order of the messages does not matter.
    """
    opened: list[Run] = []
    latest_runs: list[Run] = []
    for name in config.parents_first([*config.ancestors(table), table]):
        ledger = ledger_of(config, name)
        ledger.migrate()
        with ledger.transaction() as books:
            # Beat's clock may be ahead of the database's.
            now = max(books.session.now(), slot)
            run = _open_if_due(config, books, name, run_id if name == table else new_run_id(), now, latest_runs)
            opened += [run] if run else []
            latest = books.runs.latest(name, Status.RUNNING) or books.runs.latest(name, Status.FAILED, Status.SUCCEEDED)
        latest_runs += [latest] if latest else []
    return opened


def _open_if_due(
    config: Config, books: Books, table: str, run_id: str, now: datetime, earlier: list[Run]
) -> Run | None:
    pipeline = config.pipelines[table]
    standing = books.marks.lock(table)
    if standing.paused or blackout_until(config, pipeline.source.connection, now):
        return None
    due = _take_due_slots(config, books, pipeline, standing, now)
    if not due:
        return None
    schedule = max(due, key=lambda name: _reach(pipeline, name))
    request = Request(table, SyncMode(str(pipeline.schedule[schedule].mode)), cause=Cause.SCHEDULE, schedule=schedule)
    destination = destination_name(config, books, Order(request, pipeline))
    loaded = standing.on(str(destination)).mass_at and books.session.exists(destination)
    mode = request.mode if loaded else SyncMode.MASS
    # The next hourly run covers a skipped one. Nothing would cover a mass, or a schedule that looks further back.
    waits = mode is SyncMode.MASS or pipeline.schedule[schedule].min_dt_offset is not None
    # Pipelines that share a table and a schedule meet at every slot, and the same one could always lose.
    waits = waits or bool(config.sharers(table))
    # A second delivery of a message may find later slots due than the first did.
    run_id = new_run_id() if books.runs.get(run_id) else run_id
    order = Order(Request(table, mode, cause=Cause.SCHEDULE, schedule=schedule, waits=waits), pipeline)
    covering = next((run for run in books.runs.running(table) if _covers(run, order.request)), None)
    together = [run for run in earlier if run.is_running or run.started_at >= max(due.values())]
    run = add_run(config, books, after_parents(config, order, together), destination, run_id, local=False)
    if covering and run.is_running:
        return end_run(books, run, Status.SKIPPED, f"Its {covering.mode} run {covering.id} has not ended yet.")
    return run


def _take_due_slots(
    config: Config, books: Books, pipeline: PipelineConfig, standing: Standing, now: datetime
) -> dict[str, datetime]:
    """Only the latest slot of each schedule counts, so slots that were missed are made up once."""
    taken, due = books.marks.slots(standing.pipeline), {}
    for name, schedule in pipeline.schedule.items():
        slot = schedule.latest_slot(now, config.settings.timezone)
        if name not in taken or taken[name] < slot:
            books.marks.take_slot(standing.pipeline, name, slot)
            # A mass slot from before the last mass or baseline is not owed.
            mass_at = standing.mass_at if schedule.mode is SyncMode.MASS else None
            if mass_at is None or mass_at < slot:
                due[name] = slot
    return due


def _reach(pipeline: PipelineConfig, name: str) -> tuple[bool, timedelta]:
    """Of schedules that are due together, the one that reads most stands for all."""
    schedule = pipeline.schedule[name]
    mode = SyncMode(str(schedule.mode))
    offset = Order(Request("", mode, schedule=name), pipeline).offset
    return mode is SyncMode.MASS, timedelta.max if offset is None else -offset


def _covers(run: Run, request: Request) -> bool:
    """Whether a run that has not ended makes the new one needless, so that waiting runs do not pile up."""
    if Order.of(run).request.is_narrowed:
        return False
    if request.mode is SyncMode.MASS:
        return run.mode == SyncMode.MASS
    return run.schedule == request.schedule or (run.stage == Stage.WAITING and not request.waits)
