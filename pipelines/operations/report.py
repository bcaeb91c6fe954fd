"""The JSON of a run, which commands print, tasks return and hooks are sent."""

from datetime import UTC, datetime
from typing import Any

from pipelines.ledger.runs import Run
from pipelines.operations.request import moves_files
from pipelines.operations.verify.findings import findings_of, findings_report


def iso(moment: datetime | None) -> str | None:
    return None if moment is None else moment.astimezone(UTC).isoformat(timespec="microseconds")


def run_report(run: Run) -> dict[str, Any]:
    found = findings_of(run)
    return {
        "table": run.pipeline,
        "runId": run.id,
        "mode": str(run.mode),
        "status": str(run.status),
        "startedAt": iso(run.started_at),
        "startedBy": run.started_by,
        **({"cancelledBy": run.cancelled_by} if run.cancelled_by else {}),
        "endedAt": iso(run.ended_at),
        "chunks": run.chunks,
        "rowsRead": run.rows_read,
        "rowsInserted": run.rows_inserted,
        "rowsUpdated": run.rows_updated,
        "rowsDeleted": run.rows_deleted,
        "rowsRejected": run.rows_rejected,
        "valuesNulled": run.values_nulled,
        "nulledSamples": run.nulled.samples,
        "checks": run.checks,
        "indexesRebuilt": run.indexes_rebuilt,
        **(findings_report(found) if found else {}),
        **(files_report(run) if moves_files(run) else {}),
        "events": (run.outcome or {}).get("events"),
        "error": run.error,
        "warnings": run.all_warnings,
        "schemaChanges": run.schema_changes
        + [{"table": member.pipeline, **change} for member in run.members for change in member.schema_changes],
        "catchUp": run.catch_up,
        **({"checksum": run.outcome["checksum"]} if run.outcome and "checksum" in run.outcome else {}),
        **({"backfill": run.outcome["backfill"]} if run.outcome and "backfill" in run.outcome else {}),
        "recoveries": [{"at": iso(at), "trouble": trouble} for at, trouble in run.recoveries or ()],
        **({"onSuccess": run.on_success} if run.on_success else {}),
        **({"hooks": _hooks_report(run)} if run.is_hook else {}),
        "stage": str(run.stage),
        "chunksDone": run.chunks_done,
        "cause": str(run.cause),
        "schedule": run.schedule,
        "steps": [{"name": name, "rows": rows, "seconds": round(took, 6)} for name, rows, took in run.steps or ()],
        **({"tables": list(map(run_report, run.members))} if run.is_group else {}),
        **({"groupRunId": run.parent_id} if run.parent_id else {}),
    }


def files_report(run: Run) -> dict[str, Any]:
    outcome = run.outcome or {}
    listed = {key: outcome.get(key, []) for key in ("files", "notes")}
    return {"fileCount": outcome.get("count", 0), **listed, "fileId": run.file_id, "nextRunId": run.next_run}


def _hooks_report(run: Run) -> list[dict[str, Any]]:
    return [{key: call[key] for key in ("table", "hook", "seconds")} for call in (run.outcome or {}).get("hooks", ())]
