"""A batch on its way through the transformers, with the reason for each rejected row, and a checksum of rows."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from pipelines.common import compute as pc
from pipelines.values.errors import Conversion, ConversionFailure, Doubt, show, try_convert
from pipelines.values.types import Column, ColumnType

HIDDEN = "a hidden value"
_LONGEST_SAMPLE = 200


class RowError(NamedTuple):
    column: str | None
    reason: str


@dataclass
class InvalidValues:
    """The values of one column that a step has replaced by NULL, as onInvalid asks."""

    column: str
    # These are all of the column's values before the step, or None if no message may quote them.
    values: pa.Array | None
    failures: list[ConversionFailure]
    context: str
    # A function may add, remove or move rows. These say whether the failures' row numbers hold in the source's batch,
    # and in the rows as they are now.
    numbered_as_source: bool
    numbered_as_now: bool = True

    def text(self, row: int) -> str | None:
        if self.values is None:
            return None
        value = _python_value(self.values[row])
        return (rf"\x{value.hex()}" if isinstance(value, bytes) else str(value))[:_LONGEST_SAMPLE]


@dataclass
class Rows:
    """A bad value becomes NULL and its row stays, so that the row's key is known when it is set aside."""

    columns: dict[str, pa.Array]
    rejected: dict[int, RowError] = field(default_factory=dict)
    # For each column, these are the rows whose NULL stands for a bad value.
    nulled: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    # This is False once a step may have added, removed or moved rows, so that a row's number is not its source row's.
    aligned: bool = True
    # No message may quote the values of these columns, because messages are stored in the destination.
    hidden: Collection[str] = ()
    # A bad value in one of these columns rejects its row in spite of onInvalid. Each has the reason for that.
    null_refusals: Mapping[str, str] = field(default_factory=dict)
    invalid: list[InvalidValues] = field(default_factory=list)
    # What hash and mask gave for the source's rows, and the rows whose input was bad. A rejected row is stored with it.
    protected_results: dict[str, tuple[pa.Array, set[int]]] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Rows":
        return cls(dict(zip(batch.schema.names, batch.columns, strict=True)))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def batch(self) -> pa.RecordBatch:
        return pa.RecordBatch.from_pydict(self.columns)

    def converted(self, name: str, conversion: Conversion, context: str, *, or_null: bool = False) -> pa.Array:
        """Gives the column after the conversion. `context` ends the sentence that reports a bad value.

        With `or_null`, a bad value does not cost its row.
        """
        values = self.columns[name]
        result, failures = try_convert(conversion, values)
        tolerated = []
        for failure in failures:
            row, reason = failure
            self.nulled[name].add(row)
            if or_null and name not in self.null_refusals and not isinstance(reason, Doubt):
                tolerated.append(failure)
                continue
            # A reason may go on with a sentence of advice.
            fault, stop, advice = reason.partition(". ")
            message = f'column "{name}" holds {self.shown(name, row)}, which {fault}{context}{stop}{advice}'
            if or_null and name in self.null_refusals:
                message += f". onInvalid cannot make it NULL, because {self.null_refusals[name]}"
            self.reject(row, name, message)
        if tolerated:
            shown = None if name in self.hidden else values
            self.invalid.append(InvalidValues(name, shown, tolerated, context, self.aligned))
        return result

    def shown(self, name: str, row: int) -> str:
        return HIDDEN if name in self.hidden else show(_python_value(self.columns[name][row]))

    def decode(
        self,
        columns: Iterable[Column],
        decoder: Callable[[pa.Array, ColumnType], pa.Array],
        or_null: Collection[str] = (),
    ) -> None:
        """Gives a source's raw values their types. In the columns `or_null`, a bad value does not cost its row."""
        for column in columns:
            decoding = partial(lambda kind, values: decoder(values, kind), column.type)
            decoded = self.converted(column.name, decoding, f" ({column.type})", or_null=column.name in or_null)
            self.columns[column.name] = decoded
            if column.type.spelling and column.type.spelling.required:
                for row in pc.indices_nonzero(decoded.is_null()).to_pylist():
                    self.reject(row, column.name, f'column "{column.name}" is empty, but must have a value')

    def rename(self, new_names: Mapping[str, str]) -> None:
        self.columns = {new_names.get(name, name): values for name, values in self.columns.items()}
        self.nulled = defaultdict(set, {new_names.get(name, name): rows for name, rows in self.nulled.items()})

    def lose_alignment(self) -> None:
        """Call it after a step that may have added, removed or moved rows."""
        self.aligned = False
        if not self.rejected:
            self.nulled.clear()
        for invalid in self.invalid:
            invalid.numbered_as_now = False

    def reject(self, row: int, column: str, reason: str) -> None:
        self.rejected.setdefault(row, RowError(column, reason))


def _python_value(value: pa.Scalar) -> object:
    try:
        return value.as_py()
    except (OverflowError, ValueError):  # a date or a fraction that Python cannot hold
        return value.cast(pa.string()).as_py()


class RowChecksum:
    """Hashes every value in order, with the same result however the rows are cut into batches."""

    def __init__(self, columns: int) -> None:
        self.rows = 0
        self._digests = [(hashlib.sha256(), hashlib.sha256()) for _ in range(columns)]

    def add(self, batch: pa.RecordBatch) -> None:
        self.rows += len(batch)
        for values, (lengths, content) in zip(batch.columns, self._digests, strict=True):
            data = values if pa.types.is_binary(values.type) else values.cast(pa.string()).cast(pa.binary())
            sizes = pc.binary_length(data).fill_null(-1)
            packed = pc.binary_join_element_wise(data.fill_null(b""), b"", b"")
            lengths.update(memoryview(sizes.buffers()[1])[sizes.offset * 4 : (sizes.offset + len(sizes)) * 4])
            content.update(memoryview(packed.buffers()[2] or b"")[: packed.total_values_length])

    def hexdigest(self) -> str:
        return hashlib.sha256(b"".join(digest.digest() for pair in self._digests for digest in pair)).hexdigest()
