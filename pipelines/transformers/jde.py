"""JD Edwards keeps dates, times and decimals as whole numbers."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.config.transformers import ImpliedDecimalsConfig, JdeDateConfig, JdeTimeConfig, JdeTimestampConfig
from pipelines.errors import SyncError
from pipelines.transformers.base import EachColumn, Transformer, implements
from pipelines.values.convert import convert
from pipelines.values.errors import null_where, refuse
from pipelines.values.numbers import WIDEST_DECIMAL, decimal_type
from pipelines.values.rows import Rows
from pipelines.values.temporal import TIME, WALL_CLOCK
from pipelines.values.types import NUMBERS, Column, ColumnType, Kind
from pipelines.values.widening import INTEGER_DIGITS

_FIRST_YEAR, _LAST_YEAR = 1900, 9999
_EPOCH = date(1970, 1, 1).toordinal()
# Days from the epoch to each New Year's Day, and to the one after the last year.
_NEW_YEARS = pa.array(
    [date(year, 1, 1).toordinal() - _EPOCH for year in range(_FIRST_YEAR, _LAST_YEAR + 1)]
    + [date.max.toordinal() + 1 - _EPOCH]
)
_DEFAULT_DIGITS = 38
_NOT_A_DATE = "is not a CYYDDD date"


def _check_numeric(column: Column, transformer: str) -> None:
    if column.type.kind not in NUMBERS | {Kind.TEXT, Kind.ANY}:
        raise SyncError(f'{transformer} takes whole numbers, but column "{column.name}" is {column.type}.')


def _blank_as_null(values: pa.Array) -> pa.Array:
    return null_where(pc.equal(pc.ascii_trim_whitespace(values), ""), values) if values.type == pa.string() else values


def _whole_numbers(values: pa.Array) -> pa.Array:
    return convert(_blank_as_null(values), ColumnType(Kind.INTEGER, 64))


def _divmod(numbers: pa.Array, unit: int) -> tuple[pa.Array, pa.Array]:
    quotient = pc.divide(numbers, unit)
    return quotient, pc.subtract(numbers, pc.multiply(quotient, unit))


def to_dates(values: pa.Array) -> pa.Array:
    numbers = _whole_numbers(values)
    years, days = _divmod(null_where(pc.equal(numbers, 0), numbers), 1000)
    refuse(pc.or_(pc.less(days, 1), pc.greater(years, _LAST_YEAR - _FIRST_YEAR)), _NOT_A_DATE)
    since_epoch = pc.add(_NEW_YEARS.take(years), pc.subtract(days, 1))
    refuse(pc.greater_equal(since_epoch, _NEW_YEARS.take(pc.add(years, 1))), _NOT_A_DATE)
    return since_epoch.cast(pa.int32()).cast(pa.date32())


def _microseconds(values: pa.Array) -> pa.Array:
    numbers = _whole_numbers(values)
    hours, rest = _divmod(numbers, 10000)
    minutes, seconds = _divmod(rest, 100)
    too_great = pc.or_(pc.greater(hours, 23), pc.greater(pc.max_element_wise(minutes, seconds), 59))
    refuse(pc.or_(pc.less(numbers, 0), too_great), "is not an HHMMSS time")
    return pc.multiply(pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds), 1_000_000)


@implements(JdeDateConfig)
class JdeDate(EachColumn):
    adds_nulls = True

    def result_type(self, column: Column) -> ColumnType:
        _check_numeric(column, self.name)
        return ColumnType(Kind.DATE)

    def convert(self, values: pa.Array, column: Column) -> pa.Array:
        return to_dates(values)


class _BlankAsNull(EachColumn):
    """A step that gives NULL for blank text, and a value for every number."""

    def __init__(self, config: JdeTimeConfig | ImpliedDecimalsConfig, columns: Sequence[Column]) -> None:
        super().__init__(config, columns)
        texts = {column.name for column in self.reads if column.type.kind not in NUMBERS}
        self.output = [replace(one, nullable=True) if one.name in texts else one for one in self.output]


@implements(JdeTimeConfig)
class JdeTime(_BlankAsNull):
    def result_type(self, column: Column) -> ColumnType:
        _check_numeric(column, self.name)
        return ColumnType(Kind.TIME)

    def convert(self, values: pa.Array, column: Column) -> pa.Array:
        return _microseconds(values).cast(TIME)


@implements(JdeTimestampConfig)
class JdeTimestamp(Transformer):
    def __init__(self, config: JdeTimestampConfig, columns: Sequence[Column]) -> None:
        super().__init__(config, columns)
        self.reads = [self.column(config.date), self.column(config.time)]
        for column in self.reads:
            _check_numeric(column, self.name)
        day, clock = self.reads
        if day == clock:
            raise SyncError(f'{self.name} needs two columns, but date and time are both "{day.name}".')
        stamp = Column(config.into, ColumnType(Kind.TIMESTAMP))
        self.output = [stamp if column == day else column for column in columns if column != clock]
        self._into = config.into

    def apply(self, rows: Rows) -> None:
        day, clock = (column.name for column in self.reads)
        midnights = self.converted(rows, day, to_dates).cast(WALL_CLOCK)
        times = self.converted(rows, clock, _microseconds)
        elapsed = times.fill_null(0)
        if invalid := rows.nulled[clock]:
            # A missing time means midnight, but an invalid one leaves the moment unknown.
            elapsed = null_where(pa.array([row in invalid for row in range(len(times))], pa.bool_()), elapsed)
        rows.columns[self._into] = pc.add(midnights, elapsed.cast(pa.duration("us")))
        rows.nulled[self._into] = rows.nulled[day] | rows.nulled[clock]
        rows.columns = {column.name: rows.columns[column.name] for column in self.output}


@implements(ImpliedDecimalsConfig)
class ImpliedDecimals(_BlankAsNull):
    config: ImpliedDecimalsConfig

    def _digits(self, source: ColumnType) -> int:
        if source.kind is Kind.INTEGER:
            return max(INTEGER_DIGITS[source.size or 64], self.config.scale)
        declared = source.size - source.scale if source.kind is Kind.DECIMAL and source.size else _DEFAULT_DIGITS
        return min(max(declared, self.config.scale, 1), WIDEST_DECIMAL)

    def result_type(self, column: Column) -> ColumnType:
        _check_numeric(column, self.name)
        return ColumnType(Kind.DECIMAL, self._digits(column.type), self.config.scale)

    def convert(self, values: pa.Array, column: Column) -> pa.Array:
        digits = self._digits(column.type)
        whole = convert(_blank_as_null(values), ColumnType(Kind.DECIMAL, digits))
        # A decimal is a whole number with a scale, so only the scale has to change.
        return whole.view(decimal_type(digits, self.config.scale))
