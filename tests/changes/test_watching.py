"""What the person on call sees of source.changes: check, plan, status, health, metrics, alerts and `slots`."""

import json
import re
import socket
import subprocess
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from pipelines.config import CONFIG_VARIABLE
from pipelines.engines.registry import engine_for
from pipelines.ledger import ledger_for
from pipelines.monitoring import log_figures
from pipelines.monitoring.logs import keep_figures_fresh
from pipelines.monitoring.status import statuses
from pipelines.operations.sync.changes.log_names import slot_name
from pipelines.runs.control import set_paused
from pipelines.runs.fault_points import Point
from tests.changes import watching
from tests.changes.watching import by, problems, slots, states, sync, write_a_megabyte
from tests.support.commands import tablesync
from tests.support.databases import Postgres
from tests.support.points import once_at
from tests.support.project import Project
from tests.support.servers import PostgresServer, wait_for
from workers.health import check_health
from workers.web.app import create_app

slow = pytest.mark.slow
on_mysql = pytest.mark.parametrize("project", [("mysql", "sqlite")], ids=["mysql"], indirect=True)
into_postgresql = pytest.mark.parametrize("project", [("postgresql", "postgresql")], ids=["postgresql"], indirect=True)
project, alerts = watching.project, watching.alerts


def age_the_record(project, **span):
    with ledger_for(project.loaded(), "cache").transaction() as tx:
        for one in tx.ledger.source_slots.all():
            if one.figures:
                older = replace(one.figures, measured_at=datetime.now(UTC) - timedelta(**span))
                tx.ledger.source_slots.record_figures(one.name, one.connection, older)
    project.destination.run("UPDATE tablesync_source_slots SET used_at = '2020-01-01 00:00:00.000000'")


def test_a_paused_pipeline_alerts_before_the_disk_fills_and_its_slot_does_once_it_is_removed(project, alerts):
    sync(project)
    [name] = slots(project)
    assert (problems(project), alerts()) == ([], [])
    set_paused(project.loaded(), "orders", True)
    project.change(pipelines={"orders": {"health": {"maxRetainedLogMb": 1}}})
    write_a_megabyte(project)
    [alert] = alerts()
    assert (alert["table"], alert["slotOf"], alert["state"]) == (name, "orders", "log at risk")
    assert "tablesync sync orders" in alert["text"]
    assert problems(project) == ["log at risk"]
    assert statuses(project.loaded(), ["orders"])[0].report()["changes"]["log"]["lagBytes"] > 10**6

    project.config["pipelines"].clear()
    project.save()
    [alert] = alerts()
    assert (alert["state"], problems(project)) == ("unused slot", ["unused slot"])
    assert f"tablesync slots remove {name}" in alert["text"]
    assert f"replication slot {name}" in tablesync(project.folder, "slots", "remove", "orders").out
    recorded = project.destination.run("SELECT pipeline, detail FROM tablesync_activity WHERE action = 'slots remove'")
    assert recorded == [("orders", f"{name} in erp")]
    assert (slots(project), project.source.run("SELECT * FROM pg_publication")) == ([], [])
    assert (problems(project), states(alerts())) == ([], ["well"])


@slow
def test_the_slot_of_a_disabled_pipeline_alerts_on_its_route(project, alerts, web):
    sync(project)
    north = web(lambda _: "")
    project.change(
        pipelines={"orders": {"enabled": False, "tags": "north", "health": {"maxRetainedLogMb": 1}}},
        alerts={"routes": [{"tags": "north", "webhook": north.url}]},
    )
    write_a_megabyte(project)
    assert (alerts(), problems(project)) == ([], ["log at risk"])
    [alert] = [json.loads(request.body) for request in north.requests]
    assert (alert["slotOf"], alert["state"], alert["tags"]) == ("orders", "log at risk", ["north"])
    assert "the source keeps its log while it is disabled" in "".join(tablesync(project.folder, "check")[1:])


def test_a_config_that_never_used_log_does_not_connect_to_its_source(project, alerts, monkeypatch):
    project.config["pipelines"].clear()
    project.pipeline()
    project.sync()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("TABLESYNC_CONNECTIONS__ERP", f"postgresql://u@127.0.0.1:{listener.getsockname()[1]}/d")
        check_health(project.loaded()), alerts()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@slow
