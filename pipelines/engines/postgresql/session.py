"""A transaction on a PostgreSQL destination."""

import math
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain, islice
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa
from psycopg.abc import Buffer
from sqlalchemy.dialects import postgresql

from pipelines.common.sql_lexer import Placeholder, Sql
from pipelines.engines.catalog import Table, TableIdentity, TableName
from pipelines.engines.destination import Maintenance, Merge, Session, Staging, Swapper
from pipelines.engines.postgresql import binary, catalog, copy, guards, merging, prepared, refresh, scripts, types
from pipelines.engines.postgresql.checking import PostgresChecker
from pipelines.engines.postgresql.dialect import PostgresDialect
from pipelines.engines.postgresql.errors import message_of
from pipelines.engines.postgresql.foreign_keys import PostgresForeignKeys
from pipelines.engines.postgresql.refresh import PostgresSwapper
from pipelines.engines.postgresql.types import Connection
from pipelines.engines.postgresql.widening import PostgresWidener
from pipelines.engines.source import RelayBlock, Statement, qualify, quote, quote_all
from pipelines.errors import RefusedDataError, SyncError
from pipelines.values.types import Column, ColumnType, Kind, parse_type

_SCHEMAS_WITH = "SELECT schemaname FROM pg_tables WHERE tablename = %(name)s ORDER BY 1"
_MAY_READ = """
SELECT 1 FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE n.nspname = %(schema)s AND c.relname = %(name)s
  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
"""
_MAY_KEEP_TABLES = """
SELECT COALESCE((SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')
                 FROM pg_namespace WHERE nspname = %(name)s), has_database_privilege(current_database(), 'CREATE'))
"""
_MIGRATION_LOCK = int.from_bytes(b"tblsync")
# A reading of the server's clock serves for this long, which bounds how far `now` can lag.
_CLOCK_READING_SECONDS = 0.25
_NULLS_NOT_DISTINCT_SINCE = 150000
_REFUSALS = (psycopg.DataError, psycopg.IntegrityError)
# The server's refusal of a row is heard only when its COPY ends.
_BLOCKS_PER_COPY = 128
# A column may own its sequence, or only have it as its default. Other tables may share the second kind, and a login
# that loads this table need not have rights on it.
_SEQUENCES = """
SELECT attname, seqrelid::regclass::text FROM pg_attribute, pg_get_serial_sequence(%(table)s, attname) own, pg_sequence
WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped
  AND seqrelid = own::regclass AND seqincrement > 0 AND attname = ANY(%(columns)s)
UNION
SELECT attname, seqrelid::regclass::text FROM pg_attrdef d
JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum JOIN pg_type t ON t.oid = atttypid AND typcategory = 'N'
JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass
JOIN pg_sequence ON seqrelid = refobjid AND seqincrement > 0
WHERE adrelid = %(table)s::regclass AND attname = ANY(%(columns)s)
  AND pg_get_expr(adbin, adrelid) ~ '^[(]?nextval[(][^()]+[)]([)]::[a-z ]+)?$'
  AND has_table_privilege(seqrelid, 'SELECT') AND has_table_privilege(seqrelid, 'UPDATE')
"""


@cache
def _insert_unless_taken(table: sa.Table) -> sa.Executable:
    return postgresql.insert(table).on_conflict_do_nothing()


def _copy_into(table: TableName, columns: Sequence[Column], form: str) -> str:
    return f"COPY {qualify(table)} ({quote_all(column.name for column in columns)}) FROM STDIN (FORMAT {form})"


def _copy_binary(driver: Connection, table: TableName, columns: Sequence[Column], rows: Iterable[Buffer]) -> int:
    return copy.send(driver, _copy_into(table, columns, "binary"), copy.framed(rows))


