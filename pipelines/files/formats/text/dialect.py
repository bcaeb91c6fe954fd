"""Cuts delimited text into whole records, and records into fields."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipelines.config.files import FileConfig
from pipelines.errors import BadFileError
from pipelines.files import limits
from pipelines.files.formats.base import BYTE_ORDER_MARK, decoded
from pipelines.files.formats.text import escapes

BLOCK_BYTES = 2 * limits.MEBIBYTE
_LINE_END = re.compile(rb"\r\n|\r|\n|\Z")
_NOT_QUOTED = 'If quotes mean nothing in this file, set "quoted": false.'
# Arrow splits at one byte, so this stands in for a longer separator.
_UNIT_SEPARATOR = b"\x1f"
_FORMULA = r'^="([^"]*)"$'
# The last of these is DOS's end-of-file character.
BLANKS = b" \t\x1a"


class TextBlock(NamedTuple):
    """Some whole records, including the last one's line end."""

    data: bytes
    line: int
    lines: int
    # The block is the file's last record, which had no line end of its own.
    is_unended: bool = False

    def split_lines(self, encoding: str) -> pa.Array:
        """Ignores quotes. The data is UTF-8 already, and `encoding` is only named in the error for a bad line."""
        texts = self.data.splitlines()
        try:
            return pa.array(texts, pa.binary()).cast(pa.string())
        except pa.ArrowInvalid:
            return pa.array([decoded(text, line, encoding) for line, text in enumerate(texts, self.line)])


def count_lines(data: bytes) -> int:
    return _count_line_feeds(data) + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def _count_line_feeds(data: bytes) -> int:
    if len(data) < limits.MEBIBYTE:
        return data.count(b"\n")
    # Arrow compares many bytes at once, which pays for a whole block.
    values = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    return int(pc.equal(values, pa.scalar(ord("\n"), pa.uint8())).true_count)


def _after_last_line(data: bytes, before: int) -> int:
    # A carriage return at the very end may be half of a Windows line end.
    return max(data.rfind(b"\n", 0, before), data.rfind(b"\r", 0, min(before, len(data) - 1))) + 1


