"""The dashboard's buttons. Each does the same as the command of its name."""

import logging
import threading
from collections.abc import Callable

from flask import Blueprint, abort, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from pipelines.common.redaction import redact
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode
from pipelines.errors import SyncError
from pipelines.ledger.runs import Run
from pipelines.monitoring.groups import whole_group
from pipelines.operations.request import Request, spec_for
from pipelines.operations.retry import what_to_retry
from pipelines.runs import control
from pipelines.runs.dispatch import advance
from pipelines.runs.local import LocalRunner
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import submit_run
from tasks import broker, messages, presence
from tasks.hooks import allow_task_hooks
from tasks.sync import watched_config
from workers.celery_app import celery_app

routes = Blueprint("actions", __name__)
# A message travels in a cookie.
_LONGEST_MESSAGE = 1000

log = logging.getLogger(__name__)


def _run_locally(config: Config, run: Run) -> None:
    allow_task_hooks()
    try:
        LocalRunner(config, [run], processes=False).run()
    except SyncError as error:
        log.warning("%s: %s", run.pipeline, error)


def _start(config: Config, run_request: Request) -> str:
    run = submit_run(config, spec_for(config, run_request), local=not broker.is_set())
    if not run.is_running:
        return f"{run.error} This run was skipped."
    if run.is_local:
        threading.Thread(target=_run_locally, args=(config, run), daemon=True).start()
    elif (fleet := presence.read()).error:
        return f"{run.pipeline}: its run is in the ledger, and starts once Redis and a worker are back."
    else:
        celery_app()
        messages.send(advance(config, ledger_of(config, run.pipeline), run))
        if not fleet.workers:
            return f"{run.pipeline}: its run waits for a worker. Start `tablesync worker`."
    return f"{run.pipeline}: {run.mode} started."


def _retry(config: Config, name: str) -> str:
    found = what_to_retry(config, name, local=not broker.is_set())
    if isinstance(found, Request):
        return _start(config, found)
    for run in () if broker.is_set() else found:
        threading.Thread(target=_run_locally, args=(config, run), daemon=True).start()
    return f"{name}: its hooks run again."


def _cancel(config: Config, name: str) -> str:
    stopped = control.cancel(config, name)
    if any(run.is_group for run in stopped):
        return f"{whole_group(config, name)} is stopped."
    is_given_up = control.give_up_backfill(config, name)
    return f"{name}: cancelled." if stopped or is_given_up else f"{name} has no run to cancel."


def _pause(config: Config, name: str, paused: bool) -> str:
    control.set_paused(config, name, paused)
    return f"{whole_group(config, name)} is {'paused' if paused else 'resumed'}."


_ACTIONS: dict[str, Callable[[Config, str], str]] = {
    "sync": lambda config, name: _start(config, Request(name)),
    "verify": lambda config, name: _start(config, Request(config.entry_for(name), CheckMode.VERIFY)),
    "retry": _retry,
    "cancel": _cancel,
    "pause": lambda config, name: _pause(config, name, True),
    "resume": lambda config, name: _pause(config, name, False),
}


@routes.post("/actions")
def act() -> ResponseReturnValue:
    """The button that was pressed has the action as its name, and the pipeline as its value."""
    config = watched_config.current()
    action = next((action for action in _ACTIONS if action in request.form), None)
    if action is None:
        abort(400, "The form names no action.")
    name = config.entry(request.form[action])
    try:
        flash(redact(_ACTIONS[action](config, name))[:_LONGEST_MESSAGE], "plain")
    except SyncError as error:
        flash(redact(str(error))[:_LONGEST_MESSAGE], "bad")
    if request.form.get("from") == "pages.tables":
        return redirect(url_for("pages.tables", q=request.form.get("q") or None), 303)
    return redirect(url_for("pages.table", name=name), 303)
