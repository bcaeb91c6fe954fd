"""A verify or a repair records every differing row with its values, within its limits, and hides what it must."""

import pytest

from pipelines.destinations import diff_listing
from pipelines.ledger import ledger_for
from pipelines.ledger.differences import KEPT_RUNS, DifferenceFilter, DifferingRow
from tests.contract.checking import STAMPED, WINDOWED, days_ago, loaded, numbered
from tests.contract.writing import insert, one_source

KEYLESS = {"destination": {"matchColumns": []}, "syncModes": {"incremental": {"destination": {"type": "bulkImport"}}}}
pytestmark = one_source


def recorded(project, result=None, **wanted):
    result = result or project.sync("verify")
    with ledger_for(project.loaded(), "cache").reading() as tx:
        return list(tx.ledger.differences.read(result.run_id, DifferenceFilter(**wanted), 1000).values())


def changed(key, source, table, pending=False):
    return DifferingRow("different", key, pending, ["status"], {"status": source}, {"status": table})


def test_a_repair_records_each_row_as_it_was_before(project, destination):
    loaded(project, rows=numbered(30))
    destination.run("DELETE FROM orders WHERE id = 2")
    destination.run("UPDATE orders SET status = CASE id WHEN 3 THEN NULL WHEN 4 THEN '' ELSE 'Ö\"_ ' END WHERE id > 2")
    insert(destination, [(77, "stray")])
    repair = project.sync("repair")
    assert recorded(project, repair) == [
        DifferingRow("missing", {"id": "2"}, columns=[], source={"status": "order 2"}),
        DifferingRow("extra", {"id": "77"}, columns=[], table={"status": "stray"}),
        changed({"id": "3"}, "order 3", None),
        changed({"id": "4"}, "order 4", ""),
        *(changed({"id": str(n)}, f"order {n}", 'Ö"_ ') for n in range(5, 31)),
    ]
    counts = [len(recorded(project, repair, search=text)) for text in ('ö"_', "%", "_", "[", "ID=77")]
    assert counts == [26, 0, 26, 0, 1]
    assert [len(recorded(project, repair, column=name)) for name in ("status", "stat")] == [28, 0]
    assert recorded(project) == []


@pytest.mark.slow
def test_composite_keys_with_nulls_and_doubled_keys(project, destination):
    destination.run("CREATE TABLE orders (a integer, b text, status text)")
    rows = [(1, None, "one"), (1, "x", "two"), (None, None, "three")]
    loaded(project, "a integer, b text, status text", rows, destination={"matchColumns": ["a", "b"]})
    destination.run("UPDATE orders SET status = 'wrong' WHERE b IS NULL")
    insert(destination, [(1, "x", "copy"), (None, "y", "stray"), (None, "y", "stray")])
    found = [(row.kind, *row.key.values(), row.source.get("status"), row.table["status"]) for row in recorded(project)]
    assert sorted(found, key=str) == [
        ("different", "1", "x", "two", "copy"),
        ("different", "1", None, "one", "wrong"),
        ("different", None, None, "three", "wrong"),
        ("doubled", "1", "x", None, "copy"),
        ("doubled", "1", "x", None, "two"),
        *[("extra", None, "y", None, "stray")] * 2,
    ]


def test_a_table_with_no_key_lists_whole_rows(project, destination):
    loaded(project, "id integer, status text", [(1, "a"), (2, "b"), (2, "b")], **KEYLESS)
    destination.run("DELETE FROM orders WHERE id = 2")
    insert(destination, [(3, None)])
    assert recorded(project) == [
        DifferingRow("missing", {}, False, [], {"id": "2", "status": "b"}, note="2 copies of this row are missing."),
        DifferingRow("extra", {}, False, [], table={"id": "3", "status": None}),
    ]


