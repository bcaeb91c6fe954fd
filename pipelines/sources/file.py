"""Reads a set of files as one table."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import IO, Protocol

import pyarrow as pa

from pipelines.common import compute as pc
from pipelines.common import names
from pipelines.common.hiding import is_hiding, up_to_unknown_quote
from pipelines.config.files import FileConfig
from pipelines.config.transformers import protected_outputs
from pipelines.errors import BadFileError, SyncError, UnknownColumnError
from pipelines.files import limits
from pipelines.files.formats.base import POSITION, TableFile
from pipelines.files.formats.column_names import loose_name, matches
from pipelines.files.formats.json import JsonLinesFile
from pipelines.files.formats.registry import file_errors, table_file
from pipelines.files.formats.rows.data_rows import HeadedFile, SourceContext
from pipelines.files.paths import StoragePath
from pipelines.sources.base import Part, Piece, Source, Split
from pipelines.sources.expected_columns import ExpectedColumns
from pipelines.sources.file_columns import FileColumns, require_same
from pipelines.sources.file_names import NameMatcher, partitions_of
from pipelines.sources.inference import TextDecoder, in_planned_formats
from pipelines.values.types import Column

_IGNORED_PREFIXES = (".", "~$", "_")
_MOST_WARNINGS = 10


class FileSet(Protocol):
    """Gives the bytes of a source's files."""

    # Another process can read a span of a file.
    can_split: bool

    def pieces(self) -> list[Piece]:
        """Lists each file as one whole piece."""

    def name_of(self, piece: Piece) -> str: ...

    def reading(self, piece: Piece) -> AbstractContextManager[IO[bytes]]: ...


class StoredFiles:
    can_split = True

    def __init__(self, path: StoragePath, literal_start: str = "", name: str | None = None) -> None:
        """With a `name`, the path is no glob, but one file that messages call by that name."""
        self._path, self._literal_start, self._name = path, literal_start, name

    def pieces(self) -> list[Piece]:
        files = [self._path] if self._name else self._path.matches(self._literal_start)
        files = [file for file in files if file == self._path or not file.name.startswith(_IGNORED_PREFIXES)]
        if len(files) > limits.FILES:
            raise SyncError(f"{self._path} matches more than {limits.FILES:,} files, which is the limit.")
        pieces = [Piece(file.path, str(stamp)) for file in files if (stamp := file.stamp())]
        if not pieces:
            raise SyncError(f"There is no file at {self._path}.")
        return pieces

    def name_of(self, piece: Piece) -> str:
        return self._name or piece.path.removeprefix(f"{self._literal_start}/" if self._literal_start else "")

    @contextmanager
    def reading(self, piece: Piece) -> Iterator[IO[bytes]]:
        path = replace(self._path, path=piece.path)

        def check() -> None:
            if str(path.stamp()) != piece.stamp:
                raise SyncError(f"{self.name_of(piece)} changed during the run. Run again once it is complete.")

        check()
        try:
            with path.reading() as stream:
                yield stream
        except BadFileError:
            # A file that is being rewritten only looks cut off.
            check()
            raise
        check()


