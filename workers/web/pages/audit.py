"""The page of one person's or thing's history."""

from flask import render_template

from pipelines.audit.report import entities, events_of
from tasks.sync import watched_config
from workers.web.pages.common import MOST_SHOWN, query_argument


def audit() -> str:
    config, entity, key = watched_config.current(), query_argument("entity"), query_argument("key")
    found = events_of(config, entity, key, MOST_SHOWN) if entity and key else None
    return render_template("audit.html", entities=entities(config), events=found, most=MOST_SHOWN)
