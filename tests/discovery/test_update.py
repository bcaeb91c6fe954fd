"""`discover --update`: each output is included, and the config loaded."""

import json
import subprocess

import pytest

from pipelines.common.sql_lexer import ANY_SYNTAX, Sql
from pipelines.config import validation
from pipelines.config.jsonc import read_jsonc
from pipelines.config.loader import load_config
from pipelines.discovery.coverage import _tables_in
from pipelines.discovery.proposal import DiscoveryRequest
from pipelines.discovery.update import Update
from pipelines.errors import UsageError
from tests.support.commands import TABLESYNC, tablesync

CONNECTIONS = {"erp": {"url": "${ERP}"}, "cache": {"url": "${OUT}"}}
REFRESH = {"mass": {"prePurge": True}, "incremental": {}}


@pytest.fixture
def site(new_site):
    site = new_site()
    site.source.script("CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE notes (note text)")
    return site


def table(name, copy=None, **more):
    return {"source": {"connection": "erp", "table": name}, "destination": {"table": copy or name}, **more}


def write(site, pipelines, **sections):
    usual = {"include": "more/*", "settings": {"defaultDestination": "cache"}, "connections": CONNECTIONS}
    site.path.write_text(json.dumps(usual | sections | {"pipelines": pipelines}))


def update(site, source="", **wanted):
    """Does as `> more/new.json` does, and gives the config that results."""
    output, notes = site.path.parent / "more" / f"new{site.path.suffix}", []
    output.parent.mkdir(exist_ok=True)
    output.write_text("")
    site.text = Update(site.path, DiscoveryRequest(source, "", **wanted), notes.append).config()
    site.notes = "\n".join(notes)
    output.write_text(site.text)
    config = load_config(site.path)
    assert list(validation.warnings(config)) == []
    return config


def test_it_gives_what_a_first_discovery_would_and_the_same_again(site):
    site.discover()
    site.path.write_text(json.dumps(read_jsonc(site.path) | {"include": "more/*"}, default=float))
    site.source.script("""
        CREATE TABLE lots (id int PRIMARY KEY); CREATE TABLE moves (id int PRIMARY KEY, lot int REFERENCES lots);
        CREATE TABLE log (line text); CREATE TABLE items (id int PRIMARY KEY, updated_at timestamp NOT NULL);
        CREATE INDEX newest ON items (updated_at);
    """)
    updated, text = update(site), site.text
    assert update(site).entries == updated.entries
    assert site.text == text
    assert "new.json is empty, so any tables that it had are proposed again" in site.notes
    site.discover()
    assert updated.entries == load_config(site.path).entries


def test_nothing_new_gives_a_file_that_loads_and_names_the_tables_that_are_gone(site):
    write(site, {"a": table("ORDERS", enabled=False), "b": table("notes"), "c": table("dropped")})
    assert list(update(site).pipelines) == ["a", "b", "c"]
    assert "There are no tables of erp to add" in site.notes
    assert site.notes.count("does not list") == 1
    assert 'Pipeline "c" reads "dropped"' in site.notes


def test_a_table_that_a_query_reads_is_left_out_unless_it_is_named(site):
    source = {"connection": "erp", "query": "SELECT id FROM orders"}
    destination = {"table": "ORDERS", "matchColumns": "id"}
    write(site, {"Orders": {"source": source, "syncModes": REFRESH, "destination": destination}})
    assert list(update(site).pipelines) == ["Orders", "notes"]
    assert 'Tables that a query reads are left out: "orders"' in site.notes
    assert update(site, tables=["orders"]).pipelines["orders_2"].destination.table == "orders_2"


def test_the_tables_of_a_query_are_found():
    query = """SELECT a, (SELECT max(b) FROM s."T 1"), c FROM d x, [e].f JOIN g ON coalesce(h, i) = 'FROM j', k
        WHERE l IN (m, n) ORDER BY o, p -- FROM q"""
    assert list(_tables_in(Sql(query, ANY_SYNTAX))) == [("s", "T 1"), ("d",), ("e", "f"), ("g",), ("k",)]


def test_a_child_of_a_grouped_table_follows_the_group_or_joins_it(site):
    site.source.run("CREATE TABLE lines (id int PRIMARY KEY, owner int REFERENCES orders)")
    pipelines, hourly = {"o": table("orders"), "n": table("notes")}, {"hourly": {"every": "01:00:00"}}
    write(site, pipelines, groups={"sales": {"pipelines": ["o", "n"], "schedule": hourly}})
    assert update(site).pipelines["lines"].depends_on == ["o", "sales"]
    assert 'a table of the group "sales"' in site.notes
    assert "not copied" not in site.notes

    write(site, pipelines, groups={"sales": {"pipelines": ["o", "n", "lines"], "schedule": hourly}})
    assert update(site).members_of("sales") == ["o", "n", "lines"]


