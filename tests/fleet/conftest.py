import pytest
from celery import Celery

from pipelines.runs.reports import history
from tests.support.commands import Command
from tests.support.gate import Gate, fill_orders
from tests.support.project import Project
from tests.support.servers import RedisServer, wait_for


class Fleet:
    """Two workers of one process each. They follow the config as each test replaces it."""

    def __init__(self, folder):
        self.folder, self.redis, self._services = folder, RedisServer(), []
        self.celery = Celery(broker=self.redis.url, backend=self.redis.url, set_as_current=False)
        (folder / "pipelines.json").write_text('{"pipelines": {}}')

    def start_workers(self):
        for name in ("one", "two"):
            self.start("worker", "--concurrency", 1, "--name", name)
        wait_for(lambda: len(self.celery.control.ping(limit=2)) == 2, "two workers", timeout=120)

    def start(self, *arguments, **environment):
        with (self.folder / "services.log").open("a") as log:
            self._services.append(
                Command(self.folder, *arguments, log=log, TABLESYNC_REDIS_URL=self.redis.url, **environment)
            )
        return self._services[-1]

    def command(self, *arguments):
        self._services.append(Command(self.folder, *arguments, TABLESYNC_REDIS_URL=self.redis.url))
        return self._services[-1]

    def runs(self, project, table="Orders"):
        """Oldest first."""
        return history(project.loaded(), [table], 1000)[::-1]

    def log(self):
        return (self.folder / "services.log").read_text()

    def stop(self):
        for service in self._services:
            service.kill()
        self.celery.close()
        self.redis.stop()


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    try:
        fleet.start_workers()
        yield fleet
    finally:
        fleet.stop()


@pytest.fixture
def destination(request, new_database):
    return new_database(getattr(request, "param", "postgresql"))


@pytest.fixture
def gate(fleet):
    gate = Gate(fleet.folder)
    yield gate
    gate.remove()


@pytest.fixture
def project(fleet, gate, new_database, destination):
    """Orders has four chunks, which start at 1, 11, 21 and 31 and wait at the gate."""
    # An earlier test may have ended with a scheduled run under way.
    for key in fleet.redis.client.keys("tablesync:*"):
        fleet.redis.client.delete(key)
    project = Project(fleet.folder, new_database("postgresql"), destination)
    fill_orders(project.source, 40)
    project.pipeline(chunking={"column": "id", "rows": 10}, transformers=[gate.transformer])
    yield project
    project.path.write_text('{"pipelines": {}}')
    print(fleet.log()[-6000:])
