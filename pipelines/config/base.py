"""What all config models share: camelCase keys in any letter case, and the small value types."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_args, get_origin
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema
from tzlocal import get_localzone_name
from tzlocal.windows_tz import win_tz

from pipelines.common import names, redaction
from pipelines.config.variables import VARIABLE, expanded_name, files_named, literal_forms
from pipelines.errors import ConfigError
from pipelines.values.types import ColumnType, parse_type

# Pydantic reports an unknown key by its name alone, so the advice is appended to the name after this character.
_ADVICE = "\0"
# The tag of a union's member starts with this where it is no key of the config, so that messages leave it out.
UNSHOWN = "\1"
_MOST_DIGITS = 1000
_SPAN = r"^(-)?(?:(\d{1,5})\.)?(\d{1,2}):([0-5]\d):([0-5]\d)$"
_SECRET_ADVICE = (
    "holds a secret, which would be stored with each run. Write ${NAME} with no default, and set NAME in the "
    "environment, or write ${file:PATH}"
)


class Loading(NamedTuple):
    """The validation context of a config file. The config that a run has stored is resolved already."""

    folder: Path
    # This is told of each file that a name is read from, before it is read.
    watch: Callable[[Path], object]


class Model(BaseModel):
    # Each command would pay for use_attribute_docstrings, so json_schema.py reads the docstrings itself.
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)
    # For any key but these, null means the key's default.
    null_means_no_limit: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {str(field.alias).casefold(): str(field.alias) for field in cls.model_fields.values()}
        normalised: dict[str, Any] = {}
        seen = set()
        for key, value in data.items():
            alias = known.get(key.casefold())
            if alias is None:
                normalised[f"{key}{_ADVICE}unknown key. {names.suggest(key, known.values())}"] = value
            elif alias in seen:
                normalised[f"{key}{_ADVICE}this key is given twice, in different letter case"] = value
            elif value is not None or alias in cls.null_means_no_limit:
                normalised[alias] = value
            seen.add(alias)
        return normalised

    @field_validator("*", mode="before")
    @classmethod
    def _normalise_value(cls, value: Any, info: ValidationInfo) -> Any:
        """Accepts the choices of a Literal in any letter case, and refuses a boolean for a number."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        # Pydantic takes true for 1, so "maxShrink": true would turn the guard off.
        if isinstance(value, bool) and annotation in (int, float, int | None, float | None):
            raise ValueError("should be a number")
        literals = [part for part in (annotation, *get_args(annotation)) if get_origin(part) is Literal]
        return choose(value, get_args(literals[0])) if literals else value


def explain(error: ValidationError) -> Iterator[tuple[tuple[str, ...], str]]:
    """Gives each problem's place and message. The input is never quoted, since it may be a URL with a password."""
    for problem in error.errors():
        place = [str(part) for part in problem["loc"] if not str(part).startswith(UNSHOWN)]
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if problem["type"] == "extra_forbidden":
            place[-1], message = place[-1].split(_ADVICE)[-2:]
        elif problem["type"] == "missing":
            message = "is required"
        elif problem["type"] in ("model_type", "dict_type"):
            message = "should be an object, {...}"
        elif problem["type"] == "string_too_short":
            message = "is empty"
        yield tuple(place), message


def lookup(data: Any, place: tuple[str, ...]) -> Any:
    """Finds a part of a config that is not validated yet, matching its keys in any letter case."""
    for part in place:
        if isinstance(data, list):
            data = dict(enumerate(data))
        pairs = data.items() if isinstance(data, dict) else ()
        data = next((value for key, value in pairs if str(key).casefold() == part.casefold()), None)
    return data


def choose(value: Any, choices: tuple[str, ...]) -> str:
    found = names.find(value, choices) if isinstance(value, str) else None
    if found is None:
        raise ValueError(f'"{value}" is not known here. {names.suggest(str(value), choices)}')
    return found