def test_names_that_are_taken_are_not_repeated(site):
    site.source.script(
        "CREATE TABLE orders_history (id int PRIMARY KEY); CREATE TABLE b (id int REFERENCES orders_history)"
    )
    with_history = table("orders", history=True)
    with_history["destination"]["matchColumns"] = "id"
    write(site, {"B": with_history, "orders_history_group": table("notes")})
    config = update(site)
    assert config.members_of("orders_history_group_2") == ["b_2", "orders_history"]
    assert config.pipelines["orders_history"].destination.table == "orders_history_2"
    assert site.notes.count("is copied as") == site.notes.count("because its name is taken") == 1


def test_defaults_that_describe_one_table_are_not_inherited(site):
    site.source.run("CREATE TABLE items (code text PRIMARY KEY)")
    defaults = {
        "source": {"changes": {"type": "cursor", "column": "id"}},
        "destination": {"matchColumns": "id"},
        "schedule": {"mass": {"cron": "0 1 * * *"}},
    }
    write(site, {"orders": table("orders")}, defaults=defaults)
    found = update(site).pipelines
    assert (found["notes"].changes, found["notes"].destination.match_columns) == (None, [])
    assert found["items"].destination.match_columns == ["code"]
    assert found["items"].changes.type == "checksum"
    assert list(found["items"].schedule) == ["mass"]


def test_it_takes_the_tags_and_the_owner_that_the_source_s_pipelines_share(site):
    tagged = {
        "a": table("orders", tags=["north", "sales"], owner="ann"),
        "b": table("orders", "b", tags="north", owner="ann"),
    }
    write(site, tagged)
    found = update(site).pipelines["notes"]
    assert (found.tags, found.owner) == (["north"], "ann")


@pytest.mark.slow
def test_the_shell_may_empty_an_included_file_but_not_add_to_it(site):
    def run(redirection):
        command = f"'{TABLESYNC}' discover --update pipelines.json {redirection}"
        return subprocess.run(["sh", "-c", command], cwd=site.path.parent, capture_output=True, text=True, check=False)

    write(site, {"orders": table("orders")}, include="more.yaml")
    assert run("> more.yaml").returncode == 0
    assert "then holds two configs" in run(">> more.yaml").stderr
    assert list(load_config(site.path).pipelines) == ["orders", "notes"]
    assert "The shell emptied" in run("> pipelines.json").stderr


def test_output_that_would_not_load_is_refused(site):
    write(site, {"orders": table("orders", batchRows=1)}, defaults={"batchRows": 0})
    with pytest.raises(UsageError, match=r"(?s)With the new pipelines, .*defaults.batchRows"):
        update(site)


@pytest.mark.slow
def test_a_plant_of_a_template_gets_its_new_table_in_its_own_schema(new_site):
    site = new_site("postgresql", "postgresql")
    site.source.script("""
        CREATE SCHEMA data; CREATE TABLE elsewhere (id int);
        CREATE TABLE data.items (id int PRIMARY KEY); CREATE TABLE data.lots (id int PRIMARY KEY);
        INSERT INTO data.lots VALUES (7);
    """)
    site.path = site.path.with_suffix(".yaml")
    site.path.write_text("""
        include: more/*
        connections:
          cache: { url: "${OUT}" }
          erp_${plant}: { forEach: &plants { plant: [north, south] }, url: "${ERP}" }
        defaults: { source: { connection: "erp_${plant}" }, destination: { connection: cache }, tags: "${plant}" }
        groups:
          ${plant}: { forEach: *plants, pipelines: "${plant}_*", schedule: { hourly: { every: 01:00:00 } } }
        pipelines:
          ${plant}_items: { forEach: *plants, source: { table: DATA.items }, destination: { table: "${plant}.items" } }
    """)
    assert "Name the source" in tablesync(site.path.parent, "discover", "--update", site.path, code=2).err
    config = update(site, "erp_south")
    assert list(config.pipelines) == ["north_items", "south_items", "south_lots"]
    assert config.members_of("south") == ["south_items", "south_lots"]
    assert config.pipelines["south_lots"].tags == ["south"]
    tablesync(site.path.parent, "sync", "south_lots")
    assert site.destination.run("SELECT * FROM south.lots") == [(7,)]
    again = tablesync(site.path.parent, "discover", "erp_south", "--update", site.path).out
    assert again == "# There are no tables of erp_south to add to pipelines.yaml.\npipelines: {}\n"
