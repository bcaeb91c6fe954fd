import os
import pty
import re
import signal
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from pipelines.monitoring.status import statuses
from tests.support.commands import Command, tablesync
from tests.support.gate import Gate, same_rows
from tests.support.servers import PASSWORD, free_port, wait_for

SINCE = {"parameters": {"since": {"name": ":since", "source": "offset"}}}


@pytest.fixture
def gate(project):
    gate = Gate(project.folder)
    project.pipeline(chunking={"column": "id", "rows": 10}, transformers=[gate.transformer])
    yield gate
    gate.remove()


def test_with_no_broker_it_syncs_here_and_reports_one_json_object(project):
    done = tablesync(project.folder, "sync", "orders", "--mode", "mass", "--json")
    [run] = done.objects
    counts = {"chunks": 4, "rowsRead": 40, "rowsInserted": 40, "rowsUpdated": 0, "rowsDeleted": 0, "rowsRejected": 0}
    assert run.items() >= {"table": "Orders", "mode": "mass", "status": "succeeded", "error": None, **counts}.items()
    for key in ("startedAt", "endedAt"):
        assert datetime.fromisoformat(run[key]).utcoffset() == timedelta()
        assert "." in run[key]
    assert "\x1b" not in done.err
    assert same_rows(project)
    assert tablesync(project.folder, "history", "--json").objects == [run]


def test_a_failed_run_is_one_message_and_exit_code_1(project):
    project.destination.run("CREATE TABLE orders (id integer PRIMARY KEY, note varchar(7))")
    project.pipeline(query="SELECT * FROM orders WHERE id <= 10")
    failed = tablesync(project.folder, "sync", "Orders", code=1)
    assert failed.out == ""
    assert failed.err.count("Orders: column \"note\" holds 'order 10'") == 1


def test_an_unreachable_destination_fails_the_run_without_its_password(project):
    project.change(connections={"cache": {"url": f"postgresql://sync:{PASSWORD}@127.0.0.1:{free_port()}/cache"}})
    project.pipeline("Child", dependsOn=["Orders"])
    failed = tablesync(project.folder, "sync", "--all", "--json", code=1)
    assert [run["status"] for run in failed.objects] == ["failed", "skipped"]
    status = tablesync(project.folder, "status", "Orders", "--json", code=1)
    assert status.objects[0]["state"] == "unreachable"
    assert PASSWORD not in failed.out + failed.err + status.out + status.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name one or more tables"),
        (["Order"], 'Did you mean "Orders"'),
        (["Orders", "--mode", "whole"], "--mode"),
        (["Orders", "--min-date", "03/04/2026"], "Write 2026-03-31"),
        (["Orders", "--max-date", "2026-03-04"], '"until"'),
        (["Orders", "--param", "site=1", "--mode", "mass", "--min-date", "2026-03-04"], "--force"),
        (["Orders"], "Pass --param site=VALUE"),
        (["Orders", "--param", "sight=1"], 'Did you mean "site"'),
        (["Orders", "--param", "site=1", "--no-wait"], "needs workers"),
    ],
)
def test_bad_usage_is_exit_code_2_and_starts_no_run(project, arguments, message):
    parameters = {**SINCE["parameters"], "site": {"name": ":site", "source": "runtime", "value": None}}
    if "--max-date" in arguments:
        del parameters["site"]
    project.pipeline(source={"parameters": parameters})
    assert message in tablesync(project.folder, "sync", *arguments, code=2).err
    assert project.destination.tables() == []


def test_a_parameter_goes_to_the_tables_that_take_it(project):
    runtime = {"parameters": {"top": {"name": "@Top", "source": "runtime"}}}
    project.pipeline("Some", "SELECT * FROM orders WHERE id <= @Top", source=runtime)
    runs = tablesync(project.folder, "sync", "--all", "--param", "top=3", "--json").objects
    assert {run["table"]: run["rowsRead"] for run in runs} == {"Orders": 40, "Some": 3}


def test_a_terminal_gets_a_progress_bar(project, gate):
    gate.open(1)
    screen, terminal = pty.openpty()
    sync = Command(project.folder, "sync", "Orders", log=terminal, TERM="xterm", COLUMNS="100")
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while True:
            shown += os.read(screen, 65536)
            if b"1 of 4 chunks, 10 rows" in shown:
                gate.open()
    os.close(screen)
    sync.end()
    assert re.search(r"Orders \(incremental\) .*━", shown.decode())
    assert b"40 rows read in 4 chunks; 40 inserted." in shown


def test_ctrl_c_cancels_a_local_run(project, gate):
    sync = Command(project.folder, "sync", "Orders", "--json")
    gate.wait_for(1)
    os.killpg(sync.process.pid, signal.SIGINT)
    wait_for(lambda: statuses(project.loaded(), ["Orders"])[0].state == "cancelled", "the cancel")
    gate.open()
    assert sync.end(code=130).objects[0]["status"] == "cancelled"
    assert project.destination.staging_tables() == []


def test_a_lone_chunk_does_not_wait_for_a_process_to_start(project, gate):
    project.pipeline(transformers=[gate.transformer])
    gate.open()
    sync = Command(project.folder, "sync", "Orders")
    sync.end()
    assert gate.arrivals() == [(1, sync.process.pid)]


def test_a_local_run_survives_the_death_of_a_chunks_process(project, gate):
    gate.open(1, 11, 21)
    sync = Command(project.folder, "sync", "Orders", "--concurrency", 1)
    os.kill(dict(gate.wait_for(4))[31], signal.SIGKILL)
    project.destination.end_leases()
    gate.open()
    sync.end()
    assert gate.first_ids() == [1, 11, 21, 31, 31]
    assert same_rows(project)


@pytest.mark.parametrize(
    ("command", "reads"), [("retry", [1, 11, 21, 31, 31]), ("sync", [1, 1, 11, 11, 21, 21, 31, 31])]
)
def test_the_next_command_takes_over_from_a_local_run_that_was_killed(project, gate, command, reads):
    gate.open(1, 11, 21)
    killed = Command(project.folder, "sync", "Orders", "--concurrency", 1)
    gate.wait_for(4)
    killed.process.kill()
    killed.end(code=-signal.SIGKILL)
    gate.open()
    project.destination.end_leases()
    assert statuses(project.loaded(), ["Orders"])[0].state == "stalled"

    tablesync(project.folder, command, "Orders")
    assert gate.first_ids() == reads
    assert same_rows(project)
    assert [run["status"] for run in tablesync(project.folder, "history", "--json").objects] == ["succeeded", "failed"]
    assert project.destination.staging_tables() == []


def test_pipelines_that_fill_one_table_take_turns_when_sent_together(project):
    for name, half in (("Orders", 0), ("Odd", 1)):
        merging = {"syncModes": {"mass": {"prePurge": False}}, "destination": {"table": "orders"}}
        project.pipeline(name, f"SELECT * FROM orders WHERE id % 2 = {half}", chunking={"rows": 5}, **merging)
    tablesync(project.folder, "sync", "--all")
    assert same_rows(project)
