"""The first page: one state for each table, filters, and what a row shows."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from pipelines.monitoring.status import statuses
from pipelines.operations.request import Request, spec_for
from pipelines.runs.submit import submit_run
from tests.contract.writing import OLD, create
from tests.support.commands import tablesync
from tests.support.site import on_postgresql, on_sqlite

HOURLY = {"hourly": {"every": "01:00:00"}}
# Each table of `estate`, with its state and the facts beside that.
STATES = {
    "good": "healthy",
    "busy": "healthy (running)",
    "tolerant": "healthy (last load failed)",
    "old": "stale",
    "old_busy": "stale (running)",
    "rejecting": "rejects",
    "broken": "failing",
    "broken_paused": "failing (paused)",
    "emptied": "incomplete",
    "altered": "differs",
    "resting": "paused",
    "retired": "disabled",
    "new": "never loaded",
}
UNHEALTHY = {"old", "old_busy", "rejecting", "broken", "broken_paused", "emptied", "altered"}


@pytest.fixture
def estate(site):
    create(site.database, rows=OLD)
    create(site.database, "id integer PRIMARY KEY, status integer", table="rejecting")
    site.database.run("INSERT INTO orders VALUES (4, '4')")
    for name in STATES:
        site.pipeline(name, schedule=HOURLY, tags=["north" if name.startswith(("old", "good")) else "south"])
    site.change(pipelines={"rejecting": {"maxRejected": 5}, "good": {"owner": "Finance"}})
    for name in STATES.keys() - {"new"}:
        site.sync(name=name)
    site.database.run("ALTER TABLE orders RENAME TO away")
    for name in ("tolerant", "broken", "broken_paused"):
        site.fail(name, mode="incremental")
    site.database.run("ALTER TABLE away RENAME TO orders")
    site.database.run("DELETE FROM emptied")
    site.database.run("UPDATE altered SET status = 'by hand' WHERE id = 2")
    site.run("altered", mode="verify")
    site.run("good", mode="verify")
    long_ago = f"{datetime.now(UTC) - timedelta(hours=5):%Y-%m-%d %H:%M:%S.%f}"
    site.database.run(
        f"UPDATE tablesync_pipelines SET mark = '{long_ago}' WHERE name IN ('old', 'old_busy', 'resting')"
    )
    site.change(pipelines={"tolerant": {"health": {"maxFailures": 1}}, "retired": {"enabled": False}})
    tablesync(site.folder, "pause", "resting", "broken_paused")
    config = site.loaded()
    for name in ("busy", "old_busy"):
        submit_run(config, spec_for(config, Request(name)))
    return site


def listed(page):
    return re.findall(r'data-table="(\w+)"', page)


def state_in(markup):
    tone, state, rest = re.search(r'class="badge (\w+)" data-state="(.+?)">(.*)', markup).groups()
    facts = re.findall(r'class="fact">(.+?)<', rest)
    assert (tone == "good") == (state == "healthy")
    return f"{state} ({', '.join(facts)})" if facts else state


def rows(page):
    return dict(re.findall(r'data-table="(\w+)"(.*?)</tbody>', page, re.DOTALL))


def count_links(page):
    found = re.findall(r'<a data-key="(.+?)" class="count \w+" href="(.+?)".*?<b>(\d+)</b>', page)
    return {name: (html.unescape(link), int(count)) for name, link, count in found}


@on_sqlite
def test_pages_commands_and_exit_codes_agree_on_each_kind_of_table(estate, client):
    bare = {name: state.partition(" (")[0] for name, state in STATES.items()}
    page = client.get("/").text
    assert {name: state_in(row) for name, row in rows(page).items()} == STATES
    assert {name: state_in(client.get(f"/table?name={name}").text) for name in STATES} == STATES
    assert (set(listed(page)[:7]), "7 of 13 tables need attention" in page) == (UNHEALTHY, True)
    lines = tablesync(estate.folder, "status").out.split("\n\n")[0].splitlines()[1:]
    assert dict(re.split(r"  +", line)[:2] for line in lines) == STATES
    reports = {one["table"]: one for one in tablesync(estate.folder, "status", "--json").objects}
    assert {name: one["health"] for name, one in reports.items()} == bare
    assert [reports[name]["state"] for name in ("old", "broken", "new")] == ["succeeded", "failed", "never run"]
    health = tablesync(estate.folder, "health", code=1).out
    assert dict(re.findall(r"UNHEALTHY  (\w+): (.+?)\. ", health)) == {name: STATES[name] for name in UNHEALTHY}
    assert health.endswith("3 of 13 tables healthy, 1 disabled, 1 paused, 1 never loaded.\n")
    probe = client.get("/health")
    assert (probe.status_code, {one["table"]: one["health"] for one in probe.json["tables"]}) == (503, bare)

    for link, count in count_links(page).values():
        assert len(listed(client.get(link).text)) == count, link
    north = count_links(client.get("/?tag=NORTH").text)
    assert (north["state stale"], north["tag south"][1]) == (("/?tag=NORTH&state=stale", 2), 10)
    assert listed(client.get("/?tag=north&state=running").text) == ["old_busy"]
    assert set(listed(client.get("/?state=unhealthy").text)) == UNHEALTHY
    assert "0 of 13 tables match" in client.get("/?state=nonsense").text
    [altered] = statuses(estate.loaded(), ["altered"])
    assert f'class="late" href="/differences?run={altered.last_verify.id}">1 row differs<' in rows(page)["altered"]
    assert 'data-label="Data as of" class="late">5 h ago' in rows(page)["old"]
    assert ">no differences<" in rows(page)["good"]

    for name in UNHEALTHY:
        del estate.config["pipelines"][name]
    estate.save()
    assert "<h1>6 tables, 1 disabled, 1 paused, 1 never loaded</h1>" in client.get("/").text
    assert (tablesync(estate.folder, "health").out.count("UNHEALTHY"), client.get("/health").status_code) == (0, 200)


@on_sqlite
def test_the_search_covers_names_tags_owners_and_destinations(site, client):
    site.pipeline("Orders", destination={"table": "fact_sales"}, tags=["North"], owner="Finance")
    site.pipeline("Lines", tags=["north"])
    for search, found in {"ORD": ["Orders"], "fact_": ["Orders"], "fin nor": ["Orders"], "%": []}.items():
        assert listed(client.get("/", query_string={"q": search}).text) == found
    assert count_links(client.get("/").text)["tag North"][1] == 2


@on_sqlite
def test_next_due_is_the_next_load(orders):
    orders.sync()
    orders.pipeline(destination={"table": "copy"}, schedule={"check": {"every": "00:05:00", "mode": "verify"}})
    assert statuses(orders.loaded(), ["Orders"])[0].next_due is None
    orders.change(pipelines={"Orders": {"schedule": {"yearly": {"cron": "0 0 1 7 *", "mode": "mass"}}}})
    due = statuses(orders.loaded(), ["Orders"])[0].next_due
    assert (due.month, due.day) == (7, 1)


def test_a_groups_tables_follow_their_foreign_keys(site, client):
    create(site.database, "id integer PRIMARY KEY", [(1,)], table="numbers")
    create(site.database, "id integer PRIMARY KEY", table="c")
    create(site.database, "id integer PRIMARY KEY REFERENCES c (id)", table="a")
    create(site.database, "id integer PRIMARY KEY REFERENCES a (id)", table="b")
    for name in "abcd":
        site.pipeline(name, "SELECT * FROM numbers")
    site.change(groups={"sales": {"pipelines": ["a", "b", "c"]}})
    site.sync(name="sales")
    assert listed(client.get("/?group=sales").text) == ["sales", "c", "a", "b"]
    assert listed(client.get("/table?name=sales").text) == ["c", "a", "b"]


@on_sqlite
def test_a_backfill_has_a_bar_for_its_periods(site, client):
    days = [(1, "2023-06-01"), (2, "2024-06-01"), (3, "2025-06-01")]
    create(site.database, "id integer PRIMARY KEY, day date", days)
    create(site.database, "id integer PRIMARY KEY CHECK (id < 3), day date", table="copy")
    source = {"connection": "erp", "table": "orders", "changes": {"type": "cursor", "column": "day"}}
    site.change(pipelines={"Orders": {"source": source, "destination": {"table": "copy", "matchColumns": ["id"]}}})
    tablesync(site.folder, "backfill", "Orders", "--from", "2023-01-01", "--to", "2026-01-01", "--step", "year", code=1)
    assert '<progress max="3" value="2"></progress><small>Backfill failed: 2 of 3 periods' in client.get("/").text


@on_postgresql
def test_the_number_of_queries_does_not_grow_with_the_tables(site, client):
    create(site.database, rows=OLD)
    statements = []

    def count(*arguments):
        statements.append(arguments[2])

    def queries_with_a_further(group, size):
        names = [f"{group}{number}" for number in range(size)]
        for name in names:
            site.pipeline(name, tags=[name])
            site.pipeline(f"never_loaded_{name}")
        site.change(groups={group: {"pipelines": names[1:]}})
        for name in (group, names[0]):
            site.sync(name=name)
        client.get("/")
        statements.clear()
        sa.event.listen(sa.Engine, "before_cursor_execute", count)
        assert set(names) < set(listed(client.get("/").text))
        sa.event.remove(sa.Engine, "before_cursor_execute", count)
        return len(statements)

    assert 0 < queries_with_a_further("north", 3) == queries_with_a_further("south", 6)


@on_sqlite
@pytest.mark.slow
def test_in_a_browser_counts_and_typing_filter_and_names_stay_readable(estate, serve, page):
    url = serve(estate.path)
    page.goto(url)
    for width in (360, 640, 1050, 1051, 1100, 1150, 1600):
        page.set_viewport_size({"width": width, "height": 900})
        name = page.locator('[data-table="broken_paused"] th')
        assert name.bounding_box()["width"] >= 150, width
        assert name.locator("a").bounding_box()["height"] < 25, width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(page.locator('[data-table="old"] .badge')).to_have_class("badge bad")
    page.get_by_role("link", name="north 3").click()
    page.get_by_role("link", name="stale 2").click()
    expect(page.locator("[data-table] th")).to_have_text(["old", "old_busy"])
    page.get_by_role("searchbox").press_sequentially("busy")
    expect(page.locator("[data-table] th")).to_have_text(["old_busy"])
    expect(page).to_have_url(re.compile("(?=.*q=busy)(?=.*state=stale)(?=.*tag=north)"))
    page.get_by_role("link", name="Show all").click()
    page.get_by_role("link", name="1 row differs").click()
    expect(page.locator("main")).to_contain_text("by hand")
