"""Creating the destination table, matching its columns, and the fit check."""

import pytest

from tests.contract.writing import (
    NEW,
    OLD,
    ORDERS,
    StagedRun,
    counts,
    create,
    insert,
    one_source,
    rows_of,
    sql_of,
    to_postgresql,
    to_sqlite,
    with_many_writers,
    with_schemas,
)


def columns_of(database, table="orders"):
    return [name for (name,) in database.run(sql_of(database).columns_of_table, table=table)]


def has_primary_key(database):
    return bool(database.run(sql_of(database).primary_key_of_orders))


@pytest.mark.parametrize("nullable", [False, True], ids=["primary_key", "unique_index"])
def test_a_missing_table_is_created_with_a_key(project, source, destination, nullable):
    create(source, f"id bigint {'' if nullable else 'NOT NULL'}, status text", NEW)
    project.pipeline()

    project.sync()
    assert rows_of(destination) == NEW
    assert has_primary_key(destination) is not nullable
    with pytest.raises(Exception, match=r"(?i)unique|duplicate key"):
        insert(destination, NEW[:1])


@one_source
def test_an_empty_result_still_creates_the_table(project, source, destination):
    create(source)
    project.pipeline()

    project.sync()
    assert columns_of(destination) == ["id", "status"]


def test_awkward_names_are_created_refreshed_and_merged(project, source, destination):
    columns = '"order" integer PRIMARY KEY, "user" text, "Changed At" integer, "a""b" text, "5% :off" text'
    create(source, columns, [(1, "u", 1, "a", "x"), (2, "v", 1, "b", "y")], '"WorkOrder"')
    project.pipeline(
        query='SELECT * FROM "WorkOrder"',
        chunking={"rows": 1},
        destination={"table": "WorkOrder", "matchColumns": ["order"], "newestBy": ["Changed At"]},
        syncModes={"incremental": {"updateWhen": 'source."Changed At" > target."changed at"'}},
    )

    project.sync()
    project.sync()
    source.run('UPDATE "WorkOrder" SET "a""b" = \'c\', "Changed At" = 2 WHERE "order" = 2')
    assert counts(project.sync("incremental")) == (0, 1, 0)
    assert columns_of(destination, "WorkOrder") == ["order", "user", "Changed At", 'a"b', "5% :off"]
    assert rows_of(destination, '"WorkOrder"') == rows_of(source, '"WorkOrder"')


@one_source
def test_an_existing_table_and_its_columns_match_ignoring_case(project, source, destination):
    create(source, rows=NEW)
    create(destination, '"STATUS" text, "Id" integer', table='"Orders"')
    project.pipeline()

    project.sync()
    assert rows_of(destination, '"Orders"', '"Id", "STATUS"') == NEW
    assert "orders" not in destination.tables()


@one_source
@to_postgresql
def test_an_exact_column_name_wins_over_one_in_another_case(project, source, destination):
    create(source, rows=[(1, "a")])
    create(destination, 'id integer, "STATUS" text, status text')
    project.pipeline()

    project.sync()
    assert rows_of(destination) == [(1, None, "a")]


@one_source
@pytest.mark.parametrize("mode", ["mass", "incremental"])
def test_on_new_column(project, source, destination, mode):
    create(source, f"{ORDERS}, note text NOT NULL", [(1, "new", "hello")])
    create(destination, rows=[(1, "old")])
    project.pipeline()
    assert 'Column "note" is not in cache.' in project.failure(mode)

    project.pipeline(destination={"onNewColumn": "ignore"})
    project.sync(mode)
    assert rows_of(destination) == [(1, "new")]

    project.pipeline(destination={"onNewColumn": "add"}, postScripts=["SELECT * FROM absent"])
    project.failure(mode)
    assert columns_of(destination) == ["id", "status"]

    project.pipeline(destination={"onNewColumn": "add"})
    project.sync(mode)
    assert rows_of(destination) == [(1, "new", "hello")]


@one_source
def test_a_generated_column_is_left_to_the_database(project, source, destination):
    create(source, "id integer, twice integer", [(2, 0)])
    twice = sql_of(destination).twice_the_id
    create(destination, f"id integer, twice {twice}")
    project.pipeline()

    project.sync("incremental")
    assert rows_of(destination) == [(2, 4)]


