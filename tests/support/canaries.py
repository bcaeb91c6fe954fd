"""Looks for values that must not be anywhere in a destination, whatever form the ledger has packed them in."""

import sqlite3
from contextlib import closing

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq


def _unpacked(value):
    if isinstance(value, list | dict):
        return " ".join(map(_unpacked, [*value, *value.values()] if isinstance(value, dict) else value))
    if not isinstance(value, bytes):
        return str(value)
    if value.startswith(b"PAR1"):
        return _unpacked(pq.read_table(pa.BufferReader(value)).to_pylist())
    if value.startswith(b"\xff\xff\xff\xff"):
        table = pa.ipc.open_stream(value).read_all()
        return f"{_unpacked(table.to_pylist())} {value!r}"
    return repr(value)


def contents_of(database):
    """Gives all that each table holds as one text. It connects by itself, so any thread may call it."""
    if database.url.startswith("sqlite"):
        connection = sqlite3.connect(database.url.removeprefix("sqlite:///"), isolation_level=None)
        listing = """SELECT '"' || name || '"' FROM sqlite_master WHERE type = 'table'"""
    else:
        connection = psycopg.connect(database.url.replace("+psycopg", ""), autocommit=True)
        listing = """SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
                     WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"""
    with closing(connection):
        found = {}
        for (table,) in connection.execute(listing).fetchall():
            rows = connection.execute(f"SELECT * FROM {table}")
            values = [column[0] for column in rows.description] + [value for row in rows for value in row]
            found[table.strip('"').rpartition(".")[2]] = _unpacked(values)
        return found


def tables_with(database, *canaries):
    return {table for table, text in contents_of(database).items() if any(one in text for one in canaries)}
