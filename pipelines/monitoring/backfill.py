"""Says how far a pipeline's backfill is, and what to do about one that has not made its table complete."""

from dataclasses import dataclass
from typing import Any

from pipelines.common.names import command, counted
from pipelines.ledger.backfill import Backfill
from pipelines.ledger.runs import Status
from pipelines.monitoring.problems import Evidence, EvidenceKind, Remedy, RemedyKind


@dataclass(frozen=True)
class BackfillStatus:
    pipeline: str
    # It has only the periods that the table still holds.
    backfill: Backfill
    is_running: bool

    @property
    def state(self) -> str:
        if self.is_running:
            return "running"
        if self.backfill.is_finished and not self.backfill.pending:
            return "finished"
        return self.backfill.stopped or "stopped"

    @property
    def has_failed(self) -> bool:
        return self.state == Status.FAILED

    @property
    def amount(self) -> str:
        backfill = self.backfill
        periods = f"{backfill.periods_done:,} of {counted(len(backfill.periods), 'period')}"
        return f"{periods}, {counted(backfill.rows_read, 'row')}"

    @property
    def text(self) -> str:
        verbs = {"running": "is running", "cancelled": "was cancelled"}
        backfill, verb = self.backfill, verbs.get(self.state, f"has {self.state}")
        text = f"Its backfill of {backfill.start} to {backfill.end} {verb}: {self.amount}."
        if self.state == "finished" and backfill.lacks:
            return f"{text} {backfill.lacks}"
        return f"{text} {backfill.error}" if self.has_failed and backfill.error else text

    @property
    def why_incomplete(self) -> str:
        """A failure is a problem of its own, which has the details."""
        need = "It needs a first load. Until then, its schedule loads only recent rows."
        return need if self.has_failed else f"{need} {self.text}"

    @property
    def advice(self) -> str:
        go_on = self.backfill.command(self.pipeline)
        if self.is_running:
            return ""
        if self.has_failed:
            return f"Fix the cause, then go on with `{go_on}`, or `{command('retry', self.pipeline)}`."
        if self.backfill.is_first_load:
            return self.backfill.remedy(self.pipeline)
        return "" if self.state == "finished" else f"Go on with `{go_on}`."

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        return (Evidence(EvidenceKind.BACKFILL, self.pipeline),)

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        if self.is_running:
            return ()
        if self.state != "finished":
            return (Remedy(RemedyKind.BACKFILL, self.pipeline),)
        return (Remedy(RemedyKind.SYNC, self.pipeline),) if self.backfill.is_first_load else ()

    def report(self) -> dict[str, Any]:
        backfill = self.backfill
        return {
            "state": self.state,
            "from": str(backfill.start),
            "to": str(backfill.end),
            "step": str(backfill.step),
            "periods": len(backfill.periods),
            "periodsDone": backfill.periods_done,
            "rowsRead": backfill.rows_read,
            "isFirstLoad": backfill.is_first_load,
            "lacks": backfill.lacks,
            "error": backfill.error,
            "command": backfill.command(self.pipeline),
        }
