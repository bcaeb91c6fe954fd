"""Sends the Celery task of an onSuccess hook. It works in any process, and leaves its current Celery app alone."""

from typing import Any

from pipelines.errors import SyncError, TransientError
from pipelines.operations.hook import delivery
from tasks import broker


def allow_task_hooks() -> None:
    delivery.task_sender = _send_task


def _send_task(name: str, queue: str, report: dict[str, Any]) -> None:
    # These are slow to import, and most local runs send no task.
    import ssl

    from celery import Celery

    from tasks.messages import BROKER_ERRORS

    if not broker.is_set():
        raise SyncError(f"A task needs a broker. Set {broker.URL_VARIABLE}, or use a command or a webhook.")
    url = broker.url()
    with Celery(broker=url, set_as_current=False) as app:
        timeouts = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], broker.SOCKET_TIMEOUT_SECONDS)
        app.conf.update(broker_transport_options=timeouts)
        if url.lower().startswith("rediss:") and "ssl_cert_reqs" not in url:
            app.conf.update(broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED})
        try:
            with app.connection_for_write(url) as connection:
                connection.ensure_connection(max_retries=0)
                shown = repr((report["table"], report["runId"]))
                options = {"queue": queue, "connection": connection, "retry": False}
                app.send_task(name, [report], argsrepr=shown, ignore_result=True, **options)
        except BROKER_ERRORS as error:
            raise TransientError(f"Redis did not take the task: {str(error).rstrip('.')}.") from None
