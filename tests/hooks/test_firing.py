"""Which runs fire which hooks, and what follows when one fails."""

import json

import pytest

from pipelines.errors import ConfigError
from pipelines.monitoring.alerts import send_alerts
from pipelines.monitoring.status import statuses
from tests.support.commands import tablesync
from tests.support.engines import DESTINATIONS
from tests.support.gate import fill_orders
from tests.support.hooks import called, calls, hook_runs, problems, recorder
from tests.support.site import on_sqlite
from workers.health import check_health

on_each_engine = pytest.mark.parametrize(
    "project",
    [one if one == "sqlite" else pytest.param(one, marks=pytest.mark.slow) for one in DESTINATIONS],
    indirect=True,
)


def test_hooks_run_in_order_with_the_json_of_the_run(project):
    project.pipeline(onSuccess=[recorder("a"), recorder("b"), recorder("a")])
    result = project.sync()
    assert called(project) == ["a", "b", "a"]
    _, report = calls(project)[0]
    assert (report["runId"], report["status"], report["rowsInserted"]) == (result.run_id, "succeeded", 3)
    assert (result.hook_error, problems(project)) == (None, [])


def test_only_a_run_that_loads_or_changes_rows_fires(project):
    project.pipeline(onSuccess=[recorder("always"), recorder("changed", onlyIfChanged=True)])

    def fired_by(mode):
        before = len(calls(project))
        project.builder(mode).build().execute()
        return called(project)[before:]

    assert fired_by("mass") == ["always", "changed"]
    assert fired_by("incremental") == ["always"]
    assert fired_by("repair") == []
    project.source.run("DELETE FROM orders WHERE id = 1")
    assert fired_by("verify") == []
    assert fired_by("deletes") == ["always", "changed"]
    project.source.run("UPDATE orders SET note = 'new'")
    assert fired_by("repair") == ["always", "changed"]
    project.source.run("DROP TABLE orders")
    assert fired_by("incremental") == []


@on_each_engine
def test_a_failure_leaves_the_rows_and_retry_goes_on_from_it(project, web):
    alerts = web(lambda _: "ok")
    project.change(alerts={"webhook": alerts.url})
    project.pipeline(onSuccess=[recorder("a"), recorder("b"), recorder("c")])
    (project.folder / "b.fail").write_text("1 of 4 tests failed")
    load, hooks = tablesync(project.folder, "sync", "Orders", "--json", code=1).objects
    assert (load["status"], load["onSuccess"]["runId"]) == ("succeeded", hooks["runId"])
    assert (
        hooks["error"] == "Orders: onSuccess.1 (sh) failed. It exited with 3. Its output ends:\n  1 of 4 tests failed"
    )
    assert project.destination.one("SELECT COUNT(*) FROM orders") == 3
    [(kind, text)] = problems(project)
    assert kind == "hook failed"
    assert text.endswith("1 of 4 tests failed\nFix the cause, then run `tablesync retry Orders`.")
    [status] = statuses(project.loaded(), ["Orders"])
    assert (status.state, status.last_run.on_success["status"]) == ("hook failed", "failed")

    (project.folder / "b.fail").unlink()
    assert "onSuccess succeeded" in tablesync(project.folder, "retry", "Orders").out
    assert [(name, report["runId"]) for name, report in calls(project)] == [(one, load["runId"]) for one in "abbc"]
    [status] = statuses(project.loaded(), ["Orders"])
    assert (status.state, status.last_run.on_success["status"]) == ("succeeded", "succeeded")
    assert [json.loads(request.body)["state"] for request in alerts.requests] == ["hook failed", "well"]


def test_a_change_stays_owed_through_a_load_that_changes_nothing(project):
    hooks = [recorder("first", onlyIfChanged=True), recorder("dbt", onlyIfChanged=True), recorder("ping")]
    project.pipeline(onSuccess=hooks)
    (project.folder / "dbt.fail").touch()
    assert "exited with 3" in project.sync().hook_error
    (project.folder / "dbt.fail").unlink()
    assert project.sync("incremental").hook_error is None
    assert called(project) == ["first", "dbt", "dbt", "ping"]
    assert problems(project) == []