@pytest.mark.parametrize("edit", ["renamed", "grouped", "method", "connection", "destination", "moved"])
def test_a_slot_that_is_left_behind_is_found(project, new_database, edit):
    sync(project)
    [name], pipelines = slots(project), project.config["pipelines"]
    if edit == "renamed":
        pipelines["sales"] = pipelines.pop("orders")
    elif edit == "grouped":
        project.config["groups"] = {"sales": {"pipelines": ["orders"]}}
    elif edit == "connection":
        pipelines["orders"]["source"]["connection"] = "shop"
        project.config["connections"]["shop"] = project.config["connections"].pop("erp")
    elif edit == "destination":
        project.config["connections"]["mart"] = {"url": f"sqlite:///{project.folder}/mart.db"}
        project.config["settings"]["defaultDestination"] = "mart"
    else:
        del pipelines["orders"]["source"]["changes"]
    if edit == "moved":
        age_the_record(project, hours=2)
        project.path = project.path.with_name("next.json")
    project.save()
    assert problems(project) == ["unused slot"]
    sync(project, "sales" if edit in ("renamed", "grouped") else "orders")
    assert problems(project) == ["unused slot"]
    in_use = [other for other in slots(project) if other != name]
    tablesync(project.folder, "--config", project.path, "slots", "remove", "orders")
    assert (slots(project), problems(project)) == (in_use, [])


@slow
def test_the_slot_of_a_run_that_never_published_is_found(project):
    project.change(pipelines={"orders": {"checks": [{"type": "rowCount", "min": 5}]}})
    project.failure("incremental", "orders")
    project.config["pipelines"] = {"sales": by("orders")}
    project.save()
    assert (len(slots(project)), problems(project)) == (1, ["unused slot"])


@slow
@pytest.mark.parametrize("other", ["path", "same path", "destination"])
def test_the_live_slot_of_another_config_raises_no_alarm_and_needs_force(project, alerts, other):
    sync(project)
    ours, theirs = project.config, Project(project.folder, project.source, project.destination)
    if other != "same path":
        theirs.path = project.folder / "theirs.json"
    if other == "destination":
        theirs.config["connections"]["cache"]["url"] = f"sqlite:///{project.folder}/theirs.db"
    theirs.change(pipelines={"items": by("items")})
    sync(theirs, "items")
    name = slot_name(theirs.loaded(), "items")
    project.change(**ours)
    assert (problems(project), alerts()) == ([], [])
    listed = {one["slot"]: one["state"] for one in tablesync(project.folder, "slots", "--json").objects}
    assert listed == {name: "not of this config", slot_name(project.loaded(), "orders"): "in use"}
    assert "--force" in tablesync(project.folder, "slots", "remove", name, code=2).err
    assert name in slots(project)


@slow
@into_postgresql
@pytest.mark.parametrize("name", ["orders", "sales"])
def test_a_slot_in_use_is_removed_only_by_force_and_never_under_a_run(project, name):
    if name == "sales":
        project.change(groups={"sales": {"pipelines": ["orders"]}})
    sync(project, name)
    assert "reads every row" in tablesync(project.folder, "slots", "remove", "orders", code=2).err
    assert "still has" in tablesync(project.folder, "slots", "remove", "orders", "--force", "--forget", code=2).err
    assert "no slot" in tablesync(project.folder, "slots", "remove", "odrers", code=2).err
    refusals = []

    def remove():
        refusals.append(tablesync(project.folder, "slots", "remove", "orders", "--force", code=3).err)

    with once_at(Point.CHUNK_WRITTEN, remove):
        sync(project, name)
    assert "is using" in refusals[0]
    assert len(slots(project)) == 1
    [removed] = tablesync(project.folder, "slots", "remove", "orders", "--force", "--json").objects
    assert (removed["reloads"], len(removed["dropped"]), slots(project), problems(project)) == (["orders"], 2, [], [])
    assert sync(project).rows_read == 1


@slow
def test_the_slot_of_a_source_that_is_gone_can_be_forgotten(project):
    sync(project)
    project.config["pipelines"].clear()
    del project.config["connections"]["erp"]
    project.save()
    assert problems(project) == ["unused slot"]
    assert "TABLESYNC_CONNECTIONS__ERP" in tablesync(project.folder, "slots", "remove", "orders", code=2).err
    tablesync(project.folder, "slots", "remove", "orders", "--forget")
    assert problems(project) == []


