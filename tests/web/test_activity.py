"""Who started each run, and who paused, cancelled or purged, from the commands and from the dashboard."""

import getpass
import socket
from contextlib import closing
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from pipelines.common.requester import REQUESTER_VARIABLE, requested_by, requester
from pipelines.ledger.activity import ActivityLog, Change
from pipelines.monitoring.activity import recent_activity
from pipelines.monitoring.reports import history, run_report
from pipelines.operations.register import maintenance
from pipelines.operations.request import Request, spec_for
from pipelines.operations.retry import what_to_retry
from pipelines.operations.schedule import submit_due
from pipelines.operations.sync.baseline import baseline
from pipelines.runs import control
from pipelines.runs.local import LocalRunner
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import submit_run
from tests.backfill.history import History
from tests.files.lifecycle import FIRST, SECOND, archive, feed, ingested
from tests.support.commands import tablesync
from tests.support.hooks import recorder
from tests.support.servers import wait_for
from tests.support.site import on_sqlite
from workers.web.access import Access
from workers.web.app import create_app


def submit(site, name, by):
    config = site.loaded()
    with requested_by(by):
        return submit_run(config, spec_for(config, Request(name)), local=True)


def carry_out(site, run):
    """Whoever does the work is not who asked."""
    with requested_by("a worker"):
        LocalRunner(site.loaded(), [run], concurrency=1, processes=False).run()


def starters(site, name):
    return [(run.mode, run_report(run)["startedBy"]) for run in history(site.loaded(), [name], 50)[::-1]]


def recorded(site, name=None):
    return [(one.requested_by, one.action) for one in recent_activity(site.loaded(), name, 50).entries[::-1]]


