"""The ledger stays small, and looking at it costs the same however long it is."""

from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from pipelines.ledger import ledger_for, schema
from pipelines.ledger.runs import Owner
from pipelines.monitoring.reports import history
from pipelines.monitoring.status import statuses
from tests.contract.checking import loaded
from tests.contract.writing import create, one_source, to_postgresql

pytestmark = one_source
_MILLION_RUNS = """
INSERT INTO tablesync_runs (id, pipeline, destination, mode, cause, status, stage, is_local, request, started_at,
    published_at, ended_at, chunks, chunks_done, rows_read, rows_staged, rows_rejected, rows_inserted, rows_updated,
    rows_deleted)
SELECT n, 'Orders', 'public.orders', 'incremental', 'schedule', 'succeeded', 'published', false, '{}', at, at, at,
    1, 1, 0, 0, 0, 0, 0, 0
FROM generate_series(1, 1000000) n, LATERAL (SELECT timestamptz '2020-01-01' + n * interval '1 minute' AS at) t
"""


def age_by(project, days):
    with ledger_for(project.loaded(), "cache").transaction() as tx:
        for run in tx.ledger.runs.recent([Owner("Orders"), Owner("Other")], 100):
            then = {name: getattr(run, name) - timedelta(days=days) for name in ("started_at", "ended_at")}
            tx.ledger.runs.update(run.id, **then)


def kept(project, name="Orders"):
    return [(run.mode, run.status) for run in history(project.loaded(), [name], 100)][::-1]


def test_old_runs_go_with_their_jobs_but_for_the_last_of_each_kind(project, source, destination):
    loaded(project)
    project.pipeline("Other")
    for mode, name in [("incremental", "Orders")] * 3 + [("mass", "Other")] * 2:
        project.sync(mode, name)
    age_by(project, 89)
    project.sync("incremental")
    assert len(kept(project)) == 5

    age_by(project, 2)
    project.sync("verify")
    assert kept(project) == [("mass", "succeeded"), ("incremental", "succeeded"), ("verify", "succeeded")]
    assert len(kept(project, "Other")) == 2
    assert destination.one("SELECT COUNT(DISTINCT run_id) FROM tablesync_jobs") == 5


@pytest.mark.parametrize(("most", "left"), [(2, 2), (None, 5)])
def test_history_runs_limits_their_number(project, most, left):
    loaded(project)
    project.config["settings"] |= {"historyRuns": most, "historyDays": None}
    project.save()
    for _ in range(3):
        project.sync()
    age_by(project, 1000)
    project.sync()
    assert len(kept(project)) == left


def test_runs_of_hooks_do_not_count_towards_history_runs_and_go_with_their_loads(project):
    loaded(project)
    project.config["settings"] |= {"historyRuns": 2, "historyDays": None}
    project.pipeline(onSuccess=[{"command": ["true"]}])
    project.sync(), project.sync()
    age_by(project, 1000)
    project.sync()
    assert [mode for mode, _ in kept(project)] == ["mass", "hook", "mass", "hook"]


def test_a_run_stays_while_it_has_open_rejects(project, source, destination):
    create(destination, "id integer PRIMARY KEY, status varchar(7)")
    loaded(project, maxRejected=1)
    project.pipeline(query="SELECT * FROM orders WHERE id < 10", syncModes={"mass": {"purgeWhere": "id < 10"}})
    project.sync(), age_by(project, 100), project.sync()
    assert len(kept(project)) == 2
    assert statuses(project.loaded(), ["Orders"])[0].open_rejects == 1


@to_postgresql
@pytest.mark.slow
def test_with_a_million_past_runs_status_and_a_sync_read_few_of_them(project, destination):
    loaded(project)
    project.config["settings"] |= {"historyRuns": None, "historyDays": None}
    project.save()
    indexes = destination.run("SELECT indexname, indexdef FROM pg_indexes WHERE indexname LIKE 'tablesync_runs_by%'")
    drops, creates = [f"DROP INDEX {name}" for name, _ in indexes], [definition for _, definition in indexes]
    destination.script(";".join([*drops, _MILLION_RUNS, *creates, "ANALYZE tablesync_runs"]))
    config, pages = project.loaded(), {}

    def explain(_, cursor, statement, parameters, *__):
        if statement.startswith("SELECT") and schema.runs.name in statement:
            [([report],)] = cursor.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}", parameters)
            pages[statement] = report["Plan"]["Shared Hit Blocks"] + report["Plan"]["Shared Read Blocks"]

    sa.event.listen(sa.Engine, "before_cursor_execute", explain)
    try:
        project.sync("incremental")
        [status], past = statuses(config, ["Orders"]), history(config, ["Orders"], 50)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", explain)
    assert (status.last_run.id, status.last_run.status) == (past[0].id, "succeeded")
    assert past[-1].started_at < datetime(2022, 1, 1, tzinfo=UTC)
    # The table has over 20,000.
    assert pages
    assert not [statement for statement, count in pages.items() if count > 200]
