"""The actions on a pipeline, a group or a run."""

from collections.abc import Callable

from pipelines.config.config import Config
from pipelines.config.modes import CheckMode, Mode, SyncMode
from pipelines.ledger.runs import Run
from pipelines.monitoring import reports
from pipelines.monitoring.groups import whole_group
from pipelines.monitoring.slots import chosen_slots, remove_slot
from pipelines.operations.request import Request
from pipelines.operations.retry import replay_of, rest_of_backfill, retry_of_run, run_to_repeat, what_to_retry
from pipelines.runs import control
from tasks import broker
from workers.web.actions import questions
from workers.web.actions.common import Action, Question, run_in_background, start
from workers.web.pages.common import find_run


def _again(config: Config, name: str, found: Request | list[Run]) -> str:
    if isinstance(found, Request):
        return start(config, found)
    for run in () if broker.is_set() else found:
        run_in_background(config, run)
    return f"{name}: its hooks run again."


def _retry(config: Config, name: str) -> str:
    return _again(config, name, what_to_retry(config, name, local=not broker.is_set()))


def _pipeline_of_run(config: Config, run_id: str) -> str:
    return config.entry(find_run(config, run_id)[1].pipeline)


def _retry_run(config: Config, run_id: str) -> str:
    name = _pipeline_of_run(config, run_id)
    return _again(config, name, retry_of_run(config, name, run_id, local=not broker.is_set()))


def _ask_before_retry_of_run(config: Config, run_id: str) -> Question | None:
    return questions.before_repeating(config, run_to_repeat(config, _pipeline_of_run(config, run_id), run_id))


def _owner_of_slot(config: Config, name: str) -> str:
    slot = chosen_slots(config, name, force=False)[0]
    return slot.known.owner if slot.known else name


def _remove_slot(config: Config, name: str) -> str:
    for slot in chosen_slots(config, name, force=False):
        remove_slot(config, slot, only_record=False)
    return f"The slot {name} is removed."


def _cancel(config: Config, name: str) -> str:
    stopped = control.cancel(config, name)
    if any(run.is_group for run in stopped):
        return f"{whole_group(config, name)} is stopped."
    if control.give_up_backfill(config, name) and not stopped:
        return f"{name}: its backfill is given up. The periods that it has loaded stay."
    return f"{name}: cancelled." if stopped else f"{name} has no run to cancel."


def _pause(config: Config, name: str, paused: bool) -> str:
    control.set_paused(config, name, paused)
    return f"{whole_group(config, name)} is {'paused' if paused else 'resumed'}."


def _replay(config: Config, name: str) -> str:
    if rejecting := reports.pipelines_with_rejects(config, name):
        return start(config, replay_of(config, name, rejecting))
    return f"{name} has no rejected rows."


def _starting(mode: Mode) -> Callable[[Config, str], str]:
    return lambda config, name: start(config, Request(config.entry_for(name), mode))


ACTIONS = {
    "sync": Action(lambda config, name: start(config, Request(name))),
    "verify": Action(_starting(CheckMode.VERIFY)),
    "full_load": Action(_starting(SyncMode.MASS), questions.before_full_load),
    "repair": Action(_starting(CheckMode.REPAIR), questions.before_repair),
    "replay": Action(_replay),
    "retry": Action(_retry, questions.before_retry),
    "retry_run": Action(_retry_run, _ask_before_retry_of_run, _pipeline_of_run),
    "backfill": Action(lambda config, name: start(config, rest_of_backfill(config, name, local=not broker.is_set()))),
    "remove_slot": Action(_remove_slot, questions.before_removing_slot, _owner_of_slot),
    "cancel": Action(_cancel),
    "pause": Action(lambda config, name: _pause(config, name, True)),
    "resume": Action(lambda config, name: _pause(config, name, False)),
}
