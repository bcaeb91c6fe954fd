"""`tablesync copy`, as a user types it."""

import gzip
import json
import os
import secrets
from pathlib import Path

import openpyxl
import pytest
from sqlalchemy.engine import make_url

from pipelines.common import redaction
from pipelines.config.loader import config_from, load_config
from pipelines.config.variables import expanded_address
from pipelines.discovery.copy.ends import ends_of
from pipelines.discovery.copy.plan import plan_copy
from pipelines.discovery.copy.request import CopyRequest
from pipelines.discovery.rendering import without_comments
from pipelines.errors import SyncError
from tests.support.commands import tablesync

SHOP = """
CREATE TABLE customers (id integer PRIMARY KEY, name text);
CREATE TABLE orders (id integer PRIMARY KEY, customer integer REFERENCES customers (id));
CREATE TABLE notes (line text);
INSERT INTO customers VALUES (1, 'Ann'), (2, 'Bo');
INSERT INTO orders VALUES (1, 1), (2, 1), (3, 2);
INSERT INTO notes VALUES ('same'), ('same')
"""
SLOW_POSTGRESQL = pytest.param("postgresql", marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def _in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def new_shop(new_database):
    def create(engine="sqlite"):
        database = new_database(engine)
        database.script(SHOP)
        return database

    return create


@pytest.fixture
def shop(new_shop):
    return new_shop()


@pytest.fixture
def reports(new_database):
    return new_database("sqlite")


def run(*arguments, **more):
    return tablesync(Path.cwd(), *arguments, **more)


def rows(database, table):
    return sorted(map(tuple, database.run(f"SELECT * FROM {table}")))


def planned(source, destination="out.db", notes=None, **options):
    return plan_copy(ends_of(str(source), destination), CopyRequest(**options), ([] if notes is None else notes).append)


def refusal(*arguments, **options):
    with pytest.raises(SyncError) as raised:
        planned(*arguments, **options)
    return str(raised.value)


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(name)


@pytest.mark.parametrize("engine", ["sqlite", SLOW_POSTGRESQL])
def test_a_second_copy_is_exact_however_much_has_gone(new_shop, new_database, engine):
    shop, reports = new_shop(engine), new_database(engine)
    shop.script("INSERT INTO notes VALUES " + ", ".join(f"('{number}')" for number in range(30)))
    Path("pipelines.json").write_text("{ broken")
    first = run("copy", shop.url, reports.url, "--json", TABLESYNC_REDIS_URL="redis://127.0.0.1:1/0")
    assert sum(one["rowsInserted"] for one in first.objects) == 37
    shop.script("DELETE FROM notes; DELETE FROM orders WHERE id = 2; UPDATE customers SET name = 'Cy' WHERE id = 2")
    assert run("copy", shop.url, reports.url, "--verify").out.count("verify found no differences") == 2
    for table in ("customers", "orders", "notes"):
        assert rows(reports, table) == rows(shop, table)


def test_verify_exits_with_1_where_the_table_does_not_hold_what_was_copied(shop, reports):
    reports.script(
        "CREATE TABLE customers (id integer PRIMARY KEY, name text);"
        "CREATE TRIGGER altering AFTER INSERT ON customers BEGIN UPDATE customers SET name = 'x' WHERE id = 2; END"
    )
    ended = run("copy", shop.url, reports.url, "--table", "customers", "--verify", code=1)
    assert "column: name 1." in ended.out


def test_one_filled_table_stops_the_whole_copy_until_it_is_forced(shop, reports):
    reports.script("CREATE TABLE NOTES (line text); INSERT INTO notes VALUES ('mine')")
    assert '"NOTES" has rows that no copy put there' in run("copy", shop.url, reports.url, code=2).err
    assert reports.run("SELECT name FROM sqlite_master") == [("NOTES",)]
    assert rows(reports, "notes") == [("mine",)]
    run("copy", shop.url, reports.url, "--force")
    assert rows(reports, "notes") == [("same",), ("same",)]
    assert len(planned(shop.url, reports.url).tables) == 3


@pytest.mark.parametrize("engine", ["sqlite", SLOW_POSTGRESQL])
def test_a_copy_owns_a_table_only_for_its_source_and_only_until_it_is_replaced(new_shop, new_database, engine):
    shop, reports = new_shop(), new_database(engine)
    only = {"tables": ["orders"]}
    run("copy", shop.url, reports.url, "--table", "orders")
    Path("orders.csv").write_text("id,customer\n9,9\n")
    assert "was copied from another source" in refusal(new_shop().url, reports.url, **only)
    assert "was copied from another source" in refusal(shop.url, reports.url, tables=["notes"], to_table="orders")
    assert "was copied from another source" in refusal("orders.csv", reports.url)
    assert planned(f"./{os.path.relpath(make_url(shop.url).database)}", reports.url, **only).tables
    reports.script("DROP TABLE orders; CREATE TABLE orders (id integer); INSERT INTO orders VALUES (7)")
    assert "has rows that no copy put there" in refusal(shop.url, reports.url, **only)


@pytest.mark.parametrize(
    ("engine", "name"), [("sqlite", "c.yaml"), pytest.param("postgresql", "c.json", marks=pytest.mark.slow)]
)
def test_the_saved_config_goes_on_from_the_copy_and_then_owns_the_tables(new_shop, new_database, engine, name):
    shop, reports = new_shop(engine), new_database(engine)
    password = make_url(shop.url).password
    source = shop.url if password else f"sqlite:///{os.path.relpath(make_url(shop.url).database)}"
    Path("configs").mkdir()
    ended = run("copy", source, reports.url, "--save", f"configs/{name}")
    variables = {"SOURCE_PASSWORD": password, "DESTINATION_PASSWORD": password} if password else {}
    assert all(f"Set {variable} to it" in ended.err for variable in variables)
    if password:
        ledger = reports.run("SELECT request, plan FROM tablesync.tablesync_runs")
        assert f":{password}@" not in f"{Path('configs', name).read_text()} {ended} {ledger}"

    def saved(*arguments):
        return tablesync("configs", "--config", name, *arguments, **variables)

    assert "3 of 3 tables healthy" in saved("health").out
    shop.script("DELETE FROM orders WHERE id = 3")
    synced = saved("sync", "--all")
    assert "warning" not in synced.err
    assert "orders: 1 deleted" in synced.out
    assert 'whose pipeline "orders" keeps it in step' in refusal(shop.url, reports.url)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pipeline", "group", "export"])
def test_a_copy_leaves_the_state_of_a_configs_entry_of_its_name_alone(shop, reports, kind):
    source = {"connection": "shop", "table": "orders", "changes": {"type": "checksum"}}
    own = "kept" if kind == "export" else "orders"
    config = {
        "settings": {"defaultDestination": "reports"},
        "connections": {"shop": {"url": shop.url}, "reports": {"url": reports.url}},
        "pipelines": {own: {"source": source, "destination": {"table": "kept", "matchColumns": ["id"]}}},
        **({"exports": {"orders": {"table": "kept"}}} if kind == "export" else {}),
        **({"groups": {"customers_group": {"pipelines": ["orders"]}}} if kind == "group" else {}),
    }
    Path("pipelines.json").write_text(json.dumps(config))
    run("sync", own)
    run(*(["export", "orders"] if kind == "export" else ["pause", "orders"]))
    before = rows(reports, "tablesync_pipelines")
    run("copy", "shop", "reports", "--save", "copy.json")
    assert set(before) < set(rows(reports, "tablesync_pipelines"))
    assert ("orders_copy" in load_config("copy.json").pipelines) == (kind != "export")
    assert "paused" not in run("--config", "copy.json", "status").out.lower()
    assert "keeps it in step" in refusal("shop", "reports", tables=["orders"], to_table="kept")


def test_a_file_is_copied_and_its_saved_config_brings_deletes(reports):
    Path("orders.csv.gz").write_bytes(gzip.compress(b"id,note\n1,a\n2,b\n"))
    run("copy", "orders.csv.gz", reports.url, "--key", "id", "--save", "pipelines.json")
    assert rows(reports, "orders") == [(1, "a"), (2, "b")]
    Path("orders.csv.gz").write_bytes(gzip.compress(b"id,note\n2,c\n"))
    assert "warning" not in run("sync", "--all").err
    assert rows(reports, "orders") == [(2, "c")]


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("report 2026.csv", "report_2026"),
        ("Größen [neu].tsv.gz", "Größen_neu"),
        ("sales.2026.01.jsonl", "sales_2026_01"),
        ("a__b.tar.gz", "a__b"),
        ("prices", "prices"),
    ],
)
def test_a_table_is_named_like_its_file(name, table):
    Path(name).write_text("id\n1\n")
    assert planned(name).tables == [table]


