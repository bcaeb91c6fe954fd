"""Holds chunks in the middle of their work until a test lets them go, through the user's-function transformer."""

import shutil
import tempfile
from pathlib import Path

from tests.support.servers import wait_for

_MODULE = """
import os, time, uuid
from pathlib import Path


def hold(batch, folder):
    if len(batch):
        gate, first = Path(folder), batch["id"][0].as_py()
        (gate / f"arrived-{first}-{os.getpid()}-{uuid.uuid4().hex}").touch()
        while gate.exists() and not any((gate / f"open-{which}").exists() for which in ("all", first)):
            time.sleep(0.02)
    return batch
"""


class Gate:
    def __init__(self, project_folder):
        (project_folder / "gate.py").write_text(_MODULE)
        self._folder = Path(tempfile.mkdtemp(dir=project_folder))
        self.transformer = {"type": "python", "function": "gate:hold", "options": {"folder": str(self._folder)}}

    def arrivals(self):
        """Each read of a chunk so far: its first id, and the process that read it."""
        return sorted(tuple(map(int, path.name.split("-")[1:3])) for path in self._folder.glob("arrived-*"))

    def first_ids(self):
        return [first for first, _ in self.arrivals()]

    def wait_for(self, count):
        wait_for(lambda: len(self.arrivals()) >= count, f"{count} chunks at the gate")
        return self.arrivals()

    def open(self, *first_ids):
        for which in first_ids or ["all"]:
            (self._folder / f"open-{which}").touch()

    def remove(self):
        shutil.rmtree(self._folder)


def fill_orders(database, rows, table="orders"):
    values = ", ".join(f"({number}, 'order {number}')" for number in range(1, rows + 1))
    database.script(f"CREATE TABLE {table} (id integer PRIMARY KEY, note text); INSERT INTO {table} VALUES {values}")


def same_rows(project, table="orders"):
    rows = project.source.run(f"SELECT * FROM {table} ORDER BY id")
    assert rows, "Two empty tables prove nothing"
    return rows == project.destination.run(f"SELECT * FROM {table} ORDER BY id")
