"""Which rows differ and which were rejected, on the pages, as CSV and on the command line."""

import csv
import io
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from pipelines.common import redaction
from pipelines.common.spreadsheet import cell
from pipelines.ledger import rejects
from tests.contract.writing import create
from tests.support.commands import tablesync
from tests.support.project import Project
from tests.support.servers import wait_for
from tests.support.site import on_sqlite

pytestmark = on_sqlite


def lines_of(content):
    assert content.startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def keys_on(text):
    return [int(key) for key in re.findall(r'<small>id</small> <code class="value">(\d+)', text)]


@pytest.fixture
def damaged(site):
    create(
        site.database, 'id integer PRIMARY KEY, "=name" text, amount integer', [(n, "Ann", n) for n in range(1, 251)]
    )
    site.pipeline(destination={"table": "copy"})
    site.sync()
    site.database.run("DELETE FROM copy WHERE id = 250")
    site.database.run("UPDATE copy SET amount = -amount WHERE id > 4")
    for key, name in enumerate(["NULL", "''", "'Ann  '", "'=1+1'"], 1):
        site.database.run(f'UPDATE copy SET "=name" = {name} WHERE id = {key}')
    return site


@pytest.fixture
def rejecting(site):
    rows = [(n, f"bad{n}" if n <= 300 else "1", f"-name {n}") for n in range(310, 0, -1)]
    create(site.database, "id integer PRIMARY KEY, amount text, name text", rows)
    cast = {"type": "cast", "columns": ["amount"], "to": "integer"}
    site.pipeline(destination={"table": "copy"}, transformers=[cast], maxRejected=1000, chunking={"rows": 120})
    site.run_id = site.sync().run_id
    return site


def test_a_verify_leads_to_every_differing_row_and_to_its_repair(damaged, serve, page):
    page.goto(url := serve(damaged.path))
    page.get_by_role("button", name="Verify").click()
    page.mouse.move(0, 0)
    page.locator('a[href^="/differences"]').first.click()
    rows = page.locator(".differences tbody")
    expect(rows).to_have_count(100)
    page.get_by_role("link", name="=name 4").click()
    expect(page.locator('[data-label="Table"] > :first-child')).to_have_text(["NULL", "empty text", "Ann··", "=1+1"])
    expect(page.locator('[data-label="Source"]')).to_have_text(["Ann"] * 4)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert [line[3:7] for line in lines_of(Path(download.value.path()).read_bytes())] == [
        ["id", "column", "source value", "table value"],
        *([str(key), "'=name", "Ann", name] for key, name in enumerate(["NULL", "", "Ann  ", "'=1+1"], 1)),
    ]
    page.get_by_role("button", name="Repair").click()
    page.get_by_role("button", name="Repair").click()
    repaired = "SELECT 1 FROM tablesync_runs WHERE mode = 'repair' AND status = 'succeeded'"
    wait_for(lambda: damaged.database.run(repaired), "the repair")
    assert damaged.database.run("SELECT * FROM copy ORDER BY id") == damaged.database.run("SELECT * FROM orders")
    page.goto(f"{url}/differences?name=Orders&q=id%3D250")
    expect(page.locator("main")).to_contain_text("from before the repair, which fixed them all")
    expect(rows).to_have_count(1)


@pytest.mark.slow
def test_the_last_verify_is_still_reached_200_runs_later(site, serve, page):
    create(site.database, "id integer PRIMARY KEY, name text", [(1, "Ann"), (2, "Bo")])
    site.pipeline(
        destination={"table": "copy"}, syncModes={"incremental": {"query": "SELECT * FROM orders WHERE id = 2"}}
    )
    site.sync()
    site.database.run("UPDATE copy SET name = 'Anne' WHERE id = 1")
    site.sync("verify")
    for _ in range(201):
        site.sync("incremental")
    url = serve(site.path)
    for path in ("/", "/table?name=Orders"):
        page.goto(url + path)
        page.get_by_role("link", name="See the differing rows").click()
        expect(page.locator('[data-label="Source"], [data-label="Table"]')).to_have_text(["Ann", "Anne"])


