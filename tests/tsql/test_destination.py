"""The statements that load and publish rows, on a table with a column of every type."""

import re
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pyodbc
import pytest
from sqlalchemy.engine import make_url

from pipelines.audit.scd2 import History
from pipelines.audit.validity import Timeline
from pipelines.config.files import ValuesConfig
from pipelines.config.models import EventsConfig, HistoryConfig, ModeConfig
from pipelines.config.records import RecordConfig
from pipelines.destinations import staging
from pipelines.destinations.diff_listing import Listing, Privacy
from pipelines.destinations.orphans import hold_parents, set_aside_orphans
from pipelines.destinations.publisher import Publisher
from pipelines.destinations.related import RelatedTables
from pipelines.destinations.repair import Reconciliation, RepairOptions
from pipelines.destinations.staging import StagingTable
from pipelines.destinations.strategy import PublishStrategy
from pipelines.engines.catalog import TableIdentity, TableName
from pipelines.engines.mssql import ENGINE
from pipelines.errors import RefusedDataError, SyncError
from pipelines.operations.ingest.records.applying import Absence, FeedTable
from pipelines.operations.ingest.records.fixes import Fix, FixApplier
from pipelines.values.convert import convert
from pipelines.values.types import Column, ColumnType, Kind
from tests.tsql.orders import (
    AWKWARD,
    COLUMNS,
    KEYS,
    PURGE,
    STAGING,
    URL,
    WINDOW,
    event_writer,
    mapping_of,
    publish,
    session_on,
    write,
)
from tests.tsql.parser import syntax_errors

FOREIGN = [Column(f"new {kind} {size}", ColumnType(kind, size)) for kind in Kind for size in (None, 5)]
FOREIGN = [column for column in FOREIGN if column.type.kind is not Kind.ANY]


def stage(session, engine):
    _, mapping = mapping_of(session, engine)
    staging.create_staging(session, STAGING, mapping, PublishStrategy.IN_PLACE)
    staging.carry_over(session, TableName("work", "old"), STAGING, mapping)
    values = {Kind.BINARY: b"x", Kind.DATE: "2026-01-01", Kind.TIME: "10:00:00", Kind.TIMESTAMP: "2026-01-01"}
    values |= {Kind.INSTANT: "2026-01-01 00:00:00Z"}
    arrays = [convert(pa.array([values.get(column.type.kind, "1"), None]), column.type) for column in mapping.columns]
    session.begin_writing("tag")
    session.write(session.staging.begin_load(STAGING), mapping.columns, pa.record_batch(arrays, mapping.names))
    session.write(STAGING, mapping.columns[:1], pa.record_batch([pa.array(range(1000))], ["order"]))
    session.staging.end_load(STAGING)
    session.end_writing()


def create_and_widen(server, engine):
    for table in ("New Schema.New]", "Orders"):
        session = session_on(server, engine)
        config, mapping = mapping_of(session, engine, FOREIGN, table, type="bulkImport", onNewColumn="add")
        # The catalog's answers never change, so the table then seems to have been changed by another.
        with pytest.raises(SyncError, match="during the run"):
            Publisher(session, StagingTable(session, STAGING, mapping, 2), ModeConfig(), config, {}).prepare({})


def publish_every_way(server, engine):
    children = {
        "WHERE referenced_object_id": [(1, "dbo", "Lines", "parent", "order"), (2, "dbo", "Orders", "bigint", "order")]
    }
    for answers in (
        {},
        {"is_replicated": []},
        {"SELECT 1 WHERE OBJECT_ID": [(1,)], "delete_referential_action": [("knows", 1)]},
        {"WHERE referenced_object_id": children["WHERE referenced_object_id"][:1]},
        children,
    ):
        publish(session_on(server, engine, **answers), engine, prePurge=True, reIndex=True)
        publish(session_on(server, engine, **answers), engine, rejected=KEYS, prePurge=True, purgeWhere=PURGE)
    publish(session_on(server, engine, **{'_1" GROUP BY': [(1,)]}), engine, "bulkMerge", updateWhen="source.real > 0")
    colliding = {'_1" GROUP BY': [(1,)], "number = 2$": [(9, 2, 1, "ab ")], "number = 1$": [(9, 1, 1, "AB")]}
    with pytest.raises(SyncError, match=r"keys order=1, .*='AB' and order=1, .*='ab '"):
        publish(session_on(server, engine, **colliding), engine, "bulkMerge")
    with pytest.raises(RefusedDataError, match="IGNORE_DUP_KEY would drop a row"):
        publish(session_on(server, engine, ignore_dup_key=[(1,)]), engine)
    orphan = pyodbc.IntegrityError("23000", "[23000] Conflict. (547) (SQLExecDirectW)")
    answers = {
        '^INSERT INTO "dbo"': orphan,
        "FROM sys.foreign_keys AS f": [("up", "dbo", "Up", "bigint", "id")],
        "AS parent": [(404,)],
    }
    with pytest.raises(RefusedDataError, match=r"dbo.Up has no row for bigint=404"):
        publish(session_on(server, engine, **answers), engine)


