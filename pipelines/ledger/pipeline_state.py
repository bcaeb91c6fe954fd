"""The state of each pipeline on its destination table: watermark, pause, schedule slots, alerts and run summary."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa

from pipelines.common.codec import decode, encode
from pipelines.config.base import parse_span
from pipelines.config.modes import EVERY_MODE, CheckMode, SyncMode
from pipelines.ledger.backfill import Backfill
from pipelines.ledger.checksum_pages import ChecksumPages, pages_of
from pipelines.ledger.repository import Repository, RowUpdate, SharedRows, given, pages
from pipelines.ledger.runs import Owner, Run, Runs, Status
from pipelines.ledger.schema import LONGEST_NAME, alerts, pipelines, slots


@dataclass(frozen=True)
class WatermarkBasis:
    """What a watermark depends on. While all of it holds, the table has every row up to the watermark."""

    # A hash of each part of the pipeline's definition.
    fingerprint: dict[str, str] = field(default_factory=dict)
    # How far back its last full read went, in seconds. None means that it had no lower bound.
    reach: float | None = None
    # The fields of a KnownSchema: the source's columns, and which of the table's are filled in every row.
    schema: dict[str, Any] = field(default_factory=dict)
    # The generation that each table had when the pipeline last published to it.
    generations: dict[str, int] = field(default_factory=dict)
    # Why rows are known to be missing, in spite of a publish since.
    gap: str | None = None
    # The parts of the definition that differed in some publish. Going back to the old one does not undo those rows.
    mixed: list[str] = field(default_factory=list)
    # With source.changes, the next run goes on from here. Its "type" names the method, and the rest is the method's.
    position: dict[str, Any] | None = None


@dataclass(frozen=True)
class PipelineState:
    # The primary key of its row: the pipeline's name, with a suffix if another table has taken the plain name.
    key: str
    pipeline: str
    destination: str | None = None
    watermark: datetime | None = None
    full_load_at: datetime | None = None
    paused: bool = False
    paused_by: str | None = None
    paused_at: datetime | None = None
    # The columns that a file or a service had at its last load, each with whether its type was inferred.
    source_columns: dict[str, bool] | None = None
    # The fields of a RunSummary.
    summary: dict[str, Any] | None = None
    # The id of the config file that last published.
    config_id: str | None = None
    # It is None until the first publish in a ledger of format 4 or later.
    basis: WatermarkBasis | None = None
    backfill: Backfill | None = None
    # The state of the pipeline of this name that first published to another table. It is not stored in this row.
    namesake: "PipelineState | None" = None

    @property
    def has_published(self) -> bool:
        return self.watermark is not None or self.basis is not None

    def on(self, destination: str) -> "PipelineState":
        """A feed has one row whatever its table is, and what was loaded into another says nothing about this one."""
        if destination == self.destination:
            return self
        return replace(self, watermark=None, full_load_at=None, source_columns=None, basis=None)


# The fields of PipelineState that are stored under another name.
_COLUMN_OF = {"key": "pipeline", "pipeline": "name", "watermark": "mark", "full_load_at": "mass_at"}
_FIELD_OF = {column: name for name, column in _COLUMN_OF.items()}

_KEY = given(pipelines.c.pipeline)
_WITH_KEY = sa.select(pipelines).where(_KEY)
_INTO = sa.select(pipelines).where(given(pipelines.c.destination))
_UPDATE = sa.update(pipelines).where(_KEY)
_UPDATE_INTO = RowUpdate(pipelines, [_KEY], [given(pipelines.c.destination)])
_TAKE = RowUpdate(pipelines, [_KEY])
_TAKE_FOR_TABLE = RowUpdate(
    pipelines, [_KEY], [sa.or_(pipelines.c.destination.is_(None), given(pipelines.c.destination))]
)
_CLAIM_ALERT = RowUpdate(
    alerts,
    [given(alerts.c.subject), given(alerts.c.channel)],
    [given(alerts.c.state), sa.or_(alerts.c.claimed_until.is_(None), alerts.c.claimed_until < sa.bindparam("now"))],
)
_SLOTS = sa.select(slots.c.schedule, slots.c.slot).where(given(slots.c.pipeline))
_MOVE_SLOT = sa.update(slots).where(given(slots.c.pipeline), given(slots.c.schedule))
_ADD_SLOT = sa.insert(slots)


def _state_from(row: Mapping[Any, Any]) -> PipelineState:
    values = {_FIELD_OF.get(column, column): value for column, value in row.items()}
    # Formats before 4 stored the pipeline's name only as the key.
    values["pipeline"] = values["pipeline"] or values["key"]
    if basis := values["basis"]:
        # Format 4 listed the filled columns under this name.
        values["basis"] = WatermarkBasis(**{name: value for name, value in basis.items() if name != "columns"})
    if values["backfill"]:
        values["backfill"] = decode(Backfill, values["backfill"])
    return PipelineState(**values)


_SHARED_STATES = SharedRows(list(pipelines.c), _state_from)


def _suffixed(pipeline: str, destination: str) -> str:
    suffix = "@" + hashlib.sha256(f"{pipeline}\0{destination}".encode()).hexdigest()[:16]
    return pipeline[: LONGEST_NAME - len(suffix)] + suffix


def schema_subject(state: PipelineState) -> str:
    """Names the alerts about a pipeline's source columns. Their state is the number of the last report sent."""
    return _suffixed(state.key, "schema changes")


