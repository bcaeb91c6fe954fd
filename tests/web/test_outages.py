"""What the pages say when a real PostgreSQL hangs or is down, the config is broken, or the dashboard has restarted."""

import os
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from pipelines.ledger import deadline
from tests.support.servers import PostgresServer, wait_for
from tests.support.site import on_sqlite
from workers.web.access import Access
from workers.web.app import create_app

pytestmark = on_sqlite


@pytest.fixture
def remote(orders):
    """A server of the test's own, with the table Remote. Orders is in another destination."""
    server = PostgresServer()
    orders.config["connections"] = {"far": {"url": server.url("postgres")}} | orders.config["connections"]
    orders.pipeline("Remote", destination={"connection": "far"})
    server.runs = {name: orders.sync("mass", name).run_id for name in ("Remote", "Orders")}
    yield server
    server.stop()


@contextmanager
def frozen(server):
    with server.connect() as connection:
        processes = [pid for (pid,) in connection.run("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")]
    processes.append(int((server.data / "postmaster.pid").read_text().split()[0]))
    try:
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in processes:
            os.kill(pid, signal.SIGCONT)


def assert_only_remote_is_unreadable(client, server, cause):
    for path in (
        "/",
        "/table?name=Remote",
        f"/run?id={server.runs['Remote']}",
        "/files",
        "/audit",
        "/rejects?name=Remote",
    ):
        text = client.get(path).text
        assert cause in text, path
        assert not any(claim in text for claim in ("no runs", "no files", "no such files", "no events", "pruned")), path
    for path in ("/", "/table?name=Orders", f"/run?id={server.runs['Orders']}"):
        answer = client.get(path)
        assert (answer.status_code, server.runs["Orders"] in answer.text) == (200, True), path
    assert client.get("/health").status_code == 503


@pytest.mark.slow
def test_a_database_that_hangs_is_named_and_stalls_no_other(remote, client, monkeypatch):
    monkeypatch.setattr(deadline, "ANSWER_SECONDS", 1)
    assert client.get("/health").status_code == 200
    with frozen(remote):
        assert_only_remote_is_unreadable(client, remote, "far: the database has not answered for")
    wait_for(lambda: client.get("/health").status_code == 200, "the recovery")


@pytest.mark.slow
def test_a_database_that_is_down_is_named_and_its_page_recovers_by_itself(remote, orders, client, serve, browser):
    remote.crash()
    client.get("/")
    assert_only_remote_is_unreadable(client, remote, "refused")
    viewer = create_app(access=Access(viewers=["vera:v"])).test_client()
    for path in ("/", "/table?name=Remote", f"/run?id={remote.runs['Remote']}", "/files", "/activity"):
        assert "refused" in viewer.get(path, auth=("vera", "v")).text, path
    with browser.new_page() as page:
        page.goto(f"{serve(orders.path)}/run?id={remote.runs['Remote']}")
        expect(page.locator("#cause")).to_contain_text("refused")
        remote.start()
        expect(page.locator("h1")).to_contain_text("succeeded")


def test_every_page_says_that_the_config_is_broken(orders, client):
    client.get("/")
    orders.path.write_text("{")
    for path in ("/", "/table?name=Orders", "/files"):
        assert "last good" in client.get(path).text, path
    orders.save()
    assert "last good" not in client.get("/files").text


def test_a_form_from_before_a_restart_leads_back_to_its_page(orders, client):
    form, page = {"token": "old", "sync": "Orders"}, "http://localhost/table?name=Orders"
    answer = client.post("/actions", data=form, headers={"Referer": page})
    assert (answer.status_code, "restart" in answer.text, f'href="{page}">Back' in answer.text) == (403, True, True)
    assert "elsewhere" not in client.post("/actions", data=form, headers={"Referer": "http://elsewhere.test/"}).text
