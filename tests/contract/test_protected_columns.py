"""The clear value of a hashed or masked column, and the key, reach no table of the destination, and no log."""

import hmac
import logging
import pickle

import pytest

from pipelines.config import hash_key
from pipelines.errors import ConfigError
from pipelines.monitoring.reports import open_rejects
from pipelines.operations.retry import replay_request
from pipelines.runs import fault_points
from tests.contract.writing import create, execute, insert, rows_of, status_of
from tests.support.canaries import tables_with
from tests.support.commands import tablesync
from tests.support.marks import slow_except
from tests.support.project import Project
from tests.support.site import Site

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


def replay(project):
    return execute(project, replay_request("Orders"))


@on_both
def test_the_scan_finds_an_unprotected_value_wherever_it_is_packed(people, monkeypatch):
    narrow_table(people)
    changes = {"source": {"changes": {"type": "checksum"}}, "destination": BY_SSN}
    people.pipeline(maxRejected=1, chunking={"column": "ssn", "rows": 1}, **changes)
    during = set()
    scan = lambda point, *_: point == "planned" and during.update(tables_with(people.destination, CANARY))  # noqa: E731
    monkeypatch.setattr(fault_points, "listeners", [scan])
    people.sync()
    assert "tablesync_jobs" in during
    assert {"orders", "tablesync_rejects", "tablesync_checksum_pages"} <= tables_with(people.destination, CANARY)


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_value_has_one_hash_whatever_its_type(people):
    forms = {
        "123::integer": "123",
        "123.00::numeric(8,2)": "123",
        "-0.50::numeric": "-0.5",
        "123::float8": "123",
        "'123'::char(8)": "123",
        "'123 '::varchar(8)": "123 ",
        "''::text": "",
        "'Zoë'::text": "Zoë",
        "true": "true",
        "date '1980-02-03'": "1980-02-03",
        "timestamp '1980-02-03'": "1980-02-03",
        "timestamp '1980-02-03 04:05:06.5'": "1980-02-03 04:05:06.500000",
        "timestamptz '1980-02-03 04:05:06+01'": "1980-02-03 03:05:06+00:00",
        "time '04:05'": "04:05:00",
        "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "decode('00ff', 'hex')": b"\0\xff",
        "NULL::date": None,
    }
    columns = {f"c{number}": form for number, form in enumerate(forms)}
    query = "SELECT 1 AS id, " + ", ".join(f"{form} AS {name}" for name, form in columns.items())
    people.pipeline(query=query, transformers=[HASH | {"columns": list(columns)}])
    people.sync()
    assert rows_of(people.destination) == [(1, *(None if text is None else hashed(text) for text in forms.values()))]
    lengths = "SELECT DISTINCT character_maximum_length FROM information_schema.columns WHERE column_name = 'c0'"
    assert people.destination.run(lengths) == [(64,)]


def test_values_of_sqlite_without_a_type_have_the_same_hashes(people):
    people.source.script("CREATE TABLE t (id integer, ssn); INSERT INTO t VALUES (1, 123), (2, 123.0), (3, '123')")
    people.pipeline(query="SELECT * FROM t", transformers=[HASH])
    people.sync()
    assert {value for _, value in rows_of(people.destination)} == {hashed("123")}


def test_mask_keeps_the_end_only_of_a_long_value(people):
    people.source.run("DELETE FROM orders")
    insert(people.source, [(1, "a", "12345678"), (2, "", "1234567"), (3, None, "1234    "), (4, "b", None)])
    people.pipeline(transformers=[MASK | {"keepLast": 4}, {"type": "mask", "columns": "status", "text": "x"}])
    people.sync()
    assert rows_of(people.destination) == [(1, "x", "***5678"), (2, "x", "***"), (3, None, "***"), (4, "x", None)]


