"""The sweeper, which recovers stalled jobs and lost messages, and the alerter. Both are threads in each worker.

That way they need no beat and no free process. The dashboard runs an alerter too, in case the workers are down.
"""

import logging
import threading
import time
import traceback

from redis import RedisError

from pipelines.common.redaction import redact
from pipelines.config.config import Config
from pipelines.errors import SyncError
from pipelines.ledger import Ledger, ledger_for
from pipelines.ledger.runs import Run, Stage
from pipelines.monitoring.alerts import send_alerts
from pipelines.monitoring.logs import keep_figures_fresh
from pipelines.runs.cleanup import drop_stale_staging, drop_unused_checksums
from pipelines.runs.dispatch import JobMessage
from pipelines.runs.executor import execute_job
from pipelines.runs.recovery import note_lost, recover, runs_for_workers, sweep_interval
from tasks import broker, locks, presence, results
from tasks.hooks import allow_task_hooks
from tasks.messages import BROKER_ERRORS, send, task_id
from tasks.sync import watched_config

_LONGEST_PAUSE_SECONDS = 10
_SECONDS_BETWEEN_CLEANUPS = 3600
_MOST_HOOKS_AT_ONCE = 8

log = logging.getLogger(__name__)


class _HookThreads:
    """Runs hooks in the worker's main process, so that a long one takes no process and no permit from the loads."""

    def __init__(self) -> None:
        self._room = threading.BoundedSemaphore(_MOST_HOOKS_AT_ONCE)
        self._taken: set[JobMessage] = set()

    def start(self, messages: list[JobMessage], worker: str) -> None:
        for message in set(messages) - self._taken:
            self._taken.add(message)
            threading.Thread(target=self._run, args=(message, worker), name="hook", daemon=True).start()

    def _run(self, message: JobMessage, worker: str) -> None:
        try:
            with self._room:
                outcome = execute_job(watched_config.current(), message, worker=worker)
            if outcome.worked and not outcome.run.is_running:
                results.log_ending(outcome.run)
        except (SyncError, *BROKER_ERRORS) as error:
            log.warning("%s: the end of its hooks could not be recorded: %s", message.table, redact(str(error)))
        finally:
            self._taken.discard(message)


_hook_threads = _HookThreads()


def sweep(config: Config, connection: str, worker: str) -> None:
    ledger = ledger_for(config, connection)
    if not ledger.exists():
        return
    overdue: list[JobMessage] = []
    failure = None
    for run in runs_for_workers(config, ledger):
        try:
            overdue += _recover_run(config, ledger, run, worker)
        except SyncError as error:
            # The run's parent may be in a destination that is down. The other runs must still be recovered.
            failure = error
    locks.release_expired_permits(config)
    _resend_lost(config, ledger, overdue)
    results.close_ended(config, ledger, worker)
    drop_stale_staging(config, ledger)
    if broker.take_turn(f"checksums:{connection}", _SECONDS_BETWEEN_CLEANUPS):
        drop_unused_checksums(config, ledger)
    if failure:
        raise failure


def _recover_run(config: Config, ledger: Ledger, run: Run, worker: str) -> list[JobMessage]:
    recovery = recover(config, ledger, run)
    if run.is_hook:
        _hook_threads.start(recovery.due + recovery.overdue, worker)
        return []
    send(recovery.due)
    if recovery.run.is_running and recovery.run.stage != Stage.WAITING:
        locks.RedisLocks(config).renew(recovery.run)
        # Even after Redis was flushed, the run's task must get its result and its lock must be released.
        results.track_result(recovery.run)
    return recovery.overdue


def _resend_lost(config: Config, ledger: Ledger, overdue: list[JobMessage]) -> None:
    waiting = locks.parked_task_ids() | broker.queued_task_ids() if overdue else set()
    lost = [message for message in overdue if task_id(message) not in waiting]
    ours = [
        message for message in lost if broker.take_turn(f"resend:{task_id(message)}", config.settings.lease_seconds)
    ]
    send([message for message in ours if note_lost(ledger, message)])


class Sweeper:
    """Each destination gets a thread of its own, so that one that hangs holds up no other."""

    def __init__(self, worker: str) -> None:
        self._worker = worker
        self._stopped = threading.Event()
        self._sweeps: dict[str, threading.Thread] = {}
        self._last_failures: dict[str, str | None] = {}

    def start(self) -> None:
        allow_task_hooks()
        threading.Thread(target=self._loop, name="sweeper", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _loop(self) -> None:
        while not self._stopped.is_set():
            config = watched_config.current()
            presence.announce(self._worker, watched_config.problem)
            for connection in config.destinations:
                if connection not in self._sweeps or not self._sweeps[connection].is_alive():
                    thread = threading.Thread(target=self._sweep, args=(config, connection), daemon=True)
                    self._sweeps[connection] = thread
                    thread.start()
            self._stopped.wait(sweep_interval(config))

    def _sweep(self, config: Config, connection: str) -> None:
        failure = None
        try:
            # One worker's sweep is enough, however many there are.
            if not broker.take_turn(f"sweep:{connection}", sweep_interval(config) * 0.9):
                return
            sweep(config, connection, self._worker)
        except (SyncError, *BROKER_ERRORS) as error:
            failure = str(error)
        except Exception:
            failure = traceback.format_exc()
        if failure and failure != self._last_failures.get(connection):
            log.warning("Cannot recover the runs of %s: %s", config.label(connection), redact(failure))
        self._last_failures[connection] = failure


class Alerter:
    def __init__(self) -> None:
        # This is used when Redis is not set or does not answer.
        self._last_sent: dict[str, str] = {}

    def start(self) -> None:
        threading.Thread(target=self._loop, name="alerts", daemon=True).start()

    def _loop(self) -> None:
        while True:
            config = watched_config.current()
            pause = min(config.settings.lease_seconds / 3, _LONGEST_PAUSE_SECONDS)
            try:
                if config.alerts.channels and _is_our_turn_to_alert(pause):
                    send_alerts(config, self.swap)
                # Every process takes part, since the one that has the turn may lack a source's URL.
                keep_figures_fresh(config)
            except Exception:
                log.error("Cannot check for alerts.\n%s", redact(traceback.format_exc()))
            time.sleep(pause)

    def swap(self, name: str, state: str) -> str | None:
        """Stores the state under the name, and gives the state that it replaces."""
        previous = self._last_sent.get(name)
        self._last_sent[name] = state
        try:
            shared = broker.client().getset(f"tablesync:alerts:{name}", state) if broker.is_set() else None
        except RedisError:
            return previous
        return str(shared) if shared else previous


def _is_our_turn_to_alert(seconds: float) -> bool:
    """Taking turns only saves work. The ledger is what makes an alert go out once."""
    try:
        return not broker.is_set() or broker.take_turn("alerts", seconds * 0.9)
    except RedisError:
        return True
