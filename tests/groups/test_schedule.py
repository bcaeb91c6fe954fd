"""A group's schedule. The slot that beat would pass stands in for the passing of time."""

from datetime import timedelta

import pytest

from pipelines.config.modes import CheckMode
from pipelines.monitoring.status import statuses
from pipelines.operations.request import Request, spec_for
from pipelines.operations.sync.plan import Plan
from pipelines.runs import control, scheduler
from pipelines.runs.owners import ledger_of
from pipelines.runs.recovery import runs_for_workers
from pipelines.runs.submit import submit_run
from tests.contract.scheduling import NEXT_MASS, SCHEDULE, due, finish, hours
from tests.groups.shop import create_shop, delete_order, is_in_step
from tests.support.project import Project


@pytest.fixture
def project(tmp_path, new_database, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_CLOCK_SKEW", 3 * NEXT_MASS)
    project = Project(tmp_path, new_database("sqlite"), new_database("sqlite"))
    create_shop(project)
    return project


def run_due(project, later=timedelta()):
    return [(run.pipeline, run.mode, run.status) for run in finish(project, due(project, later, "sales"))]


def test_each_slot_starts_one_run_of_the_group_and_none_of_a_member(project):
    project.change(defaults={"schedule": {**SCHEDULE, "deletes": {"every": "02:00:00"}}})
    assert run_due(project) == [("sales", "mass", "succeeded")]
    assert due(project, hours(1), "orders") == []
    delete_order(project.source, 1)
    assert run_due(project, hours(1)) == [("sales", "incremental", "succeeded"), ("sales", "deletes", "succeeded")]
    assert is_in_step(project)
    assert run_due(project, hours(1)) == []


def test_the_window_of_the_groups_schedule_is_that_of_its_members(project):
    since = {"since": {"name": "since", "source": "offset"}}
    project.pipeline("orders", "SELECT * FROM orders WHERE :since IS NOT NULL", source={"parameters": since})
    project.change(defaults={"schedule": SCHEDULE, "syncModes": {"incremental": {"minDtOffset": "-01:00:00"}}})
    run_due(project)
    [daily] = finish(project, due(project, hours(24), "sales"))
    with ledger_of(project.loaded(), "sales").reading() as tx:
        [scope] = [Plan.of(run).scope for run in tx.ledger.runs.members(daily) if run.pipeline == "orders"]
    assert (scope.planned_at - scope.window.start).days == 3


def test_pipelines_that_become_a_group_are_not_reloaded(project):
    groups = project.config.pop("groups")
    project.save()
    for table in ("orders", "lines"):
        project.sync("mass", table)
    project.change(groups=groups, defaults={"schedule": SCHEDULE})
    [run] = finish(project, due(project, table="sales"))
    assert (run.mode, run.rows_inserted, run.rows_deleted) == ("incremental", 0, 0)
    assert [member.warnings for member in run.members] == [[], []]


def test_a_paused_member_holds_its_group_back_even_if_it_was_paused_before_it_joined(project):
    groups = project.config.pop("groups")
    project.save()
    control.set_paused(project.loaded(), "lines", True)
    project.change(groups=groups, defaults={"schedule": SCHEDULE})
    assert run_due(project) == []
    control.set_paused(project.loaded(), "sales", False)
    assert run_due(project) == [("sales", "mass", "succeeded")]


def test_a_group_that_was_resumed_with_other_members_is_not_paused_when_they_change_back(project):
    project.change(defaults={"schedule": SCHEDULE})
    control.set_paused(project.loaded(), "sales", True)
    project.pipeline("agents", "SELECT * FROM orders")
    project.change(groups={"sales": {"pipelines": ["agents", "lines", "orders"]}})
    control.set_paused(project.loaded(), "sales", False)

    project.change(groups={"sales": {"pipelines": ["lines", "orders"]}})

    assert statuses(project.loaded(), ["sales"])[0].state == "never run"
    assert [run.pipeline for run in due(project, table="sales")] == ["sales"]


def test_groups_of_one_name_in_two_configs_that_share_a_ledger_each_get_their_slots(project, tmp_path):
    project.change(defaults={"schedule": SCHEDULE})
    (tmp_path / "south").mkdir()
    south = Project(tmp_path / "south", project.source, project.destination)
    tables = {name: {"destination": {"table": f"south_{name}"}} for name in ("orders", "lines")}
    south.change(**project.config)
    south.change(pipelines=tables)
    assert run_due(project) == run_due(south) == [("sales", "mass", "succeeded")]


def test_a_deletes_run_that_leaves_out_the_first_table_is_still_one_for_the_workers(project):
    keyless = {"destination": {"matchColumns": [], "type": "bulkImport"}}
    project.pipeline("lines", "SELECT * FROM lines", syncModes={"incremental": {"prePurge": True}}, **keyless)
    config = project.loaded()

    run = submit_run(config, spec_for(config, Request("sales", CheckMode.DELETES)))

    assert run.request["members"] == ["orders"]
    assert [one.id for one in runs_for_workers(config, ledger_of(config, "sales"))] == [run.id]


def test_a_member_that_joins_brings_no_full_load_of_the_others(project):
    project.change(defaults={"schedule": SCHEDULE})
    assert run_due(project) == [("sales", "mass", "succeeded")]
    project.pipeline("agents", "SELECT * FROM orders")
    project.change(groups={"sales": {"pipelines": ["agents", "lines", "orders"]}})

    [run] = finish(project, due(project, table="sales"))

    assert (run.mode, run.rows_inserted) == ("incremental", 4)
    assert run_due(project, NEXT_MASS) == [("sales", "mass", "succeeded")]
