"""Steps that take a batch's columns and give columns, each working on whole arrays."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pipelines.config.transformers import AnyTransformerConfig, LookupConfig, PythonConfig
from pipelines.errors import SyncError
from pipelines.transformers import cast, columns, jde, lookup, python
from pipelines.transformers.base import Transformer, check_distinct
from pipelines.values.types import Column

_BUILT_IN: dict[str, Callable[[Any, Sequence[Column]], Transformer]] = {
    "jdeDate": jde.JdeDate,
    "jdeTime": jde.JdeTime,
    "jdeTimestamp": jde.JdeTimestamp,
    "impliedDecimals": jde.ImpliedDecimals,
    "columnRename": columns.Rename,
    "drop": columns.Drop,
    "trim": columns.Trim,
    "constant": columns.Constant,
    "cast": cast.Cast,
}


class Chain:
    """A pipeline's transformers, each bound to the columns that the one before it gives."""

    def __init__(
        self,
        configs: Sequence[AnyTransformerConfig],
        source: Sequence[Column],
        folder: Path,
        references: Callable[[LookupConfig], lookup.Reference] | None = None,
    ) -> None:
        check_distinct(source, "The query")
        self.transformers: list[Transformer] = []
        self.output = list(source)
        # The query's columns whose values some transformer looks at.
        self.reads: set[str] = set()
        for config in configs:
            if isinstance(config, PythonConfig):
                transformer: Transformer = python.Function(config, self.output, folder)
            elif isinstance(config, LookupConfig):
                assert references is not None
                transformer = lookup.Lookup(config, self.output, references(config))
            else:
                transformer = _BUILT_IN[config.type](config, self.output)
            self.reads |= {column.origin for column in transformer.reads if column.origin}
            self.output = transformer.output
            if not self.output:
                raise SyncError(f"{transformer.name} leaves no columns.")
            check_distinct(self.output, transformer.name)
            self.transformers.append(transformer)
