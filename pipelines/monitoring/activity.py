"""Reads from all the ledgers who changed what, for `tablesync activity` and the dashboard."""

from dataclasses import dataclass
from typing import Any

from pipelines.config.config import Config
from pipelines.errors import SyncError
from pipelines.ledger import ledger_for
from pipelines.ledger.activity import Activity
from pipelines.operations.report import iso


@dataclass(frozen=True)
class ActivityList:
    # The newest comes first.
    entries: list[Activity]
    total: int
    # One for each ledger that could not be read.
    errors: list[str]


def recent_activity(config: Config, pipeline: str | None, limit: int) -> ActivityList:
    """What was done to a pipeline includes what was done to its group and to its files."""
    names, connections = None, config.destinations
    if pipeline:
        names = {pipeline, config.process(pipeline), config.group_of(pipeline) or pipeline}
        connections = [config.ledger_connection(pipeline)]
    found: dict[str, Activity] = {}
    total, errors = 0, []
    for connection in connections:
        try:
            with ledger_for(config, connection).reading_if_any() as (tx, exists):
                entries = tx.ledger.activity.newest(names, limit) if exists else []
                # Two connections may lead to one ledger.
                if entries and entries[-1].id not in found:
                    found |= {entry.id: entry for entry in entries}
                    total += tx.ledger.activity.count(names)
        except SyncError as error:
            errors.append(str(error))
    newest = sorted(found.values(), key=lambda entry: (entry.happened_at, entry.id), reverse=True)
    return ActivityList(newest[:limit], total, errors)


def activity_report(entry: Activity) -> dict[str, Any]:
    return {
        "at": iso(entry.happened_at),
        "by": entry.requested_by,
        "action": entry.action,
        "table": entry.pipeline,
        "detail": entry.detail,
        "runId": entry.run_id,
        "fileId": entry.file_id,
    }
