"""The requests that go back to earlier work: a retry of a failed run or of its hooks, and a replay of rejected rows."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from pipelines.common.names import command
from pipelines.common.requester import requester
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode, FileMode, SyncMode
from pipelines.errors import TableBusyError, UsageError
from pipelines.ledger import Transaction
from pipelines.ledger.backfill import Backfill
from pipelines.ledger.files import UNLOADED, FileStatus, files_claim
from pipelines.ledger.pipeline_state import RunSummary
from pipelines.ledger.runs import Owner, Run, Status
from pipelines.operations.register.maintenance import requeue, requeue_failed
from pipelines.operations.request import Request
from pipelines.operations.sync.backfill.start import start_backfill
from pipelines.operations.sync.backfill.stepping import period_of
from pipelines.runs.hooks import add_hook_run, failed_hooks_of, running_hooks_of
from pipelines.runs.owners import ledger_of, owner_of, owners_of, owners_with_rejects
from pipelines.runs.recovery import fail_stalled_runs
from pipelines.runs.request import Cause


def what_to_retry(config: Config, pipeline: str, *, local: bool) -> Request | list[Run]:
    """Gives the request for a failed load, since that fires the hooks too. Otherwise it gives the runs of hooks."""
    try:
        return retry_request(config, pipeline, local=local)
    except UsageError:
        if runs := _retry_hooks(config, pipeline, local=local):
            return runs
        raise


def _retry_hooks(config: Config, name: str, *, local: bool) -> list[Run]:
    entries = [one for one in [*config.parents_first(config.members_of(name)), name] if config.hooks_of(one)]
    ledger = ledger_of(config, name)
    if not (entries and ledger.exists()):
        return []
    with ledger.transaction() as tx:
        owners = owners_of(config, tx.destination, [*entries, name])
        failed = {one: found for one in entries if (found := failed_hooks_of(tx, owners[one]))}
        hooked = [owners[one] for one in entries]
        group = config.group_of(name)
        if not (group and failed and failed[name].pipeline == group):
            # A run that is under way takes up what its entries are still owed, and is for a newer load.
            taken = {one for run in running_hooks_of(tx, hooked) for one in run.request["loads"]}
            if loads := {one: found.load for one, found in failed.items() if one not in taken}:
                fired_by, lease = failed[list(loads)[-1]].fired_by, config.settings.lease
                add_hook_run(
                    tx,
                    owners[name],
                    ledger.connection,
                    loads,
                    fired_by,
                    Cause.RETRY,
                    lease,
                    local=local,
                    by=requester(),
                )
            return running_hooks_of(tx, hooked)
    return _retry_hooks(config, group, local=local)


def retry_request(config: Config, pipeline: str, *, local: bool) -> Request:
    ledger = ledger_of(config, pipeline)
    last = backfill = None
    if ledger.exists():
        with ledger.reading() as tx:
            owner = owner_of(config, tx.destination, pipeline)
        if local:
            fail_stalled_runs(config, ledger, owner.destination or files_claim(config.process(pipeline)))
        with ledger.reading() as tx:
            last = _run_to_retry(tx, owner)
            backfill = tx.ledger.states.get(owner.pipeline, owner.destination).backfill
            if pipeline in config.groups and (last is None or last.status == Status.SUCCEEDED):
                last = _failure_of_members(config, tx, pipeline) or last
            if last is None and pipeline in config.pipelines and (former := _failure_on_former_table(tx, owner)):
                # Its chunks, and what it had planned, were for that table.
                return replace(_without_plan(_same_request(config, pipeline, former)), retry_of=None)
    if backfill and (period := _next_period(config, pipeline, backfill, last, local=local)):
        return period
    return _repeating(config, pipeline, last, local=local)


def _repeating(config: Config, pipeline: str, last: Run | None, *, local: bool) -> Request:
    if last is None:
        raise UsageError(f"{pipeline} has no failed run to retry.")
    if last.parent_id and last.status != Status.SUCCEEDED and (group := config.group_of(pipeline)):
        return retry_request(config, group, local=local)
    if last.is_running:
        raise TableBusyError(f"{pipeline}: run {last.id} is still running.")
    # A feed's last run may have taken a good file after a bad one.
    if pipeline in config.feeds and requeue_failed(config, pipeline):
        return Request(pipeline, cause=Cause.RETRY)
    if last.cause == Cause.BACKFILL and last.status != Status.SUCCEEDED:
        raise UsageError(f"{pipeline} has no failed run to retry: its backfill has nothing left to load.")
    if last.status == Status.SUCCEEDED:
        raise UsageError(f"{pipeline} has no failed run to retry: its last run succeeded.")
    return request_to_repeat(config, pipeline, last)


def _same_request(config: Config, pipeline: str, run: Run) -> Request:
    if run.is_group and run.cause == Cause.REPLAY:
        with ledger_of(config, pipeline).reading() as tx:
            return _replay_again(config, tx, pipeline)
    request = replace(Request.of(run), table=pipeline, waits=False, after=(), follows=False, group=None)
    return request if request.cause is Cause.REPLAY else replace(request, cause=Cause.RETRY, retry_of=run.id)


def run_to_repeat(config: Config, pipeline: str, run_id: str) -> Run:
    """Gives the run whose id starts so, or the whole run of its group if it was a part of that."""
    ledger, run = ledger_of(config, pipeline), None
    if ledger.exists():
        with ledger.reading() as tx:
            owners = owners_of(config, tx.destination, [pipeline, *filter(None, [config.group_of(pipeline)])])
            ids = [one for owner in owners.values() for one in tx.ledger.history.ids_starting(owner, run_id)]
            run = tx.ledger.runs.get(ids[0]) if len(ids) == 1 else None
            if run and run.parent_id:
                run = tx.ledger.runs.get(run.parent_id)
    if run is None:
        raise UsageError(
            f'"{run_id}" is not the id of one run of {pipeline}. `{command("history", pipeline)}` lists them.'
        )
    if run.pipeline not in config.entries:
        raise UsageError(f"Run {run_id} is of the group {run.pipeline}, which is not in the config any more.")
    return run


def retry_of_run(config: Config, pipeline: str, run_id: str, *, local: bool) -> Request | list[Run]:
    """Does as `what_to_retry` does, for one run, whatever has come after it."""
    run = run_to_repeat(config, pipeline, run_id)
    if run.is_running and run.is_local and not run.is_hook:
        fail_stalled_runs(config, ledger_of(config, pipeline), run.destination)
        run = run_to_repeat(config, pipeline, run_id)
    name = run.pipeline
    if run.is_running:
        raise TableBusyError(f"{name}: run {run.id} is still running.")
    if run.status == Status.SUCCEEDED:
        raise UsageError(f"{name}: run {run.id} succeeded, so there is nothing to retry.")
    if run.is_hook:
        if hooks := _retry_hooks(config, name, local=local):
            return hooks
        raise UsageError(f"{name}: its hooks have succeeded since run {run.id}, or have left the config.")
    if run.cause == Cause.BACKFILL:
        return rest_of_backfill(config, name, local=local)
    if run.mode == FileMode.INGEST and run.file_id:
        _requeue_file_of(config, run)
    return request_to_repeat(config, name, run)


def request_to_repeat(config: Config, pipeline: str, run: Run) -> Request:
    """Once another run has published, the retry reads the source anew, and plans from today's table and watermark."""
    request = _same_request(config, pipeline, run)
    with ledger_of(config, pipeline).reading() as tx:
        is_overtaken = any(tx.ledger.runs.published_since(one.destination, run.started_at) for one in run.table_runs)
        loaded = tx.ledger.runs.latest(owner_of(config, tx.destination, pipeline), Status.SUCCEEDED)
    if not is_overtaken:
        return request
    fresh = _without_plan(request)
    is_load_of_one_table = not run.is_group and run.mode not in list(CheckMode)
    if is_load_of_one_table and not (loaded and loaded.started_at > run.started_at):
        # Only a repair or another pipeline has written to the table, so this load is still the pipeline's newest.
        return fresh
    if _may_undo_newer_rows(config, fresh):
        raise UsageError(
            f"{pipeline} has been loaded since run {run.id}, whose dates or parameters could undo or repeat newer "
            f"rows. If you want that load all the same, run `{_command_of(request)}`."
        )
    # --force was given for the table as it was then.
    return replace(fresh, force=False)


