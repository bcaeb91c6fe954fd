"""Lists the rows that a verify or a repair found to differ, for the page, the command and CSV."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from pipelines.common.redaction import redact
from pipelines.common.spreadsheet import Line
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode
from pipelines.destinations.diff import Differences, Sample
from pipelines.errors import UsageError
from pipelines.ledger import Ledger
from pipelines.ledger.differences import KEPT_RUNS, DifferenceFilter, DifferingRow, Values
from pipelines.ledger.rejects import key_as_text
from pipelines.ledger.runs import Owner, Run, Runs, Status
from pipelines.operations.verify.findings import findings_of
from pipelines.runs.owners import ledger_of, owner_of

KINDS = ("missing", "extra", "doubled", "different", "unfit")
NOT_RECORDED = "(not recorded)"
_ROWS_PER_READ = 500
_EVERY_ROW = DifferenceFilter()
_SEEN_AT_A_GLANCE = 80


def comparison_of(config: Config, name: str, run_id: str | None = None) -> tuple[Ledger, Run]:
    """Finds a run of the pipeline or group. Without an id, that is its last verify or repair that came to a result."""
    ledger, found = ledger_of(config, name), None
    if ledger.exists():
        with ledger.reading() as tx:
            runs, owner = tx.ledger.runs, owner_of(config, tx.destination, name)
            if run_id is None:
                found = _last_comparison(runs, owner)
            elif run := runs.get(run_id):
                found = next((one for one in (run, *run.members) if one.pipeline == name), None)
    if found:
        return ledger, found
    if run_id is None:
        raise UsageError(f"No verify of {name} has come to a result. Run `tablesync verify` on it first.")
    raise UsageError(f"{name} has no run {run_id}. `tablesync history --json` gives each run's whole id.")


def _last_comparison(runs: Runs, owner: Owner) -> Run | None:
    latest = runs.latest_of_each(owner, [CheckMode.VERIFY, CheckMode.REPAIR], [Status.SUCCEEDED])
    return runs.get(latest[0].id) if latest else None


class DifferenceList:
    """The rows of a run, or of each member of a group's run in turn. Samples stand in where no rows are recorded."""

    def __init__(self, ledger: Ledger, run: Run) -> None:
        if run.mode not in (CheckMode.VERIFY, CheckMode.REPAIR):
            raise UsageError(f"The run {run.id} is neither a verify nor a repair, so it has no differences.")
        self._ledger, self.run = ledger, run
        self._tables = [(table, found) for table in run.table_runs if (found := findings_of(table))]
        self._differing = [table for table, found in self._tables if found.total]
        with ledger.reading() as tx:
            firsts = {table.id: tx.ledger.differences.read(table.id, _EVERY_ROW, 1) for table in self._differing}
            last = _last_comparison(tx.ledger.runs, run.owner)
        self.later_run = last if last and last.started_at > run.started_at else None
        self._samples = {
            table.id: [_from_sample(sample) for sample in found.samples]
            for table, found in self._tables
            if found.total and not firsts[table.id]
        }
        examples = [row for table in self._differing for row in (firsts[table.id].values() or self._samples[table.id])]
        self.key_columns = list(dict.fromkeys(name for row in examples for name in row.key))

    @property
    def by_column(self) -> Counter[str]:
        return sum((Counter(found.columns) for _, found in self._tables), Counter[str]())

    @property
    def notes(self) -> list[str]:
        """Says what the list lacks, and why."""
        return [
            f"{table.pipeline}: {note}" if self.run.is_group else note
            for table, found in self._tables
            for note in (*self._limits(table, found), *found.notes)
        ]

    def _limits(self, table: Run, found: Differences) -> tuple[str, ...]:
        if table.id not in self._samples or (found.limits and not found.recorded):
            return found.limits
        pruned = f"only the last {KEPT_RUNS} such runs of a table keep their rows"
        reason = pruned if found.recorded else "this run is from a version that recorded no more"
        return (f"These are samples without values, since {reason}. Verify again for the whole list.",)

    def tally(self, wanted: DifferenceFilter) -> Counter[tuple[str, bool]]:
        """Counts by kind, and by whether the row is pending."""
        return sum((self._tally(table, wanted) for table in self._differing), Counter[tuple[str, bool]]())

    def _tally(self, table: Run, wanted: DifferenceFilter) -> Counter[tuple[str, bool]]:
        if table.id in self._samples:
            return Counter((row.kind, row.pending) for row in filter(wanted.passes, self._samples[table.id]))
        with self._ledger.reading() as tx:
            return Counter(tx.ledger.differences.tally(table.id, wanted))

    def _read(
        self, table: Run, wanted: DifferenceFilter, limit: int, *, offset: int = 0, after: int = 0
    ) -> dict[int, DifferingRow]:
        if table.id in self._samples:
            rows = list(enumerate(filter(wanted.passes, self._samples[table.id]), 1))
            return dict(rows[after + offset :][:limit])
        with self._ledger.reading() as tx:
            return tx.ledger.differences.read(table.id, wanted, limit, offset=offset, after=after)

    def page(self, wanted: DifferenceFilter, offset: int, limit: int) -> list[tuple[str, DifferingRow]]:
        """Gives each row with its pipeline's name."""
        found: list[tuple[str, DifferingRow]] = []
        for table in self._differing:
            if len(found) == limit:
                break
            rows = self._read(table, wanted, limit - len(found), offset=offset)
            found += [(table.pipeline, _without_secrets(row)) for row in rows.values()]
            offset = 0 if rows else offset - self._tally(table, wanted).total()
        return found

    def rows(self, wanted: DifferenceFilter) -> Iterator[tuple[str, DifferingRow]]:
        """Holds no transaction open while a slow reader takes the rows."""
        for table in self._differing:
            after = 0
            while some := self._read(table, wanted, _ROWS_PER_READ, after=after):
                yield from ((table.pipeline, _without_secrets(row)) for row in some.values())
                after = max(some)

    def csv_lines(self, wanted: DifferenceFilter) -> Iterator[Line]:
        """Gives a line for each differing value. A row that only one side has takes one line, as JSON."""
        yield ["table", "kind", "pending", *self.key_columns, "column", "source value", "table value", "note"]
        for pipeline, row in self.rows(wanted):
            key = [row.key.get(name, "") for name in self.key_columns]
            start, note = [pipeline, row.kind, "yes" if row.pending else "no", *key], row.note or ""
            if row.kind == "different":
                for name in [wanted.column] if wanted.column else row.columns:
                    values = row.source.get(name, NOT_RECORDED), row.table.get(name, NOT_RECORDED)
                    yield [*start, name, *values, f"{subtle_difference(row, name)} {note}".strip()]
            else:
                sides = [json.dumps(side, ensure_ascii=False) if side else "" for side in (row.source, row.table)]
                yield [*start, "".join(row.columns), *sides, note]