@pytest.mark.slow
def test_an_edited_hook_runs_as_it_is_today_and_a_removed_one_is_no_problem(project):
    project.pipeline(onSuccess=[recorder("a"), {"command": ["no-such-program"]}])
    assert "no-such-program: No such file or directory. Check the PATH" in project.sync().hook_error
    project.pipeline()
    assert problems(project) == []
    project.pipeline(onSuccess=[recorder("b"), recorder("a")])
    tablesync(project.folder, "retry", "Orders")
    assert called(project) == ["a", "b"]


def test_a_group_fires_its_members_hooks_and_then_its_own(project, web):
    fill_orders(project.source, 2, "lines")
    project.pipeline(onSuccess=[recorder("orders")])
    project.pipeline("Lines", "SELECT * FROM lines", onSuccess=[recorder("lines", onlyIfChanged=True)])
    project.change(groups={"Sales": {"pipelines": ["Orders", "Lines"], "onSuccess": [recorder("sales")]}})
    (project.folder / "lines.fail").touch()
    assert "onSuccess.0 (sh) of Lines failed" in project.sync(name="Sales").hook_error
    alerts = web(lambda _: "ok")
    project.change(alerts={"webhook": alerts.url})
    send_alerts(project.loaded())
    assert [json.loads(request.body)["table"] for request in alerts.requests] == ["Sales"]
    assert [kind for kind, _ in problems(project, "Sales")] == ["hook failed"]

    (project.folder / "lines.fail").unlink()
    tablesync(project.folder, "retry", "Lines")
    expected = [("orders", "Orders"), ("lines", "Lines"), ("lines", "Lines"), ("sales", "Sales")]
    assert [(name, report["table"]) for name, report in calls(project)] == expected
    assert [table["table"] for table in calls(project)[-1][1]["tables"]] == ["Lines", "Orders"]
    assert problems(project, "Sales") == []

    project.sync("incremental", "Sales")
    project.sync("incremental", "Orders")
    assert called(project)[4:] == ["orders", "sales", "orders"]

    assert check_health(project.loaded()).is_healthy
    (project.folder / "sales.fail").touch()
    project.sync("incremental", "Sales")
    health = check_health(project.loaded())
    assert (health.is_healthy, [table.problems for table in health.tables]) == (False, [[], []])


@pytest.mark.slow
@on_sqlite
def test_a_feed_fires_after_a_file_and_not_when_it_finds_none(site):
    feed = {"pattern": "*.csv", "settleSeconds": 0, "destination": {"table": "prices"}, "onSuccess": [recorder("a")]}
    site.change(feeds={"prices": feed})
    site.put("one.csv", "id,price\n1,2\n")
    (site.folder / "a.fail").touch()
    site.succeed("prices")
    site.succeed("prices")
    assert [(report["mode"], report["rowsInserted"]) for _, report in calls(site)] == [("ingest", 1)]
    assert [kind for kind, _ in problems(site, "prices")] == ["hook failed"]
    (site.folder / "a.fail").unlink()
    tablesync(site.folder, "retry", "prices")
    assert [run.status for run in hook_runs(site, "prices")] == ["failed", "succeeded"]
    assert problems(site, "prices") == []


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ({"command": "dbt build"}, 'onSuccess.0.command: should be a list such as ["dbt", "build"]'),
        ({"command": [""]}, "should start with the name of a program"),
        ({}, "needs exactly one of"),
        ({"task": "a", "command": ["b"]}, "needs exactly one of"),
        ({"task": "a", "timeoutSeconds": 3}, 'a task takes no "timeoutSeconds"'),
        ({"task": "a"}, 'a task needs a "queue" that only your own workers read'),
        ({"task": "a", "queue": "celery"}, 'a task needs a "queue" that only your own workers read'),
        ({"webhook": "ftp://host"}, "should be an http or https URL"),
    ],
)
def test_a_hook_that_cannot_work_is_refused(project, hook, message):
    project.pipeline(onSuccess=[hook])
    with pytest.raises(ConfigError) as refusal:
        project.loaded()
    assert message in str(refusal.value)
