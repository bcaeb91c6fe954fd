"""The ledger's statements and migrations. They run on SQLite here, and each is also compiled for SQL Server."""

import re
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.engine import make_url

from pipelines.engines.catalog import TableIdentity
from pipelines.engines.mssql import ENGINE
from pipelines.engines.mssql.ledger_dialect import LedgerDialect
from pipelines.ledger import Ledger, ledger_for, migrations
from pipelines.ledger.differences import DifferenceFilter, DifferingRow
from pipelines.ledger.events import EventSet, StoredEvent
from pipelines.ledger.files import File, FileStatus
from pipelines.ledger.jobs import Job
from pipelines.ledger.rejects import RejectedRow
from pipelines.ledger.runs import Owner, Run, Status
from pipelines.ledger.schema import metadata
from pipelines.ledger.source_slots import LogFigures, SlotUse
from pipelines.ledger.table_records import TableRecord
from tests.support.project import Project
from tests.tsql.ledger_statements import SCHEMA, as_tsql
from tests.tsql.parser import syntax_errors

OWNER = Owner("Orders", "orders", "config")
LEASE = timedelta(seconds=30)


def sql_server(folder):
    return ENGINE("cache", make_url("mssql+pyodbc://user@127.0.0.1/reports"), folder, 30)


def keep_runs(tx, now):
    runs, run = tx.ledger.runs, Run("one", "Orders", "orders", "mass", "manual", now, {})
    runs.add(run), runs.claim(run), runs.holder("orders"), runs.get("one"), runs.these(["one", "two"])
    runs.running(), runs.running(OWNER), runs.recent([OWNER], 5), runs.latest(OWNER, Status.FAILED)
    runs.ended_with_staging(), runs.published_since("orders", now), runs.lock("one"), runs.lock_ended("one")
    runs.update("one", ended_at=now, error="it failed", plan=None), runs.release("one")
    runs.start_of_nth_newest(OWNER, 5), runs.prunable(OWNER, now, now, 5), runs.remove(["two"])


def keep_jobs(tx, now):
    jobs, job, beats = tx.ledger.jobs, Job("one", 1), tx.ledger.heartbeats
    jobs.add([job, replace(job, number=2)]), jobs.get("one", 1), jobs.chunks("one"), jobs.under_way("one")
    jobs.due("one", now, 10), jobs.postponed("one"), jobs.update(job, due_at=now), jobs.stop_unfinished("one")
    beats.start("one", 1, 1, LEASE), beats.renew("one", 1, 1, LEASE), beats.of("one"), beats.stop("one", 1)


def keep_states_and_rejects(tx, now):
    states, rejects = tx.ledger.states, tx.ledger.rejects
    state = states.lock("Orders", "orders")
    states.update(state, paused=True), states.take_slot(state, "mass", now), states.slots(state)
    states.published_to("orders"), tx.ledger.tables.of(["orders"])
    tx.ledger.tables.store(TableRecord("orders", TableIdentity(1), None, 0))
    rejects.add("Orders", "one", [RejectedRow.of(pa.record_batch({"id": [1]}), None, "bad", None)] * 2)
    rejects.of_run("one"), rejects.open(OWNER, 5), rejects.count_open(), rejects.rows(["a"])
    differences, wanted = tx.ledger.differences, DifferenceFilter("missing", "id", "5%", pending=True)
    differences.record(tx.ledger.runs.get("one"), [DifferingRow("missing", {"id": "5"})] * 2)
    differences.tally("one", wanted), differences.read("one", wanted, 5), differences.read("one", wanted, 5, offset=5)
    rejects.hand_over("one", "two"), rejects.publish("two", ["a"]), rejects.discard_unpublished("two")


