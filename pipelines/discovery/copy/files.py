"""Proposes the pipeline for a file, or one for each sheet of a workbook."""

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from pipelines.common import names, redaction
from pipelines.config.config import Config
from pipelines.config.variables import expanded_address
from pipelines.discovery.copy.ends import Ends
from pipelines.discovery.copy.request import QUERY_VARIABLE, CopyRequest, refuse_shared_names
from pipelines.discovery.layout import usual_defaults
from pipelines.discovery.proposal import ledger_schema_for
from pipelines.discovery.rendering import Commented
from pipelines.discovery.selection import in_config, unique_names
from pipelines.engines.catalog import TableName
from pipelines.engines.registry import destination_for
from pipelines.errors import UsageError
from pipelines.files import storage
from pipelines.files.formats.registry import file_errors, sheets_in
from pipelines.sources.file import FileSet, StoredFiles

_ENDINGS = re.compile(r"(?i)(\.[a-z][a-z0-9]{1,6})?(\.tar)?(\.(gz|gzip|bz2|xz|zst|zstd|zip|tgz))?\Z")
# The first group ends at the first ? that is not part of a password.
_WITH_QUERY = re.compile(r"(?is)(https?://(?:[^/:@?]*:(?!\d+[?/])[^/]*@)?[^?]*)(\?.+)")
_WORKBOOK = re.compile(r"(?i)\.(xls[xmb]?|ods)\Z")


def file_document(ends: Ends, request: CopyRequest) -> Commented:
    """Puts the secrets of the file's URL into this process's environment, since a run stores its source's path."""
    if request.schemas or request.views:
        raise UsageError(f"{'--schema' if request.schemas else '--views'} is for a database, but SOURCE is a file.")
    known, destination = ends.known, destination_for(ends.known.config, ends.destination)
    if request.to_schema and not destination.dialect.capabilities.has_schemas:
        raise UsageError(f"--to-schema: {ends.destination} is {destination.name}, which has no schemas.")
    address, query = _without_query(ends.source, known.config)
    path, secrets = redaction.with_variables(address, "SOURCE")
    os.environ.update({variable: secret.value for variable, secret in secrets.items()})
    needs = [f"The URL's {secret.what} is left out. Set {variable} to it." for variable, secret in secrets.items()]
    name = (unquote(urlsplit(path).path) if "://" in path else path).rpartition("/")[2]
    if query:
        os.environ[QUERY_VARIABLE] = query
        path += f"${{{QUERY_VARIABLE}}}"
        needs.append(f"The URL's query is left out. Set {QUERY_VARIABLE} to it, beginning with the ?.")
    pipelines = {}
    for sheet, table in _tables(known.config, path, name, request).items():
        pipelines[table.name] = {
            "source": Commented({"path": path, **({"sheet": sheet} if sheet else {})}, needs),
            "destination": {"table": in_config(table), **({"matchColumns": list(request.key)} if request.key else {})},
            # The file holds all rows each time, so one that has left it leaves the table.
            "syncModes": {
                "mass": {"prePurge": True},
                "incremental": {"prePurge": True, **({} if request.key else {"destination": {"type": "bulkImport"}})},
            },
        }
    connection = known.entry_to_write(ends.destination, destination.before_path)
    notes: list[str] = []
    if ledger_schema := ledger_schema_for(known, ends.destination, notes.append):
        connection.value["ledgerSchema"] = ledger_schema
    sections = {
        "settings": known.settings_to_write(ends.destination),
        "connections": {ends.destination: connection},
        "defaults": usual_defaults(("mass", "daily")),
        "pipelines": pipelines,
    }
    heading = f"{names.counted(len(pipelines), 'table')} from a file to {ends.destination}."
    return Commented(sections, [heading, *notes])


def _without_query(address: str, config: Config) -> tuple[str, str]:
    """Any parameter may be a secret, whatever its name. In a file store's path, a ? is a wildcard."""
    parts = _WITH_QUERY.fullmatch(address)
    return (parts[1], expanded_address(parts[2], "SOURCE", config.folder)) if parts else (address, "")


def _tables(config: Config, path: str, name: str, request: CopyRequest) -> dict[str | None, TableName]:
    """Gives the table for each sheet. None stands for a file in which there is nothing to choose."""
    stem = _plain_name(_ENDINGS.sub("", name, count=1))
    sheets = _sheets(config, path, is_likely=bool(_WORKBOOK.search(name) or request.tables))
    if not sheets and (request.tables or request.excluded):
        raise UsageError(f"--table and --exclude choose among tables or sheets, but {name} has none. See --to-table.")
    chosen = _chosen(sheets, request)
    request.require_one_table(chosen)
    if named := request.named_table():
        return {chosen[0] if len(sheets) > 1 else None: named}
    if not stem:
        raise UsageError("The file's name gives no name for a table. Pass --to-table.")
    if len(sheets) <= 1:
        return {None: TableName(request.to_schema, unique_names([stem])[0])}
    wished = {sheet: _plain_name(f"{stem}_{sheet}") for sheet in chosen}
    refuse_shared_names({sheet: TableName(request.to_schema, table) for sheet, table in wished.items()})
    tables = [TableName(request.to_schema, table) for table in unique_names(list(wished.values()))]
    return dict(zip(chosen, tables, strict=True))


def _plain_name(text: str) -> str:
    return re.sub(r"[\W_]*\W[\W_]*", "_", text).strip("_")


def _sheets(config: Config, path: str, *, is_likely: bool) -> list[str]:
    """Also finds a missing file before anything is written. A download is spent only on what `is_likely` a workbook."""
    files: FileSet
    if re.match(r"(?i)https?://", path):
        if not is_likely:
            return []
        # httpx is slow to import.
        from pipelines.sources.download import file_at

        files = file_at(expanded_address(path, "SOURCE", config.folder), None, config.folder, None, keep=False)
    else:
        files = StoredFiles(storage.place(config, path, "SOURCE"))
    first = files.pieces()[0]
    with files.reading(first) as stream, file_errors(files.name_of(first)):
        return sheets_in(stream)


def _chosen(sheets: Sequence[str], request: CopyRequest) -> list[str]:
    def matching(option: str, patterns: Sequence[str]) -> set[str]:
        matched = set()
        for pattern in patterns:
            found = {one for one in sheets if names.matches_wildcards(pattern, one)}
            if not found:
                raise UsageError(f'{option} "{pattern}" matches no sheet. {names.suggest(pattern, sheets)}')
            matched |= found
        return matched

    picked = (matching("--table", request.tables) or set(sheets)) - matching("--exclude", request.excluded)
    if sheets and not picked:
        raise UsageError("--exclude leaves no sheets.")
    return [sheet for sheet in sheets if sheet in picked]
