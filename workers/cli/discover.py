"""`tablesync discover` writes a first config, or pipelines for the tables that a config lacks."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pipelines.common.redaction import redact
from pipelines.config import CONFIG_VARIABLE
from pipelines.config.config import url_from_environment
from pipelines.config.loader import config_path
from pipelines.discovery.methods import Method
from pipelines.discovery.proposal import USUAL_DICTIONARY_SCHEMA, Discovery, DiscoveryRequest, KnownConnections
from pipelines.discovery.update import Update
from pipelines.errors import ConfigError, UsageError
from workers.cli.output import say

_REMEDY = (
    "Keep the connections in a file of their own: tablesync --config connections.json discover ... > pipelines.json"
)


def discover(
    connection: Annotated[
        str, typer.Argument(metavar="CONNECTION", help="The source's name.", show_default=False)
    ] = "",
    to: Annotated[str, typer.Option(metavar="CONNECTION", help="The destination's name.", show_default=False)] = "",
    update: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Print only the tables that this config lacks, for it to include."),
    ] = None,
    schema: Annotated[
        list[str] | None, typer.Option(metavar="S", help="The source's schema. May be repeated. Default: the login's.")
    ] = None,
    to_schema: Annotated[str | None, typer.Option(metavar="S", help="The schema for the copies.")] = None,
    table: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only these tables, such as F48*. May be repeated.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Leave these tables out.")] = None,
    jde: Annotated[bool, typer.Option("--jde", help="Convert JD Edwards dates, times, text and decimals.")] = False,
    dictionary: Annotated[
        str | None,
        typer.Option(metavar="S", help=f"The schema of F9210. Default: the source's, else {USUAL_DICTIONARY_SCHEMA}."),
    ] = None,
    views: Annotated[bool, typer.Option("--views", help="Copy views and materialized views too.")] = False,
    changes: Annotated[
        Method | None,
        typer.Option(help="How to find changes, where a table allows it. Default: a cursor or a checksum, by table."),
    ] = None,
) -> None:
    if dictionary and not jde:
        raise UsageError("--dictionary needs --jde.")
    wanted = DiscoveryRequest(
        connection, to, schema or (), to_schema, table or (), exclude or (), jde, dictionary, views, changes
    )
    text = _update(update.absolute(), wanted) if update else _first_config(wanted)
    # A config is UTF-8, whatever the terminal is.
    sys.stdout.buffer.write(text.encode())


def _first_config(wanted: DiscoveryRequest) -> str:
    if not (wanted.source and wanted.destination):
        raise UsageError("Name the source and the destination: tablesync discover CONNECTION --to CONNECTION")
    path, in_environment = config_path(), _in_environment(wanted.source, wanted.destination)
    if os.environ.get(CONFIG_VARIABLE) and not path.exists() and not in_environment:
        raise ConfigError(f"There is no config at {path}.")
    if _is_output(path) and path.stat().st_size:
        raise UsageError(f"The output would be added to {path}, which then holds two configs. {_REMEDY}")
    if _is_output(path) and not in_environment:
        raise UsageError(f"The shell emptied {path} for the output, before its connections could be read. {_REMEDY}")
    return Discovery(KnownConnections.read(path), wanted, _notify).config()


def _update(path: Path, wanted: DiscoveryRequest) -> str:
    remedy = "Send the output to a new file, and include that."
    if not path.exists():
        raise ConfigError(f"--update: there is no config at {path}.")
    if _is_output(path) and not path.stat().st_size:
        raise UsageError(f"The shell emptied {path} for the output. Restore it. {remedy}")
    update = Update(path, wanted, _notify)
    output = next(filter(_is_output, update.files), None)
    if output and output.stat().st_size:
        raise UsageError(f"The output would be added to {output}, which then holds two configs. {remedy}")
    return update.config(output)


def _notify(note: str) -> None:
    say(redact(note))


def _in_environment(*connections: str) -> bool:
    return all(map(url_from_environment, connections))


def _is_output(path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False