def test_differences_are_paged_filtered_and_downloaded_whole(damaged, client, monkeypatch):
    address = f"/differences?run={damaged.sync('verify').run_id}"
    assert [key for n in (1, 2, 3) for key in keys_on(client.get(f"{address}&page={n}").text)] == [250, *range(1, 250)]
    assert keys_on(client.get(f"{address}&q=-24&kind=different").text) == [24, *range(240, 250)]
    assert keys_on(client.get("/differences?name=orders&kind=missing").text) == [250]
    assert "No row matches" in client.get(f"{address}&q=%25").text
    lines = lines_of(client.get(f"{address}&format=csv&page=2").data)
    assert (len(lines), lines[-1]) == (251, ["Orders", "different", "no", "249", "amount", "249", "-249", ""])
    assert lines[1][5] == '{"=name": "Ann", "amount": "250"}'
    monkeypatch.setattr(redaction, "_secrets", {"Ann"})
    assert "Ann" not in client.get(f"{address}&format=csv").text + client.get(address).text


def test_an_outdated_list_leads_to_the_later_one_and_text_that_is_not_utf8_is_repaired(damaged, client):
    damaged.database.run("""UPDATE copy SET "=name" = CAST(x'5a6feb' AS text) WHERE id = 1""")
    address = f"/differences?run={damaged.sync('verify').run_id}"
    assert all(text in client.get(address).text for text in ("Zo\ufffd", 'name="repair"'))
    repair = damaged.sync("repair")
    text = client.get(address).text
    assert (repair.differences.remaining, repair.run_id in text, 'name="repair"' in text) == (0, True, False)


def test_a_run_with_no_recorded_rows_shows_its_samples(damaged, client):
    address = f"/differences?run={damaged.sync('verify').run_id}"
    damaged.database.run("DELETE FROM tablesync_differences")
    assert "only the last 3 such runs" in client.get(address).text
    damaged.database.run("UPDATE tablesync_runs SET findings = json_remove(findings, '$.recorded', '$.limits')")
    text = client.get(address).text
    assert (keys_on(text), "from a version that recorded no more" in text) == ([250, *range(1, 11)], True)
    assert len(lines_of(client.get(f"{address}&format=csv&kind=different").data)) == 11


@pytest.mark.slow
def test_a_groups_run_lists_the_rows_of_each_member(damaged, client):
    damaged.pipeline("Second", query="SELECT * FROM orders", destination={"table": "second"})
    damaged.change(groups={"both": {"pipelines": ["Orders", "Second"]}})
    damaged.sync("mass", "Second")
    damaged.database.run("DELETE FROM second WHERE id <= 60")
    address = f"/differences?run={damaged.sync('verify', 'both').run_id}"
    assert keys_on(client.get(f"{address}&page=3").text) == [*range(200, 250), *range(1, 51)]
    assert keys_on(client.get(f"{address}&page=4").text) == list(range(51, 61))


@pytest.mark.slow
def test_300_rejects_are_paged_in_the_order_of_their_keys_and_can_be_searched(rejecting, serve, page):
    page.goto(f"{serve(rejecting.path)}/table?name=Orders")
    page.get_by_role("link", name="See all rejected rows").click()
    keys = page.locator(".rejects tbody th")
    for first in (1, 101, 201):
        expect(keys).to_have_text([f"id={key}" for key in range(first, first + 100)])
        if first < 201:
            page.get_by_role("link", name="Next").click()
    page.get_by_label("Key or value").fill("NAME 29")
    page.keyboard.press("Enter")
    expect(keys).to_have_text([f"id={key}" for key in (29, *range(290, 300))])
    page.get_by_role("button", name="Replay").click()
    expect(page.locator(".message")).to_contain_text("started")


def test_a_runs_rejects_are_downloaded_whole(rejecting, client):
    header, *lines = lines_of(client.get(f"/rejects?run={rejecting.run_id}&format=csv").data)
    assert header == ["table", "run", "rejected at", "key id", "column", "reason", "id", "amount", "name"]
    assert [line[6:] for line in lines] == [[str(n), f"bad{n}", f"'-name {n}"] for n in range(1, 301)]
    assert "No row matches" in client.get("/rejects?name=Orders&column=name").text
    assert client.get(f"/differences?run={rejecting.run_id}").status_code in (400, 404)


