"""The statements that describe, split and read a query, and that list a source's tables."""

from datetime import UTC, date, datetime
from decimal import Decimal

from pipelines.common.sql_lexer import Sql
from pipelines.config.table_query import TableQuery, name_parts
from pipelines.engines.mssql import catalog, types
from pipelines.engines.source import KeyRange, ReadRequest
from pipelines.values.types import DATES, Kind
from tests.tsql.heard_reader import NAMES, HeardReader
from tests.tsql.orders import DECLARED
from tests.tsql.parser import syntax_errors
from tests.tsql.transcript import Listener, Transcript

VALUES = {"since": datetime(2026, 3, 31, 14, tzinfo=UTC), "until": datetime.max, "day": date(2026, 1, 1), "none": None}
VALUES |= {"code": "x", "amount": Decimal("1.50"), "count": 2**70, "flag": True, "ratio": 0.5, "data": b"x"}
QUERIES = [
    "SELECT * FROM orders WHERE changed >= :since AND changed < @until AND day = :day ORDER BY changed;",
    "WITH few AS (SELECT * FROM orders o WHERE o.changed >= :since) SELECT * FROM few OPTION (MAXDOP 1) -- end",
    "SELECT * FROM erp..orders WHERE DATEADD(day, 1, :since) > changed AND code IN (:code, :none, :data)",
    "SELECT TOP 5 * FROM [a b].orders WITH (NOLOCK) WHERE amount IN (:amount, :count, :flag, :ratio) ORDER BY 1",
    "EXEC changed_orders @from = @since, @day = :day",
]


def read(transcript, query, first):
    listener = Listener(transcript, {}, "")
    reader = HeardReader("erp", listener, ReadRequest(Sql(query, types.SYNTAX), VALUES))
    reader.transcript, reader.first = transcript, first
    columns, name = reader.describe(), NAMES[first]
    reader.leads_index(name)
    reader.never_null()
    ranges = [None]
    if reader.can_wrap():
        reader.every_nth(name, 1000, 10)
        ranges += [KeyRange(name, None, "1"), KeyRange(name, "1", "2"), KeyRange(name, "2", None)]
    for key_range in ranges:
        list(reader.batches(columns, key_range, 10))


# Describing a query, finding an index, finding chunk bounds, reading a range, and listing tables and their parents.
EXPECTED = ["describe_first_result_set", "key_ordinal = 1", "ROW_NUMBER", r">= .* < ", "is_primary_key", "foreign_keys"]
# Telling a table from a view.
EXPECTED += [r"OBJECT_ID\(.*, 'U'\)"]


def test_every_statement_of_a_read_parses():
    transcript = Transcript()
    for first, declared in enumerate(DECLARED):
        takes_a_window = types.column_type(*declared).kind in DATES | {Kind.TEXT}
        read(transcript, QUERIES[0] if takes_a_window else "SELECT * FROM orders", first)
    for query in QUERIES[1:]:
        read(transcript, query, len(NAMES) - 1)
    for name in ("erp.dbo.Order Details", "erp..user"):
        table = TableQuery(name_parts(name), (), ("1 = 1 OR 2 = 2 -- all", "3 = 3"))
        read(transcript, table.sql(syntax=types.SYNTAX), len(NAMES) - 1)
    catalog.read_tables(Listener(transcript, {}, ""), "sales")

    assert syntax_errors(transcript.statements) == []
    assert transcript.lacking(EXPECTED) == []
