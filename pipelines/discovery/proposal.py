"""Turns a request of `discover`, and the connections that it starts from, into the text of a config."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pipelines.common import names, redaction
from pipelines.common.redaction import redact
from pipelines.config.assembly import ENTRIES, Assembly
from pipelines.config.config import Config, url_from_environment, url_place, url_variable
from pipelines.config.loader import config_from
from pipelines.config.variables import expanded_database_url, literal_forms, with_absolute_files
from pipelines.discovery.jde import DICTIONARY_TABLE, Dictionary, JdeTable, read_dictionary
from pipelines.discovery.layout import Layout
from pipelines.discovery.methods import Method
from pipelines.discovery.pipeline import Proposer
from pipelines.discovery.rendering import Commented, render
from pipelines.discovery.selection import Copy, name_copies, renaming_notes, select_tables
from pipelines.discovery.survey import Surveyor, TableSurvey
from pipelines.discovery.ties import parents_among
from pipelines.engines.catalog import SourceTable, TableName
from pipelines.engines.destination import Access, Engine
from pipelines.engines.registry import database_address, destination_for, engine_for
from pipelines.errors import SyncError, TransientError, UsageError
from pipelines.ledger.migrations import OWN_SCHEMA, VERSION_TABLE

USUAL_DICTIONARY_SCHEMA = "DD920"


@dataclass(frozen=True)
class KnownConnections:
    config: Config
    # These two are as the file has them, so that "Local" and ${NAME} keep their meaning.
    settings: dict[str, Any]
    entries: dict[str, dict[str, Any]]
    has_pipelines: bool = False

    @classmethod
    def read(cls, path: Path) -> "KnownConnections":
        """The file may be missing or empty. Its pipelines, and whatever may refer to them, play no part."""
        files = Assembly(path, skip_empty=True)
        data = files.read(["connections"]) if path.exists() and path.stat().st_size else {}
        return cls.of(data, path, files.has_entries)

    @classmethod
    def of(cls, data: Any, path: Path, has_pipelines: bool = False) -> "KnownConnections":
        if isinstance(data, dict):
            data = {key.casefold(): part for key, part in data.items()} | {section: {} for section in ENTRIES}
        config = config_from(data, path)
        return cls(config, data.get("settings") or {}, data.get("connections") or {}, has_pipelines)

    def name_of(self, given: str) -> str:
        if redaction.may_be_url(given):
            raise UsageError(f"Give a connection's name, and put its URL in the config or in {url_variable('NAME')}.")
        found = names.find(given, self.entries)
        if found is None and url_from_environment(given) is None:
            advice = f"Set {url_variable(given)} to its URL, or add it to connections in {self.config.path}."
            near = f" {names.suggest(given, self.entries)}" if self.entries else ""
            raise UsageError(f'There is no connection "{given}". {advice}{near}')
        return found or given.lower()

    def absolute_url(self, connection: str, before_path: str | None) -> str:
        return _with_absolute_paths(self.config.url(connection), before_path, self.config.folder)

    def portable_url(self, connection: str, before_path: str | None) -> str:
        """Gives the URL so that it means the same in any folder, with its variables where they allow that."""
        folder, absolute = self.config.folder, self.absolute_url(connection, before_path)
        written = with_absolute_files(
            _with_absolute_paths(self.config.written_url(connection), before_path, folder), folder
        )
        keeps_its_meaning = expanded_database_url(written, url_place(connection), folder) == absolute
        return written if keeps_its_meaning else absolute

    def settings_to_write(self, destination: str) -> dict[str, Any]:
        return _without(self.settings, "defaultdestination") | {"defaultDestination": destination}

    def entry_to_write(self, connection: str, before_path: str | None = None) -> Commented:
        """Gives the entry without its password. Its comments say what the new config needs in order to run."""
        options = _without(self.entries.get(connection, {}), "url")
        written = str(self.config.connection(connection).url).strip()
        absolute = written
        if url_from_environment(connection):
            needs = [f"The URL of {connection} comes from {url_variable(connection)}."]
        else:
            absolute = _with_absolute_paths(written, before_path, self.config.folder)
            safe, needs = _without_secrets(connection, with_absolute_files(absolute, self.config.folder))
            options = {"url": safe, **options}
        if absolute == written and self.absolute_url(connection, before_path) != self.config.url(connection):
            needs.append(f"The path of {connection} is relative, so keep the config in {self.config.folder}.")
        return Commented(options, needs)


def _without(entry: dict[str, Any], folded_key: str) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key.casefold() != folded_key}


def _without_secrets(connection: str, url: str) -> tuple[str, list[str]]:
    prefix = re.sub(r"\W|^(?=\d)", "_", connection, flags=re.ASCII).upper()
    forms = literal_forms(url)
    if all(redaction.replace_password(form, "") == form for form in forms):
        return url, []
    # A default may hold the password or the whole URL, and a file's path is no password.
    safe = redaction.replace_password(url, f"${{{prefix}_PASSWORD}}") if forms == {url} else None
    if safe is None:
        return f"${{{prefix}_URL}}", [f"The URL of {connection} holds a password. Set {prefix}_URL to that URL."]
    return safe, [f"The password of {connection} is left out. Set {prefix}_PASSWORD to it."]


def _with_absolute_paths(url: str, before_path: str | None, folder: Path) -> str:
    """Resolves the URL's paths against the folder, so that it means the same from anywhere."""
    start = re.sub("[%?$&+#]", lambda special: quote(special[0]), str(folder))
    before_relative_path = rf"(?i)({before_path})(?![/~]|%2F|\$\{{)"
    return re.sub(before_relative_path, lambda before: f"{before[0]}{start}/", url) if before_path else url


