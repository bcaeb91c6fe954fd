"""Joins a config's files and expands its templates, and knows where each entry is written."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pipelines.common import names, redaction
from pipelines.config import CONFIG_VARIABLE, templates
from pipelines.config.base import lookup
from pipelines.config.jsonc import Place, key_lines, read_jsonc, read_text
from pipelines.config.templates import Expander, TemplateError, Values
from pipelines.errors import ConfigError

ENTRIES = ("pipelines", "groups", "feeds", "exports", "archives")
NAMED_SECTIONS = ("connections", *ENTRIES)
MAX_FILES = 10_000
MAX_INCLUDE_DEPTH = 32
MAX_PROBLEMS = 500

_LONGEST_VALUES = 200
_YAML = (".yaml", ".yml")
_SUFFIXES = (".json", ".jsonc", *_YAML)
_INCLUDABLE = (*NAMED_SECTIONS, "include", "$schema")


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in _YAML


class _File:
    def __init__(self, path: Path, data: Any, lines: Callable[[], dict[Place, int]] = dict) -> None:
        if isinstance(data, dict):
            # As in Docker Compose, these keys are a place for YAML's anchors.
            data = {key: part for key, part in data.items() if not key.startswith("x-")}
        self.path, self.data, self._read_lines = path, data, lines

    @classmethod
    def read(cls, path: Path) -> "_File":
        if not is_yaml(path):
            return cls(path, read_jsonc(path), lambda: key_lines(path))
        # A JSON config does not pay for importing PyYAML.
        from pipelines.config.yaml_file import read_yaml

        data, lines = read_yaml(path)
        return cls(path, data, lambda: lines)

    @cached_property
    def _lines(self) -> dict[str, int]:
        return {".".join(place).casefold(): line for place, line in self._read_lines().items()}

    def nearest(self, problem: str) -> tuple[int | None, int]:
        """Gives the line of the innermost written part of a problem's place, and how much of the problem follows."""
        for place in _places(problem):
            if line := self._lines.get(place.casefold()):
                return line, len(problem) - len(place)
        return None, len(problem)


def _places(problem: str) -> list[str]:
    """Gives what the problem's place may be, longest first. A name can hold dots and colons itself."""
    return [problem[: end.start()] for end in re.finditer("[.:]", problem[:1000])][::-1]


@dataclass(frozen=True)
class _Origin:
    file: _File
    # This is the entry's place as the file has it, with variables in its name.
    place: str
    values: Values = field(default_factory=dict)


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _real(path: Path) -> Path:
    # Path.resolve raises for a link that leads to itself.
    return Path(os.path.realpath(path))


def _matches(folder: Path, pattern: str) -> list[Path]:
    found = (folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True)))  # noqa: PTH207
    return [path for path in found if path.suffix.lower() in _SUFFIXES and not path.is_dir()]


class Stamps:
    """Tells whether the files of a config have changed. Each is stamped before it is read, so no edit is missed."""

    def __init__(self) -> None:
        self.files: dict[Path, object] = {}
        self._globs: dict[tuple[Path, str], list[Path]] = {}

    def exists(self, path: Path) -> bool:
        return self.files.setdefault(path, _stamp(path)) is not None

    def matches(self, folder: Path, pattern: str) -> list[Path]:
        return self._globs.setdefault((folder, pattern), _matches(folder, pattern))

    def are_current(self) -> bool:
        same_files = all(_matches(*pattern) == found for pattern, found in self._globs.items())
        return same_files and all(_stamp(file) == stamp for file, stamp in self.files.items())


