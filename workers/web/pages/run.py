"""The page of one run, with the timeline of its jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from flask import render_template

from pipelines.common.names import counted, listing
from pipelines.common.telemetry import trace_id
from pipelines.ledger.jobs import FINISH, PLAN, PUBLISH, Job, JobKind
from pipelines.ledger.runs import Run
from pipelines.monitoring import reports
from pipelines.monitoring.groups import merged_warnings, stands_out, table_lines
from pipelines.monitoring.progress import progress_of
from pipelines.monitoring.rejects import READ_FOR_PREVIEW, RejectList
from pipelines.monitoring.remedies import fix_for_differences
from pipelines.operations.register.lookup import files_of_run
from pipelines.operations.sync.plan import Plan
from pipelines.operations.verify.findings import details, findings_of
from tasks import messages
from tasks.sync import watched_config
from workers.web.pages.common import find_run, query_argument, requested_page

_MOST_BARS = 2000
_REJECTS_SHOWN = 10


@dataclass(frozen=True)
class Bar:
    job: Job
    label: str
    # The start and the width are percentages of the run's duration.
    start: float
    width: float


@dataclass(frozen=True)
class JobRow:
    job: Job
    label: str
    range: str | None
    # It is None until the job has started.
    seconds: float | None


def _labels(job: Job, members: Mapping[str, str]) -> tuple[str, str]:
    """Gives a job's label and its short label. `members` has the names of a group's members by run id."""
    if name := {PLAN: "plan", PUBLISH: "publish", FINISH: "last steps"}.get(job.number):
        return name, name
    parts = job.parts if members else []
    tables = list(dict.fromkeys(members[run_id] for run_id, _ in parts if run_id in members))
    if not tables:
        return f"chunk {job.number}", str(job.number)
    if len(parts) == 1:
        return f"{tables[0]}, chunk {parts[0][1]}", tables[0]
    return listing(tables), counted(len(tables), "table") if len(tables) > 1 else tables[0]


def timeline(run: Run, jobs: Sequence[Job]) -> dict[str, list[Bar]]:
    """Gives one lane of bars for each worker process."""
    end, members = run.end, {member.id: member.pipeline for member in run.members}
    whole = max((end - run.started_at).total_seconds(), 0.001)
    lanes: dict[str, list[Bar]] = {}
    for started, job in sorted(((job.started_at, job) for job in jobs if job.started_at), key=lambda pair: pair[0]):
        seconds = ((job.ended_at or end) - started).total_seconds()
        start = round(100 * (started - run.started_at).total_seconds() / whole, 2)
        width = round(max(100 * seconds / whole, 0.4), 2)
        lanes.setdefault(str(job.worker), []).append(Bar(job, _labels(job, members)[1], start, width))
    return lanes


def _range_of(job: Job) -> str | None:
    """Describes the part of the work that a chunk has: a range of a column, a month or a record type."""
    part = job.key_range or {}
    if "column" not in part:
        return part.get("month") or part.get("type")
    bounds = [f"{word} {part[end]}" for word, end in (("from", "low"), ("below", "high")) if part.get(end) is not None]
    return f"{part['column']} {', '.join(bounds)}"


def job_rows(run: Run, jobs: Sequence[Job]) -> list[JobRow]:
    """Gives the jobs that met an error first, and otherwise in the order in which they run."""
    members = {member.id: member.pipeline for member in run.members}
    rows = []
    for job in sorted(jobs, key=lambda job: (not job.error, job.number < 0, abs(job.number))):
        seconds = ((job.ended_at or run.end) - job.started_at).total_seconds() if job.started_at else None
        rows.append(JobRow(job, _labels(job, members)[0], _range_of(job), seconds))
    return rows


def run() -> str:
    config = watched_config.current()
    ledger, found = find_run(config, query_argument("id"))
    with ledger.reading() as tx:
        progress = progress_of(tx, found)
        found = progress.run
        # The jobs that do a member's work are those of its group's run.
        whole = (found.parent_id and tx.ledger.runs.get(found.parent_id)) or found
        jobs = tx.ledger.jobs.of(whole.id, limit=None)
        files = files_of_run(tx, found)
    if whole is not found:
        jobs = [job for job in jobs if job.kind is not JobKind.CHUNK or found.id in dict(job.parts)]
    findings = findings_of(found)
    is_to_fix = found.pipeline in config.synced and reports.found_damage(found)
    shown = found if whole is found else replace(whole, members=(found,))
    page = requested_page(len(jobs))
    return render_template(
        "run.html",
        run=found,
        whole=whole,
        files=files,
        members=sorted(found.members, key=lambda member: not (stands_out(member) or member.warnings)),
        warnings=merged_warnings(found),
        progress=progress,
        plan=Plan.of(found) if "scope" in (found.plan or ()) else None,
        lanes=timeline(shown, jobs[:_MOST_BARS]),
        jobs=job_rows(shown, jobs)[page.offset : page.end],
        page=page,
        task_id=lambda job: messages.task_id_of(job.run_id, job.number, job.attempt),
        summary=findings and reports.summary(found),
        findings=findings and list(table_lines(found) if found.is_group else details(findings, found.pipeline)),
        remedies=fix_for_differences(config, found)[1] if is_to_fix else (),
        rejects=list(RejectList.of_run(ledger, found, READ_FOR_PREVIEW).rows(0, _REJECTS_SHOWN)),
        trace=trace_id(whole.id),
        entries=config.entries,
    )