@slow
@into_postgresql
def test_a_lost_position_is_reported_once_for_a_group_until_it_is_reloaded(project, alerts, monkeypatch):
    project.change(pipelines={"items": by("items")}, groups={"sales": {"pipelines": ["orders", "items"]}})
    sync(project, "sales")
    [name] = slots(project)
    project.source.run(f"SELECT pg_drop_replication_slot('{name}')")
    assert (problems(project), states(alerts())) == (["position lost"], ["position lost"])
    assert re.search(r"sales +position lost", tablesync(project.folder, "status").out)
    monkeypatch.setenv(CONFIG_VARIABLE, str(project.path))
    client = create_app().test_client()
    metrics = client.get("/metrics").text
    assert f'tablesync_log_position_lost{{connection="erp",pipeline="sales",slot="{name}"}} 1.0' in metrics
    assert f'tablesync_change_method{{method="log",slot="{name}",table="items"}} 1.0' in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    position = statuses(project.loaded(), ["items"])[0].position_text
    assert re.fullmatch(r"[0-9A-F]+/[0-9A-F]+", position)
    for page in (client.get(f"/table?name={entry}").text for entry in ("sales", "items")):
        assert all(text in page for text in ("Position lost", "Retained log", name, position))
    assert ">lag " in client.get("/").text
    sync(project, "sales")
    assert (problems(project), states(alerts())) == ([], ["well"])


@slow
def test_a_slot_near_the_limit_of_the_server_is_at_risk_before_it_is_lost(tmp_path, new_database, monkeypatch):
    monkeypatch.setattr(log_figures, "INTERVAL_SECONDS", 0)
    with ExitStack() as stack:
        server = PostgresServer(wal_level="logical", max_slot_wal_keep_size="8MB")
        stack.callback(server.stop)
        project = Project(tmp_path, stack.enter_context(closing(Postgres(server))), new_database("sqlite"))
        project.source.run("CREATE TABLE orders (id integer PRIMARY KEY)")
        project.source.run("INSERT INTO orders VALUES (1)")
        project.change(pipelines={"orders": by("orders")})
        sync(project)
        for megabytes, expected in ((5, []), (2, ["log at risk"]), (40, ["position lost"])):
            project.source.run(f"SELECT pg_logical_emit_message(true, 'filler', repeat('x', {megabytes * 10**6}))")
            project.source.run("CHECKPOINT")
            assert problems(project) == expected
        assert (sync(project).rows_read, problems(project)) == (1, [])


@slow
@pytest.mark.parametrize("source", ["without a URL", "silent", "down"])
def test_the_last_figures_stand_in_for_a_source_that_cannot_be_asked(project, alerts, monkeypatch, source):
    sync(project)
    project.change(pipelines={"orders": {"health": {"maxRetainedLogMb": 1}}})
    write_a_megabyte(project)
    assert states(alerts()) == ["log at risk"]

    def kinds():
        return [kind for kind in problems(project) if kind != "incomplete"]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"postgresql://u@127.0.0.1:{listener.getsockname()[1]}/d"
        project.change(connections={"erp": {"url": "${NOT_SET_HERE}" if source == "without a URL" else url}})
        if source == "down":
            listener.close()
        if source == "silent":
            monkeypatch.setattr(log_figures, "WAIT_SECONDS", 0.2)
        assert kinds() == ["log at risk", *([] if source == "without a URL" else ["log unmeasured"])]
        assert [one for one in alerts() if "slotOf" in one] == []
        age_the_record(project, minutes=3)
        assert kinds() == ["log at risk", "log unmeasured"]
        assert states(alerts()) == ["log at risk and log unmeasured"]


@slow
def test_the_background_measures_for_a_process_without_the_url_and_a_sync_frees_the_log(project):
    project.change(pipelines={"orders": {"health": {"maxRetainedLogMb": 1}}})
    sync(project)
    # A slot can move only to one of the points that a checkpoint, or every 15 seconds of writing, leaves in the log.
    project.source.run("CHECKPOINT")
    write_a_megabyte(project)
    project.source.run("CHECKPOINT")
    keep_figures_fresh(project.loaded())
    project.change(connections={"erp": {"url": "${NOT_SET_HERE}"}})
    assert problems(project) == ["log at risk"]
    project.change(connections={"erp": {"url": project.source.url}})
    sync(project)
    assert problems(project) == []


@slow
def test_a_cursor_and_a_checksum_show_their_positions(project):
    cursor = by("orders", "cursor")
    cursor["source"]["changes"]["column"] = "id"
    project.change(pipelines={"orders": cursor, "items": by("items", "checksum")})
    sync(project), sync(project, "items")
    assert [one["changes"] for one in tablesync(project.folder, "status", "--json").objects] == [
        {"method": "cursor", "position": "id = 1", "log": None},
        {"method": "checksum", "position": "1 row in 1 range", "log": None},
    ]


@slow
def test_a_process_that_names_the_destination_otherwise_sees_the_slot_in_use(project):
    sync(project)
    (project.folder / "link").symlink_to("/")
    project.change(
        connections={"cache": {"url": project.destination.url.replace(":///", f":///{project.folder}/link")}}
    )
    assert [slot_name(project.loaded(), "orders")] != slots(project)
    assert problems(project) == []
    assert [statuses(project.loaded(), ["orders"])[0].log.slot.name] == slots(project)


