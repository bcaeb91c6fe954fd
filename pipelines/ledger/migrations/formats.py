"""What each format adds to the ledger. A released format never changes, so add a new one to the list."""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "word": sa.String(20),
    "uuid": sa.String(32),
    "digest": sa.String(64),
    "name": sa.String(200),
    "table": sa.String(400),
    "text": sa.Text(),
    "bytes": sa.LargeBinary(),
    "flag": sa.Boolean(),
    "int": sa.Integer(),
    "count": sa.BigInteger(),
    "time": sa.DateTime(timezone=True),
}


@dataclass(frozen=True)
class LedgerFormat:
    """Tables and indexes are named without the prefix `tablesync_`. An index is named `TABLE_by_SOMETHING`."""

    new_columns: dict[str, str] = field(default_factory=dict)
    new_tables: dict[str, str] = field(default_factory=dict)
    new_indexes: dict[str, str] = field(default_factory=dict)
    # The tables in which one statement can write thousands of rows, which must not lock out other pipelines.
    written_in_bulk: tuple[str, ...] = ()


def parse_columns(definitions: str) -> list[sa.Column[Any]]:
    """Reads each as `name:type`, followed by * for a part of the primary key or ? for a column that can be NULL."""
    columns = []
    for text in definitions.split():
        name, kind = text.rstrip("*?").split(":")
        is_key, nullable = text.endswith("*"), text.endswith("?")
        columns.append(sa.Column(name, _TYPES[kind], primary_key=is_key, nullable=nullable, autoincrement=False))
    return columns


# Runs with their jobs, claims and heartbeats, watermarks, schedule slots and rejected rows.
_FORMAT_1 = LedgerFormat(
    new_tables={
        "version": "version:int*",
        "runs": """id:name* pipeline:name destination:table mode:word cause:word schedule:name? status:word stage:word
            is_local:flag request:text plan:text? staging_schema:name? staging_table:name? started_at:time
            published_at:time? ended_at:time? chunks:count chunks_done:count rows_read:count rows_staged:count
            rows_rejected:count rows_inserted:count rows_updated:count rows_deleted:count steps:text? error:text?""",
        "claims": "destination:table* run_id:name",
        "jobs": """run_id:name* number:int* status:word key_range:text? attempt:count failures:count due_at:time?
            sent_at:time? started_at:time? ended_at:time? worker:name? rows_read:count rows_staged:count
            rows_rejected:count error:text?""",
        "heartbeats": "run_id:name* number:int* attempt:count expires_at:time rows_read:count",
        "pipelines": "pipeline:name* destination:table? mark:time? mass_at:time? paused:flag",
        "slots": "pipeline:name* schedule:name* slot:time",
        "rejects": """id:uuid* pipeline:name run_id:name is_open:flag rejected_at:time column_name:text? reason:text
            row_key:text? source_row:bytes digest:digest""",
    },
    new_indexes={
        "runs_by_pipeline": "pipeline started_at",
        "runs_by_status": "status pipeline started_at",
        "runs_by_start": "started_at",
        "runs_by_destination": "destination published_at",
        "runs_by_staging": "staging_table",
        "jobs_by_status": "run_id status number",
        "rejects_by_pipeline": "pipeline is_open",
        "rejects_by_run": "run_id",
    },
)

# What a run found when it compared, what it recovered from, and an index for the newest run of each kind.
_FORMAT_2 = LedgerFormat(
    new_columns={"runs": "findings:text? recoveries:text?"},
    new_indexes={"runs_by_kind": "pipeline mode status started_at"},
)

# The register of files, lineage, the reference data of lookups, the audit trail, run summaries and alerts.
_FORMAT_3 = LedgerFormat(
    new_columns={
        "runs": "file_id:uuid? next_run:name? outcome:text?",
        "jobs": "result:text?",
        "pipelines": "source_columns:text? summary:text?",
    },
    new_tables={
        "loads": "run_id:name* pipeline:name started_at:time file_id:uuid?",
        "files": """id:uuid* process:name name:text area:word? path:text? size:count checksum:digest status:uuid
            reason:text? run_id:name? row_count:count? sequence_number:count? received_at:time validated_at:time?
            ready_at:time? ingested_at:time? archived_at:time? purged_at:time? set_aside_at:time? details:text""",
        "moves": "id:uuid* process:name turn:count move:text",
        "fetched": "process:name* digest:digest*",
        "lookups": "run_id:name* digest:digest* content:bytes",
        "event_sets": """id:count* pipeline:name run_id:name file_name:text? happened_at:time turn:count entity:name
            table_name:table key_columns:text event_type:name""",
        "events": "set_id:count* number:count* entity_key:name? old_values:text? new_values:text? note:text?",
        "alerts": "subject:name* channel:word* state:name claimed_until:time?",
    },
    new_indexes={
        "files_by_status": "process status received_at",
        "files_by_checksum": "process checksum",
        "files_by_run": "run_id",
        "event_sets_by_entity": "entity",
        "events_by_key": "entity_key",
    },
)

# What each watermark depends on, and a state for each pipeline and destination table.
_FORMAT_4 = LedgerFormat(
    new_columns={"runs": "config_id:uuid?", "pipelines": "name:name? config_id:uuid? basis:text?"},
    new_tables={
        "tables": """name:table* object_id:count storage:name row_count:count? first_rows:count generation:count
            last_loss:text?"""
    },
    written_in_bulk=("events", "rejects", "jobs", "heartbeats", "runs", "files", "moves"),
)

# The runs of a group's members, and what finding changes needs.
_FORMAT_5 = LedgerFormat(
    new_columns={"runs": "parent_id:name?"},
    new_tables={
        "removed_keys": "run_id:name* chunk:int* page:int* content:bytes",
        "checksum_pages": "id:uuid* run_id:name content:bytes",
        "source_slots": "name:name* source:name* used_by:text used_at:time figures:text?",
    },
    new_indexes={"runs_by_parent": "parent_id", "checksum_pages_by_run": "run_id"},
)

# The periods that backfills have loaded, the rows that a verify found to differ, the reasons and files of events,
# and who did what.
_FORMAT_6 = LedgerFormat(
    new_columns={
        "pipelines": "backfill:text? paused_by:name? paused_at:time?",
        "runs": "started_by:name? cancelled_by:name?",
        "event_sets": "reason:word? file_id:uuid?",
    },
    new_tables={
        "differences": """run_id:name* number:int* kind:word is_pending:flag column_names:text search_text:text
            content:text""",
        "activity": """id:uuid* happened_at:time requested_by:name action:word pipeline:name detail:text?
            run_id:name? file_id:uuid?""",
    },
    new_indexes={"activity_by_pipeline": "pipeline happened_at"},
    written_in_bulk=("differences",),
)

FORMATS = [_FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4, _FORMAT_5, _FORMAT_6]