class Assembly:
    """Collects the problems of one config too, since it can say where each is."""

    def __init__(self, path: Path, *, skip_empty: bool = False) -> None:
        self.path = path
        self.stamps = Stamps()
        self.has_entries = False
        # An included file is empty while the shell sends the output of `discover` into it.
        self.skipped: list[Path] = []
        self.expander = Expander()
        self._skip_empty = skip_empty
        self._main = _File(path, None)
        self._origins: dict[str, _Origin] = {}
        self._problems: list[tuple[str, _Origin | None]] = []
        self._reported: set[object] = set()
        self._texts: dict[str, str] = {}
        self._expanded = 0

    def read(self, sections: Collection[str] = NAMED_SECTIONS, added: Any = None) -> Any:
        """Gives the config as one file with no template would hold it. Only `sections` are joined and expanded.

        `added` counts as one more included file.
        """
        if not self.stamps.exists(self.path):
            raise ConfigError(
                f"There is no config at {self.path}. Run tablesync in the config's folder, or name the file with "
                f"--config or {CONFIG_VARIABLE}. `tablesync discover` writes a first config, and `copy` needs none."
            )
        self._main = _File.read(self.path)
        return self._assembled(sections, _File(Path("the output"), added))

    def assemble(self, data: Any) -> Any:
        self._main = _File(self.path, data)
        return self._assembled(NAMED_SECTIONS)

    def values(self, place: str) -> Values:
        """Gives the variables of an entry that a template gave."""
        return self._origins[place].values if place in self._origins else {}

    def query(self, name: str, place: str) -> str:
        """Reads the query file of the entry that `place` lies in."""
        if name not in self._texts:
            self.stamps.exists(self.path.parent / name)
            self._texts[name] = read_text(self.path.parent / name)
        values = self._origin_of(f"{place}:")[0].values
        text = self.expander.text(self._texts[name], values) if values else self._texts[name]
        self.expander.refuse_unfilled({"query": text}, values)
        return text

    def _assembled(self, sections: Collection[str], *added: _File) -> Any:
        if not isinstance(self._main.data, dict):
            return self._main.data
        files = [self._main, *self._included(self._main, [_real(self.path)], set()), *added]
        self.has_entries = any(lookup(file.data, (section,)) for file in files for section in ENTRIES)
        data = {key: part for key, part in self._main.data.items() if key.casefold() != "include"}
        for section in sections:
            key = next((key for key in data if key.casefold() == section), section)
            parts = [(file, part) for file in files if isinstance(part := lookup(file.data, (section,)), dict)]
            if parts and isinstance(data.get(key), dict | None):
                data[key] = {name: entry for file, part in parts for name, entry in self._entries(file, section, part)}
        # Entries that are missing for these reasons would bring false problems in those that refer to them.
        self.raise_problems()
        return data

    def _included(self, file: _File, chain: list[Path], seen: set[Path]) -> Iterator[_File]:
        for place, path in self._named_by(file):
            real = _real(path)
            if real in chain:
                circle = " -> ".join(map(self._name, [*chain[chain.index(real) :], real]))
                self._report_in(file, place, f"goes in a circle: {circle}")
            elif real in seen:
                continue
            elif not self.stamps.exists(path):
                self._report_in(file, place, f"there is no file {path}")
            elif len(seen) >= MAX_FILES or len(chain) > MAX_INCLUDE_DEPTH:
                limits = f"{MAX_FILES:,} files, {MAX_INCLUDE_DEPTH} levels deep"
                self._report_in(file, place, f"a config can include at most {limits}")
            elif self._skip_empty and not path.stat().st_size:
                seen.add(real)
                self.skipped.append(path)
            else:
                seen.add(real)
                included = _File.read(path)
                self._check_included(included)
                yield included
                yield from self._included(included, [*chain, real], seen)

    def _named_by(self, file: _File) -> Iterator[tuple[str, Path]]:
        given = lookup(file.data, ("include",))
        for index, pattern in enumerate(given if isinstance(given, list) else [] if given is None else [given]):
            place = f"include.{index}" if isinstance(given, list) else "include"
            if not (isinstance(pattern, str) and pattern) or "\0" in pattern:
                self._report_in(file, place, 'should be a path or a glob, such as "plants/*.yaml"')
            elif re.search(r"^~|\$\{|[\\\x01-\x1f]", pattern):
                # As a glob, it would match nothing and bring no error.
                self._report_in(file, place, "takes no variable, ~ or backslash. Write the path out, with /")
            elif names.is_glob(pattern):
                own = _real(file.path)
                found = self.stamps.matches(file.path.parent, pattern)
                yield from ((place, path) for path in found if _real(path) != own)
            else:
                yield place, file.path.parent / pattern

    def _check_included(self, file: _File) -> None:
        if not isinstance(file.data, dict):
            self._report_in(file, "the top level", "should be an object, {...}")
            return
        seen = set()
        for key, part in file.data.items():
            folded = key.casefold()
            if folded in ("settings", "defaults", "storage", "alerts"):
                self._report_in(file, key, f"holds for the whole config, so it belongs in {self.path.name}")
            elif folded not in _INCLUDABLE:
                self._report_in(file, key, f"unknown key. {names.suggest(key, _INCLUDABLE)}")
            elif folded in seen:
                self._report_in(file, key, "this key is given twice, in different letter case")
            elif folded in NAMED_SECTIONS and not isinstance(part, dict | None):
                self._report_in(file, key, "should be an object, {...}")
            seen.add(folded)

    def _entries(self, file: _File, section: str, written: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, given in written.items():
            origin, body = _Origin(file, f"{section}.{key}"), templates.without_for_each(given)
            if not templates.is_template(given):
                if self._claim(origin.place, origin):
                    yield key, body
                continue
            try:
                self._count(origin, templates.count(given))
                for combination in templates.combinations(given):
                    origin = _Origin(file, origin.place, combination)
                    values = self.expander.resolved(combination)
                    name = self.expander.text(key, values)
                    if "${" in name:
                        raise TemplateError((), f"the name has a variable that is not in {names.listing(values)}")
                    if not self._claim(f"{section}.{name}", _Origin(file, origin.place, values)):
                        break
                    yield name, self.expander.filled(body, values)
            except TemplateError as error:
                self._add(f"{'.'.join((origin.place, *error.place))}: {error}", origin)

    def _count(self, origin: _Origin, entries: int) -> None:
        self._expanded += entries
        if self._expanded > templates.MAX_ENTRIES:
            limit = f"all templates together may give {templates.MAX_ENTRIES:,}"
            self._add(f"{origin.place}.forEach: gives {entries:,} entries, and {limit}. Split the config", origin)
            self.raise_problems()

    def _claim(self, place: str, origin: _Origin) -> bool:
        first = self._origins.setdefault(place, origin)
        if first is not origin:
            same_template = (first.file, first.place) == (origin.file, origin.place)
            remedy = "Use every variable in the name, and list each value once" if same_template else "Rename one"
            other = _described(self._line(first, f"{first.place}:"), first.values)
            self._add(f'{origin.place}: the name "{place.partition(".")[2]}" is taken by {other}. {remedy}', origin)
        return first is origin

    def report(self, problem: str) -> None:
        """Takes a problem as "place: message", where the place has an entry's expanded name."""
        self._add(problem, None)

    def _report_in(self, file: _File, place: str, message: str) -> None:
        self._add(f"{place}: {message}", _Origin(file, place))

    def _add(self, problem: str, origin: _Origin | None) -> None:
        key = (problem, origin and origin.file)
        if key not in self._reported:
            self._reported.add(key)
            self._problems.append((problem, origin))
        if len(self._problems) >= MAX_PROBLEMS:
            raise self._error()

    def raise_problems(self) -> None:
        if self._problems:
            raise self._error()

    def _error(self) -> ConfigError:
        """A fault in a template is listed once, however many entries have it."""
        alike: dict[tuple[str, str], list[tuple[str, Values]]] = {}
        for problem, known in self._problems:
            origin, written = (known, problem) if known else self._origin_of(problem)
            advice = _quoting_advice(origin) if problem.endswith("should be a valid string") else ""
            fault = written.partition(": ")[0] if origin.values else written
            alike.setdefault((self._line(origin, written), fault), []).append((problem + advice, origin.values))
        problems, sources = [], []
        for (line, _), ((problem, values), *others) in alike.items():
            problems.append(problem)
            sources.append(_described(line, values) + (f", and {len(others):,} more like it" if others else ""))
        count = ("at least " if len(self._problems) >= MAX_PROBLEMS else "") + names.counted(len(problems), "problem")
        return ConfigError(f"{self.path} has {count}:", problems, sources)

    def _origin_of(self, problem: str) -> tuple[_Origin, str]:
        """Gives the problem too, with the entry's name as it is written."""
        for place in _places(problem):
            if origin := self._origins.get(place):
                return origin, origin.place + problem.removeprefix(place)
        return _Origin(self._main, ""), problem

    def _line(self, origin: _Origin, problem: str) -> str:
        file = origin.file
        line, unmatched = file.nearest(problem)
        if origin.place.startswith("pipelines."):
            inner = problem.removeprefix(origin.place)
            default_line, default_unmatched = self._main.nearest(f"defaults{inner}")
            if default_unmatched < min(unmatched, len(inner)) and problem[-default_unmatched] == ":":
                file, line = self._main, default_line
        return self._name(file.path) + (f", line {line}" if line else "")

    def _name(self, path: Path) -> str:
        folder = self.path.parent
        return os.path.relpath(path, folder) if path.is_relative_to(folder) else str(path)


def _quoting_advice(origin: _Origin) -> str:
    if origin.values:
        return ". Put it in quotes, or its value in forEach if it is a variable"
    return ". Put it in quotes" if is_yaml(origin.file.path) else ""


def _described(line: str, values: Values) -> str:
    return f"{line}, with {redaction.redact(templates.describe(values))[:_LONGEST_VALUES]}" if values else line
