"""The kinds of problem that make a table or a slot unhealthy, with their evidence and their remedies."""

from dataclasses import dataclass
from enum import StrEnum

# Ledgers store this value, and webhooks receive it as the state.
HEALTHY = "well"


class ProblemKind(StrEnum):
    UNREACHABLE = "unreachable"
    FAILING = "failing"
    STALE = "stale"
    STALLED = "stalled"
    INCOMPLETE = "incomplete"
    DIFFERS = "differs"
    # A verify, repair or deletes run failed, so nobody knows whether the table differs.
    UNCHECKED = "could not be checked"
    REJECTS = "rejects"
    HOOK = "hook failed"
    POSITION_LOST = "position lost"
    LOG_AT_RISK = "log at risk"
    LOG_UNMEASURED = "log unmeasured"
    UNUSED_SLOT = "unused slot"


class EvidenceKind(StrEnum):
    # The target of these is the id of a run.
    RUN = "run"
    DIFFERENCES = "differences"
    CHECKS = "checks"
    REJECTS_OF_RUN = "rejects_of_run"
    # The target of these is the name of a pipeline, a group or a feed.
    TABLE = "table"
    RUNS = "runs"
    REJECTS = "rejects"
    SCHEMA_CHANGES = "schema_changes"
    BACKFILL = "backfill"
    HOOKS = "hooks"
    LOG = "log"
    # The target is a feed's process.
    FAILED_FILES = "failed_files"
    # The target is the id of a file.
    FILE = "file"


class RemedyKind(StrEnum):
    """Each value is the name of one of the dashboard's actions."""

    SYNC = "sync"
    FULL_LOAD = "full_load"
    VERIFY = "verify"
    REPAIR = "repair"
    REPLAY = "replay"
    RETRY = "retry"
    CANCEL = "cancel"
    BACKFILL = "backfill"
    # The target is the id of a run.
    RETRY_RUN = "retry_run"
    # The target is the name of a slot.
    REMOVE_SLOT = "remove_slot"


@dataclass(frozen=True)
class Evidence:
    kind: EvidenceKind
    target: str


@dataclass(frozen=True)
class Remedy:
    kind: RemedyKind
    target: str


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind
    message: str
    advice: str
    # A member has this problem from its group, or a group from its members. It is reported where it arose.
    inherited: bool = False
    evidence: tuple[Evidence, ...] = ()
    # They do what the advice says, as far as tablesync can do that.
    remedies: tuple[Remedy, ...] = ()

    @property
    def may_quote_rows(self) -> bool:
        """The messages of the other kinds have only counts, names, and why a ledger cannot be read."""
        return self.kind not in (ProblemKind.UNREACHABLE, ProblemKind.STALLED, ProblemKind.DIFFERS, ProblemKind.REJECTS)

    @property
    def text(self) -> str:
        # A message of several lines ends in a command's output, which the advice must not seem to be part of.
        separator = "\n" if self.kind is ProblemKind.HOOK and "\n" in self.message else " "
        return f"{self.message}{separator}{self.advice}".strip()
