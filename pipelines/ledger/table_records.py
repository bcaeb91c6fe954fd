"""Each destination table as the last publish left it."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from pipelines.engines.catalog import TableIdentity
from pipelines.ledger.repository import Repository, SharedRows, given
from pipelines.ledger.schema import table_records

_ONE = sa.select(table_records).where(given(table_records.c.name))
_UPDATE = sa.update(table_records).where(given(table_records.c.name))
_ADD = sa.insert(table_records)


@dataclass(frozen=True)
class Loss:
    """What made a table lose rows that it had been given."""

    # It follows the table's name in a sentence, as "was dropped" does.
    cause: str
    # No row was left, so an append cannot duplicate one.
    is_total: bool


@dataclass(frozen=True)
class TableRecord:
    name: str
    identity: TableIdentity
    # Each run's counts update it. It tells a rewrite from a truncate, and is None where the engine shows neither.
    row_count: int | None
    # The rows that a short scan found, up to its limit.
    first_rows: int
    # It goes up with each loss, so that every pipeline which fills the table learns of it, and not just the first.
    generation: int = 0
    last_loss: Loss | None = None


def _record_from(row: Mapping[Any, Any]) -> TableRecord:
    identity, loss = TableIdentity(row["object_id"], row["storage"]), row["last_loss"] and Loss(**row["last_loss"])
    return TableRecord(row["name"], identity, row["row_count"], row["first_rows"], row["generation"], loss)


_SHARED_RECORDS = SharedRows(list(table_records.c), _record_from)


class TableRecords(Repository):
    def get(self, name: str) -> TableRecord | None:
        # The server may ignore letter case.
        rows = self._session.fetch(_ONE, {"of_name": name})
        return next((_record_from(row) for row in rows if row["name"] == name), None)

    def of(self, names: Collection[str]) -> dict[str, TableRecord]:
        """A record cannot be altered, so all callers may share one."""
        return {record.name: record for record in _SHARED_RECORDS.read(self._sql, table_records.c.name, names)}

    def store(self, record: TableRecord) -> None:
        """Call it while holding the table's claim."""
        values = {
            "object_id": record.identity.object_id,
            "storage": record.identity.storage,
            "row_count": record.row_count,
            "first_rows": record.first_rows,
            "generation": record.generation,
            "last_loss": record.last_loss and asdict(record.last_loss),
        }
        if not self._session.change(_UPDATE, {"of_name": record.name, **values}):
            self._session.change(_ADD, {"name": record.name, **values})