@pytest.mark.slow
def test_pending_rows_follow_the_wrong_ones_and_unfit_rows_have_their_reason(project, source, destination):
    destination.run("CREATE TABLE orders (id integer PRIMARY KEY, status varchar(3), changed timestamp)")
    loaded(
        project,
        STAMPED,
        [(n, "a", days_ago(5)) for n in (1, 2, 3)],
        source=WINDOWED,
    )
    source.run("UPDATE orders SET status = 'new', changed = '2999-01-01 00:00:00' WHERE id = 1")
    source.run("UPDATE orders SET status = CASE id WHEN 2 THEN 'b' ELSE 'too long' END WHERE id > 1")
    rows = recorded(project)
    assert [(row.key["id"], row.pending) for row in rows[:2]] == [("2", False), ("1", True)]
    if destination.url.startswith("postgresql"):
        assert (rows[2].kind, rows[2].columns, "'too long'" in rows[2].note) == ("unfit", ["status"], True)


@pytest.mark.slow
def test_a_repair_records_fewer_rows_than_a_verify_and_fixes_all(project, destination, monkeypatch):
    monkeypatch.setattr(diff_listing, "MOST_ROWS", 20)
    loaded(project)
    destination.run("UPDATE orders SET status = 'x'")
    verify, repair = (project.sync(mode).differences for mode in ("verify", "repair"))
    assert (verify.recorded, repair.recorded, repair.different, repair.remaining) == (10, 2, 10, 0)
    assert repair.limits == ("Only the first 2 different rows were recorded.",)


def test_each_limit_is_kept_and_named(project, destination, monkeypatch):
    for name, limit in {"MOST_ROWS": 5, "MOST_CHARACTERS": 60, "LONGEST_VALUE": 7, "_VALUES_PER_READ": 4}.items():
        monkeypatch.setattr(diff_listing, name, limit)
    loaded(project, rows=numbered(12))
    destination.run("DELETE FROM orders WHERE id < 10")
    destination.run("UPDATE orders SET status = 'x' WHERE id = 10")
    result = project.sync("verify")
    *missing, different = recorded(project, result)
    assert [row.key["id"] for row in missing] == list("12345")
    assert [bool(row.source) for row in missing] == [True, True, False, False, False]
    assert (different.source, different.note) == ({"status": "order 1"}, "A value is cut after 7 characters.")
    assert (result.differences.missing, len(result.differences.limits)) == (9, 3)


@pytest.mark.parametrize("keys", [{}, KEYLESS], ids=["keyed", "keyless"])
@pytest.mark.parametrize(
    "privacy",
    [{"keepRejected": "keys"}, {"transformers": [{"type": "hash", "columns": ["id", "status"], "key": "k" * 16}]}],
    ids=["keys", "hash"],
)
def test_a_clear_value_in_the_table_stays_out_of_the_ledger(project, destination, keys, privacy):
    loaded(project, "id text PRIMARY KEY, status text", [("a", "b")], **keys, **privacy)
    destination.run("UPDATE orders SET status = 'secret'")
    insert(destination, [("secret" if "transformers" in privacy else "c", "secret")])
    assert len(recorded(project)) >= 2
    stored = [destination.run(f"SELECT * FROM tablesync_{name}") for name in ("differences", "runs")]
    assert "secret" not in str(stored)


@pytest.mark.slow
def test_only_the_last_verifies_keep_their_rows_and_a_pruned_run_takes_its_rows_along(project, destination):
    loaded(project)
    insert(destination, [(77, "stray")])
    results = [project.sync("verify") for _ in range(KEPT_RUNS + 1)]
    assert [len(recorded(project, result)) for result in results] == [0, 1, 1, 1]
    destination.run("UPDATE tablesync_runs SET ended_at = '2020-01-01 00:00:00'")
    project.change(settings={"historyRuns": 1})
    project.sync()
    assert [len(recorded(project, result)) for result in results] == [0, 0, 0, 1]


@pytest.mark.slow
def test_a_table_of_1500_columns(project, destination):
    names = [f"c{number}" for number in range(1500)]
    columns = f"id integer PRIMARY KEY, {', '.join(f'{name} smallint' for name in names)}"
    destination.run(f"CREATE TABLE orders ({columns})")
    loaded(project, columns, [(1, *[1] * 1500), (2, *[1] * 1500)])
    destination.run("UPDATE orders SET c0 = 2, c1499 = NULL")
    destination.run("DELETE FROM orders WHERE id = 2")
    missing, different = recorded(project)
    assert (missing.source, different.table) == (dict.fromkeys(names, "1"), {"c0": "2", "c1499": None})
