"""The commands that report on the tables: `status`, `history`, `audit` and `health`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from pipelines.audit.story import Story, story_of
from pipelines.common.names import command, counted, listing
from pipelines.config.config import Config
from pipelines.config.loader import load_config
from pipelines.ledger.pipeline_state import ROW_COUNTS
from pipelines.ledger.runs import Run
from pipelines.monitoring import reports
from pipelines.monitoring.alerts import send_alerts
from pipelines.monitoring.groups import merged_warnings, result_of, stands_out
from pipelines.monitoring.health import TableHealth, advice_if_incomplete, table_health
from pipelines.monitoring.logs import unused_slots
from pipelines.monitoring.problems import ProblemKind
from pipelines.monitoring.progress import describe
from pipelines.monitoring.states import State, describe_state, state_of
from pipelines.monitoring.table_status import NEVER_RUN, PARTLY_LOADED, TableStatus
from pipelines.operations.request import Request
from pipelines.runs.owners import with_members
from workers.cli import common
from workers.cli.output import Exit, say, show, show_json
from workers.cli.selection import select
from workers.cli.tables import show_table

# A longer list of several groups shows only the members that stand out.
_MOST_ROWS = 40


def status(
    pipelines: common.PipelinesArgument = None, as_json: common.JsonOption = False, tags: common.TagOption = None
) -> None:
    config = load_config()
    chosen = select(config, pipelines, tags, not (pipelines or tags), None)
    groups = config.groups.keys() & chosen
    names = with_members(config, [name for name in chosen if config.group_of(name) not in groups])
    tables = table_health(config, names)
    found = [table.status for table in tables]
    if as_json:
        for table in tables:
            show_json(table.status.report() | {"health": state_of(table)})
    else:
        is_folded = len(groups) > 1 and len(found) > _MOST_ROWS
        shown = _folded(tables, groups) if is_folded else tables
        rows = [_status_row(table, is_indented=table.status.group in groups) for table in shown]
        show_table(["Table", "State", "Data as of", "Next due", "Rejects"], rows)
        if changing := [table.status for table in shown if table.status.method]:
            show("")
            rows = [_changes_row(table, is_indented=table.group in groups) for table in changing]
            show_table(["Table", "Changes by", "Position", "Lag", "Retained log"], rows)
        unreachable = [config.ledger_connection(table.pipeline) for table in found if table.error]
        unused = [] if pipelines or tags else unused_slots(config, unreachable)
        notes = [*_notes(config, found), *_notes_on_limits(tables)]
        notes += [f"{one.slot.name}: {one.problems[0].text}" for one in unused]
        if left_out := len(found) - len(shown):
            notes.append(
                f"The groups stand for {counted(left_out, 'more table')}. `tablesync status GROUP` lists them."
            )
        if notes:
            show("\n" + "\n".join(notes))
    raise typer.Exit(Exit.FAILED if any(row.error for row in found) else Exit.DONE)


def _folded(tables: list[TableHealth], groups: set[str]) -> list[TableHealth]:
    """Leaves out each member of these groups that has no rejects, and is healthy or is as all the others are."""
    mixed = {group.status.pipeline for group in tables if len(set(map(describe_state, group.members))) > 1}

    def is_notable(member: TableHealth) -> bool:
        is_unlike_others = member.status.group in mixed and describe_state(member) != State.HEALTHY
        return is_unlike_others or member.status.open_rejects > 0

    return [table for table in tables if table.status.group not in groups or is_notable(table)]


def _status_row(table: TableHealth, *, is_indented: bool) -> list[str | int]:
    status = table.status
    age = reports.relative(status.pipeline_state.watermark)
    name = f"  {status.pipeline}" if is_indented else status.pipeline
    return [name, describe_state(table), age, reports.due(status.next_due), status.open_rejects]


def _changes_row(table: TableStatus, *, is_indented: bool) -> list[str | int]:
    """A group's row has the figures of the slot that its members share."""
    log = None if is_indented else table.log
    figures = [log.lag, log.retained] if log else ["-", "-"]
    if log and log.figures and log.error:
        figures[0] += f" ({reports.relative(log.figures.measured_at)})"
    name = f"  {table.pipeline}" if is_indented else table.pipeline
    return [name, str(table.method), table.position_text or "-", *figures]


