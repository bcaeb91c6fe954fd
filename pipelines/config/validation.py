"""Rules that span several keys or pipelines. They need no database."""

import graphlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from itertools import permutations
from os.path import normpath
from pathlib import PurePath
from typing import Any

from pipelines.common import names
from pipelines.common.sql_lexer import ANY_SYNTAX, Placeholder, Sql
from pipelines.config import verify_settings
from pipelines.config.change_rules import change_errors
from pipelines.config.changes import LogChanges
from pipelines.config.config import Config, url_from_environment, url_place
from pipelines.config.groups import group_warnings
from pipelines.config.lifecycle import Area, TableFeedConfig
from pipelines.config.models import DestinationConfig, LoadConfig, PipelineConfig, ScriptConfig, TableEntry
from pipelines.config.modes import CheckMode, SyncMode
from pipelines.config.routes import route_warnings
from pipelines.config.sources import RestSourceConfig, SourceConfig
from pipelines.config.transformers import ColumnRenameConfig, DropConfig
from pipelines.config.variables import file_problems
from pipelines.errors import ConfigError

_JDE_DATE = re.compile(r"1\d\d[0-3]\d\d")
# Any value of each format will do, since only its type counts.
_SAMPLES = {"jdeJulian": 0, "jdeTime": 0, "date": date.min}


def errors(config: Config) -> Iterator[str]:
    for name, pipeline in config.pipelines.items():
        problems = [*_parameter_errors(pipeline), *_script_errors(pipeline), *_check_errors(pipeline)]
        problems += [*_purge_type_errors(pipeline), *change_errors(pipeline)]
        for mode in SyncMode:
            problems += _query_errors(pipeline, mode)
            problems += _load_errors(pipeline, pipeline.mode(mode), pipeline.destination_in(mode), f"syncModes.{mode}")
        yield from (f"pipelines.{name}.{problem}" for problem in problems)
    for name, feed in config.feeds.items():
        if isinstance(feed, TableFeedConfig):
            problems = [*_script_errors(feed), *_load_errors(feed, feed.load, feed.typed_destination, "load")]
            yield from (f"feeds.{name}.{problem}" for problem in problems)
    yield from _storage_errors(config)
    yield from _shared_purge_errors(config)
    yield from _cycle_errors(config)


def warnings(config: Config) -> Iterator[str]:
    if config.missing_destination:
        yield config.missing_destination
    for name, pipeline in config.pipelines.items():
        found = [*_schedule_warnings(pipeline), *_parameter_warnings(pipeline), *_script_warnings(config, pipeline)]
        found += _chunk_column_warnings(pipeline)
        found += [*_flag_warnings(pipeline), *_zone_warnings(config, pipeline)]
        for mode in SyncMode:
            found += _mode_warnings(pipeline, mode)
        yield from (f"pipelines.{name}.{warning}" for warning in found)
    for name, group in config.groups.items():
        yield from group_warnings(name, group)
    yield from _disabled_warnings(config)
    yield from route_warnings(config)


def unreadable_secrets(config: Config) -> Iterator[str]:
    used = [entry.source_connection for entry in config.synced.values()]
    texts = {
        url_place(name): url_from_environment(name) or config.connection(name).url or ""
        for name in (*config.connections, *used, *config.destinations)
    }
    texts |= {"storage": config.storage.model_dump_json(), "alerts": config.alerts.model_dump_json()}
    texts |= {f"{entry.section}.{name}": entry.model_dump_json() for name, entry in config.entries.items()}
    yield from file_problems(texts, config.folder)


def hook_warnings(config: Config) -> Iterator[str]:
    """Gives each problem once, at the first hook that has it."""
    places: dict[str, str] = {}
    for name, entry in config.entries.items():
        for index, hook in enumerate(config.hooks_of(name)):
            for problem in hook.lacks(config.folder):
                places.setdefault(problem, f"{entry.section}.{name}.onSuccess.{index}")
    yield from (f"{place}: {problem}. Every machine that runs hooks needs it" for problem, place in places.items())


def _disabled_warnings(config: Config) -> Iterator[str]:
    for name, entry in config.entries.items():
        place = f"{entry.section}.{name}"
        if entry.enabled and (disabled := [one for one in entry.depends_on if not config.entries[one].enabled]):
            yield (
                f"{place}.dependsOn: it runs without the disabled {names.listing(disabled)}, whose data grows old. "
                "Disable this one too, or remove the dependency"
            )
        if not entry.enabled and isinstance(entry, PipelineConfig) and isinstance(entry.changes, LogChanges):
            yield (
                f"{place}.enabled: if it has a replication slot, the source keeps its log while it is disabled. "
                "`tablesync slots` lists the slots, and `tablesync slots remove --force` drops one"
            )


