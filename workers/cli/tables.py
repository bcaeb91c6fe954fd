"""Prints a table, in colour on a terminal."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pipelines.monitoring.problems import ProblemKind
from pipelines.monitoring.table_status import BAD_STATES
from workers.cli.output import printable

_COLOURS = {"succeeded": "green", "healthy": "green", "running": "cyan"}
_COLOURS |= dict.fromkeys([*BAD_STATES, *ProblemKind], "red")
_COLOURS |= dict.fromkeys(["skipped", "cancelled", "paused", "disabled", "unused"], "yellow")
_UNBOUNDED_WIDTH = 10_000


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str | int]]) -> None:
    """Never cuts a row to the terminal's width, because a number with digits missing would mislead."""
    listed = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for position, header in enumerate(headers):
        table.add_column(header, justify="right" if any(isinstance(row[position], int) for row in listed) else "left")
    for row in listed:
        cells = [f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row]
        # A state may have other facts after it, in brackets.
        table.add_row(*(Text(cell, _COLOURS.get(cell.partition(" (")[0], "")) for cell in cells))
    Console(file=sys.stdout, width=_UNBOUNDED_WIDTH, highlight=False).print(table)
