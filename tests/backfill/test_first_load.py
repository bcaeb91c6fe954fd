"""When a backfill makes a table complete, and what becomes of one that stops."""

from contextlib import closing
from datetime import UTC, datetime

import pytest

from pipelines.config.modes import CheckMode
from pipelines.engines.source import Reader
from pipelines.engines.sqlite.reader import SqliteReader
from pipelines.errors import TableBusyError, UsageError
from pipelines.operations.request import Request
from pipelines.operations.retry import retry_request
from pipelines.operations.schedule import submit_due
from pipelines.runs import control
from pipelines.runs.dispatch import JobMessage
from pipelines.runs.executor import execute_job
from pipelines.runs.fault_points import Point
from pipelines.runs.local import LocalRunner
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import new_run_id
from tests.backfill.history import HALF_OPEN, HOURLY, QUARTER, History, after_periods, due, run_on
from tests.changes.cursors import ago
from tests.support.hooks import called, recorder
from tests.support.odbc import BehindOdbc
from tests.support.points import once_at
from tests.support.project import Project

slow = pytest.mark.slow
COMMAND = "tablesync backfill Orders --from 2024-01-01 --to 2024-04-01 --step month"


def fail_in_march(history, **settings):
    history.source.run("UPDATE orders SET amount = -1 WHERE id = 5")
    history.by_cursor(checks=[{"type": "range", "column": "amount", "min": 0}], **settings)
    assert [run.status for run in history.run(history.start().request)] == ["succeeded", "succeeded", "failed"]
    history.source.run("UPDATE orders SET amount = 0")


@pytest.mark.parametrize("by", ["by_cursor", pytest.param("by_parameters", marks=slow)])
def test_a_whole_backfill_is_the_first_load_whatever_changed_meanwhile(new_history, engine, by):
    undated = [None, "1753-01-01 00:00:00"] if by == "by_cursor" else ["1753-01-01 00:00:00"]
    history = new_history([*QUARTER, "2024-03-20 00:00:00", *undated], engine=engine)
    getattr(history, by)(schedule=HOURLY)

    def change():
        # January gains a row and loses one, so its count stays the same.
        run_on(history.source, "UPDATE orders SET amount = 1, changed = '2024-01-15 00:00:00' WHERE id = 5")
        run_on(history.source, f"UPDATE orders SET amount = 2, changed = '{ago(seconds=1)}' WHERE id IN (1, 4)")
        assert "1 of 3 periods" in history.problems()["incomplete"]

    with after_periods(1, change):
        history.backfill()
    assert history.is_copy()
    assert not history.problems()

    assert [run.mode for run in due(history)] == ["incremental"]
    control.cancel(history.project.loaded(), "Orders")
    history.insert(99, ago(seconds=0))
    result = history.project.sync("incremental")
    assert not result.catch_up
    assert result.rows_read <= 5
    assert history.is_copy()


@pytest.mark.parametrize("by", ["by_cursor", pytest.param("by_parameters", marks=slow)])
def test_parts_stay_incomplete_until_they_add_up(new_history, engine, by):
    history = new_history(engine=engine)
    getattr(history, by)(schedule=HOURLY)
    history.backfill("2024-02-01", "2024-03-01")
    assert history.ids() == [3, 4]
    assert "2 rows in the dates before 2024-02-01" in history.problems()["incomplete"]

    history.backfill("2024-01-01", "2024-02-01", "year")
    assert "1 row in 2024-03-01 to" in history.problems()["incomplete"]
    assert history.start().backfill.periods_done == 2
    history.backfill()
    assert history.is_copy()
    assert not history.problems()


@pytest.mark.parametrize(("full_load", "is_complete"), [("id > 1", False), ("changed IS NOT NULL", True)])
def test_two_queries_that_fit_no_one_statement_are_compared_by_their_keys(new_history, full_load, is_complete):
    history = new_history([*QUARTER, None])
    # Both queries give five rows.
    modes = {"mass": {"query": f"SELECT * FROM orders WHERE {full_load}"}, "incremental": {"minDtOffset": "-01:00:00"}}
    history.by_parameters(around="WITH dated AS ({}) SELECT * FROM dated", syncModes=modes)
    history.backfill()
    assert ("may read rows that no period selects" not in history.problems().get("incomplete", "")) == is_complete
    assert (not history.problems()) == is_complete


