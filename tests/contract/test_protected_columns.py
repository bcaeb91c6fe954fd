"""The clear value of a hashed or masked column, and the key, reach no table of the destination, and no log."""

import pickle

import pytest

from pipelines.config import hash_key
from pipelines.errors import ConfigError
from pipelines.monitoring.reports import open_rejects
from pipelines.runs import fault_points
from tests.contract import protection
from tests.contract.protection import (
    BY_SSN,
    CANARY,
    CAST,
    HASH,
    KEY,
    MASK,
    NUMBER,
    OTHER_KEY,
    ROWS,
    hashed,
    narrow_table,
    on_both,
    widen,
)
from tests.contract.writing import create, insert, replay, rows_of, status_of
from tests.support.canaries import tables_with
from tests.support.commands import tablesync
from tests.support.marks import slow_except

engine, people, watched = protection.engine, protection.people, protection.watched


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
