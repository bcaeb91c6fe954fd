"""A group's tables are read as of one moment, on every source that has one."""

from contextlib import closing
from datetime import UTC, datetime

import pytest

from pipelines.config.modes import SyncMode
from pipelines.operations.request import Request
from pipelines.operations.schedule import submit_due
from pipelines.runs.dispatch import advance
from pipelines.runs.executor import execute_job
from pipelines.runs.fault_points import Point
from pipelines.runs.local import LocalRunner
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import new_run_id
from tests.contract.writing import execute
from tests.groups.shop import add_order, contents, create_shop, delete_order, is_in_step
from tests.support.marks import slow_except
from tests.support.oracle_calls import Calls
from tests.support.oracle_flashback import flashback
from tests.support.points import once_at
from tests.support.project import Project
from tests.support.snapshots import holders, kill_holder, wait_for_release

_OTHER_SESSIONS = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"


def sources(*engines, quick=()):
    return pytest.mark.parametrize("project", slow_except(engines, *quick), indirect=True)


@pytest.fixture
def project(request, tmp_path, new_database):
    source = new_database(request.param)
    if source.engine == "mysql":
        # LINES is a reserved word there.
        source.respelled = lambda sql: sql.replace(" lines", " `lines`")
    return Project(tmp_path, source, new_database("sqlite"))


def set_up(project, **overrides):
    create_shop(project, **overrides)
    project.change(pipelines={"lines": {"source": {"query": project.source.respelled("SELECT * FROM lines")}}})


def full_load(project):
    return execute(project, Request("sales", SyncMode.MASS))


def write(source):
    """A job's thread calls this, and a SQLite connection belongs to one thread."""
    if source.engine == "sqlite":
        with closing(source.reopened()) as own:
            delete_order(own, 1)
            add_order(own, 9)
    else:
        delete_order(source, 1)
        add_order(source, 9)


@sources("postgresql", "sqlite", "mysql", quick=["postgresql", "sqlite"])
def test_a_write_between_two_tables_is_not_seen(project):
    set_up(project, chunking={"rows": 4})
    before = contents(project.source)
    with once_at(Point.CHUNK_WRITTEN, lambda: write(project.source)):
        run = full_load(project)
    assert (run.error, run.recoveries, run.warnings) == (None, None, [])
    assert contents(project.destination) == before != contents(project.source)


@sources("postgresql", quick=["postgresql"])
def test_a_group_whose_holder_is_killed_reads_every_table_again(project):
    set_up(project)
    with once_at(Point.AFTER_CHUNK_COMMIT, lambda: (write(project.source), kill_holder(project.source))):
        run = full_load(project)
    assert is_in_step(project)
    assert (run.rows_read, len(run.recoveries)) == (12, 1)
    wait_for_release(project.source)


@sources("postgresql")
def test_a_table_that_is_reloaded_after_the_snapshot_is_not_published_empty(project):
    def reload():
        project.source.run("TRUNCATE orders, lines")
        add_order(project.source, 9)

    set_up(project)
    with once_at(Point.AFTER_CHUNK_COMMIT, reload):
        assert "was truncated or rewritten" in full_load(project).recoveries[0][1]
    assert is_in_step(project)


@sources("mysql")
def test_a_group_whose_one_connection_is_cut_reads_every_table_again(project):
    def cut():
        write(project.source)
        for (session,) in project.source.run(f"{_OTHER_SESSIONS} ORDER BY id DESC LIMIT 1"):
            project.source.run(f"KILL {session}")

    set_up(project)
    with once_at(Point.CHUNK_WRITTEN, cut):
        run = full_load(project)
    assert is_in_step(project)
    assert run.rows_read == 12
    assert run.recoveries


@sources("oracle")
def test_every_table_of_an_oracle_group_is_read_at_one_change_number(project, monkeypatch):
    set_up(project)
    with flashback(project.source):
        calls = Calls(monkeypatch)
        assert full_load(project).rows_read == 12
    read_at, _ = calls.change_numbers()
    assert len(read_at) >= 2
    assert set(read_at) == {9007199254740993}


@sources("odbc", "oracle")
def test_a_source_without_snapshots_is_read_anyway_unless_a_member_insists(project):
    set_up(project)
    assert full_load(project).rows_read == 12
    project.pipeline("orders", chunking={"snapshot": True})
    assert "remove chunking.snapshot. Nothing was published." in full_load(project).error


@sources("postgresql")
def test_a_run_that_a_blackout_stops_gives_up_its_snapshot_and_later_reads_every_table_again(project):
    set_up(project)
    project.change(defaults={"schedule": {"hourly": {"every": "01:00:00"}}})
    config = project.loaded()
    [run] = submit_due(config, "sales", new_run_id(), datetime.now(UTC))
    first, second = execute_job(config, *advance(config, ledger_of(config, "sales"), run)).messages
    assert execute_job(config, first).worked
    assert holders(project.source) == 1

    project.change(connections={"erp": {"blackout": "00:00-24:00"}})
    assert not execute_job(project.loaded(), second).worked
    wait_for_release(project.source)
    write(project.source)
    project.destination.run("UPDATE tablesync_jobs SET due_at = NULL")
    LocalRunner(config, [run], processes=False).run()
    assert is_in_step(project)
