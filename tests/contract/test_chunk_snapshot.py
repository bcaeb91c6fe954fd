"""With chunking.snapshot, a table is loaded as it was at one moment, or is read again."""

import pytest

from pipelines.config.modes import CheckMode, SyncMode
from pipelines.errors import SyncError, TransientError
from pipelines.ledger.jobs import PUBLISH
from pipelines.operations.preview import preview, try_load
from pipelines.operations.request import Request, spec_for
from pipelines.operations.retry import retry_request
from pipelines.operations.sync import planning
from pipelines.runs import control
from pipelines.runs.dispatch import advance
from pipelines.runs.executor import execute_job
from pipelines.runs.fault_points import Point
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import submit_run
from tests.contract.lots import TODAY, Lots
from tests.contract.moving_keys import IN_TWO, MOVE, MOVED, ROWS, full_load
from tests.contract.sourcing import between
from tests.contract.writing import create, execute, insert, rows_of
from tests.support.commands import tablesync
from tests.support.marks import slow_except
from tests.support.points import once_at
from tests.support.snapshots import holders, kill_holder, wait_for_release

from_postgresql = between([("postgresql", "sqlite")])
slow = pytest.mark.slow


@pytest.fixture
def orders(project, source):
    create(source, rows=ROWS)
    project.pipeline(chunking=IN_TWO)


def retry(project):
    return execute(project, retry_request(project.loaded(), "Orders", local=True))


def planned(project):
    """Gives a run that has done its plan job, and the messages of its chunks."""
    config = project.loaded()
    run = submit_run(config, spec_for(config, Request("Orders", SyncMode.MASS)), local=True)
    [plan] = advance(config, ledger_of(config, "Orders"), run)
    return run, execute_job(config, plan).messages


@between([("postgresql", "sqlite"), ("postgresql", "postgresql")])
def test_a_write_between_two_chunks_is_not_seen(project, source, destination, orders):
    with once_at(Point.AFTER_CHUNK_COMMIT, lambda: source.run(MOVE)):
        run = full_load(project)
    assert (run.error, run.chunks, run.recoveries) == (None, 2, None)
    assert rows_of(destination) == ROWS
    wait_for_release(source)


@from_postgresql
def test_a_run_whose_holder_is_killed_reads_everything_again(project, source, destination, orders):
    with once_at(Point.AFTER_CHUNK_COMMIT, lambda: (source.run(MOVE), kill_holder(source))):
        run = full_load(project)
    assert rows_of(destination) == MOVED
    [(_, problem)] = run.recoveries
    assert "erp: the run's snapshot is gone" in problem


@slow
@between([("postgresql", "sqlite"), ("postgresql", "postgresql")])
def test_a_truncate_between_two_chunks_makes_the_run_read_again(project, source, destination, orders):
    with once_at(Point.AFTER_CHUNK_COMMIT, lambda: source.run("TRUNCATE orders; INSERT INTO orders VALUES (7, 'g')")):
        run = full_load(project)
    assert rows_of(destination) == [(7, "g")]
    assert "public.orders was truncated or rewritten" in run.recoveries[0][1]


@slow
@between([("postgresql", "postgresql")])
def test_the_snapshot_is_taken_after_the_scripts_outside_the_transaction(project, source, destination):
    create(destination, rows=ROWS, table="prepared")
    project.change(connections={"erp": {"url": destination.url}})
    script = {"sql": "INSERT INTO prepared VALUES (5, 'e')", "transaction": False}
    project.pipeline(query="SELECT * FROM prepared", chunking=IN_TWO, preScripts=[script])
    project.sync()
    assert rows_of(destination) == [*ROWS, (5, "e")]


@slow
@from_postgresql
def test_the_snapshot_lasts_through_the_servers_idle_limit_and_ends_with_the_last_chunk(project, source, orders):
    source.run(f"ALTER DATABASE {source.name} SET idle_in_transaction_session_timeout = 300")
    if source.run("SELECT FROM pg_settings WHERE name = 'transaction_timeout'"):
        source.run(f"ALTER DATABASE {source.name} SET transaction_timeout = 1000")
    _, messages = planned(project)
    source.run("SELECT pg_sleep(1.2)")
    while messages[0].number != PUBLISH:
        assert holders(source) == 1
        outcome = execute_job(project.loaded(), messages.pop(0))
        assert outcome.error is None
        messages += outcome.messages
    wait_for_release(source)


@slow
@from_postgresql
def test_a_cancel_releases_the_snapshot(project, source, orders):
    run, _ = planned(project)
    assert holders(source) == 1
    config = project.loaded()
    control.stop_run(config, ledger_of(config, "Orders"), run.id, control.Status.CANCELLED, "Cancelled.")
    wait_for_release(source)


@slow
@from_postgresql
def test_a_plan_that_will_be_tried_again_releases_its_snapshot(project, source, orders, monkeypatch):
    held = []

    def fail(*_):
        held.append(holders(source))
        raise TransientError("The connection was cut.")

    monkeypatch.setattr(planning, "create_staging", fail)
    planned(project)
    assert held == [1]
    wait_for_release(source)


