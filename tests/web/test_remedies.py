"""Each kind of problem leads to its evidence and to a remedy that works, by its button and by its command."""

import html
import re
import shlex
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from pipelines.config.modes import CheckMode, SyncMode
from pipelines.monitoring.health import table_health
from pipelines.monitoring.problems import ProblemKind, RemedyKind
from pipelines.monitoring.reports import history
from pipelines.operations.request import Request, spec_for
from pipelines.runs.submit import submit_run
from tests.backfill.history import History
from tests.changes.watching import by, slots
from tests.contract.writing import OLD, create, rows_of
from tests.files.lifecycle import FIRST, feed
from tests.support.commands import tablesync
from tests.support.hooks import recorder
from tests.support.servers import wait_for
from tests.support.site import on_postgresql, on_sqlite
from workers.web.actions import ACTIONS

slow = pytest.mark.slow
NAME = "Ann's orders"
COPY = {"table": "copy"}


def loaded(site, **settings):
    create(site.database, rows=OLD)
    site.pipeline(NAME, **{"destination": COPY, **settings})
    site.sync(name=NAME)


def health(site, name=NAME):
    return table_health(site.loaded(), [name])[0]


def settle(site):
    config = site.loaded()
    wait_for(lambda: not any(run.is_running for run in history(config, list(config.entries), 9)), "the runs")


def while_the_source_is_gone(site, name=NAME, **asked):
    site.database.run("ALTER TABLE orders RENAME TO gone")
    site.fail(name, **asked)
    site.database.run("ALTER TABLE gone RENAME TO orders")


def failing(site):
    loaded(site)
    while_the_source_is_gone(site)


def failed_full_load(site):
    loaded(site)
    while_the_source_is_gone(site, mode=SyncMode.MASS)
    site.succeed(NAME)


def failed_check(site):
    loaded(site, checks=[{"type": "rowCount", "min": 3}])
    site.database.run("DELETE FROM orders WHERE id = 3")
    site.fail(NAME, mode=SyncMode.MASS)
    site.database.run("INSERT INTO orders VALUES (3, 'new')")


def new_column(site):
    loaded(site, destination=COPY | {"onNewColumn": "fail"})
    site.database.run("ALTER TABLE orders ADD note text")
    site.fail(NAME)
    site.database.run("ALTER TABLE copy ADD note text")


def stale(site):
    loaded(site, health={"staleAfter": "01:00:00"})
    site.database.run("UPDATE tablesync_pipelines SET mark = '2020-01-01 00:00:00.000000'")


def stalled(site):
    loaded(site)
    config = site.loaded()
    submit_run(config, spec_for(config, Request(NAME, CheckMode.VERIFY)), local=True)
    site.database.end_leases()


def incomplete(site):
    loaded(site)
    site.pipeline(NAME, "SELECT * FROM orders WHERE id > 0", destination=COPY)


def differs(site, **settings):
    loaded(site, **settings)
    site.database.run("UPDATE copy SET status = 'by hand' WHERE id = 2")
    site.succeed(NAME, mode=CheckMode.VERIFY)


def differs_without_a_key(site):
    differs(site, destination=COPY | {"matchColumns": [], "type": "bulkImport"})


def unchecked(site):
    loaded(site)
    while_the_source_is_gone(site, mode=CheckMode.VERIFY)


def failed_deletes(site):
    loaded(site)
    while_the_source_is_gone(site, mode=CheckMode.DELETES)


def rejects(site):
    create(site.database, "id integer, status integer", table="copy")
    loaded(site, maxRejected=3)
    site.database.run("ALTER TABLE copy DROP status")
    site.database.run("ALTER TABLE copy ADD status text")


def failed_hook(site):
    (site.folder / "a.fail").write_text("no answer")
    loaded(site, onSuccess=[recorder("a")])
    (site.folder / "a.fail").unlink()


def failed_file(site):
    feed(site)
    site.put("prices_1.csv", "id,day,price\nx,y,z\n")
    site.fail("prices")
    [path] = site.paths("failed")
    site.put(path, FIRST, "failed")
    return "prices"


