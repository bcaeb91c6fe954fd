"""Works out what is wrong with each table, and what to do about it."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from pipelines.common.names import command, counted, listing
from pipelines.config.config import Config
from pipelines.config.modes import CHECK_MODES, SyncMode
from pipelines.config.schedule import ScheduleConfig
from pipelines.ledger.files import File
from pipelines.ledger.pipeline_state import FULL_LOAD
from pipelines.ledger.runs import Run, Status
from pipelines.monitoring.problems import Evidence, EvidenceKind, Problem, ProblemKind, Remedy, RemedyKind
from pipelines.monitoring.remedies import evidence_of_failure, new_run, problem_of_check, retry_command, run_command
from pipelines.monitoring.reports import duration
from pipelines.monitoring.status import statuses, whole_groups
from pipelines.monitoring.table_status import TableStatus
from pipelines.operations.sync.completeness import advice, load_that_completes
from pipelines.runs.dispatch import blackout_until
from pipelines.runs.request import Cause

# A load may take this long after its slot, or one interval if that is less, before its table is stale.
_USUAL_GRACE = timedelta(minutes=15)
# A group's members were planned, and their runs ended, a little apart. They go stale that far apart too.
_STALE_TOGETHER = timedelta(seconds=15)
_MOST_LINKED = 12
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

    def has(self, kind: ProblemKind) -> bool:
        return any(problem.kind == kind for problem in self.problems)


def table_health(config: Config, pipelines: list[str] | None = None) -> list[TableHealth]:
    """Takes the names of groups too."""
    wanted = list(config.entries) if pipelines is None else pipelines
    read = statuses(config, whole_groups(config, wanted))
    # A schedule that has never started a run is due at the moment of that read, which must not lie ahead.
    now = datetime.now(UTC)
    found: dict[str, TableHealth] = {}
    for status in read:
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
        problems.append(_staleness(config, status, now))
    elif (current := status.current) and current.stalled:
        stall = _stall((current.group or current).run)
        problems.append(replace(stall, inherited=bool(status.group and current.group)))
    return TableHealth(status, problems, stale_at)


def _group_health(config: Config, status: TableStatus, now: datetime) -> TableHealth:
    """Apart from its hooks, a group has a problem only if a member has it, so any run that fixes those clears it."""
    members = [_health(config, member, now) for member in status.members]
    if _is_stale_as_a_whole(config, status, members, now):
        stale = replace(_staleness(config, status, now), inherited=True)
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
            evidence = tuple(Evidence(EvidenceKind.TABLE, name) for name in having[:_MOST_LINKED])
            problems.append(Problem(kind, f"This concerns {listing(having)}.", "", inherited=True, evidence=evidence))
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
    loads = [one for one in entry.schedule.values() if one.mode not in CHECK_MODES]
    if not loads:
        return None
    slot, interval = min(_slot_and_interval(schedule, since, settings.timezone) for schedule in loads)
    longest = timedelta(seconds=max((seconds for succeeded, _, seconds in past.recent if succeeded), default=0))
    grace = max(min(interval, _USUAL_GRACE), 2 * longest, 2 * settings.lease)
    return (blackout_until(config, entry.source_connection, slot) or slot) + grace


def _staleness(config: Config, status: TableStatus, now: datetime) -> Problem:
    name, watermark, current = status.pipeline, status.pipeline_state.watermark, status.current
    age = "It has never been loaded"
    if watermark:
        age = f"Its last good load was {duration((now - watermark).total_seconds())} ago"
    if current and current.stalled:
        stall = _stall((current.group or current).run)
        return replace(stall, kind=ProblemKind.STALE, message=f"{age}, and its run has stalled.")
    evidence, remedies = Evidence(EvidenceKind.RUNS, name), new_run(config, RemedyKind.SYNC, name)
    if current:
        message = f"{age}, and a run is still in progress. {current.note or ''}".strip()
        remedy = f"Wait for it, or run `{command('cancel', name)}`."
        evidence, remedies = Evidence(EvidenceKind.RUN, current.run.id), (Remedy(RemedyKind.CANCEL, name),)
    elif status.summary.failures_in_a_row:
        message, remedy = f"{age}.", ""
        # Beyond maxFailures, the failures are a problem of their own, which has the remedy.
        is_tolerated = status.summary.failures_in_a_row <= config.entries[name].health.max_failures
        remedies = (Remedy(RemedyKind.RETRY, name),) if is_tolerated else ()
    elif status.next_due and status.next_due <= now:
        message = f"{age}, and its schedule has not started a run."
        remedy = "Run `tablesync health` to check that beat, Redis and a worker are running."
    else:
        message = f"{age}, and no new data has arrived in time."
        load = run_command(config, config.entries[name].command, name)
        remedy = f"Run `{load}`, or check that the source is delivering."
    return Problem(ProblemKind.STALE, message, remedy, evidence=(evidence,), remedies=remedies)


def _stall(run: Run) -> Problem:
    message, remedy = f"No worker is sending heartbeats for its {run.mode} run.", _START_A_WORKER
    remedies: tuple[Remedy, ...] = ()
    if run.is_local:
        message = f"The process of its {run.mode} run has stopped sending heartbeats."
        # Without --run, a retry looks only for loads.
        retry = retry_command(run) if run.mode in CHECK_MODES else command("retry", run.pipeline)
        remedy = f"Run `{retry}`, or `{command('cancel', run.pipeline)}`."
        remedies = (Remedy(RemedyKind.RETRY_RUN, run.id), Remedy(RemedyKind.CANCEL, run.pipeline))
    evidence = (Evidence(EvidenceKind.RUN, run.id),)
    return Problem(ProblemKind.STALLED, message, remedy, evidence=evidence, remedies=remedies)


def _problems(config: Config, status: TableStatus) -> list[Problem]:
    if status.error:
        remedy = "Bring the destination back, or correct its connection in the config. Its runs then continue."
        return [Problem(ProblemKind.UNREACHABLE, status.error, remedy, inherited=bool(status.group))]
    name, limits = status.pipeline, config.entries[status.pipeline].health
    found = _failed_loads(status, limits.max_failures)
    if (backfill := status.backfill) and backfill.has_failed:
        failure = Problem(ProblemKind.FAILING, backfill.text, backfill.advice)
        found.append(replace(failure, evidence=backfill.evidence, remedies=backfill.remedies))
    if status.completeness.reason:
        found.append(_incompleteness(config, status, status.completeness.reason))
    if status.waiting_files and status.last_run and status.last_run.status == Status.CANCELLED:
        found.append(_waiting_files(status, status.last_run, "Its last ingest was cancelled."))
    if status.newest_failed_file:
        found.append(_failed_files(config, status, status.newest_failed_file))
    found += [problem_of_check(config, run) for run in status.failed_checks]
    if limits.max_rejects is not None and status.open_rejects > limits.max_rejects:
        found.append(_rejects(config, name, status.open_rejects))
    if status.hook_problem:
        found.append(status.hook_problem)
    # The members of a group share its slot.
    return found + [replace(problem, inherited=bool(status.group)) for problem in status.log_problems]


def advice_if_incomplete(config: Config, status: TableStatus) -> str:
    if status.first_load and not status.completeness.changed:
        return "" if status.first_load.has_failed else status.first_load.advice
    return advice(status.pipeline, config.entries[status.pipeline], status.completeness)


def _incompleteness(config: Config, status: TableStatus, reason: str) -> Problem:
    name = status.pipeline
    problem = Problem(ProblemKind.INCOMPLETE, reason.removeprefix(f"{name}: "), advice_if_incomplete(config, status))
    if (backfill := status.first_load) and not status.completeness.changed:
        return replace(problem, evidence=backfill.evidence, remedies=() if backfill.has_failed else backfill.remedies)
    mode = load_that_completes(config.entries[name], status.completeness)
    remedies = new_run(config, RemedyKind.FULL_LOAD if mode is SyncMode.MASS else RemedyKind.SYNC, name) if mode else ()
    return replace(problem, evidence=(Evidence(EvidenceKind.RUNS, name),), remedies=remedies)


def _rejects(config: Config, name: str, count: int) -> Problem:
    message, evidence = f"{counted(count, 'row')} kept aside.", (Evidence(EvidenceKind.REJECTS, name),)
    remedy = f"Fix the source, or fix the column and run `{command('rejects', name, '--replay')}`."
    remedies: tuple[Remedy, ...] = (Remedy(RemedyKind.REPLAY, name),)
    if name in config.pipelines and config.pipelines[name].keep_rejected == "keys":
        full_load = run_command(config, "sync", name, "--mode mass")
        remedy = f"Only their keys are kept. Fix the source or the column, then run `{full_load}`."
        remedies = new_run(config, RemedyKind.FULL_LOAD, name)
    return Problem(ProblemKind.REJECTS, message, remedy, evidence=evidence, remedies=remedies)


def _failed_loads(status: TableStatus, max_failures: int) -> list[Problem]:
    found = []
    # A backfill that has failed is reported with the command that goes on.
    is_of_backfill = status.last_run is not None and status.last_run.cause == Cause.BACKFILL
    if (failures := status.summary.failures_in_a_row) > max_failures and not is_of_backfill:
        lead_in = f"{failures:,} loads in a row have failed, the last with: " if failures > 1 else ""
        found.append(_failed_load(status, status.last_run, lead_in))
    for run, in_a_row in status.earlier_failures:
        if in_a_row > max_failures:
            full_load_id, _ = status.summary.failing.get(FULL_LOAD, (None, 0))
            kind = "full load" if run.id == full_load_id else f'"{run.schedule}" load'
            found.append(_failed_load(status, run, f"Its last {kind} failed: "))
    return found


def _failed_load(status: TableStatus, run: Run | None, lead_in: str) -> Problem:
    failed = run and status.whole_run(run)
    message = lead_in + _error_of(failed)
    if run and status.waiting_files and run is status.last_run:
        return _waiting_files(status, run, message)
    is_shared = bool(status.group and failed and failed.is_group)
    name = str(status.group) if is_shared else status.pipeline
    retry, remedy = command("retry", name), Remedy(RemedyKind.RETRY, name)
    # Without --run, a retry takes the newest failure.
    if failed and run is not status.last_run and status.run_to_retry:
        retry, remedy = retry_command(failed), Remedy(RemedyKind.RETRY_RUN, failed.id)
    evidence = evidence_of_failure(failed) if failed else ()
    return Problem(ProblemKind.FAILING, message, f"Fix the cause, then run `{retry}`.", is_shared, evidence, (remedy,))


def _waiting_files(status: TableStatus, run: Run, message: str) -> Problem:
    name, (first, *behind) = status.pipeline, status.waiting_files
    remedy = (
        f"{first.name} waits{f', and {len(behind):,} more behind it' if behind else ''}. Fix the cause, and the next "
        f"`{command('ingest', name)}` goes on from there. If the file itself is the cause, give it up with "
        f"`tablesync files skip {first.id}`."
    )
    evidence = (*evidence_of_failure(run), Evidence(EvidenceKind.FILE, str(first.id)))
    return Problem(ProblemKind.FAILING, message, remedy, evidence=evidence, remedies=(Remedy(RemedyKind.SYNC, name),))


def _failed_files(config: Config, status: TableStatus, newest: File) -> Problem:
    name = status.pipeline
    remedy = (
        "`tablesync files --status FAILED` says why. Send a corrected file under the same name, or fix the cause "
        f"and run `{command('retry', name)}`. To give {newest.name} up, run `tablesync files skip {newest.id}`. If its "
        f"correction was loaded under another name, run `tablesync files supersede {newest.id} --by THAT_NAME`."
    )
    message = f"{counted(status.failed_files, 'file')} set aside."
    evidence = (Evidence(EvidenceKind.FAILED_FILES, config.process(name)),)
    return Problem(ProblemKind.FAILING, message, remedy, evidence=evidence, remedies=(Remedy(RemedyKind.RETRY, name),))


def _error_of(run: Run | None) -> str:
    return run.error.removeprefix(f"{run.pipeline}: ") if run and run.error else ""
