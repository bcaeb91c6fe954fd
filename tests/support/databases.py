"""An empty database of each engine, behind one small interface."""

import re
import sqlite3
import uuid
from typing import ClassVar

from tests.support.link import Link, hang_up


def new_name():
    return f"test_{uuid.uuid4().hex[:12]}"


def url_of(server_url, database):
    return server_url.set(database=database).render_as_string(hide_password=False)


class Database:
    """Has `engine`, `url`, `run(sql, **values)` with :name parameters, `script(sql)`, `tables()` and `close()`.

    Tests declare columns with PostgreSQL's types, and an engine lists those that it names otherwise.
    """

    type_names: ClassVar[dict[str, str]] = {}

    def respelled(self, sql):
        if not self.type_names or not re.match(r"\s*(CREATE|ALTER) TABLE", sql):
            return sql
        types = "|".join(sorted(map(re.escape, self.type_names), key=len, reverse=True))
        return re.sub(rf"(?<= )({types})(?!\w)", lambda found: self.type_names[found[1]], sql)

    def one(self, sql, **values):
        [(value,)] = self.run(sql, **values)
        return value

    def end_leases(self):
        """In place of waiting for them to end."""
        self.run("UPDATE tablesync_heartbeats SET expires_at = '2001-01-01 00:00:00.000000'")

    def staging_tables(self):
        return [name for name in self.tables() if name.startswith("tablesync_stage")]


class Postgres(Database):
    engine = "postgresql"

    def __init__(self, server):
        self.server, self.name = server, new_name()
        with server.connect() as admin:
            admin.run(f"CREATE DATABASE {self.name}")
        self.url = server.url(self.name)
        self._connect()

    def reconnect(self):
        hang_up(self._connection)
        self._connect()

    def _connect(self):
        self._connection = self.server.connect(self.name)
        # pg8000 cannot read an offset with seconds, which old instants have in other zones.
        self._connection.run("SET TIME ZONE 'UTC'")

    def run(self, sql, **values):
        """One statement with :name parameters, or several with none."""
        return [tuple(row) for row in self._connection.run(sql, **values) or ()]

    script = run

    def tables(self):
        own = "schemaname NOT IN ('pg_catalog', 'information_schema')"
        return [name for (name,) in self.run(f"SELECT tablename FROM pg_tables WHERE {own} ORDER BY 1")]

    def reopened(self):
        """For another thread."""
        return Link(self.server, self.name)

    def close(self):
        hang_up(self._connection)
        with self.server.connect() as admin:
            # The slots go with their database, but FORCE does not end a session that is using one.
            users = "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE database = :name"
            admin.run(users, name=self.name)
            admin.run(f"DROP DATABASE {self.name} WITH (FORCE)")


class Sqlite(Database):
    engine = "sqlite"
    type_names: ClassVar = {"bytea": "blob"}

    def __init__(self, folder, name=None):
        self.path = folder / (name or f"{uuid.uuid4().hex[:12]}.db")
        self.url = f"sqlite:///{self.path}"
        self._connection = sqlite3.connect(self.path, isolation_level=None, timeout=30)
        self._connection.execute("PRAGMA journal_mode = WAL")

    def run(self, sql, **values):
        return self._connection.execute(self.respelled(sql), values).fetchall()

    def script(self, sql):
        self._connection.executescript(sql)

    def tables(self):
        return [name for (name,) in self.run("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1")]

    def reopened(self):
        """For another thread."""
        return Sqlite(self.path.parent, self.path.name)

    def close(self):
        self._connection.close()
