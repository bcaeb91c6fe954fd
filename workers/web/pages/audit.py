"""The page of one person's or thing's history."""

from flask import render_template, request

from pipelines.audit.report import entities
from pipelines.audit.story import story_of
from tasks.sync import watched_config
from workers.web.pages.common import query_argument, requested_page


def audit() -> str:
    config = watched_config.current()
    known = entities(config)
    entity = query_argument("entity").casefold() or next(iter(known), "")
    if not (entity and query_argument("key")):
        return render_template("audit.html", entities=known, entity=entity, story=None)
    # Two keys may differ only in the blanks around them.
    story = story_of(config, entity, request.args["key"])
    page = requested_page(story.length)
    loads = story.part(page.offset, page.end)
    return render_template("audit.html", entities=known, entity=entity, story=story, page=page, loads=loads)
