"""A source that freezes in the middle of a read, and which time counts against commandTimeout."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from types import SimpleNamespace

import pytest

from pipelines.common.sql_lexer import Sql, Syntax
from pipelines.engines import deadline
from pipelines.engines.source import ReadRequest
from pipelines.errors import SyncError
from pipelines.sources.query import QuerySource
from tests.contract.sourcing import fill
from tests.engines.reading import engine_at
from tests.support import mysql
from tests.support.odbc import BehindOdbc
from tests.support.oracle import Server as OracleServer
from tests.support.project import Project
from tests.support.servers import wait_for

ENDLESS = "SELECT a.id FROM orders a, orders b, orders c, orders d, orders e, orders f, orders g, orders h"
QUERIES = {
    # The stand-in holds a whole result, but sends it a round trip at a time.
    "oracle": "SELECT a.id FROM orders a, orders b, orders c, orders d",
    # MySQL writes all but the last step of a join to disk before it sends a row, so its rows are few and long.
    "mysql": "SELECT repeat(a.id, 50000) AS id FROM orders a, orders b, orders c",
}
TIMEOUT = 2
BACKENDS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


@pytest.fixture(autouse=True)
def _short_closing(monkeypatch):
    monkeypatch.setattr(deadline, "CLOSING_SECONDS", 0.1)


@contextmanager
def frozen(pids):
    assert pids
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def backends(database):
    return [pid for (pid,) in database.run(f"{BACKENDS} AND backend_type = 'client backend'")]


def source_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("source")}


@pytest.fixture(
    scope="module",
    params=[
        "postgresql",
        "relay",
        "odbc",
        # Their whole server freezes, so they need one of their own.
        pytest.param("mysql", marks=pytest.mark.slow),
        pytest.param("oracle", marks=pytest.mark.slow),
    ],
)
def freezable(request, postgres_server):
    """A database with a table, how to read it, and the processes that serve the read."""
    kind = request.param
    server = {"mysql": mysql.Server, "oracle": OracleServer}.get(kind, lambda _: None)(None)
    database = BehindOdbc(postgres_server) if kind == "odbc" else (server or postgres_server).new_database(None)
    fill(database, "integer", range(15))

    def read(source):
        columns = source.columns()
        return source.relayed(columns, ["id"], None, 10) if kind == "relay" else source.batches(columns, None, 10)

    def pids():
        return [(server.stand_in if kind == "oracle" else server).pid] if server else backends(database)

    yield SimpleNamespace(url=database.url, query=QUERIES.get(kind, ENDLESS), read=read, pids=pids)
    database.close()
    if server:
        server.stop()


@pytest.mark.parametrize("cancelled", [False, True], ids=["timeout", "cancel"])
def test_a_source_that_freezes_mid_read_frees_its_caller_and_later_its_thread(freezable, cancelled):
    before = source_threads()
    source = QuerySource("Orders", engine_at(freezable.url), freezable.query, {}, "UTC", 0 if cancelled else TIMEOUT)
    reason = "was stopped" if cancelled else f"ran past its commandTimeout of {TIMEOUT} s"
    parts = freezable.read(source)
    next(parts)
    arrivals = []

    def drain():
        with closing(source):
            for _ in parts:
                arrivals.append(time.monotonic())

    with ThreadPoolExecutor() as pool, frozen(freezable.pids()):
        reading = pool.submit(drain)
        if cancelled:
            started = time.monotonic()
            wait_for(lambda: time.monotonic() - (arrivals or [started])[-1] > 0.2, "the rows to run dry")
            source.interrupt()
        with pytest.raises(SyncError, match=f"erp: the query {reason}"):
            reading.result(timeout=60)
    wait_for(lambda: source_threads() <= before, "the driver's threads to end")


def test_a_pooled_connection_that_froze_while_idle_is_given_up(new_database):
    database = new_database("postgresql")
    with closing(engine_at(database.url)) as engine:
        with closing(QuerySource("Orders", engine, "SELECT 1 AS id", {}, "UTC", 0)) as source:
            source.columns()
        before = source_threads()
        source = QuerySource("Orders", engine, "SELECT 1 AS id", {}, "UTC", 0.2)
        with frozen(backends(database)), closing(source), pytest.raises(SyncError, match="commandTimeout"):
            source.columns()
        wait_for(lambda: source_threads() <= before, "the driver's threads to end")


def test_a_run_whose_source_freezes_fails_and_publishes_nothing(new_database, tmp_path):
    project = Project(tmp_path, new_database("postgresql"), new_database("postgresql"))
    query = "SELECT n AS id, pg_sleep(n / 50000 * 600)::text AS v FROM generate_series(1, 50000) n"
    project.pipeline(query=query, source={"commandTimeout": TIMEOUT})
    with ThreadPoolExecutor() as pool:
        failure = pool.submit(project.failure)
        copying = wait_for(lambda: project.source.run(f"{BACKENDS} AND query LIKE 'COPY%'"), "the read to start")
        with frozen(copying[0]):
            assert f"commandTimeout of {TIMEOUT} s. Nothing was published." in failure.result(timeout=60)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["postgresql", "sqlite", "mysql", "odbc", "oracle"])
def test_the_time_that_the_destination_takes_does_not_count(engine, new_database):
    database = new_database(engine)
    fill(database, "integer", range(20))
    # More than the sockets hold, so that the server has to wait. The stand-in for Oracle is too slow for that.
    query = f"SELECT a.id, '{'x' * (20 if engine == 'oracle' else 2000)}' AS v FROM orders a, orders b, orders c"
    with closing(QuerySource("Orders", engine_at(database.url), query, {}, "UTC", 5)) as source:
        batches = source.batches(source.columns(), None, 1000)
        first = next(batches)
        time.sleep(5.1)
        assert len(first) + sum(map(len, batches)) == 8000


def test_the_waits_of_one_stream_add_up_and_the_pauses_between_them_do_not(monkeypatch):
    now, resume = 0, threading.Event()

    def batches():
        nonlocal now
        for _ in range(2):
            now += 3000
            yield "rows"
        resume.wait()

    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: now))
    reader = SimpleNamespace(batches=batches, interrupt=resume.set)
    engine = SimpleNamespace(connection="erp", reader=lambda _: nullcontext(reader))
    with deadline.timed_reader(engine, ReadRequest(Sql("SELECT 1", Syntax()), timeout=6000)) as timed:
        stream = timed.batches()
        assert next(stream) == "rows"
        now += 100_000
        assert next(stream) == "rows"
        with pytest.raises(SyncError, match="commandTimeout of 6000 s"):
            next(stream)
