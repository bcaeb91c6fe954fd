"""A newcomer's usual mistakes get a cause and a remedy, and never a name from the reference's config."""

import json
import re
from contextlib import nullcontext
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pipelines.config import CONFIG_VARIABLE
from pipelines.config.loader import load_config
from pipelines.monitoring.alerts import send_alerts
from tasks import broker
from tasks.background import Alerter, Sweeper
from tests.support.commands import ForkedCommand, tablesync
from tests.support.marks import slow_except
from tests.support.servers import free_port
from workers.cli import app
from workers.cli.commands import SUBCOMMANDS
from workers.web.app import create_app

ROOT = Path(__file__).parent.parent.parent
# The option --jde, the example's folder and hosts such as jde-north are about JD Edwards, and name no connection.
IMPLICIT = re.compile(r"(?i:lotfinder)|(?<![-/\w])(jde|cms)(?![\w.-])|__(JDE|CMS)\b")
SHOP, REPORTS = {"shop": {"url": "sqlite:///shop.db"}}, {"reports": {"url": "sqlite:///reports.db"}}
ORDERS = {"source": {"connection": "shop", "table": "orders"}, "destination": {"table": "orders"}}
FROM_A_FILE = ORDERS | {"source": {"connection": "files", "path": "orders.csv"}}
TO_REPORTS = ORDERS | {"destination": {"connection": "reports", "table": "orders"}}
CONFIGS = {
    "two connections": {"connections": SHOP | REPORTS, "pipelines": {"Orders": ORDERS}},
    "one connection": {"connections": SHOP, "pipelines": {"Orders": ORDERS}},
    "no connection": {"pipelines": {"Orders": FROM_A_FILE}},
    "an export": {
        "connections": SHOP | REPORTS,
        "storage": {"outbox": "outbox", "archive": "archive"},
        "pipelines": {"Orders": TO_REPORTS},
        "exports": {"Daily": {"table": "orders"}},
    },
}
INVALID_CONFIGS = [
    {"pipelines": {"Orders": ORDERS}},
    {"connections": SHOP, "pipelines": {"Orders": ORDERS | {"source": {"table": "orders"}}}},
    {"connections": SHOP, "pipelines": {"Orders": ORDERS | {"source": {"connection": "jd", "table": "orders"}}}},
]
COMMANDS = [
    *("check --connect", "health", "status --json", "history", "plan Orders", "plan Orders --ddl", "sync --all"),
    *("verify --all", "export --all", "migrate --sql", "files", "slots", "pause --all", "retry Orders"),
    *("cancel Orders", "rejects Orders", "baseline Orders --at 2026-01-01", "audit a 1", "discover shop --to x"),
]


def write(folder, config):
    (folder / "pipelines.json").write_text(json.dumps(config))
    return folder / "pipelines.json"


def printed(folder, line):
    """Gives the output whatever the exit code is."""
    ended = ForkedCommand(folder, *line.split()).end(code=None)
    return ended.out + ended.err


@pytest.mark.slow
@pytest.mark.parametrize("config", ["two connections", "no connection", "an export"])
def test_no_command_names_an_implicit_connection(tmp_path, config):
    write(tmp_path, CONFIGS[config])
    outputs = {line: printed(tmp_path, line) for line in COMMANDS}
    assert "settings.defaultDestination: is needed" in outputs["health"]
    assert {line: output for line, output in outputs.items() if IMPLICIT.search(output)} == {}


@pytest.mark.parametrize("config", slow_except(CONFIGS, "two connections"))
def test_no_page_log_or_alert_names_an_implicit_connection(tmp_path, monkeypatch, caplog, web, config):
    hook = web(lambda _: {})
    path = write(tmp_path, CONFIGS[config] | {"alerts": {"webhook": hook.url}})
    monkeypatch.setenv(CONFIG_VARIABLE, str(path))
    monkeypatch.setattr(broker, "take_turn", lambda *_: True)
    loaded, client = load_config(), create_app().test_client()
    pages = ["/", "/table?name=Orders", "/run?id=1", "/files", "/audit", "/activity", "/health", "/metrics"]
    texts = [client.get(page).text for page in pages]
    send_alerts(loaded, Alerter().swap)
    Sweeper("worker")._sweep(loaded, loaded.settings.default_destination)
    for text in (texts[0], hook.requests[0].body.decode(), caplog.text, printed(tmp_path, "check --connect")):
        assert "settings.defaultDestination: is needed" in text
        texts.append(text)
    assert [text for text in texts if IMPLICIT.search(text)] == []


