"""A backfill on real workers, beside a live schedule."""

import os
import signal

import pytest

from pipelines.monitoring.health import table_health
from tests.backfill.history import History
from tests.changes.cursors import ago
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow
BACKFILL = ("backfill", "Orders", "--from", "2024-01-01", "--to", "2024-04-01", "--step", "month")


def test_it_outlives_its_command_a_worker_and_redis_and_shares_the_table(fleet, project, gate):
    project.source.run("DROP TABLE orders")
    history = History(project)
    history.by_cursor(transformers=[gate.transformer], schedule={"hourly": {"every": "00:00:01"}})
    project.change(settings={"leaseSeconds": 3})

    def scheduled():
        return [run for run in fleet.runs(project) if run.cause == "schedule"]

    command = fleet.command(*BACKFILL)
    gate.open(1)
    [_, (_, process)] = gate.wait_for(2)
    command.kill()
    beat = fleet.start("beat")
    try:
        wait_for(lambda: fleet.redis.client.hlen("tablesync:slots:handled"), "a slot")
        os.kill(process, signal.SIGKILL)
        fleet.redis.client.flushall()
        gate.wait_for(3)
        assert list(history.problems()) == ["incomplete"]
        history.source.run(f"UPDATE orders SET amount = 1, changed = '{ago(seconds=1)}' WHERE id = 1")
        again = fleet.command(*BACKFILL)
        gate.open()
        again.end()
        wait_for(lambda: any(run.status == "succeeded" for run in scheduled()), "a scheduled run")
        assert history.is_copy()

        fleet.command("backfill", "Orders", "--from", "2023-01-01", "--to", "2023-02-01", "--step", "day").end()
        runs = [run for run in fleet.runs(project) if run.published_at]
        causes = "".join(run.cause[0] for run in sorted(runs, key=lambda run: run.published_at))
        assert "bsb" in causes[5:]
        assert not [run for run in scheduled() if run.mode == "mass" or run.catch_up or run.status == "failed"]
        assert not table_health(project.loaded())[0].problems
        assert history.is_copy()
    finally:
        beat.kill()
        fleet.redis.client.delete("tablesync:slots:handled")
