"""Tells whether each end of a copy is a URL, a connection's name or a file, and makes connections of the databases.

No message quotes an argument that may hold a password.
"""

import os
import re
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pipelines.common import names, redaction
from pipelines.config.config import url_from_environment, url_variable
from pipelines.config.loader import config_path
from pipelines.discovery.copy.request import COPY_PATH
from pipelines.discovery.proposal import KnownConnections
from pipelines.engines.registry import ENGINES, engine_for
from pipelines.errors import ConfigError, UsageError

_SCHEME = re.compile(r"([A-Za-z][\w.-]*)(\+\w+)?://")
_DATABASE_SCHEMES = {*ENGINES, *(engine.alias for engine in ENGINES.values() if engine.alias)}
_SQLITE_START = b"SQLite format 3\0"
_SQLITE_ENDINGS = (".db", ".sqlite", ".sqlite3")
_EXAMPLES = "postgresql://user:password@host/database or sqlite:///file.db"


class Ends(NamedTuple):
    # Its URLs mean the same in any folder.
    known: KnownConnections
    # This is a connection's name, or else the absolute path or the URL of a file.
    source: str
    destination: str
    is_file: bool


def ends_of(source: str, destination: str) -> Ends:
    return _Resolver(source, destination).ends()


class _Resolver:
    def __init__(self, source: str, destination: str) -> None:
        self._source, self._destination = source, destination
        self._entries: dict[str, dict[str, Any]] = {}
        self._settings: dict[str, Any] = {}
        self._has_pipelines = False

    @cached_property
    def _configured(self) -> KnownConnections:
        return KnownConnections.read(config_path())

    def ends(self) -> Ends:
        file = self._source_file()
        source = file or self._connection("source", self._source)
        destination = self._connection("destination", self._destination)
        data = {"settings": self._settings, "connections": self._entries}
        return Ends(KnownConnections.of(data, COPY_PATH, self._has_pipelines), source, destination, bool(file))

    def _source_file(self) -> str | None:
        given = self._source
        if scheme := _SCHEME.match(given):
            if scheme[1].lower() == "file":
                given = given[scheme.end() :]
            else:
                return given if scheme[1].lower() not in _DATABASE_SCHEMES and _is_file_scheme(scheme[1]) else None
        path = _absolute(given)
        if _is_sqlite(path):
            self._source = str(path)
            return None
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            return str(path)
        if not scheme and (redaction.may_be_url(given) or self._is_name(given)):
            return None
        if re.search(r"[*?\[]", given):
            return str(path)
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file, or several with a glob in quotes, such as '*.csv'.")
        if path.exists():
            raise UsageError(f"{path} is not a regular file. Save its content as one, since a copy reads it twice.")
        raise UsageError(f"There is no file at {path}.")

    def _is_name(self, given: str) -> bool:
        if not re.search(r"[./*?\[]", given):
            return True
        # It is most likely a file, and then a broken config is beside the point.
        with suppress(ConfigError):
            return bool(url_from_environment(given) or names.find(given, self._configured.entries))
        return False

    def _connection(self, role: str, given: str) -> str:
        if scheme := _SCHEME.match(given):
            if scheme[1].lower() not in _DATABASE_SCHEMES:
                raise UsageError(
                    f"{role.upper()} begins with {scheme[0]}, which is no database's URL"
                    f"{' and no file system' if role == 'source' else ''}. The engines are {', '.join(ENGINES)}."
                )
            return self._by_url(role, given)
        path = _absolute(given)
        is_new_file = role == "destination" and path.suffix.lower() in _SQLITE_ENDINGS and "@" not in given
        if is_new_file and not path.parent.is_dir():
            raise UsageError(f"The folder {path.parent} does not exist. Create it, or choose another DESTINATION.")
        if _is_sqlite(path) or is_new_file:
            return self._by_url(role, "sqlite:///" + re.sub("[%?$&+#]", lambda special: quote(special[0]), str(path)))
        if redaction.may_be_url(given):
            raise UsageError(f"{role.upper()} is no URL, file or connection's name. A URL looks like {_EXAMPLES}.")
        if not self._is_name(given):
            raise UsageError(f'{role.upper()} should be a database, such as {_EXAMPLES}, but it is "{given}".')
        return self._by_name(role, given)

    def _by_url(self, role: str, url: str) -> str:
        name = self._free_name(role)
        known = KnownConnections.of({"connections": {name: {"url": url}}}, Path.cwd() / COPY_PATH.name)
        self._entries[name] = {"url": _portable(known, name)}
        return name

    def _by_name(self, role: str, given: str) -> str:
        known = self._configured
        if not (url_from_environment(given) or known.entries):
            raise UsageError(
                f'There is no {"file or " if role == "source" else ""}connection "{given}". '
                f"Give a URL such as {_EXAMPLES}, or set {url_variable(given)} to one."
            )
        name = known.name_of(given)
        self._settings = known.settings_to_write(name)
        self._has_pipelines = known.has_pipelines and role == "destination"
        options = {key: value for key, value in known.entries.get(name, {}).items() if key.casefold() != "url"}
        url = _portable(known, name)
        # The environment's URL wins over an entry's, so under this name a relative path would stay relative.
        if (overriding := url_from_environment(name)) and overriding.strip() != url:
            name = self._free_name(role)
        self._entries[name] = {"url": url, **options}
        return name

    def _free_name(self, role: str) -> str:
        """A variable for a connection of this name would take the place of the URL that was given."""
        taken = {self._source.casefold(), self._destination.casefold()}
        candidates = (role if number == 1 else f"{role}_{number}" for number in count(1))
        return next(name for name in candidates if name not in taken and not url_from_environment(name))


def _portable(known: KnownConnections, name: str) -> str:
    """The ledger knows a SQLite source by its path, so shop.db and ./shop.db must become one."""
    url = known.portable_url(name, engine_for(known.config, name).before_path).strip()
    return re.sub(r"(?<=^sqlite:///)/[^?$]*\Z", lambda path: os.path.normpath(path[0]), url)


def _absolute(path: str) -> Path:
    return Path(os.path.normpath(Path.cwd() / os.path.expanduser(path)))  # noqa: PTH111 (it keeps an unknown ~user)


def _is_sqlite(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_SQLITE_START)) == _SQLITE_START
    return False


def _is_file_scheme(scheme: str) -> bool:
    # It is slow to import, and a copy between databases has no use for it.
    import fsspec

    return scheme.lower() in fsspec.available_protocols()
