"""Which rows each period reads, and which pipelines have no backfill."""

from datetime import date
from itertools import pairwise

import pytest

from pipelines.errors import UsageError
from pipelines.ledger.backfill import PeriodLength, periods_between
from tests.backfill.history import QUARTER, History
from tests.contract.writing import rows_of
from tests.support.commands import tablesync
from tests.support.project import Project

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("step", "bounds"),
    [
        ("month", "2024-01-31 2024-02-29 2024-03-31 2024-04-30 2024-05-02"),
        ("year", "2024-02-29 2025-02-28 2026-02-28 2027-02-28 2028-02-29"),
        ("week", "2024-12-25 2025-01-01 2025-01-03"),
        ("day", "2024-02-28 2024-02-29 2024-03-01"),
    ],
)
def test_each_bound_counts_from_the_first(step, bounds):
    days = list(map(date.fromisoformat, bounds.split()))
    assert list(periods_between(days[0], days[-1], PeriodLength(step))) == list(pairwise(days))


def test_a_row_on_a_boundary_is_in_one_period(new_history, engine):
    history = new_history(engine=engine)
    assert [run.rows_read for run in history.backfill()[:3]] == [2, 2, 1]
    assert history.is_copy()


@pytest.mark.parametrize(
    "condition",
    [
        "changed > :since AND changed < :until",
        pytest.param("changed BETWEEN :since AND :until", marks=slow),
        pytest.param("changed > :since AND changed <= :until", marks=slow),
    ],
)
def test_no_comparison_in_the_query_loses_a_boundary(new_history, engine, condition):
    history = new_history(engine=engine)
    history.by_parameters(condition)
    history.backfill()
    assert history.is_copy()
    assert not history.problems()


@slow
@pytest.mark.parametrize("by", ["by_cursor", "by_parameters"])
def test_days_follow_the_sources_zone_across_daylight_saving(new_history, by):
    instants = ["03-30 22:59:59", "03-30 23:00:00", "03-31 21:59:59", "03-31 22:00:00"]
    history = new_history([f"2024-{one}+00" for one in instants], engine="postgresql", declared="timestamptz")
    history.project.change(connections={"erp": {"timezone": "Europe/Berlin"}})
    getattr(history, by)()
    assert [run.rows_read for run in history.backfill("2024-03-30", "2024-04-02", "day")[:3]] == [1, 2, 1]
    assert history.is_copy()


@pytest.mark.parametrize("by_cursor", [False, pytest.param(True, marks=slow)])
def test_julian_dates_cross_a_year_and_include_the_rows_without_one(new_history, engine, by_cursor):
    history = new_history([123365, 124001, 124001, 0], engine=engine, declared="integer")
    converted = [{"type": "jdeDate", "columns": ["changed"]}]
    history.by_cursor(transformers=converted) if by_cursor else history.by_parameters(style="jdeJulian")
    assert [run.rows_read for run in history.backfill("2023-12-31", "2024-01-02", "day")[:2]] == [1, 2]
    assert history.is_copy()
    assert not history.problems()


def test_a_loaded_table_keeps_its_other_rows_and_its_position(new_history, engine):
    history = new_history(engine=engine)
    history.project.sync()
    before = history.health().status.pipeline_state
    history.source.run("UPDATE orders SET amount = 1")
    history.backfill("2024-02-01", "2024-03-01")

    after = history.health().status.pipeline_state
    assert history.destination.run("SELECT amount FROM orders ORDER BY id") == [(0,), (0,), (1,), (1,), (0,)]
    assert (after.watermark, after.basis.position) == (before.watermark, before.basis.position)
    assert not history.problems()


def test_an_older_version_of_a_key_never_replaces_a_newer(new_history, engine):
    history = new_history(engine=engine)
    history.by_cursor(destination={"matchColumns": ["amount"], "newestBy": ["changed"]})
    history.backfill()
    history.backfill("2024-01-01", "2024-02-01", reload=True)
    assert history.ids() == [len(QUARTER)]


