"""The deletes that checksum and log find: flags, guards, events, history, rejects and transformed keys."""

import pytest

from pipelines.audit.report import events_of
from pipelines.engines.sqlite.session import SqliteSession
from pipelines.monitoring.reports import open_rejects
from tests.contract.checking import numbered, verify
from tests.contract.writing import counts, create, insert, replay, rows_of, status_of
from tests.support.engines import DESTINATIONS
from tests.support.marks import slow_except
from tests.support.project import Project

WAYS = [(method, destination) for method in ("checksum", "log") for destination in DESTINATIONS]
FLAGGED = {"syncModes": {"deletes": {"flagColumn": "gone"}}}
OPEN = {"where": "status <> 'closed'"}
slow = pytest.mark.slow


def only(*ways):
    return pytest.mark.parametrize("project", ways, indirect=True, ids="_to_".join)


@pytest.fixture(params=slow_except(WAYS, ("log", "sqlite")), ids="_to_".join)
def project(request, tmp_path, new_database):
    method, destination = request.param
    project = Project(tmp_path, new_database("postgresql"), new_database(destination))
    source = {"connection": "erp", "table": "orders", "changes": {"type": method}}
    project.change(pipelines={"Orders": {"source": source, "destination": {"table": "orders", "matchColumns": ["id"]}}})
    return project


def loaded(project, rows=10, columns="id integer PRIMARY KEY, status text", **settings):
    create(project.source, columns, numbered(rows) if isinstance(rows, int) else rows)
    project.change(pipelines={"Orders": settings})
    return sync(project)


def sync(project):
    return project.sync("incremental")


def forced(project):
    result = project.builder("incremental").with_force().build().execute()
    assert result.success, result.error_message
    return result


def ids(database, where="1 = 1"):
    return [number for (number,) in rows_of(database, f"orders WHERE {where}", "id")]


def event_types(project, key):
    return [one.of.event_type for one in events_of(project.loaded(), "orders", str(key), 10)]


def test_a_delete_feeds_the_events_and_the_history(project):
    loaded(project, events=True, history=True)
    project.source.run("DELETE FROM orders WHERE id = 3; UPDATE orders SET id = 40 WHERE id = 4")
    result = sync(project)
    assert (counts(result), result.warnings) == ((1, 0, 2), ())
    assert rows_of(project.destination) == rows_of(project.source)
    assert [event_types(project, key) for key in (3, 4, 40, 5)] == [["created", "deleted"]] * 2 + [["created"]] * 2
    assert rows_of(project.destination, "orders_history WHERE valid_to IS NOT NULL", "id") == [(3,), (4,)]
    assert project.destination.staging_tables() == []
    assert project.destination.one("SELECT count(*) FROM tablesync_removed_keys") == 0


def test_a_flagged_row_stays_through_a_full_load_and_comes_back(project):
    create(project.destination, "id integer PRIMARY KEY, status text, gone integer")
    loaded(project, events=True, **FLAGGED)
    project.source.run("DELETE FROM orders WHERE id = 3")
    assert (counts(sync(project)), ids(project.destination, "gone = 1")) == ((0, 0, 1), [3])

    project.source.run("DELETE FROM orders WHERE id = 4")
    assert (counts(project.sync("mass")), ids(project.destination, "gone = 1")) == ((0, 0, 1), [3, 4])

    insert(project.source, numbered(3)[-1:])
    assert (counts(sync(project)), ids(project.destination, "gone = 1")) == ((0, 1, 0), [4])
    assert event_types(project, 3) == ["created", "implicitly closed", "changed"]


@slow
def test_a_table_that_is_created_gets_its_flag_column(project):
    loaded(project, **FLAGGED)
    project.source.run("DELETE FROM orders WHERE id = 3")
    assert (counts(sync(project)), ids(project.destination, "gone IS NOT NULL")) == ((0, 0, 1), [3])
    assert (counts(project.sync("mass")), verify(project).total) == ((0, 0, 0), 0)


