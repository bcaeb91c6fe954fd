"""Makes the config that a copy runs, and the one that keeps it in step."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.config.loader import config_from
from pipelines.discovery.copy.database import DatabaseCopy
from pipelines.discovery.copy.ends import Ends
from pipelines.discovery.copy.ownership import ownership_of
from pipelines.discovery.copy.request import COPY_PATH, CopyRequest
from pipelines.discovery.rendering import Commented, render, render_yaml, without_comments
from pipelines.discovery.selection import OWN_PREFIX, unique_names
from pipelines.engines.catalog import TableName
from pipelines.errors import UsageError

_MOST_OBSTACLES = 12


@dataclass(frozen=True)
class CopyPlan:
    config: Config
    # This is the config to save. It has no password.
    document: Commented
    tables: list[str]
    has_old_tables: bool
    # These tables and columns were asked for, and cannot be read.
    unreadable: Sequence[str] = ()

    def text_for(self, path: Path) -> str:
        return (render_yaml if path.suffix.lower() in (".yaml", ".yml") else render)(self.document)

    @property
    def needs(self) -> list[str]:
        """Says which variables the saved config needs."""
        sections = self.document.value
        sources = [_value(pipeline)["source"] for pipeline in sections["pipelines"].values()]
        parts = [*sections["connections"].values(), *sources]
        return list(dict.fromkeys(need for part in parts if isinstance(part, Commented) for need in part.comments))


def plan_copy(ends: Ends, request: CopyRequest, notify: Callable[[str], None]) -> CopyPlan:
    """Checks every table, and writes to none."""
    unreadable: list[str] = []
    if ends.is_file:
        # The readers of files are slow to import.
        from pipelines.discovery.copy.files import file_document

        document = file_document(ends, request)
    else:
        discovery = DatabaseCopy(ends, request, notify)
        document, unreadable = discovery.document(), discovery.unreadable
        if discovery.jde_tables:
            notify(
                f"JD Edwards values are copied as they are stored, in {names.listing(discovery.jde_tables)}: "
                "with Julian dates, implied decimals and padding. "
                "`tablesync discover --jde` writes a config that converts them."
            )
    config = _config_to_run(document, ends, request)
    for pipeline in config.pipelines.values():
        if (table := TableName.parse(pipeline.destination.table).name).casefold().startswith(OWN_PREFIX):
            raise UsageError(
                f'"{table}" begins like the names of the ledger\'s tables. Choose another with --to-table.'
            )
    ownership = ownership_of(config)
    if ownership.obstacles and not request.force:
        raise _refusal(ownership.obstacles)
    for obstacle in ownership.obstacles:
        notify(f"{obstacle} --force replaces its rows.")
    taken, tried = ownership.taken_names, list(config.entries)
    while taken:
        wished = [re.sub(r"(_copy(_\d+)?)?\Z", "_copy", name, count=1) for name in taken]
        tried = unique_names([*tried, *wished])
        document = _renamed(document, dict(zip(taken, tried[-len(taken) :], strict=True)))
        config = _config_to_run(document, ends, request)
        taken = ownership_of(config).taken_names
    return CopyPlan(config, document, ownership.tables, bool(ownership.existing), unreadable)


def _config_to_run(document: Commented, ends: Ends, request: CopyRequest) -> Config:
    """It differs from the saved config in nothing that a fingerprint counts, so that one goes on from the copy."""
    data = without_comments(document)
    for name, entry in data["connections"].items():
        entry["url"] = ends.known.config.connection(name).url
    # The guards are for runs that nobody watches. A copy follows its source, however much that has shrunk.
    data["defaults"]["syncModes"] = {"mass": {"allowEmpty": True}}
    if not request.will_sync:
        # Hashing the rows takes time, and only a later sync has a use for it.
        for pipeline in data["pipelines"].values():
            pipeline["source"].pop("changes", None)
    return config_from(data, COPY_PATH)


def _refusal(obstacles: list[str]) -> UsageError:
    lines = obstacles[:_MOST_OBSTACLES]
    if more := len(obstacles) - len(lines):
        lines.append(f"The same goes for {more:,} more.")
    remedy = "Nothing was copied. Choose another place with --to-schema or --to-table, or pass --force to replace"
    return UsageError("\n".join([*lines, f"{remedy} {'its' if len(obstacles) == 1 else 'their'} rows."]))


def _renamed(document: Commented, new: dict[str, str]) -> Commented:
    sections = dict(document.value)
    for section in sections.keys() & {"pipelines", "groups"}:
        sections[section] = {new.get(name, name): entry for name, entry in sections[section].items()}
    for entry in map(_value, [*sections["pipelines"].values(), *sections.get("groups", {}).values()]):
        for key in entry.keys() & {"pipelines", "dependsOn"}:
            entry[key] = [new.get(name, name) for name in entry[key]]
    return replace(document, value=sections)


def _value(part: Any) -> Any:
    return part.value if isinstance(part, Commented) else part
