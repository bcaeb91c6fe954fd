"""/health and /metrics. The figures come from the ledgers, Redis and the sources' logs, so they cover all processes."""

from collections.abc import Callable, Iterator, Mapping

from flask import Blueprint, Response, g, jsonify
from flask.typing import ResponseReturnValue
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from pipelines.ledger.pipeline_state import ROW_COUNTS
from pipelines.ledger.runs import Run, Status
from pipelines.ledger.source_slots import LogFigures
from pipelines.monitoring.health import TableHealth
from pipelines.monitoring.logs import LogHealth
from pipelines.monitoring.problems import ProblemKind
from tasks.sync import watched_config
from workers.health import Health, check_health
from workers.web.auth import report_for_viewer

routes = Blueprint("probes", __name__)


def _last_load(figure: Callable[[Run], float]) -> Callable[[TableHealth], float | None]:
    return lambda table: figure(table.status.last_success) if table.status.last_success else None


def _measured(figure: Callable[[LogFigures], float | None]) -> Callable[[LogHealth], float | None]:
    return lambda log: figure(log.figures) if log.figures else None


def _has(*kinds: ProblemKind) -> Callable[[TableHealth], bool]:
    return lambda table: any(map(table.has, kinds))


# The help text of each table's gauges, and how to get the value. A value of None leaves the table out.
_GAUGES: dict[str, tuple[str, Callable[[TableHealth], float | None]]] = {
    "last_success_timestamp_seconds": ("When the last good load ended.", _last_load(lambda run: run.end.timestamp())),
    "last_duration_seconds": ("How long the last good load took.", _last_load(lambda run: run.seconds)),
    "last_rows": ("How many rows the last good load read.", _last_load(lambda run: run.rows_read)),
    "stale": ("1 if a load is overdue.", _has(ProblemKind.STALE)),
    "failing": ("1 if more loads failed than maxFailures, or files are set aside.", _has(ProblemKind.FAILING)),
    "incomplete": ("1 if rows are known to be missing, or to follow another definition.", _has(ProblemKind.INCOMPLETE)),
    "stalled": ("1 if its run has stopped sending heartbeats.", lambda table: table.status.state == "stalled"),
    "never_loaded": ("1 until its first load.", lambda table: table.status.completeness.is_unloaded),
    "differs": ("1 if the last check failed or found damage.", _has(ProblemKind.DIFFERS, ProblemKind.UNCHECKED)),
    "unchecked": ("1 if the last check failed, so that it says nothing about the rows.", _has(ProblemKind.UNCHECKED)),
    "hook_failed": ("1 if its onSuccess hooks did not finish.", _has(ProblemKind.HOOK)),
    "failures_in_a_row": ("Loads that failed in a row.", lambda table: table.status.summary.failures_in_a_row),
    "open_rejects": ("Rows that are kept aside.", lambda table: table.status.open_rejects),
    "failed_files": ("Files that are set aside.", lambda table: table.status.failed_files),
    "running": ("1 while it has a run.", lambda table: table.status.current is not None),
    "disabled": ("1 while its config has enabled: false.", lambda table: not table.status.enabled),
    "paused": ("1 while its schedule is stopped.", lambda table: table.status.pipeline_state.paused),
}

# The same for each slot through which a log is read.
_LOG_GAUGES: dict[str, tuple[str, Callable[[LogHealth], float | None]]] = {
    "lag_bytes": ("Log that was written since the position.", _measured(lambda figures: figures.lag_bytes)),
    "retained_bytes": ("Log that the source keeps for it.", _measured(lambda figures: figures.retained_bytes)),
    "limit_bytes": ("The size at which the source gives it up.", _measured(lambda figures: figures.limit_bytes)),
    "expiry_timestamp_seconds": (
        "When the source may remove the log at the position.",
        lambda log: log.expires_at.timestamp() if log.expires_at else None,
    ),
    "measured_timestamp_seconds": (
        "When its figures were measured.",
        _measured(lambda figures: figures.measured_at.timestamp()),
    ),
    "at_risk": ("1 if the source's disk or the position is at risk.", lambda log: log.has(ProblemKind.LOG_AT_RISK)),
    "position_lost": ("1 if the next run must read every row.", lambda log: log.has(ProblemKind.POSITION_LOST)),
    "unmeasured": ("1 if the source does not give its figures.", lambda log: log.has(ProblemKind.LOG_UNMEASURED)),
    "slot_unused": ("1 if no pipeline uses the slot any more.", lambda log: log.has(ProblemKind.UNUSED_SLOT)),
}


