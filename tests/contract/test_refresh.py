"""bulkImport: append, the three ways to refresh, and the guards."""

import pytest

from tests.contract.postgresql_tables import DESCRIPTION, IDENTITY, new_role, url_as
from tests.contract.writing import (
    NEW,
    OLD,
    ORDERS,
    counts,
    create,
    one_source,
    refill,
    rows_of,
    sql_of,
    to_destinations_with,
    to_postgresql,
    to_sqlite,
)
from tests.support.dialects import WRITING
from tests.support.engines import DESTINATIONS

SELF_REFERENCES = [
    (engine, action)
    for engine in DESTINATIONS
    for action in ("NO ACTION", "CASCADE", "RESTRICT")
    if action == "NO ACTION" or WRITING[engine].cascades_within_a_table
]


def test_refresh_replaces_the_rows(project, source, destination):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    project.pipeline(chunking={"rows": 2})

    assert counts(project.sync()) == (3, 0, 3)
    assert rows_of(destination) == NEW
    assert destination.staging_tables() == []


@one_source
def test_without_pre_purge_rows_are_appended(project, source, destination):
    create(source, "id integer, status text", [(1, "a"), (1, "a")])
    create(destination, "id integer, status text", [(1, "a")])
    project.pipeline(syncModes={"mass": {"prePurge": False}})

    assert counts(project.sync()) == (2, 0, 0)
    assert rows_of(destination) == [(1, "a")] * 3


@one_source
def test_an_append_of_a_key_that_is_there_fails_and_names_it(project, source, destination):
    create(source, rows=[(0, "new"), (3, "new")])
    create(destination, rows=OLD)
    project.pipeline(syncModes={"mass": {"prePurge": False}})

    message = project.failure()
    assert any(form in message for form in ("(id)=(3)", "id=3", "value is (3)"))
    assert rows_of(destination) == OLD


@one_source
@to_sqlite
def test_a_refresh_without_a_key_keeps_equal_rows(project, source, destination):
    create(source, "id integer, status text", [(1, "a"), (1, "a")])
    keyless = {"destination": {"type": "bulkImport"}}
    project.pipeline(destination={"matchColumns": []}, syncModes={"incremental": keyless})

    project.sync()
    project.sync()
    assert rows_of(destination) == [(1, "a")] * 2


@one_source
@to_postgresql
@pytest.mark.parametrize("staging_schema", [None, "work"])
def test_a_swap_keeps_all_that_describes_the_table(project, source, destination, staging_schema):
    create(source, rows=NEW)
    owner, reader, stranger = (new_role(destination, kind) for kind in ("owner", "reader", "stranger"))
    destination.script(f"""
        CREATE TABLE orders (
            id integer CONSTRAINT orders_id PRIMARY KEY, gone integer, status text NOT NULL CHECK (status <> ''),
            origin text DEFAULT 'erp', twice integer GENERATED ALWAYS AS (id * 2) STORED,
            UNIQUE NULLS NOT DISTINCT (id, origin) INCLUDE (status));
        ALTER TABLE orders DROP gone;
        CREATE INDEX "orders USING odd" ON orders (lower(status) DESC) WITH (fillfactor = 70) WHERE status LIKE 'n%';
        COMMENT ON TABLE orders IS 'It''s 100% ours';
        COMMENT ON COLUMN orders.status IS 'column';
        COMMENT ON INDEX "orders USING odd" IS 'index';
        COMMENT ON CONSTRAINT orders_id ON orders IS 'key';
        COMMENT ON CONSTRAINT orders_status_check ON orders IS 'check';
        GRANT CREATE ON SCHEMA public TO {owner};
        ALTER TABLE orders OWNER TO {owner};
        GRANT SELECT ON orders TO {reader} WITH GRANT OPTION;
        GRANT INSERT ON orders TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {stranger}""")
    identity, description = destination.one(IDENTITY), destination.run(DESCRIPTION)
    project.change(connections={"cache": {"stagingSchema": staging_schema}})
    project.pipeline()

    project.sync()
    assert destination.one(IDENTITY) != identity
    assert destination.run(DESCRIPTION) == description
    assert rows_of(destination) == [(key, status, "erp", key * 2) for key, status in NEW]