def publish_a_cycle(server, engine):
    """Two tables whose new rows need each other, and so do their deleted ones. One key is not trusted."""
    other = {'"dbo"."Orders"': "Lines", '"dbo"."Lines"': "Orders"}
    answers = {
        "LOWER\\(t.name": lambda name: [("dbo", name)] * (name in other.values()),
        "FROM sys.foreign_keys AS f": lambda table: [(f"to {other[table]}", "dbo", other[table], "bigint", "order")],
        "WHERE referenced_object_id": lambda table: [(1, "dbo", other[table], "bigint", "order")],
        "SELECT is_not_trusted": lambda table, *_: [(other[table] == "Lines", 1)],
        "SELECT DISTINCT CASE": lambda: [(0,) * server.statement.count("CASE")],
    }

    def related(**more):
        session, writers = session_on(server, engine, **answers | more), []
        for table in other.values():
            config, mapping = mapping_of(session, engine, table=table, type="bulkImport")
            mode = ModeConfig.model_validate({"prePurge": True, "purgeWhere": PURGE})
            staged = StagingTable(session, STAGING, mapping, 2)
            writers.append(Publisher(session, staged, mode, config, WINDOW, in_group=True))
            writers[-1].prepare({})
            writers[-1].begin()
        return RelatedTables(session, writers, nullcontext)

    def find_rows_once():
        counts = iter([1])
        server.answers["COUNT_BIG"] = lambda *_: [(next(counts, 0),)]

    tables = related()
    tables.write()
    find_rows_once()
    set_aside_orphans(tables, {TableName("dbo", "Lines"): SimpleNamespace(room=2, reject=lambda *_: KEYS)})
    find_rows_once()
    assert hold_parents(tables).total() == 1
    with pytest.raises(SyncError, match=r"to Lines of dbo.Orders \(bigint\).* form a cycle.*Grant the login ALTER"):
        related(**{"SELECT is_not_trusted": [(0, 0)]}).write()
    conflict = pyodbc.IntegrityError("23000", "[23000] Conflict. (547) (SQLExecDirectW)")
    with pytest.raises(RefusedDataError, match=r"dbo.Orders has no row for bigint=404"):
        related(**{"WITH CHECK CHECK": conflict, "^SELECT TOP 1 source": [(404,)]}).write()
    # The old orphan leaves, and a new one comes.
    orphans = iter([7, 404])
    with pytest.raises(RefusedDataError, match=r"dbo.Lines has no row for bigint=404"):
        related(**{'^SELECT source."bigint" FROM': lambda: [(next(orphans),)]}).write()


def keep_records(server, engine):
    """Events, history, and a file of records."""
    session = session_on(server, engine, **{"SELECT DISTINCT CASE": [(0, 0, 0), (0, 1, 0)]})
    real = session.rows
    session.rows = lambda text, *more: [
        row[: text.count("CASE")] if "DISTINCT CASE" in text else row for row in real(text, *more)
    ]
    config, mapping = mapping_of(session, engine, type="bulkMerge")
    staged, table = StagingTable(session, STAGING, mapping, 2), session.inspect(mapping.table)
    writer = event_writer(session)
    history = History(session, HistoryConfig(), mapping.key, staged.new_work_table, widens=True)
    history._timeline = Timeline(
        session, staged.new_work_table, table, mapping.key, "datetimeoffset", "datetime2", "datetime2"
    )

    def observe(table, change):
        writer.record(EventsConfig(by=["bigint"]), mapping.key, mapping.key, table, change)
        history.observe(table, change)

    mode = ModeConfig.model_validate({"prePurge": True, "purgeWhere": PURGE})
    publisher = Publisher(session, staged, mode, config, WINDOW)
    publisher.prepare({})
    publisher.announce(observe)
    publisher.is_idle = True
    publisher.announce(observe)
    history.conclude()
    record = RecordConfig.model_construct(key=["order"], absent="close")
    fed = FeedTable(session, record, staged, observe)
    fed.timeline = Timeline(
        session, staged.new_work_table, table, ["order"], "date", "datetime", "smalldatetime", "9999-12-31"
    )
    absence = Absence(fed, "2026-01-01")
    fed.apply_deletes(staged)
    FixApplier(fed, engine, ValuesConfig()).apply(
        [Fix("here", "A", {"order": "1"}, "money", "2", None)], to_stored_rows=True
    )
    fed.collision_notes()
    fed.upsert()
    absence.apply(force=False)
    fed.derive_current(TableName("dbo", "Current"), "2026-01-01")


