"""What a run into one table is to read and how it is to write, worked out from its request and its config."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from pipelines.config import verify_settings
from pipelines.config.changes import AnyChanges
from pipelines.config.checks import RowCountCheckConfig
from pipelines.config.lifecycle import TableFeedConfig
from pipelines.config.models import DestinationConfig, ModeConfig, PipelineConfig, ScriptConfig, TableEntry
from pipelines.config.modes import CheckMode, SyncMode
from pipelines.config.sources import AnySourceConfig, FileSourceConfig, SourceConfig
from pipelines.config.transformers import AnyTransformerConfig
from pipelines.engines.catalog import TableName
from pipelines.ledger import Transaction
from pipelines.ledger.pipeline_state import PipelineState
from pipelines.ledger.runs import Run
from pipelines.operations.request import Request, moves_files, stored_entry
from pipelines.operations.sync.backfill.stepping import Stepping
from pipelines.runs.request import Cause, RunSpec


@dataclass(frozen=True)
class LoadSpec:
    request: Request
    # This is a pipeline or a feed. It has the settings that no mode changes, such as checks and events.
    entry: TableEntry
    source: AnySourceConfig
    query: str
    transformers: Sequence[AnyTransformerConfig]
    mode: ModeConfig
    destination: DestinationConfig
    # The source must have the columns of this table.
    template: str | None = None

    @staticmethod
    def of(run: Run | RunSpec) -> "LoadSpec":
        if moves_files(run):
            return feed_spec(Request.of(run), stored_entry(run, TableFeedConfig))
        return pipeline_spec(Request.of(run), stored_entry(run, PipelineConfig))

    @property
    def pipeline(self) -> PipelineConfig:
        assert isinstance(self.entry, PipelineConfig)
        return self.entry

    @property
    def is_feed(self) -> bool:
        return not isinstance(self.entry, PipelineConfig)

    @property
    def is_check(self) -> bool:
        return isinstance(self.request.mode, CheckMode)

    @property
    def is_period(self) -> bool:
        return self.request.cause is Cause.BACKFILL

    @property
    def reads_a_database(self) -> bool:
        return isinstance(self.source, SourceConfig)

    @property
    def pre_scripts(self) -> list[ScriptConfig]:
        return self.entry.pre_scripts if self.is_feed else self.pipeline.scripts_in(self.request.mode)[0]

    @property
    def post_scripts(self) -> list[ScriptConfig]:
        return self.entry.post_scripts if self.is_feed else self.pipeline.scripts_in(self.request.mode)[1]

    @property
    def flag_column(self) -> str | None:
        return None if self.is_feed else self.pipeline.sync_modes.deletes.flag_column

    @property
    def changes(self) -> AnyChanges | None:
        return None if self.is_feed else self.pipeline.changes

    @property
    def finds_deletes(self) -> bool:
        """Says whether this load removes or flags the rows that have left the source, as a deletes run would."""
        is_whole_load = not (self.is_feed or self.is_check or self.request.is_narrowed)
        return is_whole_load and self.pipeline.finds_deletes and not self.mode.pre_purge

    @property
    def deletes_mode(self) -> ModeConfig:
        return verify_settings.mode_of(self.pipeline, CheckMode.DELETES)

    @property
    def offset(self) -> timedelta | None:
        schedule = self.entry.schedule.get(self.request.schedule or "")
        if schedule and schedule.mode is self.request.mode and schedule.min_dt_offset is not None:
            return schedule.min_dt_offset
        return self.mode.min_dt_offset

    @property
    def replaces_everything(self) -> bool:
        return self.mode.pre_purge and not self.mode.purge_where

    @property
    def appends(self) -> bool:
        return self.destination.type == "bulkImport" and not self.mode.pre_purge

    @property
    def deletes_anywhere(self) -> bool:
        return (self.request.mode is CheckMode.DELETES or self.finds_deletes) and not self.deletes_mode.purge_where


def pipeline_spec(request: Request, pipeline: PipelineConfig) -> LoadSpec:
    if isinstance(request.mode, CheckMode):
        query = pipeline.query_in(SyncMode.MASS)
        mode, destination = verify_settings.mode_of(pipeline, request.mode), verify_settings.destination_of(pipeline)
        return LoadSpec(request, pipeline, pipeline.source, query, pipeline.transformers, mode, destination)
    sync_mode = SyncMode(request.mode)
    query = pipeline.query_in(SyncMode.MASS if request.catch_up else sync_mode)
    mode, destination = pipeline.mode(sync_mode), pipeline.destination_in(sync_mode)
    spec = LoadSpec(request, pipeline, pipeline.source, query, pipeline.transformers, mode, destination)
    if request.cause is Cause.REPLAY:
        return _as_replay(spec, ever_purges=any(pipeline.mode(one).pre_purge for one in SyncMode))
    if spec.is_period:
        merging = replace(_merging_a_part(spec), query=Stepping.of(pipeline).query)
        return _without_least_row_count(merging) if request.max_date else merging
    if request.beside_backfill:
        return _without_least_row_count(_merging_a_part(spec))
    return _as_catch_up(spec, merges=request.catch_up.merges) if request.catch_up else spec


def feed_spec(request: Request, feed: TableFeedConfig) -> LoadSpec:
    source = FileSourceConfig.model_construct(path=feed.pattern, **dict(feed.file))
    mode = ModeConfig.model_construct(**dict(feed.load))
    spec = LoadSpec(request, feed, source, "", feed.transformers, mode, feed.typed_destination, feed.template)
    return _as_replay(spec, ever_purges=mode.pre_purge) if request.cause is Cause.REPLAY else spec


def _without_purge(spec: LoadSpec, destination: dict[str, object]) -> LoadSpec:
    mode = spec.mode.model_copy(update={"pre_purge": False, "purge_where": None, "re_index": False})
    return replace(spec, mode=mode, destination=spec.destination.model_copy(update=destination))


def _as_replay(spec: LoadSpec, *, ever_purges: bool) -> LoadSpec:
    # A refresh kept the last good version of a rejected row, so appending the row would double its key.
    must_merge = ever_purges and spec.destination.match_columns
    return _without_purge(spec, {"type": "bulkMerge"} if must_merge else {})


def _merging_a_part(spec: LoadSpec) -> LoadSpec:
    # Another part may hold the newer version of a key.
    if spec.destination.newest_by:
        return _without_purge(spec, {"type": "bulkMerge"})
    return _as_catch_up(spec, merges=True)


def _without_least_row_count(spec: LoadSpec) -> LoadSpec:
    """The table has its least number of rows only after a backfill's last period, and a merge takes none away."""
    pipeline = spec.pipeline
    checks = [
        one.model_copy(update={"min": 0}) if isinstance(one, RowCountCheckConfig) else one for one in pipeline.checks
    ]
    return replace(spec, entry=pipeline.model_copy(update={"checks": checks}))


def _as_catch_up(spec: LoadSpec, *, merges: bool) -> LoadSpec:
    if not merges:
        return _without_purge(spec, {})
    if spec.pipeline.appends_in(SyncMode.INCREMENTAL) and spec.pipeline.on_definition_change != "reload":
        # A pipeline that only ever appends never changes a row, so its catch-up only adds the missing ones.
        return _without_purge(spec, {"type": "bulkMerge", "update_columns": []})
    return _without_purge(spec, {"type": "bulkMerge"})


def state_on(tx: Transaction, spec: LoadSpec, table: TableName) -> PipelineState:
    """Gives the state that the ledger has for the pipeline or feed on this table."""
    return tx.ledger.states.get(spec.request.table, None if spec.is_feed else str(table)).on(str(table))
