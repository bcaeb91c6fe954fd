"""The config of storage areas, and of what moves files through them: feeds, exports and archives."""

from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pipelines.config.auth import AuthConfig, refuse_auth_without_http
from pipelines.config.base import Address, Model, Moment, Names, ObjectName, Secret, Secrets, Text, TypeName, written_as
from pipelines.config.files import FileConfig, Separator
from pipelines.config.hooks import Hooks
from pipelines.config.models import DestinationConfig, Entry, LoadConfig, TableEntry
from pipelines.config.schedule import ScheduleConfig

_PART = r"[^/\\.][^/\\]*"
FILE_NAME = r"\w[\w .+-]{0,99}"
Process = Annotated[Text, written_as(FILE_NAME, "a name of letters, digits, blanks and . + - _")]
Folder = Annotated[
    ObjectName, written_as(rf"{_PART}(/{_PART})*", "a folder inside the area, such as legacy/allotments")
]
FileName = Annotated[ObjectName, written_as(_PART, "a file's name, with no folder")]


class Area(StrEnum):
    INBOX = "inbox"
    DATA = "data"
    ARCHIVE = "archive"
    TRASH = "trash"
    FAILED = "failed"
    OUTBOX = "outbox"


class StorageConfig(Model):
    """Each area is a folder or an fsspec URL, such as s3://bucket/inbox."""

    inbox: Address = "inbox"
    data: Address = "data"
    archive: Address = "archive"
    trash: Address = "trash"
    failed: Address = "failed"
    outbox: Address = "outbox"
    options: dict[Text, dict[Text, Any]] = Field({}, repr=False)
    """fsspec's options by protocol, such as {"s3": {"endpoint_url": "...", "secret": "${SECRET}"}}."""


class FileEntry(Entry):
    @field_validator("schedule")
    @classmethod
    def _only_timing(cls, schedules: dict[str, ScheduleConfig]) -> dict[str, ScheduleConfig]:
        if any(schedule.mode or schedule.min_dt_offset is not None for schedule in schedules.values()):
            raise ValueError('takes just "cron" or "every" here')
        return schedules


class FetchConfig(Model):
    url: Annotated[Address, written_as(r"(?i)((s?ftp|ftps|https?)://|\$\{).+", "an sftp, ftp, ftps, http or https URL")]
    """A folder, such as sftp://user@host/out. For HTTP, one file, or a page of links whose URL ends in a slash."""
    password: Secret | None = None
    key_file: Text | None = None
    """A private key for SFTP. The password is then its passphrase."""
    host_key: Text | None = None
    """The SFTP server's public key, or its SHA256: fingerprint."""
    known_hosts: Text = "~/.ssh/known_hosts"
    ca_file: Text | None = None
    """Certificates to trust for FTPS and HTTPS. Default: the system's."""
    headers: Secrets = {}
    auth: AuthConfig | None = None
    listing_text: Text | None = None
    """A text that the true page of links has, and a login or an error page lacks."""
    check_size: bool = True
    """Whether an FTP or SFTP transfer must bring as many bytes as the server lists."""
    timeout_seconds: float = Field(60, gt=0, le=3600)

    @model_validator(mode="after")
    def _keys_fit_the_protocol(self) -> Self:
        refuse_auth_without_http(self.auth, self.url)
        scheme = self.url.lower().partition("://")[0]
        if self.listing_text and scheme in ("sftp", "ftp", "ftps"):
            raise ValueError('"listingText" is for an http:// or https:// URL')
        if not self.check_size and scheme in ("http", "https"):
            raise ValueError('"checkSize" is for FTP and SFTP')
        return self


class Feed(FileEntry):
    section, command = "feeds", "ingest"

    pattern: Annotated[Text, written_as(rf"({_PART}/)*{_PART}", "a pattern inside the inbox, such as prices_*.csv")]
    """Selects this feed's files in the inbox, in any letter case."""
    settle_seconds: float = Field(3, ge=0, le=3600)
    """How long a file must have been left alone before it is taken."""
    ready_marker: Annotated[Text, written_as(r"\.\w+", "an ending such as .done")] | None = None
    """A file is taken only once a file of its name with this ending is there."""
    fetch: FetchConfig | None = None
    """Default: files are put in the inbox by other means."""
    on_success: Hooks = []


