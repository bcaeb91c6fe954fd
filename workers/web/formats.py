"""The filters with which templates show times, numbers and states."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from flask import Flask, g

from pipelines.common.names import counted
from pipelines.common.redaction import redact
from pipelines.destinations.keys import describe_key
from pipelines.errors import ConfigError
from pipelines.ledger.pipeline_state import RECENT_LOADS
from pipelines.monitoring import reports
from pipelines.monitoring.problems import ProblemKind
from pipelines.monitoring.progress import describe
from pipelines.monitoring.states import State, facts_beside_state, state_of
from pipelines.monitoring.table_status import BAD_STATES, PARTLY_LOADED
from tasks.sync import watched_config
from workers.supervisor import FLOWER_URL_VARIABLE
from workers.web.auth import for_operators
from workers.web.pages.common import url_with

_BAR, _HEIGHT = 5, 24
_TONES = {"succeeded": "good", "INGESTED": "good", "done": "good", "running": "busy", "sent": "busy"}
_TONES |= dict.fromkeys(BAD_STATES, "bad")
_TONES |= dict.fromkeys(["skipped", "cancelled", "paused", PARTLY_LOADED, "DUPLICATE", "SUPERSEDED", "SKIPPED"], "warn")
_TONES |= dict.fromkeys(ProblemKind, "bad") | {State.DISABLED: "warn", State.HEALTHY: "good"}
_TONES[reports.CHANGES_PENDING] = "warn"


def _clock(moment: datetime | None) -> str:
    if "zone" not in g:
        g.zone = ZoneInfo(watched_config.current().settings.timezone)
    return reports.clock(moment, g.zone) if moment else "-"


def _now() -> str:
    """The page that says that there is no valid config has a time too."""
    try:
        return _clock(datetime.now(UTC))
    except ConfigError:
        return reports.clock(datetime.now(UTC), UTC)


def _plot(recent: Sequence[Sequence[Any]]) -> dict[str, str]:
    """Gives SVG paths: a bar for the rows of each good load, a full bar for each failed one, and a line of seconds."""
    most_rows = max((rows for _, rows, _ in recent), default=0)
    most_seconds = max((seconds for _, _, seconds in recent), default=0)
    paths = {"good": "", "bad": "", "line": ""}
    for at, (succeeded, rows, seconds) in enumerate(recent, RECENT_LOADS - len(recent)):
        x = at * _BAR + _BAR // 2
        height = max(round(rows / (most_rows or 1) * _HEIGHT), 1) if succeeded else _HEIGHT
        paths["good" if succeeded else "bad"] += f"M{x} {_HEIGHT}v-{height}"
        paths["line"] += f"{x},{_HEIGHT - 1 - round(seconds / (most_seconds or 1) * (_HEIGHT - 2))} "
    most = f"up to {counted(most_rows, 'row')} and {reports.duration(most_seconds)}"
    loads = "load" if len(recent) == 1 else counted(len(recent), "load")
    return paths | {"title": f"The last {loads}: {most}"}


def _without_secrets(value: Any) -> Any:
    return redact(value) if type(value) is str else value


def install_formats(app: Flask) -> None:
    app.jinja_env.finalize = _without_secrets
    app.jinja_env.filters.update(
        ago=reports.relative,
        due=reports.due,
        duration=reports.duration,
        clock=_clock,
        split_at_backticks=lambda text: redact(text).split("`"),
        took=lambda run: reports.duration(run.seconds),
        counted=counted,
        described=describe,
        key=describe_key,
        number="{:,}".format,
        plot=_plot,
        without_secrets=_without_secrets,
        result=reports.result_of,
        found=reports.differences_found,
        for_operators=for_operators,
        state_of=state_of,
        facts_beside_state=facts_beside_state,
        tone=lambda state: _TONES.get(state, "plain"),
    )
    app.jinja_env.globals.update(url_with=url_with, now=_now, config_problem=lambda: watched_config.problem)
    app.jinja_env.globals["flower"] = os.environ.get(FLOWER_URL_VARIABLE, "").rstrip("/")
