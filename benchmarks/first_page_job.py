"""Fills a ledger for every table of a config, then draws the dashboard's page at each address in its input.

It runs in the tree that is timed, so it uses only what every revision has.
"""

import gc
import json
import os
import sqlite3
import sys
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path
from uuid import UUID, uuid5

import pipelines

_COPY_RECORD = """
INSERT INTO tablesync_tables (name, object_id, storage, row_count, first_rows, generation, last_loss)
SELECT copy.name, copy.rowid, copy.rowid || ':' || copy.rootpage, row_count, first_rows, generation, last_loss
FROM tablesync_tables original, sqlite_master copy WHERE original.name = ? AND copy.name = ?
"""

tree, app_module, *failing = sys.argv[1:]
assert Path(pipelines.__file__).is_relative_to(tree), pipelines.__file__
path = Path(os.environ["TABLESYNC_CONFIG"])
factory = pipelines.PipelineFactory.from_file(path)


def load(name: str) -> bool:
    return factory.for_table(name).with_mode("mass").build().execute().success


def copy_load(ledger: sqlite3.Connection, original: str, names: list[str]) -> None:
    """Gives other pipelines the table, runs and state of one. Loading each would take minutes."""
    run_ids = [run_id for (run_id,) in ledger.execute("SELECT id FROM tablesync_runs WHERE pipeline = ?", [original])]

    def renamed(value: object, name: str) -> object:
        if not isinstance(value, str):
            return value
        for run_id in run_ids:
            value = value.replace(run_id, str(uuid5(UUID(run_id), name)))
        return value.replace(original, name)

    for table in ("tablesync_pipelines", "tablesync_runs"):
        for row in ledger.execute(f"SELECT * FROM {table} WHERE pipeline = ?", [original]).fetchall():
            copies = [[renamed(value, name) for value in row] for name in names]
            ledger.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", copies)
    for name in names:
        ledger.execute(f"CREATE TABLE {name} AS SELECT * FROM {original}")
    # An older tree keeps no record of its tables.
    if ledger.execute("SELECT 1 FROM sqlite_master WHERE name = 'tablesync_tables'").fetchone():
        ledger.executemany(_COPY_RECORD, [(original, name) for name in names])


healthy = [name for name in json.loads(path.read_text())["pipelines"] if name not in failing]
assert all(map(load, [healthy[0], failing[0]]))
with closing(sqlite3.connect(path.with_name("erp.db"))) as source:
    source.execute("DROP TABLE orders")
assert not load(failing[0])
with closing(sqlite3.connect(path.with_name("reports.db"))) as destination, destination:
    for first, *others in (healthy, failing):
        copy_load(destination, first, others)

module = import_module(app_module)
# The tablesync command also spares the collector its imports.
gc.collect()
gc.freeze()
client = module.create_app().test_client()
for line in sys.stdin:
    started = time.process_time()
    page = client.get(line.strip()).text
    print(json.dumps({"seconds": time.process_time() - started, "page": page}), flush=True)
