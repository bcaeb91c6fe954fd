"""The dashboard's buttons. Each does the same as a command."""

import re

from flask import Blueprint, abort, flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from pipelines.common.redaction import redact
from pipelines.common.requester import requested_by
from pipelines.errors import SyncError
from tasks.sync import watched_config
from workers.web.actions import buttons, files, tables
from workers.web.actions.common import Action

routes = Blueprint("actions", __name__)
ACTIONS: dict[str, Action] = {**files.ACTIONS, **tables.ACTIONS}
# A message travels in a cookie.
_LONGEST_MESSAGE = 1000
# A browser takes //host and /\host for another site.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")

for helper in (buttons.next_steps, buttons.remedies_of, buttons.remedy_label, buttons.usual_buttons):
    routes.add_app_template_global(helper)


@routes.post("/actions")
def act() -> ResponseReturnValue:
    """The button that was pressed has the action as its name, and the target as its value."""
    config = watched_config.current()
    name = next((name for name in ACTIONS if name in request.form), None)
    if name is None:
        abort(400, "The form names no action.")
    action, target = ACTIONS[name], request.form[name]
    if "\0" in target:
        abort(400, f"{name} holds the NUL character.")
    if action.pipeline_of:
        pipeline = action.pipeline_of(config, target)
    else:
        pipeline = target = config.entry(target)
    try:
        if "confirmed" not in request.form and (question := action.ask(config, target)):
            return render_template("question.html", question=question, back=_way_back(pipeline))
        with requested_by(g.user.name):
            flash(redact(action.perform(config, target))[:_LONGEST_MESSAGE], "plain")
    except SyncError as error:
        flash(redact(str(error))[:_LONGEST_MESSAGE], "bad")
    return redirect(_way_back(pipeline), 303)


def _way_back(pipeline: str) -> str:
    if _OWN_PAGE.fullmatch(back := request.form.get("back", "")):
        return back
    if request.form.get("from") == "pages.tables":
        return url_for("pages.tables", q=request.form.get("q") or None)
    return url_for("pages.table", name=pipeline)
