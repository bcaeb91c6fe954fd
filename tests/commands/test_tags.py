"""Tags, owners, globs and disabled entries, in an estate of two plants."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from beat_schedule import build_beat_schedule
from pipelines.config import CONFIG_VARIABLE, validation
from pipelines.errors import ConfigError, UsageError
from pipelines.monitoring.alerts import send_alerts
from pipelines.monitoring.health import table_health
from pipelines.operations.schedule import submit_due
from pipelines.operations.sync.baseline import baseline
from pipelines.runs.submit import new_run_id
from tasks.background import Alerter
from tests.support.commands import tablesync
from workers.cli.selection import select
from workers.web.app import create_app

NORTH, SOUTH = ["north_items", "north_orders"], ["south_items", "south_orders"]
HOURLY = {"hourly": {"every": "01:00:00", "mode": "incremental"}}


@pytest.fixture
def estate(project):
    project.config["pipelines"].clear()
    for plant in ("north", "south"):
        project.pipeline(f"{plant}_items", tags=plant, dependsOn=f"{plant}_orders")
        project.pipeline(f"{plant}_orders", tags=[plant, "orders"], owner=f"{plant} team")
    return project


@pytest.fixture
def alerts(estate, web, monkeypatch):
    """Gives what each path of the webhook was sent since the last call, having checked twice."""
    hook = web(lambda _: "")
    monkeypatch.setenv("NORTH_HOOK", f"{hook.url}/north")
    routes = [{"tags": "North", "webhook": "${NORTH_HOOK}"}, {"owners": "north team", "webhook": "${NORTH_HOOK}"}]
    estate.change(alerts={"webhook": f"{hook.url}/rest", "routes": routes})

    def check():
        send_alerts(estate.loaded()), send_alerts(estate.loaded())
        check.bodies = [json.loads(request.body) for request in hook.requests]
        sent = [(one.path, body["table"], body["state"]) for one, body in zip(hook.requests, check.bodies, strict=True)]
        hook.requests.clear()
        return sorted(sent)

    return check


def fail(estate, name, through=None):
    estate.change(pipelines={name: {"source": {"query": "SELECT * FROM lost"}}})
    estate.failure(name=through or name)
    estate.change(pipelines={name: {"source": {"query": "SELECT * FROM orders"}}})


def selected(estate, *names, tags=(), command="sync"):
    return select(estate.loaded(), names, tags, not (names or tags), command)


def test_one_plant_is_paused_synced_and_alerted_by_its_tag_and_the_other_is_untouched(estate, alerts):
    def states(*arguments):
        return {one["table"]: one["state"] for one in tablesync(estate.folder, "status", "--json", *arguments).objects}

    untouched = dict.fromkeys(SOUTH, "never run")
    tablesync(estate.folder, "pause", "--tag", "north")
    runs = tablesync(estate.folder, "sync", "--tag", "north", "--json").objects
    assert [run["table"] for run in runs] == ["north_orders", "north_items"]
    assert states() == dict.fromkeys(NORTH, "paused") | untouched
    tablesync(estate.folder, "resume", "north_*")
    assert states("--tag", "north") == dict.fromkeys(NORTH, "succeeded")

    fail(estate, "north_orders")
    assert alerts() == [("/north", "north_orders", "failing")]
    [body] = alerts.bodies
    assert (body["tags"], body["owner"]) == (["north", "orders"], "north team")
    assert body["text"].endswith("Owner: north team\nTags: north, orders")
    fail(estate, "south_orders")
    estate.sync(name="north_orders")
    assert alerts() == [("/north", "north_orders", "well"), ("/rest", "south_orders", "failing")]


def test_a_channel_gets_the_recovery_after_the_table_has_left_its_route(estate, alerts):
    fail(estate, "north_items")
    assert alerts() == [("/north", "north_items", "failing")]
    estate.change(pipelines={"north_items": {"tags": []}})
    estate.sync(name="north_items")
    assert alerts() == [("/north", "north_items", "well")]
    fail(estate, "north_items")
    assert alerts() == [("/rest", "north_items", "failing")]


def test_the_alert_of_a_group_goes_wherever_those_of_its_members_would(estate, alerts):
    estate.change(groups={"both": {"pipelines": ["north_orders", "south_orders"]}})
    fail(estate, "south_orders", through="both")
    assert alerts() == [("/north", "both", "failing"), ("/rest", "both", "failing")]


def test_an_unreachable_destination_is_reported_to_the_routes_that_use_it(estate, web):
    hook = web(lambda _: "")
    routes = [{"tags": plant, "webhook": f"{hook.url}/{plant}"} for plant in ("north", "south")]
    estate.change(
        connections={"down": {"url": "sqlite:///damaged.db"}},
        pipelines={name: {"destination": {"connection": "down"}} for name in NORTH},
        alerts={"webhook": f"{hook.url}/rest", "routes": routes},
    )
    damaged, swap = estate.folder / "damaged.db", Alerter().swap
    damaged.write_text("This is no database. " * 100)
    send_alerts(estate.loaded(), swap), send_alerts(estate.loaded(), swap)
    sent = [(request.path, json.loads(request.body)["state"]) for request in hook.requests]
    assert sorted(sent) == [("/north", "unreachable"), ("/rest", "unreachable")]


def test_names_globs_and_tags_add_up_and_an_exact_name_wins(estate):
    assert selected(estate, "NORTH_*") == NORTH
    assert selected(estate, "south_items", tags=["Orders", "north"]) == [
        *("south_items", "north_orders", "south_orders", "north_items")
    ]
    estate.pipeline("north_*", destination={"table": "starred"})
    assert selected(estate, "North_*") == ["north_*"]
    with pytest.raises(UsageError, match=re.escape('matches "east*". Choose from "north_items", ')):
        selected(estate, "east*")
    with pytest.raises(UsageError, match=re.escape('has the tag "east". Choose from "north", "orders", "south".')):
        selected(estate, tags=["north", "east"])
    with pytest.raises(UsageError, match="without --all"):
        select(estate.loaded(), None, ["north"], True, "sync")


def test_a_group_is_selected_once_a_glob_or_a_tag_selects_all_its_members(estate):
    estate.change(groups={"plant": {"pipelines": NORTH}})
    assert "plant" in selected(estate, tags=["north"])
    assert "plant" in selected(estate, "north_*")
    assert "plant" not in selected(estate, tags=["orders"])
    assert selected(estate, *NORTH) == NORTH


def test_every_kind_of_entry_inherits_from_the_defaults_and_a_member_from_its_group(estate):
    estate.change(
        defaults={"tags": "erp", "owner": "ops", "enabled": False},
        groups={"plant": {"pipelines": NORTH, "tags": "live", "owner": "ana", "enabled": True}},
        exports={"out": {"table": "north_orders", "format": "csv"}},
    )
    found = {name: (one.tags, one.owner, one.enabled) for name, one in estate.loaded().entries.items()}
    assert found["out"] == (["erp"], "ops", False)
    assert found["south_items"] == (["south"], "ops", False)
    assert found["north_items"] == (["north", "live"], "ana", True)
    assert found["north_orders"] == (["north", "orders", "live"], "north team", True)
    estate.change(pipelines={"north_items": {"enabled": False}})
    with pytest.raises(ConfigError, match="Disable the group, or take this pipeline out of it"):
        estate.loaded()
    estate.change(groups={"plant": {"enabled": False}}, pipelines={"north_items": {"enabled": True}})
    assert not any(one.enabled for one in estate.loaded().entries.values())


def test_a_disabled_pipeline_runs_only_by_name(estate):
    estate.change(defaults={"schedule": HOURLY}, pipelines={"north_orders": {"enabled": False}})
    assert selected(estate) == ["north_items", *SOUTH]
    assert selected(estate, "north_*") == selected(estate, tags=["north"]) == ["north_items"]
    assert selected(estate, "north_orders") == ["north_orders"]
    assert selected(estate, tags=["north"], command=None) == NORTH
    with pytest.raises(UsageError, match='Only disabled entries match: "north_orders"'):
        selected(estate, "north_o*")
    scheduled = {entry["kwargs"]["table"] for entry in build_beat_schedule(estate.loaded()).values()}
    assert scheduled == {"north_items", *SOUTH}
    for plant, expected in (("north", ["north_items"]), ("south", ["south_orders", "south_items"])):
        runs = submit_due(estate.loaded(), f"{plant}_items", new_run_id(), datetime.now(UTC))
        assert [run.pipeline for run in runs] == expected


def test_a_disabled_table_is_neither_stale_nor_healthy(estate, alerts, monkeypatch):
    estate.config["pipelines"] = {"north_orders": estate.config["pipelines"]["north_orders"] | {"schedule": HOURLY}}
    estate.save()
    estate.sync(name="north_orders")
    baseline(estate.loaded(), "north_orders", datetime.now(UTC) - timedelta(days=2))
    assert [problem.kind for problem in table_health(estate.loaded())[0].problems] == ["stale"]
    estate.change(pipelines={"north_orders": {"enabled": False}})
    assert alerts() == []
    report = table_health(estate.loaded())[0].status.report()
    expected = {"state": "disabled", "nextDue": None, "tags": ["north", "orders"], "owner": "north team"}
    assert {key: report[key] for key in expected} == expected
    assert "0 of 1 table healthy, 1 disabled." in tablesync(estate.folder, "health").out
    monkeypatch.setenv(CONFIG_VARIABLE, str(estate.path))
    assert "<h1>1 table, 1 disabled</h1>" in create_app().test_client().get("/").text


def test_check_warns_of_alerts_that_reach_nobody_and_of_a_disabled_parent(estate):
    routes = [{"tags": ["nort", "orders"], "owners": "zed", "webhook": "${HOOK}"}]
    estate.change(alerts={"routes": routes}, pipelines={"south_orders": {"enabled": False}})
    found = "\n".join(validation.warnings(estate.loaded()))
    assert 'alerts.routes.0.tags: nothing has the tag "nort". Did you mean "north"?' in found
    assert 'nothing has the owner "zed"' in found
    assert 'nobody gets the alerts of "north_items", "south_items".' in found
    assert 'south_items.dependsOn: it runs without the disabled "south_orders"' in found


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ({"webhook": "${HOOK}"}, 'needs "tags" or "owners"'),
        ({"tags": "north"}, 'needs "webhook" or "to"'),
        ({"tags": "north", "to": "north"}, "should be an address"),
        ({"tags": "north", "to": "north@example.org"}, "needs alerts.email"),
    ],
)
def test_a_route_that_cannot_work_is_refused(estate, route, message):
    estate.change(alerts={"routes": [route]})
    with pytest.raises(ConfigError, match=message):
        estate.loaded()


@pytest.mark.slow
def test_the_output_for_many_tables_keeps_to_those_that_stand_out(project):
    project.config["pipelines"].clear()
    for plant in ("north", "south"):
        for number in range(1, 21):
            rows = " UNION ALL ".join(f"SELECT {key} AS id" for key in range(number))
            project.pipeline(f"{plant}_{number}", rows)
        project.change(groups={plant: {"pipelines": f"{plant}_*"}})
    lines = tablesync(project.folder, "sync", "north").out.splitlines()
    assert sorted(lines[1:]) == ["  10 more tables changed.", *(f"  north_{n}: {n} inserted." for n in range(11, 21))]

    project.pipeline("north_7", "SELECT * FROM missing")
    tablesync(project.folder, "sync", "north_7", code=1)
    table, note = tablesync(project.folder, "status").out.split("\n\n")
    states = [line.split()[:2] for line in table.splitlines()[1:]]
    assert states == [["north", "failing"], ["north_7", "failing"], ["south", "never"]]
    assert "39 more tables" in note
    assert "north_20" in tablesync(project.folder, "status", "north").out