@on_both
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([MASK], "***"),
        ([HASH, {"type": "python", "function": "steps:same"}], hashed("canary-two")),
        (
            [
                {"type": "trim"},
                {"type": "columnRename", "mappings": {"ssn": "n"}},
                HASH | {"columns": "N"},
                {"type": "columnRename", "mappings": {"n": "ssn"}},
            ],
            hashed("canary-two"),
        ),
    ],
    ids=["mask", "before a function", "trimmed and renamed"],
)
def test_a_rejected_row_is_replayed_with_its_value_protected_once(watched, steps, expected):
    narrow_table(watched)
    watched.pipeline(transformers=steps, maxRejected=1)
    assert watched.sync().rows_rejected == 1
    assert replay(watched).rows_rejected == 1
    [(_, row)] = open_rejects(watched.loaded(), "Orders", None)
    assert sorted(row.values()) == sorted(["2", "CLOSED", expected])
    widen(watched)
    assert replay(watched).error is None
    assert rows_of(watched.destination)[1:] == [(2, "CLOSED", expected), (3, "ok", None)]


@on_both
def test_a_protected_value_that_is_at_fault_stays_rejected_and_holds_no_other_row_back(watched):
    narrow_table(watched)
    watched.source.run(f"UPDATE orders SET ssn = '{NUMBER}' WHERE id = 2")
    watched.pipeline(transformers=[CAST, HASH])
    assert 'column "ssn" holds a hidden value' in watched.failure()
    watched.pipeline(transformers=[CAST, HASH], maxRejected=2)
    watched.sync()
    widen(watched)
    assert replay(watched).rows_rejected == 1
    assert rows_of(watched.destination) == [(2, "CLOSED", hashed(NUMBER)), (3, "ok", None)]
    [(reject, _)] = open_rejects(watched.loaded(), "Orders", None)
    assert "Read the row from the source again" in reject.reason
    watched.pipeline(transformers=[CAST | {"onInvalid": "null"}, HASH])
    assert watched.sync().values_nulled == 1


@pytest.mark.slow
def test_a_stored_hash_is_not_replayed_once_the_steps_before_it_have_changed(watched):
    narrow_table(watched)
    watched.pipeline(transformers=[HASH], maxRejected=1)
    watched.sync()
    widen(watched)
    watched.pipeline(transformers=[{"type": "trim"}, HASH], maxRejected=1)
    assert replay(watched).rows_rejected == 1


@on_both
def test_a_hashed_key_is_merged_verified_repaired_and_deleted(watched):
    source, destination = watched.source, watched.destination
    source.run("DELETE FROM orders WHERE id = 3")
    watched.pipeline(transformers=[HASH], destination=BY_SSN, chunking={"rows": 1}, events=True, history=True)
    watched.sync()
    source.run("UPDATE orders SET status = 'new' WHERE id = 1")
    assert hashed("canary-one") in repr(watched.sync("verify"))
    assert watched.sync("incremental").rows_updated == 1
    source.run("DELETE FROM orders WHERE id = 2")
    assert watched.sync("deletes").rows_deleted == 1
    destination.run("UPDATE orders SET status = 'edited'")
    watched.sync("repair")
    assert rows_of(destination) == [(1, "new", hashed("canary-one"))]
    watched.pipeline(
        query="SELECT * FROM orders UNION ALL SELECT 9, status, ssn FROM orders",
        transformers=[HASH],
        destination=BY_SSN,
    )
    assert hashed("canary-one") in watched.failure("incremental")


@on_both
@pytest.mark.slow
def test_checksum_follows_a_hashed_column_that_is_not_the_key(watched):
    watched.pipeline(transformers=[HASH], source={"changes": {"type": "checksum"}})
    watched.sync()
    watched.source.run("UPDATE orders SET ssn = 'canary-new' WHERE id = 3")
    watched.sync("incremental")
    assert rows_of(watched.destination)[2] == (3, "ok", hashed("canary-new"))


LOOKUP = {"type": "lookup", "connection": "erp", "table": "ages", "on": {"ssn": "ssn"}, "take": {"age": "age"}}
RENAMED = [{"type": "python", "function": "steps:renamed"}, HASH | {"columns": "number"}]
FAILURES = {
    "a typo": ({"transformers": [HASH | {"columns": "snn"}]}, 'hash names column "snn"'),
    "chunks": ({"chunking": {"column": "SSN", "rows": 1}}, "would store the chunks' bounds"),
    "chunks before a function": ({"transformers": RENAMED, "chunking": {"column": "ssn"}}, "chunks' bounds"),
    "a cursor": ({"source": {"changes": {"type": "cursor", "column": "ssn"}}}, "would store its greatest value"),
    "checksum": ({"source": {"changes": {"type": "checksum"}}, "destination": BY_SSN}, "each key for checksum"),
    "a masked key": ({"transformers": [MASK], "destination": BY_SSN}, "Use hash"),
    "newestBy": ({"destination": {"newestBy": ["ssn"]}}, "does not keep the order"),
    "a function": ({"transformers": [{"type": "python", "function": "steps:parse"}, HASH]}, "ValueError (steps.py"),
    "a lookup's miss": ({"transformers": [LOOKUP, HASH]}, "no row for ssn=a hidden value"),
    "a check": ({"checks": [{"type": "sql", "query": "SELECT * FROM orders"}]}, hashed("canary-one")[:20]),
}


