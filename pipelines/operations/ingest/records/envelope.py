"""Checks that a file is whole and is the next one: its name, header, record types, trailer and sequence."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pyarrow.compute as pc

from pipelines.common import names
from pipelines.common.hiding import quotable
from pipelines.config.records import EnvelopeConfig, RecordFeedConfig
from pipelines.errors import BadFileError
from pipelines.ledger.files import File
from pipelines.operations.ingest.records.reading import Lines, RecordFile
from pipelines.values import dates
from pipelines.values.errors import show

# The reason of a file that has come too early holds one of these.
GAP, NO_FULL_FILE = "so there is a gap", "no full file has been loaded yet"


@dataclass(frozen=True)
class Envelope:
    is_full: bool
    # It is in ISO form, as the ledger keeps it.
    date: str | None
    sequence: int | None
    # This counts the lines of each record type, which is named as in the config.
    counts: dict[str, int]
    lines: int


def _stated(config: EnvelopeConfig, lines: Lines, row: int) -> dict[str, str]:
    line, fields = lines.numbers[row].as_py(), lines.fields[row].as_py()[1:]
    if len(fields) < len(config.fields):
        raise BadFileError(f"Line {line:,} lacks the field {config.fields[len(fields)]} of {config.type}.")
    return {name.casefold(): text.strip() for name, text in zip(config.fields, fields, strict=False)}


def _number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise BadFileError(f"{what} is {quotable(show(text))}, which is not a number.")
    return int(text)


def _in_name(feed: RecordFeedConfig, name: str) -> dict[str, str]:
    found = feed.name_pattern.fullmatch(name.rpartition("/")[2])
    if found is None:
        raise BadFileError(f"Its name is not of the form {feed.file_name}.")
    return found.groupdict()


def facts_in_name(feed: RecordFeedConfig, name: str) -> dict[str, str]:
    """Gives nothing for a name that is not of the feed's form."""
    with suppress(BadFileError):
        return _facts(feed, _in_name(feed, name), "its name", "")
    return {}


def sequence_of(feed: RecordFeedConfig, file: RecordFile) -> int | None:
    """Gives the number by which the files are ordered. A fault in a file is reported when its turn comes."""
    with suppress(BadFileError, KeyError):
        stated = _in_name(feed, file.name)
        if "sequence" not in stated and feed.header and feed.states("sequence"):
            with file.reading() as blocks:
                stated = next((_stated(feed.header, lines, 0) for lines in blocks), {})
        return _number(stated["sequence"], "")
    return None


class _Scan:
    def __init__(self, feed: RecordFeedConfig) -> None:
        self._feed = feed
        self._records = {name.upper(): name for name in feed.records}
        self.counts: Counter[str] = Counter()
        self.header: dict[str, str] = {}
        self.trailer: dict[str, str] | None = None
        self.first_line = self.last_line = self.lines = 0

    def add(self, lines: Lines) -> None:
        header, trailer = self._feed.header, self._feed.trailer
        if self.trailer is not None:
            raise BadFileError(f"Line {lines.numbers[0].as_py():,} comes after the trailer on line {self.last_line:,}.")
        first, last = 0, len(lines)
        self.first_line = self.first_line or lines.numbers[0].as_py()
        if header and not self.lines:
            if lines.types[0].as_py() != header.type.upper():
                raise BadFileError(f"Line {self.first_line:,} should be the header {header.type}. {self._start(lines)}")
            self.header = _stated(header, lines, 0)
            first = 1
        if trailer and lines.types[-1].as_py() == trailer.type.upper():
            last -= 1
            self.trailer = _stated(trailer, lines, last)
        self.lines += len(lines)
        self.last_line = lines.numbers[-1].as_py()
        self._add_records(Lines(lines.numbers[first:last], lines.types[first:last], lines.fields[first:last]))

    def _start(self, lines: Lines) -> str:
        start = quotable(show(lines.fields[0][0].as_py()))
        return f"It starts with {start}, and the separator is {self._feed.file.separator!r}."

    def _add_records(self, body: Lines) -> None:
        feed = self._feed
        for record_type in body.types.unique().to_pylist():
            lines, name = body.where(pc.equal(body.types, record_type)), self._records.get(record_type)
            line = f"Line {lines.numbers[0].as_py():,}"
            if any(one and one.type.upper() == record_type for one in (feed.header, feed.trailer)):
                raise BadFileError(f"{line} has {record_type} among the records. It belongs first or last.")
            if name is None:
                known = f"The types are {names.listing(feed.records)}."
                raise BadFileError(f"{line} has an unknown record type. {self._start(lines)} {known}")
            if feed.records[name].action != "ignore":
                lines.require_fields(len(feed.records[name].fields))
            self.counts[name] += len(lines)

    def check_trailer(self) -> None:
        if not self.lines:
            raise BadFileError("It is empty.")
        if (trailer := self._feed.trailer) and self.trailer is None:
            raise BadFileError(f"It ends on line {self.last_line:,} with no trailer {trailer.type}, so it is cut off.")
        parts = [("header", self.first_line, self.header), ("trailer", self.last_line, self.trailer or {})]
        for what, found in (("lines", self.lines), ("records", self.counts.total())):
            for part, line, stated in parts:
                if what in stated and (count := _number(stated[what], f"The count on line {line:,}")) != found:
                    raise BadFileError(f"The {part} on line {line:,} counts {count:,} {what}, but there are {found:,}.")


