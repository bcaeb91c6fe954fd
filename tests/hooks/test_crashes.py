"""Hooks that are owed when a local process dies or is stopped."""

import json
import os
import signal

import pytest

from pipelines.monitoring.reports import history
from pipelines.runs import fault_points
from pipelines.runs.local import LocalRunner
from pipelines.runs.owners import ledger_of
from pipelines.runs.recovery import runs_for_workers
from tests.support.commands import ForkedCommand, tablesync
from tests.support.forks import fork
from tests.support.hooks import called, calls, hook_runs, is_alive, pids, problems, recorder
from tests.support.servers import wait_for
from tests.support.site import run_locally

pytestmark = pytest.mark.parametrize("project", ["postgresql"], indirect=True)


def _die_after_the_commit(path):
    commit = fault_points.Point.AFTER_PUBLISH_COMMIT
    fault_points.listeners.append(lambda point, *_: point is commit and os.kill(os.getpid(), signal.SIGKILL))
    run_locally(path, "Orders", {})


def held_in_b(project):
    project.pipeline(onSuccess=[recorder("a"), recorder("b")])
    (project.folder / "b.hold").touch()
    command = ForkedCommand(project.folder, "sync", "Orders")
    wait_for(lambda: called(project) == ["a", "b"], "the second hook")
    return command, *pids(project, "b")


@pytest.mark.parametrize(
    "scripts", [[], pytest.param([{"sql": "SELECT 1", "transaction": False}], marks=pytest.mark.slow)]
)
def test_the_next_sync_delivers_what_a_kill_after_the_commit_left_owed(project, scripts):
    project.pipeline(onSuccess=[recorder("a", onlyIfChanged=True)], postScripts=scripts)
    process = fork(_die_after_the_commit, project.path)
    process.join()
    assert (process.exitcode, called(project)) == (-signal.SIGKILL, [])
    project.destination.end_leases()
    assert [kind for kind, _ in problems(project)] == ["stalled" if scripts else "hook failed"]
    assert project.sync("incremental").rows_inserted == 0
    assert (called(project), problems(project)) == (["a"], [])


@pytest.mark.slow
def test_a_command_dies_with_its_process_and_only_it_is_repeated(project):
    command, pid = held_in_b(project)
    command.kill()
    wait_for(lambda: not is_alive(pid), "the command to end")
    (project.folder / "b.hold").unlink()
    project.destination.end_leases()
    tablesync(project.folder, "retry", "Orders")
    assert (called(project), problems(project)) == (["a", "b", "b"], [])


@pytest.mark.slow
def test_a_command_is_killed_when_its_process_freezes(project):
    project.change(settings={"leaseSeconds": 3})
    command, pid = held_in_b(project)
    os.kill(command.process.pid, signal.SIGSTOP)
    wait_for(lambda: not is_alive(pid), "the command to end")
    (project.folder / "b.hold").unlink()
    os.kill(command.process.pid, signal.SIGCONT)
    command.end()
    assert called(project) == ["a", "b", "b"]


@pytest.mark.slow
def test_cancel_stops_a_command_and_leaves_it_owed(project):
    command, pid = held_in_b(project)
    tablesync(project.folder, "cancel", "Orders")
    command.end(code=1)
    assert not is_alive(pid)
    assert [run.status for run in hook_runs(project)] == ["cancelled"]
    assert [kind for kind, _ in problems(project)] == ["hook failed"]
    (project.folder / "b.hold").unlink()
    tablesync(project.folder, "retry", "Orders")
    assert (called(project), problems(project)) == (["a", "b", "b"], [])


@pytest.mark.slow
def test_only_one_sync_waits_behind_a_long_hook(project):
    first, _ = held_in_b(project)
    second = ForkedCommand(project.folder, "sync", "Orders")
    wait_for(lambda: len(hook_runs(project)) == 2, "the second load")
    assert "Another process waits for them" in tablesync(project.folder, "sync", "Orders").err
    last = project.sync("incremental")
    (project.folder / "b.hold").unlink()
    first.end()
    second.end()
    assert [(name, report["runId"]) for name, report in calls(project)[2:]] == [("a", last.run_id), ("b", last.run_id)]


@pytest.mark.slow
def test_another_config_with_the_same_name_leaves_the_owed_hooks_alone(project):
    command, _ = held_in_b(project)
    command.kill()
    (project.folder / "b.hold").unlink()
    project.destination.end_leases()
    other = json.loads(project.path.read_text())
    other["pipelines"]["Orders"]["destination"]["table"] = "other"
    other["pipelines"]["Orders"]["onSuccess"] = [recorder("other")]
    (project.folder / "other.json").write_text(json.dumps(other))
    tablesync(project.folder, "--config", "other.json", "sync", "Orders")
    tablesync(project.folder, "retry", "Orders")
    assert called(project) == ["a", "b", "other", "b"]


@pytest.mark.slow
def test_hooks_stay_owed_if_a_process_whose_config_lacks_them_takes_them(project):
    project.pipeline()
    out_of_date = project.loaded()
    project.pipeline(onSuccess=[recorder("a")])
    process = fork(_die_after_the_commit, project.path)
    process.join()
    LocalRunner(out_of_date, hook_runs(project), processes=False).run()
    [(kind, text)] = problems(project)
    assert (kind, "has no onSuccess for Orders" in text) == ("hook failed", True)
    tablesync(project.folder, "retry", "Orders")
    assert (called(project), problems(project)) == (["a"], [])


@pytest.mark.parametrize("edit", ["renamed", pytest.param("given another table", marks=pytest.mark.slow)])
@pytest.mark.parametrize("finder", [pytest.param("a worker", marks=pytest.mark.slow), "the next sync"])
def test_hooks_that_wait_for_an_entry_which_the_config_has_lost_are_ended(project, edit, finder):
    project.pipeline(onSuccess=[recorder("a")])
    before = project.loaded()
    fork(_die_after_the_commit, project.path).join()
    name = "Sales" if edit == "renamed" else "Orders"
    del project.config["pipelines"]["Orders"]
    project.pipeline(name, destination={"table": "sales"})

    def statuses_after_a_look():
        if finder == "a worker":
            runs_for_workers(project.loaded(), ledger_of(project.loaded(), name))
        else:
            project.sync(name=name)
        return [run.status for run in history(before, ["Orders"], 10) if run.is_hook]

    assert statuses_after_a_look() == ["running"]
    project.destination.end_leases()
    assert (statuses_after_a_look(), called(project)) == (["failed"], [])
