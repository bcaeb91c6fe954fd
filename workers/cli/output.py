"""The exit codes, and the ways to print plain lines. It imports little, since every command needs it."""

import json
import re
import sys
from enum import IntEnum
from typing import Any

from pipelines.errors import SyncError, TableBusyError, UsageError


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    BUSY = 3


def exit_code_of(error: SyncError) -> Exit:
    if isinstance(error, TableBusyError):
        return Exit.BUSY
    return Exit.USAGE if isinstance(error, UsageError) else Exit.FAILED


def printable(text: str) -> str:
    """A source's value must not reach the terminal as an escape sequence."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda control: repr(control[0])[1:-1], text)


def say(text: str) -> None:
    # While progress bars are shown, Rich stands in for the stream and prints above them.
    sys.stderr.write(f"{printable(text)}\n")


def show(text: str) -> None:
    print(printable(text), flush=True)


def show_json(report: dict[str, Any]) -> None:
    print(json.dumps(report, default=str), flush=True)
