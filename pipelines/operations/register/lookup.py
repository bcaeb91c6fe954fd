"""Searches the registers of all ledgers, and gathers what is known of one file or of one run's files."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice

from pipelines.config.config import Config
from pipelines.errors import SyncError, UsageError
from pipelines.ledger import Ledger, Transaction, ledger_for
from pipelines.ledger.activity import Activity
from pipelines.ledger.files import LOADED, SET_ASIDE, File, FileStatus
from pipelines.ledger.runs import Run
from pipelines.operations.register.listing import Filter

_MOST_RELATED = 10
_MOST_OF_RUN = 100
_MEANINGS = {
    FileStatus.RECEIVED: "It waits to be checked and loaded. The next ingest takes it in its turn.",
    FileStatus.VALIDATED: "It has been checked, and waits to be loaded.",
    FileStatus.READY_FOR_INGESTION: "It has been checked, and is being loaded or waits for the next ingest.",
    FileStatus.INGESTED: "Its rows were loaded.",
    FileStatus.ARCHIVED_AND_TRASHED: "It has a Parquet copy in the archive. The original can be restored or purged.",
    FileStatus.ARCHIVED_AND_PURGED: "The original was deleted after it had been copied to the archive as Parquet.",
    FileStatus.ARCHIVED: "It was exported or registered straight into the archive.",
    FileStatus.FAILED: "It could not be loaded, and was set aside.",
    FileStatus.SUPERSEDED: "It was not loaded, and another file has taken its place. Nothing loads it again.",
    FileStatus.SKIPPED: "Somebody gave it up, so its rows are never loaded.",
    FileStatus.DUPLICATE: "It repeats an earlier file, so it was not loaded again.",
    FileStatus.REPLACED: "It was taken out of the archive by --force, and may hold rows that the archive has lost.",
}


def meaning_of(config: Config, file: File) -> str:
    is_loaded_by_feed = file.run_id and file.process in config.feeds and "identity" not in file.details
    if file.status == FileStatus.INGESTED and not is_loaded_by_feed:
        return "It is registered in the data area, where an archive can take it."
    if file.status == FileStatus.INGESTED and file.details.get("lacks"):
        return "Some of its record types were loaded, and the others wait."
    return _MEANINGS[FileStatus(file.status)]


def address_of(config: Config, area: str, path: str) -> str:
    """Goes by the config's text, since opening an area may connect to its store, and a variable may be a secret."""
    folder = str(getattr(config.storage, area))
    is_relative = "://" not in folder and not folder.startswith(("$", "~"))
    return f"{config.folder / folder if is_relative else folder.rstrip('/')}/{path}"


def _timeline(file: File, changes: Iterable[Activity]) -> list[tuple[datetime, str]]:
    """A step that was repeated has the time of its last turn."""
    is_from_inbox = "stamp" in file.details
    steps = [
        (file.received_at, "Received" if is_from_inbox else "Registered"),
        (file.validated_at, "Checked"),
        (file.ready_at, "Ready to be loaded"),
        (file.ingested_at if is_from_inbox else None, "Loaded"),
        (file.set_aside_at if file.status in SET_ASIDE else None, f"Set aside as {file.status.lower()}"),
        (file.archived_at, "Archived"),
        (file.purged_at, "Purged"),
        *((change.happened_at, f"`{change.action}` by {change.requested_by}") for change in changes),
    ]
    return sorted(((moment, step) for moment, step in steps if moment), key=lambda pair: pair[0])


def _connections(config: Config) -> list[str]:
    """A feed that has left the config may have left its files in any destination."""
    default = [name for name in config.connections if name == config.settings.default_destination]
    return list(dict.fromkeys([*config.destinations, *default]))


