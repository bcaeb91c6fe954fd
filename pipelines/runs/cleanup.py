"""Removes what ended runs leave behind: their staging tables, and in time their history."""

import logging
from datetime import timedelta
from functools import cache

from pipelines.config.config import Config
from pipelines.errors import LockTimeoutError, SyncError
from pipelines.ledger import Ledger, Transaction
from pipelines.ledger.checksum_pages import pages_of
from pipelines.ledger.pipeline_state import RunSummary
from pipelines.ledger.runs import Owner, Run, Status
from pipelines.runs.attempt import Attempt, run_tag
from pipelines.runs.owners import config_id, tables_of
from pipelines.runs.registry import operation_for

_RUNS_PER_TRANSACTION = 500
# This is more than the last runs of each kind, which stay however old they are.
_FEWEST_RUNS = 50
# A long backlog, as after the settings were lowered, is worked off over several runs.
_MOST_TRANSACTIONS = 20
# Until then, the pipeline may be one that only a newer copy of the config has.
_UNUSED_CHECKSUMS_LIFE = timedelta(days=7)

log = logging.getLogger(__name__)


def drop_stale_staging(config: Config, ledger: Ledger) -> None:
    """Drops the staging tables of ended runs, except those that `retry` can still use."""
    with ledger.reading() as tx:
        stale = [run for run in tx.ledger.runs.ended_with_staging() if not _is_kept_for_retry(config, tx, run)]
    end_sessions = cache(ledger.engine.end_sessions)
    for run in stale:
        try:
            end_sessions(run_tag(run.parent_id or run.id))
            _drop_staging(ledger, run)
        except LockTimeoutError:
            log.debug("%s: another session holds the staging table %s, so it stays for now.", run.pipeline, run.staging)
        except SyncError as error:
            log.warning("%s: the staging table %s stays for now: %s", run.pipeline, run.staging, error)


def _drop_staging(ledger: Ledger, run: Run) -> None:
    with ledger.transaction() as tx:
        # With the run locked, we see whether a retry has taken its staging table over in the meantime.
        if (locked := tx.ledger.runs.lock_ended(run.id)).stagings:
            # A backup may hold the tables for hours. Only the sessions that were just ended are worth a wait.
            tx.destination.limit_lock_waits(0.001 if run.status == Status.SUCCEEDED else 1)
            _discard_staged_rows(tx, locked)


def _discard_staged_rows(tx: Transaction, run: Run) -> None:
    for staging in run.stagings:
        tx.destination.staging.drop(staging)
    tx.ledger.rejects.discard_unpublished(run.id)
    if run.published_at is None:
        tx.ledger.removed_keys.discard(run.id)
        tx.ledger.checksum_pages.discard(run.id)
    tx.ledger.runs.update(run.id, staging_schema=None, staging_table=None)


def discard_earlier_plan(attempt: Attempt) -> None:
    """Removes what a run has staged from a snapshot that it lost. Its old chunks may still be writing."""
    attempt.ledger.engine.end_sessions(run_tag(attempt.run.id))
    with attempt.fenced() as tx:
        tx.destination.limit_lock_waits(attempt.config.settings.lock_wait_seconds)
        for run in [attempt.run, *tx.ledger.runs.members(attempt.run)]:
            _discard_staged_rows(tx, run)
            tx.ledger.lookups.discard(run.id)


def _is_kept_for_retry(config: Config, tx: Transaction, run: Run) -> bool:
    if run.status != Status.FAILED or not run.rows_staged or run.ended_at is None:
        return False
    is_recent = tx.ledger.now() - run.ended_at < timedelta(hours=config.settings.retry_hours)
    if not (is_recent and operation_for(run).is_worth_resuming(run)):
        return False
    latest_failure = tx.ledger.runs.latest(run.owner, Status.FAILED)
    is_latest = latest_failure is not None and latest_failure.id == run.id
    # After a later publish, the staged rows are older than those that the table has.
    return is_latest and not tx.ledger.runs.published_since(run.destination, run.ended_at)


def unused_checksums(config: Config, tx: Transaction) -> set[str]:
    """Gives the pages of the pipelines that were renamed, removed or moved to another table.

    One that comes back finds them missing, and reads every row.
    """
    idle = tx.ledger.states.idle_since(tx.ledger.now() - _UNUSED_CHECKSUMS_LIFE, config_id(config))
    stored = [(state, pages) for state in idle if state.basis and (pages := pages_of(state.basis.position))]
    tables = tables_of(config, tx.destination, [state.pipeline for state, _ in stored]) if stored else {}
    return {page for state, pages in stored if str(tables.get(state.pipeline)) != state.destination for page in pages}


def drop_unused_checksums(config: Config, ledger: Ledger) -> None:
    """Looks first, because on SQLite a transaction would wait for a publish."""
    with ledger.reading() as tx:
        unused = unused_checksums(config, tx)
    if unused:
        with ledger.transaction() as tx:
            tx.ledger.checksum_pages.remove(unused)


def prune_history(config: Config, ledger: Ledger, owner: Owner, *members: Owner) -> None:
    backlog = [owner, *members]
    try:
        for _ in range(_MOST_TRANSACTIONS):
            with ledger.transaction() as tx:
                # The owners share a transaction's limit, so that a large group does not make it long.
                limit = max(_RUNS_PER_TRANSACTION // len(backlog), _FEWEST_RUNS)
                backlog = [one for one in backlog if _prune(config, tx, one, limit) == limit]
            if not backlog:
                return
    except SyncError as error:
        log.warning("%s: its oldest runs stay in the ledger for now: %s", owner.pipeline, error)


def _prune(config: Config, tx: Transaction, owner: Owner, limit: int) -> int:
    settings, runs, now = config.settings, tx.ledger.runs, tx.ledger.now()
    too_old = settings.history_days and now - timedelta(days=settings.history_days)
    too_many = settings.history_runs and runs.start_of_nth_newest(owner, settings.history_runs)
    started_before = max(filter(None, [too_old, too_many]), default=None)
    # Whoever waits for a run that has only just ended has yet to read how it ended.
    ended_before = now - 2 * settings.lease
    old = started_before and runs.prunable(owner, started_before, ended_before, limit)
    if not old:
        return 0
    # `status` and `retry` need the last run of each kind, however old it is.
    kept = {run.id for run in runs.latest_of_every_kind(owner)}
    kept.update(RunSummary.of(runs, tx.ledger.states.get(owner.pipeline, owner.destination), owner).run_ids)
    runs.remove([run_id for run_id in old if run_id not in kept])
    tx.ledger.differences.discard(
        [run_id for run_id, has_findings in old.items() if has_findings and run_id not in kept]
    )
    return len(old)
