"""verify finds every difference and no other, and repair fixes just those."""

import pytest

from pipelines.errors import UsageError
from pipelines.monitoring.status import statuses
from tests.contract.checking import STAMPED, WINDOWED, days_ago, loaded, numbered, samples, tally, verify
from tests.contract.writing import counts, create, insert, mark_of, one_source, rows_of, to_postgresql

from_postgresql = pytest.mark.parametrize("source", ["postgresql"], indirect=True)
KEYLESS = {"destination": {"matchColumns": []}, "syncModes": {"incremental": {"destination": {"type": "bulkImport"}}}}
PROBES = "id integer PRIMARY KEY, first text, second text, amount numeric(30,10), at timestamp, ratio double precision"
PROBE = ("a", "", "12345678901234567890.0123456789", "2026-03-01 10:00:00.000001", 0.1)


def damage(database):
    database.run("DELETE FROM orders WHERE id = 2")
    database.run("UPDATE orders SET status = 'wrong' WHERE id = 5")
    insert(database, [(77, "stray")])


def state(project):
    return statuses(project.loaded(), ["Orders"])[0].state


def test_it_names_what_is_missing_extra_and_different_and_repair_fixes_just_that(project, source, destination):
    loaded(project, chunking={"rows": 3})
    mark = mark_of(project)
    assert (verify(project).total, state(project)) == (0, "succeeded")
    damage(destination)
    damaged = rows_of(destination)

    found = verify(project)
    assert samples(found) == [("missing", 2), ("extra", 77), ("different", 5, "status")]
    assert (tally(found), found.columns) == ((1, 1, 1), {"status": 1})
    assert (rows_of(destination), state(project)) == (damaged, "differs")

    repair = project.sync("repair")
    assert (counts(repair), tally(repair.differences), repair.differences.remaining) == ((1, 1, 1), (1, 1, 1), 0)
    assert rows_of(destination) == rows_of(source)
    assert (mark_of(project), state(project)) == (mark, "succeeded")


@from_postgresql
@pytest.mark.parametrize("keys", [{}, KEYLESS], ids=["keyed", "keyless"])
def test_the_smallest_changes_are_found(project, source, destination, keys):
    changes = {
        "second = NULL": ["second"],
        "first = second, second = first": ["first", "second"],
        "first = 'A'": ["first"],
        "first = 'a '": ["first"],
        "amount = '12345678901234567890.0123456788'": ["amount"],
        "at = '2026-03-01 10:00:00.000002'": ["at"],
        "ratio = 0.10000000000000002": ["ratio"],
    }
    loaded(project, PROBES, [(number, *PROBE) for number in range(len(changes) + 1)], **keys)
    assert verify(project).total == 0
    for number, change in enumerate(changes):
        destination.run(f"UPDATE orders SET {change} WHERE id = {number}")

    found = verify(project)
    if keys:
        assert tally(found) == (len(changes), len(changes), 0)
    else:
        assert samples(found) == [("different", number, *columns) for number, columns in enumerate(changes.values())]


@one_source
def test_values_swapped_between_two_rows_are_found(project, destination):
    loaded(project)
    destination.run("UPDATE orders SET status = CASE id WHEN 3 THEN 'order 4' ELSE 'order 3' END WHERE id IN (3, 4)")
    assert samples(verify(project)) == [("different", 3, "status"), ("different", 4, "status")]


@pytest.mark.slow
@from_postgresql
@to_postgresql
def test_one_changed_digit_in_a_million_rows_is_found(project, source, destination):
    source.script(
        "CREATE TABLE orders AS SELECT id, (id * 1.000001)::numeric(18,6) amount FROM generate_series(1, 1000000) id;"
        "ALTER TABLE orders ADD PRIMARY KEY (id)"
    )
    project.pipeline()
    project.sync()
    destination.run("UPDATE orders SET amount = amount + 0.000001 WHERE id = 731942")

    result = project.sync("verify")
    assert (result.chunks, result.rows_read) == (4, 1_000_000)
    assert (result.differences.total, samples(result.differences)) == (1, [("different", 731942, "amount")])


