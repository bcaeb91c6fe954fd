"""Runs jobs on this machine, in place of a broker, its workers and their sweeper."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait

from pipelines.config.config import Config
from pipelines.errors import LockTimeoutError, SyncError, TransientError
from pipelines.ledger import Ledger, ledger_for
from pipelines.ledger.jobs import JobKind
from pipelines.ledger.runs import Run, Stage, Status
from pipelines.runs.cleanup import drop_stale_staging
from pipelines.runs.control import stop_run
from pipelines.runs.dispatch import JobMessage, advance
from pipelines.runs.executor import JobOutcome, execute_job
from pipelines.runs.hooks import WANTED, hooks_to_run
from pipelines.runs.processes import Terminated, spawned_pool, without_sigint
from pipelines.runs.recovery import recover, sweep_interval
from pipelines.runs.registry import operation_for
from pipelines.runs.request import RunRequest, connections_of

_TICK_SECONDS = 0.2

log = logging.getLogger(__name__)


def default_concurrency() -> int:
    return max(os.cpu_count() or 1, 2)


def abandon(config: Config, runs: Sequence[Run], error: BaseException) -> None:
    """Ends local runs whose process is stopping. They would otherwise hold their tables until their leases ended."""
    for run in [run for run in runs if run.is_running]:
        stop_run(config, ledger_for(config, connections_of(run)[1]), run.id, *_ending_after(error))


def _ending_after(error: BaseException) -> tuple[Status, str]:
    if isinstance(error, Exception):
        return Status.FAILED, f"Its process failed with an unexpected {type(error).__name__}."
    # Airflow and Dagster also stop a task by raising something that is no Exception.
    causes = {KeyboardInterrupt: "Ctrl-C", Terminated: "SIGTERM"}
    return Status.CANCELLED, f"Stopped by {causes.get(type(error), type(error).__name__)}."


class LocalRunner:
    """With `processes`, most chunks get a process each. Other jobs mostly wait for a database, and get a thread."""

    def __init__(
        self,
        config: Config,
        runs: Sequence[Run],
        *,
        concurrency: int | None = None,
        processes: bool,
        chunk_pool: Executor | None = None,
    ) -> None:
        """Takes over `chunk_pool`, whose processes have started already. Without one, it starts them on demand."""
        self._config, self._processes = config, processes
        self._concurrency = concurrency or default_concurrency()
        self._runs = {run.id: run for run in runs}
        self._queue: deque[JobMessage] = deque()
        self._busy: dict[Future[JobOutcome], JobMessage] = {}
        self._threads = ThreadPoolExecutor(self._concurrency, thread_name_prefix="tablesync")
        self._chunk_pool = chunk_pool
        # Hooks can take long, so they have threads of their own and leave the loads' free.
        self._hook_threads = ThreadPoolExecutor(self._concurrency, thread_name_prefix="tablesync-hook")
        self._given = set(self._runs)

    @property
    def hooks(self) -> list[Run]:
        """Gives the runs of hooks that its loads fired, or that a dead process had left."""
        return [run for run in self._runs.values() if run.is_hook and run.id not in self._given]

    def run(self, on_tick: Callable[[], None] = lambda: None) -> list[Run]:
        try:
            self._drive(on_tick)
        except SyncError:
            raise
        except BaseException as error:
            abandon(self._config, self._ours_to_stop(), error)
            raise
        finally:
            for pool in filter(None, [self._chunk_pool, self._threads, self._hook_threads]):
                pool.shutdown(cancel_futures=True)
        for ledger in set(map(self._ledger, self._runs.values())):
            drop_stale_staging(self._config, ledger)
        return [self._with_hook_result(run) for run in self._runs.values() if run.id in self._given or not run.is_hook]

    def _with_hook_result(self, run: Run) -> Run:
        if not run.on_success:
            return run
        with self._ledger(run).reading() as tx:
            return tx.ledger.runs.get(run.id) or run

    def _ours_to_stop(self) -> list[Run]:
        """Hooks that have not started here stay owed, or are another process's."""
        busy = {message.run_id for message in self._busy.values()}
        return [run for run in self._running() if not run.is_hook or run.id in busy]

    def _drive(self, on_tick: Callable[[], None]) -> None:
        settings = self._config.settings
        patience = max(2 * settings.lease_seconds, 2**settings.max_attempts / 2)
        swept_at = 0.0
        ledger_answered_at = time.monotonic()
        while self._running():
            try:
                if time.monotonic() - swept_at >= sweep_interval(self._config):
                    swept_at = time.monotonic()
                    self._sweep()
                    ledger_answered_at = time.monotonic()
                self._submit()
                self._collect()
                on_tick()
            except LockTimeoutError:
                # The database is there, and busy with a long write that may be our own publish.
                ledger_answered_at = time.monotonic()
            except TransientError as error:
                if time.monotonic() - ledger_answered_at > patience:
                    raise
                log.warning("%s Trying again.", error)

    def _running(self) -> list[Run]:
        return [run for run in self._runs.values() if run.is_running]

    def _ledger(self, run: Run) -> Ledger:
        return ledger_for(self._config, connections_of(run)[1])

    def _note(self, run: Run) -> None:
        # Outcomes can arrive out of order, but an ended run stays ended and a planned run keeps its plan.
        known = self._runs[run.id]
        is_older = run.is_running and run.plan is None and known.plan is not None
        if known.is_running and not run.is_running and WANTED in run.request:
            self._take_hooks(run)
        if known.is_running and not is_older:
            self._runs[run.id] = run
        if run.next_run and run.next_run not in self._runs:
            with self._ledger(run).reading() as tx:
                [following] = tx.ledger.runs.these([run.next_run])
            self._runs[following.id] = following
            self._note(following)
            self._queue += advance(self._config, self._ledger(run), following)

    def _take_hooks(self, load: Run) -> None:
        with self._ledger(load).reading() as tx:
            found = hooks_to_run(tx, load)
        for run in found:
            self._runs.setdefault(run.id, run)
            self._queue += advance(self._config, self._ledger(run), run)

    def _sweep(self) -> None:
        for run in self._running():
            recovery = recover(self._config, self._ledger(run), run)
            self._note(recovery.run)
            known = {*self._queue, *self._busy.values()}
            self._queue += recovery.due + [message for message in recovery.overdue if message not in known]

    def _submit(self) -> None:
        for message in list(self._queue):
            if self._has_room_for(message):
                self._queue.remove(message)
                pool = self._pool_for(message)
                try:
                    with without_sigint():
                        self._busy[pool.submit(execute_job, self._config, message)] = message
                except BrokenExecutor:
                    if self._chunk_pool:
                        self._chunk_pool.shutdown(wait=False)
                    self._chunk_pool = None
                    self._queue.appendleft(message)

    def _has_room_for(self, message: JobMessage) -> bool:
        is_hook = self._runs[message.run_id].is_hook
        alike = [busy for busy in self._busy.values() if self._runs[busy.run_id].is_hook == is_hook]
        if len(alike) >= self._concurrency:
            return False
        in_use = Counter(name for busy in alike for name in busy.connections)
        limit_of = {name: self._config.connection(name).max_concurrency for name in message.connections}
        return is_hook or all(in_use[name] < limit for name, limit in limit_of.items())

    def _pool_for(self, message: JobMessage) -> Executor:
        run = self._runs[message.run_id]
        if run.is_hook:
            return self._hook_threads
        # With nothing to run beside it, a chunk gains no time from a process, and would wait for one to start.
        is_alone = run.chunks == 1 and len(self._running()) == 1
        if not self._processes or message.kind is not JobKind.CHUNK or is_alone:
            return self._threads
        if not operation_for(run).needs_process(run, self._concurrency):
            return self._threads
        if self._chunk_pool is None:
            self._chunk_pool = spawned_pool(self._concurrency)
        return self._chunk_pool

    def _collect(self) -> None:
        if not self._busy:
            time.sleep(_TICK_SECONDS)
        for future in wait(self._busy, _TICK_SECONDS, FIRST_COMPLETED).done:
            message = self._busy.pop(future)
            try:
                outcome = future.result()
            except BrokenExecutor:
                warning = "%s: the process of chunk %d died. It is sent again once its lease ends."
                log.warning(warning, message.table, message.number)
                continue
            self._note(outcome.run)
            self._queue += outcome.messages
            if not outcome.run.is_running:
                for run in self._running():
                    if run.stage == Stage.WAITING and RunRequest.of(run).after:
                        self._queue += advance(self._config, self._ledger(run), run)
