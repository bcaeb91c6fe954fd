import json
import os
import re
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from pipelines.errors import UsageError
from pipelines.monitoring.reports import history, summary
from pipelines.monitoring.status import statuses
from tasks import broker, results
from tests.support.commands import Command, tablesync
from tests.support.gate import same_rows
from tests.support.servers import RedisServer, free_port, listens, wait_for
from workers.demo.old_system import OldSystem
from workers.supervisor import LOOPBACK, choose_ports


def processes_in(folder):
    """Everything that the command started has its working folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            found += [link.parent.name] * (link.readlink() == folder)
    return found


@pytest.mark.slow
def test_demo_once_checks_scheduled_runs_against_the_source(tmp_path):
    # The demo must use neither the user's broker nor their databases.
    own = {"TABLESYNC_REDIS_URL": f"redis://127.0.0.1:{free_port()}", "TABLESYNC_CONNECTIONS__CACHE": "sqlite:///no/x"}
    flower, web = free_port(), free_port()
    ended = Command(tmp_path, "demo", "--once", "--flower-port", flower, "--web-port", web, **own).end()
    assert f"the dashboard (http://127.0.0.1:{web}) and Flower (http://127.0.0.1:{flower})" in ended.err
    shown = ended.out
    assert "Checked after the mass runs: all 205,500 rows equal the source." in shown

    def total(pipeline, word):
        """The source's changes may fall on both sides of a run."""
        return sum(map(int, re.findall(rf"{pipeline}: incremental succeeded .* (\d+) {word}", shown)))

    assert [total("WorkOrders", word) for word in ("inserted", "updated", "deleted")] == [40, 61, 1]
    assert total("ItemLedger", "inserted") == 20
    assert "The checksum found both: in the copy, order 1 is gone and order 2 has the status 91." in shown
    assert "Checked after the incremental runs: all 205,559 rows equal the source." in shown
    wait_for(lambda: not processes_in(tmp_path), "every process to end")


@pytest.mark.parametrize("option", ["--flower-port", "--web-port"])
def test_demo_refuses_a_taken_port_before_it_starts_anything(tmp_path, option):
    with socket.create_server((LOOPBACK, 0)) as other:
        port = other.getsockname()[1]
        assert tablesync(tmp_path, "demo", option, port, code=2).err.startswith(f"{option} {port} cannot be used")


def test_the_demos_check_notices_a_wrong_row(tmp_path, new_database, monkeypatch):
    monkeypatch.setattr("workers.demo.old_system.WORK_ORDERS", 10)
    copy = new_database("sqlite")
    copy.script("CREATE TABLE Item (a, b, c); CREATE TABLE WorkOrder (a); INSERT INTO Item VALUES (1, '1', 'wrong')")
    copy.run("CREATE TABLE ItemLedger (a, b, c)")
    assert OldSystem(tmp_path / "jde.db").compare(copy.path) == (5510, 5511)


def test_up_syncs_on_schedule_and_ctrl_c_stops_all_of_it(project):
    project.pipeline(chunking={"rows": 10}, schedule={"daily": {"cron": "30 1 * * *"}})
    port = free_port()
    with (project.folder / "up.log").open("w") as log:
        up = Command(
            project.folder, "up", "--concurrency", 1, "--flower-port", free_port(), "--web-port", port, log=log
        )
    try:
        wait_for(
            lambda: statuses(project.loaded(), ["Orders"])[0].state == "succeeded", "the first full load", timeout=120
        )
        assert len(processes_in(project.folder)) >= 5
        wait_for(lambda: listens(port), "the dashboard")
        wait_for(lambda: "INFO Orders: " in (project.folder / "up.log").read_text(), "the run's line")
    finally:
        os.killpg(up.process.pid, signal.SIGINT)
        up.end()
    assert same_rows(project)
    [line] = [line for line in (project.folder / "up.log").read_text().splitlines() if "Orders" in line]
    assert re.search(r"INFO Orders: \w+ succeeded in .* inserted\.$", line)
    wait_for(lambda: not processes_in(project.folder), "every process to end")


def test_a_usual_port_that_is_taken_gives_way_and_a_given_one_is_refused(monkeypatch):
    with socket.create_server((LOOPBACK, 0)) as other:
        taken, free = other.getsockname()[1], free_port()
        monkeypatch.setattr("workers.supervisor.FLOWER_PORT", taken)
        monkeypatch.setattr("workers.supervisor.WEB_PORT", free)
        flower, web = choose_ports(None, None)
        assert flower not in (taken, free)
        assert web == free
        flower, web = choose_ports(free, None)
        assert flower == free
        assert web not in (taken, free)
        with pytest.raises(UsageError, match=f"--web-port {taken} cannot be used: Address already in use"):
            choose_ports(None, taken)
        with pytest.raises(UsageError, match=f"--web-port {free} cannot be used"):
            choose_ports(free, free)


@pytest.mark.slow
def test_up_logs_a_failed_run_and_a_run_that_cannot_start_as_json(project):
    daily = {"daily": {"cron": "30 1 * * *"}}
    project.pipeline(schedule=daily)
    orders = project.config["pipelines"]["Orders"]
    broken = orders | {"source": orders["source"] | {"query": "SELECT * FROM gone"}, "destination": {"table": "b"}}
    unset = orders | {"destination": {"table": "c", "connection": "unset"}}
    for entry in (broken, unset):
        entry["destination"] = orders["destination"] | entry["destination"]
    project.config["pipelines"] |= {"Broken": broken, "Unset": unset}
    project.config["connections"]["unset"] = {}
    project.change()
    path = project.folder / "up.log"

    def logged():
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]]

    def has(level, text):
        return any(
            (line["logger"], line["level"]) == ("tasks.results", level) and text in line["message"] for line in logged()
        )

    with path.open("w") as log:
        ports = ["--flower-port", free_port(), "--web-port", free_port()]
        up = Command(project.folder, "--log-format", "json", "up", "--concurrency", 1, *ports, log=log)
    try:
        wait_for(lambda: has("info", "Orders: ") and has("warning", "gone"), "both runs", timeout=120)
        wait_for(lambda: has("warning", "no URL"), "the run that cannot start")
    finally:
        os.killpg(up.process.pid, signal.SIGINT)
        up.end()
    assert [line["table"] for line in logged() if line["level"] == "info" and "table" in line] == ["Orders"]
    assert sum(line["message"].startswith("The dashboard is at") for line in logged()) == 1


def test_a_run_whose_end_two_tasks_see_is_logged_once(project, monkeypatch, caplog):
    project.pipeline()
    project.sync()
    [run] = history(project.loaded(), ["Orders"], 1)
    server = RedisServer()
    try:
        monkeypatch.setenv(broker.URL_VARIABLE, server.url)
        with caplog.at_level("INFO", results.log.name):
            results.log_ending(run)
            results.log_ending(run)
    finally:
        server.stop()
    assert caplog.messages == [summary(run)]
