"""Records which onSuccess hooks are owed. They are a run of their own, which commits with the end of the load.

That run claims the hooks and not the table, so the next loads go on beside it. Their hooks join the one run that
waits behind it. The ledger only says whose hooks are owed for which load. What they are is in the config.
"""

import hashlib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import Any, Self

from pipelines.config.config import Config
from pipelines.ledger import Transaction
from pipelines.ledger.heartbeats import KEEPER
from pipelines.ledger.jobs import PLAN, Job
from pipelines.ledger.pipeline_state import RunSummary
from pipelines.ledger.runs import HOOK, Owner, Run, Stage, Status
from pipelines.runs.request import Cause, RunRequest, connections_of

# A run whose request has this key fires hooks. Its value comes from `wanted_hooks`.
WANTED = "onSuccess"
_MOST_LOADS_LISTED = 1000


@dataclass(frozen=True)
class OwedLoad:
    """The newest load for which one entry's hooks are owed."""

    destination: str | None
    run_id: str
    # The newest of the loads that it stands for which changed a row.
    changed_by: str | None

    def after(self, earlier: "OwedLoad | None") -> Self:
        return replace(self, changed_by=self.changed_by or (earlier.changed_by if earlier else None))


@dataclass(frozen=True)
class FailedHooks:
    """What an entry is still owed after a run of hooks that did not succeed."""

    # The name of that run's pipeline, which is the group's if the group was loaded.
    pipeline: str
    error: str
    fired_by: str
    load: OwedLoad
    # By the key of each hook that has succeeded, the id of the load that it was called for.
    done: dict[str, str]

    @classmethod
    def of(cls, summary: RunSummary) -> Self | None:
        stored = summary.failed_hooks
        return replace(cls(**stored), load=OwedLoad(**stored["load"])) if stored else None


def wanted_hooks(config: Config, name: str, *, only_if_changed: bool = False) -> dict[str, Any] | None:
    """Lists the entry and its members that have hooks, each with whether a run that changes no row fires one."""
    entries = {
        one: not only_if_changed and not all(hook.only_if_changed for hook in hooks)
        for one in [*config.parents_first(config.members_of(name)), name]
        if (hooks := config.hooks_of(one))
    }
    return {"entries": entries, "leaseSeconds": config.settings.lease_seconds} if entries else None


def _claim_of(name: str, destination: str | None) -> str:
    """Two configs may share a ledger, and use one name for different tables with different hooks."""
    table = hashlib.sha256((destination or "").encode()).hexdigest()[:16]
    return f"the hooks of {name} ({table})"


def loads_of(run: Run) -> dict[str, OwedLoad]:
    """Gives what a run of hooks is for. A group's members come before the group."""
    return {name: OwedLoad(**load) for name, load in run.request["loads"].items()}


def failed_hooks_of(tx: Transaction, owner: Owner) -> FailedHooks | None:
    state = tx.ledger.states.get(owner.pipeline, owner.destination)
    return FailedHooks.of(RunSummary.of(tx.ledger.runs, state, owner))


def owe_hooks(tx: Transaction, run: Run, wanted: Mapping[str, Any] | None, *, changed: bool = False) -> None:
    """Takes a run that has published. With `changed`, it counts as having changed rows in each of its tables."""
    if wanted is None:
        return
    [run] = tx.ledger.runs.with_members([run])
    parts = {part.pipeline: part for part in (*run.members, run) if part.published_at}
    loads = {}
    for name, fires_always in wanted["entries"].items():
        if part := parts.get(name):
            has_changed = changed or bool(part.rows_inserted or part.rows_updated or part.rows_deleted)
            if has_changed or fires_always:
                loads[name] = OwedLoad(part.owner.destination, part.id, part.id if has_changed else None)
    if loads:
        lease = timedelta(seconds=wanted["leaseSeconds"])
        connection = connections_of(run)[1]
        add_hook_run(tx, run.owner, connection, loads, run.id, Cause.LOAD, lease, local=run.is_local, by=run.started_by)


