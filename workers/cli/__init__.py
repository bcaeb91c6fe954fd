"""The tablesync command and its own options. `commands.py` lists the subcommands.

`--help` loads only this much, so nothing here may import the config's models, Arrow or a driver.
"""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from pipelines.common.redaction import redact
from pipelines.common.telemetry import FORMAT_VARIABLE, use_json_if_wanted
from pipelines.config import CONFIG_VARIABLE
from pipelines.errors import SyncError, UsageError
from workers.cli.commands import Subcommands
from workers.cli.output import exit_code_of, say

app = typer.Typer(
    cls=Subcommands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("tablesync"))
        raise typer.Exit


@app.callback()
def options(
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"Default: {CONFIG_VARIABLE}, else ./pipelines.json, .yaml or .yml."),
    ] = None,
    log_format: Annotated[str, typer.Option(metavar="text|json", envvar=FORMAT_VARIABLE, help="How to log.")] = "text",
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Keeps reporting tables in step with their sources."""
    if config:
        # The environment makes every process that is started from here read the same file.
        os.environ[CONFIG_VARIABLE] = str(config.absolute())
    if log_format.casefold() not in ("text", "json"):
        raise UsageError("--log-format should be text or json.")
    os.environ[FORMAT_VARIABLE] = log_format
    use_json_if_wanted()


def main() -> None:
    try:
        app(prog_name="tablesync")
    except SyncError as error:
        say(redact(str(error)))
        sys.exit(exit_code_of(error))
