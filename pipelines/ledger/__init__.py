"""The control tables in each destination database. They live there so that they commit together with the rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from pipelines.config.config import Config
from pipelines.engines.catalog import TableName
from pipelines.engines.destination import Access, Engine, LedgerSession, Session
from pipelines.engines.registry import destination_for
from pipelines.errors import ConfigError, SyncError, TransientError
from pipelines.ledger import migrations
from pipelines.ledger.activity import ActivityLog
from pipelines.ledger.checksum_pages import ChecksumPages
from pipelines.ledger.deadline import Probe
from pipelines.ledger.differences import DifferingRows
from pipelines.ledger.events import Events
from pipelines.ledger.files import FileRegister
from pipelines.ledger.heartbeats import Heartbeats
from pipelines.ledger.jobs import Jobs
from pipelines.ledger.pipeline_state import Alerts, PipelineStates
from pipelines.ledger.rejects import Lookups, Rejects
from pipelines.ledger.removed_keys import RemovedKeys
from pipelines.ledger.run_history import RunHistory
from pipelines.ledger.runs import Runs
from pipelines.ledger.source_slots import SourceSlots
from pipelines.ledger.table_records import TableRecords


class LedgerTransaction:
    """The ledger's side of a transaction. To avoid deadlocks, lock a run before its jobs, heartbeats or state."""

    def __init__(self, session: LedgerSession) -> None:
        self.session = session
        self.runs = Runs(session)
        self.history = RunHistory(session)
        self.jobs = Jobs(session)
        self.heartbeats = Heartbeats(session)
        self.states = PipelineStates(session)
        self.tables = TableRecords(session)
        self.rejects = Rejects(session)
        self.differences = DifferingRows(session)
        self.files = FileRegister(session)
        self.events = Events(session)
        self.lookups = Lookups(session)
        self.removed_keys = RemovedKeys(session)
        self.source_slots = SourceSlots(session)
        self.checksum_pages = ChecksumPages(session)
        self.alerts = Alerts(session)
        self.activity = ActivityLog(session)

    def now(self) -> datetime:
        """Every process goes by the ledger's clock, so that their own clocks need not agree."""
        return self.session.now()


@dataclass(frozen=True)
class Transaction:
    """The ledger is in the destination's database, so both sides share a session and commit together."""

    ledger: LedgerTransaction
    destination: Session


class Ledger:
    def __init__(self, engine: Engine, schema: str | None) -> None:
        self.engine = engine
        self.connection = engine.connection
        self._wanted_schema = schema
        self._schema: str | None = None
        # Until there is a ledger, another config may yet create it in another schema.
        self._is_located = False
        self._probe = Probe(self.connection, self.version)

    def version(self) -> int:
        self._probe.require_answer()
        with self.engine.transaction(Access.READ) as session:
            return self._version(session)

    def _version(self, session: LedgerSession) -> int:
        self._schema, version = migrations.locate(session, self._wanted_schema)
        self._is_located = version > 0
        if version > migrations.VERSION:
            raise SyncError(
                f"{self.connection}: the ledger has format {version}, and this tablesync knows formats up to "
                f"{migrations.VERSION}. Upgrade tablesync."
            )
        return version

    def migrate(self) -> int:
        """Brings the ledger up to date, and gives the version it had."""
        version = self.version()
        if version < migrations.VERSION:
            try:
                with self.engine.transaction(Access.PUBLISH) as session:
                    session.lock_for_migration()
                    version = self._version(session)
                    migrations.upgrade(session, self._schema, version)
            except TransientError:
                raise
            except SyncError as error:
                raise type(error)(
                    f"{error} The ledger could not be brought to format {migrations.VERSION}. "
                    "`tablesync migrate --sql` prints the DDL for a DBA."
                ) from None
        return version

    def table(self, name: str) -> TableName:
        """Gives the full name of one of the ledger's tables, so that a user's query can join it."""
        self.version()
        return TableName(self._schema, name)

    def migration_sql(self, start: int) -> str:
        return migrations.upgrade_sql(self.engine.ddl_dialect(), self._schema or self._wanted_schema, start)

    def exists(self) -> bool:
        """Never creates a ledger, but migrates one of an old format so that it can be read."""
        version = self.version()
        if 0 < version < migrations.VERSION:
            self.migrate()
        return version > 0

    @contextmanager
    def transaction(self, access: Access = Access.WRITE, tag: str = "") -> Iterator[Transaction]:
        with self.engine.transaction(access, tag) as session:
            if not self._is_located and self.engine.dialect.capabilities.has_schemas:
                self._version(session)
            yield self._joined(session)

    def reading(self) -> AbstractContextManager[Transaction]:
        return self.transaction(Access.READ)

    @contextmanager
    def reading_if_any(self) -> Iterator[tuple[Transaction, bool]]:
        """Gives what `reading` and `exists` give, and nearly always needs only one transaction for both."""
        self._probe.require_answer()
        with self.engine.transaction(Access.READ) as session:
            if (version := self._version(session)) in (0, migrations.VERSION):
                yield self._joined(session), version > 0
                return
        self.migrate()
        with self.reading() as tx:
            yield tx, True

    def _joined(self, session: Session) -> Transaction:
        session.sql.execution_options(schema_translate_map={None: self._schema})
        return Transaction(LedgerTransaction(session), session)


_shared_ledger = cache(Ledger)


def ledger_for(config: Config, connection: str) -> Ledger:
    engine, settings = destination_for(config, connection), config.connection(connection)
    if (settings.ledger_schema or settings.staging_schema) and not engine.dialect.capabilities.has_schemas:
        raise ConfigError(f"connections.{connection}: {engine.name} has no schemas for ledgerSchema or stagingSchema.")
    return _shared_ledger(engine, settings.ledger_schema)