@dataclass(frozen=True)
class DiscoveryRequest:
    source: str
    destination: str
    schemas: Sequence[str] = ()
    to_schema: str | None = None
    tables: Sequence[str] = ()
    excluded: Sequence[str] = ()
    jde: bool = False
    dictionary_schema: str | None = None
    views: bool = False
    changes: Method | None = None


def ledger_schema_for(known: KnownConnections, connection: str, note: Callable[[str], None]) -> str | None:
    """Gives the ledgerSchema to add. Runs exclude each other only within a ledger, so one that exists is kept."""
    destination = destination_for(known.config, connection)
    if known.config.connection(connection).ledger_schema or not destination.dialect.capabilities.has_schemas:
        return None
    try:
        with destination.transaction(Access.READ) as session:
            found = session.schemas_with(VERSION_TABLE)
            usual = session.resolve(TableName(None, VERSION_TABLE)).schema
            may_have_own = session.may_keep_tables_in(OWN_SCHEMA)
    except SyncError as error:
        note(f"If {connection} has a ledger already, set ledgerSchema to its schema. The search failed: {error}")
        return None
    if usual in found:
        return None
    if len(found) > 1:
        raise UsageError(
            f"{connection} has ledgers in the schemas {names.listing(found)}. "
            f"Set connections.{connection}.ledgerSchema to the one to use."
        )
    if found:
        note(f'{connection} has a ledger in the schema "{found[0]}", which this config shares.')
        return found[0]
    # The pipelines of the config that was read will create their ledger in the usual schema.
    return OWN_SCHEMA if may_have_own and not known.has_pipelines else None


