"""However a result is cut into chunks and batches, every row arrives once."""

from contextlib import closing

import pytest

from pipelines.engines import engine_for
from pipelines.engines.base import BATCH_BYTES
from pipelines.sources.query import QuerySource

# Where only the cutting is at stake, the source is asked directly and the destination plays no part.
source_only = pytest.mark.parametrize("destination", ["sqlite"], indirect=True)


def fill(database, declared, values):
    rows = ", ".join(f"({number}, {value})" for number, value in enumerate(values))
    database.script(f"CREATE TABLE orders (id integer PRIMARY KEY, k {declared}); INSERT INTO orders VALUES {rows}")


def opened(project, query):
    project.pipeline()
    return closing(QuerySource("Orders", engine_for(project.loaded(), "erp"), query, {}, "America/Chicago", 60))


def ids_by_chunk(project, query, column=None, candidates=(), rows=2):
    with opened(project, query) as source:
        columns = source.columns()
        return [
            [int(number) for batch in source.batches(columns, part, 100) for number in batch["id"].to_pylist()]
            for part in source.split(column, candidates, rows).ranges
        ]


@pytest.mark.parametrize(
    ("values", "rows", "chunks"),
    [([*range(1, 101), "NULL"], 40, 3), ([7] * 100, 10, 1), ([*range(1, 1001), 10**15], 500, 3)],
    ids=["null", "all_equal", "outlier"],
)
def test_case_10_every_row_arrives_once_in_few_chunks(project, values, rows, chunks):
    fill(project.source, "bigint", values)
    # With no key, a row that was read twice would be there twice.
    appending = {"destination": {"type": "bulkImport", "matchColumns": []}}
    project.pipeline(chunking={"column": "k", "rows": rows}, **appending)
    assert project.sync().chunks == chunks
    assert project.destination.run("SELECT id FROM orders ORDER BY id") == [(n,) for n in range(len(values))]


@source_only
def test_case_10_a_column_of_any_ordered_type_splits(project):
    samples = {
        "text": ["''", "'a'", "'A'", "'a '", "'o''x'", "'\\'", "'é'", "'10'", "'9'", "':x %s'"],
        "double precision": ["0.1", "0.30000000000000004", "0.3", "-0.0", "0", "1e300"],
        "real": ["0.1", "0.2", "0.3"],
        "numeric": ["1.0", "1.00", "1", "2.5", "12345678901234567890.12"],
        "date": ["'0001-01-01'", "'2026-03-08'", "'9999-12-31'"],
        "timestamptz": ["'2026-11-01 06:30Z'", "'2026-11-01 07:30Z'", "'1800-01-01 00:00Z'"],
        "boolean": ["true", "false"],
    }
    if project.source.engine == "sqlite":
        samples |= {"": ["1", "'1'", "1.5", "x'00'", "'a'"], "text COLLATE NOCASE": ["'a'", "'B'", "'A'", "'c'"]}
    else:
        samples |= {"float8": ["'NaN'", "'Infinity'", "1"], "bytea": ["'\\x00'", "''"], "char(3)": ["'a'", "'a b'"]}
    for declared, values in samples.items():
        fill(project.source, declared, [*values, "NULL"])
        chunks = ids_by_chunk(project, "SELECT * FROM orders", "k", rows=1)
        assert len(chunks) > 1, declared
        assert sorted(number for chunk in chunks for number in chunk) == list(range(len(values) + 1)), declared
        project.source.script("DROP TABLE orders")


@source_only
def test_rows_beyond_the_planned_ends_have_a_chunk(project):
    fill(project.source, "integer", range(4))
    with opened(project, "SELECT * FROM orders") as source:
        columns, ranges = source.columns(), source.split("k", [], 2).ranges
        project.source.run("INSERT INTO orders VALUES (8, -100), (9, 100)")
        assert [sum(map(len, source.batches(columns, part, 100))) for part in ranges] == [3, 3]


@pytest.mark.parametrize("source", ["sqlite"], indirect=True)
def test_a_union_of_unlike_columns_loses_and_repeats_no_row(project):
    fill(project.source, "integer", [1, 5, 10, 20])
    project.source.script("""
        CREATE TABLE codes (id integer, k text);
        INSERT INTO codes VALUES (4, '2'), (5, '007'), (6, 'x');
        CREATE VIEW everything AS SELECT * FROM orders UNION ALL SELECT * FROM codes
    """)
    project.pipeline(query="SELECT * FROM everything", chunking={"column": "k", "rows": 1})
    project.sync()
    arrived = project.destination.run("SELECT k FROM orders ORDER BY id")
    assert [str(code) for (code,) in arrived] == ["1", "5", "10", "20", "2", "007", "x"]


@source_only
def test_by_default_only_a_column_that_leads_an_index_splits(project):
    fill(project.source, "integer", range(4))
    project.source.script("CREATE TABLE lines (id integer, k integer, PRIMARY KEY (k, id))")
    project.source.script("INSERT INTO lines SELECT * FROM orders")
    expected = {
        "SELECT * FROM orders": 2,
        "SELECT o.id FROM orders o JOIN lines l ON l.k = o.k": 2,
        "SELECT k AS id FROM lines": 2,
        "SELECT id FROM lines": 1,
        "SELECT k AS id FROM orders": 1,
        "SELECT id + 0 AS id FROM orders": 1,
        "SELECT id, sum(k) OVER () AS total FROM orders": 1,
    }
    if project.source.engine == "postgresql":
        expected["SELECT DISTINCT ON (k) id FROM orders"] = 1
    assert {query: len(ids_by_chunk(project, query, candidates=["id"])) for query in expected} == expected


def test_the_default_column_follows_a_rename_but_not_a_change_of_value(project):
    fill(project.source, "integer", range(4))
    renamed = {"chunking": {"rows": 2}, "destination": {"matchColumns": ["number"]}}
    rename = {"type": "columnRename", "mappings": {"id": "number"}}
    project.pipeline(transformers=[rename], **renamed)
    assert project.sync().chunks == 2
    project.pipeline(transformers=[rename, {"type": "cast", "columns": ["number"], "to": "bigint"}], **renamed)
    assert project.sync().chunks == 1


@source_only
def test_an_unknown_chunk_column_is_named_with_the_near_one(project):
    fill(project.source, "integer", [1])
    project.pipeline(chunking={"column": "idd"})
    assert 'chunking names column "idd", which is not in the query. Did you mean "id"?' in project.failure()


@source_only
def test_a_batch_ends_at_its_row_count_or_its_size(project):
    megabyte = "repeat('x', 1048576)" if project.source.engine == "postgresql" else "hex(zeroblob(524288))"
    fill(project.source, "integer", range(40))
    with opened(project, "SELECT * FROM orders") as source:
        assert [len(batch) for batch in source.batches(source.columns(), None, 15)] == [15, 15, 10]
    with opened(project, f"SELECT id, {megabyte} AS body FROM orders") as source:
        sizes = [(len(batch), batch.nbytes) for batch in source.batches(source.columns(), None, 1000)]
    assert sum(rows for rows, _ in sizes) == 40
    assert max(size for _, size in sizes) < BATCH_BYTES + 2 * 2**20