def _parameter_errors(pipeline: PipelineConfig) -> Iterator[str]:
    uses = Counter(parameter.placeholder for parameter in pipeline.source.parameters.values())
    yield from (f"source.parameters: {count} parameters are named :{name}" for name, count in uses.items() if count > 1)


def _scripts_by_key(entry: TableEntry) -> dict[str, list[ScriptConfig]]:
    found = {"preScripts": entry.pre_scripts, "postScripts": entry.post_scripts}
    if isinstance(entry, PipelineConfig):
        for mode in ("mass", "incremental", "deletes"):
            own = getattr(entry.sync_modes, mode)
            found[f"syncModes.{mode}.preScripts"] = own.pre_scripts or []
            found[f"syncModes.{mode}.postScripts"] = own.post_scripts or []
    return found


def _script_errors(pipeline: TableEntry) -> Iterator[str]:
    for key, scripts in _scripts_by_key(pipeline).items():
        for index, script in enumerate(scripts):
            if script.transaction and {"COMMIT", "ROLLBACK"} & set(Sql(script.sql, ANY_SYNTAX).statement_starts):
                yield f'{key}.{index}: would end the publish transaction. Remove that, or set "transaction": false'


def _query_errors(pipeline: PipelineConfig, mode: SyncMode) -> Iterator[str]:
    place = f"syncModes.{mode}" if pipeline.mode(mode).query else "source"
    query = Sql(pipeline.query_in(mode), ANY_SYNTAX)
    if not isinstance(pipeline.source, SourceConfig):
        if pipeline.mode(mode).query or pipeline.sync_modes.deletes.query:
            yield f"syncModes: a {pipeline.source.type} source takes no query"
        if pipeline.chunking.column or pipeline.chunking.snapshot:
            yield f'chunking: a {pipeline.source.type} source takes "rows" alone'
    elif not query.tokens:
        yield f"{place}.query: is empty"
    if pipeline.table_query_in(mode):
        yield from _undeclared(pipeline, "source.where", getattr(pipeline.source, "where", None))
        yield from _undeclared(pipeline, f"syncModes.{mode}.where", pipeline.mode(mode).where)
        settings = pipeline.mode(mode)
        if mode is SyncMode.INCREMENTAL and settings.where and settings.pre_purge and not settings.purge_where:
            yield f'syncModes.{mode}.where: with prePurge, each run would delete the other rows. Set "prePurge": false'
    else:
        yield from _undeclared(pipeline, f"{place}.query", query.text)
        if pipeline.mode(mode).where:
            yield f"syncModes.{mode}.where: goes with source.table, and this mode does not read one"
    yield from _undeclared(pipeline, f"syncModes.{mode}.purgeWhere", pipeline.mode(mode).purge_where)


def _undeclared(pipeline: PipelineConfig, key: str, text: str | None) -> list[str]:
    declared = {parameter.placeholder for parameter in pipeline.source.parameters.values()}
    return [f"{key}: {name} is not in source.parameters" for name in Sql(text or "", ANY_SYNTAX).undeclared(declared)]


def _check_errors(pipeline: PipelineConfig) -> Iterator[str]:
    deletes = pipeline.sync_modes.deletes
    yield from _undeclared(pipeline, "syncModes.deletes.query", deletes.query)
    yield from _undeclared(pipeline, "syncModes.deletes.purgeWhere", deletes.purge_where)
    for name, schedule in pipeline.schedules_in(*CheckMode).items():
        if reason := verify_settings.refusal(pipeline, CheckMode(str(schedule.mode))):
            yield f"schedule.{name}: {reason.rstrip('.')}"
        if schedule.mode is CheckMode.DELETES and schedule.min_dt_offset is not None:
            yield f"schedule.{name}.minDtOffset: deletes reads every key, so it has no window"


def _flag_warnings(pipeline: PipelineConfig) -> Iterator[str]:
    if pipeline.sync_modes.deletes.flag_column:
        for mode in (mode for mode in SyncMode if pipeline.mode(mode).pre_purge):
            yield f"syncModes.{mode}.prePurge: removes the rows that deletes has flagged. Merge without it to keep them"