def test_a_command_is_asked_for_by_the_login_or_by_whoever_the_scheduler_names(monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setattr(socket, "gethostname", lambda: "etl1")
    assert requester() == f"{getpass.getuser()}@etl1"
    monkeypatch.setenv("SUDO_USER", "anna")
    assert requester() == "anna@etl1"
    monkeypatch.setenv(REQUESTER_VARIABLE, "airflow\n\udcff" + "x" * 300)
    assert requester() == "airflow??" + "x" * 91


@on_sqlite
def test_hooks_and_members_have_the_first_runs_starter_and_a_retry_the_retriers(orders):
    orders.pipeline("Lines")
    orders.change(pipelines={"Lines": {"onSuccess": [recorder("a")]}})
    orders.pipeline("Heads")
    orders.change(groups={"both": {"pipelines": ["Heads", "Lines"]}})
    (orders.folder / "a.fail").write_text("no")
    carry_out(orders, submit(orders, "both", "anna"))
    with requested_by("bo"):
        what_to_retry(orders.loaded(), "both", local=True)
    assert starters(orders, "both") == [("incremental", "anna"), ("hook", "anna"), ("hook", "bo")]
    assert starters(orders, "Heads") == [("incremental", "anna")]


@on_sqlite
def test_a_feeds_next_file_has_the_first_runs_starter(site):
    feed(site)
    site.put("prices_1.csv", FIRST)
    site.put("prices_2.csv", SECOND)
    carry_out(site, submit(site, "prices", "anna"))
    assert starters(site, "prices") == [("ingest", "anna")] * 2


@on_sqlite
def test_each_period_of_a_backfill_has_the_first_ones_starter(site):
    backfilled = History(site)
    with requested_by("anna"):
        first = backfilled.submit(backfilled.start().request)
    carry_out(site, first)
    found = starters(site, "Orders")
    assert (len(found) >= 3, set(found)) == (True, {("incremental", "anna")})


@on_sqlite
def test_the_schedule_starts_its_runs(orders):
    [run] = submit_due(orders.loaded(), "Orders", "run-1", datetime.now(UTC), lambda _: None)
    assert run.started_by == "schedule"


@pytest.mark.slow
def test_the_commands_record_and_show_who_did_what(orders):
    def run(by, *arguments):
        return tablesync(orders.folder, *arguments, **{REQUESTER_VARIABLE: by})

    run("anna", "pause", "Orders")
    assert "Orders: Paused by anna at 20" in run("vera", "status").out
    waiting = submit(orders, "Orders", "bo")
    [report] = run("cy", "cancel", "Orders", "--json").objects
    assert (report["startedBy"], report["cancelledBy"]) == ("bo", "cy")
    listed = run("vera", "history").out
    assert (" bo" in listed, "Cancelled by cy." in listed) == (True, True)
    run("di", "resume", "Orders")
    assert "Paused by" not in run("vera", "status").out
    found = [(one["by"], one["action"], one["runId"]) for one in run("vera", "activity", "orders", "--json").objects]
    assert found == [("di", "resume", None), ("cy", "cancel", waiting.id), ("anna", "pause", None)]
    assert f"incremental run {waiting.id[:8]}" in run("vera", "activity").out


@on_sqlite
def test_a_change_that_cannot_be_recorded_is_not_made(orders, monkeypatch):
    waiting = submit(orders, "Orders", "bo")
    monkeypatch.setattr(ActivityLog, "record", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        control.cancel(orders.loaded(), "Orders")
    assert [(run.id, run.status) for run in history(orders.loaded(), ["Orders"], 1)] == [(waiting.id, "running")]


@on_sqlite
def test_changes_to_files_are_recorded_and_so_is_an_automatic_purge(site):
    ingested(site)
    archive(site)
    site.succeed("old")
    site.put("prices_3.csv", "id,day,price\nx,y,z\n")
    site.fail("prices")
    first, second, bad = site.files()
    with requested_by("anna"):
        maintenance.restore(site.loaded(), first)
        maintenance.skip(site.loaded(), bad)
        maintenance.purge(site.loaded(), site.files()[-1])
        baseline(site.loaded(), "prices", datetime(2024, 1, 1, tzinfo=UTC))
    archive(site, purgeAfterDays=0)
    carry_out(site, submit(site, "old", "bo"))
    by_hand = [("anna", action) for action in ("files restore", "files skip", "files purge", "baseline")]
    assert recorded(site, "old") == [*by_hand, ("purgeAfterDays (bo)", "files purge")]
    assert recent_activity(site.loaded(), "prices", 1).entries[0].file_id == second.id


def test_the_page_is_paged_and_old_entries_are_pruned(orders, client):
    control.set_paused(orders.loaded(), "Orders", True)
    orders.database.run("UPDATE tablesync_activity SET happened_at = '2020-01-01 00:00:00'")
    with ledger_of(orders.loaded(), "Orders").transaction() as tx:
        ids = {tx.ledger.activity.record(Change.PAUSE, "Orders").id for _ in range(101)}
    pages = [client.get(f"/activity?name=orders&page={number}").text for number in (1, 2)]
    assert [sum(one in page for one in ids) for page in pages] == [100, 1]
    assert all(one in pages[0] + pages[1] for one in ids)
    assert "101 to 101 of 101" in pages[1]


@on_sqlite
@pytest.mark.slow
def test_the_dashboard_records_its_user_and_shows_it(orders, serve, browser):
    url = serve(orders.path, create_app(access=Access(operators=["anna:a"])))
    with closing(browser.new_context(http_credentials={"username": "anna", "password": "a"})) as context:
        page = context.new_page()
        page.goto(f"{url}/table?name=Orders")
        expect(page.locator("#user")).to_have_text("anna, operator")
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_text("by anna")).to_be_visible()
        page.get_by_role("button", name="Sync").click()
        wait_for(lambda: [run.status for run in history(orders.loaded(), ["Orders"], 1)] == ["succeeded"], "the run")
        assert starters(orders, "Orders") == [("incremental", "anna")]
        page.get_by_role("link", name="Activity", exact=True).first.click()
        expect(page.get_by_role("row").filter(has_text="pause")).to_contain_text("anna")
