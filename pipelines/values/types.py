"""Describes columns and their types in the same terms for every engine."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

MICROSECOND_DIGITS = 6


class Kind(StrEnum):
    BOOLEAN = "boolean"
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    TEXT = "text"
    BINARY = "binary"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    INSTANT = "timestamptz"
    JSON = "json"
    UUID = "uuid"
    # A type that only its engine knows, such as an array or an enum. It travels in that engine's text form.
    OTHER = "other"
    # The column has no declared type, so each value brings its own.
    ANY = "any"


NUMBERS = frozenset({Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT})
DATES = frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT})
TEMPORAL = DATES | {Kind.TIME}


@dataclass(frozen=True)
class TextFormat:
    """How a file or a service writes a column's values as text."""

    kind: Kind
    # This is "." or ",". With none, only numbers that have one reading are taken.
    decimal_mark: str = ""
    # The decimal mark is the usual one, and no value or setting has confirmed it.
    presumed: bool = False
    # This is a dateFormat. With none, only dates that have one reading are taken.
    date_format: str = ""
    # The type was inferred, so a value that looks like a code is not taken for a number.
    inferred: bool = False
    required: bool = False
    # The column has numbers with no decimals, so the zeros of 1.500 are more likely thousands than padding.
    doubts_zeros: bool = False
    # Some values were true numbers, which may have been given the exponent 0.
    has_typed_cells: bool = False
    # A value such as 1.23457E+15 is taken for a measure, rather than for an id that a spreadsheet has rounded.
    allows_exponents: bool = True
    # These texts mean NULL. They are given only for rows that were read before the setting was.
    null_values: tuple[str, ...] = ()
    # The column goes to hash or mask, which must get a true number or date in the form that a database's has.
    is_protected: bool = False


@dataclass(frozen=True)
class ColumnType:
    kind: Kind
    # Bits of an integer or float, digits of a decimal, characters of text, fraction digits of a time. None: no limit.
    size: int | None = None
    scale: int = 0
    # The type as one engine declares it, where it came from a catalog.
    engine: str = ""
    native: str = ""
    # Whether the engine, reading text into this type of its own, may round or cut it with no error.
    rounds_text: bool = False
    # A rule of its engine that narrows it beyond kind and size, such as a code page.
    restriction: str = ""
    spelling: TextFormat | None = field(default=None, compare=False)
    # No value has more UTF-16 code units than `size`. Where `size` counts characters, an emoji is two units in one.
    size_bounds_utf16: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        if self.native:
            return self.native
        if self.kind is Kind.INTEGER:
            return {16: "smallint", 32: "integer"}.get(self.size or 64, "bigint")
        if self.kind is Kind.FLOAT:
            return "real" if self.size == 32 else "double precision"
        if self.size is None:
            return self.kind.value
        if self.kind is Kind.DECIMAL:
            return f"numeric({self.size},{self.scale})"
        return f"varchar({self.size})" if self.kind is Kind.TEXT else f"{self.kind.value}({self.size})"

    def is_declared_as(self, other: "ColumnType") -> bool:
        return bool(self.engine) and (self.engine, self.native.casefold()) == (other.engine, other.native.casefold())

    def holds(self, other: "ColumnType") -> bool:
        """Tells whether every value of the other type is a value of this one."""
        if self.kind is not other.kind or self.kind in (Kind.OTHER, Kind.FLOAT):
            return self == other
        if self.restriction not in ("", other.restriction):
            return False
        if self.size is None or other.size is None:
            return self.size is None
        return self.scale >= other.scale and self.size - self.scale >= other.size - other.scale

    def adds_digits_to(self, other: "ColumnType") -> bool:
        """SQL Server's datetime counts in 300ths of a second, so the server turns its .003 into .003333 here."""
        return other.restriction == "datetime" and self.holds(other) and self.size != other.size


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    nullable: bool = True
    # The query's column of which this is an untouched copy, if it is one.
    origin: str | None = None


_NAMES_BY_TYPE = {
    ColumnType(Kind.BOOLEAN): "bool, boolean, bit",
    ColumnType(Kind.INTEGER, 16): "smallint, tinyint, int2",
    ColumnType(Kind.INTEGER, 32): "int, integer, int4",
    ColumnType(Kind.INTEGER, 64): "bigint, int8",
    ColumnType(Kind.DECIMAL): "numeric, decimal, number",
    ColumnType(Kind.FLOAT, 32): "real, float4",
    ColumnType(Kind.FLOAT, 64): "float, double, double precision, float8",
    ColumnType(Kind.TEXT): "text, string, varchar, nvarchar, varchar2, char, nchar, character, character varying",
    ColumnType(Kind.BINARY): "binary, varbinary, bytea, blob",
    ColumnType(Kind.DATE): "date",
    ColumnType(Kind.TIME): "time, time without time zone",
    ColumnType(Kind.TIMESTAMP): "timestamp, datetime, datetime2, timestamp without time zone",
    ColumnType(Kind.INSTANT): "timestamptz, datetimeoffset, timestamp with time zone",
    ColumnType(Kind.JSON): "json, jsonb",
    ColumnType(Kind.UUID): "uuid",
}
_BY_NAME = {name: column_type for column_type, names in _NAMES_BY_TYPE.items() for name in names.split(", ")}
_ARGUMENTS = re.compile(r"\(\s*(\d{1,9})\s*(?:,\s*(-?\d{1,9})\s*)?\)")


def parse_type(declared: str) -> ColumnType | None:
    """Reads the common SQL type names, such as `numeric(12,2)` or `timestamp(3) with time zone`."""
    base = _BY_NAME.get(" ".join(_ARGUMENTS.sub(" ", declared).lower().split()))
    arguments = _ARGUMENTS.search(declared)
    if base is None or arguments is None:
        return base
    size = int(arguments[1])
    if base.kind is Kind.DECIMAL:
        return ColumnType(base.kind, size, int(arguments[2] or 0))
    if base.kind in TEMPORAL:
        return ColumnType(base.kind, size if size < MICROSECOND_DIGITS else None)
    return ColumnType(base.kind, size) if base.kind is Kind.TEXT else base


def can_convert(source: ColumnType, target: ColumnType) -> bool:
    """Tells whether values of the one type can have an exact form in the other. Each value is still checked."""
    kinds = {source.kind, target.kind}
    if kinds == {Kind.OTHER}:
        return source.native.casefold() == target.native.casefold()
    if target.rounds_text:
        return False
    if len(kinds) == 1 or Kind.ANY in kinds or Kind.TEXT in kinds:
        return True
    return kinds <= NUMBERS | {Kind.BOOLEAN} or kinds == {Kind.DATE, Kind.TIMESTAMP}
