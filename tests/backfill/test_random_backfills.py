"""Random backfills, beside writes, scheduled runs, cancels and damage. A healthy table must equal its source."""

import random
from datetime import date, datetime, timedelta
from itertools import count

import pytest

from pipelines.operations.request import Request
from pipelines.runs import control
from pipelines.runs.request import Cause
from tests.backfill.history import HOURLY
from tests.changes.cursors import ago

FIRST_DAY, DAYS = date(2024, 3, 1), 70
CONDITIONS = [
    None,
    "changed >= :since AND changed < :until",
    "changed > :since AND changed <= :until",
    "changed BETWEEN :since AND :until",
]


def some_time(rng):
    """Half of them lie on midnight."""
    midnight = datetime.combine(FIRST_DAY + timedelta(rng.randrange(DAYS)), datetime.min.time())
    return str(midnight + timedelta(seconds=rng.choice([0, 0, 43200, 86399])))


def some_range(rng):
    start, end = sorted(rng.sample(range(-5, DAYS + 5), 2))
    step = "day" if end - start < 4 else "week" if end - start < 25 else rng.choice(["month", "year"])
    return str(FIRST_DAY + timedelta(start)), str(FIRST_DAY + timedelta(end)), step


def write(history, rng, number, *, may_backdate):
    changed = some_time(rng) if may_backdate and rng.random() < 0.6 else ago(seconds=0)
    if rng.random() < 0.3:
        history.insert(number, changed)
    else:
        history.source.run(
            f"UPDATE orders SET amount = {number}, changed = '{changed}' WHERE id = {rng.randint(1, 12)}"
        )


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_a_healthy_table_equals_its_source(new_history, engine, seed):
    rng, numbers = random.Random(seed), count(100)
    history = new_history([some_time(rng) for _ in range(12)], engine=engine)
    if condition := CONDITIONS[seed % len(CONDITIONS)]:
        history.by_parameters(condition, schedule=HOURLY)
    else:
        history.by_cursor(schedule=HOURLY)

    def scheduled_run():
        [run] = history.run(Request("Orders", cause=Cause.SCHEDULE, schedule="hourly"))
        assert run.status == "succeeded", run.error

    def backfill(*dates, is_disturbed):
        request = history.start(*dates).request
        run = request and history.submit(request)
        while run:
            backfill = history.health().status.pipeline_state.backfill
            # No incremental load sees a date that goes back once the source has been compared for the last time.
            write(history, rng, next(numbers), may_backdate=backfill.is_first_load and bool(backfill.pending))
            event = rng.choice(["schedule", "cancel", "empty", None, None, None] if is_disturbed else [None])
            if event == "cancel" and backfill.loaded:
                control.cancel(history.project.loaded(), "Orders")
                return
            if event == "empty" and backfill.loaded:
                history.destination.run("DELETE FROM orders")
            if event == "schedule":
                scheduled_run()
            ended, run = history.step(run)
            assert not ended.is_running, history.health().status.current.note

    for _ in range(3):
        backfill(*some_range(rng), is_disturbed=True)
        scheduled_run()
        assert history.problems() or history.is_copy()

    backfill("2024-02-20", "2024-05-20", "month", is_disturbed=False)
    scheduled_run()
    assert not history.problems()
    assert history.is_copy()
