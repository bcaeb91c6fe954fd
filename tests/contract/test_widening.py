"""onTypeChange widens a column within the publish, and keeps every stored value and all that hangs on the table."""

from decimal import Decimal

import pytest

from pipelines.config.modes import CheckMode, SyncMode
from pipelines.destinations.widening import widening_statements
from pipelines.operations.preview import try_load
from pipelines.operations.request import Request
from pipelines.runs.owners import ledger_of
from tests.contract.old_snapshots import TABLES, read, take_snapshot
from tests.contract.writing import create, execute, rows_of, status_of, to_postgresql, to_sqlite
from tests.support.commands import tablesync
from tests.support.marks import slow_except

pytestmark = pytest.mark.parametrize("source", ["postgresql"], indirect=True)

WIDEN = {"onTypeChange": "widen"}
NARROW = "id integer PRIMARY KEY, status varchar(4) NOT NULL, amount numeric(6,2), seen timestamp(0)"
WIDER = """ALTER TABLE orders ALTER id TYPE bigint, ALTER status TYPE varchar(50), ALTER status DROP NOT NULL,
    ALTER amount TYPE numeric(22,4), ALTER seen TYPE timestamp(6)"""
BIG = 2**40
LARGE_ROWS = f"""INSERT INTO orders VALUES ({BIG}, 'CLOSED', 123456789012345678.1234, '2026-01-01 00:00:00.123456'),
    (3, NULL, NULL, NULL)"""


def start(project, **pipeline):
    create(project.source, NARROW, [(1, "open", "1234.10", "2026-01-01"), (2, "open", "7", None)])
    project.pipeline(**pipeline)
    project.sync()


def run(project, mode, name="Orders"):
    return execute(project, Request(name, mode))


@pytest.mark.parametrize("destination", slow_except(["postgresql", "sqlite"], "sqlite"), indirect=True)
@pytest.mark.parametrize("mode", slow_except([SyncMode.INCREMENTAL, SyncMode.MASS, CheckMode.REPAIR], "incremental"))
def test_the_table_and_its_history_are_widened_and_every_value_arrives(project, source, destination, mode):
    start(project, destination=WIDEN, history=True)
    source.run(f"{WIDER}; {LARGE_ROWS}")
    widening = run(project, mode)
    assert widening.error is None
    assert sum("The publish widens" in warning for warning in widening.warnings) >= 3
    # A changed old row would show that its stored values had been altered.
    assert (widening.rows_updated, status_of(project).state) == (0, "succeeded")
    assert project.sync("verify").success
    for table in ("orders", "orders_history"):
        assert [(key, amount and Decimal(amount)) for key, amount in rows_of(destination, table, "id, amount")] == [
            (1, Decimal("1234.1")),
            (2, 7),
            (3, None),
            (BIG, Decimal("123456789012345678.1234")),
        ]
    assert destination.staging_tables() == []


@to_sqlite
def test_without_it_the_error_says_that_the_source_changed_however_long_ago(project, source, destination):
    start(project)
    source.run("ALTER TABLE orders ALTER status TYPE varchar(50)")
    assert "refuses a value that does not fit" in project.sync().warnings[-1]
    source.run("UPDATE orders SET status = 'CLOSED'")
    error = project.failure()
    assert "the source has changed from character varying(4) to character varying(50)" in error
    assert '"onTypeChange": "widen" would follow' in error
    project.pipeline(destination=WIDEN)
    project.sync()
    assert rows_of(destination, columns="status") == [("CLOSED",)] * 2


@pytest.mark.slow
@to_sqlite
def test_the_history_follows_a_column_that_was_renamed_in_letter_case_alone(project, source, destination):
    start(project, destination=WIDEN, history=True)
    destination.run('ALTER TABLE orders RENAME COLUMN id TO "ID"')
    source.run("UPDATE orders SET status = 'paid' WHERE id = 1")
    project.sync()
    assert sorted(rows_of(destination, "orders_history", "id, status")) == [(1, "open"), (1, "paid"), (2, "open")]


@pytest.mark.slow
def test_a_failed_publish_undoes_the_widening(project, source, destination):
    start(project, destination=WIDEN)
    before = rows_of(destination)
    source.run(f"{WIDER}; {LARGE_ROWS}")
    project.pipeline(destination=WIDEN, postScripts=["SELECT * FROM absent"])
    assert "absent" in project.failure()
    project.pipeline()
    assert "the source has changed" in project.failure()
    assert rows_of(destination) == before


