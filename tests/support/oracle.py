"""A stand-in that speaks Oracle's protocol, or the Oracle at a URL. Each database is a user of its own."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import ClassVar

import oracledb
from sqlalchemy.engine import make_url

from pipelines.engines.oracle.connection import Address
from tests.support.databases import Database, new_name
from tests.support.servers import PASSWORD, PostgresServer, free_port, wait_for

_RIGHTS = "CREATE SESSION, CREATE TABLE, CREATE VIEW, CREATE SYNONYM, CREATE PROCEDURE, UNLIMITED TABLESPACE"
BIND_TYPES = {datetime: oracledb.DB_TYPE_TIMESTAMP, float: oracledb.DB_TYPE_BINARY_DOUBLE}


class Mirror:
    def __init__(self, *more_options):
        # Only the system's PostgreSQL has the extension orafce.
        self._postgres, port = PostgresServer(of_the_system=True), free_port()
        self.url = f"oracle://tester:{PASSWORD}@127.0.0.1:{port}/?service_name=erp"
        self._log = Path(tempfile.mkdtemp(prefix="tablesync-oracle-")) / "log"
        options = ["--host=127.0.0.1", f"--port={port}", "--failed-login-attempts=0", *more_options]
        launcher = Path(__file__).with_name("oracle_mirror.py")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", launcher, *options, "postgres", self._postgres.url("postgres")],
                env={**os.environ, "MIRROR_USERS": f"tester:{PASSWORD}"},
                stdout=log,
                stderr=log,
            )
        self.pid = self._process.pid
        wait_for(self._answers, "the Oracle stand-in")

    def _answers(self):
        log = self._log.read_text()
        assert self._process.poll() is None, log
        return "listening" in log

    def end_sessions(self):
        """Those of every user. The mirror does not stop a query whose client has left."""
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        with self._postgres.connect() as admin:
            # Without a time limit in milliseconds, it returns before the session has ended.
            admin.run(f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {others}")

    def stop(self):
        self._process.kill()
        self._process.wait()
        self._postgres.stop()
        self._log.unlink()
        self._log.parent.rmdir()


class Server:
    """The login of a URL must be able to create and drop users, and to end their sessions."""

    def __init__(self, url):
        self.stand_in = None if url else Mirror()
        self.url = make_url(url or self.stand_in.url)

    def connect(self, url=None):
        return Address.of("tests", url or self.url, Path.cwd()).connect()

    def new_database(self, folder):
        return Oracle(self)

    def end_sessions(self, name):
        if self.stand_in:
            self.stand_in.end_sessions()
            return
        with self.connect() as admin, admin.cursor() as cursor:
            sessions = "SELECT sid || ',' || serial# FROM v$session WHERE username = :name"

            def all_ended():
                left = cursor.execute(sessions, name=name).fetchall()
                for (session,) in left:
                    with suppress(oracledb.DatabaseError):  # it is ending already
                        cursor.execute(f"ALTER SYSTEM KILL SESSION '{session}' IMMEDIATE")
                return not left

            wait_for(all_ended, f"the sessions of {name} to end")

    def drop_user(self, name):
        """The stand-in's users go with the stand-in."""
        self.end_sessions(name)
        if not self.stand_in:
            with self.connect() as admin, admin.cursor() as cursor:
                cursor.execute(f"DROP USER {name} CASCADE")

    def stop(self):
        if self.stand_in:
            self.stand_in.stop()


def _exactly(cursor, column):
    if column.type is oracledb.DB_TYPE_NUMBER:
        return cursor.var(Decimal, arraysize=cursor.arraysize)
    return None


class Oracle(Database):
    engine = "oracle"
    type_names: ClassVar = {
        "smallint": "number(5)",
        "integer": "number(10)",
        "bigint": "number(19)",
        "numeric": "number",
        "real": "binary_float",
        "double precision": "binary_double",
        "text": "varchar2(4000)",
        "varchar": "varchar2",
        "bytea": "blob",
        "timestamptz": "timestamp with time zone",
    }

    def __init__(self, server):
        self.server, self.name = server, new_name().upper()
        with server.connect() as admin, admin.cursor() as cursor:
            cursor.execute(f'CREATE USER {self.name} IDENTIFIED BY "{PASSWORD}"')
            cursor.execute(f"GRANT {_RIGHTS} TO {self.name}")
        login = server.url.set(username=self.name, password=PASSWORD)
        self.url = login.render_as_string(hide_password=False)
        self.connection = server.connect(login)
        self.connection.autocommit = True
        self.connection.outputtypehandler = _exactly

    def run(self, sql, **values):
        """One statement with :name parameters."""
        for name, value in values.items():
            if isinstance(value, datetime) and value.tzinfo:
                # The driver would drop the offset.
                values[name] = value.isoformat(" ", "microseconds")
                sql = re.sub(rf":{name}\b", f"TO_TIMESTAMP_TZ(:{name}, 'YYYY-MM-DD HH24:MI:SS.FFTZH:TZM')", sql)
        with self.connection.cursor() as cursor:
            types = {name: BIND_TYPES[type(value)] for name, value in values.items() if type(value) in BIND_TYPES}
            cursor.setinputsizes(**types)
            cursor.execute(self.respelled(sql), values, fetch_lobs=False)
            return cursor.fetchall() if cursor.description else []

    def script(self, sql):
        """Statements that end in semicolons, so no PL/SQL."""
        for statement in re.findall(r"(?:'[^']*'|[^';])+", sql):
            if statement.strip():
                self.run(statement.strip())

    def tables(self):
        return [name.lower() for (name,) in self.run("SELECT table_name FROM user_tables ORDER BY 1")]

    def close(self):
        with suppress(oracledb.Error):  # a test may have ended its session
            self.connection.close()
        self.server.drop_user(self.name)
