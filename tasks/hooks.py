"""Sends the Celery task of an onSuccess hook. It works in any process, and leaves its current Celery app alone."""

import ssl
from typing import Any

from celery import Celery

from pipelines.errors import SyncError, TransientError
from tasks import broker
from tasks.messages import BROKER_ERRORS


def send_task(name: str, queue: str | None, report: dict[str, Any]) -> None:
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
                options = {"queue": queue or broker.QUEUE, "connection": connection, "retry": False}
                app.send_task(name, [report], argsrepr=shown, ignore_result=True, **options)
        except BROKER_ERRORS as error:
            raise TransientError(f"Redis did not take the task: {str(error).rstrip('.')}.") from None
