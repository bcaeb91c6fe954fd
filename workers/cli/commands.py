"""Lists the subcommands, and imports one only when it is chosen. Most of a short command's time is imports."""

from collections import Counter
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from pipelines.common.names import counted
from pipelines.errors import UsageError
from workers.startup import loading

# Each has its module in this folder, and its help. It is the function of its name there, or that module's `app`.
# The list of commands shows the help's first sentence, and cuts one of more than 64 characters short.
SUBCOMMANDS = {
    "demo": ("services", "Run the whole stack on generated JD Edwards data."),
    "up": ("services", "Run beat, workers, the dashboard and Flower. Redis is private unless one is set."),
    "worker": ("services", "Run one worker."),
    "beat": ("services", "Run the scheduler."),
    "flower": ("services", "Run Flower, which shows workers and tasks."),
    "web": ("services", "Run the dashboard, with /health and /metrics."),
    "copy": ("copy", "Copy tables or a file into a database, with no config."),
    "discover": ("discover", "Print a working config for a source's tables."),
    "check": ("check", "Validate the config."),
    "plan": ("plan", "Show a run's window, parameter values, chunks and SQL."),
    "schema": ("check", "Print the config's JSON Schema, for editors."),
    "sync": ("runs", "Sync tables or groups now, parents first."),
    "backfill": ("backfill", "Load a table's history one period after another. It goes on where it stopped."),
    "verify": ("runs", "Compare tables with their sources, value by value."),
    "ingest": ("runs", "Load a feed's new files from the inbox, each exactly once."),
    "export": ("runs", "Write a table to CSV or Parquet, as one file or by month."),
    "archive": ("runs", "Turn registered files into partitioned Parquet. The originals go to the trash."),
    "status": ("status", "Show how fresh each table is, and when it is next due."),
    "history": ("status", "Show past runs, newest first."),
    "activity": ("activity", "Show who paused, cancelled or purged what, newest first."),
    "differences": ("evidence", "List the rows that the last verify or repair found to differ."),
    "rejects": ("evidence", "Show the rejected rows, newest first."),
    "audit": ("status", "Show the audit trail of one key, oldest first."),
    "health": ("status", "Check the broker, workers, beat, ledgers and tables. Exits with 1 if any is unhealthy."),
    "baseline": ("control", "Adopt a table that is already filled. It then needs no first full load."),
    "migrate": ("control", "Bring each destination's ledger up to date. A run does this by itself too."),
    "cancel": ("control", "Stop a table's runs. What was not yet published stays unpublished."),
    "retry": ("control", "Run a failed run again, continuing from its finished chunks."),
    "pause": ("control", "Stop the schedule. Runs in progress continue, and `sync` still works."),
    "resume": ("control", "Start the schedule again. One run makes up for all that were missed."),
    "files": ("files", "List the register of files, newest first."),
    "slots": ("slots", "List tablesync's replication slots in the sources."),
}
# These are what other programs call them. The nearest name in spelling would be the wrong command.
_OTHER_WORDS = {
    "help": "`tablesync --help` lists the commands",
    "version": "`tablesync --version` shows the version",
    "init": "`tablesync discover` writes a first config",
    "run": "`tablesync sync` runs a pipeline now, and `tablesync up` runs the schedule",
    "list": "`tablesync status` lists the pipelines",
    "validate": "`tablesync check` validates the config",
}


def _refuse_repeats(command: TyperCommand | TyperGroup, context: Any, arguments: list[str]) -> None:
    """The parser would keep the last value of an option and ignore the others."""
    _, _, given = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(given).items():
        if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
            remedy = "Give it once, and run the command again for each other value"
            raise UsageError(f"{option.opts[0]} is given {count} times, but takes one value. {remedy}.")


def _refuse_surplus_url(command: TyperCommand, context: Any, arguments: list[str]) -> None:
    """The parser's own error would quote it, with its password."""
    _, surplus, _ = command.make_parser(context).parse_args(list(arguments))
    if any("://" in argument for argument in surplus):
        remedy = "Put quotes around a glob, and around a name with blanks"
        raise UsageError(f"{command.name} got {counted(len(surplus), 'argument')} too many. {remedy}.")


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        _refuse_surplus_url(self, ctx, args)
        return super().parse_args(ctx, args)


class CommandGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class Subcommands(CommandGroup):
    """Holds only a name and a help text for each subcommand, until the command line chooses one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in SUBCOMMANDS.items():
            self.add_command(Command(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        if args[0] in _OTHER_WORDS:
            raise UsageError(f'There is no command "{args[0]}". {_OTHER_WORDS[args[0]]}.')
        for option in {argument.partition("=")[0] for argument in args[1:]} & {"--config", "--log-format"}:
            raise UsageError(f"{option} goes before the command: tablesync {option} ... {args[0]}")
        if args[0] in SUBCOMMANDS:
            self.add_command(load_subcommand(args[0]), args[0])
        return super().resolve_command(ctx, args)


def load_subcommand(name: str) -> Any:
    module_name, summary = SUBCOMMANDS[name]
    with loading():
        module = import_module(f"{__package__}.{module_name}")
    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    if hasattr(module, "app"):
        holder.add_typer(module.app, name=name, help=summary)
    else:
        holder.command(name, cls=Command, help=summary)(getattr(module, name))
    return typer.main.get_group(holder).commands[name]
