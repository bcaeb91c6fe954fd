"""`tablesync retry --run` repeats that very run, and never undoes what came after it."""

import shlex
from datetime import datetime

import pytest

from pipelines.config.modes import CheckMode, SyncMode
from pipelines.errors import UsageError
from pipelines.monitoring.status import statuses
from pipelines.operations.retry import retry_of_run
from tests.backfill.history import History
from tests.contract.writing import NEW, OLD, create, refill, rows_of
from tests.files.lifecycle import FIRST, export, feed, ingested
from tests.support.commands import tablesync
from tests.support.hooks import called, hook_runs, recorder
from tests.support.site import on_sqlite

slow = pytest.mark.slow
COPY = {"table": "copy"}


def failed_without(site, table, name="Orders", **asked):
    site.database.run(f"ALTER TABLE {table} RENAME TO gone")
    [run] = site.run(name, **asked)
    site.database.run(f"ALTER TABLE gone RENAME TO {table}")
    assert run.status == "failed"
    return run


def retry(site, name, run, code=0):
    return tablesync(site.folder, "retry", name, "--run", run.id[:8], "--json", code=code)


def watermark(site):
    return statuses(site.loaded(), ["Orders"])[0].pipeline_state.watermark


@on_sqlite
@pytest.mark.parametrize("mode", [pytest.param(mode, marks=slow) for mode in CheckMode])
def test_a_check_is_repeated_after_a_later_load(site, mode):
    create(site.database, rows=OLD)
    site.pipeline(destination=COPY)
    site.sync()
    failed = failed_without(site, "orders", mode=mode)
    site.sync("incremental")
    [report] = retry(site, "Orders", failed).objects
    assert (report["mode"], report["status"], report["cause"]) == (mode, "succeeded", "retry")


def test_the_staged_rows_of_an_old_full_load_do_not_replace_newer_ones(site):
    create(site.database, rows=OLD)
    site.pipeline(destination=COPY, syncModes={"mass": {"postScripts": ["DELETE FROM absent"]}})
    [failed] = site.run("Orders", mode=SyncMode.MASS)
    assert (failed.status, failed.rows_staged) == ("failed", 3)
    site.pipeline(destination=COPY)
    refill(site.database, NEW)
    site.sync("incremental")
    before = watermark(site)
    assert retry(site, "Orders", failed).objects[0]["mode"] == "mass"
    assert (rows_of(site.database, "copy"), watermark(site) >= before) == (NEW, True)


@on_sqlite
def test_an_old_window_that_purges_is_refused_with_the_command_that_insists(site):
    orders = History(site)
    orders.by_parameters(destination=COPY)
    site.sync()
    failed = failed_without(site, "orders", mode=SyncMode.MASS, min_date=datetime(2024, 3, 1), force=True)
    assert retry_of_run(site.loaded(), "Orders", failed.id, local=True).force
    site.sync()
    refusal = retry(site, "Orders", failed, code=2).err
    assert len(rows_of(site.database, "copy", "id")) == 5
    tablesync(site.folder, *shlex.split(refusal.split("`")[1])[1:])
    assert rows_of(site.database, "copy", "id") == [(5,)]


@on_sqlite
def test_force_does_not_outlast_a_later_load_and_only_a_failed_run_of_that_table_is_taken(site):
    create(site.database, rows=OLD)
    site.pipeline(destination=COPY), site.pipeline("Other")
    failed = failed_without(site, "orders", mode=SyncMode.MASS, force=True)
    good, config = site.succeed("Orders"), site.loaded()
    assert not retry_of_run(config, "Orders", failed.id, local=True).force
    for name, run_id, reason in [
        ("Orders", good.id, "succeeded"),
        ("Other", failed.id, "not the id"),
        ("Orders", "%", "not the id"),
    ]:
        with pytest.raises(UsageError, match=reason):
            retry_of_run(config, name, run_id, local=True)


@slow
@on_sqlite
def test_the_run_of_a_member_is_repeated_with_its_group(site):
    create(site.database, rows=OLD)
    site.pipeline("one"), site.pipeline("two")
    site.change(groups={"sales": {"pipelines": ["one", "two"]}})
    failed = failed_without(site, "orders", "sales", mode=SyncMode.MASS)
    site.succeed("sales")
    [report] = retry(site, "one", failed.members[0]).objects
    assert (report["table"], report["mode"], report["status"]) == ("sales", "mass", "succeeded")


@slow
@on_sqlite
def test_an_ingest_takes_only_its_own_file_again_and_only_once(site):
    feed(site)
    site.put("prices_1.csv", "id,day,price\nx,y,z\n"), site.put("prices_2.csv", "id,day,price\nx,x,x\n")
    failed = site.run("prices")[0]
    site.put(next(path for path in site.paths("failed") if "prices_1" in path), FIRST, "failed")
    retry(site, "prices", failed)
    assert site.statuses() == [("prices_1.csv", "INGESTED"), ("prices_2.csv", "FAILED")]
    assert "is INGESTED, so there is nothing to retry" in retry(site, "prices", failed, code=2).err


@slow
@on_sqlite
def test_an_export_and_a_hook_are_repeated(site):
    (site.folder / "a.fail").write_text("no answer")
    ingested(site), export(site)
    assert retry(site, "out", failed_without(site, "prices", "out")).objects[0]["status"] == "succeeded"
    site.pipeline(query="SELECT 1 AS id", onSuccess=[recorder("a")])
    site.sync()
    (site.folder / "a.fail").unlink()
    [failed] = hook_runs(site)
    retry(site, "Orders", failed)
    assert ("have succeeded since" in retry(site, "Orders", failed, code=2).err, called(site)) == (True, ["a", "a"])
