"""A scripted SQL Server session on a table with a column of every type, and the steps of a publish into it."""

from contextlib import nullcontext
from datetime import UTC, date, datetime
from types import SimpleNamespace

from pipelines.audit.events import EventWriter
from pipelines.config.models import DestinationConfig, ModeConfig
from pipelines.destinations.conditions import check_conditions
from pipelines.destinations.mapping import TableMapper
from pipelines.destinations.publisher import Publisher
from pipelines.destinations.related import RelatedTables
from pipelines.destinations.staging import StagingTable
from pipelines.engines.catalog import TableName
from pipelines.engines.mssql import types
from pipelines.engines.mssql.inserting import BulkCopy
from pipelines.engines.mssql.session import MssqlSession
from pipelines.operations.sync.publish import keeping_newer_rows
from pipelines.values.types import Column

URL = "mssql+pyodbc://user@127.0.0.1/reports"
STAGING = TableName("work", "tablesync_stage_1")
PLAIN = "bit tinyint smallint bigint money smallmoney real float text ntext xml image date datetime smalldatetime"
DECLARED = [(name, 8, 0, 0) for name in [*PLAIN.split(), "uniqueidentifier", "char", "nchar", "binary", "varbinary"]]
DECLARED += [(name, -1, 0, 0) for name in ("varchar", "nvarchar")]
DECLARED += [("decimal", 9, 12, 2), ("time", 5, 0, 7), ("datetime2", 8, 0, 3), ("datetimeoffset", 10, 0, 7)]
AWKWARD = 'a"b ] ? 5% :off'
# As sys.columns has them.
COLUMNS = [
    ("order", "int", 4, 10, 0, 0, 0, 1, 0, 0, None, None),
    (AWKWARD, "nvarchar", 20, 0, 0, 1, 0, 0, 0, 0, "X", 1252),
]
COLUMNS += [(one[0], *one, 1, 0, 0, 0, 0, "X" if "char" in one[0] else None, 1252) for one in DECLARED]
KEYS = {"rejected": {"order": 1, AWKWARD: None}}
WINDOW = {"since": datetime(2026, 3, 31, 14, tzinfo=UTC), "day": date(2026, 1, 1), "code": "x", "none": None}
PURGE = "datetime >= :since AND date >= :since AND datetimeoffset < @since AND nchar IN (:code, :none) OR date = :day"


def session_on(server, engine, **answers):
    """`answers` go before those of an existing table `dbo.Orders` with two rows staged."""
    usual = {
        "TRANCOUNT": [(1,)],
        "is_replicated": [(1,)],
        "SCHEMA_NAME\\(\\)": [("dbo", "dbo")],
        "LOWER\\(t.name": lambda name: [("dbo", "Orders")] * (name == "Orders"),
        "generated_always_type": COLUMNS,
        "is_primary_key": [(1, "order")],
        "sys.check_constraints": [("positive", "([order]>(0))")],
        "COUNT_BIG": [(2,)],
        r"OBJECT_ID\(\?, 'U'\)": [(77,)],
        "SELECT DISTINCT CASE": [(0, 0), (0, 1), (1, 1)],
        "SELECT (OBJECT|SCHEMA)_ID": [(None,)],
        "@granted|SELECT HAS_PERMS": [(0,)],
        "DATABASEPROPERTYEX": [(1252,)],
        "SYSUTCDATETIME": [(datetime(2026, 1, 1),)],
        "sys.databases": [(0, 0, "FULL", "[reports]", "sync")],
        "data_compression": [('by "status"', "PAGE")],
        "type IN \\(1, 2, 5": [("PK",)],
        "@@VERSION": [("Another server",)],
    }
    server.answers = answers | usual | answers
    connection = SimpleNamespace(connection=SimpleNamespace(driver_connection=server, is_detached=True))
    return MssqlSession(connection, BulkCopy("cache", engine.server, server), engine.server.date_format)


def mapping_of(session, engine, extra=(), table="Orders", **options):
    config = DestinationConfig.model_validate({"table": table, "matchColumns": ["order", AWKWARD], **options})
    columns = [Column(name, types.column_type(*row[:4])) for name, *row in COLUMNS]
    return config, TableMapper(session, engine, config, [*columns, *extra], False).mapping()


def write(session, writer):
    writer.begin()
    [counts] = RelatedTables(session, [writer], nullcontext).write()
    writer.finish(counts)


def publish(session, engine, load="bulkImport", rejected=None, **mode):
    config, mapping = mapping_of(session, engine, type=load, newestBy=["date", "bigint"])
    mode = ModeConfig.model_validate(mode)
    check_conditions(engine, session, session.inspect(mapping.table), mapping, mode, WINDOW, compile_them=True)
    replaying = keeping_newer_rows(session.dialect, mode, mapping)
    publisher = Publisher(session, StagingTable(session, STAGING, mapping, 2), replaying, config, WINDOW)
    publisher.prepare(rejected or {}, has_pre_scripts=True)
    publisher.update_only(KEYS)
    write(session, publisher)
    publisher.reindex()


def event_writer(session):
    events = SimpleNamespace(table=TableName("dbo", "tablesync_events"), add_set=lambda _: None)
    tx = SimpleNamespace(destination=session, ledger=SimpleNamespace(events=events, now=session.now))
    return EventWriter(tx, SimpleNamespace(file_id=None, mode="mass", pipeline="P", id="1"), None)
