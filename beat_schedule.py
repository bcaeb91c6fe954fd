"""One beat entry per pipeline and schedule, and the scheduler that sends them.

Slots follow from the clock alone and the ledger takes each once. So beat keeps no file, a restart moves no schedule,
and a second beat is harmless.
"""

import logging
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from celery.beat import Scheduler
from celery.schedules import BaseSchedule, schedstate

from pipelines.config.config import Config
from pipelines.config.schedule import ScheduleConfig
from pipelines.runs.dispatch import blackout_until
from pipelines.runs.scheduler import plausible_slots
from tasks import broker, presence
from tasks.messages import BROKER_ERRORS, SYNC_TABLE, entry_name, handled_slots
from tasks.sync import watched_config

HEARTBEAT_VARIABLE = "TABLESYNC_BEAT_HEARTBEAT_FILE"
_LONGEST_SLEEP_SECONDS = 1.0
_NEVER = datetime.min.replace(tzinfo=UTC)

log = logging.getLogger(__name__)


class SlotSchedule(BaseSchedule):
    def __init__(self, schedule: ScheduleConfig, zone: str) -> None:
        super().__init__()
        self._schedule, self._zone = schedule, zone
        self.slot = self._next = _NEVER

    def is_due(self, last_run_at: datetime) -> schedstate:
        now = datetime.now(UTC)
        if not self.slot <= now < self._next:
            self.slot = self._schedule.latest_slot(now, self._zone)
            self._next = self._schedule.next_slot(now, self._zone)
        return schedstate(last_run_at < self.slot, (self._next - now).total_seconds())


def build_beat_schedule(config: Config) -> dict[str, dict[str, Any]]:
    entries = config.entries
    return {
        entry_name(pipeline, name): {
            "task": SYNC_TABLE,
            "schedule": SlotSchedule(schedule, config.settings.timezone),
            "kwargs": {"table": pipeline, "mode": str(schedule.mode or entries[pipeline].command), "schedule": name},
        }
        for pipeline in config.parents_first(list(entries))
        for name, schedule in config.own_schedules(pipeline).items()
    }


class _Sent(NamedTuple):
    slot: datetime
    task_id: str
    at: float


class SlotScheduler(Scheduler):
    """Sends a slot until a worker has handled it, so a lost message delays a run and never drops it."""

    _config: Config | None = None
    data: dict[str, Any]

    def setup_schedule(self) -> None:
        self._sent: dict[str, _Sent] = {}
        self._refresh()

    def _refresh(self) -> Config:
        config = watched_config.current()
        if config is not self._config:
            self._config, self.data = config, {}
            self.update_from_dict(build_beat_schedule(config))
            log.info("Scheduling %s.", ", ".join(self.data) or "nothing: no pipeline has a schedule")
        return config

    def tick(self) -> float:
        config = self._refresh()
        try:
            sleep = self._send_due(config)
        except BROKER_ERRORS as error:
            log.warning("Redis does not answer. Runs that are due will be sent once it is back: %s", error)
            return 5 * _LONGEST_SLEEP_SECONDS
        presence.announce(presence.BEAT, watched_config.problem)
        if path := os.environ.get(HEARTBEAT_VARIABLE):
            Path(path).touch()
        return sleep

    def _send_due(self, config: Config) -> float:
        now = datetime.now(UTC)
        handled = plausible_slots(handled_slots(), now)
        states = {name: entry.schedule.is_due(handled.get(name, _NEVER)) for name, entry in self.data.items()}
        due = [
            entry
            for name, entry in self.data.items()
            if states[name].is_due
            and not blackout_until(config, config.entries[entry.kwargs["table"]].source_connection, now)
        ]
        queued = broker.queued_task_ids() if any(entry.name in self._sent for entry in due) else set()
        for entry in due:
            slot, last = entry.schedule.slot, self._sent.get(entry.name)
            just_sent = last and last.slot == slot and time.monotonic() - last.at < config.settings.lease_seconds
            # While the workers are down one message per entry is enough: it makes up for all that were missed.
            still_queued = last and last.task_id in queued
            if not (just_sent or still_queued):
                log.info("Sending %s for %s.", entry.name, slot)
                arguments = {**entry.kwargs, "slot": slot.isoformat()}
                task = self.app.send_task(entry.task, kwargs=arguments, ignore_result=True)
                self._sent[entry.name] = _Sent(slot, task.id, time.monotonic())
        return float(min([_LONGEST_SLEEP_SECONDS, *(state.next for state in states.values())]))
