"""Format 3: the register of files, the moves that it still owes, and the loads that lineage columns point at."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from pipelines.ledger.migrations.v1_runs import column

if TYPE_CHECKING:
    from alembic.operations import Operations

_NEW_COLUMNS = {
    "runs": "file_id:uuid? next_run:name? outcome:text?",
    "jobs": "result:text?",
    "pipelines": "source_columns:text?",
}
_TABLES = {
    "loads": "run_id:name* pipeline:name started_at:time file_id:uuid?",
    "files": """id:uuid* process:name name:text area:word? path:text? size:count checksum:digest status:uuid
        reason:text? run_id:name? row_count:count? sequence_number:count? received_at:time validated_at:time?
        ready_at:time? ingested_at:time? archived_at:time? purged_at:time? set_aside_at:time? details:text""",
    "moves": "id:uuid* process:name turn:count move:text",
}
_INDEXES = {
    "files_by_status": "process status received_at",
    "files_by_checksum": "process checksum",
    "files_by_run": "run_id",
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
