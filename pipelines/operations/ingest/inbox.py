"""Fetches a feed's files into the inbox, and enters them in the register once they are complete."""

import hashlib
import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from tempfile import TemporaryFile
from time import sleep, time
from typing import IO

from pipelines.common import names
from pipelines.config.lifecycle import Area, Feed, FetchConfig
from pipelines.errors import SyncError
from pipelines.files import limits, storage
from pipelines.files.paths import FileStamp
from pipelines.ledger.files import UNLOADED, File, FileStatus, Move, by_name, new_file_id
from pipelines.operations.file_steps import report, warn
from pipelines.runs.attempt import Attempt
from pipelines.runs.fault_points import FilePoint

# Editors, browsers and transfer programs give such names to files that they are still writing.
_UNFINISHED = re.compile(r"(^|/)(\.|~\$)|\.(tmp|temp|part|partial|filepart|crdownload)$", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# A longer settleSeconds is not slept through: a later ingest takes the file.
LONGEST_PAUSE = 10
_FILES_PER_COMMIT = 200


def has_unfinished_name(path: str) -> bool:
    return bool(_UNFINISHED.search(path))


def belongs(feed: Feed, path: str) -> bool:
    folded, pattern = path.casefold(), feed.pattern.casefold()
    is_marker = feed.ready_marker and folded.endswith(feed.ready_marker.casefold())
    return (
        path.count("/") == pattern.count("/")
        and fnmatchcase(folded, pattern)
        and not (is_marker or has_unfinished_name(path))
    )


def marker_of(feed: Feed, path: str, listed: Collection[str]) -> str | None:
    ending = feed.ready_marker
    candidates = [path + ending, path.rpartition(".")[0] + ending] if ending else []
    return next((name for name in candidates if name in listed), None)


class Inbox:
    def __init__(self, attempt: Attempt, feed: Feed, *, in_order: bool) -> None:
        """With `in_order`, no file overtakes one that is still being written."""
        self._attempt, self._feed, self._in_order = attempt, feed, in_order
        self._name, self._folder = attempt.run.pipeline, storage.area(attempt.config, Area.INBOX)
        self._notes: list[str] = []

    def receive(self, fetched: Collection[str], sequence_of: Callable[[File], int | None]) -> None:
        """Registers the new files that are complete. The paths in `fetched` are known to be."""
        listed = self._listing()
        known = self._still_known(listed)
        new = sorted((path for path in listed if path not in known and self._is_ours(path)), key=by_name)
        if len(new) > limits.FILES:
            raise SyncError(f"The inbox has more than {limits.FILES:,} new files, which is the limit.")
        with self._attempt.ledger.reading() as tx:
            now = tx.ledger.now()
        complete = self._complete(new, listed, fetched)
        for start in range(0, len(complete), _FILES_PER_COMMIT):
            files = [self._entry(path, listed[path], now) for path in complete[start : start + _FILES_PER_COMMIT]]
            files = [replace(file, sequence_number=sequence_of(file)) for file in files]
            with self._attempt.fenced() as tx:
                for file in files:
                    tx.ledger.files.add(file)
                    if marker := marker_of(self._feed, file.name, listed):
                        tx.ledger.files.add_move(self._name, Move(Area.INBOX, marker, stamp=str(listed[marker])))
            self._attempt.reach(FilePoint.RECEIVED)
        if self._notes:
            with self._attempt.fenced() as tx:
                report(tx, self._attempt.run.id, notes=self._notes)

    def _entry(self, path: str, stamp: FileStamp, now: datetime) -> File:
        checksum = (self._folder / path).checksum()
        file = File(new_file_id(), self._name, path, Area.INBOX, path, stamp.size, checksum, FileStatus.RECEIVED, now)
        mount = self._folder.mount()
        return replace(file, details={"stamp": str(stamp)} | ({"mount": mount} if mount else {}))

    def _listing(self) -> dict[str, FileStamp]:
        listed = self._folder.files(pattern=self._feed.pattern)
        # A fetch makes the inbox when it has a file for it.
        if not (listed or self._feed.fetch):
            with self._attempt.ledger.reading() as tx:
                last = tx.ledger.files.find(self._name, limit=1)
            if last:
                self._folder.require_folder()
                self._folder.require_mount(last[0].details.get("mount"))
            elif self._folder.lacks_folder():
                self._notes.append(f"The inbox {self._folder} does not exist yet.")
        return listed

    def _is_ours(self, path: str) -> bool:
        if not belongs(self._feed, path):
            return False
        others = [
            name for name, feed in self._attempt.config.feeds.items() if name != self._name and belongs(feed, path)
        ]
        if others:
            self._notes.append(f"{path} stays in the inbox: the pattern of {names.listing(others)} matches it too.")
            return False
        if re.search("[\ud800-\udfff]", path):
            self._notes.append(f"{path!a} stays in the inbox: its name is not UTF-8.")
            return False
        return True

    def _still_known(self, listed: dict[str, FileStamp]) -> set[str]:
        """A file that has changed before its turn is received anew. Unless it has only grown, the old one is lost."""
        with self._attempt.ledger.reading() as tx:
            waiting = tx.ledger.files.find(self._name, UNLOADED)
        known = {file.name: file for file in waiting if file.area == Area.INBOX and file.name in listed}
        changed = [file for name, file in known.items() if str(listed[name]) != file.details["stamp"]]
        for file in changed:
            has_grown = self._starts_as_before(file)
            with self._attempt.fenced() as tx:
                if has_grown:
                    tx.ledger.files.remove(file)
                else:
                    self._notes.append(str(tx.ledger.files.record_lost(file).reason))
        return known.keys() - {file.name for file in changed}

    def _starts_as_before(self, file: File) -> bool:
        digest, left = hashlib.sha256(), file.size
        with (self._folder / file.name).reading() as stream:
            while left and (block := stream.read(min(left, limits.MEBIBYTE))):
                digest.update(block)
                left -= len(block)
        return digest.hexdigest() == file.checksum

    def _complete(self, new: list[str], before: dict[str, FileStamp], fetched: Collection[str]) -> list[str]:
        settle, now = self._feed.settle_seconds, time()
        # A store's clock may be ahead of ours, so no file is younger than 0.
        unsettled = {path: 0 if path in fetched else settle - max(now - before[path].modified, 0) for path in new}
        pause = max((seconds for seconds in unsettled.values() if seconds <= LONGEST_PAUSE), default=0)
        after = before
        if pause > 0:
            sleep(pause)
            after = self._listing()
        complete = []
        for at, path in enumerate(new, 1):
            has_settled = unsettled[path] <= LONGEST_PAUSE and after.get(path) == before[path]
            if self._feed.ready_marker and not marker_of(self._feed, path, before):
                reason = f"has no {self._feed.ready_marker} file yet"
            elif not has_settled or (self._folder / path).is_open_for_writing():
                reason = "may still be being written"
            else:
                complete.append(path)
                continue
            held = len(new) - at if self._in_order else 0
            self._notes.append(f"{path} {reason}, so it waits{f', and {held:,} more behind it' if held else ''}.")
            if held:
                break
        return complete


class Fetch:
    """Copies a server's new files into the inbox, and leaves them on the server."""

    def __init__(self, attempt: Attempt, feed: Feed) -> None:
        self._attempt, self._feed, self._process = attempt, feed, attempt.run.pipeline
        self._inbox = storage.area(attempt.config, Area.INBOX)
        self._folder = "".join(feed.pattern.rpartition("/")[:2])
        # These paths were put into the inbox here, and so are known to be complete.
        self.fetched: set[str] = set()

    def run(self, config: FetchConfig) -> None:
        """Stops at a file that is not ready, so that no later one overtakes it."""
        # The protocols' libraries are slow to import.
        from pipelines.files.remotes import connected

        with connected(config, self._attempt.config.folder) as remote:
            before = remote.listing(self._is_ours)
            if remote.warning:
                with self._attempt.fenced() as tx:
                    warn(tx, self._attempt.run.id, remote.warning)
            ours = self._new_names(before)
            if any(before[name] for name in ours) and not self._feed.ready_marker:
                sleep(min(self._feed.settle_seconds, LONGEST_PAUSE))
            for name in ours:
                # A file of this name that waits in the inbox must not be lost under this one.
                if (self._inbox / (self._folder + name)).stamp():
                    return
                with TemporaryFile() as copy:
                    remote.copy(name, copy)
                    if remote.listing(name.__eq__).get(name) != before[name]:
                        with self._attempt.fenced() as tx:
                            report(tx, self._attempt.run.id, notes=[f"{name} is changing on the server, so it waits."])
                        return
                    copy.seek(0)
                    checksum, stamp = hashlib.file_digest(copy, "sha256").hexdigest(), before[name]
                    self._deliver(name, checksum if stamp is None else stamp, checksum, copy)

    def _is_ours(self, name: str) -> bool:
        return not _CONTROL.search(name) and belongs(self._feed, self._folder + name)

    def _new_names(self, listed: dict[str, str | None]) -> list[str]:
        feed = self._feed
        ours = [name for name in listed if self._is_ours(name)]
        ready = [name for name in ours if not feed.ready_marker or marker_of(feed, name, listed)]
        with self._attempt.ledger.reading() as tx:
            has_fetched = tx.ledger.files.has_fetched
            new = [name for name in ready if not has_fetched(self._process, name, listed[name])]
        return sorted(new, key=by_name)

    def _deliver(self, name: str, stamp: str, checksum: str, copy: IO[bytes]) -> None:
        attempt, path = self._attempt, self._folder + name
        with attempt.ledger.reading() as tx:
            register = tx.ledger.files
            if register.has_fetched(self._process, name, stamp):
                return
            last = [] if register.knows_stamp(self._process, name) else register.named(self._process, path)
        # Release 219aaf3 stamped some files in another way, so the content must tell that this one is not new.
        if last and last[0].checksum == checksum:
            with attempt.fenced() as tx:
                tx.ledger.files.record_fetched(self._process, name, stamp)
            return
        if self._feed.ready_marker:
            with (self._inbox / (path + self._feed.ready_marker)).writing():
                pass
        copy.seek(0)
        with (self._inbox / path).writing() as stream:
            shutil.copyfileobj(copy, stream)
        attempt.reach(FilePoint.FETCHED)
        with attempt.fenced() as tx:
            tx.ledger.files.record_fetched(self._process, name, stamp)
            report(tx, attempt.run.id, notes=[f"Fetched {name}."])
        self.fetched.add(path)
