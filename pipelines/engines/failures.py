"""Catches a driver's errors, whether they come from the driver itself or wrapped by SQLAlchemy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sqlalchemy.exc import DBAPIError

from pipelines.errors import SyncError

E = TypeVar("E", bound=Exception)


@contextmanager
def translating_errors(kind: type[E], translate: Callable[[E, str], SyncError], connection: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise translate(error, connection) from None
    except DBAPIError as error:
        if not isinstance(error.orig, kind):
            raise
        raise translate(error.orig, connection) from None
