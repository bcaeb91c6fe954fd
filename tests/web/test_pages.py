"""The pages, through a client in this process."""

import re

import sqlalchemy as sa

from pipelines.monitoring.status import statuses
from tests.contract import stock
from tests.contract.writing import create, rows_of
from tests.feeds.roster import Roster
from tests.support.commands import tablesync
from tests.support.servers import free_port, wait_for
from tests.support.site import on_sqlite
from workers.web.app import create_app
from workers.web.auth import MOST_WRONG_LOGINS

pytestmark = on_sqlite
MARKUP = "<img src=x>"


def state(site):
    return statuses(site.loaded(), ["Orders"])[0].state


def test_with_no_broker_the_buttons_run_here(orders, client):
    assert "incremental started" in client.press(sync="Orders")
    wait_for(lambda: state(orders) == "succeeded", "the sync")
    assert rows_of(orders.database, "copy") == rows_of(orders.database)
    orders.database.run("DELETE FROM copy WHERE id = 1")
    client.press(verify="Orders")
    wait_for(lambda: state(orders) == "differs", "the verify")
    assert "1 missing" in client.get("/").text
    assert "no failed run to retry" in client.press(retry="Orders")
    assert ("Resume" in client.press(pause="Orders"), "Pause" in client.press(resume="Orders")) == (True, True)


def test_the_sync_button_catches_up_a_table_that_was_never_loaded(site, client):
    stock.fill(site.database)
    stock.define(site, "Orders", destination={"table": "copy"})
    assert "incremental started" in client.press(sync="Orders")
    wait_for(lambda: state(site) == "succeeded", "the sync")
    assert stock.is_copy(site, "copy")


def test_the_plot_of_a_load_without_rows_counts_none(orders, client):
    orders.database.run("DROP TABLE orders")
    orders.fail("Orders")
    assert "The last load: up to 0 rows and" in client.get("/").text


def test_the_plot_has_a_bar_for_each_load_and_marks_a_failure(orders, client):
    assert 'class="plot"' not in client.get("/").text
    orders.sync()
    orders.database.run("DROP TABLE orders")
    orders.fail("Orders")
    page = client.get("/").text
    assert "The last 2 loads: up to 3 rows and" in page
    assert '<path class="rows" d="M92 24v-24"/><path class="failures" d="M97 24v-24"/>' in page
    assert re.search(r'<polyline points="92,\d+ 97,\d+ "', page)


def test_with_redis_down_the_pages_work_and_a_run_waits(orders, client, monkeypatch):
    orders.sync()
    monkeypatch.setenv("TABLESYNC_REDIS_URL", f"redis://127.0.0.1:{free_port()}")
    page = client.get("/").text
    assert ("Redis does not answer" in page, "3 rows in" in page, client.get("/health").status_code) == (
        True,
        True,
        503,
    )
    assert "starts once Redis and a worker are back" in client.press(sync="Orders")
    assert "Orders: cancelled" in client.press(cancel="Orders")


def test_values_errors_and_names_are_escaped(site, client):
    create(site.database, rows=[(1, MARKUP)])
    create(site.database, "id integer, status integer", table="copy")
    site.pipeline(MARKUP, destination={"table": "copy"}, maxRejected=1)
    rejecting = site.sync(name=MARKUP).run_id
    site.pipeline(MARKUP, destination={"table": "copy"})
    site.failure(name=MARKUP)
    roster = Roster(site)
    roster.load(1, "F", "20260101", [f"PRA~1~20260101~{MARKUP}~Eve"])
    roster.put(2, "C", "20260102", [MARKUP])
    site.fail("roster")
    for path in (
        "/",
        f"/table?name={MARKUP}",
        f"/run?id={rejecting}",
        "/files",
        "/audit?entity=person&key=1",
        f"/run?id={MARKUP}",
    ):
        page = client.get(path).text
        assert (MARKUP in page, "&lt;img src=x&gt;" in page) == (False, True), path


def test_another_site_can_neither_read_nor_press(orders, client):
    assert client.get("/", headers={"Host": "evil.example"}).status_code == 403
    assert client.get("/actions?sync=Orders").status_code == 405
    assert client.post("/actions", data={"sync": "Orders", "token": "guess"}).status_code == 403
    client.environ_base["HTTP_SEC_FETCH_SITE"] = "cross-site"
    assert "not from this dashboard" in client.press(sync="Orders")
    assert state(orders) == "never run"


def test_any_other_address_needs_a_login_and_guessing_is_cut_short(orders, client):
    assert "needs a login" in tablesync(orders.folder, "web", "--address", "0.0.0.0", code=2).err
    guarded = create_app("ann:s3:cret").test_client()
    assert {guarded.get(path).status_code for path in ("/", "/health", "/metrics", "/files")} == {401}
    assert guarded.get("/", auth=("ann", "s3:cret"), headers={"Host": "reports.example"}).status_code == 200
    guesses = [guarded.get("/", auth=("ann", "no")).status_code for _ in range(MOST_WRONG_LOGINS + 1)]
    assert guesses == [401] * MOST_WRONG_LOGINS + [429]


def test_a_broken_edit_is_shown_beside_the_last_good_config(orders, client):
    client.get("/")
    orders.change(settings={"timezon": "UTC"})
    page = client.get("/").text
    assert ("settings.timezon: unknown key" in page, 'data-table="Orders"' in page) == (True, True)
    orders.config["settings"].pop("timezon")
    orders.pipeline("Lines")
    assert ('data-table="Lines"' in client.get("/").text, client.get("/health").status_code) == (True, 200)


def test_a_thousand_tables_take_a_few_queries(orders, client):
    orders.sync()
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999)"
    [(run_id,)] = orders.database.run("SELECT id FROM tablesync_runs")
    for ledger_table in ("tablesync_pipelines", "tablesync_runs"):
        own = {"pipeline": "'T' || i", "name": "'T' || i", "id": "id || i"}
        own["destination"] = "replace(destination, 'copy', 't' || i)"
        own["summary"] = f"replace(summary, '{run_id}', '{run_id}' || i)"
        columns = [name for (name,) in orders.database.run(f"SELECT name FROM pragma_table_info('{ledger_table}')")]
        values = ", ".join(own.get(name, f'"{name}"') for name in columns)
        orders.database.run(f"{numbers} INSERT INTO {ledger_table} SELECT {values} FROM n, {ledger_table}")
    orders.database.script("".join(f"CREATE TABLE t{number} AS SELECT 1 AS id;" for number in range(1, 1000)))
    usual = orders.config["pipelines"]["Orders"]
    orders.change(
        pipelines={
            f"T{number}": usual | {"destination": {"table": f"t{number}", "matchColumns": "id"}}
            for number in range(1, 1000)
        }
    )
    statements = []

    def count(*arguments):
        statements.append(arguments[2])

    sa.event.listen(sa.Engine, "before_cursor_execute", count)
    page = client.get("/").text
    sa.event.remove(sa.Engine, "before_cursor_execute", count)
    # The ledger's format is read to see that the database answers, then for the tables, then for unused slots.
    # Running runs, schedule slots, rejects and source slots take one each. Records, states and runs take one per 500.
    assert ("1,000 tables" in page, page.count("3 rows in"), len(statements)) == (True, 100, 3 + 4 + 3 * 2)
    assert client.get("/?q=t999").text.count("3 rows in") == 1
    assert 'data-table="T999"' in client.get("/?page=10").text