def keep_files(tx, now):
    files, run = tx.ledger.files, replace(tx.ledger.runs.get("one"), file_id="a")
    file = files.add(File("a", "prices", "a.csv", "data", "a.csv", 1, "0", "RECEIVED", now))
    (
        files.find("prices", ["RECEIVED"], run_id="one", since=now, limit=5),
        files.same_content(file),
        files.loaded_last("prices"),
        files.count_failed("prices"),
    )
    search = "MÜLLER 100%[a]!_* 0123abcd"
    files.find(text=search, run_id="o_e", limit=5, offset=5), files.counts(search, "one"), files.newest_failed("prices")
    files.least_id(), files.run_ids(file), files.open_rejects(["one"]), files.named("prices", "a.csv")
    tx.ledger.activity.of_file("prices", "a")
    files.relocate(file, FileStatus.READY_FOR_INGESTION, "data"), files.record_ingested(run, 1), files.record_load(run)
    files.finish_move(*files.pending_moves("prices", 1)), files.remove(file), tx.ledger.runs.rival(run)


def keep_the_rest(tx, now):
    files, events, lookups = tx.ledger.files, tx.ledger.events, tx.ledger.lookups
    (
        files.last_ingested("prices"),
        files.partly_loaded("prices"),
        files.record_fetched("prices", "a.csv", "0"),
        files.has_fetched("prices", "a.csv", "0"),
    )
    (
        lookups.keep("one", "0", b""),
        lookups.get("one", "0"),
        lookups.discard("one"),
        tx.ledger.runs.amend_outcome("one", notes=[]),
    )
    events.add_set(EventSet(1, "Orders", "one", None, now, 1, "order", "orders", ["id"], "created"))
    events.add([StoredEvent(1, 1, "1", None, "{}")]), events.page(1, 0, 5), events.history("order", "1", 5)
    events.entities(), list(events.keys_like("%1%"))
    list(events.of_rows(events.history("order", "1", 1)[0][0], [{"id": "1", "part": None}, {"id": "[2]"}]))
    events.registered_files([EventSet(1, "Orders", "one", "a.csv", now, 1, "order", "orders", ["id"], "created")], {})
    (
        tx.ledger.states.of({"Orders": "orders"}),
        tx.ledger.states.every_slot(),
        tx.ledger.states.idle_since(now, "0"),
        tx.ledger.runs.briefs(["one"]),
        tx.ledger.alerts.last_sent("email"),
    )
    tx.ledger.alerts.claim("Orders", "email", "well", LEASE), tx.ledger.alerts.record_sent("Orders", "email", "stale")
    tx.ledger.jobs.of("one", 5), events.entities(), events.discard(1)
    sums = tx.ledger.checksum_pages
    sums.find(sums.add("one", b"")), sums.has_all(["0"]), sums.remove(["0"]), sums.discard("one")
    slots = tx.ledger.source_slots
    slots.record_use("tablesync_a", "erp", SlotUse("Orders", {}, "0", [], True)), slots.all()
    slots.record_figures("tablesync_a", "erp", LogFigures(now, True)), slots.forget("tablesync_a", "erp")


def test_the_statements_of_workers_and_sweepers_parse(new_database, tmp_path, monkeypatch):
    """Other tests run many of these only in other processes, where the `ledger_statements` fixture cannot see them."""
    project, statements = Project(tmp_path, *[new_database("sqlite")] * 2), []
    project.pipeline()
    ledger = ledger_for(project.loaded(), "cache")
    ledger.migrate()

    def note(connection, statement, many, one, options):
        if isinstance(statement, sa.Select | sa.UpdateBase):
            statements.extend(as_tsql(statement, many, one))

    with ledger.transaction() as tx:
        monkeypatch.setattr(tx.destination.sql.dialect, "update_returning", LedgerDialect.update_returning)
        sa.event.listen(tx.destination.sql, "before_execute", note)
        migrations.stored_version(tx.destination, None)
        for keep in (keep_runs, keep_jobs, keep_states_and_rejects, keep_files, keep_the_rest):
            keep(tx, tx.ledger.now())

    assert syntax_errors(statements) == []


def test_the_migrations_parse_and_keep_unicode(tmp_path):
    script = Ledger(sql_server(tmp_path), SCHEMA).migration_sql(0)

    assert syntax_errors([script]) == []
    assert re.findall(r"\b(?:VARCHAR|TEXT|IMAGE|IDENTITY)\b", script) == []
    assert script.count("CREATE TABLE [Sync.'n' ]]%].tablesync_") == len(["version", *metadata.tables])
    assert script.count("ALTER TABLE [Sync.'n' ]]%].tablesync_") == 20 + script.count("LOCK_ESCALATION")