@one_source
@to_postgresql
@pytest.mark.parametrize(
    "attachment",
    [
        "CREATE POLICY mine ON orders USING (true)",
        "GRANT SELECT (id) ON orders TO PUBLIC",
        "ALTER TABLE orders ADD number serial",
        "CREATE TABLE states (name text PRIMARY KEY); INSERT INTO states VALUES ('old'), ('new');"
        "ALTER TABLE orders ADD FOREIGN KEY (status) REFERENCES states DEFERRABLE INITIALLY DEFERRED",
        "DROP TABLE orders; CREATE TABLE orders (id integer PRIMARY KEY, status text) PARTITION BY RANGE (id);"
        "CREATE TABLE rest PARTITION OF orders DEFAULT",
    ],
    ids=["policy", "column_grant", "sequence", "foreign_key", "partitions"],
)
def test_what_a_swap_would_lose_keeps_the_table_in_place(project, source, destination, attachment):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    destination.script(attachment)
    identity = destination.one(IDENTITY)
    project.pipeline(syncModes={"mass": {"reIndex": True}})

    project.sync()
    assert destination.one(IDENTITY) == identity
    assert rows_of(destination, columns="id, status") == NEW


@one_source
def test_in_place_keeps_views_and_fires_the_triggers_of_every_row(project, source, destination):
    create(source, rows=NEW[:2])
    create(destination, rows=OLD)
    create(destination, "total integer", [(3,)], "tally")
    destination.run("CREATE VIEW recent AS SELECT id FROM orders WHERE status = 'new'")
    for event, step in (("INSERT", "+ 1"), ("DELETE", "- 1")):
        destination.script(sql_of(destination).keep_tally.format(event=event, step=step))
    project.pipeline()

    project.sync()
    assert rows_of(destination, "recent") == [(3,)]
    assert destination.one("SELECT total FROM tally") == 2


@one_source
@to_postgresql
def test_a_role_that_may_only_write_rows_can_refresh(project, source, destination):
    create(source, rows=NEW)
    create(destination, f"{ORDERS}, number integer GENERATED ALWAYS AS IDENTITY", OLD)
    role = new_role(destination, "writer")
    destination.script(f"CREATE SCHEMA work AUTHORIZATION {role}; GRANT SELECT, INSERT, DELETE ON orders TO {role}")
    url = url_as(destination, role)
    project.change(connections={"cache": {"url": url, "ledgerSchema": "work", "stagingSchema": "work"}})
    project.pipeline()

    project.sync()
    assert rows_of(destination, columns="id, status") == NEW


def test_a_last_row_that_breaks_not_null_leaves_the_old_rows(project, source, destination):
    create(source, rows=[*NEW, (5, None)])
    create(destination, f"{ORDERS} NOT NULL", OLD)
    project.pipeline(batchRows=10)

    message = project.failure()
    assert 'Orders: column "status" is NULL' in message
    assert "Key: id=5." in message
    assert "Nothing was published." in message
    assert rows_of(destination) == OLD
    assert destination.staging_tables() == []


@one_source
@pytest.mark.parametrize("load", ["bulkImport", "bulkMerge"])
def test_an_empty_result_replaces_a_filled_table_only_with_allow_empty(project, source, destination, load):
    create(source)
    create(destination, rows=OLD)
    project.pipeline(destination={"type": load})
    assert "allowEmpty" in project.failure()
    assert rows_of(destination) == OLD

    project.pipeline(destination={"type": load}, syncModes={"mass": {"allowEmpty": True}})
    assert counts(project.sync()) == (0, 0, 3)
    assert rows_of(destination) == []


@one_source
@to_sqlite
def test_max_shrink_refuses_only_a_greater_loss(project, source, destination):
    create(source, rows=NEW[:2])
    create(destination, rows=[*OLD, (4, "old")])
    project.pipeline(syncModes={"mass": {"maxShrink": 0.25}})
    assert "would lose 2 of 4 rows (50.0%)" in project.failure()
    assert len(rows_of(destination)) == 4

    refill(source, NEW)
    project.sync()
    assert rows_of(destination) == NEW


