"""Refuses the settings that would undo what `hash` and `mask` promise."""

from collections.abc import Collection

from pipelines.common import names
from pipelines.common.sql_lexer import Syntax, tokenize
from pipelines.destinations.mapping import TableMapping
from pipelines.errors import ConfigError, SyncError
from pipelines.operations.sync.spec import LoadSpec
from pipelines.transformers import Chain


def refuse_stored_column(column: str, protected: Collection[str], setting: str, stored: str, remedy: str) -> None:
    if column.casefold() in map(str.casefold, protected):
        raise ConfigError(
            f'{setting}: column "{column}" is protected by hash or mask, but the ledger would store {stored} in the '
            f"clear. {remedy}."
        )


def refuse_protected_cursor(column: str, protected: Collection[str]) -> None:
    refuse_stored_column(column, protected, "source.changes", "its greatest value", "Choose another column")


def refuse_protected_key(mapping: TableMapping, chain: Chain) -> None:
    for placed in mapping.placements:
        name = placed.column.name
        steps = chain.protectors_of(placed.source) if name in (*mapping.key, *mapping.newest_by) else []
        if name in mapping.key and "mask" in steps:
            raise ConfigError(f'Rows are matched on "{name}", but mask would give many rows one key. Use hash.')
        if name in mapping.newest_by and steps:
            raise ConfigError(f'newestBy: {steps[0]} does not keep the order of "{name}". Choose another column.')


def refuse_clear_new_columns(spec: LoadSpec, mapping: TableMapping, chain: Chain) -> None:
    """A column that the source has gained may be a protected one, renamed or copied. Only a person can tell."""
    if mapping.creates or not (mapping.new_columns and any(chain.protected)):
        return
    named = [*(spec.source.columns or ()), *(name for step in spec.transformers for name in step.input_columns)]
    named += [token.identifier for token in tokenize(spec.query, Syntax())]
    known = set(map(str.casefold, named))
    clear = [
        placed.column.name
        for placed in mapping.placements
        if placed.column.name in mapping.new_columns
        and not chain.protectors_of(placed.source)
        and not known.issuperset(map(str.casefold, chain.kept([placed.source])[0]))
    ]
    if clear:
        raise SyncError(
            f"onNewColumn does not add {names.listing(clear)} to {mapping.table}, since a new column may have the "
            "values of one that hash or mask protects. Protect or drop it. If it may be read in the clear, name it "
            'in the query or in "columns", or add it to the table.'
        )
