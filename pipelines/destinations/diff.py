"""Compares staged rows with their table by key. It runs in the database, on values that have the table's own types."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal

from pipelines.destinations.keys import KeySet, NullPattern
from pipelines.destinations.soft_delete import DeletedFlag
from pipelines.destinations.staging import StagingTable
from pipelines.engines.catalog import Table, TableColumn
from pipelines.engines.destination import Session
from pipelines.engines.source import Statement

SAMPLES = 10
_LONGEST_VALUE = 200

Difference = Literal["missing", "extra", "doubled", "different", "unfit"]


@dataclass(frozen=True)
class Sample:
    kind: Difference
    # The whole row, where there is no key.
    key: dict[str, Any]
    columns: tuple[str, ...] = ()
    pending: bool = False
    reason: str | None = None


@dataclass(frozen=True)
class Differences:
    missing: int = 0
    # It includes the surplus copies of a key.
    extra: int = 0
    different: int = 0
    # The source rows that would be rejected, and are not open rejects already.
    unfit: int = 0
    # Of the missing, different and extra rows, those that the next incremental sets right. None if that is unknown.
    pending: int | None = None
    # By column, the rows that differ in it.
    columns: dict[str, int] = field(default_factory=dict)
    not_compared: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()
    notes: tuple[str, ...] = ()
    # The differences that a repair could not fix. None for a verify.
    remaining: int | None = None
    # How many differing rows went into the ledger, and a sentence for each limit that this reached.
    recorded: int = 0
    limits: tuple[str, ...] = ()

    @property
    def total(self) -> int:
        return self.missing + self.extra + self.different + self.unfit

    @property
    def standing(self) -> int:
        """Counts the differences that the table still had when the run ended."""
        return self.total if self.remaining is None else self.remaining

    @property
    def unexplained(self) -> int:
        return self.total - (self.pending or 0) if self.remaining is None else self.remaining


def json_value(value: Any) -> Any:
    """Gives the value in a form that JSON can hold, cut if it is long."""
    if value is None or isinstance(value, int):
        return value
    text = rf"\x{value.hex()}" if isinstance(value, bytes) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


# Maps each column to a condition that holds where `target` and `source` differ in it.
Tests = Mapping[str, str]
# A join that is sorted or hashed carries both sides of each tested column, and PostgreSQL's rows end at 1,664 columns.
_TESTS_PER_STATEMENT = 500


@dataclass(frozen=True)
class FoundKeys:
    """The keys of some rows, in a work table."""

    keys: KeySet
    count: int


@dataclass(frozen=True)
class Field:
    """A column of some differing rows, with an expression for each side that has a value."""

    column: TableColumn
    source: str | None = None
    table: str | None = None
    # With this condition, the values are wanted only where it holds.
    differs: str | None = None


@dataclass(frozen=True)
class Selection:
    """Some differing rows of one kind. Nothing is read until a `Listing` asks for them."""

    # What follows FROM. It ends in a WHERE clause, and numbers its rows as `tablesync_place`.
    rows: Statement
    fields: Sequence[Field]
    pending: bool = False
    copies: str = "1"


Selections = dict[Difference, list[Selection]]


class Comparison:
    """`scope` is a condition on `target`, and selects the rows that the pipeline is responsible for."""

    def __init__(
        self, session: Session, table: Table, staged: StagingTable, scope: Statement, flag: DeletedFlag | None
    ) -> None:
        self._session, self._table, self._staged, self._flag = session, table, staged, flag
        self._dialect, self._keys = session.dialect, staged.keys()
        self.scope = Statement(f"({scope.text}) AND {flag.is_clear if flag else '1 = 1'}", scope.arguments)
        self._target = f"{self._dialect.qualify(table.name)} AS target"
        self._source = f"{staged.quoted} AS source"
        # Each table holds a lock until the commit, and a large group has few to spare. So a second look refills these.
        self._found: dict[str, KeySet] = {}

    def nothing(self) -> FoundKeys:
        return FoundKeys(self._keys.emptied(), 0)

    def absent_from(self, sets: Sequence[KeySet]) -> FoundKeys:
        where = " AND ".join([self.scope.text, *(keys.lacks("target") for keys in sets)])
        return self._collect("extra", "target", [Statement(f"{self._target} WHERE {where}", self.scope.arguments)])

    def duplicates(self) -> FoundKeys:
        """Finds each staged key that the table has more than once, and lists it once for every surplus copy."""
        strict = {column.name for column in self._table.columns if not column.nullable} & set(self._keys.key)
        if any(set(key) <= strict for key in self._table.unique_keys):
            return self.nothing()
        keys = self._dialect.quote_all(self._keys.key)
        numbered = f"SELECT {keys}, ROW_NUMBER() OVER (PARTITION BY {keys} ORDER BY {keys}) AS tablesync_copy"
        copies = f"({numbered} FROM {self._target}) AS copies WHERE tablesync_copy > 1"
        return self._collect(
            "doubled", "copies", [Statement(f"{copies} AND {hit}") for hit in self._keys.hits("copies")]
        )

    def differences(
        self, columns: Sequence[TableColumn], extra: FoundKeys, duplicates: FoundKeys, recent: KeySet | None
    ) -> tuple[Differences, Selections]:
        flagged = {self._flag.column.name: self._flag.is_set} if self._flag else {}
        tests = {column.name: self._dialect.differs([column]) for column in columns} | flagged
        any_differs = " OR ".join([self._dialect.differs(columns) if columns else "1 = 0", *flagged.values()])
        patterns = self._keys.patterns
        missing = self._collect(
            "missing", "source", [Statement(f"{self._source} {p.unmatched(self._table)}") for p in patterns]
        )
        pairs = [Statement(f"{self._pairs(pattern)} WHERE {any_differs}") for pattern in patterns]
        different = self._collect("different", "source", pairs, "DISTINCT")
        samples = [
            *self._samples("missing", missing, recent, {}),
            *self._samples("extra", extra, recent, {}),
            *self._samples("doubled", duplicates, None, {}),
            *self._samples("different", different, recent, tests),
        ]
        found = Differences(
            missing=missing.count,
            extra=duplicates.count + extra.count,
            different=different.count,
            pending=sum(self._count_among(keys, recent) for keys in (missing, different, extra)) if recent else None,
            columns=self._by_column(different, tests),
            samples=tuple(samples),
        )
        if not found.total:
            return found, {}
        whole_row = [*self._keys.columns, *columns]
        in_source = [Field(one, source=self._of("source", one)) for one in whole_row]
        in_table = [Field(one, table=self._of("target", one)) for one in whole_row]
        in_both = in_source[: len(self._keys.columns)]
        in_both += [Field(one, self._of("source", one), self._of("target", one), tests[one.name]) for one in columns]
        if flag := self._flag:
            in_both.append(Field(flag.column, "NULL", self._of("target", flag.column), flag.is_set))
        in_scope = Statement(f"{self._target} WHERE {self.scope.text}", self.scope.arguments)
        staged = Statement(f"{self._source} WHERE 1 = 1")
        return found, {
            "missing": self._select(missing, recent, staged, "source", in_source),
            "extra": self._select(extra, recent, in_scope, "target", in_table),
            "doubled": self._select(duplicates, None, Statement(f"{self._target} WHERE 1 = 1"), "target", in_table),
            "different": self._select(different, recent, staged, "source", in_both, any_differs),
        }

    def _of(self, alias: str, column: TableColumn) -> str:
        return f"{alias}.{self._dialect.quote(column.name)}"

    def _select(
        self,
        found: FoundKeys,
        recent: KeySet | None,
        rows: Statement,
        alias: str,
        fields: Sequence[Field],
        differs: str | None = None,
    ) -> list[Selection]:
        """Selects those of the rows that have the keys. With `differs`, it joins them to the table's rows."""
        if not found.count:
            return []
        place = f"ROW_NUMBER() OVER (ORDER BY {self._dialect.quote_all(self._keys.key, alias)}) AS tablesync_place"
        selections = []
        for condition, pending in _wrong_then_pending(recent, alias):
            for pattern, hit in zip(found.keys.patterns, found.keys.hits(alias), strict=True):
                numbered = f"(SELECT {place}, {alias}.* FROM {rows.text} AND {hit} AND {condition}) AS {alias}"
                joined = f" JOIN {self._target} ON {pattern.joins('target', 'source')}" if differs else ""
                selected = Statement(f"{numbered}{joined} WHERE ({differs or '1 = 1'})", rows.arguments)
                selections.append(Selection(selected, fields, pending))
        return selections

    def _pairs(self, pattern: NullPattern) -> str:
        return f"{self._source} JOIN {self._target} ON {pattern.joins('target', 'source')}"

    def _collect(self, kind: Difference, alias: str, selections: Sequence[Statement], which: str = "ALL") -> FoundKeys:
        session, earlier = self._session, self._found.get(kind)
        name = earlier.table if earlier else self._staged.new_work_table()
        # The table may hold a NULL where the staged keys can have none.
        columns = [replace(column, nullable=True) for column in self._keys.columns]
        if earlier:
            session.execute(f"DELETE FROM {earlier.quoted}")
        else:
            session.create_table(Table(name, tuple(columns)))
        key = self._dialect.quote_all(self._keys.key, alias)
        insert = f"INSERT INTO {self._dialect.qualify(name)} SELECT {which} {key} FROM"
        count = sum(session.execute(f"{insert} {rows.text}", rows.arguments) for rows in selections)
        if earlier:
            earlier.refresh()
        else:
            self._found[kind] = KeySet(session, name, columns)
        return FoundKeys(self._found[kind], count)

    def _count_among(self, found: FoundKeys, keys: KeySet) -> int:
        return sum(self._session.count(f"{found.keys.quoted} AS listed WHERE {hit}") for hit in keys.hits("listed"))

    def _listed(self, found: FoundKeys, tests: Tests) -> Iterator[str]:
        """Gives FROM and WHERE clauses for the keys as `listed`, joined to both their rows if there are tests."""
        listed = f"{found.keys.quoted} AS listed"
        for pattern in found.keys.patterns:
            paired = f"{self._pairs(pattern)} JOIN {listed} ON {pattern.joins('listed', 'source')}"
            yield f"{paired if tests else listed} WHERE {pattern.selects('listed')}"

    def _by_column(self, different: FoundKeys, tests: Tests) -> dict[str, int]:
        totals = dict.fromkeys(tests, 0)
        for some in _batches(tests) if different.count else ():
            sums = ", ".join(f"SUM(CAST(differs{at} AS bigint))" for at in range(len(some)))
            flags = ", ".join(_flags(some))
            for rows in self._listed(different, some):
                [counts] = self._session.rows(f"SELECT {sums} FROM (SELECT {flags} FROM {rows}) flags")
                for name, count in zip(some, counts, strict=True):
                    totals[name] += int(count or 0)
        return {name: total for name, total in totals.items() if total}

    def _samples(self, kind: Difference, found: FoundKeys, recent: KeySet | None, tests: Tests) -> list[Sample]:
        samples = (
            Sample(kind, key, columns, pending)
            for condition, pending in _wrong_then_pending(recent, "listed")
            for rows in self._listed(found, tests)
            for key, columns in self._first_rows(f"{rows} AND {condition}", tests)
        )
        return list(islice(samples, SAMPLES))

    def _first_rows(self, rows: str, tests: Tests) -> Iterator[tuple[dict[str, object], tuple[str, ...]]]:
        dialect, key = self._dialect, self._keys.key
        shown = [dialect.readable(f"listed.{dialect.quote(one.name)}", one.type) for one in self._keys.columns]
        order = dialect.quote_all(key, "listed")
        keys: dict[int, dict[str, object]] = {}
        unequal: defaultdict[int, list[str]] = defaultdict(list)
        for some in _batches(tests) or [{}]:
            fields = ", ".join([*(f"{value} AS key{at}" for at, value in enumerate(shown)), *_flags(some)])
            numbered = f"SELECT ROW_NUMBER() OVER (ORDER BY {order}) AS place, {fields} FROM {rows}"
            first = f"SELECT * FROM ({numbered}) n WHERE place <= {SAMPLES} ORDER BY place"
            for place, *row in self._session.rows(first):
                keys[place] = dict(zip(key, map(json_value, row), strict=False))
                unequal[place] += [name for name, differs in zip(some, row[len(key) :], strict=True) if differs]
        return ((values, tuple(unequal[place])) for place, values in keys.items())


