"""A password in a file changes while a process keeps running."""

import pytest

from pipelines.engines.registry import engine_for
from pipelines.ledger import ledger_for
from pipelines.operations.sync.fingerprint import fingerprint_of
from tests.support.gate import fill_orders, same_rows
from tests.support.project import Project
from tests.support.rotation import RenderedLogin, RotatedRole
from tests.support.servers import wait_for


@pytest.fixture
def project(tmp_path, new_database):
    database = new_database("postgresql")
    project = Project(tmp_path, new_database("postgresql"), database)
    role = project.role = RotatedRole(tmp_path, database)
    project.change(connections={"erp": {"url": role.url(project.source)}, "cache": {"url": role.url(database)}})
    project.pipeline()
    return project


def test_the_next_run_has_the_new_password_and_the_same_definition(project):
    fill_orders(project.source, 5)
    project.sync()
    config, old_sessions = project.loaded(), project.role.sessions()
    definition = fingerprint_of(config, config.pipelines["Orders"])
    assert old_sessions

    project.role.rotate()
    project.source.run("UPDATE orders SET id = 6 + id WHERE id = 5")
    project.sync()
    assert same_rows(project)
    assert fingerprint_of(config, config.pipelines["Orders"]) == definition
    wait_for(lambda: not old_sessions & project.role.sessions(), "the old pools to close", timeout=10)


def test_work_under_way_keeps_its_connection_and_opens_others_with_the_new_password(project):
    config = project.loaded()
    ledger, source = ledger_for(config, "cache"), engine_for(config, "erp")
    with ledger.transaction() as under_way:
        old_sessions = project.role.sessions()
        project.role.rotate()
        assert ledger.version() == 0
        assert source.tables(None) == []
        under_way.destination.sql.exec_driver_sql("CREATE TABLE committed (id int)")
    assert "committed" in project.destination.tables()
    wait_for(lambda: not old_sessions & project.role.sessions(), "the old connection to close", timeout=10)

    project.role.file.write_text("")
    assert ledger.version() == 0


def test_an_engine_in_use_never_moves_to_another_database(project):
    project.change(connections={"erp": {"url": "${file:url}"}})
    fill_orders(project.source, 1)
    (project.folder / "url").write_text(project.source.url)
    held = engine_for(project.loaded(), "erp")
    (project.folder / "url").write_text(project.destination.url)
    assert engine_for(project.loaded(), "erp").tables(None) == []
    assert len(held.tables(None)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["postgresql", "mysql", "odbc"])
def test_a_user_and_its_password_are_replaced_together(tmp_path, new_database, engine):
    project = Project(tmp_path, new_database(engine), new_database("sqlite"))
    login = RenderedLogin(tmp_path, project.source)
    project.change(connections={"erp": {"url": login.url}})
    project.pipeline()
    project.source.run("CREATE TABLE orders (id integer)")
    config = project.loaded()
    held, definition = engine_for(config, "erp"), fingerprint_of(config, config.pipelines["Orders"])
    for number in (1, 2):
        project.source.run(f"INSERT INTO orders VALUES ({number})")
        assert held.tables(None)
        project.sync()
        assert project.destination.one("SELECT count(*) FROM orders") == number
        login.rotate()
    assert fingerprint_of(config, config.pipelines["Orders"]) == definition

    (tmp_path / "password").write_text("a-wrong-password")
    assert "a-wrong-password" not in project.failure()
