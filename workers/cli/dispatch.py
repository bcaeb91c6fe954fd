"""Starts the runs that a command asks for, on this machine or on the workers, and follows them to their end."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NoReturn

import typer

from pipelines.config.config import Config
from pipelines.engines.registry import engine_for
from pipelines.errors import SyncError, TransientError, UsageError
from pipelines.ledger.runs import Run, Stage, Status
from pipelines.monitoring.reports import unrecorded_run, with_briefs
from pipelines.operations.request import Request, spec_for
from pipelines.operations.verify.findings import findings_of
from pipelines.runs.control import stop_run
from pipelines.runs.dispatch import advance, parent_failed
from pipelines.runs.local import LocalRunner, abandon, default_concurrency
from pipelines.runs.owners import ledger_of
from pipelines.runs.processes import Terminated, forked_pool, raising_on_sigterm
from pipelines.runs.registry import operation_for
from pipelines.runs.request import Cause, RunSpec, continues_series
from pipelines.runs.submit import after_parents, submit_run
from tasks import broker
from tasks.hooks import allow_task_hooks
from workers.cli.output import Exit, say
from workers.cli.progress import ProgressDisplay, report_run
from workers.startup import loading

_GRACE_SECONDS = 3
_POLL_SECONDS = 0.1
NO_WORKER = f"No worker answers at {broker.URL_VARIABLE}."


@dataclass(frozen=True)
class DispatchOptions:
    force_local: bool
    no_wait: bool = False
    as_json: bool = False
    concurrency: int | None = None
    allow_pending: bool = False

    @property
    def local(self) -> bool:
        return self.force_local or not broker.is_set()

    def check(self) -> None:
        if self.local and self.no_wait:
            raise UsageError(f"--no-wait needs workers. Set {broker.URL_VARIABLE}, and do not pass --local.")


class Fleet:
    """Sends runs to the workers, and waits for them."""

    def __init__(self, config: Config) -> None:
        # Celery is slow to import, and a local run has no use for it.
        from tasks import messages
        from workers.celery_app import celery_app

        self._config = config
        self._app = celery_app()
        self._messages = messages
        try:
            broker.client().ping()
        except messages.BROKER_ERRORS as error:
            message = f"Cannot reach Redis at {broker.URL_VARIABLE}: {error} Start it, or pass --local."
            raise SyncError(message) from None

    def send(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if run.is_running:
                self._messages.send(advance(self._config, ledger_of(self._config, run.pipeline), run))

    def answers(self) -> bool:
        from tasks import presence

        try:
            # The workers of another app, such as those that read a hook's queue, also answer a ping.
            return bool(self._app.control.ping(timeout=2, limit=1) and presence.read().workers)
        except self._messages.BROKER_ERRORS:
            return False

    def wait(self, display: ProgressDisplay) -> None:
        sent = time.monotonic()
        warned = picked_up = False
        while display.running:
            time.sleep(_POLL_SECONDS)
            try:
                display.poll()
            except TransientError as error:
                say(f"{error} Still waiting.")
                time.sleep(_GRACE_SECONDS)
            picked_up = picked_up or any(_shows_a_worker(progress.run) for progress in display.running.values())
            # The runs of a chain may each be over between two looks.
            picked_up = picked_up or any(run.next_run for run in display.ended.values())
            waited = time.monotonic() - sent
            if picked_up or waited < _GRACE_SECONDS or not display.running:
                continue
            if self.answers():
                say("No worker has picked this up yet. They are busy, or maxConcurrency is reached. Still waiting.")
                picked_up = True
            elif waited > self._config.settings.lease_seconds and warned:
                self._withdraw(display)
            elif not warned:
                say(f"No worker has picked this up. {NO_WORKER} Start one with `tablesync worker`, or pass --local.")
                warned = True

    def _withdraw(self, display: ProgressDisplay) -> None:
        """Cancels the runs, so that one which the command reported as failed does not start hours later."""
        for run in [progress.run for progress in display.running.values()][::-1]:
            ledger = ledger_of(self._config, run.pipeline)
            stop_run(self._config, ledger, run.id, Status.CANCELLED, "No worker picked it up, so it was withdrawn.")
        display.poll(now=True)


def _shows_a_worker(run: Run) -> bool:
    return run.stage != Stage.WAITING or run.cause == Cause.LOAD or continues_series(run)


def dispatch(config: Config, requests: Sequence[Request], options: DispatchOptions) -> NoReturn:
    """Ends the command with the exit code that the runs call for."""
    options.check()
    requested = {request.table for request in requests}
    requests = [replace(one, waits=one.waits or _must_wait(config, one.table, requested)) for one in requests]
    by_pipeline = {request.table: spec_for(config, request) for request in requests}
    with loading():
        for spec in by_pipeline.values():
            _load_code(config, spec, options)
    chunk_pool = _chunk_pool(config, list(by_pipeline), options) if options.local and requests else None
    fleet = None if options.local else Fleet(config)
    runs: list[Run] = []
    with _interruptible(config, runs, fleet):
        for name in config.in_run_order(list(by_pipeline), requests[0].mode) if requests else ():
            runs.append(_submit(config, by_pipeline[name], runs, options))
        if fleet:
            fleet.send(runs)
    see_through(config, runs, options, fleet, chunk_pool)


def see_through(
    config: Config, runs: list[Run], options: DispatchOptions, fleet: Fleet | None, chunk_pool: Executor | None = None
) -> NoReturn:
    """Takes runs that are in the ledger and on their way, and ends the command as `dispatch` does."""
    names = list(dict.fromkeys(run.pipeline for run in runs if run.pipeline in config.entries))
    if fleet and options.no_wait:
        for run in with_briefs(config, runs):
            report_run(run, options.as_json)
        if any(run.is_running for run in runs) and not fleet.answers():
            say(f"{NO_WORKER} The run waits until one starts.")
    else:
        runs = _follow(config, runs, fleet, chunk_pool, options)
    if not fleet and config.alerts.channels:
        # This loads all of monitoring, which a run has no other use for.
        from pipelines.monitoring.alerts import send_alerts

        send_alerts(config, pipelines=names)
    raise typer.Exit(_exit_code(runs, options))


@contextmanager
def _interruptible(config: Config, runs: Sequence[Run], fleet: Fleet | None) -> Iterator[None]:
    """Ctrl-C or SIGTERM cancels local runs, and leaves the others to the workers."""
    try:
        with raising_on_sigterm():
            yield
    except (KeyboardInterrupt, Terminated) as interruption:
        if fleet:
            say("The workers continue. `tablesync status` follows them, and `tablesync cancel TABLE` stops a run.")
        else:
            # The runner has stopped the hooks that it had started. The others stay owed.
            abandon(config, [run for run in runs if not run.is_hook], interruption)
        raise


def _load_code(config: Config, spec: RunSpec, options: DispatchOptions) -> None:
    """Imports the drivers and the operation, and opens no connection."""
    # A missing URL is bad config, not a failed run. Only the process that reads needs the source's URL.
    engine_for(config, config.ledger_connection(spec.pipeline))
    entry = config.entries[spec.pipeline]
    if options.local and entry.reads_a_database:
        engine_for(config, entry.source_connection)
    operation_for(spec)


def _chunk_pool(config: Config, names: list[str], options: DispatchOptions) -> Executor | None:
    """Forks before the plan says whether a chunk needs a process, because afterwards it is not safe."""
    destinations = set(map(config.ledger_connection, names))
    most_at_once = sum(config.connection(name).max_concurrency for name in destinations)
    return forked_pool(config, min(options.concurrency or default_concurrency(), most_at_once))


def _must_wait(config: Config, name: str, requested: set[str]) -> bool:
    """Runs that are sent together and need the same table or files wait for each other, and are not skipped."""
    rivals = {config.group_of(other) for other in config.other_writers(name)} | set(config.other_writers(name))
    return not requested.isdisjoint(rivals) or (name not in config.synced and len(requested) > 1)


def _submit(config: Config, spec: RunSpec, earlier: list[Run], options: DispatchOptions) -> Run:
    for run in earlier:
        # A parent that no ledger could record has failed, and no worker could find that out.
        if not run.request and run.pipeline in config.predecessors(spec.pipeline, spec.mode):
            return unrecorded_run(Request.of(spec), Status.SKIPPED, parent_failed(run))
    try:
        return submit_run(config, after_parents(config, spec, earlier), local=options.local)
    except SyncError as error:
        if isinstance(error, UsageError) and not earlier:
            raise
        return unrecorded_run(Request.of(spec), Status.FAILED, str(error))


def _follow(
    config: Config, runs: list[Run], fleet: Fleet | None, chunk_pool: Executor | None, options: DispatchOptions
) -> list[Run]:
    with ProgressDisplay(config, as_json=options.as_json) as display:
        try:
            with _interruptible(config, runs, fleet):
                for run in runs:
                    display.add(run)
                if fleet:
                    fleet.wait(display)
                else:
                    allow_task_hooks()
                    ours = [run for run in runs if run.is_running]
                    runner = LocalRunner(
                        config, ours, concurrency=options.concurrency, processes=True, chunk_pool=chunk_pool
                    )
                    runner.run(display.poll)
                    display.poll(now=True)
                    # Those that its own hooks only waited for are another command's to report.
                    shown = {run.pipeline for run in display.ended.values() if run.is_hook}
                    for run in [run for run in runner.hooks if run.pipeline not in shown]:
                        display.add(run)
        except (KeyboardInterrupt, Terminated):
            display.poll(now=True)
            raise
        display.poll(now=True)
    for name in [progress.run.pipeline for progress in display.running.values() if progress.run.is_hook]:
        say(f"{name}: its earlier hooks are still running. Another process waits for them, and runs this load's next.")
    return list(display.ended.values())


def _exit_code(runs: Sequence[Run], options: DispatchOptions) -> Exit:
    # A run of hooks makes up for an earlier one that failed.
    last_hooks = {run.pipeline: run for run in sorted(runs, key=lambda run: run.end) if run.is_hook}
    statuses = {run.status for run in runs if not run.is_hook or run is last_hooks[run.pipeline]}
    findings = filter(None, (findings_of(table) for run in runs for table in run.table_runs))
    differs = any(found.unexplained if options.allow_pending else found.standing for found in findings)
    if differs or statuses & {Status.FAILED, Status.CANCELLED}:
        return Exit.FAILED
    return Exit.BUSY if Status.SKIPPED in statuses else Exit.DONE
