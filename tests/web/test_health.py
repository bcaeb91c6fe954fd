"""Health, metrics and alerts."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pipelines.config.config import url_variable
from pipelines.engines.catalog import TableName
from pipelines.monitoring.alerts import send_alerts
from pipelines.monitoring.health import table_health
from pipelines.operations.sync.baseline import baseline
from pipelines.runs.control import set_paused
from pipelines.runs.owners import ledger_of
from tasks.background import Alerter
from tests.support.commands import tablesync
from tests.support.servers import free_port
from tests.support.site import on_postgresql, on_sqlite

RULES = Path(__file__).parents[2] / "examples/prometheus/rules.yml"


def problem_kinds(site):
    return [str(problem.kind) for problem in table_health(site.loaded())[0].problems]


def age(site, hours):
    baseline(site.loaded(), "Orders", datetime.now(UTC) - timedelta(hours=hours))


def fail(site):
    site.change(pipelines={"Orders": {"source": {"query": "SELECT * FROM lost_orders"}}})
    site.failure()
    site.change(pipelines={"Orders": {"source": {"query": "SELECT * FROM orders"}}})


@on_sqlite
def test_a_table_is_stale_once_its_slot_is_overdue_unless_it_is_paused(orders):
    assert problem_kinds(orders) == []
    orders.sync()
    age(orders, 0.2)
    assert problem_kinds(orders) == []
    age(orders, 1.3)
    assert problem_kinds(orders) == ["stale"]
    for hours, expected in (("02", []), ("01", ["stale"])):
        orders.change(pipelines={"Orders": {"health": {"staleAfter": f"{hours}:00:00"}}})
        assert problem_kinds(orders) == expected
    set_paused(orders.loaded(), "Orders", True)
    assert problem_kinds(orders) == []


@on_sqlite
def test_the_command_and_the_page_give_the_same_report(orders, client):
    orders.change(pipelines={"Orders": {"health": {"maxFailures": 1}}})
    fail(orders)
    assert client.get("/health").status_code == 200
    fail(orders)
    [report], page = tablesync(orders.folder, "health", "--json", code=1).objects, client.get("/health")
    assert (page.status_code, page.json, report["tables"][0]["failuresInARow"]) == (503, report, 2)
    orders.sync()
    assert client.get("/health").status_code == 200


@on_postgresql
def test_counters_outlast_pruning_and_promtool_takes_the_metrics_and_the_rules(orders, client):
    orders.sync(), fail(orders), orders.sync()
    orders.database.run("DELETE FROM tablesync_runs WHERE status = 'failed'")
    text = client.get("/metrics").text
    for line in (
        'runs_total{status="failed",table="Orders"} 1.0',
        'rows_total{kind="read",table="Orders"} 6.0',
        'stale{table="Orders"} 0.0',
    ):
        assert f"tablesync_{line}" in text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("rules_test.yml")], check=True)
    assert {name for name in re.findall(r"tablesync_\w+", RULES.read_text()) if f"# TYPE {name} " not in text} == {
        "tablesync_queue_depth",
        "tablesync_group_hook_failed",
    }


def states(hook):
    return [json.loads(request.body)["state"] for request in hook.requests]


def test_each_change_of_state_is_sent_once_however_many_processes_check(orders, web):
    def check_for_alerts():
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(send_alerts, [orders.loaded()] * 4))

    hook = web(lambda _: "")
    orders.change(alerts={"webhook": hook.url})
    for step in (
        orders.sync,
        lambda: fail(orders),
        lambda: fail(orders),
        orders.sync,
        lambda: age(orders, 5),
        orders.sync,
    ):
        step()
        check_for_alerts()
    assert states(hook) == ["failing", "well", "stale", "well"]
    assert "orders" in json.loads(hook.requests[0].body)["details"][0]


@on_sqlite
def test_a_verify_that_finds_damage_or_cannot_run_is_alerted(orders, web):
    hook = web(lambda _: "")
    orders.change(alerts={"webhook": hook.url})
    orders.sync()
    orders.database.run("DELETE FROM copy WHERE id = 1")
    orders.sync("verify")
    send_alerts(orders.loaded())
    orders.sync("repair")
    send_alerts(orders.loaded())
    orders.source.run("ALTER TABLE orders RENAME TO lost_orders")
    orders.failure("verify")
    send_alerts(orders.loaded())
    assert [json.loads(request.body)["text"].splitlines()[0] for request in hook.requests] == [
        "tablesync: Orders differs from its source.",
        "tablesync: Orders has recovered.",
        "tablesync: Orders could not be checked.",
    ]
    assert states(hook) == ["differs", "well", "could not be checked"]


@on_sqlite
def test_an_alert_that_did_not_arrive_is_sent_again_once_its_claim_has_expired(orders, web, caplog):
    answers = iter([(500, {}, ""), ""])
    hook = web(lambda _: next(answers))
    orders.change(alerts={"webhook": f"{hook.url}/s3cret"})
    fail(orders)
    for _ in range(2):
        send_alerts(orders.loaded())
    assert states(hook) == ["failing"]
    for _ in range(2):
        orders.database.run("UPDATE tablesync_alerts SET claimed_until = '2000-01-01 00:00:00.000000'")
        send_alerts(orders.loaded())
    assert (states(hook), "answered 500" in caplog.text, "s3cret" in caplog.text) == (["failing"] * 2, True, False)


@on_postgresql
def test_an_unreachable_destination_is_reported_once_and_so_is_its_return(orders, web, monkeypatch):
    hook, alerter = web(lambda _: ""), Alerter()
    orders.change(alerts={"webhook": hook.url})
    for url in [f"postgresql://127.0.0.1:{free_port()}/none"] * 2 + [orders.database.url] * 2:
        monkeypatch.setenv("TABLESYNC_CONNECTIONS__CACHE", url)
        send_alerts(orders.loaded(), alerter.swap)
    assert states(hook) == ["unreachable", "well"]


@on_sqlite
def test_health_that_is_asked_again_sees_what_changed_outside_the_config(orders, monkeypatch):
    orders.sync()
    config = orders.loaded()

    def kinds():
        return [str(problem.kind) for problem in table_health(config)[0].problems]

    assert kinds() == []
    with monkeypatch.context() as moved:
        moved.setenv(url_variable(config.pipelines["Orders"].source_connection), "sqlite:///another.db")
        assert kinds() == ["incomplete"]
    assert kinds() == []
    orders.database.run("UPDATE tablesync_runs SET status = 'failed'")
    assert table_health(config)[0].status.state == "failed"
    orders.database.run("""UPDATE tablesync_pipelines SET basis = json_set(basis, '$.gap', 'Rows are missing.')""")
    assert "incomplete" in kinds()


@on_sqlite
def test_many_names_resolve_as_each_does_alone(orders):
    orders.database.script('CREATE TABLE "Émile" (id); CREATE VIEW "Seen" AS SELECT 1')
    written = [TableName(None, name) for name in ("ÉMILE", "émile", "SEEN", "Absent")]
    with ledger_of(orders.loaded(), "Orders").reading() as tx:
        resolved = tx.destination.resolve_all(written)
        assert resolved == {table: tx.destination.resolve(table) for table in written}
    assert [table.name for table in resolved.values()] == ["Émile", "émile", "Seen", "Absent"]
