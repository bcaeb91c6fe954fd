"""bulkMerge: which rows and columns it writes, and how it tells keys apart."""

import pytest

from tests.contract.writing import (
    NEW,
    OLD,
    ORDERS,
    counts,
    create,
    insert,
    one_source,
    refill,
    rows_of,
    sql_of,
    to_destinations_where,
    to_postgresql,
    to_sqlite,
)
from tests.support.dialects import DIALECTS, Feature

VERSIONS = "line integer PRIMARY KEY, id integer, status text, changed integer"
BY_LINE = {"column": "line", "rows": 1}


def case_blind(database):
    database.run(sql_of(database).before_case_blind)
    return sql_of(database).case_blind


@one_source
def test_merge_inserts_and_updates_and_deletes_nothing(project, source, destination):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.pipeline(chunking={"rows": 2})

    assert counts(project.sync("incremental")) == (1, 1, 0)
    assert rows_of(destination) == [(1, "old"), *NEW]
    assert destination.staging_tables() == []


@one_source
def test_a_row_that_would_not_change_is_not_written(project, source, destination):
    create(source, rows=[(1, "same"), (2, None), (3, None), (4, ""), (5, "CASE")])
    create(destination, f"id integer, status {case_blind(destination)}")
    insert(destination, [(1, "same"), (2, None), (3, ""), (4, None), (5, "case")])
    create(destination, "id integer", table="written")
    destination.script(sql_of(destination).log_updates)
    project.pipeline()

    assert counts(project.sync("incremental")) == (0, 3, 0)
    assert rows_of(destination, "written") == [(3,), (4,), (5,)]
    assert rows_of(destination) == rows_of(source)


@one_source
@to_postgresql
def test_a_type_without_an_equals_operator_merges(project, source, destination):
    create(source, rows=[(1, '{"a": 1}'), (2, '{"a": 2}')])
    create(destination, "id integer, status json", [(1, '{"a": 1}'), (2, "{}")])
    project.pipeline()

    assert counts(project.sync("incremental")) == (0, 1, 0)


@one_source
def test_update_when_decides_which_rows_are_updated(project, source, destination):
    columns = f'{ORDERS}, "Changed" integer'
    create(source, columns, [(1, "newer", 6), (2, "older", 4), (3, "newer", 6), (4, "first", 1)])
    create(destination, columns, [(1, "kept", 5), (2, "kept", 5), (3, "locked", 5)])
    when = "source.changed >= target.CHANGED AND target.status NOT LIKE 'lock%' -- ours"
    project.pipeline(syncModes={"incremental": {"updateWhen": when}})

    assert counts(project.sync("incremental")) == (1, 1, 0)
    assert rows_of(destination, columns="id, status") == [(1, "newer"), (2, "kept"), (3, "locked"), (4, "first")]


@one_source
@to_sqlite
@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"updateColumns": ["A"]}, [(1, "new", "old"), (2, "new", "new")]),
        ({"excludeFromUpdate": ["A"]}, [(1, "old", "new"), (2, "new", "new")]),
        ({"insertColumns": ["id", "a"]}, [(1, "new", "new"), (2, "new", "default")]),
        ({"updateColumns": []}, [(1, "old", "old"), (2, "new", "new")]),
    ],
    ids=["update", "exclude", "insert", "insert_only"],
)
def test_column_lists(project, source, destination, lists, expected):
    create(source, "id integer, a text, b text", [(1, "new", "new"), (2, "new", "new")])
    create(destination, "id integer, a text, b text DEFAULT 'default'", [(1, "old", "old")])
    project.pipeline(destination=lists)

    project.sync("incremental")
    assert rows_of(destination) == expected


@one_source
def test_merge_with_pre_purge_deletes_missing_keys_and_keeps_local_columns(project, source, destination):
    create(source, rows=NEW)
    create(destination, f"{ORDERS}, note text", [(*row, "ours") for row in OLD])
    project.pipeline(syncModes={"mass": {"destination": {"type": "bulkMerge"}}})

    assert counts(project.sync()) == (1, 1, 1)
    assert rows_of(destination) == [(2, "old", "ours"), (3, "new", "ours"), (4, "new", None)]


def test_a_key_with_null_merged_twice_is_one_row(project, source, destination):
    rows = [(5, 1, "a"), (5, None, "b"), (None, 5, "c"), (None, None, "d")]
    create(source, "id integer, part integer, status text", rows)
    purging = {"mass": {"destination": {"type": "bulkMerge"}}}
    project.pipeline(destination={"matchColumns": ["id", "part"]}, syncModes=purging)

    assert counts(project.sync("incremental")) == (4, 0, 0)
    source.run("UPDATE orders SET status = 'changed' WHERE part IS NULL")
    assert counts(project.sync("incremental")) == (0, 2, 0)
    assert rows_of(destination) == rows_of(source)

    source.run("DELETE FROM orders WHERE id IS NULL AND part = 5")
    assert counts(project.sync()) == (0, 0, 1)
    assert rows_of(destination) == rows_of(source)


@one_source
@pytest.mark.parametrize("mode", ["mass", "incremental"])
def test_the_newer_of_two_rows_in_different_chunks_wins(project, source, destination, mode):
    create(source, VERSIONS, [(1, 9, "older", 9), (2, 9, "newer", 10), (3, 9, "unstamped", None), (4, 8, "only", 1)])
    project.pipeline(chunking=BY_LINE, destination={"newestBy": ["changed"]})

    result = project.sync(mode)
    assert (result.chunks, result.rows_read, result.rows_inserted) == (4, 4, 2)
    assert rows_of(destination, columns="id, status") == [(8, "only"), (9, "newer")]