def test_each_sheet_of_a_workbook_becomes_a_table(reports):
    workbook("report 2026.xlsx", North=[["id"], [1]], South=[["code"], ["x"]])
    run("copy", "report 2026.xlsx", reports.url)
    assert (rows(reports, "report_2026_North"), rows(reports, "report_2026_South")) == ([(1,)], [("x",)])
    assert planned("report 2026.xlsx", tables=["s*"]).tables == ["report_2026_South"]
    assert planned("report 2026.xlsx", tables=["south"], to_table="t").config.pipelines["t"].source.sheet == "South"
    assert "--to-table is for one table" in refusal("report 2026.xlsx", to_table="t")
    workbook("one.xlsx", North=[["id"], [1]])
    assert planned("one.xlsx").tables == ["one"]
    workbook("alike.xlsx", **{"a b": [["id"]], "a-b": [["id"]]})
    assert "would be copied to one table" in refusal("alike.xlsx")


def test_the_password_and_the_query_of_a_files_url_are_sent_and_never_stored(web, reports):
    password, code = secrets.token_hex(8), secrets.token_hex(8)
    asked = []

    def answer(request):
        asked.append(request)
        return "id\n1\n"

    query = f"?day=1&code={code}&{code[::-1]}"
    address = web(answer).url.replace("://", f"://ann:{password}?@") + f"/prices.csv{query}"
    run("copy", address, reports.url)
    assert "the query of a URL is not recorded" in run("copy", address + "2", reports.url, code=2).err
    ended = run("copy", address, reports.url, "--force", "--save", "pipelines.json")
    assert rows(reports, "prices") == [(1,)]
    everything = f"{ended} {Path('pipelines.json').read_text()} {rows(reports, 'tablesync_runs')}"
    assert not [secret for secret in (password, code, code[::-1]) if secret in everything]
    assert "Set SOURCE_PASSWORD to it" in ended.err
    assert "Set SOURCE_QUERY to it" in ended.err
    assert "warning" not in run("sync", "--all", SOURCE_PASSWORD=f"{password}?", SOURCE_QUERY=query).err
    assert all(code in repr(request) for request in asked)


