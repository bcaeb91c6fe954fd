"""`tablesync files` lists the register of files, and its subcommands maintain it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import typer

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.config.lifecycle import FILE_NAME, Area
from pipelines.config.loader import load_config
from pipelines.config.parameters import in_zone, parse_moment
from pipelines.errors import SyncError, TableBusyError, UsageError
from pipelines.ledger.files import LOADED, SET_ASIDE, File, FileStatus
from pipelines.operations.register import listing, lookup, maintenance
from pipelines.operations.register.listing import Filter, file_report, find_files
from pipelines.operations.register.maintenance import STATUSES_FOR, due_for_purge
from pipelines.operations.register.waiting import waiting_files
from workers.cli import common
from workers.cli.commands import Command, CommandGroup
from workers.cli.output import Exit, say, show, show_json
from workers.cli.tables import show_table

app = typer.Typer(cls=CommandGroup, rich_markup_mode=None)
FilesArgument = Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="Ids, names or patterns.")]
ProcessOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only the files of this feed or export.")]


def _process(config: Config, given: str) -> str:
    """Accepts the name of a config entry, of an entry's process, or of a process that the config does not know."""
    if entry := names.find(given, config.entries):
        return config.process(entry)
    known = {config.process(name) for name in config.entries if name not in config.synced}
    return names.find(given, known) or given


