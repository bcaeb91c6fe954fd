"""Writes CSV for people who open it in a spreadsheet, where a source's text must never run as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from pipelines.common.redaction import redact

Line = Sequence[str | None]

_NULL = "NULL"
# Excel takes a file without it to be in the computer's code page.
_BYTE_ORDER_MARK = "\ufeff"
_BLOCK = 64 * 1024
_DIGITS_IN_A_SPREADSHEET = 15
_NUMBER = re.compile(r"-?(?P<whole>0|[1-9][0-9]*)(\.(?P<fraction>[0-9]+))?([eE][+-][0-9]+)?")
_READ_AS_NUMBER = re.compile(r"\s*[0-9.]+([eE][+-]?[0-9]+)?\s*")
_READ_AS_FORMULA = re.compile(r"[\t\r\n']|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def cell(value: str | None) -> str:
    """Puts an apostrophe before text that a spreadsheet would run or alter. Removing one gives the value back."""
    if value is None:
        return _NULL
    if number := _NUMBER.fullmatch(value):
        digits = (number["whole"] + (number["fraction"] or "").rstrip("0")).lstrip("0")
        is_safe = len(digits) <= _DIGITS_IN_A_SPREADSHEET
    else:
        is_safe = not (value == _NULL or _READ_AS_NUMBER.fullmatch(value) or _READ_AS_FORMULA.match(value))
    return value if is_safe else f"'{value}"


def csv_blocks(lines: Iterable[Line]) -> Iterator[bytes]:
    text = io.StringIO()
    text.write(_BYTE_ORDER_MARK)
    writer = csv.writer(text)
    for line in lines:
        writer.writerow([cell(value and redact(value)) for value in line])
        if text.tell() >= _BLOCK:
            yield text.getvalue().encode(errors="backslashreplace")
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode(errors="backslashreplace")
