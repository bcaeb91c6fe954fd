"""Proposes pipelines for the tables that a config lacks, as a file for that config to include."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

from pipelines.common import names
from pipelines.config.assembly import Assembly, is_yaml
from pipelines.config.base import lookup
from pipelines.config.config import Config
from pipelines.config.defaults import merge_under
from pipelines.config.loader import config_of
from pipelines.config.records import RecordFeedConfig
from pipelines.discovery.coverage import Catalog, Coverage, reads_of
from pipelines.discovery.methods import Method
from pipelines.discovery.proposal import Discovery, DiscoveryRequest, KnownConnections
from pipelines.discovery.rendering import Commented, render, render_yaml, without_comments
from pipelines.discovery.selection import RENAMING, Copy, name_copies, numbered, select_tables, unique_names
from pipelines.engines.catalog import SourceTable, TableName
from pipelines.errors import ConfigError, UsageError

T = TypeVar("T")

# These describe one table, so what `defaults` says of them would be wrong for a new one.
_TABLE_KEYS = {
    "source": ("columns", "changes"),
    "destination": ("matchColumns", "indexes"),
    "chunking": ("column",),
}
_USUAL_SCHEDULES = ({"mass", "daily"}, {"mass", "hourly"}, {"mass", "hourly", "deletes"}, {"mass", "often"})


class Update(Discovery):
    def __init__(self, path: Path, wanted: DiscoveryRequest, notify: Callable[[str], None]) -> None:
        """The request's source and destination may be empty, and are then those of the config."""
        self._files = Assembly(path, skip_empty=True)
        self._written = self._files.read()
        self._config = config = config_of(self._files, self._written, is_whole=False)
        known = KnownConnections.read(path)
        self._sources = {one.source_connection for one in config.pipelines.values() if one.reads_a_database}
        if not wanted.source and len(self._sources) != 1:
            choices = f"reads {names.listing(sorted(self._sources))}" if self._sources else "reads no database"
            raise UsageError(f"{path.name} {choices}. Name the source: tablesync discover CONNECTION --update FILE")
        source = known.name_of(wanted.source or min(self._sources))
        self._siblings = {name: one for name, one in config.pipelines.items() if one.source_connection == source}
        usual = _commonest(one.destination_connection for one in self._siblings.values())
        destination = wanted.destination or usual or config.settings.default_destination
        if not (wanted.destination or usual) and config.missing_destination:
            raise UsageError(f"{path.name} names no destination. Pass --to.")
        super().__init__(known, replace(wanted, source=source, destination=destination), notify)
        self._defaults = lookup(self._written, ("defaults",)) or {}
        self._listing = Catalog(self._surveyor.engine)
        self._reads = list(dict.fromkeys(read for name, one in self._siblings.items() for read in reads_of(name, one)))
        self._coverage = Coverage(self._reads, self._listing)
        self._entry_names = {name.casefold() for name in config.entries}

    @property
    def files(self) -> list[Path]:
        return list(self._files.stamps.files)

    def config(self, output: Path | None = None) -> str:
        """The text is in the format of the config, or of the included file that it is known to go to."""
        return (render_yaml if is_yaml(output or self._config.path) else render)(self.document())

    def document(self) -> Commented:
        file = self._config.path.name
        for emptied in self._files.skipped:
            self._notify(f"{emptied.name} is empty, so any tables that it had are proposed again.")
        catalog = self._catalog()
        tables = self._new_tables(catalog)
        sections = self._sections(tables, catalog) if tables else {"pipelines": {}}
        added = names.counted(len(sections["pipelines"]), "table")
        heading = f"{added} from {self._from} to {self._to} that {file} lacks, for it to include."
        try:
            files = Assembly(self._config.path, skip_empty=True)
            config_of(files, files.read(added=without_comments(sections)), is_whole=True)
        except ConfigError as error:
            remedy = "Leave those tables out with --exclude, or change what they inherit from defaults."
            raise UsageError(f"With the new pipelines, {error}\n{remedy}") from None
        if not sections["pipelines"]:
            heading = f"There are no tables of {self._from} to add to {file}."
        self._notify(heading)
        return Commented(sections, [heading, *self._notes])

    def _catalog(self) -> list[SourceTable]:
        """Lists the schemas that were asked for, or else those that the config reads."""
        # Beside tables with a schema, a bare name in a query is more likely that of a WITH clause.
        reads = self._reads
        has_certain = any(read.is_certain for read in reads)
        likely = [read.table.schema for read in reads if read.is_certain or read.table.schema or not has_certain]
        tables: dict[TableName, SourceTable] = {}
        for schema in dict.fromkeys(self._wanted.schemas or likely or [None]):
            found = self._listing.tables(schema)
            if self._wanted.schemas and not found:
                raise UsageError(f'There are no tables that this login can see in schema "{schema}".')
            tables |= {table.name: table for table in found.values()}
        if not tables:
            raise UsageError(f"This login sees no tables in the schemas of {self._from} that are read. Pass --schema.")
        return [replace(table, parents=tuple(map(self._listing.name_of, table.parents))) for table in tables.values()]

    def _new_tables(self, catalog: list[SourceTable]) -> list[SourceTable]:
        wanted = self._wanted
        for read in self._coverage.gone:
            self._note(
                f'Pipeline "{read.pipeline}" reads "{read.table}", which {self._from} does not list. '
                "If the table is gone, remove the pipeline or disable it."
            )
        named = {name.casefold() for name in wanted.tables}
        queried = [
            table.name
            for table in catalog
            if table.name in self._coverage.queried
            and table.name not in self._coverage.copied
            and named.isdisjoint({str(table.name).casefold(), table.name.name.casefold()})
        ]
        if queried:
            listed = names.listing(list(map(str, queried)))
            self._note(f"Tables that a query reads are left out: {listed}. To copy one too, name it with --table.")
        covered = {*self._coverage.copied, *queried}
        tables, notes = select_tables(catalog, wanted.tables, wanted.excluded, views=wanted.views, covered=covered)
        for note in notes:
            self._note(note)
        return tables

    def _sections(self, tables: list[SourceTable], catalog: list[SourceTable]) -> dict[str, Any]:
        copies = self._copies([table.name for table in tables])
        existing = self._existing_copies(copies)
        dictionary = self._dictionary(catalog) if self._wanted.jde else None
        steps = {step.type for one in self._siblings.values() for step in one.transformers}
        if "jdeDate" in steps and not self._wanted.jde:
            self._note(f"Other tables of {self._from} have JD Edwards dates. Pass --jde to convert those of these too.")
        if steps & {"hash", "mask"}:
            self._note(f"Other tables of {self._from} have hashed or masked columns. Check these for personal data.")
        if self._wanted.changes is Method.LOG:
            self._survey_log()
        # A foreign key to a table that the config has becomes a dependsOn, and ties no group here.
        untied = [
            replace(one, parents=tuple(key for key in one.parents if not self._coverage.readers(key))) for one in tables
        ]
        surveys = [survey for table in untied if (survey := self._surveyed(table))]
        if not surveys:
            return {"pipelines": {}}
        layout = self._layout(surveys, copies, existing, dictionary)
        usual_schedule = layout.defaults(self._from)["schedule"]
        pipelines, by_name = layout.pipelines(), {copies[table.name].pipeline: table for table in tables}
        claimed = self._claimed(pipelines)
        for name, group in claimed.items():
            self._note(f'"{name}" joins the group "{group}", which lists it.')
        groups = self._groups(layout.groups(), claimed, usual_schedule)
        members = {*claimed, *(member for group in groups.values() for member in group.value["pipelines"])}
        for name, proposal in pipelines.items():
            body = self._fitted(proposal.value, None if name in members else usual_schedule)
            parents = self._parents_in_config(name, by_name[name], is_member=name in claimed)
            if depends_on := [*body.get("dependsOn", ()), *parents]:
                body["dependsOn"] = depends_on
            pipelines[name] = Commented(body, proposal.comments)
        for child in catalog:
            for parent in (key for key in child.parents if key in copies and child.name in self._coverage.copied):
                self._note(
                    f'"{child.name}" has a foreign key to the new "{parent}". '
                    f'Add "{copies[parent].pipeline}" to the dependsOn of "{self._coverage.copied[child.name][0]}".'
                )
        return {**({"groups": groups} if groups else {}), "pipelines": pipelines}

    def _named(self, tables: Sequence[TableName], to_schema: str | None, keep_schemas: bool) -> dict[TableName, Copy]:
        filled = set(_filled_tables(self._config, self._to))
        copies, prefix = {}, self._prefix()
        homes = {schema: to_schema or self._home(schema) for schema in {table.schema for table in tables}}
        for table, copy in name_copies(tables, None, keep_schemas=False).items():
            home = homes[table.schema]
            name = next(name for name in _candidates(table.name) if not _may_be_among(TableName(home, name), filled))
            reason = "its name is taken" if _may_be_among(TableName(home, table.name), filled) else RENAMING
            filled.add(TableName(home and home.casefold(), name.casefold()))
            copies[table] = Copy(self._entry_name(prefix + copy.pipeline), TableName(home, name), reason)
        return copies

    def _prefix(self) -> str:
        """Outputs for two sources must not clash, even if each was made without the other."""
        if not self._sources - {self._from}:
            return ""
        first = next(iter(self._siblings), "").partition("_")[0] + "_"
        starting_so = {name for name in self._config.pipelines if name.startswith(first)}
        return first if starting_so and starting_so == self._siblings.keys() else f"{self._from}_"

    def _home(self, schema: str | None) -> str | None:
        """Gives the destination's schema to which most tables of this schema go, or else most tables of the source."""
        homes = {
            name: TableName.parse(one.destination.table).schema
            for name, one in self._siblings.items()
            if one.destination_connection == self._to
        }
        read = [table for table in (*self._coverage.copied, *self._coverage.queried) if table.schema == schema]
        alike = [homes[name] for table in read for name in self._coverage.readers(table) if name in homes]
        return _commonest(alike or homes.values())

    def _entry_name(self, wished: str) -> str:
        name = next(name for name in _candidates(wished) if name.casefold() not in self._entry_names)
        self._entry_names.add(name.casefold())
        return name

    def _claimed(self, pipelines: Collection[str]) -> dict[str, str]:
        """Gives the config's group for each new pipeline that one lists, by a glob or from an earlier output."""
        claimed: dict[str, str] = {}
        for group, written in (lookup(self._written, ("groups",)) or {}).items():
            listed = lookup(written, ("pipelines",))
            for given in [listed] if isinstance(listed, str) else listed:
                claimed |= dict.fromkeys(names.matching(given, pipelines), group)
        return claimed

    def _groups(
        self, proposed: dict[str, Commented], claimed: Collection[str], usual_schedule: dict[str, Any]
    ) -> dict[str, Commented]:
        groups = {}
        for name, group in proposed.items():
            members = [member for member in group.value["pipelines"] if member not in claimed]
            if len(members) > 1:
                body = {"pipelines": members} | self._schedule(group.value, usual_schedule)
                own_name = self._prefix() + name.removeprefix(self._prefix())
                groups[self._entry_name(own_name)] = Commented(self._shared | body, group.comments)
        return groups

    def _fitted(self, proposal: dict[str, Any], usual_schedule: dict[str, Any] | None) -> dict[str, Any]:
        """An included file has no defaults of its own, so each pipeline says where it differs from the config's."""
        body = {key: part for key, part in proposal.items() if key != "schedule"}
        for section, keys in _TABLE_KEYS.items():
            for key in keys:
                if lookup(self._defaults, (section, key)) is not None:
                    body[section] = body.get(section, {}) | {key: lookup(body, (section, key))}
        if lookup(self._defaults, ("source", "connection")) != self._from:
            body["source"] = {"connection": self._from} | body["source"]
        usual = lookup(self._defaults, ("destination", "connection")) or self._config.settings.default_destination
        if usual != self._to:
            body["destination"] = {"connection": self._to} | body["destination"]
        if own := body.get("transformers"):
            # A list replaces the default one whole, and that may hide personal data.
            types = {step["type"].casefold() for step in without_comments(own)}
            inherited = lookup(self._defaults, ("transformers",)) or []
            body["transformers"] = own + [one for one in inherited if lookup(one, ("type",)).casefold() not in types]
        return self._shared | body | (self._schedule(proposal, usual_schedule) if usual_schedule else {})

    def _schedule(self, proposal: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
        """The config's own default schedule holds, unless it is one that `discover` writes."""
        wanted = {name: one for name, one in merge_under(usual, proposal.get("schedule", {})).items() if one}
        inherited = {name.casefold() for name in lookup(self._defaults, ("schedule",)) or {}}
        if inherited and inherited not in _USUAL_SCHEDULES:
            wanted = dict.fromkeys(inherited) | {name: one for name, one in wanted.items() if name == "deletes"}
        own = {name: one for name, one in wanted.items() if name not in inherited}
        own |= dict.fromkeys(sorted(inherited - wanted.keys()))
        return {"schedule": own} if own else {}

    @cached_property
    def _shared(self) -> dict[str, Any]:
        """A new table is selected and alerted like the others of its source, by the tags and the owner of them all."""
        siblings = list(self._siblings.values())
        owners = {one.owner for one in siblings}
        labels = {
            "tags": [tag for first in siblings[:1] for tag in first.tags if all(one.has_tag(tag) for one in siblings)],
            "owner": owners.pop() if len(owners) == 1 else None,
        }
        own = {key: label for key, label in labels.items() if label and label != lookup(self._defaults, (key,))}
        return self._variables() | own

    def _variables(self) -> dict[str, Any]:
        """Gives a forEach with each variable that `defaults` uses and on which the source's templates agree."""
        given = [values for name in self._siblings if (values := self._files.values(f"pipelines.{name}"))]
        shared = {
            name: [value]
            for name, value in (given[0] if given else {}).items()
            if f"${{{name}" in repr(self._defaults) and all(values.get(name, value) == value for values in given)
        }
        return {"forEach": shared} if shared else {}

    def _parents_in_config(self, name: str, table: SourceTable, *, is_member: bool) -> list[str]:
        config = self._config
        readers = dict.fromkeys(reader for key in table.parents for reader in self._coverage.copied.get(key, ()))
        parents = [reader for reader in readers if self._siblings[reader].destination_connection == self._to]
        for group in dict.fromkeys(filter(None, map(config.group_of, () if is_member else parents))):
            self._note(
                f'"{name}" has a foreign key to a table of the group "{group}", and is published after it. '
                "To publish them together, add it to the group's pipelines, and remove any schedule of its own."
            )
        return [parent for parent in parents if config.pipelines[parent].enabled]


def _commonest(values: Iterable[T]) -> T | None:
    return next((value for value, _ in Counter(values).most_common(1)), None)


def _candidates(name: str) -> Iterator[str]:
    return chain(unique_names([name]), (numbered(name, number) for number in count(2)))


def _filled_tables(config: Config, connection: str) -> Iterator[TableName]:
    """Gives the tables that the config writes to, in lower case."""
    tables = []
    for entry in config.table_entries.values():
        if entry.destination_connection == connection:
            tables.append(entry.destination.table)
            if entry.history:
                tables.append(entry.history.table or f"{entry.destination.table}_history")
    for feed in config.feeds.values():
        if isinstance(feed, RecordFeedConfig) and feed.destination_connection == connection:
            tables += feed.tables
    for table in tables:
        with suppress(UsageError):
            yield TableName.parse(table.casefold())


def _may_be_among(table: TableName, filled: set[TableName]) -> bool:
    """A name without a schema may be that of any."""
    name = table.name.casefold()
    if table.schema:
        return not filled.isdisjoint({TableName(table.schema.casefold(), name), TableName(None, name)})
    return any(other.name == name for other in filled)
