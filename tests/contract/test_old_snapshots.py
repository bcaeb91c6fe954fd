"""On PostgreSQL a reader sees all of the old rows or all of the new ones, whenever it took its snapshot."""

import io
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipelines.config.modes import MODES, SyncMode
from pipelines.engines.postgresql import snapshots
from pipelines.errors import LockTimeoutError
from pipelines.operations.request import Request
from pipelines.runs import fault_points
from tests.contract.old_snapshots import IN_PLACE, PLAIN, TABLES, read, take_snapshot
from tests.contract.postgresql_tables import DESCRIPTION, IDENTITY, UNUSUAL, USUAL, fill, new_role, url_as
from tests.contract.writing import NEW, OLD, StagedRun, create, execute, one_source, rows_of, to_postgresql
from tests.support.servers import postgres_program, wait_for

pytestmark = to_postgresql
from_postgresql = pytest.mark.parametrize("source", ["postgresql"], indirect=True)

swap_and_in_place = pytest.mark.parametrize("table", [PLAIN, IN_PLACE], ids=["swap", "in_place"])


@pytest.fixture
def reader(destination):
    with destination.server.connect(destination.name) as connection:
        yield connection


@pytest.fixture
def at(monkeypatch):
    """Call it with a point and a function, which runs when a job first reaches the point."""

    def listen(point, action):
        waiting = [action]
        monkeypatch.setattr(fault_points, "listeners", [lambda now, *_: now is point and waiting and waiting.pop()()])

    return listen


@pytest.fixture
def frozen_copies(monkeypatch):
    made, copy = [], snapshots.copy_frozen
    monkeypatch.setattr(snapshots, "copy_frozen", lambda *given: made.append(given[2]) or copy(*given))
    return made


def set_up(project, table=PLAIN, rows=NEW, **pipeline):
    create(project.source, "id integer, status text", rows)
    project.destination.script(f"{table}; INSERT INTO orders VALUES {', '.join(map(str, OLD))}")
    project.pipeline(chunking={"column": "id", "rows": 2}, **pipeline)


def refresh(project):
    run = execute(project, Request("Orders", SyncMode.MASS))
    assert run.status == "succeeded", run.error


@one_source
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("point", [fault_points.Point.AFTER_CHUNK_COMMIT, fault_points.Point.BEFORE_PUBLISH_COMMIT])
def test_a_snapshot_from_within_the_run_sees_a_whole_table(project, destination, reader, at, table, point):
    set_up(project, table)
    at(point, lambda: take_snapshot(reader))

    refresh(project)
    assert read(reader) in (OLD, NEW)
    assert rows_of(destination) == NEW
    assert destination.staging_tables() == []


@one_source
def test_a_login_without_privileges_notices_the_snapshot_of_another_role(project, destination, reader, at):
    set_up(project)
    role = new_role(destination, "loader")
    destination.script(f"GRANT ALL ON SCHEMA public TO {role}; ALTER TABLE orders OWNER TO {role}")
    project.change(connections={"cache": {"url": url_as(destination, role)}})
    at(fault_points.Point.AFTER_CHUNK_COMMIT, lambda: take_snapshot(reader))

    refresh(project)
    assert read(reader) == NEW


@one_source
def test_a_snapshot_from_before_the_table_existed_sees_no_part_of_it(project, source, reader, at):
    create(source, rows=NEW)
    project.pipeline(chunking={"rows": 2})
    at(fault_points.Point.AFTER_CHUNK_COMMIT, lambda: take_snapshot(reader))

    refresh(project)
    assert read(reader) == NEW


@one_source
@swap_and_in_place
def test_an_old_snapshot_sees_no_duplicate_that_the_publish_removed(project, reader, at, table):
    set_up(project, table.replace(" PRIMARY KEY", ""), [*NEW, NEW[0]])
    at(fault_points.Point.BEFORE_PUBLISH_COMMIT, lambda: take_snapshot(reader))

    refresh(project)
    assert read(reader) == NEW


@one_source
@swap_and_in_place
@pytest.mark.parametrize("write", ["DELETE FROM orders WHERE id = 4", "UPDATE orders SET id = id + 10"])
def test_an_old_snapshot_never_sees_new_rows_without_a_post_scripts_changes(
    project, destination, reader, at, table, write
):
    set_up(project, table, postScripts=["CALL tidy()"], syncModes={"mass": {"reIndex": True}})
    destination.script(
        f"CREATE TABLE log (id int); CREATE PROCEDURE tidy() LANGUAGE plpgsql AS $$BEGIN {write};"
        "INSERT INTO log VALUES (1); END$$"
    )
    at(fault_points.Point.BEFORE_PUBLISH_COMMIT, lambda: take_snapshot(reader))

    refresh(project)
    assert read(reader) == OLD
    assert rows_of(destination) == (NEW[:2] if "DELETE" in write else [(key + 10, status) for key, status in NEW])
    assert rows_of(destination, "log") == [(1,)]


def copy_out(reader):
    copied = io.StringIO()
    reader.run("COPY (TABLE orders) TO STDOUT", stream=copied)
    return sorted((int(key), status) for key, status in map(str.split, copied.getvalue().splitlines()))


def through_a_stable_function(reader):
    return read(reader, "SELECT * FROM stable_rows()")


def through_a_materialized_view(reader):
    reader.run("REFRESH MATERIALIZED VIEW kept")
    return read(reader, "SELECT * FROM kept")