@pytest.mark.parametrize(
    ("address", "written", "sent"),
    [
        ("sftp://ann:s3%40cret@h:22/a.csv", "sftp://ann:${X_PASSWORD}@h:22/a.csv", None),
        ("https://ann:s3@cret@h/a@b.csv", "https://ann:${X_PASSWORD}@h/a@b.csv", "https://ann:s3%40cret@h/a@b.csv"),
        ("https://ann:s3/cret@h/a.csv", "https://ann:${X_PASSWORD}@h/a.csv", "https://ann:s3%2Fcret@h/a.csv"),
        ("https://s3cret@h/a.csv", "https://${X_TOKEN}@h/a.csv", None),
        ("https://h:81/a@b.csv?sv=1&sig=s3%2Bcret", "https://h:81/a@b.csv?sv=1&sig=${X_SIG}", None),
        ("https://h/a?X-Amz-Signature=s3cret", "https://h/a?X-Amz-Signature=${X_X_AMZ_SIGNATURE}", None),
        ("https://ann:${X_OWN}@h/a.csv", "https://ann:${X_OWN}@h/a.csv", "https://ann:own-s3cret@h/a.csv"),
    ],
)
def test_each_secret_in_a_files_url_becomes_a_variable(address, written, sent, monkeypatch):
    path, found = redaction.with_variables(address, "X")
    assert path == written
    for variable, value in {"X_OWN": "own-s3cret", **{name: secret.value for name, secret in found.items()}}.items():
        monkeypatch.setenv(variable, value)
    assert expanded_address(path, "SOURCE", Path.cwd()) == (sent or address)


