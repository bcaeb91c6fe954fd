"""The other engines, each against the shortest program that reads and writes with its driver."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import psycopg
import pyarrow as pa
import pyarrow.csv
from sqlalchemy import make_url

from benchmarks import work_orders
from benchmarks.site import Site, pipeline
from benchmarks.timing import Contender, Figure, Outcome, Timing, race
from pipelines.common.sql_lexer import Sql
from pipelines.config.loader import load_config
from pipelines.engines.registry import engine_for
from pipelines.engines.source import ReadRequest
from tests.support import oracle
from tests.support.databases import Postgres, Sqlite

_AT_ONCE = 10_000
_INSERTED_AT_ONCE = 500
_QUERY = "SELECT * FROM wo"
_MARKS = ", ".join("?" * len(work_orders.NAMES))
_KEYED = f"({work_orders.DEFINITION}, PRIMARY KEY (id))"


def measure(site: Site) -> Outcome:
    timings, figures = [], []
    # Oracle's stand-in is written in Python, and slow.
    for name, rows, path in (
        ("SQLite to SQLite", site.rows // 4, _sqlite),
        ("Oracle's stand-in to PostgreSQL", site.rows // 200, _oracle),
    ):
        with path(site, rows) as contenders, site.worker(2):
            contenders[1].run()
            bare, ours, *more = race(contenders, site.rounds, site.settle)
        timings += [Timing(f"{name}, {rows:,} rows: {timing.name}", timing.samples) for timing in (bare, ours, *more)]
        figures.append(Figure(name, ours.seconds / bare.seconds, "{:.2f} x the driver", at_most=1.5))
    return Outcome("Refresh through other drivers", timings, figures)


@contextmanager
def _sqlite(site: Site, rows: int) -> Iterator[list[Contender]]:
    with closing(Sqlite(site.folder)) as source, closing(Sqlite(site.folder)) as destination:
        work_orders.create(site.source, "for_sqlite", rows)
        selected = {"amount": "amount::float8", **{name: f"{name}::text" for name in ("ordered", "done", "updated")}}
        select = f"SELECT {', '.join(selected.get(name, name) for name in work_orders.NAMES)} FROM for_sqlite"
        with psycopg.connect(site.source.url) as origin, closing(sqlite3.connect(source.path)) as writing, writing:
            writing.execute(f"CREATE TABLE wo {_KEYED}")
            writing.executemany(f"INSERT INTO wo VALUES ({_MARKS})", origin.execute(select))
        destination.script(f"CREATE TABLE bare {_KEYED}; CREATE TABLE ours {_KEYED}")
        destination.run("ATTACH :path AS source", path=str(source.path))
        site.configure({"ours": pipeline(_QUERY, "ours")}, erp=source.url, reports=destination.url)

        def bare() -> None:
            reading, writing = sqlite3.connect(source.path), sqlite3.connect(destination.path)
            with closing(reading), closing(writing), writing:
                writing.executemany(f"INSERT INTO bare VALUES ({_MARKS})", reading.execute(_QUERY))

        def check(table: str) -> None:
            assert destination.one(f"SELECT count(*) FROM {table}") == rows
            assert not destination.run(f"SELECT * FROM source.wo EXCEPT SELECT * FROM {table}")

        yield [
            Contender(name, run, partial(check, table), partial(destination.run, f"DELETE FROM {table}"))
            for name, table, run in (("the driver", "bare", bare), ("tablesync", "ours", partial(site.sync, "ours")))
        ]


def _into_postgres(
    site: Site, url: str, origin: Postgres, form: str, copy: Callable[[psycopg.Copy], None]
) -> list[Contender]:
    site.configure({"ours": pipeline(_QUERY, "ours")}, erp=url)
    holds = partial(work_orders.holds, site.destination, expected=work_orders.fingerprint(origin, "wo"))
    empty = partial(work_orders.create_empty, site.destination)
    empty("ours")

    def bare() -> None:
        with psycopg.connect(site.destination.url) as writing:
            with writing.cursor().copy(f"COPY bare FROM STDIN (FORMAT {form})") as sink:
                copy(sink)
            writing.execute("ALTER TABLE bare ADD PRIMARY KEY (id)")

    return [
        Contender("the driver", bare, holds("bare"), partial(empty, "bare", key="")),
        Contender("tablesync", partial(site.sync, "ours"), holds("ours"), partial(empty, "ours")),
    ]


@contextmanager
def _oracle(site: Site, rows: int) -> Iterator[list[Contender]]:
    server = oracle.Server(None)
    try:
        with closing(server.new_database(site.folder)) as source, closing(Postgres(site.server)) as origin:
            work_orders.create(origin, "wo", rows)
            _fill_oracle(source, origin)

            def copy(query: str, sink: psycopg.Copy) -> None:
                with server.connect(make_url(source.url)) as reading:
                    for frame in reading.fetch_df_batches(query, size=_AT_ONCE, fetch_decimals=True):
                        # Our SELECT ends in columns for rare values, such as BC dates, and this table has none.
                        table, text = pa.table(frame).select(range(len(work_orders.NAMES))), pa.BufferOutputStream()
                        pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
                        sink.write(memoryview(text.getvalue()))

            bare, ours = _into_postgres(site, source.url, origin, "csv", partial(copy, _QUERY))
            exact, _ = _into_postgres(site, source.url, origin, "csv", partial(copy, _as_we_ask(site)))
            yield [bare, ours, replace(exact, name="the driver, with our exact SELECT")]
    finally:
        server.stop()


def _as_we_ask(site: Site) -> str:
    engine = engine_for(load_config(site.folder / "pipelines.json"), "erp")
    with engine.reader(ReadRequest(Sql(_QUERY, engine.syntax))) as reader:
        return reader.sql(None).text


def _fill_oracle(source: oracle.Oracle, origin: Postgres) -> None:
    source.run(f"CREATE TABLE wo {_KEYED.replace('boolean', 'number(1)').replace('text', 'varchar(40)')}")
    values = ", ".join("flag::integer" if name == "flag" else name for name in work_orders.NAMES)
    marks = ", ".join(f":{number}" for number in range(1, len(work_orders.NAMES) + 1))
    rows = origin.run(f"SELECT {values} FROM wo ORDER BY id")
    with source.connection.cursor() as cursor:
        for start in range(0, len(rows), _INSERTED_AT_ONCE):
            cursor.setinputsizes(*(oracle.BIND_TYPES.get(type(value)) for value in rows[0]))
            cursor.executemany(f"INSERT INTO wo VALUES ({marks})", rows[start : start + _INSERTED_AT_ONCE])
