"""What the user is asked before a run that overwrites or deletes rows, and before a slot is dropped."""

from dataclasses import replace

from pipelines.common.names import command, counted
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode, SyncMode
from pipelines.ledger.runs import Run
from pipelines.monitoring import reports
from pipelines.monitoring.remedies import retry_command
from pipelines.monitoring.slots import chosen_slots
from pipelines.monitoring.status import statuses
from pipelines.monitoring.table_status import TableStatus
from pipelines.operations.request import Request, spec_for
from pipelines.operations.retry import request_to_repeat, run_to_repeat
from pipelines.operations.verify.findings import findings_of, headline
from workers.web.actions.common import Question

# What each mode that needs a question is called.
_NAMES: dict[str, str] = {SyncMode.MASS: "full load", CheckMode.REPAIR: "repair", CheckMode.DELETES: "deletes run"}


def _effect_on(config: Config, status: TableStatus, mode: str) -> str:
    pipeline = config.pipelines[status.pipeline]
    table = f'In the table "{pipeline.destination.table}" of {pipeline.destination.connection}'
    flag = pipeline.sync_modes.deletes.flag_column
    removed = f"flagged in {flag}" if flag else "deleted"
    if mode == CheckMode.DELETES:
        return f"{table}, the rows that the source lacks are {removed}."
    if mode == CheckMode.REPAIR:
        return f"{table}, missing rows are inserted, rows that differ are overwritten, and extra rows are {removed}."
    mass = pipeline.sync_modes.mass
    if mass.pre_purge:
        rows = f"its rows where {mass.purge_where}" if mass.purge_where else "all its rows"
        return f"{table}, {rows} are replaced with those that are read. It stays as it is if the load fails."
    if pipeline.appends_in(SyncMode.MASS):
        return f"{table}, every row of the source is appended, so the rows that it has already will be there twice."
    return f"{table}, every row of the source is merged in, and overwrites the row with its key."


def _effects(config: Config, request: Request) -> list[str]:
    """Raises UsageError for a run that the config refuses, so that nobody is asked about one."""
    spec = spec_for(config, request)
    [status] = statuses(config, [request.table])
    by_name = {one.pipeline: one for one in (status, *status.members)}
    changed = [one for one in spec.members or [spec] if one.mode in _NAMES]
    effects = ["The source is read again, which may take long and put load on it."]
    for one in changed:
        effect, verify = _effect_on(config, by_name[one.pipeline], one.mode), by_name[one.pipeline].last_verify
        if verify and (found := findings_of(verify)) and found.standing:
            effect += f" Its last {verify.mode}, {reports.relative(verify.ended_at)}, found {headline(found)}."
        effects.append(effect)
    if status.members:
        effects.append(f"The group's {counted(len(changed), 'table')} are published together.")
    limits = {"from": request.min_date, "until": request.max_date, **request.params}
    if given := [f"{name} {value}" for name, value in limits.items() if value is not None]:
        effects.append(f"It reads only what the source gives for these dates and parameters: {', '.join(given)}.")
    if request.force:
        effects.append("It runs with --force, so no limit on the share of deleted rows holds it back.")
    return effects


def before_full_load(config: Config, name: str) -> Question:
    effects = _effects(config, Request(config.entry_for(name), SyncMode.MASS))
    return Question(f"Load {name} in full?", effects, command("sync", name, "--mode full"), "Load in full")


def before_repair(config: Config, name: str) -> Question:
    effects = _effects(config, Request(config.entry_for(name), CheckMode.REPAIR))
    return Question(f"Repair {name}?", effects, command("verify", name, "--repair"), "Repair")


def before_repeating(config: Config, run: Run) -> Question | None:
    if run.mode not in _NAMES:
        return None
    effects = _effects(config, request_to_repeat(config, run.pipeline, run))
    return Question(f"Retry the {_NAMES[run.mode]} of {run.pipeline}?", effects, retry_command(run), "Retry")


def before_retry(config: Config, name: str) -> Question | None:
    [status] = statuses(config, [name])
    earlier = [one.whole_run(run) for one in (status, *status.members) for run, _ in one.earlier_failures]
    failed = status.run_to_retry or next((run for run in earlier if run.mode in _NAMES), None)
    if failed is None or failed.mode not in _NAMES:
        return None
    question = before_repeating(config, run_to_repeat(config, name, failed.id))
    return question and replace(question, command=command("retry", name))


def before_removing_slot(config: Config, name: str) -> Question:
    effects = [
        f"The slot {slot.name} is dropped from {slot.connection}, which frees "
        f"{reports.size(slot.status.retained_bytes) + ' of' if slot.status else 'its'} log."
        for slot in chosen_slots(config, name, force=False)
    ]
    effects.append("If its pipeline comes back into the config, its first run reads every row.")
    return Question(f"Remove the slot {name}?", effects, command("slots remove", name), "Remove the slot")
