"""Says who is asking for a run or a change. The ledger records the name, and nothing is allowed or refused by it."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

REQUESTER_VARIABLE = "TABLESYNC_STARTED_BY"
SCHEDULE = "schedule"
# The ledger's columns hold 200 UTF-16 units on SQL Server, and a character may take two.
_LONGEST = 100

_current: ContextVar[str | None] = ContextVar("requester", default=None)


@contextmanager
def requested_by(name: str | None) -> Iterator[None]:
    """A server calls this for its client. It holds in this thread alone."""
    token = _current.set(name)
    try:
        yield
    finally:
        _current.reset(token)


def requester() -> str:
    name = _current.get() or os.environ.get(REQUESTER_VARIABLE, "").strip() or f"{_login()}@{socket.gethostname()}"
    return "".join(character if character.isprintable() else "?" for character in name[:_LONGEST])


def _login() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        # A container may run under a number that has no account.
        return f"uid {os.getuid()}"
