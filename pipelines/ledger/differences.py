"""The rows that a verify or a repair found to differ, with their values as text."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import sqlalchemy as sa

from pipelines.ledger.repository import LIKE_ESCAPE, Repository, like_escaped, pages
from pipelines.ledger.runs import Run
from pipelines.ledger.schema import differences, runs

# So many verifies of a table keep their rows, and as many repairs.
KEPT_RUNS = 3
_ROWS_PER_STATEMENT = 1000

Values = dict[str, str | None]


@dataclass(frozen=True)
class DifferingRow:
    kind: str
    # It is empty in a table that has no key.
    key: Values
    pending: bool = False
    # The columns that differ, or the one whose value does not fit.
    columns: Sequence[str] = ()
    # Each side lacks the values that were not recorded.
    source: Values = field(default_factory=dict)
    table: Values = field(default_factory=dict)
    note: str | None = None

    @property
    def search_text(self) -> str:
        """Has a key's parts as messages give them, so that id=5 finds its row."""
        key = [f"{name}={'NULL' if value is None else value}" for name, value in self.key.items()]
        values = filter(None, [*self.source.values(), *self.table.values(), self.note])
        return _in_lower_case("\n".join([", ".join(key), *values]))


@dataclass(frozen=True)
class DifferenceFilter:
    kind: str = ""
    column: str = ""
    search: str = ""
    pending: bool | None = None

    def passes(self, row: DifferingRow) -> bool:
        return (
            self.kind in ("", row.kind)
            and self.column in ("", *row.columns)
            and self.pending in (None, row.pending)
            and _in_lower_case(self.search) in row.search_text
        )

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        """Gives `passes` as SQL."""
        found = [differences.c.kind == self.kind] if self.kind else []
        if self.column:
            found.append(_contains(differences.c.column_names, _delimited([self.column])))
        if self.pending is not None:
            found.append(differences.c.is_pending == self.pending)
        if self.search:
            found.append(_contains(differences.c.search_text, _in_lower_case(self.search)))
        return found


def _in_lower_case(text: str) -> str:
    """`casefold` gives letters that the database's encoding may lack: it makes a Greek one of the micro sign."""
    for letter, plain in {"\u0130": "i", "\u03a3": "\u03c3", "\u03c2": "\u03c3"}.items():
        text = text.replace(letter, plain)
    return text.lower()


def _delimited(columns: Sequence[str]) -> str:
    return f",{','.join(map(json.dumps, columns))},"


def _contains(column: sa.Column[str], text: str) -> sa.ColumnElement[bool]:
    return column.like(f"%{like_escaped(text)}%", escape=LIKE_ESCAPE)


class DifferingRows(Repository):
    def record(self, run: Run, rows: Iterable[DifferingRow]) -> int:
        """Takes the rows a few at a time, and counts them. The rows of the table's older runs make room."""
        self.discard([run.id, *self._earlier(run)[KEPT_RUNS - 1 :]])
        numbered, count = enumerate(rows, 1), 0
        while some := list(islice(numbered, _ROWS_PER_STATEMENT)):
            stored = [
                {
                    "run_id": run.id,
                    "number": number,
                    "kind": row.kind,
                    "is_pending": row.pending,
                    "column_names": _delimited(row.columns),
                    "search_text": row.search_text,
                    "content": json.dumps(vars(row), separators=(",", ":")),
                }
                for number, row in some
            ]
            self._session.insert_all(differences, stored)
            count += len(some)
        return count

    def _earlier(self, run: Run) -> list[str]:
        alike = (runs.c.pipeline == run.pipeline, runs.c.destination == run.destination, runs.c.mode == run.mode)
        has_rows = sa.exists().where(differences.c.run_id == runs.c.id)
        query = sa.select(runs.c.id).where(*alike, runs.c.id != run.id, has_rows).order_by(runs.c.started_at.desc())
        return list(self._sql.execute(query).scalars())

    def discard(self, run_ids: Collection[str]) -> None:
        for page in pages(run_ids):
            self._sql.execute(sa.delete(differences).where(differences.c.run_id.in_(page)))

    def tally(self, run_id: str, wanted: DifferenceFilter) -> dict[tuple[str, bool], int]:
        """Counts by kind, and by whether the row is pending."""
        groups = differences.c.kind, differences.c.is_pending
        query = sa.select(*groups, sa.func.count()).where(differences.c.run_id == run_id, *wanted.conditions())
        return {(kind, pending): count for kind, pending, count in self._sql.execute(query.group_by(*groups))}

    def read(
        self, run_id: str, wanted: DifferenceFilter, limit: int, *, offset: int = 0, after: int = 0
    ) -> dict[int, DifferingRow]:
        """Gives the rows by their numbers. To read a whole list, pass the last number as `after`."""
        query = (
            sa.select(differences.c.number, differences.c.content)
            .where(differences.c.run_id == run_id, differences.c.number > after, *wanted.conditions())
            .order_by(differences.c.number)
            .offset(offset)
            .limit(limit)
        )
        return {number: DifferingRow(**json.loads(content)) for number, content in self._sql.execute(query)}
