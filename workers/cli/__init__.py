"""The tablesync command."""

import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from pipelines.config.loading import CONFIG_VARIABLE
from pipelines.errors import SyncError, TableBusyError, UsageError
from pipelines.redaction import redact
from workers.cli import auditing, checking, control, discovering, files, lifecycle, reporting, services, syncing
from workers.cli.common import Exit, say

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    *(services.demo, services.up, services.worker, services.beat, services.flower),
    *(discovering.discover, checking.check, checking.plan, checking.schema, syncing.sync, syncing.verify),
    *(lifecycle.ingest, lifecycle.export, lifecycle.archive),
    *(reporting.status, reporting.history, reporting.rejects, auditing.audit),
    *(control.baseline, control.migrate, control.cancel, syncing.retry, control.pause, control.resume),
):
    app.command()(_command)
app.add_typer(files.app, name="files")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("tablesync"))
        raise typer.Exit


@app.callback()
def options(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Default: {CONFIG_VARIABLE}, else ./pipelines.json.")
    ] = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Keeps reporting tables in step with their sources."""
    if config:
        # Through the environment, so that every process started from here reads the same file.
        os.environ[CONFIG_VARIABLE] = str(config.absolute())


def main() -> None:
    try:
        app(prog_name="tablesync")
    except SyncError as error:
        say(redact(str(error)))
        sys.exit(
            Exit.BUSY
            if isinstance(error, TableBusyError)
            else Exit.USAGE
            if isinstance(error, UsageError)
            else Exit.FAILED
        )
