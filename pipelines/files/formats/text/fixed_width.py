"""Reads fixed-width text by a layout of its columns."""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.config.base import column_type
from pipelines.config.files import FileConfig, LayoutField, field_slices
from pipelines.errors import BadFileError
from pipelines.files.formats.base import decoded, is_utf8
from pipelines.files.formats.rows.data_rows import CellBlock
from pipelines.files.formats.rows.headers import SAMPLED_ROWS, HeaderRow, Row, find_header, known_cells
from pipelines.files.formats.text.csv import TextFile
from pipelines.files.formats.text.dialect import CsvDialect, TextBlock
from pipelines.files.formats.unpacking import chunks_of, stream_of
from pipelines.values.errors import null_where
from pipelines.values.types import NUMBERS, Kind

# Mainframes pad with NUL too, their "low values".
_PADDING = " \0"
# This stands for a line end within a record of a file that is cut by length.
_NO_LINE_END = "\v"
_BLANKS = f"{_PADDING}{_NO_LINE_END}\t\x1a"
_CONTROL = r"[\x00-\x08\x0a-\x1f\x7f-\x9f]"
_PRINTABLE = bytes(range(0x20, 0x7F)) + b"\t\r\n"
_NUMBER = re.compile(r"[(+-]?[.,]?\d[\d.,:/ +-]*[){}A-Rp-y]?")
# Each run of ten stands for the digits 0 to 9: positive, negative, and negative as COBOL on Unix writes it.
_OVERPUNCHES = "{ABCDEFGHI}JKLMNOPQRpqrstuvwxy"
_CONTROL_RECORD = "HDR|HEADER|TRL|TLR|TRLR|TRAILER|FTR|FOOTER|EOF"
_SET_POSITIONS = 'Set "positions" to "characters" or "bytes", whichever the layout counts.'
_PAD = 'If the line is whole, set "shortLines": "pad".'
_HEADER_ADVICE = 'Set "headerRow" to the last line that is not data, or to 0 if there is none.'

# A test of each line, and the message for a line that fails it.
LineCheck = tuple[pa.Array, Callable[[int], str]]


