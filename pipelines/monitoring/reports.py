"""Reads runs and rejected rows from the ledgers, and formats them for commands, pages and task results."""

from collections import Counter
from datetime import UTC, datetime, tzinfo
from typing import Any

from pipelines.common.codec import decode
from pipelines.common.names import counted
from pipelines.config.config import Config
from pipelines.config.models import PipelineConfig
from pipelines.config.modes import CheckMode, FileMode
from pipelines.destinations.diff import Differences
from pipelines.destinations.keys import describe_key
from pipelines.ledger import ledger_for
from pipelines.ledger.rejects import Reject
from pipelines.ledger.runs import Run, Status
from pipelines.monitoring.rejects import READ_FOR_PREVIEW, RejectList
from pipelines.operations.report import files_report
from pipelines.operations.report import iso as iso
from pipelines.operations.report import run_report as run_report
from pipelines.operations.request import Request, Step, moves_files, stored_entry
from pipelines.operations.verify.findings import details, findings_of, headline
from pipelines.runs.owners import ledger_of, owners_of, owners_with_rejects
from pipelines.runs.request import Cause
from pipelines.runs.submit import new_run_id
from pipelines.values.errors import show
from pipelines.values.rows import HIDDEN

# The results of a check that found damage, and of one whose differences the next incremental removes.
DIFFERS, CHANGES_PENDING = "differs", "changes pending"


def kind_of(run: Run) -> str:
    """Names a run for people. A backfill's period has the mode of an incremental load, whose settings it uses."""
    return run.cause if run.cause == Cause.BACKFILL else run.mode


def found_damage(run: Run) -> bool:
    """Says whether a verify or a repair left differences that the next incremental will not remove."""
    return any(found and found.unexplained for found in map(findings_of, run.table_runs))


def result_of(run: Run) -> str:
    return result_with(run.status, run.findings)


def result_with(status: str, findings: dict[str, Any] | None) -> str:
    """Gives a run's status for people. A check that left differences has ended well, but its table is not right."""
    found = decode(Differences, findings) if findings else None
    if status != Status.SUCCEEDED or found is None or not found.standing:
        return str(status)
    return DIFFERS if found.unexplained else CHANGES_PENDING


def differences_found(run: Run) -> str | None:
    found = findings_of(run)
    return headline(found) if found and found.total else None


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 2 * 86400 else f"{seconds / 86400:.0f} days"


def size(count: float) -> str:
    for unit, bytes_in_one in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= bytes_in_one:
            return f"{count / bytes_in_one:.1f} {unit}"
    return f"{count:.0f} B"


def clock(moment: datetime, zone: tzinfo) -> str:
    """Many zones have no abbreviation but their offset, which is then shown as in UTC+03."""
    local = moment.astimezone(zone)
    name = f"{local:%Z}"
    return f"{local:%Y-%m-%d %H:%M:%S} {name if name.isalpha() else f'UTC{name}'}"


def relative(moment: datetime | None, past: str = "{} ago") -> str:
    if moment is None:
        return "-"
    ahead = (moment - datetime.now(UTC)).total_seconds()
    return f"in {duration(ahead)}" if ahead > 0 else past.format(duration(-ahead))


def due(moment: datetime | None) -> str:
    just_now = moment and 0 <= (datetime.now(UTC) - moment).total_seconds() < 60
    return "now" if just_now else relative(moment, "{} overdue")


def summary(run: Run) -> str:
    """Describes a run that succeeded in one line."""
    findings = findings_of(run)
    took = duration(run.seconds)
    if run.is_hook:
        called = counted(len((run.outcome or {}).get("hooks", ())), "hook")
        return f"{run.pipeline}: onSuccess {run.status} in {took}. {called} ran."
    origin = f"from {counted(len(run.members), 'table')}" if run.members else f"in {counted(run.chunks, 'chunk')}"
    work = f"{counted(run.rows_read, 'row')} read {origin}"
    if left_out := sum(rows for table in run.table_runs for name, rows, _ in table.steps or () if name == "leave out"):
        work += f", {left_out:,} more left out as not data"
    if hashed := list(filter(None, [(table.outcome or {}).get("checksum") for table in run.table_runs])):
        total = sum(map(Counter, hashed), Counter[str]())
        differed = f"{total['rangesDiffering']:,} of {counted(total['ranges'], 'range')} differed"
        work = f"{counted(total['rowsHashed'], 'row')} hashed, {differed}, {work}"
    # A verify without a repair changes nothing.
    if findings is None or findings.remaining is not None:
        work += f"; {changes(run, with_rejected=findings is None)}"
    if backfill := (run.outcome or {}).get("backfill"):
        done = f"{backfill['periodsDone']:,} of {backfill['periods']:,}"
        return f"{run.pipeline}: loaded {backfill['period']} in {took} ({done}). {work}."
    if findings is not None:
        return f"{run.pipeline}: {run.mode} found {headline(findings)} in {took}. {work}."
    return f"{run.pipeline}: {run.mode} {run.status} in {took}. {_file_work(run, work) if moves_files(run) else work}."


