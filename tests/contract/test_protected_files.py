"""The clear value of a protected column in a feed's file reaches no table of the destination, and no log."""

import pytest

from pipelines.errors import ConfigError
from tests.contract import protection
from tests.contract.protection import HASH, KEY, NUMBER, OTHER_KEY, hashed
from tests.contract.writing import rows_of, status_of
from tests.support.marks import slow_except
from tests.support.site import Site

engine, people, watched = protection.engine, protection.people, protection.watched


@pytest.fixture
def feed(watched):
    site = Site(watched.folder, watched.destination)
    destination = {"table": "staff", "matchColumns": ["id"], "onNewColumn": "add"}
    site.change(
        feeds={"staff": {"pattern": "*", "settleSeconds": 0, "destination": destination, "transformers": [HASH]}}
    )
    return site


BAD_FILES = {
    "no header.csv": "canary-one,canary-two\ncanary-three,canary-four\n",
    "no header and a repeated value.csv": "canary-one,canary-one\nx,y\n",
    "an unknown separator.csv": "canary-one^canary-two\ncanary-three^canary-four\n",
    "a renamed column.csv": "id,social\n2,canary-two\n",
    "a field too many.csv": "id,ssn\n2,x\n3,canary-two,x\n",
    "a shifted row.csv": "id,ssn\n2,x\ncanary-two,\n4,y\n",
    "a bad value beside it.csv": "id,ssn\n2,x\nthree,canary-two\n4,y\n",
    "a renamed key.jsonl": '{"id": 2, "social": "canary-two"}\n',
    "cut off.jsonl": '{"id": 2, "ssn": "canary-two\n',
}


@pytest.mark.parametrize("name", slow_except(list(BAD_FILES), "no header.csv"))
def test_a_bad_file_fails_without_its_values(feed, name):
    feed.put("0.csv", "id,SSN\n1,canary-one\n")
    feed.succeed("staff")
    feed.put(name, BAD_FILES[name])
    feed.fail("staff")
    assert rows_of(feed.database, "staff") == [(1, hashed("canary-one"))]
    assert (name, "FAILED") in feed.statuses()


@pytest.mark.slow
def test_a_file_without_a_header_fails_without_its_values_where_a_function_comes_first(feed):
    feed.change(feeds={"staff": {"transformers": [{"type": "python", "function": "steps:same"}, HASH]}})
    feed.put("1.csv", BAD_FILES["no header.csv"])
    assert "has no known column" in feed.fail("staff")


@pytest.mark.slow
def test_a_key_of_json_records_is_protected_in_each_letter_case(feed):
    feed.put("1.jsonl", '{"id": 1, "ssn": "canary-one", "SSN": "canary-two"}\n')
    feed.change(feeds={"staff": {"transformers": [HASH, {"type": "columnRename", "mappings": {"SSN": "other"}}]}})
    feed.succeed("staff")
    assert rows_of(feed.database, "staff") == [(1, hashed("canary-one"), hashed("canary-two"))]


@pytest.mark.slow
def test_a_feed_leaves_its_file_in_the_inbox_under_another_key(feed, monkeypatch):
    feed.put("1.csv", "id,ssn\n1,canary-one\n")
    feed.succeed("staff")
    monkeypatch.setenv("HASH_KEY", OTHER_KEY)
    assert "hash key changed" in status_of(feed, "staff").completeness.reason
    feed.put("2.csv", "id,ssn\n2,canary-two\n")
    assert "hash key changed" in feed.fail("staff")
    monkeypatch.setenv("HASH_KEY", KEY)
    feed.succeed("staff")
    assert len(rows_of(feed.database, "staff")) == 2


@pytest.mark.slow
def test_a_change_feed_protects_its_key_in_upserts_deletes_fixes_and_events(watched, monkeypatch):
    site = Site(watched.folder, watched.destination)
    upsert = {"table": "staff", "fields": {"ssn": "bigint", "grade": "text"}, "key": "ssn", "transformers": [HASH]}
    delete = {"action": "delete", "table": "staff", "fields": {"ssn": "bigint"}}
    feed = {"pattern": "*", "settleSeconds": 0, "file": {"separator": "~"}, "records": {"A": upsert, "D": delete}}
    site.change(feeds={"staff": feed})
    with pytest.raises(ConfigError, match='needs the same hash of "ssn"'):
        site.loaded()
    site.change(feeds={"staff": {"records": {"D": {"transformers": [HASH]}}}})
    for number, text in enumerate([f"A~{NUMBER}1~x\nA~{NUMBER}2~y\n", f"D~{NUMBER}1\n"]):
        site.put(f"{number}.dat", text)
        site.succeed("staff")
    assert rows_of(site.database, "staff") == [(hashed(f"{NUMBER}2"), "y")]

    site.put("2.dat", f"A~{NUMBER}3~z\n")
    monkeypatch.setenv("HASH_KEY", OTHER_KEY)
    assert "hash key changed" in site.fail("staff")
    assert "hash key changed" in status_of(site, "staff").completeness.reason
    monkeypatch.setenv("HASH_KEY", KEY)
    site.succeed("staff")
    site.put("3.dat", "A,canary-one,x\n")
    assert "unknown record type" in site.fail("staff")
    (site.folder / "fixes.csv").write_text(f"table,key,field,value\nstaff,{NUMBER}2,grade,w\n")
    site.change(feeds={"staff": {"fixes": "fixes.csv"}})
    assert "Write its hash" in site.fail("staff")
