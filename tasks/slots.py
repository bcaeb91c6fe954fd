"""What beat and the workers tell each other about schedule slots. Without it, beat simply asks again."""

from datetime import datetime

from tasks import broker

_HANDLED = "tablesync:slots:handled"


def entry_name(table: str, schedule: str) -> str:
    return f"{table}.{schedule}"


def handled() -> dict[str, datetime]:
    """By beat entry, the last slot that a worker has put to the ledger."""
    return {str(name): datetime.fromisoformat(str(slot)) for name, slot in broker.client().hgetall(_HANDLED).items()}


def mark_handled(table: str, schedule: str, slot: str) -> None:
    broker.client().hset(_HANDLED, entry_name(table, schedule), slot)
