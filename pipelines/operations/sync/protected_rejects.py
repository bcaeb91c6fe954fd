"""A rejected row keeps the results of `hash` and `mask` in place of their input, so that it can be replayed."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from pipelines.common import codec
from pipelines.transformers import Chain
from pipelines.transformers.protection import Protector
from pipelines.values.rows import Rows


class _Result(NamedTuple):
    step: int
    column: str
    # These are the source's columns from which it is made.
    inputs: set[str]
    # The name changes with the key and with the steps that lead to the result, so an outdated one is never used.
    stored_as: str


class ProtectedResults:
    def __init__(self, chain: Chain, loaded: Collection[str]) -> None:
        storable = chain.storable(loaded)
        self._results = [
            _result(chain, index, column.name)
            for index, transformer in enumerate(chain.transformers)
            if isinstance(transformer, Protector)
            for column in transformer.reads
            if column.name in storable[index + 1]
        ]
        # These are for `Chain.needed`.
        self.outputs = {(result.step, result.column) for result in self._results}

    def after_step(self, step: int, batch: pa.RecordBatch, rows: Rows) -> None:
        """Notes the step's results. A replayed row has no clear value to work on, and gets its stored result."""
        given = set(batch.schema.names)
        for result in (one for one in self._results if one.step == step and rows.aligned):
            if not result.inputs <= given:
                if result.stored_as in given:
                    rows.columns[result.column] = batch[result.stored_as]
                else:
                    _reject_all(rows, result.column)
            unknown = rows.nulled[result.column].intersection(rows.rejected)
            rows.protected_results[result.stored_as] = rows.columns[result.column], unknown


def with_protected_results(stored: pa.RecordBatch, rows: Rows, row: int) -> pa.RecordBatch:
    for name, (values, unknown) in rows.protected_results.items():
        if row not in unknown:
            stored = pa.record_batch([*stored.columns, values[row : row + 1]], [*stored.schema.names, name])
    return stored


def _reject_all(rows: Rows, column: str) -> None:
    reason = (
        f'column "{column}" is protected, and the ledger has no usable result for it: its value was at fault, or its '
        "transformers have changed. Read the row from the source again, with a full load (mass) or a repair"
    )
    for row in range(len(rows)):
        rows.nulled[column].add(row)
        rows.reject(row, column, reason)


def _result(chain: Chain, step: int, column: str) -> _Result:
    wanted, recipe = {column}, []
    for transformer in reversed(chain.transformers[: step + 1]):
        if config := transformer.narrowed(wanted):
            recipe.append([config.model_dump(exclude={"key", "on_invalid"}), getattr(transformer, "key_check", "")])
        wanted = transformer.inputs_for(wanted)
    digest = hashlib.sha256(codec.dumps(recipe).encode()).hexdigest()[:16]
    return _Result(step, column, wanted, f"{column} (protected, {digest})")