class _HealthCollector(Collector):
    def __init__(self, health: Health) -> None:
        self._health = health
        # A 0 for a table that cannot be read would look like a counter that was reset.
        self._tables = [table for table in health.tables if not table.status.error]

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, figure) in _GAUGES.items():
            values = {table.status.pipeline: figure(table) for table in self._tables}
            yield _gauges(name, meaning, "table", values)
        yield self._violations()
        yield from self._counters()
        yield from self._groups()
        yield from self._changes()
        yield from self._services()

    def _violations(self) -> Metric:
        meaning = "Rows that broke one of the table's checks when it last ran."
        family = GaugeMetricFamily("tablesync_check_violations", meaning, labels=["table", "check", "severity"])
        for table in self._tables:
            for check, (severity, count) in table.status.summary.checks.items():
                family.add_metric([table.status.pipeline, check, severity], count)
        return family

    def _counters(self) -> Iterator[Metric]:
        runs = CounterMetricFamily("tablesync_runs", "Runs that ended, skipped ones too.", labels=["table", "status"])
        rows = CounterMetricFamily("tablesync_rows", "Rows of runs that succeeded.", labels=["table", "kind"])
        retries = CounterMetricFamily("tablesync_retries", "Steps that were tried again.", labels=["table"])
        nulled = CounterMetricFamily("tablesync_values_nulled", "Invalid values loaded as NULL.", labels=["table"])
        for table in self._tables:
            name, totals = table.status.pipeline, table.status.summary.totals
            for status in (status for status in Status if status is not Status.RUNNING):
                runs.add_metric([name, status], totals.get(status, 0))
            for kind in ROW_COUNTS:
                rows.add_metric([name, kind], totals.get(f"rows_{kind}", 0))
            retries.add_metric([name], totals.get("retries", 0))
            nulled.add_metric([name], totals.get("values_nulled", 0))
        yield from (runs, rows, retries, nulled)

    def _groups(self) -> Iterator[Metric]:
        """A group has no rows of its own, so it is in no metric that is labelled by table."""
        groups = {group.status.pipeline: group for group in self._health.groups if not group.status.error}
        if not groups:
            return
        members = GaugeMetricFamily("tablesync_group_member", "1 for each member.", labels=["group", "table"])
        runs = CounterMetricFamily("tablesync_group_runs", "Runs that ended.", labels=["group", "status"])
        retries = CounterMetricFamily("tablesync_group_retries", "Steps that were tried again.", labels=["group"])
        meaning, labels = "Rows that broke one of the group's checks when it last ran.", ["group", "check", "severity"]
        violations = GaugeMetricFamily("tablesync_group_check_violations", meaning, labels=labels)
        for name, group in groups.items():
            past = group.status.summary
            for member in group.members:
                members.add_metric([name, member.status.pipeline], 1)
            for status in (status for status in Status if status is not Status.RUNNING):
                runs.add_metric([name, status], past.totals.get(status, 0))
            retries.add_metric([name], past.totals.get("retries", 0))
            for check, (severity, count) in past.checks.items():
                violations.add_metric([name, check, severity], count)
        yield from (members, runs, retries, violations)
        unhealthy = {name: bool(group.problems) for name, group in groups.items()}
        yield _gauges("group_unhealthy", "1 if any of its members is unhealthy, or a hook failed.", "group", unhealthy)
        hook_failed = {name: group.has(ProblemKind.HOOK) for name, group in groups.items()}
        yield _gauges("group_hook_failed", "1 if its hooks or a member's did not finish.", "group", hook_failed)

    def _changes(self) -> Iterator[Metric]:
        """The members of a group share a slot, so its figures are labelled by slot, and add up."""
        methods = GaugeMetricFamily(
            "tablesync_change_method", "1 for each table with source.changes.", labels=["table", "method", "slot"]
        )
        for status in (table.status for table in self._tables):
            if status.method:
                methods.add_metric([status.pipeline, status.method, status.log.slot.name if status.log else ""], 1)
        yield methods
        in_use = {log.slot.name: log for table in self._tables for log in table.status.logs}
        for name, (meaning, figure) in _LOG_GAUGES.items():
            family = GaugeMetricFamily(f"tablesync_log_{name}", meaning, labels=["slot", "connection", "pipeline"])
            for log in (*in_use.values(), *self._health.unused_slots):
                if (value := figure(log)) is not None:
                    family.add_metric([log.slot.name, log.slot.connection, log.slot.owner], float(value))
            yield family

    def _services(self) -> Iterator[Metric]:
        fleet = self._health.fleet
        checks = {check.name: check.ok for check in self._health.checks}
        yield _gauges("check_ok", "1 if this part of /health is healthy.", "check", checks)
        if fleet and not fleet.error:
            yield _gauges("queue_depth", "Tasks that wait for a worker, or for maxConcurrency.", "queue", fleet.queued)
            yield GaugeMetricFamily("tablesync_workers", "Workers that are running.", len(fleet.workers))


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"tablesync_{name}", meaning, labels=[label])
    for text, value in values.items():
        if value is not None:
            family.add_metric([text], float(value))
    return family


@routes.get("/health")
def health() -> ResponseReturnValue:
    found = check_health(watched_config.current(), watched_config.problem)
    report = found.report()
    return jsonify(report if g.user.is_operator else report_for_viewer(report)), 200 if found.is_healthy else 503


@routes.get("/metrics")
def metrics() -> Response:
    collector = _HealthCollector(check_health(watched_config.current(), watched_config.problem))
    return Response(generate_latest(collector), content_type=CONTENT_TYPE_PLAIN_0_0_4)
