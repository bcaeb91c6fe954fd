"""Tells the history of one person or thing, load by load, for the audit page and for `tablesync audit`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from pipelines.audit import words
from pipelines.audit.entries import Entry, Origin, Subject, TableRules
from pipelines.audit.report import ReportedEvent, events_of, ledgers, similar_keys
from pipelines.common import names
from pipelines.config.changes import CursorChanges
from pipelines.config.config import Config
from pipelines.config.records import RecordFeedConfig
from pipelines.ledger.events import EventSet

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

    @property
    def title(self) -> str:
        return f"{words.capital(words.name(self.entity))} {words.value(self.key)}"

    @property
    def length(self) -> int:
        return sum(len(load.entries) for load in self.loads)

    @property
    def notice(self) -> str | None:
        missing = f'There are no events for {self.entity} "{self.searched}".'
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
    """Reads all events of the key, since an entry depends on the versions before it."""
    entity = entity.strip().casefold()
    if events := events_of(config, entity, key):
        return Story(entity, key, key, _loads(config, events))
    similar = similar_keys(config, key)
    own = [found for filed_under, found in similar if filed_under == entity]
    if len(own) == 1:
        return Story(entity, key, own[0], _loads(config, events_of(config, entity, own[0])))
    suggestions = [(entity, found) for found in own] or similar
    return Story(entity, key, key, suggestions=suggestions[:_MOST_SUGGESTED])


def _loads(config: Config, events: Sequence[ReportedEvent]) -> list[Load]:
    by_run: dict[str, list[ReportedEvent]] = defaultdict(list)
    for event in events:
        by_run[event.of.run_id].append(event)
    origins = _origins(config, [found[0].of for found in by_run.values()])
    rules: dict[tuple[str, str], TableRules] = {}
    subjects: dict[object, Subject] = {}
    loads = []
    for run_id, found in by_run.items():
        by_subject: dict[Subject, list[ReportedEvent]] = defaultdict(list)
        for event in found:
            table = event.of.pipeline, event.of.table_name
            if table not in rules:
                rules[table] = _rules(config, event)
            identity = event.of.table_name, rules[table].start, rules[table].identity(event)
            if identity not in subjects:
                subjects[identity] = Subject(rules[table], event)
            by_subject[subjects[identity]].append(event)
        of, origin = found[0].of, origins[run_id]
        entries = [entry for subject, own in by_subject.items() for entry in subject.entries(own, origin)]
        recorded_at = of.happened_at.astimezone(ZoneInfo(config.settings.timezone))
        loads.append(Load(of.pipeline, run_id, recorded_at, of.file_name, origin, entries))
    return loads


def _origins(config: Config, sets: Sequence[EventSet]) -> dict[str, Origin]:
    origins: dict[str, Origin] = defaultdict(Origin)
    for ledger in ledgers(config):
        with ledger.reading() as tx:
            runs = tx.ledger.runs.briefs([of.run_id for of in sets])
            files = tx.ledger.events.registered_files(sets, {run.id: run.file_id for run in runs})
        origins.update({run.id: Origin(run.mode) for run in runs})
        for run_id, (file_id, details) in files.items():
            envelope = details.get("envelope", {})
            file_date, is_changes_file = words.as_date(envelope.get("date")), envelope.get("is_full") is False
            origins[run_id] = Origin(origins[run_id].mode, file_id, file_date, is_changes_file)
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
