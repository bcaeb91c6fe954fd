"""The commands that change what a ledger holds: `baseline`, `migrate`, `cancel`, `retry`, `pause` and `resume`."""

from typing import Annotated

import typer

from pipelines.config.loader import load_config
from pipelines.config.parameters import parse_moment
from pipelines.errors import TransientError
from pipelines.ledger import Ledger, ledger_for
from pipelines.ledger.migrations import VERSION
from pipelines.monitoring.groups import whole_group
from pipelines.monitoring.reports import kind_of, run_report
from pipelines.operations.retry import retry_of_run, what_to_retry
from pipelines.operations.sync.baseline import baseline as adopt_table
from pipelines.runs import control
from workers.cli import common
from workers.cli.dispatch import DispatchOptions, Fleet, dispatch, see_through
from workers.cli.output import say, show, show_json
from workers.cli.selection import select


def baseline(
    pipeline: common.PipelineArgument,
    at: Annotated[str, typer.Option(metavar="DATE", help="Up to when the table is complete, in the source's zone.")],
) -> None:
    config = load_config()
    pipeline = config.entry(pipeline) if config.entry(pipeline) in config.feeds else config.entry_for(pipeline)
    watermark = adopt_table(config, pipeline, parse_moment(at, "--at"))
    adopted = whole_group(config, pipeline) if pipeline in config.groups else pipeline
    show(f"{adopted}: the next incremental starts from the watermark {watermark.isoformat(' ')}.")


def migrate(
    sql: Annotated[bool, typer.Option("--sql", help="Print the DDL for a DBA, and change nothing.")] = False,
) -> None:
    config = load_config()
    for connection in config.destinations:
        ledger = ledger_for(config, connection)
        if sql:
            start = _known_version(ledger)
            print(f"-- {connection}: ledger format {start} to {VERSION}\n\n{ledger.migration_sql(start)}")
        else:
            changed = ledger.migrate() < VERSION
            show(f"{connection}: the ledger {'is now at' if changed else 'was already at'} format {VERSION}.")


def _known_version(ledger: Ledger) -> int:
    try:
        return ledger.version()
    except TransientError as error:
        say(f"{error} So this is the DDL for a database that has no ledger yet.")
        return 0


def cancel(pipeline: common.PipelineArgument, as_json: common.JsonOption = False) -> None:
    config = load_config()
    pipeline = config.entry(pipeline)
    stopped = control.cancel(config, pipeline)
    if any(run.is_group for run in stopped):
        say(f"{whole_group(config, pipeline)} is stopped.")
    for run in stopped:
        if as_json:
            show_json(run_report(run))
        else:
            show(f"{run.error} ({kind_of(run)} run {run.id})")
    if control.give_up_backfill(config, pipeline):
        say(f"{pipeline}: its failed backfill is given up. The periods that it loaded stay.")
    elif not stopped:
        say(f"{pipeline} has no run to cancel.")


def retry(
    pipeline: common.PipelineArgument,
    run: Annotated[str | None, typer.Option(metavar="ID", help="The run to retry. Default: the failed load.")] = None,
    local: common.LocalOption = False,
    no_wait: common.NoWaitOption = False,
    as_json: common.JsonOption = False,
) -> None:
    config = load_config()
    options = DispatchOptions(local, no_wait, as_json)
    options.check()
    pipeline = config.entry(pipeline)
    if run is None:
        request = what_to_retry(config, pipeline, local=options.local)
    else:
        request = retry_of_run(config, pipeline, run, local=options.local)
    if isinstance(request, list):
        see_through(config, request, options, None if options.local else Fleet(config))
    if request.table in config.groups:
        say(f"{whole_group(config, pipeline)} is read again.")
    dispatch(config, [request], options)


def pause(
    pipelines: common.PipelinesArgument = None, everything: common.AllOption = False, tags: common.TagOption = None
) -> None:
    _set_paused(pipelines, tags, everything, paused=True)


def resume(
    pipelines: common.PipelinesArgument = None, everything: common.AllOption = False, tags: common.TagOption = None
) -> None:
    _set_paused(pipelines, tags, everything, paused=False)


def _set_paused(pipelines: list[str] | None, tags: list[str] | None, everything: bool, *, paused: bool) -> None:
    config = load_config()
    first_of_each_group: dict[str, str] = {}
    for name in select(config, pipelines, tags, everything, None):
        first_of_each_group.setdefault(config.group_of(name) or name, name)
    for name in first_of_each_group.values():
        control.set_paused(config, name, paused)
        show(f"{whole_group(config, name)} is {'paused' if paused else 'resumed'}.")
