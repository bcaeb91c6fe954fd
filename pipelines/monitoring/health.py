"""Works out what is wrong with each table, and what to do about it."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from pipelines.common.names import counted, listing
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode
from pipelines.config.schedule import ScheduleConfig
from pipelines.ledger.pipeline_state import FULL_LOAD
from pipelines.ledger.runs import Run, Status
from pipelines.monitoring.problems import Problem, ProblemKind
from pipelines.monitoring.reports import duration, summary
from pipelines.monitoring.status import statuses, whole_groups
from pipelines.monitoring.table_status import TableStatus
from pipelines.operations.sync.completeness import advice
from pipelines.runs.dispatch import blackout_until
from pipelines.runs.request import Cause

# A load may take this long after its slot, or one interval if that is less, before its table is stale.
_USUAL_GRACE = timedelta(minutes=15)
# A group's members were planned, and their runs ended, a little apart. They go stale that far apart too.
_STALE_TOGETHER = timedelta(seconds=15)
_START_A_WORKER = "Start a worker with `tablesync worker`, or bring Redis back."


@dataclass(frozen=True)
class TableHealth:
    status: TableStatus
    problems: list[Problem]
    # The time from which the table counts as stale.
    stale_at: datetime | None = None
    members: tuple["TableHealth", ...] = ()

    @property
    def own_problems(self) -> list[Problem]:
        return [problem for problem in self.problems if not problem.inherited]

    @property
    def is_unloaded(self) -> bool:
        """Nothing is wrong with a table that has yet to get its first load, but it is not healthy either."""
        return not self.problems and self.status.enabled and self.status.completeness.is_unloaded

    @property
    def is_disabled(self) -> bool:
        """A disabled table is not healthy, since its data grows old. One with a problem counts as unhealthy."""
        return not self.problems and not self.status.enabled

    def has(self, kind: ProblemKind) -> bool:
        return any(problem.kind is kind for problem in self.problems)


def table_health(config: Config, pipelines: list[str] | None = None) -> list[TableHealth]:
    """Takes the names of groups too."""
    now, wanted = datetime.now(UTC), list(config.entries) if pipelines is None else pipelines
    found: dict[str, TableHealth] = {}
    for status in statuses(config, whole_groups(config, wanted)):
        if status.members:
            group = _group_health(config, status, now)
            found |= {one.status.pipeline: one for one in (group, *group.members)}
        elif not status.group:
            found[status.pipeline] = _health(config, status, now)
    return [found[name] for name in wanted]


def _health(config: Config, status: TableStatus, now: datetime) -> TableHealth:
    stale_at = _stale_at(config, status, status.pipeline_state.watermark)
    problems = _problems(config, status)
    if stale_at and stale_at < now:
        problems.append(Problem(ProblemKind.STALE, *_explain_staleness(config, status, now)))
    elif (current := status.current) and current.stalled:
        explained = _explain_stall((current.group or current).run)
        problems.append(Problem(ProblemKind.STALLED, *explained, inherited=bool(status.group and current.group)))
    return TableHealth(status, problems, stale_at)


def _group_health(config: Config, status: TableStatus, now: datetime) -> TableHealth:
    """Apart from its hooks, a group has a problem only if a member has it, so any run that fixes those clears it."""
    members = [_health(config, member, now) for member in status.members]
    if _is_stale_as_a_whole(config, status, members, now):
        stale = Problem(ProblemKind.STALE, *_explain_staleness(config, status, now), inherited=True)
        members = [
            replace(one, problems=[stale if problem.kind is stale.kind else problem for problem in one.problems])
            for one in members
        ]
    shared = dict.fromkeys(problem for member in members for problem in member.problems if problem.inherited)
    problems = [replace(problem, inherited=False) for problem in shared]
    if status.hook_problem and status.hook_problem not in problems:
        problems.append(status.hook_problem)
    for kind in ProblemKind:
        if having := [one.status.pipeline for one in members if any(own.kind is kind for own in one.own_problems)]:
            problems.append(Problem(kind, f"This concerns {listing(having)}.", "", inherited=True))
    stale_at = min((member.stale_at for member in members if member.stale_at), default=None)
    return TableHealth(status, problems, stale_at, tuple(members))


def _is_stale_as_a_whole(config: Config, status: TableStatus, members: list[TableHealth], now: datetime) -> bool:
    """Otherwise a member that is stale has fallen behind by itself, or has a stricter limit of its own."""
    if all(member.has(ProblemKind.STALE) for member in members):
        return True
    overdue_at = _stale_at(config, status, status.loaded_together_at or status.pipeline_state.watermark)
    return overdue_at is not None and overdue_at < now + _STALE_TOGETHER


@lru_cache(maxsize=4096)
def _slot_and_interval(schedule: ScheduleConfig, after: datetime, zone: str) -> tuple[datetime, timedelta]:
    slot = schedule.next_slot(after, zone)
    return slot, schedule.next_slot(slot, zone) - slot


def _stale_at(config: Config, status: TableStatus, watermark: datetime | None) -> datetime | None:
    if status.error or status.is_stopped or status.first_load:
        return None
    entry, past, settings = config.entries[status.pipeline], status.summary, config.settings
    since = watermark or past.first_started_at
    if since is None and status.current:
        since = status.current.run.started_at
    if since is None:
        return None
    if entry.health.stale_after is not None:
        if status.pipeline in config.feeds:
            # An ingest that finds no file succeeds and moves the watermark, but brings no new data.
            since = past.published_at or past.first_started_at or since
        return since + entry.health.stale_after
    loads = [one for one in entry.schedule.values() if one.mode not in list(CheckMode)]
    if not loads:
        return None
    slot, interval = min(_slot_and_interval(schedule, since, settings.timezone) for schedule in loads)
    longest = timedelta(seconds=max((seconds for succeeded, _, seconds in past.recent if succeeded), default=0))
    grace = max(min(interval, _USUAL_GRACE), 2 * longest, 2 * settings.lease)
    return (blackout_until(config, entry.source_connection, slot) or slot) + grace


def _explain_staleness(config: Config, status: TableStatus, now: datetime) -> tuple[str, str]:
    """Gives the message and the advice."""
    name, watermark, current = status.pipeline, status.pipeline_state.watermark, status.current
    age = "It has never been loaded"
    if watermark:
        age = f"Its last good load was {duration((now - watermark).total_seconds())} ago"
    if current and current.stalled:
        return f"{age}, and its run has stalled.", _START_A_WORKER
    if current:
        message = f"{age}, and a run is still in progress. {current.note or ''}".strip()
        return message, f"Wait for it, or run `tablesync cancel {name}`."
    if status.summary.failures_in_a_row:
        return f"{age}.", ""
    if status.next_due and status.next_due <= now:
        remedy = "Run `tablesync health` to check that beat, Redis and a worker are running."
        return f"{age}, and its schedule has not started a run.", remedy
    remedy = f"Run `tablesync {config.entries[name].command} {name}`, or check that the source is delivering."
    return f"{age}, and no new data has arrived in time.", remedy


def _explain_stall(run: Run) -> tuple[str, str]:
    if run.is_local:
        message = f"The process of its {run.mode} run has stopped sending heartbeats."
        return message, f"Run `tablesync retry {run.pipeline}`, or `tablesync cancel {run.pipeline}`."
    return f"No worker is sending heartbeats for its {run.mode} run.", _START_A_WORKER


def _problems(config: Config, status: TableStatus) -> list[Problem]:
    if status.error:
        remedy = "Bring the destination back, or correct its connection in the config. Its runs then continue."
        return [Problem(ProblemKind.UNREACHABLE, status.error, remedy, inherited=bool(status.group))]
    name, entry = status.pipeline, config.entries[status.pipeline]
    found = _failed_loads(status, entry.health.max_failures)

    def add(kind: ProblemKind, message: str, remedy: str) -> None:
        found.append(Problem(kind, message.removeprefix(f"{name}: "), remedy))

    if status.backfill and status.backfill.has_failed:
        add(ProblemKind.FAILING, status.backfill.text, status.backfill.advice)
    if status.completeness.reason:
        add(ProblemKind.INCOMPLETE, status.completeness.reason, advice_if_incomplete(config, status))
    if status.waiting_files and status.last_run and status.last_run.status == Status.CANCELLED:
        add(ProblemKind.FAILING, "Its last ingest was cancelled.", _advice_for_waiting_files(status))
    if status.failed_files:
        remedy = (
            "`tablesync files --status FAILED` says why. Send a corrected file under the same name, or fix the cause "
            f"and run `tablesync retry {name}`. `tablesync files supersede FILE --by OTHER` says that another file is "
            "the correction, and `tablesync files skip FILE` gives a file up."
        )
        add(ProblemKind.FAILING, f"{counted(status.failed_files, 'file')} set aside.", remedy)
    found += map(_failed_check, status.failed_checks)
    if entry.health.max_rejects is not None and status.open_rejects > entry.health.max_rejects:
        remedy = f"Fix the source, or fix the column and run `tablesync rejects {name} --replay`."
        add(ProblemKind.REJECTS, f"{counted(status.open_rejects, 'row')} kept aside.", remedy)
    if status.hook_problem:
        found.append(status.hook_problem)
    # The members of a group share its slot.
    return found + [replace(problem, inherited=bool(status.group)) for problem in status.log_problems]


def _failed_check(run: Run) -> Problem:
    kind, remedy = ProblemKind.DIFFERS, f"Run `tablesync verify {run.pipeline} --repair` to fix the rows that differ."
    if run.status == Status.FAILED:
        kind, remedy = ProblemKind.UNCHECKED, f"Fix the cause, then run `tablesync verify {run.pipeline}`."
    return Problem(kind, (run.error or summary(run)).removeprefix(f"{run.pipeline}: "), remedy, inherited=run.is_group)


def advice_if_incomplete(config: Config, status: TableStatus) -> str:
    if status.first_load and not status.completeness.changed:
        return "" if status.first_load.has_failed else status.first_load.advice
    return advice(status.pipeline, config.entries[status.pipeline], status.completeness)


def _failed_loads(status: TableStatus, max_failures: int) -> list[Problem]:
    def problem(lead_in: str, run: Run | None) -> Problem:
        failed = run and status.whole_run(run)
        is_shared = bool(status.group and failed and failed.is_group)
        remedy = _fix_and_retry(str(status.group) if is_shared else status.pipeline)
        if status.waiting_files and run is status.last_run:
            remedy = _advice_for_waiting_files(status)
        return Problem(ProblemKind.FAILING, lead_in + _error_of(failed), remedy, inherited=is_shared)

    found = []
    # A backfill that has failed is reported with the command that goes on.
    is_of_backfill = status.last_run is not None and status.last_run.cause == Cause.BACKFILL
    if (failures := status.summary.failures_in_a_row) > max_failures and not is_of_backfill:
        lead_in = f"{failures:,} loads in a row have failed, the last with: " if failures > 1 else ""
        found.append(problem(lead_in, status.last_run))
    for run, in_a_row in status.earlier_failures:
        if in_a_row > max_failures:
            full_load_id, _ = status.summary.failing.get(FULL_LOAD, (None, 0))
            kind = "full load" if run.id == full_load_id else f'"{run.schedule}" load'
            found.append(problem(f"Its last {kind} failed: ", run))
    return found


def _advice_for_waiting_files(status: TableStatus) -> str:
    first, *behind = status.waiting_files
    return (
        f"{first.name} waits{f', and {len(behind):,} more behind it' if behind else ''}. Fix the cause, and the next "
        f"`tablesync ingest {status.pipeline}` goes on from there. If the file itself is the cause, give it up with "
        f"`tablesync files skip {first.id}`."
    )


def _fix_and_retry(name: str) -> str:
    return f"Fix the cause, then run `tablesync retry {name}`."


def _error_of(run: Run | None) -> str:
    return run.error.removeprefix(f"{run.pipeline}: ") if run and run.error else ""
