"""Finds the keys that differ in the source and become one key of the table, such as 'A' and ' A' under trim."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.config.transformers import CastConfig, HashConfig, JdeDateConfig, JdeTimestampConfig, TrimConfig
from pipelines.destinations.keys import describe_key
from pipelines.errors import SyncError
from pipelines.operations.sync.changes.keys import SourceKeys
from pipelines.transformers.base import Transformer
from pipelines.values.convert import as_text
from pipelines.values.types import TEMPORAL, Column, ColumnType, Kind

_FIXED_WIDTH = re.compile(r"n?char(acter)?\(", re.IGNORECASE)
_SEPARATOR, _NULL = b"\x1f\0", b"\0null"
# Hashes wait in this many files, of which one at a time is in memory.
_FILES = 32
KEYS_IN_MEMORY = 500_000


def conversion_can_merge(keys: SourceKeys) -> bool:
    """Says whether a transformer, or the type of the table's column, can turn two keys into one."""
    given = {column.name: column.type for column in keys.chain.output}
    return any(_step_can_merge(step, column) for step in keys.chain.transformers for column in step.reads) or any(
        _type_can_merge(given[one.source], one.column.type) for one in keys.mapping.placements
    )


def has_several_forms(column: Column, *, loosely_typed: bool) -> bool:
    """Says whether the source can write one value in two ways, such as 1.0 and 1.00, which have different hashes."""
    kind = column.type.kind
    if loosely_typed and (kind in TEMPORAL or kind in (Kind.BOOLEAN, Kind.UUID)):
        return True
    # Oracle's NUMBER has no scale either, but it keeps no zeros at its end.
    has_any_scale = kind is Kind.DECIMAL and column.type.size is None and column.type.native.upper() != "NUMBER"
    return has_any_scale or kind is Kind.FLOAT


def _step_can_merge(step: Transformer, column: Column) -> bool:
    match config := step.config:
        case TrimConfig():
            only_padding = config.side == "right" and _is_fixed_width(column.type)
            return not only_padding or (config.empty_as_null and column.nullable)
        case CastConfig():
            target = next(one.type for one in step.output if one.name == column.name)
            return bool(config.round or config.truncate or config.timezone) or _type_can_merge(column.type, target)
        case HashConfig():
            return column.type.kind is Kind.ANY
        case JdeTimestampConfig():
            return True
        case JdeDateConfig() if column.nullable:
            # Both 0 and NULL give NULL.
            return True
    return column.type.kind in (Kind.TEXT, Kind.ANY)


def _type_can_merge(given: ColumnType, target: ColumnType) -> bool:
    if given.kind is Kind.TEXT and target.kind is Kind.TEXT:
        return _is_fixed_width(target) and not _is_fixed_width(given)
    return given.kind is Kind.ANY or (given.kind is Kind.TEXT and target.kind is not Kind.ANY)


def _is_fixed_width(declared: ColumnType) -> bool:
    """SQLite takes any name for a type, and pads nothing."""
    return declared.engine != "sqlite" and bool(_FIXED_WIDTH.match(declared.native))


def table_keys(keys: SourceKeys, batch: pa.RecordBatch) -> list[bytes | None]:
    """Gives bytes that are equal where the table's keys are, and None for a key that does not fit."""
    rows = keys.shaped(batch)
    parts = [_comparable(rows.columns[column.name], column.type) for column in keys.mapping.columns]
    found = pc.binary_join_element_wise(*parts, _SEPARATOR, null_handling="replace", null_replacement=_NULL).to_pylist()
    for row in rows.rejected:
        found[row] = None
    return list(found)


def _comparable(values: pa.Array, target: ColumnType) -> pa.Array:
    """A value that goes in as it was read is still in the source's text."""
    if pa.types.is_binary(values.type):
        return values
    text = as_text(values)
    if target.kind in (Kind.DECIMAL, Kind.FLOAT):
        text = pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
        text = pc.replace_substring_regex(text, "^-0$", "0")
    elif _is_fixed_width(target):
        text = pc.ascii_rtrim(text, " ")
    elif target.kind is Kind.ANY and pa.types.is_string(values.type):
        text = pc.binary_join_element_wise("'", text, "")
    return text.cast(pa.binary())


def refuse_merged_keys(keys: SourceKeys, every_key: Callable[[], Iterable[pa.RecordBatch]]) -> None:
    """Reads the source's keys once for their hashes, and again only if some hash occurs twice."""
    for repeated in _repeated_hashes(table_keys(keys, batch) for batch in every_key()):
        first: dict[bytes, dict[str, object]] = {}
        for batch in every_key():
            numbered = enumerate(table_keys(keys, batch))
            found = {at: key for at, key in numbered if key is not None and hash(key) in repeated}
            own = batch.take(pa.array(list(found), pa.int64())).to_pylist()
            for key, one in zip(found.values(), own, strict=True):
                if repr(other := first.setdefault(key, one)) != repr(one):
                    raise SyncError(
                        f"The source has the keys {describe_key(other)} and {describe_key(one)}, which become one key "
                        f"of {keys.mapping.table}, so checksum could not tell which row to keep. "
                        "Make them equal in the query, leave one out, or add a column to matchColumns."
                    )


def _repeated_hashes(batches: Iterable[list[bytes | None]]) -> Iterator[set[int]]:
    """Yields them in sets of a size that memory can hold."""
    repeated: set[int] = set()
    with ExitStack() as stack:
        files = [stack.enter_context(TemporaryFile()) for _ in range(_FILES)]
        for batch in batches:
            hashes = pa.array([hash(key) for key in batch if key is not None], pa.int64())
            numbers = pc.bit_wise_and(hashes, _FILES - 1)
            for number, file in enumerate(files):
                if len(own := hashes.filter(pc.equal(numbers, number))):
                    file.write(own.buffers()[1][: own.type.byte_width * len(own)])
        for file in files:
            rows = file.tell() // pa.int64().byte_width
            file.seek(0)
            counts = pc.value_counts(pa.Array.from_buffers(pa.int64(), rows, [None, pa.py_buffer(file.read())]))
            repeated.update(counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist())
            if len(repeated) > KEYS_IN_MEMORY:
                yield repeated
                repeated = set()
    yield from [repeated] if repeated else []
