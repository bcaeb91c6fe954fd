"""The top level of a config file, and the JSON Schema that follows from it."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from pipelines.config.alerts import AlertsConfig
from pipelines.config.base import Model, Names
from pipelines.config.groups import GroupConfig
from pipelines.config.lifecycle import ArchiveConfig, ExportConfig, StorageConfig
from pipelines.config.models import ConnectionConfig, Entry, PipelineConfig, Settings
from pipelines.config.records import FeedConfig

# No model has this key, since templates are expanded before anything is validated.
_FOR_EACH = {
    "description": "Repeats this entry for each combination of the variables' values, which are written ${name}.",
    "type": "object",
    "minProperties": 1,
    "additionalProperties": {"type": "array", "minItems": 1},
}
_VARIABLE = {"description": "A variable of forEach, such as ${table.rows}.", "type": "string", "pattern": r"\$\{\w"}


class ConfigFile(Model):
    """A tablesync config."""

    json_schema: str | None = Field(None, alias="$schema")
    include: Names = []
    """Paths or globs of further config files, from this file's folder."""
    settings: Settings | None = None
    connections: dict[str, ConnectionConfig] = {}
    defaults: PipelineConfig | None = None
    """Merged under every pipeline."""
    pipelines: dict[str, PipelineConfig] = {}
    groups: dict[str, GroupConfig] = {}
    storage: StorageConfig | None = None
    alerts: AlertsConfig | None = None
    feeds: dict[str, FeedConfig] = {}
    exports: dict[str, ExportConfig] = {}
    archives: dict[str, ArchiveConfig] = {}


def _attribute_docstrings(model: type[Model]) -> dict[str, str]:
    """Gives the text that stands under each field, in the class that last declares the field."""
    found = {}
    for declaring in [base for base in reversed(model.__mro__) if issubclass(base, Model)]:
        [definition] = ast.parse(inspect.getsource(declaring)).body
        assert isinstance(definition, ast.ClassDef)
        for statement, following in pairwise([*definition.body, None]):
            match statement, following:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
                case ast.AnnAssign(target=ast.Name(id=name)), _:
                    found.pop(name, None)
    return found


class _WithDescriptions(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        generated, model = super().model_schema(schema), schema["cls"]
        for name, text in _attribute_docstrings(model).items():
            generated["properties"][model.model_fields[name].alias]["description"] = text
        if issubclass(model, Entry | ConnectionConfig):
            generated["properties"]["forEach"] = dict(_FOR_EACH)
        return generated


def _or_variable(rules: dict[str, Any]) -> dict[str, Any]:
    """In a template, a variable may stand for a value of any type."""
    notes = {key: rule for key, rule in rules.items() if key in ("title", "description", "default")}
    checks = {key: rule for key, rule in rules.items() if key not in notes}
    choices = checks["anyOf"] if checks.keys() == {"anyOf"} else [checks]
    if any(choice.get("type") == "string" and choice.keys() <= {"type", "minLength"} for choice in choices):
        return rules
    return {"anyOf": [*choices, {"$ref": "#/$defs/Variable"}], **notes}


def json_schema() -> dict[str, Any]:
    """Gives the JSON Schema that editors use to complete and check a config."""
    schema = ConfigFile.model_json_schema(schema_generator=_WithDescriptions)
    definitions = schema["$defs"]
    # The required keys of these may come from "defaults", which a schema cannot see.
    for name in ("PipelineConfig", "SourceConfig", "DestinationConfig", "SyncModes", "ParameterConfig"):
        del definitions[name]["required"]
    for name in ("PipelineConfig", "GroupConfig"):
        schedules = definitions[name]["properties"]["schedule"]
        schedules["additionalProperties"] = {"anyOf": [schedules["additionalProperties"], {"type": "null"}]}
    for model in definitions.values():
        for key, rules in model.get("properties", {}).items():
            if key not in ("type", "forEach"):
                model["properties"][key] = _or_variable(rules)
    definitions["Variable"] = _VARIABLE
    schema["patternProperties"] = {"^x-": {"description": "Ignored. It is a place for YAML's anchors."}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "allowTrailingCommas": True, **schema}
