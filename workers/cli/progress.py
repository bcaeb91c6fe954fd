"""Follows runs in their ledgers: progress bars on a terminal, plain lines elsewhere."""

import os
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Self

from pipelines.config.config import Config
from pipelines.ledger import Transaction, ledger_for
from pipelines.ledger.runs import Run, Stage, Status
from pipelines.monitoring.groups import merged_warnings, table_lines
from pipelines.monitoring.progress import Progress, describe, progress_of
from pipelines.monitoring.reports import kind_of, run_report, sample_lines, summary
from pipelines.operations.request import Request
from pipelines.operations.sync.backfill.stepping import period_of
from pipelines.runs.request import Cause, connections_of
from workers.cli.output import say, show, show_json

if TYPE_CHECKING:
    from workers.cli.bars import Bars

_POLL_SECONDS = 0.2
_PLAIN_LINE_SECONDS = 5


def report_run(run: Run, as_json: bool) -> None:
    if as_json:
        show_json(run_report(run))
    elif run.is_running:
        show(f"{run.pipeline}: {kind_of(run)} run {run.id} was sent to the workers.")
    elif run.status == Status.SUCCEEDED:
        show("\n".join([summary(run), *(table_lines(run) if run.is_group else sample_lines(run))]))
    if not as_json:
        for note in (run.outcome or {}).get("notes", ()):
            say(f"{run.pipeline}: {note}")
    for warning in merged_warnings(run):
        say(f"{run.pipeline}: warning: {warning}")
    if run.error:
        say(f"{run.error}{' This run was skipped.' if run.status == Status.SKIPPED else ''}")
    if run.cause == Cause.BACKFILL and run.status in (Status.FAILED, Status.CANCELLED) and run.request:
        stopped = f"The backfill stopped at {period_of(Request.of(run))}"
        say(f"{run.pipeline}: {stopped}. The same command, or `tablesync retry {shlex.quote(run.pipeline)}`, goes on.")
    if run.is_hook and run.error:
        say(
            f"{run.pipeline}: the rows stay published. "
            f"`tablesync retry {shlex.quote(run.pipeline)}` goes on with the hooks."
        )


def _with_whole_members(tx: Transaction, run: Run) -> Run:
    """Only a member's request tells whether its deletes were flagged, and its brief has none."""
    if not (run.members and run.rows_deleted):
        return run
    return replace(run, members=tuple(sorted(tx.ledger.runs.members(run), key=lambda member: member.pipeline)))


def _bars_on_a_terminal() -> "Bars | None":
    # Rich is slow to import, so it is asked only where it may answer that this is a terminal.
    if not (sys.stderr.isatty() or os.environ.keys() & {"FORCE_COLOR", "TTY_COMPATIBLE"}):
        return None
    from workers.cli.bars import Bars

    bars = Bars()
    return bars if bars.console.is_terminal else None


class ProgressDisplay:
    def __init__(self, config: Config, *, as_json: bool = False) -> None:
        self._config, self._as_json = config, as_json
        self.running: dict[str, Progress] = {}
        self.ended: dict[str, Run] = {}
        self._polled = 0.0
        self._last_lines: dict[str, tuple[tuple[str, bool], float]] = {}
        self._notes: dict[str, str | None] = {}
        self._bars = _bars_on_a_terminal()

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()

    def add(self, run: Run) -> None:
        if run.id not in self.running and run.id not in self.ended:
            self._update(Progress(run, 0, note=None, stalled=False))

    def poll(self, *, now: bool = False) -> None:
        if not now and time.monotonic() - self._polled < _POLL_SECONDS:
            return
        by_ledger = defaultdict(list)
        for run_id, progress in self.running.items():
            by_ledger[connections_of(progress.run)[1]].append(run_id)
        for connection, ids in by_ledger.items():
            with ledger_for(self._config, connection).reading() as tx:
                runs = tx.ledger.runs.these(ids)
                for run in runs:
                    # An ingest starts one run after another, and this loop also reaches those that it adds.
                    for following in filter(None, [run.next_run, run.hook_run_id]):
                        if following not in ids and following not in self.ended:
                            ids.append(following)
                            runs += tx.ledger.runs.these([following])
                found = [progress_of(tx, _with_whole_members(tx, run)) for run in runs]
            for progress in sorted(found, key=lambda one: (one.run.is_hook, one.run.ended_at or one.run.started_at)):
                self._update(progress)
        self._polled = time.monotonic()

    def _update(self, progress: Progress) -> None:
        run = progress.run
        if not run.is_running:
            self.running.pop(run.id, None)
            self.ended[run.id] = run
            if self._bars:
                self._bars.erase(run.id)
            with self.bars_hidden():
                report_run(run, self._as_json)
            return
        self.running[run.id] = progress
        # A local run logs its own failed attempts.
        is_logged = run.is_local and progress.note and progress.note.endswith("Trying again.")
        if progress.note and progress.note != self._notes.get(run.id) and not is_logged:
            say(f"{run.pipeline}: {progress.note}")
        self._notes[run.id] = progress.note or self._notes.get(run.id)
        if self._bars:
            self._bars.draw(progress)
        else:
            self._log(progress)

    def _log(self, progress: Progress) -> None:
        run = progress.run
        state = (run.stage, progress.stalled)
        last_state, last_time = self._last_lines.get(run.id, ((Stage.WAITING, False), 0.0))
        update_due = run.stage == Stage.LOADING and time.monotonic() - last_time > _PLAIN_LINE_SECONDS
        waits_for_hooks = run.is_hook and run.id not in self._last_lines and run.seconds > _PLAIN_LINE_SECONDS
        if state != last_state or update_due or waits_for_hooks:
            say(f"{datetime.now().astimezone():%H:%M:%S %Z} {run.pipeline}: {describe(progress)}")
            self._last_lines[run.id] = (state, time.monotonic())

    @contextmanager
    def bars_hidden(self) -> Iterator[None]:
        """Keeps the bars from drawing over a line on standard output."""
        self.__exit__()
        yield
        self.__enter__()
