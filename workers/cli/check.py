"""The commands that look at the config and write nothing: `check` and `schema`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Annotated

import typer

from pipelines.common.names import counted, listing
from pipelines.config import validation
from pipelines.config.config import Config
from pipelines.config.json_schema import json_schema
from pipelines.config.lifecycle import Area, ExportConfig, Feed
from pipelines.config.loader import load_config
from pipelines.config.modes import SyncMode
from pipelines.config.routes import unset_alert_variables
from pipelines.engines.destination import Finding
from pipelines.engines.registry import engine_for
from pipelines.errors import ConfigError, SyncError
from pipelines.files import storage
from pipelines.operations.export.selection import Selection
from pipelines.operations.ingest.inbox import belongs
from pipelines.operations.preview import reset_warning, review_changes, review_destination, try_checks, try_load
from pipelines.operations.register.maintenance import DRAFTS
from pipelines.operations.review import review_group, table_warnings
from pipelines.operations.sync.sources import template_table
from pipelines.runs.owners import ledger_of
from workers.cli import common
from workers.cli.output import Exit, say, show, show_json


def check(
    connect: Annotated[bool, typer.Option("--connect", help="Also test connections, queries and columns.")] = False,
    as_json: common.JsonOption = False,
) -> None:
    try:
        config = load_config()
    except ConfigError as error:
        if as_json:
            for problem in error.located or [str(error)]:
                show_json({"level": "error", "message": problem})
        raise
    failed = False
    for level, message in _findings(config, connect):
        failed |= level == "error"
        if as_json:
            show_json({"level": level, "message": message})
        elif level == "ok":
            show(message)
        else:
            say(f"{level}: {message}")
    raise typer.Exit(Exit.USAGE if failed else Exit.DONE)


def _findings(config: Config, connect: bool) -> Iterator[tuple[str, str]]:
    yield from (("warning", warning) for warning in validation.warnings(config))
    # A config is also checked where its secrets are not mounted, such as in CI.
    yield from (("error" if connect else "warning", problem) for problem in validation.unreadable_secrets(config))
    yield "ok", f"{config.path.name} is valid: {_contents(config)}."
    if not connect:
        return
    yield from (("warning", warning) for warning in unset_alert_variables(config))
    yield from (("warning", warning) for warning in validation.hook_warnings(config))
    for connection in config.destinations:
        label = config.label(connection)
        yield from ((level, f"{label}: {message}") for level, message in review_destination(config, connection))
    for name in [name for name in config.entries if name not in config.synced]:
        try:
            yield "ok", f"{name}: {_try_file_entry(config, name)}"
        except SyncError as error:
            yield "error", f"{name}: {error}"
    for group in config.groups:
        yield from ((level, f"{group}: {message}") for level, message in review_group(config, group))
    yield from _pipeline_findings(config)
    for name in [name for name in config.entries if name not in config.pipelines]:
        try:
            try_checks(config, name)
        except SyncError as error:
            yield "error", f"{name}: {error}"


def _pipeline_findings(config: Config) -> Iterator[tuple[str, str]]:
    """A connection that fails is not tried for each pipeline, which would be slow, and could lock its login."""
    reported: dict[str, set[tuple[str, str]]] = {}
    untested: dict[str, list[str]] = {}
    for name, pipeline in config.pipelines.items():
        used = [pipeline.source_connection] if pipeline.reads_a_database else []
        used.append(pipeline.destination_connection)
        if failed := [connection for connection in used if connection in untested]:
            untested[failed[0]].append(name)
            continue
        full_load = _try_mode(config, name, SyncMode.MASS)
        if failed := [connection for connection in used if _is_the_cause(config, connection, *full_load[0])]:
            untested[failed[0]] = []
            yield "error", f"{name}: {full_load[0][1]}"
            continue
        results = {SyncMode.MASS: full_load, SyncMode.INCREMENTAL: _try_mode(config, name, SyncMode.INCREMENTAL)}
        findings = dict.fromkeys(finding for findings in results.values() for finding in findings)
        reported[name] = set(findings)
        for level, message in findings:
            modes = [mode for mode in SyncMode if (level, message) in results[mode]]
            yield level, f"{name}: {message}" if len(modes) > 1 else f"{name} ({modes[0]}): {message}"
    for connection, names in untested.items():
        if names:
            yield "error", f"{config.label(connection)}: until it works, {listing(names)} cannot be tested."
    yield from _change_findings(config, reported)


def _is_the_cause(config: Config, connection: str, level: str, message: str) -> bool:
    """It is, if a request that has nothing to do with the pipeline fails in the same words."""
    try:
        if level == "error":
            engine_for(config, connection).tables_named("tablesync")
    except SyncError as error:
        return str(error) == message
    return False


def _change_findings(config: Config, reported: Mapping[str, set[tuple[str, str]]]) -> Iterator[tuple[str, str]]:
    """What several pipelines need of one source is given once, after their names."""
    needed_by: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for names, findings in review_changes(config, reported):
        first = config.pipelines[names[0]]
        source, method = first.source_connection, first.changes and first.changes.type
        for finding in dict.fromkeys(findings or [Finding("ok", f"{source} has what {method} needs.")]):
            if finding not in reported[names[0]]:
                needed_by[source, *finding] += names
    for (_, level, message), names in needed_by.items():
        yield level, f"{names[0] if len(names) == 1 else listing(names)}: {message}"


def _contents(config: Config) -> str:
    counts = Counter(entry.section.removesuffix("s") for entry in config.entries.values()) or {"pipeline": 0}
    return ", ".join(counted(count, kind) for kind, count in counts.items())


def _try_file_entry(config: Config, name: str) -> str:
    """Opens the table or the storage area that a feed, an export or an archive uses, and says what it found."""
    entry = config.entries[name]
    if isinstance(entry, ExportConfig):
        with closing(Selection(config, name, entry, lambda _: None).rows(None, undated=bool(entry.date))) as source:
            return f"{entry.table} gives {counted(len(source.columns()), 'column')}."
    with ledger_of(config, name).reading() as tx:
        template_table(tx, getattr(entry, "template", None))
    if isinstance(entry, Feed):
        inbox = storage.area(config, Area.INBOX)
        if inbox.lacks_folder():
            return f"the inbox {inbox} does not exist."
        waiting = [path for path in inbox.files(pattern=entry.pattern) if belongs(entry, path)]
        return f"the inbox has {counted(len(waiting), 'file')} for it."
    (storage.area(config, Area.ARCHIVE) / DRAFTS).files()
    return f"it writes to {storage.area(config, Area.ARCHIVE)}."


def _try_mode(config: Config, pipeline: str, mode: SyncMode) -> list[tuple[str, str]]:
    try:
        tried = try_load(config, pipeline, mode)
        warnings = [*tried.schema_warnings, *reset_warning(tried), *table_warnings(config, pipeline, mode, tried)]
    except SyncError as error:
        return [("error", str(error))]
    table, columns = tried.mapping.table, counted(len(tried.mapping.placements), "column")
    message = f"{table} will be created with {columns}." if tried.mapping.creates else f"{table} takes its {columns}."
    return [("ok", message), *(("warning", warning) for warning in warnings)]


def schema() -> None:
    print(json.dumps(json_schema(), indent=2))
