"""What a user or a schedule can ask for, and the checks that refuse a request before any connection is opened."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any, TypeVar, cast

from pipelines.common import codec, names
from pipelines.config import parameters, verify_settings
from pipelines.config.changes import CursorChanges
from pipelines.config.config import Config
from pipelines.config.groups import GroupConfig
from pipelines.config.lifecycle import ExportConfig, TableFeedConfig
from pipelines.config.models import Entry, PipelineConfig
from pipelines.config.modes import CheckMode, FileMode, Mode, SyncMode
from pipelines.config.records import RecordFeedConfig
from pipelines.config.sources import ParameterConfig
from pipelines.errors import UsageError
from pipelines.ledger.runs import Run
from pipelines.runs.hooks import WANTED, wanted_hooks
from pipelines.runs.request import Cause, RunRequest, RunSpec

AnyEntry = TypeVar("AnyEntry", bound=Entry)
_ENTRIES_KEPT = 1024


class Step(StrEnum):
    FETCH = "fetch"
    VALIDATE = "validate"
    LOAD = "load"
    EXPORT = "export"


@dataclass(frozen=True)
class CatchUp:
    """An incremental run that reads what a full load would, and neither purges nor duplicates."""

    reason: str
    # It goes by key even if the incremental appends, because the table may have some of the rows.
    merges: bool


@dataclass(frozen=True)
class Request(RunRequest):
    mode: Mode = SyncMode.INCREMENTAL
    min_date: datetime | None = None
    max_date: datetime | None = None
    params: dict[str, Any] = field(default_factory=dict)
    # An ingest takes these steps.
    steps: tuple[Step, ...] = tuple(Step)
    # An ingest has one run for each file, and a backfill for each period. This is true of all but the first.
    follows: bool = False
    # A feed loads only these record types, and a group replays only these members. If none is named, it is all.
    only: tuple[str, ...] = ()
    # The run's plan sets this. Nobody asks for it.
    catch_up: CatchUp | None = None
    # The plan sets this too, with `min_date`. The run reads only recent rows, and a backfill brings the others.
    beside_backfill: bool = False
    # The run is that of a member, within a run of this group.
    group: str | None = None
    # The publish drops the table, and creates it with the columns that the source has today.
    recreates: bool = False

    @property
    def is_narrowed(self) -> bool:
        return bool(self.min_date or self.max_date or self.params or self.cause in (Cause.REPLAY, Cause.BACKFILL))


def moves_files(run: Run | RunSpec) -> bool:
    return run.mode in list(FileMode)


def stored_entry(run: Run | RunSpec, model: type[AnyEntry]) -> AnyEntry:
    """Gives the run's entry of the config, as it was when the run was requested."""
    return cast(AnyEntry, _validated(model, codec.dumps(run.request["entry" if moves_files(run) else "pipeline"])))


@lru_cache(maxsize=_ENTRIES_KEPT)
def _validated(model: type[Entry], stored: str) -> Entry:
    """Every job of every run of a pipeline needs the same entry, and entries are frozen."""
    return model.model_validate(codec.loads(stored))


def spec_for(config: Config, request: Request) -> RunSpec:
    """Raises UsageError for a request that cannot work."""
    name, entry = request.table, config.entries[request.table]
    if isinstance(entry, PipelineConfig):
        # A backfill was checked when it was started. Neither its periods nor the runs beside it purge.
        if not (request.cause is Cause.BACKFILL or request.beside_backfill):
            _check_pipeline_request(config, request, entry)
    elif isinstance(entry, GroupConfig):
        _check_group_request(config, request)
    else:
        request = _file_request(request, entry)
    return unchecked_spec(config, name, request)


def unchecked_spec(config: Config, name: str, request: Request) -> RunSpec:
    spec = _spec_without_hooks(config, name, request)
    # A member's hooks are fired by its group's run.
    if request.group or request.mode is CheckMode.VERIFY:
        return spec
    is_fix = isinstance(request.mode, CheckMode) or request.cause is Cause.REPLAY
    wanted = wanted_hooks(config, name, only_if_changed=is_fix)
    return replace(spec, request=spec.request | {WANTED: wanted}) if wanted else spec


def _spec_without_hooks(config: Config, name: str, request: Request) -> RunSpec:
    entry = config.entries[name]
    stored = entry.model_dump(by_alias=True, exclude_unset=True, exclude={"tags", "owner", "enabled", "on_success"})
    if isinstance(entry, PipelineConfig):
        return RunSpec(name, request.mode, {"request": asdict(request), "pipeline": stored})
    if isinstance(entry, GroupConfig):
        members = tuple(unchecked_spec(config, one.table, one) for one in member_requests(config, request))
        document: dict[str, Any] = {
            "request": asdict(request),
            "operation": "group",
            "group": stored,
            "members": [member.pipeline for member in members],
            "connections": (entry.source_connection, entry.destination_connection),
        }
        return RunSpec(name, request.mode, document, members)
    mode = FileMode(entry.command)
    document = {
        "request": asdict(replace(request, mode=mode)),
        "entry": stored,
        "process": config.process(name),
        "connections": (entry.source_connection, config.ledger_connection(name)),
    }
    return RunSpec(name, mode, document)