def _notes(config: Config, found: list[TableStatus]) -> list[str]:
    """What a group shares with its members is noted once."""
    running = [row.current.group or row.current for row in found if row.current]
    running += [row.current_hooks for row in found if row.current_hooks and not row.current_hooks.stalled]
    notes = [f"{progress.run.pipeline}: {progress.note or describe(progress)}" for progress in running]
    notes += [error for row in found for error in row.errors]
    notes += _pause_notes(config, found)
    for row in found:
        if row.members:
            notes += _group_notes(row)
        elif row.completeness.reason:
            notes.append(f"{row.pipeline}: {row.completeness.reason} {advice_if_incomplete(config, row)}".strip())
        # The note on an incomplete table covers its first load.
        if (backfill := row.unfinished_backfill) and (backfill.has_failed or not row.first_load):
            notes.append(f"{row.pipeline}: {backfill.text} {backfill.advice}".strip())
    for row in found:
        for report in row.schema_reports:
            seen = reports.relative(report["seenAt"])
            notes += [f"{row.pipeline}, {seen}: {change['message']}" for change in report["changes"]]
    notes += [f"{row.group or row.pipeline}: {problem.text}" for row in found for problem in row.log_problems]
    notes += [
        f"{row.group if one.inherited else row.pipeline}: {one.text}" for row in found if (one := row.hook_problem)
    ]
    notes += [run.error or reports.summary(run) for row in found for run in row.failed_checks]
    for row in found:
        if row.failed_files:
            files = counted(row.failed_files, "file")
            notes.append(f"{row.pipeline}: {files} set aside. `tablesync files --status FAILED` says why.")
    return list(dict.fromkeys([*notes, *(row.error for row in found if row.error)]))


def _notes_on_limits(tables: list[TableHealth]) -> list[str]:
    """Explains the states that come from a limit on age, heartbeats or rejects, and that no run's error explains."""
    notes = [
        f"{table.status.group if problem.inherited else table.status.pipeline}: {problem.text}"
        for table in tables
        for problem in table.problems
        if not table.members and problem.kind in (ProblemKind.STALE, ProblemKind.STALLED, ProblemKind.REJECTS)
    ]
    return list(dict.fromkeys(notes))


def _pause_notes(config: Config, found: list[TableStatus]) -> Iterator[str]:
    """A member's pause is its group's, unless it was paused before it joined."""
    paused = {row.pipeline: row for row in found if row.pipeline_state.paused}
    for name, row in paused.items():
        state = row.pipeline_state
        if state.paused_at and row.group not in paused:
            yield f"{name}: Paused by {state.paused_by} at {common.local_time(config, state.paused_at)}."


def _group_notes(group: TableStatus) -> Iterator[str]:
    name = group.pipeline
    if group.state == PARTLY_LOADED:
        unloaded = [member.pipeline for member in group.members if member.state == NEVER_RUN]
        yield f"{name}: nothing was loaded yet for {listing(unloaded)}. Run `{command('sync', name)}`."
    paused = [member.pipeline for member in group.members if member.pipeline_state.paused]
    if paused and not group.pipeline_state.paused:
        resume = f"`{command('resume', name)}`"
        yield f"{name}: its schedule is stopped by the pause of {listing(paused)}. Run {resume}."


def history(
    pipeline: Annotated[str | None, typer.Argument(metavar="[TABLE]", help="Default: every pipeline.")] = None,
    limit: common.LimitOption = 50,
    as_json: common.JsonOption = False,
) -> None:
    config = load_config()
    runs = reports.history(config, [config.entry(pipeline)] if pipeline else list(config.entries), limit)
    runs = reports.with_briefs(config, runs)
    if as_json:
        for run in runs:
            show_json(reports.run_report(run))
        return
    if not runs:
        say("There are no runs yet.")
        return
    headers = ["Run", f"Started ({config.settings.timezone})", "Table", "Mode", "Status", "Took"]
    show_table([*headers, *map(str.capitalize, ROW_COUNTS), "Started by"], [_run_row(config, run) for run in runs])
    if remarks := [f"{run.id[:8]}  {remark}" for run in runs for remark in _remarks(run)]:
        show("\n" + "\n".join(remarks))


