"""Notices that a destination table was dropped, emptied or replaced since the last publish.

It reads the catalog and the first rows of the table. Only a table whose files have changed is counted, and only once.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from pipelines.engines.catalog import TableIdentity, TableName
from pipelines.engines.destination import Session
from pipelines.ledger import Transaction
from pipelines.ledger.table_records import Loss, TableRecord

DROPPED = Loss("was dropped", is_total=True)
EMPTIED = Loss("was emptied", is_total=True)
TRUNCATED = Loss("was truncated, or lost a partition", is_total=False)

_FIRST_ROWS = 100
_NO_TABLE = TableIdentity(0)
_MOST_COUNTS_KEPT = 10_000
# A dashboard asks every few seconds, and the answer holds until the next publish changes the record.
_counts: dict[tuple[object, TableRecord, TableIdentity], int] = {}


@dataclass(frozen=True)
class TableProbe:
    """A table as it is now."""

    identity: TableIdentity
    # The rows that a short scan found. None if the login may not read the table.
    first_rows: int | None


@dataclass(frozen=True)
class TableCondition:
    """A table as it is now, compared with what the ledger has recorded of it."""

    name: TableName
    record: TableRecord | None
    # None if there is no such table.
    probe: TableProbe | None
    # A loss that the ledger has not recorded yet.
    new_loss: Loss | None = None

    @property
    def generation(self) -> int:
        recorded = self.record.generation if self.record else 0
        return recorded + 1 if self.new_loss else recorded

    @property
    def last_loss(self) -> Loss | None:
        return self.new_loss or (self.record.last_loss if self.record else None)

    @property
    def is_empty(self) -> bool:
        return self.probe is None or self.probe.first_rows == 0


def probe_tables(session: Session, tables: Collection[TableName]) -> dict[TableName, TableProbe]:
    """Takes up to `tables_per_probe` resolved names, and leaves out the tables that do not exist."""
    identities = session.identities(tables)
    readable = [table for table, identity in identities.items() if identity.is_readable]
    dialect = session.dialect
    scans = [dialect.limited(f"SELECT 1 AS one FROM {dialect.qualify(table)}", _FIRST_ROWS) for table in readable]
    counting = ", ".join(f"(SELECT COUNT(*) FROM ({scan}) AS first_rows)" for scan in scans)
    counts = dict(zip(readable, session.rows(f"SELECT {counting}")[0] if scans else (), strict=True))
    return {table: TableProbe(identity, counts.get(table)) for table, identity in identities.items()}


def compare(session: Session, name: TableName, record: TableRecord | None, now: TableProbe | None) -> TableCondition:
    return TableCondition(name, record, now, _loss(session, name, record, now))


def condition_of(tx: Transaction, table: TableName, *, has_ledger: bool = True) -> TableCondition:
    record = tx.ledger.tables.get(str(table)) if has_ledger else None
    return compare(tx.destination, table, record, probe_tables(tx.destination, [table]).get(table))


def was_dropped_by_script(record: TableRecord | None) -> bool:
    """Says whether the last publish left no table, as when a post-script renames it."""
    return record is not None and record.identity.object_id == _NO_TABLE.object_id


def _loss(session: Session, name: TableName, record: TableRecord | None, now: TableProbe | None) -> Loss | None:
    if now is None:
        return None if was_dropped_by_script(record) else DROPPED
    if record and not record.first_rows:
        return None
    if now.first_rows == 0:
        return EMPTIED
    if record is None:
        return None
    old_id, new_id = record.identity.object_id, now.identity.object_id
    renumbered = session.dialect.capabilities.renumbers_tables and new_id < old_id
    if new_id != old_id and not renumbered:
        return Loss("was replaced by another table", is_total=False)
    if now.first_rows is not None and now.first_rows * 2 < record.first_rows:
        return Loss("lost most of its rows", is_total=False)
    if now.identity != record.identity and not _has_all_its_rows(session, name, record, now):
        return TRUNCATED
    return None


def _has_all_its_rows(session: Session, name: TableName, record: TableRecord, now: TableProbe) -> bool:
    """Tells a rewrite, such as VACUUM FULL, from a TRUNCATE after which somebody else inserted rows."""
    if record.row_count is None or now.first_rows is None:
        return False
    key = session.sql.engine.url, record, now.identity
    if (count := _counts.get(key)) is None:
        if len(_counts) >= _MOST_COUNTS_KEPT:
            _counts.clear()
        count = _counts[key] = session.count(session.dialect.qualify(name))
    return count == record.row_count


def record_table(
    tx: Transaction, before: TableCondition, *, added: int = 0, total: int | None = None, is_untouched: bool = False
) -> TableRecord:
    """Records the table as this transaction leaves it. `added` is its change in rows, and `total` their number."""
    session, name = tx.destination, before.name
    probe = before.probe if is_untouched else probe_tables(session, [name]).get(name)
    now = probe or TableProbe(_NO_TABLE, 0)
    old = before.record
    if not now.identity.storage or now.first_rows is None:
        total = None
    elif now.first_rows < _FIRST_ROWS:
        total = now.first_rows
    elif total is None and old and old.row_count is not None and old.identity == now.identity and not before.new_loss:
        total = old.row_count + added
    elif total is None:
        total = session.count(session.dialect.qualify(name))
    first_rows = _FIRST_ROWS if now.first_rows is None else now.first_rows
    record = TableRecord(str(name), now.identity, total, first_rows, before.generation, before.last_loss)
    if record != old:
        tx.ledger.tables.store(record)
    return record


def record_own_changes(tx: Transaction, table: TableName) -> None:
    """Records the table after a pipeline's own scripts, whose changes are meant and so are no loss."""
    record_table(tx, replace(condition_of(tx, table), new_loss=None))
