"""The base of the classes that query the ledger's tables."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from pipelines.common import codec
from pipelines.engines.destination import LedgerSession
from pipelines.ledger.schema import Document

LIKE_ESCAPE = "!"
_VALUES_PER_STATEMENT = 500
# A table has one state, and the status reads a few of its runs.
_MOST_SHARED_ROWS = 8192

Value = TypeVar("Value")
Conditions = Sequence[sa.ColumnElement[bool]]


def pages(values: Collection[str]) -> list[list[str]]:
    """Splits the values into lists that are short enough for an IN condition on every engine."""
    listed = list(values)
    return [listed[start : start + _VALUES_PER_STATEMENT] for start in range(0, len(listed), _VALUES_PER_STATEMENT)]


def given(column: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Compares the column with the parameter `of_<column>`. In an UPDATE, its plain name stands for its new value."""
    return column == sa.bindparam(f"of_{column.key}")


def like_escaped(text: str) -> str:
    """Makes text stand for itself in a LIKE whose escape is LIKE_ESCAPE. SQL Server takes [ as a wildcard too."""
    return re.sub(rf"[%_\[{LIKE_ESCAPE}]", rf"{LIKE_ESCAPE}\g<0>", text)


class RowUpdate:
    def __init__(self, table: sa.Table, key: Conditions, only_if: Conditions = ()) -> None:
        self.plain = sa.update(table).where(*key, *only_if)
        self.returning = self.plain.returning(*table.c)
        self.select = sa.select(table).where(*key)


class SharedRows(Generic[Value]):
    """Reads rows anew each time, but decodes only those that differ from what it has seen.

    It is for the status, which reads the same rows every few seconds. Readers share the values, so none may alter one.
    """

    def __init__(self, columns: Sequence[sa.Column[Any]], build: Callable[[dict[str, Any]], Value]) -> None:
        names = [column.name for column in columns]
        documents = [column.name for column in columns if isinstance(column.type, Document)]
        self._select = sa.select(*(sa.type_coerce(one, sa.Text) if one.name in documents else one for one in columns))

        @lru_cache(_MOST_SHARED_ROWS)
        def decoded(*row: Any) -> Value:
            values = dict(zip(names, row, strict=True))
            return build(values | {name: codec.loads(values[name]) for name in documents if values[name] is not None})

        self._decoded = decoded

    def read(self, sql: sa.Connection, column: sa.Column[Any], values: Collection[str]) -> list[Value]:
        queries = [self._select.where(column.in_(page)) for page in pages(values)]
        return [self._decoded(*row) for query in queries for row in sql.execute(query).all()]


class Repository:
    """Building a statement costs more than running it, so those that every run needs are built once."""

    def __init__(self, session: LedgerSession) -> None:
        self._session = session
        self._sql = session.sql

    def _update_row(self, update: RowUpdate, **values: Any) -> dict[str, Any] | None:
        """Updates one row and gives its new values, or None if no row met the conditions.

        It takes the statements' parameters and the columns.
        """
        if self._sql.dialect.update_returning:
            found = self._session.fetch(update.returning, values)
        else:
            found = self._session.fetch(update.select, values) if self._session.change(update.plain, values) else []
        return found[0] if found else None

    def _insert_if_absent(self, table: sa.Table, **values: Any) -> bool:
        return self._session.insert_if_absent(table, values)
