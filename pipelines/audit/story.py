"""Tells the history of one person or thing, load by load, for the audit page and for `tablesync audit`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from pipelines.audit import words
from pipelines.audit.entries import Entry, Origin, Subject, TableRules
from pipelines.audit.report import AuditTrail, ReportedEvent
from pipelines.common import names
from pipelines.config.changes import CursorChanges
from pipelines.config.config import Config
from pipelines.config.records import RecordFeedConfig
from pipelines.destinations.changes import EventType
from pipelines.ledger import Transaction
from pipelines.ledger.events import EventSet
from pipelines.ledger.schema import LONGEST_NAME

_MOST_SUGGESTED = 20


@dataclass(frozen=True)
class Load:
    pipeline: str
    run_id: str
    # It is in the config's time zone.
    recorded_at: datetime
    file_name: str | None
    origin: Origin
    entries: list[Entry]

    @property
    def recorded(self) -> str:
        return f"Recorded on {words.day(self.recorded_at)} at {self.recorded_at:%H:%M:%S %Z}"


@dataclass(frozen=True)
class Story:
    entity: str
    searched: str
    # It differs from what was searched for where that has no events and one similar key has.
    key: str
    loads: list[Load] = field(default_factory=list)
    # Where nothing was found, these are the entities and keys that may have been meant.
    suggestions: list[tuple[str, str]] = field(default_factory=list)
    # Each names a destination that could not be read, and says why.
    gaps: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{words.capital(words.name(self.entity))} {words.value(self.key)}"

    @property
    def length(self) -> int:
        return sum(len(load.entries) for load in self.loads)

    @property
    def events(self) -> list[tuple[ReportedEvent, Entry]]:
        """Gives the events that are filed under the key, oldest first, each with the entry that tells of it."""
        told = [(event, entry) for load in self.loads for entry in load.entries for event in entry.events]
        own = [(event, entry) for event, entry in told if event.event.entity_key == self.key[:LONGEST_NAME]]
        return sorted(own, key=lambda pair: pair[0].order)

    @property
    def notice(self) -> str | None:
        missing = f'There are no events for {self.entity} "{self.searched}"'
        missing += " in the destinations that could be read." if self.gaps else "."
        if not self.loads:
            return missing
        return f'{missing} These are the events for "{self.key}".' if self.key != self.searched else None

    def part(self, start: int, end: int) -> list[Load]:
        """Gives these entries, counted from the oldest, under their loads."""
        found = []
        for load in self.loads:
            if entries := load.entries[max(start, 0) : max(end, 0)]:
                found.append(replace(load, entries=entries))
            start, end = start - len(load.entries), end - len(load.entries)
        return found


def story_of(config: Config, entity: str, key: str) -> Story:
    return story_in(AuditTrail(config), entity, key)


def story_in(trail: AuditTrail, entity: str, key: str) -> Story:
    """Reads all events of the key, since an entry depends on the versions before it."""
    entity = entity.strip().casefold()
    if events := trail.events(entity, key):
        return Story(entity, key, key, _loads(trail, events), gaps=trail.gaps)
    similar = trail.similar_keys(key)
    own = [found for filed_under, found in similar if filed_under == entity]
    if len(own) == 1:
        return Story(entity, key, own[0], _loads(trail, trail.events(entity, own[0])), gaps=trail.gaps)
    suggestions = [(entity, found) for found in own] or similar
    return Story(entity, key, key, suggestions=suggestions[:_MOST_SUGGESTED], gaps=trail.gaps)


def _filed_elsewhere(trail: AuditTrail, own: Sequence[ReportedEvent], rules: TableRules) -> list[ReportedEvent]:
    """Gives the events of these things' other versions, such as those of an assignment while another person had it."""
    first = own[0]
    if not rules.start or set(rules.filed_by) <= first.key.keys() - {rules.start}:
        return []
    rows = {rules.identity(one): {name: text for name, text in one.key.items() if name != rules.start} for one in own}

    def query(tx: Transaction) -> list[ReportedEvent]:
        events = (ReportedEvent(*pair) for pair in tx.ledger.events.of_rows(first.of, rows.values()))
        return [one for one in events if one.of.pipeline == first.of.pipeline and rules.identity(one) in rows]

    # A version that was corrected from one key to another is filed under both.
    def change(one: ReportedEvent) -> object:
        return one.of.run_id, one.of.event_type, one.event.old_values, one.event.new_values

    known = set(map(change, own))
    found = {change(one): one for one in trail.read(query) if change(one) not in known}
    return [one for one in found.values() if one.of.event_type in set(EventType) - {EventType.FIXED}]


