"""The names of column types in a config."""

from typing import Annotated

from pydantic import AfterValidator

from pipelines.values.types import ColumnType, parse_type

_MOST_DIGITS = 1000


def column_type(declared: str) -> ColumnType:
    parsed = parse_type(declared)
    if parsed is None or (parsed.kind == "decimal" and max(parsed.size or 0, abs(parsed.scale)) > _MOST_DIGITS):
        raise ValueError(
            "should be a type such as text, varchar(30), integer, bigint, numeric(12,2), double, boolean, date, "
            "time, timestamp, timestamptz, binary, json or uuid"
        )
    return parsed


def _known_type(declared: str) -> str:
    column_type(declared)
    return declared


TypeName = Annotated[str, AfterValidator(_known_type)]
