"""Tells the rows of data in a CSV, a sheet or a fixed-width file from the rows around them.

A row is left out only if a setting names it, or if it can only be decoration. Any other suspect row is refused.
"""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.common import names
from pipelines.config.files import FileConfig
from pipelines.errors import BadFileError
from pipelines.files import limits
from pipelines.files.formats.base import POSITION, FileSpan, TableFile
from pipelines.files.formats.rows.headers import Header, HeaderRow
from pipelines.files.formats.rows.row_shapes import (
    NUMBER,
    CellBlock,
    Cells,
    contains,
    escaped,
    filled_columns,
    first_text,
    indices,
    is_filled,
    stated_count,
    wildcard_regex,
)
from pipelines.files.formats.rows.suspect_rows import END_MARKER, SECOND_TABLE, TAIL_ROWS, Suspect, SuspectRows
from pipelines.values.text_parser import trimmed

# A file of less than this is checked as one block.
BATCH_BYTES = limits.MEBIBYTE
_MOST_HELD_BYTES = 8 * limits.MEBIBYTE
# sqlcmd, Management Studio and isql may print these below the count of rows.
_AFTER_COUNT = re.compile(r"Completion time: .*|\(return status = 0\)|Elapsed: [\d:.]+|Time: [\d.]+ ms.*")


__all__ = ["CellBlock", "HeadedFile", "SourceContext"]


@dataclass(frozen=True)
class SourceContext:
    """What a reader may ask of the source that opened its file."""

    # It opens the file once more, to add up or count its rows.
    reopen: Callable[[], AbstractContextManager[TableFile]]
    # A row with text in such a column goes among the rejected rows, so it need not be refused here.
    rejects_text_in: Callable[[str], bool]
    # The config or the table gives such a column a number type.
    holds_numbers: Callable[[str], bool]


class HeadedFile(TableFile):
    """A file whose rows may be other than data. Its reader calls `use_header`, and implements `cells`."""

    # `table_file` sets it. Only a file whose config keeps all rows can do without.
    source: SourceContext | None = None
    # NULL has a text of its own, as in a dump, so a row that holds one is not empty.
    writes_nulls = False

    def use_header(self, row: HeaderRow, config: FileConfig, known: Collection[str]) -> None:
        self._config, self._header = config, Header(row, config, known)
        self.names = self._header.names

    @abstractmethod
    def cells(self, span: FileSpan | None) -> Iterator[CellBlock]:
        """Yields every row from the header's `next_line` on. Empty rows may be missing."""

    def batches(self, span: FileSpan | None = None) -> Iterator[pa.RecordBatch]:
        named = filled_columns(self._header.row.cells)
        rows = _DataRows(self, self._header, self._config)
        starts_file = span is None or span.first_position == self._header.row.next_line
        for block in rows.checked(self.cells(span), starts_file=starts_file, ends_file=span is None or span.is_last):
            if rows.warning and not self.row_warning:
                self.row_warning, self.warnings = rows.warning, [*self.warnings, rows.warning]
            if len(block):
                yield pa.record_batch([*(block.columns[at] for at in named), block.positions], [*self.names, POSITION])
        below_header = [self._header.row.is_ruled, self._config.units_row].count(True) if starts_file else 0
        self.rows_left_out = rows.left_out + below_header

    def with_whole_footer(self, spans: list[FileSpan], last_line: int) -> list[FileSpan]:
        """Joins the last spans until one has all that may be a footer. `last_line` is the last that is not empty."""
        if self._config.footer_start:
            return []
        while len(spans) > 1 and last_line - spans[-1].first_position < 5 + 3 * self._config.footer_rows:
            spans[-2:] = [replace(spans[-2], end=spans[-1].end)]
        return [*spans[:-1], replace(spans[-1], is_last=True)] if len(spans) > 1 else []


