"""Finds the date that a pipeline's backfill steps over, and gives a period's window and parameter values."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

from pipelines.common.sql_lexer import ANY_SYNTAX, Placeholder, Sql
from pipelines.config import parameters
from pipelines.config.changes import CursorChanges
from pipelines.config.models import PipelineConfig
from pipelines.config.modes import SyncMode
from pipelines.config.parameters import Window
from pipelines.ledger.backfill import Period
from pipelines.operations.request import Request
from pipelines.operations.sync.fingerprint import mass_offset
from pipelines.runs.request import Cause

_A_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Stepping:
    pipeline: PipelineConfig
    # The periods read this mode's query.
    mode: SyncMode
    # Otherwise the query's own parameters select a period.
    by_cursor: bool = False

    @classmethod
    def find(cls, pipeline: PipelineConfig) -> "Stepping | None":
        changes = pipeline.changes
        by_mass, by_incremental = cls(pipeline, SyncMode.MASS), cls(pipeline, SyncMode.INCREMENTAL)
        if by_mass.placeholders("offset") and by_mass.placeholders("until"):
            return by_mass
        if isinstance(changes, CursorChanges) and not isinstance(changes.lookback, int):
            return cls(pipeline, SyncMode.MASS, by_cursor=True)
        return (
            by_incremental if by_incremental.placeholders("offset") and by_incremental.placeholders("until") else None
        )

    @classmethod
    def of(cls, pipeline: PipelineConfig) -> "Stepping":
        found = cls.find(pipeline)
        assert found is not None, "A backfill of such a pipeline is refused before it has a run."
        return found

    @property
    def query(self) -> str:
        return self.pipeline.query_in(self.mode)

    def placeholders(self, source: str) -> list[Placeholder]:
        wanted = {one.placeholder for one in self.pipeline.source.parameters.values() if one.source == source}
        return [one for one in Sql(self.query, ANY_SYNTAX).placeholders if one.name in wanted]

    def values(self, period: Period, now: datetime, zone: str) -> dict[str, Any]:
        """Beside a cursor, a parameter may select by another date, so it keeps the value of a full load."""
        if self.by_cursor:
            return full_load_values(self.pipeline, now, zone)
        window = window_of(period, zone)
        if window.start and not all(one.splits_before for one in self.placeholders("offset")):
            # With `> :since`, no period would read a row on the boundary. One that two periods read is merged.
            window = Window(window.start - timedelta(seconds=1), window.end)
        return parameters.resolve(self.pipeline.source.parameters, window, {}, zone)


def full_load_start(pipeline: PipelineConfig, now: datetime, zone: str) -> datetime | None:
    offset = mass_offset(pipeline)
    return None if offset is None else parameters.window_start(now, offset, zone)


def full_load_values(pipeline: PipelineConfig, now: datetime, zone: str) -> dict[str, Any]:
    return parameters.resolve(pipeline.source.parameters, Window(full_load_start(pipeline, now, zone), None), {}, zone)


def recent_start(pipeline: PipelineConfig, since: datetime, offset: timedelta | None, zone: str) -> datetime:
    """Gives the start of an incremental load's window where no watermark or position can tell it."""
    if isinstance(pipeline.changes, CursorChanges):
        lookback = pipeline.changes.lookback
        offset = -_A_DAY - (lookback if isinstance(lookback, timedelta) else timedelta())
    return parameters.window_start(since, -_A_DAY if offset is None else offset, zone)


def _midnight(day: date) -> datetime | None:
    return None if day in (date.min, date.max) else datetime.combine(day, time())


def window_of(period: Period, zone: str) -> Window:
    start, end = map(_midnight, period)
    return Window(start and parameters.in_zone(start, zone), end and parameters.in_zone(end, zone))


def request_for(name: str, period: Period) -> Request:
    start, end = map(_midnight, period)
    return Request(name, SyncMode.INCREMENTAL, start, end, cause=Cause.BACKFILL, waits=True)


def period_of(request: Request) -> Period:
    start, end = request.min_date, request.max_date
    return Period(start.date() if start else date.min, end.date() if end else date.max)
