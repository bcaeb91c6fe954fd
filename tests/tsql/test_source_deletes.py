"""The statements by which a merge deletes or flags the rows that checksum or log found to be gone."""

from dataclasses import replace

import pyarrow as pa
import pytest
from sqlalchemy.engine import make_url

from pipelines.config.models import EventsConfig, ModeConfig
from pipelines.destinations.keys import stage_key_batches
from pipelines.destinations.publisher import Publisher
from pipelines.destinations.source_deletes import SourceDeletes
from pipelines.destinations.staging import StagingTable
from pipelines.engines.mssql import ENGINE
from tests.tsql.orders import AWKWARD, KEYS, PURGE, STAGING, URL, WINDOW, event_writer, mapping_of, session_on, write
from tests.tsql.parser import syntax_errors
from tests.tsql.transcript import Listener, Transcript

pytestmark = pytest.mark.slow
EXPECTED = [
    r'^CREATE TABLE "work"."tablesync_stage_1_keys0"',
    r'^DELETE target FROM "work".* EXCEPT .* AND NOT EXISTS',
    r'^DELETE target FROM "dbo"."Orders" .* OR EXISTS .* AND NOT EXISTS',
    r"FROM \(SELECT TOP 3 1 AS one .* AS counted",
    r"""SET "bit" = '1'""",
    r"""SET "datetime2" = '2026-01-01T00:00:00'""",
    r'^INSERT INTO "dbo"."tablesync_events" .*"tablesync_stage_1_keys0"',
]


def merge_with_deletes(session, engine, flag, has_keys):
    config, mapping = mapping_of(session, engine, type="bulkMerge")
    mapping = replace(mapping, placements=tuple(one for one in mapping.placements if one.source != flag))
    mapping = replace(mapping, updated=tuple(name for name in mapping.updated if name != flag))
    staged, events = StagingTable(session, STAGING, mapping, 2), event_writer(session)
    batches = iter([pa.record_batch({"order": [1, 2], AWKWARD: ["a", None]})] * has_keys)
    keys = stage_key_batches(session, staged.new_work_table(), staged.columns(mapping.key), batches)
    deletes = SourceDeletes(ModeConfig.model_validate({"purgeWhere": PURGE, "maxShrink": 1}), WINDOW, keys, False)
    publisher = Publisher(session, staged, ModeConfig(), config, WINDOW, flag, deletes=deletes)
    publisher.prepare(KEYS)
    publisher.announce(lambda table, change: events.record(EventsConfig(), mapping.key, mapping.key, table, change))
    write(session, publisher)


def test_the_statements_of_deletes_flags_and_guards_parse(tmp_path, monkeypatch):
    transcript = Transcript()
    server = Listener(transcript, {}, "libtdsodbc.so")
    monkeypatch.setattr("pyodbc.connect", lambda *_, **__: server)
    engine = ENGINE("cache", make_url(URL), tmp_path, 30)
    for flag, has_keys in ((None, True), (None, False), ("bit", True), ("datetime2", False)):
        merge_with_deletes(session_on(server, engine), engine, flag, has_keys)
    assert transcript.lacking(EXPECTED) == []
    assert syntax_errors(transcript.statements) == []
