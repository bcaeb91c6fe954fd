import gc
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from tests.support.engines import DESTINATIONS, Servers
from tests.support.marks import repeats
from tests.support.servers import free_port, listens, wait_for
from tests.support.site import Site
from tests.support.web import WebServer
from tests.tsql.ledger_statements import ledger_statements  # noqa: F401

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# Hypothesis also draws from the constants of whichever of our modules are imported by then, so a test's examples would
# depend on the tests that its process ran before. It has no setting for that, and this fails if the name goes.
pytest.MonkeyPatch().setattr("hypothesis.internal.conjecture.providers.is_local_module_file", lambda _: False)


def _group_of(item):
    """Tests of one group run in one process, so that a fleet or a costly server starts once."""
    if "fleet" in item.fixturenames:
        return f"fleet-{item.path.parent.name}"
    # The Oracle stand-in takes longer to start than any other server.
    if "oracle" in item.nodeid.partition("[")[2] or item.path.name.startswith("test_oracle"):
        return "oracle"
    return item.nodeid.partition("::")[0]


# Before the hooks that read these marks: pytest's own for -m, and xdist's.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The contract is half of the suite's time. Values differ between any two engines, so their tests stay whole.
    contract = [item for item in items if item.path.parent.name == "contract" and "values" not in item.path.name]
    for item in repeats(contract):
        item.add_marker(pytest.mark.slow)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group_of(item)))


def pytest_collection_finish():
    # The modules and the collected tests live to the end, so the garbage collector need not keep searching them.
    gc.freeze()
    # SQLAlchemy builds many short-lived objects, and the default would start a search after every 700.
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _own_environment():
    """The tests must never reach the broker or the databases of whoever runs them."""
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("TABLESYNC_", "FLOWER_", "CELERY_")):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def servers():
    started = Servers()
    yield started
    started.stop()


@pytest.fixture(scope="session")
def postgres_server(servers):
    return servers["postgresql"]


@pytest.fixture
def new_database(servers, tmp_path):
    """Call it with the name of an engine."""
    created = []

    def create(engine):
        created.append(servers[engine].new_database(tmp_path))
        return created[-1]

    yield create
    for database in created:
        database.close()


@pytest.fixture(params=DESTINATIONS)
def site(request, tmp_path, new_database):
    return Site(tmp_path, new_database(request.param))


@pytest.fixture
def web():
    """Call it with a function that answers requests."""
    started = []
    yield lambda answer, tls=None: started.append(WebServer(answer, tls)) or started[-1]
    for server in started:
        server.stop()


@pytest.fixture(scope="module")
def s3_endpoint():
    """The address of an S3 server on loopback: moto's, or the one at TEST_S3_URL."""
    if url := os.environ.get("TEST_S3_URL"):
        yield url
        return
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        wait_for(lambda: listens(port), "the S3 server")
        yield f"http://127.0.0.1:{port}"
        server.kill()
