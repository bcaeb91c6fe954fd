"""A pipeline's backfill: the dates that were asked for, and the periods that its table holds."""

from calendar import monthrange
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from pipelines.common.names import command
from pipelines.ledger.runs import Status

NO_PERIOD_SELECTS = "that no period selects."


class PeriodLength(StrEnum):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    YEAR = "year"


class Period(NamedTuple):
    """It includes its start and not its end. `date.min` and `date.max` stand for no bound."""

    start: date
    end: date

    def __str__(self) -> str:
        if self.start == date.min:
            return f"the dates before {self.end}"
        return f"the dates from {self.start} on" if self.end == date.max else f"{self.start} to {self.end}"


class LoadedPeriod(NamedTuple):
    period: Period
    # This stands for the source's rows in it, just before they were read. Only a first load has one.
    digest: str | None = None


@dataclass(frozen=True)
class Anchor:
    """Where the source stood before a first load's first period was read. Incremental loads go on from here."""

    watermark: datetime
    position: dict[str, Any] | None
    # The periods must hold every row before this day.
    history_until: date
    # A row that has changed since has this date or a later one. None means that its date does not tell.
    changes_from: date | None
    # The table's older rows lacked values in these columns, which the periods fill.
    unfilled: tuple[str, ...] = ()


@dataclass(frozen=True)
class Backfill:
    """It is stored with the pipeline's state. The loaded periods outlast the command that asked for them."""

    start: date
    end: date
    step: PeriodLength
    # The table needs a first load, and the schedule leaves that to backfills and loads only recent rows.
    is_first_load: bool = False
    loaded: tuple[LoadedPeriod, ...] = ()
    # The periods were loaded under this definition, into this generation of the table.
    fingerprint: dict[str, str] = field(default_factory=dict)
    generation: int = 0
    anchor: Anchor | None = None
    # The incremental loads beside a first load have read the recent rows up to this moment.
    followed_until: datetime | None = None
    # These periods changed in the source after they were loaded, so they are read once more.
    again: tuple[Period, ...] = ()
    # These count over all periods since these dates were first asked for.
    rows_read: int = 0
    rows_changed: int = 0
    # Its last run has published.
    is_finished: bool = False
    # Why a finished backfill does not stand for the first load.
    lacks: str | None = None
    # If its latest run failed or was cancelled, these are that run's status and error.
    stopped: str | None = None
    error: str | None = None

    @cached_property
    def periods(self) -> list[Period]:
        return list(periods_between(self.start, self.end, self.step))

    @cached_property
    def covered(self) -> list[Period]:
        """Gives the loaded periods in order, with those that touch joined."""
        joined: list[Period] = []
        for period in sorted(one.period for one in self.loaded):
            if joined and period.start <= joined[-1].end:
                joined[-1] = Period(joined[-1].start, max(period.end, joined[-1].end))
            else:
                joined.append(period)
        return joined

    @cached_property
    def pending(self) -> list[Period]:
        return [period for period in self.periods if any(outside(period, self.covered))]

    @property
    def periods_done(self) -> int:
        return len(self.periods) - len(self.pending)

    @property
    def is_under_way(self) -> bool:
        return not (self.is_finished or self.stopped)

    def with_loaded(self, period: Period, digest: str | None) -> "Backfill":
        others = tuple(one for one in self.loaded if one.period != period)
        again = tuple(one for one in self.again if one != period)
        return replace(self, loaded=(*others, LoadedPeriod(period, digest)), again=again)

    def without(self, forgotten: Period) -> "Backfill":
        """What is left of a period that is cut has no digest."""
        loaded = [
            one if part == one.period else LoadedPeriod(part)
            for one in self.loaded
            for part in outside(one.period, [forgotten])
        ]
        return replace(self, loaded=tuple(loaded))

    def emptied(self) -> "Backfill":
        return replace(self, loaded=(), anchor=None, again=(), rows_read=0, lacks=None)

    def on_complete_table(self) -> "Backfill":
        """Every run reads the pipeline's state, so only the outline of the periods is kept from here on."""
        loaded = tuple(map(LoadedPeriod, self.covered))
        return replace(self, is_first_load=False, anchor=None, followed_until=None, again=(), lacks=None, loaded=loaded)

    def superseded(self) -> "Backfill":
        """Something else has made the table complete, so a first load that had stopped has nothing left to do."""
        if not self.is_first_load:
            return self
        is_finished = self.is_finished or self.stopped is not None
        return replace(self.on_complete_table(), is_finished=is_finished, stopped=None, error=None)

    def stopping(self, status: str, error: str | None) -> "Backfill":
        """One that is cancelled before it has loaded anything gives the first load back to the schedule."""
        is_withdrawn = status == Status.CANCELLED and not self.loaded
        return replace(self, stopped=status, error=error, is_first_load=self.is_first_load and not is_withdrawn)

    def remedy(self, pipeline: str) -> str:
        """Says how to finish a first load."""
        sync = f"`{command('sync', pipeline)}` to read every row in one run."
        if not (self.is_finished and self.lacks):
            return f"Go on with `{self.command(pipeline)}`, or run {sync}"
        return f"Run {sync}" if self.lacks.endswith(NO_PERIOD_SELECTS) else f"Backfill those dates too, or run {sync}"

    def command(self, pipeline: str) -> str:
        return command("backfill", pipeline, f"--from {self.start} --to {self.end} --step {self.step}")


def periods_between(start: date, end: date, step: PeriodLength) -> Iterator[Period]:
    """Each bound counts from `start`, so 31 January is followed by the end of February and then by 31 March."""
    low, number = start, 0
    while low < end:
        number += 1
        high = min(_steps_after(start, step, number), end)
        yield Period(low, high)
        low = high


def _steps_after(start: date, step: PeriodLength, number: int) -> date:
    if step in (PeriodLength.DAY, PeriodLength.WEEK):
        return start + timedelta(number * (7 if step is PeriodLength.WEEK else 1))
    years, month = divmod(start.month - 1 + number * (12 if step is PeriodLength.YEAR else 1), 12)
    year = start.year + years
    return date(year, month + 1, min(start.day, monthrange(year, month + 1)[1]))


def outside(whole: Period, parts: Iterable[Period]) -> Iterator[Period]:
    """Gives what the parts leave of the whole. They must be in order."""
    low = whole.start
    for part in parts:
        if low < min(part.start, whole.end):
            yield Period(low, min(part.start, whole.end))
        low = max(low, part.end)
    if low < whole.end:
        yield Period(low, whole.end)
