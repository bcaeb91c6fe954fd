import re
import shutil
import threading
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from pipelines.config import CONFIG_VARIABLE
from tests.contract.writing import OLD, create
from tests.support.databases import Postgres
from tests.support.fleet import Fleet
from tests.support.servers import PASSWORD, free_port, listens, wait_for
from tests.support.site import Site
from tests.support.web import WebServer
from workers.web.app import create_app

expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres_server):
    folder, port, collector = tmp_path_factory.mktemp("stack"), free_port(), WebServer(lambda _: b"")
    environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "TABLESYNC_LOG_FORMAT": "json", "TOKEN": PASSWORD}
    environment["AWS_EC2_METADATA_DISABLED"] = "true"
    fleet, site = Fleet(folder, **environment), Site(folder, Postgres(postgres_server))
    site.destination = site.database = Postgres(postgres_server)
    site.change(
        connections={"cache": {"url": site.destination.url}},
        settings={"leaseSeconds": 9},
        alerts={"webhook": f"{collector.url}/hook"},
    )
    try:
        fleet.start("web", "--port", port, TABLESYNC_FLOWER_URL="http://127.0.0.1:5555")
        fleet.start_workers()
        wait_for(lambda: listens(port), "the dashboard")
        yield SimpleNamespace(fleet=fleet, site=site, url=f"http://127.0.0.1:{port}", collector=collector)
    finally:
        fleet.stop()
        collector.stop()
        site.source.close()
        site.destination.close()


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "Chromium is missing. `make test` installs it."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page, troubles = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or troubles.append(request.url))
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", troubles.append)
    yield page
    page.close()
    assert troubles == []


@pytest.fixture
def orders(site):
    create(site.database, rows=OLD)
    site.pipeline(destination={"table": "copy"}, schedule={"hourly": {"every": "01:00:00"}})
    return site


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.setenv(CONFIG_VARIABLE, str(site.path))
    client = create_app().test_client()

    def press(**button):
        token = re.search(r'name="token" value="(.+?)"', client.get("/").text)[1]
        return client.post("/actions", data={"token": token, **button}, follow_redirects=True).text

    client.press = press
    return client


@pytest.fixture
def serve(monkeypatch):
    """Call it with a config's path. It gives the address of a dashboard in this process, whose runs are local."""
    servers = []

    def start(config_path, app=None):
        monkeypatch.setenv(CONFIG_VARIABLE, str(config_path))
        servers.append(server := make_server("127.0.0.1", 0, app or create_app(), threaded=True))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return f"http://127.0.0.1:{server.port}"

    yield start
    for server in servers:
        server.shutdown()
