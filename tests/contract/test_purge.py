"""Purges of part of a table, and of a table that several pipelines fill."""

import pytest

from pipelines.errors import ConfigError, UsageError
from tests.contract.writing import (
    NEW,
    OLD,
    ORDERS,
    create,
    one_source,
    rows_of,
    sql_of,
    to_sqlite,
)

REGIONS = f"{ORDERS}, region text"


@one_source
@pytest.mark.parametrize("load", ["bulkImport", "bulkMerge"])
def test_purge_where_leaves_the_rows_of_another_pipeline(project, source, destination, load):
    create(source, REGIONS, [(2, "new", "EU"), (3, "new", "EU"), (7, "new", "US")])
    create(destination, REGIONS, [(1, "old", "EU"), (2, "old", "EU"), (8, "old", "US"), (9, "old", None)])
    for region in ("EU", "US"):
        project.pipeline(
            region,
            "SELECT * FROM orders WHERE region = :region",
            source={"parameters": {"region": {"name": ":region", "source": "static", "value": region}}},
            destination={"table": "orders", "type": load},
            syncModes={"mass": {"purgeWhere": "region = @region OR target.STATUS LIKE 'gone%'"}},
        )

    project.sync(name="EU")
    assert rows_of(destination) == [(2, "new", "EU"), (3, "new", "EU"), (8, "old", "US"), (9, "old", None)]
    project.sync(name="US")
    assert rows_of(destination) == [*rows_of(source), (9, "old", None)]


@one_source
def test_a_key_that_purge_where_misses_is_not_doubled(project, source, destination):
    create(source, REGIONS, [(1, "moved", "EU")])
    create(destination, "id integer, status text, region text", [(1, "old", "US")])
    project.pipeline(syncModes={"mass": {"purgeWhere": "region = 'EU'"}})

    assert "id=1 is in the result, but its row in the table is outside purgeWhere" in project.failure()
    assert rows_of(destination) == [(1, "old", "US")]


@one_source
@pytest.mark.parametrize(("mode", "option"), [("mass", "purgeWhere"), ("incremental", "updateWhen")])
def test_a_condition_that_the_database_refuses_is_named(project, source, destination, mode, option):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.pipeline(syncModes={mode: {option: "regoin = 'EU'"}})

    result = project.builder(mode).build().execute()
    assert f"{option}: " in result.error_message
    assert "regoin" in result.error_message
    assert result.rows_read == 0


@one_source
def test_a_full_purge_of_a_shared_table_is_refused_however_it_is_named(project, source, destination):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.pipeline()
    merging = {"mass": {"prePurge": False}}
    project.pipeline("Other", destination={"table": "ORDERS"}, syncModes=merging)
    with pytest.raises(ConfigError, match="needs purgeWhere"):
        project.loaded()

    schema = sql_of(destination).default_schema
    project.pipeline("Other", destination={"table": f"{schema}.orders"}, syncModes=merging)
    assert "needs purgeWhere" in project.failure()
    assert rows_of(destination) == OLD


@one_source
@to_sqlite
def test_a_purge_narrowed_by_a_date_needs_force(project, source, destination):
    create(source, "id integer, changed date", [(1, "2020-01-01"), (2, "2024-01-01")])
    since = {"parameters": {"minDt": {"name": ":since"}}}
    project.pipeline(query="SELECT * FROM orders WHERE changed >= :since", source=since)
    project.sync()

    narrowed = project.builder().with_minimum_date("2023-01-01")
    with pytest.raises(UsageError, match="--force"):
        narrowed.build()
    assert narrowed.with_force().build().execute().success
    assert rows_of(destination, columns="id") == [(2,)]


@one_source
@pytest.mark.parametrize("exists", [False, True], ids=["new table", "filled table"])
@pytest.mark.parametrize(
    ("column", "style", "fault"), [("day", "jdeJulian", "which is a number"), ("id", "date", "which is a date")]
)
def test_a_purge_that_compares_a_date_with_a_number_is_refused_before_the_read(
    project, source, destination, exists, column, style, fault
):
    create(source, "id integer PRIMARY KEY, day date", [(1, "2026-01-01")])
    if exists:
        create(destination, "id integer PRIMARY KEY, day date", [(2, "2001-01-01")])
    project.pipeline(
        source={"parameters": {"since": {"name": ":since", "format": style}}},
        syncModes={"mass": {"purgeWhere": f"{column} >= :since", "minDtOffset": "-1.00:00:00"}},
    )
    result = project.builder().build().execute()
    assert f'column "{column}" with :since, {fault}' in result.error_message
    assert (result.status, result.chunks) == ("failed", 0)
