"""The make targets and their set-up script, on a pretend machine whose programs only record their calls."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from sqlalchemy.engine import make_url

ROOT = Path(__file__).parent.parent
REAL = ("make", "sh", "dirname", "cat", "cksum", "grep", "tee", "rm", "env", "mkdir", "cp", "tail", "cut", "mktemp")
REAL += ("flock",)
TOOLS = "ruff mypy lint-imports pytest tablesync uv"
FOR_TESTS = ("redis-server", "mariadb-install-db", "isql", "odbcinst", "sqlite3", "git", "chromium", "promtool")
FOR_TESTS += ("pgbouncer", "ip", "systemd-analyze")
PYTHON = f"""
case "$*" in
    *version_info*) [ -z "$OLD_PYTHON" ] || [ "${{0##*/}}" != python3 ] ;;
    *ensurepip*) [ -z "$NO_VENV" ] ;;
    "-m venv"*)
        rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python
        echo "#!$(pwd -P)/.venv/bin/python" > .venv/bin/pip
        for tool in {TOOLS}; do cp "$RECORDER" .venv/bin/$tool; done ;;
esac
"""


class Machine:
    def __init__(self, folder):
        self.checkout, self.bin, self.log = folder / "my checkout", folder / "bin", folder / "calls"
        self.bin.mkdir()
        for name in ("scripts", ".ci", ".github"):
            shutil.copytree(ROOT / name, self.checkout / name)
        for name in ("Makefile", "pyproject.toml", "requirements.txt", "requirements-dev.txt"):
            shutil.copy(ROOT / name, self.checkout)
        for name in REAL:
            (self.bin / name).symlink_to(shutil.which(name))
        self.add("recorder", "apt-get")
        self.add("python3", then=PYTHON)
        self.add("id", then="echo 0")
        # Hides the real machine's PostgreSQL.
        self.add("ls", then="exit 2")

    def add(self, *names, then=""):
        record = 'call="${0##*/} $*"; echo "$call" >> "$LOG"; case "$call" in "${FAILING:-none}"*) exit 1 ;; esac'
        for name in names:
            (self.bin / name).write_text(f"#!/bin/sh\n{record}\n{then}\n")
            (self.bin / name).chmod(0o755)

    def run(self, *command, succeeds=True, **variables):
        self.log.write_text("")
        environment = {"PATH": str(self.bin), "LOG": str(self.log), "RECORDER": str(self.bin / "recorder"), **variables}
        done = subprocess.run(command, cwd=self.checkout, env=environment, capture_output=True, text=True, check=False)
        assert (done.returncode == 0) == succeeds, done.stderr
        return done.stderr

    def calls(self, *starts):
        return [line.strip() for line in self.log.read_text().splitlines() if line.startswith(starts)]

    def packages(self):
        return [name for call in self.calls("apt-get install") for name in call.split("Timeout=120")[1].split()]

    def locks(self):
        return re.findall(r"pip install .*--requirement (\S+) --editable \.$", self.log.read_text(), re.MULTILINE)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_demo_sets_up_a_bare_machine_and_starts(machine):
    machine.run("make", "demo", NO_VENV="1")
    assert machine.packages() == ["python3-venv", "redis-server"]
    assert machine.locks() == ["requirements.txt"]
    assert machine.calls("")[-1] == "tablesync demo"


def test_ci_sets_up_a_bare_machine_and_runs_every_check(machine):
    machine.run(".ci/run")
    assert machine.packages()
    assert machine.locks() == ["requirements-dev.txt"]
    checks = [call.split()[0] for call in machine.calls(*TOOLS.split())[1:]]
    assert checks == ["ruff", "ruff", "mypy", "lint-imports", "pytest"]


def test_a_machine_that_runs_the_suite_lacks_nothing(machine):
    """With this machine's real programs. It fails if a package does not bring what the script looks for."""
    (machine.bin / "ls").unlink()
    machine.run("scripts/setup.sh", "test", PATH=f"{machine.bin}{os.pathsep}{os.environ['PATH']}")
    assert machine.packages() == []


def test_each_missing_program_brings_packages_of_its_own(machine):
    programs = [*FOR_TESTS, "initdb", "docker"]
    machine.run("scripts/setup.sh", "test")
    for_a_bare_machine, one_by_one = machine.packages(), []
    for missing in programs:
        machine.add(*programs)
        (machine.bin / missing).unlink()
        machine.run("scripts/setup.sh", "test")
        assert machine.packages(), missing
        one_by_one += machine.packages()
    assert sorted(one_by_one) == sorted(for_a_bare_machine)


@pytest.mark.parametrize("check", ["ruff check", "ruff format", "mypy", "lint-imports", "pytest"])
def test_any_failing_check_fails_ci(machine, check):
    machine.run(".ci/run", succeeds=False, FAILING=check)
    assert machine.calls("")[-1].startswith(check)


@pytest.mark.parametrize("programs", [("docker", "initdb"), ("docker-compose", "ls")])
def test_what_is_there_is_not_installed(machine, programs):
    machine.add(*FOR_TESTS, *programs)
    machine.run("make", "test")
    assert machine.calls("apt-get") == []


