"""Hashes the parts of a pipeline's definition that decide which rows and values its table holds.

A password, a schedule, a chunk size, a comment and the layout of a query are left out, since they change no row.
So is onInvalid: it changes no stored value, and a row that it let be rejected waits as an open reject.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy.exc import ArgumentError

from pipelines.common.sql_lexer import Syntax, tokenize
from pipelines.config.config import Config
from pipelines.config.hash_key import check_value, key_of
from pipelines.config.models import Entry, PipelineConfig, TableEntry
from pipelines.config.modes import SyncMode
from pipelines.config.records import RecordFeedConfig
from pipelines.config.sources import RestSourceConfig, SourceConfig
from pipelines.config.transformers import AnyTransformerConfig, HashConfig, ProtectingConfig
from pipelines.config.validation import uses_window
from pipelines.config.variables import VARIABLE, expanded_address
from pipelines.engines.registry import database_address
from pipelines.errors import ConfigError

# These names of the parts are stored in the ledger, and shown in messages.
DATABASE = "source database"
MASS_WINDOW = "mass window"
PROTECTED_COLUMNS = "protected columns"
HASH_KEY = "hash key"

_SETTINGS_THAT_CHANGE_NO_ROW = {
    "type",
    "connection",
    "parameters",
    "command_timeout",
    "query",
    "query_file",
    "headers",
    "auth",
    "timeout_seconds",
    "retries",
    "paging",
    "ignore",
    "empty_status",
    "changes",
    "optional_columns",
}
_PARTS_OF_A_QUERY = {"table", "columns", "where"}
_COLUMN_SETTINGS = {"match_columns", "newest_by", "insert_columns", "update_columns", "exclude_from_update"}


def fingerprint_of(config: Config, entry: Entry) -> dict[str, str]:
    """Gives a hash for each part. The database and the hash key are left out in a process that does not have them.

    Of a feed, only its hash and mask steps count.
    """
    return _written_parts(entry) | _outside_parts(config, entry, partial(_database_part, config))


def fingerprints_of(config: Config, names: Iterable[str]) -> dict[str, dict[str, str]]:
    """Does as `fingerprint_of` does for many entries. A variable or a secret's file may change between two calls."""
    written, database_part = config.hashed_definitions, cache(partial(_database_part, config))
    found = {}
    for name in names:
        entry = config.entries[name]
        if name not in written:
            written[name] = _written_parts(entry)
        found[name] = written[name] | _outside_parts(config, entry, database_part)
    return found


def _written_parts(entry: Entry) -> dict[str, str]:
    """Hashes what the config's own files say."""
    parts = _pipeline_parts(entry) if isinstance(entry, PipelineConfig) else {}
    if protecting := [step for step in _steps_of(entry) if isinstance(step, ProtectingConfig)]:
        parts[PROTECTED_COLUMNS] = [step.model_dump(exclude={"key"}, exclude_defaults=True) for step in protecting]
    return {name: _hashed(part) for name, part in parts.items()}


def _outside_parts(config: Config, entry: Entry, database_part: Callable[[str], dict[str, str]]) -> dict[str, str]:
    """Hashes what may come from the environment or from a secret's file."""
    parts: dict[str, str] = {}
    source = entry.source if isinstance(entry, PipelineConfig) else None
    if isinstance(source, SourceConfig):
        parts |= database_part(source.connection)
    elif isinstance(source, RestSourceConfig) and (host := _host_from_variables(source.url, config.folder)):
        parts["service's host"] = _hashed(host)
    if hashing := [step for step in _steps_of(entry) if isinstance(step, HashConfig)]:
        with suppress(ConfigError):
            parts[HASH_KEY] = _hashed([check_value(key_of(step.key, config.folder)) for step in hashing])
    return parts


def _database_part(config: Config, connection: str) -> dict[str, str]:
    address = address_of(config, connection)
    return {DATABASE: _hashed(address)} if address else {}


def _steps_of(entry: Entry) -> Sequence[AnyTransformerConfig]:
    if isinstance(entry, TableEntry):
        return entry.transformers
    records = entry.records.values() if isinstance(entry, RecordFeedConfig) else ()
    return [step for record in records for step in record.transformers]


def _pipeline_parts(pipeline: PipelineConfig) -> dict[str, Any]:
    source = pipeline.source
    left_out = _SETTINGS_THAT_CHANGE_NO_ROW | (_PARTS_OF_A_QUERY if isinstance(source, SourceConfig) else set())
    parts: dict[str, Any] = {
        "query": [_query_tokens(_query_as_typed(pipeline, mode)) for mode in SyncMode],
        "source settings": source.model_dump(mode="json", exclude=left_out, exclude_defaults=True),
        "parameters": {one.placeholder: [one.source, one.format, one.value] for one in source.parameters.values()},
        "transformers": [
            [step.type, step.model_dump(mode="json", exclude={"on_invalid", "key"}, exclude_defaults=True)]
            for step in pipeline.transformers
        ],
        "destination columns": [
            pipeline.destination_in(mode).model_dump(include=_COLUMN_SETTINGS, exclude_defaults=True)
            for mode in SyncMode
        ],
    }
    if isinstance(source, SourceConfig) and (table_query := source.table_query()):
        # A query's words count in any letter case, but two of these names may differ in nothing else.
        parts["source table"] = [table_query.parts, table_query.columns]
    return parts


def differences(stored: dict[str, str], current: dict[str, str]) -> list[str]:
    if stored == current:
        return []
    # A definition that has no such part protected nothing.
    stored = {PROTECTED_COLUMNS: "", **stored}
    return [name for name, hashed in current.items() if stored.get(name, hashed) != hashed]


def protection_changes(changed: Sequence[str]) -> list[str]:
    """Only a load that removes every stored row makes up for these, since any other may leave a clear value behind."""
    return [name for name in changed if name in (PROTECTED_COLUMNS, HASH_KEY)]


def mass_offset(pipeline: PipelineConfig) -> timedelta | None:
    """Gives the offset of the widest window that a full load reads. None means no lower bound."""
    usual = pipeline.sync_modes.mass.min_dt_offset
    if usual is None or not uses_window(pipeline, SyncMode.MASS):
        return None
    scheduled = [schedule.min_dt_offset for schedule in pipeline.schedules_in(SyncMode.MASS).values()]
    return min(offset for offset in [usual, *scheduled] if offset is not None)


def _query_as_typed(pipeline: PipelineConfig, mode: SyncMode) -> str:
    """To rewrite a plain query as `source.table` changes no row, so both have one fingerprint."""
    table_query = pipeline.table_query_in(mode)
    return table_query.as_typed() if table_query else pipeline.query_in(mode)


def _hashed(part: Any) -> str:
    return hashlib.sha256(json.dumps(part, sort_keys=True, default=str).encode()).hexdigest()[:16]


@lru_cache(maxsize=16384)
def _query_tokens(query: str) -> list[str]:
    tokens = [token.key or token.text for token in tokenize(query, Syntax(nested_comments=True))]
    return tokens[:-1] if tokens[-1:] == [";"] else tokens


def _host_from_variables(url: str, folder: Path) -> str | None:
    """Only the host counts, since a variable elsewhere in a URL may hold a token that is rotated."""
    if not VARIABLE.search(url):
        return None
    try:
        return urlsplit(expanded_address(url, "source.url", folder)).hostname
    except (ConfigError, ValueError):
        return None


def address_of(config: Config, connection: str) -> list[Any] | None:
    try:
        return database_address(config.url(connection))
    except (ConfigError, ArgumentError, ValueError):
        return None
