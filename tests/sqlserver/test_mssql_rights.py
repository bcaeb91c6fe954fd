"""The grants script, and what `check --connect` tells a DBA."""

import re
from contextlib import closing

import pytest
from sqlalchemy.engine import make_url

from pipelines.operations.preview import review_destination
from tests.contract.writing import NEW, OLD, create, rows_of
from tests.support.mssql import GRANTS
from tests.support.servers import PASSWORD


@pytest.fixture
def login(project, source, destination):
    """A login with the rights of the grants script, through which the project now connects."""
    create(source, rows=NEW)
    create(destination, rows=OLD)
    name = f"sync_{destination.name}"
    destination.run(f"CREATE LOGIN {name} WITH PASSWORD = '{PASSWORD}'")
    destination.script(GRANTS.read_text().replace("LOGIN tablesync", f"LOGIN {name}"))
    url = make_url(destination.url).set(username=name, password=PASSWORD).render_as_string(hide_password=False)
    project.change(connections={"cache": {"url": url, "ledgerSchema": "tablesync", "stagingSchema": "tablesync"}})
    project.pipeline(chunking={"rows": 2}, syncModes={"mass": {"reIndex": True}})
    yield name
    with closing(destination.server.connect()) as admin:
        for (number,) in admin.execute(
            "SELECT session_id FROM sys.dm_exec_sessions WHERE login_name = ?", name
        ).fetchall():
            admin.execute(f"KILL {number}")
        admin.execute(f"DROP LOGIN {name}")


def findings(project, level):
    return [message for found, message in review_destination(project.loaded(), "cache") if found == level]


def test_an_owner_lacks_nothing_and_is_told_the_isolation(project):
    project.pipeline()

    assert findings(project, "error") == []
    assert "READ_COMMITTED_SNAPSHOT is on" in findings(project, "ok")[0]


@pytest.mark.usefixtures("login")
def test_the_grants_script_is_enough(project, destination):
    assert findings(project, "error") == []
    project.sync()
    project.sync("incremental")
    assert rows_of(destination) == NEW


@pytest.mark.usefixtures("login")
def test_a_missing_right_is_named_with_the_grant_that_fixes_it(project, destination):
    destination.run("REVOKE UPDATE, DELETE ON dbo.orders FROM tablesync")

    [missing] = findings(project, "error")
    destination.run(re.search("GRANT UPDATE, DELETE ON .*", missing)[0])
    assert findings(project, "error") == []
