"""A loaded config, and the URLs of its connections."""

import os
import re
import shlex
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipelines.common import names
from pipelines.config.alerts import AlertsConfig
from pipelines.config.groups import GroupConfig
from pipelines.config.hooks import HookConfig
from pipelines.config.lifecycle import ArchiveConfig, ExportConfig, StorageConfig
from pipelines.config.models import ConnectionConfig, Entry, PipelineConfig, Settings, TableEntry
from pipelines.config.modes import CheckMode, Mode
from pipelines.config.records import FeedConfig, RecordFeedConfig
from pipelines.config.schedule import ScheduleConfig
from pipelines.config.sources import FILES, WEB
from pipelines.config.variables import expanded_database_url
from pipelines.errors import ConfigError, UsageError

URL_VARIABLE_PREFIX = "TABLESYNC_CONNECTIONS__"
# Configs from before `connections` use these without declaring them. No message offers them to other configs.
IMPLICIT_CONNECTIONS = ("jde", "cms", "lotfinder")


def url_variable(connection: str) -> str:
    return URL_VARIABLE_PREFIX + re.sub(r"\W", "_", connection).upper()


def url_from_environment(connection: str) -> str | None:
    wanted = url_variable(connection)
    return os.environ.get(wanted) or next((os.environ[name] for name in os.environ if name.upper() == wanted), None)


def url_place(connection: str) -> str:
    return f'The URL of connection "{connection}"'


def _bare_name(table: str) -> str:
    return table.rpartition(".")[2].strip('"[]').casefold()


