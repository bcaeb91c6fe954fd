"""A viewer can neither act nor see the value of any row."""

import html
import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import unquote, urldefrag

import pytest
from flask import g
from playwright.sync_api import expect

from pipelines.config import CONFIG_VARIABLE
from pipelines.config.modes import CheckMode
from pipelines.monitoring.reports import history
from pipelines.operations.request import Request, spec_for
from pipelines.runs.submit import submit_run
from tests.contract.writing import create, insert
from tests.files.lifecycle import feed
from tests.support.databases import Sqlite
from tests.support.hooks import recorder
from tests.support.site import Site
from workers.web.access import Access
from workers.web.actions import ACTIONS
from workers.web.app import create_app
from workers.web.auth import HIDDEN, VIEWER_ROUTES

pytestmark = pytest.mark.slow
ANNA, VERA = ("anna", "a,b:c"), ("vera", "v")
ACCESS = Access(operators=[":".join(ANNA)], viewers=[":".join(VERA)])
PLACES = (
    "rejected rejectkey error errorkey differs differkey check warned nulled range event file filereject hook retried"
)
CANARIES = {f"zq{place}0" for place in PLACES.split()} | {"918273645", "1987-06-05"}
TEXTS = "id text PRIMARY KEY, note text"


def _plant(site):
    def pipeline(name, rows, columns=TEXTS, **settings):
        create(site.database, columns, rows, f"old_{name}")
        site.pipeline(name, f"SELECT * FROM old_{name}", **settings)

    time = {"type": "jdeTime", "columns": "note"}
    pipeline("rejects", [("a", "1"), ("zqrejectkey0", "zqrejected0")], transformers=[time], maxRejected=1)
    pipeline("errors", [("zqerrorkey0", "zqerror0")], transformers=[time])
    pipeline("nulled", [("a", "zqnulled0")], transformers=[time | {"onInvalid": "null"}])
    has_note = {"type": "notNull", "columns": "note"}
    pipeline("checks", [("zqcheck0", None)], checks=[has_note])
    pipeline("warned", [("zqwarned0", None)], checks=[has_note | {"severity": "warn"}])
    pipeline("differs", [("zqdifferkey0", "same")])
    pipeline("ranges", [(f"zqrange0{at}", "x") for at in range(4)], chunking={"column": "id", "rows": 2})
    cursor = {"changes": {"type": "cursor", "column": "id"}}
    pipeline("cursor", [(918273645, "x")], "id integer PRIMARY KEY, note text", source=cursor)
    by_date = {"changes": {"type": "cursor", "column": "note"}}
    pipeline("dated", [(1, "1987-06-05 12:00:00")], "id integer PRIMARY KEY, note timestamp", source=by_date)
    pipeline("events", [("1", "before")], events=True)
    pipeline("hooks", [("a", "x")], onSuccess=[recorder("a")])
    (site.folder / "a.fail").write_text("zqhook0")
    pipeline("first", [("a", "1")], transformers=[time])
    pipeline("second", [(918273645, "x")], "id integer PRIMARY KEY, note text", source=cursor)
    site.change(groups={"both": {"pipelines": ["first", "second"]}})
    for name in [*(name for name in site.config["pipelines"] if name not in ("first", "second")), "both"]:
        site.run(name)

    insert(site.database, [("zqerrorkey0", "zqerror0")], "old_first")
    site.fail("both")
    site.database.run("UPDATE old_events SET note = 'zqevent0'")
    site.succeed("events")
    site.database.run("UPDATE differs SET note = 'zqdiffers0'")
    site.run("differs", mode=CheckMode.VERIFY)
    feed(site, maxRejected=1)
    site.put("prices_1.csv", "id,day,price\n1,2024-01-31,1\n2,2024-01-31,zqfilereject0\n")
    site.put("prices_2.csv", "id,day,price\n3,2024-01-31,zqfile0\n4,2024-01-31,zqfile0\n")
    site.run("prices")
    site.succeed("dated")
    config = site.loaded()
    waiting = submit_run(config, spec_for(config, Request("warned")), local=True)
    postpone = "UPDATE tablesync_jobs SET error = 'zqretried0', due_at = '2999-01-01 00:00:00' WHERE run_id = :id"
    site.database.run(postpone, id=waiting.id)


@pytest.fixture(scope="module")
def planted_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    site = Site(folder, Sqlite(folder))
    _plant(site)
    yield site
    site.database.close()


@pytest.fixture
def planted(planted_site, monkeypatch):
    monkeypatch.setenv(CONFIG_VARIABLE, str(planted_site.path))
    app = create_app(access=ACCESS)
    return SimpleNamespace(site=planted_site, app=app, client=app.test_client())


def _links(page):
    return {urldefrag(html.unescape(link)).url for link in re.findall(r'href="(/[^"]*)"', page)}


def _crawl(client, login, start):
    pages, left = {}, set(start)
    while left:
        path = left.pop()
        pages[path] = answer = client.get(path, auth=login)
        # The first page's filters combine into hundreds of addresses.
        left |= {link for link in _links(answer.text) if not re.match(r"/static/|/\?.*&", link)} - pages.keys()
    return pages


