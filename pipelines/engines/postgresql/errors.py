"""Turns the driver's errors into SyncErrors, by whether a retry can help."""

import re
from functools import partial

import psycopg

from pipelines.common.redaction import redact
from pipelines.engines.errors import translating_errors
from pipelines.errors import CancelledStatementError, LockTimeoutError, RefusedDataError, SyncError, TransientError

# Connection faults, deadlocks, a full connection table, a server that stops or starts, and a frozen session ended.
_TRANSIENT_STATES = ("08", "40", "53300", "57P", "25P03")
# libpq gives no SQLSTATE for a refused login.
_REFUSED_LOGIN = re.compile(r"authentication failed|does not exist|no password supplied|pg_hba|permission denied")
# The server's hint is the remedy for these: a DELETE from a published table that has no replica identity, for example,
# and a lock table that is too small for a large group.
_STATES_WITH_A_REMEDY = ("55000", "53200")
_LONGEST_DETAIL = 300


def message_of(error: psycopg.Error) -> str:
    message = error.diag.message_primary or " ".join(str(error).split("\nMultiple connection")[0].split())
    message = re.sub(r" Is the server running .*\?$", ". Check the URL, and that the server is running", message)
    detail = (error.diag.message_detail or "")[:_LONGEST_DETAIL]
    return redact(" ".join(f"{part.rstrip('.')}." for part in (message[: 2 * _LONGEST_DETAIL], detail) if part))


def translate(error: psycopg.Error, connection: str) -> SyncError:
    message, state = f"{connection}: {message_of(error)}", error.sqlstate or ""
    if state == "55P03":
        return LockTimeoutError(f"{connection}: another session holds a lock on the table.")
    if state == "57014":
        return CancelledStatementError(message)
    if state.startswith(("22", "23")):
        return RefusedDataError(message)
    if state in _STATES_WITH_A_REMEDY and error.diag.message_hint:
        return SyncError(f"{message} {redact(error.diag.message_hint)}")
    disconnected = not state and isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    if state.startswith(_TRANSIENT_STATES) or (disconnected and not _REFUSED_LOGIN.search(message)):
        return TransientError(message)
    return SyncError(message)


translating = partial(translating_errors, psycopg.Error, translate)
