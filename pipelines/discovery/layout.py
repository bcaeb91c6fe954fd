"""Arranges the proposed pipelines: their groups, their schedules and the defaults that they share."""

from collections.abc import Iterator, Sequence
from typing import Any

from pipelines.common import names
from pipelines.config.groups import MOST_MEMBERS
from pipelines.discovery.methods import Method, summary
from pipelines.discovery.pipeline import Placing, Proposer
from pipelines.discovery.rendering import Commented
from pipelines.discovery.selection import unique_names
from pipelines.discovery.ties import Parents, most_tied, tied_sets, without_cycles

_SCHEDULES = {
    "mass": {"cron": "0 2 * * SUN"},
    "daily": {"cron": "0 2 * * MON-SAT"},
    "hourly": {"every": "01:00:00"},
    "often": {"every": "00:01:00", "mode": "incremental"},
    "deletes": {"cron": "30 2 * * MON-SAT"},
}
_SHRINK_GUARD = {"maxShrink": 0.5, "allowShrinkRows": 10}
_TIED = "Foreign keys tie these tables, so one transaction publishes them all."
_SHARING_THE_LOG = "These tables share one reading of the log, so each transaction of the source is published whole."


def usual_defaults(schedules: Sequence[str]) -> dict[str, Any]:
    guard = "A run stops if it would lose more than half of a table, unless that is 10 rows or fewer."
    return {
        "destination": {"onNewColumn": "add", "onTypeChange": "widen"},
        "onDefinitionChange": "reload",
        "syncModes": Commented({"mass": _SHRINK_GUARD, "incremental": _SHRINK_GUARD}, [guard]),
        "schedule": {name: _SCHEDULES[name] for name in schedules},
    }


class Layout:
    def __init__(self, proposers: dict[str, Proposer], parents: Parents, wanted: Method | None) -> None:
        self._proposers, self._wanted = proposers, wanted
        self._choices = {name: proposer.choice for name, proposer in proposers.items()}
        tied = tied_sets(list(proposers), parents)
        self._too_large = [members for members in tied if len(members) > MOST_MEMBERS]
        self._depends_on = without_cycles([name for members in self._too_large for name in members], parents)
        fitting = [members for members in tied if len(members) <= MOST_MEMBERS]
        for members in fitting if wanted is not Method.CURSOR else ():
            self._align_deletes(members)
        placed = {name for members in tied for name in members}
        alone = [[name] for name in proposers if name not in placed]
        by_log = _packed([members for members in [*fitting, *alone] if self._methods(members) == {Method.LOG}])
        by_keys = [members for members in fitting if self._methods(members) != {Method.LOG}]
        wished = [f"{most_tied(members, parents)}_group" for members in by_keys] + ["log_group"] * len(by_log)
        group_names = unique_names([*proposers, *wished])[len(proposers) :]
        self._groups = dict(zip(group_names, [*by_keys, *by_log], strict=True))
        members_of_groups = {name for members in self._groups.values() for name in members}
        entries = {name: [name] for name in proposers if name not in members_of_groups} | self._groups
        self._schedules = {name: self._schedule_of(members) for name, members in entries.items()}
        schedules = list(self._schedules.values())
        self._usual_schedule = max(schedules, key=schedules.count)

    def _methods(self, tables: Sequence[str]) -> set[Method | None]:
        return {self._choices[name].method for name in tables}

    def _align_deletes(self, members: Sequence[str]) -> None:
        """If one table of a group brought its deletes and another did not, lines would outlive their order."""
        if self._methods(members) != {Method.CURSOR}:
            for name in members:
                if self._choices[name].method is Method.CURSOR:
                    self._choices[name] = self._proposers[name].chooser.beside_deletes(self._choices[name])

    def _schedule_of(self, tables: Sequence[str]) -> tuple[str, ...]:
        methods = self._methods(tables)
        if methods == {None}:
            return "mass", "daily"
        if methods == {Method.LOG}:
            return "mass", "often"
        needs_deletes_run = any(self._choices[name].needs_deletes_run for name in tables)
        return ("mass", "hourly", "deletes") if needs_deletes_run else ("mass", "hourly")

    def notes(self) -> Iterator[str]:
        yield from summary(self._choices, self._wanted)
        for members in self._too_large:
            yield (
                f"Foreign keys tie {len(members):,} tables together, and a group takes {MOST_MEMBERS}. So these are "
                f"published one by one, parents first, and may disagree for a while: {names.listing(members)}."
            )

    def defaults(self, connection: str) -> dict[str, Any]:
        return {"source": {"connection": connection}, **usual_defaults(self._usual_schedule)}

    def groups(self) -> dict[str, Commented]:
        groups = {}
        for name, members in self._groups.items():
            methods, schedule = self._methods(members), self._own_schedule(name)
            comments = [_SHARING_THE_LOG if methods == {Method.LOG} else _TIED]
            if None in methods and len(methods) > 1:
                whole = [member for member in members if self._choices[member].method is None]
                comments.append(f"Each hourly run reads all rows of {names.listing(whole)}.")
            groups[name] = Commented({"pipelines": members, **({"schedule": schedule} if schedule else {})}, comments)
        return groups

    def pipelines(self) -> dict[str, Commented]:
        return {
            name: proposer.pipeline(
                Placing(self._choices[name], self._own_schedule(name), self._depends_on.get(name, ()))
            )
            for name, proposer in self._proposers.items()
        }

    def _own_schedule(self, name: str) -> dict[str, Any]:
        """Gives what differs from the defaults. A null takes one of their schedules away, and a member has none."""
        usual = self._usual_schedule
        own = self._schedules.get(name, usual)
        added = {schedule: _SCHEDULES[schedule] for schedule in own if schedule not in usual}
        return added | {schedule: None for schedule in usual if schedule not in own}


def _packed(sets: Sequence[list[str]]) -> list[list[str]]:
    """Joins sets of tables into as few groups as fit, since a server has few slots and each one decodes all its log."""
    groups: list[list[str]] = []
    for members in sets:
        if not groups or len(groups[-1]) + len(members) > MOST_MEMBERS:
            groups.append([])
        groups[-1] += members
    return [members for members in groups if len(members) > 1]