class OneOf:
    """Lets a function validate a union of models, so that Pydantic builds only the models that a config uses."""

    def __init__(self, union: Any, validate: Callable[[Any, ValidationInfo], Any]) -> None:
        self._union, self._validate = union, validate

    def __get_pydantic_core_schema__(self, *_: Any) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(self._validate)

    def __get_pydantic_json_schema__(self, _: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(TypeAdapter(self._union).core_schema)


def chosen_by_type(union: Any) -> OneOf:
    """Validates an object as the one model of the union that its "type" names, so errors speak of no other."""
    models: dict[str, type[Model]] = {
        get_args(model.model_fields["type"].annotation)[0]: model for model in get_args(union)
    }

    def validate(data: Any, info: ValidationInfo) -> Model:
        stated = lookup(data, ("type",))
        if stated is None:
            raise ValueError(f'should be an object whose "type" is one of {", ".join(models)}')
        return models[choose(stated, tuple(models))].model_validate(data, context=info.context)

    return OneOf(union, validate)


def checked_by(parse: Callable[[str], object]) -> AfterValidator:
    """Keeps a text as it is written, provided that `parse` raises no ValueError for it."""

    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def written_as(pattern: str, advice: str) -> AfterValidator:
    """Requires a pattern. Pydantic's own check would show the user the regular expression."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"should be {advice}")
        return text

    return AfterValidator(check)


def parse_span(text: Any) -> timedelta:
    match = re.match(_SPAN, text.strip()) if isinstance(text, str) else None
    if match is None:
        raise ValueError('should be a span written [-][d.]hh:mm:ss, such as "01:00:00" or "-7.00:00:00"')
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:])
    span = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    return -span if match[1] else span


def format_span(span: timedelta) -> str:
    size = abs(span)
    clock = f"{size.seconds // 3600:02}:{size.seconds // 60 % 60:02}:{size.seconds % 60:02}"
    text = f"{size.days}.{clock}" if size.days else clock
    return f"-{text}" if span < timedelta(0) else text


def _looking_back(span: timedelta) -> timedelta:
    if span > timedelta(0):
        raise ValueError(f'would start the window after the last load and skip rows. Write "{format_span(-span)}"')
    return span


def _zone_name(name: str) -> str:
    if name.casefold() == "local":
        return get_localzone_name() or "UTC"
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        iana = {"Local", *available_timezones()}
    zones = iana | win_tz.keys()
    if get_close_matches(name.title(), zones) or names.find(name, zones):
        found = choose(name, tuple(sorted(zones)))
        return found if found in iana else win_tz[found]
    raise ValueError(
        f'"{name}" is not known here. Write UTC, Local, an IANA name such as "America/Chicago" '
        'or a Windows name such as "Central Standard Time"'
    )


def column_type(declared: str) -> ColumnType:
    parsed = parse_type(declared)
    if parsed is None or (parsed.kind == "decimal" and max(parsed.size or 0, abs(parsed.scale)) > _MOST_DIGITS):
        raise ValueError(
            "should be a type such as text, varchar(30), integer, bigint, numeric(12,2), double, boolean, date, "
            "time, timestamp, timestamptz, binary, json or uuid"
        )
    return parsed


def _iso_datetime(text: Any) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        raise ValueError("should be a date such as 2024-12-31") from None


def _scalar(value: Any) -> Any:
    if not isinstance(value, str | int | Decimal):
        raise ValueError("should be text, a number, true or false")
    return value


Span = Annotated[
    timedelta,
    PlainValidator(parse_span),
    PlainSerializer(format_span),
    WithJsonSchema({"type": "string", "pattern": _SPAN}),
]
Moment = Annotated[
    datetime, PlainValidator(_iso_datetime), PlainSerializer(datetime.isoformat), WithJsonSchema({"type": "string"})
]
Offset = Annotated[Span, AfterValidator(_looking_back)]
Zone = Annotated[str, AfterValidator(_zone_name)]
Text = Annotated[str, Field(min_length=1), written_as(r"[^\x00]*", "text with no NUL character")]
Scalar = Annotated[Any, AfterValidator(_scalar), WithJsonSchema({"type": ["string", "number", "boolean"]})]
ONE_OR_MANY = BeforeValidator(
    lambda one: [one] if isinstance(one, str) else one, json_schema_input_type=str | list[str]
)
Names = Annotated[list[Text], ONE_OR_MANY]
TypeName = Annotated[str, checked_by(column_type)]


def _without_secret(address: str) -> str:
    if any(map(redaction.holds_credential, literal_forms(address))):
        raise ValueError(_SECRET_ADVICE)
    return address


def without_secrets(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        if redaction.names_credential(name) and not all(map(VARIABLE.search, literal_forms(str(value)))):
            raise ValueError(f'"{name}" {_SECRET_ADVICE}')
    return options


def _variable(text: str) -> str:
    if not (variable := VARIABLE.fullmatch(text)) or variable["default"]:
        raise ValueError(_SECRET_ADVICE)
    return text


def _with_variables(name: str, info: ValidationInfo) -> str:
    if not isinstance(info.context, Loading) or "${" not in name:
        return name
    for file in files_named(name, info.context.folder):
        info.context.watch(file)
    try:
        return expanded_name(name, info.context.folder)
    except ConfigError as error:
        raise ValueError(str(error).rstrip(".")) from None


# The name of a table, schema or folder is expanded as the config loads, so that runs and their state have the real one.
ObjectName = Annotated[Text, AfterValidator(_with_variables)]
# Between double quotes, C:\temp\new has a tab and a line break.
_NO_ESCAPES = written_as(r"[^\x00-\x1f]*\s*", "free of tabs and line breaks. Write each backslash twice, or use /")
Address = Annotated[Text, _NO_ESCAPES, AfterValidator(_without_secret)]
HttpAddress = Annotated[Address, written_as(r"(?i)(https?://|\$\{).+", "an http:// or https:// URL")]
Secrets = Annotated[dict[Text, Scalar], AfterValidator(without_secrets)]
Secret = Annotated[str, AfterValidator(_variable)]
