"""make bench ARGS='refresh merge --rows 200000 --no-peers'"""

import logging
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from enum import StrEnum, auto
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import peers, report
from benchmarks.peers import Peer
from benchmarks.site import MOST_MEGABYTES, Site
from benchmarks.timing import Figure, Outcome, log
from tests.support.standalone import stand_alone

_RELEASE = "219aaf3"


class Suite(StrEnum):
    REFRESH = auto()
    MERGE = auto()
    CHECKSUM = auto()
    FILES = auto()
    FEEDS = auto()
    MEMORY = auto()
    WAITING = auto()
    SMALL_TABLES = auto()
    START = auto()
    GROUPS = auto()
    LOG = auto()
    MYSQL = auto()
    ODBC = auto()
    DRIVERS = auto()
    DASHBOARD = auto()


def _measure(suite: Suite, site: Site) -> Outcome:
    site.peaks.clear()
    outcome = import_module(f"benchmarks.{suite}").measure(site)
    if not site.peaks:
        return outcome
    peak = Figure(f"Peak memory of a process in `{suite}`", max(site.peaks), "{:.0f} MB", at_most=MOST_MEGABYTES)
    return replace(outcome, figures=[*outcome.figures, peak])


def main(
    suites: Annotated[list[Suite] | None, typer.Argument(help="Default: all.")] = None,
    rows: Annotated[int, typer.Option(min=1000, help="Of the main table. The others scale with it.")] = 2_000_000,
    rounds: Annotated[int, typer.Option(min=1)] = 5,
    with_peers: Annotated[bool, typer.Option("--peers/--no-peers", help="Install and run other tools.")] = True,
    only_peers: Annotated[list[Peer] | None, typer.Option("--peer", help="Run this peer. Default: all.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Where to draw the refresh and the merge, as SVG.")] = None,
    against: Annotated[
        list[str] | None, typer.Option(help="A git revision for `dashboard`. Default: the release.")
    ] = None,
    steps: Annotated[bool, typer.Option("--steps", help="Show where each of our runs spent its time.")] = False,
) -> None:
    """Time tablesync against the databases' own tools and its peers."""
    stand_alone()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.DEBUG if steps else logging.INFO)
    if with_peers:
        peers.install()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tablesync-bench-")))
        site = Site(
            folder, cleanup, rows, rounds, (only_peers or list(Peer)) if with_peers else [], against or [_RELEASE]
        )
        outcomes = {suite: _measure(suite, site) for suite in suites or Suite}
        print(report.markdown(list(outcomes.values())), end="\n\n")
        print(report.machine(site.source.one("SHOW server_version").split()[0]))
    if chart:
        chart.write_text(report.chart([outcomes[suite] for suite in (Suite.REFRESH, Suite.MERGE) if suite in outcomes]))


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(main)
app()
