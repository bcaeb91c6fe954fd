"""Exact conversions to dates and times. Text must be ISO 8601, because 03/04/2026 has two meanings."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pyarrow as pa

from pipelines.common import compute as pc
from pipelines.values.errors import ConversionError, demand, failing_as, refuse
from pipelines.values.types import MICROSECOND_DIGITS, ColumnType

WALL_CLOCK = pa.timestamp("us")
INSTANT = pa.timestamp("us", "UTC")
TIME = pa.time64("us")
ZONE_OFFSET = r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$"
# This finds most bad text at once. Without it, each such value would have to be found by halving the batch.
_ISO_SHAPE = r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([ T]([01]\d|2[0-3])(:[\d:.Z+-]+)?)?$"
_NOT_ISO = "is not a valid date of the years 1 to 9999, written as YYYY-MM-DD"
_TOO_FINE = "is finer than a microsecond"
_OFFSET = pa.duration("us")
_MARGIN = timedelta(days=1)


def is_instant(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.tz is not None)


def _parse(text: pa.Array, arrow_type: pa.DataType, reason: str) -> pa.Array:
    try:
        return text.cast(arrow_type)
    except pa.ArrowInvalid:
        text = pc.replace_substring_regex(pc.ascii_trim_whitespace(text), r"(\.\d{6})0+| (Z|[+-][\d:]+)$", r"\1\2")
    refuse(pc.match_substring_regex(text, r"\.\d{7}"), _TOO_FINE)
    demand(pc.match_substring_regex(text, _ISO_SHAPE), reason)
    zoned = pc.match_substring_regex(text, ZONE_OFFSET)
    if arrow_type == INSTANT:
        demand(zoned, "has no time zone")
    else:
        refuse(zoned, "has a time zone")
    with failing_as(reason):
        return text.cast(arrow_type)


def _stamps(values: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    kind = values.type
    if pa.types.is_string(kind):
        stamps = _parse(values, arrow_type, _NOT_ISO)
    elif not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        raise ConversionError("is not a date", values.is_valid())
    elif is_instant(kind) != is_instant(arrow_type):
        raise ConversionError("has a time zone" if is_instant(kind) else "has no time zone", values.is_valid())
    else:
        with failing_as(_TOO_FINE):
            stamps = values.cast(arrow_type)
    clock = stamps.cast(WALL_CLOCK)
    refuse(pc.or_(pc.less(clock, datetime.min), pc.greater(clock, datetime.max)), _NOT_ISO)
    return stamps


def cut_fraction(values: pa.Array, places: int | None) -> pa.Array:
    if places is None:
        return values
    if is_instant(values.type):
        # Arrow would look up the zone's offset for each value, and no offset has a fraction of a second.
        return cut_fraction(values.cast(pa.timestamp(values.type.unit)), places).cast(values.type)
    return pc.floor_temporal(values, multiple=10 ** (MICROSECOND_DIGITS - places), unit="microsecond")


def _within_precision(values: pa.Array, target: ColumnType) -> pa.Array:
    if target.size is not None:
        demand(pc.equal(cut_fraction(values, target.size), values), f"has more than {target.size} fraction digits")
    return values


def to_timestamp(values: pa.Array, target: ColumnType) -> pa.Array:
    return _within_precision(_stamps(values, WALL_CLOCK), target)


def to_instant(values: pa.Array, target: ColumnType) -> pa.Array:
    return _within_precision(_stamps(values, INSTANT), target)


def to_date(values: pa.Array, target: ColumnType) -> pa.Array:
    if values.type == pa.date32():
        refuse(pc.or_(pc.less(values, date.min), pc.greater(values, date.max)), _NOT_ISO)
        return values
    stamps = _stamps(values, WALL_CLOCK)
    dates = stamps.cast(pa.date32())
    demand(pc.equal(dates.cast(WALL_CLOCK), stamps), "has a time of day")
    return dates


def to_time(values: pa.Array, target: ColumnType) -> pa.Array:
    if pa.types.is_string(values.type):
        on_a_day = pc.binary_join_element_wise("1970-01-01", values, " ")
        values = _parse(on_a_day, WALL_CLOCK, "is not a time of day, written as hh:mm:ss")
    elif not pa.types.is_time(values.type):
        raise ConversionError("is not a time of day", values.is_valid())
    with failing_as(_TOO_FINE):
        return _within_precision(values.cast(TIME), target)


def iso_text(values: pa.Array) -> pa.Array:
    """Formats as Python's isoformat(" ") does: a fraction only where there is one, and instants in UTC."""
    if is_instant(values.type):
        return pc.binary_join_element_wise(iso_text(values.cast(pa.timestamp(values.type.unit))), "+00:00", "")
    return pc.replace_substring_regex(values.cast(pa.string()), r"\.0+$", "")


def to_wall_clock(instants: pa.Array, zone: str) -> pa.Array:
    utc = instants.cast(WALL_CLOCK)
    return pc.add(utc, _offsets(utc, partial(_offset_at_instant, ZoneInfo(zone))))


def to_instants(clocks: pa.Array, zone: str) -> pa.Array:
    offsets = _offsets(clocks, partial(_offset_at_wall_clock, ZoneInfo(zone)))
    refuse(pc.and_(offsets.is_null(), clocks.is_valid()), f"is skipped or repeated by a clock change in {zone}")
    return pc.subtract(clocks, offsets).cast(INSTANT)


def _offset_at_instant(zone: ZoneInfo, utc: datetime) -> timedelta | None:
    # The wall clock of the very first and last hours may lie beyond Python's years.
    utc = min(max(utc, datetime.min + _MARGIN), datetime.max - _MARGIN)
    return utc.replace(tzinfo=UTC).astimezone(zone).utcoffset()


def _offset_at_wall_clock(zone: ZoneInfo, clock: datetime) -> timedelta | None:
    offset = zone.utcoffset(clock)
    return offset if offset == zone.utcoffset(clock.replace(fold=1)) else None


def _offsets(stamps: pa.Array, offset_at: Callable[[datetime], timedelta | None]) -> pa.Array:
    """Asks zoneinfo, since Arrow knows no clock change after 2037: once a day, or for each value if clocks change."""
    days = stamps.cast(pa.date32()).dictionary_encode()
    ends = [
        [offset_at(datetime.combine(day, end)) for end in (time.min, time.max)] for day in days.dictionary.to_pylist()
    ]
    offsets = pa.array([first if first == last else None for first, last in ends], _OFFSET).take(days.indices)
    changing = pc.and_(offsets.is_null(), stamps.is_valid())
    singly = pa.array([offset_at(stamp) for stamp in stamps.filter(changing).to_pylist()], _OFFSET)
    return pc.replace_with_mask(offsets.view(pa.int64()), changing, singly.view(pa.int64())).view(_OFFSET)


def clock_text(nanoseconds: int) -> str:
    """Formats a time of day, or a duration, whose hours go on beyond 24. A fraction has six digits, or else nine."""
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    clock = f"{'-' if nanoseconds < 0 else ''}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    if fraction % 1000:
        return f"{clock}.{fraction:09}"
    return f"{clock}.{fraction // 1000:06}" if fraction else clock