def _canaries_in(answer):
    text = unquote(f"{answer.headers}{answer.text}").replace(",", "")
    return {canary for canary in CANARIES if canary in text}


def _routes(app):
    return {rule.rule for rule in app.url_map.iter_rules() if "GET" in rule.methods and not rule.arguments}


def test_a_viewer_finds_none_of_the_values_that_an_operator_finds(planted):
    of_operator = _crawl(planted.client, ANNA, {*_routes(planted.app), "/audit?entity=events&key=1"})
    assert CANARIES - set().union(*map(_canaries_in, of_operator.values())) == set()

    # A page repeats what its address holds.
    of_viewer = _crawl(planted.client, VERA, {path for path in of_operator if "zq" not in path})
    assert {path: found for path, answer in of_viewer.items() if (found := _canaries_in(answer))} == {}
    opened = {path: answer.text for path, answer in of_viewer.items() if answer.status_code in (200, 503)}
    urls = planted.app.url_map.bind("localhost")
    assert {urls.match(path.partition("?")[0])[0] for path in opened} == VIEWER_ROUTES
    assert [path for path, page in opened.items() if 'form="actions"' in page] == []
    offered = set().union(*map(_links, opened.values())) & of_viewer.keys()
    assert {path for path in offered if of_viewer[path].status_code != 200} == set()
    assert {path for path, answer in of_viewer.items() if answer.status_code == 500} == set()


@pytest.mark.parametrize("path", ["/?q=", "/files?name=", "/files?q=", "/activity?name=", "/table?name=errors&q="])
def test_no_search_confirms_a_viewers_guess(planted, path):
    def found(guess):
        answer = planted.client.get(path + guess, auth=VERA)
        return answer.status_code, _links(answer.text.replace(guess, "GUESS"))

    for canary in ("zqerror0", "zqfile0", "zqhook0", "918273645"):
        assert found(canary) == found("zqabsent0")


def test_health_has_the_same_shape_and_states_for_a_viewer(planted):
    def errors_in(login):
        answer = planted.client.get("/health", auth=login)
        [table] = [table for table in answer.json["tables"] if table["table"] == "errors"]
        return answer.status_code, table.pop("problems")[0], table

    (code, problem, rest), (viewers_code, viewers_problem, viewers_rest) = errors_in(ANNA), errors_in(VERA)
    assert (code, rest, problem.keys()) == (viewers_code, viewers_rest, viewers_problem.keys())
    assert "zqerror0" in problem["message"]
    assert (viewers_problem["kind"], viewers_problem["message"]) == ("failing", HIDDEN)


def _everything(site):
    with closing(sqlite3.connect(site.database.path)) as connection:
        return list(connection.iterdump()), site.statuses(), site.orphans()


def _attempts(site):
    """Each action is tried on each kind of target."""
    [run] = history(site.loaded(), ["errors"], 1)
    targets = ["errors", run.id, site.files()[-1].id]
    return [{action: target, "confirmed": "yes"} for action in ACTIONS for target in targets]


def _token_of(planted, login):
    with planted.client as client:
        client.get("/activity", auth=login)
        return g.token


def test_each_action_is_refused_to_a_viewer_and_changes_nothing(planted):
    before = _everything(planted.site)
    for token in (_token_of(planted, VERA), _token_of(planted, ANNA)):
        for form in _attempts(planted.site):
            answer = planted.client.post("/actions", data=form | {"token": token}, auth=VERA)
            assert (answer.status_code, "vera is a viewer" in answer.text) == (403, True), form
    assert _everything(planted.site) == before


def test_a_viewer_cannot_make_a_form_that_works_for_an_operator(planted):
    form = {"pause": "errors", "token": _token_of(planted, VERA)}
    assert planted.client.post("/actions", data=form, auth=ANNA).status_code == 403


def test_a_message_for_an_operator_does_not_reach_the_next_user_of_the_browser(planted):
    with planted.client.session_transaction() as session:
        session["_flashes"] = [("bad", "zqerror0")]
    assert "zqerror0" not in planted.client.get("/activity", auth=VERA).text


def test_a_viewer_in_a_browser_has_no_button_and_each_action_is_refused(planted, serve, browser):
    url, before = serve(planted.site.path, planted.app), _everything(planted.site)
    with closing(browser.new_context(http_credentials={"username": VERA[0], "password": VERA[1]})) as context:
        page = context.new_page()
        page.goto(f"{url}/table?name=errors")
        expect(page.locator("#user")).to_have_text("vera, viewer")
        expect(page.get_by_text(HIDDEN).first).to_be_visible()
        expect(page.locator("button[form=actions]")).to_have_count(0)
        post = """forms => Promise.all(forms.map(async form =>
            (await fetch("/actions", {method: "POST", body: new URLSearchParams(form)})).status))"""
        token = _token_of(planted, VERA)
        assert set(page.evaluate(post, [form | {"token": token} for form in _attempts(planted.site)])) == {403}
        page.goto(f"{url}/audit")
        expect(page.get_by_text("only an operator can see it")).to_be_visible()
    assert _everything(planted.site) == before
