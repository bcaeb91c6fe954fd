"""Works out the type of each text column and the format of its values, and warns of what its user may not expect."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from pipelines.common import compute as pc
from pipelines.common import names
from pipelines.config.files import ValuesConfig
from pipelines.errors import BadFileError
from pipelines.files.formats.base import POSITION, STRINGS, TableFile, UsualMark, typed_cells
from pipelines.sources.expected_columns import ExpectedColumns, WantedColumn
from pipelines.sources.text_formats import FormatChooser
from pipelines.values import text_parser
from pipelines.values.dates import MONTH_FIRST
from pipelines.values.errors import show
from pipelines.values.inference import MOMENT, NUMBER, Cells, Place, TypeEvidence
from pipelines.values.rows import HIDDEN
from pipelines.values.text_parser import OTHER_MARK
from pipelines.values.types import DATES, NUMBERS, Column, ColumnType, Kind, TextFormat

_NULL_WORD = re.compile(r"(?i)#?n[./]?a\.?|nan|nat|<na>|\(?null\)?|none|nil|\\N|[-.?\u2013\u2014]+|0000-00-00[ 0:]*")
_FULL_WIDTH_NUMBER = re.compile(r"[\uff0b-\uff0e\uff10-\uff19.,-]*[\uff10-\uff19]")
_SIGN = "[$%\u00a3\u00a5\u20a0-\u20bf]"
_DIGITS = r"[\s(-]*\d[\d\s.,']*"
_AMOUNT = re.compile(rf"[(-]?{_SIGN}{_DIGITS}\)?|{_DIGITS}{_SIGN}\)?")
_DECLARE = 'give its type in "columns"'
_STAYS_TEXT = "Once a table has the column as text, change its type there too."


class TextDecoder:
    loosely_typed = False

    def decode(self, values: pa.Array, column_type: ColumnType) -> pa.Array:
        return text_parser.read(values, column_type)


def in_planned_formats(batch: pa.RecordBatch, types: Mapping[str, ColumnType]) -> pa.RecordBatch:
    """Rewrites a reader's true numbers and dates so that the format of their column's text cannot alter them."""
    for at, name in enumerate(batch.schema.names):
        if (is_typed := typed_cells(batch, name)) is not None and (text_format := types[name].spelling):
            text = pc.if_else(is_typed, text_parser.typed_as_text(batch[at], text_format), batch[at])
            batch = batch.set_column(at, name, text)
    return batch


def _place(file: str, unit: str, positions: pa.Array, row: int) -> Place:
    return Place(file, f"{unit} {positions[row].as_py():,}")


def with_shared_formats(reads: Sequence[Sequence[Column]]) -> list[Column]:
    """Gives the first read's columns, less what its file showed of a format and those of the others did not."""
    shared = []
    for column, *others in zip(*reads, strict=True):
        text_format = column.type.spelling
        for other in (one.type.spelling for one in others):
            if text_format and other:
                text_format = replace(
                    text_format,
                    decimal_mark=other.decimal_mark if other.decimal_mark == text_format.decimal_mark else "",
                    presumed=text_format.presumed or other.presumed,
                    date_format=other.date_format if other.date_format == text_format.date_format else "",
                    doubts_zeros=text_format.doubts_zeros or other.doubts_zeros,
                    has_typed_cells=text_format.has_typed_cells or other.has_typed_cells,
                )
        shared.append(replace(column, type=replace(column.type, spelling=text_format)))
    return shared


