"""MariaDB, or the MySQL whose programs are in TABLESYNC_TEST_MYSQL_BIN, or the server at a URL."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import ClassVar

from pymysql.constants import CLIENT
from sqlalchemy.engine import make_url

from pipelines.engines.mysql.connection import Connection
from tests.support.databases import Database, new_name, url_of
from tests.support.engines import MYSQL_BIN
from tests.support.servers import PASSWORD, free_port, wait_for

# For the tests' own sessions only, so that one text of SQL fills every engine. The product meets the server's mode.
_STANDARD_SQL = "STRICT_ALL_TABLES,ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT"


def _program(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    assert found, f"MariaDB's {name} is missing. `make test` installs it."
    return found


class _Process:
    """Its zone and its character set, latin1, are unusual on purpose: nothing may depend on them."""

    def __init__(self, *more_options):
        port = free_port()
        self.url = f"mysql://tester:{PASSWORD}@127.0.0.1:{port}"
        self._folder = folder = Path(tempfile.mkdtemp(prefix="tablesync-mysql-"))
        (folder / "data").mkdir()
        (folder / "login.sql").write_text(
            f"SET sql_log_bin = 0;\nFLUSH PRIVILEGES;\nCREATE USER tester@'%' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO tester@'%' WITH GRANT OPTION;\n"
        )
        options = [
            "--no-defaults",
            f"--datadir={folder}/data",
            f"--tmpdir={folder}",
            "--skip-name-resolve",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-flush-method=nosync",
        ]
        # MySQL has to know this when it makes its folder.
        options += [option for option in more_options if option.startswith("--lower-case")]
        # Root must say so. MariaDB's installer is not told: it would hand the system's PAM plugin to this user.
        user = f"--user={pwd.getpwuid(os.geteuid()).pw_name}"
        if MYSQL_BIN:
            program = Path(MYSQL_BIN) / "mysqld"
            assert program.exists(), f"TABLESYNC_TEST_MYSQL_BIN names {MYSQL_BIN}, which holds no mysqld."
            options += ["--mysqlx=OFF", "--innodb-redo-log-capacity=8M", "--sync-binlog=0"]
            install = [program, *options, "--skip-log-bin", user, "--initialize-insecure"]
        else:
            program = _program("mariadbd")
            options += ["--innodb-log-file-size=8M", "--debug-no-sync"]
            install = [_program("mariadb-install-db"), *options, "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        serving = [
            user,
            "--bind-address=127.0.0.1",
            f"--port={port}",
            f"--socket={folder}/socket",
            f"--init-file={folder}/login.sql",
            "--default-time-zone=+05:45",
            "--character-set-server=latin1",
            "--log-bin=binlog",
            "--binlog-format=ROW",
            "--server-id=1",
            *more_options,
        ]
        self._command = [program, *options, *serving]
        self._start()

    def _start(self, *more_options):
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen([*self._command, *more_options], stdout=log, stderr=log)
        self.pid = self._process.pid
        wait_for(self._answers, "MySQL or MariaDB")

    def restart(self, *more_options):
        self._process.terminate()
        self._process.wait()
        (self._folder / "login.sql").write_text("DO 0;\n")
        self._start(*more_options)

    def _answers(self):
        log = (self._folder / "log").read_text()
        assert self._process.poll() is None, log
        return "ready for connections" in log

    def stop(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)


class Server:
    def __init__(self, url, *options):
        self._own = None if url else _Process(*options)
        self._url = make_url(url or self._own.url)
        self.port, self.pid = self._url.port, self._own and self._own.pid
        with self.connect() as connection:
            self.is_mariadb = "MariaDB" in connection.get_server_info()

    def connect(self, database=None, **more):
        return Connection(
            **self._url.translate_connect_args(username="user", database=None),
            database=database,
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            sql_mode=_STANDARD_SQL,
            init_command="SET time_zone = '+00:00'",
            **more,
        )

    def url(self, database):
        return url_of(self._url, database)

    def restart(self, *options):
        """The options last until the next restart."""
        self._own.restart(*options)
        self.pid = self._own.pid

    def new_database(self, folder):
        return MySql(self)

    def stop(self):
        if self._own:
            self._own.stop()


class MySql(Database):
    engine = "mysql"
    type_names: ClassVar = {
        "timestamptz": "timestamp(6) NULL",
        "timestamp(0)": "datetime(0)",
        "timestamp": "datetime(6)",
        "time": "time(6)",
        "real": "float",
        "bytea": "longblob",
    }

    def __init__(self, server):
        self.server, self.name = server, new_name()
        self.url = server.url(self.name)
        self._connection = server.connect()
        self.run(f"CREATE DATABASE {self.name} CHARACTER SET utf8mb4")
        self._connection.select_db(self.name)

    def run(self, sql, **values):
        """One statement with :name parameters, or several with none."""
        # The tests' shop has a table whose name is a reserved word here.
        sql = re.sub(r"\b(TABLE|INTO|FROM|UPDATE) lines\b", r"\1 `lines`", sql)
        if values:
            sql = re.sub(rf":({'|'.join(values)})\b", r"%(\1)s", sql.replace("%", "%%"))
        with self._connection.cursor() as cursor:
            cursor.execute(self.respelled(sql), values or None)
            return list(cursor.fetchall())

    script = run

    def tables(self):
        return sorted(name for name, _ in self.run("SHOW FULL TABLES WHERE Table_type = 'BASE TABLE'"))

    def close(self):
        self.run(f"DROP DATABASE {self.name}")
        self.disconnect()

    def disconnect(self):
        self._connection.close()