@slow
def test_a_flag_column_that_the_table_lacks_never_turns_into_a_delete(project):
    loaded(project)
    project.change(pipelines={"Orders": FLAGGED})
    project.source.run("DELETE FROM orders WHERE id = 3")
    assert 'flagColumn names "gone"' in project.failure("incremental")
    assert len(ids(project.destination)) == 10


@pytest.mark.parametrize(
    ("change", "message", "left"),
    [
        ("DELETE FROM orders WHERE id > 4", "lacks 6 of 10 rows (60.0%)", [1, 2, 3, 4]),
        pytest.param("DELETE FROM orders", "The source returned no rows", [], marks=slow),
        pytest.param("TRUNCATE orders", "The source returned no rows", [], marks=slow),
    ],
)
def test_a_guard_stops_the_run_and_keeps_its_deletes_for_a_forced_one(project, change, message, left):
    loaded(project)
    project.source.run(change)
    assert message in project.failure("incremental")
    assert len(ids(project.destination)) == 10
    assert project.destination.one("SELECT count(*) FROM tablesync_removed_keys") == 0
    forced(project)
    assert ids(project.destination) == left


@slow
def test_the_guard_lets_exactly_its_share_go(project):
    loaded(project, syncModes={"deletes": {"maxShrink": 0.2}})
    project.source.run("DELETE FROM orders WHERE id > 8")
    assert counts(sync(project)) == (0, 0, 2)
    project.source.run("DELETE FROM orders WHERE id > 6")
    assert "lacks 2 of 8 rows" in project.failure("incremental")


@slow
def test_rows_outside_purge_where_are_never_deleted(project):
    create(project.destination, rows=[(50, "theirs")])
    loaded(project, syncModes={"mass": {"purgeWhere": "id < 10"}})
    project.source.run("DELETE FROM orders WHERE id IN (1, 10)")
    assert (counts(sync(project)), ids(project.destination)) == ((0, 0, 1), [*range(2, 11), 50])


@slow
def test_the_key_of_a_deleted_row_goes_through_the_transformers(project):
    steps = [
        {"type": "trim"},
        {"type": "jdeDate", "columns": ["day"]},
        {"type": "columnRename", "mappings": {"lot": "id"}},
    ]
    rows = [("A", 124001, "x"), ("A", 124366, "x"), ("B", 124366, "x")]
    columns = "lot char(8), day numeric(6), status text, PRIMARY KEY (lot, day)"
    loaded(project, rows, columns, transformers=steps, destination={"matchColumns": ["id", "day"]})
    project.source.run("DELETE FROM orders WHERE lot = 'A' AND day = 124366")
    assert counts(sync(project)) == (0, 0, 1)
    assert [(lot, str(day)) for lot, day, _ in rows_of(project.destination)] == [
        ("A", "2024-01-01"),
        ("B", "2024-12-31"),
    ]


@slow
@pytest.mark.parametrize("settings", [{"source": OPEN}, {"syncModes": {"mass": OPEN, "incremental": OPEN}}], ids=str)
def test_a_row_that_leaves_where_is_deleted_and_one_that_enters_it_arrives(project, settings):
    loaded(project, **settings)
    project.source.run("UPDATE orders SET status = 'closed' WHERE id IN (2, 3)")
    assert counts(sync(project)) == (0, 0, 2)
    project.source.run("UPDATE orders SET status = 'open' WHERE id = 2")
    assert (counts(sync(project)), ids(project.destination, "id < 5")) == ((1, 0, 0), [1, 2, 4])


FUNCTIONS = """
import pyarrow.compute as pc

def open_only(batch):
    return batch.filter(pc.not_equal(batch["status"], "closed"))

def renumbered(batch):
    return batch.set_column(0, "id", pc.add(batch["id"], 100).cast(batch["id"].type))
"""


@slow
def test_a_row_that_a_function_now_leaves_out_is_deleted(project):
    (project.folder / "own.py").write_text(FUNCTIONS)
    loaded(project, transformers=[{"type": "python", "function": "own:open_only"}])
    project.source.run("UPDATE orders SET status = 'closed' WHERE id = 2; DELETE FROM orders WHERE id = 3")
    assert (counts(sync(project)), ids(project.destination, "id < 5")) == ((0, 0, 2), [1, 4])


