"""The actions on a pipeline, a group or a run."""

from pipelines.common.names import command
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode, SyncMode
from pipelines.monitoring import reports
from pipelines.monitoring.groups import whole_group
from pipelines.operations.request import Request, spec_for
from pipelines.operations.retry import replay_of, what_to_retry
from pipelines.runs import control
from tasks import broker
from workers.web.actions.common import Action, Question, run_in_background, start


def _retry(config: Config, name: str) -> str:
    found = what_to_retry(config, name, local=not broker.is_set())
    if isinstance(found, Request):
        return start(config, found)
    for run in () if broker.is_set() else found:
        run_in_background(config, run)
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


def _replay(config: Config, name: str) -> str:
    if rejecting := reports.pipelines_with_rejects(config, name):
        return start(config, replay_of(config, name, rejecting))
    return f"{name} has no rejected rows."


def _full_load(config: Config, name: str) -> Request:
    return Request(config.entry_for(name), SyncMode.MASS)


def _repair(config: Config, name: str) -> Request:
    return Request(config.entry_for(name), CheckMode.REPAIR)


def _ask_full_load(config: Config, name: str) -> Question:
    spec_for(config, _full_load(config, name))
    effects = ["Every row is read from the source again."]
    return Question(f"Load {name} in full?", effects, command("sync", name, "--mode full"), "Load in full")


def _ask_repair(config: Config, name: str) -> Question:
    spec_for(config, _repair(config, name))
    effects = ["Missing rows are inserted, changed rows are overwritten, and extra rows are deleted."]
    return Question(f"Repair {name}?", effects, command("verify", name, "--repair"), "Repair")


ACTIONS = {
    "sync": Action(lambda config, name: start(config, Request(name))),
    "verify": Action(lambda config, name: start(config, Request(config.entry_for(name), CheckMode.VERIFY))),
    "full_load": Action(lambda config, name: start(config, _full_load(config, name)), _ask_full_load),
    "repair": Action(lambda config, name: start(config, _repair(config, name)), _ask_repair),
    "replay": Action(_replay),
    "retry": Action(_retry),
    "cancel": Action(_cancel),
    "pause": Action(lambda config, name: _pause(config, name, True)),
    "resume": Action(lambda config, name: _pause(config, name, False)),
}