@slow
def test_rows_that_only_the_full_loads_query_gives_keep_the_table_incomplete(new_history, engine):
    history = new_history([*QUARTER, None], engine=engine)
    # Both queries give five rows.
    modes = {"mass": {"query": "SELECT * FROM orders WHERE id > 1"}, "incremental": {"minDtOffset": "-01:00:00"}}
    history.by_parameters(syncModes=modes)
    history.backfill()
    assert "1 row that no period selects. Run `tablesync sync Orders`" in history.problems()["incomplete"]
    history.project.sync("incremental")
    assert history.is_copy()
    assert not history.problems()


@slow
def test_rows_before_the_full_loads_window_are_not_needed(new_history):
    history = new_history(["2020-01-01 00:00:00", ago(days=3), None])
    modes = {"mass": {"minDtOffset": "-10.00:00:00"}, "incremental": {"minDtOffset": "-01:00:00"}}
    history.by_parameters(f"{HALF_OPEN} OR changed IS NULL", syncModes=modes)
    history.backfill(ago(days=5)[:10], ago(days=1)[:10], "week")
    assert history.ids() == [2, 3]
    assert not history.problems()


def test_a_failed_period_stops_it_and_retry_goes_on(new_history, engine):
    history = new_history(engine=engine)
    fail_in_march(history, schedule=HOURLY)
    assert COMMAND in history.problems()["failing"]
    assert history.health().status.report()["backfill"].items() >= {"state": "failed", "periodsDone": 2}.items()

    runs = history.run(retry_request(history.project.loaded(), "Orders", local=True))
    assert runs[0].outcome["backfill"]["period"] == "2024-03-01 to 2024-04-01"
    assert history.is_copy()
    assert not history.problems()


@slow
def test_a_failure_outlasts_ordinary_runs_until_it_is_cancelled(new_history):
    history = new_history()
    history.project.sync()
    fail_in_march(history)
    history.project.sync("incremental")
    assert COMMAND in history.problems()["failing"]
    assert control.give_up_backfill(history.project.loaded(), "Orders")
    assert not history.problems()


@slow
def test_a_sync_takes_over_from_a_first_load_that_has_stopped(new_history):
    history = new_history()
    fail_in_march(history, schedule=HOURLY)
    assert history.project.sync("incremental").catch_up
    assert history.is_copy()
    assert not history.problems()
    with pytest.raises(UsageError, match="no failed run"):
        retry_request(history.project.loaded(), "Orders", local=True)
    assert due(history)


def test_a_cancel_that_meets_a_publish_stops_the_next_period(new_history):
    history = new_history()
    config, first = history.project.loaded(), history.submit(history.start().request)
    with pytest.raises(TableBusyError):
        history.start()

    def cancel():
        control.stop_run(config, ledger_of(config, "Orders"), first.id, "cancelled", "Cancelled by hand.")

    with once_at(Point.AFTER_PUBLISH_COMMIT, cancel):
        runs = LocalRunner(config, [first], processes=False).run()
    assert [run.status for run in runs] == ["succeeded", "cancelled"]
    assert COMMAND in history.problems()["incomplete"]


@pytest.mark.parametrize("loss", ["DELETE FROM orders", pytest.param("DROP TABLE orders", marks=slow)])
def test_periods_do_not_outlive_their_rows(new_history, engine, loss):
    history = new_history(engine=engine)
    with after_periods(2, lambda: run_on(history.destination, loss)):
        runs = history.run(history.start().request)
    assert "must load its earlier periods again" in runs[-1].error
    assert history.health().status.report()["backfill"]["periodsDone"] == 0
    assert len(history.backfill()) == 4
    assert history.is_copy()
    assert not history.problems()


@slow
def test_a_full_load_forgets_the_periods_that_it_purges(new_history):
    history = new_history([*QUARTER, ago(days=1)])
    history.by_parameters(syncModes={"mass": {"minDtOffset": "-10.00:00:00"}})
    history.project.sync()
    history.backfill()
    assert history.is_copy()
    history.project.sync()
    started = history.start()
    assert started.backfill.periods_done == 0
    assert "purges the older rows" in started.notes[0]


@slow
def test_rows_of_an_earlier_definition_keep_the_table_incomplete(new_history):
    history = new_history()
    fail_in_march(history)
    history.by_cursor(query="SELECT * FROM orders WHERE id > 1")
    assert len(history.backfill()) == 4
    assert "query changed" in history.problems()["incomplete"]


@slow
def test_a_column_that_the_source_gains_midway_keeps_the_table_incomplete(new_history):
    history = new_history()
    history.by_cursor(destination={"onNewColumn": "add"})
    with after_periods(1, lambda: run_on(history.source, "ALTER TABLE orders ADD note text DEFAULT 'x'")):
        history.backfill()
    assert "no values in" in history.problems()["incomplete"]