@slow
def test_check_and_plan_say_what_is_missing_and_create_nothing(project):
    project.change(pipelines={"items": by("items")}, groups={"sales": {"pipelines": ["orders", "items"]}})
    project.change(pipelines={"alone": by("orders", into="alone")})
    planned = tablesync(project.folder, "plan", "alone").out
    assert f"the replication slot {slot_name(project.loaded(), 'alone')}" in planned
    tablesync(project.folder, "check", "--connect")

    login = f"reader_{project.source.name}"
    project.source.run(f"CREATE ROLE {login} LOGIN PASSWORD 'p'")
    project.source.run(f"GRANT SELECT ON orders, items TO {login}")
    project.change(connections={"erp": {"url": re.sub(r"//[^@]*@", f"//{login}:p@", project.source.url)}})
    found = tablesync(project.folder, "check", "--connect", "--json", code=2).objects
    errors = [one["message"] for one in found if one["level"] == "error"]
    assert [sum(text in error for error in errors) for text in ("REPLICATION", "CREATE PUBLICATION")] == [1, 2]
    assert (slots(project), project.source.run("SELECT * FROM pg_publication")) == ([], [])

    for error in errors:
        for statement in re.split(r"[Rr]un: ", error)[1].rstrip(";").split("; "):
            project.source.run(statement)
    tablesync(project.folder, "check", "--connect")
    sync(project, "alone")
    [report] = tablesync(project.folder, "plan", "alone", "--json").objects
    position = statuses(project.loaded(), ["alone"])[0].position_text
    assert report["changes"] == {"method": "log", "position": position, "creates": None}


@slow
@on_mysql
def test_a_position_near_the_expiry_of_the_binlog_is_at_risk_and_nothing_is_left_behind(project, alerts):
    sync(project)
    project.source.run("UPDATE items SET note = 'b'")
    [status] = statuses(project.loaded(), ["orders"])
    assert status.log.figures.lag_bytes > 0
    assert re.fullmatch(r"binlog \d{6}:\d+", status.position_text)
    kept = project.source.one("SELECT @@binlog_expire_logs_seconds")
    project.source.run("SET GLOBAL binlog_expire_logs_seconds = 36000")
    try:
        for hours, expected in ((7, []), (8, ["log at risk"])):
            with ledger_for(project.loaded(), "cache").transaction() as tx:
                tx.ledger.states.update(status.pipeline_state, watermark=datetime.now(UTC) - timedelta(hours=hours))
            assert problems(project) == states(alerts()) == expected
        sync(project)
        assert (problems(project), states(alerts())) == ([], ["well"])
    finally:
        project.source.run(f"SET GLOBAL binlog_expire_logs_seconds = {kept}")
    assert engine_for(project.loaded(), "erp").slots() == []
    project.config["pipelines"].clear()
    del project.config["connections"]["erp"]
    project.save()
    assert problems(project) == []


@slow
@on_mysql
def test_a_purged_binlog_is_a_lost_position(project, alerts):
    assert "can be read" in tablesync(project.folder, "check", "--connect").out
    assert "nothing in the source" in tablesync(project.folder, "plan", "orders").out
    sync(project)
    project.source.run("UPDATE items SET note = 'b'")
    project.source.run("FLUSH BINARY LOGS")

    def is_purged():
        # MariaDB keeps a file until its transactions are durable.
        project.source.run(f"PURGE BINARY LOGS TO '{project.source.run('SHOW BINARY LOGS')[-1][0]}'")
        return len(project.source.run("SHOW BINARY LOGS")) == 1

    wait_for(is_purged, "the purge")
    assert problems(project) == states(alerts()) == ["position lost"]
    assert (sync(project).rows_read, problems(project), states(alerts())) == (1, [], ["well"])


def test_the_first_page_shows_retained_log_and_stresses_it_once_it_is_at_risk(project, monkeypatch):
    sync(project)
    write_a_megabyte(project)
    monkeypatch.setenv(CONFIG_VARIABLE, str(project.path))
    client = create_app().test_client()
    for limit, style in ((100_000, ""), (1, ' class="late"')):
        project.change(pipelines={"orders": {"health": {"maxRetainedLogMb": limit}}})
        [(shown_style, megabytes)] = re.findall(r"<small([^>]*)>retained log ([\d.]+) MB", client.get("/").text)
        assert (shown_style, float(megabytes) >= 1) == (style, True)
