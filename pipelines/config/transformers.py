"""The config of each transformer, and what can be known of its columns before any source is read."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pipelines.common import names
from pipelines.config.base import (
    Model,
    Names,
    ObjectName,
    Scalar,
    Text,
    TypeName,
    Zone,
    chosen_by_type,
    column_type,
    written_as,
)
from pipelines.config.hash_key import HashKey
from pipelines.config.sources import AnySource
from pipelines.values.types import DATES

IMPORT_PATH = r"\w+(\.\w+)*[:.]\w+"
Columns = Annotated[Names, Field(min_length=1)]


class BaseTransformerConfig(Model):
    """These defaults suit a transformer that changes the values of its `columns` and adds none."""

    @property
    def input_columns(self) -> list[str]:
        """Lists the columns that the config names as input, and that a file's header should therefore have."""
        return list(getattr(self, "columns", None) or ())

    @property
    def new_columns(self) -> list[str]:
        """Lists the columns that the transformer adds, and that the source therefore need not have."""
        return []

    @property
    def nulls_invalid(self) -> bool:
        return False

    def dates_after(self, dates: list[str]) -> list[str]:
        """Takes the columns known to be dates before this step, and gives those known to be dates after it."""
        return dates


class ConvertingConfig(BaseTransformerConfig):
    """A transformer that can meet a value which it cannot convert."""

    on_invalid: Literal["reject", "null"] = "reject"
    """What becomes of a value that does not convert: its row is rejected, or it becomes NULL and the row loads."""

    @model_validator(mode="before")
    @classmethod
    def _quoted_null(cls, data: Any) -> Any:
        """A bare null means a key's default, which here is the opposite of what it seems to say."""
        if isinstance(data, dict) and any(key.casefold() == "oninvalid" and data[key] is None for key in data):
            raise ValueError('"onInvalid" should be "null", in quotes, or "reject"')
        return data

    @property
    def nulls_invalid(self) -> bool:
        return self.on_invalid == "null"


class JdeDateConfig(ConvertingConfig):
    """Converts JD Edwards CYYDDD numbers to dates."""

    type: Literal["jdeDate"]
    columns: Names

    def dates_after(self, dates: list[str]) -> list[str]:
        return [*dates, *self.columns]


class JdeTimeConfig(ConvertingConfig):
    """Converts JD Edwards HHMMSS numbers to times."""

    type: Literal["jdeTime"]
    columns: Names


class JdeTimestampConfig(ConvertingConfig):
    """Replaces a JD Edwards date and time with one timestamp."""

    type: Literal["jdeTimestamp"]
    date: Text
    time: Text
    into: Text

    @property
    def input_columns(self) -> list[str]:
        return [self.date, self.time]

    @property
    def new_columns(self) -> list[str]:
        return [self.into]

    def dates_after(self, dates: list[str]) -> list[str]:
        return [*dates, self.into]


class ImpliedDecimalsConfig(ConvertingConfig):
    """Converts whole numbers to decimals: 12345 at scale 2 is 123.45."""

    type: Literal["impliedDecimals"]
    columns: Names
    scale: int = Field(ge=0, le=18)


class ColumnRenameConfig(BaseTransformerConfig):
    """Renames columns. `mappings` gives each old name its new one."""

    type: Literal["columnRename"]
    mappings: dict[Text, Text] = Field(min_length=1)

    @property
    def input_columns(self) -> list[str]:
        return list(self.mappings)

    @property
    def new_columns(self) -> list[str]:
        return [new for old, new in self.mappings.items() if new.casefold() != old.casefold()]

    def renamed(self, name: str) -> str:
        found = names.find(name, self.mappings)
        return self.mappings[found] if found else name

    def dates_after(self, dates: list[str]) -> list[str]:
        return [self.renamed(name) for name in dates]


class DropConfig(BaseTransformerConfig):
    """Leaves columns out."""

    type: Literal["drop"]
    columns: Columns

    def dates_after(self, dates: list[str]) -> list[str]:
        return [name for name in dates if not names.find(name, self.columns)]


class TrimConfig(BaseTransformerConfig):
    """Removes the blanks that pad text."""

    type: Literal["trim"]
    columns: Columns | None = None
    """Default: every text column."""
    side: Literal["both", "left", "right"] = "both"
    empty_as_null: bool = False


class CastConfig(ConvertingConfig):
    """Changes a type. It is exact unless round or truncate is set."""

    type: Literal["cast"]
    columns: Columns
    to: TypeName
    round: bool = False
    """Rounds numbers to the type's scale, halves away from zero, or to the nearest float."""
    truncate: bool = False
    """Cuts text, decimal places, fractions of a second or the time of day."""
    timezone: Zone | None = None
    """The zone of the wall-clock side, when casting between timestamp and timestamptz."""

    @model_validator(mode="after")
    def _rounds_or_truncates(self) -> Self:
        if self.round and self.truncate:
            raise ValueError("set round or truncate, not both")
        return self

    def dates_after(self, dates: list[str]) -> list[str]:
        others = [name for name in dates if not names.find(name, self.columns)]
        return [*dates, *self.columns] if column_type(self.to).kind in DATES else others