def reconcile(server, engine):
    mode = ModeConfig.model_validate({"purgeWhere": PURGE, "updateWhen": "source.real > 0", "allowEmpty": True})
    for flag, key in ((None, []), (None, ["char", AWKWARD]), ("bit", ["binary"]), ("datetime2", ["date", "money"])):
        session = session_on(server, engine, **{"SELECT DISTINCT CASE": [(0,) * len(key), (1,) * len(key)]})
        server.answers = {r"SELECT SUM\(CAST": lambda *_: [(0,) * server.statement.count("SUM(")]} | server.answers
        _, mapping = mapping_of(session, engine, type="bulkMerge" if key else "bulkImport", matchColumns=key)
        mapping = replace(mapping, placements=tuple(one for one in mapping.placements if one.source != flag))
        mapping = replace(mapping, updated=tuple(name for name in mapping.updated if name != flag))
        rows, every, recent = (StagingTable(session, STAGING, mapping, 2) for _ in range(3))
        check = Reconciliation(session, rows, RepairOptions(mode, WINDOW, flag), every=every, recent=recent)
        check.size()
        server.answers = {r"SELECT SUM\(balance": [(1, 1, 1), (-1, 1, -1)]} | server.answers
        listing = Listing(session, rows, Privacy(mapping.key, protected=["int"]), under_lock=False)
        selections = check.compare()[1]
        assert any(selections.values())
        for kind, some in selections.items():
            list(listing.rows(kind, some))
        if key:
            write(session, check)
            check.has_rows = False
            write(session, check)


def look_after(server, engine):
    frozen = {"dm_tran_locks": [], "dm_exec_sessions": [(53, b"tablesync run:1: staging 77", "sleeping", 99)]}
    session = session_on(server, engine, **frozen)
    session.now()
    session.limit_lock_waits(0.5)
    session.run_script("SELECT 1")
    session.identities([STAGING])
    found = list(
        session.guards.review([TableName("dbo", "Orders"), TableName("new", "Lines")], TableName("dbo", "ledger"), None)
    )
    advised = re.findall(r": (GRANT .*|ALTER DATABASE .*)", "\n".join(message for _, message in found))
    assert len(advised) > 4
    for statement in advised:
        server.execute(statement)
    engine._pool = SimpleNamespace(connect=lambda: nullcontext(session.sql))
    engine.end_sessions("run:")
    server.answers["TRANCOUNT"] = [(0,)]
    engine.run_outside_transaction("SELECT 1", "tag")


def stage_with_both_drivers(server, engine):
    for driver in ("libtdsodbc.so", "libmsodbcsql-18.so"):
        server.driver = driver
        stage(session_on(server, engine), engine)


