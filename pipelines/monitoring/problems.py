"""The kinds of problem that make a table or a slot unhealthy."""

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


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind
    message: str
    advice: str
    # A member has this problem from its group, or a group from its members. It is reported where it arose.
    inherited: bool = False

    @property
    def text(self) -> str:
        # A message of several lines ends in a command's output, which the advice must not seem to be part of.
        separator = "\n" if self.kind is ProblemKind.HOOK and "\n" in self.message else " "
        return f"{self.message}{separator}{self.advice}".strip()
