"""Sends a run's JSON to a webhook or to a Celery task."""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pipelines.config.hooks import HookConfig
from pipelines.config.variables import expanded, expanded_address
from pipelines.errors import SyncError

# The engine knows no broker, and a program that uses the Python API loads none. So the sender is found by its name.
_TASK_SENDER = "tasks.hooks:send_task"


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
    try:
        send = resolve_name(_TASK_SENDER)
    except ImportError as error:
        raise SyncError(
            f'A task cannot be sent: {error}. Rename any module of your own that is named "tasks".'
        ) from None
    queue = hook.queue and expanded(hook.queue, "Its queue", folder)
    send(expanded(str(hook.task), "Its task", folder), queue, json.loads(as_json(payload)))
