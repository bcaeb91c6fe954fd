"""What the tests of the write side share: a small orders table, and runs that are driven by hand."""

import pytest

from pipelines.config.modes import SyncMode
from pipelines.ledger.jobs import PUBLISH
from pipelines.monitoring.status import statuses
from pipelines.operations.request import Request, spec_for
from pipelines.operations.retry import replay_request
from pipelines.runs.dispatch import advance
from pipelines.runs.executor import execute_job
from pipelines.runs.local import LocalRunner
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import submit_run
from tests.support.dialects import WRITING, engine_class
from tests.support.engines import DESTINATIONS

# For a rule in which the source's engine plays no part.
one_source = pytest.mark.parametrize("source", ["sqlite"], indirect=True)
to_postgresql = pytest.mark.parametrize("destination", ["postgresql"], indirect=True)
to_sqlite = pytest.mark.parametrize("destination", ["sqlite"], indirect=True)


def to_destinations_where(holds):
    """Runs a test on each destination for whose name `holds` is true."""
    return pytest.mark.parametrize("destination", list(filter(holds, DESTINATIONS)), indirect=True)


def to_destinations_with(ability):
    return to_destinations_where(lambda engine: getattr(WRITING[engine], ability))


with_schemas = to_destinations_where(lambda engine: engine_class(engine).dialect.capabilities.has_schemas)
# For a test that writes while a run's transaction is open.
with_many_writers = to_destinations_where(lambda engine: not engine_class(engine).dialect.capabilities.single_writer)

ORDERS = "id integer PRIMARY KEY, status text"
OLD = [(1, "old"), (2, "old"), (3, "old")]
NEW = [(2, "old"), (3, "new"), (4, "new")]


def create(database, columns=ORDERS, rows=(), table="orders"):
    database.run(f"CREATE TABLE {table} ({columns})")
    insert(database, rows, table)


def insert(database, rows, table="orders"):
    for row in rows:
        values = {f"v{at}": value for at, value in enumerate(row)}
        database.run(f"INSERT INTO {table} VALUES ({', '.join(f':{name}' for name in values)})", **values)


def refill(database, rows):
    database.run("DELETE FROM orders")
    insert(database, rows)


def sql_of(database):
    return WRITING[database.engine]


def rows_of(database, table="orders", columns="*"):
    return sorted(database.run(f"SELECT {columns} FROM {table}"), key=lambda row: [(v is None, v) for v in row])


def counts(result):
    return result.rows_inserted, result.rows_updated, result.rows_deleted


def execute(project, request):
    """One chunk at a time, so that a failure stops the run at a known chunk."""
    config = project.loaded()
    opened = submit_run(config, spec_for(config, request), local=True)
    [run] = LocalRunner(config, [opened], concurrency=1, processes=False).run()
    return run


def mark_of(project, name="Orders"):
    return status_of(project, name).pipeline_state.watermark


def status_of(project, name="Orders"):
    [status] = statuses(project.loaded(), [name])
    return status


class StagedRun:
    """A run of several chunks, stopped just before its publish."""

    def __init__(self, project, mode="mass"):
        self._config = config = project.loaded()
        self.run = submit_run(config, spec_for(config, Request("Orders", SyncMode(mode))), local=True)
        messages = advance(config, ledger_of(config, "Orders"), self.run)
        while messages[0].number != PUBLISH:
            messages += execute_job(config, messages.pop(0)).messages
        [self._message] = messages

    def publish(self):
        outcome = execute_job(self._config, self._message)
        self.run = outcome.run
        return outcome

    def run_to_end(self):
        [self.run] = LocalRunner(self._config, [self.run], processes=False).run()
        return self.run


def replay(project):
    return execute(project, replay_request("Orders"))