class FixedWidthFile(TextFile):
    def __init__(self, stream: IO[bytes], config: FileConfig, known: Collection[str], *, seekable: bool) -> None:
        """The stream must be UTF-8."""
        places = zip(config.layout, field_slices(config.layout), strict=True)
        self._fields = [(field, place) for field, place in places if not field.is_filler]
        edges = [slice(0, 0), *field_slices(config.layout)]
        self._length = edges[-1].stop
        self._outside = [slice(one.stop, other.start) for one, other in pairwise(edges) if one.stop < other.start]
        self._outside.append(slice(self._length, 2**31 - 1))
        self._byte_encoding = "utf-8" if is_utf8(config.encoding) else config.encoding
        self._counts_characters = config.encoding.startswith(("utf-16", "utf-32"))
        # In a record of a set length, each character has its position, and this one may start a packed number.
        self._page_break = "" if config.record_length else "\f"
        if config.record_length:
            stream, seekable = stream_of(self._with_line_ends(stream, config)), False
        super().__init__(stream, config, known, seekable=seekable)
        self._measure([text for line, text in self._first_lines if line >= self._header.row.next_line])

    def _with_line_ends(self, stream: IO[bytes], config: FileConfig) -> Iterator[bytes]:
        by_characters = self._counts_characters or config.positions == "characters"
        # UTF-32 has four bytes for each character.
        encoding, unit = ("utf-32-le", 4) if by_characters else (self._byte_encoding, 1)
        size, rest, count = (config.record_length or 1) * unit, b"", 0
        for text in codecs.iterdecode(chunks_of(stream), "utf-8-sig"):
            data = text.replace("\r", _NO_LINE_END).replace("\n", _NO_LINE_END).encode(encoding)
            if not (by_characters or config.positions) and len(data) != len(text):
                raise BadFileError(f"It has characters of more than one byte. {_SET_POSITIONS}")
            data = rest + data
            records = [data[at : at + size] for at in range(0, len(data) - size + 1, size)]
            rest, count = data[len(records) * size :], count + len(records)
            try:
                yield "\n".encode(encoding).join([*records, b""]).decode(encoding).encode()
            except UnicodeDecodeError:
                raise BadFileError(f'"recordLength" cuts a character in two. {_SET_POSITIONS}') from None
        if (last := rest.decode(encoding, "replace")).strip(_BLANKS):
            if config.short_lines != "pad":
                raise BadFileError(
                    f'Record {count + 1:,} has a length of {len(rest) // unit:,}, but "recordLength" is '
                    f'{config.record_length:,}. The file is cut off, or "recordLength" is wrong. It is not for a '
                    f"file with line ends. {_PAD}"
                )
            yield f"{last}\n".encode()

    def _cells_of(self, text: str) -> list[str]:
        if self._config.positions == "bytes":
            data = text.encode(self._byte_encoding)
            return [data[place].decode(self._byte_encoding, "replace").strip(_BLANKS) for _, place in self._fields]
        return [text[place].strip(_BLANKS) for _, place in self._fields]

    def _detect_dialect(self, known: Collection[str]) -> tuple[CsvDialect, HeaderRow]:
        config, names = self._config, [str(field.name) for field, _ in self._fields]
        texts = self._head[self._bom_bytes :].splitlines(keepends=True)[: None if self._is_whole else -1]
        sample, self._first_lines, end = [], [], 0
        for line, data in enumerate(texts[: (config.header_row or 0) + SAMPLED_ROWS], 1):
            text, end = decoded(data, line, config.encoding).rstrip("\r\n").lstrip(self._page_break), end + len(data)
            sample.append(Row(line, self._cells_of(text), line + 1, end))
            # A last line with no line end may be cut off, so it shows nothing about the others.
            if text.strip(_BLANKS) and (line == 1 or data.endswith((b"\r", b"\n"))):
                self._first_lines.append((line, text))
        line = self._header_line(sample, names) if config.header_row is None else config.header_row
        if line:
            _refuse_record_as_header([row for row in sample if row.line >= line and row.filled], line)
            # The labels need not line up with the fields, and the layout gives the names.
            sample = [replace(row, cells=names) if row.line == line else row for row in sample]
        columns = dict.fromkeys(names, "text")
        header = find_header(sample, config.model_copy(update={"header_row": line, "columns": columns}), names)
        # A report repeats its header on each page.
        self._repeated = [text.rstrip(_BLANKS) for at, text in self._first_lines if line <= at < header.next_line]
        return CsvDialect("\n", quoted=False), replace(header, cells=names, is_aligned=False)

    def _header_line(self, sample: Sequence[Row], names: Sequence[str]) -> int:
        """Finds the line with the layout's names, or gives 0 where the first line is a record like the others."""
        rows = [row for row in sample if row.filled]
        if not rows:
            raise BadFileError("It is empty.")
        for row in rows:
            if known_cells(row, names) * 2 > len(names):
                return row.line
        first, *below = rows
        if not any(map(_NUMBER.fullmatch, first.cells)) or _stands_out(first.cells, [row.cells for row in below]):
            raise BadFileError(f"Line {first.line} could be a header or a title, or a record. {_HEADER_ADVICE}")
        return 0

    def _measure(self, lines: Sequence[str]) -> None:
        """Learns from the first lines what a whole line looks like."""
        lengths = Counter(length for text in lines for length in {len(text), len(text.encode(self._byte_encoding))})
        length, count = max(lengths.items(), key=lambda pair: (pair[1], pair[0] == self._length), default=(0, 0))
        is_usual = count * 2 > len(lines) and (count > 1 or length == self._length)
        is_tied = length != self._length and list(lengths.values()).count(count) > 1
        # Most lines have this length, in characters or in bytes.
        self._usual_length = length if is_usual and not is_tied else None
        # A program that writes trailing blanks gives every line the same length.
        self._is_padded = bool(self._usual_length) and any(
            text.endswith(" ") and length in (len(text), len(text.encode(self._byte_encoding))) for text in lines
        )
        starts = [text[self._fields[0][1]].strip() for text in lines]
        # All lines but a header and a trailer start with a number.
        self._starts_with_number = sum(map(str.isdecimal, starts)) >= max(len(starts) - 2, 2)
        self._right_edges = {}
        for field, place in self._fields:
            numbers = [text[place].rstrip() for text in lines if _NUMBER.fullmatch(text[place].strip())]
            edge, count = max(Counter(map(len, numbers)).items(), key=lambda pair: pair[::-1], default=(0, 0))
            fills_field = edge == place.stop - place.start or any(text.startswith((" ", "0")) for text in numbers)
            if fills_field and count * 2 >= len(numbers) > 0:
                self._right_edges[str(field.name)] = slice(place.start, place.start + edge)
            if field.type and column_type(field.type).kind in NUMBERS:
                self._check_numbers(field, numbers)

    def _check_numbers(self, field: LayoutField, numbers: Sequence[str]) -> None:
        signs = [text[-1] for text in numbers if text[-1] in f"+{_OVERPUNCHES}"]
        if field.signed is None and (len(signs) > 1 or set(signs) & set("+{}")):
            raise BadFileError(
                f'Values of "{field.name}" end in a sign as COBOL writes it, as in 125+ or 1234}}. Set "signed": true '
                "for that field, or false if they are not numbers."
            )
        scale = column_type(str(field.type)).scale
        if scale > 0 and numbers and not any(re.search("[.,]", text) for text in numbers):
            self.warn(
                f'"{field.name}" has the type {field.type}, but its first values have no decimal mark, so they are '
                'loaded as whole numbers. If the decimals are implied, give it the type "bigint" and add an '
                '"impliedDecimals" transformer. If they are not, give it the type "numeric".'
            )

    def _parse(self, block: TextBlock) -> CellBlock:
        lines, numbers = self._lines(block)
        checks: list[LineCheck] = []
        pieces, lengths = self._cut(lines, checks, is_ascii=block.data.isascii())
        cells, outside = pieces[: len(self._fields)], pieces[len(self._fields) :]
        checks += [self._outside_check(*pair, lengths) for pair in zip(self._outside, outside, strict=True)]
        checks += self._length_checks(lines, lengths, block)
        columns = [_values(field, raw) for (field, _), raw in zip(self._fields, cells, strict=True)]
        checks += self._binary_checks(block, columns)
        checks += self._control_record_checks(lines)
        uneven: dict[int, BadFileError] = {}
        is_uneven = pa.repeat(False, len(lines))
        for failed, message in checks:
            for row in pc.indices_nonzero(pc.and_not(failed.fill_null(False), is_uneven)).to_pylist():
                line = numbers[row].as_py()
                uneven[line] = BadFileError(f"Line {line:,} {message(row)}")
            is_uneven = pc.or_(is_uneven, failed.fill_null(False))
        if uneven:
            # Such a line may be a footer, which is known by its whole text.
            first = pc.if_else(is_uneven, pc.ascii_trim(lines, _BLANKS), columns[0])
            columns = [first, *(null_where(is_uneven, values) for values in columns[1:])]
        return CellBlock(columns, numbers, dict(sorted(uneven.items())))

    def _lines(self, block: TextBlock) -> tuple[pa.Array, pa.Array]:
        """Gives the lines that are neither empty nor a repeat of the header, and their numbers."""
        lines = block.split_lines(self._config.encoding)
        if b"\f" in block.data:
            lines = pc.ascii_ltrim(lines, self._page_break)
        numbers = pa.arange(block.line, block.line + len(lines))
        left_out = pc.is_in(pc.ascii_rtrim(lines, _BLANKS), pa.array(["", *self._repeated], pa.string()))
        if self._config.keep_empty_rows:
            left_out = pc.and_not(left_out, pc.match_substring_regex(lines, "^ +$"))
        kept = pc.invert(left_out)
        return (lines.filter(kept), numbers.filter(kept)) if left_out.true_count else (lines, numbers)

    def _cut(self, lines: pa.Array, checks: list[LineCheck], *, is_ascii: bool) -> tuple[list[pa.Array], pa.Array]:
        """Gives the fields, then the text outside the layout, and each line's length in the layout's unit."""
        places, positions = [*(place for _, place in self._fields), *self._outside], self._config.positions
        if is_ascii:
            pieces = [pc.binary_slice(lines.view(pa.binary()), at.start, at.stop).view(pa.string()) for at in places]
            return pieces, pc.binary_length(lines)
        pieces, lengths = [pc.utf8_slice_codeunits(lines, at.start, at.stop) for at in places], pc.utf8_length(lines)
        if self._counts_characters:
            return pieces, lengths
        data = _encoded(lines, self._byte_encoding)
        sizes = pc.binary_length(data)
        differs = pc.not_equal(sizes, lengths)
        if not differs.true_count:
            return pieces, lengths
        in_bytes = [_text(pc.binary_slice(data, at.start, at.stop), self._byte_encoding) for at in places]
        shows_characters, shows_bytes = self._units_shown(lines, lengths, sizes)
        use_bytes = pc.and_(differs, positions == "bytes" if positions else shows_bytes)
        if positions is None:
            doubtful = pa.repeat(False, len(lines))
            for one, other in zip(pieces, in_bytes, strict=True):
                doubtful = pc.or_(doubtful, pc.not_equal(pc.ascii_trim(one, _BLANKS), pc.ascii_trim(other, _BLANKS)))
            doubtful = pc.and_not(doubtful, pc.or_(shows_characters, shows_bytes))
            checks.append((doubtful, lambda _: f"has a character of more than one byte. {_SET_POSITIONS}"))
        elif self._is_padded:
            other, shown = ("characters", shows_characters) if positions == "bytes" else ("bytes", shows_bytes)
            advice = f'Set "positions": "{other}".'
            checks.append((pc.and_(differs, shown), lambda _: f"is as long as the others only in {other}. {advice}"))
        is_split = pa.repeat(False, len(lines))
        for values in in_bytes:
            is_split = pc.or_(is_split, pc.match_substring(values, "\ufffd"))
        is_split = pc.and_not(pc.and_(is_split, use_bytes), pc.match_substring(lines, "\ufffd"))
        checks.append((is_split, lambda _: f"has a field that ends within a character. {_SET_POSITIONS}"))
        chosen = [pc.if_else(use_bytes, *pair) for pair in zip(in_bytes, pieces, strict=True)]
        return chosen, pc.if_else(use_bytes, sizes, lengths)

    def _units_shown(self, lines: pa.Array, lengths: pa.Array, sizes: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Tells for each line whether it has the usual length in characters, and whether it has it in bytes."""
        usual = self._usual_length or 0
        if self._is_padded:
            return pc.equal(lengths, usual), pc.equal(sizes, usual)
        if usual < self._length:
            return pa.repeat(False, len(lines)), pa.repeat(False, len(lines))
        # A line that has lost trailing blanks can have that many bytes by chance, but not if a number ends it.
        ends_in_number = any(edge.stop == usual for edge in self._right_edges.values())
        ends_in_digit = pc.and_(pc.match_substring_regex(lines, r"\d[-+{}A-R]?$"), ends_in_number)
        return pc.equal(lengths, usual), pc.and_(pc.equal(sizes, usual), ends_in_digit)

    def _outside_check(self, place: slice, text: pa.Array, lengths: pa.Array) -> LineCheck:
        def message(row: int) -> str:
            if place.start < self._length:
                return (
                    f'has text at positions {place.start + 1:,} to {place.stop:,}, which "layout" leaves out. '
                    "Correct the layout, or add a field with no name there to skip the text."
                )
            length = lengths[row].as_py()
            is_many = length >= 2 * self._length and not self._config.record_length
            return (
                f'has a length of {length:,}, but "layout" ends at {self._length:,}. Correct the layout, or end it '
                "with a field with no name to skip the rest."
                + (' If its records have no line ends, set "recordLength".' if is_many else "")
            )

        return pc.not_equal(pc.ascii_trim(text, _BLANKS), ""), message

    def _length_checks(self, lines: pa.Array, lengths: pa.Array, block: TextBlock) -> Iterator[LineCheck]:
        config, usual = self._config, self._usual_length
        if b"\t" in block.data:
            has_tab = pc.match_substring(pc.ascii_rtrim(lines, _BLANKS), "\t")
            advice = "which may stand for several blanks. Expand the tabs in the file."
            yield pc.and_(has_tab, pc.not_equal(lengths, usual or self._length)), lambda _: f"has a tab, {advice}"

        def length(row: int) -> str:
            return f"has a length of {lengths[row].as_py():,}"

        if config.short_lines == "refuse":
            cause = f'but "layout" ends at {self._length:,}. It may be cut off.'
            yield pc.less(lengths, self._length), lambda row: f"{length(row)}, {cause}"
        if config.short_lines == "pad":
            return
        if self._is_padded:
            others = f"but the other lines have {usual:,}, so it is cut off or its fields are shifted. {_PAD}"
            yield pc.not_equal(lengths, usual), lambda row: f"{length(row)}, {others}"
        shortest = pc.min(lengths).as_py() or 0
        for name, edge in self._right_edges.items():
            if shortest < edge.stop:
                ends = pc.and_(pc.greater(lengths, edge.start), pc.less(lengths, edge.stop))
                yield ends, partial(_ends_within, name)
        if block.is_unended and not config.last_line_end:
            # Where the lines differ in length, a whole one at least reaches the last field that holds numbers.
            needed = usual or max((edge.stop for edge in self._right_edges.values()), default=0)
            unended = f"and no line end, so the file may be cut off. {_PAD}"
            yield pc.less(lengths, needed), lambda row: f"{length(row)} {unended}"
        if usual and self._right_edges:
            name, edge = list(self._right_edges.items())[-1]
            yield pc.less_equal(lengths, edge.start), lambda _: f'ends before "{name}", so it may be cut off. {_PAD}'

    def _control_record_checks(self, lines: pa.Array) -> Iterator[LineCheck]:
        """A header or trailer that is as long as a record would be cut into fields, where it is hard to know."""
        if self._config.keeps("all") or not self._right_edges:
            return
        if self._starts_with_number:
            found = pc.match_substring_regex(lines, rf"^(?:(?:{_CONTROL_RECORD}|[HTZ])[\d\W]*|9{{12,}} *)$")
        else:
            numbers = list(self._right_edges.values())[-1]
            ends_early = pc.less_equal(pc.binary_length(pc.ascii_rtrim(lines, _BLANKS)), numbers.start)
            found = pc.and_(ends_early, pc.match_substring_regex(lines, rf"^(?:{_CONTROL_RECORD})\W*\d[\d\W]*$"))
        yield found, lambda _: 'is unlike the records. If it is one, set "keepRows": "all".'

    def _binary_checks(self, block: TextBlock, columns: Sequence[pa.Array]) -> Iterator[LineCheck]:
        if not block.data.translate(None, _PRINTABLE):
            return
        for (field, _), values in zip(self._fields, columns, strict=True):
            if self._config.record_length:
                yield pc.match_substring(values, _NO_LINE_END), partial(_has_line_end, str(field.name))
            if not (field.type and column_type(field.type).kind is Kind.TEXT):
                yield pc.match_substring_regex(values, _CONTROL), partial(_has_binary, str(field.name))


def _ends_within(name: str, _: int) -> str:
    return f'ends within the number in "{name}", so it may be cut off. {_PAD}'


def _has_line_end(name: str, _: int) -> str:
    return (
        f'has a line end in "{name}". If each record has a line of its own, leave out "recordLength". '
        "If the field is binary or packed (COMP-3), name it FILLER to skip it."
    )


def _has_binary(name: str, _: int) -> str:
    return (
        f'has control characters in "{name}". Packed decimals (COMP-3) and binary numbers cannot be read: name the '
        'field FILLER to skip it. If it is text, check "encoding", or give it the type "text".'
    )


def _stands_out(cells: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    """Tells whether a line is unlike the records, as a header or trailer record is."""
    for at, (cell, column) in enumerate(zip(cells, zip(*others, strict=True), strict=False)):
        # A trailer may be among the others.
        usual = column[:-1] if len(column) > 2 else column
        if all(map(_NUMBER.fullmatch, usual)) and not _NUMBER.fullmatch(cell):
            return True
        is_record_type = at == 0 and len(set(usual)) == 1 and len(usual) > 1 and len(cell) <= 3
        if is_record_type and cell != usual[0]:
            return True
    return False


def _refuse_record_as_header(rows: Sequence[Row], line: int) -> None:
    """The labels are not compared with the layout's names, so a missing header would cost a record."""
    if not rows or rows[0].line != line:
        return
    first, *below = (row.cells for row in rows)
    has_numbers = any(all(map(_NUMBER.fullmatch, column)) for column in zip(first, *below[:2], strict=True))
    if has_numbers and not _stands_out(first, below):
        raise BadFileError(
            f'"headerRow" is {line}, but that line looks like a record. If the file has no header, set it to 0. '
            'To leave the line out all the same, also list its first text in "skipRows".'
        )


def _encoded(lines: pa.Array, encoding: str) -> pa.Array:
    if encoding == "utf-8":
        return lines.view(pa.binary())
    data = "\n".join(lines.to_pylist()).encode(encoding)
    return pa.array(data.split("\n".encode(encoding))[: len(lines)], pa.binary())


def _text(data: pa.Array, encoding: str) -> pa.Array:
    """Half a character becomes the replacement character."""
    if encoding == "utf-8":
        with suppress(pa.ArrowInvalid):
            return data.cast(pa.string())
    return pa.array(b"\n".join(data.to_pylist()).decode(encoding, "replace").split("\n"), pa.string())


def _values(field: LayoutField, raw: pa.Array) -> pa.Array:
    values = (pc.ascii_rtrim if field.keep_blanks else pc.ascii_trim)(raw, _PADDING)
    values = null_where(pc.equal(values, ""), values)
    if not field.signed:
        return values
    values = pc.replace_substring_regex(values, r"^([\d.,]+)(?:\+|(-))$", r"\2\1")
    last = pc.index_in(pc.utf8_slice_codeunits(values, -1), pa.array(list(_OVERPUNCHES)))
    signs, digits = pa.array([""] * 10 + ["-"] * 20).take(last), pa.array(list("0123456789" * 3)).take(last)
    signed = pc.binary_join_element_wise(signs, pc.utf8_slice_codeunits(values, 0, -1), digits, "")
    return pc.if_else(pc.match_substring_regex(values, r"^\d*[{}A-Rp-y]$"), signed, values)
