"""Transformers take the columns of a batch and give columns, each working on whole Arrow arrays."""

import pkgutil
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path

from pipelines.common import names
from pipelines.config.transformers import AnyTransformerConfig, HashConfig, LookupConfig, PythonConfig, TrimConfig
from pipelines.errors import SyncError
from pipelines.transformers.base import CLASS_BY_CONFIG, Transformer
from pipelines.transformers.lookup import Lookup, LookupTable
from pipelines.transformers.protection import Hash, Protector
from pipelines.transformers.python import PythonFunction
from pipelines.values.types import Column


@cache
def _register_all() -> None:
    """Importing a module registers its transformers, so a new file in this folder needs no entry in any list."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


class Chain:
    """Holds a pipeline's transformers, each bound to the columns that the one before it gives."""

    def __init__(
        self,
        configs: Sequence[AnyTransformerConfig],
        source: Sequence[Column],
        folder: Path,
        references: Callable[[LookupConfig], LookupTable] | None = None,
    ) -> None:
        _check_columns(source, "The query")
        self.transformers: list[Transformer] = []
        self.output = list(source)
        # The query's columns whose values some transformer looks at.
        self.reads: set[str] = set()
        for config in configs:
            if isinstance(config, PythonConfig):
                transformer: Transformer = PythonFunction(config, self.output, folder)
            elif isinstance(config, LookupConfig):
                assert references is not None
                transformer = Lookup(config, self.output, references(config))
            elif isinstance(config, HashConfig):
                transformer = Hash(config, self.output, folder)
            else:
                _register_all()
                transformer = CLASS_BY_CONFIG[type(config)](config, self.output)
            self.reads |= {column.origin for column in transformer.reads if column.origin}
            self.output = transformer.output
            if not self.output:
                raise SyncError(f"{transformer.name} leaves no columns.")
            _check_columns(self.output, transformer.name)
            self.transformers.append(transformer)
        # These columns hold what a later hash or mask replaces: a set for each step's input, then the output's.
        self.protected = self._trace_protected()
        self.hashes = [one for one in self.transformers if isinstance(one, Hash)]
        self.key_checks = tuple(one.key_check for one in self.hashes)
        storable = self.storable([column.name for column in self.output])
        for index, transformer in enumerate(self.transformers):
            if isinstance(transformer, Lookup):
                transformer.check(storable[index + 1])
            elif isinstance(transformer, PythonFunction):
                transformer.sees_protected_values = bool(self.protected[index] or self.protected[index + 1])

    def _trace_protected(self) -> list[set[str]]:
        found: list[set[str]] = [set()]
        for transformer in reversed(self.transformers):
            inputs = transformer.inputs_for(found[0])
            if isinstance(transformer, Protector):
                inputs |= {column.name for column in transformer.reads}
            elif isinstance(transformer, PythonFunction) and found[0] - transformer.input.keys():
                # The function makes a protected column, perhaps out of one that it removes.
                inputs |= transformer.input.keys() - {column.name for column in transformer.output}
            found.insert(0, inputs)
        return found

    def storable(self, loaded: Collection[str]) -> list[set[str]]:
        """Like `kept`, but without the protected columns. Only these values may be stored in the ledger or quoted."""
        return [kept - protected for kept, protected in zip(self.kept(loaded), self.protected, strict=True)]

    def protectors_of(self, output: str) -> list[str]:
        """Names the steps that have hashed or masked the values of an output column."""
        return [
            transformer.name
            for transformer, kept in zip(self.transformers, self.kept([output])[1:], strict=True)
            if isinstance(transformer, Protector) and any(column.name in kept for column in transformer.reads)
        ]

    def kept(self, loaded: Collection[str]) -> list[set[str]]:
        """Gives the columns whose values end up in the loaded ones: a set for each step's input, then the output's."""
        kept = [set(loaded)]
        for transformer in reversed(self.transformers):
            kept.insert(0, transformer.inputs_for(kept[0]))
        return kept

    def needed(self, loaded: Collection[str], given: Collection[tuple[int, str]] = ()) -> set[str]:
        """Gives the query's columns without which the loaded ones cannot be computed.

        Each of `given` is a step's index and one of its output columns, whose values are at hand.
        """
        needed = set(loaded)
        for index, transformer in reversed(list(enumerate(self.transformers))):
            needed = transformer.inputs_for({name for name in needed if (index, name) not in given})
            if transformer.decides_rows:
                needed |= {column.name for column in transformer.reads}
        return needed

    def null_refusals(self, identifying: Mapping[str, str], required: Mapping[str, str]) -> list[dict[str, str]]:
        """Gives the columns where onInvalid must not apply, and why: for each step's input, then for the output.

        It takes the output columns that tell rows apart, and those that the table needs a value in.
        """
        if not any(transformer.config.nulls_invalid for transformer in self.transformers):
            return [{}] * (len(self.transformers) + 1)
        found = [{**required, **identifying}]
        for transformer in reversed(self.transformers):
            identifying = _traced(transformer, identifying)
            # A function may put a value in the place of a NULL.
            required = {} if isinstance(transformer, PythonFunction) else _traced(transformer, required)
            found.insert(0, {**required, **identifying})
        return found

    @property
    def nulling_when_decoded(self) -> set[str]:
        """Gives the query's columns whose first conversion has "onInvalid": "null".

        A file's text is parsed as the type that a later cast names, so the bad value is met before that step.
        """
        found: set[str] = set()
        for transformer in reversed(self.transformers):
            read = {column.name for column in transformer.reads}
            found = transformer.inputs_for(found & {column.name for column in transformer.output})
            if transformer.config.nulls_invalid:
                found |= read
            elif not isinstance(transformer.config, TrimConfig):
                found -= read
        return found

    def narrowed(self, wanted: Collection[str]) -> tuple[list[AnyTransformerConfig], set[str]] | None:
        """Gives the steps that compute the wanted columns, and the query's columns that those steps need.

        It gives None where the whole chain must run on the whole query.
        """
        needed, *outputs = self.kept(wanted)
        if not needed or any(transformer.decides_rows for transformer in self.transformers):
            return None
        steps = [transformer.narrowed(output) for transformer, output in zip(self.transformers, outputs, strict=True)]
        return [step for step in steps if step], needed


def _traced(transformer: Transformer, reasons: Mapping[str, str]) -> dict[str, str]:
    return {name: reason for output, reason in reasons.items() for name in transformer.deciding([output])}


def _check_columns(columns: Sequence[Column], giver: str) -> None:
    if not columns:
        raise SyncError(f"{giver} gives no columns.")
    if repeated := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise SyncError(f"{giver} gives more than one column named {names.listing(repeated)}. Give each its own name.")