@slow
def test_an_edit_stops_the_periods_on_a_worker(new_history):
    history = new_history()
    first = history.submit(history.start().request)
    history.by_cursor(query="SELECT * FROM orders WHERE id > 1")
    outcome = execute_job(history.project.loaded(), JobMessage("Orders", "erp", "cache", first.id, 0, 1))
    assert "query changed during the backfill" in outcome.run.error


def test_scheduled_runs_and_periods_take_turns(new_history):
    history = new_history()
    history.by_cursor(schedule=HOURLY)
    history.project.sync()
    config, first = history.project.loaded(), history.submit(history.start().request)
    [scheduled] = due(history)
    runs = LocalRunner(config, [first, scheduled], processes=False).run()
    in_order = sorted(runs, key=lambda run: run.published_at)
    assert [run.cause for run in in_order] == ["backfill", "schedule", "backfill", "backfill"]
    assert Request.of(in_order[2]).after[0].run_id == scheduled.id


def test_hooks_fire_once_for_the_changes_of_every_period(new_history):
    history = new_history()
    history.by_cursor(onSuccess=[recorder("always"), recorder("changed", onlyIfChanged=True)])
    assert history.backfill()[-1].rows_inserted == 0
    assert called(history.project) == ["always", "changed"]
    history.backfill(reload=True)
    assert called(history.project) == ["always", "changed", "always"]


@slow
def test_the_runs_of_a_group_take_turns_with_the_periods_of_a_member(new_history):
    history = new_history()
    history.project.change(groups={"Sales": {"pipelines": ["Orders"], "schedule": HOURLY}})
    history.project.sync(name="Sales")
    config, first = history.project.loaded(), history.submit(history.start().request)
    submitted = []
    with once_at(Point.PLANNED, lambda: submitted.extend(submit_due(config, "Sales", new_run_id(), datetime.now(UTC)))):
        period = execute_job(config, JobMessage("Orders", "erp", "cache", first.id, 0, 1)).run
    with ledger_of(config, "Orders").reading() as tx:
        following = tx.ledger.runs.get(period.next_run)
    runs = LocalRunner(config, [following, *submitted], processes=False).run()
    assert [run.pipeline for run in sorted(runs, key=lambda run: run.published_at)] == ["Sales", "Orders", "Orders"]


def test_a_row_that_takes_anothers_place_is_found_where_the_source_cannot_hash(new_history, monkeypatch):
    monkeypatch.setattr(SqliteReader, "row_hash", Reader.row_hash)
    history = new_history()

    def swap():
        run_on(history.source, "UPDATE orders SET changed = '2024-01-15 00:00:00' WHERE id = 5")
        run_on(history.source, "UPDATE orders SET changed = '2024-03-15 00:00:00' WHERE id = 1")

    with after_periods(1, swap):
        periods = [run.outcome["backfill"]["period"][:7] for run in history.backfill()]
    assert periods[:-1] == ["2024-01", "2024-02", "2024-03", "2024-01"]
    assert history.is_copy()
    assert not history.problems()


@slow
def test_it_does_not_clear_an_extra_row_that_a_verify_has_found(new_history):
    history = new_history()
    history.project.sync()
    history.source.run("DELETE FROM orders WHERE id = 1")
    history.run(Request("Orders", CheckMode.VERIFY))
    history.destination.run("CREATE TABLE copied AS SELECT * FROM orders WHERE id < 3")
    history.destination.run("DROP TABLE orders")
    history.destination.run("ALTER TABLE copied RENAME TO orders")
    history.backfill()
    assert not history.is_copy()
    assert list(history.problems()) == ["differs"]


@slow
def test_a_procedures_changed_period_is_read_again(tmp_path, postgres_server, new_database):
    with closing(BehindOdbc(postgres_server)) as source:
        history = History(Project(tmp_path, source, new_database("postgresql")))
        source.run(
            "CREATE FUNCTION part(a timestamp, b timestamp) RETURNS TABLE (id integer, amount integer) LANGUAGE sql "
            "AS 'SELECT id, amount FROM orders WHERE changed >= a AND changed < b'"
        )
        history.by_parameters()
        history.project.change(pipelines={"Orders": {"source": {"query": "{call part(:since, :until)}"}}})
        _, second = history.step(history.submit(history.start().request))
        source.run("UPDATE orders SET changed = '2024-01-15' WHERE id = 5")
        source.run("UPDATE orders SET changed = '2024-03-15' WHERE id = 1")
        LocalRunner(history.project.loaded(), [second], processes=False).run()
        assert history.is_copy()
        assert not history.problems()
