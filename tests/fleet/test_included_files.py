"""Templates and included files, on real workers and beat."""

import json
import shutil

import pytest

from tests.contract.writing import create
from tests.files.lifecycle import FIRST, PRICES
from tests.support.servers import wait_for
from tests.support.site import Site

pytestmark = pytest.mark.slow

PLANT = """
pipelines:
  ${{plant}}:
    forEach: {{ plant: [{plant}] }}
    source: {{ connection: erp, table: orders, where: id <= {rows} }}
    destination: {{ table: "${{plant}}", matchColumns: id }}
    schedule: {{ hourly: {{ every: 00:00:01 }} }}
"""


@pytest.fixture
def more(fleet):
    folder = fleet.folder / "more"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


def test_beat_and_workers_follow_a_file_that_is_added_edited_broken_and_removed(fleet, project, more):
    def save(plant, text):
        (more / ".draft").write_text(text)
        (more / ".draft").replace(more / f"{plant}.yaml")

    def wait_for_rows(plant, rows):
        def has_them():
            return plant in database.tables() and database.run(f"SELECT count(*) FROM {plant}") == [(rows,)]

        wait_for(has_them, f"{rows} rows in {plant}")

    def runs(plant):
        return len(database.run(f"SELECT 1 FROM tablesync_runs WHERE pipeline = '{plant}'"))

    def wait_for_runs(plant, more_runs):
        wanted = runs(plant) + more_runs
        wait_for(lambda: runs(plant) >= wanted, f"further runs of {plant}")

    database = project.destination
    project.change(include="more/*.yaml")
    save("north", PLANT.format(plant="north", rows=1))
    beat = fleet.start("beat")
    try:
        wait_for_rows("north", 1)
        save("south", PLANT.format(plant="south", rows=2))
        wait_for_rows("south", 2)
        save("north", PLANT.format(plant="north", rows=3))
        wait_for_rows("north", 3)

        save("south", "pipelines:\n\tsouth:")
        wait_for(lambda: "south.yaml, line 2" in fleet.log(), "the problem in the log")
        wait_for_runs("south", 2)

        (more / "south.yaml").unlink()
        wait_for_runs("north", 2)
        last = runs("south")
        wait_for_runs("north", 2)
        assert runs("south") == last
    finally:
        beat.kill()
        fleet.redis.client.delete("tablesync:slots:handled")


def test_feeds_exports_and_archives_come_from_templates(fleet, project, more):
    each = {"forEach": {"plant": ["east", "west"]}}
    feed = {"pattern": "${plant}_*.csv", "settleSeconds": 0, "destination": {"table": "${plant}"}}
    sections = {
        "feeds": {"${plant}": each | feed},
        "exports": {"${plant}_out": each | {"table": "${plant}", "fileName": "${plant}.csv"}},
        "archives": {"${plant}_old": each | {"process": "${plant}", "dateColumn": "day"}},
    }
    (more / "files.json").write_text(json.dumps(sections))
    site = Site(fleet.folder, project.destination)
    site.change(include="more/*")
    for plant in ("east", "west"):
        create(site.database, PRICES, table=plant)
        site.put(f"{plant}_1.csv", FIRST.replace("1,2024", "7,2024") if plant == "west" else FIRST)
    for command, name in (("ingest", "west"), ("export", "west_out"), ("archive", "west_old")):
        fleet.command(command, name).end()

    assert (site.database.run("SELECT id FROM west ORDER BY id"), site.database.run("SELECT id FROM east")) == (
        [(2,), (7,)],
        [],
    )
    assert "7,2024-01-31" in site.read("data", "west_out/west.csv")
    assert site.statuses() == [("west_1.csv", "ARCHIVED_AND_TRASHED")]
    assert site.paths("inbox") == ["east_1.csv"]
    (site.folder / "inbox/east_1.csv").unlink()