def _load_errors(entry: TableEntry, settings: LoadConfig, destination: DestinationConfig, key: str) -> Iterator[str]:
    mode = key.removeprefix("syncModes.")
    if destination.type == "bulkMerge" and not destination.match_columns:
        yield f'destination.matchColumns: is required, because {mode} merges. Or give {mode} the type "bulkImport"'
    if (entry.events or entry.history) and not destination.match_columns:
        yield "destination.matchColumns: is required for events and history"
    if destination.newest_by and not destination.match_columns:
        yield "destination.newestBy: needs matchColumns"
    if settings.purge_where and not settings.pre_purge:
        yield f'{key}.purgeWhere: needs "prePurge": true'
    if settings.update_when and destination.type != "bulkMerge":
        yield f"{key}.updateWhen: applies to bulkMerge, but this mode is {destination.type}"
    inserted = {column.casefold() for column in destination.insert_columns or destination.match_columns}
    if left_out := [column for column in destination.match_columns if column.casefold() not in inserted]:
        yield f"destination.insertColumns: lacks {names.listing(left_out)}, so each run would insert the rows again"


def _shared_purge_errors(config: Config) -> Iterator[str]:
    writers_by_table = defaultdict(list)
    for name, entry in config.table_entries.items():
        table = entry.destination.table
        writers_by_table[entry.destination_connection, table if '"' in table else table.casefold()].append(name)
    for writers in writers_by_table.values():
        for name in writers:
            for place, settings in _loads(config, name).items():
                if len(writers) > 1 and settings.pre_purge and not settings.purge_where:
                    others = [other for other in writers if other != name]
                    yield f"{place}: needs purgeWhere, because {names.listing(others)} fills the same table"


def _loads(config: Config, name: str) -> dict[str, LoadConfig]:
    entry = config.entries[name]
    if isinstance(entry, TableFeedConfig):
        return {f"feeds.{name}.load": entry.load}
    return {f"pipelines.{name}.syncModes.{mode}": config.pipelines[name].mode(mode) for mode in SyncMode}


def _storage_errors(config: Config) -> Iterator[str]:
    folders = {area: getattr(config.storage, area) for area in Area}
    folders = {area: PurePath(url if "://" in url else normpath(config.folder / url)) for area, url in folders.items()}
    for (one, inner), (other, outer) in permutations(folders.items(), 2):
        if inner.is_relative_to(outer) and (inner != outer or one < other):
            yield f"storage.{one}: lies within storage.{other}. Give each area a folder of its own"
    targets: dict[object, str] = {}
    for name, export in config.exports.items():
        first = targets.setdefault((export.area, export.folder or name, export.file_name), name)
        if export.file_name and first != name:
            yield f'exports.{name}.fileName: "{first}" writes the same file'


