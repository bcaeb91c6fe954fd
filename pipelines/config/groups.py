"""The config of a group: pipelines that are read at one moment and published in one transaction."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Self, TypeVar

from pydantic import Field, PrivateAttr

from pipelines.common import names
from pipelines.config import verify_settings
from pipelines.config.base import Names
from pipelines.config.checks import GroupChecks
from pipelines.config.hooks import Hooks
from pipelines.config.models import Entry, PipelineConfig
from pipelines.config.modes import CheckMode
from pipelines.config.schedule import SyncSchedules
from pipelines.config.transformers import LookupConfig

# One transaction locks every member's table, staging table and indexes, and a server has room for only so many locks.
MOST_MEMBERS = 500

AnyEntry = TypeVar("AnyEntry", bound=Entry)


class GroupConfig(Entry):
    section, command = "groups", "sync"

    pipelines: Annotated[Names, Field(min_length=1, max_length=MOST_MEMBERS)]
    """The members, by name or glob. They share one source connection and one destination connection."""
    schedule: SyncSchedules = {}
    checks: GroupChecks = []
    """Rules across the members' tables, as they would be published."""
    on_success: Hooks = []

    _members: dict[str, PipelineConfig] = PrivateAttr(default_factory=dict)

    @property
    def members(self) -> dict[str, PipelineConfig]:
        return self._members

    def with_members(self, members: dict[str, PipelineConfig]) -> Self:
        """The group waits for whatever a member depends on outside it."""
        parents = [*self.depends_on, *(parent for member in members.values() for parent in member.depends_on)]
        outside = [parent for parent in dict.fromkeys(parents) if parent not in members]
        group = self.model_copy(update={"pipelines": list(members), "depends_on": outside})
        group._members = members
        return group

    @property
    def _first_member(self) -> PipelineConfig:
        return next(iter(self._members.values()))

    @property
    def source_connection(self) -> str:
        return self._first_member.source_connection

    @property
    def destination_connection(self) -> str:
        return self._first_member.destination_connection

    @property
    def reads_a_database(self) -> bool:
        return self._first_member.reads_a_database


def as_member(pipeline: PipelineConfig, group: GroupConfig) -> PipelineConfig:
    """Gives the pipeline its group's schedules too, since its windows and its staleness follow from them.

    It also gets the group's tags, and is disabled with it.
    """
    shared = {
        name: schedule
        for name, schedule in group.schedule.items()
        if not (isinstance(schedule.mode, CheckMode) and verify_settings.refusal(pipeline, schedule.mode))
    }
    tags = [*pipeline.tags, *(tag for tag in group.tags if not pipeline.has_tag(tag))]
    return pipeline.model_copy(update={"schedule": shared | pipeline.schedule, "tags": tags, "enabled": group.enabled})


def after_groups(name: str, entry: AnyEntry, group_of: Mapping[str, str]) -> AnyEntry:
    """Whatever depends on a member from outside its group also waits for the group's runs."""
    own = group_of.get(name, name)
    groups = [group_of[parent] for parent in entry.depends_on if group_of.get(parent, own) != own]
    return entry.model_copy(update={"depends_on": list(dict.fromkeys([*entry.depends_on, *groups]))})


def membership_errors(name: str, group: GroupConfig, members: Mapping[str, PipelineConfig]) -> Iterator[str]:
    """Takes the members as the config writes them, without the group's schedules."""
    if len(members) > MOST_MEMBERS:
        yield f"groups.{name}.pipelines: matches {len(members):,} pipelines, and a group takes {MOST_MEMBERS}. Split it"
    (first_name, first), *_ = members.items()
    for member_name, member in members.items():
        for role in ("source", "destination"):
            wanted, given = getattr(first, f"{role}_connection"), getattr(member, f"{role}_connection")
            if given != wanted:
                yield (
                    f'groups.{name}.pipelines: the {role} of "{member_name}" is {given}, and that of "{first_name}" '
                    f"is {wanted}. A group has one {role} connection, so use two groups and dependsOn"
                )
        if group.enabled and not member.enabled:
            yield (
                f'pipelines.{member_name}.enabled: its group "{name}" publishes all of its members together. '
                "Disable the group, or take this pipeline out of it"
            )
        for schedule in member.schedule:
            if names.find(schedule, group.schedule):
                yield (
                    f'pipelines.{member_name}.schedule.{schedule}: its group "{name}" has that schedule too. '
                    "Remove this one, or give it another name and a mode to sync the table alone as well"
                )
    for table, count in Counter(member.destination.table for member in members.values()).items():
        if count > 1:
            yield f"groups.{name}.pipelines: {count} members fill {table}. Keep one of them in the group"
    yield from _placeholder_errors(name, group, members)


def _placeholder_errors(name: str, group: GroupConfig, members: Mapping[str, PipelineConfig]) -> Iterator[str]:
    for index, check in enumerate(group.checks):
        for wanted in getattr(check, "placeholders", ()):
            if not names.find(wanted, members):
                yield f"groups.{name}.checks.{index}.query: {{{wanted}}} is no member. {names.suggest(wanted, members)}"


def group_warnings(name: str, group: GroupConfig) -> Iterator[str]:
    fillers = {member.destination.table.casefold(): member_name for member_name, member in group.members.items()}
    for member_name, member in group.members.items():
        for index, step in enumerate(member.transformers):
            if not (isinstance(step, LookupConfig) and step.connection == group.destination_connection):
                continue
            if filler := fillers.get(str(step.table).casefold()):
                yield (
                    f"pipelines.{member_name}.transformers.{index}: looks up {step.table} as it was before the run, "
                    f'because "{filler}" is published with the group "{name}". Look the values up at the source'
                )
