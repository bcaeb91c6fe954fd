"""Generated values of every type go from every source to every destination, and another driver reads them back."""

import math
import struct
import subprocess
import sys
from decimal import Decimal
from itertools import product, zip_longest

from pipelines.ledger.runs import Owner
from pipelines.runs.owners import ledger_of
from tests.contract.sourcing import between, dialect, fill_columns, like
from tests.contract.writing import sql_of
from tests.support.dialects import Feature, engine_class
from tests.support.engines import DESTINATIONS, SOURCES
from tests.support.samples import REALS, SAMPLES, Beyond

# The digits before and after the point that a destination without ANY_NUMBER_OF_DIGITS gives a wider number.
WHOLE_DIGITS, PLACES = 28, 10
STORAGE_CLASSES = {
    "null": lambda data: None,
    "integer": int,
    "real": lambda data: struct.unpack(">d", data)[0],
    "text": bytes.decode,
    "blob": bytes,
}


def needs(value, sample):
    """The features without which an engine has no form for the value."""
    if isinstance(value, float):
        smallest = 2.0**-126 if sample is REALS else sys.float_info.min
        kinds = {Feature.NAN: math.isnan(value), Feature.INFINITY: math.isinf(value)}
        kinds[Feature.SUBNORMAL] = 0 < abs(value) < smallest
    else:
        kinds = {Feature.EMPTY_TEXT: value in ("", b""), Feature.NUL_IN_TEXT: isinstance(value, str) and "\0" in value}
    return [feature for feature, needed in kinds.items() if needed]


def must_arrive(value, sample, destination):
    if isinstance(value, Beyond):
        return False
    if sample.unbounded and not dialect(destination).has(Feature.ANY_NUMBER_OF_DIGITS):
        whole, _, places = format(value.copy_abs(), "f").partition(".")
        return len(whole) <= WHOLE_DIGITS and len(places.rstrip("0")) <= PLACES
    return dialect(destination).has(*needs(value, sample))


def arranged(samples, source, destination):
    """Full rows that must arrive, and a row of its own for each value that may be rejected."""
    columns, doubtful = [[] for _ in samples], []
    for at, sample in enumerate(samples):
        for value in sample.values:
            if not dialect(source).has(*needs(value, sample)):
                continue
            if must_arrive(value, sample, destination):
                columns[at].append(value)
            else:
                doubtful.append([value if other == at else None for other in range(len(samples))])
    assert all(len(column) >= 2 for column in columns)
    return [*zip_longest(*columns), [None] * len(samples)], doubtful


def through_shell(database, names):
    """The sqlite3 program gives each value's bytes, so nothing is rounded by printing it."""
    stored = "typeof({0}), hex(CASE typeof({0}) WHEN 'real' THEN ieee754_to_blob({0}) ELSE {0} END)"
    query = f"SELECT {', '.join(map(stored.format, names))} FROM orders"
    command = ["sqlite3", "-init", "/dev/null", "-list", "-noheader", database.path, query]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = [line.split("|") for line in printed.splitlines()]
    return [
        [STORAGE_CLASSES[kind](bytes.fromhex(data)) for kind, data in zip(row[::2], row[1::2], strict=True)]
        for row in rows
    ]


def read_back(destination, samples):
    """The rows by their ids. pg8000 reads PostgreSQL, and would parse what must be compared as it is printed."""
    if engine_class(destination.engine).loosely_typed:
        rows = through_shell(destination, ["id", *(f"c{at}" for at in range(len(samples)))])
    elif sql_of(destination).holds_special_values and any(sample.printed for sample in samples):
        rows = printing(destination, samples)
    else:
        rows = destination.run("SELECT * FROM orders")
    return {int(number): values for number, *values in rows}


def printing(database, samples):
    columns = (f"CAST(c{at} AS text)" if sample.printed else f"c{at}" for at, sample in enumerate(samples))
    return database.run(f"SELECT id, {', '.join(columns)} FROM orders ORDER BY id")


def expected(source, samples, rows):
    if any(sample.printed for sample in samples):
        rows = [
            [text if sample.printed else sent for sample, sent, text in zip(samples, row, printed, strict=True)]
            for row, (_, *printed) in zip(rows, printing(source, samples), strict=True)
        ]
    return dict(enumerate(rows, 1))


def is_equal(sample, sent, arrived):
    if sent is None or arrived is None:
        return sent is arrived
    if isinstance(sent, Beyond):
        return str(arrived) == sent
    if isinstance(sent, float) and math.isnan(sent):
        return math.isnan(arrived)
    # Zero has one value, whatever its sign.
    return sent == like(sent, arrived) or sample.essence(sent) == sample.essence(like(sent, arrived))


def reasons_by_id(project):
    with ledger_of(project.loaded(), "Orders").reading() as tx:
        return {
            int(Decimal(*reject.row_key.values())): reject.reason for reject in tx.ledger.rejects.open(Owner("Orders"))
        }


@between(list(product(SOURCES, DESTINATIONS)))
def test_each_value_arrives_equal_or_is_a_rejected_row(project, source, destination):
    declared, samples = zip(*SAMPLES[source.engine].items(), strict=True)
    certain, doubtful = arranged(samples, source, destination)
    fill_columns(source, {f"c{at}": kind for at, kind in enumerate(declared)}, certain + doubtful)
    project.pipeline(maxRejected=len(certain + doubtful), batchRows=20)
    project.sync()

    sent, arrived = expected(source, samples, certain + doubtful), read_back(destination, samples)
    rejected = reasons_by_id(project)
    assert sorted([*arrived, *rejected]) == list(sent)
    assert [reason for number, reason in rejected.items() if number <= len(certain)] == []
    altered = [
        (kind, before, after)
        for number, row in arrived.items()
        for kind, sample, before, after in zip(declared, samples, sent[number], row, strict=True)
        if not is_equal(sample, before, after)
    ]
    assert altered == []
    # A destination that kept another value than it reports would find a change.
    assert project.sync("incremental").rows_updated == 0