def test_orafce_matches_the_newest_postgresql_even_one_that_was_just_installed(machine):
    programs = "printf '/usr/lib/postgresql/%s/bin/initdb\\n' 9.6 16"
    once_installed = f'grep -q "install.* postgresql " "$LOG" && {programs}'
    machine.add("ls", then=f'case "$*" in *initdb) {once_installed} ;; *) exit 2 ;; esac')
    machine.run("make", "test")
    assert machine.packages()[-1] == "postgresql-16-orafce"

    machine.add("ls", then=programs)
    machine.run("make", "test")
    assert [name for name in machine.packages() if name.startswith("postgresql")] == []


def test_unixodbc_without_postgresqls_driver_is_not_enough(machine):
    machine.add(*FOR_TESTS, "docker", "initdb")
    machine.run("make", "test", FAILING="odbcinst -q -d -n PostgreSQL")
    assert machine.packages() == ["odbc-postgresql"]


def test_a_docker_client_without_compose_is_not_enough(machine):
    machine.add("docker")
    machine.run("make", "test", FAILING="docker compose")
    assert "docker-compose" in machine.packages()


@pytest.mark.parametrize("target", ["lint", "lock"])
def test_lint_and_lock_need_no_servers(machine, target):
    machine.run("make", target)
    assert (machine.packages(), machine.locks()) == ([], ["requirements-dev.txt"])


def test_an_ordinary_user_uses_sudo_for_apt_alone(machine):
    machine.add("id", then="echo 1000")
    machine.add("sudo", then='exec "$@"')
    machine.run("make", "demo")
    assert ["apt-get" in call for call in machine.calls("sudo")] == [True, True]
    assert machine.packages() == ["redis-server"]


def test_without_sudo_it_gives_the_command_for_root(machine):
    machine.add("id", then="echo 1000")
    assert "apt-get install --no-install-recommends redis-server" in machine.run("make", "demo", succeeds=False)
    assert machine.calls("apt-get", "tablesync") == []


def test_without_apt_it_names_what_to_install(machine):
    (machine.bin / "apt-get").unlink()
    assert "try again: redis-server postgresql" in machine.run("make", "test", succeeds=False)


def test_a_failed_update_does_not_stop_the_install(machine):
    machine.run("make", "demo", FAILING="apt-get update")
    assert machine.packages() == ["redis-server"]


def test_a_failed_install_stops_with_the_packages(machine):
    assert "Could not install redis-server" in machine.run("make", "demo", succeeds=False, FAILING="apt-get install")


def test_an_old_python_is_refused_unless_a_newer_one_is_beside_it(machine):
    assert "Python 3.11 or newer" in machine.run("make", "demo", succeeds=False, OLD_PYTHON="1")
    machine.add("python3.12", then=PYTHON)
    machine.run("make", "demo", OLD_PYTHON="1", NO_VENV="1")
    assert "python3.12-venv" in machine.packages()
    assert machine.calls("python3.12 -m venv")


def test_the_environment_is_redone_only_when_a_lock_changes(machine):
    def installed_by(target):
        machine.run("make", target)
        return machine.locks()

    assert installed_by("demo") == ["requirements.txt"]
    assert installed_by("demo") == []
    assert installed_by("test") == ["requirements-dev.txt"]
    assert installed_by("test") == installed_by("demo") == []
    (machine.checkout / "requirements-dev.txt").write_text("pytest==1\n")
    assert installed_by("test") == ["requirements-dev.txt"]
    (machine.checkout / "requirements.txt").write_text("celery==1\n")
    assert installed_by("demo") == ["requirements.txt"]


@pytest.mark.parametrize(
    ("target", "installer", "lock"),
    [
        ("demo", "python -m pip", "requirements.txt"),
        ("lint", "python -m pip", "requirements-dev.txt"),
        ("lint", "uv pip", "requirements-dev.txt"),
    ],
)
def test_an_interrupted_install_is_tried_again(machine, target, installer, lock):
    machine.run("make", target, succeeds=False, FAILING=installer)
    machine.run("make", target)
    assert machine.locks() == [lock]


def test_a_moved_checkout_gets_a_new_environment(machine):
    machine.run("make", "demo")
    machine.checkout = machine.checkout.rename(machine.checkout.with_name("moved"))
    machine.run("make", "demo")
    assert machine.calls("python3 -m venv")
    assert machine.locks() == ["requirements.txt"]


MICROMAMBA = """
mkdir -p "$5/bin"; cp "$RECORDER" "$5/bin/actionlint"
"""


@pytest.fixture
def full(machine, tmp_path):
    """Runs `make test-full`. pytest records which servers it was given."""
    machine.add("micromamba", then=MICROMAMBA)
    machine.add("recorder", then='[ "${0##*/}" != pytest ] || env | grep -E "_BIN=|_PGBOUNCER=" >> "$LOG" || true')
    return lambda **options: machine.run("make", "test-full", TABLESYNC_TEST_CACHE=str(tmp_path / "a cache"), **options)