@pytest.mark.parametrize("config", INVALID_CONFIGS)
def test_no_config_error_names_an_implicit_connection(tmp_path, config):
    write(tmp_path, config)
    problem = tablesync(tmp_path, "check", code=2).err
    assert "source.connection" in problem
    assert not IMPLICIT.search(problem)


def test_a_source_that_happens_to_be_named_jde_does_not_bring_lotfinder(tmp_path):
    orders = ORDERS | {"source": {"connection": "jde", "table": "orders"}}
    write(tmp_path, {"connections": {"jde": SHOP["shop"]}, "pipelines": {"Orders": orders}})
    assert tablesync(tmp_path, "sync", "Orders", code=2).err.endswith("write to. Add that one to connections.\n")
    write(tmp_path, {"pipelines": {"Orders": orders}})
    assert "TABLESYNC_CONNECTIONS__LOTFINDER" in tablesync(tmp_path, "sync", "Orders", code=2).err


def test_only_the_config_reference_and_the_jde_example_name_the_implicit_connections():
    files = [*ROOT.glob("docs/**/*.*"), *ROOT.glob("examples/*/*.*"), *ROOT.glob("workers/web/**/*.html")]
    files += [ROOT / name for name in ("README.md", ".env.example", "docker-compose.yml", "Dockerfile")]
    naming = [path for path in files if path.suffix != ".png" and IMPLICIT.search(path.read_text())]
    assert [path for path in naming if path.parent.name != "jde"] == [ROOT / "docs/reference/config.md"]


def test_no_help_text_names_an_implicit_connection(monkeypatch):
    monkeypatch.setenv("TABLESYNC_LOG_FORMAT", "text")
    monkeypatch.setattr("workers.cli.commands.loading", nullcontext)
    for command in [[], *([name] for name in SUBCOMMANDS)]:
        text = CliRunner().invoke(app, [*command, "-h"]).output
        assert "Options:" in text
        assert not IMPLICIT.search(text)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("status", "Run tablesync in the config's folder, or name the file with --config"),
        ("--config . check", "which is a folder. Name a file in it."),
        ("sync Orders --config a.json", "--config goes before the command: tablesync --config ... sync"),
        ("init", 'There is no command "init". `tablesync discover` writes a first config.'),
        ("synk", "Did you mean 'sync'?"),
    ],
)
def test_a_mistake_on_the_command_line_is_given_its_remedy(tmp_path, line, said):
    assert said in tablesync(tmp_path, *line.split(), code=2).err


@pytest.mark.parametrize(
    ("scheme", "said"),
    [("postgresql", "refused. Check the URL, and that the server is running.\n"), ("oracle", "DPY-6005")],
)
def test_a_server_that_is_down_is_reported_once(tmp_path, scheme, said):
    connections = {"shop": {"url": f"{scheme}://sync:secret@127.0.0.1:{free_port()}/shop"}} | REPORTS
    by_checksum = TO_REPORTS["source"] | {"changes": {"type": "checksum"}}
    destinations = {name: {"connection": "reports", "table": name, "matchColumns": ["id"]} for name in "ABC"}
    pipelines = {name: {"source": by_checksum, "destination": to} for name, to in destinations.items()}
    (tmp_path / "orders.csv").write_text("id\n1\n")
    pipelines["File"] = TO_REPORTS | {"source": FROM_A_FILE["source"]}
    write(tmp_path, {"connections": connections, "pipelines": pipelines})
    ended = tablesync(tmp_path, "check", "--connect", code=2)
    assert ended.err.count(said) == 1
    assert 'error: shop: until it works, "B", "C" cannot be tested.' in ended.err
    assert "File: orders will be created with 1 column." in ended.out


def test_a_pipelines_own_fault_leaves_the_others_of_its_source_tested(project):
    project.pipeline(query="SELECT * FROM gone")
    project.pipeline("Later")
    assert "Later: later will be created" in tablesync(project.folder, "check", "--connect", code=2).out


def test_full_is_another_name_for_mass(project):
    project.sync()
    assert tablesync(project.folder, "sync", "Orders", "--mode", "full", "--json").objects[0]["mode"] == "mass"


def test_up_refuses_a_redis_url_that_cannot_be_read_in_the_logs_format(project):
    ended = tablesync(project.folder, "--log-format", "json", "up", code=2, **{broker.URL_VARIABLE: "redis-server"})
    assert json.loads(ended.err)["message"].startswith(f"{broker.URL_VARIABLE} should look like redis://")