class PipelineStates(Repository):
    """Pass no destination for a feed, an export or an archive, each of which has one row under its plain name."""

    def _where(self, condition: sa.ColumnElement[bool]) -> list[PipelineState]:
        return list(map(_state_from, self._sql.execute(sa.select(pipelines).where(condition)).mappings()))

    def _with_keys(self, keys: list[str]) -> list[PipelineState]:
        if len(keys) == 1:
            return list(map(_state_from, self._session.fetch(_WITH_KEY, {"of_pipeline": keys[0]})))
        return [state for page in pages(keys) for state in self._where(pipelines.c.pipeline.in_(page))]

    def _look_up(
        self, wanted: Mapping[str, str | None], read: Callable[[list[str]], list[PipelineState]]
    ) -> tuple[dict[str, PipelineState], set[str]]:
        """Gives each pipeline's state, and the keys that have a row."""
        rows = {row.key: row for row in read(list(wanted))}
        found = {name: rows.get(name) or PipelineState(name, name) for name in wanted}
        moved = {
            name: _suffixed(name, table)
            for name, table in wanted.items()
            if table and found[name].destination not in (None, table)
        }
        rows |= {row.key: row for row in read(list(moved.values()))}
        for name, key in moved.items():
            # Whoever pauses a pipeline and then points it at another table expects it to stay paused.
            state = rows.get(key) or PipelineState(key, name, wanted[name], paused=found[name].paused)
            found[name] = replace(state, namesake=found[name])
        return found, set(rows)

    def of(self, destinations: Mapping[str, str | None]) -> dict[str, PipelineState]:
        """Takes the destination table of each pipeline, and gives the state of each."""
        return self._look_up(destinations, self._with_keys)[0]

    def for_status(self, destinations: Mapping[str, str | None]) -> dict[str, PipelineState]:
        """Does as `of` does, for a caller that asks often and alters none of the states."""
        return self._look_up(destinations, partial(_SHARED_STATES.read, self._sql, pipelines.c.pipeline))[0]

    def get(self, pipeline: str, destination: str | None = None) -> PipelineState:
        return self.of({pipeline: destination})[pipeline]

    def published_to(self, destination: str) -> list[PipelineState]:
        """Gives the states of every config that shares the ledger."""
        states = map(_state_from, self._session.fetch(_INTO, {"of_destination": destination}))
        return [state for state in states if state.has_published]

    def idle_since(self, moment: datetime, config_id: str) -> list[PipelineState]:
        """Gives the states that this config last published, and that have not moved since."""
        return self._where(sa.and_(pipelines.c.config_id == config_id, pipelines.c.mark < moment))

    def lock(self, pipeline: str, destination: str | None = None) -> PipelineState:
        """Gives the state a row if it has none. Others who lock it wait for this transaction."""
        if destination:
            usual = self._update_row(_UPDATE_INTO, of_pipeline=pipeline, of_destination=destination, name=pipeline)
            # The server may ignore letter case.
            if usual and (usual["pipeline"], usual["destination"]) == (pipeline, destination):
                return _state_from(usual)
        while True:
            found, stored = self._look_up({pipeline: destination}, self._with_keys)
            state = found[pipeline]
            if state.key not in stored:
                self._insert_if_absent(pipelines, pipeline=state.key, destination=destination, paused=state.paused)
            if destination:
                into = {"destination": destination, "of_destination": destination}
                row = self._update_row(_TAKE_FOR_TABLE, of_pipeline=state.key, name=pipeline, **into)
            else:
                row = self._update_row(_TAKE, of_pipeline=state.key, name=pipeline)
            # Otherwise a pipeline of the same name has just taken the plain name for another table.
            if row is not None:
                return replace(_state_from(row), namesake=state.namesake)

    def update(self, state: PipelineState, **values: Any) -> None:
        """Call it with a state that `lock` gave."""
        if "basis" in values and state.basis:
            # Every change of a position comes by here, also when the pipeline has stopped using its checksum.
            still_used = pages_of(values["basis"] and values["basis"].position)
            ChecksumPages(self._session).remove(pages_of(state.basis.position) - still_used)
        for document in values.keys() & {"basis", "backfill"}:
            values[document] = encode(values[document])
        columns = {_COLUMN_OF.get(name, name): value for name, value in values.items()}
        self._session.change(_UPDATE, {"of_pipeline": state.key, **columns})

    def every_slot(self) -> defaultdict[str, dict[str, datetime]]:
        """Gives the last slot of each schedule, grouped by the key of the pipeline's state."""
        found: defaultdict[str, dict[str, datetime]] = defaultdict(dict)
        for row in self._sql.execute(sa.select(slots)):
            found[row.pipeline][row.schedule] = row.slot
        return found

    def slots(self, state: PipelineState) -> dict[str, datetime]:
        return {row["schedule"]: row["slot"] for row in self._session.fetch(_SLOTS, {"of_pipeline": state.key})}

    def take_slot(self, state: PipelineState, schedule: str, slot: datetime) -> None:
        """Call it while holding the pipeline's lock, which is what makes a slot count once."""
        if not self._session.change(_MOVE_SLOT, {"of_pipeline": state.key, "of_schedule": schedule, "slot": slot}):
            self._session.change(_ADD_SLOT, {"pipeline": state.key, "schedule": schedule, "slot": slot})


