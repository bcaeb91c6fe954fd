"""Every page opens on a ledger that the last release wrote."""

import html
import re
from pathlib import Path

import pytest

from pipelines.config.jsonc import read_jsonc
from tests.feeds.roster import EXAMPLE
from tests.support.site import on_sqlite

pytestmark = [on_sqlite, pytest.mark.slow]


def test_each_link_leads_to_a_page_with_what_the_release_stored(site, client):
    site.database.script((Path(__file__).parent / "released_ledger.sql").read_text())
    site.pipeline(query="SELECT * FROM old_orders", maxRejected=5)
    site.change(feeds=read_jsonc(EXAMPLE / "pipelines.json")["feeds"])
    pages, left = {}, {"/", "/audit?entity=person&key=2", "/differences?name=Orders", "/metrics"}
    while left:
        path = left.pop()
        answer = client.get(path)
        assert answer.status_code == 200, path
        pages[path] = answer.text
        links = map(html.unescape, re.findall(r'href="(/(?!static/)[^"#]*)', answer.text))
        # Filters combine into hundreds of addresses.
        left |= {link for link in links if not re.match(r"/(table|files|differences)?\?.*&(?!format)", link)} - {*pages}

    routes = {"/", "/table", "/run", "/differences", "/rejects", "/files", "/file", "/audit", "/activity", "/metrics"}
    assert {path.partition("?")[0] for path in pages} >= routes
    assert "samples without values" in pages["/differences?name=Orders"]
    assert "noon" in pages["/rejects?name=Orders"]
    assert "counts 9 lines" in pages["/files"]
    assert "from B4 to B5" in re.sub("<.*?>", "", pages["/audit?entity=person&key=2"])
