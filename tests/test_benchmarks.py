"""The benchmark runs, and refuses a wrong result. No time is judged here."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import work_orders


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_it_runs_every_suite_and_reports_and_draws_the_result(tmp_path):
    options = ["--rows=1000", "--rounds=1", "--no-peers", "--against=HEAD", f"--chart={tmp_path / 'chart.svg'}"]
    command = [sys.executable, "-m", "benchmarks", *options]
    ended = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    assert "| The same merge again | 0 rows written | at most 0 |" in ended.stdout
    assert "The floor" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


def test_its_check_sees_one_changed_microsecond(new_database):
    database = new_database("postgresql")
    work_orders.create(database, "wo", 100)
    check = work_orders.holds(database, "wo", work_orders.fingerprint(database, "wo"))
    check()
    database.run("UPDATE wo SET done = done + interval '1 us' WHERE id = 50")
    with pytest.raises(AssertionError, match="differs from its source"):
        check()
