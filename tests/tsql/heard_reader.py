"""A SQL Server reader on a scripted driver, whose result has a column of every type."""

from collections import namedtuple
from contextlib import contextmanager

from pipelines.engines.dbapi.reader import Result
from pipelines.engines.mssql import types
from pipelines.engines.mssql.reader import MssqlReader, field_of
from tests.tsql.orders import DECLARED

NAMES = [f"{declared[0]} ]{number}" for number, declared in enumerate(DECLARED)]
Described = namedtuple(
    "Described", "name system_type_name max_length precision scale is_nullable is_hidden collation_name"
)


class HeardReader(MssqlReader):
    """Every result has a column of each type, the first of them the one that a window is compared with."""

    transcript, first = None, 0

    @contextmanager
    def _execute(self, statement):
        self.transcript.note(statement.text)
        order = [self.first, *(number for number in range(len(NAMES)) if number != self.first)]
        rows = []
        if "tablesync_query" in statement.arguments:
            declared = statement.arguments["tablesync_declared"]
            self.transcript.note(f"DECLARE {declared or '@none int'};\n{statement.arguments['tablesync_query']}")
            rows = [
                Described(NAMES[number], *DECLARED[number], number > 0, 0, "Latin1_General_CI_AS") for number in order
            ]
        fields = [field_of(NAMES[number], types.column_type(*DECLARED[number]), True) for number in order]
        if rows:
            fields = [field_of(name, types.column_type("nvarchar", 256, 0, 0), True) for name in Described._fields]
        yield Result(fields, lambda _: [rows.pop(0)] if rows else [], lambda: None)
