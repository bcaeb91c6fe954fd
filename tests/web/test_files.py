"""The pages of the file register, and their buttons."""

import html
import re
import threading

import pytest
from playwright.sync_api import expect

from pipelines.errors import StorageError
from pipelines.files.paths import StoragePath
from pipelines.ledger import ledger_for
from pipelines.ledger.files import File, new_file_id
from tests.files.lifecycle import (
    MERGES,
    archive,
    arrivals,
    deliver,
    export,
    feed,
    follow,
    held,
    ingested,
    problems,
    rows,
)
from tests.support.commands import tablesync
from tests.support.servers import wait_for
from tests.support.site import on_sqlite
from workers.web.access import Access
from workers.web.app import create_app


def text_of(client, path):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", client.get(path).text)).split())


def listed(client, query):
    return re.findall(r'href="/file\?id=\w+">(.*?)</a>', client.get(f"/files?{query}").text)


def file_named(site, name):
    return next(file for file in site.files() if file.name == name)


def register(site, names, process="prices", connection="cache"):
    ledger = ledger_for(site.loaded(), connection)
    ledger.migrate()
    with ledger.transaction() as tx:
        now = tx.ledger.now()
        for name in names:
            file_id = new_file_id()
            tx.ledger.files.add(File(file_id, process, name, "data", f"in/{name}", 1, file_id * 5, "INGESTED", now))


def test_a_search_finds_parts_in_any_case_and_takes_no_character_for_a_wildcard_of_sql(site, client):
    feed(site)
    register(site, [f"f{number:03}" for number in range(102)], "many")
    assert listed(client, "process=many&page=2") == ["f001", "f000"]
    register(site, ["MÜLLER_1.csv", "müller-1.csv", "100%[a]!.csv", "other.csv"])
    other = file_named(site, "other.csv")
    for query, names in {
        "Müller": {"MÜLLER_1.csv", "müller-1.csv"},
        "r_1": {"MÜLLER_1.csv"},
        "%25[A]!": {"100%[a]!.csv"},
        "csv oth": {"other.csv"},
        "o*r.csv": {"other.csv"},
        "DATA/in/oth": {"other.csv"},
        other.id: {"other.csv"},
        other.checksum.upper(): {"other.csv"},
        "nothing": set(),
    }.items():
        assert set(listed(client, f"name={query}")) == names, query


@on_sqlite
def test_pages_run_through_every_ledger_once_and_one_that_is_down_hides_only_its_own_files(site, client):
    feed(site)
    places = {"second": "sqlite:///second.db", "again": "sqlite:///second.db", "third": "sqlite:///third.db"}
    feeds = {name: {"pattern": f"{name}*", "destination": {"connection": name, "table": name}} for name in places}
    site.change(connections={name: {"url": url} for name, url in places.items()}, feeds=feeds)
    for start in range(0, 250, 50):
        names = [f"f{number:03}" for number in range(start, start + 50)]
        register(site, names, *(("second", "second") if start % 100 else ()))
    (site.folder / "third.db").write_text("This is not a database, but it is long enough to be read as one.")
    shown = [name for number in (1, 2, 3) for name in listed(client, f"page={number}")]
    assert shown == [f"f{number:03}" for number in reversed(range(250))]
    said = text_of(client, "/files?process=SECOND")
    assert all(part in said for part in ("prices (150)", "second (100)", "INGESTED (100)", "in third are left out"))


@on_sqlite
@pytest.mark.slow
def test_each_file_in_the_inbox_says_why_it_waits(site, client):
    feed(site, readyMarker=".done")
    site.change(feeds={"slow": {"pattern": "*slow*", "settleSeconds": 600, "destination": {"table": "slow"}}})
    reasons = {
        "prices_1.csv": "It waits for the next ingest, and prices has no schedule.",
        "prices_2.csv": "It has no .done file yet.",
        "prices_3.part": "Its name says that it is still being written.",
        "prices_slow.csv": "all match it",
        "pirces.csv": "No feed's pattern matches its name",
        "slow.csv": "it must be unchanged for 600 s",
    }
    for name in [*reasons, "prices_1.done"]:
        site.put(name, rows("1=10"))
    found = {file["path"]: file["reason"] for file in tablesync(site.folder, "files", "waiting", "--json").objects}
    assert found.keys() == reasons.keys()
    page = text_of(client, "/files")
    for name, reason in reasons.items():
        assert reason in found[name]
        assert f"{name} {found[name]}" in page
    site.succeed("prices")
    said = text_of(client, "/files?process=prices")
    assert ("4 files not registered" in said, "pirces.csv" in said, "600 s" in said) == (True, True, False)