def _cycle_errors(config: Config) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter({name: entry.depends_on for name, entry in config.entries.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        yield f"{config.entries[cycle[0]].section}.{cycle[0]}.dependsOn: goes in a circle: {' -> '.join(cycle)}"


def uses_window(pipeline: PipelineConfig, mode: SyncMode) -> bool:
    used = {placeholder.name for placeholder in Sql(pipeline.query_in(mode), ANY_SYNTAX).placeholders}
    offsets = {given.placeholder for given in pipeline.source.parameters.values() if given.source == "offset"}
    return bool(offsets if isinstance(pipeline.source, RestSourceConfig) else offsets & used)


def _mode_warnings(pipeline: PipelineConfig, mode: SyncMode) -> Iterator[str]:
    settings = pipeline.mode(mode)
    windowed = pipeline.offsets_in(mode) and uses_window(pipeline, mode)
    if mode is SyncMode.INCREMENTAL and windowed and settings.pre_purge and not settings.purge_where:
        yield f"syncModes.{mode}.prePurge: each run will delete the rows that did not change within its window"


def _schedule_warnings(pipeline: PipelineConfig) -> Iterator[str]:
    for name, schedule in pipeline.schedules_in(*SyncMode).items():
        mode = SyncMode(str(schedule.mode))
        if pipeline.appends_in(mode):
            yield f"schedule.{name}: {mode} appends, so rows that are read again arrive again. Set prePurge, or merge"
    if pipeline.appends_in(SyncMode.MASS) and not pipeline.schedules_in(SyncMode.MASS):
        yield 'syncModes.mass: appends, so a second full load adds every row again. Set "prePurge": true, or merge'


def _zone_warnings(config: Config, pipeline: PipelineConfig) -> Iterator[str]:
    """No zone is more than a day from UTC, so a window that reaches back that far misses nothing."""
    connection = pipeline.source.connection
    if config.connection(connection).timezone or "timezone" in config.settings.model_fields_set:
        return
    is_short = any(offset > -timedelta(days=1) for offset in pipeline.offsets_in(SyncMode.INCREMENTAL))
    if is_short and pipeline.reads_a_database and uses_window(pipeline, SyncMode.INCREMENTAL):
        yield (
            "syncModes.incremental.minDtOffset: is under a day, and no timezone is set. If the source's dates are "
            f'local time, changes will be missed. Set connections.{connection}.timezone, to "UTC" if that is right'
        )


def _parameter_warnings(pipeline: PipelineConfig) -> Iterator[str]:
    for key, parameter in pipeline.source.parameters.items():
        if parameter.source == "static" and parameter.format:
            yield f"source.parameters.{key}.format: is ignored, since a static value is bound as it is written"
        if pipeline.schedule and parameter.source == "runtime" and parameter.value is None:
            yield f'source.parameters.{key}: scheduled runs will fail, as nobody passes it. Give it a default "value"'


def _script_warnings(config: Config, pipeline: PipelineConfig) -> Iterator[str]:
    if not _one_database(config, pipeline.source.connection, pipeline.destination_connection):
        return
    for key, scripts in _scripts_by_key(pipeline).items():
        for index, script in enumerate(scripts):
            if script.transaction and key.endswith("preScripts"):
                yield (
                    f"{key}.{index}: runs after the source was read, and source and destination are one database. "
                    'If the query needs its work, write it as {"sql": "...", "transaction": false}'
                )


def _one_database(config: Config, source: str, destination: str) -> bool:
    try:
        return source == destination or config.url(source) == config.url(destination)
    except ConfigError:
        return False


def mismatches(sql: Sql, values: Mapping[str, Any], dates: Collection[str], numbers: Collection[str]) -> Iterator[str]:
    """Reports each comparison of a date with a number. SQLite would accept it, and purge the wrong rows.

    `values` has the value of each placeholder. `dates` and `numbers` are the columns known to hold those.
    """
    for index, token in enumerate(sql.tokens):
        is_literal = bool(_JDE_DATE.fullmatch(token.text.strip("'")))
        # In a subquery, the name may be that of another table's column.
        if not (is_literal or token.kind == "placeholder") or sql.clause_of(token):
            continue
        if not Placeholder("", token, sql.key_at(index - 1), sql.key_at(index + 1)).is_compared:
            continue
        column = sql.column_beside(index)
        value = token.text.strip("'") if is_literal else values.get(token.text[1:].casefold())
        if _is_number(value) and (found := names.find(column, dates)):
            remedy = "Write a date" if is_literal else 'Use a second parameter, with "format": "date"'
            yield f'compares the date column "{found}" with {token.text}, which is a number. {remedy}'
        elif isinstance(value, date) and (found := names.find(column, numbers)):
            remedy = 'For a JD Edwards date, use a parameter with "format": "jdeJulian"'
            yield f'compares the number column "{found}" with {token.text}, which is a date. {remedy}'


def _is_number(value: Any) -> bool:
    return bool(_JDE_DATE.fullmatch(value)) if isinstance(value, str) else isinstance(value, int | Decimal)


def _purge_type_errors(pipeline: PipelineConfig) -> Iterator[str]:
    """No database is at hand, so the only known dates are the columns that a transformer turns into one."""
    dates: list[str] = []
    for step in pipeline.transformers:
        dates = list(dict.fromkeys(step.dates_after(dates)))
    values = {}
    for parameter in pipeline.source.parameters.values():
        is_formatted = parameter.format and parameter.source != "static"
        values[parameter.placeholder] = _SAMPLES[str(parameter.format)] if is_formatted else parameter.value
    for mode in ("mass", "incremental", "deletes"):
        condition = Sql(getattr(pipeline.sync_modes, mode).purge_where or "", ANY_SYNTAX)
        yield from (f"syncModes.{mode}.purgeWhere: {problem}" for problem in mismatches(condition, values, dates, ()))


def _chunk_column_warnings(pipeline: PipelineConfig) -> Iterator[str]:
    name = pipeline.chunking.column
    for step in pipeline.transformers:
        if name and isinstance(step, ColumnRenameConfig):
            name = step.renamed(name)
        elif name and isinstance(step, DropConfig) and names.find(name, step.columns):
            yield (
                f'chunking.column: "{pipeline.chunking.column}" is dropped, but its values at the chunk boundaries '
                "are stored in the destination's ledger. If they are secret, choose another column"
            )
            return
