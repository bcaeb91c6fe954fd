"""A run of hooks. It has nothing to load, so its finish job does all the work."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import PurePath
from typing import Any

from pipelines.common.redaction import redact
from pipelines.config.config import Config
from pipelines.config.hooks import HookConfig
from pipelines.errors import FencedError, SyncError, TransientError
from pipelines.ledger import Transaction
from pipelines.ledger.runs import HOOK, Owner, Status
from pipelines.operations.hook.command import GRACE_SECONDS, run_command
from pipelines.operations.hook.delivery import call_webhook, send_task
from pipelines.operations.report import run_report
from pipelines.runs.attempt import Attempt
from pipelines.runs.hooks import OwedLoad, failed_hooks_of, loads_of
from pipelines.runs.operation import Begin, ChunkResult, JobResult, Operation, PlanResult, PublishResult

# A cancelled command learns of that at its next heartbeat, and then has its grace.
_TIME_TO_STOP = timedelta(seconds=GRACE_SECONDS + 2)


class CallHooks(Operation):
    def claims(self, config: Config, tx: Transaction) -> list[str]:
        return list(self.run.request["claims"])

    def plan(self, attempt: Attempt, begin: Begin) -> PlanResult:
        return PlanResult(plan=None)

    def load_chunk(self, attempt: Attempt, begin: Begin) -> ChunkResult:
        raise SyncError("A run of hooks has no chunks.")

    def publish(self, attempt: Attempt, begin: Begin) -> PublishResult:
        raise SyncError("A run of hooks has nothing to publish.")

    def finish(self, attempt: Attempt) -> JobResult:
        _wait_for_cancelled_commands(attempt)
        unknown = []
        for name, load in loads_of(attempt.run).items():
            if attempt.config.hooks_of(name):
                _call_hooks_of(attempt, name, load)
                _append(attempt, "finished", name)
            else:
                unknown.append(name)
        # They stay owed, since this config may be out of date. Health ignores that where the hooks were really removed.
        if unknown:
            raise SyncError(
                f"The config of the process that took the hooks has no onSuccess for {', '.join(unknown)}. "
                "Unless you removed it, give every worker the same config."
            )
        return JobResult()


def _wait_for_cancelled_commands(attempt: Attempt) -> None:
    """A cancel frees the claims at once, and the command stops a little later."""
    config = attempt.config
    related = {one for name in loads_of(attempt.run) for one in (name, config.group_of(name)) if one}
    with attempt.ledger.reading() as tx:
        runs = [run for one in related for run in tx.ledger.runs.latest_of_each(Owner(one), [HOOK], [Status.CANCELLED])]
        waits = [run.end + _TIME_TO_STOP - tx.ledger.now() for run in runs]
    time.sleep(min(max([timedelta(0), *waits]), _TIME_TO_STOP).total_seconds())


def _call_hooks_of(attempt: Attempt, name: str, load: OwedLoad) -> None:
    owner = Owner(name, load.destination, attempt.run.config_id)
    with attempt.ledger.reading() as tx:
        failed = failed_hooks_of(tx, owner)
        payload = _payload(attempt, tx, owner, load)
    done = {call["key"]: call["for"] for call in (attempt.run.outcome or {}).get("hooks", ()) if call["table"] == name}
    if failed:
        load, done = load.after(failed.load), failed.done | done
    for index, (key, hook) in enumerate(_with_keys(attempt.config.hooks_of(name))):
        owed_for = load.changed_by if hook.only_if_changed else load.run_id
        if owed_for is None or done.get(key) == owed_for:
            continue
        started = time.perf_counter()
        label = f"onSuccess.{index} ({_name_of(hook)})"
        _call(attempt, hook, payload, label if name == attempt.run.pipeline else f"{label} of {name}")
        seconds = round(time.perf_counter() - started, 3)
        _append(attempt, "hooks", {"table": name, "hook": label, "seconds": seconds, "key": key, "for": owed_for})


def _name_of(hook: HookConfig) -> str:
    program = PurePath(hook.command[0]).name if hook.command else ""
    return program if re.fullmatch(r"[\w.+-]+", program) else hook.kind


def _with_keys(hooks: list[HookConfig]) -> Iterator[tuple[str, HookConfig]]:
    """A list may have the same hook twice."""
    seen: Counter[str] = Counter()
    for hook in hooks:
        seen[hook.digest] += 1
        yield f"{hook.digest}-{seen[hook.digest]}", hook


def _payload(attempt: Attempt, tx: Transaction, owner: Owner, load: OwedLoad) -> dict[str, Any]:
    # A load that has been pruned was followed by another, and the last one is always kept.
    run = tx.ledger.runs.get(load.run_id) or tx.ledger.runs.latest(owner, Status.SUCCEEDED)
    if run is None:
        raise SyncError(f"Run {load.run_id} is no longer in the ledger. The next load fires the hooks again.")
    return run_report(run) | {"earlierRunIds": attempt.run.request["firedBy"][:-1]}


def _call(attempt: Attempt, hook: HookConfig, payload: dict[str, Any], label: str) -> None:
    try:
        if hook.command:
            run_command(attempt, hook, payload)
        elif hook.webhook:
            call_webhook(hook, payload, attempt.config.folder)
        else:
            send_task(hook, payload, attempt.config.folder)
    except FencedError:
        raise
    except SyncError as error:
        failure = TransientError if isinstance(error, TransientError) else SyncError
        raise failure(redact(f"{label} failed. {error}")) from None


def _append(attempt: Attempt, key: str, item: Any) -> None:
    """Commits at once, so that a later attempt goes on from here."""
    with attempt.fenced() as tx:
        [run] = tx.ledger.runs.briefs([attempt.run.id])
        if item not in (listed := (run.outcome or {}).get(key, [])):
            tx.ledger.runs.amend_outcome(run.id, **{key: [*listed, item]})
