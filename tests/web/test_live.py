"""Live updates in real Chromium, on a page whose content the test sets."""

from types import SimpleNamespace

import pytest
from flask import abort, flash, redirect, render_template_string, request
from playwright.sync_api import expect

from pipelines.errors import TransientError
from tests.support.site import on_sqlite
from workers.web.app import create_app

pytestmark = on_sqlite

LIST = """{% extends "base.html" %}{% block main %}
<div{% if state.is_live %} id="live"{% endif %}>
  {% if state.notice %}<p class="notice bad">{{ state.notice }}</p>{% endif %}
  <form data-live-search><input name="q" aria-label="Find" value="{{ request.args.q }}"></form>
  <select aria-label="Row">{% for name in state.rows %}<option>{{ name }}</option>{% endfor %}</select>
  <p id="error">{{ state.error }}</p>
  <details><summary>More</summary>{{ state.count }}</details>
  <table><tbody>{% for name in state.rows if request.args.get("q", "") in name %}
    <tr data-key="{{ name }}"><th>{{ name }}</th><td>{{ state.count }}</td>
    <td class="buttons"><button name="{{ state.action }}">{{ state.action }}</button></td></tr>
  {% endfor %}</tbody></table>
</div>{% endblock %}"""


@pytest.fixture
def live(site, serve, browser):
    state = SimpleNamespace(rows=["a", "b", "c"], count=0, action="Sync", error="first", notice="", is_live=True)
    state.asked, state.fail = 0, lambda: None
    app = create_app()

    @app.get("/list")
    def listed():
        state.asked += 1
        return state.fail() or render_template_string(LIST, state=state)

    @app.get("/act")
    def act():
        flash("It started.", "plain")
        return redirect("/list") if request.args else ""

    def update(**changes):
        vars(state).update(changes, count=state.count + 1)
        page.clock.fast_forward(30_000)
        expect(page.locator("details")).to_contain_text(f"More{state.count}")

    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.clock.install()
    state.page, state.update, state.url = page, update, serve(site.path, app)
    page.goto(f"{state.url}/list")
    yield state
    page.close()
    assert errors == []


def test_figures_change_but_rows_and_buttons_stay_under_the_pointer(live):
    page = live.page
    button = page.locator('[data-key="b"] button')
    button.hover()
    place = button.bounding_box()
    for notice in ("A ledger is down.", ""):
        live.update(rows=["new", "c", "b"], action="Cancel", notice=notice)
        assert page.locator("th").all_inner_texts() == ["a", "b", "c"]
        assert (button.inner_text(), button.bounding_box()) == ("Sync", pytest.approx(place, abs=1))
        assert page.locator('[data-key="b"] td').first.inner_text() == str(live.count)
    expect(page.locator('[data-key="a"]')).to_have_class("outdated")
    expect(page.locator("#held")).to_be_visible()
    page.mouse.move(0, 0)
    expect(page.locator("th")).to_have_text(["new", "c", "b"])
    expect(button).to_have_text("Cancel")
    expect(page.locator("#held")).to_be_hidden()


@pytest.mark.slow
def test_a_selection_survives_while_the_rest_changes_until_one_asks_for_it_all(live):
    page = live.page
    page.locator("#error").select_text()
    live.update(error="second", rows=["c", "a"], notice="Something new.")
    assert page.evaluate("() => getSelection().toString()") == "first"
    assert page.locator("th").all_inner_texts() == ["c", "a"]
    page.get_by_role("button", name="Show them").click()
    expect(page.locator("#error")).to_have_text("second")


@pytest.mark.slow
def test_focus_scroll_and_open_details_survive(live):
    page, rows = live.page, [f"row {number}" for number in range(99)]
    page.get_by_text("More").press("Enter")
    live.update(rows=rows)
    button = page.locator('[data-key="row 50"] button')
    button.focus()
    place = button.bounding_box()
    live.update(rows=rows[::-1], action="Cancel", notice="Something new.")
    expect(button).to_be_focused()
    assert (button.inner_text(), button.bounding_box()) == ("Sync", pytest.approx(place, abs=1))
    button.blur()
    live.update()
    assert button.bounding_box()["y"] == pytest.approx(place["y"], abs=1)
    expect(page.locator("details")).to_have_attribute("open", "")