@pytest.mark.slow
def test_the_command_lists_the_same_differences(damaged):
    assert (
        "and 239 more, which `tablesync differences Orders` lists"
        in tablesync(damaged.folder, "verify", "Orders", "--local", code=1).out
    )
    lines = tablesync(damaged.folder, "differences", "Orders").out.splitlines()
    assert len(lines) == 250
    assert lines[3].startswith("different  id='3': =name is 'Ann' in the source and 'Ann  ' in the table (Character 4")
    [row] = tablesync(damaged.folder, "differences", "Orders", "--json", "--search", "=1+1").objects
    assert (row["key"], row["tableValues"]) == ({"id": "4"}, {"=name": "=1+1"})
    out = tablesync(damaged.folder, "differences", "Orders", "--csv", "--run", row["runId"]).out
    assert len(lines_of(out.encode())) == 251


@pytest.mark.slow
def test_the_command_gives_every_reject_as_csv(rejecting):
    assert len(lines_of(tablesync(rejecting.folder, "rejects", "Orders", "--csv", "--limit", "5").out.encode())) == 301


def test_text_stays_text_and_numbers_stay_numbers(site):
    kept = ["-5", "-0.50", "0", "1e+20", "-1.5e-07", "123456789012345", "12.5000000000000000", "", "a=b", "Zoë"]
    guarded = [
        "=1+1",
        "+1",
        "-1+1",
        "-",
        "@a",
        "\ta",
        "\ra",
        " =a",
        "00123",
        "-007",
        "1E5",
        "1234567890123456",
        "NULL",
        "'a",
    ]
    assert [cell(value) for value in [*kept, *guarded, None]] == [*kept, *(f"'{text}" for text in guarded), "NULL"]


def test_two_values_never_look_the_same(site, client):
    pairs = [("a\0b", "a\0c"), ("\xe9", "e\u0301"), ("A1", "\u04101"), ("\\x61", b"a"), ("x" * 99, "x" * 98 + "y")]
    pairs.append(("1.0", "1.00"))
    create(site.database, rows=[(key, source) for key, (source, _) in enumerate(pairs)])
    site.pipeline(destination={"table": "copy"})
    site.sync()
    for key, (_, table) in enumerate(pairs):
        site.database.run("UPDATE copy SET status = :status WHERE id = :id", status=table, id=key)
    address = f"/differences?run={site.sync('verify').run_id}"
    with_nul, *others = lines_of(client.get(f"{address}&format=csv").data)[1:]
    assert with_nul[-3:] == ["a\0b", "a\0c", ""]
    notes = [line[-1] for line in others]
    assert notes == [
        "Character 1 is U+00E9 in the source, and U+0065 in the table.",
        "Character 1 is U+0041 in the source, and U+0410 in the table.",
        "They differ in what is not shown: their type, padding or stored bytes, or a part that is cut or hidden.",
        "Character 99 is U+0078 in the source, and U+0079 in the table.",
        "Character 4 is nothing in the source, and U+0030 in the table.",
    ]
    page = client.get(address).text
    assert all(note in page for note in notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "value", "shown"),
    [("LATIN1", "5 \xb5g", "5 \xb5g"), ("SQL_ASCII", "\xe9" * 6000, "Only samples were recorded")],
    ids=["folded", "cut within a character"],
)
def test_no_encoding_makes_a_repair_fail(site, client, postgres_server, encoding, value, shown):
    name = f"differences_{encoding.lower()}"
    with postgres_server.connect() as connection:
        connection.run(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    project = Project(site.folder, site.database, SimpleNamespace(url=postgres_server.url(name)))
    create(site.database, rows=[(1, "old")])
    project.pipeline()
    project.sync()
    site.database.run("UPDATE orders SET status = :value", value=value)
    repair = project.sync("repair")
    assert (repair.differences.different, repair.differences.remaining) == (1, 0)
    assert shown in client.get(f"/differences?run={repair.run_id}").text


def test_pages_that_update_themselves_read_only_some_rejects(rejecting, client, monkeypatch):
    read, reject = [], rejects.Reject
    monkeypatch.setattr(rejects, "Reject", lambda **row: read.append(row) or reject(**row))
    for module in ("pipelines.monitoring.reports", "workers.web.pages.run"):
        monkeypatch.setattr(f"{module}.READ_FOR_PREVIEW", 30)
    for path in ("/table?name=Orders", f"/run?id={rejecting.run_id}"):
        assert "of 300" in client.get(path).text
    assert len(read) == 60
