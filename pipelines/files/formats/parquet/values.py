"""Gives the Parquet values that no table has a type for as text: nested ones as JSON, and durations and intervals."""

import math
import struct
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.files.formats.json import Number, serialise
from pipelines.values.convert import plain_layout
from pipelines.values.temporal import clock_text

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime(1970, 1, 1)
# The calendar repeats every 400 years, so a day beyond Python's years is formatted as one within them.
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097
_DAY_NANOSECONDS = 86_400 * 10**9
_YEARS_1_TO_9999 = range(-719_162 * _DAY_NANOSECONDS, 2_932_897 * _DAY_NANOSECONDS)


def date_text(days: int) -> str:
    cycles, rest = divmod(days, _CYCLE_DAYS)
    day = date(1970, 1, 1) + timedelta(rest)
    year = day.year + cycles * _CYCLE_YEARS
    return f"{'-' if year < 0 else ''}{abs(year):04}-{day:%m-%d}"


def timestamp_text(nanoseconds: int, zone: tzinfo | None = None) -> str:
    offset = ""
    if zone:
        try:
            local = (_EPOCH + timedelta(seconds=nanoseconds // 10**9)).replace(tzinfo=UTC).astimezone(zone)
            offset = local.isoformat()[len("2026-01-01T00:00:00") :]
            nanoseconds += int((local.utcoffset() or timedelta()).total_seconds()) * 10**9
        except OverflowError:
            offset = "+00:00"
    days, rest = divmod(nanoseconds, _DAY_NANOSECONDS)
    return f"{date_text(days)} {clock_text(rest)}{offset}"


def _interval_text(packed: bytes) -> str:
    months, days, milliseconds = struct.unpack("<III", packed)
    return f"P{months}M{days}DT{Decimal(milliseconds).scaleb(-3).normalize():f}S"


def number(value: float | Decimal) -> str:
    """JSON has no number for NaN and the infinities, so they become text, as in PostgreSQL's to_json."""
    if isinstance(value, Decimal):
        return Number(f"{value:f}")
    if math.isfinite(value):
        return Number(repr(value))
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


class Leaf(NamedTuple):
    """What Arrow's reading of one of the file's columns leaves out."""

    converted_type: str
    # For old timestamps, which are read as microseconds, this is a second reading as nanoseconds.
    finer: pa.Array | None


def _with_nanoseconds(microseconds: pa.Array, nanoseconds: pa.Array) -> pa.Array:
    """Gives text if any value has nanoseconds. The difference is right even where both counts wrap around."""
    rests = pc.subtract(_counts(nanoseconds), pc.multiply(_counts(microseconds), 1000))
    # Spark's count overflows far beyond the year 9999, and such a value is to be refused for its year.
    is_finer = pc.and_(pc.not_equal(rests, 0), pc.greater_equal(microseconds, datetime.min))
    if not is_finer.true_count:
        return microseconds
    pairs = zip(_nanoseconds(microseconds), rests.to_pylist(), strict=True)
    return pa.array([None if count is None else timestamp_text(count + rest) for count, rest in pairs])


def plain_values(values: pa.Array, leaf: Leaf) -> pa.Array:
    """Takes a column that is not nested."""
    if leaf.finer is not None and leaf.finer.type != values.type:
        return _with_nanoseconds(values, leaf.finer)
    values = plain_layout(values)
    if values.type == pa.uuid():
        return pa.array([None if one is None else str(one) for one in values.to_pylist()], pa.string())
    if isinstance(values, pa.ExtensionArray):
        return plain_values(values.storage, leaf)
    if leaf.converted_type == "INTERVAL":
        return pa.array([one and _interval_text(one) for one in values.to_pylist()], pa.string())
    if pa.types.is_duration(values.type):
        return pa.array([None if one is None else clock_text(one) for one in _nanoseconds(values)], pa.string())
    if leaf.converted_type == "ENUM":
        return values.cast(pa.string())
    if pa.types.is_float16(values.type):
        return values.cast(pa.float32())
    if pa.types.is_decimal32(values.type) or pa.types.is_decimal64(values.type):
        return values.cast(pa.decimal128(values.type.precision, values.type.scale))
    return values.cast(pa.binary()) if pa.types.is_fixed_size_binary(values.type) else values


def checkable(values: pa.Array) -> pa.Array:
    """Gives values that are outside their own type as text or bytes, so that each can be refused or kept as it is."""
    if pa.types.is_string(values.type):
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            return values.view(pa.binary())
    elif pa.types.is_temporal(values.type) and values.null_count < len(values):
        is_time = pa.types.is_time(values.type)
        allowed = range(_DAY_NANOSECONDS) if is_time else _YEARS_1_TO_9999
        if any(one.as_py() * _unit(values.type) not in allowed for one in pc.min_max(_counts(values)).values()):
            return pa.array(_json_values(values), pa.string())
    return values


def _counts(values: pa.Array) -> pa.Array:
    return values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())


def _unit(kind: pa.DataType) -> int:
    if pa.types.is_date(kind):
        return _DAY_NANOSECONDS if kind == pa.date32() else _NANOSECONDS["ms"]
    return _NANOSECONDS[kind.unit]


def _nanoseconds(values: pa.Array) -> list[int | None]:
    unit = _unit(values.type)
    return [None if count is None else count * unit for count in _counts(values).to_pylist()]


def _zone(name: str) -> tzinfo:
    try:
        zone: tzinfo = pa.scalar(0, pa.timestamp("s", name)).as_py().tzinfo
    except (LookupError, ValueError):
        # The file stores instants, so a zone that is unknown here changes only how they are written.
        return UTC
    return zone


def _json_values(values: pa.Array) -> list[Any]:
    kind = values.type
    if pa.types.is_timestamp(kind):
        zone = _zone(kind.tz) if kind.tz else None
        return [None if one is None else timestamp_text(one, zone) for one in _nanoseconds(values)]
    if pa.types.is_time(kind):
        return [None if one is None else clock_text(one) for one in _nanoseconds(values)]
    if pa.types.is_date(kind):
        return [None if one is None else date_text(one // _DAY_NANOSECONDS) for one in _nanoseconds(values)]
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return [None if one is None else number(one) for one in values.to_pylist()]
    return list(values.to_pylist())


def is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind))


def leaf_count(kind: pa.DataType) -> int:
    """Counts the file's columns that hold a value of this type."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return sum(leaf_count(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _object(pairs: Sequence[tuple[Any, Any]]) -> Any:
    """An object would lose a value if a key comes twice, so such pairs stay a list."""
    found = {_key(key): value for key, value in pairs}
    return found if len(found) == len(pairs) else [list(pair) for pair in pairs]


def _key(key: Any) -> str:
    if isinstance(key, bytes):
        return rf"\x{key.hex()}"
    return str(key) if isinstance(key, str) else serialise(key)


def _children(values: pa.Array) -> list[pa.Array]:
    """Gives the fields of structs, the members of lists, or the keys and the values of maps."""
    if isinstance(values, pa.ExtensionArray):
        return _children(values.storage)
    if pa.types.is_map(values.type):
        return _children(_as_lists(values).flatten())
    return list(values.flatten()) if pa.types.is_struct(values.type) else [values.flatten()]


def _as_lists(values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(values.offsets, values.values) if pa.types.is_map(values.type) else values


def leaves_of(values: pa.Array) -> list[pa.Array]:
    return [leaf for child in _children(values) for leaf in leaves_of(child)] if is_nested(values.type) else [values]


def nested_values(values: pa.Array, leaves: Iterator[Leaf]) -> list[Any]:
    """Gives each value as `serialise` takes it. `leaves` has one for each of the file's columns within."""
    if not is_nested(values.type):
        return _json_values(plain_values(values, next(leaves)))
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    children = [nested_values(child, leaves) for child in _children(values)]
    rows: Iterator[Any] = zip(*children, strict=True)
    if pa.types.is_struct(values.type):
        keys = [field.name for field in values.type]
        found = (_object([*zip(keys, row, strict=True)]) for row in rows)
    else:
        make, members = (_object, rows) if pa.types.is_map(values.type) else (list, iter(children[0]))
        lengths = pc.list_value_length(_as_lists(values)).to_pylist()
        found = (make([*islice(members, length or 0)]) for length in lengths)
    return [one if is_valid else None for one, is_valid in zip(found, values.is_valid().to_pylist(), strict=True)]