@one_source
def test_the_fit_check_reports_every_problem_before_a_row_is_read(project, source, destination):
    create(source, "id integer, due date, extra text", [(1, "2024-01-01", "x")])
    create(destination, "id integer, due integer, owner text NOT NULL")
    project.pipeline()

    result = project.builder().build().execute()
    assert (result.status, result.chunks, result.rows_read) == ("failed", 0, 0)
    for problem in ('column "due" is date', 'column "extra" is not in', "orders.owner is not null with no default"):
        assert problem in result.error_message.lower()
    assert destination.staging_tables() == []


@one_source
@to_sqlite
@pytest.mark.parametrize(
    "slip",
    [
        {"destination": {"matchColumns": ["statsu"]}},
        {"destination": {"excludeFromUpdate": ["statsu"]}},
        {"syncModes": {"incremental": {"updateWhen": "source.statsu <> ''"}}},
    ],
    ids=["matchColumns", "excludeFromUpdate", "updateWhen"],
)
def test_a_misspelled_column_fails_the_plan_and_suggests_the_near_one(project, source, destination, slip):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.pipeline(**slip)

    result = project.builder("incremental").build().execute()
    assert 'Did you mean "status"?' in result.error_message
    assert result.rows_read == 0


@one_source
def test_a_view_is_no_destination(project, source, destination):
    create(source, rows=NEW)
    destination.run("CREATE VIEW orders AS SELECT 1 AS id")
    project.pipeline()

    assert "must be a table" in project.failure()


@one_source
@with_schemas
def test_schemas_for_the_table_the_ledger_and_staging(project, source, destination):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.change(connections={"cache": {"ledgerSchema": "Control", "stagingSchema": "work"}})
    project.pipeline(destination={"table": "Sales.orders"}, chunking={"rows": 2})
    homes = "SELECT DISTINCT table_schema FROM information_schema.tables WHERE table_name LIKE :pattern"

    staged = StagedRun(project)
    assert destination.run(homes, pattern="tablesync_stage%") == [("work",)]
    assert staged.publish().run.status == "succeeded"
    assert counts(project.sync("incremental")) == (0, 0, 0)
    assert destination.run(homes, pattern="tablesync%") == [("Control",)]
    assert rows_of(destination, '"Sales".orders') == NEW
    assert rows_of(destination) == OLD


@one_source
@to_sqlite
def test_sqlite_refuses_a_schema(project, source):
    create(source)
    project.pipeline(destination={"table": "sales.orders"})

    assert "SQLite has no schemas" in project.failure()


@one_source
@to_postgresql
def test_a_name_that_postgresql_would_cut_is_refused(project, source):
    create(source, f"id integer, {'n' * 64} text")
    project.pipeline()

    assert "63 bytes" in project.failure()


@one_source
@with_many_writers
@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ("id integer, price numeric(6,1)", 'column "price" is now numeric(6,1)'),
        ("id integer", 'column "price" is gone'),
        ('"ID" integer, price numeric(6,2)', 'column "id" is now named "ID"'),
        (None, "was dropped during the run"),
    ],
    ids=["narrowed", "removed", "renamed", "dropped"],
)
def test_a_table_changed_during_the_run_takes_no_altered_value(project, source, destination, columns, complaint):
    create(source, "id integer PRIMARY KEY, price numeric(6,2)", [(1, 1.25), (2, 2.5)])
    create(destination, "id integer, price numeric(6,2)")
    project.pipeline(chunking={"rows": 1})
    staged = StagedRun(project)
    destination.run("DROP TABLE orders")
    if columns:
        create(destination, columns)

    assert complaint in staged.publish().run.error


@one_source
def test_a_column_added_during_the_run_survives(project, source, destination):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.pipeline(chunking={"rows": 2})
    staged = StagedRun(project)
    destination.run("ALTER TABLE orders ADD note text DEFAULT 'ours'")

    staged.publish()
    assert rows_of(destination) == [(*row, "ours") for row in NEW]


@one_source
@with_many_writers
def test_staged_rows_that_went_missing_are_not_published(project, source, destination):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.pipeline(chunking={"rows": 2})
    staged = StagedRun(project)
    staging = destination.staging_tables()[0]
    destination.run(f"DELETE FROM {staging} WHERE id = 3")

    assert "The chunks staged 3 rows" in staged.publish().run.error
    assert rows_of(destination) == OLD


@one_source
def test_source_and_destination_can_be_one_database(project, destination):
    create(destination, rows=NEW, table="live")
    project.pipeline(query="SELECT * FROM live", source={"connection": "cache"}, chunking={"rows": 1})

    assert project.sync().chunks == 3
    assert rows_of(destination) == NEW