class PostgresSession(Session):
    dialect = PostgresDialect()
    driver: Connection

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self.staging, self.guards = PostgresStaging(self), guards.PostgresGuards(self)
        self.maintenance = PostgresMaintenance(self)
        self.foreign_keys = PostgresForeignKeys(self)
        self.ran_script = False
        self._collected: tuple[list[str], ExitStack] | None = None
        if self.driver.info.server_version >= _NULLS_NOT_DISTINCT_SINCE:
            self.nullable_key = "UNIQUE NULLS NOT DISTINCT"

    def note_time(self, moment: datetime, asked_at: float) -> None:
        self._clock = (moment.astimezone(UTC), asked_at, time.monotonic())

    def now(self) -> datetime:
        """Counts on from the server's last answer. So it is never ahead of the server, nor before the BEGIN."""
        moment, asked_at, answered_at = self._clock
        present = time.monotonic()
        if present - asked_at < _CLOCK_READING_SECONDS:
            return moment + timedelta(seconds=present - answered_at)
        self.note_time(prepared.rows(self.driver, "SELECT clock_timestamp()")[0][0], present)
        return self._clock[0]

    def _compiled(self, statement: sa.Executable, values: Mapping[str, Any]) -> prepared.LedgerStatement:
        schema = self.sql.get_execution_options()["schema_translate_map"][None]
        return prepared.compiled(statement, self.sql.dialect, schema, tuple(values))

    def fetch(self, statement: sa.Executable, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        return self._compiled(statement, values).fetch(self.driver, values)

    def change(self, statement: sa.Executable, values: Mapping[str, Any]) -> int:
        return self._compiled(statement, values).change(self.driver, values)

    def insert_if_absent(self, table: sa.Table, values: Mapping[str, Any]) -> bool:
        return self.change(_insert_unless_taken(table), values) == 1

    def cursor(self, text: str, arguments: Mapping[str, Any] | None = None) -> Any:
        # With no arguments psycopg leaves % alone.
        return self.driver.execute(text.encode(), arguments or None)

    def bind(self, sql: Sql, values: Mapping[str, Any], table: Table) -> Statement:
        texts = {column.name.casefold() for column in table.columns if column.type.kind is Kind.TEXT}

        def render(spot: Placeholder) -> str:
            return types.bound(self.driver, spot, values[spot.name], against_text=spot.column in texts)

        return Statement(sql.fill(values, render))

    def run_script(self, script: str) -> None:
        if scripts.ends_transaction(Sql(script, self.dialect.syntax)):
            raise SyncError('A script would end the publish transaction. Give it "transaction": false.')
        self.ran_script = True
        # The script may deallocate what is prepared.
        prepared.stop_preparing(self.driver)
        before = self.rows("SELECT pg_current_xact_id()")
        self.execute(script)
        if self.rows("SELECT pg_current_xact_id()") != before:
            raise SyncError('A script ended the publish transaction. Give it "transaction": false.')

    def resolve(self, table: TableName) -> TableName:
        return self.resolve_all([table])[table]

    def resolve_all(self, tables: Collection[TableName]) -> dict[TableName, TableName]:
        return catalog.resolve(self.driver, tables) if tables else {}

    def exists(self, table: TableName) -> bool:
        return catalog.relation(self.driver, table) is not None

    def inspect(self, table: TableName) -> Table | None:
        return catalog.inspect(self.driver, table)

    def identities(self, tables: Collection[TableName]) -> dict[TableName, TableIdentity]:
        return catalog.identities(self.driver, tables)

    def has_schema(self, schema: str) -> bool:
        return bool(self.rows("SELECT 1 FROM pg_namespace WHERE nspname = %(name)s", {"name": schema}))

    def schemas_with(self, table: str) -> list[str]:
        return [schema for (schema,) in self.rows(_SCHEMAS_WITH, {"name": table})]

    def may_read(self, table: TableName) -> bool:
        return bool(self.rows(_MAY_READ, {"schema": table.schema, "name": table.name}))

    def may_keep_tables_in(self, schema: str) -> bool:
        return bool(self.rows(_MAY_KEEP_TABLES, {"name": schema})[0][0])

    def ensure_schema(self, schema: str | None) -> None:
        # IF NOT EXISTS alone would need the right to create schemas even where this one exists.
        if schema and not self.has_schema(schema):
            self.lock_for_migration()
            self.execute(self.dialect.create_schema(schema))

    def declare(self, column: Column, *, in_key: bool = False) -> ColumnType:
        catalog.check_length(column.name)
        source = column.type
        if source.engine == types.NAME and self.rows("SELECT to_regtype(%(name)s)", {"name": source.native})[0][0]:
            return source
        native = types.native_type(source)
        return replace(parse_type(native) or source, engine=types.NAME, native=native)

    def write(self, table: TableName, columns: Sequence[Column], batch: pa.RecordBatch) -> None:
        if (rows := binary.rows_of(batch, columns)) is not None:
            with suppress(*_REFUSALS), self.driver.transaction():
                _copy_binary(self.driver, table, columns, [rows])
                return
        # A refused binary batch is sent again as text, because only then does the server say which value it refused.
        block = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, block, pyarrow.csv.WriteOptions(include_header=False))
        try:
            with self.driver.transaction():
                copy.send(self.driver, _copy_into(table, columns, "csv"), [block.getvalue()])
        except _REFUSALS as error:
            named = re.search(r", column (.+?): ", error.diag.context or "")
            reason = message_of(error).replace(f' for relation "{table.name}"', "")
            raise RefusedDataError(reason.rstrip("."), named[1] if named else None) from None

    def insert_all(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """The driver would send an INSERT for each row, which takes several times as long."""
        name = qualify(TableName(self.sql.schema_for_object(table), table.name))
        encoders = {column.name: column.type.bind_processor(self.sql.dialect) for column in table.columns}
        statement = f"COPY {name} ({', '.join(map(quote, encoders))}) FROM STDIN"
        with self.driver.cursor() as cursor, cursor.copy(statement) as stream:
            for row in rows:
                stream.write_row([encode(row[key]) if encode else row[key] for key, encode in encoders.items()])

    @contextmanager
    def unless_refused(self) -> Iterator[None]:
        with suppress(psycopg.DataError, sa.exc.DataError), self.driver.transaction():
            yield

    def checker(self) -> PostgresChecker:
        return PostgresChecker(self)

    def limit_lock_waits(self, seconds: float) -> None:
        prepared.in_one_trip(self.driver, f"SET LOCAL lock_timeout = {round(seconds * 1000)}")

    def _set_statement_limit(self, seconds: float) -> None:
        self.execute(f"SET LOCAL statement_timeout TO {math.ceil(seconds * 1000) or 'DEFAULT'}")

    def lock_for_insert(self, table: Table) -> None:
        self.execute(f"LOCK TABLE {qualify(table.name)} IN ROW EXCLUSIVE MODE")

    def lock_out_writers(self, table: Table) -> None:
        # Adding a child row takes ROW SHARE on its parent, which only EXCLUSIVE keeps out.
        mode = "EXCLUSIVE" if table.references else "SHARE ROW EXCLUSIVE"
        self.execute(f"LOCK TABLE {qualify(table.name)} IN {mode} MODE")
        self.guards.require_all_rows(table.name, to_change=True)

    def widener(self) -> PostgresWidener:
        return PostgresWidener(self)

    def lock_for_migration(self) -> None:
        self.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")

    @contextmanager
    def collecting(self, statements: list[str], later_guards: ExitStack) -> Iterator[None]:
        """Within it, `insert`, `update` and `delete` only list their statements. Run those within `later_guards`."""
        self._collected = statements, later_guards
        try:
            yield
        finally:
            self._collected = None

    def _write_rows(self, statement: str) -> int:
        if self._collected is None:
            return self.execute(statement)
        self._collected[0].append(statement)
        return 0

    def insert(self, table: Table, columns: Sequence[str], select: str) -> int:
        into = f"{qualify(table.name)} ({quote_all(columns)})"
        return self._write_rows(f"INSERT INTO {into} OVERRIDING SYSTEM VALUE {select}")

    def update(self, table: Table, assignments: str, staging: TableName, where: str) -> int:
        with ExitStack() as own_guards:
            stack = self._collected[1] if self._collected else own_guards
            stack.enter_context(guards.refusing_cascades_from_moves(self.driver, table))
            target, source = f"{qualify(table.name)} AS target", f"{qualify(staging)} AS source"
            return self._write_rows(f"UPDATE {target} SET {assignments} FROM {source} WHERE {where}")

    def merge(self, merge: Merge) -> tuple[int, int] | None:
        return merging.in_one_pass(self, merge)

    def delete(self, table: Table, where: Statement) -> int:
        """`bind` writes values into the text, so the condition has no arguments."""
        guards.refuse_deleting_inherited_rows(self.driver, table.name, where)
        return self._write_rows(f"DELETE FROM {qualify(table.name)} AS target WHERE {where.text}")

    def swapper(self, table: TableName) -> Swapper:
        return PostgresSwapper(self, table, lambda: self.ran_script)


class PostgresStaging(Staging):
    def create(self, table: Table) -> None:
        super().create(table)
        refresh.pause_autovacuum(self._driver, table.name)

    def relay(self, table: TableName, columns: Sequence[Column], blocks: Iterator[RelayBlock]) -> int | None:
        """If a row is refused, it writes nothing."""
        # The statement stays open while the source is slow.
        self._driver.execute("SET LOCAL statement_timeout = 0")
        with suppress(*_REFUSALS), self._driver.transaction():
            parts = (chain([first], islice(blocks, _BLOCKS_PER_COPY - 1)) for first in blocks)
            return sum(_copy_binary(self._driver, table, columns, (block.data for block in part)) for part in parts)
        return None


class PostgresMaintenance(Maintenance):
    def looking_up(self, table: Table, key: Sequence[str], rows: int) -> AbstractContextManager[None]:
        return merging.looking_up(self._session, table, key, rows)

    def reindex(self, table: TableName) -> None:
        # A partitioned table cannot be reindexed inside a transaction, but its partitions can.
        parts = "SELECT relid::text FROM pg_partition_tree(%(table)s) WHERE isleaf"
        for (part,) in self._session.rows(parts, {"table": qualify(table)}) or [(qualify(table),)]:
            self._session.execute(f"REINDEX TABLE {part}")

    def count_indexes(self, table: TableName) -> int:
        return self._session.count("pg_index WHERE indrelid = %(table)s::regclass", {"table": qualify(table)})

    def advance_generated_ids(self, table: Table, columns: Sequence[str]) -> None:
        for column, sequence in self._session.rows(
            _SEQUENCES, {"table": qualify(table.name), "columns": list(columns)}
        ):
            self._session.execute(
                f"SELECT setval({types.literal(self._driver, sequence)}, highest) "
                f"FROM (SELECT max({quote(column)})::bigint AS highest FROM {qualify(table.name)}) loaded, "
                f"{sequence} AS own WHERE highest > last_value OR (highest = last_value AND NOT is_called)"
            )