class ColumnInference:
    # After `columns`, these sentences say what its user may not expect. The source adds the name of the file.
    warnings: Sequence[str] = ()

    def __init__(self, config: ValuesConfig, expected: ExpectedColumns, *, inferring: bool = True) -> None:
        """Without `inferring`, a column of no known type is text, and known types keep their sizes."""
        self._config, self._expected, self._inferring = config, expected, inferring
        self._protected = expected.protected
        self._wanted: dict[str, WantedColumn | None] = {}
        self._evidence: dict[str, TypeEvidence] = {}
        self._with_typed_cells: set[str] = set()
        self._files: list[str] = []
        self._rows = 0
        # The files' formats and separators suggest these decimal marks.
        self.usual_marks: set[UsualMark] = set()

    def _evidence_for(self, name: str) -> TypeEvidence:
        if name not in self._evidence:
            wanted = self._expected.wanted(name)
            if wanted is None and not self._inferring:
                wanted = WantedColumn(ColumnType(Kind.TEXT))
            self._wanted[name] = wanted
            evidence = TypeEvidence(wanted.type.kind if wanted else None, self._config.date_format_of(name))
            # A type that was itself inferred is no evidence, and a cast may be there to round.
            is_firm = bool(wanted and not wanted.as_text and not self._is_inferred(name))
            evidence.is_whole = is_firm and evidence.known is Kind.INTEGER
            self._evidence[name] = evidence
        return self._evidence[name]

    def _is_inferred(self, name: str) -> bool:
        wanted = self._wanted[name]
        return wanted is None or (not wanted.declared and self._expected.remembered.get(name, False))

    def _chooser(self) -> FormatChooser:
        return FormatChooser(self._config, self._evidence, self.usual_marks)

    def examine(self, batches: Iterable[pa.RecordBatch], name: str, file: TableFile, *, whole: bool = False) -> None:
        """Reads a file's batches for as long as later rows can matter."""
        self._files.append(name)
        self.usual_marks.add(file.usual_mark)
        for batch in batches:
            self._rows += len(batch)
            for field, values in zip(batch.schema, batch.columns, strict=True):
                if field.name != POSITION and pa.types.is_string(values.type):
                    if (is_typed := typed_cells(batch, field.name)) is not None:
                        self._with_typed_cells.add(field.name)
                    place = partial(_place, name, file.position_name, batch[POSITION])
                    cells = Cells(values, place, is_typed, STRINGS in (field.metadata or {}))
                    self._evidence_for(field.name).examine(cells)
            chooser = self._chooser()
            if len(batch) and not (whole or any(self._needs_more_rows(name, chooser) for name in self._evidence)):
                return

    def examine_folders(self, column: str, values: pa.Array) -> None:
        self._evidence_for(column).examine(Cells(values, lambda _: Place("", "a folder's name")))

    def _needs_more_rows(self, name: str, chooser: FormatChooser) -> bool:
        """A later value that contradicts the format is refused, which fails the run before any row is published.

        Where rows may be rejected it would not, and the rows before it would stay as they were read.
        """
        evidence, tolerates_rejects = self._evidence[name], self._expected.tolerates_rejects
        if evidence.known in DATES and not self._config.date_format_of(name):
            is_local = any(one.dates.proofs or one.dates.ambiguous for one in self._evidence.values())
            may_be_unclear = evidence.dates.ambiguous - {"."} or (is_local and not evidence.has_values)
            return tolerates_rejects or bool(may_be_unclear and not chooser.date_format(name).is_own)
        if evidence.known in NUMBERS and not self._config.decimal_mark_of(name):
            choice = chooser.decimal_mark(name)
            takes_fractions = evidence.known is not Kind.INTEGER
            has_likely_point = choice.value == "." and (not choice.presumed or chooser.is_comma_separated)
            may_be_unclear = evidence.numbers.ambiguous or (takes_fractions and not has_likely_point)
            has_proven_point = choice.value == "." and choice.lender and "," not in evidence.numbers.ambiguous
            is_settled = choice.is_own or (takes_fractions and has_proven_point)
            return tolerates_rejects or bool(may_be_unclear and not is_settled)
        return evidence.known is None

    def columns(self, given: Sequence[str]) -> list[Column]:
        untyped = [name for name in given if self._evidence_for(name).known is None]
        if untyped and self._files and not self._rows and self._expected.table is None:
            raise BadFileError(
                f"{self._files[-1]} has no row to learn the types of {names.listing(untyped)} from, so no table is "
                'created. Load a file that has rows first, or give the types in "columns".'
            )
        chooser = self._chooser()
        columns = [self._column(name, chooser) for name in given]
        unloaded = [name for name in given if not self._expected.is_loaded(name)]
        loaded = [column for column in columns if column.name not in unloaded]
        self.warnings = [warning for column in loaded for warning in self._warnings_of(column, chooser)]
        if empty := [name for name in untyped if not (self._evidence[name].has_values or name in unloaded)]:
            self.warnings.append(
                f"There is no value in {names.listing(empty)} to learn a type from, so a new column is text, and "
                'stays text when values come. For another type, give it in "columns" before the column is created.'
            )
        return columns

    def retyped(self, planned: Sequence[Column]) -> list[Column]:
        """Types a few rows of an earlier read. Where no setting decides, they keep their file's formats."""
        found = []
        for column in planned:
            name, earlier = column.name, column.type.spelling
            if earlier:
                self._evidence_for(name)
                column = self._column(name, self._chooser()) if self._wanted[name] else column
                current = column.type.spelling or earlier
                text_format = replace(
                    earlier,
                    kind=current.kind,
                    inferred=current.inferred,
                    required=current.required,
                    date_format=self._config.date_format_of(name) or earlier.date_format,
                    null_values=tuple(self._config.null_values or ()),
                    allows_exponents=current.allows_exponents,
                )
                if mark := self._config.decimal_mark_of(name):
                    text_format = replace(text_format, decimal_mark=mark, presumed=False, doubts_zeros=False)
                column = replace(column, type=replace(column.type, spelling=text_format))
            found.append(column)
        return found

    def _column(self, name: str, chooser: FormatChooser) -> Column:
        evidence, wanted = self._evidence[name], self._wanted[name]
        kind, mark = evidence.kind, chooser.decimal_mark(name)
        contradicts_mark = bool(mark.value and OTHER_MARK[mark.value] in evidence.numbers.proofs)
        if wanted is None and kind is Kind.DECIMAL and (contradicts_mark or chooser.may_be_lists(name)):
            kind = Kind.TEXT
        required, is_inferred = bool(wanted and wanted.required), self._is_inferred(name)
        has_bare = evidence.numbers.has_bare and (mark.presumed or evidence.is_whole)
        # An integer column was inferred because an earlier file had only numbers with no separator.
        had_bare = is_inferred and evidence.known is Kind.INTEGER
        text_format = TextFormat(
            kind,
            mark.value if kind in NUMBERS else self._config.decimal_mark_of(name),
            mark.presumed,
            chooser.date_format(name).value,
            inferred=is_inferred,
            required=required,
            doubts_zeros=not mark.is_own and (has_bare or had_bare),
            has_typed_cells=kind in NUMBERS and name in self._with_typed_cells,
            allows_exponents=_allows_exponents(kind, wanted),
            is_protected=bool(self._expected.find(name, self._protected)),
        )
        if kind in (Kind.OTHER, Kind.ANY) or (wanted and wanted.as_text and self._inferring):
            return Column(name, ColumnType(Kind.TEXT, spelling=text_format), not required, name)
        plain = ColumnType(kind, 64 if kind in (Kind.INTEGER, Kind.FLOAT) else None)
        if wanted and (wanted.declared or not self._inferring):
            plain = ColumnType(kind, wanted.type.size, wanted.type.scale)
        return Column(name, replace(plain, spelling=text_format), not required, name)

    def _warnings_of(self, column: Column, chooser: FormatChooser) -> Iterator[str]:
        name, evidence = column.name, self._evidence[column.name]
        kind = column.type.spelling.kind if column.type.spelling else column.type.kind
        if kind is Kind.TEXT and evidence.known is None and (reason := self._why_text(name, chooser)):
            yield f'Column "{name}" is read as text, because {reason}. {_STAYS_TEXT}'
        if kind in NUMBERS and chooser.is_mark_doubtful(name, has_typed_cells=name in self._with_typed_cells):
            mark, ambiguous = chooser.decimal_mark(name), evidence.numbers.ambiguous
            basis = f'column "{mark.lender}" has it' if mark.lender else "it is usual in such a file"
            yield (
                f'Column "{name}" does not show whether its "{min(ambiguous)}" separates decimals or thousands. '
                f'It is read with the decimal mark "{mark.value}", because {basis}. '
                'Set "decimalMark" to confirm or correct that.'
            )
        if kind in DATES and (".", MONTH_FIRST) in evidence.dates.proofs and not self._config.date_format_of(name):
            yield (
                f'Column "{name}" has dates with dots and the month first. A file with no day above the 12th would be '
                'read with the day first. Set "dateFormat" to "MDY" to prevent that.'
            )
        if kind in DATES and evidence.dates.may_be_swapped:
            yield (
                f'Column "{name}" has date cells only up to the 12th of a month, and later days as text. The '
                "spreadsheet may have swapped day and month in the date cells. Check them against their source."
            )

    def _why_text(self, name: str, chooser: FormatChooser) -> str:
        """Gives the reason and the remedy, for a column that is nearly one of numbers, dates or booleans."""
        evidence = self._evidence[name]
        if evidence.is_all(MOMENT):
            return f"{evidence.dates.obstacle}. Correct the file, or {_DECLARE}"
        if evidence.is_all(NUMBER):
            return self._why_numbers_are_text(name, chooser)
        odd = evidence.families[NUMBER].places
        if odd and all(map(_FULL_WIDTH_NUMBER.fullmatch, odd)):
            return f"it has full-width digits. To read it as numbers, {_DECLARE}"
        if odd and all(map(_AMOUNT.fullmatch, odd)):
            example = self._odd_value(*next(iter(odd.items())))
            return f"it has a currency sign or %, as in {example}. For numbers, save the file with neither"
        noun, family = max(evidence.families.items(), key=lambda pair: (not pair[1].is_ruled_out, pair[1].fitting))
        are_nulls = all(map(_NULL_WORD.fullmatch, family.places))
        if family.is_ruled_out or not family.odd or (noun == NUMBER and evidence.numbers.has_codes):
            return ""
        if family.odd > family.fitting and not are_nulls:
            return ""
        shown = ", ".join(self._odd_value(value, place) for value, place in family.places.items())
        others = f"its other values are {noun}, but it also has" if family.fitting else "it has nothing but"
        return f'{others} {shown}. List what means NULL in "nullValues", or {_DECLARE}'

    def _why_numbers_are_text(self, name: str, chooser: FormatChooser) -> str:
        evidence = self._evidence[name]
        if evidence.has_strings or evidence.numbers.has_codes:
            return ""
        if evidence.number_obstacle:
            return f"{evidence.number_obstacle}. To read it as numbers, {_DECLARE}"
        if chooser.may_be_lists(name):
            return f'its commas could separate the items of a list. For numbers, set "decimalMark" or {_DECLARE}'
        if evidence.numbers.marks:
            return 'its numbers do not have the decimal mark that is set. Give it its own in "decimalMark"'
        if evidence.numbers.proofs or evidence.numbers.has_gaps:
            return f"its digits are in groups, as those of a code may be. To read it as numbers, {_DECLARE}"
        return ""

    def _odd_value(self, value: str, place: Place) -> str:
        where = f"{place.file}, {place.position}" if place.file and len(self._files) > 1 else place.position
        return f"{HIDDEN if self._expected.hides_values else show(value)} ({where})"


def _allows_exponents(kind: Kind, wanted: WantedColumn | None) -> bool:
    """A column of whole numbers may hold ids, whose digits 1.23457E+15 has lost. To declare a decimal allows it."""
    if kind is Kind.DECIMAL and wanted and not wanted.declared:
        return wanted.type.size is None or wanted.type.scale > 0
    return kind is not Kind.INTEGER