@slow
def test_a_function_that_changes_the_key_is_refused_at_the_first_load(project):
    (project.folder / "own.py").write_text(FUNCTIONS)
    create(project.source, rows=numbered(3))
    project.change(pipelines={"Orders": {"transformers": [{"type": "python", "function": "own:renumbered"}]}})
    assert "gives the key id=101, which no row of the source has" in project.failure("incremental")


@slow
def test_a_rejected_row_keeps_its_last_version_and_its_reject_goes_with_its_delete(project):
    create(project.destination, "id integer PRIMARY KEY, status varchar(8)")
    loaded(project, maxRejected=5, source={"where": "id > 0"})
    before = rows_of(project.destination)
    project.source.run("UPDATE orders SET status = 'far too long' WHERE id = 2")
    assert (sync(project).rows_rejected, rows_of(project.destination)) == (1, before)
    project.source.run("DELETE FROM orders WHERE id = 2")
    assert counts(sync(project)) == (0, 0, 1)
    assert list(open_rejects(project.loaded(), "Orders", None)) == []


@slow
def test_a_table_that_had_no_method_is_caught_up_with_its_deletes(project):
    changes = project.config["pipelines"]["Orders"]["source"].pop("changes")
    loaded(project, source={"where": "id > 1"})
    project.source.run("DELETE FROM orders WHERE id = 3")
    project.change(pipelines={"Orders": {"source": {"changes": changes, "where": "id < 10"}}})
    result = sync(project)
    assert (counts(result), result.rows_read) == ((1, 0, 2), 8)
    [warning] = result.warnings
    assert "This run is a catch-up" in warning
    assert (sync(project).rows_read, status_of(project).state) == (0, "succeeded")


@slow
def test_a_table_that_was_emptied_is_loaded_again(project):
    loaded(project)
    project.destination.run("DELETE FROM orders")
    assert counts(sync(project)) == (10, 0, 0)


@slow
def test_a_verify_tells_pending_changes_from_damage(project):
    loaded(project, 1000)
    project.source.run("DELETE FROM orders WHERE id = 1; UPDATE orders SET status = 'new' WHERE id = 2")
    project.destination.run("UPDATE orders SET status = 'damaged' WHERE id = 900")
    found = verify(project)
    assert (found.extra, found.different, found.pending) == (1, 2, 2)
    assert counts(sync(project)) == (0, 1, 1)


@slow
def test_a_change_that_a_repair_brought_and_the_source_took_back_is_undone(project):
    loaded(project)
    before = rows_of(project.source)
    project.source.run("UPDATE orders SET status = 'new' WHERE id = 2; INSERT INTO orders VALUES (11, 'new')")
    assert counts(project.sync("repair")) == (1, 1, 0)
    project.source.run("UPDATE orders SET status = :old WHERE id = 2", old=before[1][1])
    project.source.run("DELETE FROM orders WHERE id = 11")
    sync(project)
    assert rows_of(project.destination) == before


@slow
@only(("log", "postgresql"), ("checksum", "postgresql"))
def test_a_flagged_row_that_came_back_as_a_reject_loses_its_flag_in_the_replay(project):
    create(project.destination, "id integer PRIMARY KEY, status varchar(8), gone integer")
    loaded(project, maxRejected=5, **FLAGGED)
    project.source.run("DELETE FROM orders WHERE id = 3")
    sync(project)
    insert(project.source, [(3, "far too long")])
    assert sync(project).rows_rejected == 1
    project.destination.run("ALTER TABLE orders ALTER status TYPE text")
    assert replay(project).error is None
    assert ids(project.destination, "gone = 1") == []