def changes(run: Run, with_rejected: bool) -> str:
    counts = Counter({"inserted": run.rows_inserted, "updated": run.rows_updated})
    events: Counter[str] = Counter()
    for table in run.table_runs:
        counts["flagged" if _only_flags_deletes(table) else "deleted"] += table.rows_deleted
        events.update((table.outcome or {}).get("events") or {})
    if with_rejected:
        counts["rejected"] = run.rows_rejected
    text = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "nothing changed"
    if run.values_nulled and run.mode != CheckMode.REPAIR:
        text += f". {counted(run.values_nulled, 'invalid value')} became NULL"
    if events:
        text += ". Events: " + ", ".join(f"{count:,} {kind}" for kind, count in events.items())
    return text


def _only_flags_deletes(run: Run) -> bool:
    if not (run.rows_deleted and run.mode in list(CheckMode) and "pipeline" in run.request):
        return False
    return bool(stored_entry(run, PipelineConfig).sync_modes.deletes.flag_column)


def sample_lines(run: Run) -> list[str]:
    """Describes what a verify of one table found, or the invalid values that a load of it met."""
    found = findings_of(run)
    return list(details(found, run.pipeline)) if found else nulled_lines(run)


def nulled_lines(run: Run) -> list[str]:
    """Describes each sample of the values that onInvalid made NULL."""
    lines = []
    for sample in run.nulled.samples:
        value = HIDDEN if sample["value"] is None else show(sample["value"])
        key = f" Key: {describe_key(sample['key'])}." if sample["key"] else ""
        member = f" of {sample['table']}" if "table" in sample else ""
        lines.append(f'Made NULL: column "{sample["column"]}"{member} held {value}, which {sample["reason"]}.{key}')
    if further := run.nulled.count - len(lines):
        lines.append(f"Made NULL: {counted(further, 'further value')}.")
    return lines


def _file_work(run: Run, load: str) -> str:
    outcome = files_report(run)
    if run.mode != FileMode.INGEST:
        amount = f"{counted(run.rows_read, 'row')} in {counted(outcome['fileCount'], 'file')}"
        return amount if outcome["fileCount"] else "There was nothing to write"
    if not run.file_id:
        return load if run.chunks else "No new file"
    file_name = outcome["files"][-1]
    if run.published_at:
        return f"{file_name}: {load}"
    return (
        f"{file_name} was not loaded" if Step.LOAD in Request.of(run).steps else f"{file_name} is ready for ingestion"
    )


def unrecorded_run(request: Request, status: Status, reason: str) -> Run:
    """Makes a run that is in no ledger, because its destination could not be reached to record it."""
    now = datetime.now(UTC)
    error = f"{request.table}: {reason}"
    return Run(new_run_id(), request.table, "", request.mode, request.cause, now, {}, status, ended_at=now, error=error)


def by_ledger(config: Config, pipelines: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for pipeline in pipelines:
        groups.setdefault(config.ledger_connection(pipeline), []).append(pipeline)
    return groups


def history(config: Config, pipelines: list[str], limit: int) -> list[Run]:
    """If a group is among the pipelines, its runs stand for the parts that its members had in them."""
    runs, groups = [], config.groups.keys() & pipelines
    for connection, names in by_ledger(config, pipelines).items():
        ledger = ledger_for(config, connection)
        if ledger.exists():
            with ledger.reading() as tx:
                owners = owners_of(config, tx.destination, names)
                members = [owners.pop(name) for name in names if config.group_of(name) in groups]
                runs += tx.ledger.runs.recent(owners.values(), limit)
                runs += tx.ledger.runs.recent(members, limit, only_alone=True)
    return sorted(runs, key=lambda run: run.started_at, reverse=True)[:limit]


def with_briefs(config: Config, runs: list[Run]) -> list[Run]:
    """Gives each group's run the briefs of its members."""
    found = {run.id: run for run in runs}
    for group in {run.pipeline for run in runs if run.is_group}:
        with ledger_of(config, group).reading() as tx:
            found |= {
                run.id: run for run in tx.ledger.runs.with_members([one for one in runs if one.pipeline == group])
            }
    return list(found.values())


def open_rejects(config: Config, pipeline: str, limit: int | None) -> list[tuple[Reject, dict[str, str | None]]]:
    """Gives the rejected rows of a pipeline or of a group's members, newest first, each with its values as text."""
    return list(RejectList.open(config, pipeline, limit and max(limit, READ_FOR_PREVIEW)).rows(0, limit))


def pipelines_with_rejects(config: Config, pipeline: str) -> list[str]:
    """Gives those of a group's members that have rejected rows, or the pipeline itself if it has any."""
    ledger = ledger_of(config, pipeline)
    if not ledger.exists():
        return []
    with ledger.reading() as tx:
        return [owner.pipeline for owner in owners_with_rejects(config, tx, pipeline)]
