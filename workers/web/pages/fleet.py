"""The first page, with every table."""

from flask import render_template

from pipelines.monitoring.health import TableHealth
from pipelines.monitoring.overview import TableFilter, count_tables, in_load_order, unhealthy_first
from tasks.sync import watched_config
from workers.health import check_health
from workers.web.pages.common import query_argument, requested_page

# Without a filter, the page lists this many members of a group, and any others that have a problem of their own.
_MEMBERS_IN_OVERVIEW = 10


def tables() -> str:
    config = watched_config.current()
    chosen = TableFilter(*map(query_argument, ("q", "state", "tag", "group")))
    health = check_health(config, watched_config.problem)
    matching = chosen.apply(config, health.tables)
    names = {table.status.pipeline for table in (*matching, *chosen.apply(config, health.groups))}
    names |= {table.status.group for table in matching if table.status.group}
    outermost = [*health.groups, *(table for table in health.tables if not table.status.group)]
    listed = unhealthy_first([entry for entry in outermost if entry.status.pipeline in names])
    page = requested_page(len(listed))

    def shown_members(entry: TableHealth) -> list[TableHealth]:
        members = [member for member in in_load_order(config, entry) if member.status.pipeline in names]
        if not chosen.is_empty:
            return members
        return [member for at, member in enumerate(members) if at < _MEMBERS_IN_OVERVIEW or member.own_problems]

    return render_template(
        "tables.html",
        health=health,
        chosen=chosen,
        counts=count_tables(config, health.tables, chosen),
        matching=len(matching),
        tables=[(entry, shown_members(entry)) for entry in listed[page.offset : page.end]],
        page=page,
        entries=config.entries,
    )
