"""Chooses the kind of run that a due slot calls for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property

from pipelines.config.config import Config
from pipelines.config.groups import GroupConfig
from pipelines.config.models import PipelineConfig
from pipelines.config.modes import CheckMode, FileMode, Mode, SyncMode
from pipelines.config.schedule import ScheduleConfig
from pipelines.destinations.table_condition import probe_tables
from pipelines.engines.catalog import TableName
from pipelines.ledger.runs import Run, Stage
from pipelines.operations.request import Request, moves_files, unchecked_spec
from pipelines.runs.owners import ledger_of
from pipelines.runs.request import Cause, Parent
from pipelines.runs.scheduler import Scheduler, is_plausible
from pipelines.runs.submit import new_run_id


def submit_due(
    config: Config,
    pipeline: str,
    run_id: str,
    slot: datetime,
    on_taken: Callable[[dict[str, datetime]], None] = lambda slots: None,
) -> list[Run]:
    """Submits the runs that are due for a pipeline and for those that go before it, in their order.

    Whichever of their messages comes first submits them all, so the order of the messages does not matter.
    `on_taken` gets the pipeline's slots that were taken here, by schedule, once they are committed.
    """

    @contextmanager
    def scheduler_of(name: str) -> Iterator[_ModeScheduler]:
        ledger = ledger_of(config, name)
        ledger.migrate()
        with ledger.transaction() as tx:
            scheduler = _ModeScheduler(config, tx, name, run_id if name == pipeline else new_run_id(), slot)
            yield scheduler
        if name == pipeline:
            on_taken(scheduler.taken_slots)

    submitted: list[Run] = []
    parent_runs: list[Run] = []
    for name in config.parents_first([*config.ancestors(pipeline), pipeline]):
        with scheduler_of(name) as scheduler:
            submit = scheduler.submit_load if name in config.synced else scheduler.submit_file_run
            submitted += submit(parent_runs)
            if name != pipeline:
                parent_runs += scheduler.latest_run([*SyncMode, *FileMode])
    if pipeline in config.synced and config.synced[pipeline].schedules_in(*CheckMode):
        parent_runs = []
        related = [*config.predecessors(pipeline, CheckMode.DELETES), pipeline]
        for name in config.in_run_order(related, CheckMode.DELETES):
            with scheduler_of(name) as scheduler:
                submitted += scheduler.submit_checks(parent_runs)
                parent_runs += scheduler.latest_run([CheckMode.DELETES])
    return submitted


class _ModeScheduler(Scheduler):
    @property
    def _entry(self) -> PipelineConfig | GroupConfig:
        return self.config.synced[self.pipeline]

    def _schedules_in(self, *modes: Mode) -> dict[str, ScheduleConfig]:
        return {name: one for name, one in self.config.own_schedules(self.pipeline).items() if one.mode in modes}

    def submit_load(self, parent_runs: list[Run]) -> list[Run]:
        entry = self._entry
        has_checks = bool(self._schedules_in(*CheckMode))
        if self._is_left_to_backfill:
            # A full load or a check would read everything, which the backfill is there to avoid.
            taken = self.take_due_slots(self.config.own_schedules(self.pipeline))
            due = {name: slot for name, slot in taken.items() if entry.schedule[name].mode is SyncMode.INCREMENTAL}
        else:
            # There is nothing to check before the first full load, so any schedule starts with that.
            modes = [*SyncMode, *CheckMode] if has_checks and not self._is_loaded else [*SyncMode]
            due = self._take_owed_slots(self._schedules_in(*modes))
        if not due:
            return []
        name = max(due, key=lambda name: _reach(entry, entry.schedule[name]))
        schedule = entry.schedule[name]
        needs_no_first_load = self._is_left_to_backfill or self._is_loaded
        mode = SyncMode(str(schedule.mode)) if needs_no_first_load else self._first_mode(schedule)
        # The next hourly run covers a skipped one. Nothing would cover a full load, or one that looks further back.
        cannot_be_made_up = mode is SyncMode.MASS or schedule.min_dt_offset is not None
        # Pipelines that share a table and a schedule meet at every slot, and the same one could always lose.
        shares_table = bool(self.config.other_writers(self.pipeline)) or self._meets_its_group()
        running = self.running()
        # A check that holds the table brings no rows.
        may_meet_a_check = has_checks or any(run.mode in list(CheckMode) for run in running)
        # A backfill holds the table nearly all the time. Its periods and the scheduled runs take turns.
        periods = [run for run in running if run.cause == Cause.BACKFILL]
        after = tuple(Parent(self.pipeline, entry.destination_connection, run.id) for run in periods)
        meets_backfill = bool(periods) or any(one.backfill and one.backfill.is_under_way for one in self.member_states)
        waits = cannot_be_made_up or shares_table or may_meet_a_check or meets_backfill
        request = Request(self.pipeline, mode, cause=Cause.SCHEDULE, schedule=name, waits=waits, after=after)
        return [self._submit(request, max(due.values()), parent_runs, running)]

    def submit_file_run(self, parent_runs: list[Run]) -> list[Run]:
        """The run waits, because a feed and its archive take turns with the same files."""
        due = self._take_owed_slots(self.config.own_schedules(self.pipeline))
        request = Request(self.pipeline, cause=Cause.SCHEDULE, schedule=next(iter(due), None), waits=True)
        return [self._submit(request, max(due.values()), parent_runs, self.running())] if due else []

    def submit_checks(self, parent_runs: list[Run]) -> list[Run]:
        schedules = self._schedules_in(*CheckMode)
        due = self.take_due_slots(schedules) if schedules and self._is_loaded else {}
        submitted = []
        # A verify goes last, so that it does not report what the others are about to fix.
        for name in sorted(due, key=lambda name: schedules[name].mode is CheckMode.VERIFY):
            running = self.running()
            own = tuple(Parent(self.pipeline, self._entry.destination_connection, run.id) for run in running)
            mode = CheckMode(str(schedules[name].mode))
            request = Request(self.pipeline, mode, cause=Cause.SCHEDULE, schedule=name, waits=True, after=own)
            submitted.append(self._submit(request, due[name], parent_runs, running))
        return submitted

    def _submit(self, request: Request, slot: datetime, parent_runs: list[Run], running: list[Run]) -> Run:
        covered_by = next((run for run in running if _covers(run, request)), None)
        return self.add_run(unchecked_spec(self.config, self.pipeline, request), slot, parent_runs, covered_by)

    def _take_owed_slots(self, schedules: Mapping[str, ScheduleConfig]) -> dict[str, datetime]:
        """A full load's slot from before the last full load or baseline is taken, but no run is owed for it."""
        due = self.take_due_slots(schedules)
        loaded_at = self.state.full_load_at or (self._members_loaded_at() if due else None)
        if loaded_at is None or not is_plausible(loaded_at, self.ledger_time):
            return due
        return {
            name: slot for name, slot in due.items() if schedules[name].mode is not SyncMode.MASS or loaded_at < slot
        }

    def _members_loaded_at(self) -> datetime | None:
        """A group that is new, or has another first table, has no state of its own yet. Its members have theirs."""
        loaded = [state.full_load_at for state in self.member_states if state.full_load_at]
        # A member that was never loaded catches up in an incremental run, if one is scheduled.
        is_enough = len(loaded) == len(self.member_states) or self._schedules_in(SyncMode.INCREMENTAL)
        return min(loaded) if loaded and is_enough else None

    @property
    def _is_left_to_backfill(self) -> bool:
        return self.state.backfill is not None and self.state.backfill.is_first_load

    @cached_property
    def _is_loaded(self) -> bool:
        if isinstance(self._entry, GroupConfig):
            return self.state.has_published
        return bool(self.state.full_load_at) and self.tx.destination.exists(self._table)

    @property
    def _table(self) -> TableName:
        return self.tables[self.pipeline]

    def _meets_its_group(self) -> bool:
        """Says whether this is a member that also has a schedule of its own, or a group with such a member."""
        is_member = self.config.group_of(self.pipeline) is not None
        return is_member or any(map(self.config.own_schedules, self.config.members_of(self.pipeline)))

    def _first_mode(self, schedule: ScheduleConfig) -> SyncMode:
        """A full load that appends would double the rows of a filled table. An incremental catches up without that."""
        if isinstance(self._entry, GroupConfig):
            # The members may have been loaded before they were a group. Those that were not will catch up.
            appends = any(member.appends_in(SyncMode.MASS) for member in self._entry.members.values())
            return SyncMode.MASS if schedule.mode is SyncMode.MASS and not appends else SyncMode.INCREMENTAL
        if not self._entry.appends_in(SyncMode.MASS):
            return SyncMode.MASS
        if self.tx.ledger.runs.holder(str(self._table)):
            # Its publish may hold the table and wait for the pipeline's lock, so a look from here could deadlock.
            return SyncMode.INCREMENTAL
        table = probe_tables(self.tx.destination, [self._table]).get(self._table)
        return SyncMode.INCREMENTAL if table and table.first_rows else SyncMode.MASS


def _reach(entry: PipelineConfig | GroupConfig, schedule: ScheduleConfig) -> tuple[bool, timedelta]:
    """Sorts schedules by how much they read. Of those that are due together, the last stands for all."""
    if not isinstance(schedule.mode, SyncMode):
        return False, timedelta.min
    offset = schedule.min_dt_offset
    if offset is None:
        # The members of a group have windows of their own, and a schedule that gives one means to widen them.
        offset = entry.mode(schedule.mode).min_dt_offset if isinstance(entry, PipelineConfig) else timedelta()
    return schedule.mode is SyncMode.MASS, timedelta.max if offset is None else -offset


def _covers(run: Run, request: Request) -> bool:
    """Says whether a run that has not ended makes the new one needless, so that waiting runs do not pile up."""
    if Request.of(run).is_narrowed:
        return False
    if moves_files(run):
        return True
    if isinstance(request.mode, CheckMode) or run.mode in list(CheckMode):
        return (run.mode, run.schedule) == (request.mode, request.schedule)
    if request.mode is SyncMode.MASS:
        return run.mode == SyncMode.MASS
    return run.schedule == request.schedule or (run.stage == Stage.WAITING and not request.waits)