@dataclass
class FileSearch:
    """A ledger that cannot be read hides only its own files."""

    wanted: Filter
    # It counts the files that match the text and the run, by process and status.
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)
    ledgers: list[Ledger] = field(default_factory=list)

    @classmethod
    def of(cls, config: Config, wanted: Filter) -> "FileSearch":
        search, seen = cls(wanted), set()
        for connection in _connections(config):
            try:
                if not (ledger := ledger_for(config, connection)).exists():
                    continue
                with ledger.reading() as tx:
                    if (identity := tx.ledger.files.least_id()) and identity not in seen:
                        seen.add(identity)
                        search.counts += tx.ledger.files.counts(wanted.text, wanted.run_id)
                        search.ledgers.append(ledger)
            except SyncError as error:
                search.errors.append(f"The files in {config.label(connection)} are left out. {error}")
        return search

    def _counted(self, by: Callable[[str, str], str], process: str | None, statuses: Iterable[str]) -> Counter[str]:
        found: Counter[str] = Counter()
        for (its_process, status), count in self.counts.items():
            if process in (None, its_process) and (not statuses or status in statuses):
                found[by(its_process, status)] += count
        return found

    @property
    def by_process(self) -> Counter[str]:
        return self._counted(lambda process, _: process, None, self.wanted.statuses)

    @property
    def by_status(self) -> Counter[str]:
        return self._counted(lambda _, status: status, self.wanted.process, ())

    @property
    def total(self) -> int:
        return self.by_process[self.wanted.process] if self.wanted.process else self.by_process.total()

    def files(self, start: int, end: int) -> list[tuple[File, Run | None]]:
        """Gives a slice of the files, newest first, each with its ingest or export unless that has been pruned."""
        wanted, lists = self.wanted, []
        # The lists of several ledgers must be merged from their beginnings.
        offset = start if len(self.ledgers) == 1 else 0
        start, end = start - offset, end - offset
        for ledger in self.ledgers:
            with ledger.reading() as tx:
                find = partial(tx.ledger.files.find, text=wanted.text, run_id=wanted.run_id)
                lists.append(find(wanted.process, wanted.statuses, limit=end, offset=offset))
        shown = list(islice(heapq.merge(*lists, key=lambda file: file.received_at, reverse=True), start, end))
        runs: dict[str | None, Run] = {}
        for ledger in self.ledgers:
            with ledger.reading() as tx:
                runs |= {run.id: run for run in tx.ledger.runs.briefs({file.run_id for file in shown if file.run_id})}
        return [(file, runs.get(file.run_id)) for file in shown]


def find_file(config: Config, file_id: str) -> tuple[Ledger, File]:
    failure: SyncError = UsageError(f'No register has a file with the id "{file_id}". Look for it by its name.')
    for connection in _connections(config):
        try:
            if (ledger := ledger_for(config, connection)).exists():
                with ledger.reading() as tx:
                    if found := tx.ledger.files.these([file_id]):
                        return ledger, found[0]
        except SyncError as error:
            failure = error
    raise failure


@dataclass(frozen=True)
class FileHistory:
    # The oldest comes first.
    runs: list[Run]
    pruned_run_ids: list[str]
    # It counts by the id of the run.
    open_rejects: Counter[str]
    # Each has the words that lead to the other file, such as "Superseded by".
    related: list[tuple[str, File]]
    timeline: list[tuple[datetime, str]]


def history_of(tx: Transaction, file: File) -> FileHistory:
    register = tx.ledger.files
    run_ids = register.run_ids(file)
    runs = sorted(tx.ledger.runs.briefs(run_ids), key=lambda run: run.started_at)
    successors = register.these([file.details["superseded_by"]] if "superseded_by" in file.details else [])
    superseded = register.find(file.process, [FileStatus.SUPERSEDED])
    duplicates = register.find(file.process, [FileStatus.DUPLICATE], text=file.checksum, limit=_MOST_RELATED)
    related = [("Superseded by", other) for other in successors]
    related += [("Supersedes", other) for other in superseded if other.details.get("superseded_by") == file.id]
    if file.status == FileStatus.DUPLICATE:
        related += [("Has the content of", other) for other in register.same_content(file)[:_MOST_RELATED]]
    else:
        related += [("Repeated by", other) for other in duplicates]
    pruned = sorted(run_ids - {run.id for run in runs})
    timeline = _timeline(file, tx.ledger.activity.of_file(file.process, file.id))
    return FileHistory(runs, pruned, register.open_rejects(run_ids), related, timeline)


def possible_corrections(tx: Transaction, file: File, text: str = "") -> list[File]:
    """Gives the newest loaded files that match the text, or with no text, those that did not come before this one."""
    since = None if text else file.received_at
    return tx.ledger.files.find(file.process, LOADED, text=text, since=since, limit=_MOST_RELATED)


@dataclass(frozen=True)
class RunFiles:
    registered: list[File]
    # The register lacks these: the export does not register its files, or a later one has replaced them.
    other_names: list[str]
    total: int


def files_of_run(tx: Transaction, run: Run) -> RunFiles | None:
    if "process" not in run.request:
        return None
    outcome = run.outcome or {}
    registered = tx.ledger.files.find(run.request["process"], run_id=run.id)
    # An export reports a file by its area and path, which change when it is archived.
    known = {name for file in registered for name in (file.name, file.name.rpartition("/")[2])}
    others = [name for name in outcome.get("files", ()) if not known & {name, name.rpartition("/")[2]}]
    total = max(len(registered) + len(others), outcome.get("count", 0))
    return RunFiles(registered[:_MOST_OF_RUN], others, total) if total else None
