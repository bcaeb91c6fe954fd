"""Lists rejected rows for the page, the command and CSV: the newest run's first, and by key within a run."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Self

import pyarrow as pa

from pipelines.common.spreadsheet import Line
from pipelines.config.config import Config
from pipelines.ledger import Ledger
from pipelines.ledger.differences import Values
from pipelines.ledger.rejects import Reject, key_as_text, key_order
from pipelines.ledger.repository import pages
from pipelines.ledger.runs import Run
from pipelines.runs.owners import ledger_of, owners_with_rejects
from pipelines.values.convert import as_text

# A page that updates itself picks its few rows from so many of each table's newest.
READ_FOR_PREVIEW = 500


class RejectList:
    """Holds the keys and the reasons, as a publish does. The rows themselves are read a few at a time."""

    def __init__(self, ledger: Ledger, rejects: Sequence[Reject]) -> None:
        self._ledger = ledger
        # A run's chunks each have a time of their own.
        times: dict[str, datetime] = {}
        for reject in rejects:
            times[reject.run_id] = max(reject.rejected_at, times.get(reject.run_id, reject.rejected_at))
        self.rejects = sorted(rejects, key=lambda one: (-times[one.run_id].timestamp(), one.run_id, key_order(one)))

    @classmethod
    def open(cls, config: Config, name: str, most: int | None = None) -> Self:
        """Takes the name of a pipeline or of a group. `most` holds for each table."""
        ledger = ledger_of(config, name)
        if not ledger.exists():
            return cls(ledger, [])
        with ledger.reading() as tx:
            owners = owners_with_rejects(config, tx, name)
            return cls(ledger, [reject for owner in owners for reject in tx.ledger.rejects.open(owner, most)])

    @classmethod
    def of_run(cls, ledger: Ledger, run: Run, most: int | None = None) -> Self:
        tables = [table for table in run.table_runs if table.rows_rejected or table is run]
        with ledger.reading() as tx:
            return cls(ledger, [reject for table in tables for reject in tx.ledger.rejects.of_run(table.id, most)])

    def matching(self, search: str, column: str = "") -> "RejectList":
        found = RejectList(self._ledger, [one for one in self.rejects if column in ("", one.column_name)])
        if search:
            found.rejects = [one for one, row in found.rows() if search.casefold() in _search_text(one, row)]
        return found

    def rows(self, start: int = 0, end: int | None = None) -> Iterator[tuple[Reject, Values]]:
        """Gives each with its values as text."""
        for reject, row in self._stored(self.rejects[start:end]):
            yield reject, dict(zip(row.schema.names, map(_first_as_text, row.columns), strict=True))

    def _stored(self, rejects: Sequence[Reject]) -> Iterator[tuple[Reject, pa.RecordBatch]]:
        by_id = {reject.id: reject for reject in rejects}
        for ids in pages(by_id):
            with self._ledger.reading() as tx:
                rows = tx.ledger.rejects.rows_by_id(ids)
            # A load may have closed some in the meantime.
            yield from ((by_id[reject_id], rows[reject_id]) for reject_id in ids if reject_id in rows)

    def csv_lines(self) -> Iterator[Line]:
        key = list(dict.fromkeys(name for reject in self.rejects for name in reject.row_key or ()))
        columns = list(dict.fromkeys(name for _, row in self._stored(self.rejects) for name in row.schema.names))
        yield ["table", "run", "rejected at", *(f"key {name}" for name in key), "column", "reason", *columns]
        for reject, row in self.rows():
            origin = reject.pipeline, reject.run_id, reject.rejected_at.isoformat(" ", "seconds")
            own_key = key_as_text(reject.row_key)
            key_values = [own_key.get(name, "") for name in key]
            yield [*origin, *key_values, reject.column_name or "", reject.reason, *(row.get(n, "") for n in columns)]


def _search_text(reject: Reject, row: Values) -> str:
    key = ", ".join(f"{name}={value}" for name, value in key_as_text(reject.row_key).items())
    return "\n".join(filter(None, [reject.pipeline, key, reject.reason, *row.values()])).casefold()


def _first_as_text(values: Any) -> str | None:
    if pa.types.is_string(values.type) or pa.types.is_integer(values.type):
        return None if (value := values[0].as_py()) is None else str(value)
    # Python has no value for some dates that a driver can send, so only bytes are taken as they are.
    if not pa.types.is_temporal(values.type) and isinstance(value := values[0].as_py(), bytes):
        return rf"\x{value.hex()}"
    text: str | None = as_text(values)[0].as_py()
    return text