@on_sqlite
def test_an_inbox_that_hangs_or_fails_holds_up_no_page(site, client, monkeypatch):
    ingested(site)
    released, asked = threading.Event(), []

    def hang(*_, **__):
        asked.append(threading.current_thread())
        released.wait(30)
        raise StorageError("The store is down.")

    monkeypatch.setattr(StoragePath, "files", hang)
    for _ in range(3):
        said = text_of(client, "/files")
        assert ("The inbox is slow to answer" in said, "prices_2.csv" in said) == (True, True)
    released.set()
    [thread] = asked
    thread.join()
    assert "cannot be listed. The store is down." in text_of(client, "/files")


@on_sqlite
def test_a_file_leads_to_each_run_that_took_it_up_and_back_until_the_run_is_pruned(site, client):
    feed(site, maxRejected=0)
    failed = deliver(site, "prices_1.csv", "1=10 2=x")
    file = file_named(site, "prices_1.csv")
    site.put(file.path, rows("1=10 2=20"), "failed")
    tablesync(site.folder, "files", "retry", file.id)
    loaded = site.succeed("prices")
    deliver(site, "prices_copy.csv", "1=10 2=20")
    archive(site, dateColumn=None)
    archived = site.succeed("old")
    runs = [failed.id, loaded.id, archived.id]
    assert re.findall(r'href="/run\?id=([\w-]+)"', client.get(f"/file?id={file.id}").text) == runs
    assert tablesync(site.folder, "files", "show", file.id, "--json").objects[0]["runIds"] == runs
    assert "Repeated by prices_copy.csv" in tablesync(site.folder, "files", "show", file.id).out
    assert "Has the content of prices_1.csv" in text_of(client, f"/file?id={file_named(site, 'prices_copy.csv').id}")
    for run_id in runs:
        assert listed(client, f"run={run_id}") == ["prices_1.csv"]
        assert f"/file?id={file.id}" in client.get(f"/run?id={run_id}").text
    site.database.run("DELETE FROM tablesync_runs")
    assert "/run?" not in client.get("/files").text + client.get(f"/file?id={file.id}").text
    assert f"Run {loaded.id} has been pruned" in text_of(client, f"/file?id={file.id}")
    assert client.get("/file?id=nothing").status_code == 404


@on_sqlite
def test_a_file_leads_to_its_rejects_and_an_export_names_files_that_it_does_not_register(site, client):
    feed(site, maxRejected=5, **MERGES)
    run = deliver(site, "prices_1.csv", "1=10 2=x")
    assert f'"/rejects?run={run.id}">See 1 open reject' in client.get(f"/file?id={site.files()[0].id}").text
    export(site, byMonth=False, date=None)
    assert "data/out/out.csv not in the register" in text_of(client, f"/run?id={site.succeed('out').id}")


@on_sqlite
@pytest.mark.parametrize("action", ["skip_file", "supersede_file", "purge_file"])
def test_a_button_that_loses_rows_asks_first_acts_once_and_leaves_the_feed_healthy(site, client, action):
    feed(site)
    deliver(site, "prices_a.csv", "1=10")
    deliver(site, "prices_b.csv", "2=x")
    good, bad = site.files()
    form = {action: bad.id, "by": good.id}
    assert "This command does the same" in client.press(**form)
    assert site.files() == [good, bad]
    client.press(**form, confirmed="yes")
    assert (problems(site), site.paths("failed"), held(site)) == ("", [], "1=10")
    assert f"files {action.removesuffix('_file')} by dashboard" in text_of(client, f"/file?id={bad.id}")
    assert "so there is nothing to" in client.press(**form, confirmed="yes")
    assert "so there is nothing to" in client.press(**{action: good.id}, confirmed="yes")
    assert site.files()[0] == good


@on_sqlite
@pytest.mark.slow
def test_a_feed_stays_unhealthy_while_a_file_waits_or_the_cause_may_remain(site, client):
    feed(site)
    deliver(site, "prices_a.csv", "1=x")
    deliver(site, "prices_b.csv", "2=x")
    first, last = site.files()
    follow(site, problems(site), "files skip")
    assert f"To give prices_a.csv up, run `tablesync files skip {first.id}`" in problems(site)
    tablesync(site.folder, "files", "retry", first.id)
    assert "prices_a.csv waits" in problems(site)
    assert "stays unhealthy until one does" in text_of(client, f"/file?id={last.id}")
    follow(site, problems(site), "files skip")
    assert problems(site) == ""

    feed(site, preScripts=["SELECT * FROM missing"])
    deliver(site, "prices_c.csv", "3=30")
    follow(site, problems(site), "files skip")
    assert "missing" in problems(site)

    site.put("old.csv", rows("4=40"), "data")
    tablesync(site.folder, "files", "register", "prices", "old.csv")
    with ledger_for(site.loaded(), "cache").reading() as tx:
        changes = [(one.action, one.detail) for one in reversed(tx.ledger.activity.newest(["prices"], 9))]
    assert (changes[1], changes[-1]) == (("files retry", "prices_a.csv"), ("files register", "1 file in data"))


