"""The units of examples/systemd, started and stopped as their settings tell systemd to."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from pipelines.errors import ConfigError
from pipelines.monitoring.reports import history
from tasks import broker
from tests.support.commands import TABLESYNC, Command
from tests.support.gate import Gate, fill_orders, same_rows
from tests.support.project import Project
from tests.support.servers import RedisServer, free_port, listens, wait_for

UNITS = Path(__file__).parent.parent.parent / "examples/systemd"
INSTALLED = "/opt/tablesync/bin/tablesync"


def settings_in(path):
    settings = defaultdict(list)
    for line in path.read_text().splitlines():
        if "=" in line and not line.startswith("#"):
            key, _, value = line.partition("=")
            settings[key].append(value)
    return settings


class Service:
    """The folder stands for /etc/tablesync. Only the program's path and the ports differ from the unit's."""

    def __init__(self, name, folder, redis_url, web_port):
        self._unit = settings_in(UNITS / f"tablesync-{name}.service")
        credentials, self._log = folder / f"credentials-{name}", folder / f"{name}.log"
        credentials.mkdir(exist_ok=True)
        for credential in self._unit["LoadCredential"]:
            label, path = credential.replace("/etc/tablesync", str(folder)).split(":")
            shutil.copy(path, credentials / label)
        shared = settings_in(UNITS / Path(*self._unit["EnvironmentFile"]).name)
        variables = {key: value.replace("/etc/tablesync", str(folder)) for key, [value] in shared.items()}
        variables |= {broker.URL_VARIABLE: redis_url, "CREDENTIALS_DIRECTORY": str(credentials)}
        program, *arguments = shlex.split(self._unit["ExecStart"][0].replace("8765", str(web_port)))
        assert program == INSTALLED
        with self._log.open("a") as log:
            self.command = Command("/", *arguments, log=log, **variables)

    def begin_to_stop(self):
        send = os.kill if self._unit["KillMode"] == ["mixed"] else os.killpg
        send(self.command.process.pid, signal.SIGTERM)

    def logged(self):
        return [json.loads(line)["message"] for line in self._log.read_text().splitlines()]


@pytest.mark.slow
def test_the_units_sync_on_schedule_and_a_restart_loses_no_chunk(tmp_path, new_database):
    project = Project(tmp_path, new_database("postgresql"), new_database("postgresql"))
    fill_orders(project.source, 40)
    gate, port = Gate(tmp_path), free_port()
    project.pipeline(
        chunking={"column": "id", "rows": 10}, transformers=[gate.transformer], schedule={"mass": {"cron": "0 2 1 1 *"}}
    )
    config = project.loaded()
    (tmp_path / "secrets").mkdir()
    for connection, secret in (("erp", "erp_password"), ("cache", "reports_password")):
        url = project.config["connections"][connection]["url"]
        password = urlsplit(url).password
        (tmp_path / "secrets" / secret).write_text(f"{password}\n")
        url = url.replace(f":{password}@", f":${{file:$CREDENTIALS_DIRECTORY/{secret}}}@")
        assert secret in url
        project.change(connections={connection: {"url": url}})

    with ExitStack() as running:
        redis = RedisServer()
        running.callback(redis.stop)

        def start(name):
            service = Service(name, tmp_path, redis.url, port)
            running.callback(service.command.kill)
            return service

        worker, beat, web = map(start, ("worker", "beat", "web"))
        gate.wait_for(2)
        worker.begin_to_stop()
        with pytest.raises(subprocess.TimeoutExpired):
            worker.command.process.wait(2)
        gate.open()
        worker.command.end()
        worker = start("worker")
        wait_for(lambda: history(config, ["Orders"], 1)[0].status == "succeeded" and listens(port), "the run's end")
        assert httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False, timeout=30).json()["status"] == "ok"
        for service in (worker, beat, web):
            service.begin_to_stop()
        for service in (worker, beat, web):
            service.command.end()
            assert service.logged()
    assert gate.first_ids() == [1, 11, 21, 31]
    assert same_rows(project)


def test_a_credential_outside_systemd_names_the_variable_that_is_not_set(project, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    project.change(connections={"erp": {"url": "${file:$CREDENTIALS_DIRECTORY/url}"}})
    with pytest.raises(ConfigError, match=r"\$CREDENTIALS_DIRECTORY/url, which does not exist"):
        project.loaded().url("erp")


@pytest.mark.slow
def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for unit in UNITS.glob("*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace(INSTALLED, TABLESYNC))
    units = sorted(tmp_path.glob("*.service"))
    assert len(units) == 3
    checked = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    # It only warns of a setting that it does not know, and also reports on the machine's own units.
    assert (checked.returncode, [line for line in checked.stderr.splitlines() if "tablesync" in line]) == (0, [])
