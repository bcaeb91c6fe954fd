"""What a pipeline drops never reaches the destination, not even its ledger."""

import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

from pipelines.monitoring.reports import open_rejects
from pipelines.runs import fault_points
from tests.contract.writing import create, replay, rows_of
from tests.files.lifecycle import archive
from tests.support.site import Site

SECRET = "078-05-1120"
ROWS = [(1, "ok", "1"), (2, "CLOSED", SECRET)]
DROP = {"type": "drop", "columns": "ssn"}
RENAME = {"type": "columnRename", "mappings": {"ssn": "number"}}
LOOKUP = {"type": "lookup", "connection": "erp", "table": "people", "on": {"ssn": "ssn"}, "take": {"age": "age"}}
STEPS = """
def without(batch):
    return batch.drop_columns("ssn")

def parse(batch):
    [int(value) for value in batch["ssn"].to_pylist()]
    return batch
"""

pytestmark = pytest.mark.parametrize(("source", "destination"), [("sqlite", "sqlite")], indirect=True)


def connect(database):
    """A connection of its own, since a listener runs in another thread."""
    return sqlite3.connect(database.url.removeprefix("sqlite:///"), isolation_level=None)


def everything_in(database):
    """Every value of every table, with Arrow streams unpacked."""
    with closing(connect(database)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        values = [value for (table,) in tables for row in connection.execute(f"SELECT * FROM {table}") for value in row]
    return repr([pa.ipc.open_stream(one).read_all().to_pylist() if isinstance(one, bytes) else one for one in values])


@pytest.fixture
def people(project, source, destination):
    create(source, "id integer, status text, ssn text", ROWS)
    create(destination, "id integer PRIMARY KEY, status varchar(4), age integer")
    create(source, "ssn text, age integer", [("1", 30), ("x" + SECRET, 40)], "people")
    (project.folder / "steps.py").write_text(STEPS)
    return project


def widen(destination):
    destination.run("DROP TABLE orders")
    destination.run("DROP TABLE orders_history")
    create(destination, "id integer PRIMARY KEY, status text, age integer", [(1, "ok", None)])


@pytest.mark.parametrize(
    "options",
    [
        {"transformers": [DROP]},
        {"transformers": [{"type": "trim"}, RENAME, {"type": "drop", "columns": "number"}]},
        {"transformers": [{"type": "cast", "columns": "ssn", "to": "integer"}, DROP]},
        {"transformers": [DROP, {"type": "constant", "column": "ssn"}, DROP]},
        {"destination": {"onNewColumn": "ignore"}},
    ],
    ids=["drop", "after a rename", "after the step that rejects", "a later column of its name", "ignored"],
)
def test_a_rejected_row_is_stored_and_replayed_without_the_dropped_column(people, destination, options):
    people.pipeline(events=True, history=True, **options)
    assert "Key: id=2" in people.failure()
    people.change(pipelines={"Orders": {"maxRejected": 1}})
    assert people.sync().rows_rejected == 1
    assert [row for _, row in open_rejects(people.loaded(), "Orders", None)] == [{"id": "2", "status": "CLOSED"}]
    stored = everything_in(destination)
    assert "CLOSED" in stored
    assert SECRET not in stored

    widen(destination)
    assert replay(people).error is None
    assert rows_of(destination) == [(1, "ok", None), (2, "CLOSED", None)]


def test_columns_that_swap_names_and_those_of_a_dropped_timestamp_are_told_apart(project, source, destination):
    create(source, "id integer, status text, ssn text, day text, clock text", [(2, SECRET, "CLOSED", SECRET, SECRET)])
    swap = {"type": "columnRename", "mappings": {"ssn": "status", "status": "ssn"}}
    stamp = {"type": "jdeTimestamp", "date": "day", "time": "clock", "into": "born"}
    project.pipeline(
        transformers=[swap, stamp, {"type": "drop", "columns": ["ssn", "born"]}],
        maxRejected=1,
        syncModes={"mass": {"allowEmpty": True}},
    )
    project.sync()
    [(reject, row)] = open_rejects(project.loaded(), "Orders", None)
    assert row == {"id": "2", "ssn": "CLOSED"}
    assert reject.reason.startswith('column "day" holds a hidden value, which')
    assert SECRET not in everything_in(destination)


def test_a_lookup_on_a_dropped_column_stores_neither_side_and_its_replay_says_why(people, destination, monkeypatch):
    people.pipeline(transformers=[LOOKUP, DROP], maxRejected=1)
    during = []
    monkeypatch.setattr(fault_points, "listeners", [lambda *_: during.append(everything_in(destination))])
    people.sync()
    assert rows_of(destination) == [(1, "ok", 30)]
    assert "people has no row for ssn=a hidden value" in during[-1]
    assert SECRET not in "".join(during)
    assert 'cannot be replayed: the ledger does not have "ssn"' in replay(people).error
    assert len(open_rejects(people.loaded(), "Orders", None)) == 1


def test_a_lookup_that_is_not_stored_must_not_change_or_conflict(people, source, destination, monkeypatch):
    people.pipeline(transformers=[LOOKUP, DROP], maxRejected=1)

    def change(point, *_):
        if point == "planned":
            with closing(connect(source)) as connection:
                connection.execute("INSERT INTO people VALUES (?, 41)", ["x" + SECRET])

    monkeypatch.setattr(fault_points, "listeners", [change])
    assert "lookup: people changed during the run" in people.failure()
    assert "people has differing rows for ssn=a hidden value" in people.failure()
    assert SECRET not in everything_in(destination)


def test_a_function_that_removes_or_fails_on_the_column_does_not_give_it_away(people, destination, caplog):
    people.pipeline(transformers=[{"type": "python", "function": "steps:without"}], maxRejected=1)
    assert people.sync().rows_rejected == 1
    people.pipeline(transformers=[{"type": "python", "function": "steps:parse"}, DROP])
    assert "steps:parse failed: ValueError (steps.py, line 6)" in people.failure()
    assert "invalid literal" in caplog.text
    assert SECRET not in everything_in(destination)


@pytest.mark.parametrize("status", ["varchar(4)", "text CHECK (status <> upper(status))"])
def test_only_the_key_of_a_rejected_row_is_kept_on_request(project, source, destination, status):
    create(source, "id integer, status text, ssn text", ROWS)
    create(destination, f"id integer PRIMARY KEY, status {status}, ssn text")
    project.pipeline(maxRejected=1, keepRejected="keys")
    project.sync()
    [(reject, row)] = open_rejects(project.loaded(), "Orders", None)
    assert (reject.row_key, row) == ({"id": 2}, {})
    assert project.sync("verify").success
    assert 'because keepRejected was "keys"' in replay(project).error
    assert not any(value in everything_in(destination) for value in (SECRET, "CLOSED"))

    source.run("UPDATE orders SET status = 'ok', ssn = '2' WHERE id = 2")
    project.sync("incremental")
    assert open_rejects(project.loaded(), "Orders", None) == []


def test_a_feed_hides_the_column_when_it_validates_and_when_it_is_archived(tmp_path, source, destination):
    site = Site(tmp_path, destination)
    feed = {"pattern": "p*", "settleSeconds": 0, "destination": {"table": "p"}, "transformers": [DROP]}
    site.change(feeds={"prices": {**feed, "file": {"columns": {"ssn": "integer"}}}})
    site.put("p1.csv", f"id,ssn\n1,{SECRET}\n")
    assert 'column "ssn" holds a hidden value' in site.fail("prices", steps=("validate",))
    site.put("p2.csv", f"id,ssn\n2,{SECRET}\n")
    site.succeed("prices")
    archive(site, dateColumn=None)
    assert 'column "ssn" holds a hidden value' in site.fail("old")
    assert SECRET not in everything_in(destination)
