"""Workers get a key that is written in the config from their own copy of it, and never from the ledger."""

import hmac

import pytest

from tests.support.canaries import tables_with

KEY = "correct-horse-battery-staple"


@pytest.mark.slow
def test_workers_hash_with_a_written_key_that_nothing_stores(fleet, project):
    query = "SELECT id, 'can' || 'ary' || id AS ssn FROM orders"
    steps = [{"type": "hash", "columns": "ssn", "key": KEY}]
    project.pipeline(query=query, chunking={"column": "id", "rows": 10}, transformers=steps)
    fleet.command("sync", "Orders", "--mode", "mass").end(0)
    [run] = fleet.runs(project)
    assert (run.status, run.chunks, run.is_local) == ("succeeded", 4, False)
    expected = hmac.new(KEY.encode(), b"canary40", "sha256").hexdigest()
    assert project.destination.one("SELECT ssn FROM orders WHERE id = 40") == expected
    assert tables_with(project.destination, "canary", KEY) == set()
    assert KEY not in fleet.log()
    assert "canary" not in fleet.log()
