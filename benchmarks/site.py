"""One PostgreSQL with a source and a destination database, Redis, and workers."""

import json
import re
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from celery import Celery

from benchmarks.timing import Contender, log
from tasks.messages import SYNC_TABLE
from tests.support.commands import Command
from tests.support.databases import Postgres
from tests.support.servers import PostgresServer, RedisServer, postgres_program, wait_for

PATIENCE_SECONDS = 1800
MOST_MEGABYTES = 256


class Site:
    def __init__(
        self, folder: Path, cleanup: ExitStack, rows: int, rounds: int, peers: Collection[str], revisions: Sequence[str]
    ) -> None:
        self.revisions = revisions
        self.folder, self.rows, self.rounds, self.peers = folder, rows, rounds, peers
        # Otherwise PostgreSQL's own defaults. Autovacuum would start at random moments, and slow whoever ran then.
        self.server = PostgresServer(fsync="on", timezone="UTC", datestyle="ISO, MDY", autovacuum="off")
        cleanup.callback(self.server.stop)
        self.redis = RedisServer()
        cleanup.callback(self.redis.stop)
        self.source, self.destination = Postgres(self.server), Postgres(self.server)
        self.celery = cleanup.enter_context(Celery(broker=self.redis.url, backend=self.redis.url))
        # This has `peak_megabytes` of each worker that has ended.
        self.peaks: list[float] = []
        self.environment = {"TABLESYNC_REDIS_URL": self.redis.url}

    def configure(
        self,
        pipelines: Mapping[str, Any],
        feeds: Mapping[str, Any] | None = None,
        groups: Mapping[str, Any] | None = None,
        **urls: str,
    ) -> None:
        urls = {"erp": self.source.url, "reports": self.destination.url, **urls}
        config = {
            "settings": {"defaultDestination": "reports"},
            "connections": {name: {"url": url} for name, url in urls.items()},
            "defaults": {"syncModes": {"mass": {"prePurge": True}, "incremental": {}}},
            "pipelines": pipelines,
            "feeds": feeds or {},
            "groups": groups or {},
        }
        (self.folder / "pipelines.json").write_text(json.dumps(config))

    def settle(self) -> None:
        """So that nobody pays for writing out what the one before left in memory."""
        self.destination.run("CHECKPOINT")

    @contextmanager
    def worker(self, processes: int) -> Iterator[Command]:
        with (self.folder / "worker.log").open("a") as output:
            worker = Command(self.folder, "worker", "--concurrency", processes, log=output, **self.environment)
        try:
            wait_for(lambda: worker.process.poll() is not None or self.celery.control.ping(limit=1), "the worker")
            assert worker.process.poll() is None, (self.folder / "worker.log").read_text()
            yield worker
            self.peaks.append(self.peak_megabytes(worker))
        finally:
            worker.kill()

    def peak_megabytes(self, worker: Command) -> float:
        """Of the process of the worker that has held most so far."""
        [stats] = self.celery.control.inspect(limit=1, timeout=60).stats().values()
        statuses = [
            Path(f"/proc/{pid}/status").read_text() for pid in [worker.process.pid, *stats["pool"]["processes"]]
        ]
        return max(int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) for status in statuses) * 1024 / 1e6

    def sync(self, table: str, mode: str = "mass") -> dict[str, Any]:
        """From the dispatch to the task's result."""
        task = self.celery.send_task(SYNC_TABLE, kwargs={"table": table, "mode": mode})
        report: dict[str, Any] = task.get(timeout=PATIENCE_SECONDS)
        assert report["status"] == "succeeded", report
        log.debug("%s", report["steps"])
        return report

    def sync_locally(self, table: str, mode: str = "mass") -> None:
        Command(self.folder, "sync", table, "--mode", mode, "--local").end()

    def refreshing(self, name: str, table: str, run: Callable[[], object], check: Callable[[], None]) -> Contender:
        """Runs it once to warm up. Before each turn a row is made wrong, so a refresh that does nothing fails."""
        run()
        return Contender(name, run, check, partial(self.destination.run, f"UPDATE {table} SET qty = -1 WHERE id = 1"))

    def psql(self, database: Postgres, *statements: str, stdin: IO[bytes] | None = None) -> None:
        subprocess.run(_psql(database, *statements), stdin=stdin, check=True)

    def pipe(self, query: str, *statements: str) -> None:
        """`psql COPY | psql COPY` in binary. One of the statements must be the COPY FROM STDIN."""
        reading = _psql(self.source, f"COPY ({query}) TO STDOUT (FORMAT binary)")
        with subprocess.Popen(reading, stdout=subprocess.PIPE) as reader:
            self.psql(self.destination, *statements, stdin=reader.stdout)
        assert reader.returncode == 0


def _psql(database: Postgres, *statements: str) -> list[str]:
    options = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", database.url]
    return [postgres_program("psql"), *options, *(f"--command={statement}" for statement in statements)]


def pipeline(query: str, table: str, connection: str = "erp", **more: Any) -> dict[str, Any]:
    source = {"connection": connection, "query": query}
    return {"source": source, "destination": {"table": table, "matchColumns": ["id"]}, **more}
