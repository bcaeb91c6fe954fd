"""The Celery app and its settings."""

import gc
import logging
import os
import pickle
import ssl
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from celery import Celery, current_app, signals
from celery.utils.log import get_multiprocessing_logger
from celery.worker.consumer import Consumer

from pipelines.common.redaction import redact
from pipelines.common.telemetry import JsonFormatter, wants_json
from pipelines.errors import SyncError, UsageError
from pipelines.operations.sync.snapshot_holder import SnapshotHolder
from tasks import broker, results
from tasks.background import Alerter, Sweeper
from tasks.sync import watched_config
from workers.supervisor import LOOPBACK, logs_briefly

_LAST_GOOD = "tablesync_last_good_config"
_REPLACES_PROCESSES = "tablesync_replaces_processes"
# Celery prefers these to an app's own settings. Under Airflow or Django, they would send our tasks to its broker.
_OTHER_APPS_VARIABLES = (
    "CELERY_BROKER_URL",
    "CELERY_BROKER_READ_URL",
    "CELERY_BROKER_WRITE_URL",
    "CELERY_RESULT_BACKEND",
    "CELERY_CONFIG_MODULE",
    "CELERY_LOADER",
)


@cache
def celery_app() -> Celery:
    for name in _OTHER_APPS_VARIABLES:
        os.environ.pop(name, None)
    app = Celery("tablesync", broker=broker.url(), backend=broker.url())
    timeouts = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], broker.SOCKET_TIMEOUT_SECONDS)
    app.conf.update(
        # A pool process imports this before `include`, which has our tasks in no fixed order. By then the name
        # `tasks` means ours, whatever the current folder holds.
        imports=[__name__],
        # Recovery comes from the ledger. Late acknowledgement would only add copies of long tasks.
        task_acks_late=False,
        task_default_queue=broker.QUEUE,
        task_track_started=True,
        # A busy worker must leave messages for the idle ones, and in their order of priority.
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        # The sweeper's threads hold connections and locks, which a fork would copy half-used.
        worker_pool_start_method="spawn",
        worker_proc_alive_timeout=120,
        worker_consumer=f"{__name__}:ReconnectingConsumer",
        worker_send_task_events=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options=timeouts,
        redis_socket_timeout=broker.SOCKET_TIMEOUT_SECONDS,
        redis_socket_connect_timeout=broker.SOCKET_TIMEOUT_SECONDS,
        beat_scheduler="beat_schedule:SlotScheduler",
    )
    if broker.url().lower().startswith("rediss:") and "ssl_cert_reqs" not in broker.url():
        verified = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
        app.conf.update(broker_use_ssl=verified, redis_backend_use_ssl=verified)
    if logs_briefly():
        app.conf.worker_log_format = "%(asctime)s %(levelname)s %(message)s"
    app.set_default()
    # Flower would listen on every interface.
    os.environ.setdefault("FLOWER_ADDRESS", LOOPBACK)
    # Its usual columns leave out the table, the chunk and the rows.
    os.environ.setdefault("FLOWER_TASKS_COLUMNS", "name,state,args,kwargs,result,received,runtime,worker,uuid")
    return app


class ReconnectingConsumer(Consumer):
    def on_connection_error_after_connected(self, exc: Exception) -> None:
        # Celery closes a lost connection twice. If the worker holds a message that it has not started, the second
        # close raises AttributeError, which would end the worker. The connection is already let go by then.
        with suppress(AttributeError):
            super().on_connection_error_after_connected(exc)


class _LastGoodConfig:
    """Celery pickles its settings for each new pool process, where this arrives as bytes. Flower sees none of it."""

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        config = watched_config.current()
        return bytes, (pickle.dumps(config) if watched_config.problem else b"",)


@signals.worker_init.connect
def _require_config(sender: Any, **_: Any) -> None:
    try:
        watched_config.current()
    except UsageError as error:
        sys.exit(str(error))
    sender.app.conf[_LAST_GOOD] = _LastGoodConfig()


@signals.worker_init.connect
def _note_process_limits(sender: Any, **_: Any) -> None:
    limits = [sender.max_tasks_per_child, sender.max_memory_per_child, sender.options.get("autoscale")]
    sender.app.conf[_REPLACES_PROCESSES] = any(limits)


@signals.worker_process_init.connect
def _prepare_process(**_: Any) -> None:
    """Loads the config before the first task, so that there is a last good config if an edit breaks it."""
    if isinstance(inherited := current_app.conf.get(_LAST_GOOD), bytes) and inherited:
        watched_config.fall_back_on(pickle.loads(inherited))
    with suppress(UsageError):
        watched_config.current()
    SnapshotHolder.needs_own_process = bool(current_app.conf.get(_REPLACES_PROCESSES))
    # Rows cause many garbage collections, and each would otherwise walk everything that was imported.
    gc.freeze()


@signals.worker_ready.connect
def _start_sweeper(sender: Any, **_: Any) -> None:
    sweeper = Sweeper(sender.hostname)
    signals.worker_shutdown.connect(lambda **_: sweeper.stop(), weak=False)
    sweeper.start()
    Alerter().start()


@signals.after_setup_logger.connect
@signals.after_setup_task_logger.connect
def _format_logs(logger: logging.Logger, **_: Any) -> None:
    # The pool's own logger reports a process that died.
    for handler in [*logger.handlers, *get_multiprocessing_logger().handlers] if wants_json() else ():
        handler.setFormatter(JsonFormatter())


@signals.celeryd_after_setup.connect
def _start_processes_quietly(**_: Any) -> None:
    """With this variable, each pool process logs its start in plain text, before it knows our format."""
    os.environ.pop("_MP_FORK_LOGLEVEL_", None)


@signals.worker_ready.connect
def _drop_plain_notices(**_: Any) -> None:
    """Celery writes "Warm shutdown" straight to this stream, which would break a log of JSON lines."""
    if wants_json():
        sys.__stdout__ = None  # type: ignore[misc]


@signals.after_setup_logger.connect
def _keep_run_lines(**_: Any) -> None:
    if logs_briefly():
        results.log.setLevel(logging.INFO)


@signals.task_failure.connect
def _log_expected_failure(exception: BaseException, **_: Any) -> None:
    """Celery logs these at INFO, which a brief log leaves out. A run that failed has logged its own line."""
    if logs_briefly() and isinstance(exception, SyncError) and not isinstance(exception, results.RunFailedError):
        results.log.warning("%s", redact(str(exception)))
