"""The statements of `checks`, on a table with a column of every type."""

import pytest
from sqlalchemy.engine import make_url

from pipelines.common.codec import decode
from pipelines.config.checks import CheckConfig
from pipelines.destinations.checks import CheckedTable, Checks
from pipelines.engines.catalog import TableName
from pipelines.engines.mssql import ENGINE
from pipelines.errors import SyncError
from tests.tsql.orders import AWKWARD, COLUMNS, URL, session_on
from tests.tsql.parser import syntax_errors
from tests.tsql.transcript import Listener, Transcript

EVERY_COLUMN = [name for name, *_ in COLUMNS]
MOMENTS = ["date", "datetime", "smalldatetime", "datetime2", "datetimeoffset"]
CHECKS = [
    {"type": "notNull", "columns": EVERY_COLUMN},
    {"type": "unique", "columns": EVERY_COLUMN},
    {"type": "rowCount", "min": 1},
    {"type": "range", "columns": ["tinyint", "money", "real", "float", "decimal"], "min": "-1e-3", "max": 5},
    {"type": "range", "columns": MOMENTS, "min": "2000-01-01 08:00", "max": "9999-12-31"},
    {"type": "range", "column": "time", "max": "17:30"},
    {"type": "sql", "query": "WITH few AS (SELECT * FROM {table}) SELECT COUNT(*) FROM few ORDER BY 1; -- end"},
    {"type": "sql", "query": "SELECT * FROM {table} WHERE nvarchar LIKE '5%:x?' OPTION (MAXDOP 1)"},
]


class Streaming(Listener):
    """Gives two rows for a query that has no answer of its own."""

    def execute(self, statement, *values):
        super().execute(statement, *values)
        # A query that is only described is sent as a value.
        if "sp_describe" in statement:
            self._transcript.note(values[0])
        if self.description is None and statement.startswith(("SELECT", "WITH")):
            self.description, self._rows = [("",)], [(1,), (2,)]
        return self

    def fetchmany(self, count):
        rows, self._rows = self._rows[:count], self._rows[count:]
        return rows


def checks_on(transcript, tmp_path, configs):
    engine = ENGINE("cache", make_url(URL), tmp_path, 30)
    server = Streaming(transcript, {}, "libtdsodbc.so")
    session = session_on(server, engine, **{"security_predicates|foreign_key|edge_constraint": []})
    table = session.inspect(TableName("dbo", "Orders"))
    checked = CheckedTable(table, ("order", AWKWARD))
    return table, Checks(engine, session, decode(list[CheckConfig], configs), checked)


def test_the_statements_of_every_check_parse(tmp_path):
    transcript = Transcript()
    table, checks = checks_on(transcript, tmp_path, CHECKS)

    checks.validate()
    checks.validate([table])
    assert [result.count for result in checks.run()] == [2, 2, 0, 2, 2, 2, 2, 2]
    assert transcript.lacking([r'WITH "Orders" \(.*\), +few AS', "SELECT TOP 10", "Latin1_General_BIN2"]) == []
    assert syntax_errors(transcript.statements) == []


def test_a_second_statement_with_no_semicolon_is_not_sent(tmp_path):
    transcript = Transcript()
    _, checks = checks_on(transcript, tmp_path, [{"type": "sql", "query": "SELECT 1 WHERE 1 = 0 SET ROWCOUNT 1"}])

    with pytest.raises(SyncError, match="it has a second statement"):
        checks.run()
    assert transcript.lacking(["SET ROWCOUNT 1"])
