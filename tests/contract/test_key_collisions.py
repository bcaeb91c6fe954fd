"""Keys that differ in the source and are equal in the table never become one row unnoticed."""

import pytest

from pipelines.config.modes import SyncMode
from pipelines.operations.request import Request
from pipelines.operations.sync import key_collisions
from tests.contract.lots import OLD, TABLES, TODAY, Lots
from tests.contract.writing import counts, create, execute, insert, one_source, rows_of


@pytest.fixture(params=TABLES)
def lots(request, tmp_path, new_database):
    return Lots(tmp_path, new_database, request.param)


one_table = pytest.mark.parametrize("lots", ["nocase"], indirect=True)
each_engine = pytest.mark.parametrize("lots", ["nocase", "citext"], indirect=True)


def test_two_source_rows_fail_the_run_whether_they_arrive_together_or_apart(lots):
    insert(lots.source, [(lots.other, 1, 2, TODAY)])

    for mode in ("incremental", "mass"):
        message = lots.project.failure(mode)
        assert all(part in message for part in ("id='AB100', part=1", f"id='{lots.other}', part=1", "onKeyCollision"))
        assert lots.stored() == [("AB100", 1)]


def test_an_edited_key_updates_its_row(lots):
    # The old form lives on in a row whose other key column differs.
    insert(lots.source, [("AB100", 2, 3, TODAY)])
    lots.source.run("UPDATE orders SET id = :id, changed = :now WHERE part = 1", id=lots.other, now=TODAY)

    assert lots.incremental() == []
    assert lots.stored() == [(lots.other, 1), ("AB100", 3)]


@each_engine
@pytest.mark.parametrize("mode", ["verify", "repair"])
def test_a_check_finds_the_other_key_outside_its_window(lots, mode):
    insert(lots.source, [(lots.other, 1, 2, TODAY)])
    lots.configure(mass={"minDtOffset": "-7.00:00:00"})

    assert "takes as one" in lots.project.failure(mode)
    assert lots.stored() == [("AB100", 1)]


def test_the_source_keys_pass_through_the_transformers_and_may_be_null(tmp_path, new_database):
    lots = Lots(tmp_path, new_database, "collation", source="postgresql")
    lots.configure(transformers=[{"type": "trim"}])
    insert(lots.source, [("CD200  ", None, 2, OLD)])
    lots.project.sync()
    insert(lots.source, [(" cd200", None, 3, TODAY)])

    assert "id='CD200', part=NULL and id='cd200', part=NULL" in lots.project.failure("incremental")


@one_table
def test_the_source_is_not_asked_about_keys_that_match_exactly(lots, monkeypatch):
    monkeypatch.delattr(key_collisions, "source_of_load")
    lots.source.run("UPDATE orders SET amount = 5, changed = :now", now=TODAY)

    assert counts(lots.project.sync("incremental")) == (0, 1, 0)


@one_table
def test_on_request_they_are_one_row(lots):
    insert(lots.source, [(lots.other, 1, 2, TODAY)])
    lots.configure({"onKeyCollision": "merge"})

    for mode in ("incremental", "mass", "verify"):
        lots.project.sync(mode)
        assert lots.stored() == [(lots.other, 2)]


@one_table
def test_a_query_that_hides_old_rows_cannot_tell_and_warns(lots):
    insert(lots.source, [(lots.other, 1, 2, TODAY)])
    lots.project.pipeline(
        query="SELECT * FROM orders ORDER BY changed DESC LIMIT 1", destination={"matchColumns": ["id", "part"]}
    )

    # The first one says that the query has changed.
    _, warning = lots.incremental()
    assert "takes the key id='ab100' and its stored key id='AB100' as one" in warning


@one_source
@pytest.mark.parametrize("destination", ["sqlite"], indirect=True)
def test_a_file_cannot_be_asked_and_warns(project, destination):
    create(destination, "id text COLLATE NOCASE PRIMARY KEY, amount integer")
    pipeline = {
        "source": {"type": "file", "path": "lots.csv"},
        "destination": {"table": "orders", "matchColumns": ["id"]},
    }
    project.change(pipelines={"Orders": pipeline})
    (project.folder / "lots.csv").write_text("id,amount\nAB100,1\n")
    project.sync()
    (project.folder / "lots.csv").write_text("id,amount\nab100,2\n")

    run = execute(project, Request("Orders", SyncMode.INCREMENTAL))
    assert "id='ab100' and its stored key id='AB100'" in run.warnings[0]
    assert rows_of(destination) == [("ab100", 2)]