@dataclass(frozen=True)
class CsvDialect:
    """Cuts text into whole records. Arrow alone would accept a quote that is unclosed or followed by text."""

    separator: str
    quoted: bool = True
    # Each separator is followed by a blank that is no part of the value.
    padded: bool = False
    quote: bytes = b'"'
    escape: escapes.Escape | None = None
    # As the setting textFormulas.
    formulas: bool | None = False

    @classmethod
    def of(cls, separator: str, config: FileConfig, head: bytes) -> "CsvDialect":
        quote, escape = (config.quote or '"').encode(), None
        if config.escape and config.escape != "none":
            style = config.escape_style if config.quoted else "all"
            escape = escapes.Escape(config.escape.encode(), style, quote, separator.encode())
            escape = escape if config.quoted else escape.with_line_end_of(head)
        formulas = config.text_formulas if config.quoted and quote == b'"' else bool(config.text_formulas)
        return cls(separator, config.quoted, quote=quote, escape=escape, formulas=formulas)

    @cached_property
    def delimiter(self) -> bytes:
        """Gives the one byte at which masked text is split."""
        separator = self.separator.encode()
        return separator if len(separator) == 1 else _UNIT_SEPARATOR

    @property
    def empty_is_null(self) -> bool:
        """A dump that writes NULL as an escape sequence writes empty text as an empty field."""
        return not (self.escape and self.escape.style == "all")

    def _masked(self, data: bytes) -> bytes:
        """Gives text of the same length that has no escapes, and only `delimiter` between its fields."""
        if self.escape:
            data = self.escape.masked(data)
        if (separator := self.separator.encode()) != self.delimiter:
            data = data.replace(self.delimiter, b"_").replace(separator, self.delimiter * len(separator))
        return data

    def _has_formulas(self, data: bytes) -> bool:
        # The search for one byte is many times faster than that for two.
        return self.formulas is not False and b"=" in data and b'="' in data

    def _pattern(self, template: bytes) -> re.Pattern[bytes]:
        ends, quote = re.escape(self.delimiter) + rb"\r\n", re.escape(self.quote)
        quoted = rb"%(q)s[^%(q)s]*+(?:%(q)s%(q)s[^%(q)s]*+)*+%(q)s" % {b"q": quote} if self.quoted else rb"(?!)"
        starts, padding = (ends + b" ", b" *+") if self.padded else (ends, b"")
        return re.compile(
            template % {b"q": quote, b"quoted": quoted, b"ends": ends, b"starts": starts, b"pad": padding}
        )

    @cached_property
    def _well_quoted(self) -> re.Pattern[bytes]:
        """Stops at the quote that opens a faulty or unfinished field. A quote within a field is a character."""
        return self._pattern(rb"(?:[^%(q)s]++|(?<![^%(starts)s])%(quoted)s(?=[%(ends)s])|(?<=[^%(starts)s])%(q)s)*+")

    @cached_property
    def _field(self) -> re.Pattern[bytes]:
        return self._pattern(rb"%(pad)s(?:(%(quoted)s)(?![^%(ends)s])|([^%(ends)s]*+))")

    def blocks(self, stream: IO[bytes], line: int, start: bytes = b"", size: int | None = None) -> Iterator[TextBlock]:
        """`start` was read from the stream already. `size` is how many more bytes to read."""
        data, ended, is_unended = start, False, False
        line_end = (self.escape and self.escape.line_end) or b"\n"
        while not ended:
            more = stream.read(BLOCK_BYTES if size is None else min(size, BLOCK_BYTES))
            # Text that ends with a line is usually one whole block, which then needs no further copy.
            whole = more.rfind(b"\n") + 1 or len(more)
            data += memoryview(more)[:whole]
            ended = not more
            if size:
                size -= len(more)
            if ended and data and not data.endswith(line_end):
                is_unended = not data.rstrip(BLANKS).endswith((b"\r", b"\n")) and bool(data.strip(BLANKS))
                data = data.removesuffix(b"\x1a" if is_unended else b"\n").removesuffix(line_end[:-1]) + line_end
            if cut := self._end_of_records(data, line):
                block, data = data[:cut], data[cut:]
                yield TextBlock(block, line, lines := count_lines(block), is_unended)
                line += lines
            data += more[whole:]
            limits.check_record(len(data), line)
        if data and not (self.quoted and self.quote in self._masked(data)):
            raise BadFileError(f"Line {line:,} ends in an escape character, so the file may be cut off.")
        if data:
            raise BadFileError(
                f"Line {line:,} opens a quote that is never closed, so the file may be cut off. "
                + self._quote_advice(data)
            )

    def _end_of_records(self, data: bytes, line: int) -> int:
        masked = self._masked(data)
        cut = _after_last_line(masked, len(masked))
        if self.escape and masked.endswith(b"\r" + self.escape.character):
            # This may be the start of a Windows line end within a value.
            cut = _after_last_line(masked, len(masked) - 2)
        while self.quoted and self.quote in masked and (found := self._well_quoted.match(masked, 0, cut)):
            if found.end() == cut:
                break
            if field := self._pattern(rb"%(quoted)s").match(masked, found.end(), cut):
                line += count_lines(data[: found.end()])
                advice = self._quote_advice(data[found.end() : field.end()], "Double a quote within quotes. ")
                raise BadFileError(f"Line {line:,} has text after a closing quote. {advice}")
            cut = _after_last_line(masked, found.end())
        return cut

    def _quote_advice(self, field: bytes, usual: str = "") -> str:
        if self.escape and self.escape.character + self.quote in field:
            return f'If {self.escape.character.decode()} is an ordinary character in this file, set "escape": "none".'
        if b"\\" + self.quote in field:
            return f"If a backslash escapes the quote after it, {escapes.SET_ESCAPE}."
        return usual + _NOT_QUOTED

    def records(self, data: bytes, line: int | None = None) -> Iterator[tuple[list[bytes | None], int]]:
        """Yields each record's fields (None for NULL) and its end. It is slow, but takes any shape.

        With the number of the first `line`, it refuses a field that has two readings.
        """
        at, masked, step = 0, self._masked(data), len(self.separator.encode())
        has_escapes = self.escape and self.escape.character in data
        is_plain = step == 1 and self.empty_is_null and not (has_escapes or self._has_formulas(data))
        while at < len(data):
            fields: list[bytes | None] = []
            while True:
                found = self._field.match(masked, at)
                assert found is not None
                if is_plain:
                    fields.append(found[1][1:-1].replace(self.quote * 2, self.quote) if found[1] else found[2] or None)
                else:
                    fields.append(self._value(data, found, line, is_first=not fields))
                limits.check_columns(len(fields))
                at = found.end()
                if not masked.startswith(self.delimiter, at):
                    break
                at += step
            at = (_LINE_END.match(masked, at) or found).end()
            yield fields, at

    def _value(self, data: bytes, found: re.Match[bytes], line: int | None, *, is_first: bool) -> bytes | None:
        in_quotes, separator = bool(found[1]), self.separator.encode()
        text = data[found.start(1) + 1 : found.end(1) - 1] if in_quotes else data[found.start(2) : found.end(2)]
        value: bytes | None = text.replace(self.quote * 2, self.quote) if in_quotes else text
        try:
            if not (is_first or in_quotes or self.padded) and separator in separator[1:] + text[: len(separator) - 1]:
                raise ValueError(f'has a value that starts or ends with a part of "{self.separator}". It needs quotes.')
            if self.escape and self.escape.character in text:
                value = self.escape.value(text, in_quotes=in_quotes)
        except ValueError as error:
            if line is not None:
                raise BadFileError(f"Line {line + count_lines(data[: found.start()]):,} {error}") from None
        may_be_formula = self.formulas or (self.formulas is None and not in_quotes)
        if may_be_formula and value and (formula := re.fullmatch(_FORMULA.encode(), value)):
            return formula[1]
        return None if not (value or in_quotes) and self.empty_is_null else value

    def table(self, data: bytes, width: int) -> list[pa.Array] | None:
        """Gives the columns as Arrow reads them, or None for uneven rows and whatever only `records` reads right."""
        if self.escape and self.escape.has_other_line_ends(data):
            return None
        separator = self.separator.encode()
        escape = self.escape if self.escape and self.escape.character in data else None
        has_formulas = self._has_formulas(data)
        if self.padded or data.startswith(BYTE_ORDER_MARK) or (has_formulas and not self.formulas and b'"=""' in data):
            return None
        text = escape.for_arrow(data) if escape else data
        if text and separator != self.delimiter:
            text = text.replace(separator, self.delimiter)
            may_overlap = any(self.delimiter + separator[at:] in text for at in range(1, len(separator)))
            text = None if may_overlap or self.delimiter in data else text
        if text is None:
            return None
        names = [str(at) for at in range(width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(text) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter.decode(),
                    quote_char=self.quote.decode() if self.quoted else False,
                    escape_char=escape.character.decode() if escape else False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=([b""] if self.empty_is_null else []) + ([escapes.NULL] if escape else []),
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [array.chunk(0) if array.num_chunks == 1 else array.combine_chunks() for array in table.columns]
        if separator != self.delimiter and self.quote in data:
            columns = [pc.replace_substring(values, self.delimiter, separator) for values in columns]
        return [pc.replace_substring_regex(values, _FORMULA, r"\1") for values in columns] if has_formulas else columns
