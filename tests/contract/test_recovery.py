"""The sweeper's decisions, with leases ended by hand."""

import threading
from datetime import timedelta

import pytest

from pipelines.engines.destination import Access
from pipelines.errors import FencedError, TransientError
from pipelines.ledger.heartbeats import KEEPER
from pipelines.ledger.jobs import JobStatus
from pipelines.ledger.runs import Status
from pipelines.monitoring.progress import progress_of
from pipelines.monitoring.reports import history
from pipelines.operations.request import Request, spec_for
from pipelines.runs import fault_points
from pipelines.runs.attempt import Attempt, claim
from pipelines.runs.dispatch import advance
from pipelines.runs.executor import execute_job
from pipelines.runs.owners import ledger_of
from pipelines.runs.recovery import recover, runs_for_workers
from pipelines.runs.state import end_run
from pipelines.runs.submit import submit_run
from tests.contract.writing import one_source, to_sqlite, with_many_writers
from tests.support.gate import fill_orders

pytestmark = one_source


@pytest.fixture
def run(project):
    """Planned, with four chunks sent."""
    fill_orders(project.source, 8)
    project.change(settings={"leaseSeconds": 2})
    project.pipeline(chunking={"rows": 2})
    config = project.loaded()
    opened = submit_run(config, spec_for(config, Request("Orders")))
    return execute_job(config, *advance(config, ledger_of(config, "Orders"), opened)).run


def start_chunk(project, run, number):
    config = project.loaded()
    ledger = ledger_of(config, "Orders")
    with ledger.transaction() as tx:
        return Attempt(config, ledger, run, claim(config, tx, tx.ledger.jobs.get(run.id, number), "test"))


@to_sqlite
def test_a_run_is_stalled_once_its_leases_end_but_not_because_it_has_just_ended(project, run):
    with ledger_of(project.loaded(), "Orders").transaction() as tx:
        tx.ledger.heartbeats.renew(run.id, KEEPER, 0, timedelta(hours=-1))
        assert progress_of(tx, run).stalled
        end_run(tx, run, Status.SUCCEEDED)
        assert not progress_of(tx, run).stalled


def test_an_attempt_that_was_replaced_cannot_finish(project, run):
    stalled = start_chunk(project, run, 1)
    project.destination.end_leases()
    recover(stalled.config, stalled.ledger, run)
    successor = start_chunk(project, run, 1)

    with pytest.raises(FencedError), stalled.transaction(Access.WRITE) as tx:
        stalled.pass_fence(tx)
    with successor.transaction(Access.WRITE) as tx:
        successor.pass_fence(tx)
        assert (tx.ledger.jobs.get(run.id, 1).status, successor.job.attempt) == (JobStatus.DONE, 2)


@with_many_writers
def test_attempts_that_froze_just_before_their_commit_do_not_block_recovery(project, run):
    first, frozen = start_chunk(project, run, 1), start_chunk(project, run, 2)
    project.destination.end_leases()

    def freeze_then_commit():
        with frozen.transaction(Access.PUBLISH) as tx:
            end_run(tx, frozen.pass_fence(tx), Status.SUCCEEDED)
            sweeper = threading.Thread(target=recover, args=(first.config, first.ledger, run))
            sweeper.start()
            sweeper.join()

    with pytest.raises(TransientError):
        freeze_then_commit()
    assert project.destination.run("SELECT failures FROM tablesync_jobs WHERE number IN (1, 2)") == [(1,), (1,)]


@pytest.mark.parametrize(("table", "status"), [("other", "running"), ("orders", "failed")])
def test_a_run_of_another_config_is_not_taken_but_cannot_keep_our_table_for_good(project, run, table, status):
    theirs = project.loaded()
    del project.config["pipelines"]["Orders"]
    project.pipeline("Ours", destination={"table": table})
    ours = project.loaded()
    project.destination.end_leases()

    assert runs_for_workers(ours, ledger_of(ours, "Ours")) == []
    assert history(theirs, ["Orders"], 1)[0].status == status


def test_a_run_of_one_chunk_is_finished_at_once_even_if_a_sweeper_sends_its_jobs(project, monkeypatch):
    fill_orders(project.source, 8)
    project.pipeline()
    config = project.loaded()
    ledger, opened = ledger_of(config, "Orders"), submit_run(config, spec_for(config, Request("Orders")))
    swept = []

    def sweep_once_planned(point, *_):
        if point is fault_points.Point.PLANNED:
            swept.extend(recover(config, ledger, opened).due)

    monkeypatch.setattr(fault_points, "listeners", [sweep_once_planned])
    assert execute_job(config, *advance(config, ledger, opened)).run.status == "succeeded"
    assert [execute_job(config, message).worked for message in swept] == [False]
