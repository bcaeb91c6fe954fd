"""Puts a requested run into the ledger. From then on, it does not depend on any message arriving."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

from pipelines.common import telemetry
from pipelines.common.requester import requester
from pipelines.config.config import Config
from pipelines.ledger import Transaction
from pipelines.ledger.heartbeats import KEEPER
from pipelines.ledger.jobs import PLAN, Job
from pipelines.ledger.runs import Run, Status
from pipelines.runs.dispatch import held_by, waits_for
from pipelines.runs.owners import config_id, ledger_of
from pipelines.runs.recovery import fail_stalled_runs
from pipelines.runs.registry import operation_for
from pipelines.runs.request import Parent, RunRequest, RunSpec
from pipelines.runs.state import end_run


def new_run_id() -> str:
    return str(uuid.uuid4())


def submit_run(config: Config, spec: RunSpec, run_id: str | None = None, *, local: bool = False) -> Run:
    ledger = ledger_of(config, spec.pipeline)
    ledger.migrate()
    if local:
        # Where no workers run, no sweeper would ever free a table from a process that died.
        with ledger.reading() as tx:
            claims = operation_for(spec).claims(config, tx)
        fail_stalled_runs(config, ledger, *claims)
    with ledger.transaction() as tx:
        return add_run(config, tx, spec, run_id or new_run_id(), local=local, started_by=requester())


def add_run(config: Config, tx: Transaction, spec: RunSpec, run_id: str, *, local: bool, started_by: str | None) -> Run:
    request = RunRequest.of(spec)
    destination, *other_claims = operation_for(spec).claims(config, tx)
    run = Run(
        id=run_id,
        pipeline=spec.pipeline,
        destination=destination,
        mode=spec.mode,
        cause=request.cause,
        schedule=request.schedule,
        started_at=tx.ledger.now(),
        request=spec.request | ({"claims": other_claims} if other_claims else {}),
        is_local=local,
        config_id=config_id(config),
        started_by=started_by,
    )
    if not tx.ledger.runs.add(run):
        # This is a second delivery of the message that asked for the run.
        return tx.ledger.runs.these([run_id])[0]
    # A group claims its members' tables, in their order.
    for member, table in zip(spec.members, other_claims, strict=False):
        copy = replace(run, id=new_run_id(), parent_id=run.id, destination=table)
        tx.ledger.runs.add(replace(copy, pipeline=member.pipeline, mode=member.mode, request=member.request))
    with telemetry.span("dispatch", run.id, is_root=True, table=run.pipeline, mode=str(run.mode), cause=str(run.cause)):
        tx.ledger.jobs.add([Job(run.id, PLAN)])
        tx.ledger.heartbeats.start(run.id, KEEPER, 0, config.settings.lease)
    holder = tx.ledger.runs.rival(run)
    # The skip is decided now, so that the answer does not wait for a free worker.
    if holder and not waits_for(request, holder) and not request.after:
        return end_run(tx, run, Status.SKIPPED, held_by(holder))
    return run


def after_parents(config: Config, spec: RunSpec, submitted: Sequence[Run]) -> RunSpec:
    """Makes the run wait for those of the submitted runs that must go before it."""
    predecessors = config.predecessors(spec.pipeline, spec.mode)
    parents = [run for run in submitted if run.pipeline in predecessors]
    return spec.after([Parent(run.pipeline, config.ledger_connection(run.pipeline), run.id) for run in parents])