@pytest.mark.slow
def test_a_search_follows_the_typing_and_drops_a_late_answer(live):
    page, late = live.page, []
    page.route("**/list?q=a", lambda route: late.append(route))
    field = page.get_by_label("Find")
    page.locator('[data-key="b"]').hover()
    place = field.bounding_box()
    with page.expect_request("**/list?q=a"):
        field.fill("a")
    with page.expect_event("requestfailed"):
        field.fill("b")
    expect(page.locator("th")).to_have_text(["b"])
    assert field.bounding_box() == place
    page.get_by_label("Row").select_option("c")
    field.focus()
    live.update(notice="Something new.", rows=["new", "c", "b", "a"])
    expect(page.get_by_label("Row")).to_have_value("c")
    expect(field).to_be_focused()
    assert (field.input_value(), page.url) == ("b", f"{live.url}/list?q=b")


@pytest.mark.slow
def test_a_message_outlasts_refreshes_and_goes_when_old_or_dismissed(live):
    page, message = live.page, live.page.locator(".message")
    page.request.get(f"{live.url}/act")
    live.update()
    page.reload()
    expect(message).to_contain_text("It started.")
    live.update()
    expect(message).to_have_count(0)
    page.goto(f"{live.url}/act?back=1")
    page.get_by_role("button", name="Dismiss").press("Enter")
    assert message.count() == 0


@pytest.mark.slow
def test_a_finished_page_stops_asking_and_says_its_age(live):
    live.update(is_live=False)
    asked = live.asked
    live.page.clock.fast_forward(600_000)
    expect(live.page.locator("#age")).to_have_text("10 min old")
    assert live.asked == asked


@pytest.mark.slow
def test_a_page_that_cannot_be_updated_says_the_real_cause(live):
    def down():
        raise TransientError("cache: connection refused.")

    page = live.page
    for fail, cause in [
        (down, "cache: connection refused."),
        (lambda: 1 / 0, "The dashboard failed with ZeroDivisionError."),
        (lambda: ("<h1>nginx</h1>", 502), "answered with 502"),
        (lambda: abort(404, "It was pruned."), "It was pruned."),
        (lambda: redirect("/login"), "Your login has expired."),
    ]:
        live.fail = fail
        page.clock.fast_forward(30_000)
        expect(page.locator("#offline")).to_contain_text(cause)
    expect(page.locator("#age")).to_contain_text("min old")
    assert page.locator("th").all_inner_texts() == ["a", "b", "c"]


@pytest.mark.slow
def test_on_the_first_page_a_row_that_fails_does_not_push_another_from_under_the_pointer(orders, serve, page):
    orders.pipeline("Zebras", "SELECT * FROM missing")
    page.goto(serve(orders.path))
    button = page.locator('[data-table="Orders"]').get_by_role("button", name="Sync")
    button.hover()
    place = button.bounding_box()
    orders.failure("mass", "Zebras")
    expect(page.locator('[data-table="Zebras"]')).to_contain_text("no such table")
    assert button.bounding_box() == pytest.approx(place, abs=1)
    page.get_by_role("button", name="Show them").press("Enter")
    expect(page.locator("[data-table]").first).to_have_attribute("data-table", "Zebras")


@pytest.mark.slow
def test_an_update_does_not_lay_the_page_out_for_each_row(live):
    browser = live.page.context.new_cdp_session(live.page)
    browser.send("Performance.enable")

    def layouts():
        return next(
            one["value"] for one in browser.send("Performance.getMetrics")["metrics"] if one["name"] == "LayoutCount"
        )

    live.update(rows=[f"row {number}" for number in range(200)])
    before = layouts()
    live.update(action="Cancel")
    assert 0 < layouts() - before < 50
