"""Loads every table of a config, then draws the dashboard's first page once for each line of its input.

It runs in the tree that is timed, so it uses only what every revision has.
"""

import json
import os
import sqlite3
import sys
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pipelines

tree, app_module, *failing = sys.argv[1:]
assert Path(pipelines.__file__).is_relative_to(tree), pipelines.__file__
path = Path(os.environ["TABLESYNC_CONFIG"])
factory = pipelines.PipelineFactory.from_file(path)


def load(name: str) -> bool:
    return factory.for_table(name).with_mode("mass").build().execute().success


assert all(map(load, json.loads(path.read_text())["pipelines"]))
with closing(sqlite3.connect(path.with_name("erp.db"))) as source:
    source.execute("DROP TABLE orders")
assert not any(map(load, failing))

client = import_module(app_module).create_app().test_client()
for _ in sys.stdin:
    started = time.process_time()
    page = client.get("/").text
    print(json.dumps({"seconds": time.process_time() - started, "page": page}), flush=True)