@slow
@only(("log", "postgresql"), ("checksum", "postgresql"))
def test_a_deleted_row_whose_key_did_not_fit_does_not_outlive_its_replay(project):
    create(project.destination, "id smallint PRIMARY KEY, status text")
    loaded(project, maxRejected=5)
    insert(project.source, [(70_000, "new")])
    assert sync(project).rows_rejected == 1
    project.source.run("DELETE FROM orders WHERE id = 70000")
    sync(project)
    project.destination.run("ALTER TABLE orders ALTER id TYPE integer")
    assert replay(project).error is None
    assert status_of(project).state == "incomplete"
    sync(project)
    assert (rows_of(project.destination), status_of(project).state) == (rows_of(project.source), "succeeded")


@slow
@only(("log", "postgresql"))
def test_a_partial_refresh_closes_the_reject_of_a_deleted_row(project):
    create(project.destination, "id integer PRIMARY KEY, status varchar(8)")
    loaded(project, maxRejected=5, syncModes={"mass": {"prePurge": True, "purgeWhere": "id < 100"}})
    insert(project.source, [(11, "far too long")])
    assert sync(project).rows_rejected == 1
    project.source.run("DELETE FROM orders WHERE id = 11")
    project.sync("mass")
    assert list(open_rejects(project.loaded(), "Orders", None)) == []


@slow
@pytest.mark.parametrize(
    ("project", "key"),
    [(("log", "sqlite"), "text COLLATE NOCASE"), (("log", "postgresql"), "citext")],
    indirect=["project"],
)
def test_the_delete_of_a_colliding_key_spares_the_row_that_it_collided_with(project, key):
    project.destination.run("CREATE EXTENSION citext" if key == "citext" else "SELECT 1")
    create(project.destination, f"id {key} PRIMARY KEY, status text")
    loaded(project, [(lot, "old") for lot in ("AB", "CD", "EF", "GH")], "id text PRIMARY KEY, status text")
    insert(project.source, [("ab", "new")])
    assert "takes as one" in project.failure("incremental")
    project.source.run("DELETE FROM orders WHERE id IN ('ab', 'GH')")
    assert (counts(sync(project)), ids(project.destination)) == ((0, 0, 1), ["AB", "CD", "EF"])
    assert status_of(project).state == "incomplete"
    assert (counts(sync(project)), status_of(project).state) == ((0, 0, 0), "succeeded")

    project.source.run("UPDATE orders SET id = 'cd' WHERE id = 'CD'")
    sync(project)
    project.source.run("DELETE FROM orders WHERE id = 'cd'")
    sync(project), sync(project)
    assert (ids(project.destination), status_of(project).state) == (["AB", "EF"], "succeeded")


@slow
@only(("log", "sqlite"), ("checksum", "sqlite"))
def test_a_decimal_key_is_deleted_in_whichever_form_it_is_stored(project):
    loaded(project, [("1.50", "a"), ("2", "b"), ("3", "c")], "id numeric PRIMARY KEY, status text")
    project.source.run("UPDATE orders SET id = 1.5 WHERE id = 1.5")
    sync(project)
    project.source.run("DELETE FROM orders WHERE id = 1.5")
    assert counts(sync(project)) == (0, 0, 1)


@slow
@only(("log", "sqlite"))
def test_keys_that_the_table_may_merge_are_refused(project):
    create(project.source, "id text PRIMARY KEY")
    project.change(pipelines={"Orders": {"destination": {"onKeyCollision": "merge"}}})
    assert 'With onKeyCollision "merge", several keys' in project.failure("incremental")


@slow
@only(("log", "sqlite"))
def test_sqlite_finds_the_deleted_rows_by_its_index(project, monkeypatch):
    columns = "id integer, status text, PRIMARY KEY (id, status)"
    loaded(project, columns=columns, destination={"matchColumns": ["id", "status"]})
    project.source.run("DELETE FROM orders WHERE id = 3")
    delete, steps = SqliteSession.delete, []

    def explained(session, table, where):
        steps.extend(
            row[3] for row in session.rows(f"EXPLAIN QUERY PLAN SELECT 1 FROM orders target WHERE {where.text}")
        )
        return delete(session, table, where)

    monkeypatch.setattr(SqliteSession, "delete", explained)
    assert counts(sync(project)) == (0, 0, 1)
    assert [step.split()[0] for step in steps if " target" in step] == ["SEARCH"]
