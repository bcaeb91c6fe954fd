"""What a scheduler such as Airflow or Dagster does to a run: a timeout, a retry, and an environment of its own."""

import json
import os
import signal
import subprocess
import sys

import pytest

from pipelines.monitoring.reports import history
from pipelines.operations.request import Request
from pipelines.runs.local import LocalRunner
from tasks import broker
from tests.support.commands import Command, ForkedCommand, tablesync
from tests.support.gate import Gate, same_rows
from tests.support.marks import slow_except
from tests.support.servers import RedisServer, free_port, wait_for
from workers.cli import dispatch

_IN_A_DAEMON = """
import multiprocessing
from tablesync import PipelineFactory

def task():
    result = PipelineFactory.from_file().for_table("Orders").build().execute()
    print(result.status, result.chunks)

process = multiprocessing.get_context("fork").Process(target=task, daemon=True)
process.start()
process.join()
"""


def last_run(project):
    return history(project.loaded(), ["Orders"], 1)[0]


@pytest.mark.parametrize("send", slow_except([os.kill, os.killpg], os.killpg), ids=["process", "group"])
def test_sigterm_cancels_a_local_run_so_that_a_retry_finds_the_table_free(project, send):
    gate = Gate(project.folder)
    project.pipeline(chunking={"rows": 10}, transformers=[gate.transformer])
    sync = ForkedCommand(project.folder, "sync", "Orders", "--json")
    try:
        gate.wait_for(1)
        [skipped] = tablesync(project.folder, "sync", "Orders", "--json", code=3).objects
        from_python = project.builder().build().execute()
        send(sync.process.pid, signal.SIGTERM)
        wait_for(lambda: not any(run.is_running for run in history(project.loaded(), ["Orders"], 3)), "its end", 10)
    finally:
        gate.open()
    [stopped] = sync.end(code=143).objects
    assert (skipped["status"], from_python.status, from_python.success) == ("skipped", "skipped", False)
    assert (stopped["status"], stopped["error"]) == ("cancelled", "Orders: Stopped by SIGTERM.")
    project.sync()
    assert same_rows(project)


def test_sigterm_between_two_submissions_cancels_the_first(project, monkeypatch):
    project.pipeline("Later")
    submit = dispatch.submit_run

    def submit_only_orders(config, spec, **options):
        if spec.pipeline == "Later":
            assert callable(signal.getsignal(signal.SIGTERM))
            signal.raise_signal(signal.SIGTERM)
        return submit(config, spec, **options)

    monkeypatch.setattr(dispatch, "submit_run", submit_only_orders)
    monkeypatch.setattr(dispatch, "forked_pool", lambda *_: None)
    with pytest.raises(SystemExit, match="143"):
        dispatch.dispatch(project.loaded(), [Request("Orders"), Request("Later")], dispatch.DispatchOptions(True))
    assert last_run(project).status == "cancelled"


def test_a_timeout_that_is_raised_in_the_python_api_cancels_the_run(project, monkeypatch):
    class TaskTimeout(BaseException):
        pass

    def time_out(_):
        raise TaskTimeout

    with monkeypatch.context() as patched:
        patched.setattr(LocalRunner, "_collect", time_out)
        with pytest.raises(TaskTimeout):
            project.sync()
    assert (last_run(project).status, last_run(project).error) == ("cancelled", "Orders: Stopped by TaskTimeout.")
    project.sync()
    assert same_rows(project)


@pytest.mark.slow
def test_the_python_api_runs_in_a_daemonic_process_which_may_have_no_children(project):
    printed = subprocess.check_output([sys.executable, "-c", _IN_A_DAEMON], cwd=project.folder, text=True)
    assert printed == "succeeded 4\n"
    assert same_rows(project)


@pytest.mark.slow
def test_a_run_goes_to_our_broker_whatever_another_celery_app_has_set(project, monkeypatch):
    server, elsewhere = RedisServer(), f"redis://127.0.0.1:{free_port()}/0"
    theirs = dict.fromkeys(["CELERY_BROKER_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND"], elsewhere)
    monkeypatch.setenv(broker.URL_VARIABLE, server.url)
    try:
        sync = Command(project.folder, "sync", "Orders", "--json", CELERY_CONFIG_MODULE="their.settings", **theirs)
        try:
            assert sync.process.stderr.readline().startswith("No worker has picked this up.")
        finally:
            sync.process.terminate()
            ended = sync.end(code=143)
        [message] = broker.client().lrange(broker.QUEUE, 0, -1)
    finally:
        server.stop()
    assert last_run(project).id in json.dumps(json.loads(message)["headers"])
    assert "The workers continue." in ended.err
    assert last_run(project).is_running
