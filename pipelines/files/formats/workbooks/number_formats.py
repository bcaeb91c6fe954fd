"""Writes a number cell as text. Its format says whether it is a date, a time, a duration or a code."""

import re
from collections.abc import Callable
from datetime import date, timedelta
from functools import lru_cache, partial
from math import isfinite
from operator import eq, ge, gt, le, lt, ne

from pipelines.files.formats.workbooks.base import Code, Typed
from pipelines.values.temporal import clock_text

Formatter = Callable[[float], str | None]

# A file names these formats by number alone. Those from 27 are East Asian, and those from 71 are Thai.
_BUILT_IN = {
    **dict.fromkeys([*range(14, 18), *range(27, 32), 34, 35, 36, *range(50, 59), *range(71, 75), 81], "y-m-d"),
    **dict.fromkeys([*range(18, 22), 32, 33, 45, 75, 76, 78], "h:mm:ss"),
    **dict.fromkeys([22, 77], "y-m-d h:mm"),
    **dict.fromkeys([46, 79], "[h]:mm:ss"),
    **dict.fromkeys([47, 80], "mm:ss.0"),
}
_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]|general|am/pm|a/p|e[+-]|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[([<>=]{1,2})(-?\d+\.?\d*)\]")
_COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq, "<>": ne}
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]", re.IGNORECASE)
# These are matched against a format with a 0 for each digit. A unit, a label or a sign makes it an amount.
_SEPARATED = re.compile(r"\(?0+([ ()./-]+0+)+")
_AMOUNT = re.compile(r"0([ .]000)+|0+\.0+")
_SHORTEST_SEPARATED = 5
_DAY_MS = 86_400_000
LAST_SERIAL = 2_958_465
# Excel counts a 29 February 1900, which never was.
_LEAP_DAY_1900 = 60
_EPOCH_1900, _EPOCH_1904 = date(1899, 12, 30), date(1904, 1, 1)


def formatter(number: int, code: str | None, *, from_1904: bool) -> Formatter:
    """`code` is the text of the format with this number, if the workbook has one."""
    return _formatter(code or _BUILT_IN.get(number, ""), from_1904)


def plain(value: float) -> str:
    """Keeps the 15 digits that Excel shows, since the rest is noise. A whole number may be an id, and keeps all."""
    if isinstance(value, int):
        return Typed(value)
    if value.is_integer() and abs(value) < 2**53:
        return Typed(int(value))
    text = f"{value:.15g}"
    if 1e15 <= abs(value) < 1e18:
        digits, _, exponent = f"{value:.14e}".replace(".", "").partition("e")
        text = digits + "0" * (int(exponent) - 14)
    return Typed(text)


def serial_of(day: date, *, from_1904: bool) -> int:
    days = (day - (_EPOCH_1904 if from_1904 else _EPOCH_1900)).days
    return days - 1 if 0 < days <= _LEAP_DAY_1900 and not from_1904 else days


def _clock(milliseconds: int) -> str:
    return clock_text(milliseconds * 10**6)


def days_of(text: str) -> float | None:
    """Reads a duration such as PT36H30M. It gives None for any other text."""
    found = re.fullmatch(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?", text)
    if not found:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[1:])
    return (days + hours / 24 + minutes / 1440 + seconds / 86_400) * (-1 if found[1] else 1)


@lru_cache(maxsize=1024)
def _formatter(code: str, from_1904: bool) -> Formatter:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return _first_that_applies(sections[:3], from_1904)


def _first_that_applies(sections: list[list[str]], from_1904: bool) -> Formatter:
    """Without conditions, the later sections only change how negative numbers and zero look."""
    if not sections:
        return plain
    first = _section(sections[0], from_1904)
    condition = next(filter(None, map(_CONDITION.fullmatch, sections[0])), None)
    if not condition or condition[1] not in _COMPARISONS:
        return first
    holds, bound = _COMPARISONS[condition[1]], float(condition[2])
    other = _first_that_applies(sections[1:], from_1904)
    if first is plain and not {"0", "#", "?", "general"} & set(map(str.lower, sections[0])):
        # A section such as [=0]"" only hides a value.
        return other
    return lambda value: first(value) if holds(value, bound) else other(value)


