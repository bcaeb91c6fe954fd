"""The typed config. Attribute docstrings become the descriptions in the JSON Schema."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pipelines.config.base import (
    ONE_OR_MANY,
    Model,
    Names,
    ObjectName,
    Offset,
    Span,
    Text,
    Zone,
    written_as,
)
from pipelines.config.changes import AnyChanges
from pipelines.config.checks import TableChecks
from pipelines.config.default_modes import with_default_modes
from pipelines.config.files import FileConfig
from pipelines.config.hooks import Hooks
from pipelines.config.indexes import IndexEntry
from pipelines.config.modes import CheckMode, Mode, SyncMode
from pipelines.config.schedule import Hours, ScheduleConfig, SyncSchedules
from pipelines.config.sources import FILES, AnySource, Condition, QueryConfig, SourceConfig
from pipelines.config.table_query import TableQuery
from pipelines.config.transformers import IMPORT_PATH, ProtectingConfig, TransformerConfig

BUILT_IN = "builtin"
Classifier = Annotated[str, written_as(f"{BUILT_IN}|{IMPORT_PATH}", f'"{BUILT_IN}" or module:function')]


class Settings(Model):
    null_means_no_limit = ("historyDays", "historyRuns")

    timezone: Zone = "UTC"
    """UTC, Local, an IANA name or a Windows name: for parameters and cron."""
    # A factory keeps the name out of the JSON Schema, from where editors would offer it.
    default_destination: Text = Field(default_factory=lambda: "lotfinder")
    """The connection that an entry writes to, unless it names its own."""
    lease_seconds: float = Field(30, ge=1, le=86400)
    """How long a worker keeps its claim after its last heartbeat."""
    max_attempts: int = Field(5, ge=1, le=100)
    """How often a step is tried when its worker dies or its connection is cut."""
    lock_wait_seconds: float = Field(5, ge=0.05, le=3600)
    """How long a publish waits for a table lock before it rolls back and tries again."""
    retry_hours: float = Field(24, ge=0, le=8760)
    """How long a failed run's finished chunks are kept for `retry`."""
    history_days: float | None = Field(90, gt=0, le=36500)
    """How long the ledger keeps an ended run. null keeps it for ever."""
    history_runs: int | None = Field(5000, ge=1, le=10**9)
    """How many runs the ledger keeps per pipeline. null keeps all."""

    @property
    def lease(self) -> timedelta:
        return timedelta(seconds=self.lease_seconds)


class ConnectionConfig(Model):
    url: Text | None = Field(None, repr=False)
    """A SQLAlchemy URL. It may have ${NAME}, ${NAME:-default} and ${file:PATH}."""
    timezone: Zone | None = None
    """The zone of this database's wall-clock times. Default: settings.timezone."""
    max_concurrency: int = Field(8, ge=1, le=1000)
    """How many steps may use this connection at once, across all workers."""
    blackout: Annotated[list[Hours], ONE_OR_MANY] = []
    """Hours in which no scheduled read starts, such as "08:00-17:30"."""
    array_fetch: bool = True
    """Whether ODBC and Oracle sources may be read in their quickest way. Turn it off for a faulty driver."""
    ledger_schema: ObjectName | None = None
    staging_schema: ObjectName | None = None


class HealthConfig(Model):
    null_means_no_limit = ("maxRejects", "maxRetainedLogMb")

    stale_after: Span | None = None
    """How old the data may be. Default: until a scheduled load is overdue."""
    max_failures: int = Field(0, ge=0, le=10**6)
    """How many loads in a row may fail before it is unhealthy."""
    max_rejects: int | None = Field(0, ge=0)
    """How many rejected rows may be open. null allows any number."""
    max_retained_log_mb: float | None = Field(5000, gt=0, le=10**9)
    """How many megabytes of log its replication slot may keep on the source's disk. null allows any amount."""


class ChunkingConfig(Model):
    column: Text | None = None
    """A column of the query that never changes. Default: a match column that leads an index at the source."""
    rows: int = Field(250_000, ge=1, le=10**12)
    snapshot: bool = False
    """Reads every chunk as the source was when the run was planned. Oracle only."""


class DestinationOverride(Model):
    type: Literal["bulkImport", "bulkMerge"] | None = None
    """Default: bulkImport for mass, bulkMerge for incremental."""
    match_columns: Names = []
    update_columns: Names | None = None
    """Default: every column that is not matched on."""
    exclude_from_update: Names = []
    insert_columns: Names | None = None
    newest_by: Names = []
    """Where differing rows have the same key, the one that is greatest in these columns wins."""
    on_new_column: Literal["fail", "ignore", "add"] = "fail"
    on_type_change: Literal["fail", "widen"] = "fail"
    """For a column that the source has made wider than the table's. fail stops at the first value that does not fit."""
    on_key_collision: Literal["fail", "merge"] = "fail"
    """For keys that differ in the source and are equal in the table, as AB and ab can be. merge makes them one row."""
    on_orphan: Literal["fail", "reject"] = "fail"
    """For a row whose foreign key has no parent. reject keeps it aside, and counts it towards maxRejected."""
    command_timeout: float = Field(0, ge=0, le=1_000_000)
    """Seconds that one statement of the publish, or of a script, may take. 0 is no limit."""


