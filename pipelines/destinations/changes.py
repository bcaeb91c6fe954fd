"""Describes the rows that a publish is about to create, change or remove, for events and history."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from pipelines.destinations.keys import KeySet
from pipelines.destinations.soft_delete import DeletedFlag
from pipelines.destinations.staging import StagingTable
from pipelines.engines.catalog import Table
from pipelines.engines.dialect import Dialect
from pipelines.engines.source import Statement

# Maps each column to the SQL expression for its value.
Image = Mapping[str, str]


class EventType(StrEnum):
    CREATED = "created"
    CHANGED = "changed"
    CLOSED = "closed"
    IMPLICITLY_CLOSED = "implicitly closed"
    DELETED = "deleted"
    FIXED = "fixed"


class Reason(StrEnum):
    """Why rows were changed, where the event's type does not say."""

    DELETE_RECORD = "delete record"
    ABSENT = "absent"
    WITHDRAWN = "withdrawn"
    NOT_RELOADED = "not reloaded"
    LEFT_SOURCE = "left source"
    REPAIR = "repair"


@dataclass(frozen=True)
class ChangeSet:
    type: EventType
    # This follows FROM. With both images, it ends in a WHERE clause.
    rows: Statement
    old: Image = field(default_factory=dict)
    new: Image = field(default_factory=dict)
    # This is a SQL expression too.
    note: str = "NULL"
    reason: Reason | None = None


Observer = Callable[[Table, ChangeSet], None]


def image(dialect: Dialect, alias: str, columns: Sequence[str]) -> dict[str, str]:
    return {name: f"{alias}.{dialect.quote(name)}" for name in columns}


def creations(table: Table, staged: KeySet, new: Image) -> Iterator[ChangeSet]:
    for pattern in staged.patterns:
        rows = f"{staged.quoted} AS source {pattern.unmatched(table)}"
        yield ChangeSet(EventType.CREATED, Statement(rows), new=new)


def updates(kind: EventType, table: Table, staged: KeySet, where: str, old: Image, new: Image) -> Iterator[ChangeSet]:
    both = f"{staged.quoted} AS source JOIN {staged.dialect.qualify(table.name)} AS target"
    for pattern in staged.patterns:
        yield ChangeSet(kind, Statement(f"{both} ON {pattern.joins('target', 'source')} WHERE ({where})"), old, new)


def removal(dialect: Dialect, kind: EventType, table: Table, where: Statement, old: Image, reason: Reason) -> ChangeSet:
    """`where` is a condition on `target`."""
    rows = Statement(f"{dialect.qualify(table.name)} AS target WHERE {where.text}", where.arguments)
    return ChangeSet(kind, rows, old, reason=reason)


def arrivals(
    table: Table, staged: StagingTable, updated: Sequence[str], when: str, flag: DeletedFlag | None
) -> Iterator[ChangeSet]:
    """Describes the rows that a merge of these columns, or a refresh, creates and changes."""
    mapping, keys, dialect = staged.mapping, staged.keys(), staged.dialect
    yield from creations(table, keys, image(dialect, "source", mapping.synced))
    reasons = [f"({dialect.differs(staged.columns(updated))} AND {when})"] if updated else []
    reasons += [flag.is_set] if flag else []
    if reasons:
        old = image(dialect, "target", [*mapping.synced, *updated])
        new = old | image(dialect, "source", updated)
        yield from updates(EventType.CHANGED, table, keys, " OR ".join(reasons), old, new)
