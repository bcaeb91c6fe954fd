"""The commands that run the services, one or all. Each imports its service late, to keep other commands quick."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from pipelines.common.redaction import is_loopback, redact
from pipelines.common.telemetry import wants_json
from pipelines.config.loader import load_config
from pipelines.errors import SyncError, UsageError
from tasks import broker
from workers.cli.output import exit_code_of, say
from workers.startup import loading
from workers.supervisor import (
    BRIEF_LOG_VARIABLE,
    FLOWER_PORT,
    LOOPBACK,
    WEB_PORT,
    Supervisor,
    choose_ports,
    logs_briefly,
)
from workers.web.access import LOGIN as WEB_LOGIN
from workers.web.access import Access

LOGIN_VARIABLE = "FLOWER_BASIC_AUTH"
ConcurrencyOption = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Processes per worker. Default: one per core.")
]
FlowerPortOption = Annotated[int | None, typer.Option(min=1, max=65535, help=f"Default: {FLOWER_PORT}, or a free one.")]
WebPortOption = Annotated[int | None, typer.Option(min=1, max=65535, help=f"Default: {WEB_PORT}, or a free one.")]

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)


def _announce(text: str) -> None:
    (log.info if wants_json() else say)(text)


@contextmanager
def _logging_errors() -> Iterator[None]:
    """All that a service prints is its log, so the error that ends it has the log's format too."""
    try:
        yield
    except SyncError as error:
        if not wants_json():
            raise
        log.error("%s", redact(str(error)))
        raise typer.Exit(exit_code_of(error)) from None


def _celery(*arguments: str) -> None:
    from workers.celery_app import celery_app

    # Celery's banner would break a log of JSON lines.
    celery_app().start(["--quiet", *arguments] if wants_json() or logs_briefly() else list(arguments))


def _log_level() -> str:
    return "--loglevel=WARNING" if logs_briefly() else "--loglevel=INFO"


@_logging_errors()
def worker(
    concurrency: ConcurrencyOption = None,
    name: Annotated[str, typer.Option(help="Tells workers on one machine apart.")] = "celery",
) -> None:
    load_config()
    size = [f"--concurrency={concurrency}"] if concurrency else []
    _celery("worker", _log_level(), f"--hostname={name}@%h", "--without-mingle", "--without-gossip", *size)


@_logging_errors()
def beat() -> None:
    load_config()
    _celery("beat", _log_level())


@_logging_errors()
def flower(
    address: Annotated[
        str, typer.Option(envvar="FLOWER_ADDRESS", help=f"Any address but loopback needs {LOGIN_VARIABLE}.")
    ] = LOOPBACK,
    port: Annotated[int, typer.Option(envvar="FLOWER_PORT", min=1, max=65535)] = FLOWER_PORT,
) -> None:
    logins = [login.partition(":") for login in os.environ.get(LOGIN_VARIABLE, "").split(",") if login]
    if not all(user and password for user, _, password in logins):
        raise UsageError(f"{LOGIN_VARIABLE} should be user:password.")
    if not logins and not is_loopback(address):
        raise UsageError(
            f"Flower can stop workers, so on {address} it needs a login. Set {LOGIN_VARIABLE}=user:password."
        )
    # Flower warns of each question that a worker which is still starting does not answer.
    level = ["--logging=error"] if logs_briefly() else []
    _celery("flower", f"--address={address}", f"--port={port}", *level)


@_logging_errors()
def web(
    address: Annotated[str, typer.Option(help=f"Any address but loopback needs {WEB_LOGIN}.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=1, max=65535)] = WEB_PORT,
) -> None:
    access = Access.from_environment()
    if access.is_open and not is_loopback(address):
        raise UsageError(
            f"The dashboard shows rows and starts runs, so on {address} it needs a login. "
            f"Set {WEB_LOGIN}=user:password."
        )
    with loading():
        from workers.web.app import serve

    # `up` has given the address already.
    ready = f"The dashboard is at http://{address}:{port}."
    serve(address, port, access, lambda: None if logs_briefly() else _announce(ready))


@_logging_errors()
def up(
    workers: Annotated[int, typer.Option(min=1, max=64)] = 1,
    concurrency: ConcurrencyOption = None,
    flower_port: FlowerPortOption = None,
    web_port: WebPortOption = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log every task and chunk, not a line per run.")] = False,
) -> None:
    config = load_config()
    # The dashboard would refuse to start only once the other services had.
    Access.from_environment()
    if broker.is_set():
        # Each process would otherwise report a URL that cannot be read.
        broker.url()
    port, web_port = choose_ports(flower_port, web_port)
    with suppress(KeyboardInterrupt), Supervisor(config.path) as supervisor:
        supervisor.environment[BRIEF_LOG_VARIABLE] = "" if verbose else "1"
        dashboard = supervisor.start(workers=workers, concurrency=concurrency, flower_port=port, web_port=web_port)
        _announce(f"The dashboard is at {dashboard}, and Flower at http://{LOOPBACK}:{port}. Ctrl-C stops everything.")
        if not broker.is_set():
            _announce(f"To send runs to these workers: export {broker.URL_VARIABLE}={supervisor.redis_url}")
        if not any(entry.schedule for entry in config.entries.values()):
            _announce("No pipeline has a schedule, so nothing runs until you start it.")
        while True:
            supervisor.check()
            time.sleep(0.5)


def demo(
    once: Annotated[bool, typer.Option("--once", help="Stop once both kinds of load match the source.")] = False,
    flower_port: FlowerPortOption = None,
    web_port: WebPortOption = None,
) -> None:
    from workers.demo import run_demo

    run_demo(*choose_ports(flower_port, web_port), once=once)
