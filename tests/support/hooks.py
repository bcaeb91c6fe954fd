"""Commands for onSuccess that write down what they were given, and that wait or fail while a file says so."""

import json
from pathlib import Path

from pipelines.monitoring.health import table_health
from pipelines.monitoring.reports import history

_SCRIPT = """
echo $$ >> $0.pids
echo "$0 $(cat)" >> calls
while [ -e $0.hold ]; do sleep 0.02; done
if [ -e $0.fail ]; then cat $0.fail; exit 3; fi
"""


def recorder(name, **settings):
    """It waits while NAME.hold exists. If NAME.fail exists, it prints that and fails."""
    return {"command": ["sh", "-c", _SCRIPT, name], **settings}


def _lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def calls(project):
    pairs = [line.split(" ", 1) for line in _lines(project.folder / "calls")]
    return [(name, json.loads(report)) for name, report in pairs]


def called(project):
    return [name for name, _ in calls(project)]


def pids(project, name):
    return list(map(int, _lines(project.folder / f"{name}.pids")))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def problems(project, name="Orders"):
    [health] = table_health(project.loaded(), [name])
    return [(str(problem.kind), problem.text) for problem in health.own_problems]


def hook_runs(project, name="Orders"):
    """Oldest first."""
    return [run for run in history(project.loaded(), [name], 1000)[::-1] if run.is_hook]
