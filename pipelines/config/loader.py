"""Loads a config file into a Config, and reports all of its problems at once."""

import logging
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError, create_model

from pipelines.common import names, redaction
from pipelines.config import CONFIG_VARIABLE, validation
from pipelines.config.alerts import AlertsConfig
from pipelines.config.assembly import ENTRIES, Assembly, Stamps
from pipelines.config.base import Loading, Model, explain, lookup
from pipelines.config.config import IMPLICIT_CONNECTIONS, Config, url_from_environment, url_variable
from pipelines.config.defaults import entry_defaults, group_defaults, member_defaults, merge_under, pipeline_defaults
from pipelines.config.groups import GroupConfig, after_groups, as_member, membership_errors
from pipelines.config.json_schema import ConfigFile
from pipelines.config.lifecycle import FILE_NAME, ArchiveConfig, ExportConfig, StorageConfig
from pipelines.config.models import ConnectionConfig, Entry, PipelineConfig, Settings, TableEntry
from pipelines.config.records import RecordFeedConfig, feed_model
from pipelines.config.sources import FILES, WEB, AnySourceConfig, QueryConfig, SourceConfig
from pipelines.config.templates import TemplateError
from pipelines.config.transformers import AnyTransformerConfig, LookupConfig
from pipelines.errors import ConfigError

_MOST_COMPARED = 200
_USUAL_FILES = ("pipelines.json", "pipelines.yaml", "pipelines.yml")

Q = TypeVar("Q", bound=QueryConfig)
M = TypeVar("M", bound=Model)
E = TypeVar("E", bound=Entry)

log = logging.getLogger(__name__)


_SECTIONS: dict[str, Any] = {
    name: (dict[str, Any], {}) for name in ConfigFile.model_fields if name not in ("json_schema", "include")
}
_TopLevel = create_model(
    "TopLevel", __base__=Model, editor=(str | None, Field(None, alias="$schema")), include=(Any, None), **_SECTIONS
)


def config_path(given: str | Path | None = None) -> Path:
    if named := given or os.environ.get(CONFIG_VARIABLE):
        return Path(named).absolute()
    first, *others = [name for name in _USUAL_FILES if Path(name).exists()] or _USUAL_FILES[:1]
    if others:
        _warn_once(f"The config is {first}, and not {names.listing(others)} beside it. Name another with --config.")
    return Path(first).absolute()


@cache
def _warn_once(warning: str) -> None:
    """A worker looks for its config before every job."""
    log.warning("%s", warning)


def load_config(given: str | Path | None = None) -> Config:
    assembly = Assembly(config_path(given))
    return _Loader(assembly).validate(assembly.read())


def config_from(data: Any, path: Path) -> Config:
    """Loads the data as if the file at `path` held it."""
    assembly = Assembly(path)
    return _Loader(assembly).validate(assembly.assemble(data))


def config_of(assembly: Assembly, data: Any, *, is_whole: bool) -> Config:
    """Loads what the assembly has read. Unless it is whole, groups and dependsOn may name pipelines that it lacks."""
    return _Loader(assembly, is_whole=is_whole).validate(data)


class WatchedConfig:
    """Reloads a long-lived process's config when one of its files changes, and keeps it when an edit breaks it."""

    def __init__(self) -> None:
        self._config: Config | None = None
        self._stamps = Stamps()
        # This says why the file on disk is not in force.
        self.problem: str | None = None

    def fall_back_on(self, config: Config) -> None:
        self._config = self._config or config

    def current(self) -> Config:
        path = config_path()
        if self._config and path in self._stamps.files and self._stamps.are_current():
            return self._config
        assembly = Assembly(path)
        try:
            self._config, self.problem = _Loader(assembly).validate(assembly.read()), None
        except ConfigError as error:
            if self._config is None:
                raise
            self.problem = str(error)
            log.error("%s\nThe last good config stays in force.", error)
        self._stamps = assembly.stamps
        return self._config


