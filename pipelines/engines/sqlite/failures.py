"""Driver errors as SyncErrors, sorted by whether another try can help."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from pipelines.errors import LockTimeoutError, RefusedDataError, SyncError


def _translate(error: sqlite3.Error, connection: str) -> SyncError:
    message = f"{connection}: {str(error).rstrip('.')}."
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return LockTimeoutError(message)
    return RefusedDataError(message) if isinstance(error, sqlite3.IntegrityError) else SyncError(message)


@contextmanager
def translating(connection: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise _translate(error, connection) from None
    except DBAPIError as error:
        if not isinstance(error.orig, sqlite3.Error):
            raise
        raise _translate(error.orig, connection) from None