@one_source
@pytest.mark.parametrize("action", ["NO ACTION", "CASCADE"])
def test_what_depends_on_the_table_survives(project, source, destination, action):
    create(source, rows=NEW)
    create(destination, rows=OLD)
    create(destination, f"id integer, parent integer REFERENCES orders ON DELETE {action}", [(10, 2), (11, 3)], "lines")
    destination.script("CREATE VIEW recent AS SELECT id FROM orders WHERE status = 'new'")
    destination.script("CREATE INDEX by_status ON orders (status)")
    if sql_of(destination).public_may_read:
        destination.run("GRANT SELECT ON orders TO PUBLIC")
    project.pipeline()

    assert counts(project.sync()) == (1, 1, 1)
    assert counts(project.sync()) == (0, 0, 0)
    assert rows_of(destination, "recent") == [(3,), (4,)]
    destination.run(sql_of(destination).drop_index_by_status)
    if query := sql_of(destination).public_may_read:
        assert destination.one(query)

    source.run("DELETE FROM orders WHERE id = 3")
    message = project.failure()
    assert "id=3" in message
    assert "lines" in message
    assert rows_of(destination) == NEW
    assert rows_of(destination, "lines") == [(10, 2), (11, 3)]


@one_source
@pytest.mark.parametrize(("destination", "action"), SELF_REFERENCES, indirect=["destination"])
def test_a_table_that_refers_to_itself_is_refreshed(project, source, destination, action):
    create(source, "id integer, boss integer", [(1, 9), (3, 9), (9, None)])
    before = [(1, None), (2, 1), (3, 2), (4, 2), (5, 4)]
    create(destination, f"id integer PRIMARY KEY, boss integer REFERENCES orders ON DELETE {action}", before)
    project.pipeline()

    assert counts(project.sync()) == (1, 2, 3)
    assert rows_of(destination) == rows_of(source)

    source.run("DELETE FROM orders WHERE id = 9")
    assert "id=9" in project.failure()
    assert len(rows_of(destination)) == 3


@one_source
@to_destinations_with("cascades_within_a_table")
def test_a_row_outside_purge_where_is_not_deleted_with_its_parent(project, source, destination):
    create(source, "id integer, boss integer", [(1, None)])
    before = [(1, None), (2, None), (50, 2)]
    create(destination, "id integer PRIMARY KEY, boss integer REFERENCES orders ON DELETE CASCADE", before)
    project.pipeline(syncModes={"mass": {"purgeWhere": "id < 10"}})

    assert "id=2 has left the source" in project.failure()
    assert rows_of(destination) == before


@one_source
def test_a_keyed_refresh_needs_no_match_columns_and_can_reuse_a_unique_value(project, source, destination):
    create(source, rows=[(2, "b"), (3, "a")])
    create(destination, f"{ORDERS} UNIQUE", [(1, "a"), (2, "b")])
    create(destination, "parent integer REFERENCES orders", [(2,)], "lines")
    project.pipeline(destination={"matchColumns": [], "type": "bulkImport"})

    assert counts(project.sync()) == (1, 0, 1)
    assert rows_of(destination) == rows_of(source)


@one_source
@to_sqlite
def test_a_unique_column_that_can_be_null_is_not_taken_for_the_key(project, source, destination):
    create(source, "id integer", [(None,), (None,)])
    create(destination, "id integer UNIQUE")
    create(destination, "parent integer REFERENCES orders (id)", table="lines")
    project.pipeline(destination={"matchColumns": [], "type": "bulkImport"})

    assert "Set matchColumns" in project.failure()


@one_source
@to_destinations_with("has_deferred_keys")
def test_a_deferred_foreign_key_that_breaks_at_the_commit_leaves_the_old_rows(project, source, destination):
    create(source, rows=NEW)
    create(destination, "name text PRIMARY KEY", [("old",)], "states")
    create(destination, f"{ORDERS} REFERENCES states DEFERRABLE INITIALLY DEFERRED", OLD)
    project.pipeline()

    assert "foreign key" in project.failure().lower()
    assert rows_of(destination) == OLD
