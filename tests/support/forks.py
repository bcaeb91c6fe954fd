"""Processes that start with the product imported, since a short one would spend most of its life on that."""

import multiprocessing

_IMPORTED = [
    *("tests.support.commands", "tests.support.site", "workers.cli"),
    *(f"pipelines.{kind}.jobs" for kind in ("ingest", "exports", "archives")),
    *("pipelines.engines.postgresql", "sqlalchemy.dialects.postgresql", "alembic.operations"),
    *("fsspec", "pyarrow.parquet"),
]


def fork(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTED)
    process = context.Process(target=function, args=arguments)
    process.start()
    return process
