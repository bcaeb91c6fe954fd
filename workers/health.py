"""The health of the whole installation, as `tablesync health`, /health, /metrics and the dashboard all report it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pipelines.common.names import counted
from pipelines.common.redaction import redact
from pipelines.config.config import Config
from pipelines.monitoring.health import TableHealth, table_health
from pipelines.monitoring.logs import LogHealth, unused_slots
from pipelines.monitoring.problems import ProblemKind
from pipelines.monitoring.reports import iso
from pipelines.monitoring.states import State, count_states, state_of
from tasks import broker, presence


@dataclass(frozen=True)
class ServiceCheck:
    name: str
    ok: bool
    message: str


@dataclass(frozen=True)
class Health:
    checks: list[ServiceCheck]
    tables: list[TableHealth]
    # It is None if no broker is set.
    fleet: presence.Presence | None
    # Their members are among the tables.
    groups: list[TableHealth]
    # Each of these is also a check that has failed.
    unused_slots: list[LogHealth] = field(default_factory=list)

    @property
    def is_healthy(self) -> bool:
        # A group's hooks can fail while each of its tables is healthy.
        has_problem = any(entry.problems for entry in (*self.tables, *self.groups))
        return all(check.ok for check in self.checks) and not has_problem

    @property
    def healthy(self) -> int:
        return count_states(self.tables).get(State.HEALTHY, 0)

    @property
    def set_apart(self) -> str:
        """Counts the tables that have no problem and yet are not healthy, as in "2 paused, 1 never loaded"."""
        counts = count_states(table for table in self.tables if not table.problems)
        return ", ".join(f"{count:,} {state}" for state, count in counts.items() if state != State.HEALTHY)

    def report(self) -> dict[str, Any]:
        return {
            # Programs read these values, so they must not be reworded.
            "status": "ok" if self.is_healthy else "unwell",
            "checks": [vars(check) for check in self.checks],
            "tables": list(map(_table_report, self.tables)),
            "groups": list(map(_group_report, self.groups)),
            "unusedSlots": [slot.report() for slot in self.unused_slots],
        }


def _table_report(table: TableHealth) -> dict[str, Any]:
    status = table.status
    return {
        "table": status.pipeline,
        "group": status.group,
        "ok": not table.problems,
        "health": state_of(table),
        "state": status.state,
        "enabled": status.enabled,
        "stale": table.has(ProblemKind.STALE),
        "neverLoaded": status.completeness.is_unloaded,
        "staleAt": iso(table.stale_at),
        "failuresInARow": status.summary.failures_in_a_row,
        "openRejects": status.open_rejects,
        "failedFiles": status.failed_files,
        "changes": status.changes_report(),
        "problems": [asdict(problem) for problem in table.problems],
    }


def _group_report(group: TableHealth) -> dict[str, Any]:
    members = [member.status.pipeline for member in group.members]
    report = _table_report(group) | {"group": group.status.pipeline, "members": members}
    del report["table"]
    return report


def check_health(config: Config, config_problem: str | None = None) -> Health:
    fleet = presence.read() if broker.is_set() else None
    entries = table_health(config)
    tables = [entry for entry in entries if not entry.members]
    if fleet and not config_problem:
        config_problem = next(filter(None, fleet.present.values()), None)
    message = redact(f"{config_problem}\nThe last good config stays in force.") if config_problem else "valid"
    checks = [ServiceCheck("config", not config_problem, message), *_fleet_checks(config, fleet)]
    ledgers = {config.ledger_connection(table.status.pipeline): table.status.error for table in tables}
    for name, error in ledgers.items():
        checks.append(ServiceCheck(f"ledger {config.label(name)}", not error, error or "reachable"))
    unused = unused_slots(config, unreachable=[name for name, error in ledgers.items() if error])
    checks += [ServiceCheck(f"slot {one.slot.name}", False, problem.text) for one in unused for problem in one.problems]
    return Health(checks, tables, fleet, [entry for entry in entries if entry.members], unused)


def _fleet_checks(config: Config, fleet: presence.Presence | None) -> list[ServiceCheck]:
    if fleet is None:
        return [ServiceCheck("broker", True, "none is set, so runs are local")]
    if fleet.error:
        return [ServiceCheck("broker", False, f"Redis does not answer, so no run starts or advances: {fleet.error}")]
    workers = f"{len(fleet.workers):,} running" if fleet.workers else "None is running. Start `tablesync worker`."
    if presence.BEAT in fleet.present:
        beat = ServiceCheck("beat", True, "running")
    elif any(map(config.own_schedules, config.entries)):
        beat = ServiceCheck("beat", False, "It is not running, so nothing is scheduled. Start `tablesync beat`.")
    else:
        beat = ServiceCheck("beat", True, "not needed")
    queue = ServiceCheck("broker", True, f"{counted(sum(fleet.queued.values()), 'task')} waiting")
    return [queue, ServiceCheck("workers", bool(fleet.workers), workers), beat]
