"""The SQL Server at TABLESYNC_TEST_MSSQL_URL. Its login must be allowed to create and drop databases."""

import re
import struct
from contextlib import closing, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import ClassVar

import pyodbc
from sqlalchemy.engine import make_url

from pipelines.common.sql_lexer import Sql, Syntax
from pipelines.engines.mssql import connection as connecting
from tests.support.databases import Database, new_name, url_of
from tests.support.servers import wait_for

GRANTS = Path(__file__).parents[2] / "examples/sqlserver/grants.sql"
_DATETIMEOFFSET = -155
_SYNTAX = Syntax(dollar_strings=False)


def _instant(data):
    *clock, nanoseconds, hours, minutes = struct.unpack("<6hI2h", data)
    return datetime(*clock, nanoseconds // 1000, timezone(timedelta(hours=hours, minutes=minutes)))


def _unicode_literals(sql):
    """Without the N, a literal passes through the database's code page."""
    strings = [token for token in Sql(sql, _SYNTAX).tokens if token.kind == "string" and not token.text.isascii()]
    for token in reversed(strings):
        sql = f"{sql[: token.start].removesuffix('N')}N{sql[token.start :]}"
    return sql


class Server:
    def __init__(self, url):
        self._url = make_url(url)

    def url(self, database):
        return url_of(self._url, database)

    def connect(self, database="master"):
        connection = connecting.MssqlServer("tests", make_url(self.url(database))).connect(autocommit=True)
        connection.add_output_converter(_DATETIMEOFFSET, lambda data: data and _instant(data))
        return connection

    def new_database(self, folder):
        return SqlServer(self)

    def stop(self):
        """The server is the user's."""


class SqlServer(Database):
    engine = "mssql"
    type_names: ClassVar = {
        # The tests index these, which max does not allow.
        "text PRIMARY KEY": "nvarchar(450) PRIMARY KEY",
        "status text": "status nvarchar(450)",
        "text": "nvarchar(max)",
        "varchar": "nvarchar",
        "timestamptz": "datetimeoffset(6)",
        "timestamp(0)": "datetime2(0)",
        "timestamp": "datetime2(6)",
        "time": "time(6)",
        "boolean": "bit",
        "bytea": "varbinary(max)",
        "uuid": "uniqueidentifier",
    }

    def __init__(self, server):
        self.server, self.name = server, new_name()
        self.url = server.url(self.name)
        with closing(server.connect()) as admin:
            admin.execute(f"CREATE DATABASE {self.name}")
            versioned = "SELECT is_read_committed_snapshot_on FROM sys.databases WHERE name = ?"
            if not admin.execute(versioned, self.name).fetchval():
                admin.execute(f"ALTER DATABASE {self.name} SET READ_COMMITTED_SNAPSHOT ON")
        self._connection = server.connect(self.name)

    def run(self, sql, **values):
        """One statement with :name parameters, or several with none."""
        marker = rf":({'|'.join(values)})\b"
        arguments = [values[name] for name in re.findall(marker, sql)] if values else []
        text = _unicode_literals(self.respelled(re.sub(marker, "?", sql) if values else sql))
        rows = []
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(text, *arguments)
            while True:
                rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else rows
                if not cursor.nextset():
                    return rows

    def script(self, sql):
        for batch in re.split(r"(?m)^GO$", sql):
            if batch.strip():
                self.run(batch)

    def tables(self):
        return [name for (name,) in self.run("SELECT name FROM sys.tables ORDER BY name")]

    def close(self):
        self._connection.close()
        with closing(self.server.connect()) as admin:
            wait_for(lambda: self._dropped(admin), f"the sessions of {self.name} to end")

    def _dropped(self, admin):
        sessions = (
            "SELECT session_id FROM sys.dm_exec_sessions WHERE database_id = DB_ID(?) AND login_name = SUSER_NAME()"
        )
        for (number,) in admin.execute(sessions, self.name).fetchall():
            with suppress(pyodbc.Error):
                admin.execute(f"KILL {number}")
        with suppress(pyodbc.Error):
            admin.execute(f"DROP DATABASE {self.name}")
        return admin.execute("SELECT DB_ID(?)", self.name).fetchval() is None
