"""One beat entry per table and schedule, and the scheduler that sends them.

Slots follow from the clock alone and the ledger takes each once. So beat keeps no file, a restart moves no schedule,
and a second beat is harmless.
"""

import logging
import os
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from celery.beat import Scheduler
from celery.schedules import BaseSchedule, schedstate

from pipelines.config.config import Config
from pipelines.config.schedule import ScheduleConfig
from pipelines.runs.scheduling import blackout_until
from tasks import broker, slots
from tasks.sending import BROKER_ERRORS, SYNC_TABLE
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
            self.slot, self._next = (
                self._schedule.latest_slot(now, self._zone),
                self._schedule.next_slot(now, self._zone),
            )
        return schedstate(last_run_at < self.slot, (self._next - now).total_seconds())


def build_beat_schedule(config: Config) -> dict[str, dict[str, Any]]:
    return {
        slots.entry_name(table, name): {
            "task": SYNC_TABLE,
            "schedule": SlotSchedule(schedule, config.settings.timezone),
            "kwargs": {"table": table, "mode": str(schedule.mode), "schedule": name},
        }
        for table in config.parents_first(list(config.pipelines))
        for name, schedule in config.pipelines[table].schedule.items()
    }


class SlotScheduler(Scheduler):
    """Sends a slot until a worker has handled it, so a lost message delays a run and never drops it."""

    _config: Config | None = None
    data: dict[str, Any]

    def setup_schedule(self) -> None:
        self._sent: dict[str, tuple[str, float]] = {}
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
            log.warning("Redis is away, and due tables are sent once it is back: %s", error)
            return 5 * _LONGEST_SLEEP_SECONDS
        if path := os.environ.get(HEARTBEAT_VARIABLE):
            Path(path).touch()
        return sleep

    def _send_due(self, config: Config) -> float:
        handled, now = slots.handled(), datetime.now(UTC)
        states = {name: entry.schedule.is_due(handled.get(name, _NEVER)) for name, entry in self.data.items()}
        due = [
            entry
            for name, entry in self.data.items()
            if states[name].is_due
            and not blackout_until(config, config.pipelines[entry.kwargs["table"]].source.connection, now)
        ]
        # Once a slot is handled its message is history, so a slot that `resume` asks for again goes out at once.
        self._sent = {name: sent for name, sent in self._sent.items() if name in states and states[name].is_due}
        queued = broker.queued_task_ids() if any(entry.name in self._sent for entry in due) else set()
        for entry in due:
            slot = entry.schedule.slot.isoformat()
            task_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"tablesync:{entry.name}:{slot}"))
            last_id, sent_at = self._sent.get(entry.name, ("", 0.0))
            # While the workers are down one message per entry is enough: it makes up for all that were missed.
            if last_id in queued or (last_id == task_id and time.monotonic() - sent_at < config.settings.lease_seconds):
                continue
            log.info("Sending %s for %s.", entry.name, slot)
            self.app.send_task(entry.task, kwargs={**entry.kwargs, "slot": slot}, task_id=task_id, ignore_result=True)
            self._sent[entry.name] = (task_id, time.monotonic())
        return float(min([_LONGEST_SLEEP_SECONDS, *(state.next for state in states.values())]))
