"""Reads JSON with comments and trailing commas."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from pipelines.errors import ConfigError

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 32
CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"

# These are the keys and list indexes that lead to a value.
Place = tuple[str, ...]

_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENTS = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMAS = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_TOKENS = re.compile(rf"{_STRING}|[\[\]{{}},:]|[^\s\[\]{{}},:]+", re.DOTALL)
_BRACKETS = re.compile(rf"{_STRING}|([\[{{\]}}])", re.DOTALL)
# The first pattern that matches where the parser stopped gives the cause.
_ADVICE = (
    (r"\\|u(?![0-9a-fA-F]{4})\w*\\", "Write each backslash twice, or use / in a path."),
    (f"['{CURLY_QUOTES}]", 'Use plain double quotes, ".'),
    ("[\xa0\u200b\ufeff]", "There is an invisible character here, as text from a web page may have. Type it anew."),
    ("```", "Remove the lines of backticks around the config."),
    (r"#|---|\w+:\s", "A comment starts with //, a key is in double quotes, and a YAML file's name ends in .yaml."),
)


class _RepeatedKeyError(Exception):
    pass


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES >> 20} MiB.")
        # Windows PowerShell saves a redirected output as UTF-16.
        return path.read_text(encoding=json.detect_encoding(path.read_bytes()))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
    except IsADirectoryError:
        raise ConfigError(f"Cannot read {path}, which is a folder. Name a file in it.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def empty_file(path: Path) -> ConfigError:
    advice = "`tablesync discover` writes a first config. In an included file with nothing to add, write {}."
    return ConfigError(f"{path} is empty. {advice}")


def read_jsonc(path: Path) -> Any:
    text = _plain_json(path)
    if not text.strip():
        raise empty_file(path)
    try:
        _check_depth(text)
        # Strict mode is off, so that a query can span lines.
        data = json.loads(text, parse_float=Decimal, object_pairs_hook=_without_repeats, strict=False)
        # This raises for half of a surrogate pair, which JSON can express but no message or database can hold.
        json.dumps(data, ensure_ascii=False, default=str).encode()
    except json.JSONDecodeError as error:
        advice = next((f" {advice}" for start, advice in _ADVICE if re.match(start, text[error.pos :])), "")
        place = f"{path}, line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{place}: not JSON: {error.msg}.{advice}") from None
    except _RepeatedKeyError as error:
        first: dict[Place, int] = {}
        repeats = (
            line
            for index, (place, line) in enumerate(_lines(text))
            if first.setdefault(place, index) != index and place[-1] == error.args[0]
        )
        raise ConfigError(
            f'{path}, line {next(repeats)}: the key "{error.args[0]}" appears twice in one object.'
        ) from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}.") from None
    return data


def key_lines(path: Path) -> dict[Place, int]:
    """Gives the line of each key and item, or nothing if the file has been broken or removed since it was read."""
    try:
        return dict(_lines(_plain_json(path)))
    except (ConfigError, ValueError, IndexError):
        return {}


def _plain_json(path: Path) -> str:
    return _TRAILING_COMMAS.sub(_blank, _COMMENTS.sub(_blank, read_text(path)))


def _lines(text: str) -> Iterator[tuple[Place, int]]:
    # Each open object has its current key here, and each open list its current index.
    place: list[str | int] = []
    line, position, previous = 1, 0, ""
    for match in _TOKENS.finditer(text):
        token = match[0]
        line += text.count("\n", position, match.start())
        position = match.start()
        if token in ("]", "}"):
            place.pop()
        elif previous in ("[", "{", ","):
            last = place[-1]
            place[-1] = last + 1 if isinstance(last, int) else json.loads(token, strict=False)
            yield tuple(map(str, place)), line
        if token in ("[", "{"):
            place.append(-1 if token == "[" else "")
        previous = token


def _blank(match: re.Match[str]) -> str:
    """Blanks rather than removes, so that an error's line and column are the file's."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _check_depth(text: str) -> None:
    depth = 0
    for match in _BRACKETS.finditer(text):
        if bracket := match[1]:
            depth += 1 if bracket in "[{" else -1
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise _RepeatedKeyError(key)
        mapping[key] = value
    return mapping
