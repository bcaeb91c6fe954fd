"""Finds the files in the inbox that no ingest has registered yet, and says why each waits."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.config.lifecycle import Area, Feed
from pipelines.files import storage
from pipelines.files.paths import FileStamp
from pipelines.ledger.files import UNLOADED, by_name
from pipelines.operations.ingest.inbox import belongs, has_unfinished_name, marker_of
from pipelines.operations.register.listing import is_hidden, register_ledgers


@dataclass(frozen=True)
class WaitingFile:
    path: str
    size: int
    modified_at: datetime
    # It is None unless exactly one feed would take the file.
    feed: str | None
    reason: str

    def matches(self, process: str | None, text: str) -> bool:
        """A file that no feed takes matches any process, since it may be a correction with a wrong name."""
        place = f"{Area.INBOX}/{self.path}".lower()
        words = text.lower().replace("*", " ").replace("?", " ").split()
        return (process is None or self.feed in (None, process)) and all(word in place for word in words)


def waiting_files(config: Config) -> list[WaitingFile]:
    """It lists the inbox alone, and asks no server that a feed fetches from."""
    if not config.feeds:
        return []
    # A file that an ingest takes meanwhile is in the register before it leaves the listing.
    listed = storage.area(config, Area.INBOX).files()
    known, paused = _registered_and_paused(config, listed)
    markers = {marker_of(feed, path, listed) for feed in config.feeds.values() if feed.ready_marker for path in listed}
    found = []
    for path in sorted(listed.keys() - known - markers, key=by_name):
        if is_hidden(path):
            continue
        stamp, feeds = listed[path], [name for name, feed in config.feeds.items() if belongs(feed, path)]
        feed = feeds[0] if len(feeds) == 1 else None
        if feed:
            reason = _why_incomplete(config.feeds[feed], path, listed) or _when_taken(config, feed, paused)
        else:
            reason = _why_no_feed(path, feeds)
        printable = path.encode(errors="replace").decode()
        found.append(WaitingFile(printable, stamp.size, datetime.fromtimestamp(stamp.modified, UTC), feed, reason))
    return found


def _registered_and_paused(config: Config, listed: Mapping[str, FileStamp]) -> tuple[set[str], set[str]]:
    """Gives the listed paths that a register has with this stamp, and the feeds that are paused."""
    stamps: set[tuple[str | None, str | None]] = set()
    paused: set[str] = set()
    for ledger in register_ledgers(config):
        with ledger.reading() as tx:
            unloaded = tx.ledger.files.find(None, UNLOADED)
            stamps |= {(file.path, file.details["stamp"]) for file in unloaded if file.area == Area.INBOX}
            moves = tx.ledger.files.pending_moves().values()
            stamps |= {(move.path, move.stamp) for move in moves if move.area == Area.INBOX}
            ours = [name for name in config.feeds if config.ledger_connection(name) == ledger.connection]
            paused |= {name for name in ours if tx.ledger.states.get(name, None).paused}
    return {path for path, stamp in listed.items() if (path, str(stamp)) in stamps}, paused


def _why_no_feed(path: str, feeds: Collection[str]) -> str:
    if feeds:
        return f"The patterns of {names.listing(list(feeds))} all match it, so no feed takes it. Narrow them."
    if has_unfinished_name(path):
        return "Its name says that it is still being written. It waits until it is renamed."
    return "No feed's pattern matches its name, so nothing will load it. Rename it, or change a pattern."


def _why_incomplete(feed: Feed, path: str, listed: Mapping[str, FileStamp]) -> str | None:
    if feed.ready_marker and not marker_of(feed, path, listed):
        return f"It has no {feed.ready_marker} file yet."
    if max(datetime.now(UTC).timestamp() - listed[path].modified, 0) < feed.settle_seconds:
        return f"It may still be being written: it must be unchanged for {feed.settle_seconds:g} s."
    return None


def _when_taken(config: Config, name: str, paused: Collection[str]) -> str:
    feed = config.feeds[name]
    if name in paused or not feed.enabled:
        return f"It waits for an ingest, but {name} is {'paused' if feed.enabled else 'disabled'}."
    return f"It waits for the next ingest{'' if feed.schedule else f', and {name} has no schedule'}."