@one_source
def test_it_compares_what_the_transformers_give(project, destination):
    steps = [{"type": "jdeDate", "columns": ["day"]}, {"type": "columnRename", "mappings": {"doco": "id"}}]
    loaded(project, "doco integer PRIMARY KEY, day integer", [(1, 124366), (2, 0)], transformers=steps)
    assert verify(project).total == 0
    destination.run("UPDATE orders SET day = '2024-12-30' WHERE id = 1")
    assert samples(verify(project)) == [("different", 1, "day")]


@one_source
def test_columns_that_are_not_synced_are_left_out_and_left_alone(project, destination):
    columns = "id integer PRIMARY KEY, status text, created text, scripted text"
    create(destination, f"{columns}, own text")
    modes = {"verify": {"ignoreColumns": ["Scripted"]}}
    loaded(project, columns, [(1, "a", "b", "c")], destination={"excludeFromUpdate": ["created"]}, syncModes=modes)
    destination.run("UPDATE orders SET created = 'x', scripted = 'y', own = 'z'")
    found = verify(project)
    assert (found.total, found.not_compared) == (0, ("created", "scripted", "own"))

    destination.run("UPDATE orders SET status = 'wrong'")
    project.sync("repair")
    assert rows_of(destination) == [(1, "a", "x", "y", "z")]
    project.change(pipelines={"Orders": {"syncModes": {"verify": {"ignoreColumns": ["scriptd"]}}}})
    assert 'Did you mean "scripted"?' in project.failure("verify")


def test_rows_that_changed_since_the_last_run_are_told_from_damage(project, source, destination):
    rows = [(number, "old", days_ago(9)) for number in range(1, 5)]
    loaded(project, STAMPED, rows, source=WINDOWED, syncModes={"incremental": {"minDtOffset": "-01:00:00"}})
    source.run("UPDATE orders SET status = 'new', changed = :now WHERE id = 1", now=days_ago(0))
    insert(source, [(5, "new", days_ago(0))])
    found = verify(project)
    assert (tally(found), found.pending, state(project)) == ((1, 0, 1), 2, "succeeded")

    destination.run("UPDATE orders SET status = 'wrong' WHERE id = 3")
    found = verify(project)
    assert [(sample.key["id"], sample.pending) for sample in found.samples] == [(5, True), (3, False), (1, True)]
    project.sync("incremental")
    found = verify(project)
    assert (samples(found), found.pending, state(project)) == ([("different", 3, "status")], 0, "differs")
    project.sync()
    assert state(project) == "succeeded"


def test_a_row_outside_the_mass_window_is_extra_only_if_it_left_the_source(project, source, destination):
    loaded(project, STAMPED, [(1, "a", days_ago(40)), (2, "a", days_ago(40)), (3, "a", days_ago(1))], source=WINDOWED)
    project.change(pipelines={"Orders": {"syncModes": {"mass": {"minDtOffset": "-30.00:00:00"}}}})
    insert(source, [(4, "never loaded", days_ago(40))])
    source.run("DELETE FROM orders WHERE id = 2")

    result = project.sync("repair")
    assert (samples(result.differences), result.rows_read) == ([("extra", 2)], 1)
    assert rows_of(destination, columns="id") == [(1,), (3,)]


@one_source
def test_keys_with_nulls_and_doubled_keys(project, source, destination):
    columns, rows = (
        "id integer, part text, status text",
        [(1, None, "a"), (1, "x", "a"), (None, None, "a"), (2, "x", "a")],
    )
    create(destination, columns)
    loaded(project, columns, rows, destination={"matchColumns": ["id", "part"]})
    assert verify(project).total == 0
    insert(destination, [(1, None, "a"), (1, None, "a"), (None, "stray", "a")])
    destination.run("UPDATE orders SET status = 'b' WHERE id IS NULL AND part IS NULL")

    found = verify(project, "repair")
    assert (tally(found), found.remaining) == ((0, 3, 1), 0)
    assert set(samples(found)) == {("extra", None, "stray"), ("doubled", 1, None), ("different", None, None, "status")}
    assert rows_of(destination) == rows_of(source)


