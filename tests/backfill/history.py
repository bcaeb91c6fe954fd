"""A source table with a date, and what the tests of backfills do with it."""

from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, timedelta

from pipelines.ledger.backfill import Backfill, PeriodLength
from pipelines.monitoring.health import table_health
from pipelines.operations.request import spec_for
from pipelines.operations.schedule import submit_due
from pipelines.operations.sync.backfill.start import start_backfill
from pipelines.runs.dispatch import advance
from pipelines.runs.executor import execute_job
from pipelines.runs.fault_points import Point
from pipelines.runs.local import LocalRunner
from pipelines.runs.owners import ledger_of
from pipelines.runs.submit import new_run_id, submit_run
from tests.contract.writing import rows_of
from tests.support.points import listening

CURSOR = {"changes": {"type": "cursor", "column": "changed"}}
HOURLY = {"hourly": {"every": "01:00:00"}}
HALF_OPEN = "changed >= :since AND changed < :until"
# Two rows lie on boundaries of months.
QUARTER = [
    "2024-01-01 00:00:00",
    "2024-01-31 23:59:59",
    "2024-02-01 00:00:00",
    "2024-02-29 12:00:00",
    "2024-03-15 08:00:00",
]


class History:
    def __init__(self, project, values=QUARTER, declared="timestamp"):
        self.project, self.source, self.destination = project, project.source, project.destination
        self.source.run(f"CREATE TABLE orders (id integer PRIMARY KEY, amount integer, changed {declared})")
        for number, value in enumerate(values, 1):
            self.insert(number, value)
        self.by_cursor()

    def insert(self, number, value):
        literal = "NULL" if value is None else repr(value)
        self.source.run(f"INSERT INTO orders VALUES ({number}, 0, {literal})")

    def by_cursor(self, **settings):
        self.project.pipeline(source=CURSOR, **settings)

    def by_parameters(self, condition=HALF_OPEN, style=None, around="{}", **settings):
        parameters = {
            "since": {"name": ":since", "format": style},
            "until": {"name": ":until", "source": "until", "format": style},
        }
        settings = {"syncModes": {"incremental": {"minDtOffset": "-01:00:00"}}, **settings}
        query = around.format(f"SELECT * FROM orders WHERE {condition}")
        self.project.pipeline(query=query, source={"parameters": parameters}, **settings)

    def start(self, start="2024-01-01", end="2024-04-01", step="month", **options):
        asked = Backfill(date.fromisoformat(start), date.fromisoformat(end), PeriodLength(step))
        return start_backfill(self.project.loaded(), "Orders", asked, local=True, **options)

    def submit(self, request):
        config = self.project.loaded()
        return submit_run(config, spec_for(config, request), local=True)

    def run(self, request):
        return LocalRunner(self.project.loaded(), [self.submit(request)], concurrency=1, processes=False).run()

    def step(self, run):
        """Carries out a run of one chunk, and gives it with the run that follows it, if any."""
        config, ledger = self.project.loaded(), ledger_of(self.project.loaded(), "Orders")
        messages = advance(config, ledger, run)
        while messages:
            outcome = execute_job(config, messages.pop())
            run = outcome.run
            messages += [message for message in outcome.messages if message.run_id == run.id]
        with ledger.reading() as tx:
            return run, run.next_run and tx.ledger.runs.get(run.next_run)

    def backfill(self, *dates, **options):
        runs = self.run(self.start(*dates, **options).request)
        assert {run.status for run in runs} == {"succeeded"}, runs[-1].error
        return runs

    def ids(self):
        return [number for (number,) in rows_of(self.destination, "orders", "id")]

    def is_copy(self):
        return rows_of(self.destination, "orders", "id, amount") == rows_of(self.source, "orders", "id, amount") != []

    def health(self):
        return table_health(self.project.loaded(), ["Orders"])[0]

    def problems(self):
        return {str(problem.kind): problem.text for problem in self.health().problems}


@contextmanager
def after_periods(count, action):
    seen = []

    def listen(point, *_):
        if point is Point.AFTER_PUBLISH_COMMIT:
            seen.append(len(seen) + 1 == count and [action()])

    with listening(listen):
        yield
    assert any(seen), "The action failed, or was never reached"


def run_on(database, sql):
    """A listener is called in the thread of a job."""
    with closing(database.reopened()) as own:
        own.run(sql)


def due(history, later=timedelta()):
    return submit_due(history.project.loaded(), "Orders", new_run_id(), datetime.now(UTC) + later)
