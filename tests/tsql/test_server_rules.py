"""What SQL Server is documented to do, and the statements that allow for it. The server's answers are scripted."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import pyodbc
import pytest
from sqlalchemy.engine import make_url

from pipelines.audit.scd2 import History
from pipelines.audit.validity import Timeline
from pipelines.common.sql_lexer import Sql
from pipelines.config.files import ValuesConfig
from pipelines.config.models import EventsConfig, HistoryConfig, ModeConfig
from pipelines.config.records import RecordConfig
from pipelines.destinations import collisions, staging
from pipelines.destinations.changes import ChangeSet, EventType, image
from pipelines.destinations.repair import Reconciliation, RepairOptions
from pipelines.destinations.staging import StagingTable
from pipelines.destinations.strategy import PublishStrategy
from pipelines.engines.catalog import Table, TableColumn, TableName
from pipelines.engines.destination import Access
from pipelines.engines.mssql import ENGINE, types
from pipelines.engines.source import Statement
from pipelines.errors import ConfigError, LockTimeoutError, SyncError
from pipelines.ledger import Ledger
from pipelines.operations.ingest.records.applying import FeedTable, require_parents
from pipelines.operations.ingest.records.fixes import Fix, FixApplier
from tests.tsql import orders
from tests.tsql.orders import AWKWARD, STAGING, URL, event_writer, mapping_of, publish, session_on
from tests.tsql.parser import syntax_errors
from tests.tsql.transcript import Listener, Transcript

ORDERS = TableName("dbo", "Orders")
EDGE = {"SELECT 1 WHERE OBJECT_ID": [(1,)]}


@pytest.fixture(scope="module")
def sent_by_all():
    """The parser is slow to start, so it reads the statements of all tests at the end."""
    statements = []
    yield statements
    assert not statements or syntax_errors(statements) == []


@pytest.fixture
def sent(sent_by_all):
    transcript = Transcript()
    yield transcript
    sent_by_all += transcript.statements


@pytest.fixture
def server(sent, monkeypatch):
    listener = Listener(sent, {}, "libtdsodbc.so")
    monkeypatch.setattr(pyodbc, "connect", lambda *_, **__: listener)
    return listener


@pytest.fixture
def engine(tmp_path):
    return ENGINE("cache", make_url(f"{URL}?driver=FreeTDS"), tmp_path, 30)


def matching(sent, pattern):
    return [statement for statement in sent.statements if re.search(pattern, statement)]


def change_of(names):
    rows = Statement('"work"."stage" AS source JOIN "dbo"."Orders" AS target ON 1 = 1 WHERE 1 = 1')
    return ChangeSet(
        EventType.CHANGED, rows, image(ENGINE.dialect, "target", names), image(ENGINE.dialect, "source", names)
    )


def pooled(engine, session):
    """The engine's transactions then run on the session's connection."""
    connection = session.sql
    connection.begin = connection.commit = connection.invalidate = lambda: None
    engine._pool = SimpleNamespace(connect=lambda: nullcontext(connection))


@pytest.mark.parametrize(("option", "order"), [("", "mdy"), ("&date_format=DMY", "dmy")])
def test_the_order_of_a_date_does_not_follow_the_logins_language(server, sent, tmp_path, option, order):
    engine = ENGINE("cache", make_url(f"{URL}?driver=FreeTDS{option}"), tmp_path, 30)
    engine.server.connect()
    assert sent.statements[0].endswith(f"SET DATEFORMAT {order}")
    assert "date_format" not in engine.server.options

    session_on(server, engine).run_script("SET DATEFORMAT ydm")
    assert matching(sent, "DATEFORMAT")[-1].endswith(f"SET DATEFORMAT {order}")


def test_an_unknown_date_format_is_refused(tmp_path):
    with pytest.raises(ConfigError, match='date_format is mdy, dmy or ymd, not "british"'):
        ENGINE("cache", make_url(f"{URL}?date_format=british"), tmp_path, 30)


@pytest.mark.parametrize("declared", ["datetime", "smalldatetime"])
def test_a_feeds_day_is_read_as_year_month_day_under_any_date_format(server, sent, engine, declared):
    constant = engine.dialect.constant("2026-03-04", types.column_type(declared))
    sent.note(f"SELECT {constant}")
    assert constant == f"CAST(CAST(N'2026-03-04' AS datetime2) AS {declared})"


def test_a_session_that_shows_1900_cannot_overflow_the_idle_time(server, sent, engine):
    pooled(engine, session_on(server, engine))
    engine.end_sessions("run:")

    [statement] = matching(sent, "last_request_end_time")
    assert "DATEDIFF_BIG(second, IIF(last_request_end_time > login_time" in statement


def test_a_failed_search_for_frozen_sessions_does_not_hide_the_lock_wait(server, sent, engine):
    overflow = pyodbc.Error("22003", "[22003] The datediff function resulted in an overflow. (535) (SQLExecDirectW)")
    timeout = pyodbc.Error("42000", "[42000] Lock request time out period exceeded. (1222) (SQLExecDirectW)")
    pooled(engine, session_on(server, engine, dm_exec_sessions=overflow, locked=timeout))

    with pytest.raises(LockTimeoutError), engine.transaction(Access.READ) as session:
        session.rows("SELECT 1 FROM locked")
    assert matching(sent, "dm_exec_sessions")


def test_a_frozen_chunks_bulk_copy_is_ended_with_it(server, sent, engine):
    session = session_on(server, engine)
    session.begin_writing("run:1:1:")
    session.staging.begin_load(STAGING)
    tag = bytes.fromhex(matching(sent, "CONTEXT_INFO")[-1].partition("0x")[2]).ljust(128, b"\0")
    other_chunk = tag.replace(b":1:1:", b":2:1:")
    writers = {77: [(60, None), (61, bytes(128)), (54, other_chunk)]}
    sessions = [(53, tag, "sleeping", 99), (54, other_chunk, "running", 0)]
    pooled(engine, session_on(server, engine, dm_tran_locks=writers.get, dm_exec_sessions=sessions))

    engine.end_sessions("run:1:1:")
    assert matching(sent, "^KILL") == ["KILL 60", "KILL 61", "KILL 53"]


@pytest.mark.parametrize("stored_format", [0, 3])
def test_thousands_of_events_or_rejects_do_not_lock_a_table_of_the_ledger(sent, engine, stored_format):
    script = Ledger(engine, "sync").migration_sql(stored_format)
    sent.note(script)

    altered = re.findall(r"ALTER TABLE sync\.tablesync_(\w+) SET \(LOCK_ESCALATION = DISABLE\)", script)
    assert {"events", "rejects", "jobs", "runs", "files"} <= set(altered)


def fed_table(session, staged):
    fed = FeedTable(session, RecordConfig.model_construct(key=["order"]), staged, lambda *_: None)
    fed.timeline = Timeline(session, staged.new_work_table, fed.table, ["order"], "date", "datetime", "smalldatetime")
    return fed


def reconciliation(session, engine, staged):
    return Reconciliation(session, staged, RepairOptions(ModeConfig(), {}))


FIX = Fix("here", "A", {"order": "1"}, "bigint", "2", None)
# The masked column, and a step that would copy it or compute from it.
READERS = {
    "events": (
        "money",
        lambda session, _, staged: event_writer(session).record(
            EventsConfig(), ["order"], ["order"], session.inspect(ORDERS), change_of(staged.mapping.names)
        ),
    ),
    "history": (
        "money",
        lambda session, _, staged: History(
            session, HistoryConfig(), ["order"], staged.new_work_table, widens=True
        ).observe(session.inspect(ORDERS), change_of(staged.mapping.names)),
    ),
    "fix": (
        "money",
        lambda session, engine, staged: FixApplier(fed_table(session, staged), engine, ValuesConfig()).apply(
            [FIX], to_stored_rows=True
        ),
    ),
    "current": ("money", lambda session, _, staged: fed_table(session, staged).derive_current(ORDERS, "2026-01-01")),
    "ends": ("date", lambda session, _, staged: fed_table(session, staged).timeline.deduce_ends()),
    "verify": ("money", lambda session, engine, staged: reconciliation(session, engine, staged).compare()),
    "deletes": ("order", lambda session, engine, staged: reconciliation(session, engine, staged).remove_deleted()),
}


@pytest.mark.parametrize(("masked", "read"), READERS.values(), ids=READERS)
def test_masked_values_are_never_taken_for_the_stored_ones(server, sent, engine, masked, read):
    session = session_on(server, engine, is_masked=[(masked,)])
    staged = StagingTable(session, STAGING, mapping_of(session, engine, type="bulkMerge")[1], 2)

    with pytest.raises(SyncError, match=f'dbo.Orders masks "{masked}" .* UNMASK'):
        read(session, engine, staged)
    assert matching(sent, r'^(INSERT|UPDATE|DELETE).*"dbo"\."Orders') == []


def test_a_plain_merge_needs_no_unmask_and_the_review_names_the_grant(server, sent, engine):
    session = session_on(server, engine, is_masked=[("money",)])
    publish(session, engine, "bulkMerge")
    assert matching(sent, "^UPDATE target")

    [finding] = [
        one for one in session.guards.review([ORDERS], TableName("dbo", "ledger"), None) if "masks" in one.message
    ]
    assert (finding.level, finding.message.rpartition(": ")[2]) == ("warning", 'GRANT UNMASK TO "sync"')


def test_key_columns_are_concatenated_under_one_collation(server, sent, engine):
    session, key = session_on(server, engine), ["char", "nchar"]
    event_writer(session).record(EventsConfig(), key, key, session.inspect(ORDERS), change_of(key))

    [insert] = matching(sent, "tablesync_events")
    uses = re.findall(r'\."n?char"(.{0,26})', insert)
    assert uses == [") COLLATE DATABASE_DEFAULT"] * 6


def test_a_reference_is_compared_under_its_parents_collation(server, sent, engine):
    session = session_on(server, engine, COUNT_BIG=[(0,)])
    child = Table(STAGING, (TableColumn("code", types.column_type("char", 8), collation="French_BIN2"),))
    require_parents(session, child, STAGING, ["code"], ORDERS, "char")

    assert matching(sent, 'parent."char" = child."code" COLLATE X')


def test_a_table_with_ledger_columns_is_not_truncated(server, sent, engine):
    publish(session_on(server, engine, is_replicated=[]), engine, prePurge=True)

    # 1 and 2 are a temporal table's period. A ledger table's transaction ids and sequence numbers come after them.
    assert re.search(r"NOT EXISTS \(.* generated_always_type > 2\)", matching(sent, "is_replicated")[0])
    assert matching(sent, "^(TRUNCATE|DELETE target)") == ['DELETE target FROM "dbo"."Orders" AS target WHERE 1 = 1']


def test_a_node_table_with_an_edge_constraint_is_not_truncated(server, sent, engine):
    publish(session_on(server, engine, **EDGE, delete_referential_action=[("knows", 0)]), engine, prePurge=True)

    assert matching(sent, "^(TRUNCATE|DELETE target)") == ['DELETE target FROM "dbo"."Orders" AS target WHERE 1 = 1']


def test_a_refresh_does_not_cascade_to_edges(server, sent, engine):
    filled = {"AS target WHERE 1 = 1$": [(1,)]}
    session = session_on(server, engine, **EDGE, **filled, delete_referential_action=[("knows", 1)])

    with pytest.raises(SyncError, match='would delete their edges too, through "knows"'):
        publish(session, engine, prePurge=True)
    assert matching(sent, "^(TRUNCATE|DELETE target)") == []


@pytest.mark.parametrize(
    ("re_index", "steps"), [(False, ["TRUNCATE", "INSERT"]), (True, ["TRUNCATE", "DISABLE", "INSERT", "REBUILD WITH"])]
)
def test_re_index_decides_whether_indexes_are_disabled(server, sent, engine, re_index, steps):
    publish(session_on(server, engine), engine, prePurge=True, reIndex=re_index)

    step = r'^TRUNCATE|DISABLE$|^INSERT(?= INTO "dbo")|REBUILD WITH'
    assert [re.search(step, statement)[0] for statement in matching(sent, step)] == steps


def test_stored_keys_are_compared_by_their_exact_characters_and_length(server, sent, engine):
    session = session_on(server, engine, **{"SELECT DISTINCT CASE": [(0, 0)], "^SELECT TOP 5": [("AB", "AB ")]})
    _, mapping = mapping_of(session, engine, type="bulkMerge")

    assert collisions.key_changes(session, session.inspect(ORDERS), STAGING, mapping, mapping.key, 5) == [
        (("AB",), ("AB ",))
    ]
    assert matching(sent, r"^SELECT TOP 5 .* COLLATE Latin1_General_BIN2, DATALENGTH\(")


def widest_list(statement):
    """The most items in any select list or GROUP BY."""
    widest, items = 0, {}
    for token in Sql(statement, types.SYNTAX).tokens:
        if token.key in ("SELECT", "BY"):
            items[token.depth] = 1
        elif token.key == ",":
            items[token.depth] = items.get(token.depth, 0) + 1
            widest = max(widest, items[token.depth])
        elif token.key == "(":
            items[token.depth + 1] = 1
    return widest


def widen(monkeypatch, count):
    text = orders.COLUMNS[1]
    more = [(f"c{number}", *text[1:]) for number in range(count - 2)]
    monkeypatch.setattr(orders, "COLUMNS", [*orders.COLUMNS[:2], *more])


@pytest.mark.slow
@pytest.mark.parametrize("key", [["order", AWKWARD], []], ids=["keyed", "keyless"])
def test_the_widest_table_stays_within_the_limits_of_a_statement(server, sent, engine, monkeypatch, key):
    widen(monkeypatch, 1022)
    session = session_on(server, engine, **{"SELECT DISTINCT CASE": [(0, 0)]})
    server.answers = {r"SELECT SUM\(CAST": lambda *_: [(0,) * server.statement.count("SUM(")]} | server.answers
    _, mapping = mapping_of(session, engine, type="bulkMerge" if key else "bulkImport", matchColumns=key)
    staging.create_staging(session, STAGING, mapping, PublishStrategy.COMPARE)
    check = reconciliation(session, engine, StagingTable(session, STAGING, mapping, 2))
    check.compare()
    if key:
        orders.write(session, check)
        event_writer(session).record(EventsConfig(), key, key, check.table, change_of(mapping.names))

    assert 1022 < max(map(widest_list, sent.statements)) <= 4096


def test_a_table_too_wide_to_stage_is_refused_with_the_limit(server, engine):
    session = session_on(server, engine)
    columns = tuple(TableColumn(f"c{number}", types.column_type("int")) for number in range(1023))

    with pytest.raises(SyncError, match="1,023 columns, and SQL Server can stage 1,022"):
        session.staging.create(Table(STAGING, columns))
