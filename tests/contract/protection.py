"""What the tests of hash and mask share: a table of people, and a watch for their clear values."""

import hmac
import logging

import pytest

from pipelines.runs import fault_points
from tests.contract.writing import create, rows_of
from tests.support.canaries import tables_with
from tests.support.project import Project

KEY, OTHER_KEY = "correct-horse-battery-staple", "another-horse-battery-staple"
CANARY = "canary"
# Every protected number starts like this.
NUMBER = "7319046285"
ROWS = [(1, "ok", "canary-one"), (2, "CLOSED", "canary-two"), (3, "ok", None)]
HASH = {"type": "hash", "columns": "ssn", "key": "${HASH_KEY}"}
MASK = {"type": "mask", "columns": "ssn"}
CAST = {"type": "cast", "columns": "ssn", "to": "bigint"}
BY_SSN = {"matchColumns": ["ssn"]}
STEPS = """
def parse(batch):
    [int(value or 0) for value in batch["ssn"].to_pylist()]
    return batch

def renamed(batch):
    return batch.rename_columns(["id", "status", "number"])

def same(batch):
    return batch
"""
on_both = pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])


def hashed(text, key=KEY):
    return hmac.new(key.encode(), text if isinstance(text, bytes) else text.encode(), "sha256").hexdigest()


@pytest.fixture
def engine():
    return "sqlite"


@pytest.fixture
def people(tmp_path, engine, new_database, monkeypatch):
    monkeypatch.setenv("HASH_KEY", KEY)
    project = Project(tmp_path, new_database(engine), new_database(engine))
    create(project.source, "id integer PRIMARY KEY, status text, ssn text UNIQUE", ROWS)
    (tmp_path / "steps.py").write_text(STEPS)
    return project


@pytest.fixture
def watched(people, monkeypatch, caplog):
    """Scans the destination while each run has its staging table, and at the end. It also scans the log."""
    secrets, found = (CANARY, NUMBER, KEY), set()

    def scan(point, *_):
        if point in ("planned", fault_points.Point.AFTER_CHUNK_COMMIT):
            found.update(tables_with(people.destination, *secrets))

    monkeypatch.setattr(fault_points, "listeners", [scan])
    caplog.set_level(logging.DEBUG, "pipelines")
    yield people
    assert found | tables_with(people.destination, *secrets) == set()
    logged = "".join(map(caplog.handler.format, caplog.get_records("call")))
    assert not [secret for secret in secrets if secret in logged]


def narrow_table(project):
    create(project.destination, "id integer PRIMARY KEY, status varchar(4), ssn varchar(64)")


def widen(project):
    kept = rows_of(project.destination)
    project.destination.run("DROP TABLE orders")
    create(project.destination, "id integer PRIMARY KEY, status text, ssn varchar(64)", kept)
