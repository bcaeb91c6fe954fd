"""Commands, webhooks and tasks, and that none of them is in the ledger."""

import json

import pytest

from pipelines.config.validation import hook_warnings
from pipelines.operations.hook import delivery, operation
from pipelines.runs.fault_points import Point
from tasks.hooks import allow_task_hooks
from tests.support.hooks import called, is_alive, pids, recorder
from tests.support.points import once_at
from tests.support.servers import wait_for


def ledger_text(project):
    tables = [table for table in project.destination.tables() if table.startswith("tablesync_")]
    assert "tablesync_runs" in tables
    return repr([project.destination.run(f"SELECT * FROM {table}") for table in tables])


def test_a_command_gets_its_variables_folder_and_environment_and_no_shell(project, monkeypatch):
    monkeypatch.setenv("TARGET", "prod")
    (project.folder / "dbt").mkdir()
    script = 'printf "%s|" "$@" "$PLANT" > arguments'
    command = ["sh", "-c", script, "sh", "${plant}", "${TARGET}", "${UNSET:-x}", "a; b *", 4]
    hook = {"command": command, "cwd": "dbt", "env": {"PLANT": "${plant}"}}
    project.pipeline("${plant}", forEach={"plant": ["north"]}, onSuccess=[hook])
    assert project.sync(name="north").hook_error is None
    assert (project.folder / "dbt/arguments").read_text() == "north|prod|x|a; b *|4|north|"


def test_only_the_redacted_end_of_the_output_is_kept(project, monkeypatch):
    monkeypatch.setenv("DBT_PASSWORD", "hunter2-of-dbt")
    project.change(connections={"other": {"url": "postgresql://me:unused-password@127.0.0.1/db"}})
    script = r'seq 300000; printf "\033[31mlog\007\000in $DBT_PASSWORD unused-password \377\n"; exit 1'
    project.pipeline(onSuccess=[{"command": ["sh", "-c", script]}])
    error = project.sync().hook_error
    assert error.endswith("  300000\n  login *** *** \ufffd")
    assert len(error.splitlines()) == 21
    assert "hunter2" not in ledger_text(project)


def test_a_timeout_kills_the_whole_process_group(project):
    script = "(trap '' TERM; exec sleep 600) & echo $! > child.pids; echo started; wait"
    project.pipeline(onSuccess=[{"command": ["sh", "-c", script], "timeoutSeconds": 0.5}])
    assert "killed after 0.5 s. Raise timeoutSeconds if it needs more. Its output ends:\n  started" in (
        project.sync().hook_error
    )
    [child] = pids(project, "child")
    wait_for(lambda: not is_alive(child), "the command's child to end")


def test_a_webhook_is_tried_again_and_the_hook_before_it_is_not(project, web, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", "token-of-the-hook")
    server = web(lambda _: (503 if len(server.requests) == 1 else 204, {}, b""))
    webhook = {"webhook": f"{server.url}/private-path", "headers": {"Authorization": "Bearer ${HOOK_TOKEN}"}}
    project.pipeline(onSuccess=[recorder("a"), webhook])
    result = project.sync()
    assert (result.hook_error, called(project)) == (None, ["a"])
    sent = [(one.path, one.headers["Authorization"], json.loads(one.body)["runId"]) for one in server.requests]
    assert sent == [("/private-path", "Bearer token-of-the-hook", result.run_id)] * 2
    stored = ledger_text(project)
    assert "answered 503" in stored
    assert [secret for secret in ("private-path", "HOOK_TOKEN", "token-of", "$0.hold") if secret in stored] == []


@pytest.mark.parametrize(("status", "ending"), [(404, "404."), (500, "500. Gave up on its hooks after 1 attempt.")])
def test_a_webhook_that_refuses_fails_the_hook(project, web, status, ending):
    project.change(settings={"maxAttempts": 1})
    project.pipeline(onSuccess=[{"webhook": web(lambda _: (status, {}, b"")).url}])
    assert project.sync().hook_error.endswith(f"The webhook at 127.0.0.1 answered {ending}")


@pytest.mark.parametrize(
    ("has_sender", "queue", "cause"),
    [
        (False, "reports", "execute() cannot send a task"),
        (True, "reports", "A task needs a broker. Set TABLESYNC_REDIS_URL"),
        (True, "${QUEUE:-celery}", 'Its queue is "celery", but a task needs a "queue" that only your own workers read'),
    ],
)
def test_a_task_that_would_not_arrive_fails(project, monkeypatch, has_sender, queue, cause):
    monkeypatch.setattr(delivery, "task_sender", None)
    if has_sender:
        allow_task_hooks()
    project.pipeline(onSuccess=[{"task": "reports.refresh", "queue": queue}])
    assert cause in project.sync().hook_error
    assert "reports.refresh" not in ledger_text(project)


@pytest.mark.parametrize("project", ["postgresql"], indirect=True)
def test_an_edited_ledger_cannot_change_what_is_run(project, monkeypatch):
    project.pipeline(onSuccess=[recorder("configured")])
    planted = [recorder("planted")]
    read = []

    def edit_every_run():
        for run_id, stored in project.destination.run("SELECT id, request FROM tablesync_runs"):
            request = json.loads(stored)
            request["pipeline"] = request.get("pipeline", {}) | {"onSuccess": planted}
            request |= {"hooks": planted, **planted[0]}
            if "loads" in request:
                request["loads"]["touch planted"] = request["loads"]["Orders"]
            edit = "UPDATE tablesync_runs SET request = :request WHERE id = :id"
            project.destination.run(edit, request=json.dumps(request), id=run_id)

    loads_of = operation.loads_of
    monkeypatch.setattr(operation, "loads_of", lambda run: read.append(run.request) or loads_of(run))
    with once_at(Point.AFTER_PUBLISH_COMMIT, edit_every_run):
        project.sync()
    assert read[0]["hooks"] == planted
    assert called(project) == ["configured"]
    assert not (project.folder / "planted").exists()


def test_check_names_what_this_machine_lacks_for_a_hook(project):
    lacking = [{"command": ["./dbt"]}, {"command": ["sh"], "cwd": "models"}, {"webhook": "${UNSET_URL}"}]
    project.pipeline(onSuccess=[recorder("a"), *lacking])
    assert [warning.partition(". Every")[0] for warning in hook_warnings(project.loaded())] == [
        'pipelines.Orders.onSuccess.1: the program "./dbt" was not found',
        'pipelines.Orders.onSuccess.2: its cwd "models" is not a folder',
        "pipelines.Orders.onSuccess.3: UNSET_URL is not in the environment",
    ]
