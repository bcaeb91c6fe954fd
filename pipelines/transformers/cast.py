"""The only step that may lose precision, and only when its config asks."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.config.transformers import CastConfig, column_type
from pipelines.errors import SyncError
from pipelines.transformers.base import EachColumn
from pipelines.values import numbers, temporal
from pipelines.values.convert import as_text, convert
from pipelines.values.misfits import failing_as, refuse
from pipelines.values.types import DATES, NUMBERS, TEMPORAL, Column, ColumnType, Kind, can_convert


class Cast(EachColumn):
    def __init__(self, config: CastConfig, columns: Sequence[Column]) -> None:
        self._config, self._target = config, column_type(config.to)
        if config.round and self._target.kind not in NUMBERS:
            raise SyncError(f'cast can round to a number type only. For {self._target}, set "truncate".')
        super().__init__(config.type, columns, config.columns)

    def result_type(self, column: Column) -> ColumnType:
        kinds = {column.type.kind, self._target.kind}
        if can_convert(column.type, self._target) or (kinds <= DATES and self._config.timezone):
            return self._target
        advice = ' without a "timezone"' if kinds <= DATES else ""
        raise SyncError(f'cast cannot turn column "{column.name}" ({column.type}) into {self._target}{advice}.')

    def convert(self, values: pa.Array, column: Column) -> pa.Array:
        if values.null_count < len(values):
            if self._config.timezone and self._target.kind in DATES:
                values = self._rezoned(values, self._config.timezone)
            if self._config.round or self._config.truncate:
                values = self._shortened(values)
        return convert(values, self._target)

    def _rezoned(self, values: pa.Array, zone: str) -> pa.Array:
        if pa.types.is_string(values.type):
            zoned = pc.match_substring_regex(values, temporal.ZONE_OFFSET).true_count
            values = convert(values, ColumnType(Kind.INSTANT if zoned else Kind.TIMESTAMP))
        if temporal.is_instant(values.type) == (self._target.kind is Kind.INSTANT):
            return values
        if temporal.is_instant(values.type):
            return pc.local_timestamp(values.cast(pa.timestamp(values.type.unit, zone)))
        with failing_as(f"is skipped or repeated by a clock change in {zone}"):
            return pc.assume_timezone(convert(values, ColumnType(Kind.TIMESTAMP)), zone)

    def _shortened(self, values: pa.Array) -> pa.Array:
        target = self._target
        if target.kind is Kind.TEXT and target.size is not None:
            return pc.utf8_slice_codeunits(as_text(values), 0, target.size)
        if target.kind is Kind.FLOAT:
            text = numbers.digits(values, finite=False)
            floats = text.cast(pa.float32() if target.size == 32 else pa.float64())
            refuse(pc.and_(pc.is_inf(floats), pc.match_substring_regex(text, r"\d")), "is out of range")
            return floats
        if target.kind in NUMBERS and target.size is not None:
            return self._to_scale(numbers.digits(values), target.scale)
        if target.kind in TEMPORAL:
            if pa.types.is_string(values.type):
                values = pc.replace_substring_regex(values, r"(\.\d{6})\d+", r"\1")
            if target.kind is Kind.DATE:
                return convert(values, ColumnType(Kind.TIMESTAMP)).cast(pa.date32())
            return temporal.cut_fraction(convert(values, replace(target, size=None)), target.size)
        return values

    def _to_scale(self, digits: pa.Array, scale: int) -> pa.Array:
        """One place beyond the scale decides a rounding of halves away from zero, so the rest is cut first."""
        places = max(scale, 0) + 1
        digits = pc.replace_substring_regex(digits, rf"(\.\d{{{places}}})\d+", r"\1")
        wide = convert(digits, ColumnType(Kind.DECIMAL, numbers.WIDEST_DECIMAL, places))
        with failing_as("is out of range"):
            return pc.round(wide, scale, "half_towards_infinity" if self._config.round else "towards_zero")