@app.callback(invoke_without_command=True)
def files(
    context: typer.Context,
    process: ProcessOption = None,
    statuses: Annotated[
        list[str] | None, typer.Option("--status", metavar="STATUS", help="Such as FAILED. Repeat it for several.")
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="PATTERN", help="A file's id, name or a pattern.")] = None,
    search: Annotated[str, typer.Option(metavar="TEXT", help="Parts of a name or a path, an id or a checksum.")] = "",
    run: Annotated[str | None, typer.Option(metavar="ID", help="The run, as a lineage column has it.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="Only files received since then.")] = None,
    limit: common.LimitOption = 1000,
    as_json: common.JsonOption = False,
) -> None:
    if context.invoked_subcommand:
        if process or statuses or name or search or run or since or as_json:
            raise UsageError(f"Put the options after `files {context.invoked_subcommand}`.")
        return
    config = load_config()
    chosen = [common.choice("--status", status, FileStatus) for status in statuses or ()]
    start = in_zone(parse_moment(since, "--since"), config.settings.timezone) if since else None
    process = process and _process(config, process)
    found = find_files(config, Filter([name] if name else [], process, chosen, run, start, search), limit)
    _show(config, found, as_json)
    common.say_if_limited(len(found), limit)


def _row(config: Config, file: File) -> list[str | int]:
    received = common.local_time(config, file.received_at)
    rows = "-" if file.row_count is None else file.row_count
    run_id = (file.run_id or "-")[:8]
    return [file.id, received, file.process, file.name, file.status, file.area or "-", file.size, rows, run_id]


def _show(config: Config, found: Sequence[File], as_json: bool) -> None:
    if as_json:
        for file in found:
            show_json(file_report(file))
    elif not found:
        say("There are no such files.")
    else:
        received = f"Received ({config.settings.timezone})"
        headers = ["Id", received, "Process", "Name", "Status", "Area", "Bytes", "Rows", "Run"]
        show_table(headers, [_row(config, file) for file in found])
        if reasons := [f"{file.id}  {file.reason}" for file in found if file.reason]:
            show("\n" + "\n".join(reasons))


@app.command("show", cls=Command)
def show_file(
    file_id: Annotated[str, typer.Argument(metavar="ID", help="The id that `tablesync files` shows.")],
    as_json: common.JsonOption = False,
) -> None:
    """Show one file: its place, its timeline, its runs and the files that it is related to."""
    config = load_config()
    ledger, file = lookup.find_file(config, file_id)
    with ledger.reading() as tx:
        history = lookup.history_of(tx, file)
    if as_json:
        run_ids = [*history.pruned_run_ids, *(run.id for run in history.runs)]
        related = [{"relation": words, "fileId": other.id} for words, other in history.related]
        show_json(file_report(file) | {"runIds": run_ids, "related": related})
        return
    lines = [f"{file.label} of {file.process} is {file.status}. {lookup.meaning_of(config, file)}", file.reason]
    lines.append(f"It is at {lookup.address_of(config, str(file.area), file.path)}." if file.path else "It is gone.")
    lines.append(f"It has {names.counted(file.size, 'byte')}, and the SHA-256 {file.checksum}.")
    lines += [f"{words} {other.label}." for words, other in history.related]
    lines += [f"Archived into archive/{part['path']}." for part in file.details.get("archives", ())]
    lines += [f"Run {run_id} has been pruned." for run_id in history.pruned_run_ids]
    lines += [f"Run {run.id}: {run.mode} of {run.pipeline}, {run.status}." for run in history.runs]
    show("\n".join(filter(None, lines)) + "\n")
    steps = [[common.local_time(config, moment), step] for moment, step in history.timeline]
    show_table([f"Time ({config.settings.timezone})", "Step"], steps)


@app.command(cls=Command)
def waiting(process: ProcessOption = None, as_json: common.JsonOption = False) -> None:
    """List the files in the inbox that are not registered yet, and why each waits."""
    config = load_config()
    found = [file for file in waiting_files(config) if file.matches(process and _process(config, process), "")]
    if as_json:
        for file in found:
            show_json({"path": file.path, "process": file.feed, "size": file.size, "reason": file.reason})
    elif found:
        rows: list[list[str | int]] = [[file.path, file.feed or "-", file.size, file.reason] for file in found]
        show_table(["Path", "Feed", "Bytes", "Why it waits"], rows)
    else:
        say("No unregistered file waits in the inbox.")


@app.command(cls=Command)
def register(
    process: Annotated[str, typer.Argument(metavar="PROCESS", help="A feed, an export or a name of your own.")],
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or patterns within the area.")],
    in_archive: Annotated[bool, typer.Option("--archive", help="They are in the archive, not in data.")] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Register files that are already in the data area, as INGESTED, or in the archive, as ARCHIVED."""
    config = load_config()
    if not re.fullmatch(FILE_NAME, process):
        raise UsageError(f'The process name "{process}" may hold only letters, digits, blanks and . + - _')
    area = Area.ARCHIVE if in_archive else Area.DATA
    found = maintenance.register(config, _process(config, process), area, paths)
    if found:
        _show(config, found, as_json)
    else:
        say("They are all registered already.")


@app.command(cls=Command)
def orphans(as_json: common.JsonOption = False) -> None:
    """Report files that the register lacks, and registered files that are missing. Exits with 1 if there are any."""
    found = listing.orphans(load_config())
    for orphan in found:
        if as_json:
            file_id = orphan.file and orphan.file.id
            show_json({"problem": orphan.problem, "area": orphan.area, "path": orphan.path, "fileId": file_id})
        else:
            show(f"{orphan.problem:<12}  {orphan.area}/{orphan.path}")
    if not found:
        say("Every file is accounted for.")
    raise typer.Exit(Exit.FAILED if found else Exit.DONE)


def _chosen_files(config: Config, given: list[str] | None, process: str | None, statuses: Sequence[str]) -> list[File]:
    wanted = Filter(given or (), process and _process(config, process), statuses)
    found = [file for file in find_files(config, wanted) if file.area]
    for name in given or ():
        if not any(map(Filter([name]).takes, found)):
            superseded = find_files(config, replace(wanted, names=[name], statuses=[FileStatus.SUPERSEDED]), 1)
            hint = "".join(f" {file.name} is superseded: {file.reason}" for file in superseded)
            raise UsageError(f'No file that is {" or ".join(statuses)} matches "{name}".{hint}')
    return found


def _apply(config: Config, found: Sequence[File], action: Callable[[Config, File], File], as_json: bool) -> None:
    done = []
    for file in found:
        try:
            done.append(action(config, file))
        except TableBusyError:
            raise
        except SyncError as error:
            say(str(error))
    if done or not found:
        _show(config, done, as_json)
    raise typer.Exit(Exit.DONE if len(done) == len(found) else Exit.FAILED)


def _require_choice(*choices: object) -> None:
    if not any(choices):
        raise UsageError("Name the files, or choose them with an option such as --process.")


@app.command(cls=Command)
def restore(given: FilesArgument = None, process: ProcessOption = None, as_json: common.JsonOption = False) -> None:
    """Bring archived files back from the trash to the data area."""
    _require_choice(given, process)
    config = load_config()
    found = _chosen_files(config, given, process, STATUSES_FOR["restore"])
    _apply(config, found, maintenance.restore, as_json)


@app.command(cls=Command)
def purge(
    given: FilesArgument = None,
    process: ProcessOption = None,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, max=36500, help="Only files this long in the trash.")
    ] = None,
    set_aside: Annotated[
        bool, typer.Option("--set-aside", help="Purge the files that were set aside instead.")
    ] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Delete files from the trash for good, if their archive is intact."""
    _require_choice(given, process, older_than is not None)
    config = load_config()
    found = _chosen_files(config, given, process, SET_ASIDE if set_aside else [FileStatus.ARCHIVED_AND_TRASHED])
    if older_than:
        found = due_for_purge(found, older_than, datetime.now(UTC))
    _apply(config, found, maintenance.purge, as_json)


@app.command(cls=Command)
def retry(given: FilesArgument = None, process: ProcessOption = None, as_json: common.JsonOption = False) -> None:
    """Make the next ingest try failed files again."""
    _require_choice(given, process)
    config = load_config()
    _apply(config, _chosen_files(config, given, process, STATUSES_FOR["retry"]), maintenance.requeue, as_json)


@app.command(cls=Command)
def supersede(
    given: Annotated[list[str], typer.Argument(metavar="FILE...", help="Ids, names or patterns of failed files.")],
    by: Annotated[str, typer.Option(metavar="FILE", help="The id or name of the loaded file that corrects them.")],
    process: ProcessOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Say that a loaded file is the correction of failed ones, which are then never loaded."""
    config = load_config()
    failed = _chosen_files(config, given, process, STATUSES_FOR["supersede"])
    corrections = find_files(config, Filter([by], failed[0].process, LOADED))
    if not corrections:
        raise UsageError(f'No loaded file of {failed[0].process} matches "{by}". Ingest the correction first.')
    if len(corrections) > 1:
        raise UsageError(f'"{by}" matches {len(corrections):,} loaded files. Give the id that `tablesync files` shows.')
    _apply(config, failed, partial(maintenance.supersede, correction=corrections[0]), as_json)


@app.command(cls=Command)
def skip(
    given: Annotated[list[str], typer.Argument(metavar="FILE...", help="Ids, names or patterns.")],
    process: ProcessOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Give up files that have failed or are waiting. They go to the trash, and are never loaded."""
    config = load_config()
    found = _chosen_files(config, given, process, STATUSES_FOR["skip"])
    for name in given:
        if len({file.status == FileStatus.FAILED for file in found if Filter([name]).takes(file)}) > 1:
            raise UsageError(
                f'"{name}" matches both failed and waiting files. Give the ids that `tablesync files` shows.'
            )
    _apply(config, found, maintenance.skip, as_json)