def _section(tokens: list[str], from_1904: bool) -> Formatter:
    symbols = "".join(token for token in tokens if len(token) == 1).lower()
    shows_fraction = "s.0" in symbols or "s,0" in symbols
    if any(map(_ELAPSED.fullmatch, tokens)):
        return partial(_elapsed, shows_fraction or ".0" in symbols)
    if re.search("[0#?]", re.sub("s[.,]0+", "", symbols)) and not re.search("yy|dd|h:m", symbols):
        return _code_formatter(tokens) if re.fullmatch(r"[^0#]*0[^?%]*[0#][^?%]*", symbols) else plain
    has_clock = bool(re.search("[hs]", symbols))
    has_day = bool(re.search("[dy]|mmm" if has_clock else "[dyme]", symbols))
    return partial(_moment, has_day, has_clock, shows_fraction, from_1904) if has_day or has_clock else plain


def _code_formatter(tokens: list[str]) -> Formatter:
    """A format such as 00000 or 000-00-0000 is how a spreadsheet keeps the zeros of a code."""
    if "." in tokens:
        return plain
    return code_formatter("".join("0" if token == "#" else _literal(token) for token in tokens).strip())


@lru_cache(maxsize=1024)
def code_formatter(shape: str) -> Formatter:
    """`shape` is what a cell shows, with a 0 for each digit."""
    if set(shape) == {"0"}:
        return partial(_padded, len(shape))
    is_code = _SEPARATED.fullmatch(shape) and shape.count("0") >= _SHORTEST_SEPARATED and not _AMOUNT.fullmatch(shape)
    return partial(_separated, shape) if is_code else plain


def _literal(token: str) -> str:
    if token[0] in "_*[":
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')


def _padded(places: int, value: float) -> str:
    number = plain(value)
    return number.zfill(places) if number.isdigit() and len(number) < places else number


def _separated(shape: str, value: float) -> str:
    places = shape.count("0")
    if not (padded := _padded(places, value)).isdigit():
        return padded
    extra = len(padded) - places
    digits = iter([padded[: extra + 1], *padded[extra + 1 :]])
    return Code("".join(next(digits) if character == "0" else character for character in shape))


def _milliseconds(value: float, shows_fraction: bool) -> int:
    exact = value * _DAY_MS
    milliseconds, second = round(exact), round(exact / 1000) * 1000
    # A sum of times, or a serial with few decimals, just misses its second. A recorded time hits its millisecond.
    is_noise = abs(exact - second) < 10 and abs(exact - milliseconds) > 0.02 and not shows_fraction
    return second if is_noise else milliseconds


def _elapsed(shows_fraction: bool, value: float) -> str:
    return _clock(_milliseconds(value, shows_fraction)) if abs(value) <= LAST_SERIAL else plain(value)


@lru_cache(maxsize=8192)
def _moment(has_day: bool, has_clock: bool, shows_fraction: bool, from_1904: bool, value: float) -> str | None:
    """What the format hides, such as the time of a date, is kept. A number that no date has stays a number."""
    if not isfinite(value) or abs(value) > LAST_SERIAL + 1:
        return plain(value)
    milliseconds = _milliseconds(value, shows_fraction)
    days, clock = divmod(milliseconds, _DAY_MS)
    if not has_day and abs(value) <= 366:
        # Beyond a day, this is a number of hours. A whole day is midnight, which a time column holds only as 00:00.
        return _clock(0 if milliseconds == _DAY_MS else milliseconds)
    if days == 0 and not from_1904:
        # Excel shows 0 January 1900, which is what a formula makes of an empty cell.
        return _clock(clock) if clock else None
    time = f" {_clock(clock)}" if clock or has_clock else ""
    if days == _LEAP_DAY_1900 and not from_1904:
        return f"1900-02-29{time}"
    if 0 < days < _LEAP_DAY_1900 and not from_1904:
        days += 1
    try:
        return Typed(f"{(_EPOCH_1904 if from_1904 else _EPOCH_1900) + timedelta(days)}{time}")
    except OverflowError:
        return plain(value)
