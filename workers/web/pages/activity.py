"""The page of who did what."""

from flask import render_template

from pipelines.monitoring.activity import recent_activity
from tasks.sync import watched_config
from workers.web.pages.common import PAGE_SIZE, query_argument, requested_page


def activity() -> str:
    config = watched_config.current()
    given = query_argument("name")
    name = config.entry(given) if given else None
    found = recent_activity(config, name, PAGE_SIZE)
    page = requested_page(found.total)
    if page.offset:
        # No single ledger knows where a later page begins.
        found = recent_activity(config, name, page.end)
    entries = found.entries[page.offset :]
    return render_template(
        "activity.html", name=name, entries=entries, errors=found.errors, page=page, known=config.entries
    )
