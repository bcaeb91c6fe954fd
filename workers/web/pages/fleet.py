"""The first page, with every table."""

from collections.abc import Sequence

from flask import render_template

from pipelines.monitoring.health import TableHealth
from tasks.sync import watched_config
from workers.health import check_health
from workers.web.pages.common import query_argument

# The overview lists this many members of a group, and any others that have a problem of their own.
_MEMBERS_IN_OVERVIEW = 10


def tables() -> str:
    config = watched_config.current()
    wanted = query_argument("q").casefold()
    health = check_health(config, watched_config.problem)
    entries = [*health.groups, *(table for table in health.tables if not table.status.group)]
    shown = [(entry, _members_in_overview(entry, wanted)) for entry in unhealthy_first(entries)]
    shown = [(entry, members) for entry, members in shown if members or _matches(entry, wanted)]
    return render_template("tables.html", health=health, tables=shown, entries=config.entries)


def _matches(table: TableHealth, wanted: str) -> bool:
    return wanted in table.status.pipeline.casefold()


def unhealthy_first(tables: Sequence[TableHealth]) -> list[TableHealth]:
    return sorted(tables, key=lambda table: (not table.problems, bool(table.status.group) and not table.own_problems))


def _members_in_overview(group: TableHealth, wanted: str) -> list[TableHealth]:
    members = unhealthy_first(group.members)
    if not _matches(group, wanted):
        return [member for member in members if _matches(member, wanted)]
    return [member for at, member in enumerate(members) if at < _MEMBERS_IN_OVERVIEW or member.own_problems]
