"""The pages of the rows that differ and of the rejected rows. With `format=csv`, each gives its whole list."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from flask import Response, abort, render_template, request
from werkzeug.utils import secure_filename

from pipelines.common.spreadsheet import Line, csv_blocks
from pipelines.ledger.differences import DifferenceFilter
from pipelines.monitoring.differences import KINDS, DifferenceList, comparison_of, subtle_difference
from pipelines.monitoring.rejects import RejectList
from pipelines.monitoring.remedies import fix_for_differences
from pipelines.monitoring.reports import found_damage
from pipelines.operations.verify.findings import findings_of, headline
from tasks.sync import watched_config
from workers.web.pages.common import find_run, query_argument, requested_page

# These cannot be seen, or cannot be told from one blank between two words.
_UNSEEN = re.compile(r"(\A +| +\Z| {2,}|[^\S ]|[\x00-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff])")


def _with_signs(text: str) -> list[str]:
    """Splits the text so that every second part has signs for characters that cannot be seen."""
    parts = _UNSEEN.split(text)
    parts[1::2] = [part.encode("unicode_escape").decode().replace(" ", "\N{MIDDLE DOT}") for part in parts[1::2]]
    return parts


def _download(name: str, lines: Iterable[Line]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{secure_filename(name)}.csv"'}
    return Response(csv_blocks(lines), mimetype="text/csv", headers=headers)


def _run_or_name() -> tuple[str, str]:
    run_id, name = query_argument("run"), query_argument("name")
    if not (run_id or name):
        abort(400, "The address needs run=ID or name=PIPELINE.")
    return run_id, name


def differences() -> Response | str:
    config, (run_id, name) = watched_config.current(), _run_or_name()
    ledger, run = find_run(config, run_id) if run_id else comparison_of(config, config.entry(name))
    listed = DifferenceList(ledger, run)
    pending = {"yes": True, "no": False}.get(query_argument("pending"))
    wanted = DifferenceFilter(query_argument("kind"), query_argument("column"), query_argument("q"), pending)
    if request.args.get("format") == "csv":
        return _download(f"{run.pipeline}-differences-{run.id[:8]}", listed.csv_lines(wanted))

    # Each filter's count is what choosing it would show.
    kinds, states = Counter[str](), Counter[bool]()
    for (kind, is_pending), count in listed.tally(replace(wanted, kind="", pending=None)).items():
        kinds[kind] += count if pending in (None, is_pending) else 0
        states[is_pending] += count if wanted.kind in ("", kind) else 0
    page = requested_page(kinds[wanted.kind] if wanted.kind else kinds.total())
    found, is_in_config = findings_of(run), run.pipeline in config.synced
    return render_template(
        "differences.html",
        run=run,
        found=found,
        headline=found and headline(found),
        listed=listed,
        wanted=wanted,
        kinds={kind: kinds[kind] for kind in KINDS if kinds[kind] or kind == wanted.kind},
        states=states,
        page=page,
        rows=listed.page(wanted, page.offset, page.size),
        with_signs=_with_signs,
        subtle_difference=subtle_difference,
        is_in_config=is_in_config,
        remedies=fix_for_differences(config, run)[1] if is_in_config and found_damage(run) else (),
    )


def rejects() -> Response | str:
    config, (run_id, name) = watched_config.current(), _run_or_name()
    if run_id:
        ledger, run = find_run(config, run_id)
        name, every = run.pipeline, RejectList.of_run(ledger, run)
    else:
        run, name = None, config.entry(name)
        every = RejectList.open(config, name)
    column = query_argument("column")
    listed = every.matching(query_argument("q"), column)
    if request.args.get("format") == "csv":
        return _download(f"{name}-rejects", listed.csv_lines())

    page = requested_page(len(listed.rejects))
    return render_template(
        "rejects.html",
        name=name,
        run=run,
        total=len(every.rejects),
        column=column,
        by_column=Counter(reject.column_name for reject in every.rejects if reject.column_name),
        page=page,
        rows=list(listed.rows(page.offset, page.end)),
        with_signs=_with_signs,
        entries=config.entries,
        is_group=name in config.groups,
    )