def _wrong_then_pending(recent: KeySet | None, alias: str) -> list[tuple[str, bool]]:
    """Gives conditions that split rows, each with whether its rows only wait for the next incremental."""
    return (
        [(recent.lacks(alias), False), *((hit, True) for hit in recent.hits(alias))] if recent else [("1 = 1", False)]
    )


def _batches(tests: Tests) -> list[Tests]:
    pairs = list(tests.items())
    return [dict(pairs[at : at + _TESTS_PER_STATEMENT]) for at in range(0, len(pairs), _TESTS_PER_STATEMENT)]


def _flags(tests: Tests) -> list[str]:
    return [f"CASE WHEN {test} THEN 1 ELSE 0 END AS differs{at}" for at, test in enumerate(tests.values())]


# PostgreSQL counts what a query groups by and what it selects together, and allows 1,664. SQLite allows 2,000 of each.
_MOST_FIELDS = 1650
_FEWEST_SHOWN = 10


def compare_whole_rows(
    session: Session, staged: StagingTable, columns: Sequence[TableColumn], scope: Statement, *, count_extras: bool
) -> tuple[Differences, Selections]:
    """Compares a table that has no key, by counting the copies of each distinct row on both sides."""
    dialect, names = session.dialect, [column.name for column in columns]
    quote, listed = dialect.quote, dialect.quote_all(names)
    # A row outside the scope can stand for a staged one, but is never extra.
    own = f"CASE WHEN {scope.text} THEN {1 if count_extras else 0} ELSE 0 END"
    both = (
        f"SELECT {listed}, 1 AS tablesync_wanted, 0 AS tablesync_own FROM {staged.quoted} "
        f"UNION ALL SELECT {listed}, 0, {own} FROM {dialect.qualify(staged.mapping.table)} AS target"
    )
    wanted, owned = (f"SUM(CAST(tablesync_{side} AS bigint))" for side in ("wanted", "own"))
    missing = f"{wanted} - SUM(CAST(1 - tablesync_wanted AS bigint))"
    sampled = columns[: max(_MOST_FIELDS - len(columns), _FEWEST_SHOWN)]
    shown = ", ".join(
        f"MIN({dialect.readable(quote(one.name), one.type)}) AS value{at}" for at, one in enumerate(sampled)
    )
    images = ", ".join(part for column in columns for part in dialect.exact(quote(column.name), column.type))
    uneven = (
        f"SELECT CASE WHEN {missing} > 0 THEN {missing} ELSE {wanted} - {owned} END AS balance, {shown} "
        f"FROM ({both}) sides GROUP BY {images} HAVING {missing} > 0 OR {owned} > {wanted}"
    )
    side = "PARTITION BY CASE WHEN balance > 0 THEN 1 ELSE 0 END"
    numbered = (
        f"SELECT SUM(balance) OVER ({side}) AS total, ROW_NUMBER() OVER ({side} ORDER BY value0) AS place, uneven.* "
        f"FROM ({uneven}) uneven"
    )
    rows = session.rows(
        f"SELECT * FROM ({numbered}) n WHERE place <= {SAMPLES} ORDER BY total DESC, place", scope.arguments
    )
    totals = [int(total) for total, *_ in rows]
    samples = tuple(
        Sample("missing" if total > 0 else "extra", dict(zip(names, map(json_value, values), strict=False)))
        for total, _, _, *values in rows
    )
    found = Differences(missing=max([0, *totals]), extra=-min([0, *totals]), samples=samples)

    def select(condition: str, fields: Sequence[Field]) -> Selection:
        placed = f"SELECT ROW_NUMBER() OVER (ORDER BY value0) AS tablesync_place, uneven.* FROM ({uneven}) uneven"
        selected = Statement(f"({placed} WHERE {condition}) placed WHERE 1 = 1", scope.arguments)
        return Selection(selected, fields, copies="ABS(balance)")

    in_source = [Field(one, source=f"value{at}") for at, one in enumerate(sampled)]
    in_table = [Field(one, table=f"value{at}") for at, one in enumerate(sampled)]
    return found, {
        "missing": [select("balance > 0", in_source)] if found.missing else [],
        "extra": [select("balance < 0", in_table)] if found.extra else [],
    }
