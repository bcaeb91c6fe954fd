"""Writes logs as JSON lines, each with its table, run and chunk, and records one trace for each run."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from pipelines.common.redaction import redact

FORMAT_VARIABLE = "TABLESYNC_LOG_FORMAT"
_context: ContextVar[dict[str, Any] | None] = ContextVar("log context", default=None)
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def wants_json() -> bool:
    return os.environ.get(FORMAT_VARIABLE, "").casefold() == "json"


@contextmanager
def log_context(**fields: Any) -> Iterator[None]:
    token = _context.set(fields)
    try:
        yield
    finally:
        _context.reset(token)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="microseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(super().format(record)),
        }
        return json.dumps(line | (_context.get() or {}))


def use_json_if_wanted() -> None:
    """Sets up logging in a process where nothing else does."""
    if wants_json():
        handler = logging.StreamHandler()
        handler.setFormatter(JsonFormatter())
        logging.basicConfig(handlers=[handler])
        logging.captureWarnings(True)
        logging.getLogger("pipelines").setLevel(logging.INFO)


def trace_id(run_id: str) -> str:
    """It follows from the run's id, so it needs no message and survives recovery."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:32]


@contextmanager
def span(name: str, run_id: str, *, is_root: bool = False, **attributes: Any) -> Iterator[dict[str, Any]]:
    """Yields the span's attributes, to which the caller can add. One named `error` marks the span as failed."""
    if not any(map(os.environ.get, _ENDPOINTS)):
        yield attributes
        return
    # The SDK is slow to import.
    from pipelines.common.trace_export import exported

    attributes["run_id"] = run_id
    with exported(name, int(trace_id(run_id), 16), attributes, is_root=is_root):
        yield attributes
