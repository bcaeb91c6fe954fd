"""Turns the events that one load made for one row, or for the versions of one thing, into entries of its history."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date

from pipelines.audit import words
from pipelines.audit.report import ReportedEvent
from pipelines.config.modes import CheckMode
from pipelines.destinations.changes import EventType, Reason
from pipelines.ledger.events import Values
from pipelines.ledger.schema import LONGEST_NAME

_CLOSINGS = (EventType.CLOSED, EventType.IMPLICITLY_CLOSED)
_REASONS: dict[str | None, str] = {
    Reason.DELETE_RECORD: "The file has a delete record for it.",
    Reason.ABSENT: "The file is a full one, and does not list it.",
    Reason.WITHDRAWN: "The file is a full one, and lists an earlier version as still in force instead.",
    Reason.NOT_RELOADED: "The load replaced the table's rows, and did not bring this one.",
    Reason.LEFT_SOURCE: "It was not found in the source.",
    Reason.REPAIR: "A repair found that the table differed from the source.",
}


@dataclass(frozen=True)
class TableRules:
    """What the config says about the columns of a table with events."""

    title: str
    # These hold the first and the last day of a version.
    start: str | None = None
    end: str | None = None
    open_end: date = date.max
    # These hold the key that the events are filed under.
    filed_by: Collection[str] = ()
    bookkeeping: Collection[str] = ()

    def identity(self, event: ReportedEvent) -> tuple[str | None, ...]:
        return tuple(value for name, value in event.key.items() if name != self.start)

    def holder(self, row: Values) -> str:
        """Gives the key that a version is filed under."""
        return ",".join(row.get(name) or "" for name in self.filed_by)[:LONGEST_NAME]

    def first_day(self, row: Values) -> date | None:
        return words.as_date(row.get(self.start)) if self.start else None

    def last_day(self, row: Values) -> date | None:
        stated = words.as_date(row.get(self.end)) if self.end else None
        return stated if stated and stated < self.open_end else None


@dataclass(frozen=True)
class Origin:
    """What the ledger still knows about the run and the file of a load. Runs are pruned, and events are not."""

    # It is None once the run has been pruned.
    mode: str | None = None
    file_id: str | None = None
    file_date: date | None = None
    is_changes_file: bool = False

    def reason_for(self, event: ReportedEvent) -> str | None:
        """Gives the stored reason, or else the only one that such a load can have."""
        if event.of.reason:
            return event.of.reason
        if self.mode == CheckMode.REPAIR:
            return Reason.REPAIR
        if event.event.new:
            return Reason.ABSENT if event.of.event_type == EventType.IMPLICITLY_CLOSED else None
        if self.mode == CheckMode.DELETES or event.of.event_type == EventType.IMPLICITLY_CLOSED:
            return Reason.LEFT_SOURCE
        return Reason.DELETE_RECORD if self.is_changes_file else None


@dataclass
class Entry:
    subject: str
    # The first is the one that the text is about. The others are its classifiers' events, or part of the same change.
    events: list[ReportedEvent]
    text: str = ""
    why: list[str] = field(default_factory=list)
    applies_from: date | None = None

    @property
    def kind(self) -> str:
        return self.events[0].of.event_type

    @property
    def old(self) -> Values:
        return self.events[0].event.old or {}

    @property
    def new(self) -> Values:
        return self.events[0].event.new or {}

    @property
    def row(self) -> Values:
        return self.new or self.old


def _one_per_difference(subject: str, events: Sequence[ReportedEvent]) -> list[Entry]:
    """A classifier's event has the values of the difference that it was given, and joins that one's entry."""
    entries: dict[object, Entry] = {}
    copies: Counter[object] = Counter()
    for one in events:
        difference = (one.event.old_values, one.event.new_values, one.of.event_type == EventType.FIXED)
        if one.of.event_type in list(EventType):
            copies[difference] += 1
        entries.setdefault((difference, max(copies[difference], 1)), Entry(subject, [])).events.append(one)
    return list(entries.values())


class Subject:
    """Follows one row, or all versions of one thing, through its loads. Give it each load in turn."""

    def __init__(self, rules: TableRules, first: ReportedEvent, key: str | None) -> None:
        """`key` says whose history is told. The events may include those of versions that others have had."""
        self._rules, self._key, self._entity = rules, key, words.name(first.of.entity)
        self._name = f"{words.capital(rules.title)} {' / '.join(map(words.value, rules.identity(first)))}".strip()
        self._untold = {*first.of.key_columns, rules.end, *rules.bookkeeping}
        self._versions: dict[date, Values] = {}
        # These are the versions as they were before the load that is being told.
        self._earlier: dict[date, Values] = {}
        self._has_left = False
        self._origin = Origin()
        self._has_fixes = False

    def entries(self, events: Sequence[ReportedEvent], origin: Origin) -> list[Entry]:
        entries = _one_per_difference(self._name, events)
        self._origin, self._earlier = origin, dict(self._versions)
        self._has_fixes = any(entry.kind == EventType.FIXED for entry in entries)
        for entry in entries:
            entry.applies_from = start = self._rules.first_day(entry.row)
            if start and entry.kind == EventType.DELETED:
                self._versions.pop(start, None)
            elif start and entry.kind in (EventType.CREATED, EventType.CHANGED, *_CLOSINGS):
                self._versions[start] = entry.new
        for entry in list(entries):
            if whole := next((other for other in entries if self._is_part_of(entry, other)), None):
                whole.events += entry.events
                entries.remove(entry)
        entries = list(filter(self._concerns_key, entries))
        entries.sort(key=lambda entry: (entry.applies_from or date.min, entry.kind == EventType.FIXED))
        for entry in entries:
            entry.text = words.sentence(self._tell(entry))
            if self._reason(entry) == Reason.REPAIR:
                entry.why.append(_REASONS[Reason.REPAIR])
            entry.why += filter(None, map(_remark, entry.events))
        return entries

    def _previous(self, start: date) -> Values | None:
        before = max((day for day in self._versions if day < start), default=None)
        return self._versions[before] if before else None

    def _ended_earlier(self, previous: Values, start: date) -> date | None:
        """Gives the last day of the previous version, if a gap follows it."""
        ended = self._rules.last_day(previous)
        return ended if ended and (start - ended).days > 1 else None

    def _is_own(self, entry: Entry) -> bool:
        return any(one.event.entity_key == self._key for one in entry.events)

    def _concerns_key(self, entry: Entry) -> bool:
        """Another's version matters only if it takes over from one of this key, or stops doing so."""
        if self._is_own(entry):
            return True
        holder, start = self._rules.holder, entry.applies_from
        previous = self._previous(start) if start else None
        if not (start and previous) or holder(previous) != self._key or self._ended_earlier(previous, start):
            return False
        return not (entry.old and entry.new) or holder(entry.old) != holder(entry.new)

    def _holder_of(self, row: Values) -> str:
        holder = self._rules.holder(row)
        return f"{self._entity} {words.value(holder)}" if holder else f"no {self._entity}"

    def _reason(self, entry: Entry) -> str | None:
        return self._origin.reason_for(entry.events[0])

    def _is_part_of(self, part: Entry, whole: Entry) -> bool:
        if part.kind in (EventType.CHANGED, EventType.CLOSED) and whole.kind == EventType.FIXED:
            return (part.old, part.new) == (whole.old, whole.new)
        if not (whole.kind == EventType.CREATED and whole.applies_from and part.applies_from):
            return False
        if part.kind == EventType.DELETED:
            # Only the start date has moved.
            is_sole_version = len(self._earlier) == len(self._versions) == 1
            return is_sole_version and not self._differences(part.old, whole.new, ends=True)
        end = self._rules.last_day(part.new)
        makes_way = part.kind in _CLOSINGS and end is not None and (whole.applies_from - end).days == 1
        return makes_way and not self._differences(part.old, part.new)

    def _tell(self, entry: Entry) -> str:
        if entry.kind == EventType.FIXED:
            return self._fixed(entry)
        if not entry.new:
            return self._removed(entry)
        was_gone, self._has_left = self._has_left, False
        if not entry.old:
            return self._new_version(entry) if entry.applies_from else self._added(entry, again=was_gone)
        if entry.applies_from and not self._is_own(entry):
            return f"passed to {self._holder_of(entry.new)} instead{self._period(entry.new)}"
        if entry.applies_from:
            return self._corrected(entry)
        changes = self._changes(entry.old, entry.new, "changed")
        if was_gone:
            entry.why.append("It is in the source again.")
            return f"reopened, and {changes}" if changes else "reopened"
        if entry.old == entry.new:
            return "written again, with the same recorded values"
        return changes or "only its bookkeeping columns changed"

    def _differences(self, old: Values, new: Values, *, ends: bool = False) -> list[str]:
        """A column that the older row lacks was added since, and may have been filled without an event."""
        untold = self._untold - {self._rules.end} if ends else self._untold
        return [name for name in new if name in old and old[name] != new[name] and name not in untold]

    def _changes(self, old: Values, new: Values, verb: str, *, ends: bool = False) -> str:
        changes = [
            f"{words.name(name)} {verb} from {words.value(old[name])} to {words.value(new[name])}"
            for name in self._differences(old, new, ends=ends)
        ]
        return words.series(changes) if changes else ""

    def _details(self, row: Values) -> str:
        untold = {*self._untold, *self._rules.filed_by}
        told = [f"{words.name(name)} {words.value(text)}" for name, text in row.items() if text and name not in untold]
        return f" with {words.series(told)}" if told else ""

    def _period(self, row: Values) -> str:
        start, end = self._rules.first_day(row), self._rules.last_day(row)
        if not start:
            return ""
        return f", from {words.day(start)}" + (f" until {words.day(end)}" if end else "")

    def _note_if_backdated(self, entry: Entry, day: date) -> None:
        """What the first load of a thing brings is its past, and no late change."""
        dated = self._origin.file_date
        if self._earlier and dated and day < dated:
            entry.why.append(f"Backdated: it came in the file dated {words.day(dated)}.")

    def _note_later_version(self, entry: Entry, start: date) -> None:
        if later := min((day for day in self._versions if day > start), default=None):
            entry.why.append(f"The version from {words.day(start)} is followed by one from {words.day(later)}.")

    def _added(self, entry: Entry, *, again: bool = False) -> str:
        return f"added{' again' if again else ''}{self._details(entry.new)}{self._period(entry.new)}"

    def _new_version(self, entry: Entry) -> str:
        start, row = entry.applies_from, entry.new
        assert start is not None
        # Without the built-in events, the versions in between are not known.
        if entry.kind != EventType.CREATED:
            return f"a version was {self._added(entry)}"
        if moved := next((one for one in entry.events if one.of.event_type == EventType.DELETED), None):
            was = words.value(moved.key[str(self._rules.start)])
            return f"start date corrected from {was} to {words.day(start)}"
        self._note_if_backdated(entry, start)
        if any(day > start for day in self._earlier):
            self._note_later_version(entry, start)
        if (previous := self._previous(start)) is None:
            return self._added(entry)
        changes, ended = self._changes(previous, row, "changed"), self._ended_earlier(previous, start)
        if self._rules.holder(previous) != self._rules.holder(row):
            if entry.events[0].event.entity_key != self._key:
                return f"passed to {self._holder_of(row)}{self._period(row)}"
            if ended:
                return self._added(entry)
            details = self._details(row)
            return f"taken over from {self._holder_of(previous)}{details and f',{details}'}{self._period(row)}"
        if ended:
            entry.why.append(f"It had ended on {words.day(ended)}.")
            return (f"reopened, and {changes}" if changes else "reopened") + self._period(row)
        return (changes or "continues with the same details") + self._period(row)

    def _corrected(self, entry: Entry) -> str:
        """Tells of a version that was sent again with other values or another end, or that was closed."""
        start = entry.applies_from
        assert start is not None
        was, end = self._rules.last_day(entry.old), self._rules.last_day(entry.new)
        changes = self._changes(entry.old, entry.new, "corrected")
        file = "file, with its data fixes," if self._has_fixes else "file"
        if was == end:
            entry.why.append(f"The {file} has other values for a version that was already recorded.")
            self._note_later_version(entry, start)
            return (changes or "corrected") + self._period(entry.new)
        if end is None:
            ending = "reopened"
            entry.why.append(f"It had an end date of {words.day(was or start)}, and the {file} lists it with none.")
        elif self._reason(entry) == Reason.ABSENT:
            ending = f"closed, with {words.day(end)} as its last day"
            entry.why.append(_REASONS[Reason.ABSENT])
        else:
            moved = was and f"last day corrected from {words.day(was)} to {words.day(end)}"
            ending = moved or f"closed, with {words.day(end)} as its last day"
            # A classifier's event does not say whether the file gave the end or lacked the row.
            if entry.kind in list(EventType):
                entry.why.append(f"The {file} gives this end date.")
                self._note_if_backdated(entry, end)
        self._note_later_version(entry, start)
        if not changes:
            entry.applies_from = end or start
        return f"{ending}, and {changes}, from {words.day(start)}" if changes else ending

    def _removed(self, entry: Entry) -> str:
        self._has_left = True
        reason = self._reason(entry)
        if reason == Reason.REPAIR:
            reason = Reason.LEFT_SOURCE
        entry.why.append(_REASONS.get(reason, "The reason was not recorded."))
        verbs: dict[str, str] = {EventType.DELETED: "deleted", EventType.IMPLICITLY_CLOSED: "flagged as deleted"}
        verb, details = verbs.get(entry.kind, "removed"), self._details(entry.old)
        if entry.applies_from and not self._is_own(entry):
            return f"the move to {self._holder_of(entry.old)} from {words.day(entry.applies_from)} was {verb}"
        if entry.applies_from:
            return f"the version from {words.day(entry.applies_from)}{details and f',{details},'} was {verb}"
        return f"{verb}{details and f',{details}'}"

    def _fixed(self, entry: Entry) -> str:
        changes = self._changes(entry.old, entry.new, "changed by a data fix", ends=True) or "changed by a data fix"
        return f"{changes}, from {words.day(entry.applies_from)}" if entry.applies_from else changes


def _remark(one: ReportedEvent) -> str | None:
    """Gives what a classifier or a data fix says about the change."""
    kind, note = one.of.event_type, one.event.note
    if kind == EventType.FIXED:
        return note and words.sentence(f"the fix is in {note}")
    if kind in list(EventType):
        return note and words.sentence(note)
    return words.sentence(f"{kind}: {note}" if note else kind)