@dataclass(frozen=True)
class Config:
    path: Path
    settings: Settings
    connections: dict[str, ConnectionConfig]
    pipelines: dict[str, PipelineConfig]
    storage: StorageConfig = field(default_factory=StorageConfig)
    feeds: dict[str, FeedConfig] = field(default_factory=dict)
    exports: dict[str, ExportConfig] = field(default_factory=dict)
    archives: dict[str, ArchiveConfig] = field(default_factory=dict)
    alerts: AlertsConfig = field(default_factory=AlertsConfig)
    groups: dict[str, GroupConfig] = field(default_factory=dict)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """Lists each group just before its members."""
        grouped: dict[str, Entry] = {}
        for name, group in self.groups.items():
            grouped |= {name: group, **group.members}
        return {**grouped, **self.pipelines, **self.feeds, **self.exports, **self.archives}

    @cached_property
    def synced(self) -> dict[str, PipelineConfig | GroupConfig]:
        """Gives the entries that `sync` runs."""
        return {name: entry for name, entry in self.entries.items() if isinstance(entry, PipelineConfig | GroupConfig)}

    @cached_property
    def _groups_by_member(self) -> dict[str, str]:
        return {member: name for name, group in self.groups.items() for member in group.pipelines}

    def group_of(self, name: str) -> str | None:
        return self._groups_by_member.get(name)

    def members_of(self, name: str) -> list[str]:
        """Gives nothing for an entry that is not a group."""
        return self.groups[name].pipelines if name in self.groups else []

    def hooks_of(self, name: str) -> list[HookConfig]:
        """Gives nothing for an export, an archive, or an entry that has left the config."""
        return getattr(self.entries.get(name), "on_success", [])

    def own_schedules(self, name: str) -> dict[str, ScheduleConfig]:
        """Gives the schedules that start a run of this entry. Those that a member has from its group do not."""
        if not self.entries[name].enabled:
            return {}
        group = self.group_of(name)
        shared = self.groups[group].schedule if group else {}
        return {label: schedule for label, schedule in self.entries[name].schedule.items() if label not in shared}

    @cached_property
    def table_entries(self) -> dict[str, TableEntry]:
        return {name: entry for name, entry in self.entries.items() if isinstance(entry, TableEntry)}

    @property
    def folder(self) -> Path:
        return self.path.parent

    @cached_property
    def hashed_definitions(self) -> dict[str, dict[str, str]]:
        """`fingerprints_of` keeps here, by entry, the hashes that only a new config can change."""
        return {}

    @property
    def destinations(self) -> list[str]:
        """Lists the connections that hold a ledger."""
        return list(dict.fromkeys(self._ledger_connections.values()))

    @cached_property
    def _ledger_connections(self) -> dict[str, str]:
        return {name: self._ledger_connection(name) for name in self.entries}

    def ledger_connection(self, name: str) -> str:
        return self._ledger_connections[name]

    def _ledger_connection(self, name: str) -> str:
        entry = self.entries[name]
        if isinstance(entry, TableEntry | RecordFeedConfig | GroupConfig):
            return entry.destination_connection
        return self.register_connection(self.process(name))

    def process(self, name: str) -> str:
        """Gives the name under which the file register lists an entry's files."""
        return getattr(self.entries[name], "process", None) or name

    def register_connection(self, process: str) -> str:
        feed = self.feeds.get(process)
        return feed.destination_connection if feed else self.settings.default_destination

    def entry(self, name: str) -> str:
        """Gives the name of a pipeline, feed, export or archive in the config's own letter case."""
        found = names.find(name, self.entries)
        if found is None:
            kinds = "pipeline or group" if self.groups else "pipeline"
            if len(self.entries) > len(self.synced):
                kinds = "pipeline, feed, export or archive"
            raise UsageError(f'{self.path.name} has no {kinds} "{name}". {names.suggest(name, self.entries)}')
        return found

    def entry_for(self, name: str, command: str = "sync") -> str:
        """Does as `entry` does, and refuses an entry that another command runs."""
        found = self.entry(name)
        entry = self.entries[found]
        if entry.command != command:
            raise UsageError(f'"{found}" is in {entry.section}. Run `tablesync {entry.command} {shlex.quote(found)}`.')
        return found

    def connection(self, name: str) -> ConnectionConfig:
        return self.connections.get(name) or ConnectionConfig()

    def timezone(self, connection: str) -> str:
        return self.connection(connection).timezone or self.settings.timezone

    def ancestors(self, name: str) -> list[str]:
        """Gives every entry that this one depends on, however indirectly."""
        found = list(self.entries[name].depends_on)
        for parent in found:
            found += [other for other in self.entries[parent].depends_on if other not in found]
        return found

    def predecessors(self, name: str, mode: Mode | str) -> list[str]:
        """Gives the entries that must run first. A parent's row can be deleted only after its children's."""
        if mode == CheckMode.DELETES:
            return [child for child in self.synced if name in self.ancestors(child)]
        return [] if mode == CheckMode.VERIFY else self.ancestors(name)

    def in_run_order(self, entries: list[str], mode: Mode | str) -> list[str]:
        ordered = self.parents_first(entries)
        return ordered[::-1] if mode == CheckMode.DELETES else ordered

    def parents_first(self, entries: list[str]) -> list[str]:
        # An entry always has more ancestors than any of its parents.
        return sorted(dict.fromkeys(entries), key=lambda name: len(self.ancestors(name)))

    def writers_of(self, connection: str, table: str) -> list[str]:
        """Gives the entries that may write to a table. Only the catalog can tell whether their schemas are the same."""
        return list(self._writers.get((connection, _bare_name(table)), ()))

    @cached_property
    def _writers(self) -> dict[tuple[str, str], list[str]]:
        writers: dict[tuple[str, str], list[str]] = {}
        for name, entry in self.table_entries.items():
            writers.setdefault((entry.destination_connection, _bare_name(entry.destination.table)), []).append(name)
        return writers

    @cached_property
    def dependents(self) -> dict[str, list[str]]:
        """Gives, for each entry, those whose dependsOn names it."""
        found: dict[str, list[str]] = {name: [] for name in self.entries}
        for name, entry in self.entries.items():
            for parent in entry.depends_on:
                found.setdefault(parent, []).append(name)
        return found

    def other_writers(self, name: str) -> list[str]:
        """Gives the other entries that may write to this one's table, or to a table of this group."""
        if members := self.members_of(name):
            return [writer for member in members for writer in self.other_writers(member) if writer not in members]
        entry = self.table_entries.get(name)
        writers = self.writers_of(entry.destination_connection, entry.destination.table) if entry else []
        return [writer for writer in writers if writer != name]

    def url(self, connection: str) -> str:
        return expanded_database_url(self.written_url(connection), url_place(connection), self.folder)

    @property
    def missing_destination(self) -> str | None:
        """Says what to set if the config names nothing to write to, and is not one that the implicit name is for.

        Such a config still loads, because the processes that write may have that name in their environment.
        """
        name = self.settings.default_destination
        is_given = "default_destination" in self.settings.model_fields_set or names.find(name, self.connections)
        if is_given or url_from_environment(name) or name not in self.destinations:
            return None
        sources = {pipeline.source.connection for pipeline in self.pipelines.values()} - {FILES, WEB}
        if sources and not self.connections and {one.casefold() for one in sources} <= set(IMPLICIT_CONNECTIONS):
            return None
        has_choice = self.connections.keys() - sources
        advice = f"Choose from {names.listing(self.connections)}" if has_choice else "Add that one to connections"
        return f"settings.defaultDestination: is needed, to name the connection to write to. {advice}"

    def label(self, connection: str) -> str:
        """Gives a connection's name for people, to whom the implicit destination would mean nothing."""
        is_missing = connection == self.settings.default_destination and self.missing_destination
        return "(no destination)" if is_missing else connection

    def written_url(self, connection: str) -> str:
        """Gives the URL with its variables not filled in."""
        url = url_from_environment(connection) or self.connection(connection).url
        if not url and connection == self.settings.default_destination and self.missing_destination:
            raise ConfigError(f"{self.missing_destination}.")
        if not url:
            raise ConfigError(
                f'Connection "{connection}" has no URL. '
                f"Set connections.{connection}.url, or {url_variable(connection)} in the environment."
            )
        return url
