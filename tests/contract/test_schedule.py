"""What is due, decided by the ledger. The slot that beat would pass stands in for the passing of time."""

from datetime import UTC, datetime

import pytest

from pipelines.monitoring.reports import history
from pipelines.monitoring.status import statuses
from pipelines.operations.request import Request, spec_for
from pipelines.operations.schedule import submit_due
from pipelines.operations.sync.baseline import baseline
from pipelines.operations.sync.plan import Plan
from pipelines.runs import control, scheduler
from pipelines.runs.dispatch import advance, starting
from pipelines.runs.executor import execute_job
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import new_run_id, submit_run
from tests.contract.scheduling import NEXT_MASS, SCHEDULE, START, due, finish, hours
from tests.support.gate import fill_orders, same_rows

pytestmark = pytest.mark.parametrize("source", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def _orders(project, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_CLOCK_SKEW", 3 * NEXT_MASS)
    fill_orders(project.source, 5)
    project.change(defaults={"schedule": SCHEDULE, "syncModes": {"incremental": {"minDtOffset": "-01:00:00"}}})
    project.pipeline()


def hold_table(project):
    config = project.loaded()
    run = submit_run(config, spec_for(config, Request("Orders")))
    with starting(config, ledger_of(config, "Orders"), run, None) as (_, started):
        assert started
    return run


def test_a_new_table_starts_with_one_mass_and_a_slot_counts_once(project):
    assert [(run.mode, run.status) for run in finish(project, due(project))] == [("mass", "succeeded")]
    assert due(project) == []
    assert [(run.mode, run.schedule) for run in due(project, hours(1))] == [("incremental", "hourly")]


def test_the_first_scheduled_run_after_a_manual_incremental_is_a_mass(project):
    project.pipeline(schedule={"mass": None, "daily": None})
    project.sync("incremental")
    assert [run.mode for run in due(project)] == ["mass"]


def test_a_baseline_makes_the_first_scheduled_run_incremental(project):
    fill_orders(project.destination, 5)
    baseline(project.loaded(), "Orders", datetime(2020, 5, 4))
    [run] = finish(project, due(project))
    assert (run.mode, run.schedule) == ("incremental", "daily")
    assert Plan.of(run).scope.window.start == datetime(2020, 5, 1, tzinfo=UTC)


def test_a_table_that_was_dropped_gets_a_mass_again(project):
    finish(project, due(project))
    project.destination.run("DROP TABLE orders")
    assert [run.mode for run in due(project, hours(1))] == ["mass"]


def test_missed_slots_are_made_up_once_by_the_schedule_that_looks_furthest_back(project):
    finish(project, due(project))
    assert [run.schedule for run in finish(project, due(project, hours(72)))] == ["daily"]
    assert due(project, hours(72)) == []


def test_an_hourly_run_is_skipped_while_the_table_is_held(project):
    finish(project, due(project))
    holder = hold_table(project)
    [run] = due(project, hours(1))
    assert run.status == "skipped"
    assert holder.id in run.error


def test_a_due_mass_waits_for_a_running_incremental_and_later_slots_do_not_pile_up(project):
    finish(project, due(project))
    holder, config = hold_table(project), project.loaded()
    [mass] = due(project, NEXT_MASS)
    assert (mass.mode, mass.status) == ("mass", "running")
    assert advance(config, ledger_of(config, "Orders"), mass) == []
    assert [run.status for run in due(project, 2 * NEXT_MASS)] == ["skipped"]

    incremental, mass = finish(project, [holder, mass])
    assert (incremental.status, mass.status) == ("succeeded", "succeeded")
    assert incremental.ended_at <= Plan.of(mass).scope.planned_at


def test_a_childs_slot_opens_its_due_ancestors_first(project):
    project.pipeline("Middle", dependsOn=["Orders"], schedule=dict.fromkeys(SCHEDULE))
    project.pipeline("Child", dependsOn=["Middle"])
    parent, child = finish(project, due(project, table="Child"))
    assert (parent.pipeline, child.pipeline, child.status) == ("Orders", "Child", "succeeded")
    assert parent.ended_at <= Plan.of(child).scope.planned_at
    assert due(project) == []


def test_children_of_a_failed_parent_are_skipped_with_that_reason(project):
    project.pipeline(query="SELECT * FROM missing")
    project.pipeline("Child", dependsOn=["Orders"])
    parent, child = finish(project, due(project, table="Child"))
    assert (parent.status, child.status) == ("failed", "skipped")
    assert child.error == "Child: It depends on Orders, whose run ended as failed."


def test_a_pause_holds_slots_back_and_manual_runs_still_work(project):
    control.set_paused(project.loaded(), "Orders", True)
    assert due(project) == []
    project.sync()
    assert statuses(project.loaded(), ["Orders"])[0].state == "paused"
    control.set_paused(project.loaded(), "Orders", False)
    assert len(due(project)) == 1


def test_a_slot_in_a_blackout_stays_due_until_after_it(project):
    project.change(connections={"erp": {"blackout": "19:00-21:00", "timezone": "Etc/GMT+5"}})
    assert due(project) == []
    assert len(due(project, hours(1))) == 1


def test_a_scheduled_run_reads_nothing_once_a_blackout_has_begun(project):
    [run] = due(project)
    project.change(connections={"erp": {"blackout": "00:00-24:00"}})
    config = project.loaded()
    [message] = advance(config, ledger_of(config, "Orders"), run)
    assert not execute_job(config, message).worked
    assert "blackout" in statuses(config, ["Orders"])[0].current.note

    control.cancel(config, "Orders")
    project.sync()
    assert same_rows(project)
    assert [run.status for run in history(config, ["Orders"], 5)] == ["succeeded", "cancelled"]


def test_a_second_delivery_that_finds_later_slots_due_runs_them(project):
    config, message = project.loaded(), new_run_id()
    finish(project, submit_due(config, "Orders", message, START))
    [mass] = submit_due(config, "Orders", message, START + NEXT_MASS)
    assert (mass.mode, mass.status, mass.id == message) == ("mass", "running", False)


def test_pipelines_that_share_a_table_take_turns(project):
    merging = {"syncModes": {"mass": {"prePurge": False}}, "destination": {"table": "orders", "type": "bulkMerge"}}
    project.pipeline(**merging)
    project.pipeline("Sharer", **merging)
    finish(project, due(project) + due(project, table="Sharer"))
    holder = hold_table(project)
    runs = finish(project, [holder, *due(project, hours(1), "Sharer")])
    assert [(run.pipeline, run.status) for run in runs] == [("Orders", "succeeded"), ("Sharer", "succeeded")]


def test_a_parent_that_was_only_skipped_does_not_cost_its_child_a_mass(project):
    finish(project, due(project))
    project.pipeline("Child", dependsOn=["Orders"])
    parent, child = due(project, hours(1), "Child")
    hold_table(project)
    assert [run.status for run in finish(project, [parent, child])] == ["skipped", "succeeded"]


def test_checks_that_are_due_with_a_load_follow_it_and_none_is_dropped(project):
    project.pipeline(schedule={"verify": {"every": "01:00:00"}, "deletes": {"every": "01:00:00"}})
    assert [run.mode for run in finish(project, due(project))] == ["mass"]
    project.source.run("DELETE FROM orders WHERE id = 2")
    project.source.run("UPDATE orders SET note = 'changed' WHERE id = 3")

    runs = finish(project, due(project, hours(1)))
    assert [(run.mode, run.status) for run in runs] == [
        (mode, "succeeded") for mode in ("incremental", "deletes", "verify")
    ]
    assert (runs[2].findings["extra"], runs[2].findings["different"]) == (0, 0)
    assert same_rows(project)


def test_a_check_that_has_not_ended_is_not_opened_again_and_costs_no_load(project):
    project.pipeline(schedule={"verify": {"every": "01:00:00"}})
    finish(project, due(project))
    load, check = due(project, hours(1))
    finish(project, [load])
    with starting(project.loaded(), ledger_of(project.loaded(), "Orders"), check, None) as (_, started):
        assert started
    assert [(run.mode, run.status) for run in due(project, hours(2))] == [
        ("incremental", "running"),
        ("verify", "skipped"),
    ]


def test_scheduled_deletes_take_children_first(project):
    fill_orders(project.source, 5, "lines")
    project.destination.run("CREATE TABLE orders (id integer PRIMARY KEY, note text)")
    project.destination.run("CREATE TABLE lines (id integer PRIMARY KEY REFERENCES orders (id), note text)")
    project.change(defaults={"schedule": {"deletes": {"every": "01:00:00"}}})
    project.pipeline("Lines", "SELECT * FROM lines", dependsOn=["Orders"])
    finish(project, due(project, table="Lines"))
    for table in ("lines", "orders"):
        project.source.run(f"DELETE FROM {table} WHERE id = 2")

    runs = finish(project, due(project, hours(1)))
    assert [(run.pipeline, run.rows_deleted) for run in runs if run.mode == "deletes"] == [("Lines", 1), ("Orders", 1)]
