"""hash and mask on each kind of source, with files as they come, and through changes of the source."""

import hmac
import io
import re
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest

from pipelines.common.arrow import unpacked
from pipelines.monitoring.reports import open_rejects
from pipelines.operations.retry import replay_request
from tests.backfill.history import History
from tests.contract.writing import create, execute, rows_of, status_of
from tests.support.canaries import tables_with
from tests.support.commands import tablesync
from tests.support.project import Project
from tests.support.site import Site

KEY = "correct-horse-battery-staple"
HASH = {"type": "hash", "columns": "ssn", "key": KEY}
ROWS = [(1, "ok", "canary-one"), (2, "ok", "canary-two")]
GUIDE = Path(__file__).parents[2] / "docs/guides/personal-data.md"

on_both = pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])


def hashed(text):
    return hmac.new(KEY.encode(), text.encode(), "sha256").hexdigest()


@pytest.fixture
def engine():
    return "sqlite"


@pytest.fixture
def people(tmp_path, engine, new_database):
    project = Project(tmp_path, new_database(engine), new_database(engine))
    create(project.source, "id integer PRIMARY KEY, status text, ssn text", ROWS)
    return project


@pytest.fixture
def feed(tmp_path, engine, new_database):
    site = Site(tmp_path, new_database(engine))
    destination = {"table": "staff", "matchColumns": ["id"]}
    site.change(
        feeds={"staff": {"pattern": "*", "settleSeconds": 0, "destination": destination, "transformers": [HASH]}}
    )
    return site


@pytest.mark.slow
@pytest.mark.parametrize("source", ["mysql", "oracle", "odbc"])
def test_a_person_has_one_hash_in_every_source(tmp_path, new_database, source):
    project = Project(tmp_path, new_database(source), new_database("postgresql"))
    number, real = ("NUMBER", "BINARY_DOUBLE") if source == "oracle" else ("decimal(9,2)", "double precision")
    project.source.run(f"CREATE TABLE orders (id integer PRIMARY KEY, a {number}, b {real}, c char(8), d date)")
    project.source.run("INSERT INTO orders VALUES (1, 123.00, 123, '00123', DATE '1980-02-03')")
    project.pipeline(transformers=[HASH | {"columns": list("abcd")}])
    project.sync()
    assert rows_of(project.destination) == [(1, *map(hashed, ["123", "123", "00123", "1980-02-03"]))]
    assert tablesync(tmp_path, "verify", "Orders", "--local")


@pytest.mark.slow
def test_numbers_and_dates_of_files_have_the_hashes_of_a_database(feed):
    book, content = openpyxl.Workbook(), io.BytesIO()
    values = [datetime(1980, 2, 3), date(1980, 2, 3), datetime(1980, 2, 3, 4, 5), 120, 12.5, "12.50"]
    for row in [("id", "ssn"), *enumerate(values)]:
        book.active.append(row)
    book.save(content)
    feed.put("1.xlsx", content.getvalue())
    feed.put("2.jsonl", '{"id": 6, "ssn": 120.0}\n{"id": 7, "ssn": 12.50}\n{"id": 8, "ssn": "12.50"}\n')
    feed.put("3.csv", "id,ssn\n9,00120\n")
    feed.succeed("staff")
    texts = ["1980-02-03", "1980-02-03", "1980-02-03 04:05:00", "120", "12.5", "12.50", "120", "12.5", "12.50", "00120"]
    assert rows_of(feed.database, "staff") == list(enumerate(map(hashed, texts)))


@on_both
def test_a_shifted_row_is_rejected_without_its_values(feed):
    feed.change(feeds={"staff": {"maxRejected": 1, "file": {"columns": {"grade": "integer"}}}})
    feed.put("1.csv", "id,ssn,grade\n1,canary-one,7\n2,,canary-two\n3,canary-three,8\n")
    feed.succeed("staff")
    [(reject, _)] = open_rejects(feed.loaded(), "staff", None)
    assert reject.reason.startswith('1.csv, line 3: column "grade" holds a hidden value, which is not a number')
    assert tables_with(feed.database, "canary") == set()


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, "keys"),
        ({"transformers": []}, "rows"),
        ({"keepRejected": "rows"}, "rows"),
        ({"file": {"format": "jsonl"}}, "rows"),
    ],
)
def test_only_keys_are_kept_where_protected_cells_can_shift(feed, settings, kept):
    feed.change(feeds={"staff": settings})
    assert feed.loaded().feeds["staff"].keep_rejected == kept


@pytest.mark.slow
def test_a_pipeline_hides_a_shifted_row_of_its_file(people):
    (people.folder / "staff.csv").write_text("id,ssn,grade\n1,x,7\n2,,canary-two\n3,y,8\n")
    people.pipeline(transformers=[HASH])
    source = {"type": "file", "path": "staff.csv", "columns": {"grade": "integer"}}
    people.config["pipelines"]["Orders"]["source"] = source
    people.save()
    assert 'line 3: column "grade" holds a hidden value' in people.failure()


@pytest.mark.slow
def test_a_change_feed_hides_a_shifted_record(tmp_path, new_database):
    site = Site(tmp_path, new_database("sqlite"))
    fields = {"id": "bigint", "ssn": "text", "grade": "integer"}
    records = {"A": {"table": "staff", "fields": fields, "key": "id", "transformers": [HASH]}}
    site.change(feeds={"staff": {"pattern": "*", "settleSeconds": 0, "file": {"separator": "~"}, "records": records}})
    site.put("1.dat", "A~1~~canary-one\n")
    assert 'column "grade" holds a hidden value' in site.fail("staff")
    assert tables_with(site.database, "canary") == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "advice"),
    [("id,ssn\n1,x\n".encode("utf-16-le"), '"encoding": "utf-16"'), ("id,ssn,ssn\n1,x,y\n", '{"3": "ssn_2"}')],
)
def test_advice_that_quotes_no_value_is_whole(feed, content, advice):
    feed.put("1.csv", content)
    assert advice in feed.fail("staff")


