"""The package as users get it: installed in an environment of its own, and run far from the checkout."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.marks import slow_except
from tests.support.project import Project
from tests.support.servers import RedisServer, wait_for

ROOT = Path(__file__).parent.parent
UV = Path(sys.executable).with_name("uv")
ROWS = 300
USERS_TASKS = """
import pyarrow.compute as pc

def shout(batch):
    return batch.set_column(1, "name", pc.utf8_upper(batch["name"]))
"""
USERS_SCRIPT = """
import tablesync
from tablesync import PipelineFactory, SyncMode

def rows_read() -> int:
    with PipelineFactory.from_file("pipelines.json") as factory:
        result = factory.for_table("Orders").with_mode(SyncMode.MASS).build().execute()
    name: str = result.rows_read  # wrong
    print(tablesync.__version__.upper(), result.steps[0].elapsed + 1)
    print(tablesync.PipelineFactroy)  # wrong
    return result.rows_read
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a commit of it would be, so that ignored files cannot help."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    # Neither the user's hooks and signing nor the GIT_DIR of a hook that runs the tests.
    plain = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for command in (["init"], ["add", "."], ["commit", "-m", "Work tree"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *command, cwd=folder, env=plain)
    return folder


def install(requirement, folder):
    run(UV, "venv", "--python", sys.executable, folder, cwd=folder)
    run(UV, "pip", "install", "--python", folder, "--constraints", ROOT / "requirements.txt", requirement, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    # The wheel is built from the source archive, so that is checked too.
    run(UV, "build", "--python", sys.executable, "--out-dir", dist, cwd=repository)
    [wheel] = dist.glob("*.whl")
    return install(wheel, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def from_git(repository, tmp_path_factory):
    return install(f"git+{repository.as_uri()}", tmp_path_factory.mktemp("git"))


@pytest.fixture
def project(tmp_path, new_database):
    project = Project(tmp_path, new_database("sqlite"), new_database("postgresql"))
    rows = ", ".join(f"({number}, 'order {number}')" for number in range(ROWS))
    project.source.script(f"CREATE TABLE orders (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO orders VALUES {rows}")
    return project


@pytest.fixture
def crowded(project):
    """A folder whose own modules are named like ours."""
    (project.folder / "tasks.py").write_text(USERS_TASKS)
    (project.folder / "pipelines").mkdir()
    (project.folder / "pipelines/__init__.py").write_text("raise RuntimeError('the pipelines of the user')")
    shout = {"type": "python", "function": "tasks:shout"}
    project.pipeline(chunking={"column": "id", "rows": ROWS // 3}, transformers=[shout])
    return project


def environment(programs, **variables):
    return {"PATH": f"{programs}{os.pathsep}{os.defpath}", **variables}


def sync(project, variables, *options):
    command = ["tablesync", "sync", "Orders", "--mode", "mass", "--json", *options]
    result = json.loads(run(*command, cwd=project.folder, env=variables, timeout=120))
    assert (result["status"], result["rowsInserted"]) == ("succeeded", ROWS)
    return result


def assert_shouted_in_chunks(project, result):
    assert result["chunks"] > 1
    assert project.destination.one("SELECT count(*) FROM orders WHERE name = 'ORDER ' || id") == ROWS


@pytest.mark.parametrize("installation", slow_except(["from_wheel", "from_git"], "from_wheel"))
def test_it_syncs(request, project, installation):
    programs = request.getfixturevalue(installation)
    project.pipeline()
    sync(project, environment(programs))
    assert project.destination.one("SELECT count(*) FROM orders WHERE name = 'order ' || id") == ROWS


def test_the_wheel_holds_every_file_of_the_packages(repository, from_wheel):
    """Among them are some that are not Python, such as the demo's config and a script for Redis."""
    [installed] = from_wheel.parent.glob("lib/python*/site-packages")
    files = [
        path for name in ("tablesync", "pipelines", "tasks", "workers") for path in (repository / name).rglob("*.*")
    ]
    assert files
    assert [path for path in files if not (installed / path.relative_to(repository)).exists()] == []
    assert not (installed / "tests").exists()


@pytest.mark.slow
def test_mypy_checks_a_users_script_against_the_wheel(tmp_path, from_wheel):
    (tmp_path / "script.py").write_text(USERS_SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "--python-executable", from_wheel / "python", "script.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    wrong = [number for number, line in enumerate(USERS_SCRIPT.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(line.split(":")[1]) for line in checked.stdout.splitlines() if ": error:" in line] == wrong
    version = run(from_wheel / "python", "-c", "import tablesync; print(tablesync.__version__)", cwd=tmp_path)
    assert run(from_wheel / "tablesync", "--version") == version


def test_a_local_sync_uses_the_users_tasks_module(crowded, from_wheel):
    assert_shouted_in_chunks(crowded, sync(crowded, environment(from_wheel), "--local"))


@pytest.fixture
def broker():
    server = RedisServer()
    yield server
    server.stop()


@contextmanager
def running_worker(command, folder, variables):
    log = folder / "worker.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=variables, stdout=output, stderr=output, start_new_session=True
        )
    try:
        wait_for(lambda: process.poll() is not None or " ready." in log.read_text(), "the worker")
        assert process.poll() is None
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.read_text())


@pytest.mark.parametrize("command", ["celery -A workers worker --loglevel INFO", "tablesync worker"])
@pytest.mark.slow
def test_a_worker_uses_the_users_tasks_module(crowded, from_wheel, broker, command):
    # Celery imports its task modules in the order of a set, and with this seed `tasks.sync` comes first.
    variables = environment(from_wheel, TABLESYNC_REDIS_URL=broker.url, PYTHONHASHSEED="1")
    with running_worker([*command.split(), "--concurrency", "1"], crowded.folder, variables):
        assert_shouted_in_chunks(crowded, sync(crowded, variables))
        assert "succeeded in" in (crowded.folder / "worker.log").read_text()
