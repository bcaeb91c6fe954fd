"""On PostgreSQL a table with views on it is swapped, and the views stay as they were. Else it is refreshed in place."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipelines.engines.postgresql import views
from tests.contract.postgresql_tables import DESCRIPTION, IDENTITY, new_role, url_as
from tests.contract.writing import NEW, OLD, StagedRun, create, one_source, rows_of, to_postgresql
from tests.support.servers import wait_for

pytestmark = [one_source, to_postgresql]

_REPORT = "CREATE VIEW report AS SELECT * FROM orders"
_VIEWS = """
SELECT c.oid, relname, relowner, relacl::text, reloptions, obj_description(c.oid), pg_get_viewdef(c.oid),
       ARRAY(SELECT tgname::text FROM pg_trigger WHERE tgrelid = c.oid),
       ARRAY(SELECT concat(attname, attacl, col_description(c.oid, attnum), pg_get_expr(adbin, adrelid))
             FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
             WHERE attrelid = c.oid ORDER BY attnum)
FROM pg_class c WHERE relkind IN ('v', 'm') AND c.oid >= 16384 ORDER BY c.oid
"""
_WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = CAST(:name AS regclass)"


@pytest.fixture(autouse=True)
def _orders(project, source, destination):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.pipeline(chunking={"rows": 2})


def is_swapped(project, destination):
    """Refreshes the table, and checks that nothing but its rows has changed."""
    identity, before = destination.one(IDENTITY), (destination.run(_VIEWS), destination.run(DESCRIPTION))
    project.sync()
    assert (destination.run(_VIEWS), destination.run(DESCRIPTION)) == before
    assert rows_of(destination, "report", "id, status") == NEW
    assert destination.staging_tables() == []
    return destination.one(IDENTITY) != identity


def test_a_swap_keeps_all_that_describes_the_views(project, destination):
    owner = new_role(destination, "owner")
    destination.script(f"""
        CREATE SCHEMA "odd %s";
        CREATE VIEW "odd %s"."Open ones" WITH (security_barrier, security_invoker = on)
            AS SELECT id, status AS state FROM orders WHERE status NOT LIKE '%\\_x' WITH LOCAL CHECK OPTION;
        ALTER VIEW "odd %s"."Open ones" RENAME state TO status;
        CREATE VIEW report AS SELECT * FROM "odd %s"."Open ones";
        CREATE MATERIALIZED VIEW kept AS SELECT * FROM report;
        CREATE VIEW by_key AS SELECT o.*, count(*) FROM orders o JOIN report r ON r.id = o.id GROUP BY o.id;
        CREATE VIEW plain AS SELECT * FROM orders;
        ALTER VIEW plain ALTER status SET DEFAULT 'none'; COMMENT ON VIEW plain IS 'view';
        COMMENT ON COLUMN plain.id IS 'column'; GRANT SELECT (id), INSERT ON plain TO PUBLIC;
        ALTER VIEW plain OWNER TO {owner}; GRANT SELECT ON orders TO {owner};
        CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER skip INSTEAD OF DELETE ON plain FOR EACH ROW EXECUTE FUNCTION skip()""")
    with destination.server.connect(destination.name) as reader:
        prepared = reader.prepare("SELECT id, status FROM plain ORDER BY id")
        assert list(map(tuple, prepared.run())) == OLD

        assert is_swapped(project, destination)
        assert list(map(tuple, prepared.run())) == NEW
    assert rows_of(destination, "by_key") == [(*row, 1) for row in NEW]


@pytest.mark.parametrize(
    "view",
    [
        # The server would print it differently once it has read its own text.
        "CREATE VIEW other AS SELECT id FROM orders WHERE status::varchar IN ('a', 'b')",
        pytest.param("CREATE MATERIALIZED VIEW other AS SELECT * FROM orders", marks=pytest.mark.slow),
        pytest.param("CREATE VIEW other AS SELECT o FROM orders o", marks=pytest.mark.slow),
        pytest.param("CREATE RULE other AS ON DELETE TO report DO INSTEAD DELETE FROM orders", marks=pytest.mark.slow),
        pytest.param("CREATE VIEW other AS SELECT pg_relation_size('orders_pkey')", marks=pytest.mark.slow),
    ],
    ids=["other_text", "materialized", "row_type", "rule", "index"],
)
def test_a_view_that_would_not_stay_the_same_keeps_the_table_in_place(project, destination, view):
    destination.script(f"{_REPORT}; {view}")
    assert not is_swapped(project, destination)


@pytest.mark.slow
def test_a_view_keeps_an_operator_that_its_text_does_not_name(project, destination):
    destination.script(f"""{_REPORT}; CREATE SCHEMA loose;
        CREATE FUNCTION loose.same(text, text) RETURNS boolean RETURN lower($1) = lower($2);
        CREATE OPERATOR loose.= (FUNCTION = loose.same, LEFTARG = text, RIGHTARG = text);
        SET search_path = public, loose, pg_catalog;
        CREATE VIEW other AS SELECT id FROM orders WHERE nullif(status, 'NEW') IS NULL; RESET search_path""")
    assert not is_swapped(project, destination)
    assert rows_of(destination, "other") == [(3,), (4,)]


@pytest.mark.slow
@pytest.mark.parametrize("hindrance", ["ALTER VIEW report OWNER TO CURRENT_USER", "REVOKE ALL ON SCHEMA far FROM {}"])
def test_a_view_that_the_login_may_not_replace_keeps_the_table_in_place(project, destination, hindrance):
    role = new_role(destination, "loader")
    destination.script(f"""
        CREATE SCHEMA far; CREATE TABLE far.notes (id integer); GRANT ALL ON SCHEMA public, far TO {role};
        {_REPORT} LEFT JOIN far.notes USING (id); GRANT SELECT ON far.notes TO {role};
        ALTER TABLE orders OWNER TO {role}; ALTER VIEW report OWNER TO {role}""")
    project.change(connections={"cache": {"url": url_as(destination, role)}})
    assert is_swapped(project, destination)

    destination.run(hindrance.format(role))
    assert not is_swapped(project, destination)


@pytest.mark.slow
def test_a_reader_that_goes_from_the_table_to_its_view_meets_no_deadlock(project, destination):
    destination.run(_REPORT)
    staged = StagedRun(project)
    with ThreadPoolExecutor(1) as threads, destination.server.connect(destination.name) as reader:
        reader.run("BEGIN; SELECT * FROM orders")
        publish = threads.submit(staged.publish)
        wait_for(lambda: destination.one(_WAITING, name="orders"), "the publish")
        assert sorted(map(tuple, reader.run("SELECT * FROM report"))) == OLD
        reader.run("COMMIT")
    assert publish.result().run.status == "succeeded"
    assert rows_of(destination, "report") == NEW


@pytest.mark.slow
def test_a_reader_that_waits_at_the_view_gets_the_new_rows(project, destination, monkeypatch):
    destination.run(_REPORT)
    redefine, reads = views.redefine, []

    def with_a_reader(*given):
        reads.append(threads.submit(reader.run, "SELECT * FROM report ORDER BY id"))
        wait_for(lambda: destination.one(_WAITING, name="report"), "the reader")
        return redefine(*given)

    monkeypatch.setattr(views, "redefine", with_a_reader)
    with destination.server.connect(destination.name) as reader, ThreadPoolExecutor(1) as threads:
        assert StagedRun(project).publish().run.status == "succeeded"
    assert list(map(tuple, reads[0].result())) == NEW


@pytest.mark.slow
def test_a_reader_of_the_views_other_table_holds_nothing_up(project, destination):
    destination.script(f"CREATE TABLE notes (id integer); {_REPORT} LEFT JOIN notes USING (id)")
    with destination.server.connect(destination.name) as reader:
        reader.run("BEGIN; LOCK notes IN ACCESS SHARE MODE")
        assert is_swapped(project, destination)


@pytest.mark.slow
def test_a_cursor_that_a_script_leaves_open_keeps_the_table_in_place(project, destination):
    destination.run(_REPORT)
    project.pipeline(preScripts=["DECLARE earlier CURSOR FOR SELECT * FROM report"])
    assert not is_swapped(project, destination)


@pytest.mark.slow
def test_a_view_keeps_an_owner_that_it_gets_while_the_swap_waits(project, destination):
    owner = new_role(destination, "owner")
    destination.script(f"{_REPORT}; ALTER DATABASE {destination.name} SET deadlock_timeout = '20s'")
    staged = StagedRun(project)
    with ThreadPoolExecutor(1) as threads, destination.server.connect(destination.name) as dba:
        dba.run(f"BEGIN; ALTER VIEW report OWNER TO {owner}")
        publish = threads.submit(staged.publish)
        wait_for(lambda: destination.one(_WAITING, name="report"), "the publish")
        dba.run("COMMIT")
    assert publish.result().run.status == "succeeded"
    assert destination.one("SELECT viewowner FROM pg_views WHERE viewname = 'report'") == owner