@one_source
@pytest.mark.parametrize("table", ["in_place", "partitioned"])
@pytest.mark.parametrize("reading", [copy_out, through_a_stable_function, through_a_materialized_view])
def test_a_statement_that_arrives_during_the_publish_sees_a_whole_table(
    project, destination, reader, at, table, reading
):
    set_up(project, TABLES[table])
    destination.script("""
        CREATE FUNCTION stable_rows() RETURNS TABLE (key integer, state text) STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN QUERY SELECT id, status FROM public.orders; END';
        CREATE MATERIALIZED VIEW kept AS SELECT * FROM stable_rows()""")
    [(process,)] = reader.run("SELECT pg_backend_pid()")
    reads = []

    def arrive():
        reads.append(threads.submit(reading, reader))
        wait_for(lambda: reads[0].done() or destination.one(f"SELECT pg_blocking_pids({process})"), "the reader")

    with ThreadPoolExecutor(1) as threads:
        at(fault_points.Point.MID_PUBLISH, arrive)
        refresh(project)
    assert reads[0].result() in (OLD, NEW)


@one_source
def test_rows_are_copied_again_only_while_a_snapshot_is_older_than_they_are(
    project, destination, reader, frozen_copies
):
    set_up(project, postScripts=["SELECT count(*) FROM orders"])
    destination.script(
        "CREATE INDEX ON orders (status);"
        "ALTER TABLE orders ADD twice int GENERATED ALWAYS AS (id * 2) STORED,"
        "ADD origin text DEFAULT 'erp'; GRANT SELECT ON orders TO PUBLIC"
    )
    description = destination.run(DESCRIPTION)
    for copies in (0, 1):
        identity = destination.one(IDENTITY)
        refresh(project)
        assert len(frozen_copies) == copies
        assert destination.one(IDENTITY) != identity
        assert destination.run(DESCRIPTION) == description
        assert destination.one("SELECT reloptions FROM pg_class WHERE relname = 'orders'") is None
        assert rows_of(destination) == [(key, status, key * 2, "erp") for key, status in NEW]
        take_snapshot(reader)


@one_source
def test_rows_are_frozen_while_a_standby_is_connected(project, destination, frozen_copies, tmp_path):
    set_up(project)
    # To the server it is a standby without a slot.
    command = [postgres_program("pg_receivewal"), "--no-sync", "-D", tmp_path, "-d", destination.server.url("postgres")]
    senders = "SELECT count(*) FROM pg_stat_replication"
    with subprocess.Popen(command) as standby:
        try:
            wait_for(lambda: destination.one(senders), "the standby")
            refresh(project)
        finally:
            standby.kill()
    wait_for(lambda: not destination.one(senders), "the standby to leave")
    assert len(frozen_copies) == 1


@from_postgresql
@pytest.mark.parametrize("samples", [USUAL, UNUSUAL, {"aclitem": ["=r/tester"]}], ids=["usual", "unusual", "text_only"])
def test_frozen_values_are_exact(project, source, destination, reader, frozen_copies, samples):
    texts = fill(source, samples)
    project.pipeline()
    take_snapshot(reader)

    refresh(project)
    assert destination.run(texts) == source.run(texts)
    assert len(frozen_copies) == 1


@from_postgresql
def test_a_frozen_copy_takes_every_range_of_pages_and_follows_a_widened_column(
    project, source, destination, monkeypatch
):
    monkeypatch.setattr(snapshots, "BATCH_BYTES", 2 * 8192)
    source.run("CREATE TABLE orders AS SELECT n AS id, repeat('x', n % 90) AS status FROM generate_series(1, 2000) n")
    destination.run(PLAIN)
    project.pipeline(chunking={"column": "id", "rows": 1000})
    staged = StagedRun(project)
    destination.run("ALTER TABLE orders ALTER id TYPE bigint")

    assert staged.publish().run.status == "succeeded"
    assert rows_of(destination) == rows_of(source)


@one_source
@swap_and_in_place
def test_a_reader_that_never_lets_go_costs_a_slower_method(project, destination, reader, table):
    set_up(project, table)
    project.change(settings={"lockWaitSeconds": 0.05})
    staged = StagedRun(project)
    take_snapshot(reader)
    assert read(reader) == OLD

    assert isinstance(staged.publish().error, LockTimeoutError)
    # In place of waiting for the backoff.
    destination.run("UPDATE tablesync_jobs SET attempt = 2, due_at = '2000-01-01' WHERE status = 'pending'")
    assert staged.run_to_end().status == "succeeded"
    assert (read(reader), rows_of(destination)) == (OLD, NEW)


@one_source
@pytest.mark.parametrize("mode", ["incremental", "repair"])
def test_a_publish_does_not_wait_for_a_backup_that_holds_its_staging_table(project, destination, reader, at, mode):
    set_up(project)
    project.sync()
    destination.run("DELETE FROM orders WHERE id = 4")
    # What pg_dump does to every table.
    at(
        fault_points.Point.AFTER_CHUNK_COMMIT,
        lambda: reader.run(f"BEGIN; LOCK {', '.join(tables())} IN ACCESS SHARE MODE"),
    )

    def tables():
        with destination.server.connect(destination.name) as other:
            return [name for (name,) in other.run("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]

    assert execute(project, Request("Orders", MODES[mode])).status == "succeeded"
    assert destination.one("SELECT max(attempt) FROM tablesync_jobs") == 1
    assert rows_of(destination) == NEW
    assert destination.staging_tables()

    reader.run("COMMIT")
    project.sync("incremental")
    assert destination.staging_tables() == []