@one_source
@pytest.mark.parametrize(("newest_by", "advice"), [([], "Set newestBy"), (["changed"], "tie in newestBy")])
def test_differing_rows_with_no_winner_fail_and_name_the_key(project, source, destination, newest_by, advice):
    create(source, VERSIONS, [(1, 9, "one", 1), (2, 9, "other", 1)])
    project.pipeline(chunking=BY_LINE, destination={"newestBy": newest_by})

    message = project.failure("incremental")
    assert "id=9" in message
    assert advice in message
    assert "orders" not in destination.tables()


@one_source
def test_equal_rows_with_one_key_are_one_row(project, source, destination):
    create(source, "id integer, status text", [(9, None), (9, None)])
    project.pipeline()

    project.sync("incremental")
    assert rows_of(destination) == [(9, None)]


@one_source
def test_identity_values_are_kept_and_the_next_one_is_free(project, source, destination):
    create(source, rows=[(3, "changed"), (40, "new")])
    create(destination, f"id integer {sql_of(destination).identity} PRIMARY KEY, status text")
    destination.run("INSERT INTO orders (status) VALUES ('a'), ('b'), ('c')")
    project.pipeline()

    assert counts(project.sync("incremental")) == (1, 1, 0)
    destination.run("INSERT INTO orders (status) VALUES ('next')")
    assert rows_of(destination) == [(1, "a"), (2, "b"), (3, "changed"), (40, "new"), (41, "next")]


@one_source
def test_an_identity_outside_the_key_is_never_updated(project, source, destination):
    create(source, "id integer, code text, status text", [(7, "a", "changed")])
    create(destination, f"id integer {sql_of(destination).identity} PRIMARY KEY, code text, status text")
    destination.run("INSERT INTO orders (code) VALUES ('a')")
    project.pipeline(destination={"matchColumns": ["code"]})

    project.sync("incremental")
    assert rows_of(destination) == [(1, "a", "changed")]


@one_source
def test_a_case_blind_key_takes_upper_and_lower_case_as_one_key(project, source, destination):
    create(source, "id text, changed integer", [("ab", 1), ("AB", 2), ("cd", 1)])
    create(destination, f"id {case_blind(destination)} PRIMARY KEY, changed integer", [("Ab", 0), ("CD", 1)])
    project.pipeline()
    assert "id='ab'" in project.failure("incremental").lower()

    project.pipeline(destination={"newestBy": ["changed"], "onKeyCollision": "merge"})
    assert counts(project.sync("incremental")) == (0, 2, 0)
    assert rows_of(destination) == [("AB", 2), ("cd", 1)]


@pytest.mark.parametrize("source", ["postgresql"], indirect=True)
def test_a_decimal_key_is_one_key_however_many_zeros_end_it(project, source, destination):
    create(source, "id numeric, part integer, status text")
    source.run("INSERT INTO orders VALUES (1.50, NULL, 'old'), (10, 1, 'old'), (2.0, 1, 'old'), (100, 1, 'other')")
    project.pipeline(destination={"matchColumns": ["id", "part"]})
    project.sync()
    source.run("DELETE FROM orders")
    source.run("INSERT INTO orders VALUES (1.5, NULL, 'new'), (10.00, 1, 'new'), (2, 1, 'new'), (1.501, NULL, 'new')")

    assert counts(project.sync("incremental")) == (1, 3, 0)
    assert rows_of(destination, columns="status") == [("new",)] * 4 + [("other",)]


@one_source
@to_destinations_where(lambda engine: DIALECTS[engine].has(Feature.EXACT_TEXT_KEYS))
def test_an_exact_key_keeps_alike_values_apart(project, source, destination):
    create(source, "id text, status text", [("ab", "1"), ("AB", "2"), ("ab ", "3")])
    project.pipeline()

    assert counts(project.sync("incremental")) == (3, 0, 0)
    assert counts(project.sync("incremental")) == (0, 0, 0)


@one_source
@to_sqlite
@pytest.mark.parametrize("resolution", ["REPLACE", "IGNORE"])
def test_a_conflict_clause_cannot_drop_a_row_unseen(project, source, destination, resolution):
    create(source)
    create(destination, f"{ORDERS} UNIQUE ON CONFLICT {resolution}", [(1, "a"), (2, "b")])
    project.pipeline()

    for clash in [(2, "a"), (3, "a")]:
        refill(source, [clash])
        assert "UNIQUE" in project.failure("incremental")
        assert rows_of(destination) == [(1, "a"), (2, "b")]


@one_source
def test_a_unique_violation_names_the_value(project, source, destination):
    create(source)
    create(destination, f"{ORDERS} UNIQUE", [(1, "mine"), (9, "taken")])
    project.pipeline()

    for rows in ([(1, "mine"), (2, "taken")], [(3, "twice"), (4, "twice")]):
        refill(source, rows)
        assert rows[-1][1] in project.failure("incremental")
    assert rows_of(destination) == [(1, "mine"), (9, "taken")]


@one_source
def test_a_foreign_key_violation_names_the_value_and_the_parent(project, source, destination):
    create(source, "id integer, customer integer", [(1, 7), (2, None), (3, 404)])
    create(destination, "id integer PRIMARY KEY", [(7,)], "customers")
    create(destination, "id integer PRIMARY KEY, customer integer REFERENCES customers")
    project.pipeline()

    message = project.failure("incremental")
    assert "404" in message
    assert "customers" in message
    assert rows_of(destination) == []
