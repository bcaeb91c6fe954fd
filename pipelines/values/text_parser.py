"""Parses the text values of a file. One with two readings is refused, naming the setting that decides."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pyarrow as pa

from pipelines.common import compute as pc
from pipelines.values import dates
from pipelines.values.convert import convert
from pipelines.values.errors import ConversionError, Doubt, demand, null_where, refuse
from pipelines.values.numbers import NOT_FINITE, cast_plain_text, integer_type, rewrite_where
from pipelines.values.types import DATES, NUMBERS, ColumnType, Kind, TextFormat

OTHER_MARK = {".": ",", ",": "."}
LEADING_ZERO = r"^\s*(\+|-?0\d)"
# These would make a column text if they came in its first file: 007, +44, 12E3, and 007 in full-width digits.
_CODE = rf"{LEADING_ZERO}|^\s*(\d+E\d|\x{{ff10}}[\x{{ff10}}-\x{{ff19}}])"
_GAPS = r" '\x{a0}\x{202f}\x{2019}"
_TOTAL = r"(?i)^(grand |sub-?)?totals?:?$"
_WITH_UNIT = r"\d.*[\p{Sc}%]|\p{Sc}.*\d"
_DATE_ADVICE = 'Set "dateFormat", such as DD/MM/YYYY or MM/DD/YY'
_MARK_ADVICE = 'Set "decimalMark" to "." or ","'
# Such a number is a thousand times larger with the other decimal mark.
TWO_READINGS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# This is how a spreadsheet shows, and saves as text, a number of 12 digits or more.
SHORTENED = r"^-?\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)$"
_TYPED = r"^(-?\d+\.\d{3})e0$"
_FULL_WIDTH = {code: code - 0xFEE0 for code in (*range(0xFF0B, 0xFF0F), *range(0xFF10, 0xFF1A))}


def number_pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(([{OTHER_MARK[mark]}]\d{{3}})+|([{_GAPS}]\d{{3}})+)"
    if mark == ".":
        # India groups by two above a thousand.
        grouped += r"|[1-9]\d?(,\d\d)+,\d{3}"
    return rf"^[+-]?(({grouped})([{mark}]\d*)?|(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d{{1,3}})?)$"


ANY_NUMBER = "|".join(map(number_pattern, OTHER_MARK))


def trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return null_where(pc.equal(text, ""), text)


def signed(text: pa.Array) -> pa.Array:
    """Accountants write (5) and ERP systems 5- for -5."""
    return pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$|^\x{2212}(.+)$", r"-\1\2\3")


def typed_as_text(text: pa.Array, text_format: TextFormat) -> pa.Array:
    """Writes true numbers and dates so that `read` gives them back."""
    if text_format.is_protected and text_format.kind is Kind.TEXT:
        return pc.replace_substring_regex(text, r"^(-?\d+)(?:(\.\d*[1-9])0+|\.0+)$| 00:00:00$", r"\1\2")
    if text_format.kind in DATES:
        if _has_day_after_year(text_format):
            return pc.replace_substring_regex(text, r"^(\d{4})-(\d\d)-(\d\d)", r"\1-\3-\2")
        return text
    if text_format.kind in NUMBERS:
        # With an exponent it has one reading, even in a rejected row that is replayed under another setting.
        text = pc.replace_substring_regex(pc.replace_substring(text, "E", "e"), TWO_READINGS, r"\0e0")
    if text_format.decimal_mark != ",":
        return text
    keeps_point = pc.or_(pc.match_substring_regex(text, _TYPED), pc.match_substring(text, ":"))
    return pc.if_else(keeps_point, text, pc.replace_substring(text, ".", ","))


def read(values: pa.Array, column_type: ColumnType) -> pa.Array:
    text_format = column_type.spelling
    if text_format is None:
        return convert(values, column_type)
    if text_format.null_values:
        values = null_where(pc.is_in(values, pa.array(text_format.null_values, pa.string())), values)
    if text_format.has_typed_cells and text_format.kind not in NUMBERS:
        values = pc.replace_substring_regex(values, _TYPED, r"\1")
    if text_format.kind not in _PARSERS:
        return convert(values, column_type)
    if text_format.inferred and text_format.kind in NUMBERS:
        advice = 'Make its column text, or declare its type in "columns"'
        refuse(pc.match_substring_regex(values, _CODE), f"would lose its leading zero, sign or letter. {advice}")
    if column_type.kind is text_format.kind is Kind.INTEGER:
        if (integers := cast_plain_text(values, integer_type(column_type))) is not None:
            return integers
        _refuse_thousandths(values, text_format)
    elif column_type.kind is text_format.kind and _plain_is_right(values, text_format):
        with suppress(ConversionError):
            return convert(values, column_type)
    return convert(_PARSERS[text_format.kind](trimmed(values), text_format), column_type)


def _refuse_thousandths(values: pa.Array, text_format: TextFormat) -> None:
    if mark := text_format.decimal_mark:
        found = pc.and_(*(pc.match_substring_regex(values, one) for one in (TWO_READINGS, f"[{mark}]0*[1-9]")))
        reason = f'is not a whole number. If "{mark}" separates thousands, set "decimalMark" to "{OTHER_MARK[mark]}"'
        refuse(found, Doubt(reason) if text_format.presumed or text_format.doubts_zeros else reason)


def _has_day_after_year(text_format: TextFormat) -> bool:
    return (dates.strptime_format(text_format.date_format or dates.DAY_FIRST) or "").startswith("%Y-%d")


def _plain_is_right(values: pa.Array, text_format: TextFormat) -> bool:
    """Tells whether a value that is written as a database would write it can mean nothing else."""
    if text_format.kind not in NUMBERS:
        return text_format.kind is not Kind.BINARY and not _has_day_after_year(text_format)
    if text_format.doubts_zeros or not text_format.allows_exponents:
        return not pc.match_substring_regex(values, "[.E]").true_count
    return text_format.decimal_mark == "."


def _numbers(text: pa.Array, text_format: TextFormat) -> pa.Array:
    is_wide = pc.match_substring_regex(text, r"[\x{ff10}-\x{ff19}]")
    text = signed(rewrite_where(text, is_wide, text, lambda value: value.translate(_FULL_WIDTH)))
    fits = {mark: pc.match_substring_regex(text, number_pattern(mark)) for mark in OTHER_MARK}
    is_typed = pc.match_substring_regex(text, _TYPED)
    special = pc.and_(pc.match_substring_regex(text, NOT_FINITE), text_format.kind is not Kind.INTEGER)
    # Listing such text in nullValues would lose an amount, or load the total as a row.
    is_total = pc.match_substring_regex(text, _TOTAL)
    refuse(is_total, Doubt('is not a number. If this row is a total, remove it, or list its first text in "skipRows"'))
    refuse(pc.match_substring_regex(text, _WITH_UNIT), "is not a plain number. Save it with no currency sign or %")
    demand(pc.or_(pc.or_(*fits.values()), special), 'is not a number. If it means NULL, list it in "nullValues"')
    if not text_format.allows_exponents:
        advice = 'Save the file with all digits, or if it is exact, declare the column as decimal in "columns"'
        refuse(pc.match_substring_regex(text, SHORTENED), Doubt(f"has been rounded by a spreadsheet. {advice}"))
    mark = text_format.decimal_mark
    doubted = ["," if mark else "[.,]"] if not mark or text_format.presumed else []
    if mark and text_format.doubts_zeros:
        doubted.append(rf"[{mark}]\d\d0")
    if doubted:
        is_unclear = pc.and_(*(pc.match_substring_regex(text, one) for one in (TWO_READINGS, "|".join(doubted))))
        refuse(is_unclear, Doubt(f"could have a decimal or a thousands mark. {_MARK_ADVICE}"))
    if mark:
        is_right = pc.or_(pc.or_(fits[mark], special), is_typed)
        demand(is_right, Doubt(f'is not a number with the decimal mark "{mark}". {_MARK_ADVICE}'))
    has_point = pc.or_(is_typed, mark == ".") if mark else fits["."]
    if not has_point.false_count:
        return _plain(text, ".")
    return pc.if_else(has_point, _plain(text, "."), _plain(text, ",")) if has_point.true_count else _plain(text, ",")


def _plain(text: pa.Array, mark: str) -> pa.Array:
    return pc.replace_substring(pc.replace_substring_regex(text, f"[{OTHER_MARK[mark]}{_GAPS}]", ""), ",", ".")


def _each_distinct(text: pa.Array, parse: Callable[[str], str], reason_for: Callable[[ValueError], str]) -> pa.Array:
    coded = text.dictionary_encode()
    parsed: list[str | None] = []
    reasons: list[str] = []
    for value in coded.dictionary.to_pylist():
        try:
            parsed.append(parse(value))
            reasons.append("")
        except ValueError as error:
            parsed.append(None)
            reasons.append(reason_for(error))
    if reason := next(filter(None, reasons), None):
        raise ConversionError(reason, pa.array([one == reason for one in reasons]).take(coded.indices))
    return pa.array(parsed, pa.string()).take(coded.indices)


def _moments(text: pa.Array, text_format: TextFormat) -> pa.Array:
    given = text_format.date_format

    def reason_for(error: ValueError) -> str:
        if isinstance(error, dates.UnclearDateError):
            return Doubt(f"{error}. {_DATE_ADVICE}")
        return f"is not a date{f' of the form {given}' if given else ''}. {_DATE_ADVICE}, or nullValues"

    pattern = dates.strptime_format(given) if given else None
    if not pattern:
        advice = "If it is a spreadsheet's count of days, format the column as a date and save the file again"
        refuse(pc.match_substring_regex(text, r"^\d{5}(\.\d+)?$"), f"is not a date. {advice}")
    return _each_distinct(text, partial(dates.iso_moment, date_format=given, pattern=pattern), reason_for)


def _bytes(text: pa.Array, _: TextFormat) -> pa.Array:
    demand(pc.match_substring_regex(text, r"^(\\x|0x)([0-9a-fA-F]{2})*$"), r"is not binary data written as \x and hex")
    return pa.array([None if value is None else bytes.fromhex(value[2:]) for value in text.to_pylist()], pa.binary())


_PARSERS: dict[Kind, Callable[[pa.Array, TextFormat], pa.Array]] = {
    **dict.fromkeys(NUMBERS, _numbers),
    **dict.fromkeys(DATES, _moments),
    Kind.TIME: lambda text, _: _each_distinct(text, dates.iso_clock, lambda _: "is not a time of day"),
    Kind.BINARY: _bytes,
    **dict.fromkeys([Kind.BOOLEAN, Kind.UUID], lambda text, _: text),
}
