"""Decides which slots of a schedule are due. Beat only says when to look, and the ledger has the last word."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import cached_property

from pipelines.common.requester import SCHEDULE
from pipelines.config.config import Config
from pipelines.config.schedule import ScheduleConfig
from pipelines.ledger import Transaction
from pipelines.ledger.pipeline_state import PipelineState
from pipelines.ledger.runs import Run, Status
from pipelines.runs.dispatch import blackout_until
from pipelines.runs.owners import ledger_of, owner_of, owners_on, tables_of, with_members
from pipelines.runs.request import RunSpec
from pipelines.runs.state import end_run
from pipelines.runs.submit import add_run, after_parents, new_run_id

# A slot that is further ahead than this comes from a wrong clock.
MOST_CLOCK_SKEW = timedelta(minutes=5)


def is_plausible(slot: datetime, now: datetime) -> bool:
    return slot <= now + MOST_CLOCK_SKEW


def plausible_slots(slots: Mapping[str, datetime], now: datetime) -> dict[str, datetime]:
    """Leaves out the slots that were taken under a wrong clock, which would stop their schedules until then."""
    return {name: slot for name, slot in slots.items() if is_plausible(slot, now)}


def is_slot_taken(config: Config, pipeline: str, schedule: str, slot: datetime) -> bool:
    """A pause or a blackout leaves a slot untaken."""
    with ledger_of(config, pipeline).reading() as tx:
        state = tx.ledger.states.get(pipeline, owner_of(config, tx.destination, pipeline).destination)
        taken = plausible_slots(tx.ledger.states.slots(state), tx.ledger.now()).get(schedule)
    return taken is not None and taken >= slot


class Scheduler:
    """Takes one pipeline's due slots and adds their runs. It locks the pipeline's state, so each slot is taken once."""

    def __init__(self, config: Config, tx: Transaction, pipeline: str, run_id: str, slot: datetime) -> None:
        self.config, self.tx, self.pipeline = config, tx, pipeline
        self.taken_slots: dict[str, datetime] = {}
        self._run_id = run_id
        synced = [name for name in with_members(config, [pipeline]) if name in config.pipelines]
        self.tables = tables_of(config, tx.destination, synced)
        self._owner = owners_on(config, self.tables, [pipeline])[pipeline]
        self.state = tx.ledger.states.lock(pipeline, self._owner.destination)
        self.ledger_time = tx.ledger.now()
        # Beat's clock may be a little ahead of the ledger's.
        self._now = max(self.ledger_time, slot) if is_plausible(slot, self.ledger_time) else self.ledger_time

    def running(self) -> list[Run]:
        return self.tx.ledger.runs.running(self._owner)

    def latest_run(self, modes: Iterable[str]) -> list[Run]:
        """Gives a running one if there is one, else the newest that has ended, else none."""
        runs = self.tx.ledger.runs.latest_of_each(self._owner, modes, [Status.RUNNING, Status.FAILED, Status.SUCCEEDED])
        return sorted(runs, key=lambda run: not run.is_running)[:1]

    def _is_paused(self) -> bool:
        """A pipeline that was paused before it joined a group holds the group back.

        A group's own flag does not count, since its state may be one from before it gained or lost a member.
        """
        return any(state.paused for state in self.member_states or [self.state])

    @cached_property
    def member_states(self) -> list[PipelineState]:
        members = owners_on(self.config, self.tables, self.config.members_of(self.pipeline))
        return list(self.tx.ledger.states.of({name: owner.destination for name, owner in members.items()}).values())

    def take_due_slots(self, schedules: Mapping[str, ScheduleConfig]) -> dict[str, datetime]:
        """Only the latest slot of each schedule counts, so slots that were missed are made up for once."""
        source = self.config.entries[self.pipeline].source_connection
        if self._is_paused() or blackout_until(self.config, source, self._now):
            return {}
        taken = plausible_slots(self.tx.ledger.states.slots(self.state), self.ledger_time)
        due = {}
        for name, schedule in schedules.items():
            slot = schedule.latest_slot(self._now, self.config.settings.timezone)
            if name not in taken or taken[name] < slot:
                self.tx.ledger.states.take_slot(self.state, name, slot)
                due[name] = slot
        self.taken_slots |= due
        return due

    def add_run(self, spec: RunSpec, slot: datetime, parent_runs: list[Run], covered_by: Run | None) -> Run:
        """The new run waits for those of the parents' runs that belong to its slot."""
        # The id is in use if this message has already added a run, now or at an earlier delivery.
        run_id = new_run_id() if self.tx.ledger.runs.get(self._run_id) else self._run_id
        parents = [run for run in parent_runs if run.is_running or run.started_at >= slot]
        spec = after_parents(self.config, spec, parents)
        run = add_run(self.config, self.tx, spec, run_id, local=False, started_by=SCHEDULE)
        if covered_by and run.is_running:
            reason = f"Its {covered_by.mode} run {covered_by.id} has not ended yet."
            return end_run(self.tx, run, Status.SKIPPED, reason)
        return run
