"""The status of one pipeline or group, and the state that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pipelines.common.names import command, counted
from pipelines.ledger.files import File
from pipelines.ledger.pipeline_state import PipelineState, RunSummary
from pipelines.ledger.runs import Run, Status
from pipelines.monitoring.backfill import BackfillStatus
from pipelines.monitoring.logs import LogHealth
from pipelines.monitoring.problems import Evidence, EvidenceKind, Problem, ProblemKind, Remedy, RemedyKind
from pipelines.monitoring.progress import Progress
from pipelines.monitoring.reports import found_damage, iso, run_report
from pipelines.operations.sync.changes import method_named
from pipelines.operations.sync.completeness import Completeness, is_in_future
from pipelines.operations.verify.findings import findings_of
from pipelines.runs.hooks import FailedHooks
from pipelines.runs.request import Cause

_LOG_STATES = (ProblemKind.POSITION_LOST, ProblemKind.LOG_AT_RISK, ProblemKind.LOG_UNMEASURED)
# The commands and the dashboard show these in red. The last is a file's.
BAD_STATES = (
    *("failed", "stalled", "unreachable", "incomplete", "differs", "check failed", *_LOG_STATES),
    *(ProblemKind.HOOK, "files failed", "FAILED"),
)
NEVER_RUN, PARTLY_LOADED = "never run", "partly loaded"
# A group has the first of these states that one of its members has. Any state that is not listed is worse still.
_WORST_FIRST = (
    *("stalled", "failed", "incomplete", "check failed", "differs", *_LOG_STATES, ProblemKind.HOOK),
    *("cancelled", "paused", NEVER_RUN, "running", "adopted", "succeeded"),
)


@dataclass(frozen=True)
class TableStatus:
    pipeline: str
    pipeline_state: PipelineState
    next_due: datetime | None = None
    last_run: Run | None = None
    last_success: Run | None = None
    current: Progress | None = None
    open_rejects: int = 0
    # These are the last runs of their kind that ended. A repair counts as a verify.
    last_verify: Run | None = None
    last_deletes: Run | None = None
    # Why the ledger could not be read.
    error: str | None = None
    # How many of a feed's files have failed, and have not been superseded, retried, skipped or purged.
    failed_files: int = 0
    newest_failed_file: File | None = None
    # The files that a feed's last run, which did not succeed, has left waiting. The next in turn comes first.
    waiting_files: tuple[File, ...] = ()
    summary: RunSummary = field(default_factory=RunSummary)
    completeness: Completeness = field(default_factory=lambda: Completeness(is_unloaded=True))
    # The failed loads whose work no later load has done, each with how many like it have failed in a row.
    earlier_failures: tuple[tuple[Run, int], ...] = ()
    group: str | None = None
    # For a member, these are its group's runs that did not end well, by id.
    group_runs: Mapping[str, Run] = field(default_factory=dict)
    # A group's members. Each run of the group is also one of theirs, so their states are the whole of its state.
    members: tuple["TableStatus", ...] = ()
    # When a run of the whole group last loaded it. Its watermark is the oldest of its members'.
    loaded_together_at: datetime | None = None
    # This is the type of its source.changes. A group has those of its members, joined by commas.
    method: str | None = None
    # These are the slots that it uses. It has two only while a reload moves it from one to another.
    logs: tuple[LogHealth, ...] = ()
    tags: tuple[str, ...] = ()
    owner: str | None = None
    enabled: bool = True
    # Its latest backfill, if it has had one.
    backfill: BackfillStatus | None = None
    # The oldest run of its hooks that has not ended.
    current_hooks: Progress | None = None
    # It is None once the config has no hooks for it.
    failed_hooks: FailedHooks | None = None

    @property
    def first_load(self) -> BackfillStatus | None:
        """Gives its backfill if the first load is left to that."""
        return self.backfill if self.backfill and self.backfill.backfill.is_first_load else None

    @property
    def unfinished_backfill(self) -> BackfillStatus | None:
        """An ordinary run ends the interest in a backfill that was stopped, unless that is the first load."""
        backfill = self.backfill
        if backfill is None or backfill.state == "finished":
            return None
        is_last_run = self.last_run is not None and self.last_run.cause == Cause.BACKFILL
        return backfill if backfill.is_running or backfill.has_failed or self.first_load or is_last_run else None

    @property
    def verify_result(self) -> str | None:
        """Says in a few words what its last verify or repair found."""
        if self.last_verify is None:
            return None
        found = findings_of(self.last_verify)
        if found is None or self.last_verify.status != Status.SUCCEEDED:
            return "could not be checked"
        if found.unexplained and not self.has_failed_verify:
            # A full load, or a repair of a group's member, has followed.
            return f"{counted(found.unexplained, 'row')} differed"
        if found.unexplained:
            return f"{counted(found.unexplained, 'row')} {'differs' if found.unexplained == 1 else 'differ'}"
        if not found.total:
            return "no differences"
        return counted(found.total, "difference") + (" pending" if found.remaining is None else " repaired")

    @property
    def has_failed_verify(self) -> bool:
        if self.members:
            return any(member.has_failed_verify for member in self.members)
        return self.last_verify is not None and self.whole_run(self.last_verify).id in {
            run.id for run in self.failed_checks
        }

    @property
    def hook_problem(self) -> Problem | None:
        """A member inherits the problem of hooks that its group's run fired."""
        if self.current_hooks and self.current_hooks.stalled:
            name = self.current_hooks.run.pipeline
            message = "Its rows are published, but no process is running its onSuccess hooks."
            advice = f"Start a worker, or run `{command('retry', name, '--local')}`."
        elif self.failed_hooks:
            name = self.failed_hooks.pipeline
            error = self.failed_hooks.error.removeprefix(f"{name}: ")
            message = f"Its rows are published, but its hooks did not finish: {error}"
            advice = f"Fix the cause, then run `{command('retry', name)}`."
        else:
            return None
        evidence, retry = Evidence(EvidenceKind.HOOKS, name), Remedy(RemedyKind.RETRY, name)
        return Problem(ProblemKind.HOOK, message, advice, name == self.group, (evidence,), (retry,))

    @property
    def log(self) -> LogHealth | None:
        return max(self.logs, key=lambda log: bool(log.slot.positions), default=None)

    @property
    def log_problems(self) -> list[Problem]:
        return [problem for log in self.logs for problem in log.problems]

    @property
    def position(self) -> dict[str, Any] | None:
        """A position of another method than the config names is of no use to the next run."""
        position = self.pipeline_state.basis.position if self.pipeline_state.basis else None
        return position if position and position["type"] == self.method else None

    @property
    def position_text(self) -> str | None:
        return method_named(self.position["type"]).describe_position(self.position) if self.position else None

    @property
    def state(self) -> str:
        """Programs read this as `state` in JSON. It ignores age and rejects, so people are shown `states.state_of`."""
        if self.error:
            return "unreachable"
        if self.current:
            return "stalled" if self.current.stalled else "running"
        if not self.enabled:
            return "disabled"
        if self.pipeline_state.paused:
            return "paused"
        if self.members:
            own = [str(ProblemKind.HOOK)] if self.hook_problem else []
            return _worst_state({*own, *(member.state for member in self.members)})
        return self._state_of_table

    @property
    def _state_of_table(self) -> str:
        if self.last_run and self.last_run.status != Status.SUCCEEDED:
            return str(self.last_run.status)
        if self.backfill and self.backfill.has_failed:
            return str(Status.FAILED)
        if self.completeness.reason:
            return "incomplete"
        if self.earlier_failures:
            return str(Status.FAILED)
        if self.failed_checks:
            return "check failed" if self.failed_checks[0].error else "differs"
        if self.log_problems:
            return str(self.log_problems[0].kind)
        if self.hook_problem:
            return str(ProblemKind.HOOK)
        if self.last_run:
            return "files failed" if self.failed_files else str(self.last_run.status)
        return "adopted" if self.pipeline_state.watermark else NEVER_RUN

    @property
    def is_stopped(self) -> bool:
        """A pipeline that was paused before it joined a group stops the others too, so they must go stale and alert."""
        return not self.enabled or (self.pipeline_state.paused and self.next_due is None)

    @property
    def run_to_retry(self) -> Run | None:
        """For a member this may be its group's run. A group has none once its members were all loaded again."""
        if self.members:
            return next((run for one in self.members if (run := one.run_to_retry) and run.is_group), None)
        return self.whole_run(self.last_run) if self.last_run and self.last_run.status != Status.SUCCEEDED else None

    def whole_run(self, run: Run) -> Run:
        """Gives the group's run in place of a member's part in it, if that ended with an error."""
        return self.group_runs.get(run.parent_id or "", run)

    @property
    def failed_checks(self) -> list[Run]:
        """Gives the verify and deletes runs that failed or found damage, unless a full load has followed them."""
        if self.members:
            return _each_once([run for member in self.members for run in member.failed_checks])
        checks = [run for run in (self.last_verify, self.last_deletes) if run]
        full_load_at = self.pipeline_state.full_load_at
        if full_load_at and not is_in_future(full_load_at, datetime.now(UTC)):
            checks = [run for run in checks if run.started_at >= full_load_at]
        return [self.whole_run(run) for run in checks if run.status == Status.FAILED or found_damage(run)]

    @property
    def errors(self) -> list[str]:
        if self.members:
            return list(dict.fromkeys(error for member in self.members for error in member.errors))
        runs = [self.last_run, *(run for run, _ in self.earlier_failures)]
        return [error for run in runs if run and (error := self.whole_run(run).error)]

    @property
    def schema_reports(self) -> list[dict[str, Any]]:
        return self.summary.recent_schema_reports(datetime.now(UTC))

    def changes_report(self) -> dict[str, Any] | None:
        if self.method is None:
            return None
        return {"method": self.method, "position": self.position_text, "log": self.log and self.log.report()}

    def report(self) -> dict[str, Any]:
        return {
            "table": self.pipeline,
            "group": self.group,
            "members": [member.pipeline for member in self.members],
            "state": self.state,
            "paused": self.pipeline_state.paused,
            "pausedBy": self.pipeline_state.paused_by,
            "pausedAt": iso(self.pipeline_state.paused_at),
            "enabled": self.enabled,
            "tags": list(self.tags),
            "owner": self.owner,
            "mark": iso(self.pipeline_state.watermark),
            "lastSuccessAt": iso(self.last_success.ended_at) if self.last_success else None,
            "nextDue": iso(self.next_due),
            "openRejects": self.open_rejects,
            "failuresInARow": self.summary.failures_in_a_row,
            "failedFiles": self.failed_files,
            "waitingFiles": len(self.waiting_files),
            "running": self.current and run_report(self.current.run),
            "lastRun": self.last_run and run_report(self.last_run),
            "lastVerify": self.last_verify and run_report(self.last_verify),
            "lastDeletes": self.last_deletes and run_report(self.last_deletes),
            "runningHooks": self.current_hooks and run_report(self.current_hooks.run),
            "hookError": self.hook_problem and self.hook_problem.message,
            "incomplete": self.completeness.reason,
            "backfill": self.backfill and self.backfill.report(),
            "changes": self.changes_report(),
            "schemaChanges": [
                ({"table": table.pipeline} if self.members else {})
                | change
                | {"runId": report["runId"], "seenAt": iso(report["seenAt"])}
                for table in self.members or [self]
                for report in table.schema_reports
                for change in report["changes"]
            ],
            "error": self.error or next(iter(self.errors), None),
        }


def _worst_state(states: set[str]) -> str:
    worst = min(states, key=lambda state: _WORST_FIRST.index(state) if state in _WORST_FIRST else -1)
    return PARTLY_LOADED if worst == NEVER_RUN and len(states) > 1 else worst


def _each_once(runs: Sequence[Run]) -> list[Run]:
    return list({run.id: run for run in runs}.values())