def subtle_difference(row: DifferingRow, column: str) -> str:
    """Says where two values differ, if they may look the same."""
    source, table = row.source.get(column), row.table.get(column)
    if not (source and table):
        return ""
    if source == table:
        return "They differ in what is not shown: their type, padding or stored bytes, or a part that is cut or hidden."
    at = next(at for at, (one, other) in enumerate(zip_longest(source, table)) if one != other)
    characters = source[at : at + 1], table[at : at + 1]
    may_look_alike = characters[0].isascii() != characters[1].isascii()
    if not (may_look_alike or _in_a_spreadsheet(source) == _in_a_spreadsheet(table) or at > _SEEN_AT_A_GLANCE):
        return ""
    in_source, in_table = (f"U+{ord(one):04X}" if one else "nothing" for one in characters)
    return f"Character {at + 1:,} is {in_source} in the source, and {in_table} in the table."


def _in_a_spreadsheet(value: str) -> str | float:
    """There, blanks cannot be seen, and 1,000 and 1000.00 are one number."""
    text = re.sub(r"[\s,]", "", unicodedata.normalize("NFKC", value))
    try:
        return float(text)
    except ValueError:
        return text


def _from_sample(sample: Sample) -> DifferingRow:
    return DifferingRow(sample.kind, key_as_text(sample.key), sample.pending, sample.columns, note=sample.reason)


def _without_secrets(row: DifferingRow) -> DifferingRow:
    """It comes before any quoting or cutting, after which a password would not be recognised."""

    def clean(values: Values) -> Values:
        return {name: value and redact(value) for name, value in values.items()}

    note = row.note and redact(row.note)
    return replace(row, key=clean(row.key), source=clean(row.source), table=clean(row.table), note=note)