class DestinationConfig(DestinationOverride):
    table: ObjectName
    """`table` or `schema.table`."""
    connection: Text | None = None
    """Default: settings.defaultDestination."""
    indexes: list[IndexEntry] = []
    """The indexes of a table that tablesync creates. Each is a list of columns, or has columns, unique and name."""
    collation: Text | None = None
    """The collation of the text columns that tablesync creates. Default: the database's."""


class LoadConfig(Model):
    pre_purge: bool = False
    purge_where: Text | None = None
    """A condition that limits the purge to some of the destination's rows."""
    re_index: bool = False
    allow_empty: bool = False
    max_shrink: float | None = Field(None, ge=0, le=1)
    """The largest fraction of its rows that a refresh may lose."""
    allow_shrink_rows: int = Field(0, ge=0, le=10**12)
    """A loss of up to this many rows passes maxShrink and needs no allowEmpty, so that a tiny table can lose a row."""
    update_when: Text | None = None
    """A condition over source.column and target.column."""


class ScriptConfig(Model):
    sql: Text
    transaction: bool = True
    """False runs it outside the publish transaction."""


def _script(given: Any) -> Any:
    return {"sql": given} if isinstance(given, str) else given


Script = Annotated[ScriptConfig, BeforeValidator(_script, json_schema_input_type=str | ScriptConfig)]


class ModeScripts(Model):
    pre_scripts: list[Script] | None = None
    """Run in place of the pipeline's preScripts in this mode. An empty list runs none."""
    post_scripts: list[Script] | None = None
    """Run in place of the pipeline's postScripts in this mode. An empty list runs none."""


class ModeConfig(ModeScripts, LoadConfig, QueryConfig):
    where: Condition | None = None
    """A further condition on the rows of source.table, in this mode alone."""
    min_dt_offset: Offset | None = None
    """How far before the watermark (for a full load: before now) the window starts. Default: no lower bound."""
    destination: DestinationOverride = Field(default_factory=DestinationOverride)


class DeletesConfig(ModeScripts, QueryConfig):
    flag_column: Text | None = None
    """A boolean, integer or timestamp column that marks a row which left the source. Default: delete the row."""
    purge_where: Text | None = None
    """A condition that selects the destination's rows that may be deleted. Default: that of mass."""
    max_shrink: float | None = Field(None, ge=0, le=1)
    """The largest fraction of the rows that one run may delete or flag. Default: that of mass, else 0.5."""


class VerifyConfig(Model):
    ignore_columns: Names = []
    """Columns to leave out, such as those that a script or a trigger changes."""


class SyncModes(Model):
    mass: ModeConfig
    incremental: ModeConfig
    deletes: DeletesConfig = Field(default_factory=DeletesConfig)
    verify: VerifyConfig = Field(default_factory=VerifyConfig)


class EventsConfig(Model):
    entity: Annotated[Text, Field(max_length=200)] | None = None
    """The name under which `audit` finds the events. Default: the table's name."""
    by: Names = []
    """The columns that identify one entity. Default: the key."""
    classifiers: list[Classifier] = [BUILT_IN]
    """The functions that turn a change into events. Leave out "builtin" to use only your own."""


class HistoryConfig(Model):
    table: ObjectName | None = None
    """Default: the destination's name with _history."""
    valid_from: Text = "valid_from"
    valid_to: Text = "valid_to"


def _switch(given: Any) -> Any:
    if given is True:
        return {}
    return None if given is False else given


Events = Annotated[EventsConfig | None, BeforeValidator(_switch, json_schema_input_type=bool | EventsConfig)]
History = Annotated[HistoryConfig | None, BeforeValidator(_switch, json_schema_input_type=bool | HistoryConfig)]


class Entry(Model):
    """An entry has a name, runs and a schedule. It is a pipeline, a group, a feed, an export or an archive."""

    section: ClassVar[str]
    command: ClassVar[str]

    schedule: dict[str, ScheduleConfig] = {}
    depends_on: Names = []
    health: HealthConfig = Field(default_factory=HealthConfig)
    tags: Names = []
    """Labels for --tag and for the routes of alerts. A group's members have its tags too."""
    owner: Text | None = None
    """Who looks after it. Alerts name the owner, and can be routed by it."""
    enabled: bool = True
    """False keeps it out of schedules, and out of the runs that --all, a glob or a tag starts."""

    @field_validator("schedule", mode="before")
    @classmethod
    def _without_removed(cls, schedules: Any) -> Any:
        """A null takes away a schedule that came from the defaults."""
        if not isinstance(schedules, dict):
            return schedules
        return {name: schedule for name, schedule in schedules.items() if schedule is not None}

    def has_tag(self, tag: str) -> bool:
        return any(own.casefold() == tag.casefold() for own in self.tags)

    def schedules_in(self, *modes: Mode) -> dict[str, ScheduleConfig]:
        return {name: schedule for name, schedule in self.schedule.items() if schedule.mode in modes}

    @property
    def source_connection(self) -> str:
        return FILES

    @property
    def reads_a_database(self) -> bool:
        return False


