"""What a schedule, a sync by hand, a pause and a blackout do while a backfill is under way."""

import pytest

from pipelines.errors import UsageError
from pipelines.operations.request import Request
from pipelines.runs import control
from pipelines.runs.fault_points import Point
from tests.backfill.history import HOURLY, due
from tests.changes.cursors import ago
from tests.support.hooks import called, recorder
from tests.support.points import once_at

slow = pytest.mark.slow


@pytest.mark.parametrize("by", ["by_cursor", pytest.param("by_parameters", marks=slow)])
def test_the_schedule_loads_recent_rows_beside_a_first_load(new_history, engine, by):
    history = new_history(engine=engine)
    getattr(history, by)(
        schedule={**HOURLY, "nightly": {"every": "1.00:00:00", "mode": "mass"}},
        syncModes={"incremental": {"prePurge": True, "minDtOffset": "-01:00:00"}} if by == "by_parameters" else {},
        checks=[{"type": "rowCount", "min": 5}],
        onSuccess=[recorder("loaded")],
    )
    history.backfill("2024-02-01", "2024-03-01")
    hooks = called(history.project)
    history.insert(9, ago(seconds=1))
    [scheduled] = due(history)
    scheduled, _ = history.step(scheduled)
    assert (scheduled.status, scheduled.rows_read, history.ids()) == ("succeeded", 1, [3, 4, 9])
    assert list(history.problems()) == ["incomplete"]
    assert history.health().status.current_hooks is None
    assert called(history.project) == hooks

    history.backfill()
    assert history.is_copy()
    assert not history.problems()


def test_a_sync_by_hand_waits_for_the_period_and_leaves_the_history_to_the_backfill(new_history):
    history = new_history()
    history.insert(9, ago(seconds=1))
    by_hand = []
    with once_at(Point.PLANNED, lambda: by_hand.append(history.submit(Request("Orders")))):
        _, second = history.step(history.submit(history.start().request))
    assert history.step(second)[0].stage == "waiting"
    assert history.step(by_hand[0])[0].status == "succeeded"
    assert history.ids() == [1, 2, 9]


def test_a_pause_holds_the_next_period(new_history):
    history = new_history()
    config, first = history.project.loaded(), history.submit(history.start().request)
    control.set_paused(config, "Orders", True)
    _, second = history.step(first)
    assert history.step(second)[0].stage == "waiting"
    assert "tablesync resume Orders" in history.health().status.current.note

    control.set_paused(config, "Orders", False)
    assert history.step(second)[0].status == "succeeded"
    control.cancel(config, "Orders")
    control.set_paused(config, "Orders", True)
    with pytest.raises(UsageError, match="tablesync resume Orders"):
        history.start()


def test_later_periods_wait_for_a_blackout_and_leave_the_table_free(new_history):
    history = new_history()
    history.project.change(connections={"erp": {"blackout": "00:00-24:00"}})
    _, second = history.step(history.submit(history.start().request))
    assert history.step(second)[0].stage == "waiting"
    assert "blackout" in history.health().status.current.note
    assert history.project.sync("incremental").rows_read == 0
    assert history.ids() == [1, 2]