@slow
@from_postgresql
def test_a_holder_that_cannot_reach_the_ledger_lets_go(project, source, orders, monkeypatch):
    def refuse():
        raise TransientError("The connection was cut.")

    project.change(settings={"leaseSeconds": 1})
    planned(project)
    monkeypatch.setattr(ledger_of(project.loaded(), "Orders"), "reading", refuse)
    assert holders(source) == 1
    wait_for_release(source)


@from_postgresql
@pytest.mark.parametrize("had_snapshot", slow_except([True, False], True))
def test_a_retry_keeps_no_chunk_of_another_moment(project, source, destination, had_snapshot):
    create(source, rows=[*ROWS[:3], (4, "CLOSED")])
    create(destination, "id integer PRIMARY KEY, status varchar(4)")
    project.pipeline(chunking=IN_TWO | {"snapshot": had_snapshot})
    assert full_load(project).chunks_done == 1
    wait_for_release(source)
    source.run("UPDATE orders SET status = 'new'")
    project.pipeline(chunking=IN_TWO)

    run = retry(project)
    assert (run.error, run.recoveries) == (None, None)
    assert {status for _, status in rows_of(destination)} == {"new"}


@slow
@from_postgresql
def test_a_retry_publishes_a_moment_that_was_read_whole(project, source, destination, orders):
    project.pipeline(chunking=IN_TWO, postScripts=["DELETE FROM missing"])
    assert full_load(project).status == "failed"
    wait_for_release(source)
    source.run(MOVE)
    destination.run("CREATE TABLE missing (id integer)")
    assert retry(project).error is None
    assert rows_of(destination) == ROWS


@slow
@from_postgresql
def test_a_retry_keeps_nothing_of_a_run_that_failed_to_plan_again(project, source, destination, orders):
    def lose_snapshot_and_table():
        kill_holder(source)
        source.run("ALTER TABLE orders RENAME TO away")

    with once_at(Point.AFTER_CHUNK_COMMIT, lose_snapshot_and_table):
        assert "does not exist" in full_load(project).error
    source.run("ALTER TABLE away RENAME TO orders")
    assert retry(project).error is None
    assert rows_of(destination) == ROWS


@slow
@from_postgresql
def test_a_verify_compares_with_one_moment(project, source, orders):
    project.sync()
    with once_at(Point.AFTER_CHUNK_COMMIT, lambda: source.run(MOVE)):
        assert project.builder(CheckMode.VERIFY).build().execute().differences.total == 0


@slow
def test_keys_that_collide_are_found_after_the_snapshot_has_ended(tmp_path, new_database):
    lots = Lots(tmp_path, new_database, "nocase", source="postgresql")
    lots.configure(chunking={"snapshot": True})
    insert(lots.source, [(lots.other, 1, 2, TODAY)])
    with once_at(Point.AFTER_CHUNK_COMMIT, lambda: wait_for_release(lots.source)):
        run = execute(lots.project, Request("Orders", SyncMode.INCREMENTAL))
    assert "ab100" in run.error
    assert run.recoveries is None


@from_postgresql
def test_plan_and_check_hold_no_snapshot(project, source, orders):
    config = project.loaded()
    seen = preview(config, spec_for(config, Request("Orders", SyncMode.MASS)))
    try_load(config, "Orders", SyncMode.MASS)
    assert (len(seen.split.ranges), seen.scope.snapshot, holders(source)) == (2, None, 0)
    assert seen.snapshot.reason == "Every chunk reads erp as of one exported snapshot."


@between([("sqlite", "sqlite")])
def test_a_source_with_one_reader_is_one_chunk_and_plan_says_why(project, destination, orders):
    shown = tablesync(project.folder, "plan", "Orders", "--mode", "mass").out
    assert "Snapshot     One reader reads erp in one transaction, because SQLite cannot share a snapshot." in shown
    assert "Chunks       1 (only one reader can read erp as of one moment)" in shown
    assert project.sync().chunks == 1
    assert rows_of(destination) == ROWS


@slow
@between([("mysql", "sqlite")])
def test_a_myisam_table_is_loaded_with_a_warning(project, source, orders):
    assert project.sync().warnings == ()
    source.run("ALTER TABLE orders ENGINE = MyISAM")
    result = project.sync()
    assert result.chunks == 1
    assert f"No snapshot covers the MyISAM table {source.name}.orders" in result.warnings[0]


@slow
@between([("odbc", "sqlite")])
def test_a_source_without_snapshots_is_refused(project, destination, orders):
    refusal = "erp is odbc, where each query sees a moment of its own.* remove chunking.snapshot"
    with pytest.raises(SyncError, match=refusal):
        try_load(project.loaded(), "Orders", SyncMode.MASS)
    assert "remove chunking.snapshot. Nothing was published." in project.failure()