def _without_plan(request: Request) -> Request:
    """Clears the fields that the plan of the earlier run has set."""
    min_date = None if request.beside_backfill else request.min_date
    return replace(request, catch_up=None, recreates=False, beside_backfill=False, min_date=min_date)


def _may_undo_newer_rows(config: Config, request: Request) -> bool:
    mode = request.mode
    if isinstance(mode, FileMode) or mode is CheckMode.VERIFY:
        return False
    # The source may answer these with older versions of the rows.
    if request.max_date or request.params:
        return True
    if not (request.min_date and isinstance(mode, SyncMode)):
        return False
    pipelines = [config.pipelines[name] for name in config.members_of(request.table) or [request.table]]
    return any(pipeline.mode(mode).pre_purge or pipeline.appends_in(mode) for pipeline in pipelines)


def _command_of(request: Request) -> str:
    words = ["--mode", str(request.mode), *(["--force"] if request.force else [])]
    for flag, moment in (("--min-date", request.min_date), ("--max-date", request.max_date)):
        words += [flag, moment.isoformat()] if moment else []
    for name, value in request.params.items():
        words += ["--param", f"{name}={value}"]
    return command("sync", request.table, shlex.join(words))


def _requeue_file_of(config: Config, run: Run) -> None:
    with ledger_of(config, run.pipeline).reading() as tx:
        file = tx.ledger.files.get(str(run.file_id))
    if file.status == FileStatus.FAILED:
        requeue(config, file)
    elif file.status not in UNLOADED:
        raise UsageError(f"{file.name}, the file of run {run.id}, is {file.status}, so there is nothing to retry.")


