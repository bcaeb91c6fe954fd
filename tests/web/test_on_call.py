"""A night on call, in Chromium against real workers, Redis and PostgreSQL. Each job is finished from the page."""

from collections import Counter

import pytest
from playwright.sync_api import expect

from pipelines.config.modes import SyncMode
from pipelines.monitoring.reports import history
from tests.backfill.history import History
from tests.contract.writing import OLD, create, rows_of
from tests.support.hooks import recorder
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def night(stack, page):
    class Night:
        site = stack.site

        def open(self, name, state):
            """Gives the table's row on the first page, once it is in that state and nothing runs."""
            config = self.site.loaded()
            wait_for(lambda: not any(run.is_running for run in history(config, [name], 9)), "the runs")
            page.goto(stack.url)
            row = page.locator(f'[data-table="{name}"]')
            expect(row.locator("[data-state]")).to_have_text(state)
            assert set(Counter(row.get_by_role("button").all_inner_texts()).values()) == {1}
            return row

        def press(self, place, *labels):
            """A second label answers the question that the first button asks."""
            for label in labels:
                with page.expect_navigation():
                    place.get_by_role("button", name=label, exact=True).click()
                place = page

    return Night()


def test_a_group_is_verified_repaired_and_paused(night, page):
    site = night.site
    create(site.source, rows=OLD, table="sold")
    site.pipeline("heads", "SELECT * FROM sold")
    site.pipeline("lines", "SELECT * FROM sold", schedule={"check": {"cron": "0 3 1 7 *", "mode": "verify"}})
    site.change(groups={"sales": {"pipelines": ["heads", "lines"]}})
    night.press(night.open("sales", "never loaded"), "Sync")
    row = night.open("sales", "healthy")
    site.destination.run("UPDATE lines SET status = 'by hand' WHERE id = 2")
    site.source.run("ALTER TABLE sold RENAME TO gone")
    night.press(row, "Verify")
    row = night.open("sales", "could not be checked")
    expect(row).not_to_contain_text("repair")
    site.source.run("ALTER TABLE gone RENAME TO sold")
    row.get_by_role("link", name="See the run").click()
    night.press(page, "Retry")
    expect(night.open("sales", "differs").locator("a.late")).to_have_text("1 row differs")
    row = night.open("lines", "differs")
    row.get_by_role("link", name="See the differing rows").click()
    expect(page.locator("tr", has_text="by hand")).to_contain_text("old")
    night.open("lines", "differs").get_by_role("link", name="lines", exact=True).click()
    night.press(page, "Repair…", "Repair")
    row = night.open("sales", "healthy")
    expect(row).to_contain_text("1 row differed")
    pause = row.get_by_role("button", name="Pause")
    pause.hover(), pause.focus()
    place = pause.bounding_box()
    site.pipeline("broken", "SELECT * FROM nowhere")
    site.fail("broken")
    expect(page.locator("#held")).to_be_visible()
    expect(pause).to_be_focused()
    assert pause.bounding_box() == place
    night.press(page, "Pause")
    night.open("lines", "paused")
    page.get_by_role("link", name="paused 2").click()
    expect(page.locator("[data-table]")).to_have_count(3)
    assert rows_of(site.destination, "lines") == OLD


def test_a_failed_backfill_is_retried_from_its_run_and_another_is_given_up(night, page):
    orders = History(night.site)

    def fail(*dates):
        request = orders.start(*dates).request
        orders.source.run("ALTER TABLE orders RENAME TO gone")
        orders.run(request)
        orders.source.run("ALTER TABLE gone RENAME TO orders")
        return night.open("Orders", "failing")

    row = fail()
    row.get_by_role("link", name="failed after").click()
    night.press(page, "Retry")
    wait_for(lambda: orders.health().status.backfill.state == "finished", "the backfill")
    night.open("Orders", "healthy")
    assert orders.is_copy()
    fail("2023-01-01", "2023-03-01").get_by_role("link", name="See the backfill").click()
    night.press(page, "Give the backfill up")
    expect(page.locator("main")).to_contain_text("its backfill is given up")
    assert night.open("Orders", "healthy").get_by_role("button").all_inner_texts() == ["Sync", "Verify"]


def test_a_hook_rejected_keys_and_a_full_load_each_have_their_button(night, page):
    site = night.site
    create(site.source, rows=OLD, table="stock")
    create(site.destination, "id integer PRIMARY KEY, status varchar(2)", table="keys")
    site.pipeline("hooked", "SELECT * FROM stock", onSuccess=[recorder("a")])
    site.pipeline("keys", "SELECT * FROM stock", maxRejected=3, keepRejected="keys")
    site.pipeline("weekly", "SELECT * FROM stock")
    (site.folder / "a.fail").write_text("no answer")
    for name in ("hooked", "keys", "weekly"):
        night.press(night.open(name, "never loaded"), "Sync")
    night.open("hooked", "hook failed"), night.open("keys", "rejects"), night.open("weekly", "healthy")
    site.source.run("ALTER TABLE stock RENAME TO gone")
    site.fail("weekly", mode=SyncMode.MASS)
    site.source.run("ALTER TABLE gone RENAME TO stock")
    (site.folder / "a.fail").unlink()
    site.destination.run("ALTER TABLE keys ALTER status TYPE text")
    night.press(night.open("hooked", "hook failed"), "Retry")
    night.press(night.open("keys", "rejects"), "Full load…", "Load in full")
    night.press(night.open("weekly", "failing"), "Retry", "Retry")
    for name in ("hooked", "keys", "weekly"):
        night.open(name, "healthy")
    assert rows_of(site.destination, "keys") == OLD