@pytest.mark.slow
@to_postgresql
def test_nothing_is_narrowed_and_a_column_that_the_dba_made_narrower_stays(project, source, destination):
    create(destination, "id smallint PRIMARY KEY, status varchar(20) NOT NULL, amount numeric(6,2) NOT NULL, seen date")
    start(project, destination=WIDEN)
    source.run("ALTER TABLE orders ALTER status TYPE varchar(10), ALTER amount TYPE numeric(5,1)")
    assert not any("widens" in warning for warning in project.sync().warnings)
    source.run("ALTER TABLE orders ALTER amount TYPE numeric(5,0)")
    assert project.sync().warnings[-1] == "The publish widens public.orders.amount from numeric(6,2) to numeric(7,2)."


@pytest.mark.slow
@to_sqlite
def test_only_a_not_null_that_tablesync_made_follows_the_source_by_itself(project, source, destination):
    start(project)
    create(destination, "id integer PRIMARY KEY, status text NOT NULL", table="theirs")
    project.pipeline("Theirs", "SELECT id, status FROM orders")
    project.sync(name="Theirs")
    source.run("ALTER TABLE orders ALTER status DROP NOT NULL; UPDATE orders SET status = NULL")
    project.sync()
    assert rows_of(destination, columns="status") == [(None,)] * 2
    assert "from character varying(4) NOT NULL to character varying(4) NULL" in project.failure(name="Theirs")


@to_postgresql
@pytest.mark.parametrize("table", slow_except(["orders", "orders_history"], "orders"))
def test_a_view_in_the_way_is_named_before_any_row_is_read(project, source, destination, table):
    start(project, destination=WIDEN, history=True)
    destination.run(f"CREATE VIEW report AS SELECT status FROM {table}")
    source.run(WIDER)
    failed = run(project, SyncMode.MASS)
    assert 'because view report depends on column "status"' in failed.error
    assert failed.rows_read == failed.chunks == 0


_TIED = """
CREATE TABLE kinds (status text PRIMARY KEY); INSERT INTO kinds VALUES ('old'), ('new');
CREATE TABLE orders (id serial PRIMARY KEY, status text COLLATE "C" REFERENCES kinds DEFERRABLE INITIALLY DEFERRED,
                     twice text GENERATED ALWAYS AS (status || status) STORED);
CREATE TABLE lines (parent bigint CONSTRAINT belongs REFERENCES orders ON DELETE CASCADE);
COMMENT ON CONSTRAINT belongs ON lines IS 'kept'; CREATE TABLE log (id bigint);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO log VALUES (NEW.id); RETURN NULL; END';
CREATE TRIGGER note AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION note()"""
_PARTITIONED = """CREATE TABLE orders (id integer, status text) PARTITION BY LIST (status);
CREATE TABLE old PARTITION OF orders FOR VALUES IN ('old');
CREATE TABLE rest (status text, id integer); ALTER TABLE orders ATTACH PARTITION rest DEFAULT"""
_REWRITTEN = {"tied": _TIED, "partitioned": _PARTITIONED, "inherited": TABLES["inherited"]}
_DEPENDENTS = """SELECT conname::text, pg_get_constraintdef(oid), obj_description(oid) FROM pg_constraint
WHERE connamespace = 'public'::regnamespace AND conname NOT LIKE '%tablesync%'
UNION SELECT tgname, tgenabled::text, '' FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1, 2"""


@to_postgresql
@pytest.mark.parametrize("table", slow_except(_REWRITTEN, "tied"))
def test_an_old_snapshot_sees_the_old_rows_of_a_table_that_is_rewritten(project, source, destination, table):
    create(source, rows=[(1, "old"), (5, "old")])
    destination.script(_REWRITTEN[table])
    project.pipeline(destination=WIDEN)
    project.sync("incremental")
    if table == "tied":
        destination.run("INSERT INTO lines VALUES (1)")
    dependents = destination.run(_DEPENDENTS)
    source.run(f"ALTER TABLE orders ALTER id TYPE bigint; INSERT INTO orders VALUES ({BIG}, 'new')")
    with destination.server.connect(destination.name) as reader:
        take_snapshot(reader)
        project.sync("incremental")
        assert read(reader) == [(1, "old"), (5, "old")]
    assert rows_of(destination, columns="id") == [(1,), (5,), (BIG,)]
    assert (destination.run(_DEPENDENTS), status_of(project).state) == (dependents, "succeeded")
    if table == "tied":
        assert (rows_of(destination, "lines"), rows_of(destination, "log")) == ([(1,)], [(1,), (5,), (BIG,)])
        assert destination.one("SELECT nextval('orders_id_seq')") == BIG + 1