@pytest.mark.parametrize(
    ("source", "destination", "options", "message"),
    [
        ("gone.csv", "out.db", {}, "There is no file at"),
        ("gone", "out.db", {}, 'There is no file or connection "gone"'),
        ("*.tsv", "out.db", {}, "There is no file at"),
        ("sqlite:///gone.db", "out.db", {}, "there is no database file"),
        ("./", "out.db", {}, "is a folder"),
        ("a.csv", "gone/out.db", {}, "gone does not exist"),
        ("a.csv", "b.csv", {}, "DESTINATION should be a database"),
        ("a.csv", "ann:hunter2@host/db", {}, "DESTINATION is no URL"),
        ("a.csv", "mysql://ann:hunter2@127.0.0.1/db", {}, "can be a source only"),
        ("postgress://ann:hunter2@127.0.0.1/db", "out.db", {}, "begins with postgress://"),
        ("postgres://ann:hunter2@x@127.0.0.1/db", "out.db", {}, "written %40"),
        ("sftp://ann:hunter2@127.0.0.1/a.csv", "out.db", {}, "have a feed fetch it"),
        ("a.csv", "out.db", {"schemas": ["s"]}, "--schema is for a database"),
        ("a.csv", "out.db", {"tables": ["t"]}, "choose among tables or sheets"),
        ("a.csv", "out.db", {"to_schema": "s"}, "has no schemas"),
        ("a.csv", "out.db", {"to_table": "tablesync_runs"}, "the ledger's tables"),
    ],
)
def test_a_wrong_end_is_named_without_its_password_and_creates_nothing(source, destination, options, message):
    Path("a.csv").write_text("id\n1\n")
    said = refusal(source, destination, **options)
    assert message in said
    assert "hunter2" not in said
    assert [path.name for path in Path.cwd().iterdir()] == ["a.csv"]


def test_a_glob_that_the_shell_expanded_does_not_show_the_password():
    said = run("copy", "a.csv", "b.csv", "postgresql://ann:hunter2@127.0.0.1/db", code=2).err
    assert "Put quotes around a glob" in said
    assert "hunter2" not in said


def test_save_refuses_before_anything_is_copied():
    Path("a.json").write_text('{"id": 1}')
    Path("mine.json").write_text("mine")
    assert "exists" in run("copy", "a.json", "out.db", "--save", "mine.json", code=2).err
    assert "does not exist" in run("copy", "a.json", "out.db", "--save", "gone/c.json", code=2).err
    assert "one end of the copy" in run("copy", "a.json", "out.db", "--save", "a.json", "--force", code=2).err
    assert {path.name: path.read_text() for path in Path.cwd().iterdir()} == {
        "a.json": '{"id": 1}',
        "mine.json": "mine",
    }


def test_a_table_is_not_copied_onto_itself_through_a_link(shop):
    Path("link.db").symlink_to(make_url(shop.url).database)
    assert "its own destination" in refusal(shop.url, "link.db", force=True)
    assert planned(shop.url, "link.db", tables=["orders"], to_table="backup").tables == ["backup"]


def test_postgresql_is_recognised_behind_another_url_and_names_must_not_clash(new_shop):
    shop = new_shop("postgresql")
    shop.script("CREATE SCHEMA old; CREATE TABLE old.orders (id integer)")
    url = make_url(shop.url)
    other = url.set(drivername="postgres", port=None, query={"port": str(url.port)}).render_as_string(False)
    assert "its own destination" in refusal(shop.url, other, force=True)
    assert planned(shop.url, other, tables=["orders"], to_schema="new").tables == ["new.orders"]
    assert '"public.orders", "old.orders" would be copied to one table' in refusal(shop.url, schemas=["public", "old"])


def test_a_key_must_exist_and_have_no_null(shop):
    shop.script("INSERT INTO customers VALUES (3, NULL)")
    plan = planned(shop.url, tables=["orders"], key=["CUSTOMER", "id"])
    assert plan.config.pipelines["orders"].destination.match_columns == ["customer", "id"]
    assert 'Did you mean "name"' in refusal(shop.url, tables=["customers"], key=["nam"])
    assert 'have NULL in "name"' in refusal(shop.url, tables=["customers"], key=["name"])
    assert "--key is for one table" in refusal(shop.url, key=["id"])


def test_jd_edwards_values_are_not_converted_and_the_output_says_so(shop):
    shop.script("CREATE TABLE F4801 (WADOCO integer PRIMARY KEY, WAUPMJ integer, WAMCU text)")
    notes = []
    assert planned(shop.url, notes=notes).config.pipelines["F4801"].transformers == []
    assert [note for note in notes if 'copied as they are stored, in "F4801"' in note] == notes != []


