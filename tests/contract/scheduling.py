"""What the tests of schedules share: taking the slots that are due, and finishing their runs."""

from datetime import UTC, datetime, timedelta

from pipelines.operations.schedule import submit_due
from pipelines.runs.local import LocalRunner
from pipelines.runs.submit import new_run_id

SCHEDULE = {
    "mass": {"every": "30000.00:00:00"},
    "daily": {"every": "1.00:00:00", "minDtOffset": "-3.00:00:00"},
    "hourly": {"every": "01:00:00"},
}
# Ahead of the clock, and one in the morning, so that an hour later no other schedule is due.
START = (datetime.now(UTC) + timedelta(days=1)).replace(hour=1, minute=0, second=0, microsecond=0)
NEXT_MASS = timedelta(days=30000)


def due(project, later=timedelta(), table="Orders"):
    return submit_due(project.loaded(), table, new_run_id(), START + later)


def finish(project, runs):
    return LocalRunner(project.loaded(), runs, processes=False).run()


def hours(count):
    return timedelta(hours=count)
