"""onSuccess on real workers."""

import subprocess
import sys

import pytest

from tests.support.gate import fill_orders
from tests.support.hooks import called, calls, hook_runs, is_alive, pids, problems, recorder
from tests.support.project import Project
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

OWN_APP = """
import json
from celery import Celery

app = Celery()

@app.task(name="reports.refresh")
def refresh(report):
    with open("calls", "a") as calls:
        print("task", json.dumps(report), file=calls)
"""


@pytest.fixture
def project(fleet, new_database):
    project = Project(fleet.folder, new_database("postgresql"), new_database("postgresql"))
    fill_orders(project.source, 3)
    project.change(connections={"cache": {"maxConcurrency": 1}})
    project.pipeline(onSuccess=[recorder("first"), recorder("dbt")])
    (fleet.folder / "dbt.hold").touch()
    yield project
    project.path.write_text('{"pipelines": {}}')
    for name in ("calls", "dbt.hold", "dbt.pids", "first.pids"):
        (fleet.folder / name).unlink(missing_ok=True)
    print(fleet.log()[-6000:])


def load(fleet):
    return fleet.celery.send_task("tablesync.sync_table", ["Orders"]).get(timeout=60)["runId"]


def test_loads_go_on_beside_a_long_hook_and_one_more_follows_the_last(fleet, project):
    waiting = fleet.command("sync", "Orders")
    wait_for(lambda: called(project) == ["first", "dbt"], "the long hook")
    *earlier, last = [load(fleet) for _ in range(3)]
    assert [run.stage for run in hook_runs(project)] == ["planning", "waiting"]
    assert (called(project), problems(project)) == (["first", "dbt"], [])

    (fleet.folder / "dbt.hold").unlink()
    assert "onSuccess succeeded" in waiting.end().out
    wait_for(lambda: [run.status for run in hook_runs(project)] == ["succeeded"] * 2, "both runs of the hooks")
    assert [(report["runId"], report["earlierRunIds"]) for _, report in calls(project)[2:]] == [(last, earlier)] * 2
    assert {run.on_success["status"] for run in fleet.runs(project) if not run.is_hook} == {"succeeded"}


def test_a_hook_is_repeated_after_its_worker_is_killed_and_redis_is_flushed(fleet, project):
    load(fleet)
    wait_for(lambda: called(project) == ["first", "dbt"], "the long hook")
    worker = project.destination.one("SELECT worker FROM tablesync_jobs WHERE status = 'running'")
    [killed] = [one for one in fleet.workers.values() if worker.endswith(f":{one.process.pid}")]
    killed.kill()
    try:
        fleet.redis.client.flushall()
        wait_for(lambda: not is_alive(pids(project, "dbt")[0]), "the command to end with its worker")
        (fleet.folder / "dbt.hold").unlink()
        project.destination.end_leases()
        wait_for(lambda: [run.status for run in hook_runs(project)] == ["succeeded"], "the repeat")
        assert called(project) == ["first", "dbt", "dbt"]
    finally:
        fleet.start_workers()


def test_a_task_reaches_a_worker_of_another_app(fleet, project, tmp_path):
    project.pipeline(onSuccess=[{"task": "reports.refresh", "queue": "reports"}])
    (tmp_path / "reports.py").write_text(OWN_APP)
    celery = [sys.executable, "-m", "celery", "-A", "reports", "-b", fleet.redis.url]
    worker = subprocess.Popen([*celery, "worker", "-Q", "reports", "-P", "solo", "--without-mingle"], cwd=tmp_path)
    try:
        (tmp_path / "calls").symlink_to(fleet.folder / "calls")
        fleet.command("sync", "Orders").end()
        fleet.command("sync", "Orders", "--local").end()
        wait_for(lambda: called(project) == ["task", "task"], "both tasks", timeout=120)
    finally:
        worker.kill()
        worker.wait()
    loads = [run.id for run in fleet.runs(project) if not run.is_hook]
    assert [report["runId"] for _, report in calls(project)] == loads


def test_workers_take_over_the_hooks_of_a_killed_local_process(fleet, project):
    command = fleet.command("sync", "Orders", "--local")
    wait_for(lambda: called(project) == ["first", "dbt"], "the long hook")
    command.kill()
    wait_for(lambda: not is_alive(pids(project, "dbt")[0]), "the command to end with its process")
    (fleet.folder / "dbt.hold").unlink()
    project.destination.end_leases()
    wait_for(lambda: [run.status for run in hook_runs(project)] == ["succeeded"], "the repeat")
    assert (called(project), problems(project)) == (["first", "dbt", "dbt"], [])
