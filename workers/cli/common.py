"""What the commands share: their arguments, and what those ask for."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from pipelines.config.base import choose
from pipelines.config.config import Config
from pipelines.config.modes import MODES, SyncMode
from pipelines.config.parameters import parse_moment
from pipelines.errors import UsageError
from pipelines.monitoring.reports import clock
from pipelines.operations.request import Request
from workers.cli.output import say

PipelineArgument = Annotated[str, typer.Argument(metavar="TABLE", help="A pipeline's name.")]
PipelinesArgument = Annotated[list[str] | None, typer.Argument(metavar="[TABLE]...", help="Names, or globs of names.")]
AllOption = Annotated[bool, typer.Option("--all", help="Every pipeline.")]
TagOption = Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="All with this tag. Repeatable.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
ModeOption = Annotated[
    str, typer.Option("--mode", metavar="mass|incremental|deletes", help="mass, or full, loads all.")
]
MinDateOption = Annotated[str | None, typer.Option(metavar="DATE", help="Start of the window, in the source's zone.")]
MaxDateOption = Annotated[str | None, typer.Option(metavar="DATE", help='The value of "until" parameters.')]
ParamOption = Annotated[list[str] | None, typer.Option("--param", metavar="NAME=VALUE", help="A runtime parameter.")]
LimitOption = Annotated[int, typer.Option(min=1, max=1_000_000, help="The most entries to show.")]
LocalOption = Annotated[bool, typer.Option("--local", help="Run on this machine, even if a broker is set.")]
NoWaitOption = Annotated[bool, typer.Option("--no-wait", help="Return once the run is sent to the workers.")]
ConcurrencyOption = Annotated[int | None, typer.Option(min=1, max=256, help="Parallel chunks in a local run.")]


def local_time(config: Config, moment: datetime) -> str:
    return clock(moment, ZoneInfo(config.settings.timezone))


def say_if_limited(count: int, limit: int) -> None:
    if count == limit:
        say(f"These are the newest {limit:,}. --limit shows more.")


def choice(option: str, given: str, choices: Iterable[str]) -> str:
    try:
        return choose(given, tuple(choices))
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def request_from(
    pipeline: str, mode: str, min_date: str | None, max_date: str | None, params: list[str] | None, force: bool
) -> Request:
    chosen = SyncMode.MASS if mode.casefold() == "full" else MODES[choice("--mode", mode, MODES)]
    values: dict[str, str] = {}
    for param in params or ():
        name, equals, value = param.partition("=")
        if not equals:
            raise UsageError(f'--param "{param}" should be written NAME=VALUE.')
        if name in values:
            raise UsageError(f'--param "{name}" is given more than once, but takes one value.')
        values[name] = value
    start = None if min_date is None else parse_moment(min_date, "--min-date")
    end = None if max_date is None else parse_moment(max_date, "--max-date")
    return Request(pipeline, chosen, start, end, values, force=force)
