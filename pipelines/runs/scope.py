"""Which rows a run asks for: its window, and the values of its parameters."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pipelines.config import parameters
from pipelines.config.config import Config
from pipelines.config.parameters import Window
from pipelines.config.schedule import SyncMode
from pipelines.engines import engine_for
from pipelines.engines.catalog import TableName
from pipelines.ledger import Ledger
from pipelines.ledger.marks import Standing
from pipelines.runs.request import Order


@dataclass(frozen=True)
class TakenFile:
    name: str
    area: str
    path: str


@dataclass(frozen=True)
class Scope:
    """It is fixed once, and a retry keeps it."""

    planned_at: datetime
    zone: str
    window: Window
    values: dict[str, Any]
    moves_mark: bool
    # The moment at which every chunk reads the source, as its engine names it.
    snapshot: str | None = None
    # That of an ingest.
    file: TakenFile | None = None


def make_scope(config: Config, ledger: Ledger, order: Order) -> Scope:
    request, source = order.request, order.pipeline.source
    has_ledger = ledger.exists()
    with ledger.reading() as books:
        now = books.session.now()
        standing = books.marks.get(request.table) if has_ledger else Standing(request.table)
        mark = standing.on(str(books.session.resolve(TableName.parse(order.destination.table)))).mark
    zone = config.timezone(source.connection)
    anchor = min(mark, now) if mark and request.mode is SyncMode.INCREMENTAL else now
    if request.min_date:
        start: datetime | None = parameters.in_zone(request.min_date, zone)
    else:
        start = None if order.offset is None else parameters.window_start(anchor, order.offset, zone)
    window = Window(start, request.max_date and parameters.in_zone(request.max_date, zone))
    # A mass that keeps old rows, and whose window starts after the mark, leaves a gap for the next incremental.
    leaves_gap = bool(mark and start and start > mark and not order.replaces_everything)
    values = parameters.resolve(source.parameters, window, request.params, zone)
    # Taken after `now`, so that the mark is never later than what the run has seen.
    snapshot = engine_for(config, source.connection).take_snapshot() if order.pipeline.chunking.snapshot else None
    moves_mark = not (request.is_narrowed or order.is_check or leaves_gap)
    return Scope(now, zone, window, values, moves_mark, snapshot)
