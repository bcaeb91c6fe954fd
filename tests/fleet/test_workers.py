import os
import signal
import socket
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.contract import stock
from tests.support.commands import Command
from tests.support.gate import fill_orders, same_rows
from tests.support.servers import PASSWORD, RedisServer, free_port, wait_for

both_destinations = pytest.mark.parametrize("destination", ["postgresql", "sqlite"], indirect=True)


def locks(fleet):
    return fleet.redis.client.keys("tablesync:lock:*")


@both_destinations
def test_one_tables_chunks_run_on_two_workers(fleet, project, gate):
    sync = fleet.command("sync", "Orders", "--mode", "mass", "--json")
    gate.wait_for(2)
    assert "orders" not in project.destination.tables()
    gate.open()

    [run] = sync.end().objects
    assert (run["status"], run["chunks"], run["rowsRead"], run["rowsInserted"]) == ("succeeded", 4, 40, 40)
    workers = project.destination.run("SELECT worker FROM tablesync_jobs WHERE number > 0")
    assert {worker.split("@")[0] for (worker,) in workers} == {"one", "two"}
    assert gate.first_ids() == [1, 11, 21, 31]
    assert same_rows(project)
    wait_for(lambda: not project.destination.staging_tables(), "the staging table to go")


@both_destinations
def test_second_dispatch_of_a_running_table_is_skipped_with_exit_code_3(fleet, project, gate):
    first = fleet.command("sync", "Orders", "--json")
    gate.wait_for(2)
    [lock] = locks(fleet)
    holder = fleet.redis.client.get(lock)

    for dispatch_options in ([], ["--local"]):
        [second] = fleet.command("sync", "Orders", "--json", *dispatch_options).end(code=3).objects
        assert second["status"] == "skipped"
        assert holder in second["error"]

    gate.open()
    assert first.end().objects[0]["runId"] == holder
    assert [run.status for run in fleet.runs(project)] == ["succeeded", "skipped", "skipped"]
    wait_for(lambda: not locks(fleet), "the lock's release")


def test_the_task_catches_up_a_table_that_was_never_loaded(fleet, project):
    stock.fill(project.source)
    stock.define(project)
    result = fleet.celery.send_task("tablesync.sync_table", ["Stock"]).get(timeout=60)
    assert (result["mode"], result["rowsRead"]) == ("incremental", stock.ROWS)
    assert result["startedBy"] == f"task from {socket.gethostname()}"
    assert stock.is_copy(project)


def test_two_pipelines_that_name_one_table_differently_do_not_overlap(fleet, project, gate):
    merging = {"mass": {"prePurge": False, "destination": {"type": "bulkMerge"}}}
    project.pipeline(transformers=[gate.transformer], syncModes=merging)
    project.pipeline("Sharer", syncModes=merging, destination={"table": "public.orders"})
    first = fleet.command("sync", "Orders")
    gate.wait_for(1)
    fleet.redis.client.delete(*locks(fleet))

    assert fleet.celery.send_task("tablesync.sync_table", ["Sharer"]).get(timeout=60)["status"] == "skipped"
    gate.open()
    first.end()


@pytest.mark.parametrize("connection", ["erp", "cache"])
def test_max_concurrency_holds_across_workers_and_tables(fleet, project, gate, connection):
    project.change(connections={connection: {"maxConcurrency": 1}})
    project.pipeline("Other", chunking={"column": "id", "rows": 10}, transformers=[gate.transformer])
    sync = fleet.command("sync", "--all")
    gate.wait_for(1)
    wait_for(lambda: fleet.redis.client.zcard("tablesync:seats:waiting"), "a parked ticket")
    assert len(gate.arrivals()) == 1
    gate.open()

    sync.end()
    spans = project.destination.run("SELECT started_at, ended_at FROM tablesync_jobs WHERE number >= 0 ORDER BY 1")
    assert len(spans) == 10
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


@pytest.mark.parametrize("seats", [2, 8], ids=["all_seats_taken", "all_processes_taken"])
def test_a_long_refresh_does_not_starve_a_small_table(fleet, project, gate, seats):
    project.change(connections={"erp": {"maxConcurrency": seats}})
    project.pipeline(chunking={"column": "id", "rows": 2}, transformers=[gate.transformer])
    project.pipeline("Small")
    refresh = fleet.command("sync", "Orders", "--mode", "mass")
    gate.wait_for(2)
    fleet.command("sync", "Small", "--no-wait").end()

    gate.open(1)
    wait_for(lambda: fleet.runs(project, "Small")[0].status == "succeeded", "the small table")
    assert fleet.runs(project)[0].chunks_done == 1
    gate.open()
    refresh.end()


