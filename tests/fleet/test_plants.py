"""The config of examples/plants, unchanged, on Redis, beat and workers. PostgreSQL stands in for Oracle."""

import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import pytest

from pipelines.config.yaml_file import read_yaml
from tests.support.fleet import Fleet
from tests.support.servers import wait_for

CONFIG = Path(__file__).parents[2] / "examples/plants/pipelines.yaml"
[TEMPLATE] = read_yaml(CONFIG)[0]["pipelines"].values()
PLANTS, TABLES = TEMPLATE["forEach"]["plant"], TEMPLATE["forEach"]["table"]
OTHERS = [plant for plant in PLANTS if plant != "north"]
NUMBER_ENDINGS = ("AN8", "ITM", "DOC", "DOCO", "LNID", "IDLN", "UKID", "PYID", "NUMB")


def columns_of(table):
    return list(dict.fromkeys([*table["key"], *table["dates"], "DSC1"]))


def row_of(plant, table, number):
    """Gives a row as JD Edwards holds it, and as it should arrive. Rows differ in just one column of the key."""
    held, wanted = [], []
    for column in columns_of(table):
        value = number if column not in table["key"] or column == table["key"][number % len(table["key"])] else 0
        if column in table["dates"]:
            held.append(str(124_360 + value))
            wanted.append(date(2024, 12, 25) + timedelta(days=value))
        elif column.endswith(NUMBER_ENDINGS):
            held.append(str(value))
            wanted.append(value)
        else:
            text = f"{plant} {table['from']}" if column == "DSC1" else str(value or "")
            held.append(f"'{text:>16}'" if column.endswith("MCU") else f"'{text}'")
            wanted.append(text)
    return f"({', '.join(held)})", tuple(wanted)


def create_tables(source):
    source.run("CREATE SCHEMA proddta")
    for table in TABLES:
        numbers = [name for name in columns_of(table) if name in table["dates"] or name.endswith(NUMBER_ENDINGS)]
        columns = [f"{name} {'numeric(8)' if name in numbers else 'char(16)'}" for name in columns_of(table)]
        source.run(f"CREATE TABLE proddta.{table['from']} ({', '.join(columns)})")


def fill(source, plant, numbers):
    for table in TABLES:
        rows = ", ".join(row_of(plant, table, number)[0] for number in numbers)
        source.run(f"DELETE FROM proddta.{table['from']}; INSERT INTO proddta.{table['from']} VALUES {rows}")


def assert_holds(reports, plant, numbers):
    for table in TABLES:
        wanted = sorted(row_of(plant, table, number)[1] for number in numbers)
        assert sorted(reports.run(f"SELECT * FROM {plant}.{table['name']}")) == wanted, (plant, table["name"])


def allow_connections(source, allowed):
    with source.server.connect() as admin:
        admin.run(f"ALTER DATABASE {source.name} ALLOW_CONNECTIONS {allowed}")
    if not allowed:
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        source.run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")


@pytest.fixture
def databases(new_database):
    return {name: new_database("postgresql") for name in ("reports", *PLANTS)}


@pytest.fixture
def hooks(web):
    return web(lambda _: "")


@pytest.fixture
def plants(tmp_path, databases, hooks):
    (tmp_path / "secrets").mkdir()
    urls = {"TABLESYNC_CONNECTIONS__REPORTS": databases["reports"].url}
    for plant in PLANTS:
        create_tables(databases[plant])
        fill(databases[plant], plant, [1, 2, 3, 4])
        (tmp_path / f"secrets/hook_{plant}").write_text(f"{hooks.url}/{plant}\n")
        urls[f"TABLESYNC_CONNECTIONS__JDE_{plant.upper()}"] = databases[plant].url
    fleet = Fleet(tmp_path, **urls)
    try:
        (tmp_path / "pipelines.json").unlink()
        shutil.copy(CONFIG, tmp_path)
        fleet.start_workers()
        yield fleet
        print(fleet.log()[-6000:])
    finally:
        fleet.stop()


def test_the_config_is_under_80_lines_for_150_tables():
    assert len(CONFIG.read_text().splitlines()) < 80
    assert (len(set(PLANTS)), len({table["from"] for table in TABLES})) == (5, 30)


@pytest.mark.slow
def test_one_plant_of_five_is_paused_synced_and_alerted_by_its_tag(plants, databases, hooks):
    reports, north = databases["reports"], databases["north"]

    def tablesync(*arguments, code=0):
        return plants.command(*arguments).end(code).out

    def runs():
        query = "SELECT pipeline, status FROM tablesync_runs WHERE pipeline = ANY(:plants) ORDER BY started_at"
        return reports.run(query, plants=PLANTS)

    def alerts():
        return [(request.path, *map(json.loads(request.body).get, ("table", "state"))) for request in hooks.requests]

    tablesync("pause", "--tag", "north")
    beat = plants.start("beat")
    wait_for(lambda: set(runs()) == {(plant, "succeeded") for plant in OTHERS}, "the scheduled loads", timeout=300)
    beat.kill()
    wait_for(lambda: not plants.queued() and plants.tasks_running() == 0, "the workers to finish")
    assert "north" not in dict(runs())
    assert reports.run("SELECT tablename FROM pg_tables WHERE schemaname = 'north'") == []

    scheduled = runs()
    tablesync("sync", "--tag", "north")
    assert runs() == [*scheduled, ("north", "succeeded")]
    for plant in PLANTS:
        assert_holds(reports, plant, [1, 2, 3, 4])
    states = [line.split()[:2] for line in tablesync("status").split("\n\n")[0].splitlines()[1:]]
    assert states == [["north", "paused"], *([plant, "healthy"] for plant in OTHERS)]
    tablesync("resume", "--tag", "north")
    assert alerts() == []

    fill(north, "north", [2, 3, 4, 5])
    allow_connections(north, False)
    tablesync("sync", "--tag", "north", code=1)
    wait_for(alerts, "the alert")
    allow_connections(north, True)
    tablesync("sync", "--tag", "north")
    wait_for(lambda: len(alerts()) > 1, "the recovery")
    assert alerts() == [("/north", "north", "failing"), ("/north", "north", "well")]
    assert hooks.url not in plants.log()
    assert_holds(reports, "north", [2, 3, 4, 5])
    assert_holds(reports, "south", [1, 2, 3, 4])