def failed_backfill(site):
    orders = History(site)
    orders.by_cursor(destination=COPY)
    request = orders.start().request
    site.database.run("ALTER TABLE orders RENAME TO gone")
    orders.run(request)
    site.database.run("ALTER TABLE gone RENAME TO orders")
    return "Orders"


def group(site):
    create(site.database, rows=OLD)
    site.pipeline("one"), site.pipeline("two")
    site.change(groups={"sales": {"pipelines": ["one", "two"]}})
    site.sync(name="sales")


def failing_group(site):
    group(site)
    while_the_source_is_gone(site, "sales")
    return "sales"


def differing_group(site):
    group(site)
    site.database.run("DELETE FROM two WHERE id = 1")
    site.succeed("sales", mode=CheckMode.VERIFY)
    return "two"


def case(cause, kind, evidence, *, asks=False, marks=slow):
    return pytest.param(
        SimpleNamespace(cause=cause, kind=kind, evidence=evidence, asks=asks), id=cause.__name__, marks=marks
    )


CASES = [
    case(failing, "failing", "no such table"),
    case(failed_full_load, "failing", "no such table", asks=True),
    case(failed_check, "failing", "rowCount", asks=True),
    case(new_column, "failing", "Schema changes"),
    case(stale, "stale", "Runs"),
    case(stalled, "stalled", "no process is sending heartbeats"),
    case(incomplete, "incomplete", "Runs", asks=True),
    case(differs, "differs", "by hand", asks=True, marks=()),
    case(differs_without_a_key, "differs", "by hand", asks=True),
    case(unchecked, "could not be checked", "no such table"),
    case(failed_deletes, "could not be checked", "no such table", asks=True),
    case(rejects, "rejects", "old"),
    case(failed_hook, "hook failed", "Their last run"),
    case(failed_file, "failing", "prices_1.csv"),
    case(failed_backfill, "failing", "0 of 3 periods"),
    case(failing_group, "failing", "no such table"),
    case(differing_group, "differs", "missing", asks=True),
]


def next_steps(page):
    """Gives the links and the buttons of the first problem."""
    block = re.search(r'<div class="problem".*?<p class="next">(.*?)</p>', page, re.DOTALL)[1]
    buttons = re.findall(r'<button[^>]* name="(\w+)" value="(.*?)"', block)
    links = map(html.unescape, re.findall(r'href="(.*?)"', block))
    return list(links), [(action, html.unescape(target)) for action, target in buttons]


def follow(client, link):
    address, _, anchor = link.partition("#")
    answer = client.get(address)
    assert answer.status_code == 200, link
    assert not anchor or f'id="{anchor}"' in answer.text, link
    return answer.text


def test_each_kind_of_problem_and_of_remedy_is_covered():
    # The remedy for these is outside tablesync, or a test below has it.
    others = {"unreachable", "log unmeasured", "log at risk", "position lost", "unused slot"}
    assert {one.values[0].kind for one in CASES} | others == set(ProblemKind)
    assert set(RemedyKind) <= set(ACTIONS)


@on_sqlite
@pytest.mark.parametrize("case", CASES)
def test_the_links_show_the_evidence_and_the_button_makes_the_table_healthy(site, client, case):
    name = case.cause(site) or NAME
    assert health(site, name).problems[0].kind == case.kind
    links, [(action, target), *_] = next_steps(client.get("/table", query_string={"name": name}).text)
    assert case.evidence in "".join(follow(client, link) for link in links)
    before = history(site.loaded(), [name], 9)
    assert ('name="confirmed"' in client.press(**{action: target})) == case.asks
    if case.asks:
        assert history(site.loaded(), [name], 9) == before
        client.press(**{action: target}, confirmed="yes")
    settle(site)
    assert health(site, name).problems == []


@slow
@on_sqlite
@pytest.mark.parametrize(
    "cause", [failed_full_load, stalled, incomplete, differs, failed_deletes, rejects, failed_hook]
)
def test_the_command_in_the_advice_works_as_typed(site, cause):
    cause(site)
    _, *arguments = shlex.split(health(site).problems[0].advice.split("`")[1])
    tablesync(site.folder, *arguments)
    assert health(site).problems == []


