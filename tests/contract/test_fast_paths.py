"""PostgreSQL's short cuts are taken where they should be, and end where the long way would."""

import pytest

from pipelines.config.loader import load_config
from pipelines.config.modes import SyncMode
from pipelines.engines.postgresql import binary
from pipelines.operations.preview import preview
from pipelines.operations.request import Request, spec_for
from pipelines.operations.sync.chunk import BatchWriter
from tests.contract.postgresql_tables import DESCRIPTION, IDENTITY, UNUSUAL, USUAL, fill
from tests.contract.writing import NEW, counts, create, rows_of, to_postgresql

pytestmark = [to_postgresql, pytest.mark.parametrize("source", ["postgresql"], indirect=True)]

_A_CONSTANT = [{"type": "constant", "column": "one", "value": 1}]
_MANY = "CREATE TABLE orders AS SELECT {} AS id, 'new'::text AS status FROM generate_series(1, {}) n"
_INDEXES = "SELECT indexrelid::regclass::text, indexrelid FROM pg_index WHERE indrelid = 'orders'::regclass"


@pytest.fixture
def through_arrow(monkeypatch):
    """The size of each batch that was not relayed."""
    sizes, add = [], BatchWriter.add
    monkeypatch.setattr(
        BatchWriter, "add", lambda flow, batch, **how: sizes.append(len(batch)) or add(flow, batch, **how)
    )
    return sizes


@pytest.mark.parametrize("samples", [USUAL, UNUSUAL], ids=["usual", "unusual"])
@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_relayed_values_are_exact(project, source, destination, through_arrow, samples, batch_rows):
    as_text = fill(source, samples)
    project.pipeline(chunking={"rows": 4}, batchRows=batch_rows)
    result = project.sync()
    assert destination.run(as_text) == source.run(as_text)
    assert through_arrow == []
    assert {step.name: step.rows for step in result.steps}["DbQuery:Orders"] == result.rows_read == 6


@pytest.mark.parametrize(("samples", "in_binary"), [(USUAL, True), *(({k: v}, False) for k, v in UNUSUAL.items())])
def test_batches_go_in_binary_where_each_value_has_that_form(
    project, source, destination, monkeypatch, samples, in_binary
):
    as_text, encoded, encode = fill(source, samples), [], binary.rows_of
    monkeypatch.setattr(binary, "rows_of", lambda *given: encoded.append(encode(*given)) or encoded[-1])
    project.pipeline(transformers=_A_CONSTANT)
    project.sync()
    assert destination.run(as_text) == source.run(as_text)
    assert [rows is not None for rows in encoded] == [in_binary]


def test_a_relay_follows_renamed_and_dropped_columns_but_takes_no_array(project, source, destination, through_arrow):
    source.run("CREATE TABLE orders AS SELECT 1 AS id, 'a' AS one, 'b' AS other, ARRAY[1] AS tags")
    create(destination, "other text, one text, id integer, tags integer[]")
    swapped = {"type": "columnRename", "mappings": {"one": "other", "other": "one"}}
    project.pipeline(transformers=[swapped, {"type": "drop", "columns": ["tags"]}])
    project.sync()
    assert (rows_of(destination), through_arrow) == ([("a", "b", 1, None)], [])

    project.pipeline()
    project.sync()
    assert (rows_of(destination), through_arrow) == ([("b", "a", 1, [1])], [1])


def test_a_chunk_with_a_refused_row_is_read_again_and_counts_once(project, source, destination):
    # More blocks than one COPY takes, so that the first is written by the time of the refusal.
    source.run(_MANY.format("n", 300))
    source.run("UPDATE orders SET status = NULL WHERE id = 290")
    create(destination, "id integer PRIMARY KEY, status text NOT NULL")
    project.pipeline(maxRejected=1, batchRows=2)
    result = project.sync()
    assert (result.rows_read, result.rows_rejected, counts(result)) == (300, 1, (299, 0, 0))
    assert {step.name: step.rows for step in result.steps}["DbQuery:Orders"] == 300
    assert rows_of(destination, columns="id") == [(number,) for number in range(1, 301) if number != 290]


def test_a_source_that_fails_within_a_relay_is_named(project, source, destination):
    source.run(_MANY.format("n", 50_000))
    project.pipeline(query="SELECT id, 1 / (id - 40000) AS share FROM orders")
    assert "erp: division by zero" in project.failure()
    assert "orders" not in destination.tables()


def test_the_destinations_statement_timeout_does_not_count_a_slow_source(project, source, destination):
    # Rows of this size are sent one by one, so the COPY begins at once and then waits.
    create(source, rows=[(number, "x" * 20_000) for number in range(4)])
    destination.run(f"ALTER DATABASE {destination.name} SET statement_timeout = '3s'")
    project.pipeline(query="SELECT *, pg_sleep(id / 3 * 3.5)::text AS pause FROM orders LIMIT 4", batchRows=1)
    assert project.sync().rows_read == 4


