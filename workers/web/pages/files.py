"""The pages of the file register."""

from flask import render_template

from pipelines.ledger.files import FileStatus
from pipelines.operations.register.listing import Filter, find_files
from tasks.sync import watched_config
from workers.web.pages.common import MOST_SHOWN, query_argument


def files() -> str:
    name, status = query_argument("name"), query_argument("status")
    process, run_id = query_argument("process") or None, query_argument("run") or None
    wanted = Filter([f"*{name}*"] if name else [], process, [status] if status else [], run_id)
    found = find_files(watched_config.current(), wanted, MOST_SHOWN)
    return render_template("files.html", files=found, statuses=list(FileStatus), most=MOST_SHOWN)
