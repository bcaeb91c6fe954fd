"""A run moves through its stages in one order only, and every mode has an `Operation` to move it."""

import pytest

from pipelines.config.modes import EVERY_MODE
from pipelines.ledger import ledger_for
from pipelines.ledger.jobs import Job
from pipelines.ledger.runs import Status
from pipelines.operations.request import Request, spec_for
from pipelines.runs import state
from pipelines.runs.operation import ChunkResult, Operation, PlanResult, PublishResult
from pipelines.runs.registry import OPERATIONS, operation_for
from pipelines.runs.submit import submit_run

pytestmark = pytest.mark.parametrize("source", ["sqlite"], indirect=True)

# These are in the order in which a run of one chunk takes them.
TRANSITIONS = {
    "planning": state.start_planning,
    "loading": lambda tx, run: state.start_loading(tx, run, PlanResult(plan={}, chunks=[Job(run.id, run.chunks + 1)])),
    "publishing": lambda tx, run: state.count_chunk(tx, run, 0, ChunkResult(rows_staged=0)),
    "published": lambda tx, run: state.record_publish(tx, run, PublishResult(needs_finish=True)),
}


@pytest.fixture
def move(project):
    """Makes one transition of a new run, in a transaction of its own."""
    project.pipeline()
    config = project.loaded()
    run_id = submit_run(config, spec_for(config, Request("Orders"))).id

    def move(transition):
        with ledger_for(config, "cache").transaction() as tx:
            return transition(tx, tx.ledger.runs.get(run_id))

    return move


def assert_refused(move, transitions):
    before = move(lambda tx, run: run)
    for transition in transitions:
        with pytest.raises(state.IllegalTransitionError, match=before.id):
            move(transition)
    assert move(lambda tx, run: run) == before


def test_no_stage_is_skipped_or_repeated(move):
    for stage, transition in TRANSITIONS.items():
        assert_refused(move, [other for other in TRANSITIONS.values() if other is not transition])
        assert move(transition).stage == stage
    assert_refused(move, TRANSITIONS.values())


def test_an_ended_run_stays_as_it_ended(move):
    move(lambda tx, run: state.end_run(tx, run, Status.CANCELLED))
    assert_refused(move, [*TRANSITIONS.values(), lambda tx, run: state.end_run(tx, run, Status.SUCCEEDED)])


@pytest.mark.parametrize("destination", ["sqlite"], indirect=True)
def test_every_mode_has_an_operation(project):
    project.pipeline()
    project.change(
        feeds={"ingest": {"pattern": "prices*", "destination": {"table": "prices"}}},
        exports={"export": {"table": "prices"}},
        archives={"archive": {"process": "ingest"}},
    )
    config = project.loaded()
    assert set(OPERATIONS) == {*EVERY_MODE, "group", "hook"}
    for mode in EVERY_MODE:
        spec = spec_for(config, Request(mode if mode in config.entries else "Orders", mode))
        assert spec.mode == mode
        assert isinstance(operation_for(spec), Operation)