class _Names:
    """Finds a name in any letter case without a search, since a config can have thousands."""

    def __init__(self, given: Iterable[str]) -> None:
        self._by_folded = {name.casefold(): name for name in given}
        self._positions = {folded: position for position, folded in enumerate(self._by_folded)}
        self._sorted = sorted(self._by_folded)

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_folded.values())

    def __len__(self) -> int:
        return len(self._by_folded)

    def find(self, name: str) -> str | None:
        return self._by_folded.get(name.casefold())

    def matching(self, name_or_glob: str) -> list[str]:
        """Gives the names in the config's order. Only those that start as the glob does are tried."""
        if found := self.find(name_or_glob):
            return [found]
        start = re.split(r"[*?[]", name_or_glob.casefold())[0]
        alike = takewhile(lambda folded: folded.startswith(start), self._sorted[bisect_left(self._sorted, start) :])
        in_order = sorted(alike, key=lambda folded: self._positions[folded])
        return names.matching(name_or_glob, [self._by_folded[folded] for folded in in_order])

    def suggest(self, name: str) -> str:
        if len(self) <= _MOST_COMPARED:
            return names.suggest(name, list(self))
        # Comparing a name with thousands is slow, so only those that sort beside it are candidates.
        start = max(0, bisect_left(self._sorted, name.casefold()) - _MOST_COMPARED // 2)
        return names.suggest(name, [self._by_folded[one] for one in self._sorted[start : start + _MOST_COMPARED]])


class _Loader:
    def __init__(self, assembly: Assembly, *, is_whole: bool = True) -> None:
        self.path = assembly.path
        self._is_whole = is_whole
        self._assembly = assembly
        self._loading = Loading(self.path.parent, assembly.stamps.exists)

    def validate(self, data: Any) -> Config:
        sections = self._sections(data)
        self._entry_names = self._distinct_entry_names(sections)
        self._group_of = self._memberships(sections)
        self._connection_names = _Names(self._distinct("connections", sections["connections"]))
        settings = self._validated(Settings, sections["settings"], ("settings",)) or Settings()
        connections = {
            name: connection
            for name, entry in sections["connections"].items()
            if (connection := self._validated(ConnectionConfig, entry, ("connections", name)))
        }
        stated = lookup(sections["settings"], ("defaultDestination",))
        self._default_destination = str(stated or settings.default_destination)
        has_register = sections["exports"] or sections["archives"]
        if has_register and (destination := self._destination(None, "")) != settings.default_destination:
            settings = settings.model_copy(update={"default_destination": destination})
        defaults = sections["defaults"]
        groups = self._entries(lambda _: GroupConfig, sections["groups"], lambda *_: group_defaults(defaults))

        def defaults_of(name: str, own: Any) -> dict[str, Any]:
            group = self._group_of.get(name)
            # What is wrong in a group has been reported there, and must not be again as a default of its members.
            shared = sections["groups"][group] if group and group in groups else {}
            inherited = member_defaults(defaults, shared) if group else defaults
            return pipeline_defaults(inherited, own)

        pipelines = self._entries(lambda _: PipelineConfig, sections["pipelines"], defaults_of)
        groups = self._joined(groups, pipelines)
        config = Config(
            self.path,
            settings,
            connections,
            pipelines | {name: member for group in groups.values() for name, member in group.members.items()},
            self._validated(StorageConfig, sections["storage"], ("storage",)) or StorageConfig(),
            self._entries(feed_model, sections["feeds"], lambda *_: entry_defaults(defaults)),
            self._entries(lambda _: ExportConfig, sections["exports"], lambda *_: entry_defaults(defaults)),
            self._entries(lambda _: ArchiveConfig, sections["archives"], lambda *_: entry_defaults(defaults)),
            self._validated(AlertsConfig, sections["alerts"], ("alerts",)) or AlertsConfig(),
            groups,
        )
        self._report_all(validation.errors(config))
        self._assembly.raise_problems()
        return config

    def _distinct_entry_names(self, sections: dict[str, dict[str, Any]]) -> _Names:
        taken: dict[str, tuple[str, str]] = {}
        for section in ENTRIES:
            for name in self._distinct(section, sections[section]):
                _, first_section = taken.setdefault(name.casefold(), (name, section))
                if first_section != section:
                    self._report(f"{section}.{name}", f"{first_section} has that name too")
                elif section not in ("pipelines", "groups") and not re.fullmatch(FILE_NAME, name):
                    self._report(f"{section}.{name}", "names a folder, so it takes letters, digits, blanks and . + - _")
        return _Names(name for name, _ in taken.values())

    def _memberships(self, sections: dict[str, dict[str, Any]]) -> dict[str, str]:
        """Gives each member's group. It is needed before any entry is validated, since it decides the defaults."""
        group_of: dict[str, str] = {}
        pipelines = _Names(name for name in sections["pipelines"] if self._entry_names.find(name) == name)
        for group, data in sections["groups"].items():
            place, listed = f"groups.{group}.pipelines", lookup(data, ("pipelines",))
            for given in listed if isinstance(listed, list) else [listed]:
                if not isinstance(given, str):
                    continue
                members = pipelines.matching(given)
                if not members:
                    self._report_unknown(place, given, pipelines)
                if taken := [member for member in members if group_of.setdefault(member, group) != group]:
                    remedy = "Narrow the glob" if names.is_glob(given) else "Join the two groups"
                    self._report(place, f'"{taken[0]}" is in the group "{group_of[taken[0]]}" too. {remedy}')
        return group_of

    def _joined(self, groups: dict[str, GroupConfig], pipelines: dict[str, PipelineConfig]) -> dict[str, GroupConfig]:
        """Gives each group its members. A member that is not valid has been reported, and is left out."""
        joined = {}
        members_of: dict[str, dict[str, PipelineConfig]] = {}
        for one, own in self._group_of.items():
            if one in pipelines:
                members_of.setdefault(own, {})[one] = pipelines[one]
        for name, group in groups.items():
            if members := members_of.get(name):
                self._report_all(membership_errors(name, group, members))
                joined[name] = group.with_members({one: as_member(member, group) for one, member in members.items()})
        return joined

    def _entries(
        self,
        model_for: Callable[[Any], type[E]],
        given: dict[str, Any],
        defaults_of: Callable[[str, Any], dict[str, Any]] = lambda *_: {},
    ) -> dict[str, E]:
        entries = {}
        for name, data in given.items():
            model = model_for(data)
            if entry := self._validated(model, data, (model.section, name), defaults_of(name, data)):
                entries[name] = after_groups(name, self._resolved(entry, f"{model.section}.{name}"), self._group_of)
        return entries

    def _report(self, place: str, message: str) -> None:
        self._assembly.report(f"{place or 'the top level'}: {message}")

    def _report_unknown(self, place: str, pipeline: str, known: _Names) -> None:
        if self._is_whole:
            self._report(place, f'no pipeline "{pipeline}". {known.suggest(pipeline)}')

    def _report_all(self, problems: Iterable[str]) -> None:
        for problem in problems:
            self._assembly.report(problem)

    def _sections(self, data: Any) -> dict[str, dict[str, Any]]:
        """Checks the top level alone. Sections are validated one by one, so that a fault in one hides no other."""
        self._validated(_TopLevel, data, ())
        sections = {name: section for name in _SECTIONS if isinstance(section := lookup(data, (name,)), dict)}
        if self._is_whole and isinstance(data, dict) and all(lookup(data, (name,)) is None for name in ENTRIES):
            self._report("pipelines", "is required")
        if sections.keys().isdisjoint(ENTRIES):
            self._assembly.raise_problems()
        return {name: sections.get(name, {}) for name in _SECTIONS}

    def _distinct(self, section: str, entries: dict[str, Any]) -> list[str]:
        first: dict[str, str] = {}
        for name in entries:
            if first.setdefault(name.casefold(), name) != name:
                self._report(f"{section}.{name}", f'differs from "{first[name.casefold()]}" in letter case alone')
        return list(first.values())

    def _validated(self, model: type[M], data: Any, place: tuple[str, ...], defaults: Any = None) -> M | None:
        try:
            merged = self._with_defaults(data, place, defaults)
            if issubclass(model, Entry):
                self._assembly.expander.refuse_unfilled(merged, self._assembly.values(".".join(place)))
            return model.model_validate(merged, context=self._loading)
        except TemplateError as error:
            self._report(".".join(place + error.place), str(error))
        except ValidationError as error:
            for inner, message in explain(error):
                default = lookup(defaults, inner) if inner and lookup(data, inner) is None else None
                # A default with a variable may be wrong for some of a template's values only.
                varies = self._assembly.values(".".join(place)) and "${" in repr(default)
                self._report(".".join((place if default is None or varies else ("defaults",)) + inner), message)
        return None

    def _with_defaults(self, data: Any, place: tuple[str, ...], defaults: Any) -> Any:
        values, expander = self._assembly.values(".".join(place)), self._assembly.expander
        if not (values and defaults):
            return merge_under(defaults, data)
        try:
            return merge_under(expander.filled(defaults, values), data)
        except TemplateError:
            # The default that these values cannot fill may be one that the entry overrides.
            return expander.filled(merge_under(defaults, data), values)

    def _resolved(self, entry: E, place: str) -> E:
        """Reads an entry's query files, and gives each name that it refers to the letter case of its target."""
        changes: dict[str, Any] = self._resolved_pipeline(entry, place) if isinstance(entry, PipelineConfig) else {}
        if isinstance(entry, TableEntry):
            connection = self._destination(entry.destination.connection, f"{place}.destination.connection")
            changes["destination"] = entry.destination.model_copy(update={"connection": connection})
            changes["transformers"] = self._resolved_steps(entry.transformers, connection, place)
        if isinstance(entry, ExportConfig | RecordFeedConfig):
            changes["connection"] = self._destination(entry.connection, f"{place}.connection")
        if isinstance(entry, RecordFeedConfig):
            changes["records"] = self._resolved_records(entry, changes["connection"], place)
        if isinstance(entry, ExportConfig | ArchiveConfig) and entry.process:
            changes["process"] = self._entry_names.find(entry.process) or entry.process
        for parent in entry.depends_on:
            if self._entry_names.find(parent) is None:
                self._report_unknown(f"{place}.dependsOn", parent, self._entry_names)
        parents = [found for parent in entry.depends_on if (found := self._entry_names.find(parent))]
        return entry.model_copy(update={**changes, "depends_on": list(dict.fromkeys(parents))})

    def _resolved_records(self, feed: RecordFeedConfig, destination: str, place: str) -> dict[str, Any]:
        records = {}
        for name, record in feed.records.items():
            steps = self._resolved_steps(record.transformers, destination, f"{place}.records.{name}")
            records[name] = record.model_copy(update={"transformers": steps})
        return records

    def _resolved_steps(
        self, steps: list[AnyTransformerConfig], destination: str, place: str
    ) -> list[AnyTransformerConfig]:
        resolved = list(steps)
        for index, step in enumerate(steps):
            at = f"{place}.transformers.{index}"
            if isinstance(step, LookupConfig) and step.source:
                resolved[index] = step.model_copy(update={"source": self._resolved_source(step.source, at)})
            elif isinstance(step, LookupConfig):
                connection = self._connection(step.connection or destination, f"{at}.connection")
                resolved[index] = step.model_copy(update={"connection": connection})
        return resolved

    def _resolved_source(self, source: AnySourceConfig, place: str) -> AnySourceConfig:
        if isinstance(source, SourceConfig):
            source = self._with_query(source, f"{place}.source")
        also_known = () if isinstance(source, SourceConfig) else (FILES, WEB)
        connection = self._connection(source.connection, f"{place}.source.connection", *also_known)
        return source.model_copy(update={"connection": connection})

    def _resolved_pipeline(self, pipeline: PipelineConfig, place: str) -> dict[str, Any]:
        modes = {
            key: self._with_query(mode, f"{place}.syncModes.{key}")
            for key, mode in pipeline.sync_modes
            if isinstance(mode, QueryConfig)
        }
        return {
            "source": self._resolved_source(pipeline.source, place),
            "sync_modes": pipeline.sync_modes.model_copy(update=modes),
        }

    def _destination(self, own: str | None, place: str) -> str:
        return self._connection(own or self._default_destination, place if own else "settings.defaultDestination")

    def _with_query(self, holder: Q, place: str) -> Q:
        if holder.query_file is None:
            return holder
        try:
            query = self._assembly.query(holder.query_file, place)
        except (ConfigError, TemplateError) as error:
            self._report(f"{place}.queryFile", str(error))
            return holder
        return holder.model_copy(update={"query": query or " ", "query_file": None})

    def _connection(self, name: str, place: str, *also: str) -> str:
        found = self._connection_names.find(name) or names.find(name, (*IMPLICIT_CONNECTIONS, *also))
        if found is None and redaction.may_be_url(name):
            self._report(place, "should be the name of an entry in connections. The URL goes into that entry")
        elif found is None and url_from_environment(name) is None:
            advice = self._connection_names.suggest(name) if self._connection_names else "Add it to either."
            self._report(place, f'no connection "{name}" in connections or {url_variable(name)}. {advice}')
        return found or name.lower()