def test_tables_sent_together_follow_depends_on_and_a_failed_parent_skips_its_children(fleet, project, gate):
    fill_orders(project.source, 3, "lines")
    project.pipeline("Lines", "SELECT * FROM lines", dependsOn=["Orders"])
    project.pipeline("Notes", "SELECT * FROM lines", dependsOn=["Lines"])
    gate.open()
    fleet.command("sync", "Notes", "Lines", "Orders").end()
    runs = [fleet.runs(project, table)[0] for table in ("Orders", "Lines", "Notes")]
    planned = dict(project.destination.run("SELECT run_id, started_at FROM tablesync_jobs WHERE number = 0"))
    assert all(parent.ended_at <= planned[child.id] for parent, child in pairwise(runs))

    project.source.run("DROP TABLE orders")
    ended = {run["table"]: run for run in fleet.command("sync", "--all", "--json").end(code=1).objects}
    assert [ended[table]["status"] for table in ("Orders", "Lines", "Notes")] == ["failed", "skipped", "skipped"]
    assert "depends on Orders, whose run ended as failed" in ended["Lines"]["error"]


def test_another_program_gets_the_runs_result_or_its_failure(fleet, project, gate):
    gate.open()
    result = fleet.celery.send_task("tablesync.sync_table", ["Orders"], {"mode": "mass"})
    report = result.get(timeout=60)
    assert (report["runId"], report["status"], report["rowsInserted"]) == (result.id, "succeeded", 40)

    project.destination.run("ALTER TABLE orders ADD CHECK (id <> 35) NOT VALID")
    with pytest.raises(Exception, match=r"Orders: .*Nothing was published"):
        fleet.celery.send_task("tablesync.sync_table", ["Orders", "mass"]).get(timeout=60)
    with pytest.raises(Exception, match='Did you mean "Orders"'):
        fleet.celery.send_task("tablesync.sync_table", ["Order"]).get(timeout=60)


@both_destinations
def test_cancel_stops_a_run_and_leaves_nothing_behind(fleet, project, gate):
    sync = fleet.command("sync", "Orders", "--json")
    gate.wait_for(2)
    fleet.command("cancel", "Orders").end()
    assert sync.end(code=1).objects[0]["status"] == "cancelled"
    assert project.destination.staging_tables() == []
    gate.open()

    assert fleet.command("sync", "Orders", "--json").end().objects[0]["rowsInserted"] == 40


def test_no_password_and_no_row_reaches_the_broker_or_the_logs(fleet, project, gate):
    gate.open()
    with fleet.redis.client.monitor() as monitor:
        sync = fleet.command("sync", "Orders").end()
        fleet.redis.client.echo("the end")
        traffic = "".join(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert "tablesync.load_chunk" in traffic
    for text in (traffic, fleet.log(), sync.out + sync.err):
        assert PASSWORD not in text
        assert "order 17" not in text


@pytest.mark.slow
def test_a_dispatch_that_no_worker_picks_up_says_so(fleet, project):
    project.change(settings={"leaseSeconds": 4})
    unattended = RedisServer()
    try:
        # Out of the fleet's sight, or its sweepers would adopt the run.
        config = project.path.rename(fleet.folder / "unattended.json")
        project.path.write_text('{"pipelines": {}}')
        options = {"TABLESYNC_REDIS_URL": unattended.url, "TABLESYNC_CONFIG": str(config)}
        waited = Command(fleet.folder, "sync", "Orders", "--json", **options).end(code=1)
        assert "No worker has picked this up" in waited.err
        assert waited.objects[0]["status"] == "cancelled"

        sent = Command(fleet.folder, "sync", "Orders", "--no-wait", "--json", **options).end()
        assert "No worker answers" in sent.err
        assert sent.objects[0]["status"] == "running"
    finally:
        unattended.stop()


def test_an_unreachable_broker_is_one_message(fleet, project):
    url = f"redis://:{PASSWORD}@127.0.0.1:{free_port()}/0"
    failed = Command(fleet.folder, "sync", "Orders", TABLESYNC_REDIS_URL=url).end(code=1)
    assert failed.err.startswith("Cannot reach Redis")
    assert PASSWORD not in failed.err
    assert fleet.runs(project) == []


def test_a_broken_edit_leaves_the_last_good_config_in_force(fleet, project, gate):
    sync = fleet.command("sync", "Orders")
    gate.wait_for(2)
    project.path.write_text("{")
    gate.open()
    sync.end()
    assert fleet.celery.send_task("tablesync.sync_table", ["Orders"]).get(timeout=60)["rowsRead"] == 40


@pytest.mark.slow
def test_a_pool_process_that_starts_during_a_broken_edit_has_the_last_good_config(fleet, project, gate):
    def processes():
        return {pid for one in inspect.stats().values() for pid in one["pool"]["processes"]}

    def replace_processes():
        old = processes()
        for pid in old:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: len(processes() - old) == 2, "new pool processes")

    inspect = fleet.celery.control.inspect(limit=2, timeout=60)
    gate.open()
    # A worker reads the config as it starts a process, so both have then seen the good one.
    replace_processes()
    project.path.write_text("{")
    replace_processes()
    assert fleet.celery.send_task("tablesync.sync_table", ["Orders"]).get(timeout=60)["rowsRead"] == 40
    assert PASSWORD not in str(inspect.conf())


def test_a_tls_broker_is_verified_by_default():
    probe = "import workers; print(workers.app.backend.connparams['ssl_cert_reqs'].name)"
    environment = {**os.environ, "TABLESYNC_REDIS_URL": f"rediss://127.0.0.1:{free_port()}/0"}
    assert subprocess.check_output([sys.executable, "-c", probe], env=environment, text=True) == "CERT_REQUIRED\n"
