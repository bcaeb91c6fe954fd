"""`tablesync activity` lists who paused, cancelled, purged or otherwise changed something."""

from typing import Annotated

import typer

from pipelines.config.config import Config
from pipelines.config.loader import load_config
from pipelines.ledger.activity import Activity
from pipelines.monitoring.activity import activity_report, recent_activity
from workers.cli import common
from workers.cli.output import Exit, say, show_json
from workers.cli.tables import show_table


def activity(
    pipeline: Annotated[str | None, typer.Argument(metavar="[TABLE]", help="Default: every pipeline.")] = None,
    limit: common.LimitOption = 50,
    as_json: common.JsonOption = False,
) -> None:
    config = load_config()
    found = recent_activity(config, config.entry(pipeline) if pipeline else None, limit)
    if as_json:
        for entry in found.entries:
            show_json(activity_report(entry))
    elif found.entries:
        headers = [f"When ({config.settings.timezone})", "Who", "Action", "Table", "Detail"]
        show_table(headers, [_row(config, entry) for entry in found.entries])
    elif not found.errors:
        say("Nothing is recorded yet. `tablesync history` shows who started each run.")
    common.say_if_limited(len(found.entries), limit)
    for error in found.errors:
        say(error)
    raise typer.Exit(Exit.FAILED if found.errors else Exit.DONE)


def _row(config: Config, entry: Activity) -> list[str]:
    when = common.local_time(config, entry.happened_at)
    detail = f"{entry.detail} {entry.run_id[:8]}" if entry.run_id else entry.detail
    return [when, entry.requested_by, entry.action, entry.pipeline, detail or "-"]