def _loads(trail: AuditTrail, own: Sequence[ReportedEvent]) -> list[Load]:
    by_table: dict[tuple[str, str], list[ReportedEvent]] = defaultdict(list)
    for event in own:
        by_table[event.of.pipeline, event.of.table_name].append(event)
    rules = {table: _rules(trail.config, found[0]) for table, found in by_table.items()}
    others = [one for table, found in by_table.items() for one in _filed_elsewhere(trail, found, rules[table])]
    by_run: dict[str, list[ReportedEvent]] = defaultdict(list)
    for event in sorted([*own, *others], key=lambda one: one.order):
        by_run[event.of.run_id].append(event)
    sets = [found[0].of for found in by_run.values()]
    origins = dict(trail.read(lambda tx: _origins(tx, sets).items()))
    subjects: dict[object, Subject] = {}
    loads = []
    for of in sets:
        by_subject: dict[Subject, list[ReportedEvent]] = defaultdict(list)
        for event in by_run[of.run_id]:
            its_rules = rules[event.of.pipeline, event.of.table_name]
            identity = event.of.table_name, its_rules.start, its_rules.identity(event)
            if identity not in subjects:
                subjects[identity] = Subject(its_rules, event, own[0].event.entity_key)
            by_subject[subjects[identity]].append(event)
        origin = origins.get(of.run_id, Origin())
        if entries := [entry for subject, found in by_subject.items() for entry in subject.entries(found, origin)]:
            recorded_at = of.happened_at.astimezone(ZoneInfo(trail.config.settings.timezone))
            loads.append(Load(of.pipeline, of.run_id, recorded_at, of.file_name, origin, entries))
    return loads


def _origins(tx: Transaction, sets: Sequence[EventSet]) -> dict[str, Origin]:
    runs = tx.ledger.runs.briefs([of.run_id for of in sets])
    files = tx.ledger.events.registered_files(sets, {run.id: run.file_id for run in runs})
    origins = {run.id: Origin(run.mode) for run in runs}
    for run_id, (file_id, details) in files.items():
        envelope = details.get("envelope", {})
        file_date, is_changes_file = words.as_date(envelope.get("date")), envelope.get("is_full") is False
        origins[run_id] = Origin(origins.get(run_id, Origin()).mode, file_id, file_date, is_changes_file)
    return origins


def _rules(config: Config, event: ReportedEvent) -> TableRules:
    """A table that the config no longer has is told as one without versions."""
    table, columns = _bare(event.of.table_name), list(event.event.new or event.event.old or ())

    def own(wanted: Sequence[str | None]) -> list[str]:
        return [names.find(name, columns) or name for name in wanted if name]

    rules = TableRules(words.name(table))
    if pipeline := config.pipelines.get(event.of.pipeline):
        cursor = pipeline.changes.column if isinstance(pipeline.changes, CursorChanges) else None
        filed_by = own(pipeline.events.by) if pipeline.events else []
        return replace(rules, filed_by=filed_by, bookkeeping=own([cursor, pipeline.lineage_column]))
    feed = config.feeds.get(event.of.pipeline)
    for record in feed.records.values() if isinstance(feed, RecordFeedConfig) else ():
        if record.action != "upsert" or _bare(str(record.table)).casefold() != table.casefold():
            continue
        rules = replace(rules, filed_by=own(record.events.by) if record.events else [])
        versions = record.versions
        if versions and (start := names.find(versions.start, event.of.key_columns)):
            title, end = words.name(_bare(versions.current or table)), next(iter(own([versions.end])), None)
            rules = replace(rules, title=title, start=start, end=end, open_end=versions.open_end)
    return rules


def _bare(table: str) -> str:
    return table.rpartition(".")[2].strip('"[]')
