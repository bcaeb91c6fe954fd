"""What the pages share: their query string, paging, and finding a run."""

from dataclasses import dataclass
from urllib.parse import urlencode

from flask import abort, request

from pipelines.config.config import Config
from pipelines.errors import SyncError, UsageError
from pipelines.ledger import Ledger, ledger_for
from pipelines.ledger.runs import Run

PAGE_SIZE = 100


def query_argument(name: str) -> str:
    text = request.args.get(name, "").strip()
    if "\0" in text:
        abort(400, f"{name} holds the NUL character.")
    return text


def url_with(**changes: object) -> str:
    """Gives this page's address with other arguments. None removes one."""
    arguments = {name: value for name, value in (request.args.to_dict() | changes).items() if value not in (None, "")}
    return f"{request.script_root}{request.path}{'?' if arguments else ''}{urlencode(arguments)}"


@dataclass(frozen=True)
class Page:
    """One page of a long list. The first has the number 1."""

    number: int
    total: int
    size: int = PAGE_SIZE

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.offset + self.size, self.total)


def requested_page(total: int, size: int = PAGE_SIZE) -> Page:
    """A list may have shrunk since its link was made, so a page past its end is the last one."""
    last = max(-(-total // size), 1)
    return Page(min(max(request.args.get("page", 1, type=int), 1), last), total, size)


def find_run(config: Config, run_id: str) -> tuple[Ledger, Run]:
    failure: SyncError = UsageError(f"No ledger has the run {run_id}. It may have been pruned.")
    for connection in config.destinations:
        try:
            if (ledger := ledger_for(config, connection)).exists():
                with ledger.reading() as tx:
                    if found := tx.ledger.runs.get(run_id):
                        return ledger, found
        except SyncError as error:
            failure = error
    raise failure
