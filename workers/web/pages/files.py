"""The pages of the file register: the list of all files, and one file."""

import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from datetime import UTC, datetime

from flask import abort, current_app, render_template

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.config.lifecycle import Area
from pipelines.errors import SyncError
from pipelines.ledger.files import FileStatus
from pipelines.monitoring.health import table_health
from pipelines.operations.register import lookup
from pipelines.operations.register.listing import Filter
from pipelines.operations.register.maintenance import commands_for
from pipelines.operations.register.waiting import WaitingFile, waiting_files
from tasks.sync import watched_config
from workers.web.pages.common import query_argument, requested_page

_INBOX_SECONDS = 0.7
_MOST_WAITING = 20
_LONGEST_SEARCH = 300


@dataclass(frozen=True)
class InboxListing:
    """It is made in a thread of its own, so that no page waits long for a store that is slow or down."""

    config: Config
    # The last one that has ended is shown until this one has.
    earlier: "InboxListing | None" = None
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    result: Future[list[WaitingFile]] = field(default_factory=Future)

    def make(self) -> None:
        try:
            self.result.set_result(waiting_files(self.config))
        except Exception as error:
            self.result.set_exception(error)


_one_listing = threading.Lock()


def _inbox_listing(config: Config) -> InboxListing:
    """Starts a listing unless one is under way, so that a store which hangs holds one thread."""
    with _one_listing:
        listing: InboxListing | None = current_app.extensions.get("inbox")
        if listing is None or listing.config is not config or listing.result.done():
            earlier = None
            if listing and listing.config is config:
                earlier = InboxListing(config, None, listing.started_at, listing.result)
            listing = current_app.extensions["inbox"] = InboxListing(config, earlier)
            threading.Thread(target=listing.make, daemon=True).start()
    wait([listing.result], _INBOX_SECONDS - (datetime.now(UTC) - listing.started_at).total_seconds())
    return listing


def _inbox(config: Config, wanted: Filter) -> dict[str, object]:
    listing = _inbox_listing(config)
    is_late = not listing.result.done()
    shown = listing.earlier if is_late else listing
    found, error = [], None
    try:
        found = [file for file in shown.result.result() if file.matches(wanted.process, wanted.text)] if shown else []
    except SyncError as failure:
        error = str(failure)
    return {
        "files": found[:_MOST_WAITING],
        "total": len(found),
        "error": error,
        "unanswered_since": is_late and listing.started_at,
        "listed_at": shown and shown.started_at,
    }


def _search_text(name: str) -> str:
    if len(text := query_argument(name)) > _LONGEST_SEARCH:
        abort(400, f"The search has {len(text):,} characters. Give a part of at most {_LONGEST_SEARCH}.")
    return text


def files() -> str:
    config = watched_config.current()
    status, process = query_argument("status").upper(), query_argument("process")
    process = names.find(process, config.feeds) or process
    wanted = Filter(
        process=process or None,
        statuses=[status] if status else [],
        run_id=query_argument("run") or None,
        text=_search_text("name"),
    )
    search = lookup.FileSearch.of(config, wanted)
    page = requested_page(search.total)
    # A feed's problem links to its failed files, and the correction may wait in the inbox.
    is_of_feeds = process in config.feeds if process else bool(config.feeds)
    shows_inbox = is_of_feeds and not wanted.run_id and status in ("", FileStatus.FAILED, FileStatus.RECEIVED)
    return render_template(
        "files.html",
        wanted=wanted,
        search=search,
        page=page,
        files=search.files(page.offset, page.end),
        processes=sorted({*search.by_process, *config.feeds, process} - {""}, key=str.casefold),
        statuses=[
            one for one in dict.fromkeys([*FileStatus, status]) if one and (search.by_status[one] or one == status)
        ],
        inbox=shows_inbox and _inbox(config, wanted),
    )


def file() -> str:
    config = watched_config.current()
    ledger, found = lookup.find_file(config, query_argument("id"))
    commands = commands_for(found)
    archives = found.details.get("archives", ())
    with ledger.reading() as tx:
        history = lookup.history_of(tx, found)
        corrections = lookup.possible_corrections(tx, found, _search_text("by")) if "supersede" in commands else []
    return render_template(
        "file.html",
        file=found,
        meaning=lookup.meaning_of(config, found),
        address=lookup.address_of(config, found.area, found.path) if found.area and found.path else None,
        history=history,
        commands=commands,
        corrections=corrections,
        health=table_health(config, [found.process])[0] if found.process in config.feeds else None,
        archives=[(lookup.address_of(config, Area.ARCHIVE, part["path"]), part) for part in archives],
        entries=config.entries,
    )