def requests_for(config: Config, given: Request, entries: Sequence[str]) -> list[Request]:
    """Gives each pipeline or group the dates and parameters that it takes. One that none takes is an error."""
    requests = [_with_what_it_takes(config, given, name) for name in entries]
    taken = {name for request in requests for name in request.params}
    unused = replace(
        given,
        min_date=None if any(request.min_date for request in requests) else given.min_date,
        max_date=None if any(request.max_date for request in requests) else given.max_date,
        params={name: value for name, value in given.params.items() if name not in taken},
    )
    # Unused arguments are sent to the first pipeline, which refuses them and says why.
    return [replace(unused, table=entries[0])] if unused.is_narrowed and entries else requests


def _dates_taken(pipeline: PipelineConfig, mode: Mode) -> set[str]:
    """Gives "offset" for --min-date and "until" for --max-date. Only the plan knows for sure if a cursor is a date."""
    changes = pipeline.changes
    if isinstance(changes, CursorChanges) and isinstance(mode, SyncMode) and not isinstance(changes.lookback, int):
        return {"offset", "until"}
    return {parameter.source for parameter in pipeline.source.parameters.values()}


def _with_what_it_takes(config: Config, given: Request, name: str) -> Request:
    pipelines = [config.pipelines[one] for one in config.members_of(name) or [name]]
    declared = [pipeline.source.parameters for pipeline in pipelines]
    sources = {source for pipeline in pipelines for source in _dates_taken(pipeline, given.mode)}

    def takes(of_pipeline: Mapping[str, ParameterConfig], key: str) -> bool:
        try:
            return bool(parameters.by_placeholder(of_pipeline, {key: ""}))
        except UsageError:
            return False

    return replace(
        given,
        table=name,
        min_date=given.min_date if "offset" in sources else None,
        max_date=given.max_date if "until" in sources else None,
        params={key: value for key, value in given.params.items() if any(takes(one, key) for one in declared)},
    )


def member_requests(config: Config, request: Request) -> list[Request]:
    """A member without a key is only compared in a repair, and has no part in a deletes run."""
    given = replace(request, group=request.table, waits=False, after=(), retry_of=None, only=())
    members = config.parents_first(config.members_of(request.table))
    if request.cause is Cause.REPLAY:
        return [replace(given, table=name) for name in members if name in (request.only or members)]
    requests = requests_for(config, given, members)

    def can_fix(member: Request) -> bool:
        pipeline = config.pipelines[member.table]
        return not (isinstance(member.mode, CheckMode) and verify_settings.refusal(pipeline, member.mode))

    if not any(map(can_fix, requests)):
        # Each of them refuses, and says why.
        return requests
    if request.mode is CheckMode.DELETES:
        return list(filter(can_fix, requests))
    return [member if can_fix(member) else replace(member, mode=CheckMode.VERIFY) for member in requests]


def _check_group_request(config: Config, request: Request) -> None:
    for member in member_requests(config, request):
        _check_pipeline_request(config, member, config.pipelines[member.table])


def _file_request(request: Request, entry: Entry) -> Request:
    """Gives the request with its record types named as the config names them."""
    name = request.table
    if (request.min_date or request.max_date) and not (isinstance(entry, ExportConfig) and entry.date):
        raise UsageError(f'{name} takes no dates: only an export with a "date" does.')
    types = entry.records if isinstance(entry, RecordFeedConfig) else {}
    if unknown := [given for given in request.only if not names.find(given, types)]:
        raise UsageError(f'{name} has no record type "{unknown[0]}". {names.suggest(unknown[0], types)}')
    if request.cause is Cause.REPLAY and not isinstance(entry, TableFeedConfig):
        raise UsageError(f"{name} keeps no rows aside.")
    return replace(request, only=tuple(str(names.find(given, types)) for given in request.only))


def _check_pipeline_request(config: Config, request: Request, pipeline: PipelineConfig) -> None:
    name, declared = request.table, pipeline.source.parameters
    zone = config.timezone(pipeline.source.connection)
    if request.cause is not Cause.REPLAY:
        parameters.resolve(declared, parameters.Window(None, None), request.params, zone)
    for flag, moment, source in (("--min-date", request.min_date, "offset"), ("--max-date", request.max_date, "until")):
        if moment and source not in _dates_taken(pipeline, request.mode):
            if isinstance(pipeline.changes, CursorChanges) and isinstance(request.mode, SyncMode):
                raise UsageError(f"{flag} needs a cursor that is a date, but that of {name} has a number as lookback.")
            raise UsageError(f'{flag} would change nothing: {name} has no parameter with "source": "{source}".')
    has_dates = request.min_date or request.max_date
    if isinstance(request.mode, CheckMode) and (reason := verify_settings.refusal(pipeline, request.mode)):
        raise UsageError(f"{name}: {reason}")
    if request.mode is CheckMode.DELETES and has_dates:
        raise UsageError("deletes reads every key of the source, so it takes no dates.")
    if request.min_date and request.max_date:
        start, end = (parameters.in_zone(moment, zone) for moment in (request.min_date, request.max_date))
        if start > end:
            raise UsageError("--min-date is after --max-date.")
    purges = isinstance(request.mode, SyncMode) and pipeline.mode(request.mode).pre_purge
    if has_dates and purges and not request.force:
        raise UsageError(
            f"{name}: {request.mode} purges, so with these dates the rows outside them would be lost. "
            "Pass --force if that is meant, or use a mode that merges."
        )
