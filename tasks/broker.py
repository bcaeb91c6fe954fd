"""The connection to Redis, and what is waiting in its queue."""

import json
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from pipelines.common import redaction
from pipelines.config.variables import expanded_database_url
from pipelines.errors import UsageError

if TYPE_CHECKING:
    import redis

URL_VARIABLE = "TABLESYNC_REDIS_URL"
SOCKET_TIMEOUT_SECONDS = 10
# Celery's default, so that other programs can send tasks with no routing set up.
QUEUE = "celery"
# A worker takes lower numbers first. Chunks give way to everything else, so a long refresh starves no small table.
CHUNK_PRIORITY = 6
# Kombu keeps one list per priority, named like this.
CHUNK_QUEUE = f"{QUEUE}\x06\x16{CHUNK_PRIORITY}"


def is_set() -> bool:
    return bool(os.environ.get(URL_VARIABLE))


def url() -> str:
    text = _with_secrets(os.environ.get(URL_VARIABLE, ""))
    if not text:
        raise UsageError(
            f"Set {URL_VARIABLE}, such as redis://127.0.0.1:6379/0. Or use `tablesync up`, which starts Redis."
        )
    try:
        parts = urlsplit(text)
        readable = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:
        readable = False
    if not readable:
        raise UsageError(f"{URL_VARIABLE} should look like redis://:password@host:6379/0, or rediss:// for TLS.")
    if parts.password:
        redaction.remember(unquote(parts.password))
    return text


@cache
def _with_secrets(written: str) -> str:
    """A process reads its files once, since Celery keeps the URL that it started with."""
    return expanded_database_url(written, URL_VARIABLE, Path.cwd()) if "${file:" in written else written


def client(timeout: int = SOCKET_TIMEOUT_SECONDS) -> "redis.Redis":
    return _client(url(), timeout)


def take_turn(what: str, seconds: float) -> bool:
    """Gives True to just one of the processes that ask within that time."""
    return bool(client().set(f"tablesync:turn:{what}", 1, nx=True, px=max(round(seconds * 1000), 1)))


@cache
def _client(address: str, timeout: int) -> "redis.Redis":
    # The package is slow to import, and a local run has no use for it.
    import redis

    return redis.Redis.from_url(address, decode_responses=True, socket_timeout=timeout, socket_connect_timeout=timeout)


def queued_task_ids() -> set[str]:
    """A message that is still queued is only waiting for a busy worker, so it must not be sent again as lost."""
    messages = [json.loads(message) for name in (QUEUE, CHUNK_QUEUE) for message in client().lrange(name, 0, -1)]
    return {message.get("headers", {}).get("id") for message in messages}