def _run_row(config: Config, run: Run) -> list[str | int]:
    started = common.local_time(config, run.started_at)
    took = reports.duration(run.seconds) if run.ended_at else "-"
    counts = [getattr(run, f"rows_{name}") for name in ROW_COUNTS]
    group = Request.of(run).group if run.parent_id else None
    return [
        run.id[:8],
        started,
        f"{run.pipeline} (in {group})" if group else run.pipeline,
        reports.kind_of(run),
        reports.result_of(run),
        took,
        *counts,
        run.started_by or "-",
    ]


def _remarks(run: Run) -> Iterator[str]:
    yield from (f"{run.pipeline}: {problem}" for _, problem in run.recoveries or ())
    yield from (f"{run.pipeline}: {warning}" for warning in merged_warnings(run))
    if run.findings:
        yield reports.summary(run)
        yield from (f"{one.pipeline}: {result_of(one)}." for one in run.members if stands_out(one))
    if run.error:
        yield run.error
    if run.cancelled_by:
        yield f"{run.pipeline}: Cancelled by {run.cancelled_by}."


def audit(
    entity: Annotated[str, typer.Argument(metavar="ENTITY", help="An entity such as person, or a table's name.")],
    key: Annotated[str, typer.Argument(metavar="KEY", help="Join a key of several columns with commas.")],
    limit: common.LimitOption = 1000,
    as_json: common.JsonOption = False,
) -> None:
    story = story_of(load_config(), entity, key)
    for gap in story.gaps:
        say(gap)
    if story.notice:
        say(story.notice)
    if story.suggestions:
        say("These keys are similar: " + ", ".join(f'{other} "{key}"' for other, key in story.suggestions) + ".")
    count = _show_events(story, limit) if as_json else _show_story(story, limit)
    common.say_if_limited(count, limit)
    if story.gaps:
        raise typer.Exit(Exit.FAILED)


def _show_events(story: Story, limit: int) -> int:
    told = story.events
    for event, entry in told[-limit:]:
        words = {"subject": entry.subject, "text": entry.text, "why": entry.why, "appliesFrom": entry.applies_from}
        show_json(event.report() | {"entry": words})
    return min(len(told), limit)


def _show_story(story: Story, limit: int) -> int:
    for load in story.part(story.length - limit, story.length):
        show(f"{load.recorded}, from {load.file_name or load.pipeline}, run {load.run_id[:8]}")
        for entry in load.entries:
            show(f"  {entry.subject}: {' '.join([entry.text, *entry.why])}")
    return min(story.length, limit)


def health(
    alert: Annotated[bool, typer.Option("--alert", help="Also send the alerts that are due, as from cron.")] = False,
    as_json: common.JsonOption = False,
) -> None:
    # Celery is slow to import.
    from workers.health import check_health

    config = load_config()
    found = check_health(config)
    if as_json:
        show_json(found.report())
    else:
        for check in found.checks:
            show(f"{'ok' if check.ok else 'UNHEALTHY':<9}  {check.name}: {check.message}")
        for table in (*found.groups, *found.tables):
            for problem in () if table.status.error else table.own_problems:
                kind = describe_state(table) if problem.kind == state_of(table) else problem.kind
                show(f"UNHEALTHY  {table.status.pipeline}: {kind}. {problem.text}")
        for log in {log.slot.name: log for table in found.tables for log in table.status.logs}.values():
            if not log.problems:
                show(f"{'ok':<9}  log of {log.slot.owner}: lag {log.lag}, retained {log.retained}")
        healthy = f"{found.healthy:,} of {counted(len(found.tables), 'table')} healthy"
        show(f"{healthy}, {found.set_apart}." if found.set_apart else f"{healthy}.")
    if alert:
        send_alerts(config)
    raise typer.Exit(Exit.DONE if found.is_healthy else Exit.FAILED)