@on_both
@pytest.mark.parametrize("cause", slow_except(list(FAILURES), "chunks"))
def test_a_failure_quotes_no_clear_value(watched, cause):
    options, message = FAILURES[cause]
    create(watched.source, "ssn text, age integer", [("canary-one", 30)], "ages")
    watched.pipeline(**{"transformers": [HASH], **options})
    assert message in watched.failure()


@on_both
def test_the_error_of_a_source_is_left_out_unless_it_quotes_only_the_query(watched, engine):
    failing = "CAST(ssn AS integer)" if engine == "postgresql" else "json_extract('{}', ssn)"
    watched.pipeline(query=f"SELECT id, {failing} AS ssn FROM orders", transformers=[HASH])
    assert "left out, as it may quote a protected value" in watched.failure()
    watched.pipeline(query="SELECT id, snn FROM orders", transformers=[HASH])
    assert "snn" in watched.failure()


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer", [(400, {}, "canary-one is locked"), {"data": [], "errors": ["canary-one is locked"]}]
)
def test_the_error_of_a_service_is_left_out(watched, web, answer):
    watched.pipeline(transformers=[HASH])
    watched.config["pipelines"]["Orders"]["source"] = {
        "type": "rest",
        "url": web(lambda _: answer).url,
        "records": "data",
    }
    watched.save()
    assert "left out, as it may quote a protected value" in watched.failure()


def test_an_unexpected_exception_loses_its_text(watched):
    def fail(point, *_):
        if point == fault_points.Point.CHUNK_WRITTEN:
            raise KeyError(ROWS[0][2])

    fault_points.listeners.append(fail)
    watched.pipeline(transformers=[HASH])
    assert "Unexpected KeyError" in watched.failure()


@pytest.mark.parametrize("key", slow_except([KEY, f"${{UNSET_KEY:-{KEY}}}", "${file:key.txt}"], KEY))
def test_a_key_is_not_stored_however_it_is_written(watched, key, monkeypatch):
    (watched.folder / "key.txt").write_text(f"{KEY}\n")
    watched.pipeline(transformers=[HASH])
    watched.sync()
    watched.pipeline(transformers=[HASH | {"key": key}])
    watched.sync("incremental")
    assert rows_of(watched.destination)[0][2] == hashed("canary-one")
    assert status_of(watched).completeness.reason is None

    # A spawned process is handed the config, and does not load it.
    step = watched.loaded().pipelines["Orders"].transformers[0]
    sent, stored = pickle.dumps(step), step.model_dump()["key"]
    monkeypatch.setattr(hash_key, "_written_keys", set())
    pickle.loads(sent)
    assert hash_key.key_of(stored, watched.folder) == KEY


def test_a_short_key_is_refused_and_not_quoted(people, monkeypatch):
    people.pipeline(transformers=[HASH | {"key": int(NUMBER * 2)}])
    with pytest.raises(ConfigError) as refusal:
        people.loaded()
    assert NUMBER not in str(refusal.value)
    people.pipeline(transformers=[HASH | {"key": "hunter2"}])
    with pytest.raises(ConfigError, match="fewer than 16 characters") as refusal:
        people.loaded()
    assert "hunter2" not in str(refusal.value)
    people.pipeline(transformers=[HASH])
    for key, message in (("hunter2", "fewer than 16 characters"), ("", "needs HASH_KEY")):
        monkeypatch.setenv("HASH_KEY", key)
        assert message in people.failure()