class TableEntry(Entry):
    """A pipeline and a table feed both load rows into one table, and share these keys."""

    destination: DestinationConfig
    chunking: ChunkingConfig = Field(default_factory=ChunkingConfig)
    batch_rows: int = Field(50_000, ge=1, le=10_000_000)
    transformers: list[TransformerConfig] = []
    max_rejected: int = Field(0, ge=0, le=100_000)
    """How many rejected rows are kept aside before the run fails."""
    keep_rejected: Literal["rows", "keys"] = "rows"
    """What the ledger keeps of a rejected row. With "keys", no message quotes its values and it cannot be replayed."""
    lineage_column: Text | None = None
    """A column that gets the id of the run that wrote each row."""
    events: Events = None
    """Keeps an audit trail of each row that is created, changed or deleted."""
    history: History = None
    """Keeps every version of each row in a second table."""
    pre_scripts: list[Script] = []
    post_scripts: list[Script] = []
    checks: TableChecks = []
    """Rules that the table must meet, as it would be published."""

    @model_validator(mode="after")
    def _keep_only_keys_of_protected_files(self) -> Self:
        """In a row whose cells have shifted, a protected value stands in another column, where it may not fit."""
        file = getattr(self, "file", None) or getattr(self, "source", None)
        can_shift = isinstance(file, FileConfig) and file.format not in ("parquet", "jsonl")
        protects = any(isinstance(step, ProtectingConfig) for step in self.transformers)
        if can_shift and protects and "keep_rejected" not in self.model_fields_set:
            # The model is frozen, and the key must stay unset.
            self.__dict__["keep_rejected"] = "keys"
        return self

    @property
    def destination_connection(self) -> str:
        """Loading the config fills in the default, so this is always set."""
        return str(self.destination.connection)


class PipelineConfig(TableEntry):
    section, command = "pipelines", "sync"

    source: AnySource
    sync_modes: SyncModes
    schedule: SyncSchedules = {}
    on_definition_change: Literal["warn", "reload"] = "warn"
    """What follows a change of the source, its query or the transformers: the table is incomplete, or is reloaded."""
    on_success: Hooks = []

    @model_validator(mode="before")
    @classmethod
    def _with_default_modes(cls, data: Any) -> Any:
        return with_default_modes(data)

    @property
    def changes(self) -> AnyChanges | None:
        return self.source.changes if isinstance(self.source, SourceConfig) else None

    @property
    def finds_deletes(self) -> bool:
        """Says whether its loads also remove the rows that have left the source."""
        return self.changes is not None and self.changes.type != "cursor"

    def mode(self, mode: SyncMode) -> ModeConfig:
        return self.sync_modes.mass if mode is SyncMode.MASS else self.sync_modes.incremental

    def query_in(self, mode: SyncMode) -> str:
        """Gives the mode's query, which is empty where the source is not a database."""
        if table_query := self.table_query_in(mode):
            return table_query.sql()
        return str(self.mode(mode).query or self.source.query) if isinstance(self.source, SourceConfig) else ""

    def table_query_in(self, mode: SyncMode) -> TableQuery | None:
        """Gives None unless the mode reads source.table."""
        settings = self.mode(mode)
        if settings.query or not isinstance(self.source, SourceConfig):
            return None
        return self.source.table_query(settings.where)

    def destination_in(self, mode: SyncMode) -> DestinationConfig:
        override = self.mode(mode).destination
        default = self.destination.type or ("bulkImport" if mode is SyncMode.MASS else "bulkMerge")
        named = {field: getattr(override, field) for field in override.model_fields_set}
        return self.destination.model_copy(update={"type": default, **named})

    def scripts_in(self, mode: Mode) -> tuple[list[ScriptConfig], list[ScriptConfig]]:
        """Gives the pre-scripts and the post-scripts. A repair merges some rows, so it runs the incremental's."""
        modes = self.sync_modes
        by_mode: dict[Mode, ModeScripts] = {SyncMode.MASS: modes.mass, CheckMode.DELETES: modes.deletes}
        own = by_mode.get(mode, modes.incremental)
        return (
            self.pre_scripts if own.pre_scripts is None else own.pre_scripts,
            self.post_scripts if own.post_scripts is None else own.post_scripts,
        )

    def appends_in(self, mode: SyncMode) -> bool:
        return self.destination_in(mode).type == "bulkImport" and not self.mode(mode).pre_purge

    def offsets_in(self, mode: SyncMode) -> list[timedelta]:
        """Gives each minDtOffset that a run in this mode may use: the mode's own and those of its schedules."""
        holders: list[ModeConfig | ScheduleConfig] = [self.mode(mode), *self.schedules_in(mode).values()]
        return [holder.min_dt_offset for holder in holders if holder.min_dt_offset is not None]

    @property
    def source_connection(self) -> str:
        return self.source.connection

    @property
    def reads_a_database(self) -> bool:
        return isinstance(self.source, SourceConfig)
