"""The source rows that the ledger keeps: rejected rows, and the reference data of a run's lookups."""

import hashlib
import re
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Self

import pyarrow as pa
import sqlalchemy as sa

from pipelines.common import codec
from pipelines.ledger.repository import Repository, given, pages
from pipelines.ledger.runs import Owner
from pipelines.ledger.schema import lookups, rejects, runs
from pipelines.values.types import Column, ColumnType

RowKey = dict[str, Any] | None
_STAGED_AS = b"staged as"
_TYPE_FIELDS = ("kind", "size", "scale", "engine", "native", "rounds_text", "restriction")


@dataclass(frozen=True)
class RejectedRow:
    column_name: str | None
    reason: str
    # The match columns as the destination is sent them, if they could be worked out.
    row_key: RowKey
    # The row as the source gave it, less the columns that are not kept, as an Arrow IPC stream.
    # A row without a parent is `in_staged_form` instead.
    source_row: bytes
    digest: str

    @classmethod
    def of(cls, row: pa.RecordBatch, column: str | None, reason: str, key: RowKey, *, keys_only: bool = False) -> Self:
        stored = row.select([]) if keys_only else row
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, stored.schema) as writer:
            # A slice would bring the buffers of its whole batch.
            writer.write_batch(stored.take([0]) if stored.num_columns else stored)
        # Dates and times are hashed as text, because Python has no value for some that a driver can send.
        columns = [values.cast(pa.string()) if pa.types.is_temporal(values.type) else values for values in row.columns]
        serialised = codec.dumps(pa.record_batch(columns, row.schema.names).to_pydict())
        digest = hashlib.sha256(serialised.encode()).hexdigest()
        return cls(column, reason, key, stream.getvalue().to_pybytes(), digest)


@dataclass(frozen=True)
class Reject:
    id: str
    pipeline: str
    run_id: str
    rejected_at: datetime
    column_name: str | None
    reason: str
    row_key: RowKey
    digest: str


def key_as_text(key: RowKey) -> dict[str, str | None]:
    return {
        name: rf"\x{value.hex()}" if isinstance(value, bytes) else None if value is None else str(value)
        for name, value in (key or {}).items()
    }


def key_order(reject: Reject) -> tuple[Any, ...]:
    """Puts numbers in their order, which their stored JSON does not have. Rows with no key go by their reason."""
    values = (reject.row_key or {}).values()
    parts = [(0, value) if isinstance(value, int | Decimal) else (1, str(value)) for value in values]
    # A reason may have the number of a line.
    return parts, re.sub("[0-9]+", lambda number: number[0].zfill(20), reject.reason), reject.id


_NEWEST_FIRST = sa.select(*(rejects.c[name] for name in Reject.__dataclass_fields__)).order_by(
    rejects.c.rejected_at.desc(), rejects.c.id
)
_OF_RUN = _NEWEST_FIRST.where(given(rejects.c.run_id))
_OPEN = _NEWEST_FIRST.where(given(rejects.c.pipeline), rejects.c.is_open)
_OPEN_INTO = _OPEN.where(sa.exists().where(runs.c.id == rejects.c.run_id, given(runs.c.destination)))
_DISCARD_LOOKUPS = sa.delete(lookups).where(given(lookups.c.run_id))


def in_staged_form(values: Mapping[str, Any], columns: Sequence[Column]) -> pa.RecordBatch:
    """Packs a row that a publish rejects. The source's row is gone by then, so a replay stages this one as it is."""
    arrays = [pa.array([value], pa.string() if value is None else None) for value in values.values()]
    types = {column.name: column.type for column in columns}
    declared = [[getattr(types[name], field) for field in _TYPE_FIELDS] for name in values]
    return pa.record_batch(arrays, list(values), metadata={_STAGED_AS: codec.dumps(declared)})