class Alerts(Repository):
    """The state that each channel was last sent. A subject is the key of a pipeline's state."""

    def last_sent(self, channel: str) -> dict[str, str]:
        rows = self._sql.execute(sa.select(alerts.c.subject, alerts.c.state).where(alerts.c.channel == channel))
        return {row.subject: row.state for row in rows}

    def claim(self, subject: str, channel: str, last_sent: str, lease: timedelta) -> bool:
        """Lets just one of the processes that have seen a change of state send the alert."""
        now = self._session.now()
        self._insert_if_absent(alerts, subject=subject, channel=channel, state=last_sent)
        seen = {"of_subject": subject, "of_channel": channel, "of_state": last_sent}
        return self._update_row(_CLAIM_ALERT, **seen, now=now, claimed_until=now + lease) is not None

    def record_sent(self, subject: str, channel: str, state: str) -> None:
        change = sa.update(alerts).where(alerts.c.subject == subject, alerts.c.channel == channel)
        self._sql.execute(change.values(state=state, claimed_until=None))


RECENT_LOADS = 20
_MOST_SCHEMA_REPORTS = 10
# Status shows a change of the source's columns for this long, and so long an alert for it is tried again.
_SCHEMA_REPORT_LIFE = timedelta(days=7)
# No schedule can have an empty name.
FULL_LOAD = ""
_ROW_CHANGES = ("inserted", "updated", "deleted")
ROW_COUNTS = ("read", *_ROW_CHANGES, "rejected")
_REPLAY, _BACKFILL = "replay", "backfill"
_ENDINGS = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)


