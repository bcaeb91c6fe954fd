"""`tablesync copy` copies tables or a file with no config."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pipelines.common import names
from pipelines.common.redaction import redact
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode, SyncMode
from pipelines.discovery.copy.ends import Ends, ends_of
from pipelines.discovery.copy.plan import CopyPlan, plan_copy
from pipelines.discovery.copy.request import CopyRequest
from pipelines.engines.registry import database_address
from pipelines.errors import SyncError, UsageError
from pipelines.ledger import ledger_for
from pipelines.operations.request import Request, requests_for
from workers.cli import common
from workers.cli.dispatch import DispatchOptions, dispatch
from workers.cli.output import Exit, say


def copy(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A database's URL, a connection's name or a file.")],
    destination: Annotated[str, typer.Argument(metavar="DESTINATION", help="A database's URL or a connection's name.")],
    table: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only these tables or sheets. May be repeated.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Leave these out.")] = None,
    schema: Annotated[
        list[str] | None, typer.Option(metavar="S", help="The source's schema. May be repeated. Default: the login's.")
    ] = None,
    views: Annotated[bool, typer.Option("--views", help="Copy views and materialized views too.")] = False,
    to_schema: Annotated[str | None, typer.Option(metavar="S", help="The schema for the copies.")] = None,
    to_table: Annotated[str | None, typer.Option(metavar="T", help="The name for the copy of one table.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="C,...", help="The key of one table. Default: the source's.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Then compare every value with the source.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the config that keeps the copy in step, as JSON or YAML.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace tables that this copy did not fill, and the file of --save.")
    ] = False,
    recreate: Annotated[
        bool, typer.Option("--recreate", help="Drop the tables and create them with the source's present columns.")
    ] = False,
    concurrency: common.ConcurrencyOption = None,
    as_json: common.JsonOption = False,
) -> None:
    for option, name in (("--to-schema", to_schema), ("--to-table", to_table)):
        if name is not None and (not name.strip() or "://" in name):
            raise UsageError(f"{option} needs a name.")
    columns = list(dict.fromkeys(name.strip() for listed in key or () for name in listed.split(",")))
    if "" in columns:
        raise UsageError("--key needs the names of columns, such as order_id,line.")
    request = CopyRequest(
        table or (), exclude or (), schema or (), views, to_schema, to_table, columns, force, will_sync=bool(save)
    )
    ends = ends_of(source, destination)
    if save:
        _check_file(save, ends, force)
    plan = plan_copy(ends, request, lambda note: say(redact(note)))
    _create_ledger(plan.config, ends.destination)
    say(f"Copying into {names.counted(len(plan.tables), 'table')}: {names.listing(plan.tables)}.")
    options = DispatchOptions(force_local=True, as_json=as_json, concurrency=concurrency)
    code = _run_all(plan.config, Request("", mode=SyncMode.MASS, force=force, recreates=recreate), options)
    _advise(plan, code, has_recreated=recreate)
    if save:
        _save(plan, save, force, is_copied=code == Exit.DONE)
    elif code == Exit.FAILED:
        say("If the remedy is a setting or another command, it needs a config. Pass --save FILE to get one.")
    if verify and code == Exit.DONE:
        code = _run_all(plan.config, Request("", mode=CheckMode.VERIFY), options)
    if plan.unreadable:
        raise SyncError(f"The copy lacks what cannot be read: {names.listing(plan.unreadable)}.")
    raise typer.Exit(code)


def _create_ledger(config: Config, destination: str) -> None:
    """Each run would do this, and each would report the same error."""
    try:
        ledger_for(config, destination).migrate()
    except SyncError:
        say("A copy records its runs in a ledger in DESTINATION, so that login must be allowed to create tables.")
        raise


def _run_all(config: Config, request: Request, options: DispatchOptions) -> int:
    entries = [name for name in config.synced if not config.group_of(name)]
    try:
        dispatch(config, requests_for(config, request, entries), options)
    except typer.Exit as ended:
        return ended.exit_code


def _advise(plan: CopyPlan, code: int, *, has_recreated: bool) -> None:
    """A run's own error gives the remedy for a config, and does not know what `copy` offers."""
    if code == Exit.BUSY:
        lease = plan.config.settings.lease_seconds
        say(f"Copy again once the other run has ended. One that was killed holds its table for {lease:g} s.")
    elif code == Exit.FAILED and plan.has_old_tables and not has_recreated:
        say("A table that exists keeps its column types. If they do not fit the source any more, pass --recreate.")


def _check_file(path: Path, ends: Ends, force: bool) -> None:
    """Refuses before the copy what would fail after it."""
    if ":/" in str(path):
        raise UsageError("--save needs the name of a file, such as pipelines.json.")
    databases = [database_address(ends.known.config.url(name))[3] for name in ends.known.entries]
    for used in filter(None, [ends.source, *databases]):
        with suppress(OSError):
            if Path(used).is_absolute() and (Path(used) == path.absolute() or path.samefile(used)):
                raise UsageError(f"--save {path} is one end of the copy. Choose another name for the config.")
    if path.is_dir():
        raise UsageError(f"--save {path} is a folder. Name a file, such as {path / 'pipelines.json'}.")
    if os.path.lexists(path) and not force:
        raise UsageError(
            f"--save {path} exists. Nothing was copied. Choose another name, or pass --force to replace it."
        )
    if not path.parent.is_dir():
        raise UsageError(f"--save {path}: the folder {path.parent} does not exist.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"--save {path}: this user may not write there.")


def _save(plan: CopyPlan, path: Path, force: bool, *, is_copied: bool) -> None:
    """It is saved after a failure too, since the remedy is often a setting that only a config has."""
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(plan.text_for(path))
    except OSError as error:
        raise SyncError(f"--save {path}: {error.strerror}. Run the copy again with another file.") from None
    say(f"The config is saved in {path}.")
    for need in plan.needs:
        say(need)
    purpose = "To keep the copy in step," if is_copied else "To finish the copy, fix the cause and"
    say(f"{purpose} run: tablesync --config {shlex.quote(str(path))} sync --all")
