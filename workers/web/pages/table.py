"""The page of one pipeline or group."""

from flask import render_template

from pipelines.monitoring import reports
from pipelines.monitoring.health import table_health
from pipelines.monitoring.overview import in_load_order
from tasks.sync import watched_config
from workers.web.pages.common import MOST_SHOWN, query_argument


def table() -> str:
    config = watched_config.current()
    name = config.entry(query_argument("name"))
    [health] = table_health(config, [name])
    runs = [] if health.status.error else reports.history(config, [name], MOST_SHOWN)
    rejects = [] if health.status.error else reports.open_rejects(config, name, MOST_SHOWN)
    return render_template(
        "table.html",
        name=name,
        health=health,
        members=in_load_order(config, health),
        entries=config.entries,
        runs=runs,
        rejects=rejects,
    )
