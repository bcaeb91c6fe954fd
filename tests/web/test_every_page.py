"""Follows the links from the first page in real Chromium, and checks each page from a phone to a wide screen."""

from collections import Counter
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from pipelines.config.modes import CheckMode
from tests.files.lifecycle import FIRST, SECOND, export, feed
from tests.support.site import on_sqlite

FAULTS = Path(__file__).with_name("crawl.js").read_text()
LINKS = (
    "() => [...document.querySelectorAll('a[href]')].map((link) => new URL(link.getAttribute('href'), location).href)"
)
LONG = "CustomerOrderLinesOfTheNorthernWarehouseHistory"
# Of the addresses with one path, so many are drawn, and any other that has a new argument. The rest are only asked for.
MOST_DRAWN = 4


@pytest.fixture
def busy(site):
    """Has a table that differs, one with rejects, one that fails, a group, a feed with a bad file, and an export."""
    site.database.script(
        "CREATE TABLE orders (id integer PRIMARY KEY, amount text);"
        "INSERT INTO orders VALUES (1, '10'), (2, '20'), (3, 'thirty');"
        "CREATE TABLE amounts (id integer PRIMARY KEY, amount integer)"
    )
    site.change(settings={"timezone": "Europe/Berlin"})
    site.pipeline(LONG, destination={"table": "copy"}, schedule={"hourly": {"every": "01:00:00"}}, tags=["north"])
    site.pipeline("Amounts", maxRejected=5)
    site.pipeline("Broken", "SELECT * FROM missing")
    for name in ("Lines", "Heads"):
        site.pipeline(name)
    site.change(groups={"sales": {"pipelines": ["Heads", "Lines"]}})
    feed(site, destination={"table": "prices", "matchColumns": "id"}, events=True)
    export(site)
    for number, text in enumerate([FIRST, SECOND, "id\n1\n"]):
        site.put(f"prices_{number}_from_the_northern_warehouse_20240131T120000.csv", text)
    for name in (LONG, "Amounts", "sales"):
        site.sync("mass", name)
    site.failure("mass", "Broken")
    site.run("prices")
    site.run("out")
    site.destination.run("UPDATE copy SET amount = '11' WHERE id = 1")
    site.run(LONG, mode=CheckMode.VERIFY)
    return site


def faults_of(page):
    found = []
    for width, scheme in ((390, "light"), (1100, "dark"), (1600, "light")):
        page.set_viewport_size({"width": width, "height": 300})
        page.emulate_media(color_scheme=scheme)
        found += [f"{page.url} at {width} px: {fault}" for fault in page.evaluate(FAULTS)]
    return found


@pytest.mark.slow
@on_sqlite
def test_every_page_can_be_read_and_used_at_any_width(busy, serve, client, page):
    url = serve(busy.path)
    # Live updates would only cost time here.
    page.clock.install(time=0)
    page.clock.pause_at(1)
    links, drawn, arguments, faults = [f"{url}/", f"{url}/audit?entity=prices&key=1"], Counter(), set(), []
    for link in links:
        path, query = urlsplit(link)[2:4]
        own = {(path, name) for name in parse_qs(query)}
        answer = client.get(f"{path}?{query}", buffered=True)
        if answer.status_code >= 400:
            faults.append(f"{link}: dead link")
        elif answer.mimetype == "text/html" and (drawn[path] < MOST_DRAWN or own - arguments):
            drawn[path] += 1
            arguments |= own
            page.goto(link)
            faults += faults_of(page)
            found = dict.fromkeys(one.partition("#")[0] for one in page.evaluate(LINKS))
            links += [one for one in found if one.startswith(url) and one not in links]
    assert not faults, "\n".join(faults)
    assert set(drawn) >= {"/table", "/run", "/files", "/file", "/audit", "/differences", "/rejects"}


@pytest.mark.slow
def test_the_crawl_finds_each_kind_of_fault(page):
    page.set_content(
        """<body style="background: white"><p style="width: 2000px; color: #ccc" title="Hidden">2027-01-01 10:00:00</p>
        <table style="width: 20px; overflow-wrap: anywhere"><thead><tr><th><tbody><tr><th>Customers</table>
        <button tabindex="-1"></button>"""
    )
    assert {fault.split(": ")[1] for fault in faults_of(page)} == {
        *("sideways scroll", "squeezed name", "only on hover", "no zone", "not one h1", "column without a heading"),
        *("no name", "Tab cannot reach", "too small to touch", "low contrast"),
    }


@pytest.mark.slow
@on_sqlite
def test_the_first_tab_offers_to_skip_to_the_content(orders, serve, page):
    page.goto(serve(orders.path))
    page.keyboard.press("Tab")
    assert page.locator(".skip:focus").bounding_box()["y"] >= 0
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert page.locator("main :focus").evaluate("(one) => getComputedStyle(one).outlineStyle") == "solid"
