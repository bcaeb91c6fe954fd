import os
import signal

import pytest

from tasks.broker import CHUNK_QUEUE
from tests.support.gate import same_rows
from tests.support.servers import wait_for


@pytest.fixture(autouse=True)
def _short_lease(project):
    project.change(settings={"leaseSeconds": 4})


def held_in_chunks_3_and_4(fleet, gate, *manner):
    """Two chunks are done, and two wait at the gate. Gives the command, and the process that has chunk 3."""
    gate.open(1, 11)
    sync = fleet.command("sync", "Orders", "--mode", "mass", "--json", *manner)
    return sync, dict(gate.wait_for(4))[21]


@pytest.mark.parametrize("destination", ["postgresql", "sqlite"], indirect=True)
def test_a_killed_process_costs_only_its_chunk(fleet, project, gate):
    sync, process = held_in_chunks_3_and_4(fleet, gate)
    os.kill(process, signal.SIGKILL)
    gate.open()

    assert sync.end().objects[0]["rowsRead"] == 40
    assert gate.first_ids() == [1, 11, 21, 21, 31]
    assert same_rows(project)


@pytest.mark.parametrize("destination", ["postgresql", "sqlite"], indirect=True)
def test_a_frozen_process_that_wakes_after_the_takeover_adds_nothing(fleet, project, gate):
    appending = {"mass": {"prePurge": False}, "incremental": {"destination": {"type": "bulkImport"}}}
    project.change(pipelines={"Orders": {"syncModes": appending}})
    project.change(pipelines={"Orders": {"destination": {"matchColumns": []}}})
    sync, process = held_in_chunks_3_and_4(fleet, gate)
    os.kill(process, signal.SIGSTOP)
    try:
        gate.open(31)
        gate.wait_for(5)
    finally:
        gate.open()
        os.kill(process, signal.SIGCONT)

    sync.end()
    assert same_rows(project)
    assert project.destination.one("SELECT attempt FROM tablesync_jobs WHERE number = 3") == 2


def test_losing_all_of_redis_costs_only_time(fleet, project, gate):
    sync = fleet.command("sync", "Orders", "--json")
    gate.wait_for(2)
    assert fleet.redis.client.llen(CHUNK_QUEUE), "Chunks should be waiting in the queue"
    fleet.redis.client.flushall()
    gate.open()

    sync.end()
    assert gate.first_ids() == [1, 11, 21, 31]
    assert same_rows(project)


def test_a_message_that_comes_twice_counts_once(fleet, project, gate):
    sync = fleet.command("sync", "Orders", "--json")
    gate.wait_for(2)
    fleet.redis.client.lpush(CHUNK_QUEUE, *fleet.redis.client.lrange(CHUNK_QUEUE, 0, -1))
    gate.open()

    assert sync.end().objects[0]["rowsRead"] == 40
    wait_for(lambda: not fleet.redis.client.exists(CHUNK_QUEUE), "the copies to be taken")
    assert gate.first_ids() == [1, 11, 21, 31]


def test_a_chunk_that_keeps_killing_its_process_fails_the_run(fleet, project, gate):
    project.change(settings={"maxAttempts": 1})
    sync, process = held_in_chunks_3_and_4(fleet, gate)
    os.kill(process, signal.SIGKILL)
    gate.open()
    assert "Gave up on chunk 3 after 1 attempt" in sync.end(code=1).err

    assert fleet.command("retry", "Orders", "--json").end().objects[0]["rowsInserted"] == 40
    assert gate.first_ids() == [1, 11, 21, 21, 31]
    assert project.destination.staging_tables() == []


def test_a_cut_connection_is_tried_again(fleet, project, gate):
    sync, _ = held_in_chunks_3_and_4(fleet, gate)
    for database in (project.source, project.destination):
        ours = "datname = current_database() AND xact_start IS NOT NULL AND application_name LIKE 'tablesync%'"
        assert database.run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}")
    gate.open()

    sync.end()
    assert gate.first_ids() == [1, 11, 21, 21, 31, 31]
    assert same_rows(project)
    assert "psycopg" not in fleet.log()


def test_workers_finish_a_local_run_whose_process_was_killed(fleet, project, gate):
    sync, _ = held_in_chunks_3_and_4(fleet, gate, "--local", "--concurrency", 2)
    sync.process.kill()
    sync.end(code=-signal.SIGKILL)
    gate.open()

    wait_for(lambda: fleet.runs(project)[0].status == "succeeded", "the workers to finish the run")
    assert gate.first_ids() == [1, 11, 21, 21, 31, 31]
    assert same_rows(project)


@pytest.mark.parametrize(("how", "rereads"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)], ids=["warm", "killed"])
def test_a_whole_worker_can_stop_in_the_middle_of_a_chunk(fleet, project, gate, how, rereads):
    extra = fleet.start("worker", "--concurrency", 1, "--name", "extra")
    sync = fleet.command("sync", "Orders")
    gate.wait_for(3)
    extra.process.send_signal(how)
    if how is signal.SIGKILL:
        extra.kill()
    gate.open()

    sync.end()
    extra.end(code=-how if rereads else 0)
    assert len(gate.arrivals()) == 4 + rereads
    assert same_rows(project)
