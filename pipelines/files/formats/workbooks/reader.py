"""Reads a sheet of a workbook as a table: .xlsx, .xlsm, .xlsb, .xls or .ods.

python-calamine reads all of these, but gives neither number formats nor hidden rows, so a code loses its zeros, day 0
becomes a time and 24:00 a date. It also holds a whole sheet in memory, empty cells included, where ours stream.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO

import pyarrow as pa

from pipelines.common import names
from pipelines.common.hiding import quotable
from pipelines.config.files import FileConfig
from pipelines.errors import BadFileError, SyncError
from pipelines.files import limits
from pipelines.files.formats.base import POSITION, FileSpan, UsualMark, with_nulls, with_typed_cells
from pipelines.files.formats.rows.data_rows import CellBlock, HeadedFile
from pipelines.files.formats.rows.headers import SAMPLED_ROWS, MergedCells, Row, find_header
from pipelines.files.formats.rows.row_shapes import filled_columns
from pipelines.files.formats.unpacking import OLD_EXCEL, ZIP, first_bytes, zip_members
from pipelines.files.formats.workbooks.base import (
    MAX_ROWS,
    Cells,
    Code,
    Findings,
    Sheet,
    SheetRow,
    Typed,
    cell_name,
    put,
)
from pipelines.files.formats.workbooks.ods import ods_sheets
from pipelines.files.formats.workbooks.package import Package
from pipelines.files.formats.workbooks.xlsb import XlsbBook
from pipelines.files.formats.workbooks.xlsx import XlsxBook

_CELLS_AT_ONCE = 100_000


class WorkbookFile(HeadedFile):
    position_name = "row"
    usual_mark = UsualMark.NONE

    def __init__(self, stream: IO[bytes], config: FileConfig, known: Collection[str]) -> None:
        self._config, self._findings = config, Findings()
        with _workbook_errors():
            self._sheet = _chosen(_sheets(stream, config.encoding), config.sheet)
            merged = self._sheet.merged()
        rows = self._checked(_filled_rows(self._sheet, self._findings))
        sample = list(islice(rows, (config.header_row or 0) + SAMPLED_ROWS))
        width = max((len(cells) for _, cells in sample), default=0)
        top = [Row(line, [(cell or "").strip() for cell in _padded(cells, width)], line + 1) for line, cells in sample]
        at_top = [one for one in merged if top and one.first_line <= top[-1].line]
        self.use_header(find_header(top, config, known, at_top), config, known)
        named = filled_columns(self._header.row.cells)
        self._name_at, start = dict(zip(named, self.names, strict=True)), self._header.row.next_line
        self._merged = [one for one in merged if start <= one.first_line < one.last_line]
        self._body = self._data_rows(row for row in chain(sample, rows) if row[0] >= start)
        # By column, these are the lines of the true numbers and dates that no batch has passed yet.
        self._typed: defaultdict[int, list[int]] = defaultdict(list)
        self._first_hidden_line, self._first_repeated_number = 0, ""

    def _checked(self, rows: Iterator[SheetRow]) -> Iterator[SheetRow]:
        findings = self._findings
        for row in rows:
            if findings.uncalculated:
                break
            yield row
        if findings.uncalculated:
            raise BadFileError(f"The formula in {findings.uncalculated} has no result. Open the workbook, and save it.")
        if findings.zero_formula and not self._config.trust_formula_results:
            raise BadFileError(
                f"Its formulas, from {findings.zero_formula} on, all have the result 0 and wait to be calculated. "
                'Open the workbook in Excel, and save it. If 0 is right, set "trustFormulaResults" to true.'
            )

    def _data_rows(self, rows: Iterator[SheetRow]) -> Iterator[SheetRow]:
        if self._merged and self._config.merged_cells != "first":
            rows = self._filled_down(rows)
        for line, cells in rows:
            limits.check_columns(len(cells))
            if line in self._findings.hidden_lines:
                if self._config.hidden_rows == "skip":
                    continue
                self._first_hidden_line = self._first_hidden_line or line
            yield line, cells

    def _filled_down(self, rows: Iterator[SheetRow]) -> Iterator[SheetRow]:
        """Gives a merged cell's value to each row that it spans. A row with no value of its own is still no row."""
        starting = defaultdict(list)
        for one in self._merged:
            starting[one.first_line].append(one)
        spanning: list[tuple[MergedCells, str]] = []
        for line, cells in rows:
            spanning = [(one, value) for one, value in spanning if one.last_line >= line]
            for one, value in spanning:
                if _cell(cells, one.first_column) is None:
                    put(cells, one.first_column, value)
                    if isinstance(value, Typed) and "-" not in value[1:] and not self._first_repeated_number:
                        self._first_repeated_number = cell_name(one.first_line, one.first_column)
            spanning += [(one, own) for one in starting.get(line, ()) if (own := _cell(cells, one.first_column))]
            yield line, cells

    def cells(self, span: FileSpan | None) -> Iterator[CellBlock]:
        header, nulls = self._header.row, self._config.null_values
        while rows := list(islice(self._body, max(_CELLS_AT_ONCE // len(header.cells), 1))):
            width = max(len(header.cells), *(len(cells) for _, cells in rows))
            lines = [line for line, _ in rows]
            columns = list(zip(*(_padded(cells, width) for _, cells in rows), strict=True))
            for at, values in enumerate(columns):
                if Code in map(type, values) and self._takes_numbers(at):
                    values = columns[at] = tuple(one.as_number() if type(one) is Code else one for one in values)
                self._typed[at] += [line for line, value in zip(lines, values, strict=True) if type(value) is Typed]
            arrays = [with_nulls(pa.array(values, pa.string()), nulls) for values in columns]
            yield CellBlock(arrays, pa.array(lines, pa.int64()))

    def _takes_numbers(self, at: int) -> bool:
        return bool(self.source and at in self._name_at and self.source.holds_numbers(self._name_at[at]))

    def batches(self, span: FileSpan | None = None) -> Iterator[pa.RecordBatch]:
        for batch in super().batches(span):
            yield with_typed_cells(batch, {name: self._typed[at] for at, name in self._name_at.items()})
            # Rows that may be a footer are held back, so a batch can end before the last row that was read.
            for lines in self._typed.values() if len(batch) else ():
                del lines[: bisect(lines, batch[POSITION][-1].as_py())]

    def gather_warnings(self) -> Sequence[str]:
        """Reads the rest of a sheet that may have something to report."""
        if self._merged or self._sheet.may_have_findings():
            for _ in self._body:
                pass
        found = [
            f"{error} is read as NULL in {first if count == 1 else f'{count:,} cells, from {first} on'}. "
            'If that is right, list it in "nullValues".'
            for error, (first, count) in self._findings.errors.items()
            if error not in (self._config.null_values or ())
        ]
        if self._first_hidden_line and not self._config.hidden_rows:
            found.append(
                f"Rows that are hidden or filtered out are loaded too, from row {self._first_hidden_line:,} on. "
                'Set "hiddenRows" to "load" or "skip".'
            )
        if self._first_repeated_number and not self._config.merged_cells:
            found.append(
                f"The number in the merged cell {self._first_repeated_number} is loaded into each row that it spans, "
                'so a sum counts it several times. Set "mergedCells" to "repeat" or "first".'
            )
        return [*self.warnings, *found]


def filled_sheets(stream: IO[bytes]) -> list[str]:
    with _workbook_errors():
        return [sheet.name for sheet in _sheets(stream, "utf-8") if sheet.is_visible and _has_cells(sheet)]


def _sheets(stream: IO[bytes], encoding: str) -> list[Sheet]:
    start = first_bytes(stream)
    if OLD_EXCEL.match(start):
        # No other kind of workbook needs xlrd.
        from pipelines.files.formats.workbooks.xls import XlsBook

        return XlsBook(stream, encoding).sheets
    if not start.startswith(ZIP):
        raise BadFileError('It is not a workbook. Remove "format", so that its content decides how it is read.')
    package = Package(zip_members(stream)[0])
    if package.has("content.xml"):
        return ods_sheets(package)
    main = package.part_of_kind("", "officeDocument", "xl/workbook.xml")
    if main is None or main.startswith(("word/", "ppt/", "visio/")):
        raise BadFileError("It is a Word, PowerPoint or other zipped file, not a workbook. Export its data as .xlsx.")
    return (XlsbBook if main.endswith(".bin") else XlsxBook)(package, main).sheets


def _chosen(sheets: list[Sheet], wanted: str | int | None) -> Sheet:
    if not sheets:
        raise BadFileError("It has no sheet of cells.")
    if isinstance(wanted, int) and wanted <= len(sheets):
        return sheets[wanted - 1]
    if wanted is not None:
        by_name = {sheet.name: sheet for sheet in sheets}
        if found := names.find(str(wanted), by_name):
            return by_name[found]
        raise BadFileError(f'It has no sheet of cells named "{wanted}". {names.suggest(str(wanted), by_name)}')
    filled = [sheet for sheet in sheets if sheet.is_visible and _has_cells(sheet)]
    if len(filled) > 1:
        raise BadFileError(f'It has the sheets {names.listing([sheet.name for sheet in filled])}. Set "sheet".')
    if not filled and not _has_cells(sheets[0]) and (hidden := [sheet.name for sheet in sheets if _has_cells(sheet)]):
        raise BadFileError(f'Only its hidden sheets have cells: {names.listing(hidden)}. Set "sheet".')
    return (filled or sheets)[0]


def _has_cells(sheet: Sheet) -> bool:
    return any(_filled_rows(sheet, Findings()))


def _filled_rows(sheet: Sheet, findings: Findings) -> Iterator[SheetRow]:
    last = 0
    with _workbook_errors():
        for line, cells in sheet.rows(findings):
            if not cells:
                continue
            if line > MAX_ROWS:
                raise BadFileError(f"It has more than {MAX_ROWS:,} rows, which no workbook can.")
            if line <= last:
                raise BadFileError(f"It is a damaged workbook: row {line:,} comes after row {last:,}.")
            last = line
            yield line, cells


def _cell(cells: Cells, column: int) -> str | None:
    return cells[column] if column < len(cells) else None


def _padded(cells: Cells, width: int) -> Cells:
    return cells + [None] * (width - len(cells))


@contextmanager
def _workbook_errors() -> Iterator[None]:
    """Damage can break any step of the parsing, with any class of error."""
    try:
        yield
    except Exception as error:
        if isinstance(error, SyncError | MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        raise BadFileError(
            f"It is a damaged workbook ({type(error).__name__}: {quotable(str(error).rstrip('.'))}). "
            "If Excel can open it, save it again as .xlsx."
        ) from None