def add_hook_run(
    tx: Transaction,
    owner: Owner,
    connection: str,
    loads: Mapping[str, OwedLoad],
    fired_by: str,
    cause: Cause,
    lease: timedelta,
    *,
    local: bool,
    by: str | None,
) -> Run:
    """Adds the loads to the owner's run of hooks that has yet to start, or to a new one."""
    waiting = _waiting_run(tx, owner)
    earlier = loads_of(waiting) if waiting else {}
    merged = earlier | {name: load.after(earlier.get(name)) for name, load in loads.items()}
    request = {
        "request": asdict(RunRequest(owner.pipeline, cause=cause, waits=True)),
        "connections": (connection, connection),
        "claims": [_claim_of(name, load.destination) for name, load in merged.items()],
        "loads": {name: asdict(merged[name]) for name in sorted(merged, key=lambda name: name == owner.pipeline)},
        "firedBy": [*(waiting.request["firedBy"] if waiting else ()), fired_by][-_MOST_LOADS_LISTED:],
    }
    if waiting:
        run = tx.ledger.runs.update(waiting.id, request=request)
    else:
        run = Run(str(uuid.uuid4()), owner.pipeline, owner.destination or "", HOOK, cause, tx.ledger.now(), request)
        run = replace(run, is_local=local, config_id=owner.config_id, started_by=by)
        tx.ledger.runs.add(run)
        tx.ledger.jobs.add([Job(run.id, PLAN)])
        tx.ledger.heartbeats.start(run.id, KEEPER, 0, lease)
    _note_in_loads(tx, run, [fired_by])
    return run


def _waiting_run(tx: Transaction, owner: Owner) -> Run | None:
    """Locks it, so that it cannot start before the new load has committed."""
    for run in tx.ledger.runs.running_hooks():
        if owner.has(run) and run.stage == Stage.WAITING:
            locked = tx.ledger.runs.lock(run.id)
            if locked and locked.stage == Stage.WAITING:
                return locked
    return None


def _note_in_loads(tx: Transaction, run: Run, ids: list[str]) -> None:
    result = {"runId": run.id, "status": str(run.status), "error": run.error}
    for load in tx.ledger.runs.briefs(ids):
        tx.ledger.runs.update(load.id, outcome={**(load.outcome or {}), "onSuccess": result})


def record_hooks(tx: Transaction, run: Run) -> None:
    """Takes a run of hooks that has just ended, and keeps what each entry is still owed for the next one."""
    outcome = run.outcome or {}
    for name, load in loads_of(run).items():
        state = tx.ledger.states.lock(name, load.destination)
        summary = RunSummary.of(tx.ledger.runs, state, Owner(name, load.destination, run.config_id))
        failed = None
        if run.status != Status.SUCCEEDED and name not in outcome.get("finished", ()):
            before = FailedHooks.of(summary)
            done = {call["key"]: call["for"] for call in outcome.get("hooks", ()) if call["table"] == name}
            if before:
                load, done = load.after(before.load), before.done | done
            failed = asdict(FailedHooks(run.pipeline, str(run.error), run.request["firedBy"][-1], load, done))
        tx.ledger.states.update(state, summary=vars(replace(summary, failed_hooks=failed)))
    _note_in_loads(tx, run, run.request["firedBy"])


def running_hooks_of(tx: Transaction, owners: Iterable[Owner]) -> list[Run]:
    claims = {_claim_of(owner.pipeline, owner.destination) for owner in owners}
    return [run for run in tx.ledger.runs.running_hooks() if claims.intersection(run.claims)]


def hooks_to_run(tx: Transaction, load: Run) -> list[Run]:
    """Gives the runs of hooks that a local process must see to their end after its load.

    Only one process waits behind a hook that is under way, so that a cron job does not collect them.
    """
    [load] = tx.ledger.runs.with_members([load])
    parts = [part for part in (*load.members, load) if part.pipeline in load.request[WANTED]["entries"]]
    runs = running_hooks_of(tx, [part.owner for part in parts])
    now = tx.ledger.now()
    live = [one for run in runs for one in tx.ledger.heartbeats.of(run.id) if one.expires_at >= now]
    is_under_way = any(one.number != KEEPER for one in live)
    own = next((run for run in runs if run.id == load.hook_run_id), None)
    is_first_to_wait = own and (own.request["firedBy"][0] == load.id or all(one.run_id != own.id for one in live))
    return runs if is_first_to_wait or not is_under_way else []
