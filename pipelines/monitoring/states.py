"""The one state of each table, which every page and command shows. It follows from the table's health."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from pipelines.ledger.runs import Status
from pipelines.monitoring.health import TableHealth
from pipelines.monitoring.problems import ProblemKind


class State(StrEnum):
    """The states of a table that has no problem. One that has a problem takes its state from that."""

    DISABLED = "disabled"
    PAUSED = "paused"
    NEVER_LOADED = "never loaded"
    # Only a group has this state.
    PARTLY_LOADED = "partly loaded"
    HEALTHY = "healthy"


RUNNING = "running"
WORST_FIRST: tuple[str, ...] = (*ProblemKind, *State)


def state_of(table: TableHealth) -> str:
    status = table.status
    if table.problems:
        return min((problem.kind for problem in table.problems), key=WORST_FIRST.index)
    if not status.enabled:
        return State.DISABLED
    if _is_paused(table):
        return State.PAUSED
    if not status.completeness.is_unloaded:
        return State.HEALTHY
    has_loaded_member = any(not member.completeness.is_unloaded for member in status.members)
    return State.PARTLY_LOADED if has_loaded_member else State.NEVER_LOADED


def facts_beside_state(table: TableHealth) -> list[str]:
    """Gives what else is true of the table and its state does not say, such as that a stale one is running."""
    status, last_run = table.status, table.status.last_run
    facts: list[str] = []
    if status.current:
        facts.append(ProblemKind.STALLED if status.current.stalled else RUNNING)
    elif last_run and last_run.status != Status.SUCCEEDED and not table.has(ProblemKind.FAILING):
        facts.append(f"last load {last_run.status}")
    if not status.enabled:
        facts.append(State.DISABLED)
    elif _is_paused(table):
        facts.append(State.PAUSED)
    state = state_of(table)
    return [fact for fact in facts if fact != state]


def describe_state(table: TableHealth) -> str:
    facts = facts_beside_state(table)
    return f"{state_of(table)} ({', '.join(facts)})" if facts else state_of(table)


def count_states(tables: Iterable[TableHealth]) -> dict[str, int]:
    """Gives the states that occur, the worst first."""
    counts = Counter(map(state_of, tables))
    return {state: counts[state] for state in WORST_FIRST if counts[state]}


def _is_paused(table: TableHealth) -> bool:
    """The pause of one member stops its group's schedule."""
    return any(one.pipeline_state.paused for one in (table.status, *table.status.members))