@on_sqlite
@pytest.mark.slow
def test_a_correction_under_another_name_leaves_a_healthy_feed_and_no_row_twice(site, serve, page):
    feed(site)
    deliver(site, "prices_a.csv", "1=10 2=x")
    site.put("prices_fixed.csv", rows("1=10 2=20"))
    page.goto(serve(site.path))
    page.locator('a[href*="status=FAILED"]').first.click()
    expect(page.locator(".waiting")).to_contain_text("prices_fixed.csv")
    page.get_by_role("button", name="Ingest prices").click()
    wait_for(lambda: arrivals(site) == "FAILED INGESTED", "the correction")
    wait_for(lambda: not site.database.run("SELECT 1 FROM tablesync_runs WHERE ended_at IS NULL"), "the run's end")
    page.get_by_role("link", name="prices_a.csv").click()
    page.get_by_label("Correction").select_option(index=1)
    page.get_by_role("button", name="Supersede…").click()
    page.get_by_role("button", name="Supersede it").click()
    expect(page.locator("[data-state]")).to_have_text("healthy")
    assert (arrivals(site), held(site)) == ("SUPERSEDED INGESTED", "1=10 2=20")
    assert "prices_a.csv by prices_fixed.csv" in tablesync(site.folder, "activity").out


@on_sqlite
def test_only_a_loaded_file_of_the_feed_can_be_the_correction(site, client):
    feed(site)
    deliver(site, "prices_a.csv", "1=x")
    register(site, ["z.csv"], "other")
    bad, foreign = site.files()
    for by, said in {bad.id: "and not loaded", foreign.id: "is a file of other", "": "Choose the loaded"}.items():
        assert said in client.press(supersede_file=bad.id, by=by, confirmed="yes")
    assert site.files() == [bad, foreign]


@on_sqlite
def test_a_viewer_sees_a_file_but_neither_its_reason_nor_a_button(site, client):
    feed(site)
    deliver(site, "prices_1.csv", "1=confidential")
    site.put("prices_2.csv", "")
    viewer = create_app(access=Access(operators=["anna:pw"], viewers=["vera:pw"])).test_client()
    for path in ("/files", f"/file?id={site.files()[0].id}"):
        for text, is_shown in (client.get(path).text, True), (viewer.get(path, auth=("vera", "pw")).text, False):
            assert "prices_1.csv" in text
            assert ("confidential" in text, 'form="actions"' in text) == (is_shown, is_shown)


@on_sqlite
@pytest.mark.slow
def test_a_retry_does_not_double_the_rows_of_a_correction_unless_the_user_insists(site, client):
    feed(site)
    deliver(site, "prices_a.csv", "1=10 2=x")
    deliver(site, "prices_b.csv", "1=10 2=20")
    bad = site.files()[0]
    site.put(bad.path, rows("2=20 1=10"), "failed")

    def wait_until_it_is(status):
        wait_for(lambda: site.files()[0].status == status, status)
        wait_for(lambda: not site.database.run("SELECT 1 FROM tablesync_runs WHERE ended_at IS NULL"), "the run's end")

    client.press(retry_file=bad.id)
    wait_until_it_is("FAILED")
    assert (held(site), "Load all the same" in text_of(client, f"/file?id={bad.id}")) == ("1=10 2=20", True)
    assert "may undo or double newer rows" in client.press(force_file=bad.id)
    client.press(force_file=bad.id, confirmed="yes")
    wait_until_it_is("INGESTED")
    assert held(site) == "1=10 1=10 2=20 2=20"


@on_sqlite
def test_an_outage_leads_to_the_file_that_waits(site, client):
    feed(site, preScripts=["SELECT * FROM missing"])
    deliver(site, "prices_1.csv", "1=10")
    [file] = site.files()
    assert all(f"/file?id={file.id}" in client.get(path).text for path in ("/", "/table?name=prices"))
    buttons = re.findall(r'<button form="actions" name="(\w+)"', client.get(f"/file?id={file.id}").text)
    assert buttons == ["sync", "skip_file"]


@on_sqlite
def test_a_problem_leads_to_the_failed_file_which_is_retried_in_the_browser(site, serve, page):
    feed(site)
    deliver(site, "prices_1.csv", "1=10 2=x")
    page.goto(serve(site.path))
    page.locator('a[href*="status=FAILED"]').first.click()
    page.get_by_role("link", name="prices_1.csv").click()
    site.put(site.files()[0].path, rows("1=10 2=20"), "failed")
    page.get_by_role("button", name="Retry this file").click()
    page.mouse.move(0, 0)
    expect(page.locator("[data-state]")).to_have_text("healthy")
    expect(page.locator("h1")).to_contain_text("INGESTED")
    assert (arrivals(site), held(site)) == ("INGESTED", "1=10 2=20")
