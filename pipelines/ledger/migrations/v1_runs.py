"""Format 1: runs with their jobs, claims and heartbeats; marks and schedule slots; rejected rows."""

from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

if TYPE_CHECKING:
    from alembic.operations import Operations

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
# name:type, then * for a part of the primary key or ? for a column that can be NULL.
_TABLES = {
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
}
_INDEXES = {
    "runs_by_pipeline": "pipeline started_at",
    "runs_by_status": "status pipeline started_at",
    "runs_by_start": "started_at",
    "runs_by_destination": "destination published_at",
    "runs_by_staging": "staging_table",
    "jobs_by_status": "run_id status number",
    "rejects_by_pipeline": "pipeline is_open",
    "rejects_by_run": "run_id",
}


def column(spelled: str) -> sa.Column[Any]:
    name, kind = spelled.rstrip("*?").split(":")
    return sa.Column(name, _TYPES[kind], primary_key="*" in spelled, nullable="?" in spelled, autoincrement=False)


def upgrade(operations: "Operations", schema: str | None) -> None:
    created = {
        name: operations.create_table(f"tablesync_{name}", *map(column, columns.split()), schema=schema)
        for name, columns in _TABLES.items()
    }
    for name, columns in _INDEXES.items():
        operations.create_index(
            f"tablesync_{name}", created[name.split("_by_")[0]].name, columns.split(), schema=schema
        )
    operations.execute(sa.insert(created["version"]).values(version=0))