def test_the_full_suite_installs_its_servers_once_and_gives_each_to_one_run(machine, full):
    full()
    installed = [call.split()[-1] for call in machine.calls("micromamba")]
    assert installed == ["actionlint=1.7", "postgresql=18", "mysql-server=8.4"]
    given = dict(line.split("=") for line in machine.calls("TABLESYNC_TEST"))
    assert len(given) == len(machine.calls("TABLESYNC_TEST")) == len(machine.calls("pytest")) - 2 == 3
    assert all(Path(given[f"TABLESYNC_TEST_{engine}_BIN"]).is_dir() for engine in ("POSTGRESQL", "MYSQL"))

    machine.checkout = shutil.copytree(machine.checkout, machine.checkout.with_name("another clone"))
    full()
    assert machine.calls("micromamba") == []


@pytest.mark.parametrize("step", ["actionlint", "pytest --numprocesses", "pytest -k mysql"])
def test_any_failing_part_fails_the_full_suite(machine, full, step):
    full(succeeds=False, FAILING=step)
    assert machine.calls("")[-1].startswith(step)


@pytest.mark.parametrize("target", ["test-postgresql-18", "test-mysql"])
def test_a_server_that_cannot_be_installed_is_not_replaced_by_the_systems_own(machine, tmp_path, target):
    cache = {"TABLESYNC_TEST_CACHE": str(tmp_path / "cache")}
    assert "micromamba is needed" in machine.run("make", target, succeeds=False, **cache)
    assert machine.calls("pytest") == []

    machine.add("micromamba", then=f"{MICROMAMBA}exit 1")
    assert "Could not install" in machine.run("make", target, succeeds=False, **cache)
    assert machine.calls("pytest") == []

    machine.add("micromamba", then=MICROMAMBA)
    machine.run("make", target, **cache)
    assert machine.calls("micromamba")


DOCKER = """
case "$*" in
    *" up "*) cp "$5/.env" "$LOG.env" ;;
    *" port "*) echo "127.0.0.1:4${call##* }" ;;
esac
"""


@pytest.fixture
def with_docker(machine):
    machine.add("docker", then=DOCKER)
    machine.add("recorder", then='env | grep ^TABLESYNC_TEST >> "$LOG"; [ "${0##*/}$TESTS_FAIL" != pytest1 ]')
    return machine


def steps_of(machine):
    return [call.split("legacy ")[-1] for call in machine.calls("docker compose --file", "pytest")]


def test_the_legacy_servers_are_awaited_named_by_url_and_removed(with_docker):
    with_docker.run("make", "test-legacy")
    first, *_, tests, last = steps_of(with_docker)
    assert (first, last) == ("up --detach --wait sqlserver oracle mysql", "down --volumes")
    assert tests.startswith("pytest tests/contract")
    urls = {name: make_url(url) for name, url in (line.split("=", 1) for line in with_docker.calls("TABLESYNC_TEST"))}
    ports = {"MSSQL": 41433, "ORACLE": 41521, "MYSQL": 43306}
    assert {name: url.port for name, url in urls.items()} == {f"TABLESYNC_TEST_{e}_URL": p for e, p in ports.items()}
    given = dict(line.split("=") for line in with_docker.log.with_suffix(".env").read_text().splitlines())
    assert set(given) == set(re.findall(r"\$\{(\w+_PASSWORD)", (ROOT / "docker-compose.yml").read_text()))
    assert {url.password for url in urls.values()} == set(given.values())


def test_the_legacy_run_leaves_a_machines_own_mysql_alone(with_docker):
    """GitHub's runners have one, and apt would refuse to put MariaDB beside it."""
    with_docker.run("make", "test-legacy")
    assert "postgresql" in with_docker.packages()
    assert [name for name in with_docker.packages() if "mariadb" in name] == []


def test_failing_tests_fail_the_legacy_run_and_leave_no_server(with_docker):
    with_docker.run("make", "test-legacy", succeeds=False, TESTS_FAIL="1")
    assert steps_of(with_docker)[-1] == "down --volumes"


def test_without_healthy_servers_no_test_runs(with_docker):
    with_docker.run("make", "test-legacy", succeeds=False, FAILING="docker compose --file")
    assert [step.split()[0] for step in steps_of(with_docker)] == ["up", "down"]


def test_the_locks_pin_every_dependency_and_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    runtime, dev = (set((ROOT / f"requirements{kind}.txt").read_text().splitlines()) for kind in ("", "-dev"))

    def unmet(requirements, lock):
        pins = [line.split()[0].split("==") for line in lock]
        versions = {name: [version for pinned, version in pins if pinned == name] for name, _ in pins}
        return [
            str(wanted)
            for wanted in map(Requirement, requirements)
            if wanted.name not in versions or any(version not in wanted.specifier for version in versions[wanted.name])
        ]

    assert [line for line in dev if not re.fullmatch(r"[\w-]+==[\w.]+( ; [^/]+)?", line)] == []
    assert {line.split()[0] for line in runtime} <= {line.split()[0] for line in dev}
    assert unmet(project["dependencies"], runtime) == []
    assert [wanted for extra in project["optional-dependencies"].values() for wanted in unmet(extra, dev)] == []