def read_envelope(feed: RecordFeedConfig, file: RecordFile) -> Envelope:
    scan = _Scan(feed)
    with file.reading() as blocks:
        named = _facts(feed, _in_name(feed, file.name), "its name", "")
        for lines in blocks:
            scan.add(lines)
        scan.check_trailer()
        where = f"line {scan.first_line:,}"
        headed = _facts(feed, scan.header, where, feed.file.date_format_of("date"))
        for part in named.keys() & headed.keys():
            if named[part] != headed[part]:
                raise BadFileError(f"Its name has the {part} {named[part]}, but {where} has {headed[part]}.")
    facts = named | headed
    sequence = int(facts["sequence"]) if "sequence" in facts else None
    return Envelope(facts.get("kind") == feed.full, facts.get("date"), sequence, dict(scan.counts), scan.lines)


def _facts(feed: RecordFeedConfig, stated: dict[str, str], where: str, date_format: str) -> dict[str, str]:
    """Gives the sequence, kind and date in one form, so that those of the name and of the header can be compared."""
    facts = {}
    if "sequence" in stated:
        facts["sequence"] = str(_number(stated["sequence"], f"The sequence in {where}"))
    if "kind" in stated:
        facts["kind"] = names.find(stated["kind"], (feed.full, feed.changes)) or ""
        if not facts["kind"]:
            raise BadFileError(f"The kind in {where} is {show(stated['kind'])}, not {feed.full} or {feed.changes}.")
    if "date" in stated:
        try:
            pattern = dates.strptime_format(date_format) if date_format else None
            facts["date"] = dates.iso_moment(stated["date"], date_format, pattern)[: len("YYYY-MM-DD")]
        except ValueError:
            raise BadFileError(f"The date in {where} is {show(stated['date'])}, which is not a date.") from None
    return facts


def check_sequence(feed: RecordFeedConfig, envelope: Envelope, last: File | None) -> None:
    """A full file may jump ahead, or come again."""
    sequence, before = envelope.sequence, last.sequence_number if last else None
    if sequence is None or (before is None and (envelope.is_full or not feed.states("kind"))):
        return
    in_header = feed.header and names.find("sequence", feed.header.fields)
    start = f"{'Line 1' if in_header else 'Its name'} has the sequence number {sequence}"
    if last is None or before is None:
        raise BadFileError(f"{start}, and it holds changes, but {NO_FULL_FILE}.")
    lowest_allowed = before if envelope.is_full else before + 1
    if sequence < lowest_allowed:
        raise BadFileError(f"{start}, which goes back: {last.name} had {before}.")
    if sequence > before + 1 and not envelope.is_full:
        raise BadFileError(
            f"{start}, but {before + 1} was expected after {last.name}, {GAP}. "
            "It is loaded once the missing files are. Ask for those, or for a full file."
        )
