"""Rows that are not the pipeline's, rows that the login cannot see, and publications that would send staging."""

import pytest

from tests.contract.postgresql_tables import new_role, url_as
from tests.contract.writing import NEW, OLD, ORDERS, create, one_source, refill, rows_of, to_postgresql
from tests.support.commands import tablesync

pytestmark = [one_source, to_postgresql]

# The partition's columns are in another order than the table's, and an id can be in both partitions.
_PARTITIONED = """
CREATE TABLE orders (id integer NOT NULL, status text NOT NULL) PARTITION BY LIST (status);
CREATE TABLE old_orders (status text NOT NULL, id integer PRIMARY KEY);
ALTER TABLE orders ATTACH PARTITION old_orders FOR VALUES IN ('old');
CREATE TABLE other_orders PARTITION OF orders DEFAULT;
INSERT INTO orders VALUES (1, 'old'), (2, 'old'), (3, 'old');
CREATE TABLE lines (parent integer REFERENCES old_orders ON DELETE {});
"""
_BY_BOTH = {"matchColumns": ["id", "status"]}


@pytest.mark.parametrize(
    ("mode", "mass"), [("mass", {}), ("mass", {"purgeWhere": "id < 10"}), ("deletes", {}), ("repair", {})]
)
def test_a_key_that_points_at_a_partition_never_cascades(project, source, destination, mode, mass):
    create(source, rows=OLD[1:])
    destination.script(f"{_PARTITIONED.format('CASCADE')} INSERT INTO lines VALUES (1), (2)")
    project.pipeline(syncModes={"mass": mass})

    assert "id=1 has left the source, but rows of public.lines" in project.failure(mode)
    assert (rows_of(destination), rows_of(destination, "lines")) == (OLD, [(1,), (2,)])


def test_an_equal_key_in_another_partition_has_no_children(project, source, destination):
    create(source, rows=OLD)
    destination.script(f"{_PARTITIONED.format('CASCADE')} INSERT INTO lines VALUES (1)")
    destination.run("INSERT INTO orders VALUES (1, 'other')")
    project.pipeline(destination=_BY_BOTH)

    project.sync()
    assert (rows_of(destination), rows_of(destination, "lines")) == (OLD, [(1,)])


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_row_with_children_does_not_move_out_of_its_partition(project, source, destination, action):
    create(source, rows=[(2, "new")])
    destination.script(f"{_PARTITIONED.format(action)} INSERT INTO lines VALUES (1)")
    project.pipeline()
    project.sync("incremental")

    refill(source, [(1, "new")])
    assert "the foreign key of public.lines to public.old_orders" in project.failure("incremental")
    assert (rows_of(destination), rows_of(destination, "lines")) == ([(1, "old"), (2, "new"), (3, "old")], [(1,)])


@pytest.mark.parametrize(("mode", "load"), [("mass", "bulkImport"), ("mass", "bulkMerge"), ("deletes", "bulkMerge")])
def test_an_inheriting_table_loses_rows_only_if_purge_where_says_so(project, source, destination, mode, load):
    create(source, rows=OLD)
    create(destination, rows=OLD)
    destination.script("CREATE TABLE archived () INHERITS (orders); INSERT INTO archived VALUES (9, 'archived')")
    project.pipeline(destination={"type": load})
    message = project.failure(mode)
    assert "Rows of archived would be deleted, because it inherits from public.orders" in message

    for condition, kept in (("tableoid = 'public.orders'::regclass", [(9, "archived")]), ("tableoid IS NOT NULL", [])):
        assert condition in message
        project.pipeline(destination={"type": load}, syncModes={"mass": {"purgeWhere": condition}})
        project.sync(mode)
        assert rows_of(destination) == OLD + kept


@pytest.fixture
def login(project, source, destination):
    create(source, rows=NEW)
    create(destination, ORDERS, OLD)
    role = new_role(destination, "loader")
    destination.script(f"GRANT ALL ON SCHEMA public TO {role}; GRANT ALL ON orders TO {role}")
    project.change(connections={"cache": {"url": url_as(destination, role)}})
    project.pipeline()
    return role


@pytest.mark.parametrize(
    "policies",
    [
        ["FOR INSERT WITH CHECK (true)"],
        ["USING (id > 2)"],
        ["FOR INSERT WITH CHECK (true)", "FOR SELECT USING (true)"],
        ["USING (true)", "AS RESTRICTIVE FOR SELECT USING (id > 2)"],
        ["TO pg_monitor USING (true)"],
    ],
    ids=["insert_only", "some_rows", "no_delete", "restrictive", "another_role"],
)
def test_row_security_that_hides_rows_from_the_login_is_refused(project, destination, login, policies):
    destination.run("ALTER TABLE orders ENABLE ROW LEVEL SECURITY")
    for number, policy in enumerate(policies):
        destination.run(f"CREATE POLICY policy_{number} ON orders {policy}")

    assert f"Row security can hide rows of public.orders from the login {login}" in project.failure()
    assert rows_of(destination) == OLD


def test_check_refuses_row_security_and_its_remedy_works(project, destination, login):
    destination.run("ALTER TABLE orders ENABLE ROW LEVEL SECURITY")
    remedy = f'CREATE POLICY tablesync ON "public"."orders" TO "{login}" USING (true)'
    assert remedy in tablesync(project.folder, "check", "--connect", code=2).err

    destination.run(remedy)
    project.sync()
    assert rows_of(destination) == NEW


def test_children_that_row_security_hides_are_not_deleted_with_their_parent(project, destination, login):
    create(destination, "parent integer REFERENCES orders ON DELETE CASCADE", [(1,)], "lines")
    destination.script(f"GRANT ALL ON lines TO {login}; ALTER TABLE lines ENABLE ROW LEVEL SECURITY")

    assert "Row security can hide rows of public.lines" in project.failure()
    assert rows_of(destination, "lines") == [(1,)]


@pytest.mark.parametrize(
    ("covers", "staging_schema", "warns"),
    [
        ("ALL TABLES", "work", True),
        ("TABLES IN SCHEMA public", None, True),
        ("TABLES IN SCHEMA public", "work", False),
        ("TABLE orders", None, False),
    ],
)
def test_check_warns_of_a_publication_that_would_send_staging_tables(
    project, source, destination, covers, staging_schema, warns
):
    create(source)
    create(destination)
    destination.run(f"CREATE PUBLICATION everything FOR {covers}")
    project.change(connections={"cache": {"stagingSchema": staging_schema}})
    project.pipeline()

    said = tablesync(project.folder, "check", "--connect").err
    assert (f"warning: cache: the publication everything is FOR {covers}" in said) == warns
    assert ("stagingSchema" in said) == warns
