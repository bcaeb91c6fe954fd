"""The user's query runs as written, with its parameters as values."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from pipelines.errors import UsageError

from_postgresql = pytest.mark.parametrize("source", ["postgresql"], indirect=True)
from_sqlite = pytest.mark.parametrize("source", ["sqlite"], indirect=True)
# Which rows a query selects does not depend on where they go.
source_only = pytest.mark.parametrize("destination", ["sqlite"], indirect=True)
WINDOW = {"minDt": {"name": ":since"}, "maxDt": {"name": "@Until", "source": "until"}}


def fill(project, declared, *values):
    rows = ", ".join(f"({number}, {value!r})" for number, value in enumerate(values, 1))
    project.source.script(
        f"CREATE TABLE orders (id integer PRIMARY KEY, v {declared}); INSERT INTO orders VALUES {rows}"
    )


def execute(project, query, parameters=WINDOW, since=None, until=None, given=None, **config):
    project.destination.script("DROP TABLE IF EXISTS orders")
    project.pipeline(query=query, source={"parameters": parameters}, **config)
    builder = project.builder("incremental").with_minimum_date(since).with_maximum_date(until)
    result = builder.with_parameters(given or {}).build().execute()
    assert result.success, result.error_message
    return result


def ids(project):
    return [number for (number,) in project.destination.run("SELECT id FROM orders ORDER BY id")]


def selected(project, condition, **request):
    execute(project, f"SELECT id FROM orders WHERE {condition}", **request)
    return ids(project)


def test_case_25_awkward_queries_run_in_chunks_with_the_same_rows(project):
    fill(project, "text", "A1", "A2", "10:30", "B")
    cast = "id::int" if project.source.engine == "postgresql" else "CAST(id AS int)"
    for query in (
        "SELECT * FROM orders WHERE v <> 'B' ORDER BY v DESC;",
        f"-- :first\nSELECT * FROM orders WHERE (v LIKE 'A%' OR v = '10:30') AND {cast} % 9 > 0 -- it's :last",
        "WITH few AS (SELECT * FROM orders WHERE id < 4) /* ; */ SELECT * FROM few; -- done",
    ):
        assert execute(project, query, chunking={"column": "id", "rows": 2}).chunks == 2
        assert project.destination.run("SELECT v FROM orders ORDER BY id") == [("A1",), ("A2",), ("10:30",)]


@source_only
def test_case_25_a_query_that_limits_its_rows_is_one_chunk(project):
    fill(project, "text", "a", "b", "c", "d")
    query = "SELECT * FROM orders ORDER BY id DESC LIMIT 3"
    assert execute(project, query, chunking={"column": "id", "rows": 1}).chunks == 1
    assert ids(project) == [2, 3, 4]


def test_case_25_a_statement_that_cannot_be_wrapped_is_one_chunk(project):
    if project.source.engine == "postgresql":
        project.source.script("CREATE PROCEDURE answer(INOUT user_version int) LANGUAGE sql AS 'SELECT 42'")
        query = "CALL answer(NULL)"
    else:
        project.source.script("PRAGMA user_version = 42")
        query = "PRAGMA user_version"
    key = {"chunking": {"column": "user_version", "rows": 1}, "destination": {"matchColumns": ["user_version"]}}
    assert execute(project, query, **key).chunks == 1
    assert str(project.destination.one("SELECT user_version FROM orders")) == "42"


@source_only
def test_a_query_that_cannot_work_says_why_and_changes_nothing(project):
    fill(project, "text", "a")
    for query, reason in {
        "SELECT * FROM odrers": "odrers",
        "SELECT id, v, v FROM orders": 'more than one column named "v"',
        "DELETE FROM orders; SELECT 1 AS id": "must be one statement",
        "DELETE FROM orders RETURNING id": "read",
    }.items():
        project.pipeline(query=query)
        assert reason in project.failure()
    assert project.source.one("SELECT count(*) FROM orders") == 1


@source_only
def test_a_query_that_never_ends_stops_at_its_command_timeout(project):
    endless = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id % 2 FROM n) SELECT id FROM n WHERE id > 5"
    project.pipeline(query=endless, source={"commandTimeout": 0.3})
    assert "erp: the query ran past its commandTimeout of 0.3 s." in project.failure()


@from_sqlite
@source_only
def test_building_opens_no_connection(project):
    project.pipeline()
    project.change(connections={"erp": {"url": "sqlite:///absent.db"}, "cache": {"url": "sqlite:///new.db"}})
    pipeline = project.builder().build()
    assert not (project.folder / "new.db").exists()
    assert "there is no database file" in pipeline.execute().error_message
    assert not (project.folder / "absent.db").exists()


def test_hostile_text_stays_text(project):
    texts = ["'; DROP TABLE orders; --", "\\' OR 1=1 --", ":p0 @p1 %s $1 $$ ?", ") TO STDOUT; /*", "", "😀\n"]
    parameters = {f"p{n}": {"name": f"p{n}", "source": "runtime"} for n in range(len(texts))}
    query = " UNION ALL ".join(f"SELECT {n} AS id, {':@'[n % 2]}P{n} AS v" for n in range(len(texts)))
    execute(project, query, parameters, given=dict(zip(parameters, texts, strict=True)))
    assert project.destination.run("SELECT v FROM orders ORDER BY id") == [(text,) for text in texts]


@source_only
def test_static_and_runtime_values_select_rows(project):
    fill(project, "numeric(8,2)", -5, 0.1, 7, 124366)
    parameters = {
        "low": {"name": ":low", "source": "static", "value": 5},
        "price": {"name": ":price", "source": "static", "value": 0.1},
        "other": {"name": ":n", "source": "runtime", "value": 0},
        "day": {"name": ":day", "source": "static", "value": 124366, "format": "jdeJulian"},
    }
    condition = "v = -:low OR v = @price OR v = :n OR v = :day"
    assert selected(project, condition, parameters=parameters) == [1, 2, 4]
    assert selected(project, condition, parameters=parameters, given={"other": "7"}) == [1, 2, 3, 4]


@from_postgresql
@source_only
def test_a_negative_value_stays_one_value_before_a_cast(project):
    fill(project, "text", "-5")
    parameters = {"n": {"name": ":n", "source": "runtime"}}
    assert selected(project, "v = :n::text AND 1-:n = 6", parameters=parameters, given={"n": Decimal(-5)}) == [1]


@from_sqlite
@source_only
def test_a_runtime_value_that_cannot_be_bound_is_refused_before_the_run(project):
    project.pipeline(
        query="SELECT :site AS id", source={"parameters": {"site": {"name": ":site", "source": "runtime"}}}
    )
    for given, reason in [
        ({}, "Pass --param site=VALUE"),
        ({"sight": 1}, 'no runtime parameter "sight"'),
        ({"site": [1]}, "not a list"),
        ({"site": "a\0b"}, "NUL character"),
        ({"site": "\udce9"}, "not UTF-8"),
    ]:
        with pytest.raises(UsageError, match=reason):
            project.builder().with_parameters(given).build()


@source_only
def test_formats_show_the_window_in_the_sources_zone(project):
    parameters = {style: {"name": style, "format": style} for style in ("jdeJulian", "jdeTime", "date")}
    query = "SELECT :jdeJulian AS id, :jdeTime AS clock, CAST(:date AS text) AS day"
    project.change(settings={"timezone": "Asia/Tokyo"}, connections={"erp": {"timezone": "America/Chicago"}})
    execute(project, query, parameters, since=datetime(2025, 1, 1, 2, 30, 5, tzinfo=UTC))
    assert project.destination.run("SELECT * FROM orders") == [(124366, 203005, "2024-12-31")]
    project.pipeline(query=query, source={"parameters": parameters})
    project.sync()
    assert project.destination.run("SELECT * FROM orders") == [(0, 0, "0001-01-01")]


@source_only
@pytest.mark.parametrize("declared", ["timestamp", "text"])
def test_an_open_window_holds_the_first_and_the_last_moment(project, declared):
    fill(project, declared, "0001-01-01", "2026-03-31 10:00:00", "9999-12-31T23:59:59.999999")
    assert selected(project, "v >= :since AND v < :until") == [1, 2, 3]
    assert selected(project, "id < 3 AND date(v) BETWEEN date(:since) AND date(:until)") == [1, 2]


@source_only
@pytest.mark.parametrize("declared", ["timestamp", "text"])
def test_midnight_is_one_moment_however_it_is_spelled(project, declared):
    fill(
        project,
        declared,
        "2026-03-30 23:59:59",
        "2026-03-31",
        "2026-03-31 00:00:00",
        "2026-04-01",
        "2026-04-01 00:00:00",
    )
    window = {"since": date(2026, 3, 31), "until": date(2026, 4, 1)}
    assert selected(project, "v >= :since AND v < :until", **window) == [2, 3]
    assert selected(project, "v BETWEEN :since AND :until", **window) == [2, 3, 4, 5]


@source_only
def test_a_window_that_starts_within_a_day_takes_that_day_of_a_date_column(project):
    fill(project, "date", "2026-03-30", "2026-03-31", "2026-04-01")
    window = {"since": "2026-03-31 14:00", "until": "2026-04-01 14:00"}
    assert selected(project, "v >= :since AND v < :until", **window) == [2]
    assert selected(project, ":since <= orders.v AND v <= :until", **window) == [2, 3]


@source_only
def test_a_window_against_numbers_fails_rather_than_select_nothing(project):
    fill(project, "bigint", 1774951200)
    project.pipeline(query="SELECT * FROM orders WHERE v >= :since", source={"parameters": WINDOW})
    assert ":since is a date, but" in project.failure()
    as_date = "to_timestamp(v)" if project.source.engine == "postgresql" else "datetime(v, 'unixepoch')"
    execute(project, f"SELECT id FROM (SELECT id, {as_date} AS v FROM orders) o WHERE v >= :since")
    assert ids(project) == [1]


@from_postgresql
@source_only
def test_a_window_meets_a_zoned_column_as_an_instant(project):
    fill(project, "timestamptz", "2026-11-01 06:30Z", "2026-11-01 07:30Z", "infinity")
    project.change(settings={"timezone": "America/Chicago"})
    # Both are 01:30 in Chicago.
    assert selected(project, "v >= :since", since="2026-11-01 06:30Z") == [1, 2, 3]
    assert selected(project, "v BETWEEN :since AND :until", since="2026-11-01 07:30Z") == [2, 3]
    assert selected(project, "v >= :since - interval '1 hour'", since="2026-11-01 02:00") == [2, 3]
