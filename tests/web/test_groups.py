"""A group on the dashboard and in the metrics."""

import re
import subprocess

import pytest
import sqlalchemy as sa

from pipelines.monitoring.reports import history, with_briefs
from pipelines.monitoring.status import statuses
from pipelines.operations.request import Request, spec_for
from pipelines.runs.submit import submit_run
from tasks import results
from tests.support.servers import wait_for
from tests.support.site import on_sqlite

pytestmark = on_sqlite


def define(site, names):
    site.database.script("CREATE TABLE numbers (id integer PRIMARY KEY); INSERT INTO numbers VALUES (1), (2), (3)")
    for name in names:
        site.pipeline(name, "SELECT * FROM numbers")
    site.change(groups={"sales": {"pipelines": names, "schedule": {"hourly": {"every": "01:00:00"}}}})


@pytest.fixture
def sales(site):
    define(site, ["lines", "orders"])
    return site


def buttons(page):
    return re.findall(r'<button form="actions"[^>]* value="(\w+)">(.+?)<', page)


def test_the_pages_lead_from_a_group_to_its_members_and_back(sales, client):
    result = sales.sync("mass", "sales")
    member = result.tables["orders"].run_id
    overview = client.get("/").text
    assert "2 tables, all healthy" in overview
    assert re.findall(r'data-table="(\w+)"', overview) == ["sales", "lines", "orders"]
    assert re.findall(r'data-table="(\w+)"', client.get("/?q=ord").text) == ["sales", "orders"]
    assert f"/run?id={member}" in client.get("/table?name=sales").text
    assert f'/run?id={result.run_id}">in sales<' in client.get("/table?name=orders").text
    group_run = client.get(f"/run?id={result.run_id}").text
    assert (f'/run?id={member}">orders<' in group_run, ">2 tables</text>" in group_run) == (True, True)
    assert f'/run?id={result.run_id}">Part of a run of sales<' in client.get(f"/run?id={member}").text


@pytest.mark.slow
def test_the_buttons_of_a_member_say_when_they_act_on_the_group(sales, client):
    config = sales.loaded()
    submit_run(config, spec_for(config, Request("sales")))
    assert buttons(client.get("/").text) == [("sales", "Cancel"), ("sales", "Pause")]
    assert buttons(client.get("/table?name=lines").text) == [("lines", "Cancel group"), ("lines", "Pause group")]
    page = client.press(cancel="lines")
    assert "lines is in a group, so sales (all 2 tables) is stopped." in page
    labels = [label for _, label in buttons(page)]
    assert labels == ["Retry group", "Sync alone", "Verify", "Pause group", "Full load…", "Repair…"]
    assert "sales: incremental started" in client.press(retry="lines")
    wait_for(lambda: statuses(config, ["sales"])[0].state == "succeeded", "the retry")
    assert ("lines", "Resume group") in buttons(client.press(pause="lines"))


def test_a_group_is_not_counted_as_a_table(sales, client):
    sales.sync("mass", "sales")
    sales.database.run("DELETE FROM lines")
    text, health = client.get("/metrics").text, client.get("/health")
    assert re.findall(r'rows_total{kind="read",table="(\w+)"} (\d+)', text) == [("lines", "3"), ("orders", "3")]
    assert ('table="sales"' in text, 'tablesync_group_unhealthy{group="sales"} 1.0' in text) == (False, True)
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert [(table["table"], table["ok"]) for table in health.json["tables"]] == [("lines", False), ("orders", True)]
    assert [(group["group"], group["state"]) for group in health.json["groups"]] == [("sales", "incomplete")]


@pytest.mark.slow
def test_a_large_group_is_shown_in_short_with_a_few_queries_and_its_unhealthy_member(site, client):
    define(site, [f"t{number}" for number in range(40)])
    run_id = site.sync("mass", "sales").run_id
    [run] = with_briefs(site.loaded(), history(site.loaded(), ["sales"], 1))
    assert results.tables_of_chunk(site.loaded(), run, 1)["tables"][20:] == ["and 20 more"]
    site.database.run("DELETE FROM t39")
    overview = client.get("/").text
    assert re.findall(r'data-table="(\w+)"', overview)[-2:] == ["t9", "t39"]
    assert "and 29 more tables" in overview
    statements = []

    def count(*arguments):
        statements.append(arguments[2])

    sa.event.listen(sa.Engine, "before_cursor_execute", count)
    codes = {client.get(path).status_code for path in ("/", "/table?name=sales", f"/run?id={run_id}")}
    sa.event.remove(sa.Engine, "before_cursor_execute", count)
    assert (codes, len(statements) < 40) == ({200}, True), len(statements)
