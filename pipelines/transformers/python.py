"""Calls the user's own function, which takes an Arrow batch and returns one."""

import hashlib
import logging
import sys
import traceback
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipelines.common import compute as pc
from pipelines.common import names
from pipelines.common.redaction import redact
from pipelines.config.transformers import PythonConfig
from pipelines.errors import SyncError
from pipelines.transformers.base import Transformer
from pipelines.values.convert import convert, empty_array, plain_layout, type_of
from pipelines.values.rows import Rows
from pipelines.values.types import Column, ColumnType, Kind

log = logging.getLogger(__name__)


def import_function(path: str, folder: Path) -> Callable[..., Any]:
    module, _, name = path.replace(":", ".").rpartition(".")
    invalidate_caches()
    # The folder goes last on the path, so that the user's modules find each other and hide none of ours.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    beside_config = PathFinder.find_spec(module.partition(".")[0], [str(folder)])
    try:
        function = getattr(import_module(f"{_package_for(folder)}.{module}" if beside_config else module), name)
    except (Exception, SystemExit) as error:
        reason = str(error).replace(f"{_package_for(folder)}.", "")
        raise SyncError(redact(f"Cannot import {path}: {type(error).__name__}: {reason}")) from None
    if not callable(function):
        raise SyncError(f"{path} is not a function.")
    return function  # type: ignore[no-any-return]


def _package_for(folder: Path) -> str:
    """Makes the config's folder a package with a private name, since the user's module may be named like ours."""
    name = f"_tablesync_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = module_from_spec(spec)
    return name


class PythonFunction(Transformer):
    decides_rows = True
    # Not even the log may have the text of its exceptions then.
    sees_protected_values = False

    def __init__(self, config: PythonConfig, columns: Sequence[Column], folder: Path) -> None:
        super().__init__(config, columns)
        self.name = config.function
        # The jobs and runs of a process share the config, and the function may change a list that it is given.
        self._function = partial(import_function(config.function, folder), **deepcopy(config.options))
        self.reads = list(columns)
        empty = {column.name: empty_array(_unlimited(column.type)) for column in columns}
        result = self._call(pa.RecordBatch.from_pydict(empty), " on the empty batch that tells its columns")
        self._empty_result = result
        self.output = [Column(name, self._result_type(name, values, empty.get(name))) for name, values in result]

    def _result_type(self, name: str, values: pa.Array, given: pa.Array | None) -> ColumnType:
        if given is not None and given.type == values.type:
            return _unlimited(self.input[name].type)
        result = type_of(values.type)
        if result is None:
            raise SyncError(f'{self.name} gives column "{name}" as {values.type}, which no table column can hold.')
        return result

    def deciding(self, outputs: Collection[str]) -> set[str]:
        """Any input may have a part in a column that the function adds."""
        return set(outputs) if self.input.keys() >= set(outputs) else set(self.input)

    def apply(self, rows: Rows) -> None:
        for name, column in self.input.items():
            conversion = partial(convert, target=_unlimited(column.type))
            rows.columns[name] = rows.converted(name, conversion, f" ({column.type})")
        try:
            result = self._call(rows.batch(), "", hides_message=bool(rows.hidden))
        except SyncError:
            # It may have failed on the NULL in place of a rejected value. The other rows come again without it.
            if not rows.rejected:
                raise
            result = self._empty_result
        if sorted(name for name, _ in result) != sorted(column.name for column in self.output):
            raise SyncError(
                f"{self.name} gave the columns {names.listing([name for name, _ in result])}, "
                f"but {names.listing([column.name for column in self.output])} for an empty batch."
            )
        rows.columns = dict(result)
        rows.lose_alignment()
        if rows.rejected:
            # Any NULL in the result may stem from a rejected value, and must not pass for a key.
            for name, values in result:
                rows.nulled[name] |= set(pc.indices_nonzero(values.is_null()).to_pylist())

    def _call(self, batch: pa.RecordBatch, occasion: str, *, hides_message: bool = False) -> list[tuple[str, pa.Array]]:
        try:
            result = self._function(batch)
        except (Exception, SystemExit) as error:
            # The first frame is this one. The last one in the function's own file is where its author can act.
            own_frame, *user_frames = traceback.extract_tb(error.__traceback__)
            in_user_file = [frame for frame in user_frames if frame.filename == user_frames[0].filename]
            frame = in_user_file[-1] if in_user_file else own_frame
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            failure = f"{self.name} failed{occasion}: {type(error).__name__}"
            message = redact(f"{failure}: {error} ({place}).")
            if self.sees_protected_values:
                message = f"{failure} ({place}). Its message is left out, as it may quote a protected value."
            elif hides_message:
                log.warning("%s", message)
                message = f"{failure} ({place}). Its message may quote a hidden value, so only the log has it."
            raise SyncError(message) from None
        if not isinstance(result, pa.RecordBatch | pa.Table):
            raise SyncError(f"{self.name} must return a pyarrow RecordBatch or Table, not {type(result).__name__}.")
        return [(name, plain_layout(values)) for name, values in zip(result.schema.names, result.columns, strict=True)]


def _unlimited(column_type: ColumnType) -> ColumnType:
    """Drops the length limit of text, since the function may lengthen it."""
    return ColumnType(Kind.TEXT) if column_type.kind is Kind.TEXT else column_type
