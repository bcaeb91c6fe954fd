"""Workers, beat and the dashboard outlive the password that they started with."""

import httpx
import pytest

from tests.support.commands import Command
from tests.support.fleet import Fleet
from tests.support.gate import same_rows
from tests.support.rotation import RotatedRole
from tests.support.servers import free_port, listens, wait_for

EVERY_RIGHT = {"commands": ["+@all"], "keys": ["*"], "channels": ["*"]}


@pytest.mark.slow
def test_a_password_is_rotated_in_the_middle_of_a_run(fleet, project, gate):
    role = RotatedRole(fleet.folder, project.destination)
    urls = {"erp": {"url": role.url(project.source)}, "cache": {"url": role.url(project.destination)}}
    project.change(connections=urls)
    sync = fleet.command("sync", "Orders", "--mode", "mass", "--json")
    gate.wait_for(2)
    role.rotate()
    gate.open()

    [run] = sync.end().objects
    assert (run["status"], run["rowsInserted"]) == ("succeeded", 40)
    assert gate.first_ids() == [1, 11, 21, 31]
    assert same_rows(project)

    role.rotate()
    [run] = fleet.command("sync", "Orders", "--json").end().objects
    assert (run["status"], run["mode"]) == ("succeeded", "incremental")
    ledger = [project.destination.run(f"SELECT * FROM tablesync_{table}") for table in ("runs", "jobs")]
    results = [fleet.redis.client.get(key) for key in fleet.redis.client.keys("celery-task-meta-*")]
    assert not role.is_shown_in(f"{fleet.log()} {ledger} {results}")


@pytest.mark.slow
def test_beat_and_the_dashboard_go_on_after_a_rotation(fleet, project, gate):
    gate.open()
    role, port = RotatedRole(fleet.folder, project.destination), free_port()
    urls = {"erp": {"url": role.url(project.source)}, "cache": {"url": role.url(project.destination)}}
    project.change(connections=urls, defaults={"schedule": {"hourly": {"every": "00:00:02"}}})
    (fleet.folder / "login").write_text("viewer:p@:/%#\n")
    services = [fleet.start("beat"), fleet.start("web", "--port", port, TABLESYNC_WEB_LOGIN="${file:login}")]
    try:
        wait_for(lambda: listens(port) and "orders" in project.destination.tables(), "the dashboard and a load")
        for note in ("before", "after"):
            project.source.run(f"UPDATE orders SET note = '{note}'")
            wait_for(lambda: same_rows(project), "a scheduled load")
            page = httpx.get(f"http://127.0.0.1:{port}/", auth=("viewer", "p@:/%#"), timeout=30)
            assert (page.status_code, "Orders" in page.text, "unreachable" in page.text) == (200, True, False)
            assert not role.is_shown_in(page.text + fleet.log())
            role.rotate()
    finally:
        for service in services:
            service.kill()
        fleet.redis.client.delete("tablesync:slots:handled")


@pytest.mark.slow
def test_the_password_of_redis_may_be_in_a_file(tmp_path):
    password = "s3cret@:/%#-of-redis"
    (tmp_path / "password").write_text(f"{password}\n")
    fleet = Fleet(tmp_path)
    try:
        fleet.redis.client.acl_setuser("sync", enabled=True, passwords=[f"+{password}"], **EVERY_RIGHT)
        url = fleet.redis.url.replace("//", "//sync:${file:password}@")
        with (tmp_path / "services.log").open("w") as log:
            worker = Command(tmp_path, "worker", "--concurrency", 1, log=log, TABLESYNC_REDIS_URL=url)
        try:
            wait_for(lambda: fleet.celery.control.ping(limit=1), "the worker")
            assert "sync" in {client["user"] for client in fleet.redis.client.client_list()}
        finally:
            worker.kill()
        assert "s3cret" not in fleet.log()
    finally:
        fleet.stop()