@pytest.mark.slow
@to_postgresql
def test_the_statements_are_given_without_being_run_and_keep_the_collation(project, source, destination):
    create(destination, NARROW.replace("varchar(4)", 'varchar(4) COLLATE "C"'))
    start(project, destination=WIDEN)
    source.run("ALTER TABLE orders ALTER status TYPE varchar(50)")
    config = project.loaded()
    for _ in range(2):
        with ledger_of(config, "Orders").reading() as tx:
            assert widening_statements(tx.destination, try_load(config, "Orders", SyncMode.MASS).mapping) == [
                'ALTER TABLE "public"."orders" ALTER COLUMN "status" TYPE character varying(50) COLLATE "C"'
            ]


@pytest.mark.slow
@to_sqlite
def test_sqlite_keeps_the_rest_of_the_definition(project, source, destination):
    columns = """id integer PRIMARY KEY, -- varchar(4), NOT NULL
        [status] {} COLLATE NOCASE {} CHECK (status IS NOT NULL OR id > 2), amount numeric(6,2), seen timestamp(0)"""
    create(destination, columns.format("varchar ( 4 )", "CONSTRAINT filled NOT NULL ON CONFLICT FAIL"))
    destination.script("CREATE VIEW report AS SELECT * FROM orders; CREATE INDEX by_amount ON orders (amount)")
    start(project, destination=WIDEN)
    source.run("ALTER TABLE orders ALTER status TYPE varchar(50), ALTER status DROP NOT NULL")
    source.run("INSERT INTO orders (id) VALUES (3)")
    project.sync()
    definition = destination.one("SELECT sql FROM sqlite_master WHERE name = 'orders'")
    assert definition == f"CREATE TABLE orders ({columns.format('VARCHAR(50)', '')})"
    assert (destination.one("PRAGMA integrity_check"), len(rows_of(destination, "report"))) == ("ok", 3)
    source.run("ALTER TABLE orders ALTER amount TYPE numeric(30,2)")
    assert "the index by_amount would be affected" in project.failure()


@pytest.mark.slow
def test_both_ends_of_a_foreign_key_in_a_group_are_widened_in_one_publish(project, source, destination):
    for database in (source, destination):
        create(database, "code varchar(2) PRIMARY KEY, id integer NOT NULL UNIQUE", [("a", 1)])
        columns = "id integer PRIMARY KEY, code varchar(2) REFERENCES orders, parent integer REFERENCES orders (id)"
        create(database, columns, [(1, "a", 1)], "lines")
    project.pipeline(destination=WIDEN)
    project.pipeline("Lines", "SELECT * FROM lines", destination=WIDEN)
    project.change(groups={"sales": {"pipelines": ["Lines", "Orders"]}})
    project.sync(name="sales")
    source.run(
        "ALTER TABLE orders ALTER code TYPE varchar(9), ALTER id TYPE bigint;"
        "ALTER TABLE lines ALTER code TYPE varchar(9), ALTER parent TYPE bigint;"
        f"INSERT INTO orders VALUES ('longer', {BIG}); INSERT INTO lines VALUES (2, 'longer', {BIG})"
    )
    result = project.sync(name="sales")
    assert rows_of(destination, "lines") == [(1, "a", 1), (2, "longer", BIG)]
    assert any('"parent" was widened' in warning for warning in result.warnings)


@pytest.mark.slow
@to_sqlite
def test_sqlite_statements_that_are_run_later_undo_nothing(project, source, destination):
    start(project, destination=WIDEN)
    source.run("ALTER TABLE orders ALTER status TYPE varchar(50)")
    script = tablesync(project.folder, "plan", "Orders", "--ddl").out
    destination.script("CREATE TABLE other (id); ALTER TABLE orders ADD COLUMN note text DEFAULT 'kept'")
    [(version,)] = destination.run("PRAGMA schema_version")
    destination.script(script)
    assert rows_of(destination, columns="note") == [("kept",)] * 2
    assert destination.run("PRAGMA schema_version")[0][0] > version
