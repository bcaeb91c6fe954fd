"""Unpacks Parquet's VARIANT, a binary form of JSON whose parts may be shredded into columns of their own."""

import struct
from collections.abc import Callable
from datetime import UTC
from decimal import Decimal
from itertools import pairwise
from typing import Any
from uuid import UUID

from pipelines.files import limits
from pipelines.files.formats.parquet.values import date_text, number, timestamp_text
from pipelines.values.temporal import clock_text

_PRIMITIVE, _SHORT_TEXT, _OBJECT = range(3)
_PARTS = {"metadata", "value", "typed_value"}


def _integer(data: bytes, at: int, size: int, *, signed: bool = False) -> int:
    return int.from_bytes(_part(data, at, size), "little", signed=signed)


def _part(data: bytes, at: int, size: int) -> bytes:
    if at + size > len(data):
        raise ValueError("a VARIANT is cut off")
    return data[at : at + size]


def _signed(size: int, as_value: Callable[[int], Any] = int) -> Callable[[bytes, int], Any]:
    return lambda data, at: as_value(_integer(data, at, size, signed=True))


def _decimal(size: int) -> Callable[[bytes, int], Any]:
    return lambda data, at: number(Decimal(f"{_integer(data, at + 1, size, signed=True)}e-{_integer(data, at, 1)}"))


def _sized(data: bytes, at: int) -> bytes:
    return _part(data, at + 4, _integer(data, at, 4))


# Each reads the primitive type of that number, from the byte after its header.
_PRIMITIVES: dict[int, Callable[[bytes, int], Any]] = {
    0: lambda data, at: None,
    1: lambda data, at: True,
    2: lambda data, at: False,
    3: _signed(1),
    4: _signed(2),
    5: _signed(4),
    6: _signed(8),
    7: lambda data, at: number(*struct.unpack("<d", _part(data, at, 8))),
    8: _decimal(4),
    9: _decimal(8),
    10: _decimal(16),
    11: _signed(4, date_text),
    12: _signed(8, lambda microseconds: timestamp_text(microseconds * 1000, UTC)),
    13: _signed(8, lambda microseconds: timestamp_text(microseconds * 1000)),
    14: lambda data, at: number(*struct.unpack("<f", _part(data, at, 4))),
    15: _sized,
    16: lambda data, at: _sized(data, at).decode(),
    17: _signed(8, lambda microseconds: clock_text(microseconds * 1000)),
    18: _signed(8, lambda nanoseconds: timestamp_text(nanoseconds, UTC)),
    19: _signed(8, timestamp_text),
    20: lambda data, at: str(UUID(bytes=_part(data, at, 16))),
}


def _keys(metadata: bytes) -> list[str]:
    header = _integer(metadata, 0, 1)
    if header & 15 != 1:
        raise ValueError(f"a VARIANT has version {header & 15}, and only version 1 is known")
    size = (header >> 6) + 1
    count = _integer(metadata, 1, size)
    offsets = [_integer(metadata, 1 + size * (key + 1), size) for key in range(count + 1)]
    return [_part(metadata, 1 + size * (count + 2) + start, end - start).decode() for start, end in pairwise(offsets)]


def _decoded(data: bytes, at: int, keys: list[str], depth: int = 0) -> Any:
    header, kind = divmod(_integer(data, at, 1), 4)
    if kind == _SHORT_TEXT:
        return _part(data, at + 1, header).decode()
    if kind == _PRIMITIVE:
        if header not in _PRIMITIVES:
            raise ValueError(f"a VARIANT has the unknown type {header}")
        return _PRIMITIVES[header](data, at + 1)
    if depth > limits.JSON_DEPTH:
        raise ValueError(f"a VARIANT is nested more than {limits.JSON_DEPTH} levels deep")
    offset_size = (header & 3) + 1
    key_size, is_large = ((header >> 2 & 3) + 1, header & 16) if kind == _OBJECT else (0, header & 4)
    count_size = 4 if is_large else 1
    count, keys_at = _integer(data, at + 1, count_size), at + 1 + count_size
    offsets_at = keys_at + count * key_size
    values_at = offsets_at + (count + 1) * offset_size
    offsets = [_integer(data, offsets_at + member * offset_size, offset_size) for member in range(count)]
    if len(set(offsets)) < count:
        raise ValueError("a VARIANT has two members in one place")
    members = [_decoded(data, values_at + offset, keys, depth + 1) for offset in offsets]
    if kind != _OBJECT:
        return members
    numbers = [_integer(data, keys_at + member * key_size, key_size) for member in range(count)]
    if any(one >= len(keys) for one in numbers):
        raise ValueError("a VARIANT has a key that its metadata lacks")
    return {keys[one]: member for one, member in zip(numbers, members, strict=True)}


def _joined(parts: dict[str, Any] | None, keys: list[str]) -> Any:
    """Puts a value together from what is in the binary form and what is in typed columns."""
    packed, typed = (parts or {}).get("value"), (parts or {}).get("typed_value")
    rest = None if packed is None else _decoded(packed, 0, keys)
    if typed is None:
        return rest
    if packed is not None and not (isinstance(typed, dict) and isinstance(rest, dict)):
        raise ValueError("a VARIANT has both a value and a typed_value that conflict")
    if isinstance(typed, list):
        return [_joined(member, keys) for member in typed]
    if not isinstance(typed, dict):
        return typed
    if typed.keys() & (rest or {}):
        raise ValueError("a VARIANT has a shredded key in its binary value too")
    # A key with neither part is one that this object does not have.
    shredded = {key: one for key, one in typed.items() if one and any(part is not None for part in one.values())}
    return dict(sorted([*(rest or {}).items(), *((key, _joined(one, keys)) for key, one in shredded.items())]))


def with_variants_unpacked(value: Any) -> Any:
    """Takes a result of `nested_values` from a file that has a VARIANT. It raises ValueError if one is not valid."""
    if isinstance(value, list):
        return [*map(with_variants_unpacked, value)]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("metadata"), bytes) and value.keys() <= _PARTS:
        return _joined(value, _keys(value["metadata"]))
    return {key: with_variants_unpacked(one) for key, one in value.items()}