@one_source
def test_without_a_key_each_row_must_be_there_as_often_as_in_the_source(project, destination):
    loaded(project, "id integer, status text", [(1, "a"), (1, "a"), (2, None), (3, "c")], **KEYLESS)
    assert verify(project).total == 0
    destination.run("DELETE FROM orders WHERE id = 1")
    insert(destination, [(2, None)])

    found = verify(project)
    assert (tally(found), samples(found)) == ((2, 1, 0), [("missing", 1, "a"), ("extra", 2, None)])
    with pytest.raises(UsageError, match="repair goes by key"):
        project.builder("repair").build()


@one_source
def test_a_row_that_does_not_fit_is_a_difference_until_a_load_has_set_it_aside(project, source, destination):
    create(destination, "id integer PRIMARY KEY, status varchar(8)")
    loaded(project, maxRejected=1)
    source.run("UPDATE orders SET status = 'far too long' WHERE id = 4")
    found = verify(project, "repair")
    assert (tally(found), found.unfit, found.remaining, samples(found)) == ((0, 0, 0), 1, 1, [("unfit", 4)])
    assert statuses(project.loaded(), ["Orders"])[0].open_rejects == 0

    project.sync("incremental")
    found = verify(project)
    assert (found.total, "1 open reject" in found.notes[0]) == (0, True)
    source.run("UPDATE orders SET status = 'short' WHERE id = 4")
    project.sync("repair")
    assert statuses(project.loaded(), ["Orders"])[0].open_rejects == 0


@one_source
def test_a_repair_that_fails_changes_nothing_and_verify_runs_no_scripts(project, destination):
    loaded(project)
    damage(destination)
    damaged = rows_of(destination)
    project.change(pipelines={"Orders": {"postScripts": ["SELECT * FROM nowhere"]}})

    assert verify(project).total == 3
    assert "postScripts.0" in project.failure("repair")
    project.pipeline(preScripts=["DELETE FROM orders WHERE id = 1"])
    assert "preScripts remove rows" in project.failure("repair")
    assert (rows_of(destination), destination.staging_tables(), state(project)) == (damaged, [], "check failed")


@one_source
def test_a_repair_says_what_it_could_not_fix(project, destination):
    loaded(project, postScripts=["UPDATE orders SET status = 'scripted' WHERE id = 1"])
    assert verify(project, "repair").remaining == 1


@one_source
def test_the_rows_of_another_pipeline_are_not_extra(project, source, destination):
    create(source, rows=numbered(4))
    for name, part in (("Orders", "id < 3"), ("Others", "id >= 3")):
        modes = {"mass": {"prePurge": False, "destination": {"type": "bulkMerge"}}}
        project.pipeline(name, f"SELECT * FROM orders WHERE {part}", destination={"table": "orders"}, syncModes=modes)
        project.sync(name=name)
    insert(destination, [(0, "stray")])
    found = verify(project, "repair")
    assert (found.total, '"Others" fills the table too' in found.notes[0]) == (0, True)

    project.change(pipelines={"Orders": {"syncModes": {"deletes": {"purgeWhere": "id < 3"}}}})
    assert samples(verify(project)) == [("extra", 0)]


@one_source
def test_samples_are_few_and_counts_are_whole(project, destination):
    loaded(project, rows=numbered(30))
    destination.run("UPDATE orders SET status = NULL")
    found = verify(project)
    assert (found.different, found.columns, len(found.samples)) == (30, {"status": 30}, 10)


@one_source
def test_there_must_be_a_table(project, source):
    create(source, rows=numbered(2))
    project.pipeline()
    assert "Run `tablesync sync Orders` first" in project.failure("verify")
