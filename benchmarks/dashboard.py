"""The CPU time of the dashboard's first page for many tables, against that of another revision."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from benchmarks.site import Site, pipeline
from benchmarks.timing import Figure, Outcome, Timing

_REPOSITORY = Path(__file__).resolve().parent.parent
_JOB = Path(__file__).with_name("first_page_job.py")
_ROWS_PER_TABLE = 2000
_GROUP_SIZE = 20
# One table in this many fails its last load.
_FAILING_EVERY = 20
_FILTERED = ("/?state=unhealthy", "/?tag=plant_3", "/?q=table_1")


class Dashboard:
    """One tree's dashboard, in a process of its own and with a ledger that the same tree has written."""

    def __init__(self, tree: Path, folder: Path, names: list[str], cleanup: ExitStack) -> None:
        folder.mkdir()
        with closing(sqlite3.connect(folder / "erp.db")) as source:
            source.executescript("CREATE TABLE orders (id integer PRIMARY KEY); INSERT INTO orders VALUES (1), (2)")
        (config := folder / "pipelines.json").write_text(json.dumps(_config(tree, folder, names)))
        failing = names[::_FAILING_EVERY]
        self.heading = f"{len(failing):,} of {len(names):,} tables need"
        app_module = "workers.web.app" if (tree / "workers/web/app.py").exists() else "workers.web.serving"
        self.process = cleanup.enter_context(
            subprocess.Popen(
                [sys.executable, _JOB, tree, app_module, *failing],
                env=os.environ | {"PYTHONPATH": str(tree), "TABLESYNC_CONFIG": str(config)},
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )

    def first_page_seconds(self, address: str = "/") -> float:
        assert self.process.stdout
        print(address, file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert self.heading in answer["page"], answer["page"][:9000]
        return float(answer["seconds"])


def _config(tree: Path, folder: Path, names: list[str]) -> dict[str, Any]:
    schedule = {"daily": {"every": "1.00:00:00"}}
    pipelines = {name: pipeline("SELECT * FROM orders", name, schedule=schedule) for name in names}
    config = {
        "settings": {"defaultDestination": "reports"},
        "connections": {name: {"url": f"sqlite:///{folder / name}.db"} for name in ("erp", "reports")},
        "defaults": {"syncModes": {"mass": {"prePurge": True}, "incremental": {}}},
        "pipelines": pipelines,
    }
    # An older tree has neither groups nor tags.
    if (tree / "pipelines/config/groups.py").exists():
        for number, entry in enumerate(pipelines.values()):
            entry["tags"] = [f"plant_{number % 10}"]
        starts = range(0, len(names) // 5, _GROUP_SIZE)
        config["groups"] = {f"group_{at}": {"pipelines": names[at : at + _GROUP_SIZE]} for at in starts}
    return config


def _check_out(revision: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", revision], cwd=_REPOSITORY, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def measure(site: Site) -> Outcome:
    names = [f"table_{number}" for number in range(max(site.rows // _ROWS_PER_TABLE, _GROUP_SIZE))]
    trees = {"tablesync": _REPOSITORY}
    trees |= {f"Revision {one}": _check_out(one, site.folder / f"tree_{at}") for at, one in enumerate(site.revisions)}
    timings = [Timing(name, []) for name in trees]
    filtered = {address: Timing(f"tablesync, {address}", []) for address in _FILTERED}
    with ExitStack() as cleanup:
        dashboards = [
            Dashboard(tree, site.folder / f"dashboard_{at}", names, cleanup) for at, tree in enumerate(trees.values())
        ]
        # The first request reads the config and compiles the templates.
        for dashboard in dashboards:
            dashboard.first_page_seconds()
        for _ in range(site.rounds):
            for dashboard, timing in zip(dashboards, timings, strict=True):
                timing.samples.append(dashboard.first_page_seconds())
        # If these took turns too, the garbage collector's long runs could always fall on the same address.
        for address, timing in filtered.items():
            timing.samples.extend(dashboards[0].first_page_seconds(address) for _ in range(site.rounds))
    ours, *others = timings
    work = f"The first page for {len(names):,} tables, in CPU time"
    figures = [Figure(work, ours.seconds / other.seconds, f"{{:.2f}} x {other.name}", at_most=1) for other in others]
    return Outcome(work, [*timings, *filtered.values()], figures)
