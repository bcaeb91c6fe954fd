"""Which buttons a table has, and what they are called. One act has one button and one name."""

from collections.abc import Sequence
from dataclasses import replace

from flask import g

from pipelines.config.config import Config
from pipelines.monitoring.problems import Problem, Remedy, RemedyKind
from pipelines.monitoring.remedies import required_parameters
from pipelines.monitoring.table_status import TableStatus
from pipelines.runs.request import Cause
from tasks.sync import watched_config

_LABELS: dict[str, str] = {
    RemedyKind.FULL_LOAD: "Full load…",
    RemedyKind.VERIFY: "Verify",
    RemedyKind.REPAIR: "Repair…",
    RemedyKind.REPLAY: "Replay the rejects",
    RemedyKind.RETRY: "Retry",
    RemedyKind.RETRY_RUN: "Retry",
    RemedyKind.CANCEL: "Cancel",
    RemedyKind.BACKFILL: "Go on with the backfill",
}


def _config() -> Config:
    """The first page asks for it for each table."""
    if "config_of_page" not in g:
        g.config_of_page = watched_config.current()
    config: Config = g.config_of_page
    return config


def remedies_of(problems: Sequence[Problem]) -> list[Remedy]:
    return [remedy for problem in problems for remedy in problem.remedies]


def next_steps(problems: Sequence[Problem], status: TableStatus) -> list[Problem]:
    """Leaves each link and remedy with the first problem that has it. A run under way can only be cancelled."""
    is_busy = status.current is not None and not status.current.stalled
    shown: list[Problem] = []
    for problem in problems:
        linked, offered = [one for earlier in shown for one in earlier.evidence], remedies_of(shown)
        possible = [one for one in problem.remedies if not is_busy or one.kind is RemedyKind.CANCEL]
        evidence = tuple(one for one in problem.evidence if one not in linked)
        shown.append(replace(problem, evidence=evidence, remedies=tuple(one for one in possible if one not in offered)))
    return shown


def remedy_label(remedy: Remedy, shown_for: str | None = None) -> str:
    """On the page of the member `shown_for`, it says if the remedy acts on the whole group."""
    config = _config()
    if remedy.kind is RemedyKind.REMOVE_SLOT:
        return f"Remove {remedy.target}…"
    if remedy.kind is RemedyKind.SYNC:
        label = "Sync alone" if config.group_of(remedy.target) else config.entries[remedy.target].command.capitalize()
    else:
        label = _LABELS[remedy.kind]
    if shown_for and remedy.target == config.group_of(shown_for):
        verb, dots, _ = label.partition("…")
        return f"{verb} group{dots}"
    return label


def usual_buttons(
    status: TableStatus, problems: Sequence[Problem], under_group: bool, rare: Sequence[str]
) -> list[tuple[str, str]]:
    """Gives each action with its label, but for those that `problems` offer. Only a table's page has `rare` ones."""
    offered = remedies_of(problems)

    def shown(remedies: Sequence[Remedy]) -> list[tuple[str, str]]:
        return [
            (one.kind, remedy_label(one, status.pipeline))
            for one in remedies
            if one not in offered and not (under_group and one.target == status.group)
        ]

    is_idle = not (status.current or status.error or required_parameters(_config(), status.pipeline))
    loads = [RemedyKind.SYNC] if is_idle else []
    more = []
    if is_idle and _config().entries[status.pipeline].command == "sync":
        loads.append(RemedyKind.VERIFY)
        more = [Remedy(RemedyKind(kind), status.pipeline) for kind in rare]
    first = [*_cancel_or_retry(status), *(Remedy(kind, status.pipeline) for kind in loads)]
    return [*shown(first), *([] if under_group else _pause_or_resume(status)), *shown(more)]


def _cancel_or_retry(status: TableStatus) -> list[Remedy]:
    whole = status.group or status.pipeline
    if status.current:
        return [Remedy(RemedyKind.CANCEL, whole if status.current.group else status.pipeline)]
    run = status.run_to_retry
    # A backfill has a button of its own.
    if status.error or not (run or status.failed_files) or (run and run.cause == Cause.BACKFILL):
        return []
    return [Remedy(RemedyKind.RETRY, whole if run and run.is_group else status.pipeline)]


def _pause_or_resume(status: TableStatus) -> list[tuple[str, str]]:
    config, suffix = _config(), " group" if status.group else ""
    if status.pipeline_state.paused or status.state == "paused":
        return [("resume", f"Resume{suffix}")]
    whole = status.group or status.pipeline
    entries = [config.entries[name] for name in (whole, *config.members_of(whole))]
    is_scheduled = any(entry.enabled and entry.schedule for entry in entries)
    return [("pause", f"Pause{suffix}")] if is_scheduled and status.enabled and not status.error else []
