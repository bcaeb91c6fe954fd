"""Feeds and their files in Chromium, with Redis, workers, PostgreSQL and S3."""

import re
import uuid

import pytest
from playwright.sync_api import expect

from pipelines.operations.register import maintenance
from tests.contract.writing import create
from tests.feeds.roster import FIRST, Roster
from tests.files.lifecycle import PRICES, problems, rows
from tests.support.servers import PASSWORD

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _s3_variables():
    """The workers and the dashboard inherit them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("S3_SECRET", PASSWORD)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="module")
def site(stack, s3_endpoint):
    site, bucket = stack.site, f"test-{uuid.uuid4().hex}"
    options = {"s3": {"endpoint_url": s3_endpoint, "key": "tester", "secret": "${S3_SECRET}"}}
    areas = {area: f"s3://{bucket}/{area}" for area in ("inbox", "data", "archive", "trash", "failed")}
    site.change(storage={"options": options, **areas})
    site.area("inbox").system.call_s3("create_bucket", Bucket=bucket)
    return site


def appending_feed(site, name):
    create(site.database, PRICES, table=name)
    site.change(feeds={name: {"pattern": f"{name}*", "settleSeconds": 0, "destination": {"table": name}}})


def ids_in(site, table):
    return [row[0] for row in site.database.run(f"SELECT id FROM {table} ORDER BY 1")]


def press(page, *labels):
    for label in labels:
        page.get_by_role("button", name=label, exact=True).first.click()
    # Live updates leave alone what is under the pointer.
    page.mouse.move(0, 0)


def ingest_from_inbox(stack, page, feed, name, status):
    page.goto(f"{stack.url}/files?process={feed}")
    expect(page.locator('[data-key="inbox"]')).to_contain_text(name)
    press(page, f"Ingest {feed}")
    expect(page.locator(".register tbody").first).to_contain_text(re.compile(rf"{re.escape(name)}.*{status}", re.S))
    expect_no_run(stack, page, feed)


def expect_no_run(stack, page, name):
    page.goto(f"{stack.url}/table?name={name}")
    expect(page.get_by_role("button", name=re.compile("^(Ingest|Export|Archive)$")).first).to_be_visible()


def open_failed_file(page, feed, name):
    page.locator(f'a[href*="process={feed}"][href*="status=FAILED"]').first.click()
    page.locator(".register").get_by_role("link", name=name).click()
    expect(page.locator("h1")).to_contain_text("FAILED")
    return page.url


@pytest.mark.parametrize(("feed", "corrected"), [("same", "same_1.csv"), ("other", "other_fixed.csv")])
def test_a_corrected_file_makes_an_appending_feed_healthy_with_no_row_twice(stack, site, page, feed, corrected):
    appending_feed(site, feed)
    site.put(f"{feed}_1.csv", rows("1=10 2=x 3=30"))
    ingest_from_inbox(stack, page, feed, f"{feed}_1.csv", "FAILED")
    page.goto(stack.url)
    failed = open_failed_file(page, feed, f"{feed}_1.csv")
    expect(page.locator("main")).to_contain_text("holds 'x'")

    site.put(corrected, rows("1=10 2=20 3=30"))
    ingest_from_inbox(stack, page, feed, corrected, "INGESTED")
    if feed == "other":
        open_failed_file(page, feed, f"{feed}_1.csv")
        page.get_by_label("Correction").select_option(index=1)
        press(page, "Supersede…", "Supersede it")
    page.goto(failed)
    expect(page.locator("[data-state]")).to_have_text("healthy")
    expect(page.get_by_role("button", name="Retry this file")).to_have_count(0)
    page.locator('[data-key="related"]').get_by_role("link", name=corrected).click()
    expect(page.locator("main")).to_contain_text(f"Supersedes {feed}_1.csv")
    assert (ids_in(site, feed), problems(site, feed)) == ([1, 2, 3], "")


@pytest.mark.parametrize(("sequence", "corrected_day"), [(2, "20260102"), (3, "20260104")], ids=["same", "other"])
def test_a_corrected_file_makes_a_change_feed_healthy_with_no_row_twice(stack, site, page, sequence, corrected_day):
    roster = Roster(site)
    if not (loaded := [file for file in site.files() if file.process == "roster"]):
        roster.put(1, "F", "20260101", FIRST)
        ingest_from_inbox(stack, page, "roster", "0001.DAT", "INGESTED")
    number, unit = max((file.sequence_number for file in loaded), default=1) + 1, str(10 + sequence)
    before = roster.rows("organisation", "org_id")
    roster.put(number, "C", f"2026010{sequence}", f"ORA~{unit}~South ORA~x~West")
    ingest_from_inbox(stack, page, "roster", f"{number:04}.DAT", "FAILED")
    failed = open_failed_file(page, "roster", f"{number:04}.DAT")
    roster.put(number, "C", corrected_day, f"ORA~{unit}~South ORA~{unit}0~West")
    ingest_from_inbox(stack, page, "roster", f"{corrected_day}_{number:04}.DAT", "INGESTED")
    page.goto(failed)
    expect(page.locator("h1")).to_contain_text("SUPERSEDED")
    expect(page.locator("[data-state]")).to_have_text("healthy")
    assert roster.rows("organisation", "org_id") == sorted([*before, (unit,), (f"{unit}0",)])


def test_a_skipped_file_leads_on_to_a_healthy_feed(stack, site, page):
    appending_feed(site, "junk")
    site.put("junk_0.csv", rows("7=1"))
    site.put("junk_1.csv", rows("1=x"))
    ingest_from_inbox(stack, page, "junk", "junk_1.csv", "FAILED")
    open_failed_file(page, "junk", "junk_1.csv")
    press(page, "Skip…", "Skip it")
    expect(page.locator("[data-state]")).to_have_text("healthy")
    assert (ids_in(site, "junk"), problems(site, "junk")) == ([7], "")


def test_250_files_are_paged_in_order_and_found_by_a_part_of_their_name(stack, site, page):
    names = [f"many/part_{number:03}.csv" for number in range(250)]
    appending_feed(site, "many")
    for name in names:
        site.put(name, name, "data")
    maintenance.register(site.loaded(), "many", "data", ["many"])
    page.goto(f"{stack.url}/files")
    page.get_by_label("Process").select_option(label="many (250)")
    press(page, "Find")
    shown = []
    for said in ("1 to 100", "101 to 200", "201 to 250"):
        if shown:
            page.get_by_role("link", name="Next").click()
        expect(page.locator(".pager")).to_contain_text(f"{said} of 250")
        shown += page.locator(".register th a").all_inner_texts()
    assert shown == names[::-1]
    page.get_by_label("Name, path, id or checksum").fill("T_007")
    press(page, "Find")
    expect(page.locator(".register th a")).to_have_text(["many/part_007.csv"])


def test_an_exported_file_is_archived_restored_and_purged_with_its_links_followed(stack, site, page):
    create(site.database, PRICES, table="sales")
    site.database.run("INSERT INTO sales VALUES (1, '2024-01-31', 1), (2, '2024-02-01', 2)")
    site.change(
        exports={"out": {"table": "sales", "byMonth": True, "date": "day", "register": True}},
        archives={"old": {"process": "out", "dateColumn": "day"}},
    )

    def run_and_open_its_file(verb, name):
        [run] = stack.fleet.command(verb, name, "--json").end().objects
        page.goto(f"{stack.url}/run?id={run['runId']}")
        page.get_by_role("link", name="out_202401.csv").click()
        page.get_by_role("link", name=f"{verb.capitalize()} of {name}").last.click()
        assert page.url.endswith(run["runId"])
        page.get_by_role("link", name="out_202401.csv").click()

    run_and_open_its_file("export", "out")
    run_and_open_its_file("archive", "old")
    assert page.locator('[data-key="archives"] code').inner_text() == str(
        site.area("archive") / site.paths("archive")[0]
    )
    press(page, "Restore")
    expect(page.locator("h1")).to_contain_text("INGESTED")
    assert any(path.endswith("out_202401.csv") for path in site.paths("data"))
    run_and_open_its_file("archive", "old")
    press(page, "Purge…")
    assert any("out_202401" in path for path in site.paths("trash"))
    press(page, "Purge it")
    expect(page.locator("h1")).to_contain_text("ARCHIVED_AND_PURGED")
    assert not any("out_202401" in path for path in site.paths("trash"))
    assert site.orphans() == []
