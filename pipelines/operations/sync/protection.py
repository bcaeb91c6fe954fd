"""Refuses the settings that would undo what `hash` and `mask` promise."""

from collections.abc import Collection

from pipelines.destinations.mapping import TableMapping
from pipelines.errors import ConfigError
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