@slow
def test_a_purging_incremental_and_a_least_row_count_leave_the_periods_alone(new_history):
    history = new_history()
    modes = {"incremental": {"prePurge": True, "minDtOffset": "-01:00:00"}}
    history.by_parameters(syncModes=modes, checks=[{"type": "rowCount", "min": 5}])
    history.backfill()
    assert history.is_copy()


@slow
def test_a_script_that_empties_the_table_by_another_name_stops_the_backfill(new_history):
    history = new_history(engine="postgresql")
    history.destination.script(
        "CREATE TABLE orders (id integer PRIMARY KEY, amount integer, changed timestamp);"
        "CREATE VIEW alias AS SELECT * FROM orders"
    )
    history.by_cursor(preScripts=["DELETE FROM alias"])
    assert "removes the rows of the other periods" in history.run(history.start().request)[-1].error
    assert history.ids() == [1, 2]


def test_what_cannot_be_backfilled_is_refused_before_anything_is_recorded(new_history):
    history = new_history()

    def refusal(*dates):
        with pytest.raises(UsageError) as refused:
            history.start(*dates)
        return str(refused.value)

    assert "limit of 2,000 periods" in refusal("2010-01-01", "2024-01-01", "day")
    assert "is not before" in refusal("2024-01-01", "2024-01-01")
    history.project.pipeline()
    assert "no date to step over" in refusal()
    history.project.pipeline(source={"changes": {"type": "cursor", "column": "id"}})
    assert 'column "id" is a number' in refusal()
    history.project.pipeline(source={"changes": {"type": "checksum"}})
    assert "one read of every row" in refusal()
    history.by_parameters("changed >= :since AND amount < :until")
    assert "could fall into no period" in refusal()
    history.by_parameters(destination={"matchColumns": [], "type": "bulkImport"})
    assert "Set destination.matchColumns" in refusal()
    history.by_cursor(preScripts=["DELETE FROM orders"])
    assert "pre-script" in refusal()
    history.by_cursor()
    history.project.change(groups={"Sales": {"pipelines": ["Orders"], "schedule": {"hourly": {"every": "01:00:00"}}}})
    assert "Take it out of the group" in refusal()
    assert history.health().status.backfill is None


@slow
def test_the_command_reports_each_period_and_refuses_bad_arguments(new_history):
    history = new_history()

    def command(name="Orders", start="2024-01-01", *options, code=0):
        dates = ["--from", start, "--to", "2024-04-01", "--step", "month"]
        return tablesync(history.project.folder, "backfill", name, *dates, *options, code=code)

    assert "periods are whole days" in command("Orders", "2024-01-01 10:00", code=2).err
    assert "--no-wait needs workers" in command("Orders", "2024-01-01", "--no-wait", code=2).err
    reports = [run["backfill"] for run in command("Orders", "2024-01-01", "--json").objects]
    assert [(one["periodsDone"], one["isLast"]) for one in reports] == [(1, False), (2, False), (3, False), (3, True)]
    assert "Nothing is left to load" in command().err
    assert command("Orders", "2024-01-01", "--reload").out.count("loaded 2024") == 3
    history.project.change(groups={"Sales": {"pipelines": ["Orders"]}})
    assert "Name one of its members: Orders" in command("Sales", code=2).err


@slow
def test_an_empty_first_period_gives_the_table_the_types_of_a_full_load(tmp_path, new_database):
    history = History(Project(tmp_path, new_database("sqlite"), new_database("postgresql")))
    query = "SELECT *, id * 1.5 AS computed FROM orders"
    history.by_cursor(query=query)
    history.project.pipeline("Whole", query)
    history.project.sync(name="Whole")
    history.backfill("2023-12-01")
    assert rows_of(history.destination, "orders") == rows_of(history.destination, "whole") != []
    assert not history.problems()
