"""One folder for each kind of run, and the list of the `Operation` that each mode has."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from pipelines.runs.registry import OPERATIONS


def _operation(folder: str, name: str) -> Callable[..., Any]:
    """Imports the folder's operation.py on first use, since most processes only sync tables."""
    return lambda run: getattr(import_module(f"{__name__}.{folder}.operation"), name)(run)


OPERATIONS.update(
    mass=_operation("sync", "Sync"),
    incremental=_operation("sync", "Sync"),
    verify=_operation("verify", "Verify"),
    repair=_operation("verify", "Verify"),
    deletes=_operation("verify", "Verify"),
    group=_operation("group", "Group"),
    ingest=_operation("ingest", "ingest_operation"),
    export=_operation("export", "Export"),
    archive=_operation("archive", "Archive"),
    hook=_operation("hook", "CallHooks"),
)
