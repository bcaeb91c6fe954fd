"""What an action is, and how one starts a run."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pipelines.config.config import Config
from pipelines.errors import SyncError
from pipelines.ledger.runs import Run
from pipelines.operations.request import Request, spec_for
from pipelines.runs.dispatch import advance
from pipelines.runs.local import LocalRunner
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import submit_run
from tasks import broker, messages, presence
from tasks.hooks import allow_task_hooks
from workers.celery_app import celery_app

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Question:
    """What the user is asked, on a page of its own, before an action that may lose something."""

    title: str
    # Whole sentences that say what will happen.
    effects: Sequence[str]
    # The command that does the same.
    command: str
    # The label of the button that goes ahead.
    label: str


@dataclass(frozen=True)
class Action:
    """Each function takes the target, which is the button's value: a pipeline's name, or the id of a run or a file."""

    # It acts, and gives the message for the user.
    perform: Callable[[Config, str], str]
    # It changes nothing. If it gives None, this target needs no question.
    ask: Callable[[Config, str], Question | None] = lambda config, target: None
    # It gives the pipeline that the target belongs to. Without it, the target is a pipeline.
    pipeline_of: Callable[[Config, str], str] | None = None


def _run_locally(config: Config, run: Run) -> None:
    allow_task_hooks()
    try:
        LocalRunner(config, [run], processes=False).run()
    except SyncError as error:
        log.warning("%s: %s", run.pipeline, error)


def run_in_background(config: Config, run: Run) -> None:
    threading.Thread(target=_run_locally, args=(config, run), daemon=True).start()


def start(config: Config, request: Request) -> str:
    run = submit_run(config, spec_for(config, request), local=not broker.is_set())
    if not run.is_running:
        return f"{run.error} This run was skipped."
    if run.is_local:
        run_in_background(config, run)
    elif (fleet := presence.read()).error:
        return f"{run.pipeline}: its run is in the ledger, and starts once Redis and a worker are back."
    else:
        celery_app()
        messages.send(advance(config, ledger_of(config, run.pipeline), run))
        if not fleet.workers:
            return f"{run.pipeline}: its run waits for a worker. Start `tablesync worker`."
    return f"{run.pipeline}: {run.mode} started."
