"""Works out what is wrong with each slot in a source, and what to do about it."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pipelines.common.names import command
from pipelines.config.config import Config
from pipelines.errors import SyncError
from pipelines.ledger import Ledger, ledger_for
from pipelines.ledger.migrations import VERSION
from pipelines.ledger.source_slots import LogFigures
from pipelines.monitoring.log_figures import WAIT_SECONDS, Inquiry, MeasuredSlot, inquire, measured
from pipelines.monitoring.problems import HEALTHY, Evidence, EvidenceKind, Problem, ProblemKind, Remedy, RemedyKind
from pipelines.monitoring.remedies import new_run
from pipelines.monitoring.reports import duration, iso, relative, size
from pipelines.operations.logs import Slot, reads_log, slots_in

# A position is at risk once it has used this share of the size, or of the time, after which the source gives it up.
_SHARE_OF_LIMIT = 0.75
# Figures that another process has measured stand in for those that this one cannot get, for this long.
_TRUSTED = timedelta(minutes=2)
_FRESH = timedelta(seconds=10)
# A connection that no entry uses is left alone for this long, once it has shown no slot or has not answered.
_SECONDS_BETWEEN_LOOKS = 900
# The subject of a slot's alerts is this and its name.
SLOT_SUBJECT = "slot of a source: "

# Both go by a config's path and a connection.
_next_look: dict[tuple[Path, str], float] = {}
_has_shown_slots: set[tuple[Path, str]] = set()


@dataclass(frozen=True)
class LogHealth:
    slot: Slot
    figures: LogFigures | None
    # This says why this process has no figures of its own.
    error: str | None
    problems: list[Problem] = field(default_factory=list)

    @property
    def lag(self) -> str:
        return size(self.figures.lag_bytes) if self.figures and self.figures.lag_bytes is not None else "-"

    @property
    def retained(self) -> str:
        figures = self.figures
        if figures is None or not figures.has_slot:
            return "-"
        return size(figures.retained_bytes) + (f" of {size(figures.limit_bytes)}" if figures.limit_bytes else "")

    @property
    def expires_at(self) -> datetime | None:
        """From this time, the source may remove the log at the position."""
        kept = self.figures and self.figures.kept_seconds
        return self.slot.read_at + timedelta(seconds=kept) if kept and self.slot.read_at else None

    @property
    def is_long_unmeasured(self) -> bool:
        since = self.figures.measured_at if self.figures else self.slot.record.used_at
        return since < datetime.now(UTC) - _TRUSTED

    def has(self, kind: ProblemKind) -> bool:
        return any(problem.kind == kind for problem in self.problems)

    def report(self) -> dict[str, Any]:
        figures = self.figures
        return {
            "slot": self.slot.name,
            "connection": self.slot.connection,
            "lagBytes": figures and figures.lag_bytes,
            "retainedBytes": figures and figures.retained_bytes,
            "limitBytes": figures and figures.limit_bytes,
            "expiresAt": iso(self.expires_at),
            "measuredAt": iso(figures.measured_at) if figures else None,
            "error": self.error,
            "problems": [asdict(problem) for problem in self.problems],
        }


def logs_in_use(config: Config, ledger: Ledger) -> dict[str, list[LogHealth]]:
    """Gives the slots of each pipeline that has any."""
    found = defaultdict(list)
    for health in health_of(config, ledger, slots_in(config, ledger)):
        for pipeline in health.slot.users:
            found[pipeline].append(health)
    return found


def health_of(config: Config, ledger: Ledger, slots: Sequence[Slot]) -> list[LogHealth]:
    """Leaves out the slots of other configs, and those that neither a pipeline nor the source has any more.

    Pass all the slots of the ledger, so that every caller shares one inquiry, and one wait, for each source.
    """
    ours = [slot for slot in slots if slot.users or slot.is_left_behind]
    found = []
    for one in measured(config, ledger, ours):
        health = LogHealth(one.slot, one.figures, one.error)
        if one.slot.users:
            found.append(replace(health, problems=list(_problems_in_use(config, one, health))))
        elif one.figures is None or one.figures.has_slot:
            found.append(replace(health, problems=[_unused(one)]))
    return found


def keep_figures_fresh(config: Config) -> None:
    """Measures what no other process has measured lately, for the sake of those that cannot."""
    former_ledgers(config, everywhere=True)
    for connection in dict.fromkeys(
        config.ledger_connection(one) for one in config.pipelines if reads_log(config, one)
    ):
        with suppress(SyncError):
            ledger, recently = ledger_for(config, connection), datetime.now(UTC) - _FRESH
            slots = slots_in(config, ledger) if ledger.exists() else []
            in_use = [slot.record.figures for slot in slots if slot.users]
            if any(not figures or figures.measured_at < recently for figures in in_use):
                health_of(config, ledger, slots)


def _problems_in_use(config: Config, one: MeasuredSlot, health: LogHealth) -> Iterator[Problem]:
    slot, figures = one.slot, one.figures
    sync = f"`{command('sync', slot.owner)}`"
    evidence, remedies = (Evidence(EvidenceKind.LOG, slot.owner),), new_run(config, RemedyKind.SYNC, slot.owner)
    if one.lost:
        remedy = f"No row is lost, but the next run must read every row. Run {sync} when the source can bear that."
        yield Problem(ProblemKind.POSITION_LOST, one.lost, remedy, evidence=evidence, remedies=remedies)
    if figures and (risk := _size_risk(config, slot, figures, is_lost=bool(one.lost))):
        remedy = (
            f"Run {sync}, and resume or fix its schedule. PostgreSQL frees the log in steps, so that may take several "
            "runs. To free it at once, at the price of a reload, "
            f"run `{command('slots remove', slot.owner, '--force')}`."
        )
        yield Problem(ProblemKind.LOG_AT_RISK, risk, remedy, evidence=evidence, remedies=remedies)
    if figures and not one.lost and (risk := _age_risk(slot, figures)):
        remedy = f"Run {sync}, and resume or fix its schedule, or have the source keep its log for longer."
        yield Problem(ProblemKind.LOG_AT_RISK, risk, remedy, evidence=evidence, remedies=remedies)
    if one.error and (one.has_failed or figures is None or health.is_long_unmeasured):
        last = f"was last measured {relative(figures.measured_at)}" if figures else "has not been measured"
        remedy = f"Check that {slot.connection} is up, and that a worker or the dashboard can reach it."
        yield Problem(
            ProblemKind.LOG_UNMEASURED, f"The log of {slot.connection} {last}. {one.error}", remedy, evidence=evidence
        )


def _size_risk(config: Config, slot: Slot, figures: LogFigures, *, is_lost: bool) -> str | None:
    keeps = f"The slot {slot.name} keeps {size(figures.retained_bytes)} of log on the disk of {slot.connection}"
    allowed = min(filter(None, (config.pipelines[name].health.max_retained_log_mb for name in slot.users)), default=0)
    if allowed and figures.retained_bytes > allowed * 10**6:
        return f"{keeps}, and health.maxRetainedLogMb is {allowed:,.10g}."
    if figures.limit_bytes and not is_lost and figures.retained_bytes >= figures.limit_bytes * _SHARE_OF_LIMIT:
        return f"{keeps}, and the server gives the slot up at {size(figures.limit_bytes)}, which means a reload."
    return None


def _age_risk(slot: Slot, figures: LogFigures) -> str | None:
    if not (figures.kept_seconds and slot.read_at):
        return None
    age = (datetime.now(UTC) - slot.read_at).total_seconds()
    if age < figures.kept_seconds * _SHARE_OF_LIMIT:
        return None
    kept = f"{slot.connection} removes its log after {duration(figures.kept_seconds)}"
    return f"The position is {duration(age)} old, and {kept}, which means a reload."


def unused_slots(config: Config, unreachable: Collection[str] = ()) -> list[LogHealth]:
    """Gives the slots that pipelines of this config have left behind. It asks only the sources that have one."""
    ledgers = [ledger_for(config, name) for name in config.destinations if name not in unreachable]
    found = []
    for ledger in [*ledgers, *former_ledgers(config)]:
        try:
            slots = slots_in(config, ledger) if ledger.exists() else []
        except SyncError:
            # The health of its tables says that a ledger cannot be read.
            continue
        if any(slot.is_left_behind for slot in slots):
            found += [health for health in health_of(config, ledger, slots) if not health.slot.users]
    return found


def _unused(one: MeasuredSlot) -> Problem:
    slot, figures = one.slot, one.figures
    kept = f" ({size(figures.retained_bytes)} so far)" if figures else ""
    message = (
        f'This slot was created in {slot.connection} for "{slot.owner}", and no pipeline uses it any more. '
        f"It keeps all new log on the source's disk{kept}."
    )
    advice = f"Run `{command('slots remove', slot.name)}`."
    return Problem(ProblemKind.UNUSED_SLOT, message, advice, remedies=(Remedy(RemedyKind.REMOVE_SLOT, slot.name),))


def former_ledgers(config: Config, *, everywhere: bool = False) -> list[Ledger]:
    """The last pipeline into a destination may be gone, and its slot is then known only to a ledger that none uses.

    A connection that no entry uses may hang, so a config that shows no sign of `log` leaves it to the background.
    """
    everywhere = everywhere or not config.entries or any(reads_log(config, name) for name in config.pipelines)
    used = {*config.destinations, *(entry.source_connection for entry in config.entries.values())}
    used |= {getattr(step, "connection", "") for one in config.table_entries.values() for step in one.transformers}
    inquiries = {}
    for name in dict.fromkeys([*config.connections, config.settings.default_destination]):
        key = (config.path, name)
        if name in used:
            _next_look.pop(key, None)
        elif (everywhere or key in _has_shown_slots) and _next_look.get(key, 0) <= time.monotonic():
            # It may have no URL here, or an engine that cannot be a destination.
            with suppress(SyncError):
                ledger = ledger_for(config, name)
                inquiries[ledger] = inquire(ledger, partial(_look_for_slots, config, ledger))
    for inquiry in inquiries.values():
        inquiry.wait(WAIT_SECONDS)
    return [ledger for ledger, inquiry in inquiries.items() if any(inquiry.answers.values())]


def _look_for_slots(config: Config, ledger: Ledger, inquiry: Inquiry) -> None:
    """A slot that is gone still counts until its recovery has been sent."""
    try:
        if ledger.version() == VERSION:
            with ledger.reading() as tx:
                open_alerts = [tx.ledger.alerts.last_sent(channel).items() for channel in config.alerts.channels]
                inquiry.answers["alerts"] = any(
                    subject.startswith(SLOT_SUBJECT) and state != HEALTHY
                    for sent in open_alerts
                    for subject, state in sent
                )
            inquiry.answers["slots"] = any(not slot.is_of_another_config for slot in slots_in(config, ledger))
    finally:
        key = (config.path, ledger.connection)
        if any(inquiry.answers.values()):
            _has_shown_slots.add(key)
        else:
            _next_look[key] = time.monotonic() + _SECONDS_BETWEEN_LOOKS