class _DataRows:
    """One reading of a file or a span."""

    def __init__(self, file: HeadedFile, header: Header, config: FileConfig) -> None:
        self._file, self._naming, self._header, self._config = file, header, header.row, config
        self._unit, self._width = file.position_name, len(header.row.cells)
        self._columns = dict(zip(file.names, filled_columns(header.row.cells), strict=True))
        self._suspects = SuspectRows(header.row, config, self._read_all)
        self._keeps_empty = config.keep_empty_rows and self._unit == "line"
        self._whole_file: CellBlock | None = None
        self.left_out = 0
        # So many rows have been taken off the end, which advice to set footerRows must count too.
        self._footer_rows = config.footer_rows
        # It tells of the first row that is loaded although it may not be data.
        self.warning: str | None = None
        # skipRows has left out this many rows in this reading, and this many when the file was last read whole.
        self._skipped = self._skipped_in_file = 0

    def checked(self, blocks: Iterable[CellBlock], *, starts_file: bool, ends_file: bool) -> Iterator[CellBlock]:
        """Holds the last rows back, since only the end of the file shows that they are its last."""
        held, tail = None, self._config.footer_rows + TAIL_ROWS
        for block in self._kept(blocks):
            if held and held.size >= BATCH_BYTES and (len(block) > tail or not ends_file):
                yield self._checked(held, starts_file=starts_file, ends_file=False)
                held, starts_file = None, False
            held = held.followed_by(block) if held else block
            # A plan waits for the first batch, and very long rows must not pile up.
            is_due = held.size >= (BATCH_BYTES if starts_file else _MOST_HELD_BYTES)
            cut = len(held) - (2 * tail if len(held) > 4 * tail else self._config.footer_rows + 3)
            if ends_file and is_due and cut > 0:
                yield self._checked(held[:cut], starts_file=starts_file, ends_file=False)
                held, starts_file = held[cut:], False
        if held is None:
            held = CellBlock([pa.array([], pa.string())] * (self._width + 1), pa.array([], pa.int64()))
        if ends_file:
            self._whole_file = held if starts_file else None
            held = self._without_footer(held) if self._config.footer_rows else self._without_last_line(held)
        yield self._checked(held, starts_file=starts_file, ends_file=ends_file)

    def _read_all(self) -> Iterator[CellBlock]:
        if self._whole_file is not None:
            self._skipped_in_file = self._skipped
            yield self._whole_file
            return
        assert self._file.source is not None
        with self._file.source.reopen() as file:
            assert isinstance(file, HeadedFile)
            again = _DataRows(file, self._naming, self._config)
            yield from again._kept(file.cells(None))
            self._skipped_in_file = again._skipped

    def _kept(self, blocks: Iterable[CellBlock]) -> Iterator[CellBlock]:
        """Leaves out the rows that can be told wherever they are."""
        start, has_ended = self._config.footer_start, False
        for block in map(self._tidied, blocks):
            if start and not has_ended and (found := indices(self._matches(block, start, "footerStart"), 1)):
                self._require_footer_start(block, found[0])
                self.left_out += len(block) - found[0]
                block, has_ended = block[: found[0]], True
            elif has_ended:
                self.left_out += len(block)
                continue
            before = len(block)
            block = self._without_repeated_header(block)
            for pattern in self._config.skip_rows:
                block = self._without_matches(block, pattern)
            self.left_out += before - len(block)
            yield block
        if start and not has_ended:
            raise BadFileError(f'No row matches "footerStart": {json.dumps(start)}. The file may be cut off.')

    def _tidied(self, block: CellBlock) -> CellBlock:
        """Leaves out empty rows, and gathers all cells beyond the header in one last column."""
        columns, beyond = list(block.columns[: self._width]), block.columns[self._width :]
        if self._header.is_aligned:
            columns = [trimmed(values) for values in columns]
        columns.append(pc.coalesce(*map(trimmed, beyond)) if beyond else pa.nulls(len(block), pa.string()))
        block = replace(block, columns=columns)
        if self._keeps_empty:
            return block
        empty = pa.repeat(True, len(block))
        for values in columns:
            if empty.true_count:
                # Empty text in quotes is a value, unless the row has nothing else.
                empty = pc.and_not(empty, is_filled(values))
        if self._file.writes_nulls and empty.true_count:
            empty = reduce(pc.and_, (values.is_valid() for values in columns[: self._width]), empty)
        return block.without(pc.and_not(empty, block.is_uneven()) if block.uneven else empty)

    def _without_repeated_header(self, block: CellBlock) -> CellBlock:
        header = self._header
        for cells in header.parts:
            filled = filled_columns(cells)
            is_dropped = header.is_ruled or (len(filled) > 1 and not self._keeps_empty)
            if is_dropped and filled[0] < self._width and contains(block.columns[filled[0]], escaped(cells[filled[0]])):
                same = pa.repeat(True, len(block))
                for at in [*filled, *set(range(self._width)) - set(filled)]:
                    if same.true_count and at < self._width:
                        text = pc.ascii_trim_whitespace(block.columns[at]).fill_null("")
                        same = pc.and_(same, pc.equal(text, cells[at] if at in filled else ""))
                block = block.without(same)
        return block

    def _matches(self, block: CellBlock, pattern: str | Mapping[str, str], setting: str) -> pa.Array:
        if isinstance(pattern, str):
            compared = [(pc.coalesce(*map(trimmed, block.columns)), pattern)]
        else:
            places = (names.require(name, self._columns, wanted_by=setting, place="the file") for name in pattern)
            columns = (trimmed(block.columns[self._columns[name]]) for name in places)
            compared = list(zip(columns, pattern.values(), strict=True))
        found = (pc.match_substring_regex(values.fill_null(""), wildcard_regex(text)) for values, text in compared)
        return reduce(pc.and_, found)

    def _without_matches(self, block: CellBlock, pattern: str | Mapping[str, str]) -> CellBlock:
        matches = self._matches(block, pattern, "skipRows")
        if isinstance(pattern, str):
            complete = reduce(pc.and_, (is_filled(block.columns[at]) for at in self._suspects.usual.filled), matches)
            for at in indices(complete):
                self._refuse_record(block, at, pattern, "skipRows")
        self._skipped += matches.true_count
        return block.without(matches)

    def _refuse_record(self, block: CellBlock, at: int, pattern: str, setting: str) -> None:
        """A pattern for totals must not take a customer whose name starts with Total."""
        cells, usual = block.row(at), self._suspects.usual
        described = [column for column in filled_columns(cells) if column not in usual.numbers]
        if len(described) > 1 and usual.is_record(cells) and block.position(at) not in block.uneven:
            name = next((name for name, column in self._columns.items() if cells[column]), "")
            raise BadFileError(
                f'{self._place(block, at)} matches "{pattern}" in "{setting}", but looks like data. Make the pattern '
                f"narrower. If the row is not data, name the column too: {json.dumps({name: pattern})}."
            )

    def _require_footer_start(self, block: CellBlock, at: int) -> None:
        pattern, usual = self._config.footer_start, self._suspects.usual
        if not isinstance(pattern, str) or self._suspects.may_start_table(block.row(at)):
            return
        self._refuse_record(block, at, pattern, "footerStart")
        below = [row for row in range(at + 1, min(at + 3, len(block))) if block.row(row) != [*self._header.cells, ""]]
        is_second_table = block.stands_apart(at) and not usual.is_record(block.row(at))
        if below[:1] == [at + 1] and usual.is_record(block.row(at + 1)) and not is_second_table:
            raise BadFileError(
                f'{self._place(block, at)} matches "footerStart", but the row below it looks like data. '
                'To leave out single rows, use "skipRows".'
            )

    def _without_footer(self, block: CellBlock) -> CellBlock:
        count = self._config.footer_rows
        rows = _last_filled(block, count)
        if len(rows) < count:
            raise BadFileError(f'"footerRows" is {count}, but it has fewer rows than that. It may be cut off.')
        if (at := self._data_among(block, rows)) is not None:
            raise BadFileError(
                f'"footerRows" is {count}, but {self._place(block, at).lower()} looks like data, so the footer may be '
                'missing and the file cut off. If that row is not data, list its first text in "skipRows" instead.'
            )
        for at in rows:
            self._require_stated_rows(block, at, len(block) - rows[0])
        self.left_out += count
        return block[: rows[0]]

    def _data_among(self, block: CellBlock, footer: list[int]) -> int | None:
        """Finds the first row that is not evidently a part of the footer."""
        stands_apart = block.stands_apart(footer[0])
        for at in footer:
            is_doubtful = at == footer[0] or (self._suspects.usual.is_record(block.row(at)) and not stands_apart)
            if is_doubtful and not self._suspects.starts_footer(block, at):
                return at
        return None

    def _without_last_line(self, block: CellBlock) -> CellBlock:
        """A query tool's count of rows is decoration if it is right. So is an end marker that is no full row."""
        last = [at for at in _last_filled(block, 3) if not _AFTER_COUNT.fullmatch(first_text(block.row(at)))]
        if not last or self._config.keeps("all"):
            return block
        at, cells = last[-1], block.row(last[-1])
        is_end = block.position(at) in block.uneven and END_MARKER.fullmatch("".join(cells))
        if not is_end and stated_count(cells) is None:
            return block
        self._require_stated_rows(block, at, len(block) - at)
        self.left_out += len(block) - at
        self._footer_rows = sum(any(block.row(row)) for row in range(at, len(block)))
        return block[:at]

    def _require_stated_rows(self, block: CellBlock, at: int, footer_rows: int) -> None:
        stated = self._suspects.stated_rows(block, at)
        if stated is None:
            return
        found = sum(map(len, self._read_all())) - footer_rows
        # The count may include the rows that skipRows has left out.
        if not stated.start - self._skipped_in_file <= found < stated.stop:
            advice = 'If no row is missing, leave that one out with "skipRows" instead.'
            if found >= stated.stop:
                advice = (
                    "It may have several tables, or a value with a line break and no quotes, so export it again as "
                    'CSV. If every row is right, leave the count out with "skipRows" instead.'
                )
            counted = names.counted(stated[-1], "row")
            raise BadFileError(f"{self._place(block, at)} counts {counted}, but the file has {found:,}. {advice}")

    def _checked(self, block: CellBlock, *, starts_file: bool, ends_file: bool) -> CellBlock:
        suspects = self._suspects.among(block, starts_file=starts_file, ends_file=ends_file)
        rejected = {block.position(one.at) for one in suspects if self._will_be_rejected(block, one)}
        suspects = [one for one in suspects if block.position(one.at) not in rejected]
        if rejected:
            block = replace(block, uneven={at: error for at, error in block.uneven.items() if at not in rejected})
        suspect = next((one for one in suspects if one.is_sure), None)
        before = block[: suspect.at] if suspect else block
        if block.uneven and (uneven := indices(before.is_uneven(), 1)):
            error = block.uneven[block.position(uneven[0])]
            raise BadFileError(f'{error} If the row is not data, list its first text in "skipRows".')
        self._require_names(block if suspect and suspect.kind == "headers" else before)
        if suspect:
            raise BadFileError(self._message(block, suspect, ends_file))
        if suspects and not self.warning:
            self.warning = self._message(block, suspects[0], ends_file)
        return block

    def _will_be_rejected(self, block: CellBlock, suspect: Suspect) -> bool:
        """To reject the header of a second table would let that table's rows load."""
        cells, source = block.row(suspect.at), self._file.source
        has_lost_cells = block.position(suspect.at) in block.uneven and len(filled_columns(cells)) > 1
        if source is None or has_lost_cells or suspect.looks_like == SECOND_TABLE:
            return False
        misplaced = self._suspects.usual.misplaced_text(cells)
        return any(source.rejects_text_in(name) for name, column in self._columns.items() if column in misplaced)

    def _require_names(self, block: CellBlock) -> None:
        unnamed = set(range(self._width + 1)) - set(self._columns.values())
        unnamed = {at for at in unnamed if block.columns[at].null_count < len(block)}
        if found := sorted((row, at) for at in unnamed for row in indices(is_filled(block.columns[at]), 1)):
            # The message leaves the value out, since it may come from a column that the pipeline drops.
            (row, column), given = found[0], {at + 1: f"column_{at + 1}" for _, at in found}
            where = f"column {column + 1}, which has" if column < self._width else f"or after column {column + 1}, with"
            advice = self._naming.naming_advice(given)
            raise BadFileError(f"{self._place(block, row)} has a value in {where} no name. {advice}")

    def _message(self, block: CellBlock, suspect: Suspect, ends_file: bool) -> str:
        footer = [at for at in _last_filled(block, TAIL_ROWS + 1) if at >= suspect.at] if ends_file else []
        count = len(footer) + self._footer_rows
        if suspect.kind == "headers":
            advice = self._header_advice(block)
        elif suspect.looks_like == SECOND_TABLE:
            advice = 'To leave it out with all below it, set "footerStart" to its first text.'
        elif footer[:1] == [suspect.at] and count <= TAIL_ROWS and self._data_among(block, footer) is None:
            advice = f'To leave out the footer, set "footerRows": {count}.'
            if count > 1 and block.stands_apart(suspect.at):
                advice += ' If its length varies, set "footerStart" to its first text instead.'
        else:
            advice = self._skipping_advice(block.row(suspect.at))
        if error := block.uneven.get(block.position(suspect.at)):
            return f"{error} It looks like {suspect.looks_like}. {advice}"
        kinds = [*self._config.keep_rows, suspect.kind]
        advice += f' If it is data, set "keepRows": {json.dumps(kinds if len(kinds) > 1 else kinds[0])}.'
        verb = "looks like" if suspect.is_sure else "is loaded as data, but may be"
        return f"{self._place(block, suspect.at)} {verb} {suspect.looks_like}. {advice}"

    def _header_advice(self, block: CellBlock) -> str:
        if not self._header.line:
            return f'If it is the header, set "headerRow": {block.position(0)}. To leave it out, use "skipRows".'
        rows = (self._config.header_rows or 1) + 1
        return (
            f'Set "unitsRow": true to leave it out, "headerRows": {rows} to join it to the names above, '
            f'or "headerRow": {block.position(0)} if what is above it is a title.'
        )

    def _skipping_advice(self, cells: Cells) -> str:
        """The advice quotes no value, since it may come from a column that the pipeline drops."""
        by_column = {at: name for name, at in self._columns.items()}
        usual, lead = self._suspects.usual, filled_columns(cells)[0]
        gaps = [at for at in usual.gaps(cells) if at in by_column]
        if lead not in usual.numbers and any(row[lead] == cells[lead] for row in usual.rows):
            # The first text is that of a group, so it would match the group's rows too.
            label = next((at for at in filled_columns(cells)[1:] if at not in usual.numbers and at in by_column), None)
            if label is not None:
                return f'To leave out such rows, set "skipRows": {json.dumps({by_column[label]: "<its text>"})}.'
        elif not NUMBER.fullmatch(cells[lead]):
            return 'To leave out such rows, list their first text in "skipRows", where * stands for any text.'
        pattern = dict.fromkeys((by_column[at] for at in gaps), "") or {by_column.get(lead, "<column>"): "<its text>"}
        return f'To leave out such rows, set "skipRows": {json.dumps(pattern, ensure_ascii=False)}.'

    def _place(self, block: CellBlock, at: int) -> str:
        return f"{self._unit.capitalize()} {block.position(at):,}"


def _last_filled(block: CellBlock, count: int) -> list[int]:
    """Gives the last rows that are not empty, since keepEmptyRows keeps those that are."""
    rows: list[int] = []
    for at in reversed(range(len(block))):
        if any(block.row(at)) and len(rows := [at, *rows]) == count:
            break
    return rows
