"""What could make PostgreSQL show an exported snapshot other rows than it had, and the servers in between."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from pipelines.engines.source import SnapshotKind
from pipelines.errors import SnapshotLostError
from pipelines.operations.sync import snapshot_holder
from pipelines.runs.fault_points import Point
from pipelines.sources.query import QuerySource
from tests.contract.moving_keys import IN_TWO, MOVE, MOVED, ROWS, full_load
from tests.contract.postgresql_tables import new_role, url_as
from tests.contract.writing import create, rows_of
from tests.engines.reading import engine_at
from tests.support.databases import Postgres
from tests.support.fleet import Fleet
from tests.support.pgbouncer import PgBouncer
from tests.support.points import once_at
from tests.support.project import Project
from tests.support.servers import wait_for
from tests.support.snapshots import wait_for_release
from tests.support.standby import primary_and_standby

slow = pytest.mark.slow

SCHEMA = """
DROP SCHEMA public CASCADE; CREATE SCHEMA public;
CREATE TABLE plain (id integer, other integer); INSERT INTO plain VALUES (1, 8), (2, 9);
CREATE TABLE spare (id integer, other integer); INSERT INTO spare VALUES (7, 7);
CREATE TABLE parted (id integer, other integer) PARTITION BY LIST (id);
CREATE TABLE first PARTITION OF parted FOR VALUES IN (1); CREATE TABLE second PARTITION OF parted FOR VALUES IN (2);
INSERT INTO parted SELECT * FROM plain;
CREATE VIEW viewed AS SELECT id FROM plain;
CREATE MATERIALIZED VIEW stored AS SELECT id FROM plain;
CREATE FUNCTION called() RETURNS TABLE (id integer) LANGUAGE plpgsql
AS 'BEGIN RETURN QUERY SELECT p.id FROM plain p; END'
"""
SWAP = "ALTER TABLE plain RENAME TO retired; ALTER TABLE spare RENAME TO plain"
HARMFUL = [
    ("plain", "TRUNCATE plain", "plain was truncated or rewritten"),
    ("plain", "ALTER TABLE plain ALTER other TYPE bigint", "plain was truncated or rewritten"),
    ("plain", "DROP TABLE plain CASCADE; CREATE TABLE plain AS SELECT 1 AS id", "plain was created"),
    ("plain", SWAP, "plain got its name"),
    ("plain", "ALTER TABLE plain RENAME id TO old; ALTER TABLE plain RENAME other TO id", "plain had a column"),
    ("plain", "ALTER TABLE spare INHERIT plain", "spare was attached"),
    ("viewed", "TRUNCATE plain", "plain was truncated"),
    ("viewed", "CREATE OR REPLACE VIEW viewed AS SELECT id FROM spare", "viewed was redefined"),
    ("called()", "TRUNCATE plain", "plain was truncated"),
    ("stored", "DELETE FROM plain; REFRESH MATERIALIZED VIEW stored", "stored was truncated or rewritten"),
    ("parted", "TRUNCATE second", "second was truncated"),
    ("parted", "DROP TABLE second", "parted lost a partition"),
    ("parted", "ALTER TABLE parted DETACH PARTITION second", "parted lost a partition"),
    ("parted", "ALTER TABLE parted ATTACH PARTITION spare FOR VALUES IN (7)", "spare was attached"),
]
HARMLESS = [
    ("plain", "DELETE FROM plain; TRUNCATE spare"),
    ("plain", "ALTER TABLE plain ADD note text; CREATE INDEX ON plain (id); GRANT SELECT ON plain TO PUBLIC"),
    ("plain", "VACUUM ANALYZE plain"),
    ("parted WHERE id < 3", "CREATE TABLE ninth PARTITION OF parted FOR VALUES IN (9)"),
]


@pytest.fixture(scope="module")
def shared_database(postgres_server):
    with closing(Postgres(postgres_server)) as database:
        yield database


@pytest.fixture
def database(shared_database):
    shared_database.run(SCHEMA)
    return shared_database


def opened(database, token, relation="plain"):
    return closing(QuerySource("Orders", engine_at(database.url), f"SELECT id FROM {relation}", {}, "UTC", 60, token))


def ids(reader):
    return sorted(int(one) for batch in reader.batches(reader.columns(), None, 9) for one in batch[0].to_pylist())


@pytest.mark.parametrize(("relation", "change", "message"), HARMFUL)
def test_ddl_that_a_snapshot_does_not_hide_loses_it(database, relation, change, message):
    with engine_at(database.url).shared_snapshot() as snapshot:
        database.run(change)
        with opened(database, snapshot.token, relation) as reader, pytest.raises(SnapshotLostError, match=message):
            ids(reader)
        with opened(database, snapshot.token, relation) as reader, pytest.raises(SnapshotLostError, match=message):
            list(reader.relayed(reader.columns(), ["id"], None, 9))


@pytest.mark.parametrize(("relation", "change"), HARMLESS)
def test_other_changes_leave_the_snapshot_good_for_every_read(database, relation, change):
    with engine_at(database.url).shared_snapshot() as snapshot, opened(database, snapshot.token, relation) as reader:
        database.run(change)
        assert ids(reader) == [1, 2]
        assert reader.split("id", [], 1).bounds == ["2"]
        assert sum(block.rows for block in reader.relayed(reader.columns(), ["id"], None, 9)) == 2
        assert ids(reader) == [1, 2]


def test_another_snapshot_of_the_same_name_is_not_taken_for_ours(database):
    engine = engine_at(database.url)
    with engine.shared_snapshot() as ours:
        database.run("DELETE FROM plain")
    with engine.shared_snapshot() as other:
        # This is what a restart of the server can bring about.
        token = f"{other.token.partition('/')[0]}/{ours.token.partition('/')[2]}"
        with opened(database, token) as reader, pytest.raises(SnapshotLostError, match="snapshot is gone"):
            ids(reader)


def test_a_foreign_table_is_named_also_as_a_partition(database):
    database.run("""
        CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE far PARTITION OF parted FOR VALUES IN (5) SERVER files OPTIONS (filename '/dev/null')
    """)
    with opened(database, None, "parted") as parted, opened(database, None, "viewed") as viewed:
        assert (parted.outside_snapshot(), viewed.outside_snapshot()) == (["the foreign table public.far"], [])


@slow
def test_a_login_that_may_not_export_is_told_the_grant(new_database):
    database = new_database("postgresql")
    role = new_role(database, "reader")
    database.run("REVOKE EXECUTE ON FUNCTION pg_export_snapshot() FROM PUBLIC")
    support = engine_at(url_as(database, role)).snapshot_support()
    assert support.kind is SnapshotKind.NONE
    assert f"GRANT EXECUTE ON FUNCTION pg_export_snapshot() TO {role}" in support.reason


@slow
def test_the_server_ends_a_holder_that_has_frozen(database, monkeypatch):
    engine = engine_at(database.url)
    monkeypatch.setattr(engine, "_holder_idle_seconds", 0.3)
    with engine.shared_snapshot() as snapshot:
        wait_for_release(database)
        with opened(database, snapshot.token) as reader, pytest.raises(SnapshotLostError, match="snapshot is gone"):
            ids(reader)


def project_reading(url, folder, new_database):
    project = Project(folder, SimpleNamespace(url=url), new_database("sqlite"))
    project.pipeline(chunking=IN_TWO)
    return project


@slow
def test_the_snapshot_outlasts_the_idle_limit_of_a_pooler_in_transaction_mode(postgres_server, tmp_path, new_database):
    with ExitStack() as stack:
        database = stack.enter_context(closing(Postgres(postgres_server)))
        pooler = PgBouncer(postgres_server, default_pool_size=2, server_round_robin=1, idle_transaction_timeout=2)
        stack.callback(pooler.stop)
        create(database, rows=ROWS)
        project = project_reading(pooler.url(database.name), tmp_path, new_database)
        with once_at(Point.AFTER_CHUNK_COMMIT, lambda: (database.run(MOVE), time.sleep(3))):
            assert full_load(project).recoveries is None
        assert rows_of(project.destination) == ROWS
        wait_for_release(database)


@pytest.fixture(scope="module")
def pair():
    with primary_and_standby() as servers:
        yield servers


@slow
def test_a_standby_shares_a_snapshot_and_its_restart_makes_the_run_read_again(pair, tmp_path, new_database):
    primary, standby = pair
    with closing(Postgres(primary)) as database:
        create(database, rows=ROWS)
        standby.catch_up()
        project = project_reading(standby.url(database.name), tmp_path, new_database)
        assert "set hot_standby_feedback = on" in engine_at(project.source.url).snapshot_support().reason
        with once_at(Point.AFTER_CHUNK_COMMIT, lambda: (database.run(MOVE), standby.catch_up())):
            assert full_load(project).recoveries is None
        assert rows_of(project.destination) == ROWS

        def restart():
            database.run("UPDATE orders SET status = 'new'")
            standby.crash()
            standby.start()
            standby.catch_up()

        with once_at(Point.AFTER_CHUNK_COMMIT, restart):
            assert "snapshot is gone" in full_load(project).recoveries[-1][1]
        assert rows_of(project.destination) == [(number, "new") for number, _ in MOVED]


@slow
def test_a_standby_that_catches_up_after_the_snapshot_loses_no_change(pair, tmp_path, new_database, monkeypatch):
    primary, standby = pair
    start = snapshot_holder.SnapshotHolder.start

    def start_and_catch_up(*arguments):
        token = start(*arguments)
        database.run("CREATE TABLE later ()")
        standby.catch_up()
        return token

    with closing(Postgres(primary)) as database:
        database.run("CREATE TABLE orders AS SELECT 1 AS id, 'old' AS status, now() AS changed")
        standby.catch_up()
        project = project_reading(standby.url(database.name), tmp_path, new_database)
        project.pipeline(
            query="SELECT id, status FROM orders WHERE changed >= :since",
            source={"parameters": {"minDt": {"name": ":since"}}},
            syncModes={"incremental": {"minDtOffset": "00:00:00"}},
            chunking={"snapshot": True},
        )
        project.sync()
        standby.pause()
        database.run("UPDATE orders SET status = 'new', changed = now()")
        database.run("SELECT pg_sleep(1.5)")
        monkeypatch.setattr(snapshot_holder.SnapshotHolder, "start", start_and_catch_up)
        project.sync("incremental")
        assert rows_of(project.destination) == [(1, "old")]
        monkeypatch.undo()
        project.sync("incremental")
        assert rows_of(project.destination) == [(1, "new")]


@slow
def test_the_snapshot_outlasts_a_pool_process_that_is_replaced_after_each_task(tmp_path, new_database):
    source, fleet = new_database("postgresql"), Fleet(tmp_path)
    with ExitStack() as stack:
        stack.callback(fleet.stop)
        create(source, rows=ROWS)
        project = Project(tmp_path, source, new_database("sqlite"))
        project.pipeline(chunking=IN_TWO)
        command = [sys.executable, "-m", "celery", "-A", "workers", "worker", "-c1", "--max-tasks-per-child=1"]
        environment = os.environ | {"TABLESYNC_REDIS_URL": fleet.redis.url}
        worker = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True))
        stack.callback(os.killpg, worker.pid, signal.SIGKILL)
        wait_for(lambda: fleet.celery.control.ping(limit=1), "the worker", timeout=120)
        fleet.command("sync", "Orders", "--mode", "mass").end()
        [run] = fleet.runs(project)
        assert (run.chunks, run.recoveries) == (2, None)
        assert rows_of(project.destination) == ROWS
        wait_for_release(source)