@slow
@on_postgresql
def test_a_lost_position_and_an_unused_slot_have_their_buttons(site, client, monkeypatch):
    monkeypatch.setattr("pipelines.monitoring.log_figures.INTERVAL_SECONDS", 0)
    monkeypatch.setattr("pipelines.monitoring.log_figures.WAIT_SECONDS", 60)
    create(site.database, rows=OLD)
    site.change(pipelines={"orders": by("orders", into="copy")})
    site.succeed("orders")
    [slot] = slots(site)
    site.database.run("SELECT pg_drop_replication_slot(:slot)", slot=slot)
    [link], buttons = next_steps(client.get("/table?name=orders").text)
    assert ("Position lost" in follow(client, link), buttons) == (True, [("sync", "orders")])
    client.press(sync="orders")
    settle(site)
    assert health(site, "orders").problems == []

    site.config["pipelines"].clear()
    site.pipeline("other")
    assert f'name="remove_slot" value="{slot}"' in client.get("/").text
    assert (f"Remove the slot {slot}?" in client.press(remove_slot=slot), slots(site)) == (True, [slot])
    assert ("is removed" in client.press(remove_slot=slot, confirmed="yes", back="/"), slots(site)) == (True, [])


@on_sqlite
def test_a_run_that_needs_a_parameter_has_no_button_and_its_advice_names_it(site, client):
    create(site.database, rows=OLD)
    least = {"least": {"name": ":least", "source": "runtime"}}
    site.pipeline(NAME, "SELECT * FROM orders WHERE id >= :least", source={"parameters": least}, destination=COPY)
    site.succeed(NAME, mode=SyncMode.MASS, params={"least": 1})
    site.database.run("DELETE FROM copy WHERE id = 2")
    site.succeed(NAME, mode=CheckMode.VERIFY, params={"least": 1})
    assert "--repair --param least=VALUE`" in health(site).problems[0].advice
    assert '<button form="actions"' not in client.get("/table", query_string={"name": NAME}).text


@on_sqlite
def test_a_verify_that_could_not_run_is_not_a_difference(site, client):
    unchecked(site)
    [problem] = health(site).problems
    assert (problem.kind, "no such table" in problem.message, "repair" in problem.text) == (
        "could not be checked",
        True,
        False,
    )
    metrics = client.get("/metrics").text
    assert all(f'tablesync_{gauge}{{table="{NAME}"}} 1.0' in metrics for gauge in ("differs", "unchecked"))


@on_sqlite
def test_runs_are_paged_and_filtered_and_the_last_verify_stays_in_reach(site, client, monkeypatch):
    monkeypatch.setattr("workers.web.pages.table._RUNS_PER_PAGE", 2)
    differs(site)
    site.succeed(NAME), site.succeed(NAME)
    *syncs, verify, mass = (run.id for run in history(site.loaded(), [NAME], 9))

    def get(**arguments):
        return client.get("/table", query_string={"name": NAME, **arguments})

    def listed(**arguments):
        return re.findall(r'<tr data-key="([-\w]+)"', get(**arguments).text.partition('id="runs"')[2])

    assert (listed(), listed(page=2), listed(mode="mass")) == (syncs, [verify, mass], [mass])
    assert (listed(result="differs"), listed(result="succeeded", page=2), listed(result="failed")) == (
        [verify],
        [mass],
        [],
    )
    assert f"/differences?run={verify}" in re.search(r'id="last-verify".*?</dd>', get().text)[0]
    assert 'class="badge bad">differs' in re.search("<h1>.*</h1>", client.get(f"/run?id={verify}").text)[0]
    assert get(result="fine").status_code == 400


@on_sqlite
@pytest.mark.parametrize("back", ["//elsewhere.invalid/", "/\\elsewhere.invalid", "https://elsewhere.invalid", "/\t/x"])
def test_an_action_leads_back_only_to_this_dashboard(orders, client, back):
    token = re.search(r'name="token" value="(.+?)"', client.get("/").text)[1]
    assert (
        client.post("/actions", data={"token": token, "cancel": "Orders", "back": back}).location
        == "/table?name=Orders"
    )