@on_both
def test_a_renamed_column_is_not_added_in_the_clear(people):
    adding = {"transformers": [HASH], "destination": {"onNewColumn": "add"}}
    people.pipeline(**adding)
    people.sync()
    people.source.run("ALTER TABLE orders RENAME COLUMN ssn TO old_ssn")
    assert 'hash names column "ssn"' in people.failure("incremental")
    people.source.run("ALTER TABLE orders ADD COLUMN ssn text")
    for mode in ("incremental", "mass"):
        assert 'does not add "old_ssn"' in people.failure(mode)
    assert tables_with(people.destination, "canary") == set()

    people.source.run("ALTER TABLE orders ADD COLUMN grade integer DEFAULT 7")
    adding["transformers"] = [HASH | {"columns": ["ssn", "old_ssn"]}]
    people.pipeline(**adding)
    assert 'does not add "grade"' in people.failure()
    people.pipeline(query="SELECT id, status, ssn, old_ssn, grade FROM orders", **adding)
    people.sync()
    assert rows_of(people.destination, "orders", "id, old_ssn, grade")[0] == (1, hashed("canary-one"), 7)


@pytest.mark.slow
def test_a_file_with_a_new_column_waits_until_the_config_names_it(feed):
    feed.change(feeds={"staff": {"destination": {"onNewColumn": "add"}}})
    feed.put("1.csv", "id,ssn\n1,canary-one\n")
    feed.succeed("staff")
    feed.put("2.csv", "id,ssn,old_ssn,grade\n2,,canary-two,7\n")
    assert 'does not add "old_ssn", "grade"' in feed.fail("staff")
    named = {"transformers": [HASH | {"columns": ["ssn", "old_ssn"]}], "file": {"columns": {"grade": "integer"}}}
    feed.change(feeds={"staff": named})
    assert "protected columns changed" in feed.fail("staff")
    feed.change(feeds={"staff": {"transformers": [HASH, {"type": "drop", "columns": "old_ssn"}]}})
    feed.succeed("staff")
    assert rows_of(feed.database, "staff") == [(1, hashed("canary-one"), None), (2, None, 7)]
    assert tables_with(feed.database, "canary") == set()


@on_both
def test_checksum_stores_sums_that_cannot_be_worked_out_without_the_key(people):
    def totals_after(**settings):
        people.pipeline(source={"changes": {"type": "checksum"}}, **settings)
        people.sync()
        pages = [
            unpacked(bytes(page)) for (page,) in people.destination.run("SELECT content FROM tablesync_checksum_pages")
        ]
        return {total for page in pages if "total" in page.schema.names for total in page["total"].to_pylist()}

    plain = totals_after()
    assert totals_after() == plain != set()
    people.destination.run("DROP TABLE orders")
    assert totals_after(transformers=[HASH]) - plain
    assert people.sync("incremental").rows_read == 0
    people.source.run("UPDATE orders SET ssn = 'canary-new' WHERE id = 2")
    assert people.sync("incremental").rows_updated == 1
    assert people.sync("incremental").rows_read == 0


@pytest.mark.slow
def test_a_backfill_protects_every_period(tmp_path, new_database):
    history = History(Project(tmp_path, new_database("postgresql"), new_database("postgresql")))
    history.source.script("ALTER TABLE orders ADD ssn text; UPDATE orders SET ssn = 'canary-' || id")
    history.by_cursor(transformers=[HASH], events=True)
    history.backfill()
    assert rows_of(history.destination, "orders", "id, ssn") == [(n, hashed(f"canary-{n}")) for n in range(1, 6)]
    assert status_of(history.project).completeness.reason is None
    assert tables_with(history.destination, "canary", KEY) == set()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_the_guides_statements_remove_old_values_and_leave_the_ledger_whole(people):
    def configure(*steps):
        for name in ("Staff", "Other"):
            query = "SELECT * FROM orders" if name == "Staff" else "SELECT id, status, 'x' AS ssn FROM orders"
            people.pipeline(name, query, events=True, maxRejected=1, transformers=steps if name == "Staff" else [])

    for table in ("staff", "other"):
        create(people.destination, "id integer PRIMARY KEY, status varchar(4), ssn varchar(64)", [], table)
    people.source.run("UPDATE orders SET status = 'CLOSED' WHERE id = 2")
    configure()
    for name in ("Staff", "Other"):
        people.sync("incremental", name)
    people.destination.run("UPDATE staff SET ssn = 'altered'")
    people.sync("verify", "Staff")
    places = {"tablesync_rejects", "tablesync_events", "tablesync_differences"}
    assert tables_with(people.destination, "canary") == places
    configure(HASH)
    people.destination.run("DELETE FROM staff")
    people.source.run("UPDATE orders SET status = 'ok'")
    people.sync("incremental", "Staff")

    statements = re.findall("`(DELETE FROM .*?)`", GUIDE.read_text())
    assert len(statements) == len(places)
    for statement in statements:
        people.destination.run(statement)
    assert tables_with(people.destination, "canary") == set()
    assert people.destination.one("SELECT COUNT(*) FROM tablesync_events") == 1
    assert execute(people, replay_request("Other")).rows_rejected == 1
    people.source.run("UPDATE orders SET status = 'new' WHERE id = 1")
    assert people.sync("incremental", "Staff").rows_updated == 1
    assert people.destination.one("SELECT COUNT(*) FROM tablesync_events") == 2
    for command in ("verify Staff --local", "history Staff", "rejects Staff", "status Staff"):
        tablesync(people.folder, *command.split())
