"""Lists the files in the register, and finds where the storage areas disagree with it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

from pydantic.alias_generators import to_camel

from pipelines.config.config import Config
from pipelines.config.lifecycle import Area
from pipelines.files import storage
from pipelines.ledger import Ledger, ledger_for
from pipelines.ledger.files import TIME_OF, File


@dataclass(frozen=True)
class Filter:
    # Each is a file's id, or a pattern for its name.
    names: Collection[str] = ()
    process: str | None = None
    statuses: Collection[str] = ()
    run_id: str | None = None
    since: datetime | None = None
    # These are words to look for in the name, the path, the id and the checksum.
    text: str = ""

    def takes(self, file: File) -> bool:
        name = file.name.casefold()
        return not self.names or any(
            one in (file.id, file.name) or fnmatchcase(name, one.casefold()) for one in self.names
        )


def register_ledgers(config: Config) -> list[Ledger]:
    file_entries = [name for name in config.entries if name not in config.synced]
    connections = [*map(config.ledger_connection, file_entries)]
    if config.settings.default_destination in (*config.destinations, *config.connections):
        connections.append(config.settings.default_destination)
    return [ledger for connection in dict.fromkeys(connections) if (ledger := ledger_for(config, connection)).exists()]


def find_files(config: Config, wanted: Filter, limit: int | None = None) -> list[File]:
    """Gives the matching files of every ledger, newest first."""
    found: list[File] = []
    for ledger in register_ledgers(config):
        with ledger.reading() as tx:
            most = None if wanted.names else limit
            found += tx.ledger.files.find(
                wanted.process, wanted.statuses, text=wanted.text, run_id=wanted.run_id, since=wanted.since, limit=most
            )
    return sorted(filter(wanted.takes, found), key=lambda file: (file.received_at, file.name), reverse=True)[:limit]


@dataclass(frozen=True)
class Orphan:
    # It is "unregistered", "missing" or "changed".
    problem: str
    area: str
    path: str
    file: File | None = None


def holdings(file: File) -> Iterator[tuple[str, str, int]]:
    """Gives the area, path and size of each copy of the file that the register knows."""
    if file.area and file.path:
        yield file.area, file.path, file.size
    yield from ((Area.ARCHIVE, part["path"], part["size"]) for part in file.details.get("archives", ()))


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") for part in path.split("/"))


def orphans(config: Config) -> list[Orphan]:
    """Leaves out the inbox's new files. A file that a run is about to move may be in either place."""
    stored: dict[tuple[str, str], int] = {
        (area, path): stamp.size
        for area in Area
        if area is not Area.OUTBOX
        for path, stamp in storage.area(config, area).files().items()
    }
    moving = set()
    for ledger in register_ledgers(config):
        with ledger.reading() as tx:
            for move in tx.ledger.files.pending_moves().values():
                moving |= {(move.area, move.path), (move.to_area, move.to_path)}
    found, known = [], set(moving)
    for file in find_files(config, Filter()):
        for area, path, size in holdings(file):
            known.add((area, path))
            if (area, path) not in moving and (there := stored.get((area, path))) != size:
                storage.area(config, area).require_folder()
                found.append(Orphan("missing" if there is None else "changed", area, path, file))
    strays = [(area, path) for area, path in stored if area != Area.INBOX and (area, path) not in known]
    return found + [Orphan("unregistered", area, path) for area, path in strays if not is_hidden(path)]


def file_report(file: File) -> dict[str, Any]:
    times = {to_camel(column): getattr(file, column) for column in TIME_OF.values()}
    plain = ("id", "name", "process", "status", "reason", "area", "path", "size", "checksum", "run_id")
    return {
        **{to_camel(name): getattr(file, name) for name in plain},
        "rows": file.row_count,
        **{name: moment and moment.isoformat(timespec="microseconds") for name, moment in times.items()},
        "supersededBy": file.details.get("superseded_by"),
        "archives": [part["path"] for part in file.details.get("archives", ())],
    }