@slow
@on_sqlite
def test_without_javascript_a_failed_verify_is_repeated_and_a_repair_asks_first(site, serve, browser):
    unchecked(site)
    site.database.run("UPDATE copy SET status = 'by hand' WHERE id = 2")
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(serve(site.path))
        expect(page.locator(".problem")).to_contain_text("Could not be checked.")
        page.get_by_role("button", name="Verify").click()
        settle(site)
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(page.get_by_role("link", name=NAME).evaluate("link => link.href"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.locator(".problem").get_by_role("button", name="Repair").click()
        expect(page.locator("main")).to_contain_text("found 0 missing, 0 extra, 1 different")
        assert rows_of(site.database, "copy") != OLD
        page.get_by_role("button", name="Repair").press("Enter")
        expect(page.locator("main")).to_contain_text("repair started")
    settle(site)
    assert (rows_of(site.database, "copy"), health(site).problems) == (OLD, [])


@slow
@on_sqlite
def test_on_a_phone_a_failed_run_shows_its_chunks_and_retry_repeats_that_run(site, serve, page):
    loaded(site, chunking={"column": "id", "rows": 1}, checks=[{"type": "rowCount", "min": 3}])
    site.database.run("DELETE FROM orders WHERE id = 3")
    [failed] = site.run(NAME, mode=SyncMode.MASS)
    site.database.run("INSERT INTO orders VALUES (3, 'new')")
    site.succeed(NAME)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{serve(site.path)}/run?id={failed.id}")
    expect(page.locator(".jobs tbody", has_text="chunk 1")).to_contain_text("id below 2")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("h1")).to_have_text(f"Retry the full load of {NAME}?")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("main")).to_contain_text("mass started")
    settle(site)
    [retry] = history(site.loaded(), [NAME], 1)
    assert (retry.status, Request.of(retry).retry_of, health(site).problems) == ("succeeded", failed.id, [])


@on_sqlite
def test_a_failing_table_has_one_button_for_each_act(site, client):
    failed_hook(site)
    while_the_source_is_gone(site)
    assert re.findall(r'<button form="actions".*?>(.*?)<', client.get("/").text) == ["Sync", "Verify", "Retry"]
    config = site.loaded()
    submit_run(config, spec_for(config, Request(NAME)), local=True)
    assert re.findall(r'<button form="actions".*?>(.*?)<', client.get("/").text) == ["Cancel"]


@on_sqlite
def test_a_stale_table_whose_schedule_never_started_blames_the_schedule(site):
    stale(site)
    site.change(pipelines={NAME: {"schedule": {"hourly": {"every": "01:00:00"}}}})
    assert "its schedule has not started a run" in health(site).problems[0].message


@slow
@on_sqlite
def test_the_last_load_is_retried_with_its_parameters_after_a_repair_of_the_table(site):
    create(site.database, rows=OLD)
    least, asked = {"least": {"name": ":least", "source": "runtime"}}, {"params": {"least": 1}}
    site.pipeline(NAME, "SELECT * FROM orders WHERE id >= :least", source={"parameters": least}, destination=COPY)
    site.succeed(NAME, mode=SyncMode.MASS, **asked)
    while_the_source_is_gone(site, mode=SyncMode.MASS, **asked)
    site.database.run("DELETE FROM copy WHERE id = 2")
    site.succeed(NAME, mode=CheckMode.REPAIR, **asked)
    tablesync(site.folder, "retry", NAME)
    assert (rows_of(site.database, "copy"), health(site).problems) == (OLD, [])


@on_sqlite
def test_a_failed_load_is_retried_after_the_name_of_its_table_is_corrected(site):
    create(site.database, rows=OLD)
    site.pipeline(NAME, destination={"table": "cpoy"})
    while_the_source_is_gone(site, mode=SyncMode.MASS)
    site.pipeline(NAME, destination=COPY)
    tablesync(site.folder, "retry", NAME)
    assert (rows_of(site.database, "copy"), health(site).problems) == (OLD, [])
