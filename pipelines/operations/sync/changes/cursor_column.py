"""Finds a cursor's column, and turns its values into those of a position and into the bounds of a query."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any

from pipelines.common import names
from pipelines.config.changes import CursorChanges
from pipelines.config.parameters import in_zone, jde_julian, window_start
from pipelines.config.transformers import (
    AnyTransformerConfig,
    ColumnRenameConfig,
    JdeDateConfig,
    JdeTimestampConfig,
    protected_inputs,
)
from pipelines.engines.source import Reader
from pipelines.errors import SyncError
from pipelines.operations.sync.protection import refuse_protected_cursor
from pipelines.values.types import NUMBERS, Column, Kind

# A number, a rowversion as a number, or a date as ISO text with every digit that the source gave.
Value = int | float | Decimal | str

_ROWVERSION_BYTES = 8
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class CursorKind(StrEnum):
    NUMBER = "number"
    ROWVERSION = "rowversion"
    JDE_DATE = "JD Edwards date"
    DATE = "date"
    TIMESTAMP = "timestamp"
    INSTANT = "timestamp with time zone"


_KINDS = {Kind.DATE: CursorKind.DATE, Kind.TIMESTAMP: CursorKind.TIMESTAMP, Kind.INSTANT: CursorKind.INSTANT}


@dataclass(frozen=True)
class CursorColumn:
    # This is the name that the query gives it.
    name: str
    kind: CursorKind
    # The source's wall clock is in this zone.
    zone: str

    @property
    def is_date(self) -> bool:
        return self.kind not in (CursorKind.NUMBER, CursorKind.ROWVERSION)

    def value_of(self, raw: Any) -> Value | None:
        """Takes a value as the reader gave it. Gives None for one that is no place to go on from, such as NaN."""
        if raw is None:
            return None
        if self.kind is CursorKind.ROWVERSION and isinstance(raw, bytes):
            if len(raw) > _ROWVERSION_BYTES:
                raise SyncError(
                    f'source.changes: column "{self.name}" holds {len(raw)} bytes, so it is no rowversion or '
                    'timestamp. Choose another column, or use "checksum".'
                )
            # Sybase leaves out the zeros at the end.
            return int.from_bytes(raw.ljust(_ROWVERSION_BYTES, b"\0"))
        if self.kind in _KINDS.values():
            return self._date_text(str(raw))
        number: int | float | Decimal = Decimal(raw) if isinstance(raw, str) else raw
        if not math.isfinite(number) or (self.kind is CursorKind.JDE_DATE and number < 1):
            return None
        return int(number) if number == int(number) and not isinstance(number, float) else number

    def _date_text(self, text: str) -> str | None:
        try:
            has_offset = self.has_offset(text)
        except ValueError:
            return None
        if not _ISO_DATE.match(text):
            return None
        # MySQL gives an instant in UTC, and does not say so.
        return f"{text}+00:00" if self.kind is CursorKind.INSTANT and not has_offset else text

    def moment(self, value: Value) -> datetime:
        """Cuts what is finer than a microsecond. In a repeated hour, it takes the first of the two moments."""
        if isinstance(value, str):
            return in_zone(datetime.fromisoformat(value), self.zone)
        years, days = divmod(int(value), 1000)
        new_year = date(1900 + years, 1, 1)
        day = min(new_year + timedelta(max(days, 1) - 1), new_year.replace(month=12, day=31))
        return in_zone(datetime.combine(day, time()), self.zone)

    def order(self, value: Value) -> Any:
        """Gives what sorts as the source sorts the values."""
        if not isinstance(value, str):
            return value
        moment = datetime.fromisoformat(value)
        return (moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=None)

    def bound_at(self, moment: datetime) -> datetime | int:
        """Gives a moment in the form in which it is compared with the column."""
        moment = in_zone(moment, self.zone)
        if self.kind is CursorKind.JDE_DATE:
            return jde_julian(moment)
        return datetime.combine(moment, time(), moment.tzinfo) if self.kind is CursorKind.DATE else moment

    def lower_bound(self, value: Value, lookback: int | timedelta | None) -> Any:
        """Gives the least value that a run must read. None means that there is no such limit."""
        if isinstance(value, str) or self.kind is CursorKind.JDE_DATE:
            assert not isinstance(lookback, int)
            try:
                return self.bound_at(self._moment_before(value, lookback or timedelta()))
            except OverflowError:
                return None
        assert not isinstance(lookback, timedelta)
        if self.kind is CursorKind.ROWVERSION:
            return max(int(value) - (lookback or 0), 0).to_bytes(_ROWVERSION_BYTES)
        return value - lookback if lookback else value

    def _moment_before(self, value: Value, span: timedelta) -> datetime:
        moment = self.moment(value)
        if self.kind in (CursorKind.DATE, CursorKind.JDE_DATE):
            return moment - span
        # A column may hold a time that the zone skips in spring, which would count as an hour later.
        return min(window_start(moment, -span, self.zone), moment - span)

    def earlier_by(self, value: Value, span: timedelta) -> Value | None:
        bound = self.lower_bound(value, span)
        if not isinstance(bound, datetime):
            return None if bound is None else max(int(bound), 1)
        return str(bound if self.has_offset(value) else bound.replace(tzinfo=None))

    def has_offset(self, value: Value) -> bool:
        return isinstance(value, str) and datetime.fromisoformat(value).tzinfo is not None

    def shown(self, value: Value) -> str:
        return f"0x{int(value):016X}" if self.kind is CursorKind.ROWVERSION else str(value)


def find_column(
    changes: CursorChanges,
    transformers: Sequence[AnyTransformerConfig],
    reader: Reader,
    zone: str,
    *,
    is_loosely_typed: bool,
) -> CursorColumn:
    """Raises if the query has no such column, or if its type or the lookback does not suit a cursor."""
    columns = {column.name: column for column in reader.describe()}
    origins, jde_dates = _trace(transformers, list(columns))
    name = names.find(changes.column, columns)
    name = name or origins[names.require(changes.column, origins, wanted_by="source.changes", place="the query")]
    refuse_protected_cursor(name, protected_inputs(transformers))
    column, declared = columns[name], columns[name].type.kind
    is_span = isinstance(changes.lookback, timedelta)
    if name in jde_dates and (declared in NUMBERS or declared is Kind.ANY):
        kind = CursorKind.JDE_DATE
    elif declared in NUMBERS or (declared is Kind.ANY and not is_span):
        kind = CursorKind.NUMBER
    elif is_loosely_typed and declared in (Kind.TEXT, Kind.ANY, Kind.INSTANT) and name not in jde_dates:
        # Such a source keeps a date as text, and each value says for itself whether it has a zone.
        kind = CursorKind.TIMESTAMP
    elif declared in _KINDS:
        kind = _KINDS[declared]
    elif declared is Kind.BINARY and reader.is_rowversion(column):
        kind = CursorKind.ROWVERSION
    else:
        raise SyncError(
            f'source.changes: column "{name}" is {column.type}, but a cursor must be a number, a date, a timestamp or '
            'a rowversion. Choose another column, convert it in the query, or use "checksum".'
        )
    found = CursorColumn(name, kind, zone)
    _check_lookback(changes, found, column)
    return found


def _trace(transformers: Sequence[AnyTransformerConfig], queried: list[str]) -> tuple[dict[str, str], set[str]]:
    """Gives the query's column for each name that it has at some step, and those that are JD Edwards dates."""
    current = {name: name for name in queried}
    origins, jde_dates = dict(current), set()
    for step in transformers:
        if isinstance(step, ColumnRenameConfig):
            current = {step.renamed(name): origin for name, origin in current.items()}
        elif isinstance(step, JdeDateConfig):
            jde_dates |= {current[found] for name in step.columns if (found := names.find(name, current))}
        elif isinstance(step, JdeTimestampConfig) and (found := names.find(step.date, current)):
            current[step.into] = current.pop(found)
            jde_dates.add(current[step.into])
        origins |= current
    return origins, jde_dates


def _check_lookback(changes: CursorChanges, cursor: CursorColumn, column: Column) -> None:
    if isinstance(changes.lookback, int) and cursor.is_date:
        raise SyncError(
            f'source.changes.lookback is the number {changes.lookback}, but column "{cursor.name}" is a {cursor.kind}. '
            'Write a span, such as "00:10:00" for ten minutes or "2.00:00:00" for two days.'
        )
    if isinstance(changes.lookback, timedelta) and not cursor.is_date:
        raise SyncError(
            f'source.changes.lookback is a span of time, but column "{cursor.name}" is {column.type}. Write a whole '
            "number, such as 1000. A JD Edwards date takes a span once jdeDate or jdeTimestamp converts it."
        )
