"""Format 3: the register of files, lineage, the reference data of lookups, the audit trail, summaries and alerts."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from pipelines.ledger.migrations.v1_runs import column

if TYPE_CHECKING:
    from alembic.operations import Operations

_NEW_COLUMNS = {
    "runs": "file_id:uuid? next_run:name? outcome:text?",
    "jobs": "result:text?",
    "pipelines": "source_columns:text? summary:text?",
}
_TABLES = {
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
}
_INDEXES = {
    "files_by_status": "process status received_at",
    "files_by_checksum": "process checksum",
    "files_by_run": "run_id",
    "event_sets_by_entity": "entity",
    "events_by_key": "entity_key",
}


def upgrade(operations: "Operations", schema: str | None) -> None:
    # Alembic would split a plain name at its dots.
    schema = schema and sa.quoted_name(schema, None)
    for table, columns in _NEW_COLUMNS.items():
        for spelled in columns.split():
            operations.add_column(f"tablesync_{table}", column(spelled), schema=schema)
    for table, columns in _TABLES.items():
        operations.create_table(f"tablesync_{table}", *map(column, columns.split()), schema=schema)
    for name, columns in _INDEXES.items():
        operations.create_index(
            f"tablesync_{name}", f"tablesync_{name.split('_by_')[0]}", columns.split(), schema=schema
        )