class FileSource(Source):
    def __init__(
        self,
        name: str,
        files: FileSet,
        config: FileConfig,
        expect: Callable[[], ExpectedColumns],
        *,
        inferring: bool = True,
    ) -> None:
        self.name, self.engine = name, TextDecoder()
        self._files, self._config, self._expect, self._inferring = files, config, expect, inferring
        self._pieces: list[Piece] = []
        self._interrupted = False

    @contextmanager
    def _opened(self, piece: Piece, known: Sequence[str]) -> Iterator[TableFile]:
        name = self._files.name_of(piece)

        @contextmanager
        def reopen() -> Iterator[TableFile]:
            with self._files.reading(piece) as stream:
                yield table_file(stream, name, self._config, known)

        source = SourceContext(
            reopen,
            rejects_text_in=lambda column: self._expect().rejects_text_in(column),
            holds_numbers=lambda column: self._expect().holds_numbers(column),
        )
        header: list[str] = []
        with (
            self._files.reading(piece) as stream,
            file_errors(name, self._config.encoding),
            _hiding_data(header, known),
        ):
            file = table_file(stream, name, self._config, known, source)
            if not isinstance(file, HeadedFile) and (settings := self._config.row_settings):
                raise BadFileError(f'"{settings[0]}" is only for CSV, Excel and fixed-width files. Leave it out.')
            header += file.names if is_hiding() else ()
            yield file

    def _until_interrupted(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if self._interrupted:
                raise SyncError("The read was stopped.")
            yield batch

    def columns(self) -> list[Column]:
        self._pieces = self._files.pieces()
        found = self._surveyed(FileColumns(self._config, self._expect(), inferring=self._inferring))
        if found.is_outdated:
            found = self._surveyed(found.again())
        columns = found.columns()
        self.warnings, self.absent = found.warnings, found.absent
        self._refuse_renamed_key(columns)
        return columns

    def _surveyed(self, found: FileColumns) -> FileColumns:
        for piece in self._pieces:
            with self._opened(piece, found.known) as file:
                self._require_protected(self._files.name_of(piece), file)
                found.add(self._files.name_of(piece), file, self._until_interrupted(file.batches()))
        return found

    def _require_protected(self, name: str, file: TableFile) -> None:
        """Without such a column the header may be a row of data, so no message lists the names that the file has."""
        if not (isinstance(file, HeadedFile) and file.names):
            return
        expected = self._expect()
        given = set(map(loose_name, file.names))
        if lacking := [column for column in expected.protected if loose_name(column) not in given]:
            raise self._lost(lacking[0], f"{name} has no such column. Check its header, and the name in the config.")
        # Only a function knows its own input, so any name that the config or the last load has must do.
        hidden = protected_outputs(expected.transformers)
        if hidden and given.isdisjoint(map(loose_name, [*expected.names, *expected.remembered])):
            cause = f'the header of {name} has no known column, and may be data. If it is right, set "columns".'
            raise self._lost(min(hidden), cause)

    def _refuse_renamed_key(self, columns: Sequence[Column]) -> None:
        """Records may leave a key out, which gives NULL. But a new key beside it may have its values."""
        expected = self._expect()
        known = {name.casefold() for name in (*expected.remembered, *expected.names)}
        new = [one.name for one in columns if one.name.casefold() not in known and expected.is_loaded(one.name)]
        absent = set(map(loose_name, self.absent))
        if new and (lacking := [column for column in expected.protected if loose_name(column) in absent]):
            cause = f"no record has it, and the new {names.listing(new)} may have its values."
            raise self._lost(lacking[0], f'{cause} Protect the new column too, or else declare it in "columns".')

    @staticmethod
    def _lost(column: str, cause: str) -> UnknownColumnError:
        return UnknownColumnError(f'Column "{column}" is protected by hash or mask, but {cause}', column)

    def split(self, column: str | None, candidates: Sequence[str], rows: int) -> Split:
        known = self._expect().names
        pieces = []
        for piece in self._pieces if self._files.can_split else ():
            with self._opened(piece, known) as file:
                pieces += [replace(piece, span=span) for span in file.spans(rows)] or [piece]
                # Cutting a file into spans reads all of it, which `columns` need not have done.
                unseen = [one for one in file.warnings if not any(one in shown for shown in self.warnings)]
                if len(self.warnings) < _MOST_WARNINGS:
                    self.warnings = [*self.warnings, *(f"{self._files.name_of(piece)}: {one}" for one in unseen)]
        size = f", in parts of about {rows:,} rows" if len(pieces) > len(self._pieces) else ", whole"
        return Split(names.counted(len(self._pieces), "file") + size, pieces=pieces)

    def batches(self, columns: Sequence[Column], part: Part | None, rows: int) -> Generator[pa.RecordBatch]:
        planned = [column.name for column in columns]
        for piece in [part] if isinstance(part, Piece) else self._files.pieces():
            with self._opened(piece, planned) as file:
                for batch in self._as_planned(self._files.name_of(piece), file, piece, columns):
                    yield from (batch[start : start + rows] for start in range(0, len(batch), rows))
                self.rows_left_out += file.rows_left_out
                if file.row_warning:
                    self.row_warnings = [*self.row_warnings, (self._files.name_of(piece), file.row_warning)]

    def _as_planned(
        self, name: str, file: TableFile, piece: Piece, columns: Sequence[Column]
    ) -> Iterator[pa.RecordBatch]:
        planned, sparse = [column.name for column in columns], isinstance(file, JsonLinesFile)
        types = {column.name: column.type for column in columns}
        folders = {} if self._config.hive_partitioning is False else partitions_of(name)
        partitions = {column: folders[own] for own, column in matches(folders, planned).items() if column in planned}
        column_of: dict[str, str] = {}
        for batch in self._until_interrupted(file.batches(piece.span)):
            if len(column_of) != len(file.names):
                matcher = self._matcher(file.names, planned)
                column_of = matcher.for_keys(file.names) if sparse else matcher.for_header(file.names)
                require_same([*column_of.values(), *partitions], planned, "the run's plan", sparse=sparse)
            batch = in_planned_formats(batch, {own: types[column] for own, column in column_of.items()})
            arranged = _in_planned_order(batch, _by_column(batch, column_of, file), partitions, planned)
            yield arranged.replace_schema_metadata({POSITION: f"{name}, {file.position_name}"})

    def _matcher(self, given: Sequence[str], planned: Sequence[str]) -> NameMatcher:
        """A download that is fetched again may have other names than at the plan, and those must not pass for them."""
        learned: set[str] = set()
        if not set(given) <= set(planned):
            expected = self._expect()
            learned = expected.learned | (set(planned) - set(expected.names))
        return NameMatcher(planned, learned, merges=self._config.merge_similar_keys)

    def interrupt(self) -> None:
        self._interrupted = True


@contextmanager
def _hiding_data(header: Sequence[str], expected: Sequence[str]) -> Iterator[None]:
    """A reader quotes the names in the header, which are values if it has taken the wrong row for that."""
    try:
        yield
    except BadFileError as error:
        if is_hiding() and set(map(loose_name, header)).isdisjoint(map(loose_name, expected)):
            known = {*map(loose_name, [*expected, *FileConfig.model_fields, "utf-16"]), "\\t"}

            def is_known(text: str) -> bool:
                # The advice for a repeated name numbers it, and gives its position.
                unnumbered = re.sub(r"_\d{1,2}$|^\d{1,2}$", "", text)
                return len(unnumbered) <= 1 or not known.isdisjoint(map(loose_name, (text, unnumbered)))

            error.args = (up_to_unknown_quote(str(error), is_known),)
        raise


def _by_column(batch: pa.RecordBatch, column_of: Mapping[str, str], file: TableFile) -> dict[str, pa.Array]:
    given: dict[str, pa.Array] = {}
    for own, name in column_of.items():
        values = batch[own]
        if name in given:
            if (row := pc.index(pc.not_equal(given[name], values), True).as_py()) >= 0:
                keys = names.listing([key for key, column in column_of.items() if column == name])
                raise BadFileError(
                    f"{file.position_name.capitalize()} {batch[POSITION][row].as_py():,} has different values in "
                    f'{keys}, which "mergeSimilarKeys" takes as one column. List each in "columns" to keep them apart.'
                )
            values = pc.coalesce(given[name], values)
        given[name] = values
    return given


def _in_planned_order(
    batch: pa.RecordBatch, given: Mapping[str, pa.Array], partitions: Mapping[str, str | None], planned: Sequence[str]
) -> pa.RecordBatch:
    columns = [
        given[name] if name in given else pa.repeat(pa.scalar(partitions.get(name), pa.string()), len(batch))
        for name in planned
    ]
    return pa.record_batch([*columns, batch[POSITION]], [*planned, POSITION])
