"""The ledger's tables in the newest format. A test checks that the migrations build exactly these."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from pipelines.common import codec


class Instant(sa.TypeDecorator[datetime]):
    """A point in time, which is kept in UTC even on engines that store no zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Document(sa.TypeDecorator[Any]):
    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else codec.dumps(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else codec.loads(value)


class FrozenDocument(Document):
    """A large document that comes back with every change of its row. Its readers share it, so none may alter it."""

    cache_ok = True

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else _parsed_once(value)


# This is enough for the requests and the plans of the runs that one process works on.
_parsed_once = lru_cache(4)(codec.loads)


class Message(sa.TypeDecorator[str]):
    """Text that may quote a bad value. Failing to store it would hide the failure that it reports."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", r"\0").encode(errors="backslashreplace").decode()


LONGEST_NAME = 200
NAME = sa.String(LONGEST_NAME)
WORD = sa.String(20)
ID = sa.String(32)
metadata = sa.MetaData()


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, default=0)


runs = sa.Table(
    "tablesync_runs",
    metadata,
    sa.Column("id", NAME, primary_key=True),
    sa.Column("pipeline", NAME, nullable=False),
    sa.Column("destination", sa.String(400), nullable=False),
    sa.Column("mode", WORD, nullable=False),
    sa.Column("cause", WORD, nullable=False),
    sa.Column("schedule", NAME),
    sa.Column("status", WORD, nullable=False),
    sa.Column("stage", WORD, nullable=False),
    sa.Column("is_local", sa.Boolean, nullable=False),
    sa.Column("request", FrozenDocument, nullable=False),
    sa.Column("plan", FrozenDocument),
    sa.Column("staging_schema", NAME),
    sa.Column("staging_table", NAME),
    sa.Column("started_at", Instant, nullable=False),
    sa.Column("published_at", Instant),
    sa.Column("ended_at", Instant),
    *map(_count, ["chunks", "chunks_done", "rows_read", "rows_staged", "rows_rejected"]),
    *map(_count, ["rows_inserted", "rows_updated", "rows_deleted"]),
    sa.Column("steps", Document),
    sa.Column("error", Message),
    sa.Column("findings", Document),
    sa.Column("recoveries", Document),
    sa.Column("file_id", ID),
    sa.Column("next_run", NAME),
    sa.Column("outcome", Document),
    sa.Column("config_id", ID),
    sa.Column("parent_id", NAME),
    sa.Column("started_by", NAME),
    sa.Column("cancelled_by", NAME),
    sa.Index("tablesync_runs_by_parent", "parent_id"),
    sa.Index("tablesync_runs_by_pipeline", "pipeline", "started_at"),
    sa.Index("tablesync_runs_by_kind", "pipeline", "mode", "status", "started_at"),
    sa.Index("tablesync_runs_by_status", "status", "pipeline", "started_at"),
    sa.Index("tablesync_runs_by_start", "started_at"),
    sa.Index("tablesync_runs_by_destination", "destination", "published_at"),
    sa.Index("tablesync_runs_by_staging", "staging_table"),
)

# Its primary key is what keeps two runs off one table.
claims = sa.Table(
    "tablesync_claims",
    metadata,
    sa.Column("destination", sa.String(400), primary_key=True),
    sa.Column("run_id", NAME, nullable=False),
)

jobs = sa.Table(
    "tablesync_jobs",
    metadata,
    sa.Column("run_id", NAME, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("status", WORD, nullable=False),
    sa.Column("key_range", Document),
    *map(_count, ["attempt", "failures"]),
    sa.Column("due_at", Instant),
    sa.Column("sent_at", Instant),
    sa.Column("started_at", Instant),
    sa.Column("ended_at", Instant),
    sa.Column("worker", NAME),
    *map(_count, ["rows_read", "rows_staged", "rows_rejected"]),
    sa.Column("error", Message),
    sa.Column("result", Document),
    sa.Index("tablesync_jobs_by_status", "run_id", "status", "number"),
)

# These are kept apart from the jobs, so that a long transaction on a job does not block its own heartbeat.
heartbeats = sa.Table(
    "tablesync_heartbeats",
    metadata,
    sa.Column("run_id", NAME, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    _count("attempt"),
    sa.Column("expires_at", Instant, nullable=False),
    _count("rows_read"),
)

# One row for each pipeline and destination table. Its key also stands for the pair in the slots and the alerts.
pipelines = sa.Table(
    "tablesync_pipelines",
    metadata,
    sa.Column("pipeline", NAME, primary_key=True),
    sa.Column("destination", sa.String(400)),
    # The watermark, and the time of the last full load.
    sa.Column("mark", Instant),
    sa.Column("mass_at", Instant),
    sa.Column("paused", sa.Boolean, nullable=False, default=False),
    sa.Column("source_columns", Document),
    sa.Column("summary", Document),
    sa.Column("name", NAME),
    sa.Column("config_id", ID),
    sa.Column("basis", Document),
    sa.Column("backfill", Document),
    sa.Column("paused_by", NAME),
    sa.Column("paused_at", Instant),
)

# Each destination table as the last publish left it, so that the next run can tell whether it is still that table.
table_records = sa.Table(
    "tablesync_tables",
    metadata,
    sa.Column("name", sa.String(400), primary_key=True),
    _count("object_id"),
    sa.Column("storage", NAME, nullable=False),
    sa.Column("row_count", sa.BigInteger),
    _count("first_rows"),
    _count("generation"),
    sa.Column("last_loss", Document),
)

slots = sa.Table(
    "tablesync_slots",
    metadata,
    sa.Column("pipeline", NAME, primary_key=True),
    sa.Column("schedule", NAME, primary_key=True),
    sa.Column("slot", Instant, nullable=False),
)

rejects = sa.Table(
    "tablesync_rejects",
    metadata,
    sa.Column("id", ID, primary_key=True),
    sa.Column("pipeline", NAME, nullable=False),
    sa.Column("run_id", NAME, nullable=False),
    sa.Column("is_open", sa.Boolean, nullable=False),
    sa.Column("rejected_at", Instant, nullable=False),
    sa.Column("column_name", sa.Text),
    sa.Column("reason", Message, nullable=False),
    sa.Column("row_key", Document),
    sa.Column("source_row", sa.LargeBinary, nullable=False),
    sa.Column("digest", sa.String(64), nullable=False),
    sa.Index("tablesync_rejects_by_pipeline", "pipeline", "is_open"),
    sa.Index("tablesync_rejects_by_run", "run_id"),
)

# The rows that a verify or a repair found to differ, numbered in the order in which they are shown.
differences = sa.Table(
    "tablesync_differences",
    metadata,
    sa.Column("run_id", NAME, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("kind", WORD, nullable=False),
    sa.Column("is_pending", sa.Boolean, nullable=False),
    sa.Column("column_names", sa.Text, nullable=False),
    sa.Column("search_text", Message, nullable=False),
    sa.Column("content", sa.Text, nullable=False),
)

# One row for each run that wrote its id into rows. Unlike the run itself, it is never pruned.
loads = sa.Table(
    "tablesync_loads",
    metadata,
    sa.Column("run_id", NAME, primary_key=True),
    sa.Column("pipeline", NAME, nullable=False),
    sa.Column("started_at", Instant, nullable=False),
    sa.Column("file_id", ID),
)

files = sa.Table(
    "tablesync_files",
    metadata,
    sa.Column("id", ID, primary_key=True),
    sa.Column("process", NAME, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("area", WORD),
    sa.Column("path", sa.Text),
    _count("size"),
    sa.Column("checksum", sa.String(64), nullable=False),
    sa.Column("status", sa.String(32), nullable=False),
    sa.Column("reason", Message),
    sa.Column("run_id", NAME),
    sa.Column("row_count", sa.BigInteger),
    sa.Column("sequence_number", sa.BigInteger),
    sa.Column("received_at", Instant, nullable=False),
    *(sa.Column(name, Instant) for name in ("validated_at", "ready_at", "ingested_at", "archived_at", "purged_at")),
    sa.Column("set_aside_at", Instant),
    sa.Column("details", Document, nullable=False),
    sa.Index("tablesync_files_by_status", "process", "status", "received_at"),
    sa.Index("tablesync_files_by_checksum", "process", "checksum"),
    sa.Index("tablesync_files_by_run", "run_id"),
)

# What must still happen in the storage areas so that they agree with the register.
moves = sa.Table(
    "tablesync_moves",
    metadata,
    sa.Column("id", ID, primary_key=True),
    sa.Column("process", NAME, nullable=False),
    _count("turn"),
    sa.Column("move", Document, nullable=False),
)

# The files that a feed has fetched, so that it leaves them where they are from then on.
fetched = sa.Table(
    "tablesync_fetched",
    metadata,
    sa.Column("process", NAME, primary_key=True),
    sa.Column("digest", sa.String(64), primary_key=True),
)

# The reference data of a run's lookups, until the run ends.
lookups = sa.Table(
    "tablesync_lookups",
    metadata,
    sa.Column("run_id", NAME, primary_key=True),
    sa.Column("digest", sa.String(64), primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

removed_keys = sa.Table(
    "tablesync_removed_keys",
    metadata,
    sa.Column("run_id", NAME, primary_key=True),
    sa.Column("chunk", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("page", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# The slots in sources through which a log is read, with the figures that were last measured.
source_slots = sa.Table(
    "tablesync_source_slots",
    metadata,
    sa.Column("name", NAME, primary_key=True),
    sa.Column("source", NAME, primary_key=True),
    sa.Column("used_by", Document, nullable=False),
    sa.Column("used_at", Instant, nullable=False),
    sa.Column("figures", Document),
)

# The sums and the keys of each range of a checksum. A pipeline's position names the pages that it uses.
checksum_pages = sa.Table(
    "tablesync_checksum_pages",
    metadata,
    sa.Column("id", ID, primary_key=True),
    sa.Column("run_id", NAME, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sa.Index("tablesync_checksum_pages_by_run", "run_id"),
)

# The audit trail. A set has all that the events of one type, table and run share. Neither is ever pruned.
event_sets = sa.Table(
    "tablesync_event_sets",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("pipeline", NAME, nullable=False),
    sa.Column("run_id", NAME, nullable=False),
    sa.Column("file_name", sa.Text),
    sa.Column("happened_at", Instant, nullable=False),
    _count("turn"),
    sa.Column("entity", NAME, nullable=False),
    sa.Column("table_name", sa.String(400), nullable=False),
    sa.Column("key_columns", Document, nullable=False),
    sa.Column("event_type", NAME, nullable=False),
    sa.Column("reason", WORD),
    sa.Column("file_id", ID),
    sa.Index("tablesync_event_sets_by_entity", "entity"),
)

events = sa.Table(
    "tablesync_events",
    metadata,
    sa.Column("set_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("entity_key", NAME),
    # JSON objects of text.
    sa.Column("old_values", sa.Text),
    sa.Column("new_values", sa.Text),
    sa.Column("note", Message),
    sa.Index("tablesync_events_by_key", "entity_key"),
)

# The state that each channel was last sent for each pipeline, so that a change is reported once.
alerts = sa.Table(
    "tablesync_alerts",
    metadata,
    sa.Column("subject", NAME, primary_key=True),
    sa.Column("channel", WORD, primary_key=True),
    sa.Column("state", NAME, nullable=False),
    sa.Column("claimed_until", Instant),
)

# Who paused, cancelled, purged or otherwise changed something.
activity = sa.Table(
    "tablesync_activity",
    metadata,
    sa.Column("id", ID, primary_key=True),
    sa.Column("happened_at", Instant, nullable=False),
    sa.Column("requested_by", NAME, nullable=False),
    sa.Column("action", WORD, nullable=False),
    sa.Column("pipeline", NAME, nullable=False),
    sa.Column("detail", Message),
    sa.Column("run_id", NAME),
    sa.Column("file_id", ID),
    sa.Index("tablesync_activity_by_pipeline", "pipeline", "happened_at"),
)
