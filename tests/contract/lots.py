"""A table of lots whose destination may take two of the source's keys as equal."""

from pipelines.config.modes import SyncMode
from pipelines.operations.request import Request
from tests.contract.checking import WINDOWED, days_ago
from tests.contract.writing import create, execute
from tests.support.project import Project

BLIND = "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
# The destination, what it needs first, the key's type, and a key that it takes for AB100.
TABLES = {
    "nocase": ("sqlite", "SELECT 1", "text COLLATE NOCASE", "ab100"),
    "rtrim": ("sqlite", "SELECT 1", "text COLLATE RTRIM", "AB100 "),
    "citext": ("postgresql", "CREATE EXTENSION citext", "citext", "ab100"),
    "collation": ("postgresql", BLIND, "text COLLATE blind", "ab100"),
    "padded": ("postgresql", BLIND, "char(8) COLLATE blind", "ab100"),
    "domain": ("postgresql", f"{BLIND}; CREATE DOMAIN lot AS text COLLATE blind", "lot", "ab100"),
}
OLD, TODAY = days_ago(30), days_ago(0)


class Lots:
    """A table that has been loaded with the lot AB100, which lies outside the incremental's window."""

    def __init__(self, folder, new_database, table, source="sqlite"):
        engine, setup, declared, self.other = TABLES[table]
        self.source, self.destination = new_database(source), new_database(engine)
        self.project = Project(folder, self.source, self.destination)
        self.destination.script(setup)
        create(self.source, "id text, part integer, amount integer, changed timestamp", [("AB100", 1, 1, OLD)])
        create(self.destination, f"id {declared}, part integer, amount integer, changed timestamp, UNIQUE (id, part)")
        self.configure()
        self.project.sync()

    def configure(self, destination=(), mass=(), **more):
        self.project.pipeline(
            source=WINDOWED,
            syncModes={"incremental": {"minDtOffset": "-1.00:00:00"}, "mass": dict(mass)},
            destination={"matchColumns": ["id", "part"], "newestBy": ["changed"], **dict(destination)},
            **more,
        )

    def stored(self):
        return sorted(self.destination.run("SELECT CAST(id AS text), amount FROM orders"), key=lambda row: row[1])

    def incremental(self):
        run = execute(self.project, Request("Orders", SyncMode.INCREMENTAL))
        assert run.status == "succeeded", run.error
        return run.warnings