class Discovery:
    def __init__(self, known: KnownConnections, wanted: DiscoveryRequest, notify: Callable[[str], None]) -> None:
        """`notify` is called with what the user must know or do, as it is found. The config's comments repeat it."""
        self._known, self._wanted, self._notify = known, wanted, notify
        self._from, self._to = known.name_of(wanted.source), known.name_of(wanted.destination)
        self._surveyor = Surveyor(engine_for(known.config, self._from))
        self._destination = destination_for(known.config, self._to)
        self._before_path = {self._from: self._surveyor.engine.before_path, self._to: self._destination.before_path}
        self._notes: list[str] = []
        if wanted.to_schema and not self._destination.dialect.capabilities.has_schemas:
            raise UsageError(f"--to-schema: {self._to} is {self._destination.name}, which has no schemas.")

    def config(self) -> str:
        return render(self.document())

    def document(self) -> Commented:
        catalog = self._catalog()
        tables, notes = select_tables(catalog, self._wanted.tables, self._wanted.excluded, views=self._wanted.views)
        for note in notes:
            self._note(note)
        copies = self._copies([table.name for table in tables])
        existing = self._existing_copies(copies)
        dictionary = self._dictionary(catalog) if self._wanted.jde else None
        if self._wanted.changes is Method.LOG:
            self._survey_log()
        surveys = [survey for table in tables if (survey := self._surveyed(table))]
        if not surveys:
            raise SyncError(f"None of the tables of {self._from} can be read.")
        if self._surveyor.log_needs_admin:
            self._note("This login cannot set up the log. `tablesync check --connect` prints what a DBA must run.")
        layout = self._layout(surveys, copies, existing, dictionary)
        pipelines, groups = layout.pipelines(), layout.groups()
        connections = {name: self._known.entry_to_write(name, before) for name, before in self._before_path.items()}
        if ledger_schema := ledger_schema_for(self._known, self._to, self._note_on_config):
            connections[self._to].value["ledgerSchema"] = ledger_schema
        for need in (need for entry in connections.values() for need in entry.comments):
            self._advise(need)
        heading = f"{names.counted(len(pipelines), 'table')} from {self._from} to {self._to}."
        heading += " Start with: tablesync sync --all"
        self._advise(heading)
        sections = {
            "settings": self._known.settings_to_write(self._to),
            "connections": connections,
            "defaults": layout.defaults(self._from),
            **({"groups": groups} if groups else {}),
            "pipelines": pipelines,
        }
        return Commented(sections, [heading, *self._notes])

    def _note(self, text: str) -> None:
        self._notes.append(redact(text))
        self._notify(self._notes[-1])

    def _note_on_config(self, text: str) -> None:
        self._notes.append(redact(text))
        self._advise(self._notes[-1])

    def _advise(self, text: str) -> None:
        """Says what matters only to someone who goes on to run the config."""
        self._notify(text)

    def _catalog(self) -> list[SourceTable]:
        catalog: list[SourceTable] = []
        for schema in {schema.casefold(): schema for schema in self._wanted.schemas}.values() or [None]:
            tables = self._surveyor.engine.tables(schema)
            if not tables:
                where = f' in schema "{schema}".' if schema else ". If they are in another schema, pass --schema."
                raise UsageError(f"There are no tables that this login can see{where}")
            catalog += tables
        return catalog

    def _copies(self, tables: Sequence[TableName]) -> dict[TableName, Copy]:
        to_schema, has_schemas = self._wanted.to_schema, self._destination.dialect.capabilities.has_schemas
        keep_schemas = len(self._wanted.schemas) > 1 and has_schemas and not to_schema
        copies = self._named(tables, to_schema, keep_schemas)
        if self._is_one_database() and self._would_overwrite_source(copies):
            raise UsageError(
                f"{self._from} and {self._to} are one database, so each table would be its own destination. "
                "Pass --to-schema, or another connection."
            )
        return copies

    def _named(self, tables: Sequence[TableName], to_schema: str | None, keep_schemas: bool) -> dict[TableName, Copy]:
        return name_copies(tables, to_schema, keep_schemas=keep_schemas)

    def _renaming_notes(self, copies: dict[TableName, Copy]) -> list[str]:
        return list(renaming_notes(copies))

    def _is_one_database(self) -> bool:
        source = self._surveyor.engine
        if not isinstance(source, Engine) or source.name != self._destination.name:
            return False
        first, *others = (database_address(self._known.absolute_url(*end)) for end in self._before_path.items())
        if others in ([], [first]):
            return True
        # A config can be written for a destination that is out of reach.
        with suppress(SyncError):
            identity = source.database_identity()
            return identity is not None and identity == self._destination.database_identity()
        return False

    def _would_overwrite_source(self, copies: dict[TableName, Copy]) -> bool:
        # Each login may have its own default schema.
        with destination_for(self._known.config, self._from).transaction(Access.READ) as session:
            sources = set(session.resolve_all(copies).values())
        with self._destination.transaction(Access.READ) as session:
            return any(session.resolve(copy.table) in sources for copy in copies.values())

    def _existing_copies(self, copies: dict[TableName, Copy]) -> list[tuple[SourceTable, str]]:
        """Gives each table that the destination has already, with the pipeline that would fill it."""
        existing = []
        for schema in dict.fromkeys(copy.table.schema for copy in copies.values()):
            here = {
                copy.table.name.casefold(): copy.pipeline for copy in copies.values() if copy.table.schema == schema
            }
            # Its file or schema may not exist yet, and `check --connect` reports any other trouble.
            with suppress(SyncError):
                tables = self._destination.tables(schema)
                existing += [(table, name) for table in tables if (name := here.get(table.name.name.casefold()))]
        if taken := [table.name.name for table, _ in existing]:
            self._advise(f"{self._to} already has {names.listing(taken)}. A sync will replace the rows there.")
        return existing

    def _dictionary(self, catalog: Sequence[SourceTable]) -> Dictionary | None:
        named = self._wanted.dictionary_schema
        in_source_schema = not named and any(table.name.name.upper() == DICTIONARY_TABLE for table in catalog)
        schema = named or USUAL_DICTIONARY_SCHEMA
        try:
            tables = catalog if in_source_schema else self._surveyor.engine.tables(schema)
            dictionary = read_dictionary(self._surveyor, [table.name for table in tables])
        except TransientError:
            raise
        except SyncError as error:
            if named:
                raise UsageError(f"--dictionary {named}: {error}") from None
            problem = f"cannot be read. {error}" if in_source_schema else f"is not readable here or in {schema}."
            self._note(
                f"The data dictionary {DICTIONARY_TABLE} {problem} So numbers keep their implied decimals, and only "
                "well-known dates are converted. Name its schema with --dictionary."
            )
            return None
        self._note(f"Dates and implied decimals are as {dictionary.table} has them.")
        return dictionary

    def _survey_log(self) -> None:
        try:
            faults = self._surveyor.survey_log()
        except TransientError:
            raise
        except SyncError as error:
            raise UsageError(f"--changes log: {error}") from None
        for fault in faults:
            self._note(f"Before the first sync: {fault}")

    def _surveyed(self, table: SourceTable) -> TableSurvey | None:
        try:
            survey = self._surveyor.survey(table)
        except TransientError:
            raise
        except SyncError as error:
            self._note(f'Table "{table.name}" is left out. {error}')
            return None
        for column, reason in survey.unreadable.items():
            self._notify(f'Column "{column}" of "{table.name}" is left out. {reason}')
        return survey

    def _layout(
        self,
        surveys: Sequence[TableSurvey],
        copies: dict[TableName, Copy],
        existing: Sequence[tuple[SourceTable, str]],
        dictionary: Dictionary | None,
    ) -> Layout:
        copies = {survey.table.name: copies[survey.table.name] for survey in surveys}
        proposers = {}
        for survey, copy in zip(surveys, copies.values(), strict=True):
            jde = JdeTable(survey.columns, dictionary) if self._wanted.jde else None
            proposers[copy.pipeline] = Proposer(
                self._surveyor.engine, survey, copy.table, jde, self._wanted.changes, self._destination
            )
        layout = Layout(proposers, self._parents(surveys, copies, existing), self._wanted.changes)
        for note in self._renaming_notes(copies):
            self._note(note)
        for note in layout.notes():
            self._note_on_config(note)
        if with_money := [name for name, proposer in proposers.items() if proposer.has_currency]:
            self._note(
                f"Check the amounts of money in {names.listing(with_money)}. With multicurrency on, "
                "their decimals are those of each row's currency, not the dictionary's."
            )
        return layout

    def _parents(
        self,
        surveys: Sequence[TableSurvey],
        copies: dict[TableName, Copy],
        existing: Sequence[tuple[SourceTable, str]],
    ) -> dict[str, list[str]]:
        """The destination's foreign keys tie tables too, even where the source declares none."""
        pipelines = {table: copy.pipeline for table, copy in copies.items()}
        parents, loose = parents_among([survey.table for survey in surveys], pipelines)
        if loose:
            self._note_on_config(f"Foreign keys to tables that are not copied are left out: {names.listing(loose)}.")
        filled = {table.name: name for table, name in existing if name in pipelines.values()}
        for child, more in parents_among([table for table, _ in existing], filled)[0].items():
            parents[child] = list(dict.fromkeys([*parents.get(child, ()), *more]))
        return parents
