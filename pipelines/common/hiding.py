"""Keeps source values out of the messages of a run that has `hash` or `mask`.

tablesync's own messages know which column they quote. A driver, a library or a service may quote anything, and so may
a file reader that takes a row of data for the header. Their text is therefore left out.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pipelines.errors import SyncError

LEFT_OUT = "(left out, as it may quote a protected value)"
_QUOTED = re.compile(r""""([^"]*)"?|(?<!\w)'([^']*)'?""")
_is_hiding = ContextVar("is_hiding", default=False)


@contextmanager
def hiding_values(hides: bool) -> Iterator[None]:
    """Goes around all the work for an entry, and says whether that entry protects a column."""
    token = _is_hiding.set(hides)
    try:
        yield
    finally:
        _is_hiding.reset(token)


def is_hiding() -> bool:
    return _is_hiding.get()


def quotable(text: str) -> str:
    """Takes text that may hold any value of the source."""
    return LEFT_OUT if is_hiding() else text


def up_to_unknown_quote(message: str, is_known: Callable[[str], bool]) -> str:
    """Cuts off all the rest, because a value may itself hold quotes."""
    for quoted in _QUOTED.finditer(message):
        if not is_known(quoted[1] or quoted[2] or ""):
            return f"{message[: quoted.start()]}{LEFT_OUT}."
    return message


def foreign_cause(error: BaseException) -> BaseException | None:
    """Finds the exception of a driver or a library from which one of ours was made."""
    cause: BaseException | None = error
    while isinstance(cause, SyncError):
        cause = cause.__context__
    return cause
