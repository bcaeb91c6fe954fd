"""A group shows as one run with its tables, and is never healthier than its worst member."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from pipelines.errors import UsageError
from pipelines.monitoring.alerts import send_alerts
from pipelines.monitoring.health import table_health
from pipelines.monitoring.reports import history, with_briefs
from pipelines.monitoring.status import statuses
from pipelines.operations.request import Request, spec_for
from pipelines.operations.retry import retry_request
from pipelines.operations.schedule import submit_due
from pipelines.operations.sync.baseline import baseline
from pipelines.runs import control
from pipelines.runs.submit import submit_run
from tasks import results
from tests.groups.shop import create_shop, delete_order, is_in_step
from tests.support.commands import tablesync
from tests.support.project import Project

NAMES = ["sales", "lines", "orders"]
HOURLY = {"sales": {"schedule": {"hourly": {"every": "01:00:00"}}}}


@pytest.fixture
def shop(tmp_path, new_database):
    project = Project(tmp_path, new_database("sqlite"), new_database("sqlite"))
    create_shop(project)
    return project


@pytest.fixture
def alerts(shop, web):
    """Checks for alerts, and gives those that are new."""
    hook = web(lambda _: "")
    shop.change(alerts={"webhook": hook.url}, groups=HOURLY)

    def check(*names):
        seen = len(hook.requests)
        send_alerts(shop.loaded(), pipelines=list(names) or None)
        bodies = [json.loads(request.body) for request in hook.requests[seen:]]
        return [f"{body['table']} {body['state']}" for body in bodies]

    return check


def states(shop):
    return [status.state for status in statuses(shop.loaded(), NAMES)]


def problems(shop):
    return [[str(problem.kind) for problem in entry.problems] for entry in table_health(shop.loaded(), NAMES)]


def fail(shop, name, mode="incremental"):
    shop.source.run("ALTER TABLE orders RENAME TO lost")
    shop.failure(mode, name)
    shop.source.run("ALTER TABLE lost RENAME TO orders")


def age(shop, name, hours=5):
    baseline(shop.loaded(), name, datetime.now(UTC) - timedelta(hours=hours))


def with_window(shop):
    """The first incremental of such a pipeline is a catch-up, and warns of that."""
    since = {"since": {"name": "since", "source": "offset"}}
    for table in ("lines", "orders"):
        query, modes = f"SELECT * FROM {table} WHERE :since IS NOT NULL", {"incremental": {"minDtOffset": "-01:00:00"}}
        shop.pipeline(table, query, source={"parameters": since}, syncModes=modes)


def test_the_summary_lists_only_the_tables_that_changed_and_gives_a_shared_warning_once(shop):
    with_window(shop)
    first = tablesync(shop.folder, "sync", "sales")
    assert first.out.splitlines()[1:] == ["  lines: 8 inserted.", "  orders: 4 inserted."]
    [warning] = [line for line in first.err.splitlines() if "warning" in line]
    assert warning.startswith('sales: warning: "lines", "orders": The table has never had a full load.')

    shop.source.run("UPDATE orders SET note = 'new' WHERE id = 1")
    total, *tables = tablesync(shop.folder, "sync", "sales").out.splitlines()
    assert (total.endswith("12 rows read from 2 tables; 1 updated."), tables) == (True, ["  orders: 1 updated."])

    _, catch_up = tablesync(shop.folder, "history", "--json").objects
    assert [(table["table"], table["rowsInserted"]) for table in catch_up["tables"]] == [("lines", 8), ("orders", 4)]
    assert catch_up["warnings"] == [f"{table['table']}: {table['warnings'][0]}" for table in catch_up["tables"]]


def last_run(shop):
    return with_briefs(shop.loaded(), history(shop.loaded(), ["sales"], 1))[0]


def test_a_result_has_its_members_warnings_and_a_tasks_result_stays_small(shop):
    with_window(shop)
    assert [warning.split(":")[0] for warning in shop.sync("incremental", "sales").warnings] == ["lines", "orders"]
    assert len(results.task_result(last_run(shop))["warnings"]) == 1
    assert results.tables_of_chunk(shop.loaded(), last_run(shop), 1) == {"tables": ["lines", "orders"]}
    shop.source.run("UPDATE orders SET note = 'new' WHERE id = 1")
    shop.sync("incremental", "sales")
    result = results.task_result(last_run(shop))
    unchanged = {"rowsInserted": 0, "rowsUpdated": 0, "rowsDeleted": 0, "rowsRejected": 0}
    assert result["tables"] == [
        {"table": "orders", "rowsRead": 4, **unchanged, "rowsUpdated": 1},
        {"table": "lines", "rowsRead": 8, **unchanged},
    ]


def test_a_difference_shows_with_its_sample_and_lasts_until_that_member_is_repaired(shop):
    shop.sync("mass", "sales")
    shop.destination.run("UPDATE lines SET amount = 7 WHERE id = 20")
    out = tablesync(shop.folder, "verify", "sales", code=1).out
    assert '\n  lines: 0 missing, 0 extra, 1 different.\n      different  id=20 in "amount"' in out
    assert "orders" not in out
    assert (states(shop), problems(shop)) == (["differs", "differs", "succeeded"], [["differs"], ["differs"], []])
    shop.sync("repair", "lines")
    assert (states(shop), problems(shop)) == (["succeeded"] * 3, [[]] * 3)


@pytest.mark.slow
def test_the_summary_tells_flagged_rows_from_deleted_ones(shop):
    shop.destination.run("CREATE TABLE orders (id integer PRIMARY KEY, note varchar(20), gone timestamp)")
    shop.change(pipelines={"orders": {"syncModes": {"deletes": {"flagColumn": "gone"}}}})
    shop.sync("mass", "sales")
    delete_order(shop.source, 1)
    out = tablesync(shop.folder, "sync", "sales", "--mode", "deletes").out
    assert out.endswith("2 deleted, 1 flagged.\n  lines: 2 deleted.\n  orders: 1 flagged.\n")


def test_a_group_that_never_ran_reads_as_its_members_do(shop):
    assert states(shop) == ["never run"] * 3
    shop.sync("mass", "orders")
    assert states(shop) == ["partly loaded", "never run", "succeeded"]
    shop.sync("mass", "lines")
    group, _, orders = statuses(shop.loaded(), NAMES)
    assert (group.state, group.pipeline_state.watermark) == ("succeeded", orders.pipeline_state.watermark)
    shop.destination.run("DELETE FROM lines")
    assert states(shop) == ["incomplete", "incomplete", "succeeded"]
    assert problems(shop) == [["incomplete"], ["incomplete"], []]


@pytest.mark.slow
def test_a_catch_up_makes_good_a_first_full_load_that_failed(shop):
    with_window(shop)
    fail(shop, "sales", "mass")
    assert states(shop) == ["failed"] * 3
    shop.sync("incremental", "sales")
    assert (states(shop), problems(shop)) == (["succeeded"] * 3, [[]] * 3)


def test_status_and_health_give_a_groups_failure_once_and_do_not_count_it_as_a_table(shop):
    fail(shop, "sales")
    lines = tablesync(shop.folder, "status", "sales").out.splitlines()
    assert [line[:17] for line in lines[1:4]] == ["sales     failing", "  lines   failing", "  orders  failing"]
    assert [line[:14] for line in lines[4:]] == ["", "sales: orders:"]
    *_, problem, count = lines = tablesync(shop.folder, "health", code=1).out.splitlines()
    assert (sum("UNHEALTHY" in line for line in lines), count) == (1, "0 of 2 tables healthy.")
    assert problem.endswith("`tablesync retry sales`.")


def test_a_failure_of_the_group_is_one_alert_and_ends_once_every_member_was_loaded_again(shop, alerts):
    fail(shop, "sales")
    assert (alerts("sales"), alerts()) == (["sales failing"], [])
    shop.sync("incremental", "orders")
    assert (alerts("orders"), states(shop)) == ([], ["failed", "failed", "succeeded"])
    shop.sync("incremental", "lines")
    assert (alerts("lines"), states(shop)) == (["sales well"], ["succeeded"] * 3)


def test_a_members_own_failure_alerts_for_it_alone_and_does_not_recover_when_the_group_fails_too(shop, alerts):
    shop.sync("mass", "sales")
    fail(shop, "orders")
    assert (alerts(), states(shop)) == (["orders failing"], ["failed", "succeeded", "failed"])
    with pytest.raises(UsageError, match="`tablesync retry orders`"):
        retry_request(shop.loaded(), "sales", local=True)
    fail(shop, "sales")
    assert alerts() == ["sales failing"]
    shop.sync("incremental", "sales")
    assert alerts() == ["sales well", "orders well"]


@pytest.mark.slow
def test_a_failure_stays_with_the_group_when_its_members_change(shop):
    fail(shop, "sales", "mass")
    shop.change(groups={"sales": {"pipelines": ["orders"]}})
    [problem] = table_health(shop.loaded(), ["sales"])[0].own_problems
    assert (problem.message.startswith("orders: "), problem.advice.endswith("retry sales`.")) == (True, True)
    request = retry_request(shop.loaded(), "sales", local=True)
    assert (request.table, request.mode) == ("sales", "mass")


def test_a_stalled_group_is_one_alert(shop, alerts):
    config = shop.loaded()
    submit_run(config, spec_for(config, Request("sales")))
    shop.destination.end_leases()
    assert (alerts(), states(shop)) == (["sales stalled"], ["stalled"] * 3)


def test_staleness_alerts_for_the_group_unless_one_member_alone_is_behind(shop, alerts):
    shop.sync("mass", "sales")
    age(shop, "lines")
    assert (alerts(), problems(shop)) == (["lines stale"], [["stale"], ["stale"], []])
    age(shop, "lines", hours=0)
    assert alerts() == ["lines well"]
    age(shop, "sales")
    shop.sync("incremental", "orders")
    assert (alerts(), problems(shop)) == (["sales stale"], [["stale"], ["stale"], []])
    shop.sync("incremental", "sales")
    assert alerts() == ["sales well"]


def test_members_run_and_fall_due_with_their_group(shop):
    shop.change(groups=HOURLY)
    config = shop.loaded()
    [run] = submit_due(config, "sales", "slot", datetime.now(UTC))
    group, lines, _ = (status.report() for status in statuses(config, NAMES))
    assert (group["members"], lines["group"], lines["state"]) == (["lines", "orders"], "sales", "running")
    assert [table["table"] for table in group["running"]["tables"]] == ["lines", "orders"]
    assert (lines["running"]["table"], lines["running"]["groupRunId"]) == ("lines", run.id)
    assert lines["nextDue"] == group["nextDue"] > datetime.now(UTC).isoformat()
    assert statuses(config, ["orders"])[0].state == "running"
    assert "lines is in a group, so sales (all 2 tables) is stopped." in tablesync(shop.folder, "cancel", "lines").err
    assert tablesync(shop.folder, "pause", "--all").out == "sales (all 2 tables) is paused.\n"
    assert {(status.state, status.next_due) for status in statuses(config, NAMES)} == {("paused", None)}


@pytest.mark.slow
def test_a_pipeline_that_was_paused_before_it_joined_shows_in_its_group_and_can_go_stale(shop):
    groups = shop.config.pop("groups")
    shop.save()
    control.set_paused(shop.loaded(), "lines", True)
    shop.change(groups=groups)
    shop.change(groups=HOURLY)
    shop.sync("mass", "sales")
    age(shop, "sales")
    assert (states(shop), problems(shop)) == (["paused", "paused", "succeeded"], [["stale"]] * 3)


@pytest.mark.slow
def test_history_has_a_groups_run_once_and_a_members_runs_say_where_they_ran(shop):
    shop.sync("mass", "orders")
    shop.sync("mass", "sales")
    assert [run.pipeline for run in history(shop.loaded(), NAMES, 2)] == ["sales", "orders"]
    _, in_group, alone = tablesync(shop.folder, "history", "orders").out.splitlines()
    assert ("orders (in sales)" in in_group, "sales" in alone) == (True, False)


@pytest.mark.slow
def test_the_rejected_rows_of_all_members_are_listed_and_replayed(shop):
    shop.destination.run("CREATE TABLE orders (id integer PRIMARY KEY, note integer)")
    shop.destination.run("CREATE TABLE lines (id integer PRIMARY KEY, order_id integer, amount integer NOT NULL)")
    shop.source.run("UPDATE lines SET amount = NULL WHERE id = 10")
    shop.change(defaults={"maxRejected": 4})
    shop.sync("mass", "sales")
    assert [status.open_rejects for status in statuses(shop.loaded(), NAMES)] == [5, 1, 4]
    assert problems(shop) == [["rejects"]] * 3
    listed = tablesync(shop.folder, "rejects", "sales", "--json").objects
    assert sorted(reject["table"] for reject in listed) == ["lines", *["orders"] * 4]
    shop.destination.script(
        "ALTER TABLE orders DROP note; ALTER TABLE orders ADD note text; ALTER TABLE lines RENAME amount TO old;"
        "ALTER TABLE lines ADD amount integer; UPDATE lines SET amount = old; ALTER TABLE lines DROP old"
    )
    tablesync(shop.folder, "rejects", "sales", "--replay")
    assert (is_in_step(shop), statuses(shop.loaded(), ["sales"])[0].open_rejects) == (True, 0)


def test_a_baseline_adopts_every_member_or_none(shop):
    shop.change(groups={"sales": {"schedule": {"mass": {"every": "1.00:00:00"}}}})
    shop.destination.run("CREATE TABLE lines AS SELECT 10 AS id, 1 AS order_id, 1 AS amount")
    with pytest.raises(UsageError, match="orders: there is no table"):
        age(shop, "sales")
    assert states(shop) == ["never run"] * 3
    shop.destination.run("CREATE TABLE orders AS SELECT 1 AS id, 'order 1' AS note")
    slot = datetime.now(UTC)
    age(shop, "sales")
    assert states(shop) == ["adopted"] * 3
    assert submit_due(shop.loaded(), "sales", "slot", slot) == []
