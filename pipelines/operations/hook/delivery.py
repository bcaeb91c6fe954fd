"""Sends a run's JSON to a webhook or to a Celery task."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipelines.config.hooks import OWN_QUEUE_REFUSAL, WORKERS_QUEUE, HookConfig
from pipelines.config.variables import expanded, expanded_address
from pipelines.errors import SyncError

# The engine knows no broker, so a program that has one sets this. It takes a task's name, its queue and its argument.
task_sender: Callable[[str, str, dict[str, Any]], None] | None = None


def as_json(payload: dict[str, Any]) -> str:
    return json.dumps(payload, default=str)


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def call_webhook(hook: HookConfig, payload: dict[str, Any], folder: Path) -> None:
    # httpx is slow to import.
    from pipelines.files.webhook import post_json

    headers = {
        name: expanded(as_text(value), f"The header {name}", folder, secret=True)
        for name, value in hook.headers.items()
    }
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise SyncError(f"The header {name} should be one line of ASCII text.")
    url = expanded_address(str(hook.webhook), "Its URL", folder)
    post_json(url, json.loads(as_json(payload)), hook.timeout, headers)


def send_task(hook: HookConfig, payload: dict[str, Any], folder: Path) -> None:
    if task_sender is None:
        raise SyncError(
            "execute() cannot send a task, because it uses no broker. "
            "Load the table with `tablesync sync` or on the workers, or use a command or a webhook."
        )
    queue = expanded(str(hook.queue), "Its queue", folder)
    if queue in ("", WORKERS_QUEUE):
        raise SyncError(f'Its queue is "{queue}", but {OWN_QUEUE_REFUSAL}.')
    task_sender(expanded(str(hook.task), "Its task", folder), queue, json.loads(as_json(payload)))