@dataclass(frozen=True)
class RunSummary:
    # The id of the newest run of each mode and status.
    latest: dict[str, str] = field(default_factory=dict)
    # The last loads, oldest first. Each is [whether it succeeded, rows, seconds].
    recent: list[list[Any]] = field(default_factory=list)
    failures_in_a_row: int = 0
    # Unlike the runs, these are never pruned.
    totals: dict[str, int] = field(default_factory=dict)
    first_started_at: datetime | None = None
    published_at: datetime | None = None
    # An ordinary incremental does not do the work of a full load, or of a schedule with a window of its own. So by
    # FULL_LOAD or by such a schedule, this keeps the id of its last run and a count, for as long as its runs fail.
    failing: dict[str, list[Any]] = field(default_factory=dict)
    # The runs that were the first to see a change of the source's columns, oldest first, whether they succeeded or not.
    # Each has a rising `number`, its `runId`, when it was `seenAt`, its `changes` and its `notes`.
    schema_reports: list[dict[str, Any]] = field(default_factory=list)
    # By name, the severity of each of the `checks` and the rows that broke it, when they last ran.
    checks: dict[str, list[Any]] = field(default_factory=dict)
    # The id of the last load from the source, if it failed. A replay that succeeds says nothing about that.
    failed_load: str | None = None
    # The fields of a FailedHooks, while its hooks have not all succeeded for its last load.
    failed_hooks: dict[str, Any] | None = None

    @classmethod
    def of(cls, runs: Runs, state: PipelineState, owner: Owner) -> "RunSummary":
        """A pipeline that last ran under an older format has none yet, so it is made from its newest runs."""
        if state.summary is not None:
            return cls(**state.summary)
        summary = cls()
        recent = runs.recent([owner], RECENT_LOADS)
        past = [*filter(owner.has, recent), *runs.latest_of_each(owner, EVERY_MODE, _ENDINGS)] if recent else []
        ended = {run.id: run for run in past if not run.is_running}
        for run in sorted(ended.values(), key=lambda run: run.started_at):
            summary = summary.after(run)
        return summary

    @property
    def run_ids(self) -> list[str]:
        return [*self.latest.values(), *(run_id for run_id, _ in self.failing.values())]

    def after(self, run: Run) -> "RunSummary":
        if run.is_hook:
            return self
        counts = Counter({run.status: 1, "retries": (run.outcome or {}).get("retries", 0)})
        is_load = run.mode not in list(CheckMode)
        if run.status == Status.SUCCEEDED:
            counted_rows = ROW_COUNTS if is_load else _ROW_CHANGES
            counts.update({f"rows_{name}": getattr(run, f"rows_{name}") for name in counted_rows})
            counts["values_nulled"] = run.nulled.count if is_load else 0
        totals = dict(Counter(self.totals) + counts)
        summary = replace(self, totals=totals, first_started_at=self.first_started_at or run.started_at)
        if run.checks or run.published_at:
            summary = replace(summary, checks={one["name"]: [one["severity"], one["count"]] for one in run.checks})
        summary = replace(summary, schema_reports=self._schema_reports_after(run))
        is_replay = run.cause == _REPLAY
        # Only the run that closes a backfill, which has no end date, reads the latest changes.
        is_period = run.cause == _BACKFILL and bool(run.request.get("request", {}).get("max_date"))
        if (is_replay or is_period) and run.status == Status.SUCCEEDED and self.failed_load:
            return summary
        if run.status in _ENDINGS:
            summary = replace(summary, latest=self.latest | {f"{run.mode} {run.status}": run.id})
        if not is_load or run.status not in (Status.SUCCEEDED, Status.FAILED):
            return summary
        succeeded = run.status == Status.SUCCEEDED
        if not (is_replay or (run.cause == _BACKFILL and not succeeded)):
            summary = replace(summary, failed_load=None if succeeded else run.id)
        return replace(
            summary,
            recent=[*self.recent, [succeeded, run.rows_read, round(run.seconds, 3)]][-RECENT_LOADS:],
            failures_in_a_row=0 if succeeded else self.failures_in_a_row + 1,
            published_at=run.published_at or self.published_at,
            failing=self._failing_after(run),
        )

    def recent_schema_reports(self, now: datetime) -> list[dict[str, Any]]:
        return [report for report in self.schema_reports if report["seenAt"] > now - _SCHEMA_REPORT_LIFE]

    def _schema_reports_after(self, run: Run) -> list[dict[str, Any]]:
        """Every run sees a change until one of them publishes."""
        if not run.schema_changes:
            return self.schema_reports
        latest = {one["column"]: _change_of(one) for report in self.schema_reports for one in report["changes"]}
        news = [one for one in run.schema_changes if latest.get(one["column"]) != _change_of(one)]
        if not news:
            return self.schema_reports
        number = max((report["number"] for report in self.schema_reports), default=0) + 1
        # A run that failed has widened nothing.
        notes = run.schema_notes if run.status == Status.SUCCEEDED else []
        report = {"number": number, "runId": run.id, "seenAt": run.end, "changes": news, "notes": notes}
        return [*self.schema_reports, report][-_MOST_SCHEMA_REPORTS:]

    def _failing_after(self, run: Run) -> dict[str, list[Any]]:
        kind = _kind_of_load(run)
        if kind is None:
            return self.failing
        if run.status == Status.FAILED:
            _, failures = self.failing.get(kind, (None, 0))
            return self.failing | {kind: [run.id, failures + 1]}
        return {other: failure for other, failure in self.failing.items() if kind not in (other, FULL_LOAD)}


