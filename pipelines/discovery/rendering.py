"""Writes JSON or YAML with comments, laid out as a person would."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

_WIDTH = 120
_INDENT = "  "


@dataclass(frozen=True)
class Commented:
    """A value with comments above it."""

    value: Any
    comments: Sequence[str] = ()


def render(document: Commented) -> str:
    return "\n".join(_lines(document, "", "")) + "\n"


def render_yaml(document: Commented) -> str:
    """Values are written as in JSON, which is YAML too, so that no name can be taken for a number or a boolean."""
    return "\n".join([*_comment_lines(document.comments, "", "#"), *_yaml_lines(document.value, "")]) + "\n"


def without_comments(value: Any) -> Any:
    if isinstance(value, Commented):
        return without_comments(value.value)
    if isinstance(value, dict):
        return {key: without_comments(part) for key, part in value.items()}
    return list(map(without_comments, value)) if isinstance(value, list) else value


def _yaml_lines(mapping: dict[str, Any], indent: str) -> Iterator[str]:
    for key, part in mapping.items():
        if isinstance(part, Commented):
            yield from _comment_lines(part.comments, indent, "#")
        value = part.value if isinstance(part, Commented) else part
        label = key if re.fullmatch(r"(?i)(?!(null|true|false)\Z)[a-z_][a-z0-9_]*", key) else _flat(key)
        if value and isinstance(value, dict):
            yield f"{indent}{label}:"
            yield from _yaml_lines(value, indent + _INDENT)
        else:
            yield f"{indent}{label}: {_flat(without_comments(value))}"


def _lines(value: Any, label: str, indent: str) -> list[str]:
    if isinstance(value, Commented):
        return [*_comment_lines(value.comments, indent), *_lines(value.value, label, indent)]
    flat = _flat(value)
    if flat is not None and (not isinstance(value, dict | list) or len(indent + label + flat) < _WIDTH):
        return [indent + label + flat]
    inner = indent + _INDENT
    if isinstance(value, dict):
        entries = [_lines(part, f"{_flat(key)}: ", inner) for key, part in value.items()]
    elif all(isinstance(part, str) for part in value):
        entries = [[inner + row] for row in _rows(value, _WIDTH - len(inner))]
    else:
        entries = [_lines(part, "", inner) for part in value]
    for entry in entries[:-1]:
        entry[-1] += ","
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return [indent + label + opening, *(line for entry in entries for line in entry), indent + closing]


def _flat(value: Any) -> str | None:
    """Formats the value on one line, unless it holds a comment."""
    if isinstance(value, Commented):
        return None if value.comments else _flat(value.value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if not isinstance(value, dict | list):
        # JSON lets these control characters stand, but a terminal would act on them.
        return re.sub("[\x7f-\x9f]", lambda found: rf"\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
    parts = [_flat(part) for part in (value.values() if isinstance(value, dict) else value)]
    if None in parts:
        return None
    if isinstance(value, list):
        return f"[{', '.join(map(str, parts))}]"
    pairs = ", ".join(f"{_flat(key)}: {part}" for key, part in zip(value, parts, strict=True))
    return f"{{ {pairs} }}" if pairs else "{}"


def _rows(names: Sequence[str], width: int) -> list[str]:
    rows: list[str] = []
    for name in map(_flat, names):
        if rows and len(f"{rows[-1]}, {name},") <= width:
            rows[-1] += f", {name}"
        else:
            rows.append(str(name))
    return rows


def _comment_lines(comments: Sequence[str], indent: str, sign: str = "//") -> Iterator[str]:
    start = f"{indent}{sign} "
    for comment in comments:
        # A name may hold a line break, which would end the comment.
        plain = "".join(character if character.isprintable() else " " for character in comment)
        yield from textwrap.wrap(
            plain, _WIDTH, initial_indent=start, subsequent_indent=start, break_long_words=False, break_on_hyphens=False
        )
