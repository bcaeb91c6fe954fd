"""The page of one person's or thing's history."""

from flask import render_template, request

from pipelines.audit.report import AuditTrail
from pipelines.audit.story import story_in
from tasks.sync import watched_config
from workers.web.pages.common import query_argument, requested_page


def audit() -> str:
    trail = AuditTrail(watched_config.current())
    known = trail.entities()
    entity = query_argument("entity").casefold() or next(iter(known), "")
    if not (entity and query_argument("key")):
        return render_template("audit.html", entities=known, gaps=trail.gaps, entity=entity, story=None)
    # Two keys may differ only in the blanks around them.
    story = story_in(trail, entity, request.args["key"])
    page = requested_page(story.length)
    loads = story.part(page.offset, page.end)
    return render_template(
        "audit.html", entities=known, gaps=trail.gaps, entity=entity, story=story, page=page, loads=loads
    )