def _change_of(schema_change: dict[str, Any]) -> list[str | None]:
    return [schema_change[key] for key in ("change", "from", "to")]


def _kind_of_load(run: Run) -> str | None:
    """Gives the run's key in `failing`. A run that dates or parameters have narrowed has none."""
    request = run.request.get("request", {})
    is_narrowed = any(request.get(name) for name in ("min_date", "max_date", "params"))
    pipeline = run.request.get("pipeline") or run.request.get("group")
    if is_narrowed or pipeline is None:
        return None
    offset = pipeline.get("schedule", {}).get(run.schedule, {}).get("minDtOffset")
    if run.mode == SyncMode.MASS and not _refreshes_recent_rows(pipeline, run.schedule):
        return FULL_LOAD
    return run.schedule if offset is not None else None


def _refreshes_recent_rows(pipeline: dict[str, Any], name: str | None) -> bool:
    """Says whether the schedule gives a full load a narrower window than usual, and keeps the rows outside it."""
    schedule = pipeline.get("schedule", {}).get(name, {})
    mass = pipeline.get("syncModes", {}).get("mass", {})
    if schedule.get("mode") != SyncMode.MASS or schedule.get("minDtOffset") is None:
        return False
    if mass.get("prePurge") and not mass.get("purgeWhere"):
        return False
    return mass.get("minDtOffset") is None or parse_span(schedule["minDtOffset"]) > parse_span(mass["minDtOffset"])
