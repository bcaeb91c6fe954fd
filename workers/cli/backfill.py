"""The command `backfill`."""

from datetime import date, time
from typing import Annotated

import typer

from pipelines.common.names import counted
from pipelines.config.loader import load_config
from pipelines.config.parameters import parse_moment
from pipelines.errors import UsageError
from pipelines.ledger.backfill import Backfill, PeriodLength
from pipelines.monitoring.backfill import BackfillStatus
from pipelines.operations.sync.backfill.start import BackfillRunningError, start_backfill
from workers.cli import common
from workers.cli.dispatch import DispatchOptions, Fleet, dispatch, see_through
from workers.cli.output import say, show_json


def backfill(
    pipeline: common.PipelineArgument,
    start: Annotated[str, typer.Option("--from", metavar="DATE", help="The first day, in the source's zone.")],
    end: Annotated[str, typer.Option("--to", metavar="DATE", help="The first day that is left out.")],
    step: Annotated[str, typer.Option(metavar="|".join(PeriodLength), help="The length of a period.")],
    reload: Annotated[bool, typer.Option("--reload", help="Also load the periods that are loaded already.")] = False,
    local: common.LocalOption = False,
    no_wait: common.NoWaitOption = False,
    concurrency: common.ConcurrencyOption = None,
    as_json: common.JsonOption = False,
) -> None:
    config, options = load_config(), DispatchOptions(local, no_wait, as_json, concurrency)
    name, length = config.entry(pipeline), PeriodLength(common.choice("--step", step, PeriodLength))
    asked = Backfill(_day(start, "--from"), _day(end, "--to"), length)
    options.check()
    # A backfill that is recorded narrows the schedule's runs, so Redis must answer first.
    fleet = None if options.local else Fleet(config)
    try:
        started = start_backfill(config, name, asked, local=options.local, reload=reload)
    except BackfillRunningError as busy:
        if reload or options.local or busy.run.is_local or busy.backfill.command(name) != asked.command(name):
            raise
        say(f"{name}: {BackfillStatus(name, busy.backfill, is_running=True).text}")
        see_through(config, [busy.run], options, fleet)
    for note in started.notes:
        say(f"{name}: warning: {note}")
    say(f"{name}: {_opening(name, started.backfill)}")
    if started.request:
        dispatch(config, [started.request], options)
    if as_json:
        show_json({"table": name, "backfill": BackfillStatus(name, started.backfill, is_running=False).report()})


def _day(given: str, option: str) -> date:
    moment = parse_moment(given, option)
    if moment.time() != time() or moment.tzinfo:
        raise UsageError(
            f'{option}: "{given}" has a time or a zone, but periods are whole days. Write {moment.date()}.'
        )
    return moment.date()


def _opening(name: str, backfill: Backfill) -> str:
    periods = f"{counted(len(backfill.periods), 'period')} from {backfill.start} to {backfill.end}"
    if backfill.is_finished:
        lacks = f" The table stays incomplete. {backfill.lacks} {backfill.remedy(name)}" if backfill.lacks else ""
        return f"Nothing is left to load of {periods}. Pass --reload to load them again.{lacks}"
    if backfill.periods_done:
        return f"Going on with {periods}: {backfill.periods_done:,} loaded already, {len(backfill.pending):,} to go."
    first_load = " Until the table is complete, a schedule loads only recent rows." if backfill.is_first_load else ""
    return f"Loading {periods}.{first_load}"