def staged_types(rows: pa.RecordBatch) -> dict[str, ColumnType]:
    """Gives the types for which rejected rows were staged. It gives none for rows as the source gave them."""
    if not (rows.num_columns and _STAGED_AS in (rows.schema.metadata or {})):
        return {}
    declared = [dict(zip(_TYPE_FIELDS, one, strict=True)) for one in codec.loads(rows.schema.metadata[_STAGED_AS])]
    return dict(zip(rows.schema.names, codec.decode(list[ColumnType], declared), strict=True))


class Rejects(Repository):
    """Rejected rows count as open once their run publishes, and are removed when a later load covers them."""

    def _where(self, query: sa.Select[Any], limit: int | None, **values: str) -> list[Reject]:
        if limit is None:
            return [Reject(**row) for row in self._session.fetch(query, values)]
        return [Reject(**row) for row in self._sql.execute(query.limit(limit), values).mappings()]

    def add(self, pipeline: str, run_id: str, rows: Sequence[RejectedRow]) -> None:
        if not rows:
            return
        common = {"pipeline": pipeline, "run_id": run_id, "is_open": False, "rejected_at": self._session.now()}
        self._sql.execute(sa.insert(rejects).values(common), [vars(row) | {"id": uuid.uuid4().hex} for row in rows])

    def of_run(self, run_id: str, limit: int | None = None) -> list[Reject]:
        return self._where(_OF_RUN, limit, of_run_id=run_id)

    def open(self, owner: Owner, limit: int | None = None) -> list[Reject]:
        if owner.destination is None:
            return self._where(_OPEN, limit, of_pipeline=owner.pipeline)
        return self._where(_OPEN_INTO, limit, of_pipeline=owner.pipeline, of_destination=owner.destination)

    def count_open(self) -> Counter[tuple[str, str | None]]:
        """Counts by (pipeline, destination table). The count under (pipeline, None) covers all of its tables."""
        groups = rejects.c.pipeline, runs.c.destination
        counting = sa.select(*groups, sa.func.count()).join_from(rejects, runs, runs.c.id == rejects.c.run_id)
        counts: Counter[tuple[str, str | None]] = Counter()
        for pipeline, destination, count in self._sql.execute(counting.where(rejects.c.is_open).group_by(*groups)):
            counts.update({(pipeline, destination): count, (pipeline, None): count})
        return counts

    def rows(self, ids: Sequence[str]) -> list[pa.RecordBatch]:
        return list(self.rows_by_id(ids).values())

    def rows_by_id(self, ids: Sequence[str]) -> dict[str, pa.RecordBatch]:
        stored = self._sql.execute(sa.select(rejects.c.id, rejects.c.source_row).where(rejects.c.id.in_(ids)))
        return {reject_id: pa.ipc.open_stream(data).read_next_batch() for reject_id, data in stored}

    def hand_over(self, old_run_id: str, new_run_id: str) -> None:
        self._sql.execute(sa.update(rejects).where(rejects.c.run_id == old_run_id).values(run_id=new_run_id))

    def close(self, covered: Sequence[str]) -> None:
        for ids in pages(covered):
            self._sql.execute(sa.delete(rejects).where(rejects.c.id.in_(ids)))

    def publish(self, run_id: str, covered: Sequence[str]) -> None:
        self.close(covered)
        self._sql.execute(sa.update(rejects).where(rejects.c.run_id == run_id).values(is_open=True))

    def discard_unpublished(self, run_id: str) -> None:
        self._sql.execute(sa.delete(rejects).where(rejects.c.run_id == run_id, sa.not_(rejects.c.is_open)))


class Lookups(Repository):
    """Keeps the reference data that a run's plan has read, so that every chunk sees the same."""

    def keep(self, run_id: str, digest: str, content: bytes) -> None:
        self._insert_if_absent(lookups, run_id=run_id, digest=digest, content=content)

    def get(self, run_id: str, digest: str) -> bytes:
        kept = sa.select(lookups.c.content).where(lookups.c.run_id == run_id, lookups.c.digest == digest)
        return bytes(self._sql.execute(kept).scalar_one())

    def discard(self, run_id: str) -> None:
        self._session.change(_DISCARD_LOOKUPS, {"of_run_id": run_id})
