"""Expands `forEach`: one entry, written once, for each combination of its variables' values."""

import math
import os
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import product
from typing import Any

from pipelines.common import names
from pipelines.config.base import lookup
from pipelines.config.jsonc import Place

MAX_ENTRIES = 20_000
MAX_CHARACTERS = 200_000_000
# Each value counts as this many characters besides its text, so that the limit bounds the time too.
_CHARACTERS_PER_VALUE = 40
_VARIABLE = re.compile(r"\$\{(\w+)((?:\.\w+)*)\}")
# This is a variable in any of the ways in which people write one.
_LEFT_OVER = re.compile(
    r"\$\{ *(?P<name>[^\W\d]\w*)(?P<fields>(?:\.\w+)*)(?::-[^{}]*)? *\}"
    r"|(?<![\w$])\$(?P<bare>\w+)(?![\w$])|\{\{ *(?P<jinja>\w+)[\w.]* *\}\}"
)
# These keys never read the environment, and a wrong text in them can go unnoticed.
_LITERAL_KEYS = {
    *("query", "where", "purgewhere", "updatewhen", "sql", "prescripts", "postscripts"),
    *("value", "pattern", "tags", "owner"),
}
# What these hold is for another program, with keys and variables of its own.
_FREE_FORM_KEYS = {"params", "headers", "body", "auth", "options", "command"}

Values = dict[str, Any]


class TemplateError(Exception):
    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


def is_template(entry: Any) -> bool:
    return lookup(entry, ("forEach",)) is not None


def without_for_each(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    return {key: value for key, value in entry.items() if key.casefold() != "foreach"}


def count(template: dict[str, Any]) -> int:
    """Checks the template's forEach, and gives the number of entries that it stands for."""
    variables = lookup(template, ("forEach",))
    if sum(key.casefold() == "foreach" for key in template) > 1:
        raise TemplateError(("forEach",), "this key is given twice, in different letter case")
    if not (isinstance(variables, dict) and variables):
        raise TemplateError(("forEach",), 'should give each variable a list, as in {"plant": ["north", "south"]}')
    for name, values in variables.items():
        if not re.fullmatch(r"\w+", name):
            raise TemplateError(("forEach", name), "a variable's name takes letters, digits and _")
        if not (isinstance(values, list) and values):
            raise TemplateError(("forEach", name), "should be a list of one value or more")
    return math.prod(map(len, variables.values()))


def combinations(template: dict[str, Any]) -> Iterator[Values]:
    variables = lookup(template, ("forEach",))
    return (dict(zip(variables, values, strict=True)) for values in product(*variables.values()))


def describe(values: Values) -> str:
    """Shows an object by its name, or else by its first field, since the others may be long."""
    shown = []
    for name, value in values.items():
        if isinstance(value, dict) and value:
            field = "name" if "name" in value else next(iter(value))
            shown.append(f"{name}.{field}={value[field]}")
        else:
            shown.append(f"{name}={value}")
    return ", ".join(shown)


class Expander:
    """Replaces variables, within one limit for the whole config."""

    def __init__(self) -> None:
        self._characters = 0
        self._variables: set[str] = set()

    def resolved(self, given: Values) -> Values:
        """A variable's value may use the variables before it."""
        self._variables.update(given)
        values: Values = {}
        for name, value in given.items():
            later = [found[1] for found in _VARIABLE.finditer(repr(value)) if found[1] in given.keys() - values]
            if later:
                raise TemplateError(("forEach", name), f'uses ${{{later[0]}}}, so list "{later[0]}" before it')
            values[name] = self.filled(value, values, ("forEach", name))
        return values

    def filled(self, data: Any, values: Values, place: Place = ()) -> Any:
        self._spend(_CHARACTERS_PER_VALUE)
        if isinstance(data, dict):
            mapping = {}
            for key, value in data.items():
                name = self.text(key, values, (*place, key))
                if name in mapping:
                    raise TemplateError((*place, key), f'gives the key "{name}" a second time')
                mapping[name] = self.filled(value, values, (*place, key))
            return mapping
        if isinstance(data, list):
            items: list[Any] = []
            for index, item in enumerate(data):
                value = self.filled(item, values, (*place, str(index)))
                items += value if isinstance(item, str) and isinstance(value, list) else [value]
            return items
        if not isinstance(data, str):
            return data
        if (whole := _VARIABLE.fullmatch(data)) and whole[1] in values:
            value = _value(whole, values, place)
            self._spend(len(repr(value)))
            return value
        return self.text(data, values, place)

    def text(self, text: str, values: Values, place: Place = ()) -> str:
        if "${" not in text:
            return text

        def replace(variable: re.Match[str]) -> str:
            # A name with a field cannot be an environment variable's.
            if variable[1] not in values and not variable[2]:
                return variable[0]
            value = _value(variable, values, place)
            if value is None or isinstance(value, list | dict):
                kind = "null" if value is None else "a list" if isinstance(value, list) else "an object"
                raise TemplateError(place, f"{variable[0]} is {kind}, so it cannot be part of a text or a name")
            written = format(value, "f") if isinstance(value, Decimal) else str(value)
            self._spend(len(written))
            return written.lower() if isinstance(value, bool) else written

        self._spend(len(text))
        return _VARIABLE.sub(replace, text)

    def refuse_unfilled(self, data: Any, values: Values, place: Place = ()) -> None:
        """Refuses a variable that nothing will replace. Left in a query, it would select no rows and raise no error."""
        if not self._variables:
            return
        if isinstance(data, dict | list):
            for key, value in data.items() if isinstance(data, dict) else enumerate(data):
                self.refuse_unfilled(value, values, (*place, str(key)))
        elif isinstance(data, str) and ("$" in data or "{{" in data):
            for found in _LEFT_OVER.finditer(data):
                if fault := self._fault_of(found, values, place):
                    raise TemplateError(place, f"uses {found[0]}, {fault}")

    def _fault_of(self, found: re.Match[str], values: Values, place: Place) -> str | None:
        name = found["name"] or found["bare"] or found["jinja"]
        keys = [key.casefold() for key in place if not key.isdigit()]
        is_free_form = not _FREE_FORM_KEYS.isdisjoint(keys)
        if name in values and (found["name"] or not is_free_form):
            return f"but a variable of forEach is written ${{{name}}}"
        if not found["name"]:
            return None
        is_literal = not is_free_form and not _LITERAL_KEYS.isdisjoint(keys[-1:])
        if name in self._variables and (is_literal or found["fields"] or name not in os.environ):
            return f'so this entry needs "{name}" in a forEach'
        if values and is_literal:
            return f"which is not in forEach, and this key does not read the environment. {names.suggest(name, values)}"
        return None

    def _spend(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS // 10**6} MB"
            raise TemplateError(("forEach",), f"with this, templates give more than {limit}. Split the config")


def _value(variable: re.Match[str], values: Values, place: Place) -> Any:
    value: Any = values
    for field in (variable[1] + variable[2]).split("."):
        fields = value if isinstance(value, dict) else {}
        if field not in fields:
            kind = "variable" if value is values else "field"
            raise TemplateError(place, f'{variable[0]}: no {kind} "{field}" in forEach. {names.suggest(field, fields)}')
        value = fields[field]
    return value