class TableFeedConfig(TableEntry, Feed):
    """Loads files of rows into one table."""

    template: ObjectName | None = None
    """A table whose columns a file must have, and whose types its values must fit. Default: the destination."""
    file: FileConfig = Field(default_factory=FileConfig)
    load: LoadConfig = Field(default_factory=LoadConfig)

    @property
    def typed_destination(self) -> DestinationConfig:
        """Unless the config says otherwise, a file is merged where there are matchColumns, and else appended."""
        default = "bulkMerge" if self.destination.match_columns and not self.load.pre_purge else "bulkImport"
        return self.destination.model_copy(update={"type": self.destination.type or default})


class DateSource(Model):
    """Where a row's date is: in a column of its own, or in the row of a control table that the column points at."""

    column: Text
    runs: bool = False
    """The column is a lineage column, and the date is the start of that run."""
    table: ObjectName | None = None
    key: Text | None = None
    start: Text | None = None

    @model_validator(mode="after")
    def _complete_join(self) -> Self:
        join = (self.table, self.key, self.start)
        if any(join) and (self.runs or not all(join)):
            raise ValueError('give "table", "key" and "start" together, or "runs": true, or neither')
        return self


def _date_sources(given: Any) -> Any:
    listed = given if isinstance(given, list) else [given]
    return [{"column": one} if isinstance(one, str) else one for one in listed]


DateSources = Annotated[
    list[DateSource], BeforeValidator(_date_sources, json_schema_input_type=str | DateSource | list[str | DateSource])
]


class WritingConfig(Model):
    format: Literal["csv", "parquet"] = "csv"
    separator: Separator = ","
    spreadsheet: bool = False
    """For CSV that people open: a byte order mark, and a ' before text that would be taken for a formula."""


class ExportConfig(FileEntry, WritingConfig):
    section, command = "exports", "export"

    table: ObjectName
    connection: Text | None = None
    """Default: settings.defaultDestination."""
    template: ObjectName | None = None
    """A table whose columns are written, in its order."""
    columns: dict[Text, TypeName] = {}
    """Gives some columns another type."""
    area: Literal["data", "archive"] = "data"
    folder: Folder | None = None
    """Default: the export's name."""
    file_name: FileName | None = None
    """The name of the file, unless byMonth writes several. Default: the export's name."""
    by_month: bool = False
    date: DateSources = []
    """Where a row's date is. The first of these that gives it one counts."""
    min_date: Moment | None = None
    max_date: Moment | None = None
    """A date with no time includes its whole day."""
    undated: Literal["fail", "export", "skip"] = "fail"
    """What becomes of rows that have no date."""
    match_columns: Names = []
    """The key that tells a changed row from one that the archive would lose. Default: the table's."""
    registered: bool = Field(False, alias="register")
    """Enters the files in the register, so that an archive takes them."""
    process: Process | None = None
    """The name under which the register lists the files. Default: the export's name."""
    command_timeout: float = Field(3600, ge=0, le=1_000_000)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.date and (self.by_month or self.min_date or self.max_date):
            raise ValueError('needs "date" for byMonth, minDate and maxDate')
        if self.by_month and self.file_name:
            raise ValueError('"fileName" is for a single file. Remove it, or byMonth')
        if self.spreadsheet and (self.registered or self.area == "archive" or self.format != "csv"):
            raise ValueError('"spreadsheet" changes text, so it is for CSV that is neither registered nor archived')
        return self

    @property
    def source_connection(self) -> str:
        return str(self.connection)

    @property
    def reads_a_database(self) -> bool:
        return True


class ArchiveConfig(FileEntry):
    """With none of the three thresholds, every ingested file is archived. With several, any one is enough."""

    section, command = "archives", "archive"

    process: Process
    """The feed, the export or the name under which the files are registered."""
    older_than_days: float | None = Field(None, ge=0, le=36500)
    keep_months: int | None = Field(None, ge=0, le=1200)
    """How many months stay, counting this one."""
    keep_megabytes: float | None = Field(None, ge=0)
    """The oldest files go until the rest is within this size."""
    date_column: Text | None = None
    """The column whose month decides each row's partition. Default: the month of the file."""
    folder: Folder | None = None
    """Default: the process."""
    template: ObjectName | None = None
    """A table with the types of the files' columns. Default: the feed's."""
    file: FileConfig = Field(default_factory=FileConfig)
    """How to read files that were registered by hand. Its `columns` apply to every file."""
    purge_after_days: float | None = Field(None, ge=0, le=36500)
    """How long the originals stay in the trash. Default: until `files purge`."""
