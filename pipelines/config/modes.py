"""The modes, each of which is a kind of run."""

from enum import StrEnum
from typing import Any

from pipelines.config.base import choose


class SyncMode(StrEnum):
    MASS = "mass"
    INCREMENTAL = "incremental"


class CheckMode(StrEnum):
    """Runs that compare the table with its source. None of them moves the watermark."""

    DELETES = "deletes"
    VERIFY = "verify"
    REPAIR = "repair"


class FileMode(StrEnum):
    """The one mode of a feed, of an export and of an archive."""

    INGEST = "ingest"
    EXPORT = "export"
    ARCHIVE = "archive"


Mode = SyncMode | CheckMode | FileMode
# These are the modes of a pipeline.
MODES: dict[str, Mode] = {mode: mode for mode in (*SyncMode, *CheckMode)}
CHECK_MODES = frozenset(CheckMode)
EVERY_MODE = (*MODES, *FileMode)


def parse_mode(value: Any) -> Mode:
    return MODES[choose(value, tuple(MODES))]
