"""The audit page, as someone from HR reads it."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.feeds.roster import EXAMPLE, Roster
from tests.support.commands import tablesync
from tests.support.servers import PASSWORD
from tests.support.site import on_sqlite

PROMOTION = "Assignment 1002: Grade changed from B4 to B5, from 1 February 2026."
LEAVER = "Closed, with 28 February 2026 as its last day. The file is a full one, and does not list it."


def deliver_the_example(site, folder):
    Roster(site)
    subprocess.run([sys.executable, EXAMPLE / "make_files.py", "10", folder], check=True)
    for path in sorted(folder.iterdir()):
        site.put(path.name, path.read_bytes())


def read_the_histories(page, url):
    page.goto(f"{url}/audit")
    expect(page.get_by_label("History of")).to_have_value("person")
    page.get_by_label("Key").fill("00004")
    page.keyboard.press("Enter")
    expect(page.locator(".events li").last).to_contain_text(LEAVER)
    page.get_by_label("Key").fill("2")
    page.keyboard.press("Enter")
    promotion = page.locator(".events li").last
    expect(promotion).to_contain_text(PROMOTION)
    expect(page.locator(".events li")).to_have_count(3)
    promotion.get_by_text("Stored values").press("Enter")
    expect(promotion.get_by_role("row", name="effective_from 2026-02-01")).to_be_visible()
    for link in ("ROSTER_C_20260120_0002.DAT", re.compile("^run ")):
        page.locator("section").last.get_by_role("link", name=link).click()
        expect(page.locator("main")).to_contain_text("ROSTER_C_20260120_0002.DAT")
        page.go_back()


@on_sqlite
def test_a_promotion_and_a_leaver_read_as_a_story(site, serve, page, tmp_path):
    deliver_the_example(site, tmp_path / "made")
    site.succeed("roster")
    read_the_histories(page, serve(site.path))


@on_sqlite
@pytest.mark.slow
def test_the_command_says_the_same(site, tmp_path):
    deliver_the_example(site, tmp_path / "made")
    site.succeed("roster")
    assert tablesync(site.folder, "audit", "person", "2", "--limit", "1").out.splitlines()[1:] == [f"  {PROMOTION}"]
    events = tablesync(site.folder, "audit", "person", "2", "--json").objects
    assert [event["type"] for event in events] == ["created"] * 3
    assert (events[2]["new"]["grade"], events[2]["entry"]["appliesFrom"]) == ("B5", "2026-02-01")


@pytest.mark.slow
def test_the_story_of_files_that_workers_load_from_s3(stack, s3_endpoint, page, tmp_path, monkeypatch):
    site = stack.site
    monkeypatch.setenv("TOKEN", PASSWORD)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {"s3": {"endpoint_url": s3_endpoint, "key": "tester", "secret": "${TOKEN}"}}
    areas = {area: f"s3://audit/{area}" for area in ("inbox", "data", "archive", "trash", "failed", "outbox")}
    site.change(storage={"options": options, **areas})
    site.area("inbox").system.call_s3("create_bucket", Bucket="audit")
    deliver_the_example(site, tmp_path / "made")
    stack.fleet.command("ingest", "roster").end()
    assert {run.is_local for run in stack.fleet.runs(site, "roster")} == {False}
    read_the_histories(page, stack.url)


@on_sqlite
@pytest.mark.slow
def test_a_destination_that_is_down_hides_only_its_own_events_and_no_ledger_is_told_twice(site, client):
    Roster(site).start()
    places = {"again": site.database.url, "down": "sqlite:///down.db"}
    feeds = {name: {"pattern": f"{name}*", "destination": {"connection": name, "table": name}} for name in places}
    site.change(connections={name: {"url": url} for name, url in places.items()}, feeds=feeds)
    (site.folder / "down.db").write_text("This is not a database, but it is long enough to be read as one.")
    said = client.get("/audit?entity=person&key=2").text
    assert (said.count("Assignment 8:"), "Any events in down are left out." in said) == (1, True)
    assert "in the destinations that could be read." in client.get("/audit?entity=down&key=2").text
    assert tablesync(site.folder, "audit", "person", "2", code=1).out.count("Assignment 8:") == 1


@on_sqlite
def test_a_long_history_is_paged_and_links_only_to_what_exists(site, client):
    roster = Roster(site)
    versions = [f"ASA~7~{1900 + number}0101~~1~5~G{number}" for number in range(102)]
    roster.load(1, "F", "20260101", ["ORA~5~North", *versions])
    first, second = (client.get(f"/audit?entity=person&key=1&page={number}").text for number in (1, 2))
    assert (first.count("Assignment 7:"), second.count("Assignment 7:")) == (100, 2)
    assert "Grade changed from G99 to G100, from 1 January 2000." in second
    assert ("/run?id=" in second, "/file?id=" in second) == (True, True)

    roster.database.run("DELETE FROM tablesync_runs")
    pruned = client.get("/audit?entity=person&key=1").text
    assert ("/run?id=" in pruned, "/file?id=" in pruned, "has been pruned" in pruned) == (False, True, True)
    roster.database.run("DELETE FROM tablesync_files")
    assert "/file?id=" not in client.get("/audit?entity=person&key=1").text
    assert "There are no events for person &#34;&lt;9&gt;&#34;." in client.get("/audit?entity=person&key=<9>").text
