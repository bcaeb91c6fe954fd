"""Filters, counts and orders the tables for a view of all of them."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipelines.config.config import Config
from pipelines.destinations.related import cycles_parents_first
from pipelines.errors import SyncError
from pipelines.monitoring.health import TableHealth
from pipelines.monitoring.states import RUNNING, WORST_FIRST, count_states, state_of
from pipelines.runs.owners import ledger_of, tables_of

# As a filter's state, this takes every table that has a problem.
UNHEALTHY = "unhealthy"
# Foreign keys seldom change, and some engines need a query for each table's.
_SECONDS_TO_KEEP_ORDER = 300
# It goes by a config's path and a group, and has the time of reading and the members.
_load_orders: dict[tuple[Path, str], tuple[float, list[str]]] = {}


@dataclass(frozen=True)
class TableFilter:
    """A table must match every part that is not empty. Case is ignored."""

    search: str = ""
    state: str = ""
    tag: str = ""
    group: str = ""

    @property
    def is_empty(self) -> bool:
        return self == TableFilter()

    def apply(self, config: Config, tables: Sequence[TableHealth]) -> list[TableHealth]:
        found = list(tables)
        if state := self.state.casefold():
            found = [table for table in found if _is_in_state(table, state)]
        if self.tag:
            found = [table for table in found if config.entries[table.status.pipeline].has_tag(self.tag)]
        if group := self.group.casefold():
            found = [table for table in found if _group_of(table).casefold() == group]
        if words := self.search.casefold().split():
            texts = [_searched_text(config, table) for table in found]
            found = [table for table, text in zip(found, texts, strict=True) if all(word in text for word in words)]
        return found


def _is_in_state(table: TableHealth, state: str) -> bool:
    if state == UNHEALTHY:
        return bool(table.problems)
    if state == RUNNING:
        return table.status.current is not None and not table.status.current.stalled
    return state_of(table) == state


def _group_of(table: TableHealth) -> str:
    return table.status.pipeline if table.members else table.status.group or ""


def _searched_text(config: Config, table: TableHealth) -> str:
    status = table.status
    parts = [status.pipeline, status.owner, *status.tags]
    if status.group:
        parts += [status.group, config.groups[status.group].owner]
    if entry := config.table_entries.get(status.pipeline):
        parts.append(entry.destination.table)
    return " ".join(filter(None, parts)).casefold()


@dataclass(frozen=True)
class Counts:
    """Says how many tables the filter would give with each state, tag or group in place of its own."""

    states: dict[str, int]
    tags: dict[str, int]
    groups: dict[str, int]


def count_tables(config: Config, tables: Sequence[TableHealth], chosen: TableFilter) -> Counts:
    in_any_state = replace(chosen, state="").apply(config, tables)
    states = count_states(in_any_state)
    if running := sum(_is_in_state(table, RUNNING) for table in in_any_state):
        states[RUNNING] = running
    with_any_tag = replace(chosen, tag="").apply(config, tables)
    tags = [tag for table in with_any_tag for tag in {tag.casefold(): tag for tag in table.status.tags}.values()]
    groups = [table.status.group for table in replace(chosen, group="").apply(config, tables) if table.status.group]
    return Counts(states, _count_names(tags), _count_names(groups))


def _count_names(names: list[str]) -> dict[str, int]:
    as_written = {name.casefold(): name for name in reversed(names)}
    return {as_written[name]: count for name, count in sorted(Counter(map(str.casefold, names)).items())}


def unhealthy_first(tables: Sequence[TableHealth]) -> list[TableHealth]:
    """Those without a problem keep their order, so that pausing one does not move it."""
    return sorted(tables, key=lambda table: WORST_FIRST.index(state_of(table)) if table.problems else len(WORST_FIRST))


def in_load_order(config: Config, group: TableHealth) -> list[TableHealth]:
    """Gives a group's members as a publish writes them, parents first."""
    members = {member.status.pipeline: member for member in group.members}
    if len(members) < 2 or group.status.error:
        return list(group.members)
    key = (config.path, group.status.pipeline)
    read_at, order = _load_orders.get(key, (0.0, []))
    # A load may have created the tables, and their keys with them.
    loaded = group.status.last_success
    is_outdated = time.time() > read_at + _SECONDS_TO_KEEP_ORDER or (loaded and loaded.end.timestamp() > read_at)
    if is_outdated or set(order) != members.keys():
        read_at, order = time.time(), _read_load_order(config, group.status.pipeline)
        _load_orders[key] = (read_at, order)
    return [members[name] for name in order]


def _read_load_order(config: Config, group: str) -> list[str]:
    members = config.parents_first(config.members_of(group))
    try:
        if not (ledger := ledger_of(config, group)).exists():
            return members
        with ledger.reading() as tx:
            tables = tables_of(config, tx.destination, members)
            listed = dict.fromkeys(tables.values())
            keys = [key for key in tx.destination.foreign_keys.of(list(listed)) if key.parent in listed]
    except SyncError:
        # The next look at the group's health reports a destination that is down.
        return members
    ordered = [table for cycle in cycles_parents_first(list(listed), keys) for table in cycle]
    places = {table: place for place, table in enumerate(ordered)}
    return sorted(members, key=lambda name: places[tables[name]])