class ProtectingConfig(BaseTransformerConfig):
    """A transformer whose input must reach no part of the destination."""

    columns: Columns

    def dates_after(self, dates: list[str]) -> list[str]:
        return [name for name in dates if not names.find(name, self.columns)]


class HashConfig(ProtectingConfig):
    """Replaces each value with its HMAC-SHA-256, as 64 hex digits. Equal values stay equal."""

    type: Literal["hash"]
    key: HashKey
    """A secret of at least 16 characters. Write ${NAME} or ${file:PATH}."""


class MaskConfig(ProtectingConfig):
    """Replaces each value with a fixed text."""

    type: Literal["mask"]
    text: str = "***"
    keep_last: int = Field(default=0, ge=0, le=100)
    """This many of the last characters follow the text, if the value has at least twice as many."""


class ConstantConfig(BaseTransformerConfig):
    """Adds a column with one value in every row."""

    type: Literal["constant"]
    column: Text
    value: Scalar | None = None
    to: TypeName | None = None
    """Default: the value's own type."""

    @property
    def new_columns(self) -> list[str]:
        return [self.column]


class LookupConfig(BaseTransformerConfig):
    """Adds columns from reference data, which is read once for each run."""

    type: Literal["lookup"]
    table: ObjectName | None = None
    connection: Text | None = None
    """The connection that has the table. Default: the destination's."""
    source: AnySource | None = None
    """In place of a table: a query, a file or a service."""
    on: dict[Text, Text] = Field(min_length=1)
    """Maps each column of the rows to the column of the reference data that it must equal."""
    take: dict[Text, Text] = Field(min_length=1)
    """Maps each column to take from the reference data to its new name."""
    on_miss: Literal["reject", "null", "default"] = "reject"
    defaults: dict[Text, Scalar] = {}
    """The value of each new column for "onMiss": "default"."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.table is None) == (self.source is None):
            raise ValueError('needs either "table" or "source"')
        if bool(self.defaults) != (self.on_miss == "default") or not self.defaults.keys() <= {*self.take.values()}:
            raise ValueError('"defaults" goes with "onMiss": "default", and names columns that "take" adds')
        return self

    @property
    def input_columns(self) -> list[str]:
        return list(self.on)

    @property
    def new_columns(self) -> list[str]:
        return list(self.take.values())


class PythonConfig(BaseTransformerConfig):
    """Calls your function with each Arrow batch."""

    type: Literal["python"]
    function: Annotated[str, written_as(IMPORT_PATH, "module:function, such as cleaning:fix_names")]
    """`module:function`. The module is looked for beside the config first."""
    options: dict[str, Any] = {}
    """Passed to the function as keyword arguments."""

    def dates_after(self, dates: list[str]) -> list[str]:
        return []


AnyTransformerConfig = (
    JdeDateConfig
    | JdeTimeConfig
    | JdeTimestampConfig
    | ImpliedDecimalsConfig
    | ColumnRenameConfig
    | DropConfig
    | TrimConfig
    | CastConfig
    | HashConfig
    | MaskConfig
    | ConstantConfig
    | LookupConfig
    | PythonConfig
)


TransformerConfig = Annotated[AnyTransformerConfig, chosen_by_type(AnyTransformerConfig)]


def protects(stored: Any) -> bool:
    """Says whether a dumped config, or a run's request, has a `hash` or a `mask` anywhere."""
    if isinstance(stored, dict):
        return stored.get("type") in ("hash", "mask") or any(map(protects, stored.values()))
    return isinstance(stored, list) and any(map(protects, stored))


def protected_inputs(steps: Sequence[AnyTransformerConfig]) -> list[str]:
    """Names the source's columns that are protected, as far as the config tells. `Chain.protected` knows them all."""
    found: list[str] = []
    for step in reversed(steps):
        made = {name.casefold() for name in step.new_columns}
        if isinstance(step, ProtectingConfig):
            found += step.columns
        elif isinstance(step, PythonConfig):
            found = []
        elif isinstance(step, ColumnRenameConfig):
            old_names = {new.casefold(): old for old, new in step.mappings.items()}
            found = [old_names.get(name.casefold(), name) for name in found]
        elif any(name.casefold() in made for name in found):
            found = [name for name in found if name.casefold() not in made]
            found += [] if isinstance(step, LookupConfig) else step.input_columns
    return list(dict.fromkeys(found))


def protected_outputs(steps: Sequence[AnyTransformerConfig]) -> set[str]:
    """Names the columns that hold the results of `hash` and `mask` after the last step, in lower case."""
    found: list[str] = []
    for step in steps:
        if isinstance(step, ProtectingConfig):
            found += step.columns
        elif isinstance(step, ColumnRenameConfig):
            found = [step.renamed(name) for name in found]
    return {name.casefold() for name in found}
