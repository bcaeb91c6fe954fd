"""The expression that hashes a row, in the places where the checksum method puts it."""

import re

import pytest

from pipelines.common.sql_lexer import Sql
from pipelines.engines.mssql import hashing, types
from pipelines.engines.mssql.reader import field_of
from pipelines.engines.source import Aggregation, ReadRequest, Where
from pipelines.errors import SyncError
from pipelines.operations.sync.changes.checksum_buckets import Hasher
from tests.tsql.heard_reader import NAMES, HeardReader
from tests.tsql.orders import DECLARED
from tests.tsql.parser import syntax_errors
from tests.tsql.transcript import Listener, Transcript


def fields_of(declared):
    return [field_of(f"c ]{at}", types.column_type(*one), True) for at, one in enumerate(declared)]


def test_the_hash_of_each_type_and_of_a_wide_row_parses():
    statements = [hashing.LONG_INPUT_PROBE]
    for declared in (DECLARED[:1], DECLARED * 10):
        row_hash = hashing.row_hash(fields_of(declared))
        group = row_hash.remainder.format(row_hash.value, 7)
        statements.append(f"SELECT {group}, {row_hash.total.format(row_hash.value)} FROM orders q GROUP BY {group}")
    assert syntax_errors(statements) == []


@pytest.mark.parametrize("size", [1, 160, 795, 1000])
def test_no_concat_can_be_cut_or_has_too_many_arguments(size):
    """Babelfish does not cut, so only this shows it."""
    value = hashing.row_hash(fields_of([("varchar", size, 0, 0)] * 1000)).value
    counts = [joined.count("DATALENGTH") for joined in re.split(r"CONCAT\(", value)]
    assert sum(counts) == 1000
    assert max(counts) * len(f"{size}:{'x' * size};") <= 4000
    assert max(counts) * 4 <= 254


def test_a_server_that_hashes_only_8000_bytes_is_refused_a_max_type():
    transcript = Transcript()
    reader = HeardReader("erp", Listener(transcript, {}, ""), ReadRequest(Sql("SELECT * FROM orders", types.SYNTAX)))
    reader.transcript = transcript
    reader.row_hash(NAMES[:1])
    assert hashing.LONG_INPUT_PROBE not in transcript.statements
    # This server gives the probe no digest.
    with pytest.raises(SyncError, match=r'column "varchar \]\d+" cannot be hashed.*varchar\(max\).*before 2016'):
        reader.row_hash([name for name in NAMES if name.startswith("varchar")])


@pytest.mark.slow
def test_a_mask_is_found_in_one_row_before_any_is_loaded(monkeypatch):
    transcript = Transcript()
    reader = HeardReader("erp", Listener(transcript, {}, ""), ReadRequest(Sql("SELECT * FROM orders", types.SYNTAX)))
    reader.transcript = transcript
    columns = reader.describe()[:1]
    hasher, sent = Hasher(reader, columns, columns), []

    def first_row_is(value):
        return lambda statement: sent.append(statement.text) or [(value,)] * ("TOP (1)" in statement.text)

    monkeypatch.setattr(reader, "_rows", first_row_is("-42"))
    hasher.try_out()
    assert (len(sent), syntax_errors(sent)) == (2, [])
    monkeypatch.setattr(reader, "_rows", first_row_is("xxxx"))
    with pytest.raises(SyncError, match=r"has a masked column.*UNMASK"):
        hasher.try_out()


def test_sums_that_the_server_masks_are_refused(monkeypatch):
    transcript = Transcript()
    reader = HeardReader("erp", Listener(transcript, {}, ""), ReadRequest(Sql("SELECT * FROM orders", types.SYNTAX)))
    reader.transcript = transcript
    monkeypatch.setattr(reader, "_rows", lambda _: [(0, 128, "xxxx")])
    with pytest.raises(SyncError, match=r"has a masked column.*UNMASK"):
        reader.aggregate(Aggregation(["h.b", "COUNT(*)", "SUM(h.v)"]), Where())