# A scripted answer that does not fit its query would send a scenario down another path, past these statements.
EXPECTED = {
    stage_with_both_drivers: [
        'CREATE TABLE "work"."tablesync_stage_1_writes"',
        "^DELETE staged FROM",
        'INSERT INTO .* SELECT .* FROM "work"."old"',
        'DROP TABLE IF EXISTS "work"."old_writes"',
        r'INSERT INTO "work"."tablesync_stage_1" .* VALUES \(\?',
        "SET CONTEXT_INFO",
        "@@VERSION",
    ],
    create_and_widen: ["sp_getapplock", "^CREATE SCHEMA", '^CREATE TABLE "New Schema"', '^ALTER TABLE .* ADD "new'],
    publish_every_way: [
        "^TRUNCATE",
        "DISABLE$",
        "REBUILD WITH",
        "REBUILD$",
        "TABLOCKX, HOLDLOCK",
        "IDENTITY_INSERT .* OFF",
        "^UPDATE target .* EXCEPT",
        "^INSERT .* LEFT JOIN",
        "^INSERT .* NOT EXISTS",
        "^DELETE target .* NOT EXISTS",
        "AS child WHERE",
        "TOP 1 .* AS source JOIN",
        "AS tablesync_rank",
        "^DELETE FROM .* place > 1",
        "DENSE_RANK",
        "AS asked",
        "AS offered",
        "AS parent",
        "delete_referential_action",
    ],
    publish_a_cycle: [
        'ALTER TABLE "dbo"."Orders" NOCHECK CONSTRAINT "to Lines"',
        'ALTER TABLE "dbo"."Orders" WITH NOCHECK CHECK CONSTRAINT "to Lines"',
        'ALTER TABLE "dbo"."Lines" WITH CHECK CHECK CONSTRAINT "to Orders"',
        "^SELECT TOP 1 1 FROM .* LEFT JOIN .* EXCEPT",
        "^SELECT TOP 3 .* tablesync_id",
        "^DELETE FROM .* tablesync_id",
        "^DELETE target .* NOT EXISTS .* AS child",
        "AS going JOIN",
        "^INSERT .* EXISTS .* AS child .* AS known",
    ],
    reconcile: [
        "AS balance",
        "AS tablesync_copy",
        "^INSERT .* SELECT DISTINCT",
        r"SUM\(CAST\(differs0",
        "AS key0",
        "^SELECT COUNT_BIG.* AS listed",
        """SET "bit" = '1'""",
        'SET "datetime2" = NULL',
        "^DELETE target",
    ],
    keep_records: [
        "STRING_ESCAPE",
        "AS source WHERE 1 = 0",
        "LEAD\\(",
        "DATEADD",
        "AS tablesync_place",
        "tablesync_reason",
        "AS sent",
    ],
    look_after: ["SET LOCK_TIMEOUT", "SET NOCOUNT OFF", "^GRANT", "^ALTER DATABASE", "dm_tran_locks", "^KILL 53"],
}


def test_each_step_of_a_load_sends_its_statements_and_they_parse(server, transcript, tmp_path):
    engine, sent = ENGINE("cache", make_url(URL), tmp_path, 30), []
    for scenario, expected in EXPECTED.items():
        scenario(server, engine)
        assert transcript.lacking(expected) == [], scenario.__name__
        sent += transcript.statements
        transcript.statements.clear()

    assert syntax_errors(sent) == []


def test_tables_are_identified_in_statements_that_stay_under_the_parameter_limit(server, transcript, tmp_path):
    tables = [TableName("dbo", f"t{number}") for number in range(2200)]
    ids = {f'"dbo"."t{number}"': number for number in range(1, 2200, 2)}
    answers = {r"OBJECT_ID\(\?, 'U'\)": lambda *asked: [tuple(map(ids.get, asked))]}
    session = session_on(server, ENGINE("cache", make_url(URL), tmp_path, 30), **answers)

    assert session.identities(tables) == {tables[number]: TableIdentity(number) for number in ids.values()}
    assert max(statement.count("?") for statement in transcript.statements) < 2100
    assert syntax_errors(transcript.statements) == []


def test_a_staged_datetime_does_not_go_into_a_column_that_would_give_it_more_digits(server, tmp_path):
    engine = ENGINE("cache", make_url(URL), tmp_path, 30)
    _, before = mapping_of(session_on(server, engine), engine)
    finer = [("datetime", "datetime2", 8, 0, 6, *row[5:]) if row[0] == "datetime" else row for row in COLUMNS]
    session = session_on(server, engine, generated_always_type=finer)

    assert not staging.can_carry_over(before, mapping_of(session, engine)[1])
    with pytest.raises(SyncError, match=r'column "datetime" is now datetime2\(6\), not datetime'):
        StagingTable(session, STAGING, before, 2).unchanged_table()


def test_the_parser_refuses_the_sql_of_other_engines():
    wrong = ["SELECT 1 FROM t LIMIT 1", "UPDATE t AS x SET a = ?", "SELECT 1 FROM t ORDER BY a NULLS LAST"]
    assert len(syntax_errors([*wrong, "SELECT TOP 1 ?, '?' FROM t"])) == len(wrong)


@pytest.mark.parametrize(
    ("schema_id", "lacking", "expected"),
    [(None, "ALTER", True), (None, "CREATE SCHEMA", False), (5, "CREATE SCHEMA", True), (5, "DELETE", False)],
)
def test_a_schema_for_the_ledger_needs_rights_in_it_or_the_right_to_create_it(
    server, transcript, tmp_path, schema_id, lacking, expected
):
    answers = {"^SELECT SCHEMA_ID": [(schema_id,)], "^SELECT HAS_PERMS": lambda *asked: [(int(lacking not in asked),)]}
    session = session_on(server, ENGINE("cache", make_url(URL), tmp_path, 30), **answers)

    assert session.may_keep_tables_in("tablesync") is expected
    assert session.schemas_with("Orders") == ["dbo"]
    assert syntax_errors(transcript.statements) == []