def test_a_large_refresh_in_place_builds_anew_the_indexes_that_nothing_needs(project, source, destination):
    source.run(_MANY.format("n", 50_000))
    create(destination, rows=NEW)
    destination.script("""
        CREATE VIEW report AS SELECT * FROM orders; ALTER TABLE orders SET (fillfactor = 90);
        CREATE INDEX "orders USING x" ON orders (lower(status) DESC) WITH (fillfactor = 70) WHERE id > 5;
        CREATE INDEX orders_clustered ON orders (status); ALTER TABLE orders CLUSTER ON orders_clustered;
        COMMENT ON INDEX "orders USING x" IS 'partial'; COMMENT ON CONSTRAINT orders_pkey ON orders IS 'the key';
    """)
    project.pipeline()

    def rebuilt():
        before = destination.run(DESCRIPTION), destination.one(IDENTITY), destination.run(_INDEXES)
        project.sync()
        assert (destination.run(DESCRIPTION), destination.one(IDENTITY)) == before[:2]
        return {name for name, _ in set(before[2]) - set(destination.run(_INDEXES))}

    assert rebuilt() == {"orders_pkey", '"orders USING x"'}
    assert destination.one("SELECT count(*) FROM report") == 50_000
    destination.run("CREATE VIEW leans_on_the_key AS SELECT id, status FROM orders GROUP BY id")
    assert rebuilt() == {'"orders USING x"'}

    destination.script("DELETE FROM orders WHERE id > 1; CREATE UNIQUE INDEX orders_status ON orders (status)")
    before = destination.run(DESCRIPTION)
    assert "(status)=(new)" in project.failure()
    assert (rows_of(destination), destination.run(DESCRIPTION)) == ([(1, "new")], before)


def test_a_swap_takes_the_indexes_as_a_script_has_left_them(project, source, destination):
    create(source, rows=NEW)
    create(destination)
    destination.run("CREATE INDEX gone ON orders (status)")
    project.pipeline(preScripts=["DROP INDEX gone; CREATE INDEX come ON orders (status, id)"])
    before = destination.one(IDENTITY)
    project.sync()
    assert destination.one(IDENTITY) != before
    assert {name for name, _ in destination.run(_INDEXES)} == {"orders_pkey", "come"}


@pytest.mark.parametrize(
    ("key", "sizes"),
    [
        ("n - 5", [50_000, 50_000, 20_000]),
        # One key in twenty is missing, which ranges of equal width pass over.
        ("n + n / 19", [47_500, 47_500, 25_000]),
        ("n::bigint * n", [50_000, 50_000, 20_000]),
        ("md5(n::text)", [50_000, 50_000, 20_000]),
    ],
)
def test_bounds_from_an_index_give_even_chunks(project, source, destination, key, sizes):
    source.script(f"{_MANY.format(key, 120_000)}; ALTER TABLE orders ADD PRIMARY KEY (id)")
    source.run("VACUUM ANALYZE orders")
    project.pipeline(chunking={"rows": 50_000})
    project.sync()
    chunks = destination.run("SELECT rows_read FROM tablesync_jobs WHERE number > 0 ORDER BY number")
    assert [rows for (rows,) in chunks] == sizes


def test_a_large_merge_goes_by_the_primary_key_and_scripts_keep_their_planner(project, source, destination):
    source.run(_MANY.format("n * 10", 12_000))
    create(destination, "id integer PRIMARY KEY, status text, hashing text DEFAULT current_setting('enable_hashjoin')")
    destination.script("INSERT INTO orders SELECT n, 'old', '' FROM generate_series(1, 100000) n; ANALYZE orders")
    project.pipeline(postScripts=["INSERT INTO orders (id, status) VALUES (0, 'script')"])
    assert counts(project.sync("incremental")) == (2000, 10_000, 0)
    assert rows_of(destination, "orders GROUP BY 1, 2", "status, hashing, count(*)") == [
        ("new", "", 10_000),
        ("new", "off", 2000),
        ("old", "", 90_000),
        ("script", "on", 1),
    ]


def test_a_table_without_a_query_is_relayed(project, source, destination, through_arrow):
    source.run(_MANY.format("n", 5))
    project.pipeline(query=None, source={"table": "orders", "where": "id > 1"}, chunking={"rows": 2, "column": "id"})
    assert (project.sync().rows_read, through_arrow) == (4, [])


_TO_KEEP = "id integer PRIMARY KEY, status text"


@pytest.mark.parametrize(
    ("at_source", "settings", "obstacle"),
    [
        (_TO_KEEP, {}, None),
        (f"{_TO_KEEP}, tags text[]", {"transformers": [{"type": "drop", "columns": ["tags"]}]}, None),
        (f"{_TO_KEEP}, tags text[]", {}, 'column "tags" is text[], which travels as text'),
        ("id bigint PRIMARY KEY, status text", {}, 'column "id" is bigint in the source, and integer in the table'),
        (_TO_KEEP, {"transformers": [{"type": "trim"}]}, 'trim reads column "status"'),
        (_TO_KEEP, {"transformers": _A_CONSTANT}, 'column "one" is not one of the source\'s'),
        (_TO_KEEP, {"lineageColumn": "run"}, 'column "run" is not one of the source\'s'),
        (_TO_KEEP, {"source": {"changes": {"type": "checksum"}}}, "checksum reads a hash with each row"),
    ],
)
def test_the_plan_says_whether_the_run_relays(
    project, source, destination, through_arrow, at_source, settings, obstacle
):
    create(source, at_source)
    source.run("INSERT INTO orders (id, status) VALUES (1, 'new')")
    create(destination, f"{_TO_KEEP}, tags text[], one integer")
    project.pipeline(**settings)
    config = load_config(project.folder / "pipelines.json")
    path = preview(config, spec_for(config, Request("Orders", SyncMode.MASS))).path
    project.sync()
    assert (path.kind, through_arrow) == (("arrow", [1]) if obstacle else ("relay", []))
    assert path.reason.partition("no relay, because ")[2] == (obstacle or "")