def rest_of_backfill(config: Config, pipeline: str, *, local: bool) -> Request:
    ledger, backfill, last = ledger_of(config, pipeline), None, None
    if ledger.exists():
        with ledger.reading() as tx:
            owner = owner_of(config, tx.destination, pipeline)
            backfill = tx.ledger.states.get(owner.pipeline, owner.destination).backfill
            last = tx.ledger.runs.latest(owner, Status.FAILED, Status.CANCELLED)
    if backfill and (request := _go_on(config, pipeline, backfill, last, local=local)):
        return request
    raise UsageError(f"{pipeline} has no backfill with periods left to load.")


def _next_period(config: Config, pipeline: str, backfill: Backfill, last: Run | None, *, local: bool) -> Request | None:
    """A backfill that has stopped goes on, unless an ordinary load has failed since."""
    has_other_failure = last and last.cause != Cause.BACKFILL and last.status in (Status.FAILED, Status.CANCELLED)
    if backfill.is_finished or (has_other_failure and not backfill.is_first_load):
        return None
    return _go_on(config, pipeline, backfill, last, local=local)


def _go_on(config: Config, pipeline: str, backfill: Backfill, last: Run | None, *, local: bool) -> Request | None:
    request = start_backfill(config, pipeline, backfill, local=local).request
    if request and last and last.cause == Cause.BACKFILL and period_of(Request.of(last)) == period_of(request):
        return replace(request, retry_of=last.id)
    return request


def _run_to_retry(tx: Transaction, owner: Owner) -> Run | None:
    """Gives the last load, or if that succeeded, an earlier one whose work it did not do."""
    last = tx.ledger.runs.latest(owner, *(status for status in Status if status is not Status.SKIPPED))
    if last is None or last.status != Status.SUCCEEDED:
        return last
    past = RunSummary.of(tx.ledger.runs, tx.ledger.states.get(owner.pipeline, owner.destination), owner)
    # A full load does the work of the others too, and its key sorts first.
    failed = [*(past.failing[kind][0] for kind in sorted(past.failing)), *filter(None, [past.failed_load])]
    return next(filter(None, map(tx.ledger.runs.get, failed)), last)


def _failure_on_former_table(tx: Transaction, owner: Owner) -> Run | None:
    """The fix for a failed load may have been to correct `destination.table`."""
    last = tx.ledger.runs.latest(owner._replace(destination=None), Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)
    if last is None or last.status == Status.SUCCEEDED or last.parent_id or last.cause == Cause.BACKFILL:
        return None
    return last if owner.has_had(last) else None


def _failure_of_members(config: Config, tx: Transaction, group: str) -> Run | None:
    """A group that has gained or lost a member may have failed under another destination. Its members know."""
    members = owners_of(config, tx.destination, config.members_of(group)).values()
    failed = [run for member in members if (run := _run_to_retry(tx, member)) and run.status == Status.FAILED]
    if together := next((run.parent_id for run in failed if run.parent_id), None):
        return tx.ledger.runs.get(together)
    if failed:
        alone = failed[0].pipeline
        raise UsageError(f"{group} has no failed run, but {alone} failed alone. Run `{command('retry', alone)}`.")
    return None


def replay_request(pipeline: str) -> Request:
    return Request(pipeline, cause=Cause.REPLAY)


def replay_of(config: Config, name: str, rejecting: Sequence[str]) -> Request:
    """A group replays its `rejecting` members in one run, since a row may need a parent that was rejected too."""
    if name not in config.groups:
        return replay_request(name)
    # Rows of which only the keys were kept cannot be replayed, and must not hold back those of the other members.
    whole = [member for member in rejecting if config.pipelines[member].keep_rejected != "keys"]
    return replace(replay_request(name), only=tuple(whole or rejecting))


def _replay_again(config: Config, tx: Transaction, group: str) -> Request:
    """Its members may have been replayed alone, or may have left it, since the replay failed."""
    rejecting = [owner.pipeline for owner in owners_with_rejects(config, tx, group)]
    if not rejecting:
        raise UsageError(f"{group} has no rejected rows left to replay.")
    return replay_of(config, group, rejecting)