def test_a_key_that_changes_between_chunks_fails_the_run(people, monkeypatch):
    def rotate(point, *_):
        if point == "planned":
            monkeypatch.setenv("HASH_KEY", OTHER_KEY)

    monkeypatch.setattr(fault_points, "listeners", [rotate])
    people.pipeline(transformers=[HASH], chunking={"rows": 1})
    assert "is not the one with which the run was planned" in people.failure()


@on_both
def test_under_another_key_nothing_but_a_refresh_touches_the_table(people, monkeypatch):
    people.pipeline(transformers=[HASH], destination=BY_SSN)
    people.sync()
    before = rows_of(people.destination)
    monkeypatch.setenv("HASH_KEY", OTHER_KEY)
    assert "hash key changed" in status_of(people).completeness.reason
    for mode in ("incremental", "deletes", "repair"):
        assert "run `tablesync sync Orders --mode mass`" in people.failure(mode)
    people.pipeline(transformers=[HASH], destination=BY_SSN, syncModes={"mass": {"prePurge": False}})
    assert "empty the table" in people.failure()
    assert rows_of(people.destination) == before
    people.pipeline(transformers=[HASH], destination=BY_SSN, onDefinitionChange="reload")
    people.sync("incremental")
    assert rows_of(people.destination)[0][2] == hashed("canary-one", OTHER_KEY)
    assert status_of(people).completeness.reason is None


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_copy_in_the_place_of_the_table_still_has_the_old_key(people, monkeypatch):
    people.pipeline(transformers=[HASH], destination=BY_SSN)
    people.sync()
    people.destination.script("CREATE TABLE t AS TABLE orders; DROP TABLE orders; ALTER TABLE t RENAME TO orders")
    monkeypatch.setenv("HASH_KEY", OTHER_KEY)
    assert "hash key changed" in people.failure("incremental")
    people.destination.run("DELETE FROM orders")
    assert people.sync("incremental").rows_inserted == 3


@on_both
def test_the_refresh_after_adding_hash_keeps_no_clear_row_in_place_of_a_rejected_one(people):
    narrow_table(people)
    people.pipeline(maxRejected=2)
    people.sync()
    people.source.run("UPDATE orders SET status = 'CLOSED' WHERE id = 1")
    people.pipeline(transformers=[HASH], maxRejected=2)
    assert "protected columns changed" in status_of(people).completeness.reason
    assert "protected columns changed" in people.failure("incremental")
    people.sync()
    assert tables_with(people.destination, CANARY) == set()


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


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["postgresql"])
def test_the_log_follows_a_hashed_key_in_a_group(watched):
    create(
        watched.source, "ssn text PRIMARY KEY, grade text", [(f"canary-{grade}", grade) for grade in "abcd"], "staff"
    )
    source = {"connection": "erp", "table": "staff", "changes": {"type": "log"}}
    staff = {"source": source, "transformers": [HASH], "destination": {"table": "staff", **BY_SSN}}
    watched.pipeline(transformers=[HASH])
    watched.change(pipelines={"Staff": staff}, groups={"hr": {"pipelines": ["Staff", "Orders"]}})
    watched.sync("incremental", "hr")
    watched.source.script("DELETE FROM staff WHERE grade = 'a'; UPDATE staff SET ssn = 'canary-new' WHERE grade = 'b'")
    assert watched.sync("incremental", "hr").tables["Staff"].rows_deleted == 2
    expected = {(hashed("canary-new"), "b"), (hashed("canary-c"), "c"), (hashed("canary-d"), "d")}
    assert set(rows_of(watched.destination, "staff")) == expected
    watched.pipeline(query="SELECT id, status, CAST(ssn AS integer) AS ssn FROM orders", transformers=[HASH])
    assert "InvalidTextRepresentation" in watched.failure("incremental", "hr")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["postgresql"])
def test_the_command_prints_no_clear_value(watched):
    narrow_table(watched)
    watched.pipeline(transformers=[HASH | {"key": KEY}], maxRejected=1, chunking={"rows": 1})
    commands = [
        "check --connect",
        "plan Orders",
        "sync Orders --local",
        "rejects Orders --json",
        "history Orders --json",
    ]
    printed = str([tablesync(watched.folder, *command.split()) for command in commands])
    assert hashed("canary-two")[:20] in printed
    assert CANARY not in printed
    assert KEY not in printed