def test_a_connection_keeps_its_database_and_settings_wherever_the_config_is_saved(shop, monkeypatch):
    Path("pipelines.json").write_text(
        '{"settings": {"leaseSeconds": 1.5}, "connections": {"out": {"url": "sqlite:///o.db"}}}'
    )
    monkeypatch.setenv("TABLESYNC_CONNECTIONS__SHOP", f"sqlite:///{os.path.relpath(make_url(shop.url).database)}")
    monkeypatch.setenv("TABLESYNC_CONNECTIONS__SOURCE", "sqlite:///another.db")
    plan = planned("shop", "out")
    Path("far").mkdir()
    for path in (Path("far/c.json"), Path("far/c.yml")):
        path.write_text(plan.text_for(path))
        saved = load_config(path)
        assert saved == config_from(without_comments(plan.document), path.absolute())
        assert saved.url(saved.pipelines["orders"].source.connection) == shop.url
        assert saved.url("out") == f"sqlite:///{Path.cwd()}/o.db"
        assert saved.settings.lease_seconds == 1.5


@pytest.mark.slow
def test_a_copy_that_lacks_an_unreadable_table_exits_with_1(shop, reports):
    shop.script("CREATE TABLE gone (id integer); CREATE VIEW broken AS SELECT id FROM gone; DROP TABLE gone")
    assert 'lacks what cannot be read: "broken"' in run("copy", shop.url, reports.url, "--views", code=1).err
    assert rows(reports, "orders") == rows(shop, "orders")


@pytest.mark.slow
def test_a_forced_copy_keeps_no_value_of_the_source_before_it(shop, reports):
    run("copy", shop.url, reports.url, "--table", "customers")
    for folder in ("north", "south"):
        Path(folder).mkdir()
        Path(folder, "customers.csv").write_text(f"id,{folder}\n1,x\n")
        run("copy", f"{folder}/customers.csv", reports.url, "--force")
    run("copy", "south/customers.csv", reports.url)
    assert rows(reports, "customers") == [(1, None, None, "x")]


@pytest.mark.parametrize("engine", ["sqlite", SLOW_POSTGRESQL])
def test_recreate_gives_a_table_the_files_columns_or_leaves_it_as_it_was(new_database, engine):
    reports = new_database(engine)
    Path("prices.csv").write_text("id,price,gone\n1,1,x\n")
    run("copy", "prices.csv", reports.url)
    Path("prices.csv").write_text("id,price\n1,free\n1,1.5\n")
    assert "pass --recreate" in run("copy", "prices.csv", reports.url, code=1).err
    run("copy", "prices.csv", reports.url, "--recreate", "--key", "id", code=1)
    assert rows(reports, "prices") == [(1, 1, "x")]
    run("copy", "prices.csv", reports.url, "--recreate", "--verify")
    assert rows(reports, "prices") == [(1, "1.5"), (1, "free")]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_recreate_follows_a_group_and_spares_a_table_that_a_foreign_key_points_at(shop, new_database, engine):
    reports = new_database(engine)
    run("copy", shop.url, reports.url)
    shop.script("ALTER TABLE customers DROP COLUMN name; ALTER TABLE customers ADD city text DEFAULT 'Oslo'")
    reports.script("CREATE TABLE mine (id bigint REFERENCES customers (id) ON DELETE CASCADE)")
    reports.script("INSERT INTO mine VALUES (1)")
    assert "a foreign key of" in str(run("copy", shop.url, reports.url, "--recreate", code=1))
    assert (rows(reports, "mine"), rows(reports, "customers")) == ([(1,)], [(1, "Ann"), (2, "Bo")])
    reports.script("DROP TABLE mine")
    assert "warning" not in str(run("copy", shop.url, reports.url, "--recreate", "--save", "pipelines.json"))
    assert rows(reports, "customers") == [(1, "Oslo"), (2, "Oslo")]
    shop.script("DELETE FROM orders WHERE id = 2")
    password = make_url(reports.url).password or ""
    assert "warning" not in str(run("sync", "--all", DESTINATION_PASSWORD=password))
    assert rows(reports, "orders") == [(1, 1), (3, 2)]
