"""Reads YAML into the values that JSON would give.

PyYAML only parses. Its own loaders follow YAML 1.1, where `no` is false and 01:00:00 is 3600.
"""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pipelines.config.jsonc import CURLY_QUOTES, MAX_DEPTH, Place, empty_file, read_text
from pipelines.errors import ConfigError

MAX_VALUES = 2_000_000
# A long text counts as one more value for every so many characters.
_CHARACTERS_PER_VALUE = 100

_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,999}|(-?(?:0|[1-9][0-9]*)\.[0-9]+(?:[eE][-+]?[0-9]{1,4})?)")
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# "null" is one of the choices of these keys. Read as no value, it would select their default instead.
_NULL_IS_A_CHOICE = {"oninvalid", "onmiss"}
_TEXT_TAG = "tag:yaml.org,2002:str"
_QUOTE = (
    'Put a value in quotes if it starts with *, {, [, !, &, %, @ or a quote, or holds ": ". '
    "Between brackets or braces, also quote one that holds a comma or a ${variable}."
)
_JOINED_COMMENT = (
    "YAML joins these lines into one, so a -- comment would swallow the SQL after it. Write it as a block, after |."
)
_CUT_NUMBER = re.compile(r" (#\d)")


class _Node(NamedTuple):
    value: Any
    # These two count what aliases stand for.
    size: int = 1
    height: int = 0


def read_yaml(path: Path) -> tuple[Any, dict[Place, int]]:
    """Gives the data, and the line of each key and item."""
    text = read_text(path)
    reader = _Reader(path, text)
    try:
        return reader.document(), reader.lines
    except yaml.MarkedYAMLError as error:
        line, column = (error.problem_mark.line, error.problem_mark.column) if error.problem_mark else (0, 0)
        problem = f"not YAML: {error.problem}. {_advice(error, text, line, column)}"
        raise ConfigError(f"{path}, line {line + 1}, column {column + 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n")
        raise ConfigError(f"{path}, line {line + 1}: not YAML: {error.reason}. Remove the character.") from None


def _advice(error: yaml.MarkedYAMLError, text: str, line: int, column: int) -> str:
    if "double-quoted" in str(error.context) or "escape" in str(error.problem):
        return "Put a value that holds a backslash in single quotes."
    if spaced := re.search(r"(?m)(^ *|[:-])\xa0", text):
        number = text.count("\n", 0, spaced.end()) + 1
        return f"Line {number} has a no-break space, as text from a web page may. Type a plain space there."
    lines = text.split("\n")
    written = "".join(lines[line : line + 1])
    if "\t" in written[: column + 1]:
        return "Indent with spaces, not tabs."
    if written.startswith("```"):
        return "Remove the lines of backticks around the config."
    if any(near.lstrip().startswith("//") for near in lines[max(line - 1, 0) : line + 1]):
        return "A comment starts with #."
    return f"Check the indentation. {_QUOTE}"


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self.lines: dict[Place, int] = {}
        self._path = path
        self._written = re.split("[\n\x85\u2028\u2029]", text)
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str, _Node] = {}

    def document(self) -> Any:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            raise empty_file(self._path)
        root = self._node(next(self._events), ())
        next(self._events)
        for event in self._events:
            # A last line of --- starts a document that holds nothing.
            if isinstance(event, yaml.CollectionStartEvent) or (isinstance(event, yaml.ScalarEvent) and event.value):
                raise self._error(event, "this is a second document. Give it a file of its own, and include that.")
        return root.value

    def _error(self, event: Any, message: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {_line(event)}: {message}")

    def _node(self, event: Any, place: Place) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"this alias names no anchor that ends above it. {_QUOTE}")
            node = self._anchors[event.anchor]
        elif event.tag and not (event.tag == _TEXT_TAG and isinstance(event, yaml.ScalarEvent)):
            raise self._error(event, f"a config takes no YAML tag but !!str. {_QUOTE}")
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node(self._scalar(event, place), 1 + len(event.value) // _CHARACTERS_PER_VALUE)
        elif len(place) >= MAX_DEPTH:
            node = _Node(None, height=1)
        else:
            node = self._list(place) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(event, place)
        if len(place) + node.height > MAX_DEPTH:
            raise self._error(event, f"it is nested more than {MAX_DEPTH} levels deep.")
        if node.size > MAX_VALUES:
            raise self._error(event, f"with its aliases written out, this has more than {MAX_VALUES:,} values.")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, place: Place) -> Any:
        """Refuses valid YAML that gives another text than the one its writer sees."""
        text, end = event.value, event.end_mark
        if "--" in text and event.style != "|" and "command" not in map(str.casefold, place):
            for line in self._written[event.start_mark.line : end.line]:
                # Quotes and backslashes are written in another way than they are read.
                comment = re.search(r"--[^'\"\\]*", line.rstrip())
                if comment and re.search(rf"{re.escape(comment[0])}(['\"\\]| \S)", text):
                    raise self._error(event, _JOINED_COMMENT)
        if event.style or event.tag:
            return text
        self._refuse_curly_quote(event)
        value = _plain(text, place)
        if isinstance(value, str) and (cut := _CUT_NUMBER.match(self._written[end.line], end.column)):
            remedy = "Put the whole value in quotes, or a space after the #."
            raise self._error(event, f"the value ends before {cut[1]}, which YAML takes for a comment. {remedy}")
        return value

    def _refuse_curly_quote(self, event: Any) -> None:
        if not event.style and event.value.startswith(tuple(CURLY_QUOTES)):
            raise self._error(event, "this starts with a curly quote, which would be part of the text. Type \" or '.")

    def _list(self, place: Place) -> _Node:
        items: list[_Node] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            inner = (*place, str(len(items)))
            self.lines[inner] = _line(event)
            items.append(self._node(event, inner))
        return _holding([item.value for item in items], items)

    def _mapping(self, start: Any, place: Place) -> _Node:
        own: dict[str, _Node] = {}
        merged: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent) or key.tag not in (None, _TEXT_TAG):
                raise self._error(key, f"a key should be plain text. {_QUOTE}")
            self._refuse_curly_quote(key)
            if key.value in own:
                raise self._error(key, f'the key "{key.value}" appears twice in one object.')
            inner, event = (*place, key.value), next(self._events)
            if start.flow_style and isinstance(event, yaml.ScalarEvent) and not (event.value or event.style):
                raise self._error(key, f"a key between braces has no value. {_QUOTE}")
            self.lines[inner] = _line(key)
            own[key.value] = self._node(event, inner)
            if key.value == "<<":
                merged = self._merged(key, own["<<"].value)
        return _holding(merged | {name: node.value for name, node in own.items() if name != "<<"}, list(own.values()))

    def _merged(self, key: Any, given: Any) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for mapping in given if isinstance(given, list) else [given]:
            if not isinstance(mapping, dict):
                raise self._error(key, "<< takes the alias of an object, or a list of them.")
            merged |= {name: value for name, value in mapping.items() if name not in merged}
        return merged


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _holding(value: Any, children: list[_Node]) -> _Node:
    height = max((child.height for child in children), default=0)
    return _Node(value, 1 + sum(child.size for child in children), 1 + height)


def _plain(text: str, place: Place) -> Any:
    """Codes such as 007, 0x1F and 1E3 stay text, since a number would lose how they are written."""
    if text.casefold() == "null" and place and place[-1].casefold() in _NULL_IS_A_CHOICE:
        return text
    if number := _NUMBER.fullmatch(text):
        return Decimal(text) if number[1] else int(text)
    return _WORDS.get(text, text)
